//! Brokers come and go, and replicas move, while the cloud serves.

use serde_json::Value as Json;
use tidings_client::{Consumer, Selection, Start};

use crate::harness::consuming::work;
use crate::harness::soon;
use crate::rig::{Cloud, REPLICATED, assert_holds, expect, replicas, require, store_numbers, until};

const SCHEMA: &str = "<xs:schema xmlns:xs='http://www.w3.org/2001/XMLSchema'><xs:element name='m'/></xs:schema>";

fn names(status: &[Json]) -> Vec<&str> {
    status.iter().map(|line| line["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_lone_broker_grows_into_a_cloud_with_its_topics_durables_and_schemas() {
    let mut cloud = Cloud::of(1).await;
    cloud[0].write("m.xsd", SCHEMA);
    cloud[0].run("topic create jobs --schema m.xsd").await.ok();
    let (first, billing) = (cloud[0].client().await, Consumer::durable("billing"));
    let billing = Selection::new("jobs").starting(Start::Oldest).consumed_by(billing);
    store_numbers(&first, "jobs", 1..=100).await;
    let mut consumer = soon(first.subscribe(billing.clone())).await.unwrap();
    work(&mut consumer, 40).await;
    soon(consumer.close()).await.unwrap();
    let mut watcher = soon(first.subscribe("jobs")).await.unwrap();

    cloud.add().await;
    store_numbers(&cloud[1].client().await, "jobs", 101..=110).await;
    cloud.add().await;
    cloud[2].run("topic set jobs --replicas 3").await.ok();
    store_numbers(&first, "jobs", 111..=120).await;
    expect(&mut watcher, 101..=120).await;
    cloud.settle().await;
    cloud.whole("jobs").await;
    cloud[0].kill().await;

    let last = cloud[2].client().await;
    // The ids from before the cloud are still known.
    store_numbers(&last, "jobs", 91..=130).await;
    assert_holds(&cloud.agreed_log("jobs").await, 1..=130);
    expect(&mut soon(last.subscribe(billing)).await.unwrap(), 41..=130).await;
    cloud[2].pipe("<other/>", "pub jobs").await.exits(1).says("<other>");
    assert_eq!(cloud[1].run("topic schema jobs").await.ok().text().trim_end(), SCHEMA);
}

#[tokio::test]
async fn replicas_are_added_and_removed_under_load() {
    let cloud = Cloud::of(4).await;
    let workload = cloud.workload().await;
    for (member, count) in cloud.iter().zip([3, 4, 1, 2]) {
        workload.advance(20).await;
        for topic in ["orders", "ticks", "debits"] {
            member.run(&format!("topic set {topic} --replicas {count}")).await.ok();
        }
        cloud.settle().await;
        let orders = member.topic_when("orders", "has changed", |info| info.copies.len() == count).await;
        until("only its replicas have files", async || {
            let holders = cloud.iter().filter(|member| !member.segments(&orders).is_empty());
            require(holders.map(|member| member.name.clone()).collect::<Vec<_>>(), |names| names.len() == count)
        })
        .await;
    }
    workload.advance(20).await;
    workload.assert_undisturbed();
    cloud.judge(workload).await;
}

#[tokio::test]
async fn more_replicas_than_brokers_are_refused() {
    let cloud = Cloud::of(2).await;
    cloud[1].run("topic create jobs --replicas 3").await.exits(1).says("broker");
    cloud[0].run("topic show jobs").await.exits(1);
}

#[tokio::test]
async fn leaders_spread_over_the_brokers_and_again_after_a_restart() {
    let mut cloud = Cloud::with(3, REPLICATED).await;
    let admin = cloud[0].client().await.admin();
    for number in 0..12 {
        soon(admin.create_topic(&format!("t{number}"), replicas(3))).await.unwrap();
    }
    let shares_become = async |are_wanted: fn(&[usize; 3]) -> bool| {
        until("the leaders are where they should be", async || {
            let topics = soon(admin.topics(None)).await.map_err(|error| error.to_string())?;
            let led_by = |name| topics.iter().filter(|topic| topic.leader.as_deref() == Some(name)).count();
            require(["a", "b", "c"].map(led_by), |shares| shares.iter().sum::<usize>() == 12 && are_wanted(shares))
        })
        .await
    };

    shares_become(|shares| shares.iter().all(|&share| share >= 3)).await;
    cloud[2].kill().await;
    shares_become(|shares| shares[2] == 0).await;
    cloud[2].start().await;
    shares_become(|shares| shares.iter().all(|&share| share >= 3)).await;
}

#[tokio::test]
async fn only_a_few_of_many_brokers_vote_and_the_others_are_not_needed() {
    let mut cloud = Cloud::of(8).await;
    let status = cloud[7].status().await;
    assert_eq!(names(&status), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    let silent: Vec<_> = (0..8).filter(|&number| status[number]["voter"] == false).collect();
    assert_eq!(silent.len(), 3, "{status:?}");
    store_numbers(&cloud[silent[0]].client().await, "early", 1..=1).await;

    // With one voter, that is half of all the brokers.
    let voter = (0..8).rfind(|number| !silent.contains(number)).unwrap();
    cloud.kill_all(&[&silent[..], &[voter]].concat()).await;
    store_numbers(&cloud.running().next().unwrap().client().await, "late", 1..=1).await;

    cloud[silent[0]].start().await;
    cloud[silent[0]].topic_when("late", "has its message", |info| info.last == 1).await;
}

#[tokio::test]
async fn a_broker_that_leaves_hands_over_all_that_it_holds() {
    let mut cloud = Cloud::of(4).await;
    let client = cloud[3].client().await;
    for (topic, count) in [("lone", 1), ("shared", 3)] {
        cloud.create(topic, replicas(count)).await;
        store_numbers(&client, topic, 1..=50).await;
    }
    let mut watcher = soon(client.subscribe("lone")).await.unwrap();

    cloud[3].run("cloud leave a").await.ok();
    store_numbers(&client, "lone", 51..=60).await;
    until("a is gone", async || require(cloud[3].status().await, |status| names(status) == ["b", "c", "d"])).await;
    cloud[0].dismiss();

    cloud.settle().await;
    for topic in ["lone", "shared"] {
        store_numbers(&client, topic, 41..=70).await;
        assert_holds(&cloud.agreed_log(topic).await, 1..=70);
    }
    expect(&mut watcher, 51..=70).await;
}

#[tokio::test]
async fn a_broker_that_is_lost_for_good_is_replaced() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    store_numbers(&cloud[0].client().await, "jobs", 1..=50).await;
    cloud[0].kill().await;
    cloud[1].sees(&cloud[0], "state", "unreachable").await;

    cloud.add().await;
    cloud[1].run("cloud leave a --force").await.ok();
    cloud.settle().await;
    cloud.whole("jobs").await;

    assert_eq!(names(&cloud[1].status().await), ["b", "c", "d"]);
    // The newcomer now counts towards the majorities of the topic and the catalog.
    cloud[1].kill().await;
    let client = cloud[3].client().await;
    store_numbers(&client, "jobs", 41..=60).await;
    store_numbers(&client, "fresh", 1..=1).await;
    assert_holds(&cloud.agreed_log("jobs").await, 1..=60);
}
