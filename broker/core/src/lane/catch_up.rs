//! Serves readers from the log until they can join the live lane.
//!
//! All who are behind in a topic share one lane, and so one reading and one parsing of each stretch of its log.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidings_store::Read;
use tidings_wire::admin::State;
use tidings_wire::{Code, Entry, GapCause, Notice, Refusal};

use super::{Audience, Lane, Pass, Reader, fragments};
use crate::log::storage_failure;
use crate::topic::Topic;

/// How much of the log one step reads: less while its readers stop early for want of credit.
const SHORTEST_STEP: usize = 16 << 10;
const LONGEST_STEP: usize = 512 << 10;

/// The most readers that the live lane is asked to take in at once.
const JOINING_AT_ONCE: usize = 4096;

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// How long a costly filter runs before the next one gets its thread.
const COSTLY_SLICE: Duration = Duration::from_millis(50);

/// How long a costly filter stays apart. Each return to the live lane may cost the others one failed attempt.
const QUARANTINE: Duration = Duration::from_secs(5);

/// How long a lane that can do nothing waits before it looks again.
const REST: Duration = Duration::from_millis(20);

/// What a shared lane reads. The archive has a lane of its own, since a database may keep its readers waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Log,
    Archive,
}

/// Readers on their way into each of a topic's shared lanes. `None` while no task serves that lane.
#[derive(Default)]
pub(crate) struct Arrivals([Mutex<Option<Vec<Reader>>>; 2]);

/// Puts a reader in its topic's shared lane, unless it reads fragments.
pub(crate) fn admit(reader: Reader) {
    match reader.subscription.transfer() {
        None => admit_to(Source::Log, reader),
        Some(transfer) => {
            drop(reader.topic.resources.workers.runtime.clone().spawn(fragments::serve(reader, transfer)))
        }
    }
}

fn admit_to(source: Source, reader: Reader) {
    let topic = reader.topic.clone();
    let mut arrivals = topic.arrivals.0[source as usize].lock();
    let is_served = arrivals.is_some();
    arrivals.get_or_insert_default().push(reader);
    drop(arrivals);
    if !is_served {
        topic.resources.workers.runtime.spawn(serve_shared(topic.clone(), source));
    }
}

/// Gives a reader a lane of its own, with more fuel and less priority.
pub(super) fn isolate(reader: Reader) {
    tracing::debug!(subscription = reader.subscription.id, "a costly filter runs apart");
    reader.note(State::Costly);
    reader.topic.resources.workers.runtime.clone().spawn(serve_costly(reader));
}

async fn serve_shared(topic: Arc<Topic>, source: Source) {
    let mut catch_up = CatchUp::new(&topic, State::Behind);
    loop {
        let arrived = {
            let mut arrivals = topic.arrivals.0[source as usize].lock();
            let arrived = arrivals.as_mut().map(std::mem::take).unwrap_or_default();
            if arrived.is_empty() && catch_up.lane.is_empty() {
                *arrivals = None;
                return;
            }
            arrived
        };
        let step = move || {
            arrived.into_iter().for_each(|reader| catch_up.lane.seat(reader));
            catch_up.step(None)
        };
        catch_up = topic.resources.workers.run(step).await;
        if source == Source::Archive {
            catch_up.consult_archive().await;
            catch_up.hand_over(topic.extent().first_position..u64::MAX, Source::Log);
        } else if let Consultation::Wanted(trimmed) = std::mem::take(&mut catch_up.archive) {
            catch_up.hand_over(0..trimmed.end, Source::Archive);
        }
        catch_up.join_live().await;
        catch_up.rest().await;
    }
}

async fn serve_costly(reader: Reader) {
    let (topic, subscription) = (reader.topic.clone(), reader.subscription.clone());
    let released = tokio::time::Instant::now() + QUARANTINE;
    let mut catch_up = CatchUp::new(&topic, State::Costly);
    catch_up.lane.seat(reader);
    while !catch_up.lane.is_empty() {
        let turn = subscription.client.costly_turn.lock().await;
        if subscription.is_closed() {
            return;
        }
        let step = move || catch_up.step(Some(Instant::now() + COSTLY_SLICE));
        catch_up = topic.resources.workers.run_in_background(step).await;
        drop(turn);
        catch_up.consult_archive().await;
        let Some(next) = catch_up.lane.readers().map(|reader| reader.next).next() else { return };
        if !topic.is_away() {
            let _ = tokio::time::timeout_at(released, topic.committed(next)).await;
        }
        if released <= tokio::time::Instant::now() || topic.is_away() {
            catch_up.join_live().await;
            catch_up.rest().await;
        }
    }
}

struct CatchUp {
    lane: Lane,
    steps: usize,
    step_bytes: usize,
    /// Where the last step that took its turn began.
    last_turn: u64,
    reported: Instant,
    archive: Consultation,
    /// No replica could be read in the last step.
    is_hindered: bool,
}

/// The archive is read between two steps, so that no thread waits for a database.
#[derive(Default)]
enum Consultation {
    #[default]
    None,
    Wanted(Range<u64>),
    Answered(u64, Result<Read, Refusal>),
}

impl CatchUp {
    fn new(topic: &Arc<Topic>, kind: State) -> Box<Self> {
        Box::new(Self {
            lane: Lane::new(topic.clone(), kind),
            steps: 0,
            step_bytes: LONGEST_STEP,
            last_turn: 0,
            reported: Instant::now(),
            archive: Consultation::None,
            is_hindered: false,
        })
    }

    /// Reads one stretch of the log and delivers from it. Blocks.
    fn step(mut self: Box<Self>, deadline: Option<Instant>) -> Box<Self> {
        let topic = self.lane.topic.clone();
        let extent = topic.extent();
        let read = if topic.is_away() { None } else { self.read(extent.next_position) };
        // Checked after reading, since a deletion takes the files away.
        if topic.is_stopped() {
            self.lane.unseat_all().for_each(Reader::abandon);
            return self;
        }
        let Some((from, read)) = read else { return self };
        let lost = |until: u64| from..until.clamp(from + 1, extent.next_position);
        match read {
            Ok(Read::Entries(entries)) if !entries.is_empty() => {
                let committed = entries.partition_point(|entry| entry.first_position < extent.next_position);
                self.deliver(&entries[..committed], from, deadline);
            }
            Ok(Read::Trimmed { first }) if from < extent.epoch_start => {
                self.lane.advance(lost(first.min(extent.epoch_start)), Some(GapCause::Restart));
            }
            Ok(Read::Trimmed { first }) => self.lane.advance(lost(first), Some(GapCause::Retention)),
            Ok(Read::Damaged { resume_at }) => self.lane.advance(lost(resume_at), Some(GapCause::Damage)),
            Err(_) if topic.is_replicated() && topic.rules().archive.is_none() => self.is_hindered = true,
            Ok(Read::Entries(_)) => self.fail(from, "it ends before its last committed message"),
            Err(error) => self.fail(from, error),
        }
        if self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            self.lane.report_progress(1);
        }
        self
    }

    fn read(&mut self, end: u64) -> Option<(u64, Result<Read, Refusal>)> {
        if let Consultation::Answered(from, read) = std::mem::take(&mut self.archive) {
            return Some((from, read));
        }
        let from = self.choose_start(end)?;
        match self.lane.topic.reader().ok()?.read(from, self.step_bytes) {
            Ok(Read::Trimmed { first }) if self.lane.topic.rules().archive.is_some() => {
                self.archive = Consultation::Wanted(from..first);
                None
            }
            read => Some((from, read.map_err(storage_failure))),
        }
    }

    /// Sends the readers that stand within `span` to the other shared lane.
    fn hand_over(&mut self, span: Range<u64>, source: Source) {
        self.take_out(span).into_iter().for_each(|reader| admit_to(source, reader));
    }

    fn take_out(&mut self, span: Range<u64>) -> Vec<Reader> {
        let within = self.lane.readers().filter(|reader| span.contains(&reader.next)).map(|it| it.subscription.id);
        within.collect::<Vec<_>>().into_iter().filter_map(|subscription| self.lane.unseat(subscription)).collect()
    }

    async fn consult_archive(&mut self) {
        if let Consultation::Wanted(trimmed) = &self.archive {
            let read = self.lane.topic.read_archive(trimmed.clone(), self.step_bytes).await;
            self.archive = Consultation::Answered(trimmed.start, read);
        }
    }

    /// Every other step serves the reader that is furthest behind, which gathers up the rest as it reaches them. The
    /// steps between go round all the others, so that a long replay holds up nobody who is nearly live.
    fn choose_start(&mut self, end: u64) -> Option<u64> {
        self.steps += 1;
        let waiting = || self.lane.readers().map(|reader| reader.next).filter(|&next| next < end);
        let furthest_behind = waiting().min()?;
        if self.steps.is_multiple_of(2) {
            let ahead = || waiting().filter(|&next| next > furthest_behind);
            self.last_turn =
                ahead().filter(|&next| next < self.last_turn).max().or(ahead().max()).unwrap_or(furthest_behind);
            return Some(self.last_turn);
        }
        Some(furthest_behind)
    }

    fn deliver(&mut self, entries: &[Entry], from: u64, deadline: Option<Instant>) {
        let buffer_size = entries.iter().map(Entry::encoded_length).sum();
        let stretch = from..entries.last().map_or(from, Entry::next_position);
        let starts = self.lane.readers().map(|reader| reader.next).filter(|next| stretch.contains(next));
        let (mut audience, mut reached) = (Audience::new(from, starts), from);
        for entry in entries {
            reached = self.lane.pass(Pass { entry, parsed: &mut [], audience: &mut audience, buffer_size, deadline });
            if audience.is_gone() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        self.lane.advance(from..reached, None);
        let next_step = if audience.is_gone() { self.step_bytes / 2 } else { self.step_bytes * 2 };
        self.step_bytes = next_step.clamp(SHORTEST_STEP, LONGEST_STEP);
    }

    /// The fault may pass, so nothing is skipped: the subscriptions end, and may be resumed where they were.
    fn fail(&mut self, from: u64, cause: impl std::fmt::Display) {
        let topic = &self.lane.topic.name;
        tracing::error!(?topic, position = from, %cause, "a log cannot be read");
        let refusal = Refusal::new(Code::Storage, format_args!("{topic} cannot be read from position {from}: {cause}"));
        for reader in self.take_out(from..from + 1) {
            reader.note(State::Ended);
            reader.subscription.notify(Notice::Refused(refusal.clone()));
        }
    }

    /// A replay may ask for what this replica has yet to be given.
    async fn rest(&mut self) {
        let (topic, is_hindered) = (&self.lane.topic, std::mem::take(&mut self.is_hindered));
        let end = topic.extent().next_position;
        if is_hindered {
            tokio::time::sleep(10 * REST).await;
        } else if !self.lane.is_empty() && self.lane.readers().all(|it| it.next >= end && it.subscription.is_replay()) {
            let _ = tokio::time::timeout(REST, topic.committed(end)).await;
            let closed = self.lane.readers().filter(|it| it.subscription.is_closed()).map(|it| it.subscription.id);
            closed.collect::<Vec<_>>().into_iter().for_each(|subscription| _ = self.lane.unseat(subscription));
        }
    }

    /// Offers the live lane those who have read everything, which declines if it has moved on meanwhile. Where there is
    /// no log to read, the relay takes them all.
    async fn join_live(&mut self) {
        let (end, is_away) = (self.lane.topic.extent().next_position, self.lane.topic.is_away());
        let current = self.lane.readers().filter(|it| is_away || (it.next >= end && !it.subscription.is_replay()));
        let offered: Vec<_> = current.take(JOINING_AT_ONCE).cloned().collect();
        if !offered.is_empty() {
            for subscription in self.lane.topic.clone().join_live(offered).await {
                self.lane.unseat(subscription);
            }
        }
    }
}
