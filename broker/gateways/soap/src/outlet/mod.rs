//! Posts the messages of a resource's durable, from the one broker of the cloud whose `runner` has that resource.
//!
//! The `tray` groups messages into parcels. The resource's `format` makes a SOAP message of each, and the `courier`
//! posts that until it is taken or `patience` runs out, unless [`sending`] is to do that reliably.

mod courier;
mod event;
mod format;
mod patience;
mod runner;
mod tray;

use std::sync::Arc;
use std::time::Duration;

use tidings_core::duty::Duty;
use tidings_push::Tally;
use tidings_wire::admin::{SoapReliability, SoapResource};
use tidings_wire::{Code, Limits, Refusal};
use tokio::time::Instant;

pub(crate) use self::courier::LOOK_EVERY;
pub(crate) use self::event::{Event, USUAL_ACTION, write_loss};
pub(crate) use self::format::{Ending, Format, Listener};
use self::patience::Patience;
pub(crate) use self::runner::Outlets;
pub(crate) use self::tray::{Grouping, Parcel, Tray};
use crate::addressing::derived_id;
use crate::envelope::Outgoing;
use crate::gateway::Shared;
use crate::post::{Answer, Post};
use crate::reliable::sending;

/// What it takes to deliver one resource's messages.
pub(crate) struct Outlet {
    pub(crate) duty: Duty,
    pub(crate) post: Post,
    pub(crate) tally: Arc<Tally>,
    shared: Arc<Shared>,
    format: Arc<dyn Format>,
    patience: Patience,
}

impl Outlet {
    fn new(shared: &Arc<Shared>, duty: &Duty, format: Arc<dyn Format>, mut post: Post) -> Self {
        let mut patience = Patience::new(shared.settings.give_up_after);
        if format.listener().is_some() {
            // A relay never gives up: only an operator ends it.
            patience = Patience::new(Duration::ZERO);
            post.expect_replies();
        }
        let tally = Arc::new(Tally::new(duty, post.target()));
        Self { duty: duty.clone(), post, tally, shared: shared.clone(), format, patience }
    }

    /// Delivers until the duty ends, or until it is to be ended.
    async fn deliver(self, resource: &SoapResource) -> Result<Option<Ending>, Refusal> {
        match resource.reliability {
            SoapReliability::None => courier::deliver(self).await,
            _ => Box::pin(sending::deliver(self, resource)).await,
        }
    }

    pub(crate) fn grouping(&self) -> Grouping {
        self.format.grouping()
    }

    /// Takes the durable's messages, for up to so many parcels that await their verdicts.
    pub(crate) async fn open_tray(&self, parcels: u32) -> Result<Tray, Refusal> {
        Tray::open(&self.duty, self.grouping(), parcels, self.tally.clone()).await
    }

    /// The message for a parcel. Its id is the same whenever, and on whichever broker, the same events are sent.
    pub(crate) async fn compose(&self, parcel: &Arc<Parcel>) -> Result<Outgoing, Refusal> {
        let (format, limits) = (self.format.clone(), self.duty.broker().limits());
        let mut message = if parcel.is_quick_to_read() {
            compose(&*format, parcel, limits)
        } else {
            let (parcel, limits) = (parcel.clone(), limits.clone());
            let composed = tokio::task::spawn_blocking(move || compose(&*format, &parcel, &limits)).await;
            composed.map_err(|cause| Refusal::new(Code::Unavailable, cause))?
        };
        if let Some(route) = message.route.as_mut().filter(|_| !self.is_relay()) {
            route.id = derived_id(format_args!("{}\n{}\n{parcel}", self.duty.broker().cloud(), self.duty.id()));
        }
        Ok(message)
    }

    /// Whether it passes on others' calls, so that a fault is an answer like any other.
    pub(crate) fn is_relay(&self) -> bool {
        self.format.listener().is_some()
    }

    /// As [`Listener::has_heard`], if there is one.
    pub(crate) async fn has_heard(&self, parcel: &Parcel) -> Result<bool, Refusal> {
        let Some(listener) = self.format.listener() else { return Ok(false) };
        listener.has_heard(&self.duty, parcel).await
    }

    /// As [`Listener::hear`], if there is one.
    pub(crate) async fn hear(
        &mut self,
        parcel: &Arc<Parcel>,
        answer: Option<Answer>,
    ) -> Result<Option<String>, Refusal> {
        let Some(listener) = self.format.listener() else { return Ok(None) };
        listener.hear(&self.duty, &self.shared.post_office, parcel, answer).await
    }

    pub(crate) fn note_success(&mut self, messages: usize) {
        self.patience.renew();
        self.tally.note_success(messages as u64);
    }

    /// Returns the ending that is due if the sink has now failed for too long.
    pub(crate) fn note_failure(&mut self, reason: &str) -> Option<Ending> {
        self.tally.note_failure(reason, true);
        self.patience.fail(Instant::now()).then(|| Ending::Undeliverable(reason.to_owned()))
    }
}

fn compose(format: &dyn Format, parcel: &Parcel, limits: &Limits) -> Outgoing {
    let events = Event::all_of(parcel.messages.iter(), limits);
    let mut message = format.compose(&events);
    message.parts.extend(events.iter().flat_map(Event::parts));
    parcel.losses.iter().for_each(|(_, loss)| write_loss(loss, &mut message.headers));
    message
}
