use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidings_wire::{Code, Consumer, Gap, Grasp, LogName, Refusal, Transaction, Verdict};

use super::*;

const KEY: u64 = 7;
const LOG: LogName = LogName { topic: 1, shard: 0 };

fn tag(serial: u64) -> Tag {
    Tag { serial, key: KEY }
}

fn holding(mode: Mode, positions: impl IntoIterator<Item = u64>) -> Consumers {
    let mut consumers = Consumers::default();
    consumers.open(KEY, &mut Selection::new("a").consumed_by(Consumer::durable("d").in_flight(10)), None, mode);
    consumers.notice(KEY, Notice::Attached(Grasp { durable: 1, log: LOG, epoch: 1 }));
    // Makes the index, so that it must be kept up.
    assert_eq!(consumers.find(b"", None), None);
    for (serial, position) in (0..).zip(positions) {
        consumers.enter_named(tag(serial), Source::Message(LOG, position), &position.to_le_bytes());
    }
    consumers
}

fn due(consumers: &mut Consumers) -> Vec<(u64, u64)> {
    std::mem::take(&mut consumers.due).into_runs().flat_map(|run| run.positions).map(|it| (it.start, it.end)).collect()
}

#[test]
fn auto_acknowledges_only_what_was_written() {
    let mut written = holding(Mode::Auto, 1..4);
    assert_eq!(due(&mut written), []);
    written.note_write(true);
    assert_eq!(due(&mut written), [(1, 4)]);

    let mut lost = holding(Mode::Auto, 1..4);
    lost.note_write(false);
    lost.close_account(KEY, true);
    assert_eq!(due(&mut lost), []);
}

#[test]
fn one_message_can_be_done_once_it_is_written() {
    let mut consumers = holding(Mode::Cumulative, 1..4);
    consumers.done_once_written(tag(1));
    assert!(consumers.is_unsettled() && due(&mut consumers).is_empty());
    consumers.note_write(true);
    assert_eq!((due(&mut consumers), consumers.holds(tag(0))), (vec![(2, 3)], true));
}

#[test]
fn a_loss_is_acknowledged_with_the_message_that_tells_it() {
    let mut consumers = holding(Mode::Individual, []);
    let gap = tidings_wire::build!(Gap { topic: "a".into(), from: 2, to: 5, cause: Default::default() });
    let Some((KEY, News::Loss(loss))) = consumers.notice(KEY, Notice::Gap { log: LOG, gap }) else { panic!() };
    assert!(consumers.note_loss(KEY, &loss));
    consumers.note_write(true);
    assert_eq!(due(&mut consumers), []);
    consumers.enter(tag(0), Source::Message(LOG, 6));
    consumers.note_write(true);
    assert_eq!(due(&mut consumers), [(5, 6)]);
}

#[test]
fn an_extended_message_is_still_held() {
    let mut consumers = holding(Mode::Individual, [3]);
    consumers.judge(tag(0), Verdict::Extend(Duration::ZERO));
    assert_eq!((due(&mut consumers), consumers.holds(tag(0))), (vec![(3, 4)], true));
}

#[test]
fn a_transaction_takes_all_its_messages_or_none() {
    let (mut consumers, mut transaction) = (holding(Mode::Individual, [3, 4]), Transaction::default());
    assert!(consumers.commit(&[(tag(0), Verdict::Done), (tag(9), Verdict::Done)], &mut transaction).is_none());
    let rest = consumers.commit(&[(tag(0), Verdict::Done), (tag(1), Verdict::Retry("no"))], &mut transaction);
    assert_eq!(transaction.inputs().iter().map(|input| input.position).collect::<Vec<_>>(), [3]);
    assert_eq!(due(&mut consumers), []);
    consumers.follow(rest.unwrap());
    assert_eq!(due(&mut consumers), [(4, 5)]);
}

#[test]
fn closing_gives_back_all_but_what_was_sent() {
    let mut consumers = holding(Mode::Individual, [9, 3, 4, 7]);
    consumers.withdraw(tag(3));
    consumers.close_account(KEY, true);
    assert_eq!(due(&mut consumers), [(0, 3), (5, 9), (10, u64::MAX)]);
    assert_eq!(consumers.index.entries, Some(BTreeSet::new()));
}

#[test]
fn an_account_is_bounded_and_notices_push_no_message_out() {
    let flooded = holding(Mode::Individual, 1..10_000);
    assert_eq!((flooded.accounts[&KEY].held.len(), flooded.index.entries.unwrap().len()), (1044, 1044));

    let mut noticed = holding(Mode::Individual, [1]);
    (1..10_000).for_each(|serial| noticed.enter(tag(serial), Source::None));
    assert!(noticed.holds(tag(0)));
}

#[test]
fn a_verdict_is_stored_only_by_a_sync_that_was_asked_after_it() {
    let mut consumers = Consumers::default();
    let first = consumers.want_sync();
    assert_eq!((consumers.take_sync(), consumers.take_sync()), (Some(first), None));
    let second = consumers.want_sync();
    assert!(!consumers.has_chores(), "one at a time");
    consumers.synced(first, Ok(())).unwrap();
    assert_eq!([consumers.is_stored(first), consumers.is_stored(second)], [true, false]);
    assert_eq!((consumers.is_all_synced(), consumers.take_sync()), (false, Some(second)));
}

#[test]
fn only_a_consumer_that_was_confirmed_waits_for_a_majority() {
    let refused = || Notice::Refused(Refusal::new(Code::NoMajority, "alone"));
    let mut consumers = holding(Mode::Individual, []);
    assert!(matches!(consumers.notice(KEY, refused()), Some((KEY, News::Refused(_)))));
    consumers.notice(KEY, Notice::Subscribed { id: 1, revision: 1 });
    assert!(consumers.notice(KEY, refused()).is_none() && consumers.has_chores());
}

#[test]
fn a_loss_that_nobody_waited_to_hear_of_fails_the_next_sync_that_is_awaited() {
    let mut consumers = holding(Mode::Individual, [1]);
    consumers.judge(tag(0), Verdict::Done);
    consumers.attachments.pass(std::mem::take(&mut consumers.due), 1, |_| {});
    consumers.attachments.close(KEY);
    let sync = |consumers: &mut Consumers, outcome| {
        consumers.attachments.retry();
        let number = consumers.take_sync().unwrap();
        consumers.synced(number, outcome).map_err(|refusal| refusal.code)
    };

    consumers.sync_orphans();
    assert_eq!(sync(&mut consumers, Err(Refusal::new(Code::Unavailable, "no leader"))), Ok(()));
    assert_eq!(sync(&mut consumers, Ok(())), Ok(()));

    consumers.want_sync();
    assert_eq!(sync(&mut consumers, Ok(())), Err(Code::Unavailable));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn verdicts_in_any_order_cover_each_message_once(
        sent in Just((1..12).collect::<Vec<u64>>()).prop_shuffle(),
        named in prop::collection::vec(0..14_u64, 0..20),
        is_cumulative: bool,
    ) {
        let mut consumers = holding(if is_cumulative { Mode::Cumulative } else { Mode::Individual }, sent.clone());
        let mut held = sent;
        for position in named {
            let mut taken = Vec::new();
            if let Some(tag) = consumers.find(&position.to_le_bytes(), Some(KEY)) {
                consumers.take(tag, |input| taken.push(input.position));
            }
            let at = held.iter().position(|&it| it == position);
            let covered = at.map_or(0..0, |at| if is_cumulative { 0..at + 1 } else { at..at + 1 });
            prop_assert_eq!(taken, held.drain(covered).collect::<Vec<_>>());
        }
        prop_assert_eq!(consumers.index.entries.unwrap().len(), held.len());
    }
}
