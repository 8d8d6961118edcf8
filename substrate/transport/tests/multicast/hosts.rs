use std::net::IpAddr;

use futures_util::future::join_all;
use tidings_network::{Host, INTERFACE, Lan};
use tidings_transport::mcast::{Group, Station};

use super::*;

/// As a listener on `address` would open it.
async fn station(host: &Host, address: IpAddr, options: &str) -> Station {
    let endpoint = format!("mcast://localhost{options}").parse().unwrap();
    host.run(async move { Station::open(Group::of(&endpoint, address).unwrap()).unwrap() }).await
}

async fn receiver(host: &Host, sender: &Sender) -> Receiver {
    let pass = sender.pass();
    host.run(async move { Station::open(pass.group().unwrap()).unwrap().receiver(&pass).unwrap() }).await
}

/// Sends from the first host to all the others, and gives the bytes on the sender's wire.
async fn cast(hosts: &[Host], station: &Station, options: Options, flushes: u64) -> u64 {
    let sender = station.sender(options);
    let mut receivers = join_all(hosts[1..].iter().map(|host| receiver(host, &sender))).await;
    until_receivers(&sender, receivers.len()).await;
    let before = hosts[0].traffic();
    tokio::join!(send(&sender, flushes), join_all(receivers.iter_mut().map(|receiver| expect(receiver, 1..=flushes))));
    (hosts[0].traffic() - before).sent_bytes
}

#[tokio::test]
async fn everything_arrives_although_every_host_loses_a_tenth() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(4);
    lan.hosts().iter().for_each(|host| host.lose(0.1));
    for (address, is_sealed) in [(lan.host(0).v4().into(), true), (lan.host(0).v6().into(), false)] {
        let station = station(lan.host(0), address, "").await;
        assert_eq!(station.group().address().is_ipv4(), address.is_ipv4());
        cast(lan.hosts(), &station, patient().sealed(is_sealed), 60).await;
    }
    assert!(lan.hosts()[1..].iter().all(|host| host.dropped() > 50));
}

#[tokio::test]
async fn ten_receivers_cost_the_sender_hardly_more_bytes_than_four() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(11);
    let station = station(lan.host(0), lan.host(0).v4().into(), "").await;
    let four = cast(&lan.hosts()[..5], &station, patient(), 200).await;
    let ten = cast(lan.hosts(), &station, patient(), 200).await;
    assert!(ten < four * 11 / 10, "{four} and {ten}");
}

#[tokio::test]
async fn wildcards_named_interfaces_and_a_small_mtu_work() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(2);
    lan.hosts().iter().for_each(|host| drop(host.ip(&format!("link set {INTERFACE} mtu 1400"))));
    let named = format!("?interface={INTERFACE}&group=[ff12::5]:9000");
    for (address, options) in [("0.0.0.0", ""), ("::", ""), ("127.0.0.1", &named)] {
        let station = station(lan.host(0), address.parse().unwrap(), options).await;
        // The sender's own host listens too.
        cast(&[0, 0, 1].map(|index| lan.host(index).clone()), &station, patient(), 10).await;
    }
}

#[tokio::test]
async fn a_host_that_multicast_does_not_reach_finds_out() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(2);
    lan.host(1).block_multicast();
    let sender = station(lan.host(0), lan.host(0).v4().into(), "").await.sender(patient());
    let mut receiver = receiver(lan.host(1), &sender).await;
    assert!(!in_time(receiver.heard()).await);
    assert_eq!(receiver.recv().await, Event::Silent);
}
