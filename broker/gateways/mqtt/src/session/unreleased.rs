//! The client's QoS 2 messages, from PUBLISH to PUBREL.
//!
//! A message and the note cannot be stored in one step. So in a session that is kept, the note first gives the packet id
//! a serial, and the message is then published under an id made of that. If the broker dies before the note says that
//! it is stored, the client sends it again, it gets the same id, and its topic knows it for a repeat.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// How many a client of MQTT 5 may have.
pub(crate) const RECEIVE_MAXIMUM: u16 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has a serial, and may or may not have been stored through an earlier connection.
    Reserved,
    /// The core has it from this connection.
    Offered,
    Stored,
}

#[derive(Clone, Copy)]
struct Entry {
    /// 0 in a session that is not kept.
    serial: u64,
    stage: Stage,
}

pub(super) struct Unreleased {
    nonce: u64,
    last_serial: u64,
    entries: BTreeMap<u16, Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedUnreleased {
    nonce: u64,
    last_serial: u64,
    runs: Vec<Run>,
}

/// The first and the last of consecutive packet ids, the first one's serial, and whether they are stored.
#[derive(Serialize, Deserialize)]
struct Run(u16, u16, u64, bool);

impl Unreleased {
    pub(super) fn new(nonce: u64) -> Self {
        Self { nonce, last_serial: 0, entries: BTreeMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn stage(&self, id: u16) -> Option<Stage> {
        self.entries.get(&id).map(|entry| entry.stage)
    }

    pub(super) fn reserve(&mut self, id: u16) {
        self.entries.entry(id).or_insert_with(|| {
            self.last_serial += 1;
            Entry { serial: self.last_serial, stage: Stage::Reserved }
        });
    }

    /// Returns the id under which to publish it, if it has a serial.
    pub(super) fn offer<'a>(&mut self, id: u16, scratch: &'a mut String) -> Option<&'a str> {
        let entry = self.entries.entry(id).or_insert(Entry { serial: 0, stage: Stage::Offered });
        entry.stage = Stage::Offered;
        scratch.clear();
        (entry.serial != 0 && write!(scratch, "mqtt-{:016x}-{}", self.nonce, entry.serial).is_ok()).then_some(scratch)
    }

    pub(super) fn note_stored(&mut self, id: u16) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.stage == Stage::Offered) {
            entry.stage = Stage::Stored;
        }
    }

    /// Says whether it was known.
    pub(super) fn remove(&mut self, id: u16) -> bool {
        self.entries.remove(&id).is_some()
    }

    pub(super) fn save(&self) -> SavedUnreleased {
        let mut runs = Vec::new();
        for (&id, entry) in &self.entries {
            let is_stored = entry.stage == Stage::Stored;
            match runs.last_mut() {
                Some(Run(first, last, serial, were_stored))
                    if *last == id - 1
                        && *serial + u64::from(id - *first) == entry.serial
                        && *were_stored == is_stored =>
                {
                    *last = id;
                }
                _ => runs.push(Run(id, id, entry.serial, is_stored)),
            }
        }
        SavedUnreleased { nonce: self.nonce, last_serial: self.last_serial, runs }
    }

    pub(super) fn restore(SavedUnreleased { nonce, last_serial, runs }: SavedUnreleased) -> Self {
        let entries = runs.into_iter().flat_map(|Run(first, last, serial, is_stored)| {
            let stage = if is_stored { Stage::Stored } else { Stage::Reserved };
            (first..=last).map(move |id| (id, Entry { serial: serial.wrapping_add((id - first).into()), stage }))
        });
        Self { nonce, last_serial, entries: entries.collect() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_message_has_the_same_id_after_a_crash_unless_it_is_known_to_be_stored(
            steps in prop::collection::vec((0..4u8, 65_526..=u16::MAX), 0..60),
        ) {
            let (mut before, mut scratch, mut other) = (Unreleased::new(7), String::new(), String::new());
            for (step, id) in steps {
                match step {
                    0 => _ = before.remove(id),
                    1 => before.note_stored(id),
                    2 if before.stage(id).is_some() => _ = before.offer(id, &mut scratch),
                    _ => before.reserve(id),
                }
            }
            let mut after = Unreleased::restore(before.save());
            for id in 65_526..=u16::MAX {
                let expected = before.stage(id).map(|stage| if stage == Stage::Stored { stage } else { Stage::Reserved });
                prop_assert_eq!(after.stage(id), expected);
                prop_assert_eq!(after.offer(id, &mut scratch), before.offer(id, &mut other));
            }
        }
    }
}
