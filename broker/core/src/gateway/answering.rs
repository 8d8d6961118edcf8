//! Lets a gateway's user answer a signed or sealed request.
//!
//! The reply must be protected as the request was, and names only its inbox. So the reply path that the user is given
//! carries the request's path, which needs no memory and serves on any of the user's connections to this broker. A tag
//! keeps a requester from writing such a path itself, and so having an answer signed for another's request.
//!
//! ```text
//! $inbox/…/~answers/TAG/REQUEST-PATH
//! ```

use std::sync::LazyLock;

use tidings_wire::Refusal;

use crate::access::{Principal, denied};

const MARK: &str = "/~answers/";

static SECRET: LazyLock<[u8; 32]> = LazyLock::new(tidings_trust::random);

/// Whether a path to an inbox claims to be one from [`mark`].
pub(crate) fn is_answer(path: &str) -> bool {
    path.contains(MARK)
}

/// The path to which `user` is to send its reply to a request.
pub(super) fn mark(user: &Principal, inbox: &str, request: &str) -> String {
    format!("{inbox}{MARK}{}/{request}", tag(user, inbox, request).to_hex())
}

/// The inbox's and the request's paths, unless the path has no mark.
pub(super) fn unmark<'a>(user: &Principal, path: &'a str) -> Result<Option<(&'a str, &'a str)>, Refusal> {
    let Some((inbox, rest)) = path.split_once(MARK) else { return Ok(None) };
    // Hashes are compared in constant time.
    let is_genuine = |&(given, request): &(&str, &str)| {
        blake3::Hash::from_hex(given).is_ok_and(|it| it == tag(user, inbox, request))
    };
    let cause = "a signed or sealed request is answered by the identity that it was delivered to, through the broker \
                 that delivered it, before that restarts";
    rest.split_once('/').filter(is_genuine).map(|(_, request)| Some((inbox, request))).ok_or_else(|| denied(cause))
}

fn tag(user: &Principal, inbox: &str, request: &str) -> blake3::Hash {
    // No path holds a NUL.
    blake3::keyed_hash(&SECRET, &[&user.key.0[..], inbox.as_bytes(), &[0], request.as_bytes()].concat())
}
