//! The native protocol's side of the door: packets become requests, and events become packets.

mod incoming;
mod outgoing;

use std::pin::pin;
use std::time::Duration;

use tidings_core::{Caller, Events, Session};
use tidings_transport::stream::{ReadBuffer, linger};
use tidings_transport::{FrameSink, FrameSource, Link, Peer};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal};

use crate::listener::Host;

const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// Serves one connection to its end.
pub(crate) async fn serve(link: Box<dyn Link>, host: &Host) {
    let peer = link.peer();
    let (mut source, mut sink) = link.split();
    let mut input = ReadBuffer::default();
    // Boxed, so that an idle connection does not carry room for its handshake.
    let admitted = Box::pin(handshake(&mut *source, &mut *sink, &mut input, peer, host)).await;
    if let Some((mut session, events, heartbeat)) = admitted {
        let handle = session.handle();
        let reading = pin!(incoming::read(&mut *source, &mut input, &mut session, heartbeat));
        handle.drive(reading, pin!(outgoing::write(&mut *sink, events, heartbeat))).await;
    }
    Box::pin(async {
        let _ = sink.close().await;
        linger(|cx, buffer| source.poll_receive(cx, buffer)).await;
    })
    .await;
}

async fn handshake(
    source: &mut (dyn FrameSource + 'static),
    sink: &mut (dyn FrameSink + 'static),
    input: &mut ReadBuffer,
    peer: Peer,
    host: &Host,
) -> Option<(Session, Events, Duration)> {
    let allowed = host.broker.limits().handshake_time;
    let hello = host.stopping.run_until_cancelled(tokio::time::timeout(allowed, read_hello(source, input))).await?;
    let late = |_| Some(Err(Refusal::limit("the wait for a hello", show_duration(allowed), "limits.handshake_time")));
    match hello.unwrap_or_else(late)?.and_then(|hello| admit(&hello, &peer, host)) {
        Ok(admitted) => Some(admitted),
        Err(refusal) => {
            tracing::info!(address = peer.address, reason = ?refusal.message, "a handshake failed");
            let mut output = FrameBuffer::default();
            output.close_with(&refusal);
            let _ = tokio::time::timeout(allowed, sink.send(&output.take())).await;
            None
        }
    }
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
        broker: host.config.name.clone(),
        cloud: host.broker.cloud().to_owned(),
        client: handle.id(),
        heartbeat_ms: heartbeat.as_millis() as u64,
        publish_credit: Session::PUBLISH_CREDIT,
        message_size: limits.message_size,
        headers_size: limits.headers_size,
        path_size: limits.path_size,
        brokers: Vec::new(),
    });
    handle.reply(output.take());
    Ok((session, events, heartbeat))
}
