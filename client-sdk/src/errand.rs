//! Cryptography and parsing, which the connection hands out so that they are done without its lock.

use tidings_wire::Refusal;

use crate::credentials::{Arrival, Held};
use crate::publishing::{Finished, Job};

pub(crate) enum Errand {
    Verify(Arrival),
    Protect(Box<Job>),
}

/// What the connection gets back.
pub(crate) enum Done {
    Verified(Result<Held, Refusal>),
    Protected(Finished),
}

impl Errand {
    /// Does it, unless that would hold up an async thread.
    pub(crate) fn run_if_quick(self) -> Result<Done, Self> {
        match self {
            Self::Verify(arrival) if arrival.is_quick() => Ok(Done::Verified(arrival.verify())),
            Self::Verify(_) => Err(self),
            Self::Protect(job) => job.run_if_quick().map(Done::Protected).map_err(Self::Protect),
        }
    }

    /// It may block.
    pub(crate) fn run(self) -> Done {
        match self {
            Self::Verify(arrival) => Done::Verified(arrival.verify()),
            Self::Protect(job) => Done::Protected(job.run()),
        }
    }
}
