//! Choosing a broker: at first, after a break, and in place of one that is of no use any more.

mod habits;
mod race;
mod roster;
#[cfg(test)]
mod tests;
mod twin;
mod watch;

use std::time::Duration;

use tidings_transport::Endpoint;
use tidings_wire::admin::Offer;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

pub(crate) use self::habits::Habits;
use self::race::{Fit, Race};
pub(crate) use self::roster::Roster;
pub(crate) use self::watch::{Escapes, Pulse};
use crate::Error;
use crate::dialer::{Caller, Contact, Line};
use crate::discovery::Search;
use crate::shared::Shared;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_DENIAL: Duration = Duration::from_millis(400);

/// Where a broker may be.
#[derive(Clone, PartialEq)]
pub(crate) enum Place {
    Given(Endpoint),
    /// A broker named it, so it counts only while it leads to the same cloud.
    Learned(Endpoint),
    Search(Search),
}

impl Place {
    /// Those whose transport has less overhead come first.
    pub(crate) fn parse_list(urls: &str) -> Result<Vec<Self>, Error> {
        let parse = |url: &str| match Search::from_url(url) {
            Some(search) => search.map(Self::Search),
            None => url.parse().map(Self::Given).map_err(|cause| Error::BadUrl(format!("{cause}"))),
        };
        let mut places = urls.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
        places.sort_by_key(Self::overhead);
        Ok(places)
    }

    fn overhead(&self) -> u8 {
        self.endpoint().map_or(0, Endpoint::overhead)
    }

    pub(crate) fn endpoint(&self) -> Option<&Endpoint> {
        if let Self::Given(endpoint) | Self::Learned(endpoint) = self { Some(endpoint) } else { None }
    }
}

/// The pause between attempts, which grows while they lead nowhere.
pub(crate) struct BackOff(Duration);

impl BackOff {
    pub(crate) fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    /// With jitter, so that a broker's clients do not all come back at once.
    fn next(&mut self) -> Instant {
        let pause = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = (self.0 * 2).min(LONGEST_PAUSE);
        Instant::now() + pause
    }
}

/// How a client gets its links.
#[derive(Clone)]
pub(crate) struct Failover {
    pub(crate) given: Vec<Place>,
    pub(crate) learns: bool,
    pub(crate) caller: Caller,
    pub(crate) give_up_after: Duration,
}

impl Failover {
    /// Tries each URL once, in order, and a few times more if the identity may be too new for a broker.
    pub(crate) async fn connect(&self) -> Result<Line, Error> {
        let mut race = Race::new(&self.caller, "");
        loop {
            race.enter(self.given.clone());
            if let Some(line) = race.winner(|_| Fit::Good).await {
                return Ok(line);
            } else if !race.may_be_lagging() {
                return Err(race.failure().unwrap_or_else(Error::stopped));
            }
            sleep(PAUSE_AFTER_DENIAL).await;
        }
    }

    /// Tries until a broker answers, or the client is done. `left` is the broker that `failure` is about.
    pub(crate) async fn reconnect(
        &self,
        shared: &Shared,
        left: Option<&Contact>,
        failure: Error,
        back_off: &mut BackOff,
    ) -> Result<Option<Line>, Error> {
        let (broke, cloud) = (Instant::now(), left.map_or("", |left| &left.welcome.cloud));
        let (mut race, mut round) = (Race::new(&self.caller, cloud), 0);
        let fit = |contact: &Contact| match ["", &contact.welcome.cloud].contains(&cloud) {
            // It would turn the client away, and each such link would start `give_up_after` anew.
            _ if !contact.is_open() => Fit::Useless,
            true => Fit::Good,
            false => Fit::LastResort,
        };
        let mut next_round = back_off.next();
        while broke.elapsed() < self.give_up_after && !race.is_denied() {
            sleep_until(next_round).await;
            if shared.connection.lock().is_done() {
                return Ok(None);
            }
            let mut places = self.places(shared, round);
            if let (Some(left), 0) = (left, round) {
                // The URL that has just failed goes last, but not behind a worse transport, where the client would stay.
                let is_doubtful = |place: &Place| place.endpoint().is_none_or(|it| *it == left.endpoint);
                places.sort_by_key(|place| (place.overhead().max(left.endpoint.overhead()), is_doubtful(place)));
            }
            race.enter(places);
            (next_round, round) = (back_off.next(), round + u32::from(round < u32::MAX));
            if let Ok(Some(line)) = timeout_at(next_round, race.winner(fit)).await {
                return Ok(Some(line));
            }
        }
        Err(race.failure().unwrap_or(failure))
    }

    /// Those given, and then a few that were learned, which vary more from round to round.
    fn places(&self, shared: &Shared, round: u32) -> Vec<Place> {
        self.with_learned(|| shared.connection.lock().roster.pick(|_| true, round))
    }

    fn with_learned(&self, learned: impl FnOnce() -> Vec<Offer>) -> Vec<Place> {
        let is_new = |endpoint: &Endpoint| self.given.iter().all(|given| given.endpoint() != Some(endpoint));
        let learned =
            self.learns.then(learned).into_iter().flatten().flat_map(|offer| self.caller.follow(&offer, None));
        self.given.iter().cloned().chain(learned.filter(is_new).map(Place::Learned)).collect()
    }
}
