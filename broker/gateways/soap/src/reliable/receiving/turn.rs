//! Carries out a sequence's steps. Each batch of them is one transaction, with the entry that says it is done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_core::{Note, Session};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Refusal, Timestamp};
use tokio::time::sleep;

use super::ledger::{Entry, Ledger};
use super::sequence::{Arrival, Step};
use crate::envelope::{Blame, Fault};
use crate::publish::{self, Publication};
use crate::reliable::vocabulary::Numbers;

/// Where a held message goes that is refused when its turn comes.
const DEAD_LETTERS: &str = "dead-letters/soap";

/// A batch ends once it has either.
const BATCH_STEPS: usize = 256;
const BATCH_BYTES: usize = 256 << 10;

/// How often in a row another broker may be the first to change the entry.
const MOST_CONFLICTS: u64 = 20;
const GUARD_LIFE: Duration = Duration::from_secs(600);
const LONGEST_COMPLAINT: usize = 300;

/// A message that its service has dealt with, and that only has to be stored.
pub(super) struct Message {
    pub(super) arrival: Arrival,
    pub(super) publications: Vec<Publication>,
    /// The value of its note, if it may be held.
    pub(super) held: Option<Bytes>,
    pub(super) verdict: Verdict,
    /// The value of its answer's note.
    pub(super) answer: Option<Bytes>,
    pub(super) remarks: Remarks,
}

/// What its service has made of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Taken,
    Replied,
    /// Its reply can come only once it is stored.
    Pending,
    Refused,
}

/// What a message says besides.
#[derive(Clone, Default)]
pub(super) struct Remarks {
    /// It is not to be delivered from then on.
    pub(super) expiry: Option<Timestamp>,
    /// When the sequence is now to end.
    pub(super) ends: Option<Timestamp>,
    /// The replies that its sender has received.
    pub(super) acknowledged: Numbers,
}

/// What is committed together.
struct Batch {
    entry: Entry,
    publications: Vec<Publication>,
    /// By key: the value and when it expires, or `None` to remove it.
    notes: BTreeMap<String, Option<(Bytes, Option<Timestamp>)>>,
    bytes: usize,
}

impl Batch {
    fn publish(&mut self, publications: impl IntoIterator<Item = Publication>) {
        for publication in publications {
            self.bytes += publication.body.len();
            self.bytes += publication.attachments.attachments().map(|it| it.bytes.len()).sum::<usize>();
            self.publications.push(publication);
        }
    }

    fn write(&mut self, key: String, value: &Bytes, expiry: Option<Timestamp>) {
        self.bytes += value.len();
        self.notes.insert(key, Some((value.clone(), expiry)));
    }

    fn heed(&mut self, remarks: &Remarks) {
        self.entry.ends = self.entry.ends.max(remarks.ends);
        self.entry.answers.forget(&remarks.acknowledged);
    }
}

/// What shows that nobody else has changed the entry.
#[derive(Clone, Copy)]
enum Basis {
    Entry(u64),
    /// A write cannot demand that a note be absent. So a guard is written before an entry is found to be, and goes with
    /// the entry's first write.
    Guard(u64),
}

/// Work on one sequence, which is done by one request of a broker at a time.
pub(super) struct Turn<'a> {
    ledger: &'a Ledger,
    idle: Duration,
    /// As it is stored.
    pub(super) entry: Entry,
    basis: Basis,
    conflicts: u64,
    /// Of the messages that cannot be published, by their numbers.
    pub(super) refusals: BTreeMap<u64, Refusal>,
    /// The held ones among them that cannot be dead letters either.
    unburied: Numbers,
}

impl<'a> Turn<'a> {
    /// `None` if there is no such sequence, and no `fresh` entry with which to begin it.
    pub(super) async fn begin(
        ledger: &'a Ledger,
        idle: Duration,
        fresh: Option<&Entry>,
    ) -> Result<Option<Self>, Refusal> {
        let found = Self::read(ledger, fresh).await?;
        let (refusals, unburied) = Default::default();
        Ok(found.map(|(entry, basis)| Self { ledger, idle, entry, basis, conflicts: 0, refusals, unburied }))
    }

    async fn read(ledger: &Ledger, fresh: Option<&Entry>) -> Result<Option<(Entry, Basis)>, Refusal> {
        let now = HOST_CLOCK.estimate();
        let with_basis = |(entry, version)| (entry, Basis::Entry(version));
        let found = ledger.read(now).await?.map(with_basis);
        let (None, Some(fresh)) = (&found, fresh) else { return Ok(found) };
        let guard = ledger.guard_key();
        let version = ledger.notebook.write(&[Note::new(&guard, &[]).expiring(now.after(GUARD_LIFE))]).await?;
        Ok(ledger.read(now).await?.map(with_basis).or_else(|| Some((fresh.clone(), Basis::Guard(version)))))
    }

    /// Does all that can be done with these messages and those that are held.
    pub(super) async fn advance(&mut self, session: &mut Session, messages: &[Arc<Message>]) -> Result<(), Refusal> {
        let mut most_steps = BATCH_STEPS;
        loop {
            let waiting: Vec<_> =
                messages.iter().filter(|it| !self.refusals.contains_key(&it.arrival.number)).collect();
            let arrivals: Vec<_> = waiting.iter().map(|it| it.arrival).collect();
            let (mut batch, mut steps) = (self.batch(), Vec::new());
            while steps.len() < most_steps
                && batch.bytes < BATCH_BYTES
                && let Some(step) = batch.entry.sequence.step(&arrivals)
            {
                match step {
                    Step::Settle(nth) => self.settle(&mut batch, waiting[nth]),
                    Step::Hold(nth) => self.hold(&mut batch, waiting[nth]),
                    Step::Release(number) => self.release(&mut batch, number).await?,
                }
                steps.push(step);
            }
            if steps.is_empty() {
                return Ok(());
            }
            let Err(refusal) = self.commit(session, batch).await else { continue };
            match (is_passing(&refusal), &steps[..]) {
                // One at a time shows which is to blame, or fits where all did not.
                (passing, [_, _, ..]) if !passing || refusal.code == Code::Limit => most_steps = 1,
                (false, &[Step::Settle(nth) | Step::Hold(nth)]) => {
                    self.refusals.insert(arrivals[nth].number, refusal);
                }
                (false, &[Step::Release(number)]) if !self.unburied.contains(&number) => {
                    match self.refusals.get(&number) {
                        Some(_) => self.unburied.insert(number..=number),
                        None => drop(self.refusals.insert(number, refusal)),
                    }
                }
                _ => return Err(refusal),
            }
        }
    }

    /// Changes the entry. A second `change` must change nothing.
    pub(super) async fn amend(&mut self, session: &mut Session, change: impl Fn(&mut Entry)) -> Result<(), Refusal> {
        loop {
            let mut batch = self.batch();
            change(&mut batch.entry);
            if batch.entry == self.entry {
                return Ok(());
            }
            self.commit(session, batch).await?;
        }
    }

    /// Stores the entry as it is now, so that its note is no longer due.
    pub(super) async fn rewrite(&mut self, session: &mut Session) -> Result<(), Refusal> {
        self.commit(session, self.batch()).await
    }

    /// Removes the notes of a sequence that is closed, and holds nothing.
    pub(super) async fn erase(self, more: Option<String>) -> Result<(), Refusal> {
        let answers = self.entry.answers.requests().map(|number| self.ledger.answer_key(number));
        let keys: Vec<_> = answers.chain(more).chain([self.ledger.key.clone()]).collect();
        self.ledger.notebook.write(&keys.iter().map(|key| Note::removal(key)).collect::<Vec<_>>()).await.map(drop)
    }

    fn batch(&self) -> Batch {
        Batch { entry: self.entry.clone(), publications: Vec::new(), notes: BTreeMap::new(), bytes: 0 }
    }

    fn settle(&self, batch: &mut Batch, message: &Message) {
        let number = message.arrival.number;
        batch.heed(&message.remarks);
        batch.entry.sequence.settle(&message.arrival);
        batch.publish(message.publications.iter().cloned());
        if message.verdict != Verdict::Taken {
            batch.entry.answers.add(number);
        }
        match message.verdict {
            Verdict::Replied => batch.entry.answers.number_reply(number),
            Verdict::Refused => batch.entry.sequence.mark_refused(number),
            Verdict::Taken | Verdict::Pending => {}
        }
        if let Some(answer) = &message.answer {
            let expiry = message.remarks.expiry.into_iter().fold(HOST_CLOCK.estimate().after(self.idle), Ord::min);
            batch.write(self.ledger.answer_key(number), answer, Some(expiry));
        }
    }

    fn hold(&self, batch: &mut Batch, message: &Message) {
        batch.heed(&message.remarks);
        batch.entry.sequence.hold(&message.arrival);
        let expiry = message.remarks.expiry.map(|it| it.min(HOST_CLOCK.estimate().after(self.idle)));
        if let Some(value) = &message.held {
            batch.write(self.ledger.held_key(message.arrival.number), value, expiry);
        }
    }

    async fn release(&self, batch: &mut Batch, number: u64) -> Result<(), Refusal> {
        let Some((publications, bytes)) = self.ledger.read_held(number).await? else {
            // It has expired, so the order cannot be kept; or another broker has released it, and this batch will fail.
            batch.entry.sequence.abort();
            return Ok(());
        };
        batch.entry.sequence.release(number, bytes);
        batch.notes.insert(self.ledger.held_key(number), None);
        let Some(refusal) = self.refusals.get(&number) else {
            batch.publish(publications);
            return Ok(());
        };
        let reason: String = refusal.message.chars().take(LONGEST_COMPLAINT).collect();
        let is_buried = !self.unburied.contains(&number);
        batch.publish(publications.into_iter().filter(|_| is_buried).map(|it| dead_letter(it, &reason)));
        batch.entry.sequence.mark_refused(number);
        batch.entry.complaint = Some(reason);
        Ok(())
    }

    /// If another broker was first, it reads the entry again instead.
    async fn commit(&mut self, session: &mut Session, mut batch: Batch) -> Result<(), Refusal> {
        let now = HOST_CLOCK.estimate();
        if self.entry.end() > now {
            batch.entry.idle_until = now.after(self.idle);
        }
        let forgotten = self.entry.answers.requests().filter(|&number| !batch.entry.answers.has(number));
        batch.notes.extend(forgotten.map(|number| (self.ledger.answer_key(number), None)));
        let (value, guard) = (batch.entry.encode(), self.ledger.guard_key());
        let entry = batch.entry.timed(Note::new(&self.ledger.key, &value), now);
        let mut notes = match self.basis {
            Basis::Entry(version) => vec![entry.replacing(version)],
            Basis::Guard(version) => vec![entry, Note::removal(&guard).replacing(version)],
        };
        notes.extend(batch.notes.iter().map(|(key, change)| match change {
            None => Note::removal(key),
            Some((value, expiry)) => expiry.iter().copied().fold(Note::new(key, value), Note::expiring),
        }));
        match publish::commit(session, &batch.publications, &notes).await {
            Err(refusal) if refusal.code == Code::Conflict => self.catch_up().await,
            Err(refusal) => Err(refusal),
            Ok(version) => {
                self.report_refusals(&batch.entry);
                (self.entry, self.basis, self.conflicts) = (batch.entry, Basis::Entry(version), 0);
                Ok(())
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), Refusal> {
        let contended = || Refusal::new(Code::Unavailable, "the sequence has changed meanwhile; send it again");
        self.conflicts += 1;
        if self.conflicts > MOST_CONFLICTS {
            return Err(contended());
        }
        sleep(Duration::from_millis(fastrand::u64(..2 * self.conflicts))).await;
        let fresh = matches!(self.basis, Basis::Guard(_)).then_some(&self.entry);
        (self.entry, self.basis) = Self::read(self.ledger, fresh).await?.ok_or_else(contended)?;
        Ok(())
    }

    fn report_refusals(&self, entry: &Entry) {
        let is_new =
            |number: &u64| entry.sequence.refused().contains(number) && !self.entry.sequence.refused().contains(number);
        for (number, refusal) in self.refusals.iter().filter(|(number, _)| is_new(number)) {
            let (sequence, is_dead_letter) = (&self.ledger.key, !self.unburied.contains(number));
            tracing::warn!(sequence, number, is_dead_letter, reason = ?refusal.message, "a held SOAP message is refused");
        }
    }
}

/// Whether the same message may be taken later. Room for notes is made by others' going.
pub(super) fn is_passing(refusal: &Refusal) -> bool {
    let lacks_room = refusal.code == Code::Limit && refusal.message.contains("storage.notes_");
    lacks_room || Fault::from(refusal.clone()).blame() == Blame::Receiver
}

fn dead_letter(mut publication: Publication, reason: &str) -> Publication {
    let path = std::mem::replace(&mut publication.path, DEAD_LETTERS.to_owned());
    let id = publication.id.take();
    publication.retained_until = None;
    let headers = [("dead-reason", "rejected"), ("dead-detail", reason), ("dead-path", &path)];
    for (name, value) in headers.into_iter().chain(id.as_deref().map(|id| ("dead-id", id))) {
        publication.headers.push(name, value);
    }
    publication
}
