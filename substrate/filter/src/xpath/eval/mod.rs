//! Evaluation on the tape. There is a method for each of XPath's types, which converts whatever it is given.

mod axes;
mod buffer;
mod compare;
mod functions;
mod node;
mod paths;
mod select;

use std::fmt::Write;

use buffer::Buffer;
pub(super) use buffer::{Nodes, Text};
pub(super) use node::Node;
pub(crate) use select::Picked;

use super::number::{Decimal, parse_number};
use super::program::{Branch, Expr, Exprs, Op, Operator, Program, Type};
use crate::fuel::{Fuel, Fueled, OutOfFuel};
use crate::xml::Document;

impl Program {
    /// The expression's value at the document node, as a boolean.
    #[inline]
    pub(crate) fn holds(&self, document: &Document, fuel: &mut Fuel) -> Fueled<bool> {
        self.fetch();
        let mut evaluator = Evaluator { document, text: &self.text, fuel: Fuel(fuel.0) };
        let answer = evaluator.boolean(self.root(), Context::at(Node::ROOT));
        *fuel = evaluator.fuel;
        answer
    }

    /// The expression's value at the document node, as a string. An empty node-set has none.
    pub(crate) fn string_value(&self, document: &Document, fuel: Fuel) -> Fueled<Option<String>> {
        let mut evaluator = Evaluator { document, text: &self.text, fuel };
        let (expr, context) = (self.root(), Context::at(Node::ROOT));
        let text = match expr.value_type() {
            Type::Nodes => evaluator.first(expr, context)?.map(|node| evaluator.string_of(node)).transpose()?,
            _ => Some(evaluator.string(expr, context)?),
        };
        Ok(text.as_deref().map(str::to_owned))
    }

    /// Whether `accept` takes the string value of one of a path's nodes. The fuel for reading it as a number is paid.
    pub(crate) fn any_value(
        &self,
        document: &Document,
        fuel: &mut Fuel,
        mut accept: impl FnMut(&str) -> bool,
    ) -> Fueled<bool> {
        let mut evaluator = Evaluator { document, text: &self.text, fuel: Fuel(fuel.0) };
        let answer = evaluator.find(self.root(), Context::at(Node::ROOT), &mut |evaluator, node| {
            let text = evaluator.string_of(node)?;
            evaluator.fuel.burn_bytewise(text.len())?;
            Ok(accept(&text))
        });
        *fuel = evaluator.fuel;
        answer
    }

    /// Among a million programs this one is not in the cache. Reading its first lines now lets the misses overlap.
    #[inline]
    fn fetch(&self) {
        let (ops, text) = (&self.ops[..self.ops.len().min(16)], &self.text.as_bytes()[..self.text.len().min(128)]);
        let ops = [0, 5, 10, ops.len() - 1].map(|at| matches!(ops.get(at), Some(Op::Step(_))));
        std::hint::black_box((ops, [text.first(), text.get(64), text.last()].map(Option::<&u8>::copied)));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Context {
    node: Node,
    position: u32,
    size: u32,
}

impl Context {
    #[inline]
    pub(super) fn at(node: Node) -> Self {
        Self { node, position: 1, size: 1 }
    }
}

pub(super) struct Evaluator<'a> {
    pub(super) document: &'a Document,
    /// What the program's spans point into.
    pub(super) text: &'a str,
    pub(super) fuel: Fuel,
}

impl<'a> Evaluator<'a> {
    pub(super) fn boolean(&mut self, expr: Expr<'a>, context: Context) -> Fueled<bool> {
        self.fuel.burn(1)?;
        match (expr.branch(), expr.value_type()) {
            (Some(Branch::Or), _) => self.any_is(true, expr.children(), context),
            (Some(Branch::And), _) => Ok(!self.any_is(false, expr.children(), context)?),
            (Some(Branch::Compare(relation)), _) => self.comparison(relation, expr.children(), context),
            (Some(Branch::Call(function)), Type::Boolean) => self.boolean_call(function, expr.children(), context),
            (_, Type::Nodes) => self.find(expr, context, &mut |_, _| Ok(true)),
            (_, Type::String) => self.string(expr, context).map(|text| !text.is_empty()),
            _ => self.number(expr, context).map(|number| number != 0.0 && !number.is_nan()),
        }
    }

    #[inline(always)]
    fn any_is(&mut self, wanted: bool, operands: Exprs<'a>, context: Context) -> Fueled<bool> {
        for operand in operands {
            if self.boolean(operand, context)? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn number(&mut self, expr: Expr<'a>, context: Context) -> Fueled<f64> {
        self.fuel.burn(1)?;
        match (expr.op(), expr.value_type()) {
            (Op::Number(bytes), _) => Ok(f64::from_ne_bytes(bytes)),
            (Op::Branch(Branch::Negate, _), _) => self.number(expr.children().operand(), context).map(|n| -n),
            (Op::Branch(Branch::Arithmetic(first), _), _) => self.arithmetic(first, expr.children(), context),
            (Op::Branch(Branch::Call(function), _), Type::Number) => {
                self.number_call(function, expr.children(), context)
            }
            (_, Type::Boolean) => self.boolean(expr, context).map(f64::from),
            _ => self.string(expr, context).and_then(|text| self.number_in(&text)),
        }
    }

    fn arithmetic(&mut self, mut operator: Operator, mut operands: Exprs<'a>, context: Context) -> Fueled<f64> {
        let mut result = self.number(operands.operand(), context)?;
        for operand in operands {
            if let Op::Operator(next) = operand.op() {
                operator = next;
                continue;
            }
            let right = self.number(operand, context)?;
            result = match operator {
                Operator::Add => result + right,
                Operator::Subtract => result - right,
                Operator::Multiply => result * right,
                Operator::Divide => result / right,
                Operator::Modulo => {
                    // A remainder takes a step for each bit by which the operands' sizes differ.
                    self.fuel.burn(if (result / right).abs() < 1e18 { 4 } else { 256 })?;
                    result % right
                }
            };
        }
        Ok(result)
    }

    /// The fuel for one pass over the string is already paid.
    pub(super) fn string(&mut self, expr: Expr<'a>, context: Context) -> Fueled<Text<'a>> {
        let text = match (expr.op(), expr.value_type()) {
            (Op::Text(span), _) => Text::Borrowed(span.of(self.text)),
            (Op::Branch(Branch::Call(function), _), Type::String) => {
                self.string_call(function, expr.children(), context)?
            }
            (_, Type::Nodes) => match self.first(expr, context)? {
                Some(node) => return self.string_of(node),
                None => Text::Borrowed(""),
            },
            (_, Type::Boolean) => Text::Borrowed(if self.boolean(expr, context)? { "true" } else { "false" }),
            _ => self.number(expr, context).and_then(|number| self.format(number))?,
        };
        self.fuel.burn_bulk(text.len())?;
        Ok(text)
    }

    fn format(&mut self, number: f64) -> Fueled<Text<'a>> {
        self.fuel.burn_bulk(Decimal::LONGEST)?;
        let mut digits = Buffer::<String>::new();
        write!(digits, "{}", Decimal(number)).map_err(|_| OutOfFuel)?;
        Ok(Text::Built(digits))
    }

    /// The fuel for one pass over the string is already paid.
    #[inline]
    pub(super) fn string_of(&mut self, node: Node) -> Fueled<Text<'a>> {
        let Some(value) = node.value(self.document) else { return self.join_pieces(node.id()) };
        self.fuel.burn_bulk(value.len())?;
        Ok(Text::Borrowed(value))
    }

    fn join_pieces(&mut self, node: u32) -> Fueled<Text<'a>> {
        self.fuel.burn((self.document.end(node) - node) as usize)?;
        let mut joined = Buffer::<String>::new();
        for piece in self.document.pieces(node) {
            self.fuel.burn_bulk(piece.len())?;
            joined.push_str(piece)?;
        }
        Ok(Text::Built(joined))
    }

    fn number_of(&mut self, node: Node) -> Fueled<f64> {
        let text = self.string_of(node)?;
        self.number_in(&text)
    }

    fn number_in(&mut self, text: &str) -> Fueled<f64> {
        self.fuel.burn_bytewise(text.len())?;
        Ok(parse_number(text))
    }
}
