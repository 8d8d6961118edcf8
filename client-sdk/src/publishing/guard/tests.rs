use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::admin::{Answer, Credentials, Mode, Request, Signer};
use tidings_wire::{Code, Draft, Octets, Priority, Record, Refusal, Transaction, build};

use super::rig::{Rig, Sent};
use crate::{Error, PendingReceipt};

const PATIENCE: Duration = Duration::from_secs(600);

fn numbers(sent: &[Sent]) -> Vec<u64> {
    sent.iter().map(|it| it.number).collect()
}

#[track_caller]
fn refusal(receipt: &PendingReceipt, code: Code) -> String {
    match receipt.peek() {
        Some(Err(Error::Refused(refusal))) if refusal.code == code => refusal.message,
        other => panic!("expected a refusal with the code {code:?}, not {other:?}"),
    }
}

fn schema(kind: &str) -> String {
    format!("<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='sum' type='{kind}'/></schema>")
}

#[test]
fn nothing_is_sent_before_the_links_pull_and_then_256_share_a_signature() {
    let mut rig = Rig::new();
    (0..512).for_each(|_| drop(rig.publish("pay/acme", "<secret/>")));
    assert!(rig.write().is_empty());

    let sent = rig.serve();
    assert_eq!(numbers(&sent), Vec::from_iter(0..512));
    assert_eq!(sent.iter().map(|it| it.record().seal().unwrap().salt).collect::<BTreeSet<_>>().len(), 2);
    assert_eq!((rig.pulls, rig.open(&sent[300].record()).as_str()), (1, "<secret/>"));
    assert!(!rig.has_leaked("secret"));
}

#[test]
fn a_topic_that_was_sealed_after_the_last_pull_gets_no_plaintext() {
    let mut rig = Rig::new();
    rig.serve();
    rig.charter("news", Mode::Sealed);
    drop(rig.publish("news/today", "<secret/>"));
    assert_eq!(rig.serve()[0].epoch(), Some(1));
    assert!(!rig.has_leaked("secret"));
}

#[test]
fn an_open_topic_costs_one_pull_unless_the_broker_says_that_it_does_not_exist() {
    let mut rig = Rig::new();
    rig.serve();
    for number in 0..3 {
        drop(rig.publish("news/today", "<a/>"));
        assert_eq!(rig.serve()[0].record().body(), b"<a/>");
        if number < 2 { rig.store(number, 1) } else { rig.refuse(number, Code::NotFound) }
    }
    assert_eq!(rig.pulls, 2);

    rig.charter("news", Mode::Sealed);
    drop(rig.publish("news/today", "<secret/>"));
    assert_eq!(rig.serve()[0].epoch(), Some(1));
}

#[test]
fn what_a_fresh_pass_does_not_grant_is_refused_here_and_its_neighbours_go() {
    let mut rig = Rig::new();
    rig.serve();
    let receipts = ["pay/a", "wages/a", "pay/b"].map(|path| rig.publish(path, "<secret/>"));
    assert_eq!(numbers(&rig.serve()), [0, 2]);
    assert!(refusal(&receipts[1], Code::Denied).contains("`ann` has no grant to publish to `wages/a`"));
    assert!(!rig.has_leaked("secret"));

    rig.grant("wages/**");
    [0, 2].into_iter().for_each(|number| rig.store(number, 1));
    drop(rig.publish("wages/a", "<a/>"));
    assert_eq!(numbers(&rig.serve()), [3]);
}

#[test]
fn new_credentials_wait_until_nothing_is_on_the_link() {
    let mut rig = Rig::new();
    drop([rig.publish("pay", "<a/>"), rig.publish("pay", "<b/>")]);
    rig.serve();
    rig.rotate();
    rig.connection.pull(&[]);
    rig.serve();
    drop(rig.publish("pay", "<c/>"));
    rig.store(0, 1);
    assert!(rig.serve().is_empty());

    rig.refuse(1, Code::StaleKey);
    let again = rig.serve();
    assert_eq!(again.iter().map(|it| (it.number, it.epoch())).collect::<Vec<_>>(), [(1, Some(2)), (2, Some(2))]);
}

#[test]
fn a_broker_that_refuses_its_own_newest_credentials_is_asked_at_a_pace_and_not_for_ever() {
    let mut rig = Rig::new();
    let (receipt, mut pauses) = (rig.publish("pay", "<a/>"), 0);
    while receipt.peek().is_none() {
        assert_eq!(numbers(&rig.serve()), [0]);
        rig.refuse(0, Code::StaleKey);
        assert!(rig.serve().is_empty() && rig.connection.awaits_retry());
        rig.connection.retry(Duration::from_secs(1));
        pauses += 1;
    }
    refusal(&receipt, Code::StaleKey);
    assert_eq!((pauses, rig.pulls), (10, 11));
}

#[test]
fn a_pull_that_is_put_off_is_made_again_and_a_forged_pass_fails_what_waits() {
    let mut rig = Rig::new();
    let receipt = rig.publish("pay", "<a/>");
    rig.reconnect();
    rig.write();
    rig.answer_with(Err(Refusal::new(Code::Unavailable, "no policy yet")));
    assert!(rig.write().is_empty() && rig.requests.is_empty() && rig.connection.awaits_retry());
    rig.connection.retry(PATIENCE);
    rig.write();

    let mut pass = rig.signed_pass();
    pass.text = pass.text.replace("sealed", "open");
    rig.answer_with(Ok(Answer::Credentials(Box::new(build!(Credentials { pass: pass })))));
    assert!(rig.serve().is_empty());
    refusal(&receipt, Code::Forged);

    drop(rig.publish("pay", "<b/>"));
    assert_eq!(numbers(&rig.serve()), [1]);
}

#[test]
fn those_who_ask_during_a_pull_share_the_next_which_outlasts_a_break() {
    let mut rig = Rig::new();
    rig.write();
    let signers: Vec<_> = (0..300).map(|charter| Signer { charter, key: Octets::default() }).collect();
    let pulls = [&signers[..2], &signers[1..3], &signers].map(|wanted| rig.connection.pull(wanted).unwrap());
    let mut rounds = Vec::new();
    for round in 0..3 {
        if round == 1 {
            rig.reconnect();
            rig.write();
        }
        let Some((_, Request::Credentials { signers })) = rig.requests.front().cloned() else { panic!("no pull") };
        rig.answer();
        rig.write();
        let ended = pulls.iter().filter(|&&pull| rig.connection.credentials().unwrap().outcome(pull).is_some());
        rounds.push((signers.len(), ended.count()));
    }
    assert_eq!((rounds, rig.requests.len()), (vec![(0, 0), (256, 2), (44, 3)], 0));
}

#[test]
fn each_message_is_checked_alone_and_by_the_newest_schema() {
    let mut rig = Rig::new();
    rig.schemas.push(schema("byte"));
    let receipts = ["<sum>1</sum>", "<sum>", "<sum>999</sum>", "<sum>2</sum>"].map(|xml| rig.publish("pay", xml));
    let sent = rig.serve();
    assert_eq!((numbers(&sent), sent[0].record().seal().unwrap().schema), (vec![0, 3], 1));
    assert!(refusal(&receipts[1], Code::BadXml).starts_with("the body is not well-formed XML: "));
    assert!(refusal(&receipts[2], Code::Invalid).starts_with("the body is not valid by version 1 of the topic's"));

    [0, 3].into_iter().for_each(|number| rig.store(number, 1));
    rig.schemas.push(schema("int"));
    drop(rig.publish("pay", "<sum>999</sum>"));
    assert_eq!(rig.serve()[0].record().seal().unwrap().schema, 2);
}

#[test]
fn a_schema_that_cannot_be_had_fails_only_those_who_waited_for_it() {
    let mut rig = Rig::new();
    rig.schemas.push(schema("byte"));
    rig.serve();
    let receipt = rig.publish("pay", "<sum>1</sum>");
    rig.write();
    rig.answer();
    for code in [Code::Unavailable, Code::NotFound] {
        rig.write();
        rig.answer_with(Err(Refusal::new(code, "no")));
        rig.connection.retry(PATIENCE);
    }
    assert!(rig.serve().is_empty());
    refusal(&receipt, Code::NotFound);

    drop(rig.publish("pay", "<sum>1</sum>"));
    assert_eq!(numbers(&rig.serve()), [1]);
}

#[test]
fn a_refusal_of_what_had_been_sent_on_a_broken_link_says_that_it_may_be_stored() {
    let mut rig = Rig::new();
    let first = rig.publish("pay", "<a/>");
    rig.serve();
    let second = rig.publish("pay", "<a/>");
    rig.schemas.push(schema("byte"));
    rig.reconnect();
    rig.serve();
    assert_eq!([first, second].map(|it| refusal(&it, Code::Invalid).contains("may have been stored")), [true, false]);
}

#[test]
fn credit_counts_the_bytes_on_the_wire() {
    let mut rig = Rig::new();
    rig.credit = 300 << 10;
    rig.reconnect();
    (0..1024).for_each(|_| drop(rig.publish("pay", "<a/>")));
    let sent = rig.serve();
    assert_eq!(sent.len(), 512);
    assert!(sent.iter().map(|it| it.bytes.len()).sum::<usize>() <= rig.credit);

    (0..256).for_each(|number| rig.store(number, number + 1));
    assert_eq!(numbers(&rig.serve()), Vec::from_iter(512..768));
}

#[test]
fn a_large_message_is_sealed_off_the_async_thread_while_a_reply_overtakes_it() {
    let mut rig = Rig::new();
    rig.serve();
    rig.queue(Draft::new("pay", &vec![0; 1 << 20]));
    let Err(slow) = rig.connection.take_errand().unwrap().run_if_quick() else { panic!("it was done at once") };

    rig.connection.reply(Draft::new("$inbox/bob:1/2", b"secret"), Some("pay/quote")).unwrap();
    let sent = rig.serve();
    assert_eq!((numbers(&sent), rig.open(&sent[0].record()).as_str()), (vec![1], "secret"));
    rig.connection.finish(slow.run());
    assert_eq!(numbers(&rig.serve()), [0]);
    assert!(!rig.has_leaked("secret"));
}

#[test]
fn an_urgent_message_that_is_slow_to_seal_is_not_overtaken() {
    let mut rig = Rig::new();
    rig.serve();
    rig.queue(build!(Draft { path: "pay", priority: Priority::HIGHEST }));
    let slow = rig.connection.take_errand().unwrap();
    drop(rig.publish("pay", "<a/>"));
    assert!(rig.serve().is_empty());
    rig.connection.finish(slow.run());
    assert_eq!(numbers(&rig.serve()), [0, 1]);
}

#[test]
fn a_transaction_has_each_message_protected_or_is_refused_for_one() {
    let mut rig = Rig::new();
    let mut commit = |paths: [&str; 2]| {
        let mut parts = Transaction::default();
        for (sequence, path) in (1..).zip(paths) {
            parts.publish(&build!(Draft { path: path, body: path.as_bytes(), producer: 9, sequence: sequence }));
        }
        rig.queue(Draft::new(Transaction::PATH, &parts.encode()))
    };
    let receipts = [commit(["pay/a", "news/b"]), commit(["pay/a", "wages/b"])];
    let sent = rig.serve();
    assert_eq!((numbers(&sent), sent[0].record().proof()), (vec![0], None));
    let parts = Transaction::decode(sent[0].record().body()).unwrap();
    let told: Vec<_> = parts.records().map(|record| (record.is_opaque(), rig.open(&record))).collect();
    assert_eq!(told, [(true, "pay/a".to_owned()), (false, "news/b".to_owned())]);
    assert!(refusal(&receipts[1], Code::Denied).starts_with("the transaction is refused for its message 2 to"));
}

#[test]
fn an_outboxs_record_is_sealed_and_keeps_its_own_producer_and_settled_mark() {
    let (mut rig, mut kept) = (Rig::new(), Vec::new());
    build!(Draft { path: "pay", body: b"kept", producer: 9, sequence: 50 }).encode(&mut kept);
    drop(rig.publish("pay", "<a/>"));
    rig.connection.publisher.forward(Record::read(&kept).unwrap(), 40);
    let told = |it: &Sent| (it.record().producer(), it.settled, it.epoch());
    assert_eq!(rig.serve().iter().map(told).collect::<Vec<_>>(), [(7, 1, Some(1)), (9, 40, Some(1))]);
}

#[derive(Clone, Debug)]
enum Step {
    Publish { is_urgent: bool },
    BeginErrand,
    EndErrand,
    Write,
    Judge,
    Acknowledge,
    Answer,
    Rotate,
    Pull,
    Pause,
    Break,
}

/// A topic's leader, with the link to it.
#[derive(Default)]
struct Leader {
    arriving: VecDeque<Sent>,
    log: Vec<u64>,
    /// Each publish's number, and its position unless it is stale.
    answers: VecDeque<(u64, Option<u64>)>,
}

impl Leader {
    fn judge(&mut self, epoch: u32) {
        let Some(sent) = self.arriving.pop_front() else { return };
        let (sequence, is_current) = (sent.record().sequence(), sent.epoch().unwrap() == epoch);
        if is_current && self.log.last() < Some(&sequence) {
            self.log.push(sequence);
        }
        let position = is_current.then(|| self.log.binary_search(&sequence).expect("it was overtaken") as u64 + 1);
        self.answers.push_back((sent.number, position));
    }

    fn acknowledge(&mut self, rig: &mut Rig) {
        match self.answers.pop_front() {
            Some((number, Some(position))) => rig.store(number, position),
            Some((number, None)) => rig.refuse(number, Code::StaleKey),
            None => {}
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    use Step::*;
    prop_oneof![
        4 => any::<bool>().prop_map(|is_urgent| Publish { is_urgent }),
        30 => prop::sample::select(vec![BeginErrand, EndErrand, Write, Judge, Acknowledge, Answer]),
        3 => prop::sample::select(vec![Rotate, Rotate, Pull, Pause, Break]),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_message_is_stored_once_and_in_order_however_rotations_and_breaks_fall(
        steps in prop::collection::vec(step(), 300),
    ) {
        let (mut rig, mut leader) = (Rig::new(), Leader::default());
        let (mut receipts, mut errands) = (Vec::new(), VecDeque::new());
        for step in steps {
            match step {
                Step::Publish { is_urgent } => {
                    let priority = if is_urgent { Priority::HIGHEST } else { Priority::NORMAL };
                    receipts.push(rig.queue(build!(Draft { path: "pay", priority: priority })));
                }
                Step::BeginErrand => errands.extend(rig.connection.take_errand()),
                Step::EndErrand => errands.pop_back().into_iter().for_each(|it| rig.connection.finish(it.run())),
                Step::Write => leader.arriving.extend(rig.write_piece()),
                Step::Judge => leader.judge(rig.epoch()),
                Step::Acknowledge => leader.acknowledge(&mut rig),
                Step::Answer => drop(rig.answer()),
                Step::Rotate => rig.rotate(),
                Step::Pull => drop(rig.connection.pull(&[])),
                Step::Pause => rig.connection.retry(PATIENCE),
                Step::Break => {
                    (leader.arriving, leader.answers) = Default::default();
                    rig.reconnect();
                }
            }
        }
        errands.into_iter().for_each(|errand| rig.connection.finish(errand.run()));
        for _ in 0..4 {
            leader.arriving.extend(rig.serve());
            (0..leader.arriving.len()).for_each(|_| leader.judge(rig.epoch()));
            (0..leader.answers.len()).for_each(|_| leader.acknowledge(&mut rig));
            rig.connection.retry(PATIENCE);
        }
        let positions: Vec<_> = receipts.iter().map(|it| it.peek().map(|it| it.unwrap().position)).collect();
        prop_assert_eq!(positions, Vec::from_iter((1..=receipts.len() as u64).map(Some)));
    }
}
