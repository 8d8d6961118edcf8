//! The elements that a notification has around its event, and whether a step could select one of them.

use crate::addressing::Wsa;
use crate::envelope::Soap;
use crate::xml::Namespace;

const SOAP_NAMES: [&str; 3] = ["Envelope", "Header", "Body"];
const ADDRESSING_NAMES: [&str; 3] = ["Action", "MessageID", "To"];

/// What a step demands of an element's name. `None` allows any.
#[derive(Clone, Copy, Default)]
pub(super) struct Name<'a> {
    pub(super) namespace: Option<&'a str>,
    pub(super) local: Option<&'a str>,
}

impl Name<'_> {
    pub(super) fn allows(self, namespace: &str, local: &str) -> bool {
        self.namespace.is_none_or(|it| it == namespace) && self.local.is_none_or(|it| it == local)
    }
}

pub(super) struct Frame<'a> {
    soap: Soap,
    /// The namespace and name of each element in the sink's reference parameters, which become headers.
    parameters: Vec<(&'a str, &'a str)>,
}

impl<'a> Frame<'a> {
    pub(super) fn new(soap: Soap, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self { soap, parameters: parameters.into_iter().collect() }
    }

    /// Whether the name allows SOAP's element `local`.
    pub(super) fn allows(&self, name: Name<'_>, local: &str) -> bool {
        name.allows(self.soap.namespace().uri, local)
    }

    /// Whether it may mean one of SOAP's own elements, in either version.
    pub(super) fn is_soap(name: Name<'_>) -> bool {
        Soap::ALL.iter().any(|soap| SOAP_NAMES.iter().any(|local| name.allows(soap.namespace().uri, local)))
    }

    /// Whether it may mean one of those, or something in the Header.
    pub(super) fn includes(&self, name: Name<'_>) -> bool {
        let is_addressing = |wsa: &Wsa| ADDRESSING_NAMES.iter().any(|local| name.allows(wsa.namespace().uri, local));
        Self::is_soap(name)
            || Wsa::ALL.iter().any(is_addressing)
            || name.namespace == Some(Namespace::TIDINGS.uri)
            || self.parameters.iter().any(|(namespace, local)| name.allows(namespace, local))
    }
}
