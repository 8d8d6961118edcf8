use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::Draft;

use super::Novelty::{New, Passed, StoredAt};
use super::*;

const MEMORY: Memory = Memory { producers: 8, ids: 4, id_age: Duration::from_secs(60) };

/// A topic's leader, without the log.
struct Leader {
    state: TopicState,
    proposed: Vec<Entry>,
    committed: Vec<Entry>,
    now: Timestamp,
}

impl Leader {
    fn new() -> Self {
        let mut state = TopicState::new(MEMORY);
        state.end_at(1, 1);
        Self { state, proposed: Vec::new(), committed: Vec::new(), now: Timestamp::from_micros(1) }
    }

    fn offer(&mut self, producer: u64, settled: u64, messages: &[(u64, Option<&str>)]) -> Vec<Novelty> {
        let encode = |messages: &mut dyn Iterator<Item = &(u64, Option<&str>)>| {
            let mut records = Vec::new();
            for &(sequence, id) in messages {
                let mut draft = Draft::new("t", b"");
                (draft.producer, draft.sequence, draft.id) = (producer, sequence, id);
                draft.encode(&mut records);
            }
            records
        };
        let tail = self.proposed.last().or(self.committed.last());
        let (index, position) = tail.map_or((1, 1), |entry| (entry.index + 1, entry.next_position()));
        let provenance = Provenance { producer, settled, has_ids: true, ..Provenance::default() };
        let verdicts = self.state.admit(&provenance, Records::new(&encode(&mut messages.iter())), position, self.now);
        let verdicts = verdicts.unwrap_or_else(|| vec![Novelty::New; messages.len()]);

        let mut payload = encode(&mut messages.iter().zip(&verdicts).filter(|it| *it.1 == Novelty::New).map(|it| it.0));
        let count = Records::new(&payload).count() as u32;
        let blocks_length = provenance.append_to(&mut payload);
        let mut entry = Entry::new(EntryKind::MESSAGES, count, payload.into());
        (entry.index, entry.first_position, entry.stored_time, entry.blocks_length) =
            (index, position, self.now, blocks_length);
        self.proposed.extend((count > 0).then_some(entry));
        verdicts
    }

    fn commit(&mut self) {
        self.proposed.iter().for_each(|entry| self.state.commit(entry));
        self.committed.append(&mut self.proposed);
    }

    fn fail(&mut self) {
        self.proposed.clear();
        self.state.forget_uncommitted();
    }
}

#[test]
fn a_refused_sequence_never_passes_for_stored() {
    let mut leader = Leader::new();
    leader.offer(7, 0, &[(1, None)]);
    leader.commit();
    leader.offer(7, 0, &[(2, None)]);
    leader.fail();
    leader.offer(7, 0, &[(3, None)]);

    assert_eq!(
        leader.offer(7, 0, &[(1, None), (2, None), (3, None), (4, None)]),
        [StoredAt(1), Passed, StoredAt(2), New]
    );
}

#[test]
fn what_failed_to_commit_can_be_offered_again() {
    let mut leader = Leader::new();
    leader.offer(7, 0, &[(1, Some("a"))]);
    leader.fail();

    assert_eq!(leader.offer(7, 0, &[(1, Some("a")), (2, Some("a"))]), [New, StoredAt(1)]);
}

#[test]
fn a_checkpoint_leaves_out_what_is_only_proposed() {
    let mut leader = Leader::new();
    leader.offer(7, 0, &[(1, Some("a"))]);
    leader.commit();
    leader.offer(7, 0, &[(2, Some("b"))]);
    (leader.state, leader.proposed) =
        (TopicState::from_checkpoint(&leader.state.checkpoint(), MEMORY).unwrap(), Vec::new());

    assert_eq!(leader.offer(7, 0, &[(1, None), (2, Some("b")), (3, Some("a"))]), [StoredAt(1), New, StoredAt(1)]);
}

#[test]
fn the_longest_silent_producers_are_forgotten_first() {
    let mut leader = Leader::new();
    for producer in 2..100 {
        leader.offer(producer, 0, &[(1, None)]);
        leader.offer(1, producer, &[(producer, None)]);
        leader.commit();
    }

    assert!(leader.state.checkpoint().len() < 600);
    assert!(matches!(leader.offer(1, 0, &[(99, None)])[..], [StoredAt(_)]));
    assert!(matches!(leader.offer(99, 0, &[(1, None)])[..], [StoredAt(_)]));
    assert_eq!(leader.offer(2, 0, &[(1, None)]), [New]);
}

#[test]
fn a_log_that_lost_its_end_does_not_pass_its_next_messages_for_acknowledged() {
    let mut state = TopicState::new(MEMORY);
    state.durables.entry(3).or_default().take(Step::Done(0..50));
    state.end_at(9, 40);

    assert_eq!(state.durables[&3].floor(), 40);
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..99u64, 0..9u64).prop_map(|(start, length)| Step::Done(start..start + length)),
        any::<(u64, u16, u16)>()
            .prop_map(|(position, deliveries, failures)| Step::Tried(position, Tries { deliveries, failures })),
        (0..99u64, ".*").prop_map(|(position, detail)| {
            Step::Doomed(position, Box::new(Death { reason: "rejected".into(), detail: detail.into() }))
        }),
        any::<u64>().prop_map(Step::Doubt),
        any::<u64>().prop_map(Step::Reset),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn steps_come_back_from_the_log_and_from_a_checkpoint(steps in prop::collection::vec(step(), 1..40)) {
        let (mut expected, mut encoded, mut state) = (Progress::default(), Steps::default(), TopicState::new(MEMORY));
        steps.iter().for_each(|step| expected.take(step.clone()));
        encoded.extend(5, steps);
        state.replay(&Entry::new(EntryKind::PROGRESS, 0, encoded.into_bytes().into()));

        prop_assert_eq!(&state.durables[&5], &expected);
        prop_assert_eq!(&TopicState::from_checkpoint(&state.checkpoint(), MEMORY).unwrap().durables[&5], &expected);
    }

    /// Whatever commits or fails, no sequence is stored twice, and a restart answers as the leader would have.
    #[test]
    fn replaying_the_log_arrives_at_the_leaders_state(
        rounds in prop::collection::vec((1..4u64, 1..30u64, 0..6usize, 0..4u8), 1..60),
    ) {
        let (ids, mut leader) = ([Some("a"), Some("b"), Some("c"), None, None, None], Leader::new());
        for (producer, sequence, id, fate) in rounds {
            leader.offer(producer, 0, &[(sequence, ids[id]), (sequence + 1, None)]);
            match fate {
                0 => leader.fail(),
                1 => leader.commit(),
                _ => {}
            }
        }
        leader.commit();
        let mut restarted = Leader::new();
        leader.committed.iter().for_each(|entry| restarted.state.replay(entry));
        restarted.committed.clone_from(&leader.committed);

        for entry in leader.committed.clone() {
            for (position, record) in (entry.first_position..).zip(entry.records()) {
                prop_assert_eq!(restarted.offer(record.producer(), 0, &[(record.sequence(), None)]), [StoredAt(position)]);
            }
        }
        for probe in ids.map(|id| [(99, id)]) {
            prop_assert_eq!(restarted.offer(0, 0, &probe), leader.offer(0, 0, &probe));
        }
    }

    #[test]
    fn a_damaged_checkpoint_is_read_or_refused(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut leader = Leader::new();
        leader.offer(7, 0, &[(1, Some("a")), (3, Some("b"))]);
        leader.commit();
        leader.state.durables.entry(3).or_default().take(Step::Done(0..2));
        let mut bytes = leader.state.checkpoint();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);

        if let Some(again) = reread_checkpoint(&bytes) {
            prop_assert_eq!(reread_checkpoint(&again).map(|bytes| bytes.len()), Some(again.len()));
        }
    }
}
