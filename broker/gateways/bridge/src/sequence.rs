//! Finds the gaps in the numbers that a source gives its messages.

/// Numbers that were skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Skipped {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) count: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    /// The number after which 0 comes. Those above it are taken not to wrap.
    max: u64,
    /// The number that is furthest ahead.
    front: Option<u64>,
    /// The latest number, while that is behind the front. Only what follows tells latecomers from a fresh start.
    straggler: Option<u64>,
}

impl Sequence {
    pub(crate) fn new(max: u64) -> Self {
        Self { max, front: None, straggler: None }
    }

    /// `is_repeat` says that the message is known to have come before.
    pub(crate) fn observe(&mut self, number: u64, is_repeat: bool) -> Option<Skipped> {
        let Some(front) = self.front else {
            self.front = Some(number);
            return None;
        };
        let from_front = self.steps(front, number).map(|steps| (front, steps));
        let from_straggler = self.straggler.and_then(|last| Some((last, self.steps(last, number)?)));
        let nearest = from_front.into_iter().chain(from_straggler).min_by_key(|&(_, steps)| steps);
        if nearest.is_some() && nearest == from_front {
            (self.front, self.straggler) = (Some(number), None);
        } else if is_repeat {
            return None;
        } else {
            self.straggler = Some(number);
        }
        let (last, steps) = nearest.filter(|&(_, steps)| steps > 1)?;
        let from = if last == self.max && number <= self.max { 0 } else { last + 1 };
        Some(Skipped { from, to: number.checked_sub(1).unwrap_or(self.max), count: steps - 1 })
    }

    /// How far `number` is ahead of `last`, unless it is behind. More than half way round is behind.
    fn steps(&self, last: u64, number: u64) -> Option<u64> {
        match number.checked_sub(last) {
            Some(steps) => Some(steps).filter(|&steps| number > self.max || steps <= self.max / 2),
            None if last > self.max => None,
            None => Some(self.max - last + number + 1).filter(|&steps| steps <= self.max / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DARWIN: u64 = 9_999_999;

    fn gaps(numbers: &[u64]) -> Vec<(u64, u64, u64)> {
        let mut sequence = Sequence::new(DARWIN);
        numbers.iter().filter_map(|&it| sequence.observe(it, false)).map(|it| (it.from, it.to, it.count)).collect()
    }

    #[test]
    fn wrapping_around_is_no_gap_and_hides_none() {
        assert_eq!(gaps(&[9_999_998, 9_999_999, 0, 1]), []);
        assert_eq!(gaps(&[9_999_997, 2]), [(9_999_998, 1, 4)]);
        assert_eq!(gaps(&[9_999_998, 0]), [(9_999_999, 9_999_999, 1)]);
        assert_eq!(gaps(&[9_999_999, 10_000_000, 10_000_003]), [(10_000_001, 10_000_002, 2)]);
    }

    #[test]
    fn repeats_and_latecomers_are_no_further_gaps() {
        assert_eq!(gaps(&[1, 2, 3, 3, 2, 3, 4]), []);
        assert_eq!(gaps(&[1, 2, 5, 3, 4, 6]), [(3, 4, 2)]);
    }

    #[test]
    fn a_source_that_starts_afresh_is_followed() {
        assert_eq!(gaps(&[5000, 1, 2, 4]), [(3, 3, 1)]);
    }

    #[test]
    fn a_known_repeat_begins_no_run() {
        let mut sequence = Sequence::new(DARWIN);
        for (number, is_repeat) in [(9, false), (2, true), (5, true), (10, true), (11, false)] {
            assert_eq!(sequence.observe(number, is_repeat), None);
        }
    }

    proptest! {
        #[test]
        fn every_skipped_number_is_counted(first in 0..100_u64, steps in prop::collection::vec(1..40_u64, 0..50)) {
            let (mut sequence, mut number) = (Sequence::new(99), first);
            sequence.observe(first, false);
            for step in steps {
                number = (number + step) % 100;
                prop_assert_eq!(sequence.observe(number, false).map_or(0, |gap| gap.count), step - 1);
            }
        }

        #[test]
        fn no_numbers_overflow(
            max in prop_oneof![Just(u64::MAX), any::<u64>()],
            numbers in prop::collection::vec(prop_oneof![0..3_u64, u64::MAX - 2.., any::<u64>()], 0..20),
        ) {
            let mut sequence = Sequence::new(max);
            for number in numbers {
                prop_assert!(sequence.observe(number, false).is_none_or(|gap| gap.count > 0));
            }
        }
    }
}
