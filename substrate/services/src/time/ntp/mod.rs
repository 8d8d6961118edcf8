//! Polls NTP servers, politely.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::lookup_host;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::discipline::LEAP;
use super::sntp::{self, Failure};
use super::vote::favourite;
use super::{CorrectedClock, POLL_INTERVAL, Sample, Source, roughly};

const PORT: u16 = 123;
const MOST_SERVERS: usize = 8;
/// Of one name's addresses, so many are tried in turn.
const MOST_ADDRESSES: usize = 3;
/// The time that a server has to be found and to answer.
const PATIENCE: Duration = Duration::from_millis(1500);
/// How long the others are waited for once there is an answer that is safe to take.
const STRAGGLERS: Duration = Duration::from_millis(200);
/// The most rounds that a server is left alone for after a failure: some 17 minutes.
const LONGEST_REST: u32 = 15;

/// The NTP servers that correct a clock. There are none unless somebody names them, as `HOST[:PORT][,…]`.
#[derive(Clone, Debug, Default)]
pub struct Ntp {
    servers: Vec<Server>,
    is_failing: bool,
    is_disputed: bool,
    max_offset: Option<Duration>,
    /// The rounds in a row in which a minority has wanted the clock to leap.
    unseconded: u32,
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
    /// Believes no server that is further than this from the system clock, unless the clock has that time already. The
    /// warning names the setting `time.max_offset`.
    pub fn within(self, max_offset: Duration) -> Self {
        Self { max_offset: Some(max_offset), ..self }
    }

    /// Asks the servers once, for 1.5 s at most, and corrects the clock. If none gives a time, it logs a warning.
    pub async fn correct(&mut self, clock: &CorrectedClock) {
        let (samples, failures) = self.ask_all(clock).await;
        let Some(favourite) = favourite(&samples, self.servers.len(), &clock.discipline) else {
            if !failures.is_empty() && !std::mem::replace(&mut self.is_failing, true) {
                tracing::warn!("no NTP server gives the time ({}); going on without", failures.join("; "));
            }
            return;
        };
        if favourite.is_disputed && !self.is_disputed {
            tracing::warn!("the NTP servers disagree about the time; check their clocks");
        }
        (self.is_failing, self.is_disputed) = (false, favourite.is_disputed);
        self.unseconded = if favourite.is_safe { 0 } else { self.unseconded.saturating_add(1) };
        // The others may only be resting, and must have their say before what they said is overturned.
        let is_heard = matches!(clock.discipline.source(), Source::Ntp(_));
        if !is_heard || !(1..=LONGEST_REST + 1).contains(&self.unseconded) {
            clock.correct(favourite.sample);
        }
    }

    /// The answers, and why the others gave none.
    async fn ask_all(&mut self, clock: &CorrectedClock) -> (Vec<Sample>, Vec<String>) {
        let (servers, max_offset) = (self.servers.len(), self.max_offset.unwrap_or(Duration::MAX));
        let is_credible =
            |sample: &Sample| sample.distance_from_system() <= max_offset || clock.discipline.step_to(sample) <= LEAP;
        let mut questions = FuturesUnordered::new();
        for server in &mut self.servers {
            if server.takes_turn() {
                questions.push(server.ask(&is_credible));
            }
        }
        let (mut samples, mut failures, mut deadline) = (Vec::new(), Vec::new(), Instant::now() + 2 * PATIENCE);
        while let Ok(Some(outcome)) = timeout_at(deadline, questions.next()).await {
            match outcome {
                Ok(sample) => samples.push(sample),
                Err(failure) => failures.push(failure),
            }
            if favourite(&samples, servers, &clock.discipline).is_some_and(|favourite| favourite.is_safe) {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
        }
        (samples, failures)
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
        Ok(Self { servers, ..Self::default() })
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

    async fn ask(&mut self, is_credible: &(dyn Fn(&Sample) -> bool + Sync)) -> Result<Sample, String> {
        let outcome = match timeout(PATIENCE, self.ask_addresses()).await.unwrap_or(Err(Failure::Silence)) {
            Ok(sample) if !is_credible(&sample) => Err(Failure::TooFar(roughly(sample.distance_from_system()))),
            outcome => outcome,
        };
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
