use std::time::Duration;

use tidings_wire::frame::Assembler;
use tidings_wire::packet::Packet;
use tidings_wire::{Consumer, Draft, Gap, Notes, Timestamp, build};

use super::*;

const KEY: u64 = 1;
const GRASP: Grasp = Grasp { durable: 3, log: LogName { topic: 2, shard: 0 }, epoch: 1 };

/// One consumer, with the test as its broker.
struct Rig {
    subscriptions: Subscriptions,
    inbox: Arc<Mutex<Inbox>>,
    out: FrameBuffer,
    /// By which the broker knows it.
    key: u64,
}

impl Rig {
    fn new(consumer: Consumer) -> Self {
        let (mut subscriptions, mut out) = (Subscriptions::new(1 << 20), FrameBuffer::default());
        let selection = Selection::new("a").consumed_by(consumer);
        let inbox = subscriptions.add(KEY, selection, Order::Arrival, Weak::new(), &mut out);
        let mut rig = Self { subscriptions, inbox, out, key: KEY };
        rig.link();
        rig
    }

    fn link(&mut self) {
        self.subscriptions.link_made("cloud", &mut FrameBuffer::default());
        self.notice(Notice::Attached(GRASP));
        self.notice(Notice::Subscribed { id: 1, revision: 1 });
    }

    fn cut(&mut self) {
        self.subscriptions.link_broke("cut", &mut self.out);
        self.out.take();
    }

    fn notice(&mut self, notice: Notice) {
        self.subscriptions.notice(self.key, notice, &mut self.out);
    }

    fn deliver(&mut self, positions: impl IntoIterator<Item = u64>) {
        let mut record = Vec::new();
        Draft::new("a", b"").encode(&mut record);
        for through in positions {
            let head = DeliveryHead { key: self.key, log: GRASP.log, stored_time: Timestamp::default(), through };
            let mut frames = FrameBuffer::default();
            frames.deliver(&head, Notes::default(), &record);
            let frames = frames.take();
            let Ok(Packet::Delivery(head, items)) = Packet::decode(&frames[4..]) else { panic!("not a delivery") };
            self.subscriptions.deliver(&head, items, &mut self.out).unwrap();
        }
    }

    /// Up to that many items, by their last positions.
    fn take(&mut self, most: usize) -> Vec<u64> {
        let position = |arrival| match arrival {
            Arrival::Message(_, message) => message.position,
            Arrival::Other(other) => other.last,
            Arrival::Messages(_) => panic!("a consumer's come one by one"),
        };
        std::iter::from_fn(|| self.inbox.lock().pop()).take(most).map(position).collect()
    }

    fn judge(&mut self, position: u64, verdict: Verdict<'_>) {
        self.subscriptions.judge(KEY, GRASP, position, verdict);
    }

    /// What the next write says, apart from credit.
    fn written(&mut self) -> Vec<String> {
        self.subscriptions.write(&mut self.out);
        let (frames, mut assembler, mut said) = (self.out.take(), Assembler::new(usize::MAX), Vec::new());
        let mut unread = frames.as_slice();
        while let Some(packet) = assembler.next(&mut unread).unwrap() {
            match Packet::decode(packet).unwrap() {
                Packet::Acknowledge(it) => {
                    said.push(format!("{:?} {:?}", it.verdict, it.positions).replace(&u64::MAX.to_string(), ""));
                }
                Packet::Credit(..) => {}
                other => said.push(format!("{other:?}")),
            }
        }
        said
    }

    fn synced(&mut self) {
        self.subscriptions.synced(Ok(()), &mut self.out);
    }

    /// After the pause: it must subscribe under a key that is new, which is then confirmed.
    fn attach_again(&mut self) {
        assert!(self.subscriptions.awaits_retry());
        self.subscriptions.retry(Duration::MAX, &mut self.out);
        let frames = self.out.take();
        let Ok(Packet::Subscribe(wish)) = Packet::decode(&frames[4..]) else { panic!("not only a subscribe") };
        assert!(wish.key > self.key);
        self.key = wish.key;
        self.notice(Notice::Attached(GRASP));
        self.notice(Notice::Subscribed { id: 2, revision: 1 });
    }
}

fn outcome(confirmation: &mut (impl Future<Output = Result<(), Error>> + Unpin)) -> Option<Result<(), Error>> {
    futures_util::FutureExt::now_or_never(confirmation)
}

#[test]
fn acknowledgements_go_as_ranges_and_again_on_each_link_until_they_are_stored() {
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.deliver(1..=6);
    assert_eq!(rig.take(5), [1, 2, 3, 4, 5]);
    [2, 1, 4].into_iter().for_each(|position| rig.judge(position, Verdict::Done));
    let mut confirmation = Box::pin(rig.subscriptions.confirm(&mut rig.out).wait());
    assert_eq!(rig.written(), ["Done [1..3, 4..5]", "Sync(0)"]);

    rig.cut();
    rig.judge(5, Verdict::Reject("bad"));
    rig.link();
    assert_eq!(rig.written(), ["Done [1..3, 4..5]", "Sync(0)"]);
    rig.deliver(1..=7);

    assert_eq!(rig.take(9), [6, 7]);
    assert_eq!(rig.written(), ["Done [1..3, 4..5]", "Reject(\"bad\") [5..6]"]);
    assert_eq!(outcome(&mut confirmation), None);
    rig.synced();
    assert_eq!(outcome(&mut confirmation), Some(Ok(())));
}

#[test]
fn memory_of_acknowledgements_is_bounded_without_any_flush() {
    let (mut rig, mut syncs) = (Rig::new(Consumer::durable("d")), 0);
    for position in (1..=4096).map(|it| it * 2) {
        rig.deliver([position]);
        rig.take(1);
        rig.judge(position, Verdict::Done);
        if rig.written().contains(&"Sync(0)".to_owned()) {
            rig.synced();
            syncs += 1;
        }
    }
    assert_eq!((syncs, rig.inbox.lock().has_unconfirmed()), (4, false));
}

#[test]
fn a_failure_on_a_plain_durable_gives_back_what_follows_it() {
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.deliver(1..=4);
    rig.take(2);
    rig.judge(2, Verdict::Retry("later"));
    assert_eq!(rig.written(), ["Retry(\"later\") [2..3]", "Release [0..1, 2..]"]);

    rig.deliver([5]);
    assert_eq!(rig.take(9), [0; 0]);
    rig.notice(Notice::Released { log: GRASP.log });
    rig.deliver(2..=5);

    assert_eq!(rig.take(9), [2, 3, 4, 5]);
    assert_eq!(rig.subscriptions.all[&KEY].spent, 6 * 37, "what was thrown away spends no credit");
}

#[test]
fn a_passed_deadline_repeats_only_what_was_handed_over_and_is_still_unanswered() {
    let mut rig = Rig::new(Consumer::group("g"));
    rig.deliver(1..=4);
    rig.take(3);
    rig.judge(1, Verdict::Done);

    rig.deliver(1..=4);
    rig.judge(2, Verdict::Done);

    assert_eq!(rig.take(9), [4, 3]);
}

#[test]
fn a_seek_voids_the_buffer_and_the_memory() {
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.deliver(1..=3);
    rig.take(2);
    rig.judge(1, Verdict::Done);

    rig.notice(Notice::Attached(Grasp { epoch: 2, ..GRASP }));
    rig.judge(2, Verdict::Done);
    rig.deliver(1..=2);

    assert_eq!((rig.take(9), rig.written()), (vec![1, 2], vec![]));
}

#[test]
fn a_gap_is_told_once_unless_it_has_grown() {
    let gap = |to| Notice::Gap { log: GRASP.log, gap: build!(Gap { from: 1, to: to }) };
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.notice(gap(5));
    assert_eq!(rig.take(9), [5]);

    rig.cut();
    rig.link();
    rig.notice(gap(5));
    rig.notice(gap(8));

    assert_eq!((rig.take(9), rig.written()), (vec![8], vec!["Done [5..6]".to_owned()]));
}

#[test]
fn closing_survives_a_break_and_dropping_says_that_it_did_not() {
    for is_closed in [true, false] {
        let mut rig = Rig::new(Consumer::durable("d"));
        rig.deliver(1..=3);
        rig.take(2);
        rig.judge(1, Verdict::Done);
        let goodbye = ["Done [1..2]", "Leave [0..2, 3..]", "Unsubscribe(1)", "Sync(0)"];

        if is_closed {
            rig.subscriptions.part(KEY, &mut rig.out);
        } else {
            rig.subscriptions.remove(KEY, &mut rig.out);
        }
        let _awaited = rig.subscriptions.confirm(&mut rig.out);
        assert_eq!(rig.written(), goodbye);
        rig.cut();
        rig.link();

        assert_eq!(rig.written(), goodbye[..if is_closed { 4 } else { 0 }]);
        assert_eq!(rig.subscriptions.take_failure().is_none(), is_closed);
    }
}

fn passing(code: Code) -> Refusal {
    Refusal::new(code, "not now")
}

#[test]
fn a_change_of_leader_is_ridden_out_on_the_same_link_and_a_sync_that_crossed_it_vouches_for_nothing() {
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.deliver(1..=4);
    rig.take(3);
    rig.judge(1, Verdict::Done);
    let mut confirmation = Box::pin(rig.subscriptions.confirm(&mut rig.out).wait());
    rig.written();

    rig.notice(Notice::Refused(passing(Code::Unavailable)));
    rig.deliver([5]);
    rig.synced();
    rig.judge(2, Verdict::Done);
    assert_eq!((rig.written(), rig.take(9)), (vec!["Unsubscribe(1)".to_owned()], vec![]));
    assert_eq!(outcome(&mut confirmation), None);

    rig.attach_again();
    assert_eq!(rig.written(), ["Done [1..3]", "Sync(0)"]);
    rig.deliver(1..=5);
    rig.synced();
    assert_eq!((rig.take(9), outcome(&mut confirmation)), (vec![4, 5], Some(Ok(()))));
    assert!(!rig.subscriptions.awaits_retry() && rig.inbox.lock().end.is_none());
}

#[test]
fn a_consumer_that_is_not_yet_confirmed_asks_again_until_patience_ends() {
    let (mut subscriptions, mut out) = (Subscriptions::new(1 << 20), FrameBuffer::default());
    subscriptions.link_made("cloud", &mut out);
    let selection = Selection::new("a").consumed_by(Consumer::group("g"));
    let inbox = subscriptions.add(KEY, selection, Order::Arrival, Weak::new(), &mut out);
    let mut rig = Rig { subscriptions, inbox, out, key: KEY };

    rig.notice(Notice::Refused(passing(Code::Unavailable)));
    rig.written();
    rig.attach_again();
    assert_eq!(rig.inbox.lock().id, Some(2));

    rig.notice(Notice::Refused(passing(Code::Unavailable)));
    rig.subscriptions.retry(Duration::ZERO, &mut rig.out);
    assert_eq!(rig.inbox.lock().end, Some(Err(passing(Code::Unavailable).into())));
}

#[test]
fn a_sync_that_fails_for_the_moment_is_repeated_after_a_pause_and_brings_back_a_consumer_that_had_left() {
    for code in [Code::Unavailable, Code::NoMajority] {
        let mut rig = Rig::new(Consumer::durable("d"));
        rig.deliver([1]);
        rig.take(1);
        rig.judge(1, Verdict::Done);
        let mut confirmation = Box::pin(rig.subscriptions.confirm(&mut rig.out).wait());
        rig.written();

        rig.subscriptions.synced(Err(passing(code)), &mut rig.out);
        assert_eq!((rig.written(), rig.subscriptions.is_stranded()), (vec![], code == Code::NoMajority));
        rig.subscriptions.retry(Duration::MAX, &mut rig.out);
        assert_eq!(rig.written(), ["Done [1..2]", "Sync(0)"]);

        rig.subscriptions.part(KEY, &mut rig.out);
        rig.written();
        rig.subscriptions.synced(Err(passing(code)), &mut rig.out);
        rig.attach_again();
        assert_eq!(rig.written(), ["Done [1..2]", "Leave [0..]", &format!("Unsubscribe({})", rig.key), "Sync(0)"]);
        assert_eq!(outcome(&mut confirmation), None);
        rig.synced();
        assert_eq!((outcome(&mut confirmation), rig.subscriptions.is_stranded()), (Some(Ok(())), false));
    }
}

#[test]
fn a_log_that_is_attached_only_after_its_consumer_is_confirmed_is_not_forgotten() {
    let mut rig = Rig::new(Consumer::durable("d"));
    rig.deliver(1..=2);
    rig.take(2);
    rig.judge(1, Verdict::Done);
    rig.cut();
    rig.subscriptions.link_made("cloud", &mut FrameBuffer::default());
    rig.notice(Notice::Subscribed { id: 2, revision: 1 });
    let mut confirmation = Box::pin(rig.subscriptions.confirm(&mut rig.out).wait());
    assert_eq!(rig.written(), ["Done [1..2]", "Sync(0)"]);

    rig.subscriptions.synced(Err(passing(Code::Unavailable)), &mut rig.out);
    rig.notice(Notice::Attached(GRASP));
    rig.deliver(1..=3);
    rig.subscriptions.retry(Duration::MAX, &mut rig.out);

    assert_eq!(rig.written(), ["Done [1..2]", "Sync(0)"]);
    assert_eq!((rig.take(9), outcome(&mut confirmation)), (vec![3], None));
    rig.synced();
    assert_eq!(outcome(&mut confirmation), Some(Ok(())));
}

#[test]
fn acknowledgements_that_a_close_has_reported_lost_fail_no_later_flush() {
    for is_reported in [false, true] {
        let mut rig = Rig::new(Consumer::durable("d"));
        rig.deliver([1]);
        rig.take(1);
        rig.judge(1, Verdict::Done);
        rig.subscriptions.part(KEY, &mut rig.out);
        let _closing = rig.subscriptions.confirm(&mut rig.out);
        rig.subscriptions.synced(Err(Refusal::new(Code::Storage, "a sync failed")), &mut rig.out);
        if is_reported {
            rig.inbox.lock().write_off();
        }

        rig.subscriptions.remove(KEY, &mut rig.out);
        rig.cut();

        assert_eq!(rig.subscriptions.take_failure().is_none(), is_reported);
    }
}
