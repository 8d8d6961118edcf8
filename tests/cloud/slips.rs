//! An operator's slips and bad days, each of which must end in the right remedy.

use tidings_client::admin::{Acks, CloudInfo};
use tidings_client::{Code, Publication, Selection};

use crate::harness::consuming::store;
use crate::harness::{Shell, assert_mentions, publish, refusal};
use crate::rig::{Cloud, assert_holds, expect, numbered, replicas, require, store_numbers, until};

#[tokio::test]
async fn a_broker_that_neither_votes_nor_has_a_replica_recovers_what_an_idle_survivor_has_ceased_to_lead() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    cloud.add().await;
    cloud.settle().await;
    store_numbers(&cloud[3].client().await, "jobs", 1..=10).await;
    cloud.whole("jobs").await;
    let survivor = cloud.leader("jobs").await;
    let lost: Vec<_> = (0..3).filter(|&number| number != survivor).collect();

    cloud.kill_all(&lost).await;
    for number in lost {
        cloud[3].sees(&cloud[number], "state", "unreachable").await;
    }
    let admin = cloud[survivor].client().await.admin();
    until("the survivor leads nothing", async || {
        let leads = |info: &CloudInfo| info.brokers.iter().any(|broker| broker.leads > 0);
        require(admin.cloud().await.unwrap(), |info| info.warden.is_none() && !leads(info))
    })
    .await;

    for line in ["cloud recover --dry-run", "cloud recover"] {
        let plan = cloud[3].run(line).await.ok().text();
        assert_mentions(&plan, "$catalog");
        assert_mentions(&plan, "jobs");
    }
    assert!(publish(&cloud[3].client().await, "jobs", "after").await > 10);
}

#[tokio::test]
async fn a_recovery_that_leaves_a_topic_out_fails() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("lone", replicas(1)).await;
    cloud[2].topic_when("lone", "exists", |_| true).await;
    cloud.kill_all(&[0, 1]).await;
    for lost in 0..2 {
        cloud[2].sees(&cloud[lost], "state", "unreachable").await;
    }

    let outcome = cloud[2].run("cloud recover").await.exits(1).says("could not be recovered");

    assert_mentions(&outcome.text(), "$catalog");
}

#[tokio::test]
async fn of_two_copies_of_a_members_folder_only_the_first_starts() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("lone", replicas(1)).await;
    store_numbers(&cloud[0].client().await, "lone", 1..=5).await;
    cloud[0].stop().await;
    let copied = std::process::Command::new("cp").arg("-R").args(["data", "copy"].map(|it| cloud[0].path(it))).status();
    assert!(copied.unwrap().success());
    let on = |folder| format!("serve --data {folder} --listen tcp://127.0.0.1:0");

    cloud[0].start().await;
    cloud[0].run(&on("copy")).await.exits(1).says("that of `a`").says(&cloud[0].url);
    assert_holds(&cloud.agreed_log("lone").await, 1..=5);

    // With the original stopped, the copy is the same broker at a new address, which only the others know.
    cloud[0].stop().await;
    let mut moved = Shell::launch(&cloud[0], &on("copy"));
    let announcement = moved.printed("ready\n").await.lines();
    let url = announcement[0].strip_prefix("listening ").unwrap();
    until("b knows the new address", async || require(cloud[1].status().await, |it| it[0]["urls"][0] == url)).await;
    cloud[0].run(&on("data")).await.exits(1).says("that of `a`").says(url);
}

#[tokio::test]
async fn a_stalled_topic_names_the_broker_that_it_waits_for() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3).acks(Acks::All)).await;
    let leader = cloud.leader("jobs").await;
    let (client, absent) = (cloud[leader].client().await, cloud.others(leader)[0]);
    store_numbers(&client, "jobs", 1..=1).await;

    cloud[absent].kill().await;
    cloud[leader].sees(&cloud[absent], "state", "unreachable").await;

    let words = refusal(store(&client, Publication::xml("jobs", &numbered(2))).await, Code::NoMajority);
    assert_mentions(&words, &format!("`{}`", cloud[absent].name));
}

#[tokio::test]
async fn joining_by_discovery_is_refused_with_the_remedy() {
    let line = "serve --listen tcp://127.0.0.1:0 --join discover://127.0.0.1:0";
    Shell::new().run(line).await.exits(2).says("discover:// is for clients");
}

#[tokio::test]
async fn a_broker_that_was_taken_out_while_it_was_down_never_says_that_it_is_ready() {
    let mut cloud = Cloud::of(3).await;
    cloud[2].kill().await;
    cloud[0].sees(&cloud[2], "state", "unreachable").await;
    cloud[0].run("cloud leave c --force").await.ok();
    until("b knows", async || require(cloud[1].status().await, |status| status.len() == 2)).await;

    let outcome = cloud[2].run("serve --data data --listen tcp://127.0.0.1:0").await.exits(1).says("taken out");

    assert_eq!(outcome.text(), "");
}

#[tokio::test]
async fn a_first_broker_that_served_alone_after_losing_its_data_is_told_how_to_return() {
    let mut cloud = Cloud::of(2).await;
    cloud[0].stop().await;
    std::fs::remove_dir_all(cloud[0].path("data")).unwrap();
    cloud[0].start().await;
    cloud[0].run("topic create private").await.ok();
    cloud[0].stop().await;

    let line = format!("serve --data data --listen tcp://127.0.0.1:0 --join {}", cloud[1].url);
    cloud[0].run(&line).await.exits(1).says("take its place again");
}

#[tokio::test]
async fn a_topic_that_gained_a_replica_unknown_to_the_recovered_catalog_keeps_its_messages() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(1)).await;
    store_numbers(&cloud[0].client().await, "jobs", 1..=5).await;
    cloud[2].topic_when("jobs", "exists", |_| true).await;
    cloud[2].kill().await;
    cloud[0].sees(&cloud[2], "state", "unreachable").await;
    cloud[0].run("topic set jobs --replicas 2").await.ok();
    cloud.whole("jobs").await;
    cloud.kill_all(&[0, 1]).await;
    cloud[2].start().await;
    cloud[2].run("cloud recover $catalog").await.ok();

    cloud.start_all(&[0, 1]).await;

    for member in cloud.iter() {
        member.topic_when("jobs", "is as c knew it", |info| info.replicas == 1 && info.last == 5).await;
    }
    // Whether b gave up its replica before a could do without it depends on who was quicker to start.
    until("jobs has a leader", async || {
        cloud[2].run("cloud recover jobs").await;
        require(cloud[0].client().await.admin().topic("jobs").await.unwrap(), |info| info.leader.is_some())
    })
    .await;
    expect(&mut cloud[0].client().await.subscribe(Selection::replay("jobs")).await.unwrap(), 1..=5).await;
}
