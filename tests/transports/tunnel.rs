//! `tidings tunnel`: what it carries, and what it says when it cannot.

mod access;
mod faults;
mod gridftp;
mod rig;

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tidings_client::Publication;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use self::rig::{End, Target, assert_alive, assert_reset, exchange, noise};
use crate::harness::{Broker, Shell, assert_mentions, soon};

#[tokio::test]
async fn each_port_leads_to_its_own_target_and_no_byte_is_stored() {
    let (broker, targets) = (Broker::start().await, [Target::new().await, Target::new().await]);
    let _offer = End::start(&broker, &format!("offer pair {},{}", targets[0].port, targets[1].port)).await;
    let listener = End::start(&broker, "listen pair 0,0").await;
    assert!(listener.addresses.iter().all(|address| address.ip().is_loopback() && address.port() != 0));

    for (&address, target) in listener.addresses.iter().zip(&targets) {
        let (near, far) = (TcpStream::connect(address).await.unwrap(), target.accept().await);
        exchange(near, far, 6 << 20).await;
    }
    let topic = broker.client().await.admin().topic("tunnels").await.unwrap();
    assert!(topic.bytes < 4096, "{topic:?}");
}

#[tokio::test]
async fn the_ends_may_use_any_transports() {
    let schemes = ["quic", "udp", "ptcp", "ws", "http", "tcp"];
    let listeners: String = schemes[..5].iter().map(|scheme| format!("--listen {scheme}://127.0.0.1:0 ")).collect();
    let (broker, target) = (Broker::serving(&listeners, &[]).await, Target::new().await);
    for (name, pair) in schemes.chunks(2).enumerate() {
        let [far, near] = [pair[0], pair[1]].map(|scheme| broker.listening(scheme));
        let _offer = End::start(&broker, &format!("offer t{name} {} --url {far}", target.port)).await;
        let listener = End::start(&broker, &format!("listen t{name} 0 --url {near}")).await;
        let (near, far) = listener.connect(&target).await;
        exchange(near, far, 2 << 20).await;
    }
}

/// An offer that stands by hears every hello that is meant for the one in use.
#[tokio::test]
async fn one_listener_that_keeps_asking_does_not_use_up_an_offers_sessions() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (_offer, client) = (End::start(&broker, &format!("offer db {}", target.port)).await, broker.client().await);
    let inbox = b"$inbox/asker/tunnel";
    let hello = [&[1][..], &[0; 8], &[9; 32], &(inbox.len() as u32).to_le_bytes(), inbox].concat();
    for _ in 0..11 {
        let calls = (0..100).map(|_| client.call(Publication::raw("tunnels/db", &hello), Duration::from_secs(60)));
        assert!(join_all(calls).await.into_iter().all(|answer| answer.unwrap().body().starts_with(&[1, 1])));
    }
}

#[tokio::test]
async fn either_side_can_answer_after_the_other_has_half_closed() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (_offer, listener) = End::pair(&broker, &broker, &target, "").await;
    for is_reversed in [false, true] {
        let (near, far) = listener.connect(&target).await;
        let (mut asker, mut answerer) = if is_reversed { (far, near) } else { (near, far) };
        let mut heard = String::new();
        for words in ["ping", "pong"] {
            asker.write_all(words.as_bytes()).await.unwrap();
            asker.shutdown().await.unwrap();
            soon(answerer.read_to_string(&mut heard)).await.unwrap();
            (asker, answerer) = (answerer, asker);
        }
        assert_eq!(heard, "pingpong");
    }
}

#[tokio::test]
async fn a_reset_is_passed_on_either_way() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (_offer, listener) = End::pair(&broker, &broker, &target, "").await;
    for is_reversed in [false, true] {
        let (near, far) = listener.connect(&target).await;
        let (breaker, other) = if is_reversed { (far, near) } else { (near, far) };
        breaker.set_zero_linger().unwrap();
        drop(breaker);
        assert_reset(other).await;
    }
}

#[tokio::test]
async fn hundreds_of_connections_pass_one_that_is_stalled() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (_offer, listener) = End::pair(&broker, &broker, &target, "").await;
    let (mut stalled, mut unread) = listener.connect(&target).await;
    let (block, mut written) = (noise(1, 1 << 20), 0);
    while let Ok(length) = tokio::time::timeout(Duration::from_millis(500), stalled.write(&block)).await {
        written += length.unwrap();
        assert!(written < 64 << 20, "nothing holds the writer back");
    }

    let mut pairs = Vec::new();
    for _ in 0..200 {
        pairs.push(listener.connect(&target).await);
    }
    join_all(pairs.into_iter().map(|(near, far)| exchange(near, far, 40_000))).await;

    stalled.shutdown().await.unwrap();
    assert_eq!(soon(unread.read_to_end(&mut Vec::new())).await.unwrap(), written);
}

#[tokio::test]
async fn an_absent_offer_and_a_refusing_target_are_named() {
    let broker = Broker::start().await;
    let mut listener = End::start(&broker, "listen db 0").await;
    assert_reset(listener.call().await).await;
    listener.printed("is reset: nobody offers the tunnel `db`; start `tidings tunnel offer db").await;

    // Bound, so that it is nobody else's, and not listening.
    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = deaf.local_addr().unwrap();
    let _offer = End::start(&broker, &format!("offer db {address}")).await;
    assert_reset(listener.call().await).await;
    listener.printed(&format!("the target {address} cannot be reached: Connection refused")).await;

    broker.run("tunnel listen db 0,0").await.exits(1).says("2 here and 1 at the target");
    broker.run(&format!("tunnel listen db {}", listener.addresses[0])).await.exits(1).says("cannot listen on");
}

#[tokio::test]
async fn sigterm_ends_either_end_cleanly_and_resets_what_is_open() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    for stops_offer in [true, false] {
        let (offer, listener) = End::pair(&broker, &broker, &target, "").await;
        let (mut near, mut far) = listener.connect(&target).await;
        assert_alive(&mut near, &mut far).await;
        let (mut stopped, mut other) = if stops_offer { (offer, listener) } else { (listener, offer) };
        stopped.signal(Signal::TERM);
        stopped.wait().await.ok();
        assert_reset(near).await;
        assert_reset(far).await;
        other.printed("at the far end, the tunnel was stopped").await;
    }
}

#[tokio::test]
async fn a_wrong_call_is_explained() {
    let broker = Broker::start().await;
    broker.run("tunnel listen db 9-7").await.exits(2).says("no rising range");
    broker.run("tunnel listen 'a/*' 0").await.exits(2).says("is no name for a tunnel");
    broker.run("tunnel offer db 0").await.exits(2).says("give the target's real port");
    assert_mentions(&Shell::new().run("tunnel --help").await.ok().text(), "tidings tunnel offer db");
}
