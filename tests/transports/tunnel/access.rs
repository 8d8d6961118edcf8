//! Tunnels under a KMC.

use std::time::Duration;

use futures_util::FutureExt;

use super::rig::{End, Target, assert_reset, exchange, exchange_despite};
use crate::harness::Proxy;
use crate::secure::Secure;

/// A little longer than an offer takes a listener's grant on trust.
const TRUST_LAPSES: Duration = Duration::from_millis(3100);
const OFFERING: &[&str] = &["tunnels/db --subscribe"];
const LISTENING: &[&str] = &["tunnels/db --publish", "tunnels/db/data --subscribe"];

async fn pair(broker: &Secure, target: &Target) -> (End, End) {
    broker.topic("tunnels", "--mode signed").await;
    broker.enrol("site", OFFERING).await;
    broker.enrol("ada", LISTENING).await;
    let offer = End::start(broker, &format!("offer db {} --identity site.identity", target.port)).await;
    (offer, End::start(broker, "listen db 0 --identity ada.identity").await)
}

#[tokio::test]
async fn grants_decide_who_offers_and_who_listens() {
    let (broker, target) = (Secure::start().await, Target::new().await);
    let (_offer, listener) = pair(&broker, &target).await;
    let (near, far) = listener.connect(&target).await;
    exchange(near, far, 4 << 20).await;

    let offer = format!("tunnel offer db {}", target.port);
    broker.run_as("ada", &offer).await.exits(1).says("`ada` has no grant to subscribe to `tunnels/db`");
    broker.run_as("site", "tunnel listen db 0").await.exits(1).says("`site` has no grant to publish to `tunnels/db`");
    broker.enrol("bob", &LISTENING[..1]).await;
    broker.run_as("bob", "tunnel listen db 0").await.exits(1).says("tidings grant bob tunnels/db/data --subscribe");
}

#[tokio::test]
async fn a_listener_that_has_lost_its_grant_gets_no_new_connection() {
    let (broker, target) = (Secure::start().await, Target::new().await);
    let (_offer, mut listener) = pair(&broker, &target).await;
    let (near, far) = listener.connect(&target).await;

    broker.run("revoke ada tunnels/db").await.ok();
    tokio::time::sleep(TRUST_LAPSES).await;
    assert_reset(listener.call().await).await;
    listener.wait().await.exits(1).says("no grant to publish");
    assert_reset(near).await;
    assert_reset(far).await;
    assert!(target.accept().now_or_never().is_none(), "the target was connected to");
}

#[tokio::test]
async fn an_offer_that_has_lost_its_grant_ends() {
    let (broker, target) = (Secure::start().await, Target::new().await);
    let (mut offer, listener) = pair(&broker, &target).await;
    let (_near, far) = listener.connect(&target).await;

    broker.run("revoke site tunnels/db").await.ok();
    offer.wait().await.exits(1).says("`site`");
    assert_reset(far).await;
}

#[tokio::test]
async fn old_and_new_connections_outlive_a_restart_of_a_secure_broker() {
    let (mut broker, target) = (Secure::start().await, Target::new().await);
    broker.topic("tunnels", "--mode sealed").await;
    let proxy = Proxy::to(&broker).await;
    let (_offer, listener) = End::pair(&broker, &broker, &target, &format!("--url {} --fixed-urls", proxy.url)).await;
    let (near, far) = listener.connect(&target).await;
    let mut latecomer = None;
    let restart = async {
        proxy.shut();
        broker.kill().await;
        tokio::time::sleep(TRUST_LAPSES).await;
        latecomer = Some(listener.call().await);
        broker.start_again().await;
        proxy.open(&broker);
    };
    exchange_despite(near, far, 8 << 20, restart).await;
    exchange(latecomer.unwrap(), target.accept().await, 1000).await;
}
