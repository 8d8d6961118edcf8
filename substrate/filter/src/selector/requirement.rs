//! What a selector cannot be true without, in terms that the index can file.

use tidings_wire::Value;

use super::evaluate::{Number, number};
use super::like::Like;
use super::properties::{Field, TYPE};
use super::tree::{Comparison, Expression, Kind, Test};

/// A condition on headers that every match meets. A variant's first field is the header's name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Requirement<'a> {
    /// Every message meets it.
    Nothing,
    /// Two or more, none of them `Nothing`.
    All(Vec<Self>),
    /// Two or more, none of them `Nothing`.
    Any(Vec<Self>),
    Present(&'a str),
    /// A string or untyped text that equals this.
    Text(&'a str, &'a str),
    /// [`number_of`] the value lies within these inclusive bounds, which may be infinite but are never NaN or -0.
    Range(&'a str, f64, f64),
    /// A string or untyped text that starts with this, which is not empty.
    Prefix(&'a str, &'a str),
    /// A string or untyped text that holds this, which is not empty.
    Contains(&'a str, &'a str),
}

/// The number that [`Requirement::Range`] tests; never NaN or -0.
pub(crate) fn number_of(value: Value<'_>) -> Option<f64> {
    number(value).map(Number::as_float).filter(|number| !number.is_nan()).map(|number| number + 0.0)
}

impl<'a> Requirement<'a> {
    /// What must hold for the condition to come out as `wanted`, rather than as the opposite or unknown.
    pub(super) fn of(condition: &'a Expression, wanted: bool) -> Self {
        match &condition.kind {
            Kind::Not(operand) => Self::of(operand, !wanted),
            Kind::Junction { all, operands } => {
                let parts = operands.iter().map(|operand| Self::of(operand, wanted));
                if *all == wanted { Self::all(parts) } else { Self::any(parts) }
            }
            Kind::Compare(comparison, sides) => {
                let [left, right] = &**sides;
                let exact = || {
                    Self::compared(left, *comparison, right, false)
                        .or_else(|| Self::compared(right, *comparison, left, true))
                };
                wanted.then(exact).flatten().unwrap_or_else(|| Self::all([Self::known(left), Self::known(right)]))
            }
            Kind::Test { subject, test, negated } => match (header_name(subject), &**test) {
                (_, Test::Null) if wanted != *negated => Self::Nothing,
                (Some(name), _) if wanted && !negated => Self::under(name, |name| Self::tested(name, test)),
                _ => Self::known(subject),
            },
            _ => Self::known(condition),
        }
    }

    /// What must hold for the expression not to be NULL.
    fn known(expression: &'a Expression) -> Self {
        match &expression.kind {
            Kind::Header(_) => header_name(expression).map_or(Self::Nothing, |name| Self::under(name, Self::Present)),
            Kind::Arithmetic(first, steps) => {
                Self::all([&**first].into_iter().chain(steps.iter().map(|(_, operand)| operand)).map(Self::known))
            }
            _ => Self::Nothing,
        }
    }

    /// Bounds stay inclusive, since unequal integers may be one float. `swapped` says that the literal came first.
    fn compared(
        header: &'a Expression,
        comparison: Comparison,
        literal: &'a Expression,
        swapped: bool,
    ) -> Option<Self> {
        let name = header_name(header)?;
        if let (Comparison::Equal, Kind::Text(text)) = (comparison, &literal.kind) {
            return Some(Self::under(name, |name| Self::Text(name, text)));
        }
        let bound = bound(literal)?;
        let (low, high) = match comparison {
            Comparison::Equal => (bound, bound),
            Comparison::Unequal => return None,
            _ if matches!(comparison, Comparison::Less | Comparison::AtMost) != swapped => (f64::NEG_INFINITY, bound),
            _ => (bound, f64::INFINITY),
        };
        Some(Self::under(name, |name| Self::Range(name, low, high)))
    }

    /// The same of each header that the name can stand for.
    fn under(name: &'a str, of: impl Fn(&'a str) -> Self) -> Self {
        if Field::named(name).is_some() { Self::any([name, TYPE].map(of)) } else { of(name) }
    }

    fn tested(name: &'a str, test: &'a Test) -> Self {
        match test {
            Test::Null => Self::Nothing,
            Test::Between(bounds) => {
                let low = bound(&bounds[0]).unwrap_or(f64::NEG_INFINITY);
                // Nothing lies between reversed bounds, so any range will do for them.
                Self::Range(name, low, bound(&bounds[1]).unwrap_or(f64::INFINITY).max(low))
            }
            Test::In(members) => Self::any(members.iter().map(|member| Self::Text(name, member))),
            Test::Like(pattern) => Self::like(name, pattern),
        }
    }

    fn like(name: &'a str, pattern: &'a Like) -> Self {
        match (pattern.exact(), pattern.prefix(), pattern.longest_literal()) {
            (Some(text), ..) => Self::Text(name, text),
            (_, _, "") => Self::Present(name),
            (_, prefix, longest) if prefix.len() == longest.len() => Self::Prefix(name, prefix),
            (_, _, longest) => Self::Contains(name, longest),
        }
    }

    fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| *part != Self::Nothing).collect();
        if parts.len() > 1 { Self::All(parts) } else { parts.pop().unwrap_or(Self::Nothing) }
    }

    fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Option<Vec<_>> = parts.into_iter().map(|part| (part != Self::Nothing).then_some(part)).collect();
        let mut parts = parts.unwrap_or_default();
        if parts.len() > 1 { Self::Any(parts) } else { parts.pop().unwrap_or(Self::Nothing) }
    }
}

/// The index sees only headers, so the name of a record's field is none. `JMSType` is always a header.
fn header_name(expression: &Expression) -> Option<&str> {
    match &expression.kind {
        Kind::Header(name) if matches!(Field::named(name), None | Some(Field::Type)) => Some(name),
        _ => None,
    }
}

fn bound(literal: &Expression) -> Option<f64> {
    match literal.kind {
        Kind::Integer(integer) => number_of(Value::Integer(integer)),
        Kind::Float(float) => number_of(Value::Float(float)),
        _ => None,
    }
}
