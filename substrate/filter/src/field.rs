//! A value picked out of a message by an XPath: a group's key, or a column of the archive.

use std::collections::BTreeMap;

use tidings_wire::{Filters, Limits};

use crate::filter::{MAX_NESTING, MAX_SIZE};
use crate::fuel::{Fuel, OutOfFuel};
use crate::xpath::{Namespaces, Program};
use crate::{FilterError, Subject, Verdict};

/// An XPath that is evaluated for its value, where a [`Filter`](crate::Filter)'s is evaluated for its truth.
///
/// ```
/// use tidings_filter::{Content, Field, Subject};
/// use tidings_wire::{Headers, Limits};
///
/// let limits = Limits::default();
/// let customer = Field::compile("/order/@customer", &Default::default(), &limits)?;
///
/// let mut content = Content::default();
/// let mut subject = Subject::new("orders", Headers::default(), b"<order customer='Ada'/>", &mut content, &limits);
/// assert_eq!(customer.value(&mut subject, 10_000), Ok(Some("Ada".into())));
/// # Ok::<(), tidings_filter::FilterError>(())
/// ```
#[derive(Debug)]
pub struct Field(pub(crate) Program);

impl Field {
    /// Compiles an expression in the language of XPath filters. `namespaces` maps prefixes to URIs.
    pub fn compile(
        expression: &str,
        namespaces: &BTreeMap<String, String>,
        limits: &Limits,
    ) -> Result<Self, FilterError> {
        let mut beside = Filters::new();
        beside.namespaces.clone_from(namespaces);
        Self::compile_beside(expression, &beside, limits)
    }

    /// Compiles an expression whose names mean what they mean in the XPaths of `filters`.
    pub fn compile_beside(expression: &str, filters: &Filters, limits: &Limits) -> Result<Self, FilterError> {
        let namespaces = &filters.namespaces;
        let size = expression.len() + namespaces.iter().map(|(prefix, uri)| prefix.len() + uri.len()).sum::<usize>();
        let limit = limits.filter_size.min(MAX_SIZE);
        if size > limit {
            let message = format!(
                "with its namespaces it has {size} bytes, past the limit of {limit}; shorten it (the setting is \
                 limits.filter_size)"
            );
            return Err(FilterError::new("XPath", None, message));
        }
        let namespaces = Namespaces::of(filters).map_err(|fault| FilterError::new("namespace", None, fault.message))?;
        let program = Program::compile(expression, &namespaces, limits.filter_nesting.min(MAX_NESTING));
        program.map(Self).map_err(|fault| FilterError::new("XPath", fault.column, fault.message))
    }

    /// What XPath's `string()` makes of the expression, or `None` if it selects no node, or the body is opaque or
    /// not XML.
    ///
    /// The error is [`Verdict::OutOfFuel`] or [`Verdict::OverLimit`].
    pub fn value(&self, subject: &mut Subject<'_>, fuel: u64) -> Result<Option<String>, Verdict> {
        if subject.is_opaque {
            return Ok(None);
        }
        match subject.document() {
            Ok(document) => self.0.string_value(document, Fuel(fuel)).map_err(|OutOfFuel| Verdict::OutOfFuel),
            Err(error) if error.is_limit() => Err(Verdict::OverLimit),
            Err(_) => Ok(None),
        }
    }
}
