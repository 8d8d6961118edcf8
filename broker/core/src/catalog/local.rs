//! The catalog of a cloud of one: a document, replaced whole, and a journal of the changes to durables and duties since.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tidings_store::{DataFolder, LogId, Store, StoreError};
use tidings_wire::{Entry, EntryKind, Refusal};
use tokio::sync::watch;

use super::{Amendment, Catalog, CatalogState, Change, DutyBook, DutyChange, Placement};
use crate::log::storage_failure;
use crate::workers::blocking;

const DOCUMENT: &str = "catalog";
const FORMAT: u32 = 1;

/// The journal is folded into the document when it is longer than both that and this.
const JOURNAL_BYTES: u64 = 1 << 20;

/// The catalog of a broker on its own.
pub struct LocalCatalog(Arc<Files>);

struct Files {
    folder: Arc<DataFolder>,
    state: Mutex<Arc<CatalogState>>,
    journal: Mutex<Journal>,
    revision: watch::Sender<u64>,
}

#[derive(Default)]
struct Journal {
    /// Made on first use.
    log: Option<Box<dyn Store>>,
    document_bytes: u64,
}

impl LocalCatalog {
    /// Blocks.
    pub fn open(folder: Arc<DataFolder>) -> Result<Self, Refusal> {
        let (logs, mut journal) = (folder.logs().map_err(storage_failure)?, Journal::default());
        let mut state = match folder.read_document(DOCUMENT).map_err(storage_failure)? {
            Some(bytes) => {
                journal.document_bytes = bytes.len() as u64;
                decode(&bytes)?
            }
            None if !logs.is_empty() => {
                return Err(storage_failure(
                    "the data folder holds logs but no catalog; restore the file `catalog.document`",
                ));
            }
            None => {
                let cloud = format!("{:016x}", getrandom::u64().map_err(storage_failure)?);
                let state = CatalogState {
                    format: FORMAT,
                    cloud,
                    revision: 0,
                    members: BTreeMap::new(),
                    transactions: Placement::default(),
                    topics: BTreeMap::new(),
                    durables: BTreeMap::new(),
                    duties: DutyBook::default(),
                    policy: None,
                };
                journal.fold(&folder, &state)?;
                state
            }
        };
        if logs.contains(&LogId::CATALOG) {
            replay(journal.log(&folder).map_err(storage_failure)?, &mut state)?;
        }
        let revision = watch::Sender::new(state.revision);
        Ok(Self(Arc::new(Files { folder, revision, state: Mutex::new(Arc::new(state)), journal: Mutex::new(journal) })))
    }

    /// Durably takes another state, as a member of a cloud does that is given one. Blocks.
    pub fn replace(&self, state: CatalogState) -> Result<(), Refusal> {
        let mut journal = self.0.journal.lock();
        journal.fold(&self.0.folder, &state)?;
        let revision = state.revision;
        *self.0.state.lock() = Arc::new(state);
        self.0.revision.send_replace(revision);
        Ok(())
    }
}

impl Catalog for LocalCatalog {
    fn current(&self) -> Arc<CatalogState> {
        self.0.state.lock().clone()
    }

    fn revisions(&self) -> watch::Receiver<u64> {
        self.0.revision.subscribe()
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(async { Ok(()) })
    }

    fn propose(&self, seen: u64, change: Change) -> BoxFuture<'_, Result<bool, Refusal>> {
        let files = self.0.clone();
        Box::pin(blocking(move || files.commit(seen, change)))
    }
}

impl Files {
    fn commit(&self, seen: u64, change: Change) -> Result<bool, Refusal> {
        let mut journal = self.journal.lock();
        let revision = self.state.lock().revision + 1;
        if revision != seen + 1 {
            return Ok(false);
        }
        // Logs are made and removed on the word of a topic's change, so that goes where a full disk has room for it.
        let is_frequent = match &change {
            Change::CreateDurable(..) | Change::UpdateDurables(_) | Change::DeleteDurable(_) => true,
            Change::Duties(DutyChange(it), _) => {
                matches!(it, Amendment::Declare(..) | Amendment::Delete(_) | Amendment::Post(_))
            }
            _ => false,
        };
        if is_frequent && journal.append(&self.folder, revision, &change) {
            Arc::make_mut(&mut self.state.lock()).apply(change);
        } else {
            let mut state = self.state.lock().clone();
            Arc::make_mut(&mut state).apply(change);
            journal.fold(&self.folder, &state)?;
            *self.state.lock() = state;
        }
        self.revision.send_replace(revision);
        Ok(true)
    }
}

impl Journal {
    fn log(&mut self, folder: &DataFolder) -> Result<&mut dyn Store, StoreError> {
        let log = self.log.take().map_or_else(|| folder.open_disk_log(LogId::CATALOG, JOURNAL_BYTES), Ok)?;
        Ok(self.log.insert(log).as_mut())
    }

    /// Whether the change is stored. It is written twice, as the document is, so that damage to one copy loses nothing.
    fn append(&mut self, folder: &DataFolder, revision: u64, change: &Change) -> bool {
        let longest = self.document_bytes.max(JOURNAL_BYTES);
        let (Ok(log), Ok(payload)) = (self.log(folder), serde_json::to_vec(&(revision, change))) else { return false };
        let (end, entry) = (log.extent(), Entry::new(EntryKind::MESSAGES, 1, payload.into()));
        let copies = [0, 1].map(|copy| {
            let mut entry = entry.clone();
            (entry.index, entry.first_position) = (end.next_index + copy, end.next_position + copy);
            entry
        });
        end.bytes <= longest && log.append(&copies).and_then(|()| log.sync()).is_ok()
    }

    fn fold(&mut self, folder: &DataFolder, state: &CatalogState) -> Result<(), Refusal> {
        let bytes = serde_json::to_vec(state).map_err(storage_failure)?;
        folder.write_document(DOCUMENT, &bytes).map_err(storage_failure)?;
        self.document_bytes = bytes.len() as u64;
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.trim_before(log.extent().next_index)) {
            tracing::warn!(%error, "the catalog's journal keeps changes that it no longer needs");
        }
        Ok(())
    }
}

fn replay(journal: &dyn Store, state: &mut CatalogState) -> Result<(), Refusal> {
    let mut next = 0;
    loop {
        let entries = journal.intact_entries(next, 1 << 20).map_err(storage_failure)?;
        let Some(last) = entries.last() else { return Ok(()) };
        next = last.index + 1;
        for entry in &entries {
            let (revision, change): (u64, Change) = serde_json::from_slice(&entry.payload).map_err(unreadable)?;
            if revision > state.revision + 1 && !state.members.is_empty() {
                // The cloud's log brings the rest.
                return Ok(());
            } else if revision > state.revision + 1 {
                let lost = revision - state.revision - 1;
                tracing::error!(lost, "changes to durables or duties are lost to damage; check `tidings durable list`");
            }
            if revision > state.revision {
                state.revision = revision - 1;
                state.apply(change);
            }
        }
    }
}

fn unreadable(cause: serde_json::Error) -> Refusal {
    storage_failure(format_args!("the catalog cannot be read: {cause}"))
}

fn decode(bytes: &[u8]) -> Result<CatalogState, Refusal> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice::<Versioned>(bytes).map_err(unreadable)?.format {
        FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
        newer => Err(storage_failure(format_args!("the catalog has format {newer}; open it with a newer Tidings"))),
    }
}
