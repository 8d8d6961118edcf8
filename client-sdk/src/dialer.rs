//! Making a link, up to the end of its handshake.

use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Endpoint, FrameSink, FrameSource};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tokio::time::timeout;

use crate::Error;

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How to reach a broker.
pub(crate) struct Dialer {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) hello: Hello,
    pub(crate) give_up_after: Duration,
}

/// A link on which the handshake is done.
pub(crate) struct Line {
    pub(crate) source: Box<dyn FrameSource>,
    pub(crate) sink: Box<dyn FrameSink>,
    pub(crate) input: ReadBuffer,
}

impl Dialer {
    /// Tries each URL once, in order.
    pub(crate) async fn dial(&self) -> Result<(Line, Welcome), Error> {
        let mut causes = Vec::new();
        for endpoint in &self.endpoints {
            match timeout(CONNECT_TIME, self.shake_hands(endpoint)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(cause)) => causes.push(format!("{endpoint}: {cause}")),
                Err(_) => causes.push(format!("{endpoint}: no answer within {}s", CONNECT_TIME.as_secs())),
            }
        }
        Err(Error::Unreachable(format!("cannot connect to {}", causes.join("; nor to "))))
    }

    async fn shake_hands(
        &self,
        endpoint: &Endpoint,
    ) -> Result<(Line, Welcome), Box<dyn std::error::Error + Send + Sync>> {
        let (mut source, mut sink) = tidings_transport::connect(endpoint).await?.split();
        let mut output = FrameBuffer::default();
        output.hello(&self.hello);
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
                return Ok((Line { source, sink, input }, welcome));
            }
        }
        Err("it closed the connection without a welcome; check the URL's scheme and port".into())
    }
}
