//! The protocols of other people's clients, and the task that each of their connections gets.

use std::sync::Arc;

use tidings_gateway::Naming;
use tidings_transport::Ticket;
use tidings_transport::stream::ByteStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::listener::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gateway {
    Stomp,
    Mqtt,
    Amqp,
}

/// What a caller has connected by.
pub(crate) enum Stream {
    Plain(TcpStream),
    /// Its TLS handshake is still to come.
    Tls(TcpStream),
    WebSocket(Box<dyn ByteStream>),
}

/// A connection that has not logged in yet.
pub(crate) struct Caller {
    pub(crate) ticket: Box<Ticket>,
    pub(crate) naming: Arc<Naming>,
    pub(crate) room: OwnedSemaphorePermit,
    pub(crate) host: Arc<Host>,
}

impl Gateway {
    pub(crate) fn named(scheme: &str) -> Option<Self> {
        match scheme {
            "stomp" | "stomps" => Some(Self::Stomp),
            "mqtt" | "mqtts" => Some(Self::Mqtt),
            "amqp" | "amqps" => Some(Self::Amqp),
            _ => None,
        }
    }

    pub(crate) fn spawn(self, stream: Stream, caller: Caller) {
        match self {
            Self::Stomp => spawn::<Stomp>(stream, caller),
            Self::Mqtt => spawn::<Mqtt>(stream, caller),
            Self::Amqp => spawn::<Amqp>(stream, caller),
        }
    }
}

trait Protocol: 'static {
    fn serve(
        source: impl AsyncRead + Send + Unpin,
        sink: impl AsyncWrite + Send + Unpin,
        ticket: Box<Ticket>,
        naming: &Naming,
        host: &Host,
    ) -> impl Future<Output = ()> + Send;
}

struct Stomp;

impl Protocol for Stomp {
    fn serve(
        source: impl AsyncRead + Send + Unpin,
        sink: impl AsyncWrite + Send + Unpin,
        ticket: Box<Ticket>,
        naming: &Naming,
        host: &Host,
    ) -> impl Future<Output = ()> + Send {
        tidings_stomp::serve(source, sink, ticket, &host.broker, naming, &host.stopping)
    }
}

struct Mqtt;

impl Protocol for Mqtt {
    fn serve(
        source: impl AsyncRead + Send + Unpin,
        sink: impl AsyncWrite + Send + Unpin,
        ticket: Box<Ticket>,
        naming: &Naming,
        host: &Host,
    ) -> impl Future<Output = ()> + Send {
        tidings_mqtt::serve(source, sink, ticket, &host.broker, naming, &host.stopping)
    }
}

struct Amqp;

impl Protocol for Amqp {
    fn serve(
        source: impl AsyncRead + Send + Unpin,
        sink: impl AsyncWrite + Send + Unpin,
        ticket: Box<Ticket>,
        naming: &Naming,
        host: &Host,
    ) -> impl Future<Output = ()> + Send {
        tidings_amqp::serve(source, sink, ticket, &host.broker, naming, &host.stopping)
    }
}

/// Each kind of connection is a task of its own type, so that none carries room for another.
fn spawn<P: Protocol>(stream: Stream, Caller { ticket, naming, room, host }: Caller) {
    let tasks = host.tasks.clone();
    match stream {
        Stream::Plain(mut stream) => tasks.spawn(async move {
            // Writes are batched by the gateway, and never wait on a timer.
            if stream.set_nodelay(true).is_ok() {
                let (source, sink) = stream.split();
                P::serve(source, sink, ticket, &naming, &host).await;
            }
            drop(room);
        }),
        Stream::Tls(stream) => tasks.spawn(async move {
            if let Some(stream) = Box::pin(secure(stream, &ticket, &host)).await {
                let (source, sink) = tokio::io::split(stream);
                P::serve(source, sink, ticket, &naming, &host).await;
            }
            drop(room);
        }),
        Stream::WebSocket(stream) => tasks.spawn(async move {
            let (source, sink) = tokio::io::split(stream);
            P::serve(source, sink, ticket, &naming, &host).await;
            drop(room);
        }),
    };
}

/// Boxed as a WebSocket is, so that each protocol is compiled once for both.
async fn secure(stream: TcpStream, ticket: &Ticket, host: &Host) -> Option<Box<dyn ByteStream>> {
    let acceptor = host.entrance.acceptor.as_ref().expect("a plan with TLS has a certificate");
    let securing = ticket.shake_hands(host.broker.limits().handshake_time, acceptor.accept_stream(stream));
    Some(Box::new(host.stopping.run_until_cancelled(securing).await??))
}
