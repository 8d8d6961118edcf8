//! Messages and notices as lines of JSON: what `--json` prints, and what the HTTP API serves.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use crate::{Headers, MessageId, Notes, Priority, Record, Timestamp, Unevaluated};

/// A message.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Message))]
#[non_exhaustive]
pub struct Line<'a> {
    /// Where it was published.
    pub path: &'a str,
    /// Its number in its topic.
    pub position: u64,
    /// Its publisher's id for it, or a generated one.
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub id: MessageId<'a>,
    /// When the event happened, by its publisher's word.
    pub time: Timestamp,
    /// Strings, numbers and booleans, by name.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub headers: HeaderObject<'a>,
    /// Whether its subscriber may have had it before.
    pub redelivered: bool,
    /// Whether a service released a later event before it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// Known only where a signature proves it.
    pub publisher: Option<&'a str>,
    /// The broker that signed in the publisher's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vouched_by: Option<&'a str>,
    /// How often its durable has delivered it, if more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<u32>,
    /// From 0 to 9, unless it is 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// When it stops being worth delivering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Timestamp>,
    /// The id of the message that it follows on from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<&'a str>,
    /// If it is a request, the path to which its answer is published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<&'a str>,
    /// If it was pulled over HTTP, what names it in an acknowledgement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack: Option<&'a str>,
    /// The files that travel with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attached<'a>>,
    /// Its body.
    #[serde(flatten)]
    pub body: Body<'a>,
}

impl<'a> Line<'a> {
    /// All that the record and the notes say, but for the body and the attachments.
    pub fn envelope(record: &Record<'a>, position: u64, notes: Notes) -> Self {
        Self {
            path: record.path(),
            position,
            id: record.id(),
            time: record.time(),
            headers: HeaderObject(record.headers()),
            redelivered: notes.is_redelivered(),
            late: false,
            publisher: None,
            vouched_by: None,
            deliveries: Some(u32::from(notes.earlier_deliveries) + 1).filter(|&count| count > 1),
            priority: Some(record.priority()).filter(|&it| it != Priority::NORMAL).map(Priority::level),
            expiry: record.expiry(),
            parent: record.parent(),
            reply_to: record.reply_to(),
            ack: None,
            attachments: Vec::new(),
            body: Body::default(),
        }
    }

    /// The same, with the record's body and attachments.
    #[must_use]
    pub fn filled(self, record: &Record<'a>) -> Self {
        let attachments = record.attachments().map(|file| Attached {
            name: file.name,
            content_type: file.content_type,
            body: Body::of(file.bytes),
        });
        Self { attachments: attachments.collect(), body: Body::of(record.body()), ..self }
    }
}

fn as_text<S: Serializer>(id: &MessageId<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

/// A file that travels with a message.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Attached<'a> {
    /// The name that its publisher gave it.
    pub name: &'a str,
    /// Its media type, or empty.
    pub content_type: &'a str,
    /// Its contents.
    #[serde(flatten)]
    pub body: Body<'a>,
}

/// Bytes, in one of two forms.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Body<'a> {
    /// If they are UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    /// If they are not.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl<'a> Body<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let body = str::from_utf8(bytes).ok();
        Self { body, body_base64: body.is_none().then(|| BASE64_STANDARD.encode(bytes)) }
    }
}

/// Headers as an object. Of a repeated name it has the first, which is the one that filters see.
#[derive(Clone, Copy, Debug)]
pub struct HeaderObject<'a>(pub Headers<'a>);

impl Serialize for HeaderObject<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut seen = HashSet::new();
        serializer.collect_map(self.0.filter(|(name, _)| seen.insert(*name)))
    }
}

/// What a subscriber is told in place of messages that it does not get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Notice))]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each field is named for what it holds")]
pub enum Absence {
    /// These positions are gone, whether or not they would have matched.
    Gap { topic: String, from: u64, to: u64 },
    /// The filters, or a service, reached no answer on a message.
    Unevaluated(Unevaluated),
    /// A message cannot be handed over. Without a position, none of its topic can.
    Withheld { topic: String, position: Option<u64>, cause: String, reason: String },
    /// A topic was deleted, with whatever was unread.
    Deleted { topic: Option<String>, id: Option<u64> },
}
