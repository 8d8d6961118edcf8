//! Brokers die or restart, and their clients go on.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tidings_client::admin::DurableOptions;
use tidings_client::{Code, Consumer, Publication, Selection};

use crate::harness::consuming::{AGES, MOMENT, create, describe, store, take, work};
use crate::harness::{assert_mentions, messages, refusal, soon};
use crate::rig::{Cloud, REPLICATED, assert_holds, expect, numbered, replicas, require, store_numbers, until};
use crate::stage::{rounds, seeded};

#[tokio::test]
async fn ids_and_cursors_outlive_the_leader() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let billing = Selection::new("jobs").consumed_by(Consumer::durable("billing"));
    let leader = cloud.leader("jobs").await;
    let client = cloud[leader].client().await;
    let mut consumer = soon(client.subscribe(billing.clone())).await.unwrap();
    store_numbers(&client, "jobs", 1..=20).await;
    work(&mut consumer, 10).await;
    take(&mut consumer).await;
    soon(client.flush()).await.unwrap();

    cloud[leader].kill().await;

    let client = cloud.running().next().unwrap().client().await;
    let repeat = store(&client, Publication::xml("jobs", &numbered(7)).id("7")).await.unwrap();
    assert_eq!((repeat.position, repeat.duplicate), (7, true));
    store_numbers(&client, "jobs", 21..=25).await;
    assert!(expect(&mut soon(client.subscribe(billing)).await.unwrap(), 11..=25).await[0].is_redelivered());
}

#[tokio::test]
async fn a_group_keeps_its_scattered_acknowledgements_and_its_counts_of_failures() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let leader = cloud.leader("jobs").await;
    let client = cloud[leader].client().await;
    create(&client, "crew", Selection::new("jobs"), DurableOptions::new().group().backoff(MOMENT).ack_deadline(AGES))
        .await;
    let crew = Selection::new("jobs").consumed_by(Consumer::group("crew"));
    let mut member = soon(client.subscribe(crew.clone())).await.unwrap();
    store_numbers(&client, "jobs", 1..=10).await;
    let jobs = expect(&mut member, 1..=10).await;
    jobs.iter().filter(|job| job.position() % 2 == 0).for_each(|job| job.ack());
    jobs[2].nack("once");
    take(&mut member).await.nack("twice");
    take(&mut member).await;
    soon(client.flush()).await.unwrap();

    cloud[leader].kill().await;

    let client = cloud.running().next().unwrap().client().await;
    let mut member = soon(client.subscribe(crew)).await.unwrap();
    let left = messages(&mut member, 5).await;
    assert_eq!(left.iter().map(|job| job.position()).collect::<BTreeSet<_>>(), [1, 3, 5, 7, 9].into());
    assert!(left.iter().all(|job| job.is_redelivered() && (job.position() != 3 || job.deliveries() >= 3)), "{left:?}");
    left.iter().for_each(|job| job.ack());
    until("nothing is left", async || require(describe(&client, "crew").await, |it| it.lag + it.unscanned == 0)).await;
}

#[tokio::test]
async fn a_client_that_knows_one_broker_learns_the_others_and_resumes_exactly() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let leader = cloud.leader("jobs").await;
    let client = cloud.roaming_client(leader).await;
    let mut watcher = soon(client.subscribe("jobs")).await.unwrap();
    let mut consumer =
        soon(client.subscribe(Selection::new("jobs").consumed_by(Consumer::durable("d")))).await.unwrap();

    // Without ids, so that only the producer's sequence can tell what is sent again.
    let publishing = async {
        for number in 1..=2000 {
            drop(client.publish(Publication::xml("jobs", &numbered(number))).await.unwrap());
            tokio::task::yield_now().await;
        }
        client.flush().await.unwrap();
    };
    let watching = async {
        expect(&mut watcher, 1..=1).await;
        cloud[leader].kill().await;
        expect(&mut watcher, 2..=2000).await;
    };
    let (.., worked) = tokio::join!(soon(publishing), watching, work(&mut consumer, 2000));

    assert!(worked.into_iter().eq(1..=2000));
    soon(consumer.close()).await.unwrap();
    assert_holds(&cloud.agreed_log("jobs").await, 1..=2000);
}

#[tokio::test]
async fn one_event_that_arrives_through_several_brokers_at_once_is_delivered_once() {
    let cloud = Cloud::of(3).await;
    let clients = join_all(cloud.iter().map(|member| member.client())).await;
    cloud.create("shared", replicas(3)).await;
    // All three also race to make the second topic.
    for topic in ["shared", "fresh"] {
        let mut watcher = soon(clients[1].subscribe(topic)).await.unwrap();
        join_all(clients.iter().map(|client| store_numbers(client, topic, 1..=300))).await;
        store_numbers(&clients[2], topic, 301..=301).await;
        expect(&mut watcher, 1..=301).await;
    }
}

#[tokio::test]
async fn two_redundant_publishers_yield_one_copy_across_a_failover() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let leader = cloud.leader("jobs").await;
    let (main, spare) = (cloud.roaming_client(leader).await, cloud[cloud.others(leader)[0]].client().await);
    let mut watcher = soon(spare.subscribe("jobs")).await.unwrap();

    let publish = async |client| {
        for first in (1..1000).step_by(50) {
            store_numbers(client, "jobs", first..=first + 49).await;
        }
    };
    let watching = async {
        expect(&mut watcher, 1..=120).await;
        cloud[leader].kill().await;
        expect(&mut watcher, 121..=1000).await;
    };
    tokio::join!(publish(&main), publish(&spare), watching);

    assert_holds(&cloud.agreed_log("jobs").await, 1..=1000);
}

#[tokio::test]
async fn without_a_majority_publishers_and_operators_are_told_so() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let leader = cloud.leader("jobs").await;
    let (client, others) = (cloud[leader].client().await, cloud.others(leader));
    store_numbers(&client, "jobs", 1..=10).await;

    cloud.kill_all(&others).await;

    let (body, admin) = (numbered(11), client.admin());
    let (published, created) = tokio::join!(
        store(&client, Publication::xml("jobs", &body).id("11")),
        soon(admin.create_topic("fresh", replicas(1)))
    );
    let words = refusal(published, Code::NoMajority);
    ["jobs", "majority"].iter().for_each(|word| assert_mentions(&words, word));
    assert_mentions(&refusal(created, Code::NoMajority), "majority");

    cloud[others[0]].start().await;
    cloud.leader("jobs").await;
    store_numbers(&client, "jobs", 11..=20).await;
    assert_holds(&cloud.agreed_log("jobs").await, 1..=20);
}

#[tokio::test]
async fn a_rolling_restart_under_load_shows_no_client_an_error() {
    let mut cloud = Cloud::with(3, REPLICATED).await;
    let workload = cloud.workload().await;
    for round in 0..rounds(3) as usize {
        workload.advance(20).await;
        cloud[round % 3].stop().await;
        workload.advance(20).await;
        cloud[round % 3].start().await;
        cloud.settle().await;
    }
    workload.advance(20).await;
    workload.assert_undisturbed();
    cloud.judge(workload).await;
}

#[tokio::test]
async fn leaders_are_killed_under_load_and_then_all_brokers_at_once() {
    let (mut cloud, mut random) = (Cloud::with(3, REPLICATED).await, seeded());
    let workload = cloud.workload().await;
    for round in 0..rounds(4) {
        workload.advance(random.usize(1..40)).await;
        if round % 4 == 3 {
            cloud.kill_all(&[0, 1, 2]).await;
            cloud.start_all(&[0, 1, 2]).await;
        } else {
            let leader = cloud.leader(["orders", "ticks", "debits"][round as usize % 4]).await;
            cloud[leader].kill().await;
            workload.advance(random.usize(1..40)).await;
            cloud[leader].start().await;
        }
    }
    workload.advance(10).await;
    cloud.judge(workload).await;
}
