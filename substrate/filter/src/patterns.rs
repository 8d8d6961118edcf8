//! Many path patterns, searched as one.

use smallvec::{SmallVec, smallvec};
use tidings_wire::{Pattern, Segment};

/// Patterns in the order of their bytes. Those that begin alike are then neighbours, so the list serves as a trie.
#[derive(Debug)]
pub(crate) struct PatternSet {
    given: Box<[Pattern]>,
    sorted: Box<[u32]>,
}

/// The patterns that agree in their first `offset` bytes.
#[derive(Clone, Copy)]
struct Branch<'s> {
    given: &'s [Pattern],
    sorted: &'s [u32],
    offset: usize,
}

impl PatternSet {
    pub(crate) fn new(given: Box<[Pattern]>) -> Self {
        let mut sorted: Box<[u32]> = (0..given.len() as u32).collect();
        sorted.sort_unstable_by_key(|&at| given[at as usize].as_str());
        Self { given, sorted }
    }

    /// In the order in which they were given.
    pub(crate) fn patterns(&self) -> &[Pattern] {
        &self.given
    }

    pub(crate) fn matches(&self, path: &str) -> bool {
        // Each branch stands at the start of a segment, and goes with the segments left of the path, if any.
        let mut pending: SmallVec<[_; 4]> = smallvec![(self.root(), Some(path))];
        while let Some((branch, rest)) = pending.pop() {
            if branch.after("**").is_some() {
                return true;
            }
            let Some(rest) = rest else { continue };
            let (segment, later) = rest.split_once('/').map_or((rest, None), |(segment, later)| (segment, Some(later)));
            let literal = if segment == "*" { None } else { branch.after(segment) };
            for branch in [literal, branch.after("*")].into_iter().flatten() {
                if later.is_none() && branch.has_end() {
                    return true;
                }
                pending.extend(branch.after("/").map(|branch| (branch, later)));
            }
        }
        false
    }

    /// Every pattern that selects something in `topic`.
    pub(crate) fn reaching(&self, topic: &str) -> impl Iterator<Item = &Pattern> {
        let branches = [topic, "*"].into_iter().filter_map(|start| self.root().after(start));
        let near = branches.flat_map(|branch| branch.sorted).map(|&at| &self.given[at as usize]);
        near.filter(move |pattern| pattern.reaches(topic))
    }

    /// A pattern within `outer` that selects all that both it and the set do: a narrow one, if they have much in common.
    pub(crate) fn span_within(&self, outer: &Pattern) -> Pattern {
        let common = self.given.iter().filter_map(|pattern| meet(outer, pattern));
        let texts = common.reduce(|one, other| join(&one, &other)).into_iter().flatten().map(|segment| match segment {
            Segment::Literal(text) => text,
            Segment::One => "*",
            Segment::Rest => "**",
        });
        texts.collect::<Vec<_>>().join("/").parse().unwrap_or_else(|_| outer.clone())
    }

    fn root(&self) -> Branch<'_> {
        Branch { given: &self.given, sorted: &self.sorted, offset: 0 }
    }
}

impl<'s> Branch<'s> {
    /// Those that go on with `text`, if any do.
    fn after(self, text: &str) -> Option<Self> {
        let next = |&at: &u32| self.rest_of(at).iter().take(text.len()).cmp(text.as_bytes());
        let sorted = &self.sorted[self.sorted.partition_point(|at| next(at).is_lt())..];
        let sorted = &sorted[..sorted.partition_point(|at| next(at).is_eq())];
        (!sorted.is_empty()).then_some(Self { sorted, offset: self.offset + text.len(), ..self })
    }

    fn has_end(self) -> bool {
        self.sorted.first().is_some_and(|&at| self.rest_of(at).is_empty())
    }

    fn rest_of(self, at: u32) -> &'s [u8] {
        &self.given[at as usize].as_str().as_bytes()[self.offset..]
    }
}

/// The pattern of the paths that both select, if there are any.
fn meet<'p>(one: &'p Pattern, other: &'p Pattern) -> Option<Vec<Segment<'p>>> {
    let (mut one, mut other, mut both) = (one.segments(), other.segments(), Vec::new());
    loop {
        match (one.next(), other.next()) {
            (None, None) => return Some(both),
            (Some(Segment::Rest), next) => return Some(both.into_iter().chain(next).chain(other).collect()),
            (next, Some(Segment::Rest)) => return Some(both.into_iter().chain(next).chain(one).collect()),
            (Some(Segment::One), Some(segment)) | (Some(segment), Some(Segment::One)) => both.push(segment),
            (Some(segment), Some(same)) if segment == same => both.push(segment),
            _ => return None,
        }
    }
}

/// The narrowest pattern that selects all that either does.
fn join<'p>(one: &[Segment<'p>], other: &[Segment<'p>]) -> Vec<Segment<'p>> {
    let pairs = one.iter().zip(other).take_while(|&(&one, &other)| one != Segment::Rest && other != Segment::Rest);
    let mut either: Vec<_> = pairs.map(|(&one, &other)| if one == other { one } else { Segment::One }).collect();
    if either.len() < one.len().max(other.len()) {
        either.push(Segment::Rest);
    }
    either
}
