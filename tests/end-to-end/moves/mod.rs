//! A client of a cloud goes on at another broker, or under another leader, and nothing is lost, repeated or reordered.

mod stomp;

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tidings_client::{Client, Code, Consumer, Error, Publication, Selection, Start, TopicOptions};

use crate::harness::{Broker, Proxy, assert_mentions, eventually, messages, publish, refusal, soon};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Each setting is `NAME=VALUE`.
pub(crate) async fn join(first: &Broker, name: &str, settings: &[&str]) -> Broker {
    let (name, join) = (format!("name={name}"), format!("'cloud.join=[\"{}\"]'", first.url));
    Broker::with(&[&[name.as_str(), join.as_str()], settings].concat()).await
}

/// Three brokers, all of which keep the topic `orders`.
async fn cloud() -> [Broker; 3] {
    let a = Broker::with(&["name=a"]).await;
    let (b, c) = (join(&a, "b", &[]).await, join(&a, "c", &[]).await);
    replicate(&a).await;
    [a, b, c]
}

/// Makes `orders`, and waits until the cloud can lose any one broker.
async fn replicate(broker: &Broker) {
    let admin = broker.client().await.admin();
    admin.create_topic("orders", TopicOptions::new().replicas(3)).await.unwrap();
    eventually("the cloud is whole", async || {
        let (copies, brokers) = (admin.topic("orders").await.unwrap().copies, admin.cloud().await.unwrap().brokers);
        let sound = copies.iter().filter(|copy| ["leader", "follower"].contains(&copy.state.as_str())).count();
        sound == 3 && brokers.iter().filter(|broker| broker.voter).count() == 3
    })
    .await;
}

async fn leader(brokers: &[Broker; 3]) -> usize {
    let leader = brokers[0].client().await.admin().topic("orders").await.unwrap().leader.unwrap();
    NAMES.iter().position(|name| *name == leader).unwrap()
}

fn signal(broker: &Broker, signal: Signal) {
    kill_process(Pid::from_raw(broker.process_id() as i32).unwrap(), signal).unwrap();
}

/// One client publishes, subscribes and consumes at the topic's leader, which is sent the signal in mid-stream.
async fn ride_out(fault: Signal) {
    const COUNT: u64 = 1500;
    let brokers = cloud().await;
    let doomed = leader(&brokers).await;
    let client = Client::connect(&brokers[doomed].url).await.unwrap();
    let mut subscription = client.subscribe("orders").await.unwrap();
    let mut consumer = client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("d"))).await.unwrap();

    let publishing = async {
        let (mut receipts, mut longest) = (Vec::new(), Duration::ZERO);
        for number in 1..=COUNT {
            receipts.push((number, client.publish(Publication::raw("orders", &number.to_string())).await.unwrap()));
            if number == COUNT / 2 + 25 {
                signal(&brokers[doomed], fault);
            }
            for (number, receipt) in receipts.extract_if(.., |_| number % 50 == 0) {
                let began = Instant::now();
                assert_eq!(soon(receipt).await.unwrap().position, number);
                longest = longest.max(began.elapsed());
            }
        }
        longest
    };
    let receiving = async {
        for number in 1..=COUNT {
            for stream in [&mut subscription, &mut consumer] {
                let message = messages(stream, 1).await.remove(0);
                assert_eq!((message.position(), message.body()), (number, number.to_string().as_bytes()));
                message.ack();
            }
        }
    };
    let (longest, ()) = tokio::join!(publishing, receiving);

    println!("the longest wait for a receipt was {longest:?}");
    assert!(longest < Duration::from_secs(10), "only heartbeats showed that the broker had gone");
    assert_ne!(client.broker(), NAMES[doomed]);
    soon(client.flush()).await.unwrap();
    assert_eq!(client.admin().durable("d").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_client_outlives_a_broker_that_is_killed() {
    ride_out(Signal::KILL).await;
}

#[tokio::test]
async fn a_client_outlives_a_broker_that_drains() {
    ride_out(Signal::TERM).await;
}

#[tokio::test]
async fn a_client_outlives_a_broker_that_is_stopped() {
    ride_out(Signal::STOP).await;
}

#[tokio::test]
async fn a_consumer_keeps_its_link_when_a_leader_elsewhere_dies() {
    let mut brokers = cloud().await;
    let doomed = leader(&brokers).await;
    let client = brokers[(doomed + 1) % 3].client().await;
    let (link, group) = (client.id(), Selection::new("orders").consumed_by(Consumer::group("g")));
    let mut consumer = client.subscribe(group).await.unwrap();
    for body in ["done", "in hand"] {
        publish(&client, "orders", body).await;
    }
    let before = messages(&mut consumer, 2).await;

    brokers[doomed].kill().await;
    before[0].ack();
    let latecomer = Selection::new("orders").starting(Start::Oldest).consumed_by(Consumer::durable("late"));
    let mut latecomer = soon(client.subscribe(latecomer)).await.unwrap();
    soon(client.flush()).await.unwrap();
    publish(&client, "orders", "after").await;

    let after = messages(&mut consumer, 1).await.remove(0);
    assert_eq!((after.position(), messages(&mut latecomer, 3).await.len(), client.id()), (3, 3, link));
    [&before[1], &after].iter().for_each(|message| message.ack());
    soon(consumer.close()).await.unwrap();
    assert_eq!(client.admin().durable("g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_client_of_a_lone_broker_learns_of_those_that_join() {
    let mut first = Broker::with(&["name=a"]).await;
    let client = Client::connect(&first.url).await.unwrap();
    let _others = (join(&first, "b", &[]).await, join(&first, "c", &[]).await);
    replicate(&first).await;
    eventually("it knows them", async || client.brokers().len() == 3).await;

    first.kill().await;

    assert_eq!(soon(client.admin().topic("orders")).await.unwrap().replicas, 3);
    assert_eq!(publish(&client, "orders", "").await, 1);
}

#[tokio::test]
async fn a_client_with_fixed_urls_does_not_go_round_its_proxy() {
    let brokers = cloud().await;
    let proxy = Proxy::to(&brokers[0]).await;
    let options = Client::builder().give_up_after(Duration::from_secs(1));
    let (free, fixed) = (proxy.client(options.clone()).await, proxy.client(options.fixed_urls()).await);

    proxy.shut();
    proxy.cut();

    assert_eq!(publish(&free, "orders", "").await, 1);
    let outcome = async { fixed.publish(Publication::raw("orders", "")).await?.await };
    assert!(matches!(soon(outcome).await, Err(Error::Unreachable(_))));
}

#[tokio::test]
async fn two_publishers_of_the_same_ids_at_two_brokers_yield_one_copy() {
    let brokers = cloud().await;
    let send = async |broker: &Broker| {
        let (client, mut positions) = (broker.client().await, Vec::new());
        for id in (0..50).map(|number| format!("event-{number}")) {
            let receipt = client.publish(Publication::raw("orders", "").id(&id)).await.unwrap();
            positions.push(soon(receipt).await.unwrap().position);
        }
        positions
    };

    let (one, other) = tokio::join!(send(&brokers[1]), send(&brokers[2]));

    assert_eq!((&one, &other), (&Vec::from_iter(1..=50), &one));
}

#[tokio::test]
async fn without_a_majority_a_publisher_is_told_and_a_consumer_waits() {
    let [a, mut b, mut c] = cloud().await;
    let client = Client::connect(&a.url).await.unwrap();
    let mut consumer = client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("d"))).await.unwrap();
    for body in ["done", "in hand"] {
        publish(&client, "orders", body).await;
    }
    let (before, attachment) = (messages(&mut consumer, 2).await, consumer.id());

    tokio::join!(b.kill(), c.kill());
    before[0].ack();

    let receipt = client.publish(Publication::raw("orders", "")).await.unwrap();
    assert_mentions(&refusal(soon(receipt).await, Code::NoMajority), "orders");
    eventually("the consumer is confirmed without a leader", async || consumer.id() != attachment).await;
    b.start_again().await;
    // It reports the publish, once the acknowledgement is stored.
    refusal(soon(client.flush()).await, Code::NoMajority);
    let last = publish(&client, "orders", "after").await;
    // The publish that was refused may have been stored after all.
    let after = messages(&mut consumer, last as usize - 2).await;
    assert_eq!(after[0].position(), 3);
    after.iter().chain(&before[1..]).for_each(|message| message.ack());
    soon(consumer.close()).await.unwrap();
    assert_eq!(client.admin().durable("d").await.unwrap().lag, 0);
}
