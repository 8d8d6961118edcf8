//! Writes a message's topic in the words of whoever is to read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidings_wire::Record;

use super::expression::{Branch, Step};
use super::names::write_name;
use super::{CONCRETE, Topics, write_expression};
use crate::xml::Xml;

/// A prefix and its namespace.
type Qualifier<'a> = (&'a str, &'a str);

/// How a subscriber writes topics. Where its expression does not say, they are written as their publishers did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Naming(Option<Topics>);

impl Naming {
    pub(in crate::notification) fn after(topics: Option<Topics>) -> Self {
        Self(topics)
    }

    /// Writes the `wsnt:Topic` of the message's path.
    pub(in crate::notification) fn write(&self, record: &Record<'_>, xml: &mut Xml) {
        let published = Topics::of_headers(record).filter(|(_, path)| path == record.path());
        self.write_path(record.path(), published.as_ref().map(|(topic, _)| topic), xml);
    }

    /// Writes the one that the message was sent with, if any, whatever its path.
    pub(in crate::notification) fn write_as_sent(&self, record: &Record<'_>, xml: &mut Xml) {
        if let Some((topic, path)) = Topics::of_headers(record) {
            self.write_path(&path, Some(&topic), xml);
        }
    }

    fn write_path(&self, path: &str, published: Option<&Topics>, xml: &mut Xml) {
        let voices = [self.0.as_ref(), published].map(|topics| Voice::of(topics?, path));
        let (mut text, mut declared) = (String::new(), BTreeMap::new());
        for (depth, segment) in path.split('/').enumerate() {
            text.push_str(if depth == 0 { "" } else { "/" });
            let qualifier = voices.iter().flatten().find_map(|voice| voice.qualifier(depth, segment)).flatten();
            if let Some((prefix, uri)) = qualifier {
                let mut prefix = prefix.to_owned();
                while declared.get(&prefix).is_some_and(|bound| bound != uri) {
                    prefix.push('_');
                }
                text.extend([&prefix, ":"]);
                declared.insert(prefix, uri.to_owned());
            }
            write_name(segment, &mut text);
        }
        let dialect = self.0.as_ref().map_or(CONCRETE, |topics| &topics.dialect);
        write_expression("Topic", dialect, &declared, &text, xml);
    }
}

/// The branch of an expression by which a path is selected.
struct Voice<'a> {
    topics: &'a Topics,
    branch: &'a Branch,
}

impl<'a> Voice<'a> {
    fn of(topics: &'a Topics, path: &str) -> Option<Self> {
        Some(Self { topics, branch: topics.expression.branches.iter().find(|branch| branch.leads_to(path))? })
    }

    /// `None` if only a wildcard stands for that segment, and `Some(None)` if it is named without a prefix.
    fn qualifier(&self, depth: usize, segment: &str) -> Option<Option<Qualifier<'a>>> {
        let (steps, names_it) = (&self.branch.steps, |step: &&Step| step.segment() == Some(segment));
        let prefix = match (depth, &self.branch.prefix) {
            (0, Some(prefix)) => Some(prefix.as_str()),
            (0, None) => steps.first().filter(names_it)?.prefix(),
            _ => {
                let mut floating = steps.iter().skip_while(|step| **step != Step::Descend);
                steps.get(depth).filter(names_it).or_else(|| floating.find(names_it))?.prefix()
            }
        };
        Some(prefix.and_then(|prefix| Some((prefix, self.topics.namespaces.get(prefix)?.as_str()))))
    }
}
