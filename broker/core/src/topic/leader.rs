//! The task that owns a topic's log and head, and connects them to the commands that arrive.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidings_wire::admin::WhenFull;
use tidings_wire::units::show_size;
use tidings_wire::{Code, EntryKind, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::gate::{Gate, Phase};
use super::head::Head;
use super::scribe::{Answer, Report, Scribe};
use super::{Attach, Proposal, Topic};
use crate::lane::Reader;
use crate::log::{Commit, Holds, Retention};
use crate::session::is_quick_to_read;
use crate::state::Memory;
use crate::subscription::Subscription;
use crate::workers::blocking;

/// How many commands are taken between two looks at the log.
const COMMANDS_AT_ONCE: usize = 256;

/// A pass that is expected to take longer leaves the async thread.
const LONGEST_INLINE_PASS: Duration = Duration::from_millis(2);

/// How often subscribers are told how far they have been scanned.
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(super) enum Command {
    Publish(Box<Proposal>),
    Carry(Vec<Proposal>),
    Record(Report, Answer),
    Locate(String, oneshot::Sender<Option<u64>>),
    Attach(Attach),
    Detach(u64),
    Retain(Retention, Memory),
    Stop,
}

pub(super) struct Joining {
    pub(super) readers: Vec<Reader>,
    pub(super) answer: oneshot::Sender<Vec<u64>>,
}

pub(super) struct Leader {
    topic: Arc<Topic>,
    scribe: Scribe,
    retention: Retention,
    gate: Gate,
    /// Whether any durable covers the topic, and the last survey that they answered.
    has_holds: bool,
    surveyed: u64,
    commands: mpsc::Receiver<Command>,
    joining: mpsc::Receiver<Joining>,
    /// What a message cost in the last pass.
    time_per_message: Duration,
    is_stopping: bool,
}

impl Leader {
    pub(super) fn new(
        topic: Arc<Topic>,
        scribe: Scribe,
        retention: Retention,
        commands: mpsc::Receiver<Command>,
        joining: mpsc::Receiver<Joining>,
    ) -> Self {
        Self {
            topic,
            scribe,
            retention,
            gate: Gate::default(),
            has_holds: false,
            surveyed: 0,
            commands,
            joining,
            time_per_message: Duration::MAX,
            is_stopping: false,
        }
    }

    pub(super) fn topic(&self) -> &Arc<Topic> {
        &self.topic
    }

    pub(super) fn hold(&mut self, holds: Holds) {
        self.has_holds = !holds.is_empty();
        self.scribe.log.hold(holds);
    }

    pub(super) async fn run(mut self, waiting: Vec<Arc<Subscription>>) {
        let mut head = Box::new(Head::new(self.topic.clone()));
        if !waiting.is_empty() {
            head = off_thread(head, |head| waiting.into_iter().for_each(|it| head.welcome(it))).await;
        }
        let mut commands = Vec::new();
        let mut tick = pin!(tokio::time::sleep(self.idle_tick()));
        let (mut is_reporting, mut tidied) = (false, Instant::now());

        while !(self.is_stopping && self.scribe.log.is_idle()) {
            let mut is_at_rest = false;
            tokio::select! {
                biased;
                () = &mut tick => {
                    if tidied.elapsed() >= self.idle_tick() {
                        (tidied, is_at_rest) = (Instant::now(), true);
                        self.topic.desk.ask_survey();
                    }
                    self.scribe.log.retain(self.retention);
                    head.report_progress();
                    is_reporting = false;
                    tick.as_mut().reset(Instant::now() + self.idle_tick());
                }
                Some(Joining { readers, answer }) = self.joining.recv() => {
                    // If nobody waits for the answer, the runtime is shutting down.
                    let _ = answer.send(head.join(readers));
                }
                commit = poll_fn(|cx| self.scribe.log.poll_commit(cx)) => head = self.apply(head, commit).await,
                _ = self.commands.recv_many(&mut commands, COMMANDS_AT_ONCE), if !self.is_stopping => {
                    let retained = self.retention.keep;
                    commands.drain(..).for_each(|command| self.obey(&mut head, command));
                    if retained != self.retention.keep {
                        tick.as_mut().reset(Instant::now());
                    }
                }
            }
            if self.scribe.is_checkpoint_due(is_at_rest || self.is_stopping) {
                Box::pin(self.scribe.checkpoint()).await;
            }
            while self.move_gate(&mut head) {}
            if !is_reporting && head.owes_reports() {
                is_reporting = true;
                let due = tick.deadline().min(Instant::now() + REPORT_EVERY);
                tick.as_mut().reset(due);
            }
        }

        let Self { topic, scribe, gate, mut commands, .. } = self;
        // Refuses whatever still waits, while the clients can be told.
        drop(gate);
        commands.close();
        while commands.recv().await.is_some() {}
        blocking(move || {
            drop(scribe);
            head.dismiss();
            topic.mark_stopped();
        })
        .await;
    }

    /// Messages outlive the topic's age limit by at most this.
    fn idle_tick(&self) -> Duration {
        (self.retention.keep / 10).clamp(Duration::from_millis(100), Duration::from_secs(60))
    }

    fn obey(&mut self, head: &mut Head, command: Command) {
        match command {
            Command::Publish(proposal) if !self.gate.is_open() || self.may_be_full() => self.gate.hold(*proposal),
            Command::Publish(proposal) => self.admit(head, *proposal, None),
            Command::Carry(parts) => parts.into_iter().for_each(|part| self.scribe.propose(head, part, None)),
            Command::Record(Report { steps, holds, survey }, answer) => {
                // In this order, so that no trim comes before the acknowledgements that allow it.
                self.scribe.record(steps, answer);
                self.hold(holds);
                if std::mem::replace(&mut self.surveyed, survey) != survey {
                    self.scribe.log.retain(self.retention);
                } else if self.may_be_full() {
                    // These acknowledgements may be what the trim was waiting for.
                    self.topic.desk.ask_survey();
                }
            }
            Command::Locate(id, answer) => drop(answer.send(self.scribe.state.position_of(&id))),
            Command::Attach(attach) => head.attach(attach),
            Command::Detach(subscription) => head.detach(subscription),
            Command::Retain(retention, memory) => {
                (self.retention, self.scribe.state.memory) = (retention, memory);
                self.scribe.log.retain(retention);
                self.topic.desk.ask_survey();
            }
            Command::Stop => self.is_stopping = true,
        }
    }

    fn admit(&mut self, head: &mut Head, proposal: Proposal, obstacle: Option<&Refusal>) {
        let over_budget = self.topic.resources.budget(self.topic.storage).check(proposal.records.len()).err();
        self.scribe.propose(head, proposal, obstacle.or(over_budget.as_ref()));
    }

    fn may_be_full(&self) -> bool {
        self.has_holds
            && self.retention.when_full == WhenFull::Refuse
            && self.scribe.log.proposed().bytes > self.retention.max_size
    }

    /// Takes the gate one phase on, and says whether it could.
    fn move_gate(&mut self, head: &mut Head) -> bool {
        self.gate.phase = match self.gate.phase {
            Phase::Draining if head.is_settled() => Phase::Surveying(self.topic.desk.ask_survey()),
            Phase::Surveying(survey) if self.surveyed >= survey => {
                self.scribe.log.retain(self.retention);
                Phase::Trimming
            }
            Phase::Trimming if !self.scribe.log.is_trimming() => {
                let obstacle =
                    self.scribe.log.held_by().filter(|_| self.may_be_full()).map(|durable| self.full(durable));
                // At least one goes, in case the size is passed by something that no trim removes.
                while let Some(proposal) = self.gate.waiting.pop_front() {
                    self.admit(head, proposal, obstacle.as_ref());
                    if obstacle.is_none() && self.may_be_full() {
                        break;
                    }
                }
                if self.gate.waiting.is_empty() { Phase::Open } else { Phase::Draining }
            }
            _ => return false,
        };
        true
    }

    fn full(&self, durable: &str) -> Refusal {
        let (topic, size) = (&self.topic.name, show_size(self.retention.max_size));
        let cause = format_args!(
            "the topic `{topic}` is full: its {size} are the backlog of the durable `{durable}`; let that consume, \
             give it a --max-lag that its backlog has passed, or give the topic a larger --max-size or --when-full drop"
        );
        Refusal::new(Code::Full, cause)
    }

    async fn apply(&mut self, mut head: Box<Head>, commit: Commit) -> Box<Head> {
        self.topic.publish_extent(self.scribe.log.extent());
        let mut entries = match commit {
            Ok(entries) => entries,
            Err(refusal) => {
                tracing::error!(topic = ?self.topic.name, cause = %refusal, "a write failed");
                head.fail(&refusal);
                self.scribe.fail(&refusal);
                return head;
            }
        };
        self.scribe.commit(&head, &entries);
        entries.retain(|entry| entry.kind == EntryKind::MESSAGES || head.expects(entry));
        if entries.is_empty() {
            return head;
        }
        let messages = entries.iter().map(|entry| entry.count).sum::<u32>().max(1);
        head.confirm(&entries);

        let is_heavy = head.reads_bodies() && !entries.iter().all(|entry| is_quick_to_read(entry.records().rest()));
        let is_long = self.time_per_message.saturating_mul(messages) > LONGEST_INLINE_PASS;
        let pass = move |mut head: Box<Head>| {
            let began = std::time::Instant::now();
            head.deliver(&entries);
            (head, began.elapsed() / messages)
        };
        (head, self.time_per_message) = match (is_heavy, is_long) {
            // It may inflate bodies, and all topics together may do only so much of that at once.
            (true, _) => self.topic.resources.workers.run(move || pass(head)).await,
            (_, true) => blocking(move || pass(head)).await,
            _ => pass(head),
        };
        head
    }
}

async fn off_thread(mut head: Box<Head>, work: impl FnOnce(&mut Head) + Send + 'static) -> Box<Head> {
    blocking(move || {
        work(&mut head);
        head
    })
    .await
}
