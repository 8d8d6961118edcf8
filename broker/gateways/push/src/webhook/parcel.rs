//! A message, or word of a loss, and the request that is made of it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tidings_core::duty::Duty;
use tidings_gateway::{Loss, Message, Received, Receiver, TYPES_HEADER, Tag, TypeList};
use tidings_services::compression::is_compressed;
use tidings_wire::{Headers, Record, Timestamp};

use super::signing::Stamp;

/// With these escaped, and all that is not ASCII, percent-decoding gives the user's text back.
const NOT_IN_A_VALUE: &AsciiSet = &CONTROLS.add(b'%');
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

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
                let record = message.record();
                ("msg", format!("{}\n{}\n{}", message.position, record.path(), record.id()))
            }
            Received::Loss(_, loss) => ("ntc", format!("{}\n{loss}", loss.kind.name())),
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
            Received::Message(message) => head.describe(message)?,
            Received::Loss(_, loss) => {
                head.put(CONTENT_TYPE.as_str(), "application/json")?;
                head.put("tidings-notice", loss.kind.name())?;
            }
        }
        Some(head.0)
    }
}

#[derive(Default)]
struct Head(HeaderMap);

impl Head {
    /// Room for those that the sender adds, since a full map panics.
    const MOST: usize = 8192;

    fn put(&mut self, name: &str, text: &str) -> Option<()> {
        let (name, value) = (HeaderName::try_from(name).ok()?, HeaderValue::try_from(&*escape(text)).ok()?);
        (self.0.len() < Self::MOST && self.0.try_append(name, value).is_ok()).then_some(())
    }

    fn put_any(&mut self, name: &str, text: Option<impl ToString>) -> Option<()> {
        text.map_or(Some(()), |text| self.put(name, &text.to_string()))
    }

    fn describe(&mut self, message: &Message) -> Option<()> {
        let record = message.record();
        self.put(CONTENT_TYPE.as_str(), record.content_type().unwrap_or("application/octet-stream"))?;
        self.put_any(CONTENT_ENCODING.as_str(), encoding(&record))?;
        self.put("tidings-path", record.path())?;
        self.put("tidings-position", &message.position.to_string())?;
        self.put("tidings-id", &record.id().to_string())?;
        self.put("tidings-time", &record.time().to_string())?;
        self.put("tidings-priority", &record.priority().level().to_string())?;
        self.put_any("tidings-expiry", record.expiry())?;
        self.put_any("tidings-parent", record.parent())?;
        self.put_any("tidings-reply-to", record.reply_to())?;
        self.put_any("tidings-publisher", message.author.as_ref().map(|author| &author.name))?;
        self.put_any("tidings-attachments", Some(record.attachments().count()).filter(|&count| count > 0))?;
        self.pass_on(record.headers())
    }

    /// Under a prefix, so that a publisher can set no header that means something to the receiver or to a proxy.
    fn pass_on(&mut self, headers: Headers<'_>) -> Option<()> {
        let (mut types, mut capitalised) = (TypeList::default(), Vec::new());
        for (name, value) in headers {
            let own = format!("tidings-header-{}", utf8_percent_encode(name, NOT_IN_A_NAME));
            types.show(name, value, |text| self.put(&own, text))?;
            capitalised.extend(name.contains(|c: char| c.is_ascii_uppercase()).then_some(name));
        }
        self.put_any(TYPES_HEADER, types.finish())?;
        self.put_any("tidings-names", (!capitalised.is_empty()).then(|| json!(capitalised)))
    }
}

/// Compressed XML carries no header within Tidings, which knows it by its first bytes. A receiver must be told.
fn encoding(record: &Record<'_>) -> Option<String> {
    let declared = record.headers().get(CONTENT_ENCODING.as_str()).map(|value| value.to_string());
    let evident = if record.body().starts_with(GZIP_MAGIC) { "gzip" } else { "deflate" };
    declared.or_else(|| (record.declares_xml() && is_compressed(record.body())).then(|| evident.to_owned()))
}

/// HTTP would drop the spaces at either end.
fn escape(text: &str) -> Cow<'_, str> {
    let is_padded = text.starts_with(' ') || text.ends_with(' ');
    let escaped = Cow::from(utf8_percent_encode(text, NOT_IN_A_VALUE));
    if is_padded { escaped.replace(' ', "%20").into() } else { escaped }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tidings_wire::HeaderBlock;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_comes_through_a_header(name in "(?s).{1,12}", text in "(?s)[ %\r\n]?.{0,20} ?") {
            let (mut block, mut head) = (HeaderBlock::default(), Head::default());
            block.push(&name, tidings_wire::Value::Untyped(&text));
            head.pass_on(block.headers()).unwrap();
            let (sent_name, sent) = head.0.iter().next().unwrap();
            let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8().unwrap().into_owned();
            prop_assert_eq!(decode(sent_name.as_str()), format!("tidings-header-{}", name.to_ascii_lowercase()));
            prop_assert_eq!(decode(sent.to_str().unwrap()), text);
        }
    }
}
