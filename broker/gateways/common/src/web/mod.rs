//! What the services on a web port share: who a request is from, and reading its body.

mod upload;
mod visitor;

use tidings_wire::{Code, Refusal};

pub use self::upload::{Room, Unread, Upload, off_thread_if_large};
pub use self::visitor::{Visitor, credential_in, ended};

/// How one listener serves.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Mount {
    /// The listener's own path, which requests no longer have when they get here.
    pub base: String,
    /// Whether it speaks TLS.
    pub is_secure: bool,
    /// Whether tokens would reach it unencrypted from other machines. It then serves nothing that needs a session.
    pub is_exposed: bool,
    /// Whether the broker only tells clients of others. It then serves nothing that needs a session.
    pub is_discovery_only: bool,
}

impl Mount {
    /// Refuses if nobody can have a session here.
    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.is_discovery_only {
            let cause = "this broker only tells clients of the others; use one that `tidings discover` lists";
            return Err(Refusal::new(Code::Unavailable, cause));
        } else if self.is_exposed {
            let cause = "other machines can reach this listener, and a token would travel unencrypted; use https://, or \
                         have the broker accept that with --insecure";
            return Err(Refusal::new(Code::Denied, cause));
        }
        Ok(())
    }
}
