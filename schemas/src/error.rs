//! Why a schema cannot be used, and why a message does not meet one.

use std::fmt;

use tidings_filter::{Document, NodeKind};

/// Bytes of a name or a value that an error quotes.
const QUOTED: usize = 100;
/// Bytes of an error's explanation.
const EXPLAINED: usize = 600;

/// Why a set of files is not a usable schema. It reads as one line, which names the file at fault if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

impl SchemaError {
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self(one_line(&problem.to_string(), EXPLAINED))
    }

    pub(crate) fn in_file(name: &str, problem: impl fmt::Display) -> Self {
        Self::new(format_args!("{}: {problem}", brief(name)))
    }

    pub(crate) fn at(name: &str, (line, column): (usize, usize), problem: impl fmt::Display) -> Self {
        Self::in_file(name, format_args!("line {line}, column {column}: {problem}"))
    }
}

/// The first place at which a message breaks its schema. It reads as one line of bounded length.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid {
    line: usize,
    column: usize,
    element: String,
    rule: &'static str,
    problem: String,
}

impl Invalid {
    /// The rule of a body that is not XML.
    pub(crate) const WELL_FORMED: &str = "well-formed";
    /// The rule of a message that would cost too much to check.
    pub(crate) const LIMIT: &str = "limit";

    /// A fault in an element or an attribute.
    pub(crate) fn at(document: &Document, node: u32, rule: &'static str, problem: &str) -> Self {
        let (line, column) = document.locate(node);
        let (element, problem) = match (document.kind(node), document.parent(node)) {
            (NodeKind::Attribute, Some(element)) => {
                (element, format!("attribute {}: {problem}", brief(document.name(node))))
            }
            _ => (node, problem.to_owned()),
        };
        Self { line, column, element: brief(document.name(element)), rule, problem: one_line(&problem, EXPLAINED) }
    }

    /// A fault that belongs to no element.
    pub(crate) fn whole((line, column): (usize, usize), rule: &'static str, problem: &str) -> Self {
        Self { line, column, element: String::new(), rule, problem: one_line(problem, EXPLAINED) }
    }

    /// The line, from 1, of the start tag or the attribute at fault.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The column, in characters from 1.
    pub fn column(&self) -> usize {
        self.column
    }

    /// The element's name as written, cut short if it is very long. It is empty if the body is not XML.
    pub fn element(&self) -> &str {
        &self.element
    }

    /// The name that XML Schema gives the broken rule, such as `cvc-enumeration-valid`; or `well-formed` for a body
    /// that is not XML, or `limit` for one that would cost too much to check.
    pub fn rule(&self) -> &str {
        self.rule
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)?;
        if !self.element.is_empty() {
            write!(f, ", element <{}>", self.element)?;
        }
        write!(f, ": {} ({})", self.problem, self.rule)
    }
}

/// A user's name or value, fit to be quoted.
pub(crate) fn brief(text: &str) -> String {
    one_line(text, QUOTED)
}

/// Escapes what could break a line or steer a terminal. A long text loses its middle, since an explanation that quotes
/// a long value has its point at the end.
fn one_line(text: &str, most: usize) -> String {
    let mut line = String::new();
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    if line.len() <= most {
        return line;
    }
    let (head, tail) = (line.floor_char_boundary(most / 2), line.ceil_char_boundary(line.len() - most / 2));
    format!("{}…{}", &line[..head], &line[tail..])
}
