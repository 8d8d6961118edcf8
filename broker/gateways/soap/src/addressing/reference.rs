//! Endpoint references.

use serde::{Deserialize, Serialize};
use tidings_filter::write_xml_attribute;

use super::Wsa;
use crate::envelope::Soap;
use crate::xml::{Element, Namespace, Xml};

/// CXF has made up the second, since 2004/08 has none.
const NONE: [&str; 2] =
    ["http://www.w3.org/2005/08/addressing/none", "http://schemas.xmlsoap.org/ws/2004/08/addressing/role/none"];

/// Of an address and its parameters together. They are kept in the catalog, and sent with every message.
const LARGEST: usize = 16 << 10;

/// Where to send something, and the headers to send with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) wsa: Wsa,
    pub(crate) address: String,
    /// Its reference properties and parameters, as the headers that they become.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    parameters: String,
}

impl Reference {
    pub(crate) fn new(wsa: Wsa, address: impl Into<String>) -> Self {
        Self { wsa, address: address.into(), parameters: String::new() }
    }

    pub(crate) fn anonymous(wsa: Wsa) -> Self {
        Self::new(wsa, wsa.anonymous())
    }

    /// The ReplyTo that says that no reply is wanted. In 2004/08 its absence does.
    pub(crate) fn none(wsa: Wsa) -> Option<Self> {
        (wsa == Wsa::V2005).then(|| Self::new(wsa, NONE[0]))
    }

    /// For a reference to the broker, which its holder is to send back.
    pub(crate) fn with_parameter(mut self, parameter: &Xml) -> Self {
        self.parameters.push_str(parameter.as_ref());
        self
    }

    /// Reads one in either version. The error completes a sentence that begins with the element's name.
    pub(crate) fn read(element: Element<'_>) -> Result<Self, String> {
        let versioned = |child: Element<'_>| Some((Wsa::of(child.namespace())?, child.text().into_owned()));
        let found = element.children().filter(|child| child.name() == "Address").find_map(versioned);
        let (wsa, address) = found.filter(|(_, it)| !it.is_empty()).ok_or("has no wsa:Address")?;
        let mut reference = Self::new(wsa, address);
        let is_list = |it: &Element<'_>| {
            ["ReferenceProperties", "ReferenceParameters"].iter().any(|name| it.is(wsa.namespace(), name))
        };
        for parameter in element.children().filter(is_list).flat_map(Element::children) {
            // As a header it would speak for the broker.
            if Wsa::of(parameter.namespace()).is_some() || Soap::of(parameter.namespace()).is_some() {
                return Err(format!("has {parameter} as a reference parameter"));
            }
            reference.parameters += &as_header(parameter, wsa);
            reference.check_size()?;
        }
        reference.check_size().map(|()| reference)
    }

    fn check_size(&self) -> Result<(), String> {
        let is_small = self.address.len() + self.parameters.len() <= LARGEST;
        is_small.then_some(()).ok_or_else(|| format!("has more than {LARGEST} bytes"))
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        Wsa::ALL.iter().any(|wsa| wsa.anonymous() == self.address)
    }

    /// Whether what is sent there is to be discarded.
    pub(crate) fn is_none(&self) -> bool {
        NONE.contains(&self.address.as_str())
    }

    /// Writes it as an element of that name.
    pub(crate) fn write(&self, namespace: Namespace, name: &str, xml: &mut Xml) {
        xml.element(namespace, name, |xml| {
            xml.leaf(self.wsa.namespace(), "Address", &self.address);
            if !self.parameters.is_empty() {
                xml.element(self.wsa.namespace(), "ReferenceParameters", |xml| xml.insert(&self.parameters));
            }
        });
    }

    pub(super) fn write_parameters(&self, headers: &mut Xml) {
        headers.insert(&self.parameters);
    }
}

/// 2005/08 marks each, with a prefix that the parameter does not use for anything else.
fn as_header(parameter: Element<'_>, wsa: Wsa) -> String {
    if wsa == Wsa::V2004 || parameter.attribute_in(wsa.namespace(), "IsReferenceParameter").is_some() {
        return parameter.to_xml();
    }
    let (source, mut prefix, mut mark) = (parameter.source(), wsa.namespace().prefix.to_owned(), String::new());
    if source.contains(&prefix) {
        prefix += &blake3::hash(source.as_bytes()).to_hex()[..16];
    }
    write_xml_attribute(&format!("xmlns:{prefix}"), wsa.namespace().uri, &mut mark);
    write_xml_attribute(&format!("{prefix}:IsReferenceParameter"), "true", &mut mark);
    parameter.to_xml_with(&mark)
}
