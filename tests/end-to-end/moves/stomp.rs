//! A STOMP client cannot move, but a change of leader elsewhere must not reach it.

use tidings_client::Client;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{cloud, leader};
use crate::harness::{Broker, Process, publish, soon};

struct Stomp(BufReader<TcpStream>);

impl Stomp {
    async fn connect(url: &str) -> Self {
        let mut stomp = Self(BufReader::new(TcpStream::connect(url.strip_prefix("stomp://").unwrap()).await.unwrap()));
        stomp.send("CONNECT\naccept-version:1.2").await;
        stomp.expect("CONNECTED").await;
        stomp
    }

    async fn send(&mut self, head: &str) {
        self.0.write_all(format!("{head}\n\n\0").as_bytes()).await.unwrap();
    }

    async fn expect(&mut self, command: &str) -> String {
        let mut frame = Vec::new();
        soon(self.0.read_until(0, &mut frame)).await.unwrap();
        let frame = String::from_utf8(frame).unwrap();
        assert!(frame.starts_with(command), "not a {command}: {frame}");
        frame
    }

    /// Returns its `ack`.
    async fn message(&mut self, position: u64) -> String {
        let frame = self.expect("MESSAGE").await;
        let header = |name| frame.lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
        assert_eq!(header("position:"), position.to_string());
        header("ack:")
    }
}

/// Starts a further broker, and consumes from `/queue/orders` through it. `headers` are whole lines.
async fn consume_beside(other: &Broker, headers: &str) -> (Process, Stomp) {
    let mut gateway = other.launch(&format!(
        "serve --data gateway --name gateway --listen stomp://127.0.0.1:0 --listen tcp://127.0.0.1:0 --join {}",
        other.url
    ));
    let listening = gateway.printed("ready\n").await.lines().remove(0);
    let mut stomp = Stomp::connect(listening.strip_prefix("listening ").unwrap()).await;
    stomp.send(&format!("SUBSCRIBE\nid:1\ndestination:/queue/orders\n{headers}ack:client-individual\nreceipt:r")).await;
    stomp.expect("RECEIPT").await;
    (gateway, stomp)
}

#[tokio::test]
async fn a_queues_consumer_notices_nothing_of_a_leaders_death() {
    let mut brokers = cloud().await;
    let doomed = leader(&brokers).await;
    let other = &brokers[(doomed + 1) % 3];
    let client = Client::connect(&other.url).await.unwrap();
    let (_gateway, mut stomp) = consume_beside(other, "").await;
    let mut acks = Vec::new();
    for position in 1..=3 {
        publish(&client, "orders", "").await;
        acks.push(stomp.message(position).await);
    }

    stomp.send(&format!("ACK\nid:{}", acks[0])).await;
    brokers[doomed].kill().await;
    stomp.send(&format!("ACK\nid:{}\nreceipt:r", acks[1])).await;
    stomp.expect("RECEIPT").await;
    publish(&client, "orders", "").await;
    acks.push(stomp.message(4).await);

    for ack in &acks[2..] {
        stomp.send(&format!("ACK\nid:{ack}")).await;
    }
    stomp.send("DISCONNECT\nreceipt:r").await;
    stomp.expect("RECEIPT").await;
    assert_eq!(client.admin().durable("queue:orders").await.unwrap().lag, 0);
}

#[tokio::test]
async fn after_a_leaders_death_a_bundle_has_what_was_held_and_nothing_that_was_sent() {
    let mut brokers = cloud().await;
    let doomed = leader(&brokers).await;
    let other = &brokers[(doomed + 1) % 3];
    let client = Client::connect(&other.url).await.unwrap();
    let (_gateway, mut stomp) = consume_beside(other, "bundle:count=2,time=1h\n").await;
    for _ in 1..=3 {
        publish(&client, "orders", "").await;
    }
    let before = stomp.message(2).await;

    brokers[doomed].kill().await;
    publish(&client, "orders", "").await;

    for ack in [before, stomp.message(4).await] {
        stomp.send(&format!("ACK\nid:{ack}")).await;
    }
    stomp.send("DISCONNECT\nreceipt:r").await;
    stomp.expect("RECEIPT").await;
    assert_eq!(client.admin().durable("queue:orders").await.unwrap().lag, 0);
}
