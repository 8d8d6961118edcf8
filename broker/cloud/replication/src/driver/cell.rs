//! A group's mailbox, and the few blocking threads on which groups take turns.

use std::collections::{BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_wire::admin::BrokerId;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::peers::Peers;
use super::replica::Inbox;
use crate::{Group, Holding, News, Output, Plan, Status};

/// Once this many bytes of packets wait for a group, more are dropped. Their senders send them again.
const MOST_WAITING: usize = 64 << 20;
/// After this many pieces of work, which is to send and then to store, a group reads its mail and lets others have the thread.
const LONGEST_TURN: usize = 2;

type Surveyor = mpsc::Sender<(BrokerId, Option<Holding>)>;
type Job = Box<dyn FnOnce(&mut Group, Duration) + Send>;

pub(super) enum Command {
    Start(Box<Group>, Arc<Inbox>),
    /// Ends the group if it is still the one that reports there.
    Abandon(Arc<Inbox>),
    /// Ends the group, and then does something.
    End(Box<dyn FnOnce() + Send>),
    Packet(BrokerId, Bytes),
    Plan(Plan),
    Reachable(Arc<BTreeSet<BrokerId>>),
    Survey(Surveyor),
    /// Is dropped unless the owner has seen the last [`News::Opened`] or [`News::Closed`], which the number counts.
    Owner(Arc<Inbox>, u64, Job),
}

pub(super) struct Pool {
    pub(super) runtime: Handle,
    pub(super) peers: Peers,
    began: Instant,
    most_threads: usize,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    waiting: VecDeque<Arc<Cell>>,
    threads: usize,
}

impl Pool {
    pub(super) fn new(peers: Peers, threads: usize) -> Arc<Self> {
        let (runtime, began) = (Handle::current(), Instant::now());
        Arc::new(Self { runtime, peers, began, most_threads: threads.max(1), turns: Mutex::default() })
    }

    fn enqueue(self: &Arc<Self>, cell: Arc<Cell>) {
        let mut turns = self.turns.lock();
        turns.waiting.push_back(cell);
        if turns.threads < self.most_threads {
            turns.threads += 1;
            drop(turns);
            let pool = self.clone();
            self.runtime.spawn_blocking(move || pool.serve());
        }
    }

    fn serve(&self) {
        let mut unfinished = None;
        loop {
            let mut turns = self.turns.lock();
            turns.waiting.extend(unfinished);
            let Some(cell) = turns.waiting.pop_front() else { return turns.threads -= 1 };
            drop(turns);
            unfinished = cell.take_turn().then_some(cell);
        }
    }
}

pub(super) struct Cell {
    pool: Arc<Pool>,
    mail: Mutex<Mail>,
    /// Locked only by the thread whose turn it is.
    running: Mutex<Option<Running>>,
    pub(super) status: watch::Sender<Status>,
}

#[derive(Default)]
struct Mail {
    commands: Vec<Command>,
    bytes: usize,
    /// Something has happened since the last turn began.
    is_stirred: bool,
    /// It has a turn, or waits for one.
    is_scheduled: bool,
    alarm: Option<Duration>,
}

struct Running {
    group: Box<Group>,
    inbox: Arc<Inbox>,
    surveyors: Vec<Surveyor>,
}

impl Cell {
    pub(super) fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, mail: Mutex::default(), running: Mutex::new(None), status: watch::Sender::default() })
    }

    pub(super) fn post(self: &Arc<Self>, command: Command) {
        let mut mail = self.mail.lock();
        if let Command::Packet(_, packet) = &command {
            if mail.bytes >= MOST_WAITING {
                return;
            }
            mail.bytes += packet.len();
        }
        mail.commands.push(command);
        drop(mail);
        self.stir();
    }

    /// Gives the group a turn.
    pub(super) fn stir(self: &Arc<Self>) {
        let mut mail = self.mail.lock();
        mail.is_stirred = true;
        if !std::mem::replace(&mut mail.is_scheduled, true) {
            drop(mail);
            self.pool.enqueue(self.clone());
        }
    }

    /// Says whether it needs another.
    fn take_turn(self: &Arc<Self>) -> bool {
        let mut mail = self.mail.lock();
        let commands = std::mem::take(&mut mail.commands);
        (mail.bytes, mail.is_stirred) = (0, false);
        drop(mail);
        let mut running = self.running.lock();
        for command in commands {
            self.survive(&mut running, |running| self.obey(running, command));
        }
        let work = |running: &mut Option<Running>| running.as_mut().is_some_and(|running| self.work(running));
        // After a panic, one more piece of work tells the others.
        let has_more = self.survive(&mut running, work).or_else(|| self.survive(&mut running, work)).unwrap_or(false);
        let deadline = running.as_ref().and_then(|running| running.group.deadline());
        drop(running);
        let mut mail = self.mail.lock();
        if let Some(deadline) = deadline.filter(|&deadline| mail.alarm.is_none_or(|alarm| deadline < alarm)) {
            mail.alarm = Some(deadline);
            self.set_alarm(deadline);
        }
        mail.is_scheduled = has_more || mail.is_stirred;
        mail.is_scheduled
    }

    fn survive<T>(&self, running: &mut Option<Running>, step: impl FnOnce(&mut Option<Running>) -> T) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| step(running))).ok();
        if let Some(running) = running.as_mut().filter(|_| outcome.is_none()) {
            tracing::error!("a replica restarts after a fault in this program; please report it");
            running.group.collapse(self.pool.began.elapsed());
        }
        outcome
    }

    fn set_alarm(self: &Arc<Self>, deadline: Duration) {
        let (cell, at) = (Arc::downgrade(self), self.pool.began + deadline);
        self.pool.runtime.spawn(async move {
            tokio::time::sleep_until(at.into()).await;
            if let Some(cell) = cell.upgrade()
                && cell.mail.lock().alarm.take_if(|alarm| *alarm == deadline).is_some()
            {
                cell.stir();
            }
        });
    }

    fn end(&self, running: &mut Option<Running>) {
        if let Some(Running { group, inbox, .. }) = running.take() {
            drop(group);
            inbox.end();
            self.status.send_replace(Status::default());
        }
    }

    fn obey(self: &Arc<Self>, running: &mut Option<Running>, command: Command) {
        let now = self.pool.began.elapsed();
        match (command, running.as_mut()) {
            (Command::Start(mut group, inbox), _) => {
                self.end(running);
                let cell = Arc::downgrade(self);
                group.on_damage(Arc::new(move || cell.upgrade().iter().for_each(Self::stir)));
                *running = Some(Running { group, inbox, surveyors: Vec::new() });
            }
            (Command::End(then), _) => {
                self.end(running);
                then();
            }
            (Command::Abandon(inbox), Some(current)) if Arc::ptr_eq(&inbox, &current.inbox) => self.end(running),
            (Command::Packet(from, packet), Some(current)) => current.group.receive(now, from, packet),
            (Command::Plan(plan), Some(current)) => current.group.set_plan(now, plan),
            (Command::Reachable(brokers), Some(current)) => current.group.set_reachable(now, brokers),
            (Command::Survey(surveyor), Some(current)) => {
                current.surveyors.retain(|other| !other.is_closed() && !other.same_channel(&surveyor));
                current.surveyors.push(surveyor);
                current.group.survey();
            }
            (Command::Owner(inbox, opening, job), Some(current)) if Arc::ptr_eq(&inbox, &current.inbox) => {
                self.pass_on(current);
                if inbox.openings() == opening {
                    job(&mut current.group, now);
                }
            }
            _ => {}
        }
    }

    fn work(&self, running: &mut Running) -> bool {
        let has_more = (0..LONGEST_TURN).all(|_| {
            running.group.hold_reports(running.inbox.is_full());
            let has_more = running.group.work(self.pool.began.elapsed());
            self.pass_on(running);
            has_more
        });
        self.publish(running);
        has_more
    }

    fn publish(&self, running: &Running) {
        running.inbox.set_copies(running.group.copies());
        let status = running.group.status();
        self.status.send_if_modified(|known| std::mem::replace(known, status) != *known);
    }

    fn pass_on(&self, running: &mut Running) {
        while let Some(output) = running.group.poll_output() {
            match output {
                Output::Send { to, is_urgent, packet } => {
                    self.pool.peers.send(&self.pool.runtime, to, is_urgent, packet)
                }
                Output::News(news) => {
                    if matches!(news, News::Leading(_)) {
                        self.publish(running);
                    }
                    running.inbox.push(news);
                }
                Output::Surveyed(broker, holding) => {
                    // One that is full asks again.
                    running.surveyors.iter().for_each(|surveyor| _ = surveyor.try_send((broker, holding)));
                }
            }
        }
    }
}
