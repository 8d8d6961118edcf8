//! A subscription's pattern and conditions, compiled.

use std::hash::{Hash, Hasher};

use tidings_wire::{Filters, Limits, Pattern};

use crate::condition::Condition;
use crate::error::{Excerpt, Fault};
use crate::fuel::{Fuel, FuelSupply};
use crate::need::Need;
use crate::regex::{Allowance, Regex};
use crate::selector::Selector;
use crate::xpath::{Namespaces, Program};
use crate::{FilterError, Subject, Verdict};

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
    /// Compiles the filters, or says what is wrong with the first that is faulty.
    pub fn compile(pattern: Pattern, filters: &Filters, limits: &Limits) -> Result<Self, FilterError> {
        check_size(filters, limits)?;
        let namespaces = Namespaces::of(filters).map_err(|fault| FilterError::new("namespace", None, fault.message))?;
        let nesting = limits.filter_nesting.min(MAX_NESTING);
        let mut allowance = Allowance::new(limits.filter_size, filters.regex.len() + filters.path_regex.len());
        let mut regex = |text: &str| Regex::compile(text, nesting, &mut allowance).map(Box::new);

        let tags = filters.tags.iter();
        let mut all: Vec<_> =
            tags.map(|(name, value)| Condition::Tag { name: name[..].into(), value: value[..].into() }).collect();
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
        self.conditions().iter().fold(filters, |filters, condition| match condition {
            Condition::Tag { name, value } => filters.tag(&**name, &**value),
            Condition::Selector { source, .. } => filters.selector(&**source),
            Condition::PathRegex(regex) => filters.path_regex(regex.source()),
            Condition::BodyRegex(regex) => filters.regex(regex.source()),
            Condition::XPath(program) => filters.xpath(program.source()),
        })
    }

    /// Whether there is an XPath.
    pub fn reads_xml(&self) -> bool {
        matches!(self.conditions().last(), Some(Condition::XPath(_)))
    }

    /// Whether there is an XPath or a body regex.
    pub fn reads_body(&self) -> bool {
        matches!(self.conditions().last(), Some(Condition::XPath(_) | Condition::BodyRegex(_)))
    }

    /// False if an [`Index`](crate::Index) must evaluate the conditions for every message that the pattern covers.
    pub fn is_indexed(&self) -> bool {
        self.conditions().is_empty() || self.need() != Need::Nothing
    }

    /// Evaluates the pattern and the conditions, cheapest first, within `fuel`.
    pub fn evaluate(&self, subject: &mut Subject<'_>, mut fuel: u64) -> Verdict {
        if self.pattern.matches(subject.path) { self.evaluate_conditions(subject, &mut fuel) } else { Verdict::NoMatch }
    }

    /// `None` if the message matches. Otherwise one line, for people, on which condition failed and what the message
    /// has instead. The work is bounded by `limits.filter_fuel`.
    pub fn explain(&self, subject: &mut Subject<'_>) -> Option<String> {
        if !self.pattern.matches(subject.path) {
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

    pub(crate) fn need(&self) -> Need<'_> {
        Need::all(self.conditions().iter().map(Condition::need))
    }

    pub(crate) fn xpaths(&self) -> impl Iterator<Item = &Program> {
        self.conditions().iter().filter_map(|condition| match condition {
            Condition::XPath(program) => Some(program),
            _ => None,
        })
    }

    /// The bytes of the conditions' text.
    pub(crate) fn size(&self) -> usize {
        self.written().map(|(_, text, more)| text.len() + more.len()).sum()
    }

    fn written(&self) -> impl Iterator<Item = (&'static str, &str, &str)> {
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
