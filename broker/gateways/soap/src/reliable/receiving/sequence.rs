//! Decides what becomes of a sequence's messages, whichever protocol numbers them. It does no I/O.

use serde::{Deserialize, Serialize};

use crate::reliable::vocabulary::Numbers;

/// What may be held for want of an earlier message.
const MOST_HELD: u64 = 16_384;
const MOST_HELD_BYTES: usize = 16 << 20;
/// Of the numbers that are settled, and of those that are held. Each is in every note and every acknowledgement.
const MOST_RANGES: usize = 512;
const MOST_REFUSED_RANGES: usize = 64;

/// A message, as far as its fate depends on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) number: u64,
    pub(super) is_last: bool,
    /// Whether it must come after all lower numbers.
    pub(super) awaits_turn: bool,
    /// Its size, if it may be stored until then.
    pub(super) bytes_to_hold: Option<usize>,
}

/// What has become of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Nothing yet.
    Open,
    Held,
    Delivered,
    /// It will never be delivered, and nothing waits for it.
    Refused,
    /// It has not been taken, and the sequence takes no more.
    Closed,
    BeyondLast,
}

/// What is to be done next. The first two name one of the arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Settle(usize),
    Hold(usize),
    /// A held message's turn has come.
    Release(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sequence {
    /// The lowest number that is not settled.
    next: u64,
    /// Delivered or refused.
    #[serde(with = "pairs")]
    settled: Numbers,
    /// The latest of them that were refused.
    #[serde(with = "pairs")]
    refused: Numbers,
    /// Below this it is forgotten which were.
    remembered: u64,
    #[serde(with = "pairs")]
    held: Numbers,
    held_bytes: usize,
    last: Option<u64>,
    closed: bool,
}

impl Sequence {
    /// The highest number that a message may have.
    pub(super) const HIGHEST: u64 = i64::MAX as u64 - 1;

    pub(super) fn counting_from(first: u64) -> Self {
        Self { next: first, ..Self::default() }
    }

    pub(super) fn standing(&self, number: u64) -> Standing {
        if self.refused.contains(&number) {
            Standing::Refused
        } else if self.settled.contains(&number) {
            Standing::Delivered
        } else if self.held.contains(&number) {
            Standing::Held
        } else if self.closed {
            Standing::Closed
        } else if self.last.is_some_and(|last| number > last) {
            Standing::BeyondLast
        } else {
            Standing::Open
        }
    }

    /// The first number that is missing.
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    /// Whether it can be settled now.
    pub(super) fn is_due(&self, arrival: &Arrival) -> bool {
        let is_free = !arrival.awaits_turn && has_room(&self.settled, arrival.number);
        self.standing(arrival.number) == Standing::Open && (arrival.number == self.next || is_free)
    }

    /// The held message whose turn has come. Once no gap can be filled, none is waited for.
    pub(super) fn releasable(&self) -> Option<u64> {
        self.held.first().map(|range| *range.start()).filter(|&number| number == self.next || self.closed)
    }

    /// Holding comes last, so that nothing is held that the other arrivals would let through.
    pub(super) fn step(&self, arrivals: &[Arrival]) -> Option<Step> {
        let settle = || arrivals.iter().position(|it| self.is_due(it)).map(Step::Settle);
        let hold = || arrivals.iter().position(|it| self.may_hold(it)).map(Step::Hold);
        self.releasable().map(Step::Release).or_else(settle).or_else(hold)
    }

    fn may_hold(&self, arrival: &Arrival) -> bool {
        arrival.bytes_to_hold.is_some_and(|bytes| self.held_bytes + bytes <= MOST_HELD_BYTES)
            && arrival.awaits_turn
            && self.standing(arrival.number) == Standing::Open
            && arrival.number <= self.next + MOST_HELD
            && has_room(&self.held, arrival.number)
    }

    pub(super) fn settle(&mut self, arrival: &Arrival) {
        self.note_last(arrival);
        self.mark_settled(arrival.number);
    }

    pub(super) fn hold(&mut self, arrival: &Arrival) {
        self.note_last(arrival);
        self.held.insert(arrival.number..=arrival.number);
        self.held_bytes += arrival.bytes_to_hold.unwrap_or_default();
    }

    /// Settles a held message of that size.
    pub(super) fn release(&mut self, number: u64, bytes: usize) {
        self.held.remove(number..=number);
        self.held_bytes = self.held_bytes.saturating_sub(bytes);
        self.mark_settled(number);
    }

    /// Says of a settled message that it was not delivered.
    pub(super) fn mark_refused(&mut self, number: u64) {
        self.refused.insert(number..=number);
        if let Some(oldest) = self.refused.first().filter(|_| self.refused.len() > MOST_REFUSED_RANGES).cloned() {
            self.remembered = self.remembered.max(oldest.end() + 1);
            self.refused.remove(oldest);
        }
    }

    fn note_last(&mut self, arrival: &Arrival) {
        self.last = self.last.or(arrival.is_last.then_some(arrival.number));
    }

    fn mark_settled(&mut self, number: u64) {
        self.settled.insert(number..=number);
        self.next = self.settled.get(&self.next).map_or(self.next, |range| range.end() + 1);
    }

    /// It takes no more, and what it holds is released.
    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    /// It takes no more, and what it holds is given up. That must not have been acknowledged.
    pub(super) fn abort(&mut self) {
        (self.closed, self.held, self.held_bytes) = (true, Numbers::new(), 0);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Those that need not be sent again.
    pub(super) fn received(&self) -> Numbers {
        &self.settled | &self.held
    }

    /// Those that are known to have been delivered.
    pub(super) fn delivered(&self) -> Numbers {
        let mut delivered = self.settled.clone();
        let forgotten = self.remembered.checked_sub(1).map(|end| 0..=end);
        self.refused.iter().cloned().chain(forgotten).for_each(|range| delivered.remove(range));
        delivered
    }

    pub(super) fn refused(&self) -> &Numbers {
        &self.refused
    }
}

/// Whether the number can be added without making too many ranges.
fn has_room(numbers: &Numbers, number: u64) -> bool {
    numbers.len() < MOST_RANGES || numbers.overlaps(&(number.saturating_sub(1)..=number + 1))
}

/// Numbers are stored as the first and the last of each range.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Numbers;

    pub(super) fn serialize<S: Serializer>(numbers: &Numbers, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(numbers.iter().map(|range| (range.start(), range.end())))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Numbers, D::Error> {
        let ranges = Vec::<(u64, u64)>::deserialize(deserializer)?.into_iter().map(|(first, last)| first..=last);
        Ok(ranges.filter(|range| !range.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrival(number: u64) -> Arrival {
        Arrival { number, is_last: false, awaits_turn: true, bytes_to_hold: Some(1) }
    }

    /// Takes at most so many steps, and returns the numbers that they settle.
    fn run(sequence: &mut Sequence, arrivals: &[Arrival], steps: usize) -> Vec<u64> {
        let mut settled = Vec::new();
        for _ in 0..steps {
            match sequence.step(arrivals) {
                None => break,
                Some(Step::Hold(nth)) => sequence.hold(&arrivals[nth]),
                Some(Step::Settle(nth)) => {
                    sequence.settle(&arrivals[nth]);
                    settled.push(arrivals[nth].number);
                }
                Some(Step::Release(number)) => {
                    sequence.release(number, 1);
                    settled.push(number);
                }
            }
        }
        settled
    }

    #[test]
    fn whatever_is_lost_repeated_or_reordered_and_whenever_it_crashes_each_comes_once_and_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (first, count) = (random.u64(0..2), random.u64(1..60));
            let all: Vec<_> = (first..first + count).collect();
            let mut stored = serde_json::to_vec(&Sequence::counting_from(first)).unwrap();
            let (mut published, mut acknowledged, mut network) = (Vec::new(), Numbers::new(), Vec::new());
            for round in 0.. {
                assert!(round < 10_000, "seed {seed} makes no progress");
                // The sender resends only what it has not seen acknowledged, and the network keeps old copies.
                network.extend(all.iter().filter(|it| !acknowledged.contains(it) && random.u8(..4) == 0).map(|&it| {
                    Arrival {
                        is_last: it == first + count - 1,
                        bytes_to_hold: (it % 5 > 0).then_some(1),
                        ..arrival(it)
                    }
                }));
                random.shuffle(&mut network);
                let arrivals = network.split_off(random.usize(..=network.len()));
                let mut sequence: Sequence = serde_json::from_slice(&stored).unwrap();
                let settled = run(&mut sequence, &arrivals, random.usize(..20));
                if random.u8(..5) == 0 {
                    continue;
                }
                stored = serde_json::to_vec(&sequence).unwrap();
                published.extend(settled);
                assert!(all.starts_with(&published), "seed {seed}: {published:?}");
                if random.bool() {
                    acknowledged = sequence.received();
                }
                if published == all {
                    assert_eq!(sequence.standing(first + count), Standing::BeyondLast, "seed {seed}");
                    assert_eq!((sequence.held_bytes, sequence.step(&network)), (0, None), "seed {seed}");
                    break;
                }
            }
        }
    }

    #[test]
    fn closing_releases_what_is_held_and_aborting_does_not() {
        let mut closed = Sequence::counting_from(1);
        assert_eq!(run(&mut closed, &[5, 1, 3].map(arrival), 9), [1]);
        let mut aborted = closed.clone();
        closed.close();
        aborted.abort();
        assert_eq!(run(&mut closed, &[arrival(2)], 9), [3, 5]);
        assert_eq!(run(&mut aborted, &[arrival(2)], 9), [0; 0]);
        assert_eq!([closed.standing(2), closed.standing(3)], [Standing::Closed, Standing::Delivered]);
    }

    #[test]
    fn what_is_held_has_bounds_that_never_keep_out_the_missing_message() {
        let mut sequence = Sequence::counting_from(1);
        let too_large = Arrival { bytes_to_hold: Some(MOST_HELD_BYTES + 1), ..arrival(2) };
        assert_eq!(sequence.step(&[too_large, arrival(MOST_HELD + 2)]), None);
        for nth in 1..2 * MOST_RANGES as u64 {
            run(&mut sequence, &[arrival(2 * nth)], 1);
        }
        assert_eq!(sequence.received().len(), MOST_RANGES);
        assert_eq!(run(&mut sequence, &[arrival(1)], 9), [1, 2]);
    }

    #[test]
    fn a_refusal_that_is_forgotten_is_not_taken_for_a_delivery() {
        let mut sequence = Sequence::counting_from(0);
        for number in 0..4 * MOST_REFUSED_RANGES as u64 {
            sequence.settle(&arrival(number));
            if number % 2 == 0 {
                sequence.mark_refused(number);
            }
        }
        assert_eq!(sequence.refused().len(), MOST_REFUSED_RANGES);
        assert!(sequence.delivered().contains(&255));
        assert!(sequence.delivered().iter().all(|range| range.start() == range.end() && range.start() % 2 == 1));
    }
}
