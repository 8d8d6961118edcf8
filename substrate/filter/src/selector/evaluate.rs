//! Evaluates a selector in SQL's logic of three values. `None` is NULL, or "unknown".

use tidings_wire::Value;

use super::properties::{Field, Properties};
use super::tree::{Comparison, Expression, Kind, Operator, Test};

pub(super) struct OutOfFuel;

/// A unit is one step, or 16 bytes of text.
pub(super) struct Fuel<'a>(pub(super) &'a mut u64);

impl Fuel<'_> {
    pub(super) fn burn(&mut self, units: usize) -> Result<(), OutOfFuel> {
        let left = self.0.checked_sub(units as u64);
        *self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(OutOfFuel)
    }
}

pub(super) struct Evaluator<'a, 'f> {
    pub(super) message: &'a Properties<'a>,
    pub(super) fuel: Fuel<'f>,
}

impl<'a> Evaluator<'a, '_> {
    pub(super) fn truth(&mut self, expression: &'a Expression) -> Result<Option<bool>, OutOfFuel> {
        Ok(self.value(expression)?.and_then(boolean))
    }

    pub(super) fn value(&mut self, expression: &'a Expression) -> Result<Option<Value<'a>>, OutOfFuel> {
        self.fuel.burn(1)?;
        let truth = match &expression.kind {
            Kind::Boolean(truth) => Some(*truth),
            Kind::Integer(number) => return Ok(Some(Value::Integer(*number))),
            Kind::Float(number) => return Ok(Some(Value::Float(*number))),
            Kind::Text(text) => return Ok(Some(Value::String(text))),
            Kind::Header(name) => return self.header(name),
            Kind::Arithmetic(first, steps) => return self.arithmetic(first, steps),
            Kind::Compare(comparison, sides) => compare(*comparison, self.value(&sides[0])?, self.value(&sides[1])?),
            Kind::Test { subject, test, negated } => self.test(subject, test, *negated)?,
            Kind::Not(operand) => self.truth(operand)?.map(|truth| !truth),
            Kind::Junction { all, operands } => self.junction(*all, operands)?,
        };
        Ok(truth.map(Value::Boolean))
    }

    /// The fuel for the text that is passed also pays for comparing or converting the value that is found.
    pub(super) fn header(&mut self, wanted: &str) -> Result<Option<Value<'a>>, OutOfFuel> {
        for (name, value) in self.message.headers {
            self.fuel.burn(2 + (name.len() + text(value).map_or(0, str::len)) / 16)?;
            if name == wanted {
                return Ok(Some(value));
            }
        }
        let Some(field) = Field::named(wanted) else { return Ok(None) };
        self.fuel.burn(2 + self.message.cost() / 16)?;
        Ok(self.message.field(field))
    }

    fn junction(&mut self, all: bool, operands: &'a [Expression]) -> Result<Option<bool>, OutOfFuel> {
        let mut outcome = Some(all);
        for operand in operands {
            match self.truth(operand)? {
                Some(truth) if truth != all => return Ok(Some(truth)),
                Some(_) => {}
                None => outcome = None,
            }
        }
        Ok(outcome)
    }

    fn arithmetic(
        &mut self,
        first: &'a Expression,
        steps: &'a [(Operator, Expression)],
    ) -> Result<Option<Value<'a>>, OutOfFuel> {
        let mut result = self.value(first)?.and_then(number);
        for (operator, operand) in steps {
            let operands = result.zip(self.value(operand)?.and_then(number));
            result = operands.and_then(|(left, right)| calculate(*operator, left, right));
        }
        Ok(result.map(|number| match number {
            Number::Integer(integer) => Value::Integer(integer),
            Number::Float(float) => Value::Float(float),
        }))
    }

    fn test(&mut self, subject: &'a Expression, test: &'a Test, negated: bool) -> Result<Option<bool>, OutOfFuel> {
        let subject = self.value(subject)?;
        Ok(match (test, subject.map(text)) {
            (Test::Null, _) => Some(subject.is_none() != negated),
            (_, None) => None,
            (Test::Between(bounds), _) => {
                let (low, high) = (self.value(&bounds[0])?, self.value(&bounds[1])?);
                let sides = if negated {
                    [compare(Comparison::Less, subject, low), compare(Comparison::Greater, subject, high)]
                } else {
                    [compare(Comparison::AtLeast, subject, low), compare(Comparison::AtMost, subject, high)]
                };
                // One side decides if it is true for NOT BETWEEN, an OR, or false for BETWEEN, an AND.
                if sides.contains(&Some(negated)) { Some(negated) } else { sides[0].and(sides[1]) }
            }
            (_, Some(None)) => Some(false),
            (Test::In(members), Some(Some(text))) => {
                self.fuel.burn(members.len().ilog2() as usize * (1 + text.len() / 16))?;
                Some(members.binary_search_by(|member| (**member).cmp(text)).is_ok() != negated)
            }
            (Test::Like(pattern), Some(Some(text))) => Some(pattern.matches(text, &mut self.fuel)? != negated),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub(super) fn as_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

pub(super) fn number(value: Value<'_>) -> Option<Number> {
    match value {
        Value::Integer(integer) => Some(Number::Integer(integer)),
        Value::Float(float) => Some(Number::Float(float)),
        // The last character rules out the words that Rust reads as floats, such as `inf`.
        Value::Untyped(text) if text.ends_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.parse().map(Number::Integer).or_else(|_| text.parse().map(Number::Float)).ok()
        }
        _ => None,
    }
}

pub(super) fn boolean(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Boolean(truth) => Some(truth),
        Value::Untyped(text) if text.eq_ignore_ascii_case("true") => Some(true),
        Value::Untyped(text) if text.eq_ignore_ascii_case("false") => Some(false),
        _ => None,
    }
}

pub(super) fn text(value: Value<'_>) -> Option<&str> {
    match value {
        Value::String(text) | Value::Untyped(text) => Some(text),
        _ => None,
    }
}

/// Between unlike types every comparison is false, `<>` too.
fn compare(comparison: Comparison, left: Option<Value<'_>>, right: Option<Value<'_>>) -> Option<bool> {
    let (left, right) = (left?, right?);
    if !comparison.orders() {
        if let (Some(left), Some(right)) = (text(left), text(right)) {
            return Some(comparison.holds(left, right));
        } else if let (Some(left), Some(right)) = (boolean(left), boolean(right)) {
            return Some(comparison.holds(left, right));
        }
    }
    Some(match (number(left), number(right)) {
        (Some(Number::Integer(left)), Some(Number::Integer(right))) => comparison.holds(left, right),
        (Some(left), Some(right)) => comparison.holds(left.as_float(), right.as_float()),
        _ => false,
    })
}

/// Integers that would overflow go on as floats. An integer divided by zero is unknown.
fn calculate(operator: Operator, left: Number, right: Number) -> Option<Number> {
    if let (Number::Integer(left), Number::Integer(right)) = (left, right) {
        let exact = match operator {
            Operator::Add => left.checked_add(right),
            Operator::Subtract => left.checked_sub(right),
            Operator::Multiply => left.checked_mul(right),
            Operator::Divide if right == 0 => return None,
            Operator::Divide => left.checked_div(right),
        };
        if let Some(exact) = exact {
            return Some(Number::Integer(exact));
        }
    }
    let (left, right) = (left.as_float(), right.as_float());
    Some(Number::Float(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
    }))
}
