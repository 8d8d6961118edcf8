//! Finds the notes that have fallen due, and gives each to one broker at a time.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Refusal, Timestamp};
use tokio::time::Instant;

use super::{Note, NoteRecord, StoredNote, Trigger};
use crate::directory::Directory;
use crate::remote::{Call, PATIENCE};
use crate::state::{Kept, Page, Retained};
use crate::topic::Topic;
use crate::{Broker, Caller, Events, Session};

/// How long whoever is given a note has to deal with it.
const LEASE: Duration = Duration::from_secs(30);

/// An answer ends at either.
const MOST_NOTES: usize = 256;
const MOST_BYTES: usize = 1 << 20;

/// What a broker knows of due notes, beside the log. Losing it only makes some come later, or twice.
pub(crate) struct Executor {
    /// Tells this run of this broker from every other.
    pub(crate) run: u64,
    /// By path: the version that was given out, and until when.
    leases: Mutex<HashMap<Arc<str>, (u64, Instant)>>,
    /// By run: the tenure in which, and the time since when, no broker has owned up to it.
    missing: Mutex<HashMap<u64, (Option<u64>, Instant)>>,
}

impl Executor {
    pub(crate) fn new() -> Self {
        let run = getrandom::u64().unwrap_or_else(|_| Timestamp::now().as_micros().cast_unsigned()).max(1);
        Self { run, leases: Mutex::default(), missing: Mutex::default() }
    }

    fn lease(&self, retained: &Retained, protocol: &str, ended: &[u64]) -> Vec<Kept> {
        let (leases, now, time) = (&mut *self.leases.lock(), Instant::now(), HOST_CLOCK.estimate());
        let (mut given, mut bytes) = (Vec::new(), 0);
        for path in retained.agenda.due(protocol, time, ended) {
            let Some(kept) = retained.get(path).filter(|kept| kept.is_alive(time)) else { continue };
            if leases.get(path).is_none_or(|&(version, until)| version != kept.position || until <= now) {
                leases.insert(path.clone(), (kept.position, now + LEASE));
                bytes += kept.bytes.len();
                given.push(kept.clone());
            }
            if given.len() == MOST_NOTES || bytes >= MOST_BYTES {
                return given;
            }
        }
        leases.retain(|path, (version, _)| retained.get(path).is_some_and(|kept| kept.position == *version));
        given
    }
}

impl Directory {
    /// At the leader of the log of transactions.
    pub(crate) async fn due_notes_here(&self, log: &Topic, protocol: &str) -> Result<Page, Refusal> {
        let (asked, protocol, resources) = (protocol.to_owned(), protocol.to_owned(), self.resources.clone());
        let runs = log.consult_retained(move |retained| retained.agenda.runs(&asked)).await?;
        let ended = self.ended_among(runs, log.tenure_as_leader()).await;
        let messages =
            log.consult_retained(move |retained| resources.executor.lease(retained, &protocol, &ended)).await?;
        Ok(Page { messages, next: None })
    }

    async fn ended_among(&self, mut runs: Vec<u64>, tenure: Option<u64>) -> Vec<u64> {
        let (peers, executor) = (&self.resources.peers, &self.resources.executor);
        runs.retain(|&run| run != executor.run);
        if runs.is_empty() || !peers.exist() {
            return runs;
        }
        let alive = peers.call_all::<u64>(&Call::Run).await;
        let is_missing = |run: u64| alive.iter().all(|&(_, alive)| alive != run);
        let (missing, now) = (&mut *executor.missing.lock(), Instant::now());
        missing.retain(|&run, (noticed_in, _)| is_missing(run) && *noticed_in == tenure);
        runs.retain(|&run| is_missing(run) && now >= missing.entry(run).or_insert((tenure, now)).1 + PATIENCE);
        runs
    }
}

impl Broker {
    /// Some of the notes of this protocol that have fallen due, whoever's they are. Ask every second or so, and again at
    /// once while there are any.
    ///
    /// Each is given to one asker in the cloud, and again after 30 s unless it has been rewritten or removed. Act on it
    /// with [`Note::replacing`], so that it is done once.
    pub async fn due_notes(&self, protocol: &'static str) -> Result<Vec<DueNote>, Refusal> {
        let Some(log) = self.0.log_of_notes().await? else { return Ok(Vec::new()) };
        let call = || (Call::DueNotes(protocol.to_owned()), Vec::new());
        let page = log.at_leader_with(call, || self.0.due_notes_here(&log, protocol), Page::read).await?;
        let due =
            |kept: Kept| Some(DueNote { broker: self.clone(), protocol, note: StoredNote::of(&kept).ok()?, kept });
        Ok(page.messages.into_iter().filter_map(due).collect())
    }
}

/// A note that somebody must act on.
pub struct DueNote {
    broker: Broker,
    protocol: &'static str,
    note: StoredNote,
    kept: Kept,
}

impl DueNote {
    /// Its key, within its identity.
    pub fn key(&self) -> &str {
        self.record().map_or("", NoteRecord::key)
    }

    /// What was written.
    pub fn note(&self) -> &StoredNote {
        &self.note
    }

    /// Whether it is due because the broker that wrote it is gone.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.record().and_then(NoteRecord::trigger), Some(Trigger::EndOfRun(_)))
    }

    /// Opens a session with the credential of the one that wrote it, which is `Denied` if that is no longer in force.
    pub fn connect(&self) -> Result<(Session, Events), Refusal> {
        let writer = self.record().and_then(NoteRecord::writer);
        self.broker.connect(writer.into_iter().fold(self.caller(), Caller::proving))
    }

    /// Removes it, unless it has been rewritten. That takes no credential.
    pub async fn discard(&self) -> Result<(), Refusal> {
        let (directory, mut removal) = (&self.broker.0, Vec::new());
        Note::removal(self.key()).replacing(self.note.version).encode(self.kept.record().path(), None, 0, &mut removal);
        match directory.store_notes(&directory.own_client(self.caller()), &removal).await {
            Err(refusal) if refusal.code != Code::Conflict => Err(refusal),
            _ => Ok(()),
        }
    }

    fn record(&self) -> Option<NoteRecord<'_>> {
        NoteRecord::of(self.kept.record())
    }

    fn caller(&self) -> Caller {
        Caller::new(self.protocol, String::new(), self.key())
    }
}
