//! Leaving a broker whose link has not broken: one that is silent, or cut off from its cloud. The link is kept until
//! another is made, so that a client with nowhere better to go loses nothing.

use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tidings_wire::admin::{Answer, Offer, Request};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::race::{Fit, Race};
use super::{Failover, Place};
use crate::dialer::{CONNECT_TIME, Contact, Line, dial};
use crate::probe::Probe;
use crate::shared::Shared;

/// A broker that says nothing for this long, while it owes an answer, is asked on a second link whether it lives.
const SUSPICIOUS: Duration = Duration::from_millis(250);
/// How long it has to answer there.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(400);
/// That second link is closed after this long without suspicion.
const WITNESS_KEPT: Duration = Duration::from_secs(2);
/// How long a look for a better broker may take.
const LONGEST_LOOK: Duration = Duration::from_millis(1500);

/// The most brokers that are left in a row for want of a majority.
const MOST_ESCAPES: u8 = 2;
/// How long `NoMajority` is then passed on at once, since each look holds up the client's other topics.
const RESIGNED_FOR: Duration = Duration::from_secs(5);

/// The first wait before the brokers are asked for again, and the longest.
const FIRST_REFRESH: Duration = Duration::from_secs(1);
const SLOWEST_REFRESH: Duration = Duration::from_secs(30);

/// What a link's reader and writer tell those who watch it.
#[derive(Default)]
pub(crate) struct Pulse {
    reads: AtomicU64,
    pub(crate) writing: Notify,
    pub(crate) stranded: Notify,
}

impl Pulse {
    #[inline]
    pub(crate) fn heard(&self) {
        self.reads.fetch_add(1, Relaxed);
    }
}

/// The moves that were made in a row for want of a majority.
#[derive(Default)]
pub(crate) struct Escapes {
    made: u8,
    /// The number after the publishes for whose sake the first was made.
    publishes: u64,
    /// How many syncs had succeeded by then.
    good_syncs: u64,
    latest: Option<Instant>,
}

impl Failover {
    /// Ends with a link to a better broker, and what was wrong with this one.
    pub(crate) async fn watch(
        &self,
        shared: &Shared,
        current: &Contact,
        pulse: &Pulse,
        escapes: &mut Escapes,
    ) -> (Line, &'static str) {
        if self.give_up_after.is_zero() {
            shared.connection.lock().publisher.resign(true);
            return pending().await;
        }
        tokio::select! {
            biased;
            line = self.outlast_silence(shared, current, pulse) => (line, "the broker fell silent"),
            line = self.escape_minority(shared, current, pulse, escapes) => (line, "the broker reaches no majority"),
            never = refresh(shared), if self.learns => never,
        }
    }

    /// A broker that holds a client back reads nothing from it, so only another link can tell that from death.
    async fn outlast_silence(&self, shared: &Shared, current: &Contact, pulse: &Pulse) -> Line {
        let heartbeat = Duration::from_millis(current.welcome.heartbeat_ms);
        let (quiet, doubt) = (SUSPICIOUS.max(2 * current.handshake), BENEFIT_OF_DOUBT.max(2 * current.handshake));
        let (mut witness, mut suspected) = (None, Instant::now());
        let (mut reads, mut heard_at) = (0, Instant::now());
        loop {
            let (before, is_owed) = (pulse.reads.load(Relaxed), shared.connection.lock().awaits_answer());
            if std::mem::replace(&mut reads, before) != before {
                heard_at = Instant::now();
            }
            let is_overdue = is_owed || heard_at.elapsed() > heartbeat;
            sleep(quiet).await;

            let is_silent = || pulse.reads.load(Relaxed) == before;
            if is_overdue && is_silent() {
                suspected = Instant::now();
                let mut places = self.places(shared, 0);
                places.retain(|place| place.endpoint().is_some_and(|it| *it != current.endpoint));
                let has_others = !places.is_empty();
                let replace = async {
                    sleep(doubt).await;
                    if is_silent() { self.look(places, current, |_| true).await } else { None }
                };
                tokio::select! {
                    biased;
                    true = self.lives(current, &mut witness), if has_others => {}
                    found = replace, if has_others => if let Some(line) = found.filter(|_| is_silent()) {
                        return line;
                    },
                    else => {}
                }
            } else if suspected.elapsed() > WITNESS_KEPT {
                witness = None;
            }
            if !is_overdue && witness.is_none() {
                pulse.writing.notified().await;
            }
        }
    }

    async fn lives(&self, current: &Contact, witness: &mut Option<Probe>) -> bool {
        *witness = match witness.take() {
            Some(mut probe) => probe.ping(0).await.map(|_| probe),
            None => dial(&current.endpoint, &self.caller, CONNECT_TIME).await.ok().map(Probe::new),
        };
        // Another broker behind the same URL, as behind a balancer, says nothing about this one.
        witness.take_if(|probe| probe.line.contact.welcome.broker != current.welcome.broker);
        witness.is_some()
    }

    async fn escape_minority(&self, shared: &Shared, current: &Contact, pulse: &Pulse, escapes: &mut Escapes) -> Line {
        loop {
            pulse.stranded.notified().await;
            {
                let connection = shared.connection.lock();
                let good_syncs = connection.subscriptions.good_syncs();
                // A move starts the consumers' patience anew, so they must not move for ever over the same trouble.
                let is_same_trouble = connection.subscriptions.is_stranded() && good_syncs == escapes.good_syncs;
                if !connection.is_stranded() {
                    continue;
                } else if (escapes.made == 0 || !is_same_trouble)
                    && connection.publisher.has_settled(escapes.publishes)
                    && escapes.latest.is_none_or(|latest| latest.elapsed() > RESIGNED_FOR)
                {
                    *escapes =
                        Escapes { made: 0, publishes: connection.publisher.next_number(), good_syncs, latest: None };
                }
            }
            if escapes.made < MOST_ESCAPES
                && let Ok(Some(line)) = timeout(LONGEST_LOOK, self.look_beyond(shared, current)).await
            {
                (escapes.made, escapes.latest) = (escapes.made + 1, Some(Instant::now()));
                return line;
            }
            shared.change(|connection| connection.publisher.resign(true));
            shared.wake_writer.notify_one();
            shared.announce();
            sleep(RESIGNED_FOR).await;
            shared.connection.lock().publisher.resign(false);
        }
    }

    /// A broker that this one can reach is on its side of any partition, and would do no better.
    async fn look_beyond(&self, shared: &Shared, current: &Contact) -> Option<Line> {
        let offers = ask_for_offers(shared).await?;
        let is_beyond = |offer: &Offer| !offer.is_open && offer.name != current.welcome.broker;
        let beyond: Vec<_> = offers.iter().filter(|offer| is_beyond(offer)).map(|offer| &offer.name).collect();
        let mut places = self.with_learned(|| shared.connection.lock().roster.pick(is_beyond, 0));
        places.retain(|place| !beyond.is_empty() && place.endpoint().is_some_and(|it| *it != current.endpoint));
        self.look(places, current, |name| beyond.contains(&name)).await
    }

    /// An open broker of the same cloud, with a name that `is_wanted`.
    async fn look(&self, places: Vec<Place>, current: &Contact, is_wanted: impl Fn(&String) -> bool) -> Option<Line> {
        let mut race = Race::new(&self.caller, &current.welcome.cloud);
        race.enter(places);
        let fit = |other: &Contact| {
            let is_good =
                other.is_open() && other.welcome.cloud == current.welcome.cloud && is_wanted(&other.welcome.broker);
            if is_good { Fit::Good } else { Fit::Useless }
        };
        timeout(LONGEST_LOOK.max(4 * current.handshake), race.winner(fit)).await.ok()?
    }
}

/// Keeps the roster fresh: often while the link is young or the cloud is changing, and seldom afterwards.
async fn refresh<T>(shared: &Shared) -> T {
    let size = || shared.connection.lock().roster.offers().len();
    let mut wait = FIRST_REFRESH;
    loop {
        sleep(wait).await;
        let before = size();
        ask_for_offers(shared).await;
        wait = if size() == before { (2 * wait).min(SLOWEST_REFRESH) } else { FIRST_REFRESH };
    }
}

/// The roster learns from the answer too.
async fn ask_for_offers(shared: &Shared) -> Option<Vec<Offer>> {
    let answer = shared.change(|connection| connection.request(&Request::Discover)).ok()?;
    if let Ok(Ok(Answer::Offers(offers))) = answer.await { Some(offers) } else { None }
}
