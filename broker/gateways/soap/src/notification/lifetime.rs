//! Termination times.

use tidings_wire::Timestamp;

use super::WSNT;
use super::faults::detailed;
use crate::SoapSettings;
use crate::envelope::Fault;
use crate::xml::time::{Deadline, show_time};
use crate::xml::{Element, Namespace, Xml, boolean};

const XSI: Namespace = Namespace::new("xsi", "http://www.w3.org/2001/XMLSchema-instance");

/// The end that an `InitialTerminationTime` or a `TerminationTime` asks for; `None` for never. The specification lets a
/// broker grant no less than that.
pub(crate) fn termination(
    asked: Option<Element<'_>>,
    settings: &SoapSettings,
    now: Timestamp,
) -> Result<Option<Timestamp>, Fault> {
    let Some(asked) = asked else { return Ok(settings.usual_end(now)) };
    let (name, text, latest) = (asked.name(), asked.text(), settings.grant(None, now));
    let unacceptable = |reason: String| {
        detailed(Fault::sender(reason), WSNT, &format!("Unacceptable{name}Fault"), |xml| {
            xml.leaf(WSNT, "MinimumTime", &show_time(now));
            latest.iter().for_each(|&latest| xml.leaf(WSNT, "MaximumTime", &show_time(latest)));
        })
    };
    let end = match Deadline::read(&text, now) {
        _ if asked.attribute_in(XSI, "nil").and_then(boolean) == Some(true) => None,
        Some(Deadline { time, .. }) if time > now => Some(time),
        Some(_) => return Err(unacceptable(format!("the {name} `{text:.100}` is not in the future"))),
        None => return Err(unacceptable(format!("the {name} `{text:.100}` is no time, nor a duration such as PT1H"))),
    };
    match latest.filter(|_| settings.grant(end, now) != end).map(show_time) {
        Some(latest) => Err(unacceptable(format!("the {name} may be {latest} at the latest (soap.longest_lease)"))),
        None => Ok(end),
    }
}

/// Writes a `wsnt:TerminationTime`.
pub(crate) fn write_termination(end: Option<Timestamp>, xml: &mut Xml) {
    xml.element(WSNT, "TerminationTime", |xml| match end {
        Some(end) => xml.text(&show_time(end)),
        None => xml.attribute_in(XSI, "nil", "true"),
    });
}
