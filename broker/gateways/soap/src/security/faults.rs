//! The faults of WS-Security.

use std::fmt::Display;

use super::WSSE;
use crate::envelope::Fault;

fn fault(code: &'static str, reason: impl Display) -> Fault {
    Fault::sender(reason).with_subcode(WSSE, code)
}

pub(super) fn invalid(reason: impl Display) -> Fault {
    fault("InvalidSecurity", reason)
}

pub(super) fn invalid_token(reason: impl Display) -> Fault {
    fault("InvalidSecurityToken", reason)
}

pub(super) fn unsupported_token(reason: impl Display) -> Fault {
    fault("UnsupportedSecurityToken", reason)
}

pub(super) fn unavailable_token(reason: impl Display) -> Fault {
    fault("SecurityTokenUnavailable", reason)
}

pub(super) fn unsupported_algorithm(given: Option<&str>, remedy: &str) -> Fault {
    fault("UnsupportedAlgorithm", format_args!("`{:.200}` is not supported; use {remedy}", given.unwrap_or_default()))
}

pub(super) fn unauthenticated(reason: impl Display) -> Fault {
    fault("FailedAuthentication", reason)
}

pub(super) fn failed_check(reason: impl Display) -> Fault {
    fault("FailedCheck", reason)
}

pub(super) fn expired(reason: impl Display) -> Fault {
    fault("MessageExpired", reason)
}

/// The one answer to all that depends on a key or a plaintext, since any difference would tell of those.
pub(super) fn undecryptable() -> Fault {
    failed_check("the message cannot be decrypted, or what it holds is not accepted")
}

/// How much a refusal may say of a message that has been decrypted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Veil {
    /// Nothing was encrypted.
    #[default]
    None,
    /// By GCM, under which nobody can alter a plaintext.
    Authenticated,
    /// By CBC. Whoever alters its ciphertext and learns whether that still gives XML can work out the plaintext.
    Malleable,
}

impl Veil {
    /// For a refusal that comes after the message has been opened. Without a KMC success tells as much, so it is kept.
    pub(super) fn cover(self, fault: Fault, has_kmc: bool) -> Fault {
        if self == Self::Malleable && has_kmc { hidden(&fault) } else { fault }
    }
}

/// Leaves the cause to the broker's operator. It must not quote a plaintext.
pub(super) fn hidden(cause: &Fault) -> Fault {
    tracing::debug!(reason = cause.reason(), "an encrypted SOAP message is refused");
    undecryptable()
}
