//! Polls NTP servers, politely.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::lookup_host;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::sntp::{self, Failure};
use super::{CorrectedClock, POLL_INTERVAL, Sample};

const PORT: u16 = 123;
const MOST_SERVERS: usize = 8;
/// Of one name's addresses, so many are tried in turn.
const MOST_ADDRESSES: usize = 3;
/// The time that a server has to be found and to answer.
const PATIENCE: Duration = Duration::from_millis(1500);
/// How long the others are waited for once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(200);
/// The most rounds that a server is left alone for after a failure: some 17 minutes.
const LONGEST_REST: u32 = 15;

/// The NTP servers that correct a clock. There are none unless somebody names them, as `HOST[:PORT][,…]`.
#[derive(Clone, Debug, Default)]
pub struct Ntp {
    servers: Vec<Server>,
    is_failing: bool,
}

#[derive(Clone, Debug, Default)]
struct Server {
    /// As it was written.
    name: String,
    host: String,
    port: u16,
    /// The rounds that it is still left out of, and that its next failure will cost.
    rest: u32,
    penalty: u32,
    has_denied: bool,
}

impl Ntp {
    /// Asks the servers once, for 1.5 s at most, and corrects the clock. If none gives a time, it logs a warning.
    pub async fn correct(&mut self, clock: &CorrectedClock) {
        let due = self.servers.iter_mut().filter_map(|server| server.takes_turn().then_some(server));
        let mut questions: FuturesUnordered<_> = due.map(Server::ask).collect();
        let (mut samples, mut failures, mut deadline) = (Vec::new(), Vec::new(), Instant::now() + 2 * PATIENCE);
        while let Ok(Some(outcome)) = timeout_at(deadline, questions.next()).await {
            match outcome {
                Ok(sample) => {
                    samples.push(sample);
                    deadline = deadline.min(Instant::now() + STRAGGLERS);
                }
                Err(failure) => failures.push(failure),
            }
        }
        if let Some(sample) = Sample::best(&samples) {
            clock.correct(sample);
            self.is_failing = false;
        } else if !failures.is_empty() && !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!("no NTP server gives the time ({}); going on without", failures.join("; "));
        }
    }

    /// Goes on correcting the clock, after a first pause.
    pub async fn follow(mut self, clock: &CorrectedClock) -> Infallible {
        while !self.servers.is_empty() {
            sleep(POLL_INTERVAL).await;
            self.correct(clock).await;
        }
        std::future::pending().await
    }
}

impl FromStr for Ntp {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let servers: Vec<_> = names.map(Server::named).collect::<Result<_, _>>()?;
        if servers.len() > MOST_SERVERS {
            return Err(format!("{} NTP servers are named; give at most {MOST_SERVERS}", servers.len()));
        }
        Ok(Self { servers, is_failing: false })
    }
}

impl Server {
    fn named(name: &str) -> Result<Self, String> {
        let unbracketed = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(name);
        let (host, port) = match (name.parse::<SocketAddr>(), unbracketed.parse::<IpAddr>(), name.split_once(':')) {
            (Ok(address), ..) => (address.ip().to_string(), address.port()),
            (_, Ok(address), _) => (address.to_string(), PORT),
            (.., Some((host, port))) => (host.to_owned(), port.parse().unwrap_or(0)),
            (.., None) => (name.to_owned(), PORT),
        };
        let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        if !is_host || port == 0 {
            return Err(format!("`{name}` names no NTP server; give HOST or HOST:PORT, such as ntp.example.org"));
        }
        Ok(Self { name: name.to_owned(), host, port, ..Self::default() })
    }

    fn takes_turn(&mut self) -> bool {
        let is_rested = self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        is_rested && !self.has_denied
    }

    async fn ask(&mut self) -> Result<Sample, String> {
        let outcome = timeout(PATIENCE, self.ask_addresses()).await.unwrap_or(Err(Failure::Silence));
        match outcome {
            Ok(_) => self.penalty /= 2,
            Err(Failure::Denied) => self.has_denied = true,
            Err(Failure::TooOften) => self.rest = LONGEST_REST,
            Err(_) => (self.rest, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(LONGEST_REST)),
        }
        outcome.map_err(|failure| format!("{}: {failure}", self.name))
    }

    async fn ask_addresses(&self) -> Result<Sample, Failure> {
        let addresses: Vec<_> = lookup_host((self.host.as_str(), self.port)).await?.take(MOST_ADDRESSES).collect();
        let mut outcome = Err(Failure::Silence);
        for &address in &addresses {
            let share = PATIENCE / addresses.len() as u32;
            outcome = timeout(share, sntp::ask(address)).await.unwrap_or(Err(Failure::Silence));
            if matches!(outcome, Ok(_) | Err(Failure::Denied | Failure::TooOften)) {
                break;
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use proptest::prelude::*;
    use tokio::net::UdpSocket;

    use super::*;
    use crate::time::Source;

    /// A server that is an hour ahead of its callers, and the count of their questions. `spoil` edits each answer.
    async fn server(spoil: impl Fn(&mut [u8; 48]) + Send + 'static) -> (Ntp, Arc<AtomicUsize>) {
        let (socket, count) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
        let (ntp, counted) = (socket.local_addr().unwrap().to_string().parse().unwrap(), count.clone());
        tokio::spawn(async move {
            let mut packet = [0; 48];
            while let Ok((_, caller)) = socket.recv_from(&mut packet).await {
                counted.fetch_add(1, SeqCst);
                let origin = u64::from_be_bytes(*packet.last_chunk().unwrap());
                let time = origin.wrapping_add(3600 << 32);
                packet[..4].copy_from_slice(&[0x24, 2, 6, (-20_i8).cast_unsigned()]);
                packet[24..].copy_from_slice([origin, time, time].map(u64::to_be_bytes).as_flattened());
                // Neither a scrap nor the answer to another question may end the wait.
                for stray in [&[0x24; 48][..], &packet[..20]] {
                    socket.send_to(stray, caller).await.unwrap();
                }
                spoil(&mut packet);
                socket.send_to(&packet, caller).await.unwrap();
            }
        });
        (ntp, count)
    }

    fn kiss(code: &'static [u8; 4]) -> impl Fn(&mut [u8; 48]) {
        move |packet| {
            packet[1] = 0;
            packet[12..16].copy_from_slice(code);
        }
    }

    async fn questions_in_rounds(rounds: usize, spoil: impl Fn(&mut [u8; 48]) + Send + 'static) -> usize {
        let ((mut ntp, count), clock) = (server(spoil).await, CorrectedClock::new());
        for _ in 0..rounds {
            ntp.correct(&clock).await;
        }
        assert_eq!(clock.status().source, Source::System);
        count.load(SeqCst)
    }

    #[tokio::test]
    async fn the_servers_time_is_taken_and_its_own_error_added() {
        // A root dispersion of two seconds.
        let ((mut ntp, _), clock) = (server(|packet| packet[9] = 2).await, CorrectedClock::new());
        ntp.correct(&clock).await;
        let status = clock.status();
        let inexactness = status.error.unwrap().checked_sub(Duration::from_secs(2)).unwrap();
        assert!(u128::from(status.offset_micros.abs_diff(3_600_000_000)) <= inexactness.as_micros() + 1_000_000);
        assert!(matches!(status.source, Source::Ntp(_)));
    }

    #[tokio::test]
    async fn bad_answers_are_rejected_and_their_servers_asked_ever_less() {
        // Unsynchronised, a broadcast, stratum 16, and 256 s from its reference.
        for (place, byte) in [(0, 0xE4), (0, 0x25), (1, 16), (8, 1)] {
            assert_eq!(questions_in_rounds(8, move |packet| packet[place] = byte).await, 4);
        }
        assert_eq!(questions_in_rounds(1, |packet| packet[40..].fill(0)).await, 1);
    }

    #[tokio::test]
    async fn a_kiss_of_death_is_obeyed() {
        assert_eq!(questions_in_rounds(16, kiss(b"RATE")).await, 1);
        assert_eq!(questions_in_rounds(17, kiss(b"RATE")).await, 2);
        assert_eq!(questions_in_rounds(99, kiss(b"DENY")).await, 1);
    }

    #[tokio::test]
    async fn no_precision_overflows_and_each_counts_in_the_error() {
        for precision in [i8::MIN, i8::MAX] {
            let (mut ntp, _) = server(move |packet| packet[3] = precision.cast_unsigned()).await;
            let clock = CorrectedClock::new();
            ntp.correct(&clock).await;
            assert_eq!(clock.status().error.unwrap() > Duration::from_secs(3600), precision > 0);
        }
    }

    #[test]
    fn servers_are_read_as_people_write_them() {
        let ntp: Ntp = "a.example, b.example:1123,::1,[::1],[::1]:5,192.0.2.1,".parse().unwrap();
        let read: Vec<_> = ntp.servers.iter().map(|server| (server.host.as_str(), server.port)).collect();
        assert_eq!(
            read,
            [("a.example", 123), ("b.example", 1123), ("::1", 123), ("::1", 123), ("::1", 5), ("192.0.2.1", 123)]
        );
        for wrong in ["ntp://a.example", "a:0", "a:70000", ":123", "a b"] {
            assert!(wrong.parse::<Ntp>().unwrap_err().contains("HOST:PORT"), "{wrong}");
        }
    }

    proptest! {
        #[test]
        fn any_list_is_read_or_refused(list in r"[a1:.,\[\] é]{0,24}") {
            let servers = list.parse::<Ntp>().unwrap_or_default().servers;
            prop_assert!(servers.iter().all(|server| server.port > 0 && !server.host.is_empty()));
        }
    }
}
