//! Keeps a topic's log and its state in step: what is proposed is checked against the state, and what is committed is
//! applied to it.

use bytes::Bytes;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Entry, EntryKind, Fragment, Part, Record, Records, Refusal};
use tokio::sync::oneshot;

use super::fence::Fences;
use super::head::Head;
use super::proposal::Offered;
use super::{Proposal, Topic};
use crate::log::{Holds, Log, Slot};
use crate::state::{KeyFence, Novelty, TopicState, TransferStep};
use crate::workers::blocking;

/// The most of the log that a restart reads again, unless the state is so large that saving it would cost more.
const CHECKPOINT_EVERY: usize = 32 << 20;

/// The same for a topic that is at rest, or stopping.
const CHECKPOINT_AT_REST: usize = 1 << 20;

/// From a topic's durables. They send the next when this one has its outcome.
pub(crate) struct Report {
    /// The payload of an entry, or nothing.
    pub(crate) steps: Bytes,
    pub(crate) holds: Holds,
    /// The last survey that `holds` reflects.
    pub(crate) survey: u64,
    /// In which the desk was opened.
    pub(crate) tenure: u64,
}

pub(super) type Answer = oneshot::Sender<Result<(), Refusal>>;

pub(super) struct Scribe {
    pub(super) log: Box<dyn Log>,
    pub(super) state: Box<TopicState>,
    fences: Fences,
    recording: Option<Recording>,
    /// The highest that has been proposed. It holds whether or not that succeeds.
    key_fence: Option<KeyFence>,
    /// Key fences that await their commit, one a rotation and a broker that asks, and publishers' steps of transfers.
    awaited: Vec<(Slot, Answer)>,
    is_checkpointed: bool,
    bytes_since_checkpoint: usize,
    checkpoint_size: usize,
}

struct Recording {
    slot: Slot,
    /// Kept for a second try.
    steps: Option<Bytes>,
    answer: Answer,
}

impl Scribe {
    pub(super) fn new(log: Box<dyn Log>, state: TopicState, is_checkpointed: bool, checkpointed: u64) -> Self {
        let extent = log.extent();
        // A guess from the entries that were read again, so that a broker that keeps crashing still saves one.
        let unsaved = extent.next_index - checkpointed.clamp(extent.first_index, extent.next_index);
        let bytes_since_checkpoint =
            (unsaved * (extent.bytes / (extent.next_index - extent.first_index).max(1))) as usize;
        Self {
            log,
            state: Box::new(state),
            fences: Fences::default(),
            recording: None,
            key_fence: None,
            awaited: Vec::new(),
            is_checkpointed,
            bytes_since_checkpoint,
            checkpoint_size: 0,
        }
    }

    /// Proposes the records that are new, unless there is an obstacle. Those stored before are answered in any case.
    pub(super) fn propose(&mut self, head: &mut Head, mut proposal: Proposal, obstacle: Option<&Refusal>) {
        if self.state.has_carried(&proposal.provenance) {
            return head.expect_nothing(proposal.ticket);
        }
        let (tail, is_probe) = (self.log.proposed(), proposal.count == 0);
        let now = tail.last_time.max(HOST_CLOCK.estimate());
        let verdicts = self.state.admit(&proposal.provenance, Records::new(&proposal.records), tail.next_position, now);
        // A record that has a refusal of its own is better told that.
        let verdicts = verdicts.filter(|it| {
            proposal.unless_stored.is_none()
                || !matches!(it[..], [Novelty::Passed | Novelty::NoRoom | Novelty::OverShare | Novelty::Outdated])
        });
        let unsifted = verdicts.map(|verdicts| Bytes::from(proposal.sift(verdicts)));
        let Proposal { mut records, count, provenance, tapes, mut ticket, unless_stored, .. } = proposal;
        let first = Records::new(&records).next().map(|record| record.sequence());
        let fence = first.and_then(|sequence| self.fences.check(&provenance, sequence));
        let (length, blocks_length) = (records.len(), provenance.append_to(&mut records));
        let payload = Bytes::from(records);
        if self.log.is_replicated() {
            let records = unsifted.unwrap_or_else(|| payload.slice(..length));
            ticket.keep(Offered { records, provenance, unless_stored: unless_stored.clone() });
        }
        let stale = self.judge_key(provenance.oldest_key);
        let proposed = match stale
            .as_ref()
            .or(unless_stored.as_ref())
            .or(obstacle)
            .or(fence.as_ref())
            .filter(|_| count > 0 || is_probe)
        {
            Some(refusal) => Err(refusal.clone()),
            // A transaction's part leaves its mark even if all of it was repeats, whose ids may be forgotten later.
            None if count == 0 && provenance.transaction.is_none() => return head.expect_nothing(ticket),
            None => {
                let mut entry =
                    Entry::new(if count > 0 { EntryKind::MESSAGES } else { EntryKind::EMPTY }, count, payload);
                entry.blocks_length = blocks_length;
                self.log.propose(entry)
            }
        };
        match proposed {
            Ok(slot) => {
                self.fences.proposed(slot, provenance.producer, first.unwrap_or_default());
                head.expect(slot, ticket, tapes);
            }
            Err(refusal) => {
                self.state.withdraw(&provenance, tail.next_position);
                if refusal.code == Code::NotLeader {
                    return head.strand(ticket);
                }
                // What was sent behind a stale message is stale too.
                if let (Some(sequence), None) = (first, unless_stored.or(stale)) {
                    self.fences.raise(provenance.producer, sequence, &refusal);
                }
                ticket.refuse(&refusal);
            }
        }
    }

    /// Proposes a fragment that its transfer needs next, or a manifest whose transfer has them all.
    pub(super) fn propose_part(&mut self, head: &mut Head, mut proposal: Proposal, uploader: u64) {
        match Record::read(&proposal.records).ok().and_then(|record| Some((record.part()?, record.piece_size()))) {
            Some((Part::Fragment(fragment), length)) => {
                self.propose_fragment(head, proposal, fragment, uploader, length)
            }
            Some((Part::Manifest(manifest), _)) => {
                let fault = self.state.transfers.check_manifest(manifest, uploader).err();
                proposal.unless_stored = proposal.unless_stored.or(fault);
                let position = self.log.proposed().next_position;
                self.propose(head, proposal, None);
                if self.log.proposed().next_position > position {
                    self.state.transfers.manifest_proposed(manifest.transfer);
                }
            }
            None => proposal.ticket.refuse(&Refusal::bad_request("the record is no part of a large message")),
        }
    }

    fn propose_fragment(
        &mut self,
        head: &mut Head,
        proposal: Proposal,
        fragment: Fragment,
        uploader: u64,
        length: usize,
    ) {
        let Proposal { records, provenance, tapes, mut ticket, unless_stored, .. } = proposal;
        let payload = Bytes::from(records);
        if self.log.is_replicated() {
            ticket.keep(Offered { records: payload.clone(), provenance, unless_stored: unless_stored.clone() });
        }
        // Before its number is looked at, or what was sent behind it would be refused for that and not sealed again.
        let obstacle = self.judge_key(provenance.oldest_key).or(unless_stored);
        let proposed = match obstacle.map_or_else(|| self.state.transfers.admit(fragment, uploader, length), Err) {
            Ok(true) => {
                let proposed = self.log.propose(Entry::new(EntryKind::FRAGMENT, 0, payload));
                proposed.inspect_err(|_| self.state.transfers.withdraw(fragment))
            }
            Ok(false) => return head.expect_nothing(ticket),
            Err(refusal) => Err(refusal),
        };
        match proposed {
            Ok(slot) => head.expect(slot, ticket, tapes),
            Err(refusal) if refusal.code == Code::NotLeader => head.strand(ticket),
            Err(refusal) => ticket.refuse(&refusal),
        }
    }

    fn judge_key(&self, oldest: Option<KeyFence>) -> Option<Refusal> {
        let oldest = oldest?;
        let is_stale = [self.key_fence, self.state.key_fence].into_iter().flatten().any(|fence| fence.is_after(oldest));
        is_stale.then(|| Refusal::new(Code::StaleKey, "the message is sealed under a key that has been replaced"))
    }

    pub(super) fn fence_keys(&mut self, fence: KeyFence, answer: Answer) {
        self.key_fence = Some(fence.over(self.key_fence));
        if self.state.key_fence == Some(fence.over(self.state.key_fence)) {
            return drop(answer.send(Ok(())));
        }
        let proposed = self.log.propose(Entry::new(EntryKind::KEY_FENCE, 0, fence.encode()));
        self.answer_on_commit(proposed, answer);
    }

    pub(super) fn propose_step(&mut self, step: TransferStep, answer: Option<Answer>) {
        let proposed = self.log.propose(Entry::new(EntryKind::TRANSFER, 0, step.encode()));
        if proposed.is_ok() {
            self.state.transfers.proposed(step);
        }
        answer.into_iter().for_each(|answer| self.answer_on_commit(proposed.clone(), answer));
    }

    pub(super) fn give_up_orphans(&mut self, topic: &Topic) {
        let since = HOST_CLOCK.estimate().before(topic.resources.limits.orphan_time);
        for transfer in self.state.transfers.silent_since(since, None) {
            tracing::warn!(topic = ?topic.name, "a large message is given up, since its publisher has fallen silent");
            self.propose_step(TransferStep::GiveUp(transfer), None);
        }
    }

    pub(super) fn give_up_crowding(&mut self, topic: &Topic) {
        for transfer in self.state.transfers.opened_before(self.log.spared().crowding_before) {
            tracing::warn!(topic = ?topic.name, "a large message is given up, since others have taken its room meanwhile");
            self.propose_step(TransferStep::GiveUp(transfer), None);
        }
    }

    fn answer_on_commit(&mut self, proposed: Result<Slot, Refusal>, answer: Answer) {
        match proposed {
            Ok(slot) => self.awaited.push((slot, answer)),
            Err(refusal) => drop(answer.send(Err(refusal))),
        }
    }

    fn refuse_awaited(&mut self, refusal: &Refusal) {
        self.awaited.drain(..).for_each(|(_, answer)| drop(answer.send(Err(refusal.clone()))));
    }

    /// Refuses it unseen, and so also what its producer has sent behind it.
    pub(super) fn refuse(&mut self, proposal: &mut Proposal, refusal: &Refusal) {
        if let Some(first) = Records::new(&proposal.records).next().filter(|_| refusal.code != Code::NotLeader) {
            self.fences.raise(proposal.provenance.producer, first.sequence(), refusal);
        }
        proposal.ticket.refuse(refusal);
    }

    /// If these are lost, their messages are delivered again.
    pub(super) fn record_unanswered(&mut self, steps: Bytes) {
        if !steps.is_empty() {
            let _ = self.log.propose(Entry::new(EntryKind::PROGRESS, 0, steps));
        }
    }

    pub(super) fn record(&mut self, steps: Bytes, answer: Answer) {
        self.record_with(steps.clone(), Some(steps), answer);
    }

    fn record_with(&mut self, steps: Bytes, spare: Option<Bytes>, answer: Answer) {
        if steps.is_empty() {
            return drop(answer.send(Ok(())));
        }
        match self.log.propose(Entry::new(EntryKind::PROGRESS, 0, steps)) {
            Ok(slot) => self.recording = Some(Recording { slot, steps: spare, answer }),
            Err(refusal) => drop(answer.send(Err(Refusal::new(Code::Unavailable, refusal)))),
        }
    }

    pub(super) fn commit(&mut self, head: &Head, entries: &[Entry]) {
        for entry in entries {
            if head.expects(entry) {
                self.state.commit(entry)
            } else {
                self.state.replay(entry)
            }
            self.fences.committed(Slot::of(entry));
            self.bytes_since_checkpoint += entry.encoded_length();
            if let Some(recording) = self.recording.take_if(|recording| recording.slot == Slot::of(entry)) {
                let _ = recording.answer.send(Ok(()));
            }
            for (_, answer) in self.awaited.extract_if(.., |(slot, _)| *slot == Slot::of(entry)) {
                let _ = answer.send(Ok(()));
            }
        }
    }

    /// Every open proposal has failed.
    pub(super) fn fail(&mut self, refusal: &Refusal) {
        self.state.forget_uncommitted();
        self.fences.failed(refusal);
        self.refuse_awaited(refusal);
        match self.recording.take() {
            // Apart from messages, acknowledgements may use the space that a full disk holds back.
            Some(Recording { steps: Some(steps), answer, .. }) => self.record_with(steps, None, answer),
            Some(Recording { answer, .. }) => drop(answer.send(Err(refusal.clone()))),
            None => {}
        }
    }

    /// Nobody waits any longer for the open proposals, which stay open.
    pub(super) fn give_up(&mut self, refusal: &Refusal) {
        self.refuse_awaited(refusal);
        self.recording.take().into_iter().for_each(|recording| _ = recording.answer.send(Err(refusal.clone())));
    }

    /// Another leader decides what becomes of the open proposals.
    pub(super) fn resign(&mut self, refusal: &Refusal) {
        self.give_up(refusal);
        self.state.forget_uncommitted();
        self.fences = Fences::default();
    }

    pub(super) fn is_checkpoint_due(&self, is_at_rest: bool) -> bool {
        let allowed = match is_at_rest {
            // Reading that much of the log again costs less than writing all that is retained.
            true => CHECKPOINT_AT_REST.max(self.state.retained.size() as usize),
            false => CHECKPOINT_EVERY.max(8 * self.checkpoint_size),
        };
        self.is_checkpointed && (self.log.awaits_checkpoint() || self.bytes_since_checkpoint > allowed)
    }

    pub(super) async fn checkpoint(&mut self) {
        let empty = Box::new(TopicState::new(self.state.memory));
        let state = std::mem::replace(&mut self.state, empty);
        let bytes;
        (bytes, self.state) = blocking(move || (state.checkpoint(), state)).await;
        (self.bytes_since_checkpoint, self.checkpoint_size) = (0, bytes.len());
        self.log.save_checkpoint(self.state.next_index(), bytes);
    }
}
