//! One condition of a subscription, in any of the filter languages.

use std::fmt::Write;

use tidings_wire::Value;

use crate::confines::Confines;
use crate::error::Excerpt;
use crate::fuel::{Fuel, Fueled, OutOfFuel};
use crate::need::{Need, Source, Test};
use crate::regex::Regex;
use crate::selector::Selector;
use crate::sieve::Sieve;
use crate::xpath::{self, Namespaces, Program};
use crate::{Subject, Verdict, XmlError};

/// All that may be said of a message that the subscriber has no right to see.
pub(crate) const NOT_GRANTED: &str = "the subscriber's grants do not cover the message";

/// The variants are in the order of their cost, which is the order of evaluation. The first two burn no fuel.
#[derive(Debug)]
pub(crate) enum Condition {
    Scope(Box<Confines>),
    Blind(Box<Sieve>),
    Tag { name: Box<str>, value: Box<str> },
    Selector { source: Box<str>, selector: Box<Selector> },
    PathRegex(Box<Regex>),
    BodyRegex(Box<Regex>),
    XPath(Program),
}

/// What equal conditions have in common.
#[derive(PartialEq, Hash)]
pub(crate) enum Written<'a> {
    /// The flag that gives such a condition, and its text.
    Text(&'static str, &'a str, &'a str),
    Scope(&'a Confines),
    Blind(&'a Sieve),
}

impl Condition {
    pub(crate) fn written(&self) -> Written<'_> {
        match self {
            Self::Scope(confines) => Written::Scope(confines),
            Self::Blind(sieve) => Written::Blind(sieve),
            Self::Tag { name, value } => Written::Text("tag", name, value),
            Self::Selector { source, .. } => Written::Text("where", source, ""),
            Self::PathRegex(regex) => Written::Text("path-regex", regex.source(), ""),
            Self::BodyRegex(regex) => Written::Text("regex", regex.source(), ""),
            Self::XPath(program) => Written::Text("xpath", program.source(), ""),
        }
    }

    pub(crate) fn reads_body(&self) -> bool {
        matches!(self, Self::BodyRegex(_) | Self::XPath(_))
    }

    pub(crate) fn need(&self) -> Need<'_> {
        match self {
            // The index has its own ways with these.
            Self::Scope(_) | Self::Blind(_) => Need::Nothing,
            Self::Tag { name, value } => Need::one(Source::Header(name), Test::Equal(value.as_bytes())),
            Self::Selector { selector, .. } => selector.requirement().into(),
            Self::PathRegex(regex) => regex.need(&Source::Path),
            Self::BodyRegex(regex) => regex.need(&Source::Body),
            Self::XPath(program) => program.need().affordable(),
        }
    }

    #[inline]
    pub(crate) fn evaluate(&self, subject: &mut Subject<'_>, fuel: &mut Fuel) -> Verdict {
        let holds = match self {
            Self::Scope(confines) => Ok(confines.admit(subject.path, subject.headers)),
            Self::Blind(sieve) => Ok(subject.seal.as_ref().is_none_or(|seal| sieve.passes(seal))),
            Self::Tag { name, value } => has_tag(subject, name, value, fuel),
            Self::Selector { selector, .. } => selector.evaluate(subject.properties(), &mut fuel.0).ok_or(OutOfFuel),
            Self::PathRegex(regex) => regex.is_match(subject.path.as_bytes(), fuel),
            Self::BodyRegex(_) | Self::XPath(_) if subject.is_opaque => Ok(true),
            Self::BodyRegex(regex) => match subject.text() {
                Ok(text) => regex.is_match(text, fuel),
                Err(error) => return unreadable(error),
            },
            Self::XPath(program) => match subject.document() {
                Ok(document) => program.holds(document, fuel),
                Err(error) => return unreadable(error),
            },
        };
        match holds {
            Ok(true) => Verdict::Match,
            Ok(false) => Verdict::NoMatch,
            Err(OutOfFuel) => Verdict::OutOfFuel,
        }
    }

    /// Says why the verdict was not a match.
    pub(crate) fn explain(&self, verdict: Verdict, namespaces: &Namespaces, subject: &mut Subject<'_>) -> String {
        let condition = match self {
            Self::Scope(_) => "the scope".to_owned(),
            Self::Blind(_) => "the sealed condition on the body".to_owned(),
            Self::Tag { name, value } => format!("tag `{}={}`", Excerpt(name), Excerpt(value)),
            Self::Selector { source, .. } => format!("selector `{}`", Excerpt(source)),
            Self::PathRegex(regex) => format!("path regex `{}`", Excerpt(regex.source())),
            Self::BodyRegex(regex) => format!("regex `{}`", Excerpt(regex.source())),
            Self::XPath(program) => format!("XPath `{}`", Excerpt(program.source())),
        };
        let fuel = subject.limits.filter_fuel;
        if verdict == Verdict::OutOfFuel {
            return format!(
                "{condition} was not evaluated: it takes more than {fuel} steps, or too much memory, on this message; \
                 simplify it, or raise limits.filter_fuel"
            );
        } else if let Some(manifest) = subject.manifest.filter(|_| verdict == Verdict::OverLimit) {
            return format!("{condition} was not evaluated: {}", manifest.why_unread(subject.limits));
        }
        let reason = match self {
            Self::Scope(_) => return NOT_GRANTED.to_owned(),
            Self::Blind(_) => Ok("the message has none of the routing values that it asks for".to_owned()),
            Self::Tag { name, value } => Ok(explain_tag(subject, name, value)),
            Self::Selector { selector, .. } => Ok(selector.explain(subject.properties())),
            Self::PathRegex(_) => Ok(format!("it is not found in the path `{}`", Excerpt(subject.path))),
            Self::BodyRegex(_) => {
                subject.text().map(|text| format!("it is not found in the body's {} bytes", text.len()))
            }
            Self::XPath(program) => subject.document().map(|tape| xpath::explain(program, namespaces, tape, fuel)),
        };
        match reason {
            Ok(reason) => format!("{condition} does not hold: {reason}"),
            Err(error) if error.is_limit() => {
                format!("{condition} was not evaluated: the body passes a limit: {error}")
            }
            Err(error) => format!("{condition} does not hold: the body is not well-formed XML: {error}"),
        }
    }
}

fn unreadable(error: &XmlError) -> Verdict {
    if error.is_limit() { Verdict::OverLimit } else { Verdict::NoMatch }
}

fn has_tag(subject: &Subject<'_>, name: &str, wanted: &str, fuel: &mut Fuel) -> Fueled<bool> {
    for (candidate, value) in subject.headers {
        let text = if let Value::Untyped(text) | Value::String(text) = value { text } else { "" };
        fuel.burn_bulk(candidate.len() + text.len())?;
        if candidate == name {
            return Ok(with_text(value, |text| text == wanted.as_bytes()));
        }
    }
    Ok(false)
}

/// Lends a header's value as the text that tags are compared with.
#[inline]
pub(crate) fn with_text<T>(value: Value<'_>, use_text: impl FnOnce(&[u8]) -> T) -> T {
    struct Digits(smallvec::SmallVec<[u8; 32]>);
    impl Write for Digits {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }
    if let Value::Untyped(text) | Value::String(text) = value {
        return use_text(text.as_bytes());
    }
    let mut digits = Digits(smallvec::SmallVec::new());
    // Writing to memory cannot fail.
    let _ = write!(digits, "{value}");
    use_text(&digits.0)
}

fn explain_tag(subject: &Subject<'_>, name: &str, wanted: &str) -> String {
    if let Some(value) = subject.headers.get(name) {
        let value = value.to_string();
        let remark = near_miss(&value, wanted).map(|how| format!(", which differs only in {how}")).unwrap_or_default();
        return format!("the header is \"{}\"{remark}", Excerpt(&value));
    }
    match subject.headers.map(|(other, _)| other).find(|other| other.eq_ignore_ascii_case(name)) {
        Some(other) => format!("there is no such header, but there is `{}`, and case counts", Excerpt(other)),
        None => "there is no such header".to_owned(),
    }
}

/// In what two texts differ, if it is something that people overlook.
pub(crate) fn near_miss(actual: &str, wanted: &str) -> Option<&'static str> {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase)
    }
    let solid = |c: &char| !c.is_whitespace();
    if actual == wanted {
        None
    } else if actual.chars().filter(solid).eq(wanted.chars().filter(solid)) {
        Some("white space")
    } else if folded(actual).eq(folded(wanted)) {
        Some("case")
    } else {
        folded(actual).filter(solid).eq(folded(wanted).filter(solid)).then_some("case and white space")
    }
}
