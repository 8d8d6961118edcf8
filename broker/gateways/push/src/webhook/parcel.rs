//! A message, or word of a loss, and the request that is made of it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tidings_core::duty::Duty;
use tidings_gateway::{Head, Loss, Message, Received, Receiver, Tag};
use tidings_services::compression::is_compressed;
use tidings_wire::{Record, Timestamp};

use super::signing::Stamp;

const ID_BYTES: usize = 18;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub(super) struct Parcel {
    contents: Received,
    /// Requests that this broker has made of it.
    pub(super) attempts: u32,
}

impl Parcel {
    pub(super) fn new(contents: Received) -> Self {
        Self { contents, attempts: 0 }
    }

    fn message(&self) -> Option<&Message> {
        if let Received::Message(message) = &self.contents { Some(message) } else { None }
    }

    pub(super) fn tag(&self) -> Tag {
        self.contents.tag()
    }

    pub(super) fn is_notice(&self) -> bool {
        self.message().is_none()
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.message().map_or(0, |message| message.bytes().len())
    }

    /// A seek voids what was taken before it. Notices, and messages that an operator has resent, are outside the cursor.
    pub(super) fn is_wanted(&self, receiver: &Receiver) -> bool {
        self.message().is_none_or(|message| message.notes.resent || receiver.holds(message.tag))
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.message().and_then(|message| message.record().expiry()).is_some_and(|expiry| expiry <= now)
    }

    /// The same in every attempt and on every broker, and another for every other parcel and webhook.
    pub(super) fn id(&self, duty: &Duty) -> String {
        let (kind, own) = match &self.contents {
            Received::Message(message) => {
                // A topic that is made again repeats positions, and its publishers may repeat their ids.
                let record = message.record();
                (
                    "msg",
                    format!("{}\n{}\n{}\n{}", message.position, record.time().as_micros(), record.path(), record.id()),
                )
            }
            Received::Loss(_, loss) => ("ntc", format!("{}\n{}\n{loss}", loss.kind.name(), loss.log.topic)),
        };
        let hash = digest(&SHA256, format!("{}\n{}\n{own}", duty.broker().cloud(), duty.id()).as_bytes());
        format!("{kind}_{}", URL_SAFE_NO_PAD.encode(&hash.as_ref()[..ID_BYTES]))
    }

    pub(super) fn body(&self) -> Bytes {
        match &self.contents {
            Received::Message(message) => message.bytes().slice_ref(message.record().body()),
            Received::Loss(_, Loss { kind, topic, from, to, reason, .. }) => {
                json!({ "notice": kind.name(), "topic": topic, "from": from, "to": to, "reason": reason })
                    .to_string()
                    .into()
            }
        }
    }

    /// For its next attempt. `None` if HTTP cannot carry them.
    pub(super) fn headers(&self, webhook: &str, id: &str, stamp: &Stamp) -> Option<HeaderMap> {
        let mut head = Head::default();
        let earlier = self.message().map_or(0, |message| message.notes.earlier_deliveries.into());
        head.put("webhook-id", id)?;
        head.put("webhook-timestamp", &stamp.seconds.to_string())?;
        head.put("webhook-signature", &stamp.signatures)?;
        head.put("tidings-webhook", webhook)?;
        head.put("tidings-attempt", &self.attempts.saturating_add(earlier).saturating_add(1).to_string())?;
        match &self.contents {
            Received::Message(message) => {
                let record = message.record();
                head.describe(&record, message.position, message.author.as_deref())?;
                if let Some(encoding) = undeclared_encoding(&record) {
                    head.put(CONTENT_ENCODING.as_str(), encoding)?;
                }
            }
            Received::Loss(_, loss) => {
                head.put(CONTENT_TYPE.as_str(), "application/json")?;
                head.put("tidings-notice", loss.kind.name())?;
            }
        }
        Some(head.finish())
    }
}

/// Compressed XML needs no header within Tidings, which knows it by its first bytes. A receiver must be told.
fn undeclared_encoding(record: &Record<'_>) -> Option<&'static str> {
    let is_declared = record.headers().get(CONTENT_ENCODING.as_str()).is_some();
    let encoding = if record.body().starts_with(GZIP_MAGIC) { "gzip" } else { "deflate" };
    (!is_declared && record.declares_xml() && is_compressed(record.body())).then_some(encoding)
}
