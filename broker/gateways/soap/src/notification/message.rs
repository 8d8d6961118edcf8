//! `Notify` and its `NotificationMessage`s, both ways. Those of a burst mostly share their topic, which is then read, or
//! written, only once.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidings_wire::{HeaderBlock, Record};

use super::WSNT;
use super::topics::{Naming, Topics, have_same_topic};
use crate::addressing::Wsa;
use crate::envelope::Fault;
use crate::outlet::Event;
use crate::publish::{MOST_PUBLICATIONS, Publication};
use crate::request::Request;
use crate::xml::{Element, Xml};

/// Where a message goes that names no topic.
const USUAL_PATH: &str = "notifications";

/// The messages of a `Notify`, each for its topic's path. With an `inbox` all go there, and keep their topics in headers.
pub(crate) fn read_notify(
    request: &Request,
    notify: Element<'_>,
    inbox: Option<&str>,
) -> Result<Vec<Publication>, Fault> {
    let messages = || notify.children().filter(|child| child.is(WSNT, "NotificationMessage"));
    if !(1..=MOST_PUBLICATIONS).contains(&messages().count()) {
        return Err(Fault::sender(format_args!("a Notify holds 1 to {MOST_PUBLICATIONS} wsnt:NotificationMessage")));
    }
    let mut last: Option<Destination<'_>> = None;
    let read = |message| {
        let body = payload_of(message)?.to_xml();
        let destination = match last.take().filter(|last| last.is_that_of(message)) {
            Some(same) => same,
            None => Destination::read(message, inbox)?,
        };
        let Destination { path, headers, .. } = last.insert(destination);
        Ok(Publication { headers: headers.clone(), ..Publication::new(path, body) })
    };
    Publication::gather(request, messages().map(read))
}

fn payload_of(message: Element<'_>) -> Result<Element<'_>, Fault> {
    let mut payloads = message.child(WSNT, "Message").into_iter().flat_map(Element::children);
    match (payloads.next(), payloads.next()) {
        (Some(payload), None) => Ok(payload),
        _ => Err(Fault::sender("each NotificationMessage must have a wsnt:Message that holds one element")),
    }
}

/// What the topic of a `NotificationMessage` comes to.
struct Destination<'a> {
    message: Element<'a>,
    path: String,
    headers: HeaderBlock,
}

impl<'a> Destination<'a> {
    fn read(message: Element<'a>, inbox: Option<&str>) -> Result<Self, Fault> {
        let (topic, own_path) = message.child(WSNT, "Topic").map(Topics::read_one).transpose()?.unzip();
        let mut headers = HeaderBlock::default();
        if let Some(topic) = topic.filter(|topic| inbox.is_some() || topic.has_namespaces()) {
            topic.write_headers(&mut headers);
        }
        let path = inbox.map(String::from).or(own_path).unwrap_or_else(|| USUAL_PATH.to_owned());
        Ok(Self { message, path, headers })
    }

    /// Whether another message of the same Notify has the same text as its topic, with the same prefixes in scope.
    fn is_that_of(&self, other: Element<'a>) -> bool {
        let topic = |message: Element<'a>| message.child(WSNT, "Topic").map(Element::source);
        topic(self.message) == topic(other) && self.message.declarations().eq(other.declarations())
    }
}

/// What each `NotificationMessage` for one subscriber says beside its payload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Heading {
    /// The URL of the subscription's manager.
    pub(crate) subscription: Option<String>,
    /// That of the broker.
    pub(crate) producer: Option<String>,
    pub(crate) naming: Naming,
}

impl Heading {
    /// A message at the `inbox` has the topic that it was sent with, if any. That of every other is its path.
    fn write(&self, record: &Record<'_>, inbox: Option<&str>, xml: &mut Xml) {
        let refer = |name, url: &Option<String>, xml: &mut Xml| {
            let Some(url) = url else { return };
            xml.element(WSNT, name, |xml| xml.leaf(Wsa::V2005.namespace(), "Address", url));
        };
        refer("SubscriptionReference", &self.subscription, xml);
        match inbox == Some(record.path()) {
            true => self.naming.write_as_sent(record, xml),
            false => self.naming.write(record, xml),
        }
        refer("ProducerReference", &self.producer, xml);
    }
}

/// Writes a `wsnt:NotificationMessage` for each event. The `inbox` is one that [`read_notify`] was given.
pub(crate) fn write_messages<'a>(
    messages: impl Iterator<Item = (&'a Heading, &'a Event<'a>)>,
    inbox: Option<&str>,
    xml: &mut Xml,
) {
    let mut last: Option<(&Heading, Record<'_>, Range<usize>)> = None;
    for (heading, event) in messages {
        xml.element(WSNT, "NotificationMessage", |xml| {
            match &last {
                Some((earlier, record, span))
                    if std::ptr::eq(*earlier, heading) && have_same_topic(record, &event.record) =>
                {
                    xml.repeat(span.clone());
                }
                _ => last = Some((heading, event.record, xml.span_of(|xml| heading.write(&event.record, inbox, xml)))),
            }
            xml.element(WSNT, "Message", |xml| xml.insert(&event.xml));
        });
    }
}
