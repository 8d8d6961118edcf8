//! The addressing headers of a message that has been received, and their rules.

use percent_encoding::percent_decode_str;

use super::{Faults, LONGEST_URI, Reference, Route, Wsa};
use crate::envelope::{Envelope, Fault};
use crate::xml::Element;

/// A message has at most one of each.
const SINGLE: [&str; 6] = ["To", "From", "ReplyTo", "FaultTo", "Action", "MessageID"];

#[derive(Clone)]
pub(crate) struct Addressing {
    pub(crate) wsa: Wsa,
    /// Empty if it is missing, which is a defect.
    pub(crate) action: String,
    pub(crate) id: Option<String>,
    pub(crate) reply_to: Option<Reference>,
    pub(crate) fault_to: Option<Reference>,
    /// The first rule that the headers break. It is kept here, since its fault still has to relate to the message.
    defect: Option<Fault>,
}

impl Addressing {
    /// `None` if the message has no such headers.
    pub(crate) fn of(envelope: &Envelope) -> Option<Self> {
        let version = |header: Element<'_>| Wsa::of(header.namespace());
        let action = envelope.headers().filter(|header| header.name() == "Action");
        let wsa = action.chain(envelope.headers()).find_map(version)?;
        // Of a header that is there twice, neither counts.
        let text = |name| {
            let mut all = envelope.headers().filter(|header| header.is(wsa.namespace(), name));
            all.next().filter(|_| all.next().is_none()).map(Element::text)
        };
        let uri = |name| text(name).filter(|it| (1..=LONGEST_URI).contains(&it.len())).map(String::from);
        let (action, id) = (uri("Action").unwrap_or_default(), uri("MessageID"));
        let mut addressing = Self { wsa, action, id, reply_to: None, fault_to: None, defect: None };
        addressing.defect = addressing.complete(envelope).err();
        Some(addressing)
    }

    fn complete(&mut self, envelope: &Envelope) -> Result<(), Fault> {
        let (wsa, faults) = (self.wsa.namespace(), Faults(envelope.soap(), self.wsa));
        for name in SINGLE {
            if envelope.headers().filter(|header| header.is(wsa, name)).nth(1).is_some() {
                return Err(faults.invalid_header(
                    name,
                    "InvalidCardinality",
                    format_args!("wsa:{name} is there twice"),
                ));
            }
        }
        let reference = |name| {
            let invalid = |cause: String| {
                let particular = if cause.contains("no wsa:Address") { "MissingAddressInEPR" } else { "InvalidEPR" };
                faults.invalid_header(name, particular, format_args!("wsa:{name} {cause}"))
            };
            envelope.header(wsa, name).map(Reference::read).transpose().map_err(invalid)
        };
        (self.reply_to, self.fault_to, _) = (reference("ReplyTo")?, reference("FaultTo")?, reference("From")?);
        for (name, is_lacking) in [("Action", self.action.is_empty()), ("MessageID", self.id.is_none())] {
            if is_lacking && envelope.header(wsa, name).is_some() {
                let reason = format_args!("wsa:{name} must be a URI of 1 to {LONGEST_URI} bytes");
                return Err(faults.invalid_header(name, "InvalidAddress", reason));
            }
        }
        let names_a_place = [&self.reply_to, &self.fault_to].into_iter().flatten().any(|it| !it.is_none());
        if self.action.is_empty() {
            Err(faults.missing_header("Action", "every addressed message needs one"))
        } else if let Some(other) = envelope.http_action.as_ref().filter(|other| !stands_for(other, &self.action)) {
            let reason = format_args!("wsa:Action is `{}`, and HTTP says `{other:.200}`", self.action);
            Err(faults.invalid_header("Action", "ActionMismatch", reason))
        } else if self.wsa == Wsa::V2004 && names_a_place && self.id.is_none() {
            Err(faults.missing_header("MessageID", "a message with ReplyTo or FaultTo needs one"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn understands(&self, header: Element<'_>) -> bool {
        header.namespace() == self.wsa.namespace().uri
            && (SINGLE.contains(&header.name()) || header.name() == "RelatesTo")
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.defect.clone().map_or(Ok(()), Err)
    }

    /// Whether a reply would have to name the message, and cannot.
    pub(crate) fn lacks_id_for_reply(&self) -> bool {
        self.wsa == Wsa::V2005 && self.id.is_none() && !self.reply_to.as_ref().is_some_and(Reference::is_none)
    }

    /// The URLs to which an answer may be posted, each with the name of its header.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("ReplyTo", &self.reply_to), ("FaultTo", &self.fault_to)].into_iter().filter_map(posted_to)
    }

    /// Where its reply goes, or its fault.
    pub(crate) fn destination(&self, is_fault: bool) -> Reference {
        let named = self.fault_to.as_ref().filter(|_| is_fault).or(self.reply_to.as_ref());
        named.cloned().unwrap_or_else(|| Reference::anonymous(self.wsa))
    }

    /// The addressing of an answer that goes there.
    pub(crate) fn answer(&self, to: Reference) -> Route {
        Route { wsa: self.wsa, relates_to: self.id.clone(), ..Route::to(to) }
    }
}

fn posted_to<'a>((header, reference): (&'static str, &'a Option<Reference>)) -> Option<(&'static str, &'a str)> {
    reference.as_ref().filter(|it| !it.is_anonymous() && !it.is_none()).map(|it| (header, &*it.address))
}

/// An action may be an IRI, which HTTP can carry only with escapes. ONVIF's WSDL leaves `Request` off a soapAction.
fn stands_for(http_action: &str, action: &str) -> bool {
    let is_it = |action| percent_decode_str(http_action).eq(percent_decode_str(action));
    is_it(action) || action.strip_suffix("Request").is_some_and(is_it)
}
