//! A connection from its first byte to its hello, during which it holds a place in the foyer.

use std::time::Duration;

use tidings_transport::stream::{ReadBuffer, linger};
use tidings_transport::tls::is_client_hello;
use tidings_transport::{Arrival, Datagrams, FrameSink, FrameSource, Peer, Ticket};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal};
use tokio::time::{Instant, timeout, timeout_at};

const LONGEST_REFUSAL: Duration = Duration::from_secs(2);

/// A native connection that has not been let in yet.
pub(crate) struct Visitor {
    pub(crate) peer: Peer,
    pub(crate) source: Box<dyn FrameSource>,
    pub(crate) sink: Box<dyn FrameSink>,
    pub(crate) datagrams: Option<Box<dyn Datagrams>>,
    pub(crate) input: ReadBuffer,
    pub(crate) ticket: Box<Ticket>,
}

/// `None` if the caller has left, has been refused, or has lost its place.
pub(crate) async fn greet(arrival: Arrival, allowed: Duration) -> Option<(Hello, Visitor)> {
    let deadline = Instant::now() + allowed;
    let (link, ticket) = arrival.open(allowed).await?;
    let (peer, datagrams, mut input) = (link.peer(), link.datagrams(), ReadBuffer::default());
    let (mut source, sink) = link.split();
    let hello = ticket.hold(timeout_at(deadline, read_hello(&mut *source, &mut input))).await?;
    let visitor = Visitor { peer, source, sink, datagrams, input, ticket };
    let late = || Refusal::limit("the wait for a hello", show_duration(allowed), "limits.handshake_time");
    match hello.unwrap_or_else(|_| Some(Err(late())))? {
        Ok(hello) => return Some((hello, visitor)),
        Err(refusal) => visitor.refuse(&refusal).await,
    }
    None
}

impl Visitor {
    /// Says why, to the caller and in the log, and closes.
    pub(crate) async fn refuse(self, refusal: &Refusal) {
        let (Self { mut source, mut sink, ticket, .. }, mut output) = (self, FrameBuffer::default());
        ticket.report(refusal);
        output.close_with(refusal);
        let refusing = async {
            let _ = sink.send(&output.take()).await;
            close(&mut *source, &mut *sink).await;
        };
        ticket.hold(timeout(LONGEST_REFUSAL, refusing)).await;
    }
}

pub(crate) async fn close(source: &mut (dyn FrameSource + 'static), sink: &mut (dyn FrameSink + 'static)) {
    let _ = sink.close().await;
    linger(|cx, buffer| source.poll_receive(cx, buffer)).await;
}

/// `None` if the peer leaves first.
async fn read_hello(
    source: &mut (dyn FrameSource + 'static),
    input: &mut ReadBuffer,
) -> Option<Result<Hello, Refusal>> {
    let mut assembler = Assembler::new(MAX_PAYLOAD);
    while source.receive(input).await.ok()? {
        let mut unread = input.unread();
        if is_client_hello(unread) {
            let cause = "the caller begins TLS, as one with an identity does, and this port has none; check the URL's \
                         scheme and port";
            return Some(Err(Refusal::new(Code::Protocol, cause)));
        }
        let hello = assembler.next(&mut unread).transpose().map(|packet| match Packet::decode(packet?)? {
            Packet::Hello(hello) => Ok(hello),
            _ => Err(Refusal::new(Code::Protocol, "the first packet must be a hello")),
        });
        input.keep_last(unread.len());
        if hello.is_some() {
            return hello;
        }
    }
    None
}
