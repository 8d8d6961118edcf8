//! What brokers tell clients that are looking for one.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// A broker that a client could use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Offer {
    /// Its name in its cloud.
    pub name: String,
    /// Where it can be reached.
    pub urls: Vec<String>,
    /// How busy it is, from 0 to 100.
    pub load: u8,
    /// Whether it takes new clients: it is within reach, and neither draining nor only a discovery node.
    pub is_open: bool,
    /// Whether it is too loaded for clients that have a choice. Only a broker's own welcome says so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_busy: bool,
}

/// A datagram of discovery by multicast: `TIDINGS`, a version, `?` or `!`, and the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Beacon {
    /// Asks every broker that hears it to answer. It is padded, so that no answer is longer than the call.
    Call,
    /// A broker's answer, which goes to the caller alone.
    Answer(Offer),
}

impl Beacon {
    /// Where calls go, unless both sides are told otherwise.
    pub const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 255, 74, 50), 7450);
    /// The length of a call, and the most that an answer has.
    pub const LENGTH: usize = 1200;

    const CALL: &[u8] = b"TIDINGS\x01?";
    const ANSWER: &[u8] = b"TIDINGS\x01!";

    /// `None` if it would be too long.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let datagram = match self {
            Self::Call => [Self::CALL, &[0; Self::LENGTH - Self::CALL.len()]].concat(),
            Self::Answer(offer) => [Self::ANSWER, &serde_json::to_vec(offer).ok()?].concat(),
        };
        (datagram.len() <= Self::LENGTH).then_some(datagram)
    }

    /// `None` for anything else that uses the group, and for other versions.
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        match datagram.strip_prefix(Self::ANSWER) {
            Some(json) => serde_json::from_slice(json).ok().map(Self::Answer),
            None => (datagram.starts_with(Self::CALL) && datagram.len() >= Self::LENGTH).then_some(Self::Call),
        }
    }
}
