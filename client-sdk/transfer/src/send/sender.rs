//! The loop that serves all receivers of one item, and decides when it is done.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_client::Client;
use tidings_rendezvous::Keys;
use tidings_wire::units::show_duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::offering::Offering;
use super::reader::Job;
use super::session::Session;
use super::{Report, Sending, Source, unreadable};
use crate::greeting::Answer;
use crate::item::FileError;
use crate::links::Links;
use crate::machine::{OVERHEAD, SUITE, Stage};
use crate::{Error, Event, FRAGMENT_SIZES, joined, ticks};

const MOST_RECEIVERS: usize = 16;
/// A receiver that is silent for this long may have a successor, so the item is offered again.
const DOUBTED_AFTER: Duration = Duration::from_secs(1);
/// The least that a silent receiver is waited for, and the most once another has confirmed.
const LEAST_WAIT: Duration = Duration::from_secs(2);
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(15);
/// How much longer than usual a far receiver has to answer, when all so far have refused.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_millis(1500);

pub(super) struct Sender {
    options: Sending,
    job: Arc<Job>,
    links: Links,
    offering: Offering,
    /// Those at work. They take turns at the links.
    sessions: VecDeque<Session>,
    readers: JoinSet<Result<(), FileError>>,
    /// The sessions whose receivers have confirmed or refused.
    settled: Vec<u64>,
    confirmed: u64,
    refusals: Vec<String>,
    /// When a receiver was last heard, or else when the wait for one began.
    heard_at: Instant,
    is_waiting: bool,
}

impl Sender {
    pub(super) async fn start(options: Sending, source: Source, client: Client) -> Result<Self, Error> {
        let (twin, links) = tokio::join!(client.twin(), Links::open(client.clone()));
        // An identity may be allowed only one connection.
        let (twin, mut links) = (twin.unwrap_or(client), links?);
        reach_brokers(&mut links, options.paths).await?;
        let (least, paths, now) = (*FRAGMENT_SIZES.start(), links.brokers().len() as u64, Instant::now());
        let declared = options.fragment_size.min(links.largest_packet().saturating_sub(OVERHEAD));
        if declared < least {
            let cause = "the broker's largest message is too small for fragments; raise its limits.message_size";
            return Err(Error::BadArgument(cause.to_owned()));
        }
        Ok(Self {
            job: Arc::new(Job {
                source,
                largest_fragment: declared,
                paths,
                compresses: options.compresses,
                bell: Notify::new(),
            }),
            offering: Offering::new(twin, options.to.clone(), links.inbox().to_owned(), declared, now),
            options,
            links,
            sessions: VecDeque::new(),
            readers: JoinSet::new(),
            settled: Vec::new(),
            confirmed: 0,
            refusals: Vec::new(),
            heard_at: now,
            is_waiting: false,
        })
    }

    pub(super) async fn run(
        mut self,
        stop: Pin<&mut impl Future<Output = ()>>,
        tell: &mut impl FnMut(Event<'_>),
    ) -> Result<Report, Error> {
        let outcome = tokio::select! {
            outcome = self.serve(tell) => outcome,
            () = stop => Err(Error::Stopped),
        };
        // The cause may name paths that are none of a receiver's business.
        let reason = if matches!(outcome, Err(Error::Files(_))) { "it cannot read the item" } else { "it has stopped" };
        self.sessions.drain(..).for_each(|session| session.close(&mut self.links, reason));
        let last_refusal = if self.confirmed == 0 && outcome.is_ok() { self.refusals.pop() } else { None };
        self.refusals.iter().for_each(|reason| tracing::warn!("a receiver refuses it: {reason}"));
        outcome?;
        if let Some(reason) = last_refusal {
            return Err(Error::Refused(reason));
        }
        let listing = self.job.source.listing();
        Ok(Report {
            files: listing.files,
            bytes: listing.size,
            receivers: self.confirmed,
            sent: self.links.sent().clone(),
        })
    }

    /// Until every receiver has given its answer, and there is one.
    async fn serve(&mut self, tell: &mut impl FnMut(Event<'_>)) -> Result<(), Error> {
        let (mut ticks, mut brokers) = (ticks(), self.links.brokers());
        loop {
            let now = Instant::now();
            let grace = if self.confirmed > 0 { Duration::ZERO } else { WAIT_AFTER_REFUSAL };
            if self.sessions.is_empty() && !self.settled.is_empty() && self.offering.has_gathered(grace, now) {
                return Ok(());
            }
            self.look_for_receivers(now, tell)?;
            self.send(&brokers, now);
            tokio::select! {
                packets = self.links.next() => for (_, packet) in packets? {
                    self.receive(packet.body(), Instant::now(), tell);
                },
                () = self.job.bell.notified() => {}
                met = self.offering.outcome() => if let Some((keys, answer)) = met? {
                    self.begin(keys, answer, Instant::now());
                },
                Some(read) = self.readers.join_next() => joined(read)?.map_err(unreadable)?,
                _ = ticks.tick() => {
                    self.links.spread(self.options.paths, now);
                    brokers = self.links.brokers();
                    self.give_up_on_the_silent(now)?;
                    self.tell_progress(tell);
                }
            }
        }
    }

    fn look_for_receivers(&mut self, now: Instant, tell: &mut impl FnMut(Event<'_>)) -> Result<(), Error> {
        let doubted = self.sessions.iter().filter(|it| it.flow.silence(now) >= DOUBTED_AFTER).count();
        let has_nobody = self.settled.is_empty() && doubted == self.sessions.len();
        if has_nobody || doubted > 0 || self.offering.has_had_luck() {
            let known = self.sessions.iter().map(|it| it.flow.id()).chain(self.settled.iter().copied());
            self.offering.offer(known, now)?;
        }
        // A receiver behind a slow line is silent too, and leaves the offer unanswered because it has the session.
        let is_alone = if self.sessions.is_empty() { self.offering.is_in_vain() } else { self.offering.is_unheard() };
        if has_nobody && is_alone && !std::mem::replace(&mut self.is_waiting, true) {
            tell(Event::Waiting);
        }
        Ok(())
    }

    fn begin(&mut self, keys: Keys, answer: Answer, now: Instant) {
        self.sessions.retain(|earlier| earlier.place != answer.place || earlier.flow.silence(now) < DOUBTED_AFTER);
        if self.sessions.len() + self.settled.len() >= MOST_RECEIVERS {
            return self.offering.call_it_enough(MOST_RECEIVERS, now);
        }
        let (session, reader) = Session::new(keys, answer, self.job.clone(), now);
        self.readers.spawn_blocking(move || reader.run());
        self.sessions.push_back(session);
        self.is_waiting = false;
    }

    fn send(&mut self, brokers: &[String], now: Instant) {
        while let Some(served) = self.sessions.iter_mut().position(|it| it.send_one(&mut self.links, brokers, now)) {
            self.sessions.rotate_left(served + 1);
        }
    }

    fn receive(&mut self, packet: &[u8], now: Instant, tell: &mut impl FnMut(Event<'_>)) {
        let id = SUITE.session_of(packet);
        let Some(at) = self.sessions.iter().position(|session| Some(session.flow.id()) == id) else { return };
        let (session, size) = (&mut self.sessions[at], self.job.source.listing().size);
        let held = match session.flow.stage() {
            Stage::Holds { bytes, .. } => *bytes,
            _ => 0,
        };
        let stage = session.receive(packet, now);
        self.heard_at = self.heard_at.max(now - session.flow.silence(now));
        match stage {
            Some(Stage::Starts(offset @ 1..)) => return tell(Event::Resumed(offset)),
            Some(Stage::Confirmed) => {
                if held == size && size > 0 {
                    tell(Event::Resumed(size));
                }
                if self.job.paths > 1 && size > 1 && session.flow.is_seen_whole() {
                    tracing::warn!("one broker may have carried all fragments, since the other paths were too slow");
                }
                self.confirmed += 1;
                self.settled.extend(id);
            }
            Some(Stage::Refused(reason)) => {
                self.refusals.push(reason);
                self.settled.extend(id);
            }
            Some(Stage::Left) if self.confirmed > 0 => tracing::warn!("a receiver has stopped before it had all"),
            Some(Stage::Left) => {}
            _ => return,
        }
        self.sessions.remove(at).into_iter().for_each(|session| session.close(&mut self.links, ""));
    }

    fn give_up_on_the_silent(&mut self, now: Instant) -> Result<(), Error> {
        let Sending { to, wait, .. } = &self.options;
        let patience = (*wait).clamp(LEAST_WAIT, if self.confirmed > 0 { WAIT_FOR_OTHERS } else { Duration::MAX });
        let before = self.sessions.len();
        self.sessions.retain(|session| session.flow.silence(now) < patience);
        let has_nobody = self.sessions.is_empty() && self.settled.is_empty();
        let is_overdue = now.saturating_duration_since(self.heard_at) >= *wait;
        let cause = match self.sessions.len() < before {
            true if has_nobody => format!(
                "the receiver has been silent for {}; start it again and repeat this command, which then resumes",
                show_duration(patience)
            ),
            true => {
                tracing::warn!("a receiver has fallen silent before it confirmed, and is given up");
                return Ok(());
            }
            false if has_nobody && is_overdue && self.offering.is_in_vain() => format!(
                "nobody has received at `{to}` for {}; start `tidings receive {to} --out DIR`, or give a longer --wait",
                show_duration(*wait)
            ),
            false => return Ok(()),
        };
        Err(Error::NoReceiver(cause))
    }

    fn tell_progress(&self, tell: &mut impl FnMut(Event<'_>)) {
        let total = self.job.source.listing().size;
        if let Some(slowest) = self.sessions.iter().map(|session| session.flow.done()).min() {
            tell(Event::Progress { done: slowest.min(total), total });
        }
    }
}

/// Waits a moment for the other paths, so that even the first fragments are scattered.
async fn reach_brokers(links: &mut Links, paths: usize) -> Result<(), Error> {
    let mut ticks = ticks();
    links.spread(paths, Instant::now());
    while links.expects_more(Instant::now()) {
        tokio::select! {
            outcome = links.next() => drop(outcome?),
            _ = ticks.tick() => {}
        }
        links.spread(paths, Instant::now());
    }
    let reached = links.brokers().len();
    if reached < paths {
        tracing::warn!("{paths} paths are asked for, and only {reached} of the cloud's brokers can be reached for now");
    }
    Ok(())
}
