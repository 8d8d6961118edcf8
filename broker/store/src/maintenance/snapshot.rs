//! A consistent view of a data folder in which a broker may be working.
//!
//! The parts are pinned one after another, each before whatever could explain it: how far transactions were carried,
//! the topics, the transactions, the catalog's journal, the catalog. So whatever a topic holds of a transaction, the
//! copy has the whole of it to carry again, and every log's topic is known to the catalog or known to be deleted.
//! Only then does the slow part begin, the copying.

use super::{CARRIED, CATALOG};
use crate::document::{Copies, ensure_folder};
use crate::error::{Result, StoreError};
use crate::memory;
use crate::names::{LOGS, LogId, Root};
use crate::segmented::Pinned;

/// How often a trim of the transactions may spoil a snapshot.
const ATTEMPTS: usize = 100;

#[derive(Default)]
pub(super) struct Snapshot {
    documents: Vec<(String, Copies)>,
    disk_logs: Vec<(LogId, Pinned)>,
    memory_logs: Vec<(LogId, Copies)>,
}

impl Snapshot {
    pub(super) fn take(root: &Root) -> Result<Self> {
        for _ in 0..ATTEMPTS {
            if let Some(snapshot) = Self::try_to_take(root)? {
                return Ok(snapshot);
            }
        }
        Err(StoreError::unsuitable(&root.path, "changes faster than its files can be opened; try again"))
    }

    fn try_to_take(root: &Root) -> Result<Option<Self>> {
        let mut snapshot = Self::default();
        let first_kept = Pinned::first_position_in(root.disk.clone(), root.log_folder(LogId::TRANSACTIONS))?;
        snapshot.add_document(root, CARRIED)?;
        let first_needed = snapshot.first_not_carried().unwrap_or(0).max(first_kept);
        for id in root.logs()?.into_iter().filter(|id| id.is_topic()) {
            snapshot.add_log(root, id)?;
        }
        // One that was carried and trimmed meanwhile may have reached only some of the topics as they were pinned.
        if snapshot.add_log(root, LogId::TRANSACTIONS)?.is_some_and(|first| first > first_needed) {
            return Ok(None);
        }
        snapshot.add_log(root, LogId::CLOUD_CATALOG)?;
        snapshot.add_log(root, LogId::CATALOG)?;
        snapshot.add_document(root, CATALOG)?;
        for name in root.documents()?.iter().filter(|name| ![CARRIED, CATALOG].contains(&name.as_str())) {
            snapshot.add_document(root, name)?;
        }
        Ok(Some(snapshot))
    }

    /// The position that the document of carried transactions gives.
    fn first_not_carried(&self) -> Option<u64> {
        let (_, carried) = self.documents.iter().find(|(name, _)| name == CARRIED)?;
        serde_json::from_slice::<serde_json::Value>(carried.body.as_ref()?).ok()?["next"].as_u64()
    }

    fn add_document(&mut self, root: &Root, name: &str) -> Result<()> {
        self.documents.extend(root.document(name).examine()?.map(|copies| (name.to_owned(), copies)));
        Ok(())
    }

    /// Returns a disk log's first position.
    fn add_log(&mut self, root: &Root, id: LogId) -> Result<Option<u64>> {
        let folder = root.log_folder(id);
        self.memory_logs.extend(memory::reservation(root.disk.clone(), &folder).examine()?.map(|copies| (id, copies)));
        let pinned = Pinned::open(root.disk.clone(), folder)?;
        let first_position = pinned.as_ref().map(Pinned::first_position);
        self.disk_logs.extend(pinned.map(|pinned| (id, pinned)));
        Ok(first_position)
    }

    /// Durably.
    pub(super) fn write_to(self, copy: &Root) -> Result<()> {
        ensure_folder(&*copy.disk, &copy.path.join(LOGS))?;
        for (id, pinned) in self.disk_logs {
            pinned.copy_to(copy.log_folder(id))?;
        }
        for (id, copies) in &self.memory_logs {
            let folder = copy.log_folder(*id);
            ensure_folder(&*copy.disk, &folder)?;
            memory::reservation(copy.disk.clone(), &folder).replace_with(copies)?;
        }
        for (name, copies) in &self.documents {
            copy.document(name).replace_with(copies)?;
        }
        copy.format().replace(&[])
    }
}
