//! Finds the values of routing fields without which an XPath cannot be true.

use super::function::Function;
use super::lineage::Lineage;
use super::program::{Branch, Expr, Exprs, Op, Program, Relation, Start, Type};
use crate::routing::{RoutingValue, Wanted};

/// The branches of a union that a path continues separately.
const MAX_BRANCHES: usize = 16;

impl Program {
    pub(crate) fn wanted<'a>(&'a self, fields: &[Lineage<'_>]) -> Wanted<'a> {
        let mut search = Search { text: &self.text, fields, patience: 256 + 8 * self.ops.len() };
        search.truth(self.root(), &Lineage::default())
    }
}

/// The ways in which an expression can select a node: that node's lineage, and what the predicates on the way want.
type Ways<'a> = Vec<(Lineage<'a>, Wanted<'a>)>;

struct Search<'a, 'f> {
    text: &'a str,
    fields: &'f [Lineage<'f>],
    /// Steps left. Predicates are searched again for each branch of a union, which nesting could multiply.
    patience: usize,
}

impl<'a> Search<'a, '_> {
    fn is_exhausted(&mut self) -> bool {
        self.patience = self.patience.saturating_sub(1);
        self.patience == 0
    }

    /// What is wanted for `expr` to be true as a boolean.
    fn truth(&mut self, expr: Expr<'a>, at: &Lineage<'a>) -> Wanted<'a> {
        let mut operands = expr.children();
        match (expr.branch(), expr.as_comparison()) {
            _ if self.is_exhausted() => Wanted::UNKNOWN,
            (Some(Branch::And), _) => Wanted::all(operands.map(|operand| self.truth(operand, at))),
            (Some(Branch::Or), _) => Wanted::any(operands.map(|operand| self.truth(operand, at))),
            (Some(Branch::Call(Function::Boolean)), _) => self.truth(operands.operand(), at),
            (_, Some((left, relation, right))) => {
                self.comparison(left, relation, right, at).and(self.comparison(right, relation.mirrored(), left, at))
            }
            _ if expr.value_type() == Type::Nodes => self.some_node(expr, None, at),
            _ => Wanted::UNKNOWN,
        }
    }

    /// What a comparison wants of its left side.
    fn comparison(&mut self, left: Expr<'a>, relation: Relation, right: Expr<'a>, at: &Lineage<'a>) -> Wanted<'a> {
        let value = match (relation, right.op()) {
            (Relation::Equal, Op::Text(span)) => Some(RoutingValue::Text(span.of(self.text))),
            (Relation::Equal, Op::Number(bytes)) => RoutingValue::number(f64::from_ne_bytes(bytes)),
            _ => None,
        };
        let nodes = match (left.branch(), value) {
            // No nodes at all give the empty string too.
            (Some(Branch::Call(Function::String)), Some(value)) if value != RoutingValue::Text("") => {
                left.children().operand()
            }
            (Some(Branch::Call(Function::Number)), Some(RoutingValue::Number(_))) => left.children().operand(),
            _ => left,
        };
        // Only a comparison with a boolean can hold of no nodes.
        if nodes.value_type() == Type::Nodes && right.value_type() != Type::Boolean {
            self.some_node(nodes, value, at)
        } else {
            Wanted::UNKNOWN
        }
    }

    /// What is wanted for `nodes` to have a member, with this value if one is given.
    fn some_node(&mut self, nodes: Expr<'a>, value: Option<RoutingValue<'a>>, at: &Lineage<'a>) -> Wanted<'a> {
        Wanted::any(self.ways(nodes, at).into_iter().map(|(lineage, wanted)| {
            let own = value.and_then(|value| {
                let field = self.fields.iter().position(|field| lineage.is_within(field))?;
                Some(Wanted::one(field, value))
            });
            wanted.and(own.unwrap_or_default())
        }))
    }

    fn ways(&mut self, nodes: Expr<'a>, at: &Lineage<'a>) -> Ways<'a> {
        let only = |lineage| vec![(lineage, Wanted::UNKNOWN)];
        let (mut ways, predicates, steps) = match nodes.branch() {
            _ if self.is_exhausted() => return only(Lineage::anywhere()),
            Some(Branch::Union) => return nodes.children().flat_map(|operand| self.ways(operand, at)).collect(),
            Some(Branch::Path(Start::Root)) => (only(Lineage::default()), Exprs::NONE, nodes.steps()),
            Some(Branch::Path(Start::Context)) => (only(at.clone()), Exprs::NONE, nodes.steps()),
            Some(Branch::Path(Start::Nodes)) => {
                let (start, predicates, steps) = nodes.filter_parts();
                (self.ways(start, at), predicates, steps)
            }
            _ => return only(Lineage::anywhere()),
        };
        if ways.len() > MAX_BRANCHES {
            ways = only(Lineage::anywhere());
        }
        for (lineage, wanted) in &mut ways {
            self.restrict(predicates, lineage, wanted);
            for step in steps {
                lineage.step(&step, self.text);
                self.restrict(step.predicates, lineage, wanted);
            }
        }
        ways
    }

    fn restrict(&mut self, predicates: Exprs<'a>, at: &Lineage<'a>, wanted: &mut Wanted<'a>) {
        for predicate in predicates {
            *wanted = std::mem::take(wanted).and(self.truth(predicate, at));
        }
    }
}
