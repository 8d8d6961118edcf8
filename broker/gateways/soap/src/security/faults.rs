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
    failed_check(
        "the message cannot be decrypted, or it or its caller is not accepted; the broker's debug log says why",
    )
}

/// Leaves the cause to the broker's operator if `is_secret`. It must not quote a plaintext.
pub(super) fn hide_if(is_secret: bool, cause: Fault) -> Fault {
    if !is_secret {
        return cause;
    }
    tracing::debug!(reason = cause.reason(), "an encrypted SOAP message is refused");
    undecryptable()
}
