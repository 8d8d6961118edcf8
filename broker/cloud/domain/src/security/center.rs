//! Gets vouchers from the key management center, at its own URL or through a broker.

use std::io;
use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Connector, Endpoint, FrameSink, FrameSource};
use tidings_trust::{Identity, Order, Petition, Statement};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, VERSION};
use tidings_wire::{Code, Refusal, Signed};
use tokio::time::timeout;

use super::register::Voucher;
use crate::Error;

const LONGEST_CALL: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 1 << 20;

pub(super) struct Center {
    identity: Identity,
    connector: Connector,
    /// The first is the one in use.
    endpoints: Vec<Endpoint>,
    connection: Option<Connection>,
}

struct Connection {
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    assembler: Assembler,
}

impl Center {
    pub(super) fn new(identity: &Identity) -> Result<Self, Error> {
        let endpoints: Vec<_> = identity.urls().iter().filter_map(|url| url.parse().ok()).collect();
        if endpoints.is_empty() {
            let cause = "the identity names no URL of its cloud; give one with --url (`Identity::with_urls`)";
            return Err(Error::Setting(cause.to_owned()));
        }
        let unusable = |cause| Error::Setting(format!("the identity cannot be used: {cause}"));
        let connector = Connector::new(identity).map_err(unusable)?;
        Ok(Self { identity: identity.clone(), connector, endpoints, connection: None })
    }

    pub(super) async fn fetch(&mut self) -> Result<Voucher, Error> {
        let mut failure = unavailable("");
        // A connection that was kept may have been closed meanwhile, which says nothing of its URL.
        for _ in 0..self.endpoints.len() + usize::from(self.connection.is_some()) {
            let was_kept = self.connection.is_some();
            match timeout(LONGEST_CALL, self.ask()).await.unwrap_or_else(|_| Err(unavailable("it does not answer"))) {
                Ok(voucher) => return Ok(voucher),
                Err(_) if failure.code == Code::Denied => {}
                Err(refusal) => failure = Refusal::new(refusal.code, format_args!("{}: {refusal}", self.endpoints[0])),
            }
            self.endpoints.rotate_left(usize::from(!was_kept));
        }
        let cause = format!("the key management center does not vouch for `{}` ({failure})", self.identity.name());
        Err(if failure.code == Code::Denied { Error::Refused(cause) } else { Error::Unanswered(cause) })
    }

    async fn ask(&mut self) -> Result<Voucher, Refusal> {
        let mut frames = FrameBuffer::default();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                frames.hello(&Hello { versions: vec![VERSION], name: "tidings-domain".to_owned(), ..Hello::default() });
                let (source, sink) = self.connector.connect(&self.endpoints[0]).await.map_err(failed)?.split();
                Connection { source, sink, input: ReadBuffer::default(), assembler: Assembler::new(LARGEST_ANSWER) }
            }
        };
        let petition = Petition::new(&self.identity, Order::ListIdentities { after: None });
        frames.request(1, &Request::Keys { petition: petition.sign(&self.identity) });
        connection.sink.send(&frames.take()).await.map_err(failed)?;
        let reply = connection.reply().await?;
        petition.read_reply(&reply)?;
        let voucher = Voucher::read(&reply, &petition.kmc)?;
        self.connection = Some(connection);
        let another = || Refusal::new(Code::Forged, "the reply is about another key");
        (voucher.key == self.identity.key()).then_some(voucher).ok_or_else(another)
    }
}

impl Connection {
    async fn reply(&mut self) -> Result<Signed, Refusal> {
        loop {
            let (mut unread, mut answer) = (self.input.unread(), None);
            while answer.is_none()
                && let Some(packet) = self.assembler.next(&mut unread)?
            {
                match Packet::decode(packet)? {
                    Packet::Close(refusal) => return Err(refusal),
                    Packet::Answer(_, outcome) => answer = Some((*outcome)?),
                    _ => {}
                }
            }
            self.input.keep_last(unread.len());
            match answer {
                Some(Answer::Keys(reply)) => return Ok(reply),
                Some(_) => return Err(Refusal::new(Code::Protocol, "it answers another question")),
                None if self.source.receive(&mut self.input).await.map_err(failed)? => {}
                None => return Err(unavailable("it has closed the connection")),
            }
        }
    }
}

fn failed(cause: io::Error) -> Refusal {
    let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
    Refusal::new(if is_denied { Code::Denied } else { Code::Unavailable }, cause)
}

fn unavailable(cause: &str) -> Refusal {
    Refusal::new(Code::Unavailable, cause)
}
