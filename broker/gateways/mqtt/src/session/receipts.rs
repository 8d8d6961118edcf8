//! The PUBACKs and PUBRECs that a client is owed. They go out in the order of its messages, whichever is stored first.

use std::collections::{BTreeSet, VecDeque};

use crate::codec::{Ack, AckKind, Dialect, Fault, Reason};

#[derive(Default)]
pub(super) struct Receipts {
    /// Their numbers never fall.
    owed: VecDeque<Owed>,
    /// How many have no outcome yet.
    awaited: usize,
    /// The core's numbers for the messages to inboxes, at any QoS, that have no outcome yet.
    to_inboxes: BTreeSet<u64>,
}

struct Owed {
    /// The core's number for the message, or for an earlier one if the core was not asked.
    number: u64,
    id: u16,
    kind: AckKind,
    outcome: Outcome,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Awaited,
    Taken(Reason),
    Refused(Box<Fault>),
    /// The connection ends without an answer to this message or a later one.
    Fatal,
}

impl Receipts {
    #[inline]
    pub(super) fn await_outcome(&mut self, number: u64, kind: AckKind, id: u16) {
        self.awaited += 1;
        self.owed.push_back(Owed { number, id, kind, outcome: Outcome::Awaited });
    }

    pub(super) fn note_reply(&mut self, number: u64) {
        self.to_inboxes.insert(number);
    }

    /// Whether a message that has no outcome yet went to an inbox.
    pub(super) fn is_reply(&self, number: u64) -> bool {
        self.to_inboxes.contains(&number)
    }

    /// For a message that the gateway has judged itself.
    pub(super) fn owe(&mut self, kind: AckKind, id: u16, outcome: Outcome) {
        let number = self.owed.back().map_or(0, |last| last.number);
        self.owed.push_back(Owed { number, id, kind, outcome });
    }

    /// Gives consecutive messages their outcome, shows the ids of those at QoS 2, and says how many were above QoS 0.
    #[inline]
    pub(super) fn settle(&mut self, first: u64, count: u32, outcome: &Outcome, mut show: impl FnMut(u16)) -> usize {
        let (start, end) = (self.owed.partition_point(|owed| owed.number < first), first + u64::from(count));
        while let Some(&number) = self.to_inboxes.range(first..end).next() {
            self.to_inboxes.remove(&number);
        }
        let mut settled = 0;
        for owed in self.owed.range_mut(start..).take_while(|owed| owed.number < end) {
            if matches!(owed.outcome, Outcome::Awaited) {
                (owed.outcome, settled) = (outcome.clone(), settled + 1);
                if owed.kind == AckKind::Received {
                    show(owed.id);
                }
            }
        }
        self.awaited -= settled;
        settled
    }

    #[inline]
    pub(super) fn put_due(&mut self, dialect: Dialect, out: &mut Vec<u8>) {
        while let Some(&Owed { id, kind, ref outcome, .. }) = self.owed.front() {
            match outcome {
                Outcome::Awaited | Outcome::Fatal => return,
                &Outcome::Taken(reason) => Ack { kind, id, reason }.put(dialect.version, out),
                Outcome::Refused(fault) => dialect.put_refusing_ack(kind, id, fault, out),
            }
            self.owed.pop_front();
        }
        // A connection at rest keeps nothing of its last burst.
        self.owed.shrink_to(0);
    }

    pub(super) fn awaits_outcomes(&self) -> bool {
        self.awaited > 0
    }

    /// Roughly: the words of refusals are not counted.
    pub(super) fn heap_size(&self) -> usize {
        self.owed.len() * size_of::<Owed>()
    }
}
