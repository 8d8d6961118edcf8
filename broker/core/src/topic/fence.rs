//! Keeps a producer's order when a topic has no room for a moment: what was sent behind a refused message is refused
//! too, so that the producer can send them all again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use tidings_wire::Refusal;

use crate::log::Slot;
use crate::state::Provenance;

/// By then, whatever was on its way has arrived.
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Fences {
    /// By producer.
    raised: HashMap<u64, Fence>,
    /// The producer and first sequence of each proposal that may yet fail.
    uncommitted: VecDeque<(Slot, u64, u64)>,
}

struct Fence {
    sequence: u64,
    refusal: Refusal,
    until: Instant,
}

impl Fences {
    /// Why records from this sequence on must wait, unless their producer has begun again or given up on the refused.
    pub(super) fn check(&mut self, provenance: &Provenance, sequence: u64) -> Option<Refusal> {
        let fence = self.raised.get(&provenance.producer)?;
        // A client that never says what is settled could not show that it has given up.
        if sequence > fence.sequence
            && (1..=fence.sequence).contains(&provenance.settled)
            && Instant::now() < fence.until
        {
            return Some(fence.refusal.clone());
        }
        self.raised.remove(&provenance.producer);
        None
    }

    pub(super) fn raise(&mut self, producer: u64, sequence: u64, refusal: &Refusal) {
        if producer == 0 {
            return;
        }
        let now = Instant::now();
        if self.raised.len() == self.raised.capacity() {
            self.raised.retain(|_, fence| now < fence.until);
        }
        let fence = self.raised.entry(producer).or_insert_with(|| Fence {
            sequence,
            refusal: refusal.clone(),
            until: now + LONGEST,
        });
        fence.sequence = fence.sequence.min(sequence);
    }

    pub(super) fn proposed(&mut self, slot: Slot, producer: u64, sequence: u64) {
        self.uncommitted.push_back((slot, producer, sequence));
    }

    pub(super) fn committed(&mut self, slot: Slot) {
        self.uncommitted.pop_front_if(|(proposed, ..)| *proposed == slot);
    }

    /// Every open proposal has failed.
    pub(super) fn failed(&mut self, refusal: &Refusal) {
        std::mem::take(&mut self.uncommitted)
            .into_iter()
            .for_each(|(_, producer, sequence)| self.raise(producer, sequence, refusal));
    }
}
