//! WS-Topics: the topic `p:alarms/london` is the path `alarms/london`, and its namespace travels in headers.

mod expression;
mod names;
mod naming;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tidings_wire::{Filters, HeaderBlock, Record};

use self::expression::{Branch, Dialect, Expression};
use self::names::write_name;
pub(crate) use self::naming::Naming;
use super::WSNT;
use super::faults::base_fault;
use crate::envelope::Fault;
use crate::xml::{Element, Namespace, Xml};

const WSTOP: Namespace = Namespace::new("wstop", "http://docs.oasis-open.org/wsn/t-1");

const SIMPLE: &str = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple";
const CONCRETE: &str = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete";
const FULL: &str = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Full";
const CONCRETE_SET: &str = "http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet";

const DIALECTS: [(&str, Dialect); 4] =
    [(SIMPLE, Dialect::Simple), (CONCRETE, Dialect::Concrete), (FULL, Dialect::Full), (CONCRETE_SET, Dialect::Full)];

/// ONVIF's clients use this prefix without declaring it, and cameras let them.
const ONVIF_TOPICS: Namespace = Namespace::new("tns1", "http://www.onvif.org/ver10/topics");
/// No prefix of a topic can be bound to these.
const RESERVED: [&str; 3] = ["", "http://www.w3.org/XML/1998/namespace", "http://www.w3.org/2000/xmlns/"];
const LONGEST_NAMESPACE: usize = 1024;
const MOST_PREFIXES: usize = 32;

/// The header that has a message's topic as its publisher wrote it.
const TOPIC_HEADER: &str = "soap-topic";
/// The one that has its root's namespace. That of each other prefix is in this with `-PREFIX`.
const NAMESPACE_HEADER: &str = "soap-topic-namespace";

/// A topic expression, with the namespaces of those of its prefixes that are bound.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Topics {
    dialect: String,
    expression: Expression,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    namespaces: BTreeMap<String, String>,
}

impl Topics {
    /// Reads an element that has one as its text. ONVIF's clients leave their vendors' prefixes undeclared too, so in its
    /// dialect an unbound one stands for no namespace.
    pub(super) fn read(element: Element<'_>) -> Result<Self, Fault> {
        let topics = Self::read_as(element, Dialect::Simple)?;
        let is_unbound = |prefix: &&str| topics.dialect != CONCRETE_SET && !topics.namespaces.contains_key(*prefix);
        if let Some(prefix) = topics.expression.branches.iter().flat_map(Branch::prefixes).find(is_unbound) {
            let cause = format_args!("the prefix `{prefix:.100}` is unbound; declare it, or leave it out");
            return Err(invalid(&topics.expression.text, cause));
        }
        Ok(topics)
    }

    /// Reads one that must name a single topic, and gives its path too. Devices call such a topic Simple even if it is
    /// a child, and toolkits drop the declaration of a prefix that only text has. Neither is worth losing a message for.
    pub(super) fn read_one(element: Element<'_>) -> Result<(Self, String), Fault> {
        let topics = Self::read_as(element, Dialect::Full)?;
        let Some(path) = topics.expression.path() else {
            let reason = format_args!("`{:.200}` stands for several topics; name one", topics.expression.text);
            return Err(base_fault(WSNT, "MultipleTopicsSpecifiedFault", reason));
        };
        Ok((topics, path))
    }

    fn read_as(element: Element<'_>, least: Dialect) -> Result<Self, Fault> {
        let (text, named) = (element.text(), element.attribute("Dialect"));
        let Some(&(uri, dialect)) = DIALECTS.iter().find(|(uri, _)| *uri == named.unwrap_or(FULL)) else {
            let known = DIALECTS.map(|(uri, _)| uri).join(", ");
            let reason = format_args!("the dialect `{:.200}` is none of {known}", named.unwrap_or_default());
            return Err(base_fault(WSNT, "TopicExpressionDialectUnknownFault", reason));
        };
        let resolve = |prefix: &str| {
            let declared = element.resolve(&format!("{prefix}:")).map(|(namespace, _)| namespace);
            declared.or((prefix == ONVIF_TOPICS.prefix).then_some(ONVIF_TOPICS.uri)).map(String::from)
        };
        let topics = Expression::parse(&text, dialect.max(least)).and_then(|it| Self::bind(uri, it, resolve));
        topics.map_err(|cause| invalid(&text, cause))
    }

    fn bind(dialect: &str, expression: Expression, resolve: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let prefixes: BTreeSet<_> = expression.branches.iter().flat_map(Branch::prefixes).collect();
        if prefixes.len() > MOST_PREFIXES {
            return Err(format!("it has more than {MOST_PREFIXES} prefixes"));
        }
        let mut namespaces = BTreeMap::new();
        for prefix in prefixes {
            let Some(uri) = resolve(prefix).filter(|uri| !RESERVED.contains(&uri.as_str())) else { continue };
            // It is declared on an element that has this prefix itself.
            if prefix == WSNT.prefix && uri != WSNT.uri {
                return Err(format!("choose another prefix than `{prefix}`"));
            } else if uri.len() > LONGEST_NAMESPACE {
                return Err(format!("a namespace has more than {LONGEST_NAMESPACE} bytes"));
            }
            namespaces.insert(prefix.to_owned(), uri);
        }
        Ok(Self { dialect: dialect.to_owned(), expression, namespaces })
    }

    /// Writes it as an element of that name, within another of WS-Notification.
    pub(super) fn write(&self, name: &str, xml: &mut Xml) {
        write_expression(name, &self.dialect, &self.namespaces, &self.expression.text, xml);
    }

    /// Selects all of its paths, and maybe more.
    pub(super) fn pattern(&self) -> String {
        self.expression.pattern()
    }

    /// Adds what it takes for a subscription to `pattern` to get only messages of these topics.
    pub(super) fn narrow(&self, pattern: &str, filters: &mut Filters) {
        if !(self.expression.is_pattern() && self.pattern() == pattern) {
            filters.path_regex.push(self.expression.regex());
        }
        let quoted = |branch| Some(format!("'{}'", self.root_namespace(branch)?.replace('\'', "''")));
        if let Some(namespaces) = self.expression.branches.iter().map(quoted).collect::<Option<BTreeSet<_>>>() {
            let listed = Vec::from_iter(namespaces).join(", ");
            filters.selector.push(format!(r#""{NAMESPACE_HEADER}" IS NULL OR "{NAMESPACE_HEADER}" IN ({listed})"#));
        }
    }

    fn root_namespace(&self, branch: &Branch) -> Option<&str> {
        self.namespaces.get(branch.prefix.as_ref()?).map(String::as_str)
    }

    pub(super) fn has_namespaces(&self) -> bool {
        !self.namespaces.is_empty()
    }

    /// Keeps a single topic with its message.
    pub(super) fn write_headers(&self, headers: &mut HeaderBlock) {
        headers.push(TOPIC_HEADER, &self.expression.text);
        self.namespaces.iter().for_each(|(prefix, uri)| headers.push(&header_for(&self.expression, prefix), uri));
    }

    /// What that has kept, and its path. Any protocol can set these headers, so they are checked again.
    fn of_headers(record: &Record<'_>) -> Option<(Self, String)> {
        let header = |name: &str| record.headers().get(name).map(|value| value.to_string());
        let expression = Expression::parse(&header(TOPIC_HEADER)?, Dialect::Full).ok()?;
        let resolve = |prefix: &str| header(&header_for(&expression, prefix));
        Self::bind(CONCRETE, expression.clone(), resolve).ok().zip(expression.path())
    }
}

fn invalid(text: &str, cause: impl Display) -> Fault {
    base_fault(WSNT, "InvalidTopicExpressionFault", format_args!("bad topic expression `{text:.200}`: {cause}"))
}

/// Whether two messages have the same path, and were published with the same prefixes and namespaces.
pub(super) fn have_same_topic<'a>(one: &Record<'a>, other: &Record<'a>) -> bool {
    let kept = |record: &Record<'a>| record.headers().filter(|(name, _)| name.starts_with(TOPIC_HEADER));
    one.path() == other.path() && kept(one).eq(kept(other))
}

/// Writes a `wstop:TopicSet` of these root topics, which have to be in some namespace, and then the dialects.
pub(crate) fn write_topic_set<'a>(roots: impl Iterator<Item = &'a str>, xml: &mut Xml) {
    xml.element(WSTOP, "TopicSet", |xml| {
        xml.declare(ONVIF_TOPICS);
        for root in roots {
            let mut name = String::new();
            write_name(root, &mut name);
            xml.element(ONVIF_TOPICS, &name, |xml| xml.attribute_in(WSTOP, "topic", "true"));
        }
    });
    DIALECTS.iter().for_each(|(uri, _)| xml.leaf(WSNT, "TopicExpressionDialect", uri));
}

fn write_expression(name: &str, dialect: &str, namespaces: &BTreeMap<String, String>, text: &str, xml: &mut Xml) {
    xml.element(WSNT, name, |xml| {
        xml.attribute("Dialect", dialect);
        namespaces.iter().for_each(|(prefix, uri)| xml.attribute(&format!("xmlns:{prefix}"), uri));
        xml.text(text);
    });
}

fn header_for(topic: &Expression, prefix: &str) -> String {
    match topic.branches[0].prefix.as_deref() == Some(prefix) {
        true => NAMESPACE_HEADER.to_owned(),
        false => format!("{NAMESPACE_HEADER}-{prefix}"),
    }
}
