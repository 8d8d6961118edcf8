//! Making a link, up to the end of its handshake.

use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Endpoint, FrameSink, FrameSource};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tokio::time::{Instant, timeout};

pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(10);

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A link on which the handshake is done.
pub(crate) struct Line {
    pub(crate) source: Box<dyn FrameSource>,
    pub(crate) sink: Box<dyn FrameSink>,
    pub(crate) input: ReadBuffer,
    pub(crate) contact: Contact,
}

/// Whom a line reaches.
pub(crate) struct Contact {
    pub(crate) endpoint: Endpoint,
    pub(crate) welcome: Welcome,
    /// What connecting took, which is two round trips or more.
    pub(crate) handshake: Duration,
}

impl Contact {
    /// Whether the broker is neither draining nor only a discovery node.
    pub(crate) fn is_open(&self) -> bool {
        self.welcome.brokers.first().is_none_or(|own| own.is_open)
    }
}

/// The error names the URL.
pub(crate) async fn dial(endpoint: &Endpoint, hello: &Hello, allowed: Duration) -> Result<Line, String> {
    match timeout(allowed, shake_hands(endpoint, hello)).await {
        Ok(outcome) => outcome.map_err(|cause| format!("{endpoint}: {cause}")),
        Err(_) => Err(format!("{endpoint}: no answer within {}s", allowed.as_secs())),
    }
}

async fn shake_hands(endpoint: &Endpoint, hello: &Hello) -> Result<Line, Cause> {
    let began = Instant::now();
    let (mut source, mut sink) = tidings_transport::connect(endpoint).await?.split();
    let mut output = FrameBuffer::default();
    output.hello(hello);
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
            let contact = Contact { endpoint: endpoint.clone(), welcome, handshake: began.elapsed() };
            return Ok(Line { source, sink, input, contact });
        }
    }
    Err("it closed the connection without a welcome; check the URL's scheme and port".into())
}
