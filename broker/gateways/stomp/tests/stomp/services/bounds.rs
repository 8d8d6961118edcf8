//! What services may hold, and that they hold back nobody else.

use tidings_services::compression::Format;
use tidings_wire::admin::{DurableOptions, State};

use super::until;
use crate::support::Gateway;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_waiting_pipeline_holds_back_only_its_own_subscription() {
    const SENT: u64 = 120;
    let gateway = Gateway::with(&[], |settings| settings.services.memory = MIB / 4).await;
    gateway.create_memory_topic("t").await;
    let mut client = gateway.consumer("/topic/t", "spacing:1h\n").await;
    client.ask("SUBSCRIBE\nid:plain\ndestination:/topic/t").await;
    client.ask("SUBSCRIBE\nid:brief\ndestination:/topic/t\nbuffer:count=1").await;
    // More than the connection's outbox holds.
    let body = "x".repeat(100 << 10);
    for _ in 0..SENT {
        client.send("/topic/t", "", &body).await;
    }
    for _ in 0..2 * SENT {
        assert_ne!(client.message().await.get("subscription"), "1");
    }
    let waiting = gateway.subscriptions().await.remove(0);
    assert!(waiting.state == State::Stalled && waiting.delivered < 16, "{waiting:?}");
}

#[tokio::test]
async fn a_bundle_goes_early_rather_than_pass_its_memory() {
    let gateway = Gateway::with(&[], |settings| settings.services.memory = 15_000).await;
    let (mut client, body) = (gateway.consumer("/topic/t", "bundle:count=100,time=1h\n").await, "x".repeat(10_000));
    gateway.fill("/topic/t", &[&body, &body]).await;
    client.bundle(&[&body, &body]).await;
}

#[tokio::test]
async fn what_services_make_counts_while_it_waits_and_a_queue_keeps_what_does_not_fit() {
    let gateway = Gateway::with(&[], |settings| settings.services.connection_budget = 6 * MIB).await;
    gateway.create_queue("q", DurableOptions::new().max_attempts(1)).await;
    let packed = Format::Gzip.deflate(&vec![b'x'; 3 * MIB]).unwrap();
    let mut publisher = gateway.connect("1.2").await;
    let mut client = gateway.consumer("/queue/q", "decompress:true\nack:client\nprefetch-count:2\n").await;
    for _ in 0..3 {
        publisher.send("/queue/q", "", &packed).await;
        let message = client.message().await;
        assert_eq!(message.body.len(), 3 * MIB);
        client.ack(&message).await;
    }

    publisher.send("/queue/q", "", Format::Gzip.deflate(&vec![b'x'; 6 * MIB]).unwrap()).await;
    client.error("services.connection_budget").await;
    assert_eq!(gateway.consumer("/queue/q", "").await.message().await.get("position"), "4");
}

#[tokio::test]
async fn the_results_that_wait_for_a_connections_subscriptions_add_up() {
    let gateway = Gateway::with(&[], |settings| {
        (settings.services.memory, settings.services.connection_budget) = (MIB, 16 * MIB);
    })
    .await;
    let mut client = gateway.connect("1.2").await;
    for id in 0..3 {
        client.ask(format!("SUBSCRIBE\nid:{id}\ndestination:/topic/t\ndecompress:true\nspacing:1h")).await;
    }
    let packed = Format::Gzip.deflate(&vec![b'x'; 3 * MIB]).unwrap();
    gateway.connect("1.2").await.send("/topic/t", "", packed).await;
    client.error("services.connection_budget").await;
}

#[tokio::test]
async fn a_subscription_past_a_budget_is_refused_until_another_ends() {
    let gateway = Gateway::with(&[], |settings| {
        let services = &mut settings.services;
        (services.memory, services.connection_budget, services.broker_budget) = (MIB, 2 * MIB, 4 * MIB);
    })
    .await;
    let another = "SUBSCRIBE\nid:2\ndestination:/topic/t\nas-json:true\n\n\0";
    let mut first = gateway.consumer("/topic/t", "buffer:count=2\n").await;
    let mut second = gateway.consumer("/topic/t", "bundle:count=2\n").await;

    let mut refused = gateway.consumer("/topic/t", "").await;
    refused.write(another).await;
    refused.error("services.broker_budget").await;

    first.ask("UNSUBSCRIBE\nid:1").await;
    first.subscribe("/topic/t", "spacing:true\n").await;
    second.write(another).await;
    second.error("services.connection_budget").await;
    gateway.consumer("/topic/t", "buffer:count=2\n").await.ask("DISCONNECT").await;

    drop((first, second, refused));
    until(async || gateway.subscriptions().await.is_empty()).await;
}
