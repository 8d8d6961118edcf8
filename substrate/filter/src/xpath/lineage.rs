//! What is certain about the way from the document's root to a node.
//!
//! The index's routes only have to lead to *at least* the right nodes, so they blur namespaces. Routing must prove that
//! one path selects no node that another misses, so a lineage keeps whole URIs and tells "none" from "any".

use super::program::{Axis, Branch, FullStep, NodeTest, Program, Start};

/// A longer lineage forgets its beginning, and no routing field is longer.
const MAX_HOPS: usize = 32;

/// The default is the root itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage<'a> {
    hops: Vec<Hop<'a>>,
    /// The node is the last hop's or any node below that.
    is_vague: bool,
}

#[derive(Clone, Copy, Debug)]
struct Hop<'a> {
    /// Whether any number of elements may lie between the hop before and this one.
    skips: bool,
    kind: Kind,
    /// `None` is any.
    local: Option<&'a str>,
    /// `None` is any, and the empty string is no namespace.
    uri: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Element,
    Attribute,
    Text,
}

impl Program {
    /// The lineage that exactly the nodes of this path have, or why there is none.
    pub(crate) fn lineage(&self) -> Result<Lineage<'_>, &'static str> {
        if !matches!(self.root().branch(), Some(Branch::Path(Start::Root | Start::Context))) {
            return Err("it is not a location path");
        }
        let mut lineage = Lineage::default();
        for step in self.root().steps() {
            let is_double_slash = (step.head.axis, step.head.test) == (Axis::DescendantOrSelf, NodeTest::Node);
            if !step.predicates.is_empty() {
                return Err("it has a predicate, which belongs in subscribers' filters");
            } else if lineage.hops.last().is_some_and(|hop| hop.kind != Kind::Element) {
                return Err("it goes on below an attribute or text, where nothing is");
            } else if lineage.hops.len() == MAX_HOPS {
                return Err("it has more than 32 steps");
            } else if !is_double_slash && !matches!(step.head.axis, Axis::Child | Axis::Descendant | Axis::Attribute) {
                return Err("it has an axis other than child, descendant and attribute");
            } else if !is_double_slash && Hop::of(&step, &self.text).is_none() {
                return Err("it has a step that is not a name, `*`, an attribute or `text()`");
            }
            lineage.step(&step, &self.text);
        }
        if lineage.is_vague || lineage.hops.is_empty() {
            return Err("it does not end at an element, an attribute or text");
        }
        Ok(lineage)
    }
}

impl<'a> Lineage<'a> {
    pub(super) fn anywhere() -> Self {
        Self { hops: Vec::new(), is_vague: true }
    }

    /// Moves on to the nodes that `step` can select, whatever its predicates. `text` is that of its program.
    pub(super) fn step(&mut self, step: &FullStep<'a>, text: &'a str) {
        let hop = Hop::of(step, text);
        match step.head.axis {
            _ if self.hops.len() > MAX_HOPS => *self = Self::anywhere(),
            Axis::Child | Axis::Attribute => {}
            Axis::Descendant => self.is_vague = true,
            Axis::DescendantOrSelf if hop.is_none() => {}
            Axis::Itself => return self.narrow(hop),
            Axis::Parent if !self.is_vague => {
                self.is_vague = self.hops.pop().is_none_or(|last| last.skips);
                return self.narrow(hop);
            }
            // Namespace nodes have no place in a lineage.
            Axis::Namespace => return *self = Self::anywhere(),
            _ => *self = Self::anywhere(),
        }
        self.hops.extend(hop.map(|hop| Hop { skips: self.is_vague, ..hop }));
        self.is_vague = hop.is_none();
    }

    /// Learns that the node also passes this test.
    fn narrow(&mut self, test: Option<Hop<'a>>) {
        match (test, self.hops.last_mut()) {
            (None, _) => {}
            (Some(test), Some(last)) if !self.is_vague => {
                (last.local, last.uri) = (last.local.or(test.local), last.uri.or(test.uri));
            }
            (Some(test), _) => *self = Self { hops: vec![Hop { skips: true, ..test }], is_vague: false },
        }
    }

    /// Whether every node with this lineage is sure to be among those of `field`.
    pub(super) fn is_within(&self, field: &Lineage<'_>) -> bool {
        // Bit n is set if the field's hops so far can end at this lineage's hop n, counted from 1. Bit 0 is the root.
        let ends = field.hops.iter().fold(1_u64, |ends, wanted| {
            let fits = |&(at, hop): &(usize, &Hop<'_>)| {
                let follows =
                    if wanted.skips { ends & ((2 << at) - 1) != 0 } else { ends >> at & 1 == 1 && !hop.skips };
                follows && wanted.includes(hop)
            };
            self.hops.iter().enumerate().filter(fits).map(|(at, _)| 2 << at).sum()
        });
        !self.is_vague && ends >> self.hops.len() & 1 == 1
    }
}

impl<'a> Hop<'a> {
    /// `None` if the step can select other kinds of node.
    fn of(step: &FullStep<'a>, text: &'a str) -> Option<Self> {
        let (test, is_attribute) = (step.head.test, step.head.axis == Axis::Attribute);
        let kind = match test {
            NodeTest::Text if !is_attribute => Kind::Text,
            _ if !test.is_name_test() => return None,
            _ if is_attribute => Kind::Attribute,
            _ => Kind::Element,
        };
        let local = matches!(test, NodeTest::Name | NodeTest::Local).then(|| step.head.name.of(text));
        let uri = matches!(test, NodeTest::Name | NodeTest::InNamespace).then(|| step.uri.of(text));
        Some(Self { skips: false, kind, local, uri })
    }

    fn includes(&self, other: &Hop<'_>) -> bool {
        self.kind == other.kind
            && (self.local.is_none() || self.local == other.local)
            && (self.uri.is_none() || self.uri == other.uri)
    }
}
