//! One index for every kind of filter.
//!
//! ```text
//! path ─ scopes ─┬─ path, headers, text ────────┬─ probes ─ keys ─ buckets ─ groups ─ evaluation ─ subscriptions
//!                └─ document ─ automaton ─ nodes┘
//! ```
//!
//! Equal filters form a *group*. A group is filed in *buckets* under clues without which it cannot match, within the
//! *scope* of its pattern. A message's values pass through the *probes* of the scopes that cover it, which name the
//! buckets; only the groups in those are evaluated.
//!
//! An opaque message has no clues in its body. With the first of them, the groups that read the body are filed once
//! more, by their other clues, in a *shadow* index.

mod automaton;
mod intervals;
mod matching;
mod plan;
mod probe;
mod runs;
mod scopes;
mod sealed;
mod substrings;
mod tables;
mod trie;
mod values;

use std::sync::Arc;

use smallvec::SmallVec;

use crate::Filter;
use crate::need::Source;
use automaton::Routes;
use matching::Pass;
use plan::{Choice, Planner, Popularity};
use probe::{Keys, Probe, Shape};
use scopes::{Covering, Part, Scope};
use tables::{Arena, Buckets, Ids, Key, Table};
use trie::Trie;

/// Larger filters stay where they were first filed, which keeps every insertion quick.
const MAX_REFILED_SIZE: usize = 2048;

/// Finds the filters that a message matches, at a cost that follows the message and its matches rather than the number
/// of filters. Insertion and removal change it in place.
///
/// ```
/// use std::sync::Arc;
/// use tidings_filter::{Content, Filter, Index, Subject, Verdict};
/// use tidings_wire::{Filters, Headers, Limits};
///
/// let (limits, mut index) = (Limits::default(), Index::default());
/// for key in 0..1000 {
///     let filters = Filters::new().xpath(format!("/alarm[@unit = {key}]"));
///     index.insert(key, &Arc::new(Filter::compile("alarms/**".parse()?, &filters, &limits)?));
/// }
///
/// let (mut content, mut found) = (Content::default(), Vec::new());
/// let mut subject = Subject::new("alarms/london", Headers::default(), b"<alarm unit='7'/>", &mut content, &limits);
/// index.matches(&mut subject, 10_000, |key, verdict| found.push((key, verdict)));
/// assert_eq!((found, index.evaluations()), (vec![(7, Verdict::Match)], 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Index {
    /// For each of the caller's keys, its group or [`Self::VACANT`].
    group_of: Vec<u32>,
    len: usize,
    groups: Arena<Group>,
    /// Groups by the hash of their filter.
    known: Table<u32>,
    xml_readers: usize,
    body_readers: usize,
    scopes: Trie<Scope>,
    routes: Routes,
    probes: Arena<Probe>,
    probe_of: Table<u32>,
    buckets: Buckets,
    popularity: Popularity,
    keys: Keys,
    covering: Covering,
    pass: Pass,
    evaluations: u64,
    /// Its keys are groups of this index.
    shadow: Option<Box<Self>>,
    is_shadow: bool,
}

#[derive(Debug)]
struct Group {
    filter: Arc<Filter>,
    /// The caller's keys.
    members: Ids,
    scope: u32,
    /// Empty if the group is among its scope's unfiled ones or its sieves.
    filings: SmallVec<[Filing; 1]>,
}

impl Group {
    /// Whether opaque messages find it through the shadow.
    fn is_shadowed(&self) -> bool {
        self.filter.reads_body() && self.filter.sieve().is_none()
    }
}

#[derive(Clone, Copy, Debug)]
struct Filing {
    key: Key,
    probe: u32,
    shape: Shape,
}

impl Index {
    const VACANT: u32 = u32::MAX;

    /// Adds a filter under `key`, in place of any that it had. Keys should be small and dense, as a slab's are.
    pub fn insert(&mut self, key: u32, filter: &Arc<Filter>) {
        self.remove(key);
        let hash = self.keys.of(filter);
        let known = self.known.find(hash, |&group| self.groups[group].filter == *filter).copied();
        let group = known.unwrap_or_else(|| self.add_group(hash, filter));
        self.groups[group].members.insert(key);
        if self.group_of.len() <= key as usize {
            self.group_of.resize(key as usize + 1, Self::VACANT);
        }
        self.group_of[key as usize] = group;
        self.len += 1;
    }

    /// Removes the filter under `key`, if there is one.
    pub fn remove(&mut self, key: u32) {
        let Some(slot) = self.group_of.get_mut(key as usize).filter(|slot| **slot != Self::VACANT) else { return };
        let group = std::mem::replace(slot, Self::VACANT);
        self.groups[group].members.remove(key);
        if self.groups[group].members.len() == 0 {
            self.remove_group(group);
        }
        self.len -= 1;
        if self.len == 0 {
            debug_assert!(self.known.is_empty() && self.buckets.is_empty() && self.probe_of.is_empty());
            debug_assert!(self.scopes.is_empty() && self.routes.is_empty());
            *self = Self { evaluations: self.evaluations, is_shadow: self.is_shadow, ..Self::default() };
        }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether any filter has an XPath.
    pub fn reads_xml(&self) -> bool {
        self.xml_readers > 0
    }

    /// Whether any filter has an XPath or a body regex.
    pub fn reads_body(&self) -> bool {
        self.body_readers > 0
    }

    /// How many times [`matches`](Self::matches) has evaluated a filter: at best, once for each match.
    pub fn evaluations(&self) -> u64 {
        self.evaluations
    }

    fn add_group(&mut self, hash: Key, filter: &Arc<Filter>) -> u32 {
        let scope = self.scopes.acquire(scopes::edges_of(filter.span()));
        let group = Group { filter: Arc::clone(filter), members: Ids::Empty, scope, filings: SmallVec::new() };
        let group = self.groups.insert(group);
        self.known.insert(hash, group);
        self.xml_readers += usize::from(filter.reads_xml());
        self.body_readers += usize::from(filter.reads_body());

        let node = &mut self.scopes[scope];
        if let Some(sieve) = filter.sieve() {
            node.value.sieves.get_or_insert_default().insert(group, sieve, &self.keys);
            return group;
        }
        if let Some(shadow) = self.shadow.as_mut().filter(|_| self.groups[group].is_shadowed()) {
            shadow.insert(group, filter);
        }
        // A pattern's only filter is quicker to evaluate than to look up, so filing starts with the second.
        match (node.users, &node.value.unfiled) {
            (1, _) => drop(node.value.unfiled.insert(group)),
            (2, &Ids::One(first)) => {
                self.unfile(first);
                self.file(first, true);
                self.file(group, true);
            }
            _ => self.file(group, true),
        }
        while let Some(key) = self.popularity.risen.pop() {
            self.refile(key);
        }
        group
    }

    fn remove_group(&mut self, group: u32) {
        self.unfile(group);
        if let Some(shadow) = &mut self.shadow {
            shadow.remove(group);
        }
        self.scopes[self.groups[group].scope].value.sieves.take_if(|sieves| {
            sieves.remove(group, |group| self.groups[group].filter.sieve(), &self.keys);
            sieves.is_empty()
        });
        let Group { filter, scope, .. } = self.groups.remove(group);
        self.known.remove(self.keys.of(&filter), |&known| known == group);
        self.xml_readers -= usize::from(filter.reads_xml());
        self.body_readers -= usize::from(filter.reads_body());
        self.scopes.release(scope);
    }

    fn cast_shadow(groups: &Arena<Group>) -> Box<Self> {
        let mut shadow = Box::new(Self { is_shadow: true, ..Self::default() });
        groups.iter().filter(|(_, group)| group.is_shadowed()).for_each(|(id, group)| shadow.insert(id, &group.filter));
        shadow
    }

    fn file(&mut self, group: u32, is_new: bool) {
        let (filter, scope) = (Arc::clone(&self.groups[group].filter), self.groups[group].scope);
        let need = filter.need(!self.is_shadow);
        let Self { keys, buckets, popularity, .. } = self;
        let plan = Planner { scope, keys, buckets, popularity, is_new }.plan(&need);
        if plan.is_empty() {
            self.scopes[scope].value.unfiled.insert(group);
        }
        for choice in plan {
            if self.buckets.insert(choice.key, group) {
                let probe = self.probe_of.get(choice.probe).copied().unwrap_or_else(|| self.add_probe(scope, &choice));
                let shape = self.probes[probe].add(choice.key, choice.check);
                self.groups[group].filings.push(Filing { key: choice.key, probe, shape });
            }
        }
    }

    fn unfile(&mut self, group: u32) {
        self.scopes[self.groups[group].scope].value.unfiled.remove(group);
        for Filing { key, probe, shape } in std::mem::take(&mut self.groups[group].filings) {
            let is_last = self.buckets.remove(key, group);
            if self.probes[probe].subtract(key, shape, is_last) {
                self.remove_probe(probe);
            }
        }
    }

    /// Lets the groups choose again that were filed under `key` before it proved common.
    fn refile(&mut self, key: Key) {
        let mut groups = Vec::new();
        if self.buckets.len_of(key) <= Popularity::MAX as usize {
            self.buckets.for_each(key, |group| groups.push(group));
        }
        for group in groups {
            if self.groups[group].filter.size() <= MAX_REFILED_SIZE {
                self.unfile(group);
                self.file(group, false);
            }
        }
    }

    fn add_probe(&mut self, scope: u32, choice: &Choice<'_, '_>) -> u32 {
        let (part, route) = match choice.source {
            Source::Path => (Part::Path, None),
            Source::Header(_) => (Part::Headers, None),
            Source::Body => (Part::Text, None),
            Source::Nodes(edges) => {
                let route = self.routes.acquire(edges.iter().copied());
                self.routes[route].value = choice.source_hash;
                (Part::Document, Some(route))
            }
        };
        self.scopes[scope].value.probes[part as usize] += 1;
        let probe = self.probes.insert(Probe::new(choice.probe, scope, part, route));
        self.probe_of.insert(choice.probe, probe);
        probe
    }

    fn remove_probe(&mut self, probe: u32) {
        let Probe { key, scope, part, route, .. } = self.probes.remove(probe);
        self.probe_of.remove(key, |_| true);
        self.scopes[scope].value.probes[part as usize] -= 1;
        if let Some(route) = route {
            self.routes.release(route);
        }
    }
}
