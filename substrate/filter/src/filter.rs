//! A subscription's pattern and conditions, compiled.

use std::hash::{Hash, Hasher};

use tidings_wire::{Filters, Limits, Pattern, Record};

use crate::condition::{Condition, NOT_GRANTED, Written};
use crate::confines::Confines;
use crate::error::{Excerpt, Fault};
use crate::fuel::{Fuel, FuelSupply};
use crate::need::Need;
use crate::regex::{Allowance, Regex};
use crate::selector::Selector;
use crate::sieve::Sieve;
use crate::xpath::{Namespaces, Program};
use crate::{FilterError, Routing, Subject, Verdict};

/// Whatever `limits.filter_nesting` says, deeper brackets could overflow a thread's stack.
pub(crate) const MAX_NESTING: usize = 96;
/// Whatever `limits.filter_size` says, offsets into a filter's text have 32 bits.
pub(crate) const MAX_SIZE: usize = 1 << 30;

/// A path pattern and all the filters of one subscription, compiled. Filters that were written alike are equal.
///
/// ```
/// use tidings_filter::{Content, Filter, Subject, Verdict};
/// use tidings_wire::{Filters, Headers, Limits};
///
/// let limits = Limits::default();
/// let filter = Filter::compile("orders/**".parse()?, &Filters::new().xpath("/order[total > 100]"), &limits)?;
///
/// let mut content = Content::default();
/// let body = b"<order><total>75</total></order>";
/// let mut subject = Subject::new("orders/uk", Headers::default(), body, &mut content, &limits);
/// assert_eq!(filter.evaluate(&mut subject, 10_000), Verdict::NoMatch);
/// assert!(filter.explain(&mut subject).unwrap().ends_with("`total` is \"75\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Filter {
    pattern: Pattern,
    conditions: Conditions,
    namespaces: Option<Box<Namespaces>>,
}

/// Most subscriptions have one condition, which then costs no allocation and no cache miss of its own.
#[derive(Debug)]
enum Conditions {
    One(Condition),
    Several(Box<[Condition]>),
}

impl Filter {
    /// The most keys for which one subscription may give routing tokens.
    pub const MAX_BLIND_KEYS: usize = 256;
    /// The most routing tokens of one subscription.
    pub const MAX_BLIND_TOKENS: usize = Self::MAX_BLIND_KEYS * Routing::MAX_VALUES;

    /// Compiles the filters, or says what is wrong with the first that is faulty.
    pub fn compile(pattern: Pattern, filters: &Filters, limits: &Limits) -> Result<Self, FilterError> {
        check_size(filters, limits)?;
        let namespaces = Namespaces::of(filters).map_err(|fault| FilterError::new("namespace", None, fault.message))?;
        let nesting = limits.filter_nesting.min(MAX_NESTING);
        let mut allowance = Allowance::new(limits.filter_size, filters.regex.len() + filters.path_regex.len());
        let mut regex = |text: &str| Regex::compile(text, nesting, &mut allowance).map(Box::new);

        let mut all = Vec::new();
        if let Some(scope) = &filters.scope {
            all.push(Condition::Scope(Box::new(Confines::compile(scope, &pattern)?)));
        }
        if let Some(blind) = &filters.blind {
            all.push(Condition::Blind(Box::new(Sieve::compile(blind, limits)?)));
        }
        let tags = filters.tags.iter();
        all.extend(tags.map(|(name, value)| Condition::Tag { name: name[..].into(), value: value[..].into() }));
        compile_each("selector", &filters.selector, &mut all, |text| match Selector::compile(text, limits) {
            Ok(selector) => Ok(Condition::Selector { source: text.into(), selector: Box::new(selector) }),
            Err(error) => Err(Fault { column: Some(error.column), message: error.message }),
        })?;
        compile_each("path regex", &filters.path_regex, &mut all, |text| regex(text).map(Condition::PathRegex))?;
        compile_each("regex", &filters.regex, &mut all, |text| regex(text).map(Condition::BodyRegex))?;
        compile_each("XPath", &filters.xpath, &mut all, |text| {
            Program::compile(text, &namespaces, nesting).map(Condition::XPath)
        })?;
        Ok(Self {
            pattern,
            conditions: if all.len() == 1 { Conditions::One(all.remove(0)) } else { Conditions::Several(all.into()) },
            namespaces: (namespaces != *Namespaces::NONE).then(|| Box::new(namespaces)),
        })
    }

    /// The paths that the subscription covers.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The filters as they were written.
    pub fn filters(&self) -> Filters {
        let mut filters = Filters::new();
        filters.namespaces = self.namespaces().bindings.iter().cloned().collect();
        filters.any_namespace = self.namespaces().any;
        self.conditions().iter().fold(filters, |mut filters, condition| match condition {
            Condition::Scope(confines) => {
                filters.scope = Some(Box::new(confines.written()));
                filters
            }
            Condition::Blind(sieve) => {
                filters.blind = Some(Box::new(sieve.written().clone()));
                filters
            }
            Condition::Tag { name, value } => filters.tag(&**name, &**value),
            Condition::Selector { source, .. } => filters.selector(&**source),
            Condition::PathRegex(regex) => filters.path_regex(regex.source()),
            Condition::BodyRegex(regex) => filters.regex(regex.source()),
            Condition::XPath(program) => filters.xpath(program.source()),
        })
    }

    /// Whether the pattern and the scope can select something in this topic.
    pub fn reaches(&self, topic: &str) -> bool {
        self.pattern.reaches(topic) && self.confines().is_none_or(|confines| confines.reach(topic, &self.pattern))
    }

    /// Whether the pattern and the scope select the record, whatever the other conditions say.
    pub fn admits(&self, record: &Record<'_>) -> bool {
        self.pattern.matches(record.path())
            && self.confines().is_none_or(|confines| confines.admit(record.path(), record.headers()))
    }

    /// Whether there is an XPath.
    pub fn reads_xml(&self) -> bool {
        matches!(self.conditions().last(), Some(Condition::XPath(_)))
    }

    /// Whether there is an XPath or a body regex.
    pub fn reads_body(&self) -> bool {
        self.conditions().last().is_some_and(Condition::reads_body)
    }

    /// False if an [`Index`](crate::Index) must evaluate the conditions for every message that the pattern covers.
    pub fn is_indexed(&self) -> bool {
        matches!(self.conditions().last(), None | Some(Condition::Scope(_) | Condition::Blind(_)))
            || self.sieve().is_some()
            || self.need(true) != Need::Nothing
    }

    /// Evaluates the pattern and the conditions, cheapest first, within `fuel`.
    pub fn evaluate(&self, subject: &mut Subject<'_>, mut fuel: u64) -> Verdict {
        if self.pattern.matches(subject.path) { self.evaluate_conditions(subject, &mut fuel) } else { Verdict::NoMatch }
    }

    /// `None` if the message matches. Otherwise one line, for people, on which condition failed and what the message
    /// has instead; of a message outside the scope, only that it is. The work is bounded by `limits.filter_fuel`.
    pub fn explain(&self, subject: &mut Subject<'_>) -> Option<String> {
        if !self.pattern.matches(subject.path) {
            if self.confines().is_some_and(|confines| !confines.admit_any(subject.path, subject.headers)) {
                return Some(NOT_GRANTED.to_owned());
            }
            let (path, pattern) = (Excerpt(subject.path), Excerpt(self.pattern.as_str()));
            return Some(format!("the path `{path}` does not match the pattern `{pattern}`"));
        }
        let (condition, verdict) = self.first_failure(subject, &mut Fuel(subject.limits.filter_fuel))?;
        Some(condition.explain(verdict, self.namespaces(), subject))
    }

    #[inline]
    pub(crate) fn evaluate_conditions(&self, subject: &mut Subject<'_>, supply: &mut impl FuelSupply) -> Verdict {
        let granted = supply.grant();
        let mut fuel = Fuel(granted);
        let verdict = self.first_failure(subject, &mut fuel).map_or(Verdict::Match, |(_, verdict)| verdict);
        supply.charge(if verdict == Verdict::OutOfFuel { granted } else { granted - fuel.0 }, verdict);
        verdict
    }

    #[inline]
    fn first_failure(&self, subject: &mut Subject<'_>, fuel: &mut Fuel) -> Option<(&Condition, Verdict)> {
        for condition in self.conditions() {
            match condition.evaluate(subject, fuel) {
                Verdict::Match => {}
                verdict => return Some((condition, verdict)),
            }
        }
        None
    }

    /// What a message must have to match, if its body can be read or if it cannot.
    pub(crate) fn need(&self, with_body: bool) -> Need<'_> {
        let applied = self.conditions().iter().filter(|condition| with_body || !condition.reads_body());
        Need::all(applied.map(Condition::need))
    }

    /// The pattern, narrowed to where the scope allows anything.
    pub(crate) fn span(&self) -> &Pattern {
        self.confines().map_or(&self.pattern, Confines::span)
    }

    /// The sieve, unless it knows no key and so passes everything.
    pub(crate) fn sieve(&self) -> Option<&Sieve> {
        self.conditions().iter().take(2).find_map(|condition| match condition {
            Condition::Blind(sieve) if !sieve.keys().is_empty() => Some(&**sieve),
            _ => None,
        })
    }

    fn confines(&self) -> Option<&Confines> {
        match self.conditions().first() {
            Some(Condition::Scope(confines)) => Some(confines),
            _ => None,
        }
    }

    pub(crate) fn xpaths(&self) -> impl Iterator<Item = &Program> {
        self.conditions().iter().filter_map(|condition| match condition {
            Condition::XPath(program) => Some(program),
            _ => None,
        })
    }

    /// The bytes of the conditions' text.
    pub(crate) fn size(&self) -> usize {
        let size = |written| if let Written::Text(_, text, more) = written { text.len() + more.len() } else { 0 };
        self.written().map(size).sum()
    }

    fn written(&self) -> impl Iterator<Item = Written<'_>> {
        self.conditions().iter().map(Condition::written)
    }

    #[inline]
    fn conditions(&self) -> &[Condition] {
        match &self.conditions {
            Conditions::One(condition) => std::slice::from_ref(condition),
            Conditions::Several(conditions) => conditions,
        }
    }

    fn namespaces(&self) -> &Namespaces {
        self.namespaces.as_deref().unwrap_or(Namespaces::NONE)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern && self.namespaces == other.namespaces && self.written().eq(other.written())
    }
}

impl Eq for Filter {}

impl Hash for Filter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.pattern, &self.namespaces).hash(state);
        self.written().for_each(|condition| condition.hash(state));
    }
}

fn check_size(filters: &Filters, limits: &Limits) -> Result<(), FilterError> {
    // Even an empty condition takes room.
    let texts = [&filters.xpath, &filters.regex, &filters.path_regex, &filters.selector].into_iter().flatten();
    let pairs = filters.tags.iter().map(|(name, value)| (name, value)).chain(&filters.namespaces);
    let sizes = texts.map(String::len).chain(pairs.map(|(name, value)| name.len() + value.len()));
    let (size, limit) = (sizes.map(|size| size.max(1)).sum::<usize>(), limits.filter_size.min(MAX_SIZE));
    if size > limit {
        let message = format!(
            "{size} bytes of filters pass the limit of {limit}; shorten them, or spread them over several \
             subscriptions (the setting is limits.filter_size)"
        );
        return Err(FilterError::new("filter", None, message));
    }
    Ok(())
}

fn compile_each(
    kind: &str,
    texts: &[String],
    conditions: &mut Vec<Condition>,
    mut compile: impl FnMut(&str) -> Result<Condition, Fault>,
) -> Result<(), FilterError> {
    for (at, text) in texts.iter().enumerate() {
        conditions.push(compile(text).map_err(|fault| {
            let which = if texts.len() == 1 { kind.to_owned() } else { format!("{kind} number {}", at + 1) };
            FilterError::new(which, fault.column, fault.message)
        })?);
    }
    Ok(())
}
