//! One question to one NTP server.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use parking_lot::Mutex;
use sntpc::{Error, KissOfDeathCode, NtpContext, NtpResult, NtpTimestampGenerator, NtpUdpSocket};
use tidings_wire::{TimeReport, Timestamp};
use tokio::net::UdpSocket;

use super::{RoundTrip, Sample, Source};

/// Where a packet has the precision of its sender's clock, as a power of two seconds.
const PRECISION: usize = 3;

/// Why a server gave no time.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("no answer")]
    Silence,
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error("it wants to be asked less often")]
    TooOften,
    #[error("it denies access, and is not asked again")]
    Denied,
    #[error("its own clock is not synchronised")]
    Unsynchronised,
    #[error("its answer makes no sense")]
    Nonsense,
    #[error("it is {0} from the system clock; set whichever is wrong, or raise `time.max_offset`")]
    TooFar(String),
}

/// Waits without limit for an answer to this very question.
pub(super) async fn ask(server: SocketAddr) -> Result<Sample, Failure> {
    let socket = Socket::to(server).await?;
    let (context, round_trip) = (NtpContext::new(Origin(Timestamp::now())), RoundTrip::begin());
    let question = sntpc::sntp_send_request(server, &socket, context).await.map_err(|error| socket.explain(error))?;
    loop {
        match sntpc::sntp_process_response(server, &socket, context, question).await {
            Ok(answer) => return Ok(round_trip.end(Source::Ntp(server), report(&answer))),
            Err(Error::IncorrectOriginTimestamp | Error::IncorrectPayload) => {}
            Err(error) => return Err(socket.explain(error)),
        }
    }
}

fn report(answer: &NtpResult) -> TimeReport {
    let sent = Duration::new(answer.seconds, sntpc::fraction_to_nanoseconds(answer.seconds_fraction));
    let root_distance = u64::from(answer.root_delay / 2) + u64::from(answer.root_dispersion);
    let error = Duration::from_micros((root_distance * 1_000_000).div_ceil(1 << 16) + answer.dispersion);
    TimeReport::new(Timestamp::default().after(sent), error)
}

/// The time in a question, by which its answer is known and its era told. The round trip is timed on a steadier clock.
#[derive(Clone, Copy)]
struct Origin(Timestamp);

impl NtpTimestampGenerator for Origin {
    fn init(&mut self) {}

    fn timestamp_sec(&self) -> u64 {
        self.0.since(Timestamp::default()).as_secs()
    }

    fn timestamp_subsec_micros(&self) -> u32 {
        self.0.since(Timestamp::default()).subsec_micros()
    }
}

struct Socket {
    socket: UdpSocket,
    /// What lies behind an [`Error::Network`].
    cause: Mutex<Option<io::Error>>,
}

impl Socket {
    async fn to(server: SocketAddr) -> io::Result<Self> {
        let anywhere = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind(SocketAddr::new(anywhere, 0)).await?;
        socket.connect(server).await?;
        Ok(Self { socket, cause: Mutex::default() })
    }

    fn failed(&self, cause: io::Error) -> Error {
        *self.cause.lock() = Some(cause);
        Error::Network
    }

    fn explain(&self, error: Error) -> Failure {
        match error {
            Error::KissOfDeath(KissOfDeathCode::Rate) => Failure::TooOften,
            Error::KissOfDeath(KissOfDeathCode::Deny | KissOfDeathCode::Rstr) => Failure::Denied,
            Error::KissOfDeath(_) | Error::UnsynchronizedClock | Error::ExcessiveRootDistance => {
                Failure::Unsynchronised
            }
            _ => self.cause.lock().take().map_or(Failure::Nonsense, Failure::Network),
        }
    }
}

impl NtpUdpSocket for Socket {
    async fn send_to(&self, packet: &[u8], _: SocketAddr) -> sntpc::Result<usize> {
        self.socket.send(packet).await.map_err(|cause| self.failed(cause))
    }

    async fn recv_from(&self, packet: &mut [u8]) -> sntpc::Result<(usize, SocketAddr)> {
        let received = self.socket.recv_from(packet).await.map_err(|cause| self.failed(cause))?;
        // sntpc shifts by it unchecked.
        if let Some(precision) = packet.get_mut(PRECISION) {
            *precision = precision.cast_signed().clamp(-32, 16).cast_unsigned();
        }
        Ok(received)
    }
}
