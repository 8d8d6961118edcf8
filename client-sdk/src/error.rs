//! What can go wrong.

use tidings_wire::{Gap, Refusal};

/// How [`Error::Unreachable`] begins if no URL gave any answer.
pub(crate) const NOTHING_ANSWERS: &str = "nothing answers at";

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL cannot be used.
    #[error("{0}")]
    BadUrl(String),
    /// No broker could be reached, at first or within the time allowed for reconnecting.
    #[error("{0}")]
    Unreachable(String),
    /// The broker said no, or would have. Nothing was done, unless the message says that a sync failed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The connection broke before the answer to an [`Admin`](crate::Admin) call that cannot be repeated, so the broker
    /// may or may not have done what was asked. Likewise for the last acknowledgements of a consumer that was dropped
    /// and not closed.
    #[error("the connection broke before the broker answered, so the outcome is unknown ({0})")]
    Interrupted(String),
    /// The client was closed, by its owner or by the broker, and will not reconnect.
    #[error("the connection is closed: {0}")]
    Closed(String),
    /// A request's deadline passed. A provider may still carry it out.
    #[error("no answer came before the deadline")]
    NoAnswer,
    /// The provider could not carry out a request, for this reason.
    #[error("the request failed: {0}")]
    Failed(String),
    /// The outbox is full, damaged or in use, or its disk failed.
    #[error("{0}")]
    Outbox(String),
    /// A large body cannot be read or has changed while it was published, or a file for one cannot be written.
    #[error("{0}")]
    File(String),
    /// The fragments of a [large](crate::Large) message are no longer kept.
    #[error("{0}")]
    Gone(Gap),
    /// They fail a checksum or a signature, or cannot be opened.
    #[error("{0}")]
    Corrupt(String),
}

impl Error {
    /// Whether connecting failed because nothing answered, and not because of what did.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Unreachable(cause) if cause.starts_with(NOTHING_ANSWERS))
    }

    pub(crate) fn stopped() -> Self {
        Self::Closed("the client has stopped".to_owned())
    }
}
