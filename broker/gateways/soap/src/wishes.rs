//! What a subscriber may add to its Subscribe, in either specification, to say how its events are to travel.

use std::time::Duration;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::SoapReliability;

use crate::outlet::Grouping;
use crate::xml::time::read_duration;
use crate::xml::{Element, Namespace};

const LARGEST_GROUP: u32 = 1000;
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// The namespaces of WS-Policy's `RMAssertion`.
const ASSERTIONS: [(&str, SoapReliability); 3] = [
    ("http://schemas.xmlsoap.org/ws/2005/02/rm/policy", SoapReliability::Messaging10),
    ("http://docs.oasis-open.org/ws-rx/wsrmp/200608", SoapReliability::Messaging11),
    ("http://docs.oasis-open.org/ws-rx/wsrmp/200702", SoapReliability::Messaging11),
];

pub(crate) struct Wishes {
    pub(crate) grouping: Grouping,
    pub(crate) reliability: SoapReliability,
}

impl Wishes {
    /// They may stand anywhere within it, since each toolkit has its own place for extensions.
    pub(crate) fn read(subscribe: Element<'_>) -> Result<Self, String> {
        let find = |name| subscribe.descendants().find(|it| it.is(Namespace::TIDINGS, name)).map(Element::text);
        let interval = find("PacingInterval").map(|text| {
            let interval = read_duration(&text, HOST_CLOCK.estimate()).filter(|&it| it <= LONGEST_INTERVAL);
            interval.ok_or("tidings:PacingInterval is a duration of up to an hour, such as PT0.5S")
        });
        let size = find("GroupSize").map(|text| {
            let size = text.parse().ok().filter(|size| (1..=LARGEST_GROUP).contains(size));
            size.ok_or_else(|| format!("tidings:GroupSize is a number from 1 to {LARGEST_GROUP}"))
        });
        let (interval, size) = (interval.transpose()?, size.transpose()?);
        let grouping = Grouping {
            size: size.unwrap_or(if interval.is_some() { LARGEST_GROUP } else { 1 }),
            interval_ms: interval.unwrap_or_default().as_millis() as u64,
        };
        let named =
            find("Reliability").map(|text| text.parse().map_err(|cause| format!("tidings:Reliability: {cause}")));
        let reliability = named.transpose()?.or_else(|| subscribe.descendants().find_map(asserted)).unwrap_or_default();
        Ok(Self { grouping, reliability })
    }

    /// Whether this is one of them.
    pub(crate) fn include(element: Element<'_>) -> bool {
        let is_own =
            ["GroupSize", "PacingInterval", "Reliability"].iter().any(|name| element.is(Namespace::TIDINGS, name));
        is_own || asserted(element).is_some()
    }
}

fn asserted(element: Element<'_>) -> Option<SoapReliability> {
    let found = ASSERTIONS.iter().find(|(uri, _)| element.name() == "RMAssertion" && element.namespace() == *uri);
    found.map(|&(_, reliability)| reliability)
}
