//! The queues of all the durables that cover one topic, under one lock that is never held across a wait.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use tidings_filter::Filter;
use tidings_wire::admin::State;
use tidings_wire::{Acknowledgement, Input, Notice, Record, Refusal};
use tokio::sync::{Notify, oneshot};

use super::driver::{self, Reading, Saving};
use super::queue::{Now, Queue, Tally};
use super::scan::Scan;
use super::shelf::Shelf;
use super::{Consumer, Durable};
use crate::client::Client;
use crate::directory::Directory;
use crate::log::Holds;
use crate::state::{Progress, Step, Steps};
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{Delivery, Event};

/// Of a backlog, to one who browses it.
const MOST_RUNS_SHOWN: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Desk {
    pub(super) drawers: Mutex<Box<Drawers>>,
    /// Durables to be served, named by those who cannot take the lock, such as another desk.
    pub(super) knocks: Mutex<HashSet<u64>>,
    /// Wakes the driver.
    pub(super) bell: Notify,
    pub(super) survey_asked: AtomicU64,
    is_driven: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct Drawers {
    /// The topic's, while this broker leads it. At other times the desk is empty.
    pub(super) tenure: Option<u64>,
    /// By the id of the durable.
    pub(super) queues: HashMap<u64, Box<Drawer>>,
    /// What the log says of durables that have no queue yet, since this broker has yet to hear of them.
    pub(super) recovered: HashMap<u64, Progress>,
    /// The durable of each scan, by its key.
    pub(super) scans: HashMap<u64, u64>,
    last_scan: u64,
    /// Whose subscriptions the scans are.
    client: Option<Arc<Client>>,
    pub(super) agenda: Agenda,
    pub(super) shelf: Shelf,
    pub(super) reading: Reading,
    pub(super) saving: Saving,
    pub(super) errands: usize,
    /// Every durable that the topic started with has its queue. A report before that would let their backlogs go.
    pub(super) is_opened: bool,
    /// The driver has no more to do.
    pub(super) is_over: bool,
}

pub(super) struct Drawer {
    pub(super) queue: Queue,
    /// Where it stands on the agenda.
    pub(super) is_stirred: bool,
    pub(super) is_dirty: bool,
    pub(super) awaits_errand: bool,
    pub(super) wants: Option<u64>,
    pub(super) timer: Option<Instant>,
}

/// Which queues need what. Each is named by its durable's id.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) stirred: VecDeque<u64>,
    pub(super) dirty: Vec<u64>,
    /// One of those delivers nothing until it is saved.
    pub(super) awaits_saving: bool,
    /// In line for one of the few errands that run at once.
    pub(super) awaiting_errands: VecDeque<u64>,
    /// By the position that each needs on the shelf.
    pub(super) wants: BTreeSet<(u64, u64)>,
    pub(super) timers: BTreeSet<(Instant, u64)>,
}

impl Agenda {
    /// The queue gets a turn, after which what it has done is saved.
    pub(super) fn stir(&mut self, drawer: &mut Drawer) {
        if !std::mem::replace(&mut drawer.is_stirred, true) {
            self.stirred.push_back(drawer.queue.durable.id());
        }
        self.note_unsaved(drawer);
    }

    pub(super) fn note_unsaved(&mut self, drawer: &mut Drawer) {
        self.awaits_saving |= drawer.queue.awaits_saving();
        if drawer.queue.has_unsaved() && !std::mem::replace(&mut drawer.is_dirty, true) {
            self.dirty.push(drawer.queue.durable.id());
        }
    }
}

impl Drawers {
    /// Changes a durable's queue, if it has one here, and gives that a turn.
    pub(super) fn change<T>(&mut self, durable: u64, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let drawer = self.queues.get_mut(&durable)?;
        let outcome = change(&mut drawer.queue);
        self.agenda.stir(drawer);
        Some(outcome)
    }

    fn start_scan(&mut self, topic: &Arc<Topic>, durable: u64, filter: Arc<Filter>, next: u64) -> Scan {
        self.last_scan += 1;
        self.scans.insert(self.last_scan, durable);
        let client = self.client.get_or_insert_with(|| Arc::new(Client::of_desk(topic)));
        Scan::start(topic, client, self.last_scan, filter, next)
    }

    fn put_in(&mut self, topic: &Arc<Topic>, durable: Arc<Durable>, progress: Option<Progress>) {
        let (id, filter) = (durable.id(), durable.filter.clone());
        let queue = Queue::new(durable, topic, progress, |next| self.start_scan(topic, id, filter, next), Now::read());
        queue.hold(&mut self.saving.holds);
        self.saving.is_due = true;
        let drawer =
            Drawer { queue, is_stirred: false, is_dirty: false, awaits_errand: false, wants: None, timer: None };
        self.agenda.stir(self.queues.entry(id).insert(Box::new(drawer)).into_mut());
    }

    /// Its consumers give back what they held. Returns those of them that want more.
    fn take_out(&mut self, durable: u64) -> Option<(Queue, Vec<Arc<Subscription>>)> {
        let Drawer { mut queue, wants, timer, .. } = *self.queues.remove(&durable)?;
        queue.scan_keys().for_each(|key| _ = self.scans.remove(&key));
        wants.into_iter().for_each(|position| _ = self.agenda.wants.remove(&(position, durable)));
        timer.into_iter().for_each(|time| _ = self.agenda.timers.remove(&(time, durable)));
        let consumers = queue.staying();
        queue.unseat_all(Now::read());
        Some((queue, consumers))
    }

    /// Begins the queue anew from this progress, which the log is then given whole.
    fn restart(&mut self, topic: &Arc<Topic>, durable: Arc<Durable>, progress: Progress) {
        let id = durable.id();
        self.put_in(topic, durable, Some(progress));
        self.change(id, Queue::save_whole);
    }

    fn seat(&mut self, topic: &Arc<Topic>, subscription: &Arc<Subscription>, consumer: &Arc<Consumer>) {
        let Some(floor) = self.queues.get(&consumer.durable).map(|drawer| drawer.queue.progress().floor()) else {
            return;
        };
        let scan = consumer.only.clone().map(|only| self.start_scan(topic, consumer.durable, only, floor));
        self.change(consumer.durable, |queue| queue.seat(subscription.clone(), consumer.clone(), scan));
    }

    fn found(&mut self, delivery: &Delivery) {
        let mut is_wanted_soon = false;
        for of_one_scan in delivery.picks.chunk_by(|a, b| a.key == b.key) {
            let scan = of_one_scan[0].key;
            let Some(&durable) = self.scans.get(&scan) else { continue };
            self.change(durable, |queue| {
                is_wanted_soon |= queue.is_keeping_up();
                for pick in of_one_scan {
                    if let Ok(record) = Record::read(pick.bytes(&delivery.records)) {
                        queue.found(scan, pick.position, delivery.stored_time, &record);
                    }
                }
            });
        }
        if is_wanted_soon {
            self.shelf.offer(delivery);
        }
    }
}

pub(super) fn hold_for_unknown(recovered: &HashMap<u64, Progress>, holds: &mut Holds) {
    recovered.values().for_each(|progress| holds.add(&"(new)".into(), progress.floor(), None));
}

/// What the directory does.
impl Desk {
    /// This broker leads, and this is what the log says of the durables.
    pub(crate) fn begin(&self, tenure: u64, recovered: HashMap<u64, Progress>) {
        self.with(|drawers| (drawers.tenure, drawers.recovered) = (Some(tenure), recovered));
    }

    /// It no longer does. Returns the consumers, and the steps that the log may lack.
    pub(crate) fn resign(&self) -> (Vec<Arc<Subscription>>, Bytes) {
        let mut drawers = self.with(|drawers| {
            let (last_scan, client, is_over) = (drawers.last_scan, drawers.client.clone(), drawers.is_over);
            std::mem::replace(drawers, Drawers { last_scan, client, is_over, ..Drawers::default() })
        });
        let (mut consumers, mut steps) = (Vec::new(), Steps::default());
        for Drawer { queue, .. } in drawers.queues.values_mut().map(|drawer| &mut **drawer) {
            consumers.extend(queue.unseat_all(Now::read()));
            if drawers.saving.under_way.is_some() {
                queue.save_whole();
            }
            queue.save_into(&mut steps);
        }
        (consumers, steps.into_bytes().into())
    }

    /// Gives the durable a queue or, if it has one, begins that anew under this definition with the same cursor.
    pub(crate) fn open(&self, topic: &Arc<Topic>, durable: Arc<Durable>, directory: &Weak<Directory>) {
        if self.drawers.lock().tenure.is_none() {
            return;
        }
        self.with(|drawers| match drawers.take_out(durable.id()) {
            Some((mut earlier, _)) => {
                earlier.advance();
                drawers.restart(topic, durable, earlier.progress().clone());
            }
            None => {
                let progress = drawers.recovered.remove(&durable.id());
                drawers.put_in(topic, durable, progress);
            }
        });
        if !self.is_driven.swap(true, Relaxed) {
            topic.resources.workers.runtime.spawn(driver::drive(topic.clone(), directory.clone()));
        }
    }

    /// Every durable up to this id that covers the topic has been opened. Returns what all of them need kept.
    pub(crate) fn opened_all(&self, known: u64) -> Holds {
        self.with(|drawers| {
            drawers.is_opened = drawers.tenure.is_some();
            drawers.saving.forgotten.extend(drawers.recovered.extract_if(|&id, _| id <= known).map(|(id, _)| id));
            hold_for_unknown(&drawers.recovered, &mut drawers.saving.holds);
            drawers.saving.holds.clone()
        })
    }

    /// This broker has heard of every durable up to this id, so any other up to there has been deleted.
    pub(crate) fn forget_deleted(&self, known: u64) {
        if !self.drawers.lock().recovered.is_empty() {
            self.opened_all(known);
        }
    }

    /// The durable has other settings, and the same filters and key.
    pub(crate) fn amend(&self, durable: &Arc<Durable>) {
        self.with(|drawers| {
            let mut holds = drawers.saving.holds.clone();
            drawers.change(durable.id(), |queue| {
                queue.durable = durable.clone();
                queue.hold(&mut holds);
            });
            (drawers.saving.holds, drawers.saving.is_due) = (holds, drawers.tenure.is_some());
        });
    }

    /// What it held back is let go at the next survey.
    pub(crate) fn remove(&self, durable: u64) {
        self.with(|drawers| {
            if drawers.take_out(durable).is_some() {
                drawers.saving.forgotten.push(durable);
                drawers.saving.is_due = true;
            }
        });
    }

    /// Makes `position` the first that the durable needs. Its consumers stay, and are told.
    pub(crate) fn seek(&self, topic: &Arc<Topic>, durable: u64, position: u64, epoch: u64) {
        self.with(|drawers| {
            let Some((earlier, consumers)) = drawers.take_out(durable) else { return };
            let mut progress = Progress { epoch, ..Progress::default() };
            progress.take(Step::Done(0..position));
            drawers.restart(topic, earlier.durable.clone(), progress);
            for subscription in &consumers {
                subscription.consumer().into_iter().for_each(|consumer| drawers.seat(topic, subscription, consumer));
            }
        });
        self.ask_survey();
    }

    /// Says whether the consumer's place is here, which it is only while this broker leads.
    pub(crate) fn seat(&self, topic: &Arc<Topic>, subscription: &Arc<Subscription>) -> bool {
        let Some(consumer) = subscription.consumer().filter(|_| !self.is_closed()) else { return true };
        self.with(|drawers| {
            let Some(tenure) = drawers.tenure.filter(|_| drawers.is_opened) else { return false };
            // Under the lock, which unseating takes after it has closed the subscription.
            if !subscription.is_closed() {
                subscription
                    .client
                    .consuming(|consuming| consuming.topics.insert(topic.log, (Arc::downgrade(topic), tenure)));
                drawers.seat(topic, subscription, consumer);
            }
            true
        })
    }

    /// `is_its_doing` unless the broker or an operator ended the subscription.
    pub(crate) fn unseat(&self, durable: u64, subscription: u64, is_its_doing: bool) {
        self.with(|drawers| {
            let scan = drawers.change(durable, |queue| queue.unseat(subscription, is_its_doing, Now::read()));
            scan.flatten().map(|scan| drawers.scans.remove(&scan))
        });
    }

    /// Sends the consumers away, and saves what the queues have done, unless the topic is deleted.
    pub(crate) async fn close(&self, topic: &Topic) {
        self.is_closed.store(true, Relaxed);
        let consumers: Vec<_> = self.with(|drawers| {
            let durables: Vec<_> = drawers.queues.keys().copied().collect();
            durables
                .into_iter()
                .filter_map(|id| drawers.change(id, |queue| queue.unseat_all(Now::read())))
                .flatten()
                .collect()
        });
        if topic.is_deleted() {
            consumers.iter().for_each(|consumer| consumer.uncover(topic));
        } else if topic.is_leading() {
            self.ask_survey();
            if let Some(Ok(Err(refusal))) = futures_util::future::OptionFuture::from(self.when_saved()).await {
                tracing::error!(topic = ?topic.name, %refusal, "the last acknowledgements were not saved");
            }
        }
        let over = Box::new(Drawers { is_over: true, ..Drawers::default() });
        let drawers = self.with(|drawers| std::mem::replace(drawers, *over));
        // Parked scans hold the topic.
        drawers.client.iter().for_each(|client| client.outbox.close(None));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Drawers) -> T) -> T {
        let outcome = change(&mut self.drawers.lock());
        self.bell.notify_one();
        outcome
    }
}

/// What consumers and transactions do.
impl Desk {
    pub(crate) fn judge(&self, subscription: u64, acknowledgement: &Acknowledgement<'_>) {
        let Acknowledgement { grasp, verdict, positions, .. } = acknowledgement;
        self.with(|drawers| {
            drawers.change(grasp.durable, |queue| {
                if queue.grasp() == *grasp {
                    queue.judge(subscription, *verdict, positions, Now::read());
                }
            })
        });
    }

    /// Whether the durable still needs the message.
    pub(crate) fn is_owed(&self, input: &Input) -> bool {
        let is_owed = |queue: &Queue| queue.grasp() == input.grasp && !queue.progress().done.contains(&input.position);
        self.look(input.grasp.durable, is_owed).unwrap_or(false)
    }

    pub(crate) fn consume(&self, input: &Input) {
        self.with(|drawers| {
            drawers.change(input.grasp.durable, |queue| {
                if queue.grasp() == input.grasp {
                    queue.acknowledge(input.position..input.position.saturating_add(1), Now::read());
                }
            })
        });
    }

    /// Answers once all that has happened so far is in the log. `None` if it is already.
    pub(crate) fn when_saved(&self) -> Option<oneshot::Receiver<Result<(), Refusal>>> {
        self.with(|drawers| {
            let Drawers { saving, agenda, tenure, .. } = drawers;
            let (answer, saved) = oneshot::channel();
            let is_surveying = saving.surveyed < self.survey_asked.load(Relaxed);
            match &mut saving.under_way {
                // The sender is dropped, which says that the topic has stopped, or is led elsewhere.
                _ if tenure.is_none() => {}
                _ if saving.is_due || is_surveying || !agenda.dirty.is_empty() => saving.waiting.push(answer),
                Some(waiting) => waiting.push(answer),
                None => return None,
            }
            Some(saved)
        })
    }

    /// Gives the durable's queue a turn. Takes no lock but its own.
    pub(crate) fn stir(&self, durable: u64) {
        self.knocks.lock().insert(durable);
        self.bell.notify_one();
    }

    /// Asks for every cursor to be brought up to date. The report that does so carries the number returned.
    pub(crate) fn ask_survey(&self) -> u64 {
        if !self.is_driven.load(Relaxed) {
            return 0;
        }
        let survey = self.survey_asked.fetch_add(1, Relaxed) + 1;
        self.bell.notify_one();
        survey
    }
}

/// What the lanes do.
impl Desk {
    pub(crate) fn take(&self, event: Event) {
        match event {
            Event::Delivery(delivery) => self.with(|drawers| drawers.found(&delivery)),
            Event::Notice(scan, notice @ (Notice::Gap { .. } | Notice::Unevaluated { .. } | Notice::Refused(_))) => {
                self.with(|drawers| {
                    drawers.change(*drawers.scans.get(&scan)?, |queue| queue.scan_noticed(scan, notice))
                });
            }
            _ => {}
        }
    }

    pub(crate) fn scan_moved(&self, scan: u64, next: u64, state: State) {
        let Drawers { scans, queues, agenda, .. } = &mut **self.drawers.lock();
        if let Some(drawer) = scans.get(&scan).and_then(|durable| queues.get_mut(durable))
            && drawer.queue.scan_moved(scan, next, state)
        {
            agenda.stir(drawer);
            self.bell.notify_one();
        }
    }
}

/// What is asked about it.
impl Desk {
    /// The topic's, while the desk is open.
    pub(crate) fn tenure(&self) -> Option<u64> {
        let drawers = self.drawers.lock();
        drawers.tenure.filter(|_| drawers.is_opened)
    }

    pub(crate) fn len(&self) -> usize {
        self.drawers.lock().queues.len()
    }

    pub(crate) fn tally(&self, topic: &Topic, durable: u64) -> Option<Tally> {
        let first_kept = topic.first_readable();
        self.with(|drawers| {
            drawers.change(durable, |queue| {
                queue.trimmed(first_kept);
                queue.tally()
            })
        })
    }

    pub(crate) fn has_served(&self, durable: u64, subscription: u64, end: u64) -> bool {
        self.look(durable, |queue| queue.has_served(subscription, end)).unwrap_or(false)
    }

    /// The first runs of the positions before `end` that the durable has not dealt with.
    pub(crate) fn waiting(&self, durable: u64, end: u64) -> Option<Vec<Range<u64>>> {
        self.look(durable, |queue| queue.progress().done.gaps(&(1..end)).take(MOST_RUNS_SHOWN).collect())
    }

    pub(crate) fn fate(&self, durable: u64, position: u64) -> Option<(&'static str, String)> {
        self.look(durable, |queue| queue.fate(position))
    }

    /// The filters of the users' durables, at most `most` of them.
    pub(crate) fn filters(&self, most: usize) -> Vec<Arc<Filter>> {
        let drawers = self.drawers.lock();
        let durables = drawers.queues.values().map(|drawer| &drawer.queue.durable);
        durables.filter(|durable| !durable.is_internal()).take(most).map(|durable| durable.filter.clone()).collect()
    }

    fn look<T>(&self, durable: u64, look: impl FnOnce(&Queue) -> T) -> Option<T> {
        self.drawers.lock().queues.get(&durable).map(|drawer| look(&drawer.queue))
    }
}
