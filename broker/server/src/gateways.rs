//! The protocols of other people's clients, and the task that each of their connections gets.

use std::sync::Arc;

use tidings_gateway::Naming;
use tidings_transport::Ticket;
use tidings_transport::stream::ByteStream;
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
    Layered(Layers),
}

/// These give one type of stream, so that each protocol is compiled once for both.
pub(crate) enum Layers {
    /// Its handshake is still to come.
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

    /// Each kind of connection is a task of its own type, so that none carries room for another.
    pub(crate) fn spawn(self, stream: Stream, Caller { ticket, naming, room, host }: Caller) {
        let tasks = host.tasks.clone();
        macro_rules! spawn {
            ($serve:path) => {
                match stream {
                    Stream::Plain(mut stream) => tasks.spawn(async move {
                        // Writes are batched by the gateway, and never wait on a timer.
                        if stream.set_nodelay(true).is_ok() {
                            let (source, sink) = stream.split();
                            $serve(source, sink, ticket, &host.broker, &naming, &host.stopping).await;
                        }
                        drop(room);
                    }),
                    Stream::Layered(layers) => tasks.spawn(async move {
                        if let Some(stream) = Box::pin(layers.open(&ticket, &host)).await {
                            let (source, sink) = tokio::io::split(stream);
                            $serve(source, sink, ticket, &host.broker, &naming, &host.stopping).await;
                        }
                        drop(room);
                    }),
                }
            };
        }
        match self {
            Self::Stomp => spawn!(tidings_stomp::serve),
            Self::Mqtt => spawn!(tidings_mqtt::serve),
            Self::Amqp => spawn!(tidings_amqp::serve),
        };
    }
}

impl Layers {
    async fn open(self, ticket: &Ticket, host: &Host) -> Option<Box<dyn ByteStream>> {
        let stream = match self {
            Self::Tls(stream) => stream,
            Self::WebSocket(stream) => return Some(stream),
        };
        let acceptor = host.entrance.acceptor.as_ref().expect("a plan with TLS has a certificate");
        let securing = ticket.shake_hands(host.broker.limits().handshake_time, acceptor.accept_stream(stream));
        Some(Box::new(host.stopping.run_until_cancelled(securing).await??))
    }
}
