//! A session with one subscription, whose events come out an item at a time.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use tidings_core::{Event, Events, Session, Shaping, Withheld, Yield};
use tidings_wire::{Code, Notice, Refusal, Selection};
use tokio::time::{Instant, timeout_at};

use super::{Item, Loss, Message};
use crate::call::ended;

/// Bytes of messages that are held while a subscription is not yet confirmed.
const EARLY_BYTES: usize = 4 << 20;

pub(crate) struct Feed {
    pub(crate) session: Session,
    events: Events,
    /// That of the latest subscription, or 0.
    key: u64,
    is_consumer: bool,
    is_closed: bool,
    ready: VecDeque<Item>,
}

impl Feed {
    /// How long the topics have to confirm a subscription.
    pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

    pub(crate) fn new(session: Session, events: Events) -> Self {
        Self { session, events, key: 0, is_consumer: false, is_closed: false, ready: VecDeque::new() }
    }

    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    /// Whether the session has ended, and not just the subscription.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Subscribes, in place of any earlier subscription.
    pub(crate) async fn subscribe(&mut self, selection: Selection, shaping: Option<Shaping>) -> Result<(), Refusal> {
        self.session.unsubscribe(self.key).await;
        self.ready.clear();
        (self.key, self.is_consumer) = (self.key + 1, selection.consumer.is_some());
        let outcome = match shaping {
            Some(shaping) => self.session.subscribe_with(self.key, selection, shaping).await,
            None => self.session.subscribe(self.key, selection, None).await,
        };
        if outcome.is_err() {
            // What waits is of earlier subscriptions, and perhaps the session's end.
            while self.events.try_next().is_some() {}
            self.is_closed = matches!(self.events.next().now_or_never(), Some(Err(_)));
        }
        outcome
    }

    /// Waits until no later message can be missed, and shows `heed` the notices so far. All still come out afterwards.
    ///
    /// `false` means that the topics which have answered have already sent more than can be held for the others.
    pub(crate) async fn confirm(&mut self, mut heed: impl FnMut(&Notice)) -> Result<bool, Refusal> {
        let (give_up, mut seen, mut bytes) = (Instant::now() + Self::PATIENCE, 0, 0);
        while bytes < EARLY_BYTES {
            match self.ready.get(seen) {
                Some(Item::Notice(notice)) => {
                    heed(notice);
                    if matches!(notice, Notice::Subscribed { .. } | Notice::Ended) {
                        return Ok(true);
                    }
                }
                Some(Item::Message(message)) => bytes += message.size() + size_of::<Item>(),
                Some(_) => bytes += size_of::<Item>(),
                None => {
                    timeout_at(give_up, self.refill()).await.map_err(|_| Self::unconfirmed())??;
                    continue;
                }
            }
            seen += 1;
        }
        Ok(false)
    }

    pub(crate) fn unconfirmed() -> Refusal {
        Refusal::new(Code::Unavailable, "a topic has not confirmed the subscription; see `tidings cloud status`")
    }

    /// Nothing is lost if the wait is cancelled. An error ends the subscription.
    pub(crate) async fn next(&mut self) -> Result<Item, Refusal> {
        loop {
            if let Some(item) = self.ready.pop_front() {
                return Ok(item);
            }
            self.refill().await?;
        }
    }

    /// The next item, if one is waiting.
    pub(crate) fn try_next(&mut self) -> Result<Option<Item>, Refusal> {
        while self.ready.is_empty()
            && let Some(event) = self.events.try_next()
        {
            self.take(event)?;
        }
        Ok(self.ready.pop_front())
    }

    async fn refill(&mut self) -> Result<(), Refusal> {
        let event = self.events.next().await;
        self.is_closed = event.is_err();
        self.take(event.map_err(ended)?)
    }

    fn take(&mut self, event: Event) -> Result<(), Refusal> {
        let item = match event {
            Event::Delivery(delivery) => {
                let (log, notes, author) = (delivery.log(), delivery.notes(), self.events.author());
                for message in delivery.iter().filter(|message| message.key == self.key) {
                    let (Ok(record), position) = (message.record(), message.position) else { continue };
                    let through = (!notes.resent).then_some(position);
                    self.ready.push_back(if record.is_large() {
                        Item::Loss(Loss { through, ..Loss::withheld(Withheld::large(&record, log, position)) })
                    } else {
                        let (record, author) = (delivery.share(&message), author.clone());
                        let places = through.map(|position| (log, position)).into_iter().collect();
                        Item::Message(Message { record, position, notes, is_late: false, author, places })
                    });
                }
                return Ok(());
            }
            Event::Shaped(shaped) if shaped.key == self.key => match shaped.content {
                Yield::Message(message) => Item::Message(message.into()),
                Yield::Withheld(withheld) => Item::Loss(Loss::withheld(withheld)),
                Yield::Notice(notice) => match notice.into() {
                    // The services may still hold earlier messages, which a cursor must not pass.
                    Item::Loss(loss) if !self.is_consumer => Item::Loss(Loss { through: None, ..loss }),
                    item => item,
                },
            },
            Event::Notice(key, notice) if key == self.key => notice.into(),
            Event::Progress { key, log, through } if key == self.key => Item::Progress((log, through)),
            Event::Synced(number, outcome) => Item::Synced(number, outcome),
            Event::Rejected(rejection) => return Err(rejection.refusal),
            _ => return Ok(()),
        };
        if let Item::Notice(Notice::Refused(refusal)) = item {
            return Err(refusal);
        }
        self.ready.push_back(item);
        Ok(())
    }
}
