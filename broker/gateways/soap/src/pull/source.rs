//! One durable, as one pull consumes from it.

use std::future::pending;
use std::time::Duration;

use tidings_core::duty::SoapDuty;
use tidings_gateway::{Loss, Message, Received, Receiver, Tag};
use tidings_wire::admin::DurableOptions;
use tidings_wire::{Refusal, Verdict};

use super::point::inbox;
use crate::service::Call;

/// That one answer tells of. Whatever follows them waits for the next pull.
const MOST_LOSSES: usize = 16;

/// To consume from a durable that has just been deleted makes it again. It then goes by itself after this long.
const STRAY_LIFE: Duration = Duration::from_secs(10);

pub(super) struct Source {
    /// Or why it gives nothing more.
    receiver: Result<Receiver, Refusal>,
    /// The point's inbox, unless this is the durable for that. A wide subscription matches it too.
    redundant_path: Option<String>,
    /// Its next message.
    head: Option<Message>,
    is_dry: bool,
    /// The messages and losses that are in the answer.
    given: Vec<Tag>,
    losses: Vec<Loss>,
}

impl Source {
    /// For a pull of up to `limit` messages from the point of that name.
    pub(super) async fn open(call: &Call, point: &str, duty: &SoapDuty, limit: usize) -> Self {
        let receiver = async {
            let mut selection = duty.feed().ok_or_else(|| Refusal::bad_request("it has no pattern"))?;
            if let Some(consumer) = &mut selection.consumer {
                consumer.in_flight = (limit + MOST_LOSSES) as u32;
                consumer.options = DurableOptions::new().expires(STRAY_LIFE);
            }
            let (session, events) = call.connect()?;
            Receiver::open(session, events, selection, None).await
        };
        let (head, is_dry, given, losses) = Default::default();
        let redundant_path = (duty.name() != point).then(|| inbox(point));
        Self { receiver: receiver.await, redundant_path, head, is_dry, given, losses }
    }

    /// Finds its next message among those that are stored by now.
    pub(super) async fn look_ahead(&mut self) {
        while self.head.is_none() && !self.is_dry && self.losses.len() < MOST_LOSSES {
            let Ok(receiver) = &mut self.receiver else { return };
            match receiver.next_stored().await.transpose() {
                Some(received) => self.enter(received),
                None => self.is_dry = true,
            }
        }
    }

    /// Waits until it has something, or fails. Nothing is lost if the wait is cancelled.
    pub(super) async fn stir(&mut self) {
        let Ok(receiver) = &mut self.receiver else { return pending().await };
        self.is_dry = false;
        let received = receiver.next().await;
        self.enter(received);
    }

    fn enter(&mut self, received: Result<Received, Refusal>) {
        match received {
            Ok(Received::Message(it)) if self.redundant_path.as_deref() == Some(it.record().path()) => {
                self.receiver.iter_mut().for_each(|receiver| receiver.judge(it.tag, Verdict::Done));
            }
            Ok(Received::Message(message)) => self.head = Some(message),
            Ok(Received::Loss(tag, loss)) => {
                self.given.push(tag);
                self.losses.push(loss);
            }
            Err(refusal) => self.receiver = Err(refusal),
        }
    }

    pub(super) fn head(&self) -> Option<&Message> {
        self.head.as_ref()
    }

    /// Gives up its next message for the answer, if that `fits`.
    pub(super) fn take_if(&mut self, fits: impl FnOnce(&Message) -> bool) -> Option<Message> {
        self.head.take_if(|it| fits(it)).inspect(|message| self.given.push(message.tag))
    }

    pub(super) fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub(super) fn failure(&self) -> Option<&Refusal> {
        self.receiver.as_ref().err()
    }

    /// As [`Source::close`], when there is no answer to tell of its losses.
    pub(super) async fn abandon(self) {
        Self { given: Vec::new(), ..self }.close().await;
    }

    /// Acknowledges what is in the answer, and leaves the rest. If that fails, the next pull gets the same again.
    pub(super) async fn close(self) {
        let Ok(mut receiver) = self.receiver else { return };
        self.given.into_iter().for_each(|tag| receiver.judge(tag, Verdict::Done));
        self.head.into_iter().for_each(|message| receiver.judge(message.tag, Verdict::Release));
        if let Err(refusal) = receiver.close().await {
            tracing::debug!(?refusal, "what was pulled may come again");
        }
    }
}
