//! Making a link, up to the end of its handshake.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tidings_services::time::{RoundTrip, Sample, Source};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Connector, Datagrams, Endpoint, FrameSink, FrameSource, deflate};
use tidings_trust::Identity;
use tidings_wire::admin::Offer;
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tidings_wire::{Code, Refusal};
use tokio::time::{Instant, timeout};

use crate::Error;
use crate::discovery::endpoints;
use crate::error::NOTHING_ANSWERS;
use crate::failover::Habits;

pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(10);

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Who a client says that it is, and how it proves that.
#[derive(Clone)]
pub(crate) struct Caller {
    hello: Hello,
    connector: Connector,
    habits: Habits,
}

impl Caller {
    /// `given` are the user's own URLs.
    pub(crate) fn new<'a>(
        name: String,
        heartbeat_ms: u64,
        identity: Option<&Identity>,
        given: impl IntoIterator<Item = &'a Endpoint>,
    ) -> Result<Self, Error> {
        let connector = identity.map(Connector::new).transpose().map_err(|cause| {
            Refusal::new(Code::BadRequest, format_args!("the identity cannot be used ({cause}); check its file"))
        })?;
        let habits = Habits::new(given.into_iter().cloned().collect(), identity.is_some());
        let hello = Hello { versions: vec![VERSION], name, heartbeat_ms, ..Hello::default() };
        Ok(Self { hello, connector: connector.unwrap_or_default(), habits })
    }

    pub(crate) fn ask_for_compression(&mut self) {
        self.hello.compression = vec![deflate::NAME.to_owned()];
    }

    pub(crate) fn has_identity(&self) -> bool {
        self.connector.has_identity()
    }

    /// Where to call for the broker that made an offer, the best first. `host` is as in [`endpoints`].
    pub(crate) fn follow(&self, offer: &Offer, host: Option<IpAddr>) -> Vec<Endpoint> {
        self.habits.choose(endpoints(offer, host))
    }
}

/// Why a place gave no link.
pub(crate) struct Miss {
    /// Names the URL.
    pub(crate) cause: String,
    /// A broker answered, and would not have this caller.
    pub(crate) is_denial: bool,
    /// Nothing answered at all.
    is_silence: bool,
}

impl From<String> for Miss {
    fn from(cause: String) -> Self {
        Self { cause, is_denial: false, is_silence: false }
    }
}

impl Miss {
    /// What it comes to when all of these places have failed, if there are any.
    pub(crate) fn sum<'a>(misses: impl Iterator<Item = &'a Self> + Clone) -> Option<Error> {
        let causes: Vec<_> = misses.clone().map(|miss| miss.cause.as_str()).collect();
        let cause = if misses.clone().all(|miss| miss.is_silence) {
            format!("{NOTHING_ANSWERS} {}", causes.join("; nor at "))
        } else {
            format!("cannot connect to {}", causes.join("; nor to "))
        };
        let is_denied = misses.into_iter().any(|miss| miss.is_denial);
        let error = if is_denied { Refusal::new(Code::Denied, cause).into() } else { Error::Unreachable(cause) };
        (!causes.is_empty()).then_some(error)
    }
}

/// A link on which the handshake is done.
pub(crate) struct Line {
    pub(crate) source: Box<dyn FrameSource>,
    pub(crate) sink: Box<dyn FrameSink>,
    pub(crate) datagrams: Option<Box<dyn Datagrams>>,
    pub(crate) input: ReadBuffer,
    pub(crate) contact: Contact,
}

/// Whom a line reaches.
pub(crate) struct Contact {
    pub(crate) endpoint: Endpoint,
    pub(crate) welcome: Welcome,
    /// What connecting took, which is two round trips or more.
    pub(crate) handshake: Duration,
    /// The broker's time, as the hello and the welcome measured it.
    pub(crate) clock: Option<Sample>,
}

impl Contact {
    /// Whether the broker is neither draining nor only a discovery node.
    pub(crate) fn is_open(&self) -> bool {
        self.welcome.brokers.first().is_none_or(|own| own.is_open)
    }
}

pub(crate) async fn dial(endpoint: &Endpoint, caller: &Caller, allowed: Duration) -> Result<Line, Miss> {
    match timeout(allowed, shake_hands(endpoint, caller)).await {
        Ok(outcome) => outcome.map_err(|cause| Miss {
            is_denial: cause.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == Code::Denied),
            is_silence: cause.downcast_ref().is_some_and(is_silence),
            cause: format!("{endpoint}: {cause}"),
        }),
        Err(_) => {
            // Unlike a TCP port, one of another protocol says nothing.
            let is_udp = matches!(endpoint.scheme(), "udp" | "mcast" | "quic");
            let hint = if is_udp { "; UDP may be blocked, or the port may be another scheme's" } else { "" };
            let cause = format!("{endpoint}: no answer within {}s{hint}", allowed.as_secs());
            Err(Miss { cause, is_denial: false, is_silence: true })
        }
    }
}

/// The other kinds are about what came back, or about the URL.
fn is_silence(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, PermissionDenied, Unsupported};
    !matches!(error.kind(), InvalidData | InvalidInput | PermissionDenied | Unsupported)
}

async fn shake_hands(endpoint: &Endpoint, caller: &Caller) -> Result<Line, Cause> {
    let began = Instant::now();
    let link = caller.connector.connect(endpoint).await?;
    let (datagrams, (mut source, mut sink)) = (link.datagrams(), link.split());
    let asks_for_compression = !caller.hello.compression.is_empty();
    if asks_for_compression {
        source = deflate::source(source, ReadBuffer::default());
    }
    let (mut output, round_trip) = (FrameBuffer::default(), RoundTrip::begin());
    output.hello(&caller.hello);
    sink.send(&output.take()).await?;

    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(MAX_PAYLOAD));
    while source.receive(&mut input).await? {
        let mut unread = input.unread();
        let welcome = match assembler.next(&mut unread)?.map(Packet::decode).transpose()? {
            None => None,
            Some(Packet::Welcome(welcome)) if welcome.version == VERSION => Some(welcome),
            Some(Packet::Close(refusal)) => return Err(refusal.into()),
            Some(_) => return Err("the answer is not a welcome in a version that this client speaks".into()),
        };
        input.keep_last(unread.len());
        if let Some(welcome) = welcome {
            let clock = welcome.clock.map(|report| round_trip.end(Source::Broker, report));
            if asks_for_compression && welcome.compression.as_deref() == Some(deflate::NAME) {
                sink = deflate::sink(sink);
            }
            let contact = Contact { endpoint: endpoint.clone(), welcome, handshake: began.elapsed(), clock };
            return Ok(Line { source, sink, datagrams, input, contact });
        }
    }
    let cause = "it closed the connection without a welcome; check the URL's scheme and port";
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause).into())
}
