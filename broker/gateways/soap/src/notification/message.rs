//! `Notify` and its `NotificationMessage`s, both ways.

use serde::{Deserialize, Serialize};

use super::WSNT;
use super::topics::{Naming, Topics};
use crate::addressing::{Reference, Wsa};
use crate::envelope::Fault;
use crate::outlet::Event;
use crate::publish::{MOST_PUBLICATIONS, Publication};
use crate::request::Request;
use crate::xml::{Element, Xml};

/// Where a message goes that names no topic.
const USUAL_PATH: &str = "notifications";

/// The messages of a `Notify`, each for its topic's path. With a `path` all go there, and keep their topics in headers.
pub(crate) fn read_notify(
    request: &Request,
    notify: Element<'_>,
    path: Option<&str>,
) -> Result<Vec<Publication>, Fault> {
    let messages = || notify.children().filter(|child| child.is(WSNT, "NotificationMessage"));
    if !(1..=MOST_PUBLICATIONS).contains(&messages().count()) {
        return Err(Fault::sender(format_args!("a Notify holds 1 to {MOST_PUBLICATIONS} wsnt:NotificationMessage")));
    }
    Publication::gather(request, messages().map(|message| read_message(message, path)))
}

fn read_message(message: Element<'_>, path: Option<&str>) -> Result<Publication, Fault> {
    let mut payloads = message.child(WSNT, "Message").into_iter().flat_map(Element::children);
    let (Some(payload), None) = (payloads.next(), payloads.next()) else {
        return Err(Fault::sender("each NotificationMessage must have a wsnt:Message that holds one element"));
    };
    let topic = message.child(WSNT, "Topic").map(Topics::read_one).transpose()?;
    let own_path = topic.as_ref().map_or(USUAL_PATH, |(_, path)| path);
    let mut publication = Publication::new(path.unwrap_or(own_path), payload.to_xml());
    if let Some((topic, _)) = topic.filter(|(topic, _)| path.is_some() || topic.has_namespaces()) {
        topic.write_headers(&mut publication.headers);
    }
    Ok(publication)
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
    /// Writes a `wsnt:NotificationMessage`, whose topic is the event's path.
    pub(crate) fn write(&self, event: &Event<'_>, xml: &mut Xml) {
        self.write_around(event, xml, |xml| self.naming.write(&event.record, xml));
    }

    /// The same for what [`read_notify`] was given a path for: its topic is the one that it was sent with, if any.
    pub(crate) fn write_as_sent(&self, event: &Event<'_>, xml: &mut Xml) {
        self.write_around(event, xml, |xml| self.naming.write_as_sent(&event.record, xml));
    }

    fn write_around(&self, event: &Event<'_>, xml: &mut Xml, write_topic: impl FnOnce(&mut Xml)) {
        let reference = |url: &String| Reference::new(Wsa::V2005, url);
        xml.element(WSNT, "NotificationMessage", |xml| {
            self.subscription.iter().for_each(|url| reference(url).write(WSNT, "SubscriptionReference", xml));
            write_topic(xml);
            self.producer.iter().for_each(|url| reference(url).write(WSNT, "ProducerReference", xml));
            xml.element(WSNT, "Message", |xml| xml.insert(&event.xml));
        });
    }
}
