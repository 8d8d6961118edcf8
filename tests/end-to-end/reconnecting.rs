//! A client mends a broken link by itself, and hands over each message once and in order.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::{Client, Error, Filters, Publication, Selection};
use tidings_wire::packet::{Hello, Packet, VERSION};

use crate::harness::{Broker, Proxy, Socket, assert_mentions, eventually, messages, publish, soon, story};
use crate::harness::{tell, until_end};

async fn publish_numbers(client: &Client, numbers: std::ops::RangeInclusive<u64>) {
    for number in numbers {
        client.publish(Publication::xml("numbers", &format!("<n>{number}</n>"))).await.unwrap();
    }
    soon(client.flush()).await.unwrap();
}

#[tokio::test]
async fn a_subscription_resumes_across_restarts_and_kills() {
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder().window(500)).await;
    let even = Selection::new("numbers").filtered(Filters::new().xpath("/n mod 2 = 0"));
    let (mut even, mut received) = (client.subscribe(even).await.unwrap(), Vec::new());

    for round in 0..4 {
        publish_numbers(&broker.client().await, round * 100 + 1..=round * 100 + 100).await;
        received.extend(messages(&mut even, 30).await);
        proxy.shut();
        if round % 2 == 0 {
            drop(broker.stop().await)
        } else {
            broker.kill().await
        }
        broker.start_again().await;
        proxy.open(&broker);
    }
    received.extend(messages(&mut even, 80).await);

    assert_eq!(received.iter().map(|it| it.position()).collect::<Vec<_>>(), Vec::from_iter((2..=400).step_by(2)));
    assert_eq!(publish(&client, "numbers", "<n>0</n>").await, 401);
    assert_eq!(story(&mut even, 1).await, ["numbers 401"]);
}

#[tokio::test]
async fn links_cut_in_mid_stream_repeat_and_lose_nothing() {
    let broker = Broker::start().await;
    let (proxy, publisher) = (Proxy::to(&broker).await, broker.client().await);
    let client = proxy.client(Client::builder().window(4096)).await;
    let (first_link, mut subscription) = (client.id(), client.subscribe("numbers").await.unwrap());

    let reading = async {
        for position in 1..=4000 {
            assert_eq!(messages(&mut subscription, 1).await[0].position(), position);
            if position % 777 == 0 {
                proxy.cut();
            }
        }
    };
    tokio::join!(publish_numbers(&publisher, 1..=4000), reading);

    assert_eq!(client.id(), first_link + 5);
}

#[tokio::test]
async fn what_happened_while_a_wildcard_was_away_is_caught_up_on() {
    let broker = Broker::start().await;
    let (proxy, other) = (Proxy::to(&broker).await, broker.client().await);
    for topic in ["quiet", "doomed", "reborn"] {
        publish(&other, topic, "before").await;
    }
    let mut everything = proxy.client(Client::builder()).await.subscribe("**").await.unwrap();

    proxy.shut();
    proxy.cut();
    other.admin().delete_topic("doomed").await.unwrap();
    other.admin().delete_topic("reborn").await.unwrap();
    for topic in ["quiet", "reborn", "new"] {
        publish(&other, topic, "meanwhile").await;
    }
    proxy.open(&broker);

    let mut told = story(&mut everything, 5).await;
    told.sort();
    assert_eq!(told, ["deleted", "deleted", "new 1", "quiet 2", "reborn 1"]);
}

#[tokio::test]
async fn a_replay_that_is_interrupted_keeps_its_end() {
    let broker = Broker::start().await;
    let (proxy, publisher) = (Proxy::to(&broker).await, broker.client().await);
    publish_numbers(&publisher, 1..=3).await;
    let replaying = proxy.client(Client::builder().window(1)).await.subscribe(Selection::replay("**")).await.unwrap();

    publish_numbers(&publisher, 4..=5).await;
    publish(&publisher, "later", "").await;
    proxy.cut();

    assert_eq!(
        until_end(replaying).await.iter().map(tell).collect::<Vec<_>>(),
        ["numbers 1", "numbers 2", "numbers 3"]
    );
}

#[tokio::test]
async fn heartbeats_let_both_sides_notice_a_dead_link() {
    let broker = Broker::start().await;
    let (proxy, other) = (Proxy::to(&broker).await, broker.client().await);
    let client = proxy.client(Client::builder().heartbeat(Duration::from_millis(200))).await;
    let (dead_link, mut subscription) = (client.id(), client.subscribe("alarms").await.unwrap());

    proxy.silence();
    publish(&other, "alarms", "").await;

    assert_eq!(story(&mut subscription, 1).await, ["alarms 1"]);
    assert_ne!(client.id(), dead_link);
    eventually("the broker lets go", async || other.admin().client(dead_link).await.is_err()).await;
}

#[tokio::test]
async fn heartbeats_keep_an_idle_link_and_a_silent_client_is_told_why_it_loses_its_own() {
    let broker = Broker::start().await;
    let idle = broker.client_with(Client::builder().heartbeat(Duration::from_millis(400))).await;
    let mut silent = Socket::open(&broker).await;
    silent.send(|out| out.hello(&Hello { versions: vec![VERSION], heartbeat_ms: 600, ..Hello::default() })).await;

    silent.wait_for(|packet| (packet == Packet::Heartbeat).then_some(())).await;
    assert_mentions(&silent.closing_reason().await.message, "no heartbeat for 1800ms");

    assert_eq!(publish(&idle, "alarms", "").await, 1);
}

#[tokio::test]
async fn a_client_takes_the_first_url_that_answers_and_gives_up_when_told_to() {
    let broker = Broker::start().await;
    let (dead, alive) = (Proxy::to(&broker).await, Proxy::to(&broker).await);
    dead.shut();
    let Err(Error::Unreachable(cause)) = Client::connect(&dead.url).await else { panic!("it is shut") };
    assert_mentions(&cause, &dead.url);

    let impatient = Client::builder().give_up_after(Duration::from_millis(100));
    let client = impatient.connect(&format!("{},{}", dead.url, alive.url)).await.unwrap();
    let mut subscription = client.subscribe("alarms").await.unwrap();
    alive.shut();
    alive.cut();

    assert!(matches!(soon(subscription.next()).await, Some(Err(Error::Unreachable(_)))));
}
