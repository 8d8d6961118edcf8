use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::LogName;
use tidings_wire::admin::Storage;

use super::*;

/// A publisher, and the far end of its link.
struct Rig {
    publisher: Publisher,
    assembler: Assembler,
}

#[derive(Debug)]
struct Seen {
    number: u64,
    settled: u64,
    sequence: u64,
    path: String,
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self { publisher: Publisher::new(7), assembler: Assembler::new(0) };
        rig.reconnect(16 << 20, false);
        rig
    }

    fn reconnect(&mut self, message_size: usize, is_elsewhere: bool) {
        let welcome = Welcome { publish_credit: 4 << 20, message_size, path_size: 99, ..Welcome::default() };
        self.publisher.link_made(&welcome, is_elsewhere);
        self.assembler = Assembler::new(usize::MAX);
    }

    fn publish(&mut self, path: &str, length: usize, level: u8) -> Option<PendingReceipt> {
        let body = vec![0; length];
        let mut draft = Draft::new(path, &body);
        draft.priority = Priority::new(level).unwrap();
        self.publisher.publish(draft, Report::Flush).unwrap()
    }

    /// The records that the next piece completes.
    fn write(&mut self) -> Vec<Seen> {
        let (piece, mut seen) = (self.publisher.next_piece(), Vec::new());
        let mut unread = piece.as_ref();
        while let Some(packet) = self.assembler.next(&mut unread).unwrap() {
            let Ok(Packet::Publish(head, records)) = Packet::decode(packet) else { panic!("not a publish") };
            seen.extend((head.number..).zip(Records::new(records)).map(|(number, record)| Seen {
                number,
                settled: head.settled,
                sequence: record.sequence(),
                path: record.path().to_owned(),
            }));
        }
        seen
    }

    fn write_all(&mut self) -> Vec<u64> {
        let mut numbers = Vec::new();
        while self.publisher.has_output() {
            numbers.extend(self.write().iter().map(|it| it.number));
        }
        numbers
    }

    fn store(&mut self, number: u64, count: u32, position: u64) {
        let (log, storage) = (LogName::default(), Storage::Disk);
        self.publisher.stored(&packet::Receipt { number, count, log, position, storage, duplicate: false });
    }

    fn refuse(&mut self, number: u64, code: Code) {
        self.publisher.rejected(Rejection { number, count: 1, refusal: Refusal::new(code, "no") });
    }
}

fn outcome(receipt: &PendingReceipt) -> Option<Result<u64, Code>> {
    receipt.peek().map(|outcome| match outcome {
        Ok(receipt) => Ok(receipt.position),
        Err(Error::Refused(refusal)) => Err(refusal.code),
        Err(other) => panic!("{other}"),
    })
}

#[test]
fn an_urgent_message_overtakes_a_transfer_unless_they_share_a_topic() {
    let mut rig = Rig::new();
    rig.publish("files/a", 8 << 20, 4).unwrap();
    assert!(rig.write().is_empty());

    assert!(rig.publish("alarms", 10, 4).is_none(), "the transfer has all the credit");
    for path in ["files/b", "alarms", "$inbox/a/1"] {
        rig.publish(path, 10, if path.starts_with('$') { 0 } else { 9 }).unwrap();
    }

    assert_eq!(rig.write_all(), [2, 3, 0, 1]);
}

#[test]
fn what_a_stopping_broker_refuses_goes_again_before_anything_later() {
    let mut rig = Rig::new();
    let receipts = [(); 3].map(|()| rig.publish("orders", 10, 4).unwrap());
    rig.write_all();
    rig.store(0, 1, 1);
    rig.refuse(1, Code::Unavailable);
    rig.publish("orders", 10, 9).unwrap();
    assert!(!rig.publisher.has_output() && !rig.publisher.awaits_retry());

    rig.refuse(2, Code::Unavailable);
    assert!(rig.publisher.awaits_retry());
    rig.publisher.retry(RETRY_PAUSE);
    assert_eq!((rig.write_all(), outcome(&receipts[1])), (vec![1, 2, 3], None));

    (1..=3).for_each(|number| rig.refuse(number, Code::Unavailable));
    rig.publisher.retry(RETRY_PAUSE);
    assert_eq!((rig.write_all(), outcome(&receipts[1])), (vec![], Some(Err(Code::Unavailable))));
}

#[test]
fn what_finds_no_majority_waits_for_another_broker_and_fails_if_there_is_none() {
    let mut rig = Rig::new();
    let first = rig.publish("orders", 10, 4).unwrap();
    rig.write_all();
    rig.refuse(0, Code::NoMajority);
    let second = rig.publish("orders", 10, 4).unwrap();
    assert!(rig.publisher.is_stranded() && !rig.publisher.has_output() && !rig.publisher.awaits_retry());

    rig.reconnect(16 << 20, false);
    assert_eq!(rig.write_all(), [0, 1]);
    rig.refuse(0, Code::NoMajority);
    assert_eq!(outcome(&first), None);
    rig.publisher.resign(true);
    rig.refuse(1, Code::NoMajority);

    assert_eq!([&first, &second].map(outcome), [Some(Err(Code::NoMajority)); 2]);
}

#[test]
fn another_broker_is_sent_no_transaction_and_nothing_beyond_its_limits() {
    let mut rig = Rig::new();
    let receipts = [("a", 2000), (Transaction::PATH, 10), ("a", 10)].map(|it| rig.publish(it.0, it.1, 4).unwrap());

    rig.reconnect(1000, true);

    assert_eq!(rig.write_all(), [2]);
    assert_eq!(receipts.each_ref().map(outcome), [Some(Err(Code::Limit)), Some(Err(Code::Conflict)), None]);
}

#[test]
fn outcomes_find_their_publishes_across_blocks_and_out_of_order() {
    let mut rig = Rig::new();
    let receipts: Vec<_> = (0..700).map(|_| rig.publish("a", 10, 4).unwrap()).collect();
    rig.write_all();

    rig.store(200, 400, 1);
    assert!(!rig.publisher.has_settled(1));
    rig.store(0, 650, 1000);

    for (number, receipt) in (0..).zip(&receipts) {
        let expected = match number {
            200..600 => Some(Ok(number - 199)),
            650.. => None,
            _ => Some(Ok(number + 1000)),
        };
        assert_eq!(outcome(receipt), expected, "publish {number}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The broker of this test stores a sequence only if it is above its topic's last, as a real one does.
    #[test]
    fn whatever_breaks_each_topic_gets_each_record_once_and_in_order(
        steps in proptest::collection::vec((0..10u8, 0..3usize, any::<bool>(), any::<bool>()), 1..80),
    ) {
        let (mut rig, topics) = (Rig::new(), ["a", "b", "c"]);
        let (mut published, mut stored) = (vec![Vec::new(); 3], vec![Vec::new(); 3]);
        let (mut unanswered, mut highest_settled) = (Vec::new(), 0);
        let draining = std::iter::repeat_n([(4, 0, false, false), (7, 0, false, false)], 300).flatten();

        for (step, topic, is_large, is_urgent) in steps.into_iter().chain(draining) {
            match step {
                0..4 => {
                    let number = rig.publisher.next_number();
                    let receipt = rig.publish(topics[topic], if is_large { 150_000 } else { 9 }, 4 + u8::from(is_urgent));
                    published[topic].extend(receipt.map(|_| number + 1));
                }
                4..7 => for seen in rig.write() {
                    highest_settled = seen.settled.max(highest_settled);
                    prop_assert!(seen.sequence >= highest_settled);
                    let log = &mut stored[topics.iter().position(|name| *name == seen.path).unwrap()];
                    if log.last() < Some(&seen.sequence) {
                        log.push(seen.sequence);
                    }
                    unanswered.push(seen.number);
                },
                7..9 if !unanswered.is_empty() => rig.store(unanswered.remove(topic % unanswered.len()), 1, 1),
                7..9 => {}
                _ => {
                    unanswered.clear();
                    rig.reconnect(16 << 20, false);
                }
            }
        }

        prop_assert_eq!(stored, published);
        prop_assert!(rig.publisher.has_settled(rig.publisher.next_number()));
        prop_assert!(rig.publisher.main.take_all().is_empty() && rig.publisher.urgent.take_all().is_empty());
    }
}
