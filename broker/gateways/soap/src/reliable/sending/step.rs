//! What a source asks for, and what it is told of that.

use std::time::Duration;

use super::note::Sequence;
use crate::reliable::vocabulary::Numbers;

/// What is to be done next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Wait until the verdicts so far are stored, store the ledger, and call `Source::stored`.
    Store,
    /// Make a sequence for the front lot, and call `Source::created` or `Source::handle`.
    Create,
    /// Send the front lot under the sequence's next number, and call `Source::handle`.
    Transmit,
    /// Ask what has arrived, and call `Source::handle`.
    Ask,
    /// The same, by closing the sequence if the protocol can. Nothing arrives after that answer.
    Close,
    /// Tell the sink that this sequence is over, whatever comes of that.
    End(Box<Sequence>),
    Rest(Duration),
    /// Wait for messages that are numbered. If none comes for long, call `Source::stop_waiting`.
    Gather,
    /// Attach to the durable anew, for the topics that were left.
    Reattach,
    /// Wait for messages.
    Idle,
}

/// What has come of a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Report {
    pub(super) outcome: Outcome,
    /// `None` if the answer does not say.
    pub(super) received: Option<Numbers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// There is an answer, which need not mean that the message has arrived.
    Answered,
    Failed,
    /// No answer came in time.
    Overdue,
    /// The sink does not know the sequence, or takes nothing more in it.
    Forgotten,
    /// The sink has refused the lot, which is not to be sent again.
    Refused,
}
