//! What services may hold, and that they hold back nobody else.

use tidings_wire::admin::State;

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
