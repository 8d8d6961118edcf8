//! The elements that a notification has around its event, and whether a step could select one of them.

use std::collections::BTreeSet;

use crate::addressing::Wsa;
use crate::envelope::Soap;
use crate::xml::Namespace;

const SOAP_NAMES: [&str; 3] = ["Envelope", "Header", "Body"];
const ADDRESSING_NAMES: [&str; 3] = ["Action", "MessageID", "To"];

/// What a step demands of an element's name. `None` allows any.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    /// The demands that some element in the sink's reference parameters meets, since those become headers.
    parameters: BTreeSet<Name<'a>>,
}

impl<'a> Frame<'a> {
    /// Each parameter is a namespace and a local name.
    pub(super) fn new(soap: Soap, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let demands =
            |(namespace, local)| [(Some(namespace), Some(local)), (Some(namespace), None), (None, Some(local))];
        let parameters = parameters.into_iter().flat_map(demands).map(|(namespace, local)| Name { namespace, local });
        Self { soap, parameters: parameters.collect() }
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
    pub(super) fn includes(&self, name: Name<'a>) -> bool {
        let is_addressing = |wsa: &Wsa| ADDRESSING_NAMES.iter().any(|local| name.allows(wsa.namespace().uri, local));
        Self::is_soap(name)
            || Wsa::ALL.iter().any(is_addressing)
            || name.namespace == Some(Namespace::TIDINGS.uri)
            || self.parameters.contains(&name)
    }
}
