//! The loop that answers offers, and gives senders their turns.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Client, Publication, Request};
use tidings_rendezvous::{Fault, Role, Secret, next_request, tame};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::interval;

use super::Receiving;
use super::partial::sweep;
use super::session::Session;
use super::writer::{Depot, Halt};
use crate::greeting::{Answer, Offer, is_greeting};
use crate::links::Links;
use crate::machine::{SUITE, Stage};
use crate::{Error, Event, joined, ticks};

/// Items that are written at once. Other senders wait for their turn, which takes no memory to speak of.
const MOST_WRITERS: usize = 4;
const MOST_SESSIONS: usize = 256;
/// Answers that the broker has yet to pass on.
const MOST_ANSWERS: usize = 64;
/// How long a sender may be silent: if another has an item of the same name, if others wait for a turn, and at all.
const SILENCE_WITH_SUCCESSOR: Duration = Duration::from_secs(1);
const SILENCE_WITH_QUEUE: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Takes items from any number of senders. Made by [`Receiving::start`].
#[must_use = "it does nothing until `run` is called"]
pub struct Receiver {
    depot: Arc<Depot>,
    fingerprint: [u8; 32],
    links: Links,
    /// `None` once it takes no more.
    offers: Option<BoxStream<'static, Result<Request, tidings_client::Error>>>,
    answers: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The oldest first.
    sessions: Vec<Session>,
    writers: JoinSet<(u64, Result<PathBuf, Halt>)>,
    arrived: u64,
}

impl Receiver {
    pub(super) async fn start(options: Receiving, fingerprint: [u8; 32], client: Client) -> Result<Self, Error> {
        let (links, provider) = (Links::open(client.clone()).await?, client.serve(options.pattern.as_str()).await?);
        let offers = stream::unfold((client, options.pattern.clone(), provider), |mut all| async move {
            Some((next_request(&all.0, &all.1, &mut all.2).await, all))
        });
        let (answers, sessions, writers, arrived) = Default::default();
        let (depot, offers) = (Arc::new(Depot::new(options)), Some(offers.boxed()));
        Ok(Self { depot, fingerprint, links, offers, answers, sessions, writers, arrived })
    }

    /// Receives until `stop`, until its client fails for good, or until it has its count and the senders know that.
    ///
    /// An item that is refused is no error here. What has come of an unfinished one is kept for the next attempt.
    pub async fn run(mut self, stop: impl Future<Output = ()>, mut tell: impl FnMut(Event<'_>)) -> Result<(), Error> {
        let outcome = tokio::select! {
            outcome = self.serve(&mut tell) => outcome,
            () = stop => Ok(()),
        };
        self.take_no_more();
        while let Some(written) = self.writers.join_next().await {
            self.conclude(joined(written)?, &mut tell);
        }
        self.sessions.iter_mut().for_each(|session| session.pump(&mut self.links));
        // With all its items, it has not failed.
        outcome.or_else(|error| if self.has_its_count() { Ok(()) } else { Err(error) })
    }

    async fn serve(&mut self, tell: &mut impl FnMut(Event<'_>)) -> Result<(), Error> {
        let (mut ticks, mut sweeps) = (ticks(), interval(SWEEP_EVERY));
        loop {
            let now = Instant::now();
            if self.has_its_count() {
                self.take_no_more();
            }
            self.follow_senders(now);
            self.admit(now);
            self.sessions.iter_mut().for_each(|session| session.pump(&mut self.links));
            let is_busy = self.sessions.iter().any(|session| !session.is_over() || session.lingers(now));
            if self.has_its_count() && !is_busy {
                return Ok(());
            }
            let may_answer = self.answers.len() < MOST_ANSWERS;
            tokio::select! {
                packets = self.links.next() => for (path, packet) in packets? {
                    self.receive(path, packet.body(), Instant::now());
                },
                () = self.depot.bell.notified() => {}
                Some(request) = async { self.offers.as_mut()?.next().await }, if may_answer => {
                    self.answer(request?, Instant::now());
                }
                Some(()) = self.answers.next() => {}
                Some(written) = self.writers.join_next() => self.conclude(joined(written)?, tell),
                _ = ticks.tick(), if is_busy => {
                    self.stop_the_silent(now);
                    self.tell_progress(tell);
                }
                _ = sweeps.tick() => {
                    let folder = self.depot.options.folder.clone();
                    spawn_blocking(move || sweep(&folder, SystemTime::now()));
                }
            }
        }
    }

    fn has_its_count(&self) -> bool {
        self.arrived >= self.depot.options.count
    }

    fn take_no_more(&mut self) {
        self.offers = None;
        self.sessions.iter_mut().for_each(Session::stop);
    }

    fn answer(&mut self, request: Request, now: Instant) {
        let message = request.message();
        if !is_greeting(message.body()) || message.reply_to().is_none() {
            let (path, position) = (tame(message.path().as_bytes()), message.position());
            return tracing::warn!(
                "{path} {position} is ignored: it is not from `tidings send`; `tidings sub` shows it"
            );
        }
        let Some(answer) = Offer::decode(message.body()).and_then(|offer| self.greet(offer, now)).transpose() else {
            return;
        };
        let answering = async move {
            match answer {
                Ok(answer) => request.reply(Publication::raw("", &answer.encode()).uncompressed()).await,
                Err(fault) => request.fail(fault.0).await,
            }
        };
        // A sender that gets no answer offers again.
        self.answers.push(answering.map(drop).boxed());
    }

    /// `None` if it has a session with this sender, or no room for one.
    fn greet(&mut self, offer: Offer, now: Instant) -> Result<Option<Answer>, Fault> {
        let is_known = |session: &Session| offer.known.contains(&session.flow.id());
        if self.sessions.iter().any(|session| is_known(session) && *session.flow.stage() != Stage::Left) {
            return Ok(None);
        }
        self.sessions.retain(|session| session.is_taken_up() || session.inbox != offer.card.inbox);
        if self.sessions.len() >= MOST_SESSIONS {
            let Some(oldest) = self.sessions.iter().position(Session::is_over) else { return Ok(None) };
            self.sessions.remove(oldest);
        }
        let (secret, mut place) = (Secret::new(self.links.inbox())?, [0; _]);
        blake3::Hasher::new_keyed(&self.fingerprint)
            .update(offer.card.inbox.as_bytes())
            .finalize_xof()
            .fill(&mut place);
        let answer = Answer { place, card: secret.card.clone() };
        self.sessions.push(Session::new(secret.agree(&SUITE, Role::Answering, &offer.card)?, offer, now));
        Ok(Some(answer))
    }

    fn receive(&mut self, path: usize, packet: &[u8], now: Instant) {
        let id = SUITE.session_of(packet);
        if let Some(session) = self.sessions.iter_mut().rfind(|session| Some(session.flow.id()) == id) {
            session.receive(path, packet, now);
        }
    }

    /// Connects to the senders' brokers, so that each fragment passes only one.
    fn follow_senders(&mut self, now: Instant) {
        let present = self.sessions.iter().filter(|session| !session.is_over() || session.lingers(now));
        self.links.keep_to(present.flat_map(|session| session.flow.brokers().unwrap_or_default()), now);
    }

    fn admit(&mut self, now: Instant) {
        // Until the links are made, all fragments would pass the own client's broker.
        if self.links.expects_more(now) {
            return;
        }
        let room = MOST_WRITERS - self.writers.len();
        for session in self.sessions.iter_mut().filter(|session| session.awaits_turn()).take(room) {
            let (id, writer) = (session.flow.id(), session.admit(self.depot.clone()));
            self.writers.spawn_blocking(move || (id, writer.run()));
        }
    }

    fn conclude(&mut self, (id, outcome): (u64, Result<PathBuf, Halt>), tell: &mut impl FnMut(Event<'_>)) {
        // Before the sender is told, so that whoever waits for it finds the path printed.
        if let Ok(path) = &outcome {
            self.arrived += 1;
            tell(Event::Arrived(path));
        }
        self.sessions.iter_mut().filter(|it| it.flow.id() == id).for_each(|session| session.conclude(&outcome));
    }

    fn stop_the_silent(&mut self, now: Instant) {
        let is_heard = |session: &&Session| session.flow.silence(now) < SILENCE_WITH_SUCCESSOR;
        let wanted: Vec<_> = self.sessions.iter().filter(is_heard).filter_map(Session::name).collect();
        let has_queue = self.sessions.iter().filter(is_heard).any(Session::awaits_turn);
        for session in &mut self.sessions {
            let allowed = match session.name() {
                Some(name) if wanted.contains(&name) => SILENCE_WITH_SUCCESSOR,
                _ if has_queue || !session.is_taken_up() => SILENCE_WITH_QUEUE,
                _ => LONGEST_SILENCE,
            };
            if session.flow.silence(now) >= allowed {
                session.stop();
            }
        }
    }

    fn tell_progress(&self, tell: &mut impl FnMut(Event<'_>)) {
        let add = |sum: (u64, u64), more: (u64, u64)| (sum.0.saturating_add(more.0), sum.1.saturating_add(more.1));
        if let Some((done, total)) = self.sessions.iter().filter_map(Session::progress).reduce(add) {
            tell(Event::Progress { done, total });
        }
    }
}
