//! Batches that are compressed on their way, and stored as they were.

use tidings_client::{Client, Message, Priority, Publication};

use super::{alarms, noise};
use crate::harness::consuming::{store_all, stored};
use crate::harness::{Broker, Proxy, messages};
use crate::secure::Secure;

/// What an alarm of a burst costs towards the broker, and from it to a subscriber, in bytes.
async fn costs(broker: &Broker, count: usize) -> (usize, usize) {
    let (up, down) = (Proxy::to(broker).await, Proxy::to(broker).await);
    let options = Client::builder().compress_link();
    let (publisher, subscriber) = (up.client(options.clone()).await, down.client(options).await);
    let (mut subscription, alarms) = (subscriber.subscribe("alarms/**").await.unwrap(), alarms(count as u64));
    assert!(alarms.iter().all(|alarm| alarm.len() == 441));

    store_all(&publisher, alarms.iter().map(|alarm| Publication::xml("alarms/london", alarm))).await;
    assert!(messages(&mut subscription, count).await.iter().map(Message::body).eq(&alarms));
    // Handshakes, receipts and credits count too.
    let [up, down] = [up, down].map(|proxy| (proxy.uploaded() + proxy.downloaded()).div_ceil(count));
    (up, down)
}

#[tokio::test]
async fn an_alarm_of_a_burst_costs_under_60_bytes_each_way() {
    let broker = Broker::start().await;
    for count in [100, 1000, 5000] {
        let (up, down) = costs(&broker, count).await;
        println!("{count} alarms: {up} bytes each from the publisher, {down} to the subscriber");
        assert!(up < 60 && down < 60);
    }
}

#[tokio::test]
async fn every_transport_carries_small_large_and_urgent_messages() {
    let schemes = ["tcp", "tls", "quic", "udp", "ptcp", "ws", "wss", "http", "https"];
    let listeners: String = schemes[1..].iter().map(|scheme| format!(" --listen {scheme}://127.0.0.1:0")).collect();
    let broker = Secure::serving(&listeners).await;
    let mut bodies = alarms(200);
    bodies.splice(100..100, [noise(200_000), bodies.concat().repeat(8)]);

    for scheme in schemes {
        broker.topic(scheme, "--mode open").await;
        let client = broker.builder("admin").compress_link().connect(broker.listening(scheme)).await.unwrap();
        let mut subscription = client.subscribe(scheme).await.unwrap();
        for priority in [Priority::NORMAL, Priority::HIGHEST] {
            store_all(&client, bodies.iter().map(|body| Publication::raw(scheme, body).priority(priority))).await;
            assert!(messages(&mut subscription, bodies.len()).await.iter().map(Message::body).eq(&bodies), "{scheme}");
        }
        client.close().await.unwrap();
    }
}

#[tokio::test]
async fn the_commands_take_a_flag_and_the_log_is_as_without() {
    let (broker, alarms) = (Broker::start().await, alarms(1000));
    let (proxy, lines) = (Proxy::to(&broker).await, alarms.join(&b'\n'));
    let flags = format!("--compress-link --url {}", proxy.url);
    broker.pipe(&lines, &format!("pub alarms --lines {flags}")).await.ok();
    assert!(broker.run(&format!("replay alarms {flags}")).await.ok().stdout.trim_ascii_end() == lines);

    assert!(proxy.uploaded() < lines.len() && proxy.downloaded() < lines.len() / 2);
    assert!(stored(&broker.client().await, "alarms").await.iter().map(Message::body).eq(&alarms));
}

#[tokio::test]
async fn a_broker_may_decline() {
    let (up, down) = costs(&Broker::with(&["compress_links=false"]).await, 100).await;
    assert!(up > 441 && down > 441);
}
