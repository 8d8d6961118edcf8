//! The XPaths that can be followed in one pass over a document, and the following of them.

mod matcher;
mod sight;

pub(crate) use self::matcher::Matcher;
use self::sight::Sight;
use super::program::{Axis, Branch, Expr, FullStep, NodeTest, Program, Start};

/// The steps of one path after another.
pub(crate) struct Plan<'a> {
    text: &'a str,
    steps: Vec<Stride<'a>>,
}

/// A step down to elements.
struct Stride<'a> {
    step: FullStep<'a>,
    predicates: Vec<Expr<'a>>,
    /// How many of the first predicates can be decided at the start tag. The others need the whole element.
    early: usize,
    /// Whether it goes to any depth, rather than to children.
    is_deep: bool,
    is_first: bool,
    is_last: bool,
}

impl<'a> Plan<'a> {
    /// The error says what cannot be done in one pass.
    pub(crate) fn of(program: &'a Program) -> Result<Self, &'static str> {
        let mut plan = Self { text: &program.text, steps: Vec::new() };
        plan.add(program.root())?;
        Ok(plan)
    }

    fn add(&mut self, expr: Expr<'a>) -> Result<(), &'static str> {
        match expr.branch() {
            Some(Branch::Union) => expr.children().try_for_each(|path| self.add(path)),
            Some(Branch::Path(Start::Root | Start::Context)) => self.add_path(expr),
            Some(Branch::Path(Start::Nodes)) => {
                Err("it goes on after brackets or a call; put predicates on the steps, as in `//a[@b] | //c[@b]`")
            }
            _ => Err("it is not a path to elements; write one such as `/feed/entry` or `//entry[@id]`"),
        }
    }

    fn add_path(&mut self, path: Expr<'a>) -> Result<(), &'static str> {
        const NO_ELEMENTS: &str = "each step must name elements, since a record is a document; end with a name or `*`";
        let (first, mut follows_gap) = (self.steps.len(), false);
        let mut steps = path.steps().peekable();
        steps.peek().ok_or(NO_ELEMENTS)?;
        while let Some(step) = steps.next() {
            let is_last = steps.peek().is_none();
            match (step.head.axis, step.head.test) {
                (Axis::DescendantOrSelf, NodeTest::Node) if step.predicates.is_empty() && !is_last => {
                    follows_gap = true;
                    continue;
                }
                (Axis::Descendant, _) if step.head.is_positional => {
                    return Err("positions are counted only among siblings; write `//name[N]`, not `descendant::`");
                }
                (Axis::Child | Axis::Descendant, test) if test.is_name_test() => {}
                (Axis::Child | Axis::Descendant | Axis::Attribute | Axis::Namespace, _) => return Err(NO_ELEMENTS),
                _ => return Err("a step may only go down, by `/` or `//`; put other conditions in predicates"),
            }
            let (predicates, early) = in_order_of_trial(&step)?;
            if early < predicates.len() && !is_last {
                return Err("only the last step's predicates may look at content; on earlier steps, test attributes");
            }
            let is_deep = std::mem::take(&mut follows_gap) || step.head.axis == Axis::Descendant;
            self.steps.push(Stride { step, predicates, early, is_deep, is_first: self.steps.len() == first, is_last });
        }
        Ok(())
    }
}

/// The step's predicates, and how many of the first need only start tags. Unless positions count, those are put first, so
/// that an element that they rule out is never held.
fn in_order_of_trial<'a>(step: &FullStep<'a>) -> Result<(Vec<Expr<'a>>, usize), &'static str> {
    let is_free = !step.head.is_positional;
    let mut sighted = Vec::new();
    for predicate in step.predicates {
        // Alone, a number would be taken for a position.
        let divides =
            is_free && predicate.branch() == Some(Branch::And) && !predicate.children().any(Expr::is_positional);
        for part in if divides { predicate.children().collect() } else { vec![predicate] } {
            sighted.push((part, Sight::of(part)? == Sight::Content));
        }
    }
    if is_free {
        sighted.sort_by_key(|&(_, needs_content)| needs_content);
    }
    let early = sighted.iter().take_while(|&&(_, needs_content)| !needs_content).count();
    Ok((sighted.into_iter().map(|(predicate, _)| predicate).collect(), early))
}
