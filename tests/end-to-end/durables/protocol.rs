//! What a broker owes a consumer packet by packet, which the SDK would otherwise smooth over.

use tidings_client::admin::DurableOptions;
use tidings_client::{Code, Consumer, Filters, Publication, Selection, Start};
use tidings_wire::{Notice, Verdict};

use super::{durable, store_numbers};
use crate::harness::consuming::{AGES, BareConsumer, Ending, Heard, attach, describe, jobs};
use crate::harness::consuming::{store_all, store_jobs, take};
use crate::harness::{Broker, RUINOUS, eventually, messages, wide_document};

#[tokio::test]
async fn verdicts_from_before_a_seek_are_ignored() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 3).await;
    let mut consumer = BareConsumer::attach(&broker, jobs(), durable()).await;
    consumer.expect(1..=3, 0).await;

    client.admin().seek_durable("d", Start::Oldest, false).await.unwrap();

    let Heard::Notice(Notice::Attached(grasp)) = consumer.next().await else { panic!("the seek was not told") };
    assert_ne!(grasp.epoch, consumer.grasp.epoch);
    consumer.expect(1..=3, 0).await;
    for verdict in [Verdict::Done, Verdict::Reject("stale"), Verdict::Release] {
        consumer.say(verdict, 1..4).await;
    }
    consumer.sync().await;
    assert_eq!(describe(&client, "d").await.in_flight, 3);
    consumer.grasp = grasp;
    consumer.say(Verdict::Done, 1..4).await;
    consumer.sync().await;
    assert_eq!(describe(&client, "d").await.lag, 0);
}

#[tokio::test]
async fn done_holds_for_any_position_of_the_log_and_for_none_beyond_it() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 5).await;
    let mut consumer = BareConsumer::attach(&broker, jobs(), durable().in_flight(1)).await;
    consumer.expect([1], 0).await;

    consumer.say(Verdict::Done, 3..u64::MAX).await;
    consumer.unsubscribe().await;
    consumer.sync().await;

    store_jobs(&Ending::Kill.restart(&mut broker).await, 1).await;
    let mut successor = BareConsumer::attach(&broker, jobs(), durable()).await;
    assert_eq!(successor.grasp, consumer.grasp);
    successor.expect([1], 1).await;
    successor.expect([2, 6], 0).await;
}

#[tokio::test]
async fn other_verdicts_touch_only_what_the_consumer_holds() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 4).await;
    let member = || Consumer::group("d").in_flight(1).options(DurableOptions::new().backoff(AGES));
    let mut first = BareConsumer::attach(&broker, jobs(), member()).await;
    first.expect([1], 0).await;
    let mut second = BareConsumer::attach(&broker, jobs(), member()).await;
    second.expect([2], 0).await;

    for verdict in [Verdict::Reject("not mine"), Verdict::Retry("not mine"), Verdict::Release] {
        first.say(verdict, 2..u64::MAX).await;
    }

    first.sync().await;
    let group = describe(&client, "d").await;
    assert_eq!((group.lag, group.in_flight, group.retrying, group.delivered), (4, 2, 0, 2));
}

#[tokio::test]
async fn what_is_released_comes_again_after_the_answer_unmarked_and_nothing_comes_after_leaving() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 4).await;
    let mut consumer = BareConsumer::attach(&broker, jobs(), Consumer::group("d")).await;
    consumer.expect(1..=4, 0).await;

    consumer.say(Verdict::Release, 3..u64::MAX).await;
    assert_eq!(consumer.next().await, Heard::Notice(Notice::Released { log: consumer.grasp.log }));
    consumer.expect(3..=4, 0).await;

    consumer.say(Verdict::Leave, 2..u64::MAX).await;
    consumer.sync().await;
    store_jobs(&client, 2).await;
    BareConsumer::attach(&broker, jobs(), Consumer::group("d")).await.expect(2..=6, 0).await;
}

#[tokio::test]
async fn acknowledgements_reach_the_disk_without_being_asked_to() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 2).await;
    let mut consumer = BareConsumer::attach(&broker, jobs(), durable()).await;
    consumer.expect(1..=2, 0).await;
    let size = async || client.admin().topic("jobs").await.unwrap().bytes;
    let before = size().await;

    consumer.say(Verdict::Done, 1..2).await;

    eventually("the log grows", async || size().await > before).await;
    assert_eq!(describe(&Ending::Kill.restart(&mut broker).await, "d").await.lag, 1);
}

#[tokio::test]
async fn the_same_instance_takes_the_place_of_its_old_connection_and_that_is_no_failure() {
    for mut wish in [durable(), Consumer::group("d")] {
        let broker = Broker::start().await;
        store_jobs(&broker.client().await, 1).await;
        (wish.instance, wish.options) = (7, DurableOptions::new().max_attempts(1));
        let mut old = BareConsumer::attach(&broker, jobs(), wish.clone()).await;
        old.expect([1], 0).await;

        let mut new = BareConsumer::attach(&broker, jobs(), wish).await;

        new.expect([1], 1).await;
        assert!(matches!(old.next().await, Heard::Notice(Notice::Refused(it)) if it.code == Code::Conflict));
    }
}

#[tokio::test]
async fn only_deliveries_spend_credit() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_numbers(&broker, 1..=3000).await;
    let rare = jobs().filtered(Filters::new().xpath("/n mod 1000 = 0"));

    let mut consumer = BareConsumer::with_credit(&broker, rare.consumed_by(durable()), 1).await;

    consumer.expect([1000], 0).await;
    consumer.say(Verdict::Done, 1000..1001).await;
    consumer.sync().await;
    let durable = describe(&client, "d").await;
    assert_eq!((durable.delivered, durable.lag, durable.topics[0].through), (1, 2, 1999));
    consumer.grant(200).await;
    consumer.expect([2000, 3000], 0).await;
}

#[tokio::test]
async fn the_limit_in_flight_is_for_all_topics_together() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut consumer = attach(&broker, Selection::new("*"), durable().in_flight(3)).await;
    store_all(&client, ["a", "b", "c", "d"].repeat(5).into_iter().map(|topic| Publication::raw(topic, ""))).await;
    let mut held = messages(&mut consumer, 3).await;

    for delivered in 3..20 {
        let durable = describe(&client, "d").await;
        assert_eq!((durable.in_flight, durable.delivered), (3, delivered));
        held.remove(0).ack();
        held.push(take(&mut consumer).await);
    }
}

#[tokio::test]
async fn a_message_without_an_answer_is_told_to_each_next_consumer_until_one_acknowledges_it() {
    let mut broker = Broker::with(&["limits.filter_fuel=10000"]).await;
    let (wide, costly) = (wide_document(), || jobs().filtered(Filters::new().xpath(RUINOUS)));
    store_all(&broker.client().await, [Publication::xml("jobs", &wide), Publication::xml("jobs", "<cheap/>")]).await;

    for is_acknowledged in [false, true] {
        let mut consumer = BareConsumer::attach(&broker, costly(), durable()).await;
        let heard = consumer.next().await;
        assert!(matches!(&heard, Heard::Notice(Notice::Unevaluated { message, .. }) if message.position == 1));
        assert!(matches!(consumer.next().await, Heard::Message(2, _)));
        if is_acknowledged {
            consumer.say(Verdict::Done, 1..2).await;
        }
        consumer.sync().await;
        Ending::Stop.restart(&mut broker).await;
    }

    BareConsumer::attach(&broker, costly(), durable()).await.expect([2], 2).await;
}
