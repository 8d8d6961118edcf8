//! Makes a record's draft from a client's message.

use std::fmt::Write;
use std::time::Duration;

use tidings_filter::xml_needs_mark;
use tidings_gateway::Naming;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::units::show_size;
use tidings_wire::{Draft, HeaderBlock, Limits, Malformed, Priority, Refusal, Timestamp, check_path};

use super::sections::property;
use super::stored::{Form, Summary};
use super::*;
use crate::address::Address;
use crate::codec::{Item, code};
use crate::fault::{Fault, NOT_IMPLEMENTED};

/// The content type of a body that is stored in AMQP's own encoding, unless its sender gives another.
const ENCODED_BODY: &str = "application/x-amqp-body";

/// Memory that one message after another is put together in.
#[derive(Default)]
pub(crate) struct Workspace {
    headers: HeaderBlock,
    section: Vec<u8>,
    body: Vec<u8>,
    reply_path: String,
    text: String,
}

pub(crate) struct Inbound<'a> {
    sections: Sections<'a>,
    properties: [Item<'a>; property::COUNT],
}

impl<'a> Inbound<'a> {
    #[inline]
    pub(crate) fn read(message: &'a [u8], limits: &Limits) -> Result<Self, Fault> {
        let sections = Sections::read(message)?;
        // Before they are walked.
        if message.len() - sections.body.len() > limits.headers_size {
            let limit = show_size(limits.headers_size as u64);
            return Err(Refusal::limit("the size of a message's properties", limit, "limits.headers_size").into());
        }
        Ok(Self { properties: { sections.properties.items }.fields()?, sections })
    }

    /// The address in `to`, and whether JMS calls that a queue.
    pub(crate) fn destination(&self) -> Option<(&'a str, bool)> {
        let kind = self.sections.annotation(JMS_DESTINATION).and_then(Item::integer);
        Some((self.text(property::TO)?, kind == Some(JMS_QUEUE.into())))
    }

    /// All but the path.
    #[inline]
    pub(crate) fn draft(
        &self,
        origin: Origin,
        naming: &Naming,
        workspace: &'a mut Workspace,
    ) -> Result<Draft<'a>, Fault> {
        let Workspace { headers, section, body, reply_path, text } = workspace;
        self.check_undelayed()?;
        let (form, body) = self.body(body)?;
        let mut draft = Draft::new("", body);

        headers.clear();
        self.read_application_properties(&mut draft, headers, text)?;
        let has_own_type = headers.headers().get(SUBJECT).is_some();
        self.read_properties(headers, text);
        draft.headers = headers.headers();
        draft.content_type = self.text(property::CONTENT_TYPE).or((form == Form::Encoded).then_some(ENCODED_BODY));
        draft.time = self.time(property::CREATION_TIME).unwrap_or_default();
        // One that no other protocol could answer still reaches AMQP receivers, among the properties.
        let reply_to = self.text(property::REPLY_TO).and_then(|to| Address::read(to, false, naming, reply_path).ok());
        draft.reply_to = reply_to.map(Address::path).filter(|path| check_path(path).is_ok());

        let [durable, priority, time_to_live] = { self.sections.header.items }.fields()?;
        let priority = priority.optional(Item::uint)?.map_or(Priority::NORMAL.level(), |level| level.min(255) as u8);
        let time_to_live = time_to_live.optional(Item::uint)?.unwrap_or_default();
        let lives_until = || HOST_CLOCK.now().after(Duration::from_millis(time_to_live.into()));
        draft.priority = Priority::new(priority).unwrap_or(Priority::HIGHEST);
        draft.expiry = self.time(property::EXPIRY).or_else(|| (time_to_live > 0).then(lives_until));

        // JMS would go by the content type alone, and fail to read compressed XML as text.
        let is_bytes = form == Form::Data
            && self.text(property::CONTENT_ENCODING).is_some_and(|encoding| !is_unencoded(encoding))
            && self.sections.annotation(JMS_TYPE).is_none();
        let summary =
            Summary { is_durable: durable.flag()?, is_bytes, has_own_type, form, priority, time_to_live, origin };
        section.clear();
        summary.put(&self.sections, self.properties[property::MESSAGE_ID].string(), section);
        draft.amqp = Some(section);
        Ok(draft)
    }

    #[inline]
    fn text(&self, place: usize) -> Option<&'a str> {
        self.properties[place].text().filter(|text| !text.is_empty())
    }

    /// Some clients write 0 for no time.
    #[inline]
    fn time(&self, place: usize) -> Option<Timestamp> {
        let milliseconds = self.properties[place].integer().filter(|&milliseconds| milliseconds != 0)?;
        Some(Timestamp::from_micros(milliseconds.saturating_mul(1000)))
    }

    #[inline]
    fn check_undelayed(&self) -> Result<(), Fault> {
        let mut annotations = self.sections.annotations.items;
        while let Some((key, value)) = annotations.entry()? {
            match key.name() {
                Some(b"x-opt-delivery-time") if is_to_come(value) => return Err(no_delays()),
                Some(b"x-opt-delivery-delay") if value.integer() > Some(0) => return Err(no_delays()),
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn body(&self, joined: &'a mut Vec<u8>) -> Result<(Form, &'a [u8]), Malformed> {
        let Sections { body, first_part, parts, .. } = self.sections;
        Ok(match first_part {
            None => (Form::Absent, &[]),
            Some((code::DATA, data)) if parts == 1 => (Form::Data, data.optional(Item::binary)?.unwrap_or_default()),
            Some((code::DATA, _)) => {
                let mut unread = body;
                joined.clear();
                while !unread.is_empty() {
                    let (_, data) = Item::read(&mut unread)?.required(Item::described)?;
                    joined.extend_from_slice(data.required(Item::binary)?);
                }
                (Form::Data, joined)
            }
            Some((code::VALUE, value)) => match (value.string(), value.binary()) {
                (Some(text), _) if xml_needs_mark(text) => {
                    *joined = [BYTE_ORDER_MARK.as_bytes(), text].concat();
                    (Form::MarkedString, joined.as_slice())
                }
                (Some(text), _) => (Form::String, text),
                (_, Some(bytes)) => (Form::Binary, bytes),
                _ if value.is_null() => (Form::Null, &[]),
                _ => (Form::Encoded, body),
            },
            Some(_) => (Form::Encoded, body),
        })
    }

    #[inline]
    fn read_application_properties(
        &self,
        draft: &mut Draft<'a>,
        headers: &mut HeaderBlock,
        scratch: &mut String,
    ) -> Result<(), Fault> {
        let mut entries = self.sections.application.items;
        while let Some((name, value)) = entries.entry()? {
            match (name.required(Item::text)?, value.text()) {
                // Not the message-id, which a client that forwards a message is apt to keep.
                ("_AMQ_DUPL_ID", Some(id)) => draft.id = Some(id),
                (PARENT_ID, Some(parent)) => draft.parent = Some(parent),
                ("AMQ_SCHEDULED_DELAY", _) if value.integer() > Some(0) => return Err(no_delays()),
                ("_AMQ_SCHED_DELIVERY", _) if is_to_come(value) => return Err(no_delays()),
                ("AMQ_SCHEDULED_CRON", Some(_)) => return Err(no_delays()),
                (name, Some(text)) => headers.push(name, text),
                (name, None) => push_typed(name, value, headers, scratch),
            }
        }
        Ok(())
    }

    #[inline]
    fn read_properties(&self, headers: &mut HeaderBlock, scratch: &mut String) {
        let correlation = self.properties[property::CORRELATION_ID];
        if let Some(id) = correlation.text().or_else(|| spell_id(correlation, scratch)) {
            headers.push(CORRELATION_ID, id);
        }
        let texts = [
            (SUBJECT, property::SUBJECT),
            (CONTENT_ENCODING, property::CONTENT_ENCODING),
            (GROUP_ID, property::GROUP_ID),
        ];
        for (name, place) in texts {
            self.text(place).into_iter().for_each(|text| headers.push(name, text));
        }
        if let (Some(_), Some(number)) =
            (self.text(property::GROUP_ID), self.properties[property::GROUP_SEQUENCE].uint())
        {
            headers.push(GROUP_SEQUENCE, number);
        }
    }
}

/// Senders are known to put a character set where the content's encoding belongs.
pub(super) fn is_unencoded(encoding: &str) -> bool {
    ["identity", "utf-8"].iter().any(|plain| encoding.eq_ignore_ascii_case(plain))
}

fn is_to_come(time: Item<'_>) -> bool {
    time.integer() > Some(HOST_CLOCK.now().as_micros() / 1000)
}

fn no_delays() -> Fault {
    Fault::new(NOT_IMPLEMENTED, "delayed delivery is not supported; send the message when it is due")
}

/// A value that headers have no type for is left out, or becomes text.
#[inline]
fn push_typed(name: &str, value: Item<'_>, headers: &mut HeaderBlock, scratch: &mut String) {
    if let Some(number) = value.integer() {
        return headers.push(name, number);
    } else if let Some(truth) = value.boolean() {
        return headers.push(name, truth);
    } else if let Some(number) = value.float().or(value.unsigned().map(|huge| huge as f64)) {
        return headers.push(name, number);
    }
    scratch.clear();
    match (value.character(), value.uuid(), value.binary()) {
        (Some(character), ..) => scratch.push(character),
        (_, Some(uuid), _) => spell_uuid(uuid, scratch),
        (.., Some(bytes)) => spell_bytes(bytes, scratch),
        _ => return,
    }
    headers.push(name, &*scratch);
}

/// An id that is no string, as JMS shows it.
fn spell_id<'s>(id: Item<'_>, text: &'s mut String) -> Option<&'s str> {
    text.clear();
    if let Some(number) = id.unsigned() {
        let _ = write!(text, "ID:AMQP_ULONG:{number}");
    } else if let Some(uuid) = id.uuid() {
        text.push_str("ID:AMQP_UUID:");
        spell_uuid(uuid, text);
    } else {
        let bytes = id.binary()?;
        text.push_str("ID:AMQP_BINARY:");
        spell_bytes(bytes, text);
    }
    Some(text)
}

fn spell_uuid(uuid: &[u8], text: &mut String) {
    for (nth, byte) in uuid.iter().enumerate() {
        let _ = write!(text, "{}{byte:02x}", if matches!(nth, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}

fn spell_bytes(bytes: &[u8], text: &mut String) {
    for byte in bytes {
        let _ = write!(text, "{byte:02X}");
    }
}
