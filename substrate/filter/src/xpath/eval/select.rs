//! Evaluation for the nodes themselves.

use super::{Context, Evaluator, Node};
use crate::fuel::{Fuel, Fueled};
use crate::xml::Document;
use crate::xpath::program::{Expr, Program, Type};

/// One of the things that an expression selects.
pub(crate) enum Picked {
    Node(u32),
    /// The declaration behind a namespace node.
    Binding(u32),
    /// A string, a number or a boolean.
    Value(String),
}

impl Program {
    /// The expression's value at the document node. Nodes come once each, in document order.
    pub(crate) fn pick(&self, document: &Document, fuel: &mut Fuel) -> Fueled<Vec<Picked>> {
        let mut evaluator = Evaluator { document, text: &self.text, fuel: Fuel(fuel.0) };
        let (expr, context) = (self.root(), Context::at(Node::ROOT));
        let of_node = |node: &Node| node.binding().map_or(Picked::Node(node.id()), Picked::Binding);
        let picked = match expr.value_type() {
            Type::Nodes => evaluator.collect(expr, context)?.iter().map(of_node).collect(),
            _ => vec![Picked::Value(evaluator.string(expr, context)?.to_owned())],
        };
        *fuel = evaluator.fuel;
        Ok(picked)
    }
}

impl<'a> Evaluator<'a> {
    /// Whether a predicate that does not ask for the size holds of the element at that position.
    pub(in crate::xpath) fn holds_at(&mut self, predicate: Expr<'a>, element: u32, position: u32) -> Fueled<bool> {
        let context = Context { node: Node::on_tape(element), position, size: position };
        match predicate.value_type() {
            Type::Number => self.number(predicate, context).map(|wanted| wanted == f64::from(position)),
            _ => self.boolean(predicate, context),
        }
    }
}
