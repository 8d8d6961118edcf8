//! WS-Eventing, in the submission of 2004/08 and the recommendation of 2011/03. `docs/ws-eventing.md` is the manual.
//!
//! The `source` reads a Subscribe, with its `lease` and its `filter`, into a resource. The `manager` renews and ends
//! that, and its `subscription` words what the outlet posts. Each `version` has its own names, and its own `faults`.

mod faults;
mod filter;
mod lease;
mod manager;
mod source;
mod subscription;
mod version;

use std::sync::Arc;

use futures_util::future::BoxFuture;

use self::faults::Problem;
pub(crate) use self::manager::PATH as MANAGER_PATH;
pub(crate) use self::source::fuzz;
pub(crate) use self::subscription::Subscription;
use self::version::{Verb, Version};
use crate::addressing::Wsa;
use crate::envelope::{Fault, Outgoing};
use crate::request::Request;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Port};
use crate::xml::Element;

const SCHEMAS: [&str; 5] = [
    Wsa::V2005.schema(),
    Wsa::V2004.schema(),
    include_str!("2011.xsd"),
    include_str!("2004.xsd"),
    include_str!("../wsdl/tidings.xsd"),
];

pub(crate) enum Eventing {
    /// The event source of a pattern. It also manages whichever subscription a header names.
    Source(String),
    /// The manager of the subscription with this name.
    Manager(String),
}

impl Eventing {
    pub(crate) fn source(pattern: &str) -> Self {
        Self::Source(if pattern.is_empty() { "**" } else { pattern }.to_owned())
    }

    fn verbs(&self) -> &'static [Verb] {
        match self {
            Self::Source(_) => &Verb::ALL,
            Self::Manager(_) => &Verb::MANAGING,
        }
    }

    async fn answer(&self, call: &Call, request: &Arc<Request>) -> Result<Outgoing, Fault> {
        let offered = Version::ALL.into_iter().flat_map(|it| self.verbs().iter().map(move |&verb| it.operation(verb)));
        let (operation, payload) = request.operation(offered)?;
        let (version, verb) = Version::of(operation);
        let outcome = match self {
            Self::Source(pattern) if verb == Verb::Subscribe => {
                source::subscribe(call, request, version, pattern).await
            }
            Self::Source(_) => manager::manage(call, request, version, verb, manager::named_in(request)).await,
            Self::Manager(name) => manager::manage(call, request, version, verb, Some(name.clone())).await,
        };
        outcome.map_err(|problem: Problem| problem.into_fault(version, verb, request, payload))
    }
}

impl Service for Eventing {
    fn describe(&self, _base: &str, url: &str) -> Description {
        let mut description = Description::new("Eventing", Version::V2011.namespace().uri, &SCHEMAS);
        for version in Version::ALL {
            let (source, manager) = version.port_names();
            let port = |name, verbs: &[Verb]| Port::new(name, url, verbs.iter().map(|&verb| version.operation(verb)));
            if let Self::Source(_) = self {
                description = description.with(port(source, &Verb::ALL));
            }
            description = description.with(port(manager, &Verb::MANAGING));
        }
        description
    }

    fn understands(&self, _request: &Request, header: Element<'_>) -> bool {
        manager::is_identifier(header)
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(async move { self.answer(call, request).await.map(Outcome::from) })
    }
}
