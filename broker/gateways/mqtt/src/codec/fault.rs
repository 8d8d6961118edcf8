//! Why something is refused, in MQTT 5's numbers and in words.

use std::fmt::Display;

use tidings_wire::{Code, Refusal};

/// A reason code of MQTT 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const NO_SUBSCRIBER: Self = Self(0x10);
    pub(crate) const UNSPECIFIED: Self = Self(0x80);
    pub(crate) const MALFORMED: Self = Self(0x81);
    pub(crate) const PROTOCOL: Self = Self(0x82);
    pub(crate) const IMPLEMENTATION: Self = Self(0x83);
    pub(crate) const VERSION: Self = Self(0x84);
    pub(crate) const CLIENT_ID: Self = Self(0x85);
    pub(crate) const LOGIN: Self = Self(0x86);
    pub(crate) const NOT_AUTHORIZED: Self = Self(0x87);
    pub(crate) const UNAVAILABLE: Self = Self(0x88);
    pub(crate) const BUSY: Self = Self(0x89);
    pub(crate) const SHUTTING_DOWN: Self = Self(0x8B);
    pub(crate) const AUTHENTICATION_METHOD: Self = Self(0x8C);
    pub(crate) const KEEP_ALIVE: Self = Self(0x8D);
    pub(crate) const TAKEN_OVER: Self = Self(0x8E);
    pub(crate) const TOPIC_FILTER: Self = Self(0x8F);
    pub(crate) const TOPIC_NAME: Self = Self(0x90);
    pub(crate) const ID_NOT_FOUND: Self = Self(0x92);
    pub(crate) const RECEIVE_MAXIMUM: Self = Self(0x93);
    pub(crate) const TOPIC_ALIAS: Self = Self(0x94);
    pub(crate) const TOO_LARGE: Self = Self(0x95);
    pub(crate) const QUOTA: Self = Self(0x97);
    pub(crate) const ADMINISTRATIVE: Self = Self(0x98);
    pub(crate) const PAYLOAD: Self = Self(0x99);

    pub(crate) fn is_failure(self) -> bool {
        self.0 >= Self::UNSPECIFIED.0
    }
}

/// A refusal with its reason code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{refusal}")]
#[non_exhaustive]
pub struct Fault {
    /// For programs.
    pub reason: Reason,
    /// For people.
    pub refusal: Refusal,
}

impl Fault {
    #[cold]
    pub(crate) fn new(reason: Reason, cause: impl Display) -> Self {
        Self { reason, refusal: Refusal::new(Code::Protocol, cause) }
    }

    #[cold]
    pub(crate) fn malformed(cause: impl Display) -> Self {
        Self::new(Reason::MALFORMED, format_args!("a packet is malformed: {cause}"))
    }

    #[cold]
    pub(crate) fn protocol(cause: impl Display) -> Self {
        Self::new(Reason::PROTOCOL, cause)
    }

    /// Gives `reason` to a refusal that has no better one.
    pub(crate) fn or(refusal: Refusal, reason: Reason) -> Self {
        let fault = Self::from(refusal);
        if fault.reason == Reason::IMPLEMENTATION { Self { reason, ..fault } } else { fault }
    }

    /// Whether the cloud could not say, so that the same request may succeed on a new connection.
    pub(crate) fn is_passing(&self) -> bool {
        self.reason == Reason::BUSY
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal.code {
            Code::BadXml | Code::Invalid => Reason::PAYLOAD,
            Code::Limit | Code::Full => Reason::QUOTA,
            Code::Denied | Code::Forged => Reason::NOT_AUTHORIZED,
            Code::Unavailable | Code::NoMajority | Code::NotLeader => Reason::BUSY,
            Code::Kicked => Reason::ADMINISTRATIVE,
            Code::Displaced => Reason::TAKEN_OVER,
            Code::Storage => Reason::UNSPECIFIED,
            _ => Reason::IMPLEMENTATION,
        };
        Self { reason, refusal }
    }
}
