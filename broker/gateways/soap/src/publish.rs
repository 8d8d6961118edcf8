//! Publishing what a SOAP message carries, and the endpoint that does no more than that.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tidings_core::{Event, Events, Note, Session};
use tidings_gateway::web::ended;
use tidings_wire::units::show_size;
use tidings_wire::{AttachmentBlock, Draft, HeaderBlock, Refusal, Timestamp, Transaction, check_path};

use crate::envelope::{Fault, Part};
use crate::request::Request;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Operation, Port};
use crate::xml::{Element, Namespace};

/// The header in which a message keeps the action that it was published with.
pub(crate) const ACTION_HEADER: &str = "soap-action";

/// In one request.
pub(crate) const MOST_PUBLICATIONS: usize = 10_000;
/// What they may have beyond the size of that request, since each takes along the namespaces that it needs.
const MOST_GROWTH: usize = 16 << 20;

const PUBLISH: Operation = Operation::one_way(Namespace::TIDINGS, "Publish", "urn:tidings:soap:1/Publish");

/// A message that is to be published.
#[derive(Clone)]
pub(crate) struct Publication {
    pub(crate) path: String,
    pub(crate) body: String,
    pub(crate) id: Option<String>,
    pub(crate) headers: HeaderBlock,
    pub(crate) attachments: AttachmentBlock,
    /// Makes it the retained message of its path, which expires then.
    pub(crate) retained_until: Option<Timestamp>,
}

impl Publication {
    pub(crate) fn new(path: &str, body: String) -> Self {
        let (id, headers, attachments, retained_until) = Default::default();
        Self { path: path.to_owned(), body, id, headers, attachments, retained_until }
    }

    /// Takes the messages of one request. It gives them their ids, by which a repeat is known, and their attachments:
    /// each goes with the first message that refers to it, or else with the first of all.
    pub(crate) fn gather(
        request: &Request,
        found: impl Iterator<Item = Result<Self, Fault>>,
    ) -> Result<Vec<Self>, Fault> {
        let (mut all, mut room) = (Vec::new(), request.envelope.text().len() + MOST_GROWTH);
        for (nth, publication) in found.enumerate() {
            let mut publication = publication?;
            room = room.checked_sub(publication.body.len()).ok_or_else(|| {
                let most = show_size(MOST_GROWTH as u64);
                Fault::sender(format_args!(
                    "the envelope's namespaces add over {most} to its messages; send fewer at once"
                ))
            })?;
            publication.id = request.id().map(|id| if nth == 0 { id.to_owned() } else { format!("{id}#{}", nth + 1) });
            all.push(publication);
        }
        attach(&request.envelope.parts, &mut all);
        Ok(all)
    }

    pub(crate) fn draft(&self) -> Draft<'_> {
        let mut draft = Draft::new(&self.path, self.body.as_bytes());
        (draft.id, draft.content_type) = (self.id.as_deref(), Some("application/xml"));
        (draft.headers, draft.attachments) = (self.headers.headers(), self.attachments.attachments());
        (draft.retain, draft.expiry) = (self.retained_until.is_some(), self.retained_until);
        draft
    }
}

fn attach(parts: &[Part], publications: &mut [Publication]) {
    let mut owners: HashMap<&str, Option<usize>> = parts.iter().map(|part| (&*part.name, None)).collect();
    if !parts.is_empty() && publications.len() > 1 {
        for (nth, publication) in publications.iter().enumerate() {
            for name in content_ids(&publication.body) {
                if let Some(owner) = owners.get_mut(&*name) {
                    owner.get_or_insert(nth);
                }
            }
        }
    }
    for Part { name, content_type, bytes } in parts {
        if let Some(owner) = publications.get_mut(owners[&**name].unwrap_or_default()) {
            owner.attachments.push(name, content_type, bytes);
        }
    }
}

/// Those to which the `cid:` URLs in a text refer.
fn content_ids(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let words = text.split(|c: char| c.is_ascii_whitespace() || matches!(c, '"' | '\'' | '<' | '>' | ')' | ']'));
    words.filter_map(|word| Some(percent_decode_str(word.split_once("cid:")?.1).decode_utf8_lossy()))
}

/// Stores all of them, or none.
pub(crate) async fn store(session: &mut Session, events: &mut Events, all: &[Publication]) -> Result<(), Refusal> {
    let [only] = all else {
        return if all.is_empty() { Ok(()) } else { commit(session, all, &[]).await.map(drop) };
    };
    let number = session.publish(only.draft());
    session.flush().await;
    loop {
        match events.next().await.map_err(ended)? {
            Event::Stored(stored) if stored.number == number => return Ok(()),
            Event::Rejected(rejected) if rejected.number == number => return Err(rejected.refusal),
            _ => {}
        }
    }
}

/// Stores them together with some notes, and returns the notes' version.
pub(crate) async fn commit(session: &mut Session, all: &[Publication], notes: &[Note<'_>]) -> Result<u64, Refusal> {
    let mut transaction = Transaction::default();
    for mut draft in all.iter().map(Publication::draft) {
        session.stamp(&mut draft);
        draft.check(session.limits())?;
        transaction.publish(&draft);
    }
    session.commit(&transaction, notes).await
}

/// `/soap/publish/PATH`, which publishes the element in the Body, or each one within a `tidings:Publish`.
pub(crate) struct Publishing {
    path: Arc<str>,
}

impl Publishing {
    pub(crate) fn at(path: &str) -> Self {
        Self { path: path.into() }
    }
}

impl Service for Publishing {
    fn describe(&self, _base: &str, url: &str) -> Description {
        Description::new("Publishing", Namespace::TIDINGS.uri, &[include_str!("wsdl/tidings.xsd")]).with(Port::new(
            "Publisher",
            url,
            [&PUBLISH],
        ))
    }

    fn only_publishes(&self, _request: &Request) -> bool {
        true
    }

    fn serve<'a>(&'a self, _call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        let path = self.path.clone();
        Box::pin(request.work(move |request| publications(&path, request).map(Outcome::from)))
    }
}

fn publications(path: &str, request: &Request) -> Result<Vec<Publication>, Fault> {
    check_path(path)?;
    let mut payloads = request.envelope.body().children();
    let (Some(payload), None) = (payloads.next(), payloads.next()) else {
        return Err(Fault::sender("the Body must hold one element: the message, or several within a tidings:Publish"));
    };
    let of = |element: Element<'_>| Publication::new(path, element.to_xml());
    if !PUBLISH.is_asked_by(payload) {
        let mut publication = of(payload);
        request.action().into_iter().for_each(|action| publication.headers.push(ACTION_HEADER, action));
        Publication::gather(request, std::iter::once(Ok(publication)))
    } else if payload.children().count() > MOST_PUBLICATIONS {
        Err(Fault::sender(format_args!("one request may publish {MOST_PUBLICATIONS} messages")))
    } else {
        Publication::gather(request, payload.children().map(of).map(Ok))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attachment_goes_with_the_first_message_that_names_just_that() {
        let bodies = ["<a/>", "<b href='cid:photo10'/>", "<c>cid:photo1</c>", "<d x=\"cid:p%40q\">cid:photo1</d>"];
        let mut all = bodies.map(|body| Publication::new("t", body.to_owned()));
        let part = |name: &str| Part { name: name.into(), content_type: "a/b".into(), bytes: Default::default() };
        attach(&["photo1", "photo10", "p@q", "unnamed"].map(part), &mut all);
        let names = all.each_ref().map(|it| it.attachments.attachments().map(|it| it.name).collect::<Vec<_>>());
        assert_eq!(names, [["unnamed"], ["photo10"], ["photo1"], ["p@q"]]);
    }
}
