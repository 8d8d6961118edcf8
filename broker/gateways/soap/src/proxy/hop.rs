//! What crosses the proxy, and what ends at it.
//!
//! A message is stored without the headers that the hop which brought it has used up, so that no password is. Its
//! addressing is replaced only as it leaves.

use tidings_filter::{Document, write_xml_attribute};
use tidings_wire::Limits;
use tidings_wire::admin::SoapReliability;

use crate::addressing::{Addressing, Reference, Route, Wsa};
use crate::envelope::{Envelope, Outgoing, Soap};
use crate::publish::{ACTION_HEADER, Publication};
use crate::reliable::vocabulary::{Rm, WSR};
use crate::request::Request;
use crate::security::WSSE;
use crate::xml::{Element, Xml, boolean};

/// On a stored call that is to get a reply: the ticket for that.
pub(super) const REPLY_HEADER: &str = "soap-reply";
/// On such a call and on its reply: what tells that call from another with the same id.
pub(super) const FINGERPRINT_HEADER: &str = "soap-fingerprint";
/// On a stored call whose addressing is there only because reliable messaging needs it.
pub(super) const SEQUENCED_HEADER: &str = "soap-sequenced";

/// What a caller wants back. SOAP does not say which operations have a reply, so this goes by its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expectation {
    Nothing,
    /// Whatever the service answers, in the answer to its HTTP request.
    Answer,
    /// The same, at its ReplyTo.
    Posted,
}

impl Expectation {
    pub(super) fn of(request: &Request) -> Self {
        let envelope = &request.envelope;
        let pattern = envelope.header(WSR, "Request").and_then(|it| it.child(WSR, "ReplyPattern")?.child(WSR, "Value"));
        match request.addressing.as_ref().and_then(|it| it.reply_to.as_ref()) {
            Some(to) if to.is_none() => Self::Nothing,
            Some(to) if to.is_anonymous() => Self::Answer,
            Some(_) => Self::Posted,
            // Toolkits name a ReplyTo for every request in a sequence that has a reply.
            None if request.addressing.is_some() && is_sequenced(envelope) => Self::Nothing,
            None if pattern.is_some_and(|it| it.text() != "Response") => Self::Nothing,
            None => Self::Answer,
        }
    }
}

fn is_sequenced(envelope: &Envelope) -> bool {
    envelope.headers().any(|it| it.is(WSR, "Request") || (it.name() == "Sequence" && Rm::of(it.namespace()).is_some()))
}

/// Whether a message is no call or reply, but only a carrier for acknowledgements.
pub(super) fn is_only_for_the_hop(message: &Envelope) -> bool {
    let is_hops = |action: &str| action.rsplit_once('/').is_some_and(|(namespace, _)| Rm::of(namespace).is_some());
    let is_acknowledgement = match Addressing::of(message) {
        Some(addressing) if is_hops(&addressing.action) => true,
        _ => message.header(WSR, "Response").is_some(),
    };
    is_acknowledgement && message.payload().is_none()
}

/// The call as it waits at `path`.
pub(super) fn stored_call(path: &str, request: &Request) -> Publication {
    let envelope = &request.envelope;
    // An empty one keeps a wsa:Action that should have been signed from taking its place.
    let mut call = stored(path, envelope, Some(request.action().unwrap_or_default()));
    let action = request.wsa().and_then(|wsa| envelope.header(wsa.namespace(), "Action"));
    let insists = action.and_then(|it| boolean(it.attribute_in(envelope.soap().namespace(), "mustUnderstand")?));
    if is_sequenced(envelope) && insists != Some(true) {
        call.headers.push(SEQUENCED_HEADER, true);
    }
    call
}

pub(super) fn stored(path: &str, envelope: &Envelope, action: Option<&str>) -> Publication {
    let is_used_up = |header: Element<'_>| {
        let is_hops = header.namespace() == WSR.uri || Rm::of(header.namespace()).is_some();
        let is_hops = is_hops || header.is(WSSE, "Security");
        (is_hops && envelope.is_for_this_node(header)) || (envelope.is_for_next_node(header) && !is_addressing(header))
    };
    let used_up = envelope.all_headers().filter(|&header| is_used_up(header));
    let mut publication = Publication::new(path, envelope.root().source_with(used_up.map(|it| (it, ""))));
    action.into_iter().for_each(|action| publication.headers.push(ACTION_HEADER, action));
    envelope.parts.iter().for_each(|it| publication.attachments.push(&it.name, &it.content_type, &it.bytes));
    publication
}

fn is_addressing(header: Element<'_>) -> bool {
    Wsa::of(header.namespace()).is_some()
}

/// A stored message with its Body and the headers that are not for addressing, and as yet without a route.
pub(super) fn onward(envelope: &Envelope, action: String) -> Outgoing {
    let mut message = Outgoing::new(envelope.soap(), action, Xml::default());
    let is_replaced = |&header: &Element<'_>| is_addressing(header) && envelope.is_for_this_node(header);
    envelope.all_headers().filter(|it| !is_replaced(it)).for_each(|header| message.headers.insert(header.to_xml()));
    message.body.insert(envelope.body().to_xml_with(&inherited_style(envelope)));
    Outgoing { has_whole_body: true, ..message }
}

/// SOAP 1.1 lets the Envelope say how the Body is encoded.
fn inherited_style(envelope: &Envelope) -> String {
    let (soap, mut attributes) = (Soap::V11.namespace(), String::new());
    if let [Some(style), None] = [envelope.root(), envelope.body()].map(|it| it.attribute_in(soap, "encodingStyle")) {
        let taken = envelope.body().prefixes();
        let prefix = (0..).map(|nth| format!("soap{nth}")).find(|it| !taken.contains_key(&**it)).unwrap_or_default();
        write_xml_attribute(&format!("xmlns:{prefix}"), soap.uri, &mut attributes);
        write_xml_attribute(&format!("{prefix}:encodingStyle"), style, &mut attributes);
    }
    attributes
}

/// The stored reply as it goes to whoever has called with `asked`.
pub(super) fn reply(envelope: &Envelope, action: Option<String>, asked: Option<&Addressing>) -> Outgoing {
    let is_fault = envelope.payload().is_some_and(|it| it.is(envelope.soap().namespace(), "Fault"));
    let usual = |asked: &Addressing| match is_fault {
        true => asked.wsa.soap_fault_action(),
        false => format!("{}Response", asked.action.strip_suffix("Request").unwrap_or(&asked.action)),
    };
    let message = onward(envelope, action.or_else(|| asked.map(usual)).unwrap_or_default());
    Outgoing { parts: envelope.parts.clone(), ..message }
}

/// The hop from the proxy to its service.
pub(super) struct Leg {
    pub(super) url: String,
    pub(super) reliability: SoapReliability,
}

/// What is known of a call beside its envelope.
pub(super) struct Docket {
    pub(super) action: Option<String>,
    /// For one that has no MessageID and needs one.
    pub(super) spare_id: String,
    pub(super) awaits_reply: bool,
    pub(super) is_sequenced: bool,
}

impl Leg {
    /// The stored call as the service gets it.
    pub(super) fn forward(&self, envelope: &Envelope, docket: &Docket) -> Outgoing {
        let addressing = Addressing::of(envelope);
        let action = docket.action.clone().or_else(|| addressing.as_ref().map(|it| it.action.clone()));
        let mut message = self.address(onward(envelope, action.unwrap_or_default()), addressing, docket);
        if let Some(wsa) = message.route.as_ref().map(|route| route.wsa.namespace()) {
            let is_end_to_end = |it: &Element<'_>| it.is(wsa, "From") || it.is(wsa, "RelatesTo");
            envelope.headers().filter(is_end_to_end).for_each(|header| message.headers.insert(header.to_xml()));
            if message.action.is_empty() {
                message.action = action_by_name(envelope.payload().unwrap_or(envelope.body()));
            }
        }
        message
    }

    /// Gives a call the route to the service, if it has come with `addressing` of its own or this hop needs some.
    pub(super) fn address(&self, message: Outgoing, addressing: Option<Addressing>, docket: &Docket) -> Outgoing {
        let wsa = match self.reliability {
            SoapReliability::None => addressing.as_ref().map(|it| it.wsa).filter(|_| !docket.is_sequenced),
            SoapReliability::Messaging10Of2004 => Some(Wsa::V2004),
            _ => Some(Wsa::V2005),
        };
        let route = wsa.map(|wsa| Route {
            id: addressing.and_then(|it| it.id).unwrap_or_else(|| docket.spare_id.clone()),
            reply_to: if docket.awaits_reply { Some(Reference::anonymous(wsa)) } else { Reference::none(wsa) },
            ..Route::to(Reference::new(wsa, &self.url))
        });
        Outgoing { route, awaits_reply: docket.awaits_reply, ..message }
    }
}

/// For a call that has none, on a hop that needs one.
fn action_by_name(payload: Element<'_>) -> String {
    match payload.namespace().trim_end_matches('/') {
        "" => format!("urn:{}", payload.name()),
        namespace => format!("{namespace}/{}", payload.name()),
    }
}

/// Whatever a call is, it is an envelope still as it is stored, and as it is passed on.
pub(crate) fn fuzz(request: &Request) {
    let limits = Limits::default();
    let read = |text: &str| match Document::read(text.as_bytes(), &limits) {
        Err(cause) if !cause.is_limit() => panic!("{cause}: {text}"),
        _ => Envelope::parse(text.as_bytes(), &limits).ok(),
    };
    let awaits_reply = Expectation::of(request) != Expectation::Nothing;
    let docket = Docket { action: None, spare_id: "id".to_owned(), awaits_reply, is_sequenced: false };
    let leg = Leg { url: "urn:service".to_owned(), reliability: SoapReliability::Messaging11 };
    read(&stored_call("path", request).body).and_then(|stored| read(&leg.forward(&stored, &docket).write().text));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::xml::Namespace;

    fn envelope(headers: &str) -> Envelope {
        let (soap, wsa, rm) = (Soap::V11.namespace().uri, Wsa::V2005.namespace().uri, Rm::V11.namespace().uri);
        let declared = format!("xmlns:e='{soap}' xmlns:a='{wsa}' xmlns:rm='{rm}' xmlns:r='{}' xmlns:s='S'", WSR.uri);
        let body = "<e:Body s:id='1'><s:buy>s:it</s:buy></e:Body>";
        read(&format!("<e:Envelope {declared} e:encodingStyle='E'><e:Header>{headers}</e:Header>{body}</e:Envelope>"))
    }

    fn read(text: &str) -> Envelope {
        Envelope::parse(text.as_bytes(), &Limits::default()).unwrap()
    }

    fn forwarded(headers: &str, reliability: SoapReliability) -> Envelope {
        let call = stored_call("p", &Request::new(envelope(headers)));
        let is_sequenced = call.headers.headers().get(SEQUENCED_HEADER).is_some();
        let docket = Docket { action: None, spare_id: "spare".to_owned(), awaits_reply: true, is_sequenced };
        read(&Leg { url: "http://service".to_owned(), reliability }.forward(&read(&call.body), &docket).write().text)
    }

    #[test]
    fn the_headers_say_what_the_caller_expects() {
        let reply_to = |address: &str| format!("<a:ReplyTo><a:Address>{address}</a:Address></a:ReplyTo>");
        let pattern = |it| format!("<r:Request><r:ReplyPattern><r:Value>{it}</r:Value></r:ReplyPattern></r:Request>");
        for (headers, expected) in [
            (String::new(), Expectation::Answer),
            ("<a:Action>x</a:Action>".to_owned(), Expectation::Answer),
            ("<a:Action>x</a:Action><rm:Sequence/>".to_owned(), Expectation::Nothing),
            (reply_to(Wsa::V2005.anonymous()) + "<rm:Sequence/>", Expectation::Answer),
            (reply_to("http://www.w3.org/2005/08/addressing/none"), Expectation::Nothing),
            (reply_to("http://caller"), Expectation::Posted),
            (pattern("Response"), Expectation::Answer),
            (pattern("Poll"), Expectation::Nothing),
        ] {
            assert_eq!(Expectation::of(&Request::new(envelope(&headers))), expected, "{headers}");
        }
    }

    #[test]
    fn addressing_goes_on_only_if_the_caller_or_the_next_hop_wants_it() {
        let id = |headers: &str, reliability| Addressing::of(&forwarded(headers, reliability)).and_then(|it| it.id);
        let addressed = "<a:Action>x</a:Action><a:MessageID>own</a:MessageID>";
        let sequenced = format!("{addressed}<rm:Sequence/>");
        let insistent = sequenced.replace("<a:Action", "<a:Action e:mustUnderstand='1'");
        assert_eq!(id("", SoapReliability::None), None);
        assert_eq!(id(addressed, SoapReliability::None).unwrap(), "own");
        assert_eq!(id(&sequenced, SoapReliability::None), None);
        assert_eq!(id(&insistent, SoapReliability::None).unwrap(), "own");
        assert_eq!(id(&sequenced, SoapReliability::Messaging10Of2004).unwrap(), "own");
        assert_eq!(id("", SoapReliability::Messaging11).unwrap(), "spare");
    }

    #[test]
    fn the_body_keeps_its_attributes_and_its_prefixes_and_its_style() {
        let envelope = forwarded("", SoapReliability::None);
        assert_eq!(envelope.body().attribute_in(Namespace::new("", "S"), "id"), Some("1"));
        assert_eq!(envelope.body().attribute_in(Soap::V11.namespace(), "encodingStyle"), Some("E"));
        assert_eq!(envelope.payload().unwrap().resolve("s:it"), Some(("S", "it")));
    }

    const HEADERS: [(&str, bool); 6] = [
        ("<s:own e:mustUnderstand='1'>é</s:own>", true),
        ("<s:next e:actor='http://schemas.xmlsoap.org/soap/actor/next'/>", false),
        ("<rm:AckRequested/>", false),
        ("<rm:Sequence e:actor='other'/>", true),
        ("<r:PollRequest/>", false),
        ("<a:To e:actor='other'/>", true),
    ];

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn exactly_the_headers_of_others_go_on_in_order(chosen in prop::collection::vec(prop::sample::select(&HEADERS[..]), 0..12)) {
            let all: String = chosen.iter().map(|(header, _)| *header).collect();
            let kept: String = chosen.iter().filter(|(_, is_kept)| *is_kept).map(|(header, _)| *header).collect();
            let names = |it: Envelope| it.all_headers().map(|header| header.to_string()).collect::<Vec<_>>();
            prop_assert_eq!(names(forwarded(&all, SoapReliability::None)), names(envelope(&kept)));
        }
    }
}
