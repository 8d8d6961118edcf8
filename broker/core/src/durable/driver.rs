//! The task that gives a desk's queues their turns, and does the reading, saving and errands that they ask for.

use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tidings_filter::Content;
use tidings_store::Read;
use tidings_wire::{Entry, GapCause, Record, Refusal, topic_of};
use tokio::sync::oneshot;

use super::dead_letter::{self, Grave};
use super::desk::{Desk, Drawers, hold_for_unknown};
use super::queue::{Errand, Now, Queue, Turn};
use super::shelf::{Shelf, Stretch};

use crate::directory::Directory;
use crate::log::{Holds, storage_failure};
use crate::state::{Step, Steps};
use crate::topic::{Report, Topic, stopping};

/// How many messages and queues are dealt with under one holding of the lock.
const TURN: usize = 2048;
const READ_BYTES: usize = 512 << 10;
const ERRANDS_AT_ONCE: usize = 4;

/// A desk with nothing to do for this long gives up its shelf.
const SHELF_LIFE: Duration = Duration::from_secs(2);

/// How long steps that nobody waits for gather after a report. A report costs a sync, and without this a publisher
/// that sends one message at a time would wait behind one for each acknowledgement.
const GATHERING: Duration = Duration::from_millis(20);

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

type Waiting = Vec<oneshot::Sender<Result<(), Refusal>>>;

/// The desk reads one stretch of the log at a time, for all the queues that want something in it.
#[derive(Default)]
pub(super) struct Reading {
    is_under_way: bool,
    /// Reads take turns between the queue furthest behind, which gathers up the rest as it reaches them, and a sweep
    /// over the others, so that a long backlog holds up nobody who is nearly live.
    is_sweeping: bool,
    swept_to: u64,
    pause: Pause,
}

/// The desk has one report with the log at a time, and the next holds whatever happened meanwhile.
#[derive(Default)]
pub(super) struct Saving {
    /// Who waits for the report that is with the log, if one is.
    pub(super) under_way: Option<Waiting>,
    /// Who waits for the next.
    pub(super) waiting: Waiting,
    pub(super) is_due: bool,
    pub(super) forgotten: Vec<u64>,
    pub(super) holds: Holds,
    pub(super) surveyed: u64,
    gathers_until: Option<Instant>,
    pause: Pause,
}

/// A growing wait after failures.
#[derive(Default)]
struct Pause {
    until: Option<Instant>,
    length: Duration,
}

impl Pause {
    fn follow<T>(&mut self, outcome: &Result<T, Refusal>) {
        self.length =
            if outcome.is_ok() { Duration::ZERO } else { (2 * self.length).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
        self.until = outcome.is_err().then(|| Instant::now() + self.length);
    }

    fn is_over(&mut self, now: Instant) -> bool {
        self.until.take_if(|until| *until <= now);
        self.until.is_none()
    }
}

pub(super) async fn drive(topic: Arc<Topic>, directory: Weak<Directory>) {
    let desk = &topic.desk;
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut last_served = Instant::now();
    loop {
        let (has_more, wake_at) = {
            let drawers = &mut **desk.drawers.lock();
            if drawers.is_over {
                return;
            }
            let now = Now::read();
            drawers.stir_due(desk, now.instant);
            if !drawers.agenda.stirred.is_empty() {
                last_served = now.instant;
            } else if now.instant >= last_served + SHELF_LIFE {
                drawers.shelf = Shelf::default();
            }
            for errand in drawers.serve(now) {
                tokio::spawn(run_errand(topic.clone(), directory.clone(), errand));
            }
            if let Some(from) = drawers.begin_reading(now.instant) {
                tokio::spawn(read(topic.clone(), from, drawers.tenure));
            }
            if let Some((report, saved)) = drawers.begin_saving(&topic, now.instant) {
                tokio::spawn(save(topic.clone(), report, saved));
            }
            let times = [
                drawers.agenda.timers.first().map(|&(time, _)| time),
                drawers.reading.pause.until,
                drawers.saving.pause.until,
                drawers.saving.gathers_until.filter(|_| !drawers.agenda.dirty.is_empty()),
                (!drawers.shelf.is_empty()).then(|| last_served + SHELF_LIFE),
            ];
            (drawers.has_more(), times.into_iter().flatten().min().map(tokio::time::Instant::from_std))
        };
        if has_more {
            tokio::task::yield_now().await;
            continue;
        }
        // A timer that is early does no harm, and setting one costs more than a turn.
        if let Some(time) = wake_at.filter(|&time| timer.is_elapsed() || time < timer.deadline()) {
            timer.as_mut().reset(time);
        }
        tokio::select! {
            biased;
            () = desk.bell.notified() => {}
            () = &mut timer, if wake_at.is_some() => {}
        }
    }
}

impl Drawers {
    fn has_more(&self) -> bool {
        !self.agenda.stirred.is_empty() || (self.errands < ERRANDS_AT_ONCE && !self.agenda.awaiting_errands.is_empty())
    }

    fn stir_due(&mut self, desk: &Desk, now: Instant) {
        let knocks = std::mem::take(&mut *desk.knocks.lock());
        knocks.into_iter().for_each(|durable| _ = self.change(durable, |_| ()));
        for _ in self.errands..ERRANDS_AT_ONCE {
            if let Some(drawer) = self.agenda.awaiting_errands.pop_front().and_then(|it| self.queues.get_mut(&it)) {
                drawer.awaits_errand = false;
                self.agenda.stir(drawer);
            }
        }
        while let Some(&(time, durable)) = self.agenda.timers.first().filter(|(time, _)| *time <= now) {
            self.agenda.timers.remove(&(time, durable));
            if let Some(drawer) = self.queues.get_mut(&durable) {
                drawer.timer = None;
                self.agenda.stir(drawer);
            }
        }
    }

    fn serve(&mut self, now: Now) -> Vec<Errand> {
        let Self { queues, agenda, shelf, .. } = self;
        let mut turn = Turn::new(now, shelf, TURN, ERRANDS_AT_ONCE - self.errands);
        while turn.budget > 0
            && let Some(durable) = agenda.stirred.pop_front()
        {
            let Some(drawer) = queues.get_mut(&durable) else { continue };
            drawer.is_stirred = false;
            let wait = drawer.queue.serve(&mut turn);
            if drawer.wants != wait.position {
                drawer.wants.into_iter().for_each(|position| _ = agenda.wants.remove(&(position, durable)));
                agenda.wants.extend(wait.position.map(|position| (position, durable)));
                drawer.wants = wait.position;
            }
            if let Some(time) = wait.until.filter(|&time| drawer.timer.is_none_or(|timer| time < timer)) {
                drawer.timer.replace(time).into_iter().for_each(|later| _ = agenda.timers.remove(&(later, durable)));
                agenda.timers.insert((time, durable));
            }
            if wait.room_for_errand && !std::mem::replace(&mut drawer.awaits_errand, true) {
                agenda.awaiting_errands.push_back(durable);
            }
            match turn.budget.checked_sub(1) {
                Some(left) => turn.budget = left,
                None => agenda.stir(drawer),
            }
            agenda.note_unsaved(drawer);
        }
        turn.send();
        let errands = turn.errands;
        self.errands += errands.len();
        if self.agenda.stirred.is_empty() {
            self.shelf.tidy();
        }
        errands
    }

    fn begin_reading(&mut self, now: Instant) -> Option<u64> {
        let Self { reading, agenda, shelf, .. } = self;
        if !reading.pause.is_over(now) || reading.is_under_way {
            return None;
        }
        let ahead = agenda.wants.range((reading.swept_to, 0)..).next().filter(|_| reading.is_sweeping);
        let &(from, _) = ahead.or(agenda.wants.first())?;
        shelf.make_room();
        reading.is_under_way = true;
        Some(from)
    }

    fn finish_reading(&mut self, from: u64, found: Result<Found, Refusal>) {
        self.reading.is_under_way = false;
        self.reading.pause.follow(&found);
        let (covered, lost) = match found {
            Ok(Found::Stretches(stretches, covered)) => {
                stretches.into_iter().for_each(|stretch| self.shelf.put(stretch));
                (covered, None)
            }
            Ok(Found::Nothing(range, cause)) => (range, Some(cause)),
            Err(_) => (from..from + 1, None),
        };
        if self.reading.is_sweeping {
            self.reading.swept_to = covered.end;
        }
        self.reading.is_sweeping ^= true;
        let served = self.agenda.wants.extract_if((covered.start, 0)..(covered.end, 0), |_| true);
        for (_, durable) in served.collect::<Vec<_>>() {
            let Some(drawer) = self.queues.get_mut(&durable) else { continue };
            drawer.wants = None;
            lost.into_iter().for_each(|cause| drawer.queue.lose(covered.clone(), cause));
            self.agenda.stir(drawer);
        }
    }

    fn begin_saving(&mut self, topic: &Topic, now: Instant) -> Option<(Report, Saved)> {
        let Self { saving, agenda, queues, .. } = self;
        let survey = topic.desk.survey_asked.load(Relaxed);
        let is_asked = saving.surveyed < survey || !saving.waiting.is_empty();
        saving.gathers_until.take_if(|until| *until <= now);
        let has_gathered = saving.gathers_until.is_none() || agenda.awaits_saving;
        let has_news = saving.is_due || (has_gathered && !agenda.dirty.is_empty());
        if !((saving.pause.is_over(now) && has_news) || is_asked) || saving.under_way.is_some() || !self.is_opened {
            return None;
        }
        if std::mem::replace(&mut saving.surveyed, survey) < survey {
            let first_kept = topic.first_readable();
            saving.holds = Holds::default();
            hold_for_unknown(&self.recovered, &mut saving.holds);
            for drawer in queues.values_mut() {
                if drawer.queue.trimmed(first_kept) {
                    agenda.stir(drawer);
                }
                drawer.queue.advance();
                drawer.queue.hold(&mut saving.holds);
                agenda.note_unsaved(drawer);
            }
        }
        let (mut steps, forgotten) = (Steps::default(), std::mem::take(&mut saving.forgotten));
        forgotten.iter().for_each(|&durable| steps.extend(durable, [Step::Forget]));
        let durables = std::mem::take(&mut agenda.dirty);
        agenda.awaits_saving = false;
        for durable in &durables {
            if let Some(drawer) = queues.get_mut(durable) {
                drawer.is_dirty = false;
                drawer.queue.save_into(&mut steps);
            }
        }
        (saving.is_due, saving.under_way) = (false, Some(std::mem::take(&mut saving.waiting)));
        let report =
            Report { steps: steps.into_bytes().into(), holds: saving.holds.clone(), survey, tenure: self.tenure? };
        Some((report, Saved { durables, forgotten }))
    }

    fn finish_saving(&mut self, saved: Saved, outcome: &Result<(), Refusal>) {
        self.saving.pause.follow(outcome);
        self.saving.gathers_until = Some(Instant::now() + GATHERING);
        self.saving.under_way.take().into_iter().flatten().for_each(|answer| _ = answer.send(outcome.clone()));
        if outcome.is_err() {
            self.saving
                .forgotten
                .extend(saved.forgotten.into_iter().filter(|durable| !self.queues.contains_key(durable)));
        }
        for durable in saved.durables {
            let Some(drawer) = self.queues.get_mut(&durable) else { continue };
            if outcome.is_err() {
                drawer.queue.save_whole();
                self.agenda.note_unsaved(drawer);
            }
            if drawer.queue.saved() {
                self.agenda.stir(drawer);
            }
        }
    }
}

/// Whose steps a report holds.
struct Saved {
    durables: Vec<u64>,
    forgotten: Vec<u64>,
}

async fn save(topic: Arc<Topic>, report: Report, saved: Saved) {
    let (tenure, outcome) = (Some(report.tenure), topic.record(report).await);
    topic.desk.with(|drawers| (drawers.tenure == tenure).then(|| drawers.finish_saving(saved, &outcome)));
}

enum Found {
    /// With the positions that they hold.
    Stretches(Vec<Stretch>, Range<u64>),
    Nothing(Range<u64>, GapCause),
}

async fn read(topic: Arc<Topic>, from: u64, tenure: Option<u64>) {
    let found = find(&topic, from).await;
    if let Some(refusal) = found.as_ref().err().filter(|_| !topic.desk.is_closed()) {
        tracing::error!(topic = ?topic.name, position = from, %refusal, "a durable's messages cannot be read");
    }
    topic.desk.with(|drawers| (drawers.tenure == tenure).then(|| drawers.finish_reading(from, found)));
}

async fn find(topic: &Arc<Topic>, from: u64) -> Result<Found, Refusal> {
    let (reader, end) = (topic.reader()?, topic.extent().next_position);
    let sort = move |read| match read {
        Read::Entries(entries) => {
            let committed = &entries[..entries.partition_point(|entry| entry.first_position < end)];
            let last =
                committed.last().ok_or_else(|| storage_failure("the log ends before its last committed message"))?;
            let buffer_size = entries.iter().map(Entry::encoded_length).sum();
            let stretches = committed.iter().map(|entry| Stretch::of_entry(entry, buffer_size));
            Ok(Found::Stretches(stretches.collect(), committed[0].first_position.min(from)..last.next_position()))
        }
        Read::Trimmed { first } => Ok(Found::Nothing(from..first.max(from + 1), GapCause::Retention)),
        Read::Damaged { resume_at } => Ok(Found::Nothing(from..resume_at.max(from + 1), GapCause::Damage)),
    };
    let workers = &topic.resources.workers;
    match workers.run(move || sort(reader.read(from, READ_BYTES).map_err(storage_failure)?)).await? {
        Found::Nothing(trimmed, GapCause::Retention) => sort(topic.read_archive(trimmed, READ_BYTES).await?),
        found => Ok(found),
    }
}

async fn run_errand(topic: Arc<Topic>, directory: Weak<Directory>, errand: Errand) {
    let finish = |scan: u64, apply: &mut dyn FnMut(&mut Queue)| {
        topic.desk.with(|drawers| {
            drawers.errands = drawers.errands.saturating_sub(1);
            drawers.change(*drawers.scans.get(&scan)?, apply)
        });
    };
    match errand {
        Errand::ReadKeys { scan, reader, records } => {
            let (resources, mut content) = (topic.resources.clone(), Content::default());
            let read = move || {
                let mut key = |record| reader.read(&Record::read(record).ok()?, &mut content, &resources.limits);
                records.iter().map(|(position, record)| (*position, key(record))).collect::<Vec<_>>()
            };
            let keys = topic.resources.workers.run(read).await;
            finish(scan, &mut |queue| queue.keys_read(&keys));
        }
        Errand::Bury { scan, durable, grasp, letters, has_failed } => {
            let outcome = async {
                let producer = getrandom::u64().map_err(storage_failure)?;
                let grave = Grave::of(&durable, topic.resources.guard.as_ref());
                let transaction = dead_letter::removal(&durable, grasp, &letters, producer, &grave);
                let (directory, replicas) = (directory.upgrade().ok_or_else(stopping)?, topic.placement().replicas);
                if replicas > 1 {
                    directory.topic_with_replicas(topic_of(&grave.path), replicas).await?;
                }
                directory.commit_own(transaction).await
            };
            let positions: Vec<u64> = letters.iter().map(|letter| letter.position).collect();
            let outcome = outcome.await;
            if let (Err(refusal), false) = (&outcome, has_failed) {
                tracing::warn!(durable = ?durable.name, %refusal, "dead letters stay in their durable for now");
            }
            finish(scan, &mut |queue| queue.buried(outcome.is_ok().then_some(&positions[..]), Now::read()));
        }
    }
}
