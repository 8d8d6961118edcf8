//! How a broker says no.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why a request was refused: a code for programs, and the cause and remedy for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// The kind of refusal.
    pub code: Code,
    /// What happened and what to do.
    pub message: String,
    /// It is a broker's word where only the KMC's signature would be proof. The receiver sets it; it is never sent.
    #[serde(skip)]
    pub is_hearsay: bool,
}

/// The kinds of [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The peer broke the protocol, or speaks no version that this side does.
    Protocol,
    /// A path, pattern or option makes no sense.
    BadRequest,
    /// A filter does not compile.
    BadFilter,
    /// A body that is declared XML is not well-formed.
    BadXml,
    /// A body breaks its topic's schema.
    Invalid,
    /// A configured limit was passed.
    Limit,
    /// No such topic, durable, client, subscription, inbox or message.
    NotFound,
    /// The name is taken.
    Exists,
    /// A durable has other filters or another consumer, or a transaction's input is already acknowledged.
    Conflict,
    /// A durable's backlog fills the topic, or all topics their budget. Trying again later may succeed.
    Full,
    /// The producer has gone past this sequence, and the message is not stored now.
    Sequence,
    /// Nobody would get this request.
    NoResponder,
    /// The disk failed or is full.
    Storage,
    /// Another broker orders this topic's changes.
    NotLeader,
    /// Too few of the brokers that hold the topic, or the catalog, can be reached. Trying again later may succeed.
    NoMajority,
    /// The broker is stopping, or the peer fell silent. Trying again later may succeed.
    Unavailable,
    /// An operator closed the connection.
    Kicked,
    /// Another connection has claimed the name that this one held.
    Displaced,
    /// The caller has no identity that is in force, or no grant for this.
    Denied,
    /// A message is not protected as its topic demands now. It may be sent again with fresh credentials.
    StaleKey,
    /// A signature does not hold.
    Forged,
    /// A code from a later version.
    #[serde(other)]
    Other,
}

impl Refusal {
    /// A refusal of the given kind.
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), is_hearsay: false }
    }

    /// A refusal of what makes no sense.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(Code::BadRequest, message)
    }

    /// "`what` passes the limit of `limit`", with the setting that raises it.
    pub fn limit(what: impl Display, limit: impl Display, setting: &str) -> Self {
        Self::new(Code::Limit, format_args!("{what} passes the limit of {limit}; the broker's setting is {setting}"))
    }

    /// Whether it names a limit on what is in use at once, so that waiting can help.
    pub fn is_passing_limit(&self) -> bool {
        const PASSING: [&str; 4] =
            ["security.max_", "limits.connections", "limits.subscriptions", "services.broker_budget"];
        self.code == Code::Limit && PASSING.iter().any(|setting| self.message.contains(setting))
    }
}
