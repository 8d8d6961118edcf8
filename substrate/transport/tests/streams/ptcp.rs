//! Streams that die, and callers that have no token.

use std::io::ErrorKind;
use std::net::SocketAddr;

use tidings_transport::ptcp::greeting::Greeting;
use tidings_transport::{Endpoint, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use crate::{End, Listener, soon};

const ANYWHERE: &str = "ptcp://127.0.0.1:0";

#[derive(Clone, Copy, Debug)]
enum Death {
    Reset,
    Silence,
}

/// Passes connections on, and hands out the means to kill each.
struct Relay {
    address: SocketAddr,
    streams: mpsc::UnboundedReceiver<oneshot::Sender<Death>>,
}

impl Relay {
    async fn to(target: SocketAddr) -> Self {
        let (port, (opened, streams)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
        let address = port.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((near, _)) = port.accept().await {
                let (killer, death) = oneshot::channel();
                let _ = opened.send(killer);
                tokio::spawn(pass_on(near, TcpStream::connect(target).await.unwrap(), death));
            }
        });
        Self { address, streams }
    }

    async fn next(&mut self, count: usize) -> Vec<oneshot::Sender<Death>> {
        let mut streams = Vec::new();
        while streams.len() < count {
            streams.push(soon(self.streams.recv()).await.unwrap());
        }
        streams
    }
}

async fn pass_on(mut near: TcpStream, mut far: TcpStream, death: oneshot::Receiver<Death>) {
    tokio::select! {
        _ = copy_bidirectional(&mut near, &mut far) => {}
        Ok(death) = death => match death {
            Death::Reset => [near, far].iter().for_each(|it| it.set_zero_linger().unwrap()),
            Death::Silence => std::future::pending().await,
        }
    }
}

/// Kills `killed` of the streams amid a transfer each way, and sees as many come in their place.
async fn survives(streams: usize, killed: usize, death: Death) {
    let mut listener = Listener::at(ANYWHERE, None);
    let mut relay = Relay::to(listener.address).await;
    let (mut near, mut far) = listener.meet(&format!("ptcp://{}?streams={streams}", relay.address)).await;
    let mut living = relay.next(streams).await;
    near.tell(&mut far, 100).await;
    // Streams are replaced also where no new callers are wanted.
    drop(listener.arrivals);
    for _ in 0..2 {
        let kill = async {
            tokio::task::yield_now().await;
            living.drain(..killed).for_each(|stream| stream.send(death).unwrap());
            living.extend(relay.next(killed).await);
        };
        tokio::join!(near.tell(&mut far, 500), kill);
        near.tell(&mut far, 100).await;
        std::mem::swap(&mut near, &mut far);
    }
}

#[tokio::test]
async fn streams_that_are_reset_are_replaced() {
    tokio::join!(survives(8, 3, Death::Reset), survives(4, 4, Death::Reset), survives(1, 1, Death::Reset));
}

#[tokio::test]
async fn streams_that_fall_silent_are_replaced() {
    tokio::join!(survives(8, 3, Death::Silence), survives(1, 1, Death::Silence));
}

#[tokio::test]
async fn a_link_fails_when_its_listener_has_gone() {
    let mut listener = Listener::at(ANYWHERE, None);
    let (mut near, _far) = listener.meet(&format!("ptcp://{}", listener.address)).await;
    listener.door.finish().await;
    let error = near.input.next().await.unwrap_err();
    assert!(error.kind() == ErrorKind::ConnectionReset && error.to_string().contains("cannot be replaced"), "{error}");
}

async fn answer_to(greeting: Greeting, address: SocketAddr) -> (Greeting, TcpStream) {
    let (mut socket, mut answer) = (TcpStream::connect(address).await.unwrap(), greeting.encode());
    socket.write_all(&answer).await.unwrap();
    soon(socket.read_exact(&mut answer)).await.unwrap();
    (Greeting::decode(&answer).unwrap().unwrap(), socket)
}

#[tokio::test]
async fn a_stream_joins_only_with_the_token_and_in_a_slot_of_its_link() {
    let mut listener = Listener::at(ANYWHERE, None);
    let address = listener.address;
    let ((welcome, _first), _link) = tokio::join!(answer_to(Greeting::Begin(2), address), listener.answer());
    let Greeting::Welcome(token) = welcome else { panic!("no welcome") };
    let mut other = token;
    other[15] ^= 1;
    assert!(answer_to(Greeting::Join(1, other), address).await.0 == Greeting::Refusal);
    assert!(answer_to(Greeting::Join(2, token), address).await.0 == Greeting::Refusal);
    assert!(answer_to(Greeting::Join(1, token), address).await.0 == welcome);
}

#[tokio::test]
async fn a_wrong_number_of_streams_and_a_wrong_scheme_are_named() {
    let listener = Listener::at(ANYWHERE, None);
    let call = async |url: String| soon(connect(&url.parse().unwrap())).await;
    for streams in ["0", "33", "many"] {
        let error = format!("ptcp://{}?streams={streams}", listener.address).parse::<Endpoint>().unwrap_err();
        assert!(error.to_string().contains("from 1 to 32"), "{error}");
    }
    let mut plain = End::new(call(format!("tcp://{}", listener.address)).await.unwrap());
    plain.sink.send(b"\x01\0\0\0?").await.unwrap();
    assert!(String::from_utf8_lossy(&plain.input.next().await.unwrap().unwrap()).contains("ptcp://"));
}
