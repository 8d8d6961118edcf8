//! What the two transports with several streams do beyond the conformance suite.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod ptcp;
mod quic;

use std::net::SocketAddr;
use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::Acceptor;
use tidings_transport::{Arrivals, Door, Endpoint, Foyer, FrameSink, FrameSource, Link, connect};
use tidings_wire::frame::{Channel, Frame};

const PATIENCE: Duration = Duration::from_secs(60);

async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, event).await.expect("it did not happen in time")
}

struct Listener {
    address: SocketAddr,
    door: Door,
    arrivals: Arrivals,
}

impl Listener {
    fn at(url: &str, acceptor: Option<Acceptor>) -> Self {
        let endpoint: Endpoint = url.parse().unwrap();
        let port = endpoint.bind(endpoint.address().unwrap()).unwrap();
        let (address, (door, arrivals)) = (port.address(), Door::new(Foyer::new(256), acceptor, PATIENCE));
        port.open(door.clone()).unwrap();
        Self { address, door, arrivals }
    }

    async fn answer(&mut self) -> Option<Box<dyn Link>> {
        Some(soon(self.arrivals.next()).await.open(PATIENCE).await?.0)
    }

    /// The caller's end and the other.
    async fn meet(&mut self, url: &str) -> (End, End) {
        let endpoint = url.parse().unwrap();
        let (near, far) = tokio::join!(connect(&endpoint), self.answer());
        (End::new(near.unwrap()), End::new(far.unwrap()))
    }
}

struct End {
    input: Input,
    sink: Box<dyn FrameSink>,
}

struct Input {
    source: Box<dyn FrameSource>,
    buffer: ReadBuffer,
}

impl End {
    fn new(link: Box<dyn Link>) -> Self {
        let (source, sink) = link.split();
        Self { input: Input { source, buffer: ReadBuffer::default() }, sink }
    }

    /// Sends frames of 10 KB that all differ, and sees them arrive.
    async fn tell(&mut self, other: &mut Self, count: u32) {
        let payload = |number: u32| number.to_le_bytes().repeat(2500);
        let say = async {
            for number in 0..count {
                self.sink.send(&frame(Channel::Main, &payload(number))).await.unwrap();
            }
        };
        let hear = async {
            for number in 0..count {
                assert!(other.input.next().await.unwrap() == Some(payload(number)), "frame {number} is another");
            }
        };
        soon(async { tokio::join!(say, hear) }).await;
    }
}

impl Input {
    /// The next frame's payload.
    async fn next(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        loop {
            let mut unread = self.buffer.unread();
            if let Some(payload) = Frame::take(&mut unread).unwrap().map(|frame| frame.payload.to_vec()) {
                self.buffer.keep_last(unread.len());
                return Ok(Some(payload));
            }
            if !soon(self.source.receive(&mut self.buffer)).await? {
                return Ok(None);
            }
        }
    }
}

#[tokio::test]
async fn a_dropped_link_whose_caller_does_not_read_can_be_evicted() {
    let check = async |scheme| {
        let mut listener = Listener::at(&format!("{scheme}://127.0.0.1:0"), None);
        let options = if scheme == "ptcp" { "?streams=1" } else { "" };
        let (mut near, mut far) = listener.meet(&format!("{scheme}://{}{options}", listener.address)).await;
        fill(&mut far, &frame(Channel::Main, &[1; 50_000])).await;
        drop(far);
        while !listener.door.foyer().evict() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        // Had the link lasted, everything would come, and then its end.
        while near.input.next().await.is_ok_and(|frame| frame.expect("the link lasted").len() == 50_000) {}
    };
    soon(async { tokio::join!(check("quic"), check("ptcp")) }).await;
}

/// Offers the same frame until the sink has had no room for a while, and says how often it was taken whole.
async fn fill(end: &mut End, frame: &[u8]) -> usize {
    let mut count = 0;
    while let Ok(sent) = tokio::time::timeout(Duration::from_millis(300), end.sink.send(frame)).await {
        sent.unwrap();
        count += 1;
    }
    count
}

fn frame(channel: Channel, payload: &[u8]) -> Vec<u8> {
    [&u16::try_from(payload.len()).unwrap().to_le_bytes(), &[channel as u8, 0][..], payload].concat()
}
