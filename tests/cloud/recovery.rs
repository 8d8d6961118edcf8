//! Topics that have lost their majority for good.

use tidings_client::admin::Acks;
use tidings_client::{Code, Consumer, GapCause, Item, Publication, Selection, Start};

use crate::harness::consuming::{store, take, work};
use crate::harness::{assert_mentions, next, publish, refusal, soon};
use crate::rig::{Cloud, assert_holds, expect, numbered, replicas, store_numbers};

/// Kills every other broker, and waits until the survivor knows.
async fn leave_only(cloud: &mut Cloud, survivor: usize) {
    let others = cloud.others(survivor);
    cloud.kill_all(&others).await;
    for other in others {
        cloud[survivor].sees(&cloud[other], "state", "unreachable").await;
    }
}

#[tokio::test]
async fn with_acks_all_one_replica_that_is_down_stops_receipts_and_deliveries() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3).acks(Acks::All)).await;
    let leader = cloud.leader("jobs").await;
    let (client, absent) = (cloud[leader].client().await, cloud.others(leader)[0]);
    store_numbers(&client, "jobs", 1..=10).await;

    cloud[absent].kill().await;

    let words = refusal(store(&client, Publication::xml("jobs", &numbered(11)).id("11")).await, Code::NoMajority);
    assert_mentions(&words, "jobs");
    assert_holds(&cloud.agreed_log("jobs").await, 1..=10);
    cloud[absent].start().await;
    cloud.whole("jobs").await;
    store_numbers(&client, "jobs", 11..=20).await;
    assert_holds(&cloud.agreed_log("jobs").await, 1..=20);
}

#[tokio::test]
async fn with_acks_all_a_single_survivor_has_everything() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3).acks(Acks::All)).await;
    let leader = cloud.leader("jobs").await;
    let (client, survivor) = (cloud[leader].client().await, cloud.others(leader)[1]);
    let billing = Selection::new("jobs").consumed_by(Consumer::durable("billing"));
    let mut consumer = soon(client.subscribe(billing.clone())).await.unwrap();
    store_numbers(&client, "jobs", 1..=100).await;
    work(&mut consumer, 60).await;
    soon(consumer.close()).await.unwrap();
    store_numbers(&client, "jobs", 101..=200).await;

    leave_only(&mut cloud, survivor).await;
    cloud[survivor].run("cloud recover").await.ok();

    let client = cloud[survivor].client().await;
    store_numbers(&client, "jobs", 191..=210).await;
    assert_holds(&cloud.agreed_log("jobs").await, 1..=210);
    expect(&mut soon(client.subscribe(billing)).await.unwrap(), 61..=210).await;
    store_numbers(&client, "fresh", 1..=1).await;
}

#[tokio::test]
async fn after_majority_acks_subscribers_are_told_of_the_gap_and_no_position_is_given_again() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let client = cloud[0].client().await;
    let billing = Selection::new("jobs").consumed_by(Consumer::durable("billing"));
    soon(soon(client.subscribe(billing.clone())).await.unwrap().close()).await.unwrap();
    store_numbers(&client, "jobs", 1..=10).await;
    cloud.whole("jobs").await;
    cloud[2].kill().await;
    store_numbers(&client, "jobs", 11..=20).await;
    cloud.kill_all(&[0, 1]).await;
    cloud[2].start().await;
    let client = cloud[2].client().await;

    assert_mentions(&cloud[2].run("cloud recover --dry-run").await.ok().text(), "jobs");
    assert_eq!(soon(client.admin().topic("jobs")).await.unwrap().leader, None);
    cloud[2].run("cloud recover").await.ok();

    let position = publish(&client, "jobs", "after").await;
    assert!(position > 20, "position {position} had been given before");
    assert_eq!(soon(client.admin().topic("jobs")).await.unwrap().messages, 11);
    for selection in [Selection::new("jobs").starting(Start::Oldest), billing] {
        let mut subscription = soon(client.subscribe(selection)).await.unwrap();
        expect(&mut subscription, 1..=10).await;
        let Item::Gap(gap) = next(&mut subscription).await else { panic!("a gap must follow what survived") };
        assert_eq!((gap.from, gap.to, gap.cause), (11, position - 1, GapCause::Recovery));
        assert_eq!(take(&mut subscription).await.position(), position);
    }
}

#[tokio::test]
async fn a_topic_that_has_its_majority_is_left_alone() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let client = cloud[0].client().await;
    store_numbers(&client, "jobs", 1..=10).await;
    cloud[2].kill().await;
    store_numbers(&client, "jobs", 11..=20).await;

    assert_eq!(soon(client.admin().recover_cloud(None, false)).await.unwrap(), []);

    store_numbers(&client, "jobs", 21..=30).await;
}
