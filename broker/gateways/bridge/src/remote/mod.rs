//! The other broker. A [`Conversation`] speaks its protocol without I/O, and a [`Line`] drives that.

mod line;
mod mqtt;
mod socket;
mod stomp;

use std::fmt::Display;
use std::time::Duration;

use tidings_wire::admin::Bridge;
use tidings_wire::build;

pub(crate) use self::line::Line;
use crate::address::Protocol;
use crate::parcel::Parcel;
use crate::plan::Plan;
use crate::trail::Trail;

/// How many unacknowledged messages a source is asked to send.
pub(crate) const PREFETCH: u16 = 1000;
/// The largest message that is read from a source, which is the largest that MQTT has.
const LARGEST_MESSAGE: usize = 256 << 20;
/// By this header or property, a Tidings broker names its cloud.
const CLOUD: &str = "tidings-cloud";

/// One side of a protocol, from connection to connection. Each method appends what it has to say to `out`.
pub(crate) trait Conversation: Send + Sync {
    /// Is told the id of a message that an earlier run heard, in case it has to make ids up.
    fn recall(&mut self, _id: &str) {}

    /// Begins a new connection.
    fn begin(&mut self, password: Option<&str>, out: &mut Vec<u8>);

    /// Takes the next news off the front of `input`. After `None`, call again with the rest and more behind it.
    fn hear(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Heard>, Break>;

    /// Acknowledges the oldest message of this connection that has not been.
    fn acknowledge(&mut self, out: &mut Vec<u8>);

    /// Sends a message, to be answered under this number. The error says why the target could never take it.
    fn send(&mut self, number: u64, parcel: &Parcel, trail: &Trail, out: &mut Vec<u8>) -> Result<(), String>;

    fn beat(&mut self, out: &mut Vec<u8>);

    /// Says goodbye, and leaves any subscription in place.
    fn end(&mut self, out: &mut Vec<u8>);
}

fn conversation(plan: &Plan, cloud: &str) -> Box<dyn Conversation> {
    match &plan.address.protocol {
        Protocol::Stomp { vhost } => Box::new(stomp::Stomp::new(plan, cloud, vhost.as_deref())),
        Protocol::Mqtt { version, marks_topic, keeps_repeats } => {
            Box::new(mqtt::Mqtt::new(plan, cloud, *version, marks_topic.clone(), *keeps_repeats))
        }
    }
}

#[derive(Debug)]
pub(crate) enum Heard {
    Connected(Terms),
    /// No later message can be missed. Messages can come before it.
    Subscribed,
    Message(Box<Parcel>),
    /// The target has the message with this number.
    Taken(u64),
    /// It will never take it, for this reason.
    Refused(u64, String),
    /// Something for operators to know.
    Notice(String),
}

/// What a handshake has settled.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub(crate) protocol: String,
    /// The id of the other broker's cloud, if it is Tidings.
    pub(crate) cloud: Option<String>,
    /// How often to beat.
    pub(crate) beat: Option<Duration>,
    /// How long the other broker may be silent.
    pub(crate) patience: Option<Duration>,
    /// How many messages may await its answer.
    pub(crate) window: usize,
}

/// Why a connection is over.
#[derive(Debug)]
pub(crate) struct Break {
    pub(crate) cause: String,
    pub(crate) suspect: Suspect,
}

/// Which message may have caused a break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suspect {
    None,
    /// Any that awaits its answer.
    Any,
    This(u64),
}

impl Break {
    fn new(suspect: Suspect, cause: impl Display) -> Self {
        Self { cause: cause.to_string(), suspect }
    }
}

/// For fuzzing: what a bridge with this source makes of a broker's bytes, when they come in pieces of that size.
pub fn overhear(source: &str, bytes: &[u8], piece: usize) -> Vec<String> {
    let bridge = build!(Bridge { source: Some(source.to_owned()), to: Some("in".to_owned()) });
    let Ok(plan) = Plan::new(None, &bridge) else { return Vec::new() };
    let (mut conversation, mut out, mut news) = (conversation(&plan, "cloud"), Vec::new(), Vec::new());
    conversation.begin(None, &mut out);
    let (mut consumed, mut arrived) = (0, 0);
    for piece in bytes.chunks(piece) {
        arrived += piece.len();
        let mut unread = &bytes[consumed..arrived];
        loop {
            news.push(match conversation.hear(&mut unread, &mut out) {
                Ok(None) => break,
                Ok(Some(Heard::Message(parcel))) => {
                    conversation.acknowledge(&mut out);
                    format!("{} {:?} {:?}", parcel.name, parcel.body, parcel.headers)
                }
                Ok(Some(other)) => format!("{other:?}"),
                Err(broken) => return [news, vec![broken.cause]].concat(),
            });
        }
        consumed = arrived - unread.len();
    }
    news
}

#[cfg(test)]
mod tests;
