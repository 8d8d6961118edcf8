use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::{Draft, Part};

use super::*;

const UPLOADER: u64 = 7;
const FRAGMENTS: u32 = 3;

fn terms(key: u8) -> TransferTerms {
    TransferTerms { key: [key; 16], uploader: UPLOADER, size: 25, fragment_size: 10 }
}

/// A leader with a log whose tail may yet fail.
#[derive(Default)]
struct Leader {
    state: Transfers,
    log: Vec<Entry>,
    proposed: VecDeque<Entry>,
}

impl Leader {
    fn step(&mut self, step: TransferStep) {
        self.state.proposed(step);
        self.proposed.push_back(Entry::new(EntryKind::TRANSFER, 0, step.encode()));
    }

    fn offer(&mut self, part: Part, uploader: u64) -> Result<(), Code> {
        let verdict = match part {
            Part::Fragment(it) => {
                self.state.admit(it, uploader, 10).map(|is_new| is_new.then_some(EntryKind::FRAGMENT))
            }
            Part::Manifest(it) => self.state.check_manifest(it, uploader).map(|()| {
                self.state.manifest_proposed(it.transfer);
                Some(EntryKind::MESSAGES)
            }),
        };
        let (mut draft, mut record) = (Draft::new("files", b""), Vec::new());
        draft.part = Some(part);
        draft.encode(&mut record);
        self.proposed.extend(verdict.map_err(|it| it.code)?.map(|kind| Entry::new(kind, 0, record.into())));
        Ok(())
    }

    fn fragment(&mut self, transfer: u64, number: u32) -> Result<(), Code> {
        self.offer(Part::Fragment(Fragment { transfer, number }), UPLOADER)
    }

    fn manifest(&mut self, transfer: u64) -> Result<(), Code> {
        self.offer(Part::Manifest(terms(0).manifest(transfer)), UPLOADER)
    }

    fn commit(&mut self, most: usize) {
        for mut entry in self.proposed.drain(..most.min(self.proposed.len())) {
            entry.index = self.log.len() as u64 + 1;
            entry.stored_time = Timestamp::from_micros(entry.index.cast_signed());
            self.state.commit(&entry);
            self.log.push(entry);
        }
    }

    fn with_open_transfer() -> Self {
        let mut leader = Self::default();
        leader.step(TransferStep::Open(1, terms(0)));
        leader.commit(1);
        leader
    }
}

fn saved(state: &Transfers) -> Vec<u8> {
    let mut bytes = Vec::new();
    state.encode(&mut bytes);
    bytes
}

#[derive(Clone, Debug)]
enum Act {
    Open(u8),
    /// Of the transfer with this key: so many fragments from this number on, and then its manifest.
    Send(u8, u32, u32),
    GiveUp(u8),
    Commit(usize),
    Fail,
    Restart,
}

fn acts() -> impl Strategy<Value = Vec<Act>> {
    let act = prop_oneof![
        3 => (0..2u8).prop_map(Act::Open),
        6 => (0..2u8, 0..FRAGMENTS, 0..=FRAGMENTS).prop_map(|(key, from, count)| Act::Send(key, from, count)),
        1 => (0..2u8).prop_map(Act::GiveUp),
        6 => (1..5usize).prop_map(Act::Commit),
        1 => Just(Act::Fail),
        1 => Just(Act::Restart),
    ];
    prop::collection::vec(act, 0..80)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_stored_manifest_has_each_fragment_once_and_a_replica_knows_the_same(acts in acts()) {
        let (mut leader, mut known) = (Leader::default(), [0; 2]);
        for (id, act) in (1..).zip(acts) {
            match act {
                Act::Open(key) => leader.step(TransferStep::Open(id, terms(key))),
                Act::Send(key, from, count) => {
                    (from..from + count).for_each(|number| _ = leader.fragment(known[usize::from(key)], number));
                    let _ = leader.manifest(known[usize::from(key)]);
                }
                Act::GiveUp(key) => leader.step(TransferStep::GiveUp(known[usize::from(key)])),
                Act::Commit(most) => leader.commit(most),
                Act::Fail => {
                    leader.proposed.clear();
                    leader.state.forget_uncommitted();
                }
                Act::Restart => {
                    leader.proposed.clear();
                    leader.state = Transfers::decode(Fields(&saved(&leader.state)))?;
                }
            }
            for (key, known) in (0..).zip(&mut known) {
                *known = leader.state.find(&terms(key).key).map_or(*known, |(id, _)| id);
            }
        }

        let part_at = |index: u64| Record::read(&leader.log[index as usize - 1].payload).ok()?.fragment();
        for Manifest { transfer, .. } in leader.log.iter().filter_map(|entry| entry.records().next()?.manifest()) {
            let expected = Vec::from_iter((0..FRAGMENTS).map(|number| Fragment { transfer, number }));
            let (indexes, _) = leader.state.fragments(transfer).unwrap();
            prop_assert_eq!(&Vec::from_iter(indexes.iter().filter_map(|&index| part_at(index))), &expected);
            let stored = (1..=leader.log.len() as u64).filter_map(part_at).filter(|it| it.transfer == transfer);
            prop_assert_eq!(Vec::from_iter(stored), expected);
        }
        let mut replica = Transfers::default();
        leader.log.iter().for_each(|entry| replica.commit(entry));
        prop_assert_eq!(saved(&replica), saved(&leader.state));
    }

    #[test]
    fn any_bytes_are_refused_or_read(bytes in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..200)) {
        if let Ok(state) = Transfers::decode(Fields(&bytes)) {
            prop_assert!(saved(&state).len() <= bytes.len());
        }
        if let Ok(step) = TransferStep::decode(Fields(&bytes)) {
            prop_assert!(bytes.starts_with(&step.encode()));
        }
    }
}

#[test]
fn only_its_uploader_adds_to_a_transfer_and_only_within_its_room() {
    let (mut leader, first) = (Leader::with_open_transfer(), Fragment { transfer: 1, number: 0 });

    assert_eq!(leader.offer(Part::Fragment(first), UPLOADER + 1), Err(Code::Sequence));
    assert_eq!(leader.state.admit(first, UPLOADER, 11).map_err(|it| it.code), Err(Code::BadRequest));
    (0..FRAGMENTS).for_each(|number| leader.fragment(1, number).unwrap());
    assert_eq!(leader.fragment(1, FRAGMENTS), Err(Code::BadRequest));

    let manifest = terms(0).manifest(1);
    assert_eq!(leader.offer(Part::Manifest(manifest), UPLOADER + 1), Err(Code::Sequence));
    assert_eq!(leader.offer(Part::Manifest(Manifest { size: 26, ..manifest }), UPLOADER), Err(Code::BadRequest));
    assert_eq!(leader.manifest(1), Ok(()));
    for committed in [0, 4] {
        leader.commit(committed);
        assert_eq!(leader.manifest(1), Err(Code::Conflict));
    }
}

#[test]
fn a_silent_transfer_is_an_orphan_whose_room_is_freed() {
    let mut leader = Leader::with_open_transfer();
    leader.fragment(1, 0).unwrap();
    leader.commit(1);
    assert_eq!(leader.state.reserved(), 15);
    assert!(leader.state.silent_since(Timestamp::from_micros(1), None).is_empty());
    assert_eq!(leader.state.silent_since(Timestamp::from_micros(2), None), [1]);

    leader.step(TransferStep::GiveUp(1));
    leader.commit(1);

    assert_eq!((leader.state.reserved(), leader.state.loose_end), (0, 3));
    assert_eq!(leader.fragment(1, 1), Err(Code::Sequence));
}

#[test]
fn a_message_is_forgotten_with_its_first_fragment_and_reopened_without_its_last() {
    let mut leader = Leader::with_open_transfer();
    (0..FRAGMENTS).for_each(|number| leader.fragment(1, number).unwrap());
    leader.manifest(1).unwrap();
    leader.commit(4);
    let mut damaged = Transfers::decode(Fields(&saved(&leader.state))).unwrap();

    leader.state.trim_before(2);
    assert_eq!(leader.state.fragments(1), Some((&[2, 3, 4][..], 10)));
    leader.state.trim_before(3);
    assert_eq!(leader.state.fragments(1), None);

    damaged.end_at(4);
    assert_eq!(damaged.find(&terms(0).key), Some((1, 2)));
}
