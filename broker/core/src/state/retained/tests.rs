use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::{Draft, EntryKind};

use super::*;
use crate::state::{Memory, Provenance, TopicState, reread_checkpoint};

const MEMORY: Memory = Memory { producers: 0, ids: 0, id_age: Duration::ZERO };
const PATHS: [&str; 7] = ["t", "t-x", "t/", "t/a", "t/a!", "t/a/b", "t/ab/b"];
const PATTERNS: [&str; 8] = ["**", "*", "*/a", "t", "t/*", "t/a", "t/a/**", "t/*/b"];

fn at(micros: i64) -> Timestamp {
    Timestamp::from_micros(micros)
}

fn record(path: &str, length: usize, expiry: Option<i64>) -> Vec<u8> {
    let (body, mut bytes) = (vec![7; length], Vec::new());
    let mut draft = Draft::new(path, &body);
    (draft.retain, draft.expiry) = (true, expiry.map(at));
    draft.encode(&mut bytes);
    bytes
}

/// Its time is its position.
fn entry(position: u64, mut record: Vec<u8>) -> Entry {
    let blocks_length = Provenance { retains: true, ..Provenance::default() }.append_to(&mut record);
    let mut entry = Entry::new(EntryKind::MESSAGES, 1, record.into());
    (entry.first_position, entry.stored_time, entry.blocks_length) = (position, at(position as i64), blocks_length);
    entry
}

fn positions(retained: &Retained, pattern: &Pattern, now: Timestamp) -> Vec<u64> {
    let first = retained.page(pattern, None, now);
    let pages = std::iter::successors(Some(first), |page| Some(retained.page(pattern, Some(page.next.as_ref()?), now)));
    pages.flat_map(|page| page.messages).map(|kept| kept.position).collect()
}

#[test]
fn room_is_promised_until_a_proposal_fails_and_comes_back_with_expiry() {
    let (brief, other) = (record("t/a", 1, Some(10)), record("t/b", 1, None));
    let mut retained = Retained { ceiling: 200, ..Retained::default() };
    let admit = |retained: &mut Retained, bytes: &[u8], position, now| {
        retained.admit(Record::read(bytes).unwrap(), position, false, at(now))
    };

    assert_eq!(admit(&mut retained, &other, 1, 1), Novelty::New);
    assert_eq!(admit(&mut retained, &brief, 2, 1), Novelty::NoRoom);
    retained.forget_from(1);
    assert_eq!(admit(&mut retained, &brief, 1, 1), Novelty::New);
    retained.commit(&entry(1, brief));
    assert_eq!([9, 10].map(|now| retained.would_fit(&[("t/b".into(), 170)], 200, at(now))), [false, true]);
    assert_eq!([9, 10].map(|now| admit(&mut retained, &other, 2, now)), [Novelty::NoRoom, Novelty::New]);
}

#[test]
fn an_identity_that_has_used_its_share_of_the_notes_hinders_no_other() {
    let noting = |path: &str, length| {
        let (body, mut bytes) = ([Transaction::default().encode(), record(path, length, None)].concat(), Vec::new());
        Draft::new(Transaction::PATH, &body).encode(&mut bytes);
        bytes
    };
    let write = |retained: &mut Retained, position, path: &str, length| {
        (retained.ceiling, retained.shares.ceiling) = (u64::MAX, 1000);
        retained.admit(Record::read(&noting(path, length)).unwrap(), position, false, at(0))
    };
    let (mut retained, [first, second]) = (Retained::default(), ["$note/mqtt/ada/1", "$note/amqp/ada/2"]);

    assert_eq!(write(&mut retained, 1, first, 500), Novelty::New);
    assert_eq!(write(&mut retained, 2, second, 500), Novelty::OverShare);
    assert_eq!(write(&mut retained, 2, "$note/mqtt/bob/1", 500), Novelty::New);
    assert_eq!(write(&mut retained, 3, "$note/mqtt//nobody's", 5000), Novelty::New);
    retained.forget_from(2);
    assert_eq!(write(&mut retained, 2, "$note/mqtt/bob/2", 500), Novelty::New);
    retained.commit(&entry(1, noting(first, 500)));

    let mut section = Vec::new();
    retained.encode(&mut section);
    for mut retained in [retained, Retained::decode(Fields(&section)).unwrap()] {
        assert_eq!(write(&mut retained, 3, second, 500), Novelty::OverShare);
        assert_eq!(write(&mut retained, 3, first, 600), Novelty::New);
        retained.commit(&entry(3, noting(first, 0)));
        assert_eq!(write(&mut retained, 4, second, 500), Novelty::New);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    /// The long bodies each end a page.
    #[test]
    fn pages_hold_the_latest_of_each_path_whenever_the_checkpoint_is_taken(
        messages in prop::collection::vec(
            (prop::sample::select(&PATHS[..]), prop::sample::select(&[0, 1, 1, PAGE_BYTES][..]), prop::option::of(0..40i64)),
            1..20,
        ),
        checkpoint_at in 1..20u64,
    ) {
        let (mut state, mut latest, now) = (TopicState::new(MEMORY), BTreeMap::new(), 20);
        for (position, (path, length, expiry)) in (1..).zip(messages) {
            state.replay(&entry(position, record(path, length, expiry)));
            latest.insert(path, Some(position).filter(|_| length > 0 && expiry.is_none_or(|expiry| expiry > now)));
            if position == checkpoint_at {
                state = TopicState::from_checkpoint(&state.checkpoint(), MEMORY).unwrap();
            }
        }

        for pattern in PATTERNS.map(|pattern| pattern.parse::<Pattern>().unwrap()) {
            let expected: Vec<_> = latest.iter().filter(|(path, _)| pattern.matches(path)).filter_map(|it| *it.1).collect();
            prop_assert_eq!(positions(&state.retained, &pattern, at(now)), expected);
        }
        state.retained.end_at(0);
        prop_assert_eq!((state.retained.size, state.retained.expiring.len()), (0, 0));
    }

    #[test]
    fn a_damaged_section_is_read_or_refused(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut state = TopicState::new(MEMORY);
        state.replay(&entry(1, record("t/a", 3, Some(50))));
        state.replay(&entry(2, record("t/b", 9, None)));
        let mut bytes = state.checkpoint();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);

        if let Some(again) = reread_checkpoint(&bytes) {
            prop_assert_eq!(reread_checkpoint(&again).map(|bytes| bytes.len()), Some(again.len()));
        }
    }
}
