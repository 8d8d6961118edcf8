//! How two clients meet by a request and its reply, and go on from inbox to inbox under keys of their own.
//!
//! It is what tunnels and file transfers have in common, and is not meant for other programs.

mod card;
mod keys;
mod meeting;

use tidings_wire::Malformed;

pub use self::card::{Card, Secret};
pub use self::keys::{Keys, Role, Suite};
pub use self::meeting::{is_final, new_inbox, next_request, replicate};

/// Bytes of a reason that one end gives the other.
const LONGEST_REASON: usize = 512;

/// What is wrong with something that the far end sent.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub &'static str);

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self("it is cut short")
    }
}

/// A reason that is short enough to send, and safe to print.
pub fn tame(reason: &[u8]) -> String {
    String::from_utf8_lossy(&reason[..reason.len().min(LONGEST_REASON)]).replace(char::is_control, " ")
}
