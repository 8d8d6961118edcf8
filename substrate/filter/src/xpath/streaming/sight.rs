//! How much of a document a predicate looks at. A stream has only an element and its ancestors' start tags to show.

use crate::xpath::function::Function;
use crate::xpath::program::{Axis, Branch, Expr, Exprs, FullStep, Start};

type Outcome<T = ()> = Result<T, &'static str>;

const OUTSIDE: &str = "a predicate looks outside the record, where only its ancestors' names and attributes are known";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sight {
    /// The names and attributes of the element and its ancestors, and its position.
    StartTags,
    /// Also what the element holds.
    Content,
}

/// Where some nodes may lie.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    Root,
    /// The element's ancestors, or unknown. Nothing but their start tags may be read.
    Above,
    /// Within the element, at least this many levels below it.
    Within(usize),
    /// Attributes and namespace nodes of the element or its ancestors.
    OnStartTag,
}

impl Sight {
    pub(super) fn of(predicate: Expr<'_>) -> Outcome<Self> {
        let mut sight = Self::StartTags;
        sight.test(predicate, Region::Within(0), true)?;
        Ok(sight)
    }

    /// An expression of which, if it gives nodes, it matters only which they are. `is_streamed` says that the context
    /// is one of the stream's own steps, whose size is not known.
    fn test(&mut self, expr: Expr<'_>, context: Region, is_streamed: bool) -> Outcome {
        self.regions(expr, context, is_streamed).map(drop)
    }

    /// An expression whose nodes' string values are read.
    fn value(&mut self, expr: Expr<'_>, context: Region, is_streamed: bool) -> Outcome {
        self.regions(expr, context, is_streamed)?.into_iter().try_for_each(|region| self.read(region))
    }

    fn read(&mut self, region: Region) -> Outcome {
        match region {
            Region::Root | Region::Above => return Err(OUTSIDE),
            Region::Within(_) => *self = Self::Content,
            Region::OnStartTag => {}
        }
        Ok(())
    }

    /// Where the expression's nodes may lie; nowhere if it gives none.
    fn regions(&mut self, expr: Expr<'_>, context: Region, is_streamed: bool) -> Outcome<Vec<Region>> {
        let mut operands = expr.children();
        match expr.branch() {
            None => {}
            Some(Branch::Union) => {
                let each = operands.map(|operand| self.regions(operand, context, is_streamed));
                return each.collect::<Outcome<Vec<_>>>().map(|regions| distinct(regions.concat()));
            }
            Some(Branch::Path(Start::Root)) => return self.follow(expr.steps(), vec![Region::Root]),
            Some(Branch::Path(Start::Context)) => return self.follow(expr.steps(), vec![context]),
            Some(Branch::Path(Start::Nodes)) => {
                let (nodes, predicates, steps) = expr.filter_parts();
                let regions = self.regions(nodes, context, is_streamed)?;
                self.filter(predicates, &regions)?;
                return self.follow(steps, regions);
            }
            Some(Branch::Call(function)) => self.call(function, operands, context, is_streamed)?,
            Some(Branch::Or | Branch::And) => operands.try_for_each(|it| self.test(it, context, is_streamed))?,
            Some(_) => operands.try_for_each(|it| self.value(it, context, is_streamed))?,
        }
        Ok(Vec::new())
    }

    fn call(&mut self, function: Function, mut arguments: Exprs<'_>, context: Region, is_streamed: bool) -> Outcome {
        use Function::*;
        match function {
            Last if is_streamed => Err("`last()` is not known until the records have gone by; use `position()`"),
            Id => Err("`id()` looks through the whole document; compare the attribute instead"),
            Boolean | Not | Count | Name | LocalName | NamespaceUri => {
                arguments.try_for_each(|argument| self.test(argument, context, is_streamed))
            }
            String | StringLength | NormalizeSpace | Number if arguments.is_empty() => self.read(context),
            _ => arguments.try_for_each(|argument| self.value(argument, context, is_streamed)),
        }
    }

    fn follow<'a>(&mut self, steps: impl Iterator<Item = FullStep<'a>>, mut from: Vec<Region>) -> Outcome<Vec<Region>> {
        for step in steps {
            from = distinct(from.into_iter().map(|region| self.step(&step, region)).collect::<Outcome<_>>()?);
            self.filter(step.predicates, &from)?;
        }
        Ok(from)
    }

    /// Nested predicates are each visited once, with the region that allows the least.
    fn filter(&mut self, mut predicates: Exprs<'_>, regions: &[Region]) -> Outcome {
        let joined = regions.iter().copied().reduce(|one, other| match (one, other) {
            (Region::Within(one), Region::Within(other)) => Region::Within(one.min(other)),
            (Region::Within(_), Region::OnStartTag) | (Region::OnStartTag, Region::Within(_)) => Region::Within(0),
            _ => Region::Above,
        });
        predicates.try_for_each(|predicate| self.test(predicate, joined.unwrap_or(Region::Above), false))
    }

    fn step(&mut self, step: &FullStep<'_>, from: Region) -> Outcome<Region> {
        let to = match (step.head.axis, from) {
            (Axis::Itself, _) => return Ok(from),
            (Axis::Attribute | Axis::Namespace, Region::Within(depth @ 1..)) => Region::Within(depth + 1),
            (Axis::Attribute | Axis::Namespace, _) => Region::OnStartTag,
            (Axis::Parent, Region::Within(depth @ 1..)) => Region::Within(depth - 1),
            (Axis::Parent | Axis::Ancestor | Axis::AncestorOrSelf, _) => Region::Above,
            // The root's one element is around every other.
            (Axis::Child, Region::Root) if step.head.test.is_name_test() => Region::Above,
            (Axis::Child | Axis::Descendant, Region::Within(depth)) => Region::Within(depth + 1),
            (Axis::DescendantOrSelf, Region::Within(_))
            | (Axis::FollowingSibling | Axis::PrecedingSibling, Region::Within(1..)) => from,
            _ => return Err(OUTSIDE),
        };
        if let Region::Within(_) = to {
            *self = Self::Content;
        }
        Ok(to)
    }
}

/// Keeps the list short: of the regions within the element, the shallowest stands for all.
fn distinct(regions: Vec<Region>) -> Vec<Region> {
    let depth = |region: &Region| if let Region::Within(depth) = *region { Some(depth) } else { None };
    let within = regions.iter().filter_map(depth).min().map(Region::Within);
    let others = [Region::Root, Region::Above, Region::OnStartTag].into_iter().filter(|it| regions.contains(it));
    others.chain(within).collect()
}
