//! The Tidings side of a bridge: a client in the foreground, and the core's door for one that is declared.

mod door;
mod sdk;

use tidings_wire::admin::TopicInfo;
use tidings_wire::{Draft, Record, Refusal, Selection, Verdict};

pub(crate) use self::sdk::Sdk;
use crate::sequence::Skipped;

/// An error from any of these three traits ends the bridge's run.
pub(crate) trait Home: Send + Sync {
    type Store: Store;
    type Feed: Feed;

    /// The id of the cloud.
    fn cloud(&self) -> String;

    fn store(&self) -> Result<Self::Store, Refusal>;

    /// Consumes from the bridge's durable, with at most that many messages unacknowledged.
    fn feed(&self, in_flight: u32) -> impl Future<Output = Result<Self::Feed, Refusal>> + Send;

    fn topic(&self, name: &str) -> impl Future<Output = Result<TopicInfo, Refusal>> + Send;

    fn replay(
        &self,
        selection: Selection,
        visit: impl FnMut(&Record<'_>) + Send,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;
}

/// Where an inbound bridge publishes.
pub(crate) trait Store: Send {
    /// The largest body that can be stored whole.
    fn largest_body(&self) -> usize;

    /// Each publish gets one outcome, under the number given here. It may wait for the next flush.
    fn publish(&mut self, number: u64, draft: Draft<'_>) -> impl Future<Output = ()> + Send;

    fn flush(&mut self) -> impl Future<Output = ()> + Send;

    /// Nothing is lost if the wait is cancelled.
    fn outcome(&mut self) -> impl Future<Output = Result<(u64, Outcome), Refusal>> + Send;
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Stored { is_duplicate: bool },
    Refused(Refusal),
}

/// What an outbound bridge consumes.
pub(crate) trait Feed: Send {
    type Message: Send;

    /// Nothing is lost if the wait is cancelled.
    fn next(&mut self) -> impl Future<Output = Result<Fed<Self::Message>, Refusal>> + Send;

    fn record(message: &Self::Message) -> Record<'_>;

    fn judge(&mut self, message: &Self::Message, verdict: Verdict<'_>);

    /// Waits until the verdicts are stored.
    fn close(self) -> impl Future<Output = Result<(), Refusal>> + Send;
}

pub(crate) enum Fed<M> {
    Message(M),
    /// Positions of this topic were gone before they were read.
    Gap(String, Skipped),
    /// Something else cannot be sent, for this reason.
    Loss {
        reason: String,
        is_dead_letter: bool,
    },
}

impl<M> Fed<M> {
    fn gap(topic: String, from: u64, to: u64) -> Self {
        Self::Gap(topic, Skipped { from, to, count: to.saturating_sub(from).saturating_add(1) })
    }
}
