//! Multicast from a broker to its subscribers.

mod access;
mod site;

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tidings_client::{
    Client, Code, Consumer, Filters, Item, Publication, Selection, Start, Storage, Subscription, TopicOptions, Way,
};
use tidings_network::{Lan, is_available};

use self::site::{Site, expect, expect_printed, falls_back, joins, publish_all};
use crate::harness::{
    Broker, RUINOUS, assert_mentions, eventually, messages, next, publish, refusal, soon, story, tell, wide_document,
};

const LARGE: usize = 100_000;

#[tokio::test]
async fn only_the_url_changes_and_only_live_subscriptions_use_the_group() {
    let broker = Broker::serving("--listen mcast://127.0.0.1:0", &[]).await;
    let client = Client::connect(broker.listening("mcast")).await.unwrap();
    publish_all(&client, "feed/a", 1..=1, 10).await;
    let mut live = client.subscribe("feed/**").await.unwrap();
    let mut durable = client.subscribe(Selection::new("feed/**").consumed_by(Consumer::durable("d"))).await.unwrap();
    let mut by_tcp = broker.client().await.subscribe("feed/**").await.unwrap();
    joins(&live, "feed").await;

    publish_all(&client, "feed/a", 2..=50, 10).await;
    for subscription in [&mut live, &mut durable, &mut by_tcp] {
        expect(subscription, 2..=50, 10).await;
    }
    assert!(durable.ways().is_empty() && by_tcp.ways().is_empty());
    assert_mentions(&broker.run(&format!("subscription show {}", live.id())).await.ok().text(), "multicast for feed");
    assert_mentions(&broker.run(&format!("subscription show {}", by_tcp.id())).await.ok().text(), "unicast");

    // What an operator sends again lies behind the cursor, and must not be taken for an overlap.
    client.admin().resend(live.id(), Selection::replay("feed/**").starting(Start::Position(50))).await.unwrap();
    expect(&mut live, 50..=50, 10).await;

    // The cast reads all of the topic, but would answer no request.
    let elsewhere = client.subscribe("service/other").await.unwrap();
    publish(&client, "service/nobody", "").await;
    joins(&elsewhere, "service").await;
    let reply = client.request(Publication::raw("service/nobody", ""), Duration::from_secs(30)).await.unwrap();
    refusal(reply.await, Code::NoResponder);
}

#[tokio::test]
async fn a_message_crosses_the_brokers_link_once_for_all_and_not_at_all_for_nobody() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(3);
    let site = Site::start(lan.host(0)).await;
    let publisher = site.local().await;
    publish_all(&publisher, "feed/a", 1..=1, 10).await;

    let mut sent = Vec::new();
    for (receivers, numbers) in [(4, 2..=1001), (10, 1002..=2001)] {
        let mut subscribers = Vec::new();
        for index in 0..receivers {
            subscribers.push(site.sub(lan.host(1 + index % 2), "feed/** --count 1000").await);
        }
        site.has_on_group(receivers).await;
        let before = site.host.traffic();
        publish_all(&publisher, "feed/a", numbers.clone(), 2500).await;
        for subscriber in &mut subscribers {
            expect_printed(subscriber, numbers.clone(), 2500).await;
        }
        sent.push((site.host.traffic() - before).sent_bytes);
        // The broker would otherwise wait for the heartbeats of any that has ended without a word.
        for left in publisher.admin().subscriptions(None).await.unwrap() {
            let _ = publisher.admin().kick(left.client).await;
        }
        site.has_on_group(0).await;
    }
    assert!(sent[0] < 3_000_000 && sent[1] < sent[0] * 11 / 10, "2,500,000 bytes of bodies took {sent:?}");

    let before = site.host.traffic();
    publish_all(&publisher, "feed/a", 2002..=3001, 2500).await;
    assert!((site.host.traffic() - before).sent_bytes < 50_000);
}

#[tokio::test]
async fn receivers_filter_as_the_broker_does() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let flags = "--insecure --set limits.xml_depth=8 --set limits.filter_fuel=2000000";
    let site = Site::serving(lan.host(0), lan.host(0).v4().into(), flags).await;
    let (local, remote) = (site.local().await, site.client(lan.host(1), Client::builder()).await);
    publish(&local, "alarms/first", "").await;

    let all = || Selection::new("alarms/**");
    let selections = [
        (Selection::new("alarms/london/*"), 51),
        (all().filtered(Filters::new().xpath("/cheap[level > 6]")), 32),
        (all().filtered(Filters::new().xpath(RUINOUS)), 103),
        (all().filtered(Filters::new().selector("level = 3 OR level = 9")), 21),
        (all().filtered(Filters::new().regex(">[19]<").path_regex("london")), 21),
    ];
    let mut pairs = Vec::new();
    for (selection, count) in selections {
        let by_group = remote.subscribe(selection.clone()).await.unwrap();
        joins(&by_group, "alarms").await;
        pairs.push((local.subscribe(selection).await.unwrap(), by_group, count));
    }
    let alarm = async |level: i64| {
        let (path, body) = (
            ["alarms/paris/7", "alarms/london/7"][level as usize % 2],
            format!("<cheap><level>{level}</level></cheap>"),
        );
        drop(local.publish(Publication::xml(path, &body).header("level", level)).await.unwrap());
    };
    for number in 0..100 {
        alarm(number % 10).await;
        match number {
            30 => _ = publish(&local, "alarms/deep", format!("{}{}", "<cheap>".repeat(9), "</cheap>".repeat(9))).await,
            60 => _ = publish(&local, "alarms/wide", wide_document()).await,
            _ => {}
        }
    }
    alarm(9).await;

    let mut unevaluated = 0;
    for (by_tcp, by_group, count) in &mut pairs {
        let told = story(by_tcp, *count).await;
        assert_eq!(told.last().unwrap(), "alarms 104");
        assert_eq!(story(by_group, *count).await, told);
        unevaluated += told.iter().filter(|it| it.ends_with("unevaluated")).count();
        joins(by_group, "alarms").await;
    }
    assert_eq!(unevaluated, 3);
}

#[tokio::test]
async fn changing_ways_again_and_again_amid_traffic_neither_loses_nor_repeats() {
    let broker = Broker::serving("--listen mcast://127.0.0.1:0", &["limits.xml_depth=2"]).await;
    let publisher = broker.client().await;
    publish(&publisher, "feed/a", "").await;
    // The broker has to judge each that is too deep.
    let is_deep = |position: u64| position.is_multiple_of(17);
    let told = |position| format!("feed {position}{}", if is_deep(position) { " unevaluated" } else { "" });
    let reading = async |mut subscription: Subscription| {
        assert_eq!(story(&mut subscription, 2000).await, (2..=2001).map(told).collect::<Vec<_>>());
        joins(&subscription, "feed").await;
    };
    let mut readers = Vec::new();
    for window in [1, 3000, 4 << 20] {
        let client = Client::builder().window(window).connect(broker.listening("mcast")).await.unwrap();
        let selection = Selection::new("feed/**").filtered(Filters::new().xpath("/a"));
        let subscription = client.subscribe(selection).await.unwrap();
        joins(&subscription, "feed").await;
        readers.push(reading(subscription));
    }
    let publishing = async {
        for position in 2..=2001 {
            let body = if is_deep(position) { "<a><a><a><a/></a></a></a>" } else { "<a/>" };
            let receipt = publisher.publish(Publication::raw("feed/a", body)).await.unwrap();
            if position.is_multiple_of(7) {
                receipt.await.unwrap();
            }
        }
    };
    tokio::join!(publishing, join_all(readers));
}

#[tokio::test]
async fn a_message_that_expires_while_its_subscription_has_no_room_is_passed_over() {
    let broker = Broker::serving("--listen mcast://127.0.0.1:0", &[]).await;
    let client = Client::builder().window(1).connect(broker.listening("mcast")).await.unwrap();
    publish(&client, "feed/a", "").await;
    let mut subscription = client.subscribe("feed/**").await.unwrap();
    joins(&subscription, "feed").await;

    publish(&client, "feed/a", "fills the window").await;
    let ttl = Duration::from_millis(300);
    client.publish(Publication::raw("feed/a", "").ttl(ttl)).await.unwrap().await.unwrap();
    publish(&client, "feed/a", "").await;
    tokio::time::sleep(ttl).await;
    assert_eq!(story(&mut subscription, 2).await, ["feed 2", "feed 4"]);
}

#[tokio::test]
async fn topics_made_later_are_covered_and_a_message_of_many_flushes_comes_once() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::serving(lan.host(0), lan.host(0).v6().into(), "--insecure").await;
    let (publisher, mut everything) = (site.local().await, site.subscribe(lan.host(1), "*/a").await);
    for _life in 0..2 {
        publish_all(&publisher, "feed/a", 1..=20, 10).await;
        expect(&mut everything, 1..=20, 10).await;
        site.has_on_group(1).await;

        publish_all(&publisher, "feed/a", 21..=21, 3 << 20).await;
        expect(&mut everything, 21..=21, 3 << 20).await;
        assert!(publisher.admin().subscription(everything.id()).await.unwrap().delivered <= 40);
        assert_eq!(everything.ways()["feed"], Way::Multicast);

        publisher.admin().delete_topic("feed").await.unwrap();
        assert_eq!(story(&mut everything, 1).await, ["deleted"]);
        assert!(everything.ways().is_empty());
    }
}

#[tokio::test]
async fn under_loss_a_late_receiver_catches_up_and_joins_and_a_cursor_resumes_exactly() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(3);
    let site = Site::start(lan.host(0)).await;
    let (publisher, mut early) = (site.local().await, site.subscribe(lan.host(1), "feed/**").await);
    lan.hosts()[1..].iter().for_each(|host| host.lose(0.1));
    publish_all(&publisher, "feed/a", 1..=500, 1000).await;

    let publishing = async {
        for first in (501..=1500).step_by(10) {
            publish_all(&publisher, "feed/a", first..=first + 9, 1000).await;
        }
    };
    let (mut late, ()) =
        tokio::join!(site.subscribe(lan.host(2), Selection::new("feed/**").starting(Start::Oldest)), publishing);
    expect(&mut late, 1..=1500, 1000).await;
    site.has_on_group(2).await;
    publish_all(&publisher, "feed/a", 1501..=2000, 1000).await;
    expect(&mut early, 1..=2000, 1000).await;

    expect(&mut late, 1501..=1777, 1000).await;
    let mut resumed = site.subscribe(lan.host(2), Selection::new("feed/**").resuming(late.cursor())).await;
    expect(&mut resumed, 1778..=2000, 1000).await;
    assert!(lan.host(1).dropped() > 100);
}

#[tokio::test]
async fn those_who_stall_hold_nobody_back_and_catch_up_from_the_log() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(3);
    let site = Site::start(lan.host(0)).await;
    let publisher = site.local().await;
    let sharing = site.client(lan.host(1), Client::builder()).await;
    let (mut keen, mut unread) =
        (sharing.subscribe("feed/**").await.unwrap(), sharing.subscribe("feed/**").await.unwrap());
    let mut stopped = site.sub(lan.host(2), "feed/** --count 301").await;
    publish_all(&publisher, "feed/a", 1..=1, LARGE).await;
    site.has_on_group(3).await;

    stopped.signal(Signal::STOP);
    tokio::join!(publish_all(&publisher, "feed/a", 2..=300, LARGE), expect(&mut keen, 1..=300, LARGE));
    assert_ne!(unread.ways()["feed"], Way::Multicast);

    stopped.signal(Signal::CONT);
    expect(&mut unread, 1..=300, LARGE).await;
    joins(&unread, "feed").await;
    publish_all(&publisher, "feed/a", 301..=301, LARGE).await;
    expect(&mut unread, 301..=301, LARGE).await;
    expect_printed(&mut stopped, 1..=301, LARGE).await;
}

#[tokio::test]
async fn where_multicast_does_not_arrive_unicast_serves_with_a_warning_until_it_does() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let (site, host) = (Site::start(lan.host(0)).await, lan.host(1));
    let publisher = site.local().await;
    host.block_multicast();
    let (mut command, mut program) =
        (site.sub(host, "feed/** --count 300").await, site.subscribe(host, "feed/**").await);
    publish_all(&publisher, "feed/a", 1..=100, 100).await;
    expect(&mut program, 1..=100, 100).await;
    assert_mentions(&falls_back(&program, "feed").await, "nothing arrives from the group 239.");
    command.printed("feed comes by unicast, not multicast: nothing arrives").await;

    host.mend();
    site.has_on_group(2).await;
    publish_all(&publisher, "feed/a", 101..=200, 100).await;
    expect(&mut program, 101..=200, 100).await;
    let mut impatient = site.sub(host, "feed/** --idle 1s").await;
    site.has_on_group(3).await;

    host.block_multicast();
    publish_all(&publisher, "feed/a", 201..=300, 100).await;
    expect(&mut program, 201..=300, 100).await;
    expect_printed(&mut command, 1..=300, 100).await.says("feed comes by multicast again");
    expect_printed(&mut impatient, 201..=300, 100).await;
}

#[tokio::test]
async fn a_group_that_is_far_behind_is_not_joined_and_is_given_up_with_a_warning() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::start(lan.host(0)).await;
    let (publisher, client) = (site.local().await, site.client(lan.host(1), Client::builder().window(32 << 20)).await);
    let mut early = client.subscribe("feed/**").await.unwrap();
    publish_all(&publisher, "feed/a", 1..=1, LARGE).await;
    site.has_on_group(1).await;

    lan.host(1).block("udp dport 7455 limit rate over 500 kbytes/second");
    publish_all(&publisher, "feed/a", 2..=100, LARGE).await;
    let mut late = client.subscribe("feed/**").await.unwrap();
    eventually("the slow group is given up", async || {
        let has_joined = late.ways().get("feed") == Some(&Way::Multicast);
        let is_given_up = matches!(early.ways()["feed"], Way::Fallback(_));
        assert!(is_given_up || !has_joined, "it joined a group that is far behind it");
        is_given_up
    })
    .await;
    assert_mentions(&falls_back(&early, "feed").await, "the group is too slow");
    lan.host(1).mend();
    publish_all(&publisher, "feed/a", 101..=101, LARGE).await;
    expect(&mut late, 101..=101, LARGE).await;
    expect(&mut early, 1..=101, LARGE).await;
    site.has_on_group(2).await;
}

#[tokio::test]
async fn a_burst_stays_on_a_brisk_group_that_needs_seconds_for_it() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::start(lan.host(0)).await;
    let (publisher, client) = (site.local().await, site.client(lan.host(1), Client::builder().window(128 << 20)).await);
    let mut subscription = client.subscribe("feed/**").await.unwrap();
    publish_all(&publisher, "feed/a", 1..=1, LARGE).await;
    site.has_on_group(1).await;

    let before = publisher.admin().subscription(subscription.id()).await.unwrap().delivered;
    lan.host(1).block("udp dport 7455 limit rate over 15 mbytes/second");
    publish_all(&publisher, "feed/a", 2..=600, LARGE).await;
    expect(&mut subscription, 1..=600, LARGE).await;
    assert_eq!(publisher.admin().subscription(subscription.id()).await.unwrap().delivered, before);
}

#[tokio::test]
async fn where_only_small_datagrams_arrive_unicast_serves_with_a_warning() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::start(lan.host(0)).await;
    let (publisher, mut subscription) = (site.local().await, site.subscribe(lan.host(1), "feed/**").await);
    lan.host(1).block("udp dport 7455 meta length > 1400");
    for (small, large) in [(1, 2), (3, 4), (5, 6)] {
        publish_all(&publisher, "feed/a", small..=small, 10).await;
        expect(&mut subscription, small..=small, 10).await;
        site.has_on_group(1).await;
        publish_all(&publisher, "feed/a", large..=large, 5000).await;
        expect(&mut subscription, large..=large, 5000).await;
    }
    assert_mentions(&falls_back(&subscription, "feed").await, "lost again and again");
}

#[tokio::test]
async fn what_the_log_lost_while_the_group_was_not_heard_is_a_gap() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::start(lan.host(0)).await;
    let publisher = site.local().await;
    let small = TopicOptions::new().storage(Storage::Memory).max_size(1 << 20);
    publisher.admin().create_topic("feed", small).await.unwrap();
    let client = site.client(lan.host(1), Client::builder().window(1)).await;
    let mut subscription = client.subscribe("feed/**").await.unwrap();
    site.has_on_group(1).await;
    publish_all(&publisher, "feed/a", 1..=5, LARGE).await;
    expect(&mut subscription, 1..=5, LARGE).await;

    lan.host(1).block_multicast();
    publish_all(&publisher, "feed/a", 6..=50, LARGE).await;
    let item = next(&mut subscription).await;
    let Item::Gap(gap) = &item else { panic!("expected a gap, not {}", tell(&item)) };
    assert_eq!(gap.from, 6);
    expect(&mut subscription, gap.to + 1..=50, LARGE).await;
}

#[tokio::test]
async fn a_receiver_outlives_its_brokers_restart() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let mut site = Site::start(lan.host(0)).await;
    let client = site.client(lan.host(1), Client::builder()).await;
    let mut subscription = client.subscribe("feed/**").await.unwrap();
    publish_all(&client, "feed/a", 1..=100, 100).await;
    site.has_on_group(1).await;
    publish_all(&client, "feed/a", 101..=200, 100).await;

    site.kill_and_start_again().await;
    publish_all(&client, "feed/a", 201..=300, 100).await;
    site.has_on_group(1).await;
    publish_all(&client, "feed/a", 301..=400, 100).await;
    expect(&mut subscription, 1..=400, 100).await;
}

#[tokio::test]
async fn a_broker_without_a_replica_multicasts_too() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(3);
    let keeper = Site::serving(lan.host(0), lan.host(0).v4().into(), "--insecure --name keeper").await;
    let flags = format!("--insecure --name edge --join tcp://{}:7450", lan.host(0).v4());
    let edge = Site::serving(lan.host(1), lan.host(1).v4().into(), &flags).await;
    let (publisher, admin) = (keeper.local().await, edge.local().await.admin());
    publish_all(&publisher, "feed/a", 1..=1, 1000).await;
    eventually("the edge knows the topic", async || admin.topic("feed").await.is_ok()).await;

    let mut all = edge.subscribe(lan.host(2), "feed/**").await;
    let mut last =
        edge.subscribe(lan.host(2), Selection::new("feed/**").filtered(Filters::new().regex("^[56]00 "))).await;
    edge.has_on_group(2).await;
    publish_all(&publisher, "feed/a", 2..=500, 1000).await;
    expect(&mut all, 2..=500, 1000).await;
    expect(&mut last, 500..=500, 1000).await;
    assert_eq!(soon(admin.subscription(all.id())).await.unwrap().delivered, 0);

    lan.host(2).block_multicast();
    publish_all(&publisher, "feed/a", 501..=600, 1000).await;
    expect(&mut all, 501..=600, 1000).await;
    assert_eq!(messages(&mut last, 1).await[0].position(), 600);
}
