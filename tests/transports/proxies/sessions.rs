//! The listener and the caller of `http://`, each against a peer that is written out by hand.

use std::time::Duration;

use futures_util::FutureExt;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Arrivals, Door, Endpoint, Foyer, FrameSource, Link, Ticket, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::middlebox::ask;
use crate::harness::{Broker, eventually, soon};

const OPEN: u8 = 1;
const BYTES: u8 = 2;
const TAKEN: u8 = 6;
const HEAD: usize = 34;
const HOUR: Duration = Duration::from_secs(3600);

fn head(kind: u8, session: &[u8], length: u32) -> Vec<u8> {
    [&b"TDL\x01"[..], &[kind, 0], session, &[0; 8], &length.to_be_bytes()].concat()
}

fn post(length: usize) -> String {
    format!("POST /v1/link HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n")
}

/// A listener whose foyer has so many places, and its `HOST:PORT`.
fn listen(places: usize) -> (Arrivals, String) {
    let endpoint: Endpoint = "http://127.0.0.1:0".parse().unwrap();
    let port = endpoint.bind(endpoint.address().unwrap()).unwrap();
    let ((door, arrivals), address) = (Door::new(Foyer::new(places), None, HOUR), port.address());
    port.open(door).unwrap();
    (arrivals, address.to_string())
}

async fn admit(arrivals: &mut Arrivals) -> (Box<dyn Link>, Box<Ticket>) {
    soon(arrivals.next()).await.open(HOUR).await.unwrap()
}

async fn expect(source: &mut Box<dyn FrameSource>, bytes: &[u8]) {
    let mut buffer = ReadBuffer::default();
    while buffer.unread().len() < bytes.len() {
        assert!(soon(source.receive(&mut buffer)).await.unwrap());
    }
    assert_eq!(buffer.unread(), bytes);
}

#[tokio::test]
async fn the_start_of_a_request_is_read_before_its_end_has_come() {
    let (mut arrivals, address) = listen(100);
    let opened = soon(ask(&address, &post(HEAD), &head(OPEN, &[0; 16], 0))).await;
    let session = &opened[opened.len() - HEAD..][6..22];
    let (mut source, _sink) = admit(&mut arrivals).await.0.split();

    let mut slow = TcpStream::connect(&address).await.unwrap();
    let start = [post(HEAD + 1000).as_bytes(), b"\r\n", &head(BYTES, session, 1000), b"early"].concat();
    slow.write_all(&start).await.unwrap();
    expect(&mut source, b"early").await;
}

#[tokio::test]
async fn the_start_of_an_answer_is_read_before_its_end_has_come() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}?proxy=none", server.local_addr().unwrap()).parse().unwrap();
    let answer = async |kind, length: u32, bytes: &[u8]| {
        let (mut stream, _) = server.accept().await.unwrap();
        stream.read_u8().await.unwrap();
        let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", HEAD + length as usize);
        stream.write_all(&[start.as_bytes(), &head(kind, &[7; 16], length), bytes].concat()).await.unwrap();
        stream
    };
    let (link, _up) = soon(async { tokio::join!(connect(&endpoint), answer(TAKEN, 0, b"")) }).await;
    let (mut source, _sink) = link.unwrap().split();

    let _down = soon(answer(BYTES, 1000, b"early")).await;
    expect(&mut source, b"early").await;
}

#[tokio::test]
async fn a_caller_that_has_been_turned_out_takes_no_place_from_those_who_wait() {
    for scheme in ["ws", "http"] {
        // One address may have half of them.
        let (mut arrivals, address) = listen(16);
        let endpoint: Endpoint = format!("{scheme}://{address}?proxy=none").parse().unwrap();
        let (mut waiting, mut callers) = (Vec::new(), Vec::new());
        for _ in 0..12 {
            if scheme == "ws" {
                callers.push(soon(connect(&endpoint)).await.unwrap());
            } else {
                soon(ask(&address, &post(HEAD), &head(OPEN, &[0; 16], 0))).await;
            }
            waiting.push(admit(&mut arrivals).await);
            // As a broker does, which drops the link of whoever has lost its place.
            for _ in 0..20 {
                waiting.retain(|(_, ticket)| ticket.hold(async {}).now_or_never().flatten().is_some());
                tokio::task::yield_now().await;
            }
        }
        assert!((7..=8).contains(&waiting.len()), "{} are left over {scheme}", waiting.len());
    }
}

#[tokio::test]
async fn the_session_of_a_killed_caller_expires_without_heartbeats() {
    let broker = Broker::serving("--listen http://127.0.0.1:0", &["heartbeat=10m"]).await;
    let client = broker.client().await;
    let subscriptions = async || client.admin().subscriptions(None).await.unwrap().len();
    let mut subscriber = broker.launch(&format!("sub news --url {}", broker.listening("http")));
    subscriber.printed("subscribed\n").await;
    assert_eq!(subscriptions().await, 1);

    subscriber.signal(rustix::process::Signal::KILL);
    eventually("the subscription is gone", async || subscriptions().await == 0).await;
}
