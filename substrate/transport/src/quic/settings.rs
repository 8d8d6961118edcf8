//! The sockets, windows and timers of both sides.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::{AckFrequencyConfig, ConnectionId, ConnectionIdGenerator, EndpointConfig, Side, TransportConfig};
use ring::hmac;
use ring::rand::SystemRandom;
use socket2::SockRef;

use super::congestion::Tolerance;

/// Bytes of one stream that may be on their way or unread.
pub(super) const STREAM_WINDOW: u32 = 4 << 20;
/// The same for both streams together, while the peer may not have logged in. It exceeds what a sender can write of
/// frames that wait for others which it has not written.
const FIRST_WINDOW: u32 = 384 << 10;
/// And later. It is so wide that neither stream can take the other's room.
pub(super) const FULL_WINDOW: u32 = 3 * STREAM_WINDOW;

/// At a caller. Brokers read none, and a stranger must not cost them much.
const UNREAD_DATAGRAM_BYTES: usize = 4 << 20;
const UNSENT_DATAGRAM_BYTES: usize = 32 << 10;
/// The system may grant less.
const SOCKET_BUFFER: usize = 4 << 20;

/// After so long a silence a caller sends a packet, which shows its present address and finds a restart out.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE_MS: u32 = 30_000;
/// A lost handshake packet is sent again after three times this.
const ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(50);
/// The repair of a lost tail waits this out.
const LONGEST_ACK_DELAY: Duration = Duration::from_millis(2);
/// A packet that so many have overtaken is lost. One that is late by an eighth of a round trip is lost in any case.
const MOST_REORDERING: u32 = 16;
/// Short enough for a whole fleet to hear of a restart.
const PAUSE_BETWEEN_RESETS: Duration = Duration::from_micros(100);

const ID_LENGTH: usize = 8;

pub(super) fn socket(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    // A link works without them, so a system that refuses is no reason to fail.
    let _ = SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER);
    let _ = SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER);
    Ok(socket)
}

/// The key of stateless resets is no secret, so that a restarted listener has the same. A forger needs the connection's
/// id, and so must be on the path, where it could reset a TCP connection too.
pub(super) fn endpoint() -> EndpointConfig {
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, b"tidings quic reset 1")));
    config.cid_generator(|| Box::new(RandomIds(SystemRandom::new()))).min_reset_interval(PAUSE_BETWEEN_RESETS);
    config
}

pub(super) fn transport(side: Side) -> Arc<TransportConfig> {
    let (mut config, mut acks) = (TransportConfig::default(), AckFrequencyConfig::default());
    acks.max_ack_delay(Some(LONGEST_ACK_DELAY));
    config
        .max_concurrent_bidi_streams(if side.is_server() { 2_u8 } else { 0 }.into())
        .max_concurrent_uni_streams(0_u8.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(if side.is_server() { FIRST_WINDOW } else { FULL_WINDOW }.into())
        .datagram_receive_buffer_size(Some(UNREAD_DATAGRAM_BYTES / if side.is_server() { 16 } else { 1 }))
        .datagram_send_buffer_size(UNSENT_DATAGRAM_BYTES)
        .keep_alive_interval(side.is_client().then_some(KEEP_ALIVE))
        .max_idle_timeout(Some(quinn::VarInt::from_u32(LONGEST_SILENCE_MS).into()))
        .initial_rtt(ASSUMED_ROUND_TRIP)
        .packet_threshold(MOST_REORDERING)
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(Tolerance));
    Arc::new(config)
}

/// quinn's own ids carry a check, by which a restarted listener would ignore its earlier callers.
struct RandomIds(SystemRandom);

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        let random = ring::rand::generate::<[u8; ID_LENGTH]>(&self.0).expect("the system has random numbers");
        ConnectionId::new(&random.expose())
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
