//! Which delivery each of the core's publishes stands for, in runs, so that one disposition answers many.

use std::collections::BTreeMap;
use std::ops::Range;

/// A delivery from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    /// The key of its inlet.
    pub(super) link: u64,
    pub(super) channel: u16,
    pub(super) id: u32,
    pub(super) is_settled: bool,
    pub(super) transaction: Option<u64>,
}

impl Arrival {
    /// The one that is like it, so many deliveries later.
    #[inline]
    pub(super) fn after(self, count: u32) -> Self {
        Self { id: self.id.wrapping_add(count), ..self }
    }
}

/// The first delivery and the length of each run, by the number of its first publish.
#[derive(Debug, Default)]
pub(super) struct Receipts(BTreeMap<u64, (Arrival, u32)>);

impl Receipts {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Numbers must rise.
    #[inline]
    pub(super) fn expect(&mut self, number: u64, arrival: Arrival) {
        if let Some(mut last) = self.0.last_entry() {
            let (start, (first, count)) = (*last.key(), last.get_mut());
            if start + u64::from(*count) == number && first.after(*count) == arrival {
                return *count += 1;
            }
        }
        self.0.insert(number, (arrival, 1));
    }

    /// Takes out the first run that lies within `numbers`, or as much of it as does.
    pub(super) fn take(&mut self, numbers: Range<u64>) -> Option<(Arrival, u32)> {
        let reaches = |(start, (_, count)): &(&u64, &(Arrival, u32))| *start + u64::from(*count) > numbers.start;
        let earlier = self.0.range(..numbers.start).next_back().filter(|run| !numbers.is_empty() && reaches(run));
        let (&start, &(first, count)) = earlier.or_else(|| self.0.range(numbers.clone()).next())?;
        let from = numbers.start.saturating_sub(start) as u32;
        let to = (numbers.end - start).min(count.into()) as u32;
        self.0.remove(&start);
        for (offset, length) in [(0, from), (to, count - to)].into_iter().filter(|&(_, length)| length > 0) {
            self.0.insert(start + u64::from(offset), (first.after(offset), length));
        }
        Some((first.after(from), to - from))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn arrival(link: u64, number: u64) -> Arrival {
        let id = (number as u32).wrapping_sub(7);
        Arrival { link, channel: 0, id, is_settled: false, transaction: None }
    }

    #[test]
    fn one_links_deliveries_are_one_run_even_where_their_ids_wrap() {
        let mut receipts = Receipts::default();
        (0..1000).for_each(|number| receipts.expect(number, arrival(1, number)));
        assert_eq!((receipts.take(0..1000), receipts.is_empty()), (Some((arrival(1, 0), 1000)), true));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn outcomes_in_any_order_answer_each_delivery_once(
            links in prop::collection::vec(0..2_u64, 30),
            order in Just((0..10).collect::<Vec<u64>>()).prop_shuffle(),
        ) {
            let (mut receipts, of) = (Receipts::default(), |number: u64| arrival(links[number as usize], number));
            (0..30).for_each(|number| receipts.expect(number, of(number)));
            for numbers in order.into_iter().map(|third| 3 * third..3 * third + 3) {
                let runs = std::iter::from_fn(|| receipts.take(numbers.clone()));
                let answered: Vec<_> = runs.flat_map(|(first, count)| (0..count).map(move |nth| first.after(nth))).collect();
                prop_assert_eq!(answered, numbers.map(of).collect::<Vec<_>>());
            }
            prop_assert!(receipts.is_empty());
        }
    }
}
