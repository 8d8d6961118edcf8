//! A subscriber's `Filter`, as a pattern and filters.

use std::collections::BTreeMap;

use tidings_filter::Filter;
use tidings_wire::{Filters, Limits, Pattern, Refusal};

use super::WSNT;
use super::faults::{base_fault, naming, refused};
use super::topics::{Naming, Topics};
use crate::envelope::Fault;
use crate::xml::Element;

const XPATH: &str = "http://www.w3.org/TR/1999/REC-xpath-19991116";
/// ONVIF's subset of XPath.
const ITEM_FILTER: &str = "http://www.onvif.org/ver10/tev/messageContentFilter/ItemFilter";
pub(crate) const CONTENT_DIALECTS: [&str; 2] = [ITEM_FILTER, XPATH];
/// ONVIF's clients use this prefix without declaring it.
const ONVIF_SCHEMA: (&str, &str) = ("tt", "http://www.onvif.org/ver10/schema");

const BAD_CONTENT: &str = "InvalidMessageContentExpressionFault";
const MOST_CONDITIONS: usize = 64;

/// The messages that a subscriber wants, and how it writes their topics.
pub(crate) struct Interest {
    pub(crate) pattern: String,
    pub(crate) filters: Filters,
    pub(crate) naming: Naming,
}

impl Interest {
    /// All of the element's children must hold. They are compiled, so that each mistake gets its own fault.
    pub(crate) fn read(filter: Option<Element<'_>>, limits: &Limits) -> Result<Self, Fault> {
        let (mut topics, mut filters) = (Vec::new(), Filters::new());
        for (nth, condition) in filter.into_iter().flat_map(Element::children).enumerate() {
            let invalid = |reason| naming("InvalidFilterFault", "UnknownFilter", condition, reason);
            if nth == MOST_CONDITIONS {
                return Err(invalid(format!("a Filter may have {MOST_CONDITIONS} conditions")));
            } else if condition.is(WSNT, "TopicExpression") {
                topics.push(Topics::read(condition)?);
            } else if condition.is(WSNT, "MessageContent") {
                add_xpath(condition, &mut filters)?;
            } else {
                return Err(invalid(format!("a Filter takes TopicExpression and MessageContent, and not {condition}")));
            }
        }
        compile("**", &filters, limits).map_err(|refusal| refused(WSNT, BAD_CONTENT, refusal))?;
        Self::in_topics(topics, filters, limits)
    }

    /// What passes `filters` and is in each of the `topics`.
    pub(super) fn in_topics(topics: Vec<Topics>, mut filters: Filters, limits: &Limits) -> Result<Self, Fault> {
        // Any would do, but one that names its root spares all other topics.
        let pattern = topics.iter().map(Topics::pattern).min_by_key(|pattern| pattern.starts_with('*'));
        let pattern = pattern.unwrap_or_else(|| "**".to_owned());
        topics.iter().for_each(|topics| topics.narrow(&pattern, &mut filters));
        compile(&pattern, &filters, limits).map_err(|refusal| refused(WSNT, "TopicNotSupportedFault", refusal))?;
        Ok(Self { pattern, filters, naming: Naming::after(topics.into_iter().next()) })
    }
}

fn compile(pattern: &str, filters: &Filters, limits: &Limits) -> Result<Filter, Refusal> {
    if pattern.len() > limits.path_size {
        return Err(Refusal::limit("a topic", format_args!("{} bytes", limits.path_size), "limits.path_size"));
    }
    Ok(Filter::compile(pattern.parse::<Pattern>()?, filters, limits)?)
}

fn add_xpath(content: Element<'_>, filters: &mut Filters) -> Result<(), Fault> {
    let mut in_scope: BTreeMap<_, _> = content.prefixes();
    match content.attribute("Dialect").unwrap_or(XPATH) {
        XPATH => {}
        ITEM_FILTER => _ = in_scope.entry(ONVIF_SCHEMA.0).or_insert(ONVIF_SCHEMA.1),
        other => {
            let reason = format_args!("the dialect `{other:.200}` is neither {XPATH} nor {ITEM_FILTER}");
            return Err(base_fault(WSNT, BAD_CONTENT, reason));
        }
    }
    // XPath 1.0 has no default namespace.
    let expression = content.text();
    in_scope.retain(|prefix, _| !prefix.is_empty() && expression.contains(&format!("{prefix}:")));
    let mut prolog = String::new();
    for (prefix, uri) in in_scope {
        // An earlier condition may have bound it to something else.
        if filters.namespaces.entry(prefix.to_owned()).or_insert_with(|| uri.to_owned()) != uri {
            let quote = if uri.contains('"') { '\'' } else { '"' };
            prolog += &format!("declare namespace {prefix}={quote}{uri}{quote}; ");
        }
    }
    filters.xpath.push(prolog + &expression);
    Ok(())
}
