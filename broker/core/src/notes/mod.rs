//! Notes: what a gateway must remember of a session, whichever broker its client comes back to.
//!
//! A note is written as part of a transaction and retained by the log of those, so it is synced, replicated and
//! checkpointed as that is, and can commit together with messages.

mod due;
mod record;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use bytes::Bytes;
use tidings_wire::{Refusal, Timestamp, Transaction};

pub use self::due::DueNote;
pub(crate) use self::due::Executor;
pub(crate) use self::record::{NoteRecord, Trigger, is_note, owner_of_note};
use crate::claims::displaced;
use crate::client::Client;
use crate::directory::Directory;
use crate::log::storage_failure;
use crate::state::Kept;
use crate::topic::{Query, Topic};
use crate::transaction::Sender;

/// A change to the note with some key, which is any text of up to 1 KiB.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Note<'a> {
    key: &'a str,
    value: Option<&'a [u8]>,
    expiry: Option<Timestamp>,
    due: Due,
    replaces: u64,
}

#[derive(Clone, Copy, Debug)]
enum Due {
    Never,
    At(Timestamp),
    IfAbandoned,
}

impl<'a> Note<'a> {
    /// Gives the key this value, which is stored in clear: never the body of a message for a sealed topic.
    pub fn new(key: &'a str, value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::removal(key) }
    }

    /// Removes the note, if there is one.
    pub fn removal(key: &'a str) -> Self {
        Self { key, value: None, expiry: None, due: Due::Never, replaces: 0 }
    }

    /// It ceases to exist then, and nobody is told.
    pub fn expiring(self, at: Timestamp) -> Self {
        Self { expiry: Some(at), ..self }
    }

    /// [`Broker::due_notes`](crate::Broker::due_notes) gives it from then on.
    pub fn due(self, at: Timestamp) -> Self {
        Self { due: Due::At(at), ..self }
    }

    /// It falls due, instead, once this broker has restarted or has been out of reach for some seconds.
    pub fn due_if_abandoned(self) -> Self {
        Self { due: Due::IfAbandoned, ..self }
    }

    /// The whole write is refused with `Conflict` unless the note has this version.
    pub fn replacing(self, version: u64) -> Self {
        Self { replaces: version, ..self }
    }
}

/// A note as it was last written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredNote {
    /// What it says.
    pub value: Bytes,
    /// Higher with each write.
    pub version: u64,
    /// When it was stored.
    pub written: Timestamp,
}

impl StoredNote {
    fn of(kept: &Kept) -> Result<Self, Refusal> {
        let value = NoteRecord::of(kept.record()).and_then(NoteRecord::value);
        let value = value.ok_or_else(|| storage_failure("a session's state is from a newer Tidings; use that"))?;
        Ok(Self { value: kept.bytes.slice_ref(value), version: kept.position, written: kept.stored_time })
    }
}

/// The notes of one protocol and identity. It outlives its session.
#[derive(Clone)]
pub struct Notebook {
    pub(crate) directory: Arc<Directory>,
    pub(crate) client: Arc<Client>,
}

impl Notebook {
    /// The note with this key, as of every write that was answered before.
    pub async fn read(&self, key: &str) -> Result<Option<StoredNote>, Refusal> {
        let query = Query::At(record::path_of(&self.client, key)?);
        let Some(log) = self.directory.log_of_notes().await? else { return Ok(None) };
        Box::pin(log.retained(&query)).await?.messages.first().map(StoredNote::of).transpose()
    }

    /// Stores all of them or none, and returns their version. After `Unavailable` or `NoMajority` either may be so.
    pub async fn write(&self, notes: &[Note<'_>]) -> Result<u64, Refusal> {
        self.directory.store_notes(&self.client, &self.encode(notes)?).await
    }

    /// Their records, unless another connection has taken this one's place.
    pub(crate) fn encode(&self, notes: &[Note<'_>]) -> Result<Vec<u8>, Refusal> {
        if self.client.is_displaced.load(Acquire) {
            return Err(displaced());
        }
        let (run, mut records) = (self.directory.resources.executor.run, Vec::new());
        let writer = self.client.principal.as_ref().and(self.client.credential());
        for note in notes {
            note.encode(&record::path_of(&self.client, note.key)?, writer, run, &mut records);
        }
        Ok(records)
    }
}

impl Directory {
    /// `None` on a lone broker that has never had a note or a transaction.
    async fn log_of_notes(self: &Arc<Self>) -> Result<Option<Arc<Topic>>, Refusal> {
        match self.transactions.log() {
            None if self.resources.peers.exist() => Box::pin(self.transaction_log()).await.map(Some),
            log => Ok(log),
        }
    }

    async fn store_notes(self: &Arc<Self>, client: &Arc<Client>, records: &[u8]) -> Result<u64, Refusal> {
        let nothing = Transaction::default().encode();
        Ok(self.commit_transaction(client, &nothing, records, Sender::default()).await?.position)
    }
}
