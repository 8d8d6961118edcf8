//! What an identity's subscription makes of a broker that lies, and of one that cannot read.

mod hearsay;
mod rig;

use futures_util::{FutureExt, StreamExt};
use tidings_trust::Identity;
use tidings_wire::admin::{DurableOptions, Key};
use tidings_wire::{Code, Consumer, Draft, Filters, Notes, Notice, Record, Refusal, build};

use self::rig::{OPEN, Rig, SEALED, SIGNED};
use crate::{Error, Item, Selection};

const WINDOW: u32 = 1 << 20;

fn to_bob(pattern: &str) -> Selection {
    Selection::new(pattern).filtered(Filters::new().xpath("/m[@to = 'bob']"))
}

fn replaced(record: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = record.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
    [&record[..at], new.as_bytes(), &record[at + old.len()..]].concat()
}

fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Code {
    let Err(Error::Refused(refusal)) = outcome else { panic!("not refused: {outcome:?}") };
    refusal.code
}

#[tokio::test]
async fn each_lie_is_told_in_its_place_and_the_subscription_goes_on() {
    for (topic, log) in [("signed", SIGNED), ("sealed", SEALED)] {
        let mut rig = Rig::new(WINDOW);
        let mut subscription = rig.subscribe(Selection::new(format!("{topic}/*/a"))).await.unwrap();
        let (path, stranger) = (format!("{topic}/ann/a"), Identity::generate("ann", rig.ann.anchor().clone()));
        let (first, mut altered) = (rig.record(&path, "first"), rig.record(&path, "altered"));
        *altered.last_mut().unwrap() ^= 1;
        let elsewhere = rig.record(&format!("{topic}/ann/b"), "elsewhere");
        let records = [
            first.clone(),
            altered,
            rig.record_by(&stranger, &path, "forged"),
            rig.record(&format!("{topic}/eve/a"), "beyond her grant"),
            first.clone(),
            replaced(&elsewhere, "ann/b", "ann/a"),
            elsewhere,
            rig.plain(&path, "stripped"),
            rig.record(&path, "last"),
        ];
        (1..).zip(&records).for_each(|(position, record)| rig.deliver(log, position, record));
        rig.deliver(log, 1, &first);
        rig.deliver_with(log, 1, build!(Notes { resent: true }), &first);
        rig.deliver_with(log, 10, build!(Notes { resent: true }), &first);

        let expected = "1 ann first, 2 forged, 3 forged, 4 forged, 5 repeated, 6 forged, 7 moved, 8 stripped, \
                        9 ann last, 1 repeated, 1 ann first again, 10 repeated";
        assert_eq!(rig.story(&mut subscription).await.join(", "), expected, "{topic}");
    }
}

#[tokio::test]
async fn a_message_in_the_log_of_another_topic_is_withheld() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe("**").await.unwrap();
    let records = [rig.record("signed/ann", "a"), rig.record("sealed/ann", "b"), rig.plain("open", "c")];
    (1..).zip(&records).for_each(|(position, record)| rig.deliver(SIGNED, position, record));
    rig.deliver(OPEN, 1, &records[2]);

    assert_eq!(rig.story(&mut subscription).await, ["1 ann a", "2 moved", "3 moved", "1 - c"]);
}

#[tokio::test]
async fn what_a_pull_does_not_bring_is_not_pulled_for_again() {
    let mut rig = Rig::new(WINDOW);
    rig.releases_keys = false;
    let mut subscription = rig.subscribe("sealed/**").await.unwrap();
    let (stranger, before) = (Identity::generate("eve", rig.ann.anchor().clone()), rig.pulls);
    for position in (1..=6).step_by(2) {
        let (hers, forged) = (rig.record("sealed/ann", "a"), rig.record_by(&stranger, "sealed/ann", "b"));
        rig.deliver(SEALED, position, &hers);
        rig.deliver(SEALED, position + 1, &forged);
    }

    let story = rig.story(&mut subscription).await;
    assert_eq!(story, ["1 unopened", "2 forged", "3 unopened", "4 forged", "5 unopened", "6 forged"]);
    assert_eq!(rig.pulls - before, 3, "one for each card, and one for the key");
}

#[tokio::test]
async fn a_cursor_stays_before_a_message_that_waits_for_its_key() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe("sealed/**").await.unwrap();
    rig.rotate();
    let record = rig.record("sealed/ann", "new");
    rig.deliver(SEALED, 5, &record);

    assert!(subscription.next().now_or_never().is_none());
    assert_eq!(subscription.cursor().through(SEALED), Some(4));
    assert_eq!(rig.story(&mut subscription).await, ["5 ann new"]);
    assert_eq!(subscription.cursor().through(SEALED), Some(5));
}

#[tokio::test]
async fn what_does_not_match_returns_its_credit_and_moves_the_cursor() {
    let mut rig = Rig::new(2000);
    let mut subscription = rig.subscribe(to_bob("sealed/**")).await.unwrap();
    let records: Vec<_> = (0..10).map(|_| rig.record("sealed/ann", "<m to='eve'/>")).collect();
    (1..).zip(&records).for_each(|(position, record)| rig.deliver(SEALED, position, record));

    assert_eq!(rig.story(&mut subscription).await, [""; 0]);
    assert_eq!((subscription.filtered_out(), subscription.cursor().through(SEALED)), (10, Some(10)));
    assert!(records.concat().len() - rig.credit < 1000);
}

#[tokio::test]
async fn a_durable_acknowledges_what_does_not_match_rejects_a_lie_and_cannot_repeat_unseen() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe(to_bob("sealed/**").consumed_by(Consumer::durable("d"))).await.unwrap();
    let (his, hers) = (rig.record("sealed/ann", "<m to='bob'/>"), rig.record("sealed/ann", "<m to='eve'/>"));
    [(1, &hers), (2, &his), (3, &his)].into_iter().for_each(|(at, record)| rig.deliver(SEALED, at, record));

    assert_eq!(rig.story(&mut subscription).await, ["2 ann <m to='bob'/>", "3 repeated"]);
    assert_eq!(rig.verdicts, ["Done [1..2]", "Reject [3..4]"]);
    rig.deliver(SEALED, 2, &his);
    assert_eq!(rig.story(&mut subscription).await, ["2 ann <m to='bob'/> again"]);
}

#[tokio::test]
async fn a_message_that_its_durable_takes_back_while_it_waits_is_not_handed_over() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription =
        rig.subscribe(Selection::new("sealed/**").consumed_by(Consumer::durable("d"))).await.unwrap();
    let first = rig.record("sealed/ann", "first");
    rig.deliver(SEALED, 1, &first);
    let Some(Ok(Item::Message(failed))) = rig.next(&mut subscription).await else { panic!("not a message") };
    rig.rotate();
    let second = rig.record("sealed/ann", "second");
    rig.deliver(SEALED, 2, &second);
    assert!(subscription.next().now_or_never().is_none());

    failed.nack("later");

    assert_eq!(rig.story(&mut subscription).await, [""; 0]);
}

#[tokio::test]
async fn conditions_on_the_body_leave_in_clear_only_for_what_a_broker_can_read() {
    for (pattern, is_told) in [("sealed/**", false), ("*/ann", false), ("signed/**", true), ("open", true)] {
        let mut rig = Rig::new(WINDOW);
        let filters = Filters::new().xpath("/m[@to = 'secret']").regex("secret").tag("region", "north");
        rig.subscribe(Selection::new(pattern).filtered(filters)).await.unwrap();

        let heard = String::from_utf8_lossy(&rig.heard);
        assert_eq!((heard.contains("secret"), heard.contains("north")), (is_told, true), "{pattern}");
    }
}

#[tokio::test]
async fn conditions_that_a_broker_was_not_told_are_applied_to_open_topics_too() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe(to_bob("**")).await.unwrap();
    let records = [rig.plain("open", "<m to='eve'/>"), rig.plain("open", "<m to='bob'/>")];
    (1..).zip(&records).for_each(|(position, record)| rig.deliver(OPEN, position, record));

    assert_eq!(rig.story(&mut subscription).await, ["2 - <m to='bob'/>"]);
}

#[tokio::test]
async fn a_dead_letter_is_opened_and_filtered_by_what_it_encloses() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe(to_bob("open")).await.unwrap();
    for (position, body) in [(1, "<m to='eve'/>"), (2, "<m to='bob'/>")] {
        let (original, mut letter) = (rig.record("sealed/ann", body), Vec::new());
        let mut draft = Draft::new("open", Record::read(&original).unwrap().as_bytes());
        draft.encloses = true;
        draft.encode(&mut letter);
        rig.deliver(OPEN, position, &letter);
    }

    assert_eq!(rig.story(&mut subscription).await, ["2 ann <m to='bob'/>"]);
}

#[test]
fn large_bodies_and_costly_filters_wait_for_a_blocking_thread_and_keep_their_order() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_time().build().unwrap();
    runtime.block_on(async {
        let (mut rig, small) = (Rig::new(WINDOW), "<m><a/></m>");
        let cubic = Filters::new().xpath("count(//a[count(../a[count(../a) > 0]) > 0]) > 0");
        let mut subscription = rig.subscribe(Selection::new("sealed/**").filtered(cubic)).await.unwrap();
        let record = rig.record("sealed/ann", small);
        rig.deliver(SEALED, 1, &record);
        assert_eq!(rig.story(&mut subscription).await, ["1 ann <m><a/></m>"]);

        let large = format!("<m><a/><a/><a/><a/><b>{}</b></m>", " ".repeat(100_000));
        let costly = format!("<m>{}</m>", "<a/>".repeat(60));
        for (position, body) in [(2, large), (4, costly)] {
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());
            let records = [rig.record("sealed/ann", &body), rig.record("sealed/ann", small)];
            (position..).zip(&records).for_each(|(position, record)| rig.deliver(SEALED, position, record));

            assert!(subscription.next().now_or_never().is_none(), "position {position} was examined at once");
            drop(release);
            let expected = [format!("{position} ann {}", &body[..20]), format!("{} ann {small}", position + 1)];
            assert_eq!(rig.story(&mut subscription).await, expected);
        }
    });
}

#[tokio::test]
async fn a_body_that_passes_a_limit_is_unevaluated() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe(to_bob("sealed/**").consumed_by(Consumer::durable("d"))).await.unwrap();
    let deep = rig.record("sealed/ann", &format!("<m to='bob'>{}{}</m>", "<a>".repeat(300), "</a>".repeat(300)));
    rig.deliver(SEALED, 1, &deep);

    assert_eq!(rig.story(&mut subscription).await, ["1 unevaluated"]);
    assert_eq!(rig.verdicts, ["Done [1..2]"]);
}

#[tokio::test]
async fn a_new_key_gets_its_tokens_by_one_subscribe_from_the_cursor() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe(to_bob("sealed/**")).await.unwrap();
    rig.rotate();
    for (position, to) in [(1, "eve"), (2, "bob"), (3, "eve")] {
        let record = rig.record("sealed/ann", &format!("<m to='{to}'/>"));
        rig.deliver(SEALED, position, &record);
    }

    assert_eq!(rig.story(&mut subscription).await, ["2 ann <m to='bob'/>"]);
    let keys = rig.subscribes.iter().map(|it| it.selection.filters.blind.as_ref().unwrap().keys.len());
    assert_eq!(keys.collect::<Vec<_>>(), [1, 2]);
    assert_eq!(rig.subscribes[1].selection.resume.as_ref().unwrap().through(SEALED), Some(3));
}

#[tokio::test]
async fn a_change_of_grants_is_ridden_out_at_once_and_a_denial_is_final() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe("signed/**").await.unwrap();
    let record = rig.record("signed/ann", "a");
    rig.deliver(SIGNED, 4, &record);

    rig.notify(Notice::Refused(Refusal::new(Code::Unavailable, "the grants have changed")));
    rig.listen();
    assert_eq!(rig.subscribes[1].selection.resume.as_ref().unwrap().through(SIGNED), Some(4));
    assert_eq!(rig.story(&mut subscription).await, ["4 ann a"]);

    rig.notify(Notice::Refused(Refusal::new(Code::Denied, "revoked")));
    assert_eq!(code(rig.next(&mut subscription).await.unwrap()), Code::Denied);
    assert_eq!((rig.next(&mut subscription).await.is_none(), rig.subscribes.len()), (true, 2));
}

#[tokio::test]
async fn what_a_sealed_topic_cannot_serve_is_refused_before_anything_is_sent() {
    let mut rig = Rig::new(WINDOW);
    let key = Key::Xpath { expression: "/m/@to".to_owned(), ns: Default::default() };
    let group = |consumer| Selection::new("sealed/**").consumed_by(consumer);
    let cases = [
        (Selection::new("sealed/**").filtered(Filters::new().xpath("/m[")), Code::BadFilter),
        (group(Consumer::group("g").only(Filters::new().regex("a"))), Code::BadRequest),
        (group(Consumer::group("g").options(DurableOptions::new().key(key))), Code::BadRequest),
    ];
    for (selection, expected) in cases {
        assert_eq!(code(rig.subscribe(selection).await), expected);
    }
    assert_eq!(rig.subscribes, []);
}
