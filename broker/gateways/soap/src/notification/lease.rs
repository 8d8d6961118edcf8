//! How long a subscription, a registration or a pull point lasts.

use tidings_services::time::HOST_CLOCK;
use tidings_wire::Timestamp;

use super::faults::detailed;
use super::{RENEW, WSNT};
use crate::SoapSettings;
use crate::envelope::{Fault, Outgoing};
use crate::request::Request;
use crate::xml::time::{Deadline, show_time};
use crate::xml::{Element, Namespace, Xml, boolean};

const XSI: Namespace = Namespace::new("xsi", "http://www.w3.org/2001/XMLSchema-instance");

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    /// When it was granted.
    pub(crate) start: Timestamp,
    /// `None` for never.
    pub(crate) end: Option<Timestamp>,
}

impl Lease {
    /// What an `InitialTerminationTime` or a `TerminationTime` asks for. The specification lets a broker grant no less.
    pub(crate) fn grant(asked: Option<Element<'_>>, settings: &SoapSettings) -> Result<Self, Fault> {
        let now = HOST_CLOCK.estimate();
        let Some(asked) = asked else { return Ok(Self { start: now, end: settings.usual_end(now) }) };
        let (name, text, latest) = (asked.name(), asked.text(), settings.grant(None, now));
        let unacceptable = |cause: &str| {
            let fault = Fault::sender(format_args!("the {name} `{text:.100}` {cause}"));
            Err(detailed(fault, WSNT, &format!("Unacceptable{name}Fault"), |xml| {
                xml.leaf(WSNT, "MinimumTime", &show_time(now));
                latest.iter().for_each(|&latest| xml.leaf(WSNT, "MaximumTime", &show_time(latest)));
            }))
        };
        let end = match Deadline::read(&text, now) {
            _ if asked.attribute_in(XSI, "nil").and_then(boolean) == Some(true) => None,
            Some(Deadline { time, .. }) if time > now => Some(time),
            Some(_) => return unacceptable(&format!("is not in the future; it is now {}", show_time(now))),
            None => return unacceptable("is no time, nor a duration such as PT1H"),
        };
        match latest.filter(|_| settings.grant(end, now) != end).map(show_time) {
            Some(latest) => unacceptable(&format!("is too late; soap.longest_lease allows {latest}")),
            None => Ok(Self { start: now, end }),
        }
    }

    pub(crate) fn length_ms(self) -> Option<u64> {
        self.end.map(|end| end.since(self.start).as_millis() as u64)
    }

    /// Writes the two times that follow a new subscription's reference.
    pub(crate) fn write(self, xml: &mut Xml) {
        self.write_start(xml);
        self.write_end(xml);
    }

    /// The reply to the Renew that has been granted this, which has them the other way round.
    pub(crate) fn reply_to(self, renew: &Request) -> Outgoing {
        renew.reply(&RENEW, |xml| {
            self.write_end(xml);
            self.write_start(xml);
        })
    }

    fn write_start(self, xml: &mut Xml) {
        xml.leaf(WSNT, "CurrentTime", &show_time(self.start));
    }

    fn write_end(self, xml: &mut Xml) {
        xml.element(WSNT, "TerminationTime", |xml| match self.end {
            Some(end) => xml.text(&show_time(end)),
            None => xml.attribute_in(XSI, "nil", "true"),
        });
    }
}
