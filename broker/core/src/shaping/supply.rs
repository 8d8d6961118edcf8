//! The subscription behind a shaped one: its events, its credit, and its passing from what is stored to what is new.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tidings_trust::Author;
use tidings_wire::{Cursor, End, Notice, Refusal, Selection, Start};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::client::Client;
use crate::directory::Directory;
use crate::gateway::{Intake, Source};
use crate::session::start_reading;
use crate::subscription::Subscription;
use crate::{Closed, Event};

/// The bytes of records that may be on their way to a subscription's services.
pub(crate) const CREDIT: u32 = 256 << 10;

pub(crate) struct Supply {
    pub(super) directory: Arc<Directory>,
    pub(super) client: Arc<Client>,
    pub(super) subscription: Arc<Subscription>,
    inlet: UnboundedReceiver<Event>,
    /// Used only in a token's session.
    intake: Intake,
    /// What follows the replay of the current state, with the cursor at which that ends.
    sequel: Option<Box<Selection>>,
}

impl Supply {
    pub(crate) fn new(
        directory: Arc<Directory>,
        subscription: Arc<Subscription>,
        inlet: UnboundedReceiver<Event>,
        sequel: Option<Box<Selection>>,
    ) -> Self {
        let client = subscription.client.clone();
        Self { directory, client, subscription, inlet, intake: Intake::default(), sequel }
    }

    /// Makes a live selection into a replay of what it finds stored, and returns what is to follow that.
    pub(crate) fn replay_first(selection: &mut Selection, cloud: &str) -> Option<Box<Selection>> {
        if selection.consumer.is_some() || selection.to.is_some() || selection.resume.is_some() {
            return None;
        }
        let mut sequel = Box::new(selection.clone());
        sequel.resume = Some(Cursor::new(cloud));
        selection.to = Some(End::Newest);
        if selection.from == Start::Now {
            selection.from = Start::Oldest;
        }
        Some(sequel)
    }

    pub(super) fn has_sequel(&self) -> bool {
        self.sequel.is_some()
    }

    /// The next event, in plain. An error means that the subscription is no longer wanted.
    pub(super) fn next(&mut self, waker: &Waker) -> Result<Option<Event>, Closed> {
        let event = match self.client.gateway() {
            Some(gateway) => gateway.advance(&mut self.intake, &self.client, &mut self.inlet, Some(waker))?,
            None => self.inlet.take_queued(Some(waker))?,
        };
        if let Some(Event::Notice(_, notice)) = &event
            && let Some(cursor) = self.sequel.as_mut().and_then(|sequel| sequel.resume.as_mut())
        {
            match *notice {
                Notice::Covered { log, through, until } => cursor.advance(log, through.max(until.unwrap_or(0))),
                Notice::Subscribed { revision, .. } => cursor.set_revision(revision),
                Notice::Deleted { log, .. } => cursor.forget(log),
                _ => {}
            }
        }
        Ok(event)
    }

    /// Of the delivery that came last.
    pub(super) fn author(&self) -> Option<Arc<Author>> {
        self.intake.author.clone()
    }

    /// Asks for more, if all that came has been taken. Whatever spends credit brings an event, and so another call.
    pub(super) fn replenish(&self) {
        if !self.inlet.is_empty() || self.intake.is_opening() {
            return;
        }
        // A change of grants replaces a token's reader.
        let successor = self.client.gateway().and_then(|gateway| gateway.reader(self.subscription.key));
        for subscription in successor.iter().chain([&self.subscription]) {
            // One that is cut off lacks more than can be granted.
            if let Ok(spent) = u32::try_from(i64::from(CREDIT) - subscription.credit())
                && spent > CREDIT / 2
            {
                subscription.grant(spent);
            }
        }
    }

    /// Goes on from the end of the replay, under the same key.
    pub(super) async fn go_live(&mut self) -> Result<(), Refusal> {
        let Some(selection) = self.sequel.take() else { return Ok(()) };
        self.stop_reading().await;
        let (key, gateway, pattern) = (self.subscription.key, self.client.gateway(), selection.pattern.parse()?);
        if let Some(gateway) = gateway {
            gateway.watch(&self.directory, key, &pattern, &selection, Some(CREDIT))?;
        }
        let adopt = |reader: &Arc<Subscription>| {
            self.subscription = reader.clone();
            gateway.is_none_or(|gateway| gateway.adopt(reader))
        };
        start_reading(&self.directory, &self.client, key, pattern, *selection, Some(CREDIT), adopt).await
    }

    /// The session knows only the first reader. A consumer is left to it, since its last verdicts are still to come.
    pub(super) async fn stop_reading(&mut self) {
        if self.subscription.consumer().is_none() {
            if let Some(successor) = self.client.gateway().and_then(|gateway| gateway.forget(self.subscription.key)) {
                self.directory.unsubscribe(&successor).await;
            }
            self.directory.unsubscribe(&self.subscription).await;
        }
    }
}

impl Source for UnboundedReceiver<Event> {
    fn take_queued(&mut self, waker: Option<&Waker>) -> Result<Option<Event>, Closed> {
        match self.poll_recv(&mut Context::from_waker(waker.unwrap_or(Waker::noop()))) {
            Poll::Ready(event) => event.map(Some).ok_or(Closed(None)),
            Poll::Pending => Ok(None),
        }
    }

    fn rest_of_taken(&mut self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| self.try_recv().ok())
    }
}
