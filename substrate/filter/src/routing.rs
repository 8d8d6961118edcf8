//! The values by which brokers route messages that they cannot read.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use tidings_wire::Limits;

use crate::error::Excerpt;
use crate::fuel::Fuel;
use crate::xpath::{Lineage, Program, parse_number};
use crate::{Field, Filter, FilterError, Subject};

/// A sealed topic's routing fields. A publisher tags a message with its [`values`](Self::values); a subscriber asks for
/// its filter's [`needs`](Self::needs). If the filter matches the message, the two have a value in common.
///
/// ```
/// use tidings_filter::{Content, Filter, Routing, RoutingValue, Subject};
/// use tidings_wire::{Filters, Headers, Limits};
///
/// let limits = Limits::default();
/// let routing = Routing::compile(&["//payee".into()], &Default::default(), &limits)?;
///
/// let (mut content, mut values) = (Content::default(), Vec::new());
/// let body = b"<payment><payee>Ada</payee></payment>";
/// let mut subject = Subject::new("payments", Headers::default(), body, &mut content, &limits);
/// routing.values(&mut subject, |field, value| value.encode(field, &mut values))?;
///
/// let filter = Filter::compile("payments".parse()?, &Filters::new().xpath("/payment[payee = 'Ada']"), &limits)?;
/// assert_eq!(routing.needs(&filter), Some(vec![(0, RoutingValue::Text("Ada"))]));
/// assert_eq!(values, b"\0TAda");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Routing {
    fields: Vec<Program>,
}

/// What a node is compared with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoutingValue<'a> {
    /// Its string value.
    Text(&'a str),
    /// That as an XPath number. [`Routing`] never gives NaN or negative zero.
    Number(f64),
}

/// A message whose routing values are not all known, and which must therefore pass to every subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message has too many routing values, or passes a limit; it must go to every subscriber")]
#[non_exhaustive]
pub struct Unroutable;

impl Routing {
    /// The most fields of one topic.
    pub const MAX_FIELDS: usize = 32;
    /// The most values of one message, and of one filter.
    pub const MAX_VALUES: usize = 256;

    /// Compiles the fields, which must be plain location paths. `namespaces` maps prefixes to URIs.
    pub fn compile(
        route_on: &[String],
        namespaces: &BTreeMap<String, String>,
        limits: &Limits,
    ) -> Result<Self, FilterError> {
        if route_on.len() > Self::MAX_FIELDS {
            let (count, limit) = (route_on.len(), Self::MAX_FIELDS);
            let message = format!("{count} fields pass the limit of {limit}; keep those that subscribers ask for most");
            return Err(FilterError::new("routing fields", None, message));
        }
        let compile = |text: &String| {
            let which = format!("routing field `{}`", Excerpt(text));
            let Field(program) = Field::compile(text, namespaces, limits).map_err(|error| error.of(&which))?;
            match program.lineage() {
                Ok(_) => Ok(program),
                Err(cause) => {
                    let remedy = "give a plain path to the value, such as `/order/customer`, `//item/@sku` or \
                                  `//*:payee/text()`";
                    Err(FilterError::new(which, None, format!("{cause}; {remedy}")))
                }
            }
        };
        Ok(Self { fields: route_on.iter().map(compile).collect::<Result<_, _>>()? })
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Visits, with the field's number from 0, the string value of each node that a field selects, and its number if it
    /// is one. A value may come more than once. A body that is not XML has none.
    ///
    /// After an error, what was visited is incomplete and must be discarded: there were more than
    /// [`MAX_VALUES`](Self::MAX_VALUES), `limits.filter_fuel` ran out, or the body passes a limit or is opaque.
    pub fn values(
        &self,
        subject: &mut Subject<'_>,
        mut visit: impl FnMut(usize, RoutingValue<'_>),
    ) -> Result<(), Unroutable> {
        if self.is_empty() {
            return Ok(());
        } else if subject.is_opaque {
            return Err(Unroutable);
        }
        let (mut fuel, mut count) = (Fuel(subject.limits.filter_fuel), 0);
        let document = match subject.document() {
            Ok(document) => document,
            Err(error) if error.is_limit() => return Err(Unroutable),
            Err(_) => return Ok(()),
        };
        for (field, program) in self.fields.iter().enumerate() {
            let is_overfull = program.any_value(document, &mut fuel, |text| {
                let values = [Some(RoutingValue::Text(text)), RoutingValue::number(parse_number(text))];
                count += values.iter().flatten().count();
                if count <= Self::MAX_VALUES {
                    values.into_iter().flatten().for_each(|value| visit(field, value));
                }
                count > Self::MAX_VALUES
            });
            if is_overfull != Ok(false) {
                return Err(Unroutable);
            }
        }
        Ok(())
    }

    /// Fields and values of which every message that `filter` matches has at least one: from 1 to
    /// [`MAX_VALUES`](Self::MAX_VALUES), in order and once each. `None` if the filter needs every message.
    ///
    /// Of conditions that must all hold, the one with the fewest values counts, and then the one on the earliest field.
    pub fn needs<'f>(&self, filter: &'f Filter) -> Option<Vec<(usize, RoutingValue<'f>)>> {
        let fields: Vec<Lineage<'_>> = self.fields.iter().map(|field| field.lineage().ok()).collect::<Option<_>>()?;
        let mut values = Wanted::all(filter.xpaths().map(|program| program.wanted(&fields))).0?;
        values.sort_unstable_by(|(field, value), (other, rival)| field.cmp(other).then_with(|| value.order(rival)));
        values.dedup();
        (values.len() <= Self::MAX_VALUES).then_some(values)
    }
}

impl RoutingValue<'_> {
    /// Appends the bytes that stand for this value of this field, and for no other: the field's number in one byte, then
    /// `T` and the text in UTF-8, or `N` and the number as a little-endian IEEE 754 double.
    pub fn encode(&self, field: usize, out: &mut Vec<u8>) {
        const _: () = assert!(Routing::MAX_FIELDS <= 256);
        out.push(field as u8);
        match self {
            Self::Text(text) => out.extend(b"T".iter().chain(text.as_bytes())),
            Self::Number(number) => out.extend(b"N".iter().chain(&number.to_le_bytes())),
        }
    }

    /// NaN equals nothing, so it is no value.
    pub(crate) fn number(number: f64) -> Option<Self> {
        // Adding zero turns negative zero positive.
        (!number.is_nan()).then_some(Self::Number(number + 0.0))
    }

    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(one), Self::Text(other)) => one.cmp(other),
            (Self::Number(one), Self::Number(other)) => one.total_cmp(other),
            (Self::Text(_), Self::Number(_)) => Ordering::Less,
            (Self::Number(_), Self::Text(_)) => Ordering::Greater,
        }
    }
}

/// Fields and values of which a document must have one; `None` if no such thing is known.
#[derive(Default)]
pub(crate) struct Wanted<'a>(Option<Vec<(usize, RoutingValue<'a>)>>);

impl<'a> Wanted<'a> {
    pub(crate) const UNKNOWN: Self = Self(None);

    pub(crate) fn one(field: usize, value: RoutingValue<'a>) -> Self {
        Self(Some(vec![(field, value)]))
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    pub(crate) fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let known = parts.into_iter().filter_map(|part| part.0);
        Self(known.min_by_key(|values| (values.len(), values.first().map(|&(field, _)| field))))
    }

    pub(crate) fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().try_fold(Vec::new(), |mut values, part| {
            values.extend(part.0?);
            Some(values)
        }))
    }
}
