//! What the catalog keeps of a subscription, and the messages that are sent for it.

use serde::{Deserialize, Serialize};

use super::version::{Version, WRAPPED_ACTION};
use crate::addressing::{Reference, Route};
use crate::envelope::{Outgoing, Soap};
use crate::outlet::{Ending, Event, Format, Grouping};
use crate::xml::{Namespace, Xml};

#[derive(Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(super) version: Version,
    pub(super) soap: Soap,
    /// As the subscriber was told.
    pub(super) manager: Reference,
    pub(super) notify_to: Reference,
    pub(super) end_to: Option<Reference>,
    /// `None` if each event is the Body of a message.
    pub(super) wrapping: Option<Grouping>,
    /// Whether its status is the time that is left, rather than that of its end.
    pub(super) counts_down: bool,
}

impl Subscription {
    fn unwrapped(&self, event: &Event<'_>) -> Outgoing {
        let mut body = Xml::default();
        body.insert(&event.xml);
        Outgoing::new(self.soap, event.action(), body)
    }

    /// 2004/08 names a wrapped mode and gives it no form, so it borrows that of 2011/03.
    fn wrapped(&self, events: &[Event<'_>]) -> Outgoing {
        let mut actions: Vec<_> = events.iter().map(Event::action).collect();
        actions.dedup();
        let notify = Xml::of(Version::V2011.namespace(), "Notify", |xml| {
            if let [shared] = &actions[..] {
                xml.attribute("actionURI", shared);
            }
            events.iter().for_each(|event| xml.insert(&event.xml));
        });
        Outgoing::new(self.soap, WRAPPED_ACTION, notify)
    }
}

impl Format for Subscription {
    fn grouping(&self) -> Grouping {
        self.wrapping.unwrap_or(Grouping::SINGLY)
    }

    fn compose(&self, events: &[Event<'_>]) -> Outgoing {
        let mut message = match (self.wrapping, events) {
            (None, [event]) => self.unwrapped(event),
            _ => self.wrapped(events),
        };
        let describe = |xml: &mut Xml| events.iter().for_each(|event| event.describe(xml));
        match self.grouping().size {
            1 => describe(&mut message.headers),
            // Receivers limit the number of headers.
            _ => message.headers.element(Namespace::TIDINGS, "Events", describe),
        }
        message.routed(Some(Route::to(self.notify_to.clone())))
    }

    fn farewell(&self, ending: &Ending) -> Option<Outgoing> {
        let (version, wse, end_to) = (self.version, self.version.namespace(), self.end_to.clone()?);
        let (status, reason) = match ending {
            Ending::Undeliverable(reason) => ("DeliveryFailure", reason.as_str()),
            Ending::Cancelled => ("SourceCancelling", "an operator has deleted the subscription"),
        };
        let body = Xml::of(wse, "SubscriptionEnd", |xml| {
            if version == Version::V2004 {
                self.manager.write(wse, "SubscriptionManager", xml);
            }
            xml.leaf(wse, "Status", &version.uri(status));
            xml.element(wse, "Reason", |xml| {
                xml.attribute("xml:lang", "en");
                xml.text(reason);
            });
        });
        Some(Outgoing::new(self.soap, version.uri("SubscriptionEnd"), body).routed(Some(Route::to(end_to))))
    }
}
