//! A stand-in's events on their way back to the broker that has the subscription.
//!
//! A delivery's tail holds each record once, however many subscriptions get it:
//!
//! ```text
//! item = position: u64 | count of keys: u32 | keys, each u32 | record
//! ```

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidings_wire::{Fields, LogName, Notes, Notice, Record, Refusal, Timestamp, build};

use super::letter::Letters;
use crate::event::Pick;
use crate::{Delivery, Event};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Dispatch {
    /// The stored time, the earlier deliveries, and flags. Short, since one comes with every entry.
    #[serde(rename = "d")]
    Delivery(i64, u16, u8),
    Progress(u64, u64),
    Notice(u64, Notice),
    Synced(u64, Result<(), Refusal>),
}

const RESENT: u8 = 1;
const URGENT: u8 = 2;
const UNORDERED: u8 = 4;

pub(super) fn write(event: Event, out: &mut Letters) {
    match event {
        Event::Delivery(delivery) => write_delivery(&delivery, out),
        Event::Progress { key, through, .. } => out.write(&Dispatch::Progress(key, through), &[]),
        Event::Notice(key, notice) => out.write(&Dispatch::Notice(key, notice), &[]),
        Event::Synced(number, outcome) => out.write(&Dispatch::Synced(number, outcome), &[]),
        Event::Stored(_) | Event::Rejected(_) | Event::Shaped(_) | Event::Reply(_) => {}
    }
}

fn write_delivery(delivery: &Delivery, out: &mut Letters) {
    let flags = [(delivery.notes.resent, RESENT), (delivery.is_urgent, URGENT), (delivery.is_unordered, UNORDERED)];
    let flags = flags.into_iter().map(|(is_set, flag)| u8::from(is_set) * flag).sum();
    let head = Dispatch::Delivery(delivery.stored_time.as_micros(), delivery.notes.earlier_deliveries, flags);
    out.compose(&head, |out| {
        out.reserve(delivery.bytes().min(delivery.heap_size()));
        for picks in delivery.picks.chunk_by(|a, b| a.position == b.position) {
            out.extend_from_slice(&picks[0].position.to_le_bytes());
            out.extend_from_slice(&(picks.len() as u32).to_le_bytes());
            picks.iter().for_each(|pick| out.extend_from_slice(&(pick.key as u32).to_le_bytes()));
            out.extend_from_slice(picks[0].bytes(&delivery.records));
        }
    });
}

pub(super) fn read(head: Dispatch, tail: Bytes, log: LogName) -> Option<Event> {
    Some(match head {
        Dispatch::Delivery(stored_time, earlier_deliveries, flags) => {
            let picks = read_picks(&tail)?;
            Event::Delivery(Delivery {
                notes: build!(Notes { earlier_deliveries: earlier_deliveries, resent: flags & RESENT != 0 }),
                is_urgent: flags & URGENT != 0,
                is_unordered: flags & UNORDERED != 0,
                ..Delivery::new(log, Timestamp::from_micros(stored_time), tail, picks)
            })
        }
        Dispatch::Progress(key, through) => Event::Progress { key, log, through },
        Dispatch::Notice(key, notice) => Event::Notice(key, notice),
        Dispatch::Synced(number, outcome) => Event::Synced(number, outcome),
    })
}

fn read_picks(items: &[u8]) -> Option<Vec<Pick>> {
    let (mut fields, mut picks) = (Fields(items), Vec::new());
    while !fields.0.is_empty() {
        let (position, count) = (fields.u64().ok()?, fields.u32().ok()?);
        let (keys, _) = fields.bytes((count as usize).checked_mul(4)?).ok()?.as_chunks();
        let (start, length) = ((items.len() - fields.0.len()) as u32, Record::read(fields.0).ok()?.as_bytes().len());
        fields.bytes(length).ok()?;
        let pick = |key| Pick { key: u32::from_le_bytes(key).into(), position, start, length: length as u32 };
        picks.extend(keys.iter().copied().map(pick));
    }
    Some(picks)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tidings_wire::Draft;

    use super::super::letter::take_letter;
    use super::*;

    fn messages(delivery: &Delivery) -> Vec<(u64, u64, Vec<u8>)> {
        delivery.iter().map(|message| (message.key, message.position, message.bytes.to_vec())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_delivery_comes_back_whole_with_each_record_sent_once_and_no_damage_panics(
            wanted in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..200), prop::collection::vec(any::<u32>(), 1..9)), 1..9),
            (at, flip) in (any::<prop::sample::Index>(), 1..=255u8),
        ) {
            let (mut records, mut picks) = (Vec::new(), Vec::new());
            for (position, (body, keys)) in (7..).zip(&wanted) {
                let start = records.len() as u32;
                Draft::new("t", body).encode(&mut records);
                let length = records.len() as u32 - start;
                picks.extend(keys.iter().map(|&key| Pick { key: key.into(), position, start, length }));
            }
            let most = records.len() + 12 * wanted.len() + 4 * picks.len() + 32;
            let delivery = Delivery::new(LogName::default(), Timestamp::from_micros(9), records.into(), picks);
            let mut out = Letters::default();
            write_delivery(&delivery, &mut out);
            let sent = out.take();

            let (head, tail) = take_letter(&mut sent.clone()).unwrap();
            let Some(Event::Delivery(came)) = read(head, tail, LogName::default()) else { panic!("no delivery") };
            prop_assert_eq!(messages(&came), messages(&delivery));
            prop_assert!(sent.len() <= most);

            let mut damaged = sent.to_vec();
            *at.get_mut(&mut damaged) ^= flip;
            prop_assert!(crate::reread_letters(&damaged) <= 1);
        }
    }
}
