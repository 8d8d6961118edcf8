//! Writes a record as a message. This is the gateway's hottest code.

use std::io::Write;

use hashbrown::HashSet;
use tidings_gateway::{Inbox, Naming};
use tidings_wire::{MessageId, Priority, Record, Value, is_xml_type};

use super::inbound::is_unencoded;
use super::sections::property;
use super::stored::{Form, Summary};
use super::*;
use crate::address::split_prefix;
use crate::codec::{Item, code, put};

/// The annotation that says where a message was published.
const PATH: &str = "x-opt-tidings-path";

/// The header in which STOMP keeps a reply-to that is no temporary queue.
const REPLY_TO: &str = "reply-to";

/// What the broker says of one delivery, beside its record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remarks<'a> {
    pub(crate) earlier_deliveries: u32,
    /// The receiver cannot tell the path from its own address.
    pub(crate) names_path: bool,
    /// Application properties, whose names begin with `tidings_`.
    pub(crate) notes: &'a [(String, String)],
}

#[inline]
pub(crate) fn put_message(record: &Record<'_>, remarks: Remarks<'_>, naming: &Naming, out: &mut Vec<u8>) {
    let stored = record.amqp().and_then(Summary::read);
    match stored.and_then(|(summary, sections)| Some((summary, Sections::read(sections).ok()?))) {
        Some((summary, sections)) => put_as_sent(record, summary, &sections, remarks, naming, out),
        None => put_translated(record, remarks, naming, out),
    }
}

/// A message that came by AMQP.
#[inline]
fn put_as_sent(
    record: &Record<'_>,
    summary: Summary,
    sections: &Sections<'_>,
    remarks: Remarks<'_>,
    naming: &Naming,
    out: &mut Vec<u8>,
) {
    // Its receivers would drop a dead letter that kept its expiry.
    let is_dead = record.headers().next().is_some_and(|(name, _)| is_of_dead_letter(name.as_bytes()));
    let time_to_live = if is_dead { 0 } else { summary.time_to_live };
    put_header(summary.is_durable, summary.priority, time_to_live, remarks.earlier_deliveries, out);

    if summary.is_bytes || remarks.names_path {
        put::map(code::MESSAGE_ANNOTATIONS, out, |out| {
            let kept = sections.annotations.items.entries().filter(|(key, _)| key.name() != Some(PATH.as_bytes()));
            put_entries(kept, out) + put_annotations(record, summary.is_bytes, remarks, naming, out)
        });
    } else {
        out.extend_from_slice(sections.annotations.encoded);
    }

    match is_dead.then(|| { sections.properties.items }.fields::<{ property::COUNT }>()) {
        Some(Ok(mut fields)) => put::list(code::PROPERTIES, property::COUNT as u32, out, |out| {
            fields[property::EXPIRY] = Item::NULL;
            fields.iter().for_each(|field| out.extend_from_slice(field.encoded()));
        }),
        _ => out.extend_from_slice(sections.properties.encoded),
    }

    let is_replaced =
        |key: Item<'_>| key.name().is_some_and(|it| is_the_brokers(it) || (is_dead && is_of_dead_letter(it)));
    let entries = || sections.application.items.entries();
    if is_dead || !remarks.notes.is_empty() || entries().any(|(key, _)| is_replaced(key)) {
        put::map(code::APPLICATION_PROPERTIES, out, |out| {
            let added = record.headers().filter(|(name, _)| is_dead && is_of_dead_letter(name.as_bytes()));
            put_entries(entries().filter(|&(key, _)| !is_replaced(key)), out) + put_headers(added, remarks, out)
        });
    } else {
        out.extend_from_slice(sections.application.encoded);
    }

    put_body(summary.form, record.body(), out);
    out.extend_from_slice(sections.footer.encoded);
}

/// A message that came by another protocol.
fn put_translated(record: &Record<'_>, remarks: Remarks<'_>, naming: &Naming, out: &mut Vec<u8>) {
    let known = Known::of(record);
    let content_type = record.content_type().filter(|name| name.is_ascii());
    let text = (content_type.is_some_and(is_textual) && known.encoding.is_none_or(is_unencoded))
        .then(|| str::from_utf8(record.body()).ok())
        .flatten();
    let reply_to = ReplyTo::of(record, known.reply_to, naming);

    put_header(known.is_durable, record.priority().level(), 0, remarks.earlier_deliveries, out);
    put::map(code::MESSAGE_ANNOTATIONS, out, |out| {
        if let Some(reply_to) = reply_to {
            put::symbol(JMS_REPLY_TO, out);
            put::byte(reply_to.jms_kind(), out);
        }
        u32::from(reply_to.is_some()) + put_annotations(record, text.is_none(), remarks, naming, out)
    });
    put::list(code::PROPERTIES, 11, out, |out| {
        match record.id() {
            MessageId::Given(id) => put::string(id, out),
            generated => put::string_with(out, |out| drop(write!(out, "{generated}"))),
        }
        put::null(out);
        put_address(record.path(), naming, out);
        put::optional(known.subject, put_as_text, out);
        put::optional(reply_to, |reply_to, out| reply_to.put(naming, out), out);
        put::optional(known.correlation, put_as_text, out);
        put::optional(content_type, put::symbol, out);
        put::optional(known.encoding.filter(|name| name.is_ascii()), put::symbol, out);
        // 0 would mean never.
        put::optional(record.expiry().map(|time| (time.as_micros() / 1000).max(1)), put::timestamp, out);
        put::timestamp(record.time().as_micros().div_euclid(1000), out);
        put::optional(known.group, put_as_text, out);
    });
    put::map(code::APPLICATION_PROPERTIES, out, |out| {
        let parent = record.parent().map(|id| (PARENT_ID, Value::String(id)));
        let is_own = |name: &str| {
            !(matches!(name, CORRELATION_ID | CONTENT_ENCODING | REPLY_TO | GROUP_ID)
                || is_the_brokers(name.as_bytes()))
        };
        put_headers(parent.into_iter().chain(record.headers().filter(|(name, _)| is_own(name))), remarks, out)
    });
    match text {
        Some(text) => put_text_body(text, out),
        None => put_body(Form::Data, record.body(), out),
    }
}

/// The headers that have a place of their own in a message.
#[derive(Default)]
struct Known<'a> {
    is_durable: bool,
    subject: Option<Value<'a>>,
    correlation: Option<Value<'a>>,
    group: Option<Value<'a>>,
    encoding: Option<&'a str>,
    reply_to: Option<&'a str>,
}

impl<'a> Known<'a> {
    fn of(record: &Record<'a>) -> Self {
        let mut known = Self { is_durable: true, ..Self::default() };
        for (name, value) in record.headers() {
            let text = if let Value::Untyped(text) | Value::String(text) = value { Some(text) } else { None };
            match name {
                SUBJECT => known.subject = known.subject.or(Some(value)),
                CORRELATION_ID => known.correlation = known.correlation.or(Some(value)),
                GROUP_ID => known.group = known.group.or(Some(value)),
                CONTENT_ENCODING => known.encoding = known.encoding.or(text),
                REPLY_TO => known.reply_to = known.reply_to.or(text),
                "persistent" if text == Some("false") || value == Value::Boolean(false) => known.is_durable = false,
                _ => {}
            }
        }
        known
    }
}

#[derive(Clone, Copy)]
enum ReplyTo<'a> {
    Path(&'a str),
    /// As its sender wrote it.
    Name {
        name: &'a str,
        is_queue: bool,
    },
}

impl<'a> ReplyTo<'a> {
    fn of(record: &Record<'a>, header: Option<&'a str>, naming: &Naming) -> Option<Self> {
        match record.reply_to() {
            Some(path) => (Inbox::name_of(path).is_some() || naming.reaches(path)).then_some(Self::Path(path)),
            None => header.map(split_prefix).map(|(says, name)| Self::Name { name, is_queue: says == Some(true) }),
        }
    }

    fn jms_kind(self) -> i8 {
        match self {
            Self::Path(path) if Inbox::name_of(path).is_some() => JMS_TEMPORARY_QUEUE,
            Self::Name { is_queue: true, .. } => JMS_QUEUE,
            _ => JMS_TOPIC,
        }
    }

    fn put(self, naming: &Naming, out: &mut Vec<u8>) {
        match self {
            Self::Path(path) => put_address(path, naming, out),
            Self::Name { name, .. } => put::string(name, out),
        }
    }
}

fn is_textual(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().as_bytes();
    let is_json = |end: &[u8; 5]| end.eq_ignore_ascii_case(b"/json") || end.eq_ignore_ascii_case(b"+json");
    is_xml_type(content_type)
        || essence.first_chunk::<5>().is_some_and(|start| start.eq_ignore_ascii_case(b"text/"))
        || essence.last_chunk().is_some_and(is_json)
}

/// JMS cannot have a hyphen in a name, so the broker's own have an underscore here.
#[inline]
fn is_the_brokers(name: &[u8]) -> bool {
    matches!(name.strip_prefix(b"tidings"), Some([b'-' | b'_', ..]))
}

/// A dead letter has these headers before its own.
#[inline]
fn is_of_dead_letter(name: &[u8]) -> bool {
    let ends: [&[u8]; 8] = [b"count", b"reason", b"detail", b"durable", b"path", b"position", b"id", b"deliveries"];
    name.strip_prefix(b"dead-").is_some_and(|end| ends.contains(&end))
}

#[inline]
fn put_header(is_durable: bool, priority: u8, time_to_live: u32, earlier_deliveries: u32, out: &mut Vec<u8>) {
    if is_durable || priority != Priority::NORMAL.level() || time_to_live > 0 || earlier_deliveries > 0 {
        put::list(code::HEADER, 5, out, |out| {
            put::boolean(is_durable, out);
            put::ubyte(priority, out);
            put::optional((time_to_live > 0).then_some(time_to_live), put::uint, out);
            put::null(out);
            put::uint(earlier_deliveries, out);
        });
    }
}

/// The broker's own. Returns how many there are.
fn put_annotations(
    record: &Record<'_>,
    is_bytes: bool,
    remarks: Remarks<'_>,
    naming: &Naming,
    out: &mut Vec<u8>,
) -> u32 {
    if is_bytes {
        put::symbol(JMS_TYPE, out);
        put::byte(JMS_BYTES_MESSAGE, out);
    }
    if remarks.names_path {
        put::symbol(PATH, out);
        put_address(record.path(), naming, out);
    }
    u32::from(is_bytes) + u32::from(remarks.names_path)
}

fn put_address(path: &str, naming: &Naming, out: &mut Vec<u8>) {
    match Inbox::name_of(path) {
        Some(_) => put::string(path, out),
        None => put::string_with(out, |out| naming.spell(path, |piece| out.extend_from_slice(piece.as_bytes()))),
    }
}

fn put_as_text(value: Value<'_>, out: &mut Vec<u8>) {
    put::string_with(out, |out| drop(write!(out, "{value}")));
}

/// Returns how many there were.
fn put_entries<'a>(entries: impl Iterator<Item = (Item<'a>, Item<'a>)>, out: &mut Vec<u8>) -> u32 {
    entries.fold(0, |count, (key, value)| {
        out.extend_from_slice(key.encoded());
        out.extend_from_slice(value.encoded());
        count + 1
    })
}

/// The first header of each name, and then the notes. Returns how many entries that made.
fn put_headers<'a>(
    headers: impl Iterator<Item = (&'a str, Value<'a>)>,
    remarks: Remarks<'_>,
    out: &mut Vec<u8>,
) -> u32 {
    // Most messages have so few that no set is allocated.
    let (mut first_names, mut later_names, mut count) = ([""; 16], HashSet::new(), 0);
    for (name, value) in headers {
        if first_names.iter().take(count).any(|known| *known == name) {
            continue;
        } else if let Some(place) = first_names.get_mut(count) {
            *place = name;
        } else if !later_names.insert(name) {
            continue;
        }
        put::string(name, out);
        put::value(value, out);
        count += 1;
    }
    for (name, text) in remarks.notes {
        put::string(name, out);
        put::string(text, out);
    }
    (count + remarks.notes.len()) as u32
}

/// A body that is not what its form claims goes as data.
#[inline]
fn put_body(form: Form, body: &[u8], out: &mut Vec<u8>) {
    match form {
        Form::String if let Ok(text) = str::from_utf8(body) => put_text_body(text, out),
        Form::MarkedString if let Ok(text) = str::from_utf8(body) => {
            put_text_body(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text), out);
        }
        Form::Absent if body.is_empty() => {}
        Form::Null if body.is_empty() => {
            put::descriptor(code::VALUE, out);
            put::null(out);
        }
        Form::Encoded if Sections::read(body).is_ok_and(|it| it.body.len() == body.len()) => {
            out.extend_from_slice(body)
        }
        _ => {
            put::descriptor(if form == Form::Binary { code::VALUE } else { code::DATA }, out);
            put::binary(body, out);
        }
    }
}

#[inline]
fn put_text_body(text: &str, out: &mut Vec<u8>) {
    put::descriptor(code::VALUE, out);
    put::string(text, out);
}
