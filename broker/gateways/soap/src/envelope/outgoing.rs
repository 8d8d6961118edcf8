//! A SOAP message that is to be sent.

use super::{Part, Soap};
use crate::addressing::Route;
use crate::xml::Xml;

#[derive(Clone, Debug)]
pub(crate) struct Outgoing {
    pub(crate) soap: Soap,
    pub(crate) action: String,
    /// Its WS-Addressing, if it has any.
    pub(crate) route: Option<Route>,
    pub(crate) headers: Xml,
    /// What the Body holds.
    pub(crate) body: Xml,
    /// Whether `body` is instead the Body itself, as somebody else has written it.
    pub(crate) has_whole_body: bool,
    pub(crate) parts: Vec<Part>,
    /// Whether somebody waits for what the HTTP answer to it holds.
    pub(crate) awaits_reply: bool,
}

/// The same as text, which only a signature or encryption changes further.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub(crate) soap: Soap,
    pub(crate) action: String,
    pub(crate) text: String,
    pub(crate) parts: Vec<Part>,
}

impl Outgoing {
    pub(crate) fn new(soap: Soap, action: impl Into<String>, body: Xml) -> Self {
        let (route, headers, has_whole_body, parts, awaits_reply) = Default::default();
        Self { soap, action: action.into(), route, headers, body, has_whole_body, parts, awaits_reply }
    }

    pub(crate) fn routed(self, route: Option<Route>) -> Self {
        Self { route, ..self }
    }

    pub(crate) fn write(&self) -> Written {
        let soap = self.soap.namespace();
        let envelope = Xml::of(soap, "Envelope", |xml| {
            xml.reserve_for([&self.headers, &self.body]);
            if self.route.is_some() || !self.headers.is_empty() {
                xml.element(soap, "Header", |xml| {
                    self.route.iter().for_each(|route| route.write(&self.action, xml));
                    xml.insert(&self.headers);
                });
            }
            match self.has_whole_body {
                true => xml.insert(&self.body),
                false => xml.element(soap, "Body", |xml| xml.insert(&self.body)),
            }
        });
        Written {
            soap: self.soap,
            action: self.action.clone(),
            text: envelope.into_string(),
            parts: self.parts.clone(),
        }
    }
}

impl Written {
    pub(crate) fn size(&self) -> usize {
        self.text.len() + self.parts.iter().map(|part| part.bytes.len()).sum::<usize>()
    }
}
