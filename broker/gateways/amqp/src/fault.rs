//! Errors as AMQP tells them: a condition for programs, and the cause and remedy for people.

use std::fmt::Display;

use fe2o3_amqp_types::definitions::{Error, ErrorCondition};
use tidings_wire::{Code, Malformed, Refusal};

pub(crate) const DECODE_ERROR: &str = "amqp:decode-error";
pub(crate) const FORCED: &str = "amqp:connection:forced";
pub(crate) const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub(crate) const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
pub(crate) const ILLEGAL_STATE: &str = "amqp:illegal-state";
pub(crate) const INTERNAL_ERROR: &str = "amqp:internal-error";
pub(crate) const INVALID_FIELD: &str = "amqp:invalid-field";
pub(crate) const LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub(crate) const LOCKED: &str = "amqp:resource-locked";
pub(crate) const NOT_ALLOWED: &str = "amqp:not-allowed";
pub(crate) const NOT_FOUND: &str = "amqp:not-found";
pub(crate) const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub(crate) const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
pub(crate) const RESOURCE_DELETED: &str = "amqp:resource-deleted";
pub(crate) const ROLLED_BACK: &str = "amqp:transaction:rollback";
pub(crate) const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
pub(crate) const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
pub(crate) const UNAUTHORIZED: &str = "amqp:unauthorized-access";
pub(crate) const UNKNOWN_TRANSACTION: &str = "amqp:transaction:unknown-id";

/// What a frame with an error needs besides the description.
const FRAME_OVERHEAD: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) condition: &'static str,
    pub(crate) description: String,
}

impl Fault {
    #[cold]
    pub(crate) fn new(condition: &'static str, description: impl Display) -> Self {
        Self { condition, description: description.to_string() }
    }

    /// With as much of the description as fits in a frame of that size.
    pub(crate) fn to_error(&self, frame_size: usize) -> Error {
        let length = self.description.floor_char_boundary(frame_size.saturating_sub(FRAME_OVERHEAD));
        Error::new(ErrorCondition::Custom(self.condition.into()), self.description[..length].to_owned(), None)
    }

    /// For the broker's log.
    pub(crate) fn to_refusal(&self) -> Refusal {
        Refusal::new(Code::Protocol, &self.description)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal.code {
            Code::BadRequest | Code::BadFilter => INVALID_FIELD,
            Code::BadXml | Code::Invalid => PRECONDITION_FAILED,
            Code::Limit | Code::Full => LIMIT_EXCEEDED,
            Code::NotFound | Code::NoResponder => NOT_FOUND,
            Code::Exists | Code::Conflict => LOCKED,
            Code::Denied | Code::Forged => UNAUTHORIZED,
            Code::Protocol => NOT_ALLOWED,
            _ => INTERNAL_ERROR,
        };
        Self { condition, description: refusal.message }
    }
}

impl From<Malformed> for Fault {
    fn from(cause: Malformed) -> Self {
        Self::new(DECODE_ERROR, format_args!("this is not AMQP 1.0: {}", cause.0))
    }
}
