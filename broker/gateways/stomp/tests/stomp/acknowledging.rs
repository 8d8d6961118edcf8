//! The ack modes, NACK and prefetch.

use std::time::Duration;

use tidings_wire::admin::{DurableOptions, Request};
use tidings_wire::{Draft, Start};
use tokio::io::AsyncReadExt;

use crate::support::{Gateway, soon};

const VERSIONS: [&str; 3] = ["1.0", "1.1", "1.2"];

#[tokio::test]
async fn client_is_cumulative_and_client_individual_is_not() {
    let gateway = Gateway::start().await;
    for version in VERSIONS {
        for (mode, left) in [("client", &["c"][..]), ("client-individual", &["a", "c"])] {
            let queue = format!("/queue/q/{version}/{mode}");
            gateway.fill(&queue, &["a", "b", "c"]).await;
            let mut client = gateway.connect(version).await;
            client.subscribe(&queue, &format!("ack:{mode}\n")).await;
            let [_, b, _] = client.messages(["a", "b", "c"]).await;
            for _ in 0..2 {
                client.ask(format!("ACK\n{}", b.naming(version))).await;
            }
            assert_eq!(gateway.durable(&format!("queue:q/{version}/{mode}")).await.lag, left.len() as u64);
            drop(client);

            let (mut next, mut bodies) = (gateway.consumer(&queue, "").await, Vec::new());
            for _ in left {
                let message = next.message().await;
                assert_eq!((message.get("redelivered"), message.get("delivery-count")), ("true", "2"));
                bodies.push(message.text().to_owned());
            }
            bodies.sort();
            assert_eq!(bodies, left);
        }
    }
}

#[tokio::test]
async fn cumulative_follows_the_order_of_delivery_and_not_of_position() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.2").await;
    client.send("/queue/q", "priority:0\n", "low").await;
    client.send("/queue/q", "priority:9\n", "high").await;
    client.subscribe("/queue/q", "ack:client\n").await;
    let [high, _] = client.messages(["high", "low"]).await;
    client.ack(&high).await;
    client.ask("DISCONNECT").await;
    gateway.consumer("/queue/q", "").await.messages(["low"]).await;
}

#[tokio::test]
async fn any_message_id_can_be_acknowledged_in_any_versions_form() {
    let gateway = Gateway::start().await;
    gateway.create_queue("q", DurableOptions::new()).await;
    for (version, form) in [("1.0", "message-id"), ("1.1", "message-id"), ("1.2", "message-id"), ("1.2", "id")] {
        let (id, mut draft) = (format!(" {version}:{form}\\\n\0 "), Draft::new("q", b""));
        draft.id = Some(&id);
        gateway.publish(draft).await;
        let mut client = gateway.connect(version).await;
        client.subscribe("/queue/q", "ack:client-individual\n").await;
        let message = client.message().await;
        client.ask(format!("ACK\n{form}:{}", message.get("message-id"))).await;
        assert_eq!(gateway.durable("queue:q").await.lag, 0, "{version} {form}");
        client.ask("DISCONNECT").await;
    }
}

#[tokio::test]
async fn an_ack_touches_only_its_own_subscription_and_connection() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.1").await;
    client.subscribe("/queue/q", "ack:client\n").await;
    client.ask("SUBSCRIBE\nid:2\ndestination:/topic/q\nack:client").await;
    gateway.fill("/queue/q", &["a"]).await;
    let [copy, _] = client.messages(["a", "a"]).await;
    client.ask(format!("ACK\nsubscription:2\nmessage-id:{}", copy.get("message-id"))).await;
    assert_eq!(gateway.durable("queue:q").await.lag, 1);

    gateway.fill("/queue/r", &["a", "b"]).await;
    let headers = "ack:client\nprefetch-count:1\n";
    let mut one = gateway.consumer("/queue/r", headers).await;
    let [a] = one.messages(["a"]).await;
    let mut other = gateway.consumer("/queue/r", headers).await;
    other.messages(["b"]).await;
    other.ack(&a).await;
    assert_eq!(gateway.durable("queue:r").await.lag, 2);
}

#[tokio::test]
async fn nack_brings_a_message_again_until_it_is_a_dead_letter() {
    let gateway = Gateway::start().await;
    let mut dead = gateway.consumer("/topic/dead-letters/**", "").await;
    gateway.create_queue("q", DurableOptions::new().max_attempts(3).backoff(Duration::from_millis(1))).await;
    for version in VERSIONS {
        gateway.fill("/queue/q", &["poison"]).await;
        let mut client = gateway.connect(version).await;
        client.subscribe("/queue/q", "ack:client-individual\n").await;
        for count in ["1", "2", "3"] {
            let [message] = client.messages(["poison"]).await;
            assert_eq!((message.get("delivery-count"), message.find("redelivered").is_some()), (count, count != "1"));
            client.ask(format!("NACK\n{}", message.naming(version))).await;
        }
        assert_eq!(dead.message().await.get("dead-reason"), "attempts");

        gateway.fill("/queue/q", &["hopeless"]).await;
        let [message] = client.messages(["hopeless"]).await;
        client.ask(format!("NACK\n{}\nrequeue:false", message.naming(version))).await;
        assert_eq!(dead.message().await.get("dead-reason"), "rejected");
        client.ask("DISCONNECT").await;
    }
}

#[tokio::test]
async fn prefetch_bounds_what_a_consumer_holds() {
    let gateway = Gateway::start().await;
    for header in ["activemq.prefetchSize", "prefetch-count"] {
        let queue = format!("/queue/{header}");
        gateway.fill(&queue, &["a", "b", "c", "d"]).await;
        let mut client = gateway.consumer(&queue, &format!("ack:client-individual\n{header}:2\n")).await;
        let [_, b] = client.messages(["a", "b"]).await;
        client.ack(&b).await;
        client.messages(["c"]).await;
        gateway.consumer(&queue, "").await.messages(["d"]).await;
    }
}

#[tokio::test]
async fn an_ack_from_before_a_seek_is_harmless() {
    let gateway = Gateway::start().await;
    gateway.fill("/queue/q", &["a"]).await;
    let mut client = gateway.consumer("/queue/q", "ack:client\n").await;
    let [before] = client.messages(["a"]).await;
    gateway.administer(Request::SeekDurable { name: "queue:q".into(), to: Start::Oldest, dry_run: false }).await;
    let [after] = client.messages(["a"]).await;
    client.ack(&before).await;
    assert_eq!(gateway.durable("queue:q").await.lag, 1);
    client.ack(&after).await;
    assert_eq!(gateway.durable("queue:q").await.lag, 0);
}

#[tokio::test]
async fn auto_keeps_a_message_whose_frame_could_not_be_written() {
    let gateway = Gateway::start().await;
    let mut stalled = gateway.consumer("/queue/q", "").await;
    // More than the sockets' buffers hold.
    let body = "x".repeat(16 << 20);
    gateway.fill("/queue/q", &[&body]).await;
    soon(stalled.0.read_u8()).await.unwrap();
    drop(stalled);
    let message = gateway.consumer("/queue/q", "").await.message().await;
    assert_eq!((message.body.len(), message.get("redelivered")), (body.len(), "true"));
}
