//! One message's way through the index.

use foldhash::HashSet;

use super::automaton::{Automaton, Routes};
use super::probe::{Keys, Probe};
use super::scopes::Part;
use super::tables::{Arena, Buckets, Key, Table};
use super::values::Values;
use super::{Group, Index};
use crate::condition::with_text;
use crate::need::Source;
use crate::selector::number_of;
use crate::{Document, FuelSupply, Subject, Verdict};

/// The memory that is used again for each message.
#[derive(Debug, Default)]
pub(super) struct Pass {
    message: u64,
    automaton: Automaton,
    values: Values,
    hits: Hits,
    /// Probes that hold numbers for their ranges.
    unsettled: Vec<u32>,
    candidates: Vec<u32>,
}

/// The keys whose buckets a message has reached, once each.
#[derive(Debug, Default)]
struct Hits {
    keys: Vec<Key>,
    /// The keys after the first few.
    later: HashSet<Key>,
}

impl Hits {
    const FEW: usize = 8;

    #[inline]
    fn add(&mut self, key: Key, buckets: &Buckets) {
        if buckets.contains(key)
            && !self.keys.iter().take(Self::FEW).any(|&known| known == key)
            && (self.keys.len() < Self::FEW || self.later.insert(key))
        {
            self.keys.push(key);
        }
    }

    fn clear(&mut self) {
        if !self.later.is_empty() {
            self.later.clear();
            self.later.shrink_to(2 * self.keys.len());
        }
        self.keys.clear();
    }
}

impl Index {
    /// Calls `found` once for each key whose verdict is not [`Verdict::NoMatch`], in any order.
    ///
    /// Each distinct filter is evaluated at most once, with what `fuel` grants it. One that the index can rule out is not
    /// evaluated at all, and so does not run out of fuel.
    pub fn matches(
        &mut self,
        subject: &mut Subject<'_>,
        mut fuel: impl FuelSupply,
        mut found: impl FnMut(u32, Verdict),
    ) {
        let mut evaluations = 0;
        let mut evaluate = |group: &Group, subject: &mut Subject<'_>| {
            evaluations += 1;
            let verdict = group.filter.evaluate_conditions(subject, &mut fuel);
            if verdict != Verdict::NoMatch {
                group.members.for_each(|key| found(key, verdict));
            }
        };
        if subject.is_opaque && self.reads_body() {
            self.each_candidate_in_the_dark(subject, &mut evaluate);
        } else {
            self.each_candidate(subject, &mut evaluate);
        }
        self.evaluations += evaluations;
    }

    /// The candidates for an opaque message, where some filters read the body.
    #[inline(never)]
    fn each_candidate_in_the_dark(
        &mut self,
        subject: &mut Subject<'_>,
        visit: &mut dyn FnMut(&Group, &mut Subject<'_>),
    ) {
        self.each_candidate(subject, |group, subject| {
            if !group.is_shadowed() {
                visit(group, subject);
            }
        });
        let shadow = self.shadow.get_or_insert_with(|| Self::cast_shadow(&self.groups));
        shadow.each_candidate(subject, |twin, subject| twin.members.for_each(|id| visit(&self.groups[id], subject)));
    }

    /// Visits, once each, the groups that the message's clues do not rule out.
    #[inline]
    fn each_candidate(&mut self, subject: &mut Subject<'_>, mut visit: impl FnMut(&Group, &mut Subject<'_>)) {
        if self.is_empty() {
            return;
        }
        let mut is_filed = false;
        let covering = self.covering.of(subject.path, &self.scopes);
        for &scope in covering {
            let scope = &self.scopes[scope].value;
            scope.unfiled.for_each(|group| visit(&self.groups[group], subject));
            is_filed |= scope.probes != [0; 4] || scope.sieves.is_some();
        }
        if is_filed {
            self.find_filed(subject);
            self.pass.candidates.drain(..).for_each(|group| visit(&self.groups[group], subject));
        }
    }

    /// Leaves as the pass's candidates, once each, the filed groups that the message's clues lead to.
    fn find_filed(&mut self, subject: &mut Subject<'_>) {
        let covering = self.covering.last();
        let reads = |part: Part| covering.iter().any(|&scope| self.scopes[scope].value.probes[part as usize] > 0);
        let (keys, buckets, probe_of, routes) = (&self.keys, &self.buckets, &self.probe_of, &self.routes);
        let mut lookup = Lookup { scopes: covering, keys, buckets, probe_of, probes: &mut self.probes };
        let is_readable = self.pass.gather(subject, routes, &mut lookup, reads);
        let is_covered = |group: &Group| covering.binary_search(&group.scope).is_ok();
        let candidates = &mut self.pass.candidates;
        for sieves in covering.iter().filter_map(|&scope| self.scopes[scope].value.sieves.as_ref()) {
            sieves.gather(subject.seal.as_ref(), &self.keys, candidates);
        }
        if !is_readable {
            // The clues in the body could not be looked for, and a limit must never pass for a "no".
            let filed = self.groups.iter().filter(|(_, group)| !group.filings.is_empty() && is_covered(group));
            candidates.extend(filed.filter(|(_, group)| group.filter.reads_body()).map(|(id, _)| id));
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates.retain(|&id| is_covered(&self.groups[id]));
    }
}

/// Where a message's values are looked up.
struct Lookup<'i> {
    scopes: &'i [u32],
    keys: &'i Keys,
    buckets: &'i Buckets,
    probe_of: &'i Table<u32>,
    probes: &'i mut Arena<Probe>,
}

impl Lookup<'_> {
    /// Visits the probes that the covering scopes have for a source.
    #[inline]
    fn each_probe(&mut self, source: u64, mut visit: impl FnMut(u32, &mut Probe)) {
        for &scope in self.scopes {
            if let Some(&id) = self.probe_of.get(self.keys.probe(scope, source)) {
                visit(id, &mut self.probes[id]);
            }
        }
    }
}

impl Pass {
    /// Finds the candidates. False if the body was needed and passes a limit.
    fn gather(
        &mut self,
        subject: &mut Subject<'_>,
        routes: &Routes,
        lookup: &mut Lookup<'_>,
        reads: impl Fn(Part) -> bool,
    ) -> bool {
        let mut is_readable = true;
        self.message += 1;
        if reads(Part::Path) {
            self.read_text(&Source::Path, subject.path.as_bytes(), lookup);
        }
        if reads(Part::Headers) {
            self.read_headers(subject, lookup);
        }
        if reads(Part::Text) && !subject.is_opaque {
            match subject.text() {
                Ok(text) => self.read_text(&Source::Body, text, lookup),
                Err(error) => is_readable &= !error.is_limit(),
            }
        }
        if reads(Part::Document) && !subject.is_opaque {
            match subject.document() {
                Ok(document) => self.read_document(document, routes, lookup),
                Err(error) => is_readable &= !error.is_limit(),
            }
        }
        let buckets = lookup.buckets;
        for probe in self.unsettled.drain(..) {
            lookup.probes[probe].settle(&mut |key| self.hits.add(key, buckets));
        }
        for &key in &self.hits.keys {
            buckets.for_each(key, |group| self.candidates.push(group));
        }
        self.hits.clear();
        is_readable
    }

    fn read_text(&mut self, source: &Source<'_>, text: &[u8], lookup: &mut Lookup<'_>) {
        let (keys, buckets) = (lookup.keys, lookup.buckets);
        let report = &mut |key| self.hits.add(key, buckets);
        lookup.each_probe(keys.source(source), |_, probe| probe.offer_text(text, true, keys, report));
    }

    fn read_headers(&mut self, subject: &Subject<'_>, lookup: &mut Lookup<'_>) {
        let (keys, buckets) = (lookup.keys, lookup.buckets);
        let report = &mut |key| self.hits.add(key, buckets);
        for (name, value) in subject.headers {
            lookup.each_probe(keys.source(&Source::Header(name)), |id, probe| {
                probe.offer_presence(keys, report);
                if probe.reads_text() {
                    with_text(value, |text| probe.offer_text(text, true, keys, report));
                }
                if probe.reads_numbers() && number_of(value).is_some_and(|n| probe.offer_number(n, keys, report)) {
                    self.unsettled.push(id);
                }
            });
        }
    }

    fn read_document(&mut self, document: &Document, routes: &Routes, lookup: &mut Lookup<'_>) {
        let (keys, buckets) = (lookup.keys, lookup.buckets);
        let report = &mut |key| self.hits.add(key, buckets);
        self.automaton.walk(routes, document, |route, node| {
            lookup.each_probe(route, |id, probe| {
                probe.offer_presence(keys, report);
                if probe.reads_text() {
                    let scan = probe.is_unscanned(self.message, node..document.end(node));
                    probe.offer_text(self.values.text(document, node).as_bytes(), scan, keys, report);
                }
                if probe.reads_numbers() {
                    let [one, other] = self.values.number(document, node);
                    if probe.offer_number(one, keys, report) | (other != one && probe.offer_number(other, keys, report))
                    {
                        self.unsettled.push(id);
                    }
                }
            });
        });
        self.values.finish();
    }
}
