//! Subscriptions and durables over topics that are on different brokers.

use tidings_client::admin::{DurableOptions, TopicOptions};
use tidings_client::{Consumer, Selection};

use crate::harness::consuming::{create, describe, take};
use crate::harness::{publish, soon};
use crate::rig::{Cloud, expect, replicas, store_numbers};

/// Three brokers, of which the last alone has the topic `lone`, and is dead. `shared` is on all.
async fn with_a_topic_away() -> Cloud {
    let mut cloud = Cloud::of(3).await;
    cloud.create("shared", replicas(3)).await;
    let client = cloud[2].client().await;
    soon(client.admin().create_topic("lone", TopicOptions::new())).await.unwrap();
    publish(&client, "lone", "before").await;
    create(&client, "everything", Selection::new("**"), DurableOptions::new()).await;
    cloud.settle().await;
    cloud[2].kill().await;
    cloud
}

#[tokio::test]
async fn a_subscription_is_served_the_other_topics_and_gets_the_missing_one_when_it_is_back() {
    let mut cloud = with_a_topic_away().await;
    let client = cloud[0].client().await;

    let mut subscription = soon(client.subscribe("**")).await.unwrap();
    store_numbers(&client, "shared", 1..=3).await;
    expect(&mut subscription, 1..=3).await;

    cloud[2].start().await;
    publish(&cloud[2].client().await, "lone", "after").await;
    assert_eq!(take(&mut subscription).await.body(), b"after");
}

#[tokio::test]
async fn a_consumer_has_its_acknowledgements_confirmed_and_the_lag_that_is_not_known_is_named() {
    let cloud = with_a_topic_away().await;
    let client = cloud[0].client().await;
    let everything = Selection::new("**").consumed_by(Consumer::durable("everything"));

    let mut consumer = soon(client.subscribe(everything)).await.unwrap();
    store_numbers(&client, "shared", 1..=3).await;
    expect(&mut consumer, 1..=3).await.iter().for_each(|message| message.ack());
    soon(client.flush()).await.unwrap();

    let durable = describe(&client, "everything").await;
    assert_eq!((durable.lag, durable.unknown), (0, vec!["lone".to_owned()]));
}

#[tokio::test]
async fn dead_letters_get_the_replicas_of_their_topic() {
    let cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let client = cloud[0].client().await;
    let mut letters = soon(client.subscribe("dead-letters/**")).await.unwrap();
    let mut member = soon(client.subscribe(Selection::new("jobs").consumed_by(Consumer::group("crew")))).await.unwrap();
    publish(&client, "jobs", "poison").await;

    take(&mut member).await.reject("never");

    assert_eq!(take(&mut letters).await.body(), b"poison");
    assert_eq!(soon(client.admin().topic("dead-letters")).await.unwrap().replicas, 3);
}
