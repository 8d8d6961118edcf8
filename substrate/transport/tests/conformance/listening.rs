//! What a listener does, and what a caller finds where there is none.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use tidings_transport::Endpoint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::rig::{End, Stage, Suite, everywhere, frame, frames, promptly};
use crate::{WITH_DATAGRAMS, picked_schemes};

#[test]
fn every_scheme_has_its_port_and_its_rank() {
    for scheme in picked_schemes() {
        let due = match scheme {
            "tcp" | "tls" => (7450, 0),
            "quic" => (7450, 1),
            "ptcp" => (7454, 1),
            "udp" => (7452, 2),
            "mcast" => (7453, 2),
            "ws" => (80, 3),
            "wss" => (443, 3),
            "http" => (80, 4),
            _ => (443, 4),
        };
        let endpoint: Endpoint = format!("{scheme}://localhost").parse().unwrap();
        assert_eq!((endpoint.port(), endpoint.overhead()), due, "{scheme}");
    }
}

#[test]
fn callers_that_come_together_each_get_their_own_link() {
    const CALLERS: u8 = 5;
    everywhere(async |stage| {
        let mut listener = stage.listen().await;
        let address = listener.address;
        let call = async |number| {
            let mut near = End::new(stage.call(address).await.expect("connecting"), false);
            near.output.send(&frame(&[number; 3000])).await;
            near.output.close().await;
            near.input.expect(&frame(&[number; 3000])).await;
        };
        let echo = async {
            let mut ends = Vec::new();
            for _ in 0..CALLERS {
                let mut far = End::new(listener.next().await, false);
                let (heard, outcome) = far.input.rest().await;
                outcome.expect("reading to the end");
                far.output.send(&heard).await;
                ends.push(far);
            }
            ends
        };
        tokio::join!(join_all((0..CALLERS).map(call)), echo);
        assert!(!listener.has_caller(), "a caller was admitted twice");
    });
}

/// A datagram has to leave from the address that was called, which the kernel would not pick for both.
#[test]
fn a_listener_on_the_wildcard_answers_at_each_address_of_its_host() {
    if !tidings_network::is_available() {
        return;
    }
    Suite::new().clean(async |stage| {
        let any = unspecified_like(stage.addresses[0]);
        let mut listener = stage.listen_at((any, 0).into()).await;
        for &address in &stage.addresses {
            listener.address.set_ip(address);
            let (mut near, mut far) = stage.meet(&mut listener).await;
            near.greet(&mut far).await;
        }
    });
}

#[test]
fn links_outlive_the_door_and_finishing_frees_the_port() {
    Suite::new().clean(async |stage| {
        let mut listener = stage.listen_at((stage.addresses[0], stage.own_port).into()).await;
        let (mut near, mut far) = stage.meet(&mut listener).await;
        listener.close_door().await;
        near.tell(&mut far, &frames(1, 100_000)).await;
        far.tell(&mut near, &frames(2, 100_000)).await;

        drop(far);
        promptly("finishing", listener.door.finish()).await;
        let mut successor = stage.listen_at(listener.address).await;
        let (mut near, mut far) = stage.meet(&mut successor).await;
        near.greet(&mut far).await;
    });
}

#[test]
fn calling_where_nobody_listens_fails_promptly() {
    Suite::new().clean(async |stage| {
        let mut address = SocketAddr::new(stage.addresses[0], stage.own_port);
        if let Some(host) = stage.host {
            // All settings call at once, and the host would not tell them all.
            host.set("ipv4.icmp_ratemask", "0");
            host.set("ipv6.icmp.ratemask", "\n");
        } else {
            let listener = stage.listen().await;
            listener.close_door().await;
            listener.door.finish().await;
            address = listener.address;
        }
        assert!(promptly("failing", stage.call(address)).await.is_err());
    });
}

#[test]
fn a_listener_shrugs_off_noise() {
    Suite::new().clean(async |stage| {
        let mut listener = stage.listen().await;
        make_noise(stage, listener.address).await;
        let mut near = End::new(stage.call(listener.address).await.expect("connecting"), false);
        near.output.send(&frame(b"sense")).await;
        near.output.close().await;
        // Plain TCP cannot tell, and leaves noise to whoever reads the link.
        while End::new(listener.next().await, false).input.rest().await.0 != frame(b"sense") {
            assert!(stage.setting.scheme == "tcp" && !stage.setting.has_identity, "noise was taken for a caller");
        }
    });
}

async fn make_noise(stage: &Stage<'_>, address: SocketAddr) {
    let mut random = fastrand::Rng::with_seed(7);
    let noises = [1, 20, 100, 1200, 1400].map(|length| (0..length).map(|_| random.u8(..)).collect::<Vec<_>>());
    for noise in noises {
        if WITH_DATAGRAMS.contains(&stage.setting.scheme) {
            let own = if stage.host.is_none() { address.ip() } else { unspecified_like(address.ip()) };
            UdpSocket::bind((own, 0)).await.unwrap().send_to(&noise, address).await.unwrap();
        } else {
            TcpStream::connect(address).await.unwrap().write_all(&noise).await.unwrap();
        }
    }
}

#[test]
fn a_connection_that_says_nothing_is_ended_after_the_handshake_time() {
    let has_handshake = |scheme, has_identity| !WITH_DATAGRAMS.contains(&scheme) && (scheme != "tcp" || has_identity);
    Suite::new().only(|it| has_handshake(it.scheme, it.has_identity)).clean(async |stage| {
        let address = (stage.addresses[0], 0).into();
        let listener = stage.listen_in(&stage.runtime, address, Duration::from_millis(200)).await;
        let mut silent = TcpStream::connect(listener.address).await.unwrap();
        // A reset will do as well.
        let _ = promptly("hanging up", silent.read_to_end(&mut Vec::new())).await;
        assert!(!listener.has_caller());
    });
}

fn unspecified_like(address: IpAddr) -> IpAddr {
    if address.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}
