//! Reads a client's packets and puts them to its session.

use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::Session;
use tidings_services::time::HOST_CLOCK;
use tidings_transport::mcast::Station;
use tidings_transport::stream::{ReadBuffer, ticks};
use tidings_transport::{FrameSource, deflate};
use tidings_trust::SubscribeSigner;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{MISSED_HEARTBEATS, Packet, PublishHead, Unreadable};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Notice, PublicKey, Record, Refusal};

use super::lossy::Lossy;

/// What the handshake has settled.
pub(super) struct Terms {
    pub(super) heartbeat: Duration,
    pub(super) only_discovery: bool,
    /// If the client has an identity.
    pub(super) signatures: Option<Box<Signatures>>,
    /// If its listener multicasts.
    pub(super) station: Option<Station>,
}

/// What each subscribe is checked against.
pub(super) struct Signatures {
    pub(super) key: PublicKey,
    pub(super) signer: SubscribeSigner,
}

/// Ends without an error when the client leaves.
pub(super) async fn read(
    source: &mut (dyn FrameSource + 'static),
    input: &mut ReadBuffer,
    session: &mut Session,
    lossy: Option<&Mutex<Lossy>>,
    mut terms: Terms,
) -> Result<(), Refusal> {
    let limits = session.limits();
    // JSON may spend six bytes on one of a filter's or a schema's.
    let mut assembler =
        Assembler::new(Record::largest(limits).max(6 * limits.schema_size.max(2 * limits.filter_size)) + MAX_PAYLOAD);
    let (mut clock, mut silent_ticks) = (ticks(terms.heartbeat), 0);

    let outcome = 'reading: loop {
        let mut unread = input.unread();
        loop {
            let packet = assembler.next(&mut unread).and_then(|packet| packet.map(Packet::decode).transpose());
            let obeyed = match packet {
                Ok(None) => break,
                Ok(Some(packet)) if terms.only_discovery && !is_discovery(&packet) => Err(turned_away()),
                Ok(Some(Packet::Publish(head, records))) => publish(session, head, records),
                Ok(Some(Packet::Acknowledge(acknowledgement))) => {
                    session.handle().acknowledge(&acknowledgement);
                    Ok(())
                }
                Ok(Some(Packet::Credit(key, bytes))) => {
                    session.grant(key, bytes);
                    Ok(())
                }
                Ok(Some(Packet::Tune(tune))) => match &terms.station {
                    Some(station) => {
                        session.tune(station, tune);
                        Ok(())
                    }
                    None => Err(Refusal::new(Code::Protocol, "a tune, on a listener that has no multicast group")),
                },
                Ok(Some(Packet::Heartbeat)) => Ok(()),
                // Boxed, so that an idle connection does not carry room for it.
                Ok(Some(packet)) => Box::pin(obey(session, packet, lossy, terms.signatures.as_deref_mut())).await,
                Err(refusal) => Err(refusal),
            };
            if obeyed.is_err() {
                break 'reading obeyed;
            }
        }
        input.keep_last(unread.len());
        session.flush().await;

        // Only time spent listening counts as silence, not time in which the broker held the client back.
        tokio::select! {
            biased;
            received = source.receive(input) => match received {
                Ok(true) => silent_ticks = 0,
                Ok(false) => break Ok(()),
                Err(error) => break deflate::breach(&error).map_or(Ok(()), Err),
            },
            _ = clock.tick() => silent_ticks += 1,
        }
        if silent_ticks > MISSED_HEARTBEATS {
            let silence = show_duration(terms.heartbeat * MISSED_HEARTBEATS);
            break Err(Refusal::new(Code::Unavailable, format!("the client sent no heartbeat for {silence}")));
        }
    };
    session.settle().await;
    outcome
}

fn is_discovery(packet: &Packet<'_>) -> bool {
    match packet {
        Packet::Request(_, request) => {
            matches!(
                **request,
                Request::Discover
                    | Request::Time
                    | Request::ShowCloud
                    | Request::Keys { .. }
                    | Request::Credentials { .. }
            )
        }
        other => *other == Packet::Heartbeat,
    }
}

fn turned_away() -> Refusal {
    let cause = "this broker only tells of others; connect to one that `tidings discover` lists, or use discover://";
    Refusal::new(Code::BadRequest, cause)
}

fn publish(session: &mut Session, mut head: PublishHead, mut records: &[u8]) -> Result<(), Refusal> {
    while !records.is_empty() {
        let record = Record::read(records)?;
        session.publish_record(head, record);
        head.number = head.number.wrapping_add(1);
        records = &records[record.as_bytes().len()..];
    }
    Ok(())
}

/// Makes a signed subscribe an ordinary one if its signature holds, which is the only way for an identity to subscribe.
fn checked<'a>(packet: Packet<'a>, signatures: Option<&mut Signatures>) -> Result<Packet<'a>, Refusal> {
    let refused = |key, refusal| Packet::Unreadable(Unreadable::Subscribe(key, refusal));
    Ok(match (packet, signatures) {
        (Packet::SignedSubscribe(signed), Some(Signatures { key, signer })) => {
            signer.verify(key, &signed)?;
            signed.read().map_or_else(|refusal| refused(signed.key, refusal), |wish| Packet::Subscribe(wish.into()))
        }
        (Packet::SignedSubscribe(_), None) => {
            return Err(Refusal::new(Code::Protocol, "a signed subscribe, on a connection that has no identity"));
        }
        (Packet::Subscribe(wish), Some(_)) => {
            refused(wish.key, Refusal::new(Code::Denied, "a client that has an identity must sign each subscribe"))
        }
        (packet, _) => packet,
    })
}

async fn obey(
    session: &mut Session,
    packet: Packet<'_>,
    lossy: Option<&Mutex<Lossy>>,
    signatures: Option<&mut Signatures>,
) -> Result<(), Refusal> {
    let mut reply = FrameBuffer::default();
    match checked(packet, signatures)? {
        Packet::Subscribe(wish) => {
            let credit = (!wish.selection.lossy).then_some(wish.credit);
            let lossy = lossy.filter(|_| wish.selection.lossy);
            lossy.into_iter().for_each(|lossy| lossy.lock().begin(wish.key));
            if let Err(refusal) = session.subscribe(wish.key, wish.selection, credit).await {
                lossy.into_iter().for_each(|lossy| lossy.lock().end(wish.key));
                reply.notice(wish.key, &Notice::Refused(refusal));
            }
        }
        Packet::Unsubscribe(key) => {
            session.unsubscribe(key).await;
            lossy.into_iter().for_each(|lossy| lossy.lock().end(key));
        }
        Packet::Sync(number) => session.sync(number).await,
        Packet::Request(number, request) if *request == Request::Time => {
            reply.answer(number, &Ok(Answer::Time(HOST_CLOCK.report())));
        }
        Packet::Request(number, request) => reply.answer(number, &session.administer(*request).await),
        Packet::Unreadable(Unreadable::Subscribe(key, refusal)) => reply.notice(key, &Notice::Refused(refusal)),
        Packet::Unreadable(Unreadable::Request(number, refusal)) => reply.answer(number, &Err(refusal)),
        _ => return Err(Refusal::new(Code::Protocol, "a second hello, or a packet that only a broker may send")),
    }
    if !reply.is_empty() {
        session.handle().reply(reply.take());
    }
    Ok(())
}
