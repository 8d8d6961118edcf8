//! What a replica does with packets. Whatever would make the library panic is stopped here.

use raft::eraftpb::{Message, MessageType};
use tidings_store::StoreError;
use tidings_wire::admin::BrokerId;

use super::Member;
use crate::packet::{Remarks, Seed, Standing};
use crate::roster::{Fate, Record};
use crate::scene::Scene;

impl Member {
    /// Takes a message for this replica, which is active.
    pub(crate) fn receive(
        &mut self,
        from: BrokerId,
        message: Message,
        remarks: Remarks,
        scene: &mut Scene,
    ) -> Result<(), StoreError> {
        self.raft.mut_store().now = scene.now;
        self.meet(message.from, from);
        match message.msg_type {
            MessageType::MsgAppend | MessageType::MsgHeartbeat => return self.obey(message, remarks, scene),
            MessageType::MsgAppendResponse | MessageType::MsgHeartbeatResponse => self.heed(message, remarks, scene),
            MessageType::MsgRequestVote | MessageType::MsgRequestPreVote => self.consider(message, scene),
            MessageType::MsgTimeoutNow => self.election.urged = Some(message),
            _ if self.record.roster.find(message.from).is_some() => self.step(message, scene),
            _ => {}
        }
        Ok(())
    }

    /// Hands the library a message, and follows any change of role.
    pub(super) fn step(&mut self, message: Message, scene: &mut Scene) {
        if let Err(error) = self.raft.step(message) {
            tracing::debug!(log = ?scene.log, %error, "a message was not taken");
        }
        self.follow_role(scene);
    }

    fn obey(&mut self, message: Message, remarks: Remarks, scene: &mut Scene) -> Result<(), StoreError> {
        if message.term < self.raft.term {
            self.step(message, scene);
            return Ok(());
        }
        if self.contradicts(&message, remarks) {
            tracing::error!(log = ?scene.log, "a replica has lost entries that it acknowledged; it will be replaced");
            return self.retire(Fate::Void, scene);
        }
        // The library gives term 0 to entries that it does not have.
        let is_baseless = message.index > 0 && message.log_term == 0;
        if is_baseless || !message.entries.is_empty() && self.is_resting(scene.now) {
            return Ok(());
        }
        self.released = self.released.max(remarks.released);
        let answers = self.raft.msgs.len();
        self.step(message, scene);
        if remarks.is_notice {
            self.raft.msgs.truncate(answers);
        }
        self.election.heard_leader(scene.now);
        Ok(())
    }

    /// Whether a current leader knows this replica to have had something that it has not.
    fn contradicts(&self, message: &Message, remarks: Remarks) -> bool {
        let log = &self.raft.raft_log;
        if message.msg_type == MessageType::MsgHeartbeat {
            return remarks.progress.max(message.commit) > log.last_index();
        }
        let committed_term = self.raft.raft_log.term(log.committed).unwrap_or_default();
        remarks.progress > log.last_index()
            || message.index == log.committed && message.log_term != committed_term
            || message.index > log.committed && message.log_term < committed_term
    }

    /// Takes what another broker says of itself. `is_fresh` if it answers a question of this start.
    pub(crate) fn note(&mut self, from: BrokerId, standing: &Standing, is_fresh: bool, scene: &mut Scene) {
        if self.record.roster.seats.get(&from).is_some_and(|seat| seat.id == standing.gone) && from != scene.me() {
            self.gone.insert(standing.gone);
        }
        let is_kin = standing.lineage == self.record.lineage;
        if self.leads() {
            return self.note_follower(from, standing, scene);
        }
        // Without a leader, this is the only way to learn that a roster is in force.
        if is_kin && standing.commit.1 > 0 && self.raft.leader_id == raft::INVALID_ID {
            self.raft.raft_log.maybe_commit(standing.commit.0, standing.commit.1);
        }
        if self.leader() == Some(from) && standing.resigns(self.raft.term) {
            self.step_down(scene);
        }
        if is_fresh {
            self.election.note(from, standing, is_kin, scene.now);
        }
    }

    /// For a seed that names this replica: the record with which to begin again at the leader's start, unless this log
    /// reaches that.
    pub(crate) fn record_for(&self, seed: &Seed) -> Option<Record> {
        let log = &self.raft.raft_log;
        let has_start = seed.last.index <= log.committed || log.match_term(seed.last.index, seed.last.term);
        let newer = if seed.record.roster_index > self.record.roster_index { &seed.record } else { &self.record };
        let record =
            || Record { roster_index: newer.roster_index, roster: newer.roster.clone(), ..self.record.clone() };
        (!has_start && seed.term >= self.raft.term).then(record)
    }
}
