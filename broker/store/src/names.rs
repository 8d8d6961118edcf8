//! What the files of a data folder are called.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::Disk;
use crate::document::{DOCUMENT, Document};
use crate::envelope::Magic;
use crate::error::{Context, Result, StoreError, if_found};

pub(crate) const LOCK: &str = "lock";
pub(crate) const LOGS: &str = "logs";
pub(crate) const RESERVE: &str = "reserve";
pub(crate) const FORMAT: &str = "format";
/// Lists the files of a backup.
pub(crate) const MANIFEST: &str = "manifest";
/// Is there from the first step of a backup or a restore until the last.
pub(crate) const INCOMPLETE: &str = "incomplete";

/// Names a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    /// The topic's id.
    pub topic: u64,
    /// The shard of that topic.
    pub shard: u16,
}

impl LogId {
    /// The journal of changes to the catalog that are newer than its document.
    pub const CATALOG: Self = Self { topic: 0, shard: 0 };
    /// The transactions that are committed.
    pub const TRANSACTIONS: Self = Self { topic: 0, shard: 1 };
    /// The catalog of a cloud, as its members replicate it.
    pub const CLOUD_CATALOG: Self = Self { topic: 0, shard: 2 };

    /// Whether it is a topic's log, rather than one of the broker's own.
    pub fn is_topic(self) -> bool {
        self.topic != 0
    }

    fn folder_name(self) -> String {
        format!("{}-{}", self.topic, self.shard)
    }

    pub(crate) fn from_folder_name(name: &str) -> Option<Self> {
        let (topic, shard) = name.split_once('-')?;
        Some(Self { topic: topic.parse().ok()?, shard: shard.parse().ok()? })
    }
}

/// A data folder or a backup, which need not be locked.
#[derive(Clone)]
pub(crate) struct Root {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) path: PathBuf,
}

impl Root {
    pub(crate) fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        match self.disk.lock(&self.path.join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(StoreError::InUse { folder: self.path.clone() })
            }
            outcome => outcome.during("lock", &self.path),
        }
    }

    /// The names in one of its folders, in order; none if that is missing.
    pub(crate) fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let mut names = if_found(self.disk.list(folder)).during("list", folder)?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn holds(&self, name: &str) -> Result<bool> {
        Ok(self.list(&self.path)?.iter().any(|held| held == name))
    }

    pub(crate) fn check_complete(&self) -> Result<()> {
        if self.holds(INCOMPLETE)? { Err(StoreError::Incomplete { folder: self.path.clone() }) } else { Ok(()) }
    }

    pub(crate) fn format(&self) -> Document {
        self.small_file(FORMAT, b"TIDFORMT")
    }

    pub(crate) fn manifest(&self) -> Document {
        self.small_file(MANIFEST, b"TIDMANIF")
    }

    pub(crate) fn document(&self, name: &str) -> Document {
        self.small_file(&format!("{name}.{DOCUMENT}"), b"TIDDOCMT")
    }

    /// The names of the broker's documents, in order.
    pub(crate) fn documents(&self) -> Result<Vec<String>> {
        let ending = format!(".{DOCUMENT}");
        Ok(self.list(&self.path)?.iter().filter_map(|name| name.strip_suffix(&ending)).map(str::to_owned).collect())
    }

    pub(crate) fn log_folder(&self, id: LogId) -> PathBuf {
        self.path.join(LOGS).join(id.folder_name())
    }

    /// The logs of either kind, in order.
    pub(crate) fn logs(&self) -> Result<Vec<LogId>> {
        let names = self.list(&self.path.join(LOGS))?;
        let mut logs: Vec<_> = names.iter().filter_map(|name| LogId::from_folder_name(name)).collect();
        logs.sort_unstable();
        Ok(logs)
    }

    fn small_file(&self, name: &str, magic: Magic) -> Document {
        Document { disk: self.disk.clone(), path: self.path.join(name), magic }
    }
}
