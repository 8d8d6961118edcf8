//! A message that a durable gives up on is moved once, whole and with the reason, and is never dropped.

use std::time::Duration;

use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Consumer, Message, Publication, Selection, Start, Timestamp, TopicOptions};
use tidings_wire::Verdict;

use super::{member, plain_member, watch_dead_letters};
use crate::harness::consuming::{AGES, BareConsumer, Ending, MOMENT, SMALL, attach, attempt, create, describe, fill};
use crate::harness::consuming::{header, job, jobs, reasons, store, store_all, store_jobs, stored, take, work};
use crate::harness::{Broker, eventually, messages, publish, soon};

fn obituary(letter: &Message) -> [String; 3] {
    ["dead-position", "dead-reason", "dead-deliveries"].map(|name| header(letter, name))
}

async fn drained(client: &Client, name: &str) {
    eventually("the durable is drained", async || describe(client, name).await.lag == 0).await;
}

#[tokio::test]
async fn a_rejected_message_is_moved_with_all_its_parts_and_where_it_came_from() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let order = Publication::xml("jobs/eu", "<order/>").id("o-1").parent("p-1").ttl(AGES).header("total", 250);
    store(&client, order.header("dead-reason", "forged").attach("scan.png", "image/png", [1, 2])).await.unwrap();
    let mut worker = attach(&broker, Selection::new("jobs/*").starting(Start::Oldest), plain_member()).await;

    take(&mut worker).await.reject("no such\ncustomer");

    let letter = take(&mut watch_dead_letters(&broker).await).await;
    assert_eq!((letter.body(), letter.content_type()), (&b"<order/>"[..], Some("application/xml")));
    assert_eq!((letter.parent(), letter.expiry()), (Some("p-1"), None));
    assert!(letter.attachments().map(|it| (it.name, it.bytes)).eq([("scan.png", &[1, 2][..])]));
    let mut headers: Vec<_> = letter.headers().map(|(name, value)| format!("{name}={value}")).collect();
    headers.sort();
    let expected = [
        "dead-deliveries=1",
        "dead-detail=no such\ncustomer",
        "dead-durable=d",
        "dead-id=o-1",
        "dead-path=jobs/eu",
        "dead-position=1",
        "dead-reason=rejected",
        "total=250",
    ];
    assert_eq!(headers, expected);
    eventually("it is counted", async || describe(&client, "d").await.dead_letters == 1).await;
    assert_eq!(describe(&client, "d").await.lag, 0);
}

#[tokio::test]
async fn a_message_that_fails_for_ever_is_moved_after_its_attempts_and_the_next_is_served() {
    for consumer in [Consumer::durable("d"), Consumer::group("d")] {
        let broker = Broker::with(&["durables.backoff=1ms"]).await;
        let client = broker.client().await;
        store_jobs(&client, 1).await;
        let mut worker = attach(&broker, jobs(), consumer).await;

        for deliveries in 1..=5 {
            let message = take(&mut worker).await;
            assert_eq!(attempt(&message), (1, deliveries));
            message.nack(&format!("failure {deliveries}"));
        }

        let letter = take(&mut watch_dead_letters(&broker).await).await;
        assert_eq!(obituary(&letter), ["1", "attempts", "5"]);
        assert_eq!(header(&letter, "dead-detail"), "failure 5");
        store_jobs(&client, 1).await;
        assert_eq!(work(&mut worker, 1).await, [2]);
    }
}

#[tokio::test]
async fn a_message_that_is_never_answered_is_moved_after_its_deadlines() {
    let broker = Broker::start().await;
    store_jobs(&broker.client().await, 1).await;
    let options = DurableOptions::new().ack_deadline(Duration::from_millis(30)).backoff(MOMENT).max_attempts(3);

    let _silent = attach(&broker, jobs(), member(options)).await;

    assert_eq!(obituary(&take(&mut watch_dead_letters(&broker).await).await), ["1", "deadline", "3"]);
}

#[tokio::test]
async fn a_message_that_kills_each_member_is_moved_and_those_that_shared_its_fate_are_not() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 3).await;

    for earlier in 0..3 {
        let mut victim = BareConsumer::attach(&broker, jobs(), member(DurableOptions::new().max_attempts(3))).await;
        victim.expect(1..=3, earlier).await;
    }

    assert_eq!(obituary(&take(&mut watch_dead_letters(&broker).await).await), ["1", "disconnect", "3"]);
    BareConsumer::attach(&broker, jobs(), plain_member()).await.expect(2..=3, 3).await;
}

#[tokio::test]
async fn a_message_expires_in_a_group_without_a_member_and_while_its_member_is_busy() {
    let (broker, brief) = (Broker::start().await, Duration::from_millis(100));
    let (client, mut letters) = (broker.client().await, watch_dead_letters(&broker).await);
    create(&client, "d", jobs(), DurableOptions::new().group().ack_deadline(AGES)).await;

    store(&client, job().ttl(brief)).await.unwrap();
    assert_eq!(obituary(&take(&mut letters).await), ["1", "expired", "0"]);

    let mut worker = attach(&broker, jobs(), plain_member().in_flight(1)).await;
    store_all(&client, [job(), job().ttl(brief), job(), job().expires(Timestamp::now()), job()]).await;
    let in_hand = take(&mut worker).await;
    assert_eq!(obituary(&take(&mut letters).await), ["3", "expired", "0"]);
    in_hand.ack();
    assert_eq!(work(&mut worker, 2).await, [4, 6]);
    assert_eq!(obituary(&take(&mut letters).await), ["5", "expired", "0"]);
    assert_eq!(describe(&client, "d").await.expired, 3);
}

#[tokio::test]
async fn two_durables_that_give_up_on_one_message_each_leave_a_letter_at_their_own_path() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store(&client, job().id("shared")).await.unwrap();

    for name in ["a", "b"] {
        let consumer = Consumer::group(name).options(DurableOptions::new().dead_letter(format!("morgue/{name}")));
        let mut worker = attach(&broker, jobs(), consumer).await;
        take(&mut worker).await.reject("no");
        drained(&client, name).await;
    }

    let letters = stored(&client, "morgue/*").await;
    assert_eq!(letters.iter().map(Message::path).collect::<Vec<_>>(), ["morgue/a", "morgue/b"]);
}

#[tokio::test]
async fn the_path_for_dead_letters_may_lie_in_the_durables_own_topic() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let mut worker = attach(&broker, jobs(), member(DurableOptions::new().dead_letter("jobs/failed"))).await;

    take(&mut worker).await.reject("no");

    drained(&client, "d").await;
    let letters = stored(&client, "jobs/failed").await;
    assert_eq!(letters.iter().map(obituary).collect::<Vec<_>>(), [["1", "rejected", "1"]]);
}

#[tokio::test]
async fn while_the_dead_letter_topic_is_full_a_letter_waits_in_its_durable_and_others_are_served() {
    let broker = Broker::start().await;
    broker.create_topic("dead-letters", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "undertaker", Selection::new("dead-letters/**"), DurableOptions::new()).await;
    fill(&client, "dead-letters/other").await;
    store_jobs(&client, 2).await;
    let mut worker = attach(&broker, jobs(), plain_member().in_flight(1)).await;

    take(&mut worker).await.reject("no");

    assert_eq!(work(&mut worker, 1).await, [2]);
    soon(worker.close()).await.unwrap();
    eventually("it has tried", async || client.admin().topic("dead-letters").await.unwrap().refused > 1).await;
    assert_eq!(reasons(&client, "d").await, ["acknowledged 1", "dead-letter 1"]);
    assert_eq!((describe(&client, "d").await.lag, stored(&client, "dead-letters/d").await.len()), (1, 0));
    client.admin().delete_durable("undertaker").await.unwrap();
    drained(&client, "d").await;
    assert_eq!(stored(&client, "dead-letters/d").await.len(), 1);
}

#[tokio::test]
async fn a_rejection_that_is_on_disk_holds_across_a_restart_even_if_its_letter_could_not_be_moved() {
    let mut broker = Broker::start().await;
    broker.create_topic("dead-letters", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "undertaker", Selection::new("dead-letters/**"), DurableOptions::new()).await;
    fill(&client, "dead-letters/other").await;
    store_jobs(&client, 1).await;
    let mut worker = BareConsumer::attach(&broker, jobs(), plain_member()).await;
    worker.expect([1], 0).await;
    worker.say(Verdict::Reject("no"), 1..2).await;
    worker.sync().await;

    let client = Ending::Kill.restart(&mut broker).await;

    store_jobs(&client, 1).await;
    BareConsumer::attach(&broker, jobs(), plain_member()).await.expect([2], 0).await;
    client.admin().delete_durable("undertaker").await.unwrap();
    assert_eq!(obituary(&take(&mut watch_dead_letters(&broker).await).await), ["1", "rejected", "1"]);
}

#[tokio::test]
async fn a_crash_among_many_rejections_leaves_one_letter_for_each() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 600).await;
    let mut worker = attach(&broker, jobs(), plain_member().in_flight(600)).await;
    let held = messages(&mut worker, 600).await;
    for message in &held {
        message.reject("no");
        tokio::task::yield_now().await;
    }
    take(&mut watch_dead_letters(&broker).await).await;

    let client = Ending::Kill.restart(&mut broker).await;

    let mut worker = BareConsumer::attach(&broker, jobs(), plain_member().in_flight(600)).await;
    let has_rejected_the_rest = async || {
        worker.say(Verdict::Reject("no"), 0..u64::MAX).await;
        describe(&client, "d").await.lag == 0
    };
    eventually("all are moved", has_rejected_the_rest).await;
    let letters = stored(&client, "dead-letters/d").await;
    let mut positions: Vec<u64> = letters.iter().map(|it| header(it, "dead-position").parse().unwrap()).collect();
    positions.sort_unstable();
    assert!(positions.into_iter().eq(1..=600));
}

#[tokio::test]
async fn a_durable_that_covers_its_own_dead_letters_does_not_send_them_round() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut worker = attach(&broker, Selection::new("**"), plain_member()).await;
    publish(&client, "jobs", "poison").await;

    for path in ["jobs", "dead-letters/d"] {
        let message = take(&mut worker).await;
        assert_eq!(message.path(), path);
        message.reject("no");
    }

    drained(&client, "d").await;
    assert_eq!(stored(&client, "dead-letters/d").await.len(), 1);
}

#[tokio::test]
async fn two_durables_do_not_pass_a_dead_letter_between_them_for_ever() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut workers = Vec::new();
    for (name, other) in [("ping", "pong"), ("pong", "ping")] {
        broker.create_topic(name, TopicOptions::new()).await;
        let consumer = Consumer::group(name).options(DurableOptions::new().dead_letter(other));
        workers.push((name, BareConsumer::attach(&broker, Selection::new(name), consumer).await));
    }
    publish(&client, "ping", "poison").await;

    for _ in 0..20 {
        for (name, worker) in &mut workers {
            let has_rejected_all = async || {
                worker.say(Verdict::Reject("no"), 0..u64::MAX).await;
                describe(&client, name).await.lag == 0
            };
            eventually("it is given up", has_rejected_all).await;
        }
    }

    let copies = stored(&client, "*").await.len();
    assert!(copies < 20, "there are {copies} copies, and more with each round");
}
