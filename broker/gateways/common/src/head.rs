//! A message's fields and headers as those of HTTP, for answers and for webhooks alike.

use std::borrow::Cow;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tidings_trust::Author;
use tidings_wire::{Headers, Record};

use crate::{TYPES_HEADER, TypeList};

/// With these escaped, and all that is not ASCII, percent-decoding gives the user's text back.
const NOT_IN_A_VALUE: &AsciiSet = &CONTROLS.add(b'%');
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// HTTP headers being put together. Each method gives `None` if HTTP cannot carry what it is given.
#[derive(Debug, Default)]
pub struct Head(HeaderMap);

impl Head {
    /// Begins the name of each of the message's own headers, so that a publisher can set none that means something to
    /// the receiver or to a proxy.
    pub const PREFIX: &str = "tidings-header-";
    /// A JSON array of those names that have capitals, which HTTP does not keep.
    pub const NAMES: &str = "tidings-names";

    /// Leaves room for those that the sender adds, since a full map panics.
    const MOST: usize = 8192;

    /// Adds a header, with its value percent-escaped.
    pub fn put(&mut self, name: &str, text: &str) -> Option<()> {
        let (name, value) = (HeaderName::try_from(name).ok()?, HeaderValue::try_from(&*escape(text)).ok()?);
        (self.0.len() < Self::MOST && self.0.try_append(name, value).is_ok()).then_some(())
    }

    /// Adds all of a message but its body and its attachments.
    pub fn describe(&mut self, record: &Record<'_>, position: u64, author: Option<&Author>) -> Option<()> {
        self.put(CONTENT_TYPE.as_str(), record.content_type().unwrap_or("application/octet-stream"))?;
        self.put_any(CONTENT_ENCODING.as_str(), record.headers().get(CONTENT_ENCODING.as_str()))?;
        self.put("tidings-path", record.path())?;
        self.put("tidings-position", &position.to_string())?;
        self.put("tidings-id", &record.id().to_string())?;
        self.put("tidings-time", &record.time().to_string())?;
        self.put("tidings-priority", &record.priority().level().to_string())?;
        self.put_any("tidings-expiry", record.expiry())?;
        self.put_any("tidings-parent", record.parent())?;
        self.put_any("tidings-reply-to", record.reply_to())?;
        self.put_any("tidings-publisher", author.map(|author| &author.name))?;
        self.put_any("tidings-vouched-by", author.and_then(|author| author.vouched_by.as_ref()))?;
        self.put_any("tidings-attachments", Some(record.attachments().count()).filter(|&count| count > 0))?;
        self.pass_on(record.headers())
    }

    /// What has been added.
    pub fn finish(self) -> HeaderMap {
        self.0
    }

    fn put_any(&mut self, name: &str, text: Option<impl ToString>) -> Option<()> {
        text.map_or(Some(()), |text| self.put(name, &text.to_string()))
    }

    fn pass_on(&mut self, headers: Headers<'_>) -> Option<()> {
        let (mut types, mut capitalised) = (TypeList::default(), Vec::new());
        for (name, value) in headers {
            let own = format!("{}{}", Self::PREFIX, utf8_percent_encode(name, NOT_IN_A_NAME));
            types.show(name, value, |text| self.put(&own, text))?;
            capitalised.extend(name.contains(|c: char| c.is_ascii_uppercase()).then_some(name));
        }
        self.put_any(TYPES_HEADER, types.finish())?;
        self.put_any(Self::NAMES, (!capitalised.is_empty()).then(|| json!(capitalised)))
    }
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
