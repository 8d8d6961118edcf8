//! Follows a [`Plan`] through elements that come in document order.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Plan, Stride};
use crate::fuel::{Fuel, Fueled};
use crate::xml::{Brief, Document};
use crate::xpath::eval::Evaluator;
use crate::xpath::program::NodeTest;

/// A step that is to be tried on the children of one node.
struct Attempt {
    step: usize,
    /// For each predicate, how many children have come as far as that.
    positions: SmallVec<[u32; 2]>,
}

pub(crate) struct Matcher<'a> {
    plan: Plan<'a>,
    /// For each element.
    fuel: u64,
    /// The root and the elements around the latest, which comes last, each with where its attempts start.
    line: Vec<(u32, usize)>,
    attempts: Vec<Attempt>,
    /// The attempts that have reached the latest element with a last step, and passed its early predicates.
    reached: Vec<usize>,
    outermost: String,
    /// The first element that only its namespace kept from matching a step: its local name, and that namespace.
    near_miss: Option<(String, String)>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(plan: Plan<'a>, fuel: u64) -> Self {
        let (attempts, reached, outermost, near_miss) = Default::default();
        let mut matcher = Self { plan, fuel, line: vec![(Document::ROOT, 0)], attempts, reached, outermost, near_miss };
        for step in 0..matcher.plan.steps.len() {
            if matcher.plan.steps[step].is_first {
                matcher.attempt(step, 0);
            }
        }
        matcher
    }

    /// Reads the start tag of an element whose parent has been entered, and says whether the element may be selected.
    pub(crate) fn enter(&mut self, document: &Document, element: u32) -> Fueled<bool> {
        while let Some((_, start)) = self.line.pop_if(|(node, _)| Some(*node) != document.parent(element)) {
            self.attempts.truncate(start);
        }
        if self.line.len() == 1 {
            self.outermost = document.name(element).to_owned();
        }
        let (inherited, own) = (self.line.last().map_or(0, |&(_, start)| start), self.attempts.len());
        self.line.push((element, own));
        self.reached.clear();
        let mut evaluator = Evaluator { document, text: self.plan.text, fuel: Fuel(self.fuel) };
        for index in inherited..own {
            let step = self.attempts[index].step;
            if self.plan.steps[step].is_deep {
                self.attempt(step, own);
            }
            if !self.has_name(step, document, element) {
                continue;
            }
            let stride = &self.plan.steps[step];
            if self.attempts[index].passes(stride, 0..stride.early, element, &mut evaluator)? {
                if stride.is_last { self.reached.push(index) } else { self.attempt(step + 1, own) }
            }
        }
        Ok(!self.reached.is_empty())
    }

    /// Whether the element that was last entered is selected whatever it holds.
    pub(crate) fn is_certain(&self) -> bool {
        let mut strides = self.reached.iter().map(|&index| &self.plan.steps[self.attempts[index].step]);
        strides.any(|stride| stride.early == stride.predicates.len())
    }

    /// Whether the element that was last entered, and is now complete, is selected.
    pub(crate) fn selects(&mut self, document: &Document, element: u32) -> Fueled<bool> {
        let mut evaluator = Evaluator { document, text: self.plan.text, fuel: Fuel(self.fuel) };
        let mut is_selected = false;
        // Each is tried, since each counts its own positions.
        for &index in &self.reached {
            let attempt = &mut self.attempts[index];
            let stride = &self.plan.steps[attempt.step];
            is_selected |= attempt.passes(stride, stride.early..stride.predicates.len(), element, &mut evaluator)?;
        }
        Ok(is_selected)
    }

    /// What may help somebody whose XPath has selected nothing.
    pub(crate) fn hint(&self) -> String {
        match &self.near_miss {
            Some((name, uri)) if uri.is_empty() => {
                format!("`{}` is in no namespace there; remove its prefix, or the default namespace", Brief(name))
            }
            Some((name, uri)) => {
                let (name, uri) = (Brief(name), Brief(uri));
                format!("`{name}` is in the namespace {uri}; add --ns ={uri}, bind a prefix to it, or add --any-ns")
            }
            None => format!("the root element is `{}`", Brief(&self.outermost)),
        }
    }

    /// Adds a step to those from `first` on, unless it is among them.
    fn attempt(&mut self, step: usize, first: usize) {
        if self.attempts[first..].iter().all(|attempt| attempt.step != step) {
            self.attempts.push(Attempt { step, positions: smallvec![0; self.plan.steps[step].predicates.len()] });
        }
    }

    fn has_name(&mut self, step: usize, document: &Document, element: u32) -> bool {
        let (step, text) = (self.plan.steps[step].step, self.plan.text);
        let (name, uri) = (document.local_name(element), document.namespace(element));
        let (is_named, is_in_namespace) = (name == step.head.name.of(text), uri == step.uri.of(text));
        match step.head.test {
            NodeTest::Name if is_named && !is_in_namespace => {
                self.near_miss.get_or_insert_with(|| (name.to_owned(), uri.to_owned()));
                false
            }
            NodeTest::Name | NodeTest::Local => is_named,
            NodeTest::InNamespace => is_in_namespace,
            _ => true,
        }
    }
}

impl Attempt {
    fn passes<'a>(
        &mut self,
        stride: &Stride<'a>,
        predicates: Range<usize>,
        element: u32,
        evaluator: &mut Evaluator<'a>,
    ) -> Fueled<bool> {
        for nth in predicates {
            self.positions[nth] = self.positions[nth].saturating_add(1);
            if !evaluator.holds_at(stride.predicates[nth], element, self.positions[nth])? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
