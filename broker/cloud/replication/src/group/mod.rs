//! One broker's part in one group, whether or not it has a replica.

mod files;
mod standing;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_store::{Extent, LogId, Store, StoreError};
use tidings_wire::Fields;
use tidings_wire::admin::BrokerId;

use self::files::Files;
use crate::member::Member;
use crate::packet::{Packet, read_log};
use crate::roster::ReplicaId;
use crate::scene::{Retry, Scene};
use crate::{Holding, Host, News, Plan, Proposer, ReplicaStatus, Status};

const FIRST_QUESTION: Duration = Duration::from_millis(100);
const LONGEST_QUESTION: Duration = Duration::from_secs(3);

/// What a [`Group`] asks of its caller.
pub enum Output {
    /// Hand `packet` to that broker's group of the same log. It may be lost, late, doubled or overtaken.
    Send {
        /// The broker.
        to: BrokerId,
        /// Whether it is small, and should not wait behind entries.
        is_urgent: bool,
        /// For [`Group::receive`].
        packet: Bytes,
    },
    /// For the log's owner.
    News(News),
    /// What a broker, or this one, answered to [`Group::survey`].
    Surveyed(BrokerId, Option<Holding>),
}

/// One broker's part in one group: a state machine that calls its store, and does no other I/O.
///
/// After any call, and at [`Group::deadline`], call [`Group::work`] until it returns `false`, and each time take all
/// of [`Group::poll_output`]. Times are measured from any fixed moment. To crash it, drop it.
pub struct Group {
    scene: Scene,
    files: Files,
    member: Option<Box<Member>>,
    segment_size: u64,
    /// The id of this broker's next replica. Only a seed that names it is taken, and only once, so no replica that has
    /// been lost is ever made again.
    ticket: ReplicaId,
    /// The leader that has announced itself, with its generation and term.
    announced: Option<(BrokerId, (u64, u64))>,
    questions: Retry,
    /// The brokers that have answered, since the plan's generation changed, that they have no replica of it.
    vacant: BTreeSet<BrokerId>,
    /// The latest generation of which any broker is known to have had a replica.
    founded: Option<u64>,
    /// The latest that this broker has noted, or tried to note, outside the log's folder.
    noted: Option<u64>,
    /// A leader has said that this broker's files are no replica of its group.
    is_dismissed: bool,
    surveyed: BTreeSet<BrokerId>,
}

impl Group {
    /// Touches no file yet. `seed` must differ from that of every other group, broker and start, as replicas draw
    /// their ids from it.
    pub fn new(host: Arc<Host>, log: LogId, plan: Plan, seed: u64) -> Self {
        let mut scene = Scene {
            log,
            plan,
            host,
            reachable: Arc::default(),
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            proposer: Proposer::default(),
            outputs: VecDeque::new(),
            questions: BTreeSet::new(),
            following: Some(None),
            is_leading: false,
            holds_reports: false,
            on_damage: None,
        };
        Self {
            files: Files::Unread { until: Duration::ZERO },
            member: None,
            segment_size: scene.host.settings.segment_size,
            ticket: scene.draw_id(),
            announced: None,
            questions: Retry::new(FIRST_QUESTION, LONGEST_QUESTION),
            vacant: BTreeSet::new(),
            founded: None,
            noted: None,
            is_dismissed: false,
            surveyed: BTreeSet::new(),
            scene,
        }
    }

    /// The log whose group a packet is for.
    pub fn addressee(packet: &[u8]) -> Option<LogId> {
        read_log(&mut Fields(packet)).ok()
    }

    /// Says what the group should be.
    pub fn set_plan(&mut self, now: Duration, plan: Plan) {
        if plan.generation != self.scene.plan.generation {
            self.vacant.clear();
        }
        if plan != self.scene.plan {
            self.scene.plan = plan;
            self.reconsider(now);
        }
    }

    /// Says which other brokers can be reached. At first none can.
    pub fn set_reachable(&mut self, now: Duration, brokers: Arc<BTreeSet<BrokerId>>) {
        if brokers != self.scene.reachable {
            self.scene.reachable = brokers;
            self.reconsider(now);
        }
    }

    fn reconsider(&mut self, now: Duration) {
        self.scene.now = now;
        self.questions.stop();
        if let Some(member) = &mut self.member {
            member.reconsider(&mut self.scene);
        }
    }

    /// Takes a packet. One that is malformed is dropped.
    pub fn receive(&mut self, now: Duration, from: BrokerId, packet: Bytes) {
        self.scene.now = now;
        let packet = match Packet::decode(&packet) {
            Ok((log, packet)) if log == self.scene.log && from != self.scene.me() => packet,
            Ok(_) => return,
            Err(cause) => return tracing::warn!(log = ?self.scene.log, %from, %cause, "dropped a packet"),
        };
        self.attempt(Self::read_files);
        self.attempt(|group| match packet {
            Packet::Standing(standing) => group.note(from, &standing),
            Packet::Seed(seed) => group.take_seed(seed),
            Packet::Raft(message, remarks) => {
                match group.member.as_mut().filter(|member| member.is_active() && member.record.id == message.to) {
                    Some(member) => member.receive(from, message, remarks, &mut group.scene),
                    None => {
                        group.answer(from, message.to, 0, false);
                        Ok(())
                    }
                }
            }
        });
    }

    /// Takes the owner's proposals.
    pub fn proposer(&self) -> Proposer {
        self.scene.proposer.clone()
    }

    /// Does the next piece of work, and says whether there may be more. What it puts out should be sent before the
    /// next call, which may wait for the disk.
    pub fn work(&mut self, now: Duration) -> bool {
        self.scene.now = now;
        self.attempt(Self::read_files);
        self.attempt(Self::follow_plan);
        let work = |group: &mut Self| group.member.as_mut().map_or(Ok(false), |member| member.work(&mut group.scene));
        let has_more = self.attempt(work).unwrap_or(false);
        self.seek();
        let leader = self.leader().filter(|&leader| leader != self.scene.me());
        if !self.scene.is_leading && self.scene.following != Some(leader) {
            self.scene.tell(News::Following(leader));
        }
        has_more
    }

    /// The next thing to do for it.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.scene.outputs.pop_front()
    }

    /// When it next has work, if nothing happens before. An idle group has none.
    pub fn deadline(&self) -> Option<Duration> {
        let member = self.member.as_ref().and_then(|member| member.deadline(self.scene.now));
        [member, self.questions.at, self.files.deadline()].into_iter().flatten().min()
    }

    /// Holds back [`News::Committed`] for an owner that is behind, or ceases to.
    pub fn hold_reports(&mut self, is_held: bool) {
        self.scene.holds_reports = is_held;
    }

    /// Has `wake` called, on a reader's thread, when the reader meets damage and so the group has work.
    pub fn on_damage(&mut self, wake: Arc<dyn Fn() + Send + Sync>) {
        self.scene.on_damage = Some(wake);
    }

    /// Answers [`News::Yield`]: every proposal is committed.
    pub fn yielded(&mut self, now: Duration) {
        self.member.iter_mut().for_each(|member| member.yielded(now));
    }

    /// Saves the state that the entries before `next_index` lead to, and says whether it could.
    pub fn save_checkpoint(&mut self, next_index: u64, state: &[u8]) -> bool {
        self.chore("a checkpoint was not saved", |member| member.save_checkpoint(next_index, state))
    }

    /// Drops the entries before `index`, as far as the checkpoint covers them, and returns what the store holds then.
    pub fn trim_before(&mut self, index: u64) -> Option<Extent> {
        self.chore("retention failed", |member| member.trim_before(index))
    }

    /// A store that has halted shows it again at the next piece of work.
    fn chore<T: Default>(&mut self, failure: &str, chore: impl FnOnce(&mut Member) -> Result<T, StoreError>) -> T {
        let outcome = self.member.as_deref_mut().map(chore);
        outcome.and_then(|it| it.inspect_err(|error| tracing::error!(%error, "{failure}")).ok()).unwrap_or_default()
    }

    /// The store, while the replica is open.
    pub fn store(&self) -> Option<&dyn Store> {
        self.member.as_ref()?.store()
    }

    /// Sets the size past which a new segment begins.
    pub fn set_segment_size(&mut self, bytes: u64) {
        self.segment_size = bytes;
        self.member.iter_mut().for_each(|member| member.set_segment_size(bytes));
    }

    /// Asks every broker that can be reached what it has of the log, once. [`Output::Surveyed`] follows.
    pub fn survey(&mut self) {
        self.attempt(Self::read_files);
        self.surveyed = BTreeSet::clone(&self.scene.reachable);
        self.scene.questions.extend(&self.surveyed);
        let holding = self.member.as_ref().map(|member| member.holding());
        self.scene.outputs.push_back(Output::Surveyed(self.scene.me(), holding));
    }

    /// What the group is.
    pub fn status(&self) -> Status {
        let seats = self.active().into_iter().flat_map(|member| &member.record.roster.seats);
        let brokers =
            |votes| seats.clone().filter(|(_, seat)| seat.votes == votes).map(|(&broker, _)| broker).collect();
        Status {
            leader: self.leader(),
            has_files: !matches!(self.files, Files::None),
            generation: self.member.as_ref().map_or(0, |member| member.record.generation),
            voters: brokers(true),
            learners: brokers(false),
        }
    }

    /// Every replica, if this one leads.
    pub fn copies(&self) -> Vec<ReplicaStatus> {
        self.member.as_ref().map(|member| member.copies(&self.scene)).unwrap_or_default()
    }

    fn active(&self) -> Option<&Member> {
        self.member.as_deref().filter(|member| member.is_active())
    }

    fn leader(&self) -> Option<BrokerId> {
        match self.active() {
            Some(member) => member.leader(),
            None => self.announced.map(|(leader, _)| leader),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.scene.proposer.open_in(None);
    }
}
