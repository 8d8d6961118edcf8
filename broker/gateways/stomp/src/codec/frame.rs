//! A frame, once it has been read.

use std::ops::Range;

use tidings_wire::Refusal;

/// What a client can ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// `CONNECT`, or `STOMP`, which means the same.
    Connect,
    /// `SEND`
    Send,
    /// `SUBSCRIBE`
    Subscribe,
    /// `UNSUBSCRIBE`
    Unsubscribe,
    /// `ACK`
    Ack,
    /// `NACK`
    Nack,
    /// `BEGIN`
    Begin,
    /// `COMMIT`
    Commit,
    /// `ABORT`
    Abort,
    /// `DISCONNECT`
    Disconnect,
}

/// What a broker can say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// `CONNECTED`
    Connected,
    /// `MESSAGE`
    Message,
    /// `RECEIPT`
    Receipt,
    /// `ERROR`
    Error,
}

/// The frames of one side of a connection: a [`Command`] or an [`Answer`].
pub trait Vocabulary: Copy + 'static {
    /// Their names, the most frequent first.
    const NAMES: &'static [(&'static [u8], Self)];

    /// Whether it may come before a version is settled.
    fn may_open(self) -> bool;

    /// Whether it may have a body.
    fn has_body(self) -> bool;

    /// Whether its headers may hold a selector.
    fn has_selector(self) -> bool;
}

impl Vocabulary for Answer {
    const NAMES: &'static [(&'static [u8], Self)] = &[
        (b"MESSAGE", Self::Message),
        (b"RECEIPT", Self::Receipt),
        (b"CONNECTED", Self::Connected),
        (b"ERROR", Self::Error),
    ];

    /// It is for the client to say what it makes of an answer out of turn.
    fn may_open(self) -> bool {
        true
    }

    fn has_body(self) -> bool {
        matches!(self, Self::Message | Self::Error)
    }

    fn has_selector(self) -> bool {
        false
    }
}

impl Vocabulary for Command {
    const NAMES: &'static [(&'static [u8], Self)] = &[
        (b"SEND", Self::Send),
        (b"ACK", Self::Ack),
        (b"NACK", Self::Nack),
        (b"SUBSCRIBE", Self::Subscribe),
        (b"UNSUBSCRIBE", Self::Unsubscribe),
        (b"CONNECT", Self::Connect),
        (b"STOMP", Self::Connect),
        (b"BEGIN", Self::Begin),
        (b"COMMIT", Self::Commit),
        (b"ABORT", Self::Abort),
        (b"DISCONNECT", Self::Disconnect),
    ];

    #[inline]
    fn may_open(self) -> bool {
        self == Self::Connect
    }

    #[inline]
    fn has_body(self) -> bool {
        self == Self::Send
    }

    #[inline]
    fn has_selector(self) -> bool {
        self == Self::Subscribe
    }
}

/// Where one header lies in a frame's text.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) name: Range<usize>,
    pub(super) value: Range<usize>,
}

/// A view of one frame.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a, C = Command> {
    pub(super) command: C,
    pub(super) text: &'a str,
    pub(super) fields: &'a [Field],
    pub(super) body: &'a [u8],
}

impl<'a, C: Vocabulary> Frame<'a, C> {
    /// What it asks or says.
    #[inline]
    pub fn command(&self) -> C {
        self.command
    }

    /// Names and values in their order, unescaped. Of a repeated name there is only the first.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a, C> {
        let text = self.text;
        self.fields.iter().map(move |field| (&text[field.name.clone()], &text[field.value.clone()]))
    }

    /// The value under this name.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    /// The body, byte for byte.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    #[cold]
    pub(crate) fn fault(&self, refusal: Refusal) -> Fault {
        Fault { refusal, receipt: self.header("receipt").map(str::to_owned) }
    }
}

/// Why a frame was refused. STOMP has no way to go on after that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{refusal}")]
#[non_exhaustive]
pub struct Fault {
    /// The cause and the remedy.
    pub refusal: Refusal,
    /// The receipt that the frame asked for, if its headers could be read.
    pub receipt: Option<String>,
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, receipt: None }
    }
}

impl Fault {
    /// Appends the ERROR frame. `headers` are further lines, ready to send.
    pub(crate) fn put_error(&self, version: super::Version, headers: &str, out: &mut Vec<u8>) {
        let message = self.refusal.message.replace('\0', "\u{fffd}");
        out.extend_from_slice(b"ERROR\n");
        version.put_header("message", &message, out);
        if let Ok(serde_json::Value::String(code)) = serde_json::to_value(self.refusal.code) {
            version.put_header("tidings-code", &code, out);
        }
        if let Some(receipt) = &self.receipt {
            version.put_header("receipt-id", receipt, out);
        }
        let length = message.len();
        let rest = format!("{headers}content-type:text/plain;charset=utf-8\ncontent-length:{length}\n\n{message}\0");
        out.extend_from_slice(rest.as_bytes());
    }
}
