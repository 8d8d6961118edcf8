//! Rewrites an XPath about a notification's Envelope, as 2004/08 has it, into one about the event alone.
//!
//! The event's document node stands for the Body, so the steps that lead down to the Body are dropped and the rest is
//! copied. On the way each path is followed, and refused if the two documents could give it different answers.
//! A path that begins with a name of the event's selects nothing in an Envelope, so it is taken to begin at the Body.

use std::collections::BTreeMap;

use super::frame::Frame;
use super::step::Step;
use super::tokens::{self, Cursor, is_name, is_number};

const NODE_TYPES: [&str; 4] = ["node", "text", "comment", "processing-instruction"];
/// Without an argument, these and the next are about the context node.
const NAMING_FUNCTIONS: [&str; 3] = ["name", "local-name", "namespace-uri"];
const READING_FUNCTIONS: [&str; 4] = ["string", "string-length", "normalize-space", "number"];

/// The expression must compile, which also bounds its nesting. The error has the cause and the remedy.
pub(super) fn onto_event(text: &str, prefixes: &BTreeMap<String, String>, frame: &Frame<'_>) -> Result<String, String> {
    let tokens = tokens::split(text);
    let prefixes = prefixes.iter().map(|(prefix, uri)| (&**prefix, &**uri)).collect();
    let mut rewriter = Rewriter { cursor: Cursor::new(&tokens), prefixes, frame, output: String::new() };
    rewriter.declarations();
    rewriter.expression(Place::Start).map(|_| rewriter.output).map_err(|part| {
        format!(
            "`{:.200}` may depend on more of the notification than its event, and only that can be filtered on; begin \
             at s:Body/ (with s for the Subscribe's version of SOAP) or name the event's element, and to filter on \
             wsa:Action use the Action dialect",
            part.trim_ascii()
        )
    })
}

/// Where the nodes that a path has reached lie. The greater is the deeper.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Document,
    /// The Envelope, as the context of the whole filter.
    Start,
    Envelope,
    /// At least so many levels below the Body.
    Below(u32),
}

const BODY: Place = Place::Below(0);
const EVENT: Place = Place::Below(1);
/// That of a value, which has no nodes.
const NOWHERE: Place = Place::Below(u32::MAX);

/// The error is the part of the expression that cannot be rewritten.
type Rewritten = Result<Place, String>;

struct Rewriter<'a> {
    cursor: Cursor<'a>,
    prefixes: BTreeMap<&'a str, &'a str>,
    frame: &'a Frame<'a>,
    output: String,
}

impl<'a> Rewriter<'a> {
    fn copy(&mut self) {
        self.output.push_str(self.cursor.take());
    }

    /// `declare namespace p = "URI";` and `declare default element namespace "URI";`
    fn declarations(&mut self) {
        while self.cursor.peek(0) == "declare" && matches!(self.cursor.peek(1), "namespace" | "default") {
            let prefix = if self.cursor.peek(1) == "default" { "" } else { self.cursor.peek(2) };
            self.prefixes.insert(prefix, tokens::string(self.cursor.peek(4)).unwrap_or_default());
            (0..6).for_each(|_| self.copy());
        }
    }

    /// Operands and what is between them, up to a closing bracket. Returns the shallowest of their places.
    fn expression(&mut self, context: Place) -> Rewritten {
        let mut place = NOWHERE;
        while !matches!(self.cursor.peek(0), "" | ")" | "]") {
            while self.cursor.peek(0) == "-" {
                self.copy();
            }
            place = place.min(self.operand(context)?);
            if !matches!(self.cursor.peek(0), "" | ")" | "]") {
                self.copy();
            }
        }
        Ok(place)
    }

    fn bracketed(&mut self, context: Place) -> Rewritten {
        self.copy();
        let place = self.expression(context)?;
        self.copy();
        Ok(place)
    }

    fn predicates(&mut self, context: Place) -> Rewritten {
        while self.cursor.peek(0) == "[" {
            self.bracketed(context)?;
        }
        Ok(context)
    }

    fn operand(&mut self, context: Place) -> Rewritten {
        let (start, first, written) = (self.cursor, self.cursor.peek(0), self.output.len());
        let mut place = match first {
            _ if is_number(first) || tokens::string(first).is_some() => {
                self.copy();
                return Ok(NOWHERE);
            }
            "(" => self.bracketed(context).and_then(|place| self.predicates(place))?,
            "/" if !self.is_step(1) => {
                self.cursor.take();
                Place::Document
            }
            "/" | "//" => Place::Document,
            _ if self.cursor.peek(1) == "(" && !NODE_TYPES.contains(&first) => self.call(context)?,
            _ => self.step(context, "", start)?,
        };
        while let slash @ ("/" | "//") = self.cursor.peek(0) {
            self.cursor.take();
            place = self.step(place, slash, start)?;
        }
        if self.output.len() == written {
            self.output.push_str("(/)");
        }
        // Above the Body there is no telling a node's text, only that it is there.
        let begins_test = matches!(start.peek(-1), "" | ";" | "[" | "and" | "or")
            || matches!((start.peek(-2), start.peek(-1)), ("not" | "boolean", "("));
        match place {
            Place::Below(_) => Ok(place),
            _ if begins_test && matches!(self.cursor.peek(0), "" | "]" | ")" | "and" | "or") => Ok(NOWHERE),
            _ => Err(self.cursor.since(start)),
        }
    }

    fn is_step(&self, ahead: isize) -> bool {
        matches!(self.cursor.peek(ahead), "." | ".." | "@") || is_name(self.cursor.peek(ahead))
    }

    fn call(&mut self, context: Place) -> Rewritten {
        let (start, function, is_bare) = (self.cursor, self.cursor.peek(0), self.cursor.peek(2) == ")");
        self.copy();
        let arguments = self.bracketed(context)?;
        let subject = if is_bare { context } else { arguments };
        match function {
            _ if NAMING_FUNCTIONS.contains(&function) && subject < EVENT => Err(self.cursor.since(start)),
            _ if READING_FUNCTIONS.contains(&function) && subject < BODY => Err(self.cursor.since(start)),
            "id" => self.predicates(EVENT),
            _ => Ok(NOWHERE),
        }
    }

    /// One step and its predicates. `slash` is what came before it, and `path` where its path began.
    fn step(&mut self, from: Place, slash: &str, path: Cursor<'a>) -> Rewritten {
        let start = self.cursor;
        let step = Step::read(&mut self.cursor, &self.prefixes);
        let text = self.cursor.since(start);
        let to = match from {
            Place::Below(depth) => self.within_body(&step, depth),
            _ => match self.along_frame(&step, from, slash == "//") {
                Some(to) => return self.drop_step(&step, to, slash, start),
                None => self.enters_event(&step, from, slash).then_some(EVENT),
            },
        };
        let to = to.ok_or_else(|| self.cursor.since(path))?;
        self.output.extend([slash, &text]);
        self.predicates(to)
    }

    /// Leaves out a step to the Envelope or the Body, and puts its predicates to the document node.
    fn drop_step(&mut self, step: &Step<'a>, to: Place, slash: &str, start: Cursor<'a>) -> Rewritten {
        self.cursor = step.after_name.unwrap_or(self.cursor);
        if to == BODY && slash == "//" && step.name.namespace.is_none() {
            // The event may have a Body of its own.
            self.output.extend(["(/ | //", &self.cursor.since(start), ")"]);
        }
        if self.cursor.peek(0) == "[" {
            self.output.push_str("/self::node()");
        }
        self.predicates(to)
    }

    /// Where a step from above the Body leads, if that is to exactly one node and no further than the Body.
    fn along_frame(&self, step: &Step<'a>, from: Place, descends: bool) -> Option<Place> {
        let allows = |local| step.node_type.is_none() && self.frame.allows(step.name, local);
        let is_named = |local| allows(local) && step.name.local.is_some();
        match step.axis {
            "self" if step.node_type == Some("node") && !descends => Some(from),
            "child" if is_named("Body") && !descends && from != Place::Document => Some(BODY),
            // One that may also be the event's becomes a union, which can only begin a path.
            "child" if is_named("Body") && descends && (step.name.namespace.is_some() || self.is_bare_path()) => {
                Some(BODY)
            }
            "child" if from == Place::Document && is_named("Envelope") => Some(Place::Envelope),
            // By itself `/*` is more likely meant as the event.
            "child" if from == Place::Document && !descends && allows("Envelope") && self.is_body_next() => {
                Some(Place::Envelope)
            }
            _ => None,
        }
    }

    /// Whether nothing has been written yet of the path that is being read.
    fn is_bare_path(&self) -> bool {
        !self.output.trim_ascii_end().ends_with(']')
    }

    fn is_body_next(&self) -> bool {
        let mut ahead = self.cursor;
        ahead.eat(&["/"]) && Step::read(&mut ahead, &self.prefixes).name.local == Some("Body")
    }

    /// Whether a step from above the Body can select only what is in the event.
    fn enters_event(&self, step: &Step<'a>, from: Place, slash: &str) -> bool {
        let is_own = step.node_type.is_none() && !self.frame.includes(step.name);
        let is_first = from == Place::Document || (from == Place::Start && slash.is_empty());
        match (step.axis, slash) {
            ("child", "//") => is_own || step.needs_attribute,
            ("attribute", "//") => step.name.local.is_some(),
            ("child", _) => is_first && step.node_type.is_none() && !Frame::is_soap(step.name),
            ("descendant" | "descendant-or-self", _) => is_own,
            _ => false,
        }
    }

    /// Where a step from so far below the Body leads, unless that may be outside the event.
    fn within_body(&self, step: &Step<'a>, depth: u32) -> Option<Place> {
        // A document node is a `node()` as the Body is, but no element.
        let is_node = step.node_type == Some("node");
        let is_own = step.node_type.is_none() && !self.frame.includes(step.name);
        let below = match step.axis {
            "child" | "attribute" | "descendant" => depth.saturating_add(1),
            "self" | "descendant-or-self" if depth > 0 || is_node => depth,
            "following-sibling" => depth.max(1),
            "preceding-sibling" if depth > 0 => depth,
            "following" => 1,
            "parent" if depth > 1 || (depth == 1 && is_node) => depth - 1,
            "namespace" => return None,
            _ if is_own => 1,
            _ => return None,
        };
        Some(Place::Below(below))
    }
}
