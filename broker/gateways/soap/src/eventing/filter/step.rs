//! One step of a path, and what it demands of the nodes that it selects.

use std::collections::BTreeMap;

use super::frame::Name;
use super::tokens::{self, Cursor, is_number};

const COMPARISONS: [&str; 6] = ["=", "!=", "<", "<=", ">", ">="];

/// A step without its predicates.
pub(super) struct Step<'a> {
    pub(super) axis: &'a str,
    /// `node()` and the like, or else it has a name.
    pub(super) node_type: Option<&'a str>,
    /// With what its first predicate says of that.
    pub(super) name: Name<'a>,
    /// Where that predicate ends, if it says nothing else.
    pub(super) after_name: Option<Cursor<'a>>,
    /// Its first predicate holds only for an element with a certain attribute.
    pub(super) needs_attribute: bool,
}

impl<'a> Step<'a> {
    /// Passes the axis and the node test.
    pub(super) fn read(cursor: &mut Cursor<'a>, prefixes: &BTreeMap<&str, &'a str>) -> Self {
        let mut step =
            Self { axis: "child", node_type: None, name: Name::default(), after_name: None, needs_attribute: false };
        if let Some((_, axis)) = [(".", "self"), ("..", "parent")].into_iter().find(|(it, _)| cursor.eat(&[it])) {
            return Self { axis, node_type: Some("node"), ..step };
        } else if cursor.eat(&["@"]) {
            step.axis = "attribute";
        } else if cursor.peek(1) == "::" {
            step.axis = cursor.take().trim_ascii_end();
            cursor.take();
        }
        let test = cursor.take().trim_ascii_end();
        if cursor.eat(&["("]) {
            while !matches!(cursor.take().trim_ascii_end(), ")" | "") {}
            return Self { node_type: Some(test), ..step };
        }
        let (prefix, local) = test.split_once(':').unwrap_or((if test == "*" { "*" } else { "" }, test));
        step.name.namespace = (prefix != "*").then(|| prefixes.get(prefix).copied().unwrap_or_default());
        step.name.local = (local != "*").then_some(local);
        if test == "*" {
            step.narrow(*cursor);
        }
        step
    }

    /// Learns what it can from the predicate after a `*`, which is how XPath 1.0 does without prefixes.
    fn narrow(&mut self, mut cursor: Cursor<'a>) {
        if cursor.eat(&["[", "@"]) {
            let is_named = !cursor.take().contains('*');
            let is_literal = is_number(cursor.peek(1)) || tokens::string(cursor.peek(1)).is_some();
            if COMPARISONS.contains(&cursor.peek(0)) && is_literal {
                cursor.take();
                cursor.take();
            }
            self.needs_attribute = is_named && cursor.only_narrows();
        } else if cursor.eat(&["["])
            && let Some(local) = cursor.eat_comparison("local-name")
        {
            let mut further = cursor;
            let namespace = further.eat(&["and"]).then(|| further.eat_comparison("namespace-uri")).flatten();
            let mut rest = if namespace.is_some() { further } else { cursor };
            // Along other axes the rest of the predicate could count nodes of the frame.
            if rest.peek(0) == "]" || (self.axis == "child" && rest.only_narrows()) {
                self.name = Name { namespace, local: Some(local) };
                self.after_name = rest.eat(&["]"]).then_some(rest);
            }
        }
    }
}
