//! What crosses a link, and what waits while it is down.

use futures_util::future::join_all;
use tidings_client::{Filters, Publication, Selection, Start, TopicInfo};

use crate::harness::consuming::take;
use crate::harness::{soon, story};
use crate::rig::{Cloud, Member, expect, replicas, store_numbers};

fn filtered(xpath: &str) -> Selection {
    Selection::new("alarms").filtered(Filters::new().xpath(xpath))
}

#[tokio::test]
async fn a_subscriber_that_matches_one_in_a_hundred_puts_at_most_two_on_the_link() {
    let cloud = Cloud::of(2).await;
    cloud.create("alarms", replicas(1)).await;
    let (source, far) = (cloud[0].client().await, cloud[1].client().await);
    let hundredths: Vec<_> = (1..=200).map(|number| format!("alarms {}", number * 100)).collect();
    let selection = filtered("/m[@n mod 100 = 0]");
    let mut live = soon(far.subscribe(selection.clone())).await.unwrap();
    let before = cloud[0].carried_with(&cloud[1]).await;

    store_numbers(&source, "alarms", 1..=20_000).await;
    assert_eq!(story(&mut live, 200).await, hundredths);
    let after = cloud[0].carried_with(&cloud[1]).await;
    assert!((200..=400).contains(&(after - before)), "live, {} of 20,000 crossed", after - before);

    let mut late = soon(far.subscribe(selection.starting(Start::Oldest))).await.unwrap();
    assert_eq!(story(&mut late, 200).await, hundredths);
    let crossed = cloud[0].carried_with(&cloud[1]).await - after;
    assert!(crossed <= 400, "in catching up, {crossed} of 20,000 crossed");
}

#[tokio::test]
async fn a_message_crosses_a_link_once_for_many_subscribers_and_not_at_all_for_none() {
    let cloud = Cloud::of(2).await;
    cloud.create("alarms", replicas(1)).await;
    let source = cloud[0].client().await;
    let before = cloud[0].carried_with(&cloud[1]).await;
    store_numbers(&source, "alarms", 1..=1000).await;
    let crossed = cloud[0].carried_with(&cloud[1]).await - before;
    assert!(crossed < 100, "{crossed} of 1,000 crossed for nobody");

    // Each has its own connection, and a filter of its own that matches everything.
    let subscribe = async |number| cloud[1].client().await.subscribe(filtered(&format!("/m[@n > {number}]"))).await;
    let mut subscriptions: Vec<_> = soon(join_all((0..10).map(subscribe))).await.into_iter().flatten().collect();
    assert_eq!(subscriptions.len(), 10);
    let before = cloud[0].carried_with(&cloud[1]).await;
    for first in (1001..2000).step_by(100) {
        store_numbers(&source, "alarms", first..=first + 99).await;
        join_all(subscriptions.iter_mut().map(|subscription| expect(subscription, first..=first + 99))).await;
    }

    let crossed = cloud[0].carried_with(&cloud[1]).await - before;
    assert!((1000..1500).contains(&crossed), "{crossed} crossed for 1,000 messages to 10 subscribers");
}

#[tokio::test]
async fn a_stalled_link_recovers_and_the_lag_shown_meanwhile_is_true() {
    let mut cloud = Cloud::of(3).await;
    cloud.create("alarms", replicas(3)).await;
    let leader = cloud.leader("alarms").await;
    let (client, stalled) = (cloud[leader].client().await, cloud.others(leader)[0]);
    let mut behind = soon(cloud.roaming_client(stalled).await.subscribe("alarms")).await.unwrap();
    store_numbers(&client, "alarms", 1..=10).await;
    cloud.whole("alarms").await;

    cloud[stalled].freeze();

    let name = cloud[stalled].name.clone();
    let stalled_copy = |info: &TopicInfo| info.copies.iter().find(|copy| copy.broker == name).cloned();
    for last in [110, 210] {
        store_numbers(&client, "alarms", last - 99..=last).await;
        for member in cloud.running() {
            let is_known = |info: &TopicInfo| stalled_copy(info).is_some_and(|copy| copy.state == "unreachable");
            let info = member.topic_when("alarms", "has an unreachable replica", is_known).await;
            assert_eq!((info.last, stalled_copy(&info).unwrap().lag), (last, last - 10), "{info:?}");
        }
    }
    cloud[stalled].thaw();
    expect(&mut behind, 1..=210).await;
    assert_eq!(cloud.whole("alarms").await.last, 210);
}

/// Six hours at 3,000 a second are some 30 GiB. This is smaller, but twice what any broker's memory may grow by.
#[tokio::test]
async fn the_backlog_of_a_long_outage_waits_on_disk() {
    const MESSAGE: usize = 64 << 10;
    const BACKLOG_MEBIBYTES: u64 = 256;
    let mut cloud = Cloud::of(3).await;
    // One backlog is a replica's, and one a subscriber's.
    let topics = [("shared", 3), ("lone", 1)];
    let (source, far) = (cloud[0].client().await, cloud.roaming_client(2).await);
    let mut subscriptions = Vec::new();
    for (topic, count) in topics {
        cloud.create(topic, replicas(count)).await;
        subscriptions.push(soon(far.subscribe(topic)).await.unwrap());
    }
    let before: Vec<_> = cloud.iter().map(Member::peak_mebibytes).collect();

    cloud[2].freeze();
    let (body, count) = (vec![b'x'; MESSAGE], (BACKLOG_MEBIBYTES << 20) / MESSAGE as u64);
    for (topic, _) in topics {
        for _ in 0..count {
            drop(soon(source.publish(Publication::raw(topic, &body))).await.unwrap());
        }
        soon(source.flush()).await.unwrap();
    }
    cloud[2].thaw();

    for subscription in &mut subscriptions {
        for position in 1..=count {
            let message = take(subscription).await;
            assert!(message.position() == position && message.body() == body, "message {position}");
        }
    }
    cloud.whole("shared").await;
    for (member, before) in cloud.iter().zip(before) {
        let Some(before) = before else { return crate::skip::say("the check of memory needs /proc") };
        let growth = member.peak_mebibytes().unwrap() - before;
        println!("{} grew by {growth} MiB", member.name);
        assert!(growth < BACKLOG_MEBIBYTES / 2, "{} grew by {growth} MiB", member.name);
    }
}
