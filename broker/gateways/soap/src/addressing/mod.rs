//! WS-Addressing, in the submission of 2004/08 and the recommendation of 2005/08.

mod faults;
mod properties;
mod reference;

use serde::{Deserialize, Serialize};

pub(crate) use self::faults::Faults;
pub(crate) use self::properties::Addressing;
pub(crate) use self::reference::Reference;
use crate::xml::{Namespace, Xml};

/// Of an action, an id or the name of a namespace.
pub(crate) const LONGEST_URI: usize = 2048;

/// A version of WS-Addressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wsa {
    #[serde(rename = "2004/08")]
    V2004,
    #[serde(rename = "2005/08")]
    V2005,
}

impl Wsa {
    pub(crate) const ALL: [Self; 2] = [Self::V2005, Self::V2004];

    pub(crate) const fn namespace(self) -> Namespace {
        match self {
            Self::V2004 => Namespace::new("wsa", "http://schemas.xmlsoap.org/ws/2004/08/addressing"),
            Self::V2005 => Namespace::new("wsa", "http://www.w3.org/2005/08/addressing"),
        }
    }

    pub(crate) fn of(namespace: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.namespace().uri == namespace)
    }

    /// The address that stands for the answer to the HTTP request.
    pub(crate) const fn anonymous(self) -> &'static str {
        match self {
            Self::V2004 => "http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous",
            Self::V2005 => "http://www.w3.org/2005/08/addressing/anonymous",
        }
    }

    /// The schema of its endpoint references, for a WSDL.
    pub(crate) const fn schema(self) -> &'static str {
        match self {
            Self::V2004 => include_str!("2004.xsd"),
            Self::V2005 => include_str!("2005.xsd"),
        }
    }

    /// The action of its own faults.
    pub(crate) fn fault_action(self) -> String {
        format!("{}/fault", self.namespace().uri)
    }

    /// The action of the faults to which no specification gives one.
    pub(crate) fn soap_fault_action(self) -> String {
        if self == Self::V2004 { self.fault_action() } else { format!("{}/soap/fault", self.namespace().uri) }
    }
}

/// The addressing of a message that is to be sent.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(crate) wsa: Wsa,
    pub(crate) to: Reference,
    pub(crate) id: String,
    /// The id of the message that it answers.
    pub(crate) relates_to: Option<String>,
    pub(crate) reply_to: Option<Reference>,
}

impl Route {
    /// For a new message, in the version of the reference.
    pub(crate) fn to(to: Reference) -> Self {
        Self { wsa: to.wsa, to, id: format!("urn:uuid:{}", random_id()), relates_to: None, reply_to: None }
    }

    /// Writes the first headers within a Header that has just begun.
    pub(crate) fn write(&self, action: &str, xml: &mut Xml) {
        let wsa = self.wsa.namespace();
        xml.declare(wsa);
        xml.leaf(wsa, "Action", action);
        xml.leaf(wsa, "MessageID", &self.id);
        xml.leaf(wsa, "To", if self.to.is_anonymous() { self.wsa.anonymous() } else { &self.to.address });
        self.relates_to.iter().for_each(|id| xml.leaf(wsa, "RelatesTo", id));
        self.reply_to.iter().for_each(|reference| reference.write(wsa, "ReplyTo", xml));
        self.to.write_parameters(xml);
    }
}

/// A UUID that nobody can guess.
pub(crate) fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// A message id that is the same whenever these are, and otherwise another.
pub(crate) fn derived_id(sources: std::fmt::Arguments<'_>) -> String {
    let mut bytes = [0; 16];
    blake3::Hasher::new().update(sources.to_string().as_bytes()).finalize_xof().fill(&mut bytes);
    uuid::Builder::from_custom_bytes(bytes).into_uuid().urn().to_string()
}
