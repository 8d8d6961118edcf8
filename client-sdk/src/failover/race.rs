//! Trying places in order, without letting one that hangs hold up the rest.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::Place;
use crate::Error;
use crate::dialer::{CONNECT_TIME, Caller, Contact, Line, Miss, dial};

/// How long a place has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long a last resort waits for something better.
const SECOND_THOUGHTS: Duration = Duration::from_secs(1);
/// How long a broker may take to hear of an identity that has just been enrolled.
const POLICY_LAG: Duration = Duration::from_millis(750);
/// The most places that an error names.
const MOST_CAUSES: usize = 16;

/// What a broker that has answered is worth.
pub(super) enum Fit {
    Good,
    LastResort,
    Useless,
}

pub(super) struct Race<'a> {
    caller: &'a Caller,
    /// The client's, or empty before its first link.
    cloud: &'a str,
    waiting: VecDeque<Place>,
    running: Vec<Place>,
    attempts: FuturesUnordered<BoxFuture<'a, (Place, Result<Line, Miss>)>>,
    next_start: Instant,
    last_resort: Option<(Line, Instant)>,
    causes: Vec<(Place, Miss)>,
    /// Since when some broker has been refusing the caller.
    denied_since: Option<Instant>,
}

impl<'a> Race<'a> {
    pub(super) fn new(caller: &'a Caller, cloud: &'a str) -> Self {
        let (waiting, running, attempts, last_resort, causes, denied_since) = Default::default();
        Self {
            caller,
            cloud,
            waiting,
            running,
            attempts,
            next_start: Instant::now(),
            last_resort,
            causes,
            denied_since,
        }
    }

    /// These are to be tried next, except those that are being tried.
    pub(super) fn enter(&mut self, places: Vec<Place>) {
        self.waiting = places.into_iter().filter(|place| !self.running.contains(place)).collect();
    }

    /// `None` once all have failed. Nothing is lost if the wait is cancelled.
    pub(super) async fn winner(&mut self, fit: impl Fn(&Contact) -> Fit) -> Option<Line> {
        loop {
            let now = Instant::now();
            if let Some(place) = self.waiting.pop_front_if(|_| now >= self.next_start) {
                self.next_start = now + HEAD_START;
                self.running.push(place.clone());
                self.attempts.push(Box::pin(attempt(place, self.caller, self.cloud)));
            }
            let settle_at = self.last_resort.as_ref().map(|&(_, at)| at);
            if settle_at.map_or(self.attempts.is_empty(), |at| now >= at) {
                return self.last_resort.take().map(|(line, _)| line);
            }
            let wake_at = settle_at.into_iter().chain(self.waiting.front().map(|_| self.next_start)).min();
            let (place, outcome) = tokio::select! {
                biased;
                Some(finished) = self.attempts.next() => finished,
                () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => continue,
            };
            self.running.retain(|running| *running != place);
            self.next_start = now;
            match outcome.map(|line| (fit(&line.contact), line)) {
                Ok((Fit::Good, line)) => return Some(line),
                Ok((Fit::LastResort, line)) => {
                    self.last_resort.get_or_insert((line, Instant::now() + SECOND_THOUGHTS));
                }
                Ok((Fit::Useless, Line { contact, .. })) if !contact.is_open() => {
                    let cause = "it is draining, or only tells of other brokers; use discover:// or another URL";
                    self.blame(place, format!("{}: {cause}", contact.endpoint).into());
                }
                Ok((Fit::Useless, _)) => {}
                Err(cause) => self.blame(place, cause),
            }
        }
    }

    fn blame(&mut self, place: Place, cause: Miss) {
        match self.causes.iter().position(|(blamed, _)| *blamed == place) {
            Some(at) => self.causes[at].1 = cause,
            None if self.causes.len() < MOST_CAUSES => self.causes.push((place, cause)),
            None => {}
        }
        let is_denied = self.causes.iter().any(|(_, miss)| miss.is_denial);
        self.denied_since = is_denied.then(|| self.denied_since.unwrap_or_else(Instant::now));
    }

    /// Whether a broker has refused the caller, and might think better of that in a moment.
    pub(super) fn may_be_lagging(&self) -> bool {
        self.caller.has_identity() && self.denied_since.is_some_and(|since| since.elapsed() < POLICY_LAG)
    }

    /// Whether a refusal has stood for so long that trying again is of no use. Places that have not had their say get
    /// longer, since the broker that refuses may be cut off, and theirs restarting.
    pub(super) fn is_denied(&self) -> bool {
        let has_refused = |place| self.causes.iter().any(|(blamed, miss)| blamed == place && miss.is_denial);
        let mut places = self.causes.iter().map(|(place, _)| place).chain(&self.running).chain(&self.waiting);
        let patience = if places.all(has_refused) { POLICY_LAG } else { CONNECT_TIME };
        self.denied_since.is_some_and(|since| since.elapsed() >= patience)
    }

    /// Why places failed, if any has.
    pub(super) fn failure(&self) -> Option<Error> {
        Miss::sum(self.causes.iter().map(|(_, miss)| miss))
    }
}

async fn attempt(place: Place, caller: &Caller, cloud: &str) -> (Place, Result<Line, Miss>) {
    let outcome = match &place {
        Place::Given(endpoint) => dial(endpoint, caller, CONNECT_TIME).await,
        Place::Learned(endpoint) => dial(endpoint, caller, CONNECT_TIME).await.and_then(|line| {
            let is_ours = line.contact.welcome.cloud == cloud;
            is_ours.then_some(line).ok_or_else(|| format!("{endpoint}: it is now a broker of another cloud").into())
        }),
        Place::Search(search) => search.connect(caller, cloud).await,
    };
    (place, outcome)
}
