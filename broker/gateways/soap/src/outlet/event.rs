//! A message of a topic, as it stands within a SOAP message.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_filter::{Content, Document, xml_can_hold};
use tidings_gateway::{Loss, Message};
use tidings_wire::{Limits, Record};

use crate::addressing::LONGEST_URI;
use crate::envelope::Part;
use crate::publish::ACTION_HEADER;
use crate::xml::{Element, Namespace, Xml};

const TIDINGS: Namespace = Namespace::TIDINGS;

/// For one that was published without an action.
pub(crate) const USUAL_ACTION: &str = "urn:tidings:soap:1/Event";

pub(crate) struct Event<'a> {
    message: &'a Message,
    pub(crate) record: Record<'a>,
    /// Its body as one element. What is not XML is within a `tidings:Data`.
    pub(crate) xml: String,
    pub(crate) limits: &'a Limits,
}

impl<'a> Event<'a> {
    pub(crate) fn of(message: &'a Message, limits: &'a Limits) -> Self {
        Self::read(message, limits, &mut Content::default())
    }

    pub(crate) fn all_of(messages: impl Iterator<Item = &'a Message>, limits: &'a Limits) -> Vec<Self> {
        let mut content = Content::default();
        messages.map(|message| Self::read(message, limits, &mut content)).collect()
    }

    /// This reads the body, even one that was declared XML: only its publisher has checked a sealed one.
    fn read(message: &'a Message, limits: &'a Limits, content: &mut Content) -> Self {
        let record = message.record();
        content.reset();
        let xml = content.xml(record.body(), limits).map_or_else(|_| as_data(&record), as_element);
        Self { message, record, xml, limits }
    }

    pub(crate) fn action(&self) -> String {
        self.own_action().unwrap_or_else(|| USUAL_ACTION.to_owned())
    }

    /// Any publisher can set that header, and a sink would refuse for ever a request whose action is no URI.
    fn own_action(&self) -> Option<String> {
        let action = self.record.headers().get(ACTION_HEADER)?.to_string();
        let is_foreign = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '"' | '\\' | '<' | '>');
        ((1..=LONGEST_URI).contains(&action.len()) && !action.contains(is_foreign)).then_some(action)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = Part> {
        Part::all_of(&self.record, self.message.bytes())
    }

    /// Writes a `tidings:Event`, which has what other protocols say beside the body.
    pub(crate) fn describe(&self, xml: &mut Xml) {
        xml.element(TIDINGS, "Event", |xml| {
            xml.attribute("path", self.record.path());
            xml.attribute("position", &self.message.position.to_string());
            xml.attribute("id", &self.record.id().to_string());
            xml.attribute("time", &self.record.time().to_string());
            self.message.author.iter().for_each(|author| xml.attribute("publisher", &author.name));
            for (name, value) in
                self.record.headers().filter(|&(name, _)| name != ACTION_HEADER || self.own_action().is_none())
            {
                xml.element(TIDINGS, "Header", |xml| {
                    xml.attribute("name", name);
                    xml.text(&value.to_string());
                });
            }
        });
    }
}

fn as_element(document: &Document) -> String {
    // Finding the element's end takes another pass, which only the comments or instructions beside it make necessary.
    let has_company = document.children(Document::ROOT).nth(1).is_some();
    let mut xml = if has_company { Element::root(document).source().to_owned() } else { String::new() };
    // It is alone, or has a DOCTYPE, whose entities and defaults have to be written out.
    if xml.is_empty() {
        document.write_xml(&mut xml);
    }
    xml
}

fn as_data(record: &Record<'_>) -> String {
    let data = Xml::of(TIDINGS, "Data", |xml| {
        record.content_type().into_iter().for_each(|media_type| xml.attribute("contentType", media_type));
        match str::from_utf8(record.body()).ok().filter(|text| xml_can_hold(text)) {
            Some(text) => xml.text(text),
            None => {
                xml.attribute("encoding", "base64");
                xml.text(&BASE64_STANDARD.encode(record.body()));
            }
        }
    });
    data.into_string()
}

/// Writes the header that tells of messages which will not come.
pub(crate) fn write_loss(loss: &Loss, headers: &mut Xml) {
    headers.element(TIDINGS, "Loss", |xml| {
        xml.attribute("kind", loss.kind.name());
        xml.attribute("topic", &loss.topic);
        xml.attribute("from", &loss.from.to_string());
        xml.attribute("to", &loss.to.to_string());
        xml.text(&loss.reason);
    });
}
