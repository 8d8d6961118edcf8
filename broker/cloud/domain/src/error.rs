//! What can go wrong.

use std::io;

use crate::{LARGEST_MESSAGE, MOST_MEMBERS, MemberId};

/// Why a domain could not be joined, sent to or left.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting makes no sense, or is not safe.
    #[error("{0}")]
    Setting(String),
    /// An address cannot be used.
    #[error("cannot listen on {url}: {cause}")]
    Listen {
        /// Which.
        url: String,
        /// Why not.
        cause: io::Error,
    },
    /// A seed, or the key management center, will not have this member.
    #[error("{0}")]
    Refused(String),
    /// Somebody whose answer is needed has given none. Trying again later may succeed.
    #[error("{0}")]
    Unanswered(String),
    /// The domain has no room for this member.
    #[error("the domain has {MOST_MEMBERS} members, which is the limit; join when one has left")]
    Full,
    /// A message is over [`LARGEST_MESSAGE`].
    #[error("a message of {0} bytes passes the limit of {LARGEST_MESSAGE}; send it in parts")]
    TooLarge(usize),
    /// A message is addressed to this member itself, or to one that is not in its list.
    #[error("{0} is not another member of the domain; take an id from the latest list")]
    NoSuchMember(MemberId),
    /// This member has left.
    #[error("this member has left the domain; join again")]
    Left,
}
