//! The native protocol's side of the door: packets become requests, and events become packets.

mod incoming;
mod lead;
mod lossy;
mod outgoing;

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_cloud::Node;
use tidings_core::{Caller, Credential, Events, Session};
use tidings_services::time::HOST_CLOCK;
use tidings_transport::mcast::Station;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Arrival, FrameSink, FrameSource, Peer, deflate};
use tidings_trust::{SubscribeSigner, random};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::{Hello, VERSION, Welcome};
use tidings_wire::{Code, Octets, Refusal};

use self::incoming::{Signatures, Terms};
use self::lossy::Lossy;
use crate::arrival::{Visitor, close, greet};
use crate::listener::Host;

const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// A connection whose handshake is over.
struct Admitted {
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    lossy: Option<Box<Mutex<Lossy>>>,
    session: Session,
    events: Events,
    terms: Terms,
}

/// Serves one connection to its end.
pub(crate) async fn serve(arrival: Arrival, scheme: &'static str, station: Option<Station>, host: &Host) {
    // Boxed, so that an idle connection does not carry room for its handshake.
    let Some(Some(Admitted { mut source, mut sink, mut input, lossy, mut session, events, terms })) =
        Box::pin(host.stopping.run_until_cancelled(handshake(arrival, scheme, station, host))).await
    else {
        return;
    };
    {
        let (handle, heartbeat) = (session.handle(), terms.heartbeat);
        let reading = pin!(incoming::read(&mut *source, &mut input, &mut session, lossy.as_deref(), terms));
        handle.drive(reading, pin!(outgoing::write(&mut *sink, events, lossy.as_deref(), heartbeat))).await;
    }
    drop((session, lossy));
    Box::pin(close(&mut *source, &mut *sink)).await;
}

/// Serves a connection to a broker that is still looking for its cloud.
pub(crate) async fn serve_early(arrival: Arrival, node: &Node, allowed: Duration) {
    let Some((hello, visitor)) = greet(arrival, allowed).await else { return };
    if let Some(visitor) = unless_broker(&hello, visitor, node).await {
        let cause = "the broker is waiting to join its cloud; its log says for what";
        visitor.refuse(&Refusal::new(Code::Unavailable, cause)).await;
    }
}

async fn handshake(arrival: Arrival, scheme: &'static str, station: Option<Station>, host: &Host) -> Option<Admitted> {
    let (hello, visitor) = greet(arrival, host.broker.limits().handshake_time).await?;
    let visitor = unless_broker(&hello, visitor, &host.node).await?;
    match admit(&hello, &visitor.peer, scheme, station, host) {
        Ok((session, events, terms)) => {
            let Visitor { mut source, mut sink, datagrams, mut input, .. } = visitor;
            if compresses(&hello, host) {
                (source, sink) = (deflate::source(source, std::mem::take(&mut input)), deflate::sink(sink));
            }
            let lossy = datagrams.map(|datagrams| Box::new(Mutex::new(Lossy::new(datagrams))));
            Some(Admitted { source, sink, input, lossy, session, events, terms })
        }
        Err(refusal) => {
            visitor.refuse(&refusal).await;
            None
        }
    }
}

/// Hands one who calls as a broker to the cloud, and a client back.
async fn unless_broker(hello: &Hello, visitor: Visitor, node: &Node) -> Option<Visitor> {
    let Some(wish) = &hello.peer else { return Some(visitor) };
    if let Err(refusal) = node.admits(&visitor.peer) {
        visitor.refuse(&refusal).await;
        return None;
    }
    let Visitor { peer, source, sink, input, ticket, .. } = visitor;
    let greeting = node.greet(wish, &peer, source, sink, input);
    // Without a KMC anybody can call so, and has proved nothing by it.
    if peer.key.is_none() {
        ticket.hold(greeting).await;
    } else {
        drop(ticket);
        greeting.await;
    }
    None
}

fn compresses(hello: &Hello, host: &Host) -> bool {
    host.config.compress_links && hello.compression.iter().any(|name| name == deflate::NAME)
}

fn admit(
    hello: &Hello,
    peer: &Peer,
    scheme: &'static str,
    station: Option<Station>,
    host: &Host,
) -> Result<(Session, Events, Terms), Refusal> {
    if !hello.versions.contains(&VERSION) {
        let offered = &hello.versions[..hello.versions.len().min(16)];
        let cause = format_args!("the client speaks versions {offered:?} of the protocol, and this broker [{VERSION}]");
        return Err(Refusal::new(Code::Protocol, cause));
    }
    let heartbeat = match hello.heartbeat_ms {
        0 => host.config.heartbeat,
        wanted => Duration::from_millis(wanted).clamp(SHORTEST_HEARTBEAT, host.config.heartbeat),
    };
    let mut caller = Caller::new("native", peer.address.clone(), &hello.name).by(scheme);
    let (mut challenge, mut signatures) = (None, None);
    if let Some(key) = peer.key {
        caller = caller.proving(Credential::Key(key));
        let signer = SubscribeSigner::new(*challenge.insert(Octets(random())));
        signatures = Some(Box::new(Signatures { key, signer }));
    }
    let (session, events) = host.broker.connect(caller)?;
    let (handle, limits) = (session.handle(), session.limits());
    let mut output = FrameBuffer::default();
    output.welcome(&Welcome {
        version: VERSION,
        broker: host.node.name(),
        cloud: host.broker.cloud().to_owned(),
        client: handle.id(),
        heartbeat_ms: heartbeat.as_millis() as u64,
        publish_credit: Session::PUBLISH_CREDIT,
        message_size: limits.message_size,
        headers_size: limits.headers_size,
        path_size: limits.path_size,
        brokers: host.config.discovery.introduce(host.node.offers()),
        identity: session.identity().map(str::to_owned),
        challenge,
        multicast: station.is_some(),
        compression: compresses(hello, host).then(|| deflate::NAME.to_owned()),
        clock: Some(HOST_CLOCK.report()),
    });
    handle.reply(output.take());
    Ok((session, events, Terms { heartbeat, only_discovery: host.config.cloud.discovery_only, signatures, station }))
}
