//! Sets of sequence numbers or offsets.

use std::collections::VecDeque;
use std::ops::Range;

/// Ranges in rising order, none of which touches another. It is quickest at its ends. Its owner bounds its length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(VecDeque<Range<u64>>);

impl Ranges {
    pub(crate) fn insert(&mut self, new: Range<u64>) {
        match self.0.back_mut() {
            _ if new.is_empty() => {}
            Some(last) if last.end == new.start => last.end = new.end,
            _ => {
                let from = self.0.partition_point(|it| it.end < new.start);
                let to = self.0.partition_point(|it| it.start <= new.end);
                let joined = self.0.drain(from..to).fold(new, |all, it| all.start.min(it.start)..all.end.max(it.end));
                self.0.insert(from, joined);
            }
        }
    }

    pub(crate) fn remove(&mut self, gone: Range<u64>) {
        let from = self.0.partition_point(|it| it.end <= gone.start);
        let to = self.0.partition_point(|it| it.start < gone.end);
        if from < to && !gone.is_empty() {
            let remnants = [gone.end..self.0[to - 1].end, self.0[from].start..gone.start];
            self.0.drain(from..to);
            remnants.into_iter().filter(|it| !it.is_empty()).for_each(|it| self.0.insert(from, it));
        }
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        number < self.end() && self.0[self.0.partition_point(|it| it.end <= number)].start <= number
    }

    /// The parts of `span` that are not in the set.
    pub(crate) fn gaps(&self, span: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { mut start, end } = span;
        let from = self.0.partition_point(|it| it.end <= start);
        let within = self.0.range(from..).take_while(move |it| it.start < end).cloned();
        let bounds = within.chain(std::iter::once(end..end));
        bounds.map(move |it| std::mem::replace(&mut start, it.end)..it.start).filter(|gap| !gap.is_empty())
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + ExactSizeIterator {
        self.0.iter().cloned()
    }

    pub(crate) fn first(&self) -> Option<Range<u64>> {
        self.0.front().cloned()
    }

    pub(crate) fn pop_first(&mut self) -> Option<Range<u64>> {
        self.0.pop_front()
    }

    /// One more than the highest number, or 0.
    pub(crate) fn end(&self) -> u64 {
        self.0.back().map_or(0, |last| last.end)
    }

    /// How many ranges it has.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_set_of_numbers(steps in prop::collection::vec((any::<bool>(), 0..60u64, 0..9u64), 0..40)) {
            let (mut ranges, mut model) = (Ranges::default(), BTreeSet::new());
            for (adds, start, length) in steps {
                let span = start..start + length;
                prop_assert!(ranges.gaps(span.clone()).flatten().eq(span.clone().filter(|it| !model.contains(it))));
                if adds {
                    ranges.insert(span.clone());
                    model.extend(span);
                } else {
                    ranges.remove(span.clone());
                    model.retain(|it| !span.contains(it));
                }
                prop_assert!(ranges.iter().flatten().eq(model.iter().copied()));
                prop_assert!(ranges.iter().zip(ranges.iter().skip(1)).all(|(low, high)| low.end < high.start));
                prop_assert!((0..70).all(|it| ranges.contains(it) == model.contains(&it)));
            }
        }
    }
}
