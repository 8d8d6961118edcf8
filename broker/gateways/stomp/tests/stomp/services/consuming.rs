//! Services on queues and durable subscriptions, whose messages are acknowledged.

use std::time::Duration;

use tidings_wire::Start;
use tidings_wire::admin::{DurableOptions, Request};

use super::until;
use crate::support::{Client, Gateway};

const PAIRS: &str = "bundle:count=2,time=1h\n";
const DURABLE: &str = "client:app:audit";

async fn attach(gateway: &Gateway, destination: &str, headers: &str) -> Client {
    let mut client = gateway.connect_with("1.2", "client-id:app\n").await;
    client.subscribe(destination, &format!("activemq.subscriptionName:audit\n{headers}")).await;
    client
}

#[tokio::test]
async fn an_ack_covers_a_bundle_in_every_version_and_mode() {
    for (version, mode, lag) in [("1.0", "client", 0), ("1.1", "client-individual", 2), ("1.2", "client", 0)] {
        let gateway = Gateway::start().await;
        gateway.fill("/queue/q", &["a", "b", "c", "d"]).await;
        let mut client = gateway.connect(version).await;
        client.subscribe("/queue/q", &format!("{PAIRS}ack:{mode}\n")).await;
        client.bundle(&["a", "b"]).await;
        let second = client.bundle(&["c", "d"]).await;
        assert_eq!(gateway.durable("queue:q").await.lag, 4);
        client.ask(format!("ACK\n{}", second.naming(version))).await;
        assert_eq!(gateway.durable("queue:q").await.lag, lag);
    }
}

#[tokio::test]
async fn a_nack_brings_all_its_members_again_or_buries_them() {
    let gateway = Gateway::start().await;
    gateway.create_queue("q", DurableOptions::new().backoff(Duration::from_millis(1))).await;
    gateway.fill("/queue/q", &["a", "b"]).await;
    let mut client = gateway.consumer("/queue/q", &format!("{PAIRS}ack:client-individual\n")).await;
    let first = client.bundle(&["a", "b"]).await;
    client.ask(format!("NACK\n{}", first.naming("1.2"))).await;
    let again = client.bundle(&["a", "b"]).await;
    assert_eq!((again.get("redelivered"), again.get("delivery-count")), ("true", "2"));

    client.ask(format!("NACK\nrequeue:false\n{}", again.naming("1.2"))).await;
    gateway.consumer("/topic/dead-letters/**", "from:start\n").await.messages(["a", "b"]).await;
}

#[tokio::test]
async fn a_transaction_consumes_a_whole_bundle_or_none_of_it() {
    let gateway = Gateway::start().await;
    gateway.fill("/queue/q", &["a", "b"]).await;
    let mut client = gateway.consumer("/queue/q", &format!("{PAIRS}ack:client\n")).await;
    let bundle = client.bundle(&["a", "b"]).await;
    for (end, lag) in [("ABORT", 2), ("COMMIT", 0)] {
        client.ask("BEGIN\ntransaction:t").await;
        client.ask(format!("ACK\ntransaction:t\n{}", bundle.naming("1.2"))).await;
        client.send("/topic/out", "transaction:t\n", end).await;
        client.ask(format!("{end}\ntransaction:t")).await;
        until(async || gateway.durable("queue:q").await.lag == lag).await;
    }
    gateway.consumer("/topic/out", "from:start\n").await.messages(["COMMIT"]).await;
}

#[tokio::test]
async fn the_prefetch_counts_frames_however_many_messages_the_services_need() {
    let gateway = Gateway::start().await;
    gateway.fill("/queue/q", &["a", "b", "c", "d", "e", "f", "g"]).await;
    let headers = format!("{PAIRS}buffer:count=3,time=1h\nack:client\nprefetch-count:1\n");
    let mut client = gateway.consumer("/queue/q", &headers).await;
    let first = client.bundle(&["a", "b"]).await;
    gateway.has_delivered(5).await;
    client.ask("BEGIN\ntransaction:nothing").await;
    assert!(client.1.is_empty());
    assert_eq!(gateway.durable("queue:q").await.in_flight, 5, "the rest is left to other consumers");
    client.ack(&first).await;
    client.bundle(&["c", "d"]).await;
}

#[tokio::test]
async fn what_is_held_at_the_end_is_kept_and_what_was_written_is_acknowledged() {
    for farewell in [Some("UNSUBSCRIBE\nid:1"), Some("DISCONNECT"), None] {
        let gateway = Gateway::start().await;
        let mut client = attach(&gateway, "/topic/t", PAIRS).await;
        gateway.fill("/topic/t", &["a", "b", "held"]).await;
        client.bundle(&["a", "b"]).await;
        gateway.has_delivered(3).await;
        match farewell {
            Some(frame) => client.ask(frame).await,
            None => drop(client),
        }
        let [held] = attach(&gateway, "/topic/t", "").await.messages(["held"]).await;
        assert_eq!(held.find("redelivered"), None);
    }
}

#[tokio::test]
async fn what_a_queues_consumer_was_never_shown_does_not_count_as_an_attempt() {
    let gateway = Gateway::start().await;
    gateway.create_queue("q", DurableOptions::new().max_attempts(1)).await;
    gateway.fill("/queue/q", &["held"]).await;
    for farewell in ["UNSUBSCRIBE\nid:1", "DISCONNECT"] {
        let mut client = gateway.consumer("/queue/q", &format!("{PAIRS}ack:client\n")).await;
        until(async || gateway.durable("queue:q").await.in_flight == 1).await;
        client.ask(farewell).await;
    }
    let [held] = gateway.consumer("/queue/q", "").await.messages(["held"]).await;
    assert_eq!((held.get("delivery-count"), held.find("redelivered")), ("1", None));
}

#[tokio::test]
async fn what_is_superseded_while_the_client_works_is_acknowledged_for_it() {
    let gateway = Gateway::start().await;
    let mut client = attach(&gateway, "/topic/t", "latest-by:$path\nack:client\nprefetch-count:1\n").await;
    gateway.fill("/topic/t", &["1"]).await;
    let [first] = client.messages(["1"]).await;
    gateway.fill("/topic/t", &["2", "3", "4"]).await;
    until(async || gateway.durable(DURABLE).await.lag == 2).await;

    client.ack(&first).await;
    let [last] = client.messages(["4"]).await;
    client.ack(&last).await;
    assert_eq!(gateway.durable(DURABLE).await.lag, 0);
}

#[tokio::test]
async fn a_message_that_a_service_fails_on_is_a_dead_letter_and_holds_up_nothing() {
    for notices in [false, true] {
        let gateway = Gateway::start().await;
        gateway.fill("/queue/q", &["not XML", "<a/>"]).await;
        let headers = format!("select:/a\nprefetch-count:1\ntidings-notices:{notices}\n");
        let mut client = gateway.consumer("/queue/q", &headers).await;
        let told = client.message().await;
        assert_eq!((told.get("tidings-unevaluated"), told.body.is_empty()), (r"q\c1-1", notices));
        if notices {
            assert!(told.get("tidings-notice").contains("nothing can be selected"));
            client.messages(["<a/>"]).await;
        }
        let [letter] = gateway.consumer("/topic/dead-letters/**", "from:start\n").await.messages(["not XML"]).await;
        assert!(letter.get("dead-detail").contains("nothing can be selected"));
    }
}

#[tokio::test]
async fn a_seek_discards_what_is_held() {
    let gateway = Gateway::start().await;
    let mut client = attach(&gateway, "/topic/t", &format!("{PAIRS}ack:client\nprefetch-count:1\n")).await;
    gateway.fill("/topic/t", &["a", "b"]).await;
    let before = client.bundle(&["a", "b"]).await;
    client.ack(&before).await;
    gateway.fill("/topic/t", &["held"]).await;
    gateway.has_delivered(3).await;

    for _ in 0..2 {
        gateway.administer(Request::SeekDurable { name: DURABLE.into(), to: Start::Oldest, dry_run: false }).await;
        client.bundle(&["a", "b"]).await;
    }
    client.ack(&before).await;
    assert_eq!(gateway.durable(DURABLE).await.lag, 3);
}

#[tokio::test]
async fn a_seek_over_several_topics_gives_each_message_once() {
    let gateway = Gateway::start().await;
    let mut client = attach(&gateway, "/topic/*", "bundle:count=5,time=1h\n").await;
    gateway.fill("/topic/x", &["a", "b"]).await;
    gateway.fill("/topic/y", &["c", "d"]).await;
    gateway.has_delivered(4).await;
    gateway.administer(Request::SeekDurable { name: DURABLE.into(), to: Start::Oldest, dry_run: false }).await;
    gateway.fill("/topic/x", &["e"]).await;

    let bundle = client.message().await;
    let mut members = bundle.members();
    members.sort_unstable();
    assert_eq!(members, ["a", "b", "c", "d", "e"]);
    until(async || gateway.durable(DURABLE).await.lag == 0).await;
}
