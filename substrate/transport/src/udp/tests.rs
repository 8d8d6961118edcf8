//! What is peculiar to UDP, with real sockets. The conformance suite has the rest.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tidings_network::Lan;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::greeting::{Cookie, Reply, hello};
use crate::datagram::Header;
use crate::stream::ReadBuffer;
use crate::{Arrivals, Door, Endpoint, Foyer, FrameSource};

const PATIENCE: Duration = Duration::from_secs(30);

fn listen(ip: IpAddr, foyer: &Foyer) -> (SocketAddr, Arrivals) {
    let port = "udp://localhost".parse::<Endpoint>().unwrap().bind((ip, 0).into()).unwrap();
    let (address, (door, arrivals)) = (port.address(), Door::new(foyer.clone(), None, PATIENCE));
    port.open(door).unwrap();
    (address, arrivals)
}

/// A caller that is played by hand.
struct Caller(UdpSocket);

impl Caller {
    const LINK: u64 = 7;

    async fn of(listener: SocketAddr) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.connect(listener).await.unwrap();
        Self(socket)
    }

    async fn ask(&self, datagram: &[u8]) -> Reply {
        self.0.send(datagram).await.unwrap();
        let mut answer = [0; 2000];
        loop {
            let size = timeout(PATIENCE, self.0.recv(&mut answer)).await.unwrap().unwrap();
            if let Some(reply) = Reply::parse(Self::LINK, &answer[..size]) {
                assert!(size < datagram.len());
                return reply;
            }
        }
    }

    async fn hello_with_cookie(&self) -> Vec<u8> {
        match self.ask(&hello(Self::LINK, &Cookie::default())).await {
            Reply::Cookie { cookie, .. } => hello(Self::LINK, &cookie),
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn only_a_caller_that_receives_at_its_address_makes_state() {
    let foyer = Foyer::new(8);
    let (address, _arrivals) = listen(Ipv4Addr::LOCALHOST.into(), &foyer);
    let (caller, other) = (Caller::of(address).await, Caller::of(address).await);
    let hello = caller.hello_with_cookie().await;
    assert!(matches!(other.ask(&hello).await, Reply::Cookie { .. }));

    let mut numbered = Vec::new();
    Header::new(Header::PLAIN, Caller::LINK).put(&mut numbered);
    numbered.extend([0; 9]);
    assert_eq!(caller.ask(&numbered).await, Reply::RESET);
    assert!(!foyer.evict());

    assert_eq!(caller.ask(&hello).await, Reply::Welcome);
    assert!(foyer.evict());
}

#[tokio::test]
async fn copies_of_a_hello_make_one_link_even_after_its_end() {
    let foyer = Foyer::new(8);
    let (address, mut arrivals) = listen(Ipv4Addr::LOCALHOST.into(), &foyer);
    let caller = Caller::of(address).await;
    let hello = caller.hello_with_cookie().await;
    assert_eq!([caller.ask(&hello).await, caller.ask(&hello).await], [Reply::Welcome; 2]);
    drop(arrivals.next().await);
    timeout(PATIENCE, async { while caller.ask(&hello).await == Reply::Welcome {} }).await.unwrap();
    assert!(!foyer.evict());
}

async fn read(source: &mut Box<dyn FrameSource>, count: usize) {
    let mut input = ReadBuffer::default();
    while input.unread().len() < count {
        assert!(timeout(PATIENCE, source.receive(&mut input)).await.unwrap().unwrap());
    }
}

#[test]
fn a_link_fills_ethernets_packets_and_survives_a_path_that_starts_to_swallow_them() {
    const SIZE: usize = 2 << 20;
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(2);
    let (near, far) = (lan.host(0), lan.host(1));
    let (address, mut arrivals) = far.block_on(async { listen(far.v4().into(), &Foyer::new(8)) });
    let endpoint = format!("udp://{address}").parse().unwrap();
    let (_source, mut sink) = near.block_on(crate::connect(&endpoint)).unwrap().split();
    let (mut source, _sink) = far.block_on(async { arrivals.next().await.open(PATIENCE).await.unwrap().0.split() });
    let bytes = vec![0; SIZE];
    let mut transfer = || {
        let (sent, ()) = near.block_on(async { tokio::join!(sink.send(&bytes), read(&mut source, SIZE)) });
        sent.unwrap();
    };

    transfer();
    far.block("meta length 1500");
    transfer();
    assert!(far.dropped() > 20, "only trials had the full size");
}
