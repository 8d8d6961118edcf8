//! A transport of one's own: `deflate://` is TCP, compressed. Once it is registered, its scheme works wherever this
//! process takes a URL: in a client, in `listen` and in `join`.
//!
//! `cargo run -p tidings-broker --example own_transport`

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use futures_util::StreamExt;
use tidings_broker::{Config, Server};
use tidings_client::{Client, Item, Publication};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{
    Connector, Door, Endpoint, FrameSink, FrameSource, Link, Opening, Peer, Port, Scheme, Transport, tcp,
};
use tokio::net::{TcpListener, TcpStream};

/// The most that is compressed, or inflated, in one step.
const STEP: usize = 64 << 10;

struct Deflate;

impl Transport for Deflate {
    fn schemes(&self) -> Vec<Scheme> {
        vec![Scheme::new("deflate", 7470)]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(async move {
            let stream = TcpStream::connect(endpoint.authority()).await?;
            stream.set_nodelay(true)?;
            let address = stream.peer_addr()?;
            // This adds TLS if the caller has an identity, as `Door::link` does at the other end.
            Ok(Compressed::wrap(connector.link(stream, address, endpoint).await?))
        })
    }

    fn bind(&self, _: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let socket = tcp::listen(address)?;
        Ok(Box::new(Listening { address: socket.local_addr()?, socket }))
    }
}

struct Listening {
    socket: TcpListener,
    address: SocketAddr,
}

impl Port for Listening {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        door.clone().spawn(async move {
            loop {
                let (stream, ticket) = tokio::select! {
                    caller = tcp::accept(&self.socket, door.foyer()) => caller,
                    () = door.closed() => return,
                };
                if let Ok(address) = stream.set_nodelay(true).and_then(|()| stream.peer_addr()) {
                    let plain = door.link(stream, address);
                    door.admit(ticket, Box::pin(async { plain.await.map(Compressed::wrap) })).await;
                }
            }
        });
        Ok(())
    }
}

struct Compressed(Box<dyn Link>);

impl Compressed {
    fn wrap(plain: Box<dyn Link>) -> Box<dyn Link> {
        Box::new(Self(plain))
    }
}

impl Link for Compressed {
    fn peer(&self) -> Peer {
        self.0.peer()
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        let (source, sink) = self.0.split();
        let inflating = Inflating { source, input: ReadBuffer::default(), state: Decompress::new(false) };
        let deflating = Deflating { sink, output: Vec::new(), state: Compress::new(Compression::fast(), false) };
        (Box::new(inflating), Box::new(deflating))
    }
}

struct Inflating {
    source: Box<dyn FrameSource>,
    input: ReadBuffer,
    state: Decompress,
}

impl FrameSource for Inflating {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        loop {
            let (unread, before, mut frames) = (self.input.unread(), self.state.total_in(), Vec::with_capacity(STEP));
            if self.state.decompress_vec(unread, &mut frames, FlushDecompress::None)? == flate2::Status::StreamEnd {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, "the peer has ended its stream")));
            }
            self.input.keep_last(unread.len() - (self.state.total_in() - before) as usize);
            if !frames.is_empty() {
                buffer.extend(&frames);
                return Poll::Ready(Ok(true));
            } else if !ready!(self.source.poll_receive(cx, &mut self.input))? {
                return Poll::Ready(Ok(false));
            }
        }
    }
}

struct Deflating {
    sink: Box<dyn FrameSink>,
    /// Compressed, and not yet taken by the sink.
    output: Vec<u8>,
    state: Compress,
}

impl Deflating {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let taken = ready!(self.sink.poll_send(cx, &self.output))?;
            self.output.drain(..taken);
        }
        Poll::Ready(Ok(()))
    }
}

impl FrameSink for Deflating {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        let step = &frames[..frames.len().min(STEP)];
        // Enough even for what does not compress.
        self.output.reserve(2 * STEP);
        self.state.compress_vec(step, &mut self.output, FlushCompress::Sync)?;
        Poll::Ready(Ok(step.len()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        self.sink.poll_flush(cx)
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        self.sink.poll_close(cx)
    }
}

/// Sends a message from a client of one broker to a client of another, over three such links.
async fn send_across(body: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    tidings_transport::register(Deflate)?;

    let folder = tempfile::tempdir()?;
    let start = |name: &str, join: Vec<String>| {
        let mut config = Config::default();
        (config.name, config.data) = (name.to_owned(), folder.path().join(name));
        (config.listen, config.cloud.join) = (vec!["deflate://127.0.0.1:0".to_owned()], join);
        Server::start(config)
    };
    let london = start("london", Vec::new()).await?;
    let paris = start("paris", london.urls().to_vec()).await?;
    println!("brokers at {} and {}", london.urls()[0], paris.urls()[0]);

    let (publisher, subscriber) = (Client::connect(&london.urls()[0]).await?, Client::connect(&paris.urls()[0]).await?);
    let mut alarms = subscriber.subscribe("alarms/**").await?;
    publisher.publish(Publication::xml("alarms/ne-7", body)).await?.await?;
    let Some(Item::Message(message)) = alarms.next().await.transpose()? else { return Err("no message came".into()) };

    paris.stop().await;
    london.stop().await;
    Ok(message.body().to_vec())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let body = send_across("<Alarm><severity>MAJOR</severity></Alarm>").await?;
    println!("received {}", String::from_utf8(body)?);
    Ok(())
}

#[tokio::test]
async fn a_large_message_arrives_whole() -> Result<(), Box<dyn Error>> {
    let readings: String =
        (0..100_000u64).map(|it| format!("<r>{:x}</r>", it.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let body = format!("<Readings>{readings}</Readings>");
    assert!(send_across(&body).await? == body.as_bytes());
    Ok(())
}
