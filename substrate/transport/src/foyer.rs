//! Where connections wait until they have logged in, so that those that never do cannot crowd out the others.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Failures that are logged in each [`LOG_PERIOD`]. The rest are counted.
const LOGGED_FAILURES: u32 = 20;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Bounds the connections that have not logged in, in total and by address. Clones share it.
///
/// A newcomer is never refused. It takes the place of the one that has waited longest at its own address, if that has
/// half of all places, or else at the address that has most. A real client needs its place for a few round trips only.
#[derive(Clone)]
pub struct Foyer(Arc<Mutex<Places>>);

struct Places {
    most: usize,
    taken: usize,
    arrivals: u64,
    waiting: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    log: Ration,
}

/// A place in a [`Foyer`]. Drop it when the caller has logged in, or its socket is closed.
pub struct Ticket {
    foyer: Foyer,
    address: SocketAddr,
    number: u64,
    eviction: CancellationToken,
}

impl Foyer {
    /// The most places that [`Foyer::default`] has.
    pub const MOST: usize = 4096;

    /// One with so many places, and at least two.
    pub fn new(places: usize) -> Self {
        let log = Ration { since: Instant::now(), logged: 0, unlogged: 0 };
        Self(Arc::new(Mutex::new(Places { most: places.max(2), taken: 0, arrivals: 0, waiting: HashMap::new(), log })))
    }

    /// Gives a place to the caller at `address`.
    pub fn enter(&self, address: SocketAddr) -> Ticket {
        let (origin, eviction, mut places) = (origin(address), CancellationToken::new(), self.0.lock());
        if places.waiting.get(&origin).is_some_and(|own| own.len() >= places.most / 2) {
            places.evict_from(origin);
        } else if places.taken >= places.most {
            places.evict();
        }
        (places.taken, places.arrivals) = (places.taken + 1, places.arrivals + 1);
        let number = places.arrivals;
        places.waiting.entry(origin).or_default().insert(number, eviction.clone());
        Ticket { foyer: self.clone(), address, number, eviction }
    }

    /// Evicts one, for a listener that has run out of descriptors. `false` means that nobody waits.
    pub fn evict(&self) -> bool {
        self.0.lock().evict()
    }
}

impl Default for Foyer {
    /// [`Foyer::MOST`] places, or a quarter of the descriptors that the process may have open.
    fn default() -> Self {
        #[cfg(unix)]
        if let Some(files) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
            return Self::new((files / 4).min(Self::MOST as u64) as usize);
        }
        Self::new(Self::MOST)
    }
}

impl Places {
    fn evict(&mut self) -> bool {
        let rank = |queue: &BTreeMap<u64, _>| (queue.len(), std::cmp::Reverse(queue.keys().next().copied()));
        let fullest = self.waiting.iter().max_by_key(|(_, queue)| rank(queue)).map(|(&origin, _)| origin);
        fullest.map(|origin| self.evict_from(origin)).is_some()
    }

    fn evict_from(&mut self, origin: IpAddr) {
        let oldest = self.waiting.get(&origin).and_then(|queue| queue.keys().next().copied());
        if let Some(eviction) = oldest.and_then(|number| self.free(origin, number)) {
            eviction.cancel();
        }
    }

    fn free(&mut self, origin: IpAddr, number: u64) -> Option<CancellationToken> {
        let queue = self.waiting.get_mut(&origin)?;
        let eviction = queue.remove(&number)?;
        if queue.is_empty() {
            self.waiting.remove(&origin);
        }
        self.taken -= 1;
        Some(eviction)
    }
}

/// One machine commonly has a whole IPv6 network of 64 bits to call from.
fn origin(address: SocketAddr) -> IpAddr {
    match address.ip().to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

impl Ticket {
    /// The caller's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs a step of the handshake. `None` means that the place went to another: close the socket at once.
    pub async fn hold<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        let outcome = self.eviction.run_until_cancelled(step).await;
        if outcome.is_none() {
            self.report("too many connections were waiting to log in, and this one had waited longest");
        }
        outcome
    }

    /// Logs why the handshake failed, unless many have lately.
    pub fn report(&self, reason: impl Display) {
        let allowed = self.foyer.0.lock().log.take(Instant::now());
        if let Some(unlogged) = allowed {
            let unlogged = (unlogged > 0).then_some(unlogged);
            tracing::info!(address = %self.address, reason = ?reason.to_string(), unlogged, "a handshake failed");
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.foyer.0.lock().free(origin(self.address), self.number);
    }
}

struct Ration {
    since: Instant,
    logged: u32,
    unlogged: u64,
}

impl Ration {
    /// If a line may be logged now, the number that were left out before it.
    fn take(&mut self, now: Instant) -> Option<u64> {
        if now - self.since >= LOG_PERIOD {
            (self.since, self.logged) = (now, 0);
        }
        if self.logged == LOGGED_FAILURES {
            self.unlogged += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.unlogged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(foyer: &Foyer, addresses: &[&str]) -> Vec<Ticket> {
        addresses.iter().map(|ip| foyer.enter(SocketAddr::new(ip.parse().unwrap(), 1))).collect()
    }

    fn evicted(tickets: &[Ticket]) -> Vec<usize> {
        (0..tickets.len()).filter(|&at| tickets[at].eviction.is_cancelled()).collect()
    }

    #[test]
    fn an_address_with_half_of_the_places_evicts_its_own_oldest() {
        let tickets = enter(&Foyer::new(4), &["10.0.0.9", "10.0.0.1", "::ffff:10.0.0.1", "10.0.0.1", "10.0.0.1"]);
        assert_eq!(evicted(&tickets), [1, 2]);
        assert_eq!(evicted(&enter(&Foyer::new(4), &["fd00::1", "fd00::2", "fd00:1::1", "fd00::3"])), [0]);
    }

    #[test]
    fn a_full_foyer_evicts_from_the_fullest_address_and_then_the_oldest() {
        let tickets = enter(&Foyer::new(4), &["10.0.0.9", "10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"]);
        assert_eq!(evicted(&tickets), [0, 1]);
    }

    #[test]
    fn a_place_is_given_back_once() {
        let foyer = Foyer::new(2);
        drop(enter(&foyer, &["10.0.0.1"; 5]));
        assert!(!foyer.evict());
        assert_eq!(evicted(&enter(&foyer, &["10.0.0.1", "10.0.0.2"])), [0; 0]);
    }

    #[test]
    fn lines_beyond_the_ration_are_counted_in_the_next() {
        let since = Instant::now();
        let mut log = Ration { since, logged: 0, unlogged: 0 };
        assert_eq!((0..100).filter_map(|_| log.take(since)).count(), LOGGED_FAILURES as usize);
        assert_eq!(log.take(since + LOG_PERIOD), Some(100 - u64::from(LOGGED_FAILURES)));
    }
}
