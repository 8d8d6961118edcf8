//! What a specification gives an outlet: the wording of its messages, and perhaps an ear for their answers.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidings_core::duty::Duty;
use tidings_wire::Refusal;

use super::{Event, Grouping, Parcel};
use crate::envelope::Outgoing;
use crate::post::{Answer, PostOffice};

/// How one specification words what an outlet sends.
pub(crate) trait Format: Send + Sync {
    fn grouping(&self) -> Grouping {
        Grouping::SINGLY
    }

    /// The message for these events, of which there is at least one, with its route.
    fn compose(&self, events: &[Event<'_>]) -> Outgoing;

    /// What tells the subscriber that the broker has ended its subscription, with its route.
    fn farewell(&self, _ending: &Ending) -> Option<Outgoing> {
        None
    }

    /// For a format that passes on others' messages, which keep their ids, and whose answers matter.
    fn listener(&self) -> Option<&dyn Listener> {
        None
    }
}

/// Hears what the receiver has answered.
pub(crate) trait Listener: Sync {
    /// Whether an earlier run has heard this parcel's answer, and has ended before its verdict was stored.
    fn has_heard<'a>(&'a self, duty: &'a Duty, parcel: &'a Parcel) -> BoxFuture<'a, Result<bool, Refusal>>;

    /// Returns why the parcel is to be a dead letter, if it is. A parcel that was only acknowledged has no `answer`.
    fn hear<'a>(
        &'a self,
        duty: &'a Duty,
        post_office: &'a PostOffice,
        parcel: &'a Arc<Parcel>,
        answer: Option<Answer>,
    ) -> BoxFuture<'a, Result<Option<String>, Refusal>>;
}

/// Why the broker ends a subscription before its time.
pub(crate) enum Ending {
    /// Its sink is gone, or has failed for too long.
    Undeliverable(String),
    /// An operator has deleted it.
    Cancelled,
}
