//! Measures how fast one link carries frames, with any transport.
//!
//! ```text
//! link_speed listen udp://0.0.0.0:7452
//! link_speed send udp://192.0.2.1:7452 5
//! ```
//!
//! The listener prints its URL. The sender prints MB/s of what has arrived, counted until the listener has read it all.
//! With `--secure` at both ends they prove identities, and so encrypt. The keys are fixed and protect nothing.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::time::{Duration, Instant};

use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_transport::{Connector, Door, Endpoint, Foyer, Link};
use tidings_trust::{Anchor, BROKER_NAME, Identity};
use tidings_wire::frame::MAX_PAYLOAD;

const USAGE: &str = "usage: link_speed listen URL [--secure] | link_speed send URL SECONDS [--secure]";
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const FRAMES_AT_ONCE: usize = 4;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let mut words: Vec<_> = std::env::args().skip(1).collect();
    let is_secure = words.pop_if(|word| word == "--secure").is_some();
    let (connector, acceptor) = if is_secure { identities()? } else { Default::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match &words[..] {
        [verb, url] if verb == "listen" => runtime.block_on(listen(url.parse()?, acceptor)),
        [verb, url, seconds] if verb == "send" => {
            runtime.block_on(send(url.parse()?, connector, Duration::try_from_secs_f64(seconds.parse()?)?))
        }
        _ => Err(USAGE.into()),
    }
}

async fn listen(endpoint: Endpoint, acceptor: Option<Acceptor>) -> Outcome<()> {
    let port = endpoint.bind(endpoint.resolve_own().await?)?;
    println!("{}", endpoint.with_port(port.address().port()));
    let (door, mut arrivals) = Door::new(Foyer::default(), acceptor, HANDSHAKE_TIME);
    port.open(door)?;
    loop {
        let arrival = arrivals.next().await;
        tokio::spawn(async move {
            if let Some((link, ticket)) = arrival.open(HANDSHAKE_TIME).await {
                drop(ticket);
                if let Err(cause) = discard(link).await {
                    eprintln!("{cause}");
                }
            }
        });
    }
}

async fn discard(link: Box<dyn Link>) -> io::Result<()> {
    let ((mut source, mut sink), mut input) = (link.split(), ReadBuffer::default());
    while source.receive(&mut input).await? {
        input.keep_last(0);
    }
    sink.close().await
}

async fn send(endpoint: Endpoint, connector: Connector, time: Duration) -> Outcome<()> {
    let mut frame = u16::try_from(MAX_PAYLOAD)?.to_le_bytes().to_vec();
    frame.resize(4 + MAX_PAYLOAD, 0);
    let frames = frame.repeat(FRAMES_AT_ONCE);

    let (mut source, mut sink) = tokio::time::timeout(HANDSHAKE_TIME, connector.connect(&endpoint)).await??.split();
    let (start, mut sent) = (Instant::now(), 0);
    while start.elapsed() < time {
        sink.send(&frames).await?;
        sent += frames.len();
    }
    poll_fn(|cx| sink.poll_close(cx)).await?;
    while source.receive(&mut ReadBuffer::default()).await? {}
    println!("{:.3} MB/s", sent as f64 / 1e6 / start.elapsed().as_secs_f64());
    Ok(())
}

/// Of a cloud whose authority has a key that everybody knows, so that two processes agree without any file.
fn identities() -> Outcome<(Connector, Option<Acceptor>)> {
    // PKCS #8's wrapping of an Ed25519 key, and the key.
    let key = [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[7; 32]].concat();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let authority = rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::try_from(&key[..])?)?;
    let anchor = Anchor { authority: authority.pem(), ..Anchor::default() };

    let identity = Identity::generate("link_speed", anchor.clone());
    let own_key = rcgen::KeyPair::try_from(&identity.pkcs8()[..])?;
    let issued = rcgen::CertificateParams::new([BROKER_NAME.to_owned()])?.signed_by(&own_key, &authority)?;
    let acceptor = Acceptor::new(&anchor, &Certificate::issued(&issued.pem(), &identity)?, None)?;
    Ok((Connector::new(&identity)?, Some(acceptor)))
}
