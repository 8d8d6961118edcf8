//! Keeps a topic's log and its head on this broker, and connects them to the commands that arrive. While it leads it
//! proposes; while it follows it only delivers what is committed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{BrokerId, WhenFull};
use tidings_wire::units::show_size;
use tidings_wire::{Code, EntryKind, Refusal};
use tokio::time::Instant;

use super::gate::{Gate, Phase};
use super::head::Head;
use super::scribe::{Answer, Report, Scribe};
use super::standing::Role;
use super::steward::{COMMANDS_AT_ONCE, Command, Joining, Steward};
use super::transfers::Glimpse;
use super::{Proposal, Topic};
use crate::cloud::{News, Replica};
use crate::directory::Directory;
use crate::lane::Reader;
use crate::log::{Commit, Holds, Retention, Turn};
use crate::remote::{Errand, Marker};
use crate::session::is_quick_to_read;
use crate::workers::blocking;

/// A pass that is expected to take longer leaves the async thread.
const LONGEST_INLINE_PASS: Duration = Duration::from_millis(2);

/// How often subscribers are told how far they have been scanned.
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Custodian {
    topic: Arc<Topic>,
    scribe: Scribe,
    retention: Retention,
    gate: Gate,
    /// While it leads.
    tenure: Option<u64>,
    /// Why nothing can be committed, although it leads.
    stall: Option<Refusal>,
    /// What follows once its last proposals are committed.
    pending: Option<Pending>,
    /// What trims must spare, and the last survey that the durables answered.
    holds: Holds,
    surveyed: u64,
    /// What a message cost in the last pass.
    time_per_message: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pending {
    /// It is to lead. After a yield that was called off, the state must first have all that it proposed before.
    Lead,
    /// Another replica is to lead.
    Yield,
    /// The log was this broker's own, and is to be replicated.
    Release,
}

/// What remains when the log is no longer here.
pub(super) struct Departure {
    pub(super) replica: Option<Box<dyn Replica>>,
    pub(super) readers: Vec<Reader>,
}

impl Custodian {
    pub(super) fn new(topic: Arc<Topic>, scribe: Scribe, retention: Retention) -> Box<Self> {
        let (gate, tenure, stall, pending, holds, surveyed) = Default::default();
        let time_per_message = Duration::MAX;
        topic.publish_retained(scribe.state.retained.len(), scribe.state.retained.size());
        Box::new(Self { topic, scribe, retention, gate, tenure, stall, pending, holds, surveyed, time_per_message })
    }

    /// Opens the durables' desk, whose holds come before any trim.
    pub(super) fn lead(&mut self, directory: &Directory) {
        let holds =
            directory.lead(&self.topic, self.scribe.state.durables().clone(), || self.topic.set_role(Role::Leading));
        self.tenure = self.topic.tenure_as_leader();
        self.holds = holds.with_spans(self.scribe.state.transfers.spans());
        self.scribe.log.hold(self.holds.clone());
    }

    fn hold(&mut self, holds: Holds) {
        self.holds = holds.with_spans(self.holds.spans());
        self.scribe.log.hold(self.holds.clone());
    }

    /// Tells the budget and retention what has become of the transfers of large messages.
    fn note_transfers(&mut self) {
        let transfers = &mut self.scribe.state.transfers;
        self.topic.publish_reserved(transfers.reserved());
        if transfers.take_change() && self.tenure.is_some() {
            self.holds = std::mem::take(&mut self.holds).with_spans(transfers.spans());
            self.scribe.log.hold(self.holds.clone());
            self.scribe.log.retain(self.retention);
        }
    }

    fn note_retained(&self) {
        self.topic.publish_retained(self.scribe.state.retained.len(), self.scribe.state.retained.size());
    }

    pub(super) async fn run(mut self: Box<Self>, steward: &mut Steward, readers: Vec<Reader>) -> Departure {
        let mut head = Box::new(Head::new(self.topic.clone()));
        if !readers.is_empty() {
            head = off_thread(head, |head| readers.into_iter().for_each(|reader| head.place(Some(reader)))).await;
        }
        let mut commands = Vec::new();
        let mut tick = pin!(tokio::time::sleep(self.idle_tick()));
        let (mut is_reporting, mut is_log_ignored, mut tidied) = (false, false, Instant::now());

        while !((steward.is_stopping || self.pending == Some(Pending::Release)) && self.scribe.log.is_idle()) {
            let mut is_at_rest = false;
            tokio::select! {
                biased;
                () = &mut tick => {
                    if tidied.elapsed() >= self.idle_tick() {
                        (tidied, is_at_rest) = (Instant::now(), true);
                        self.topic.desk.ask_survey();
                        self.scribe.state.retained.shed(HOST_CLOCK.estimate());
                        self.note_retained();
                        if self.tenure.is_some() && self.stall.is_none() {
                            self.scribe.give_up_orphans(&self.topic);
                        }
                    }
                    self.scribe.log.retain(self.retention);
                    head.report_progress();
                    is_reporting = false;
                    tick.as_mut().reset(Instant::now() + self.idle_tick());
                }
                Some(Joining { readers, answer }) = steward.joining.recv() => {
                    // If nobody waits for the answer, the runtime is shutting down.
                    let _ = answer.send(head.join(readers));
                }
                // Without a leader to say where the log ends, what is committed here is the best that is known.
                settled = steward.envoy.step(), if self.tenure.is_none() && head.is_settled() => {
                    settled.into_iter().for_each(|(attach, end)| head.attach_at(attach, end.ok()));
                }
                turn = poll_fn(|cx| self.scribe.log.poll_turn(cx)), if !is_log_ignored => match turn {
                    Turn::Commit(commit) => {
                        head = self.apply(head, commit).await;
                        // A follower that is behind always has more, and must not starve everything else.
                        is_log_ignored = self.tenure.is_none() && !steward.commands.is_empty() && !steward.is_stopping;
                        tokio::task::consume_budget().await;
                    }
                    Turn::News(News::Closed) => {
                        self.follow(steward, &mut head, None);
                        break;
                    }
                    Turn::News(news) => self.hear(steward, &mut head, news),
                },
                _ = steward.commands.recv_many(&mut commands, COMMANDS_AT_ONCE), if !steward.is_stopping => {
                    let retained = self.retention.keep;
                    is_log_ignored = false;
                    commands.drain(..).for_each(|command| self.obey(steward, &mut head, command));
                    if retained != self.retention.keep {
                        tick.as_mut().reset(Instant::now());
                    }
                }
            }
            if self
                .scribe
                .is_checkpoint_due(is_at_rest || steward.is_stopping || self.pending == Some(Pending::Release))
            {
                Box::pin(self.scribe.checkpoint()).await;
            }
            while self.move_gate(&mut head) {}
            if self.pending.is_some() && !self.scribe.log.has_open_proposals() {
                self.move_on(steward, &mut head);
            }
            if !is_reporting && head.owes_reports() {
                is_reporting = true;
                let due = tick.deadline().min(Instant::now() + REPORT_EVERY);
                tick.as_mut().reset(due);
            }
        }
        Box::pin(self.depart(head, steward.is_stopping)).await
    }

    async fn depart(self: Box<Self>, mut head: Box<Head>, is_stopping: bool) -> Departure {
        let Self { topic, scribe, gate, .. } = *self;
        drop(gate);
        let mut reader = None;
        if !is_stopping {
            topic.set_role(Role::Away);
            reader = topic.set_reader(None);
            let mut extent = topic.extent();
            extent.bytes = 0;
            topic.publish_extent(extent);
            topic.publish_reserved(0);
            topic.publish_retained(0, 0);
        }
        blocking(move || {
            drop(reader);
            Departure { replica: scribe.log.into_replica(), readers: head.dismiss() }
        })
        .await
    }

    /// Messages and orphans outlive their age limits by at most this.
    fn idle_tick(&self) -> Duration {
        let shortest = self.retention.keep.min(self.topic.resources.limits.orphan_time);
        (shortest / 10).clamp(Duration::from_millis(100), Duration::from_secs(60))
    }

    fn hear(&mut self, steward: &mut Steward, head: &mut Head, news: News) {
        match news {
            News::Leading => {
                if self.tenure.is_some() {
                    self.follow(steward, head, None);
                }
                (self.pending, self.stall) = (Some(Pending::Lead), None);
            }
            News::Following(leader) => self.follow(steward, head, leader),
            News::Yield => self.part(steward, Pending::Yield),
            News::Stalled(cause) => {
                if let Some(refusal) = &cause {
                    tracing::warn!(topic = ?self.topic.name, cause = %refusal, "nothing can be stored");
                    head.give_up(refusal);
                    self.scribe.give_up(refusal);
                    std::mem::take(&mut self.gate).waiting.iter_mut().for_each(|it| self.scribe.refuse(it, refusal));
                }
                self.stall = cause;
            }
            _ => {}
        }
    }

    fn move_on(&mut self, steward: &mut Steward, head: &mut Head) {
        match self.pending.take_if(|pending| *pending != Pending::Release) {
            Some(Pending::Yield) => self.scribe.log.yielded(),
            Some(Pending::Lead) => {
                let Some(directory) = steward.directory.upgrade() else { return };
                steward.envoy.publish_first(head.resign());
                self.lead(&directory);
                tracing::debug!(topic = ?self.topic.name, "leading");
                for errand in steward.envoy.recall() {
                    match errand {
                        Errand::Publish(proposal) => self.obey(steward, head, Command::Publish(proposal)),
                        Errand::Mark(markers) => markers.into_iter().for_each(|marker| match marker {
                            Marker::Attach(attach) => head.attach(attach),
                            Marker::Refresh(answer) => self.obey(steward, head, Command::Refresh(answer)),
                        }),
                    }
                }
            }
            _ => {}
        }
    }

    /// Takes no more proposals, and stores what the durables have done.
    fn part(&mut self, steward: &mut Steward, pending: Pending) {
        let steps = self.resign(steward);
        self.scribe.record_unanswered(steps);
        self.pending = Some(pending);
    }

    fn follow(&mut self, steward: &mut Steward, head: &mut Head, leader: Option<BrokerId>) {
        self.resign(steward);
        self.topic.set_role(Role::Following(leader));
        steward.envoy.publish_first(head.resign());
        self.scribe.resign(&self.topic.leader_changed());
        self.pending = None;
    }

    /// Returns the durables' steps that the log has not been given.
    fn resign(&mut self, steward: &mut Steward) -> Bytes {
        if self.tenure.take().is_none() {
            return Bytes::new();
        }
        self.stall = None;
        let resign = || self.topic.set_role(Role::Following(None));
        let steps = steward.directory.upgrade().map(|directory| directory.resign(&self.topic, resign));
        std::mem::take(&mut self.gate)
            .waiting
            .into_iter()
            .for_each(|proposal| steward.envoy.publish(Box::new(proposal)));
        steps.unwrap_or_default()
    }

    fn obey(&mut self, steward: &mut Steward, head: &mut Head, command: Command) {
        let Some(command) = (if self.tenure.is_some() { Some(command) } else { steward.pass_on(command) }) else {
            return;
        };
        let hindrance = |tenure: Option<u64>| match tenure.is_some_and(|tenure| Some(tenure) != self.tenure) {
            true => Some(self.topic.not_leader()),
            false => self.stall.clone(),
        };
        match command {
            Command::Publish(mut proposal) => match hindrance(proposal.tenure) {
                _ if proposal.is_fenced() => {}
                Some(refusal) => self.scribe.refuse(&mut proposal, &refusal),
                None if !self.gate.is_open() || self.may_be_full() => self.gate.hold(*proposal),
                None => self.admit(head, *proposal, None),
            },
            Command::Carry(mut parts) => match hindrance(None) {
                Some(refusal) => parts.iter_mut().for_each(|part| part.ticket.refuse(&refusal)),
                None => parts.into_iter().for_each(|part| self.scribe.propose(head, part, None)),
            },
            Command::Mark(mut ticket, tenure) if Some(tenure) != self.tenure => ticket.refuse(&self.topic.not_leader()),
            Command::Mark(ticket, _) => head.mark(*ticket),
            Command::Refresh(answer) => drop(answer.send(Ok(self.topic.extent()))),
            Command::Record(report, answer) => match hindrance(Some(report.tenure)) {
                Some(refusal) => drop(answer.send(Err(refusal))),
                None => self.record(report, answer),
            },
            Command::Fence(fence, answer) => match hindrance(None) {
                Some(refusal) => drop(answer.send(Err(refusal))),
                None => self.scribe.fence_keys(fence, answer),
            },
            Command::Transfer(step, answer) => match hindrance(None) {
                Some(refusal) => drop(answer.send(Err(refusal))),
                None => self.scribe.propose_step(step, Some(answer)),
            },
            Command::Glimpse(look) => {
                look(Glimpse { state: &self.scribe.state, retention: self.retention, holds: &self.holds });
            }
            Command::Locate(id, answer) => drop(answer.send(self.scribe.state.position_of(&id))),
            Command::Copies(answer) => drop(answer.send(self.scribe.log.copies())),
            Command::Attach(attach) => head.attach(attach),
            Command::Detach(subscription) => head.detach(subscription),
            Command::Retain(retention, memory) => {
                (steward.retention, steward.memory) = (retention, memory);
                (self.retention, self.scribe.state.memory) = (retention, memory);
                self.scribe.log.retain(retention);
                self.topic.desk.ask_survey();
            }
            Command::Place(placement) => {
                if placement.is_replicated && !self.topic.is_replicated() {
                    self.part(steward, Pending::Release);
                }
                self.topic.set_placement(placement);
            }
            Command::Reroute => {}
            Command::Stop => steward.is_stopping = true,
        }
    }

    fn record(&mut self, Report { steps, holds, survey, .. }: Report, answer: Answer) {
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

    fn admit(&mut self, head: &mut Head, proposal: Proposal, obstacle: Option<&Refusal>) {
        if let Some(uploader) = proposal.provenance.uploader {
            // Its room is reserved.
            return self.scribe.propose_part(head, proposal, uploader);
        }
        if proposal.provenance.retains {
            let (retained, storage) = (&mut self.scribe.state.retained, &self.topic.resources.storage);
            (retained.ceiling, retained.shares.ceiling) = (self.topic.retained_ceiling(), storage.notes_per_identity);
        }
        let over_budget = self.topic.resources.budget(self.topic.storage).check(proposal.records.len()).err();
        self.scribe.propose(head, proposal, obstacle.or(over_budget.as_ref()));
    }

    fn may_be_full(&self) -> bool {
        !self.holds.is_empty()
            && self.retention.when_full == WhenFull::Refuse
            && self.scribe.log.proposed().bytes.saturating_sub(self.scribe.log.spared().bytes) > self.retention.max_size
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
        self.note_transfers();
        self.note_retained();
        if self.tenure.is_some() {
            self.scribe.give_up_crowding(&self.topic);
        }
        let kept = self.scribe.log.extent();
        self.topic.skipped.store(self.scribe.state.skipped_within(kept.first_position..kept.next_position), Relaxed);
        entries.retain(|entry| entry.count > 0 || head.expects(entry));
        if entries.is_empty() {
            return head;
        }
        let messages = entries
            .iter()
            .filter(|entry| entry.kind == EntryKind::MESSAGES)
            .map(|entry| entry.count)
            .sum::<u32>()
            .max(1);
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
