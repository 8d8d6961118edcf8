//! Messages and notices as `--json` prints them.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};
use tidings_client::{Headers, Item, Message, Priority, Timestamp};

#[derive(Serialize)]
pub(crate) struct Line<'a> {
    path: &'a str,
    position: u64,
    id: String,
    time: Timestamp,
    headers: HeaderObject<'a>,
    redelivered: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    late: bool,
    /// Known only where a signature proves it.
    publisher: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vouched_by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliveries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expiry: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<Attached<'a>>,
    #[serde(flatten)]
    body: Option<Body<'a>>,
}

#[derive(Serialize)]
struct Attached<'a> {
    name: &'a str,
    content_type: &'a str,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl<'a> Body<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Base64(BASE64_STANDARD.encode(bytes)), Self::Text)
    }
}

impl<'a> Line<'a> {
    pub(crate) fn of(message: &'a Message) -> Self {
        Self { body: Some(Body::of(message.body())), ..Self::without_body(message) }
    }

    pub(super) fn without_body(message: &'a Message) -> Self {
        let attachments = message.attachments().map(|file| Attached {
            name: file.name,
            content_type: file.content_type,
            body: Body::of(file.bytes),
        });
        Self {
            path: message.path(),
            position: message.position(),
            id: message.id(),
            time: message.time(),
            headers: HeaderObject(message.headers()),
            redelivered: message.is_redelivered(),
            late: message.is_late(),
            publisher: message.publisher(),
            vouched_by: message.vouched_by(),
            deliveries: Some(message.deliveries()).filter(|&count| count > 1),
            priority: Some(message.priority()).filter(|&it| it != Priority::NORMAL).map(Priority::level),
            expiry: message.expiry(),
            parent: message.parent(),
            attachments: attachments.collect(),
            body: None,
        }
    }
}

/// Of a repeated name, the first is the one that filters see.
pub(crate) struct HeaderObject<'a>(pub(crate) Headers<'a>);

impl Serialize for HeaderObject<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut seen = HashSet::new();
        serializer.collect_map(self.0.filter(|(name, _)| seen.insert(*name)))
    }
}

pub(super) fn notice(item: &Item) -> Option<Json> {
    match item {
        Item::Gap(gap) => Some(json!({ "gap": { "topic": gap.topic, "from": gap.from, "to": gap.to } })),
        Item::Unevaluated(message) => Some(json!({ "unevaluated": message })),
        Item::Withheld(it) => {
            let (cause, reason) = (it.cause.to_string(), &it.reason);
            Some(
                json!({ "withheld": { "topic": it.topic, "position": it.position, "cause": cause, "reason": reason } }),
            )
        }
        Item::TopicDeleted { topic_id, name, .. } => Some(json!({ "deleted": { "topic": name, "id": topic_id } })),
        _ => None,
    }
}
