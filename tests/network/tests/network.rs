//! The network does what the tests that stand on it believe.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tidings_network::{Faults, Host, Lan, Wire, is_available};

const PATIENCE: Duration = Duration::from_secs(30);

fn socket(host: &Host, address: impl Into<IpAddr>, port: u16) -> UdpSocket {
    let socket = host.within(|| UdpSocket::bind((address.into(), port))).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn receive(socket: &UdpSocket) -> (u32, IpAddr) {
    let mut number = [0; 4];
    let (_, sender) = socket.recv_from(&mut number).unwrap();
    (u32::from_be_bytes(number), sender.ip())
}

fn assert_multicast_arrives(sender: &Host, receiver: &Host) {
    let (v4, v6) = (socket(receiver, Ipv4Addr::UNSPECIFIED, 4), socket(receiver, Ipv6Addr::UNSPECIFIED, 6));
    let groups = (Ipv4Addr::new(239, 1, 2, 3), Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0, 7));
    v4.join_multicast_v4(&groups.0, &Ipv4Addr::UNSPECIFIED).unwrap();
    v6.join_multicast_v6(&groups.1, receiver.interface_index()).unwrap();
    socket(sender, Ipv4Addr::UNSPECIFIED, 0).send_to(&4_u32.to_be_bytes(), (groups.0, 4)).unwrap();
    socket(sender, Ipv6Addr::UNSPECIFIED, 0).send_to(&6_u32.to_be_bytes(), (groups.1, 6)).unwrap();
    assert_eq!([receive(&v4), receive(&v6)], [(4, sender.v4().into()), (6, sender.v6().into())]);
}

#[test]
fn multicast_crosses_a_switch_and_a_wire() {
    if !is_available() {
        return;
    }
    let (lan, wire) = (Lan::new(3), Wire::new(Faults::default()));
    for receiver in [lan.host(1), lan.host(2), lan.switch()] {
        assert_multicast_arrives(lan.host(0), receiver);
    }
    assert_multicast_arrives(wire.hosts()[0], wire.hosts()[1]);
}

#[test]
fn packets_are_counted_and_lost_one_mtu_at_a_time() {
    if !is_available() {
        return;
    }
    let (lan, bytes) = (Lan::new(2), vec![7; 3_000_000]);
    let (sender, receiver) = (lan.host(0), lan.host(1));
    receiver.lose(0.02);
    let listener = receiver.within(|| TcpListener::bind((receiver.v6(), 0))).unwrap();
    let (before, mut received) = (sender.traffic(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| sender.within(|| TcpStream::connect(listener.local_addr()?)?.write_all(&bytes)).unwrap());
        listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
    });
    let traffic = sender.traffic() - before;
    assert!(received == bytes);
    assert!(traffic.sent_bytes > 3_000_000 && traffic.sent_bytes / traffic.sent_packets <= 1514, "{traffic:?}");
    assert!((10..100).contains(&receiver.dropped()), "{} dropped", receiver.dropped());
}

#[test]
fn a_block_holds_until_it_is_mended_or_the_sender_moves() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let (sender, receiver) = (lan.host(0), lan.host(1));
    let (from, to) = (socket(sender, Ipv4Addr::UNSPECIFIED, 0), socket(receiver, receiver.v4(), 9));
    let send = |number: u32| from.send_to(&number.to_be_bytes(), (receiver.v4(), 9)).unwrap();
    receiver.block_multicast();
    receiver.block_from(sender);
    send(1);
    let start = Instant::now();
    while receiver.dropped() == 0 {
        assert!(start.elapsed() < PATIENCE);
    }
    sender.move_to(77);
    send(2);
    assert_eq!(receive(&to), (2, Ipv4Addr::new(192, 0, 2, 77).into()));
    receiver.mend();
    assert_multicast_arrives(sender, receiver);
}

#[test]
fn a_rough_wire_loses_repeats_and_reorders() {
    if !is_available() {
        return;
    }
    let wire = Wire::new(Faults::rough(0.1));
    let [near, far] = wire.hosts();
    let (from, to) = (socket(near, near.v4(), 0), socket(far, far.v4(), 9));
    let send = |number: u32| from.send_to(&number.to_be_bytes(), (far.v4(), 9)).unwrap();
    (0..150).for_each(|number| _ = send(number));
    while wire.counts().offered < 150 {
        thread::yield_now();
    }
    wire.set_faults(Faults { delay: Duration::from_millis(50), ..Faults::default() });
    let start = Instant::now();
    send(u32::MAX);
    let arrived: Vec<_> = std::iter::repeat_with(|| receive(&to).0).take_while(|&it| it != u32::MAX).collect();
    assert!(start.elapsed() >= Duration::from_millis(50));

    let (distinct, counts) = (BTreeSet::from_iter(&arrived).len(), wire.counts());
    assert!((120..145).contains(&distinct) && arrived.len() > distinct + 5 && !arrived.is_sorted(), "{arrived:?}");
    assert!(counts.lost > 5 && counts.repeated > 5 && counts.reordered > 5, "{counts:?}");
}

#[tokio::test]
async fn tasks_and_processes_run_on_their_host() {
    if !is_available() {
        return;
    }
    let host = Lan::new(1).host(0).clone();
    let address = (host.v4(), 0);
    host.run(async move { tokio::spawn(tokio::net::UdpSocket::bind(address)).await }).await.unwrap().unwrap();
    let child = host.start(Command::new("ip").arg("address").stdout(Stdio::piped())).unwrap();
    assert!(String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().contains("192.0.2.1/24"));
}
