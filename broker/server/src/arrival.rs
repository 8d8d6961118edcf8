//! A connection from its first byte to its hello, during which it holds a place in the foyer.

use std::io;
use std::time::Duration;

use tidings_transport::stream::{ReadBuffer, linger};
use tidings_transport::tcp::TcpLink;
use tidings_transport::tls::{Acceptor, is_client_hello};
use tidings_transport::{FrameSink, FrameSource, Link, Peer, Ticket};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

const LONGEST_REFUSAL: Duration = Duration::from_secs(2);

/// A connection that a listener has just accepted.
pub(crate) struct Arrival {
    pub(crate) stream: TcpStream,
    pub(crate) ticket: Box<Ticket>,
    /// If it has to begin with TLS.
    pub(crate) acceptor: Option<Acceptor>,
}

/// A native connection that has not been let in yet.
pub(crate) struct Visitor {
    pub(crate) peer: Peer,
    pub(crate) source: Box<dyn FrameSource>,
    pub(crate) sink: Box<dyn FrameSink>,
    pub(crate) input: ReadBuffer,
    pub(crate) ticket: Box<Ticket>,
}

impl Arrival {
    /// `None` if the caller has left, has been refused, or has lost its place.
    pub(crate) async fn greet(self, allowed: Duration) -> Option<(Hello, Visitor)> {
        let (Self { stream, ticket, acceptor }, deadline) = (self, Instant::now() + allowed);
        let link: Box<dyn Link> = match &acceptor {
            Some(acceptor) => Box::pin(secure(&ticket, allowed, acceptor.accept(stream))).await?,
            None => Box::new(TcpLink::new(stream).ok()?),
        };
        let (peer, (mut source, sink), mut input) = (link.peer(), link.split(), ReadBuffer::default());
        let hello = ticket.hold(timeout_at(deadline, read_hello(&mut *source, &mut input))).await?;
        let visitor = Visitor { peer, source, sink, input, ticket };
        match hello.unwrap_or_else(|_| Some(Err(late("a hello", allowed))))? {
            Ok(hello) => return Some((hello, visitor)),
            Err(refusal) => visitor.refuse(&refusal).await,
        }
        None
    }
}

/// The start of TLS for a gateway.
pub(crate) async fn secure_stream(
    acceptor: &Acceptor,
    stream: TcpStream,
    ticket: &Ticket,
    allowed: Duration,
) -> Option<impl AsyncRead + AsyncWrite + use<>> {
    secure(ticket, allowed, acceptor.accept_stream(stream)).await
}

async fn secure<T>(ticket: &Ticket, allowed: Duration, accepting: impl Future<Output = io::Result<T>>) -> Option<T> {
    match ticket.hold(timeout(allowed, accepting)).await? {
        Ok(Ok(accepted)) => return Some(accepted),
        // As a health check does.
        Ok(Err(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => {}
        Ok(Err(cause)) => ticket.report(cause),
        Err(_) => ticket.report(late("TLS", allowed)),
    }
    None
}

fn late(what: &str, allowed: Duration) -> Refusal {
    Refusal::limit(format!("the wait for {what}"), show_duration(allowed), "limits.handshake_time")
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
