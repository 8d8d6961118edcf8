//! Says, for people, why a selector is not true of a message's headers.

use tidings_wire::Value;

use super::evaluate::{Evaluator, Fuel, OutOfFuel, boolean, number, text};
use super::properties::Properties;
use super::tree::{Expression, Kind, Test, Type};
use crate::xml::Brief;

/// An explanation names at most so many conditions, and so many headers for each.
const MOST: usize = 4;
/// Each level of nesting evaluates its conditions again, so explaining has a bound of its own.
const FUEL: u64 = 20_000_000;

pub(super) fn explain(source: &str, condition: &Expression, message: &Properties<'_>) -> String {
    let mut fuel = FUEL;
    let evaluator = Evaluator { message, fuel: Fuel(&mut fuel) };
    let mut explainer = Explainer { source, evaluator, reasons: Vec::new(), has_more: false };
    let outcome = explainer.condition(condition, true);
    let mut reasons = explainer.reasons;
    if outcome.is_err() {
        reasons.push("the selector is too costly to explain in full".into());
    } else if explainer.has_more {
        reasons.push("further conditions fail too".into());
    } else if reasons.is_empty() {
        reasons.push("the selector is true".into());
    }
    reasons.join("; ")
}

struct Explainer<'a, 'f> {
    source: &'a str,
    evaluator: Evaluator<'a, 'f>,
    reasons: Vec<String>,
    has_more: bool,
}

impl<'a> Explainer<'a, '_> {
    /// Says why the condition is not as `wanted`, and returns whether there was anything to say.
    fn condition(&mut self, condition: &'a Expression, wanted: bool) -> Result<bool, OutOfFuel> {
        let truth = self.evaluator.truth(condition)?;
        if truth == Some(wanted) {
            return Ok(false);
        }
        match &condition.kind {
            _ if self.reasons.len() == MOST => self.has_more = true,
            Kind::Not(operand) => return self.condition(operand, !wanted),
            Kind::Junction { all, operands } => {
                for operand in operands {
                    if self.condition(operand, wanted)? && (*all == wanted || self.has_more) {
                        break;
                    }
                }
            }
            _ => {
                let verdict = match truth {
                    Some(true) => "is true, but stands under NOT",
                    Some(false) => "is false",
                    None if wanted => "is unknown",
                    None => "is unknown, and so is its negation",
                };
                let mut facts = Vec::new();
                self.facts(condition, Some(Type::Boolean), &mut facts)?;
                let (written, colon) =
                    (Brief(condition.written(self.source)), if facts.is_empty() { "" } else { ": " });
                self.reasons.push(format!("`{written}` {verdict}{colon}{}", facts.join(", and ")));
            }
        }
        Ok(true)
    }

    /// Describes the headers in an expression whose value is used as the type `used`.
    fn facts(
        &mut self,
        expression: &'a Expression,
        used: Option<Type>,
        out: &mut Vec<String>,
    ) -> Result<(), OutOfFuel> {
        let operands: Vec<(&Expression, Option<Type>)> = match &expression.kind {
            _ if out.len() == MOST => return Ok(()),
            Kind::Header(name) => {
                let fact = match self.evaluator.header(name)? {
                    Some(value) => present(name, value, used),
                    None => self.absent(name, expression.written(self.source))?,
                };
                out.extend((!out.contains(&fact)).then_some(fact));
                return Ok(());
            }
            Kind::Arithmetic(first, steps) => {
                let all = [&**first].into_iter().chain(steps.iter().map(|(_, operand)| operand));
                all.map(|operand| (operand, Some(Type::Number))).collect()
            }
            Kind::Compare(comparison, sides) => {
                let used = if comparison.orders() { Some(Type::Number) } else { self.common_type(sides)? };
                sides.iter().map(|side| (side, used)).collect()
            }
            Kind::Test { subject, test, .. } => match &**test {
                Test::Null => vec![(subject, None)],
                Test::Between(bounds) => [subject, &bounds[0], &bounds[1]].map(|it| (it, Some(Type::Number))).into(),
                Test::In(_) | Test::Like(_) => vec![(subject, Some(Type::Text))],
            },
            Kind::Not(operand) => vec![(operand, Some(Type::Boolean))],
            Kind::Junction { operands, .. } => operands.iter().map(|operand| (operand, Some(Type::Boolean))).collect(),
            Kind::Boolean(_) | Kind::Integer(_) | Kind::Float(_) | Kind::Text(_) => return Ok(()),
        };
        operands.into_iter().try_for_each(|(operand, used)| self.facts(operand, used, out))
    }

    /// The type as which the writer of an equality meant both sides.
    fn common_type(&mut self, sides: &'a [Expression; 2]) -> Result<Option<Type>, OutOfFuel> {
        if let Some(known) = sides.iter().find_map(Expression::known_type) {
            return Ok(Some(known));
        }
        let values = [self.evaluator.value(&sides[0])?, self.evaluator.value(&sides[1])?];
        Ok(values.into_iter().find_map(|value| match value? {
            Value::Integer(_) | Value::Float(_) => Some(Type::Number),
            Value::Boolean(_) => Some(Type::Boolean),
            _ => None,
        }))
    }

    fn absent(&mut self, name: &str, written: &str) -> Result<String, OutOfFuel> {
        let mut hint =
            written.starts_with('"').then(|| " (double quotes name a header; a string takes single ones)".into());
        for (other, _) in self.evaluator.message.headers {
            self.evaluator.fuel.burn(2 + other.len() / 16)?;
            if other.eq_ignore_ascii_case(name) {
                hint = Some(format!(" (names are case-sensitive, and there is one called `{}`)", Brief(other)));
            } else if other.strip_prefix(name).is_some_and(|rest| rest.starts_with('-')) {
                hint = Some(format!(" (a hyphen subtracts; write \"{}\" in double quotes)", Brief(other)));
            }
        }
        Ok(format!("there is no header `{}`{}", Brief(name), hint.unwrap_or_default()))
    }
}

fn present(name: &str, value: Value<'_>, used: Option<Type>) -> String {
    let (name, shown) = (Brief(name), value.to_string());
    let converts = |value, used| match used {
        Type::Boolean => boolean(value).is_some(),
        Type::Number => number(value).is_some(),
        Type::Text => text(value).is_some(),
    };
    let is_meant_as = |used| converts(Value::Untyped(&shown), used);
    let shown = Brief(&shown);
    let holds = match value {
        Value::String(_) => format!("header `{name}` is the string \"{shown}\""),
        Value::Untyped(_) => format!("header `{name}` is the text \"{shown}\""),
        Value::Boolean(_) => format!("header `{name}` is the boolean {shown}"),
        _ => format!("header `{name}` is the number {shown}"),
    };
    match used.filter(|&used| !converts(value, used)) {
        None => holds,
        Some(Type::Text) => format!("{holds}, which is not a string (publish it with -H {name}={shown})"),
        Some(used) if is_meant_as(used) => {
            format!("{holds}, which is not {} (publish it with -H {name}:={shown})", used.described())
        }
        Some(used) => format!("{holds}, which is not {}", used.described()),
    }
}
