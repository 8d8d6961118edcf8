//! A broker's data folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, SystemDisk};
use crate::document::{DOCUMENT, DRAFT, Document, ensure_folder, sync_parent};
use crate::error::{Context, StoreError, if_found, unless_full};
use crate::memory::MemoryLog;
use crate::names::{LOGS, LogId, MANIFEST, Root};
use crate::reserve::{LogDisk, Reserve};
use crate::segmented::{DiskLog, OpenSegments};
use crate::{ReplicaStore, Store};

/// The ending of a log's folder while it is being removed.
const REMOVED: &str = "removed";

/// A broker's data folder, locked against other brokers for as long as this value lives.
///
/// The caller opens each log at most once at a time, and drops its [`Store`] before removing it.
pub struct DataFolder {
    root: Root,
    reserve: Arc<Reserve>,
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
        let root = Root { disk: disk.clone(), path: path.into() };
        let lock = root.lock()?;
        root.check_complete()?;
        let format = root.format();
        if format.read()?.is_none() {
            format.replace(&[])?;
        }
        let logs = path.join(LOGS);
        ensure_folder(&*disk, &logs)?;
        // A backup that a broker runs on is a backup no longer.
        if root.holds(MANIFEST)? {
            disk.remove(&path.join(MANIFEST)).during("remove", &path.join(MANIFEST))?;
        }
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
        Ok(Self { root, reserve, open_segments: Arc::default(), documents: Mutex::new(()), _lock: lock })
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
            return Err(StoreError::misuse(&self.root.path, format!("the document {name:?} is over 4 GiB")));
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
        Ok(self.open_replica(id, segment_size)?)
    }

    /// Like [`DataFolder::open_disk_log`], for a log that is, or is to be, one of several replicas.
    pub fn open_replica(&self, id: LogId, segment_size: u64) -> Result<Box<dyn ReplicaStore>, StoreError> {
        let log = DiskLog::open(self.log_disk(), self.log_folder(id)?, segment_size, self.open_segments.clone())?;
        Ok(Box::new(log))
    }

    /// Whether a log has any file.
    pub fn has_log(&self, id: LogId) -> Result<bool, StoreError> {
        Ok(!self.root.list(&self.root.log_folder(id))?.is_empty())
    }

    /// Makes an empty log in memory, whose positions begin above any that it gave before.
    pub fn open_memory_log(&self, id: LogId) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(MemoryLog::open(Arc::new(self.log_disk()), self.log_folder(id)?)?))
    }

    /// Atomically and durably removes a log of either kind, if it exists.
    pub fn remove_log(&self, id: LogId) -> Result<(), StoreError> {
        let folder = self.root.log_folder(id);
        let removed = folder.with_extension(REMOVED);
        if self
            .reserve
            .lend_to(|| if_found(self.root.disk.rename(&folder, &removed)).during("rename", &folder))?
            .is_some()
        {
            sync_parent(&*self.root.disk, &folder)?;
        }
        if_found(self.root.disk.remove_folder(&removed)).during("remove", &removed)?;
        self.reserve.restore();
        Ok(())
    }

    /// What was last noted about a log, if anything.
    pub fn note(&self, id: LogId) -> Result<Option<Vec<u8>>, StoreError> {
        self.note_file(id).read()
    }

    /// Durably keeps, or with `None` removes, a few bytes about a log that outlive its folder.
    pub fn set_note(&self, id: LogId, bytes: Option<&[u8]>) -> Result<(), StoreError> {
        let note = self.note_file(id);
        match bytes {
            Some(bytes) => note.replace(bytes),
            None => if_found(self.root.disk.remove(&note.path)).during("remove", &note.path).map(drop),
        }
    }

    fn note_file(&self, id: LogId) -> Document {
        let path = self.root.log_folder(id).with_extension("note");
        Document { disk: self.root.disk.clone(), path, magic: b"TIDLNOTE" }
    }

    /// The logs of either kind, in order.
    pub fn logs(&self) -> Result<Vec<LogId>, StoreError> {
        self.root.logs()
    }

    fn log_disk(&self) -> LogDisk {
        LogDisk::new(self.reserve.clone())
    }

    fn log_folder(&self, id: LogId) -> Result<PathBuf, StoreError> {
        let folder = self.root.log_folder(id);
        unless_full(ensure_folder(&self.log_disk(), &folder))?;
        Ok(folder)
    }

    fn document(&self, name: &str) -> Result<Document, StoreError> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(StoreError::misuse(&self.root.path, format!("{name:?} cannot name a document")));
        }
        Ok(self.root.document(name))
    }
}

impl std::fmt::Debug for DataFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataFolder").field("path", &self.root.path).finish_non_exhaustive()
    }
}
