//! What a request says about a message besides its body.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use tidings_gateway::{Head, Queue, TYPES_HEADER, apply_types, is_reserved};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::notation::Header;
use tidings_wire::{Draft, HeaderBlock, Priority, Refusal, Timestamp, Value, check_path, is_xml_type};

use crate::call::Call;
use crate::query::{Query, unusable};

const CORRELATION_ID: &str = "correlation-id";
const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// What curl and many libraries declare when they are told nothing.
const FORM: &str = "application/x-www-form-urlencoded";

pub(super) struct Envelope {
    pub(super) path: String,
    pub(super) id: Option<String>,
    pub(super) headers: HeaderBlock,
    declared: Declared,
    time: Timestamp,
    priority: Priority,
    ttl: Option<Duration>,
    parent: Option<String>,
    retain: bool,
}

enum Declared {
    As(String),
    Raw,
    /// XML if it looks so, so that a damaged file is refused and plain words are not.
    Unsaid,
}

impl Envelope {
    pub(super) fn read(path: String, Call { query, headers, .. }: &Call) -> Result<Self, Refusal> {
        check_path(&path)?;
        Ok(Self {
            path,
            id: read_id(query, headers)?,
            headers: read_headers(query, headers)?,
            declared: read_type(query, headers)?,
            time: query.parsed("time")?.unwrap_or_default(),
            priority: query.parsed("priority")?.and_then(Priority::new).unwrap_or_default(),
            ttl: query.duration("ttl")?,
            parent: query.owned("parent"),
            retain: query.is_set("retain"),
        })
    }

    /// Makes the path's queue, if the request asks for that.
    pub(super) async fn open_queue(&self, call: &mut Call) -> Result<(), Refusal> {
        if !call.query.is_set("queue") {
            return Ok(());
        }
        let queue = Queue::new(&self.path);
        let group = queue.group(call.session.identity())?;
        call.session.ensure_durable(&group, &self.path, &queue.options()).await
    }

    pub(super) fn draft<'a>(&'a self, body: &'a [u8]) -> Draft<'a> {
        let mut draft = Draft::new(&self.path, body);
        draft.content_type = match &self.declared {
            Declared::As(media_type) => Some(media_type),
            Declared::Unsaid if looks_like_xml(body) => Some("application/xml"),
            Declared::Unsaid | Declared::Raw => None,
        };
        (draft.id, draft.parent, draft.headers) = (self.id.as_deref(), self.parent.as_deref(), self.headers.headers());
        (draft.time, draft.priority, draft.retain) = (self.time, self.priority, self.retain);
        draft.expiry = self.ttl.map(|ttl| HOST_CLOCK.now().after(ttl));
        draft
    }
}

fn read_id(query: &Query, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let key = headers.get(IDEMPOTENCY_KEY).map(|value| text(IDEMPOTENCY_KEY, value)).transpose()?;
    // Its specification puts it in quotes, and most clients do not.
    let key = key.map(|key| key.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(key));
    match (query.text("id"), key) {
        (Some(id), Some(key)) if id != key => Err(unusable("id", "the header Idempotency-Key gives another")),
        (id, key) => Ok(id.or(key).map(str::to_owned)),
    }
}

fn read_type(query: &Query, headers: &HeaderMap) -> Result<Declared, Refusal> {
    let sent = headers.get(CONTENT_TYPE).map(|value| text(CONTENT_TYPE.as_str(), value)).transpose()?;
    let is_form = |sent: &str| sent.split(';').next().is_some_and(|it| it.trim().eq_ignore_ascii_case(FORM));
    let given = query.text("content-type").or(sent.filter(|sent| !is_form(sent))).filter(|it| !it.is_empty());
    Ok(match (given, query.is_set("raw")) {
        (Some(given), is_raw) if !(is_raw && is_xml_type(given)) => Declared::As(given.to_owned()),
        (_, true) => Declared::Raw,
        (_, false) => Declared::Unsaid,
    })
}

fn read_headers(query: &Query, sent: &HeaderMap) -> Result<HeaderBlock, Refusal> {
    let (mut headers, spellings) = (HeaderBlock::default(), read_spellings(sent)?);
    for (name, value) in sent {
        if let Some(own) = name.as_str().strip_prefix(Head::PREFIX).map(unescape) {
            let own = spellings.get(&*own).map_or(&*own, String::as_str);
            headers.push(checked(own)?, Value::Untyped(&unescape(text(name.as_str(), value)?)));
        }
    }
    for name in [CONTENT_ENCODING.as_str(), CORRELATION_ID] {
        let is_needless = |value: &HeaderValue| name == CONTENT_ENCODING.as_str() && value == "identity";
        if let Some(value) = sent.get(name).filter(|it| !is_needless(it) && headers.headers().get(name).is_none()) {
            headers.push(name, Value::Untyped(text(name, value)?));
        }
    }
    if let Some(types) = sent.get(TYPES_HEADER) {
        apply_types(&unescape(text(TYPES_HEADER, types)?), &mut headers)?;
    }
    for flag in ["H", "header"] {
        for given in query.all(flag) {
            let header: Header = given.parse().map_err(|cause| unusable(flag, cause))?;
            headers.push(checked(&header.name)?, header.value());
        }
    }
    Ok(headers)
}

/// Names that have capitals, by what HTTP makes of them.
fn read_spellings(sent: &HeaderMap) -> Result<HashMap<String, String>, Refusal> {
    let Some(names) = sent.get(Head::NAMES) else { return Ok(HashMap::new()) };
    let names: Vec<String> = serde_json::from_str(&unescape(text(Head::NAMES, names)?))
        .map_err(|_| Refusal::bad_request(r#"the header Tidings-Names takes a JSON array such as ["orderId"]"#))?;
    Ok(names.into_iter().map(|name| (name.to_ascii_lowercase(), name)).collect())
}

/// Text that was never escaped, and would not survive this, stays as it is.
fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text))
}

fn checked(name: &str) -> Result<&str, Refusal> {
    match name {
        "" => Err(Refusal::bad_request("a header has no name")),
        _ if is_reserved(name) => {
            Err(Refusal::bad_request("headers that begin with `tidings-` are the broker's; rename yours"))
        }
        _ => Ok(name),
    }
}

fn text<'a>(name: &str, value: &'a HeaderValue) -> Result<&'a str, Refusal> {
    let cause = format_args!("the header {name} is not UTF-8; a query parameter can carry any text");
    str::from_utf8(value.as_bytes()).map_err(|_| Refusal::bad_request(cause))
}

/// In UTF-8, UTF-16 or a single-byte encoding.
fn looks_like_xml(body: &[u8]) -> bool {
    const REACH: usize = 1024;
    let mark = encoding_rs::Encoding::for_bom(body).map_or(0, |(_, length)| length);
    let is_wide = mark == 2;
    let mut characters = body[mark..].iter().take(REACH).filter(|&&byte| !(is_wide && byte == 0));
    characters.find(|byte| !byte.is_ascii_whitespace()) == Some(&b'<')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_is_known_however_its_file_was_saved() {
        for body in [&b"<a/>"[..], b"\r\n <a/>", b"\xEF\xBB\xBF<a/>", b"\xFF\xFE<\0a\0", b"\xFE\xFF\0\n\0<"] {
            assert!(looks_like_xml(body), "{body:?}");
        }
        for body in [&b""[..], b"a<b", b"{\"a\": 1}", b"\0<", b"\x1F\x8B<"] {
            assert!(!looks_like_xml(body), "{body:?}");
        }
    }
}
