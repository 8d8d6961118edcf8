//! `why` has a word for every place where a durable's message can be.

use tidings_client::admin::{DurableOptions, Key, WhenFull};
use tidings_client::{Consumer, Filters, Inquiry, Priority, Publication, Selection, Start, Timestamp, TopicOptions};
use tidings_wire::Verdict;

use super::{durable, store_numbers, thirds};
use crate::harness::consuming::{AGES, BareConsumer, SMALL, attach, bulky, create, describe, fill, job, jobs, reasons};
use crate::harness::consuming::{store, store_all, store_jobs, take};
use crate::harness::{Broker, assert_mentions, eventually, messages, publish};

#[tokio::test]
async fn it_came_before_the_start_did_not_match_has_expired_or_has_no_consumer() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "lost", Selection::new("jbos"), DurableOptions::new()).await;
    store_numbers(&broker, 3..=3).await;
    create(&client, "d", thirds().starting(Start::Now), DurableOptions::new()).await;
    store(&client, Publication::xml("jobs", "<n>3</n>").expires(Timestamp::now())).await.unwrap();
    store_numbers(&broker, 3..=4).await;
    publish(&client, "jobs/elsewhere", "<n>3</n>").await;
    eventually("one expires", async || describe(&client, "d").await.expired == 1).await;

    assert_eq!(reasons(&client, "d").await, ["earlier 1", "expired 1", "filter 1", "no-consumer 1", "path 1"]);
    assert_eq!(reasons(&client, "lost").await, ["no-topic 0"]);
}

#[tokio::test]
async fn it_is_acknowledged_in_flight_dead_retrying_or_waits_for_consumers_that_are_full() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 6).await;
    let member = Consumer::group("d").in_flight(1).options(DurableOptions::new().backoff(AGES));
    let mut member = attach(&broker, jobs(), member).await;

    take(&mut member).await.ack();
    take(&mut member).await.reject("hopeless");
    take(&mut member).await.nack("later");
    take(&mut member).await;

    let expected = ["acknowledged 1", "dead-letter 1", "in-flight 1", "retrying 1", "stalled 2"];
    assert_eq!(reasons(&client, "d").await, expected);
    let by_consumer = client.admin().why(member.id(), Inquiry::Recent).await.unwrap().findings;
    let in_flight = by_consumer.iter().find(|finding| finding.reason == "in-flight").unwrap();
    assert_eq!(in_flight.position, Some(4));
    assert_mentions(&in_flight.detail, &format!("subscription {}", member.id()));
}

#[tokio::test]
async fn it_waits_behind_a_message_in_back_off() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 3).await;
    let patient = durable().in_flight(1).options(DurableOptions::new().backoff(AGES));
    let mut consumer = BareConsumer::attach(&broker, jobs(), patient).await;
    consumer.expect([1], 0).await;

    consumer.say(Verdict::Retry("later"), 1..2).await;

    consumer.sync().await;
    assert_eq!(reasons(&client, "d").await, ["blocked 2", "retrying 1"]);
}

#[tokio::test]
async fn it_waits_for_its_key_or_for_a_member_whose_selector_takes_it() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, ["a", "a", "b"].map(|key| job().header("k", key))).await;
    let keyed = Consumer::group("keyed").options(DurableOptions::new().key(Key::Header("k".into())));
    let choosy = Consumer::group("choosy").only(Filters::new().selector("k = 'b'"));
    let (mut keyed, mut choosy) = (attach(&broker, jobs(), keyed).await, attach(&broker, jobs(), choosy).await);

    messages(&mut keyed, 2).await;
    messages(&mut choosy, 1).await;

    assert_eq!(reasons(&client, "keyed").await, ["in-flight 2", "key 1"]);
    assert_eq!(reasons(&client, "choosy").await, ["in-flight 1", "selector 2"]);
}

#[tokio::test]
async fn it_is_queued_for_a_member_that_is_busy_while_another_is_free() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, [job(), job().priority(Priority::HIGHEST)]).await;
    let _idle = attach(&broker, jobs(), Consumer::group("d").only(Filters::new().xpath("/other"))).await;
    let mut busy = attach(&broker, jobs(), Consumer::group("d").in_flight(1)).await;

    assert_eq!(take(&mut busy).await.position(), 2);

    assert_eq!(reasons(&client, "d").await, ["in-flight 1", "queued 1"]);
}

#[tokio::test]
async fn it_was_refused_by_a_full_topic_or_dropped_from_one() {
    let broker = Broker::start().await;
    broker.create_topic("jobs", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new()).await;
    let (last, _) = fill(&client, "jobs").await;
    assert_eq!(reasons(&client, "d").await, [format!("no-consumer {last}"), "refused 0".to_owned()]);

    client.admin().set_topic("jobs", TopicOptions::new().when_full(WhenFull::Drop)).await.unwrap();
    store(&client, bulky("jobs")).await.unwrap();

    eventually("the loss is counted", async || describe(&client, "d").await.missed > 0).await;
    let reasons = reasons(&client, "d").await.join(", ");
    ["missed 0", "trimmed 0"].iter().for_each(|reason| assert_mentions(&reasons, reason));
}
