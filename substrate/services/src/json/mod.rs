//! Bodies as JSON. `docs/shaping-xml.md` gives the mapping.

mod mapping;

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::IgnoredAny;
use tidings_filter::{Document, NodeKind, XmlError};
use tidings_wire::Limits;

use self::mapping::write_element;
use crate::reading::{Body, BodyReader, FRAGMENT, JSON, XML, fail_large};
use crate::{Event, Service};

pub(crate) struct AsJson {
    reader: BodyReader,
}

impl AsJson {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { reader: BodyReader::new(limits) }
    }
}

impl Service for AsJson {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        let mut json = String::new();
        if let Err(reason) = write_body(&event, &mut self.reader, &mut json) {
            event.fail(reason);
            return None;
        }
        event.rewrite(&json, JSON);
        Some(event)
    }

    fn take_large(&mut self, event: Event, _: Instant) -> Option<Event> {
        fail_large(event, "it cannot be given as JSON", self.reader.limits())
    }
}

/// Appends the event's body as one JSON value. It fails only for a body that passes a limit.
pub(crate) fn write_body(event: &Event, reader: &mut BodyReader, out: &mut String) -> Result<(), String> {
    let written = match &event.selected {
        Some(ends) => write_selection(event, ends, reader, out),
        None => write_whole(event, reader, out),
    };
    written.map_err(|cause| format!("it cannot be given as JSON: {cause}"))
}

fn write_whole(event: &Event, reader: &mut BodyReader, out: &mut String) -> Result<(), XmlError> {
    reader.read(event.body(), |body, _| {
        match body {
            Body::Xml(document) => write_item(document, Document::ROOT, out),
            Body::Text(_, cause) | Body::Binary(cause) if cause.is_limit() => return Err(cause),
            // JSON has line ends only between its tokens.
            Body::Text(text, _) if is_json(event, text) => out.extend(text.trim_ascii().split(['\r', '\n'])),
            Body::Text(text, _) => write_value(text, out),
            Body::Binary(_) => out.extend(["{\"#base64\":\"", &BASE64_STANDARD.encode(event.body()), "\"}"]),
        }
        Ok(())
    })
}

fn is_json(event: &Event, text: &str) -> bool {
    let essence = event.content_type().and_then(|name| name.split(';').next()).unwrap_or_default();
    let essence = essence.trim().to_ascii_lowercase();
    (essence.ends_with("/json") || essence.ends_with("+json")) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Nothing is `null`, one item is itself, and several are an array.
fn write_selection(event: &Event, ends: &[usize], reader: &mut BodyReader, out: &mut String) -> Result<(), XmlError> {
    let is_markup = matches!(event.content_type(), Some(XML | FRAGMENT));
    let (opening, closing) = match ends {
        [] => ("null", ""),
        [_] => ("", ""),
        _ => ("[", "]"),
    };
    out.push_str(opening);
    let (text, mut start) = (String::from_utf8_lossy(event.body()), 0);
    for &end in ends {
        out.extend((start > 0).then_some(','));
        let item = &text[start..end];
        if is_markup {
            write_markup(item, reader, out)?
        } else {
            write_value(item, out)
        }
        start = end + 1;
    }
    out.push_str(closing);
    Ok(())
}

/// An item that is no document is text, a comment or an instruction, and needs an element around it to be read.
fn write_markup(item: &str, reader: &mut BodyReader, out: &mut String) -> Result<(), XmlError> {
    let mut write = |xml: &str, holder| {
        reader.read(xml.as_bytes(), |body, _| match body {
            Body::Xml(document) => {
                write_item(document, holder, out);
                Ok(())
            }
            Body::Text(_, cause) | Body::Binary(cause) => Err(cause),
        })
    };
    write(item, Document::ROOT).or_else(|_| write(&format!("<item>{item}</item>"), Document::ROOT + 1))
}

/// The element that `holder` holds, or else the text of its one node.
fn write_item(document: &Document, holder: u32, out: &mut String) {
    match document.children(holder).find(|&child| document.kind(child) == NodeKind::Element) {
        Some(element) => write_element(document, element, out),
        None => write_value(document.children(holder).find_map(|only| document.value(only)).unwrap_or_default(), out),
    }
}

/// Appends a string, a number or a boolean.
pub(crate) fn write_value(value: impl Serialize, out: &mut String) {
    out.push_str(&serde_json::to_string(&value).expect("only maps can fail to be JSON"));
}
