//! A broker's data folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Store;
use crate::disk::{Disk, SystemDisk};
use crate::document::{DOCUMENT, DRAFT, Document, ensure_folder, sync_parent};
use crate::error::{Context, StoreError, if_found, unless_full};
use crate::memory::MemoryLog;
use crate::reserve::{LogDisk, Reserve};
use crate::segmented::{DiskLog, OpenSegments};

/// The ending of a log's folder while it is being removed.
const REMOVED: &str = "removed";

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

    fn folder_name(self) -> String {
        format!("{}-{}", self.topic, self.shard)
    }

    fn from_folder_name(name: &str) -> Option<Self> {
        let (topic, shard) = name.split_once('-')?;
        Some(Self { topic: topic.parse().ok()?, shard: shard.parse().ok()? })
    }
}

/// A broker's data folder, locked against other brokers for as long as this value lives.
///
/// The caller opens each log at most once at a time, and drops its [`Store`] before removing it.
pub struct DataFolder {
    disk: Arc<dyn Disk>,
    log_disk: Arc<dyn Disk>,
    reserve: Arc<Reserve>,
    path: PathBuf,
    logs: PathBuf,
    open_segments: Arc<OpenSegments>,
    /// Held while a document is read or written, as two writers would share one draft.
    documents: Mutex<()>,
    _lock: Box<dyn Send + Sync>,
}

impl DataFolder {
    /// Opens and locks the folder, making it if need be.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_on(Arc::new(SystemDisk), path)
    }

    /// Like [`DataFolder::open`], on any file system.
    pub fn open_on(disk: Arc<dyn Disk>, path: &Path) -> Result<Self, StoreError> {
        ensure_folder(&*disk, path)?;
        let lock = match disk.lock(&path.join("lock")) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(StoreError::InUse { folder: path.into() }),
            outcome => outcome.during("lock", path),
        }?;
        let format = Document { disk: disk.clone(), path: path.join("format"), magic: b"TIDFORMT" };
        if format.read()?.is_none() {
            format.replace(&[])?;
        }
        let logs = path.join("logs");
        ensure_folder(&*disk, &logs)?;
        // A broker that was killed may have left names unsynced, on which this one is about to rely.
        for folder in [path, &logs] {
            disk.sync_folder(folder).during("sync", folder)?;
        }
        for name in disk.list(&logs).during("list", &logs)? {
            let folder = logs.join(name);
            if folder.extension().is_some_and(|ending| ending == REMOVED) {
                disk.remove_folder(&folder).during("remove", &folder)?;
            }
        }
        let draft_ending = format!(".{DOCUMENT}.{DRAFT}");
        for name in disk.list(path).during("list", path)?.iter().filter(|name| name.ends_with(&draft_ending)) {
            let draft = path.join(name);
            disk.remove(&draft).during("remove", &draft)?;
        }
        let reserve = Arc::new(Reserve::new(disk.clone(), path));
        reserve.restore();
        Ok(Self {
            disk,
            log_disk: Arc::new(LogDisk(reserve.clone())),
            reserve,
            path: path.into(),
            logs,
            open_segments: Arc::default(),
            documents: Mutex::new(()),
            _lock: lock,
        })
    }

    /// What was last written under `name`, if anything.
    pub fn read_document(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let _alone = self.documents.lock();
        self.document(name)?.read()
    }

    /// Atomically and durably stores a small file. Its name is made of letters, digits, `-` and `_`.
    ///
    /// It works on a full disk too, from space that is held back, unless the document has grown by much.
    pub fn write_document(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(StoreError::misuse(&self.path, format!("the document {name:?} is over 4 GiB")));
        }
        let _alone = self.documents.lock();
        let document = self.document(name)?;
        if self.reserve.affords(&document.path, Document::file_length(bytes)) {
            self.reserve.lend_to(|| document.replace(bytes))?;
        } else {
            document.replace(bytes)?;
        }
        self.reserve.restore();
        Ok(())
    }

    /// Makes or recovers a log on disk.
    pub fn open_disk_log(&self, id: LogId, segment_size: u64) -> Result<Box<dyn Store>, StoreError> {
        let log = DiskLog::open(self.log_disk.clone(), self.log_folder(id)?, segment_size, self.open_segments.clone())?;
        Ok(Box::new(log))
    }

    /// Makes an empty log in memory, whose positions begin above any that it gave before.
    pub fn open_memory_log(&self, id: LogId) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(MemoryLog::open(self.log_disk.clone(), self.log_folder(id)?)?))
    }

    /// Atomically and durably removes a log of either kind, if it exists.
    pub fn remove_log(&self, id: LogId) -> Result<(), StoreError> {
        let folder = self.logs.join(id.folder_name());
        let removed = folder.with_extension(REMOVED);
        if self.reserve.lend_to(|| if_found(self.disk.rename(&folder, &removed)).during("rename", &folder))?.is_some() {
            sync_parent(&*self.disk, &folder)?;
        }
        if_found(self.disk.remove_folder(&removed)).during("remove", &removed)?;
        self.reserve.restore();
        Ok(())
    }

    /// The logs of either kind, in order.
    pub fn logs(&self) -> Result<Vec<LogId>, StoreError> {
        let names = self.disk.list(&self.logs).during("list", &self.logs)?;
        let mut logs: Vec<_> = names.iter().filter_map(|name| LogId::from_folder_name(name)).collect();
        logs.sort_unstable();
        Ok(logs)
    }

    fn log_folder(&self, id: LogId) -> Result<PathBuf, StoreError> {
        let folder = self.logs.join(id.folder_name());
        unless_full(ensure_folder(&*self.log_disk, &folder))?;
        Ok(folder)
    }

    fn document(&self, name: &str) -> Result<Document, StoreError> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(StoreError::misuse(&self.path, format!("{name:?} cannot name a document")));
        }
        Ok(Document { disk: self.disk.clone(), path: self.path.join(format!("{name}.{DOCUMENT}")), magic: b"TIDDOCMT" })
    }
}

impl std::fmt::Debug for DataFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataFolder").field("path", &self.path).finish_non_exhaustive()
    }
}
