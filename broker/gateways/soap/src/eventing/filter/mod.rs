//! A Subscribe's Filter, as the filters of a durable.

mod frame;
mod rebase;
mod step;
#[cfg(test)]
mod tests;
mod tokens;

use tidings_filter::Filter;
use tidings_wire::{Filters, Limits, Refusal};

use self::frame::Frame;
use super::faults::Problem;
use super::version::Version;
use crate::envelope::Soap;
use crate::outlet::USUAL_ACTION;
use crate::publish::ACTION_HEADER;
use crate::xml::Element;

/// Of the Devices Profile for Web Services, 1.1 and 1.0.
pub(super) const ACTION_DIALECTS: [&str; 2] =
    ["http://docs.oasis-open.org/ws-dd/ns/dpws/2009/01/Action", "http://schemas.xmlsoap.org/ws/2006/02/devprof/Action"];

/// `sink` is the NotifyTo, and `soap` the version in which that is sent its events.
pub(super) fn read(
    filter: Element<'_>,
    version: Version,
    soap: Soap,
    sink: Element<'_>,
    limits: &Limits,
) -> Result<Filters, Problem> {
    let dialect = filter.attribute("Dialect").or(filter.attribute_in(version.namespace(), "Dialect"));
    let dialect = dialect.unwrap_or(version.xpath_dialect());
    let (is_xpath, text) = (Version::ALL.iter().any(|it| it.xpath_dialect() == dialect), filter.text());
    if !is_xpath && !ACTION_DIALECTS.contains(&dialect) {
        let xpath = version.xpath_dialect();
        return Err(Problem::Dialect(format!("the filter's dialect `{dialect:.200}` is not known; use {xpath}")));
    } else if text.is_empty() {
        return Err(Problem::EmptyFilter("wse:Filter is empty; leave it out to get every event".into()));
    } else if text.len() > limits.filter_size {
        let most = limits.filter_size;
        return Err(Problem::BadFilter(format!("a filter may have {most} bytes; the setting is limits.filter_size")));
    } else if !is_xpath {
        return checked(Filters::new().selector(selector_for_actions(&text)), limits);
    }
    // In XPath 1.0 a name without a prefix is in no namespace, whatever the default is.
    let used = filter.prefixes().into_iter().filter(|(it, _)| !it.is_empty() && text.contains(&format!("{it}:")));
    let filters = used.fold(Filters::new().xpath(&*text), |filters, (prefix, uri)| filters.namespace(prefix, uri));
    // As it was written, so that a fault gives the subscriber's own column.
    let mut filters = checked(filters, limits)?;
    if version == Version::V2011 {
        return Ok(filters);
    }
    let parameters = sink.children().filter(|it| it.name().starts_with("Reference")).flat_map(Element::descendants);
    let frame = Frame::new(soap, parameters.map(|it| (it.namespace(), it.name())));
    filters.xpath = vec![rebase::onto_event(&text, &filters.namespaces, &frame).map_err(Problem::UnanswerableFilter)?];
    checked(filters, limits)
}

fn checked(filters: Filters, limits: &Limits) -> Result<Filters, Problem> {
    let everything = "**".parse().map_err(Refusal::from)?;
    Filter::compile(everything, &filters, limits).map_err(Refusal::from)?;
    Ok(filters)
}

/// Each URI in the list stands for itself, and for those that have further segments.
fn selector_for_actions(list: &str) -> String {
    let mut conditions = Vec::new();
    for action in list.split_ascii_whitespace() {
        let stem = format!("{}/", action.trim_end_matches('/'));
        let like = stem.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        conditions.push(format!("= '{}'", action.replace('\'', "''")));
        conditions.push(format!("LIKE '{}%' ESCAPE '!'", like.replace('\'', "''")));
        if action == USUAL_ACTION || USUAL_ACTION.starts_with(&stem) {
            conditions.push("IS NULL".to_owned());
        }
    }
    conditions.iter().map(|condition| format!("\"{ACTION_HEADER}\" {condition}")).collect::<Vec<_>>().join(" OR ")
}
