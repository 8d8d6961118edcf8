//! The native protocol's side of the door: packets become requests, and events become packets.

mod incoming;
mod outgoing;

use std::pin::pin;
use std::time::Duration;

use tidings_cloud::Node;
use tidings_core::{Caller, Events, Session};
use tidings_transport::stream::{ReadBuffer, linger};
use tidings_transport::{FrameSink, FrameSource, Link, Peer};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal};

use crate::listener::Host;

const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// A connection whose handshake is over.
struct Admitted {
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    session: Session,
    events: Events,
    heartbeat: Duration,
}

/// Serves one connection to its end.
pub(crate) async fn serve(link: Box<dyn Link>, host: &Host) {
    // Boxed, so that an idle connection does not carry room for its handshake.
    let Some(Admitted { mut source, mut sink, mut input, mut session, events, heartbeat }) =
        Box::pin(handshake(link, host)).await
    else {
        return;
    };
    {
        let (handle, only_discovery) = (session.handle(), host.config.cloud.discovery_only);
        let reading = pin!(incoming::read(&mut *source, &mut input, &mut session, heartbeat, only_discovery));
        handle.drive(reading, pin!(outgoing::write(&mut *sink, events, heartbeat))).await;
    }
    drop(session);
    Box::pin(close(&mut *source, &mut *sink)).await;
}

/// Serves a connection to a broker that is still looking for its cloud.
pub(crate) async fn serve_early(link: Box<dyn Link>, node: &Node) {
    let (peer, mut input) = (link.peer(), ReadBuffer::default());
    let (mut source, mut sink) = link.split();
    let refusal = match read_hello(&mut *source, &mut input).await {
        Some(Ok(Hello { peer: Some(wish), .. })) => return node.greet(&wish, &peer, source, sink, input).await,
        Some(Ok(_)) => {
            Refusal::new(Code::Unavailable, "the broker is waiting to join its cloud; its log says for what")
        }
        Some(Err(refusal)) => refusal,
        None => return,
    };
    refuse(&mut *sink, &refusal).await;
    close(&mut *source, &mut *sink).await;
}

async fn handshake(link: Box<dyn Link>, host: &Host) -> Option<Admitted> {
    let (peer, mut input) = (link.peer(), ReadBuffer::default());
    let (mut source, mut sink) = link.split();
    let allowed = host.broker.limits().handshake_time;
    let hello = tokio::time::timeout(allowed, read_hello(&mut *source, &mut input));
    let late = |_| Some(Err(Refusal::limit("the wait for a hello", show_duration(allowed), "limits.handshake_time")));
    let hello = host.stopping.run_until_cancelled(hello).await?.unwrap_or_else(late)?;
    if let Ok(Hello { peer: Some(wish), .. }) = &hello {
        host.stopping.run_until_cancelled(host.node.greet(wish, &peer, source, sink, input)).await;
        return None;
    }
    match hello.and_then(|hello| admit(&hello, &peer, host)) {
        Ok((session, events, heartbeat)) => Some(Admitted { source, sink, input, session, events, heartbeat }),
        Err(refusal) => {
            tracing::info!(address = peer.address, reason = ?refusal.message, "a handshake failed");
            let _ = tokio::time::timeout(allowed, refuse(&mut *sink, &refusal)).await;
            close(&mut *source, &mut *sink).await;
            None
        }
    }
}

async fn refuse(sink: &mut (dyn FrameSink + 'static), refusal: &Refusal) {
    let mut output = FrameBuffer::default();
    output.close_with(refusal);
    let _ = sink.send(&output.take()).await;
}

async fn close(source: &mut (dyn FrameSource + 'static), sink: &mut (dyn FrameSink + 'static)) {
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

fn admit(hello: &Hello, peer: &Peer, host: &Host) -> Result<(Session, Events, Duration), Refusal> {
    if !hello.versions.contains(&VERSION) {
        let offered = &hello.versions[..hello.versions.len().min(16)];
        let cause = format_args!("the client speaks versions {offered:?} of the protocol, and this broker [{VERSION}]");
        return Err(Refusal::new(Code::Protocol, cause));
    }
    let heartbeat = match hello.heartbeat_ms {
        0 => host.config.heartbeat,
        wanted => Duration::from_millis(wanted).clamp(SHORTEST_HEARTBEAT, host.config.heartbeat),
    };
    let (session, events) = host.broker.connect(Caller::new("native", peer.address.clone(), &hello.name))?;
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
        ..Welcome::default()
    });
    handle.reply(output.take());
    Ok((session, events, heartbeat))
}
