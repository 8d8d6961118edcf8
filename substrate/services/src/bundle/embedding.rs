//! Writes an event as a member of a bundle, all but the opening `<event` or `{`.

use std::collections::HashSet;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_filter::{write_xml_attribute, write_xml_text, xml_can_hold};
use tidings_wire::{Draft, Limits, Record, Value};

use super::Format;
use crate::json::{self, write_value};
use crate::reading::{Body, BodyReader, FRAGMENT, XML, fail_large};
use crate::{Event, Service};

pub(crate) struct Embedding {
    format: Format,
    reader: BodyReader,
}

impl Embedding {
    pub(crate) fn new(format: Format, limits: &Limits) -> Self {
        Self { format, reader: BodyReader::new(limits) }
    }

    fn write_xml(&mut self, event: &Event, out: &mut String) {
        let record = event.record();
        write_attribute("path", record.path(), out);
        write_attribute("position", &event.position().to_string(), out);
        details(&record).for_each(|(name, value)| write_attribute(&name.replace('_', "-"), &value, out));
        out.push('>');
        for (name, value) in record.headers() {
            out.push_str("<header");
            write_attribute("name", name, out);
            write_attribute("value", &value.to_string(), out);
            type_of(value).into_iter().for_each(|name| write_attribute("type", name, out));
            out.push_str("/>");
        }
        self.write_xml_body(event, out);
        for file in record.attachments() {
            out.push_str("<attachment");
            write_attribute("name", file.name, out);
            write_attribute("content-type", file.content_type, out);
            out.extend([" encoding=\"base64\">", &BASE64_STANDARD.encode(file.bytes), "</attachment>"]);
        }
        out.push_str("</event>");
    }

    fn write_xml_body(&mut self, event: &Event, out: &mut String) {
        let write_text = |text: &str, out: &mut String| {
            out.push_str("<body encoding=\"text\">");
            write_xml_text(text, out);
        };
        let write_base64 = |out: &mut String| {
            out.push_str("<body encoding=\"base64\">");
            BASE64_STANDARD.encode_string(event.body(), out);
        };
        match event.selected.as_ref().map(|_| String::from_utf8_lossy(event.body())) {
            Some(markup) if matches!(event.content_type(), Some(XML | FRAGMENT)) => out.extend(["<body>", &markup]),
            Some(text) if xml_can_hold(&text) => write_text(&text, out),
            Some(_) => write_base64(out),
            None => self.reader.read(event.body(), |body, _| match body {
                Body::Xml(document) => {
                    out.push_str("<body>");
                    document.write_xml(out);
                }
                Body::Text(text, _) if xml_can_hold(text) => write_text(text, out),
                Body::Text(..) | Body::Binary(_) => write_base64(out),
            }),
        }
        out.push_str("</body>");
    }

    fn write_json(&mut self, event: &Event, out: &mut String) -> Result<(), String> {
        let record = event.record();
        out.push_str("\"path\":");
        write_value(record.path(), out);
        out.push_str(",\"position\":");
        write_value(event.position(), out);
        for (name, value) in details(&record) {
            out.extend([",\"", name, "\":"]);
            write_value(value, out);
        }
        out.push_str(",\"headers\":{");
        // Of a repeated name the first counts, as it does in a selector.
        let mut seen = HashSet::new();
        for (nth, (name, value)) in record.headers().filter(|&(name, _)| seen.insert(name)).enumerate() {
            out.extend((nth > 0).then_some(','));
            write_value(name, out);
            out.push(':');
            write_value(value, out);
        }
        out.push_str("},\"body\":");
        json::write_body(event, &mut self.reader, out)?;
        for (nth, file) in record.attachments().enumerate() {
            out.push_str(if nth == 0 { ",\"attachments\":[{\"name\":" } else { ",{\"name\":" });
            write_value(file.name, out);
            out.push_str(",\"content_type\":");
            write_value(file.content_type, out);
            out.extend([",\"body_base64\":\"", &BASE64_STANDARD.encode(file.bytes), "\"}"]);
        }
        out.push_str(if record.attachments().is_empty() { "}" } else { "]}" });
        Ok(())
    }
}

impl Service for Embedding {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        let mut member = String::new();
        if self.format == Format::Xml {
            self.write_xml(&event, &mut member);
        } else if let Err(reason) = self.write_json(&event, &mut member) {
            event.fail(reason);
            return None;
        }
        // Its headers and attachments are in the body now, and need not be held twice.
        let path = event.path().to_owned();
        let mut draft = Draft::new(&path, member.as_bytes());
        draft.time = event.time();
        event.set_record(&draft);
        Some(event)
    }

    fn take_large(&mut self, event: Event, _: Instant) -> Option<Event> {
        fail_large(event, "it cannot be part of a bundle", self.reader.limits())
    }
}

/// The id and the time, and those of the other fields that the message has.
fn details(record: &Record<'_>) -> impl Iterator<Item = (&'static str, String)> {
    [
        ("id", Some(record.id().to_string())),
        ("time", Some(record.time().to_string())),
        ("content_type", record.content_type().filter(|&name| name != XML).map(str::to_owned)),
        ("expiry", record.expiry().map(|time| time.to_string())),
        ("parent", record.parent().map(str::to_owned)),
        ("reply_to", record.reply_to().map(str::to_owned)),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name, value?)))
}

/// A value that XML cannot hold is given as nearly as may be, and exactly in a second attribute.
fn write_attribute(name: &str, value: &str, out: &mut String) {
    write_xml_attribute(name, value, out);
    if !xml_can_hold(value) {
        write_xml_attribute(&format!("{name}-base64"), &BASE64_STANDARD.encode(value), out);
    }
}

fn type_of(value: Value<'_>) -> Option<&'static str> {
    match value {
        Value::Integer(_) => Some("integer"),
        Value::Float(_) => Some("float"),
        Value::Boolean(_) => Some("boolean"),
        _ => None,
    }
}
