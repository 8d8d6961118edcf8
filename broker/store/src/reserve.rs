//! Space held back so that documents and acknowledgements can be written on a full disk, since that is how space gets
//! freed.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::disk::{Disk, DiskFile};
use crate::document::{BLOCK, DOCUMENT, sync_parent};
use crate::error::{Context, Result, StoreError, if_found, is_full};
use crate::names::RESERVE;

/// What only documents may use, beyond the length of the largest one's file.
const FOR_DOCUMENTS: u64 = 256 << 10;
/// What checkpoints and entries without messages may use too.
const FOR_LOGS: u64 = 2 << 20;
const MARGIN: u64 = FOR_DOCUMENTS + FOR_LOGS;
/// A write may take this much more than its length, in whole blocks and the file system's own records.
const OVERHEAD: u64 = 4 * BLOCK as u64;
/// How much of the reserve is written at a time.
const PIECE: usize = 16 * BLOCK;

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    path: PathBuf,
    /// The length that the file should have, while there was no room for all of it. Logs share this lock while they
    /// take space, so they can take none while the reserve is released.
    owed: RwLock<Option<u64>>,
}

impl Reserve {
    pub(crate) fn new(disk: Arc<dyn Disk>, folder: &Path) -> Self {
        Self { disk, folder: folder.into(), path: folder.join(RESERVE), owed: RwLock::new(None) }
    }

    /// Best effort: sizes the reserve for the documents as they now are, as far as there is room.
    pub(crate) fn restore(&self) {
        let Ok(largest) = self.largest_document() else { return };
        if self.length_of(&self.path).ok() != Some(largest + MARGIN) {
            let mut owed = self.owed.write();
            *owed = self.claim(largest + MARGIN);
        }
    }

    /// Makes a change, and if the disk is full, makes it again in the reserve's space.
    pub(crate) fn lend_to<T>(&self, change: impl Fn() -> Result<T>) -> Result<T> {
        let outcome = change();
        if !matches!(outcome, Err(StoreError::Full { .. })) {
            return outcome;
        }
        let mut owed = self.owed.write();
        let outcome = self.release().and_then(|()| change());
        *owed = self.claim(self.largest_document().unwrap_or(0) + MARGIN);
        outcome
    }

    /// Whether the reserve could pay for `file` to grow to `length`, and still have room to replace any document.
    pub(crate) fn affords(&self, file: &Path, length: u64) -> bool {
        let growth = length.saturating_sub(self.length_of(file).unwrap_or(0));
        let largest = self.largest_document().unwrap_or(0).max(length);
        growth == 0 || self.length_of(&self.path).is_ok_and(|held| held >= growth + largest)
    }

    /// Runs a step of a log that may take space, once the reserve has had the first pick.
    fn after_reserve<T>(&self, step: impl FnOnce() -> T) -> T {
        if self.owed.read().is_some() {
            let mut owed = self.owed.write();
            *owed = owed.and_then(|length| self.claim(length));
        }
        let _not_released = self.owed.read();
        step()
    }

    /// Runs again a step that met a full disk and writes `length` bytes, in space that the documents can spare.
    fn draw<T>(&self, length: u64, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut owed = self.owed.write();
        let (held, largest) = (self.length_of(&self.path)?, self.largest_document()?);
        let kept = held.saturating_sub(length + OVERHEAD);
        if kept < largest + FOR_DOCUMENTS {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = self.disk.open(&self.path)?;
        let outcome = file.cut(kept).and_then(|()| file.sync()).and_then(|()| step());
        *owed = self.claim(largest + MARGIN);
        outcome
    }

    fn release(&self) -> Result<()> {
        if_found(self.disk.remove(&self.path)).during("remove", &self.path)?;
        // Some file systems reuse blocks only once their release is durable.
        sync_parent(&*self.disk, &self.path)
    }

    /// Brings the file to `length`, keeping whatever part fits. Returns `length` if only room was lacking.
    fn claim(&self, length: u64) -> Option<u64> {
        match self.resize(length).during("write", &self.path) {
            Ok(()) => None,
            Err(StoreError::Full { .. }) => Some(length),
            Err(error) => {
                tracing::warn!(%error, "no space is held back for changing the topics on a full disk");
                None
            }
        }
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        let file = if_found(self.disk.open(&self.path))?.map_or_else(|| self.disk.create(&self.path), Ok)?;
        let held = file.length()?;
        if held > length {
            return file.cut(length);
        }
        let mut piece = vec![0; PIECE];
        for offset in (held..length).step_by(PIECE) {
            // A file system that compresses would give zeros no space.
            getrandom::fill(&mut piece).map_err(|cause| io::Error::other(cause.to_string()))?;
            file.write_at(offset, &mut [IoSlice::new(&piece[..(length - offset).min(PIECE as u64) as usize])])?;
        }
        file.sync()
    }

    fn largest_document(&self) -> io::Result<u64> {
        let paths = self.disk.list(&self.folder)?.into_iter().map(|name| self.folder.join(name));
        let mut documents = paths.filter(|path| path.extension().is_some_and(|ending| ending == DOCUMENT));
        documents.try_fold(0, |largest, path| Ok(self.length_of(&path)?.max(largest)))
    }

    fn length_of(&self, path: &Path) -> io::Result<u64> {
        if_found(self.disk.open(path))?.map_or(Ok(0), |file| file.length())
    }
}

/// The disk as one log sees it: it gets only the space that the reserve does not want, unless it is allowed to draw.
#[derive(Clone)]
pub(crate) struct LogDisk {
    reserve: Arc<Reserve>,
    may_draw: Arc<AtomicBool>,
}

impl LogDisk {
    pub(crate) fn new(reserve: Arc<Reserve>) -> Self {
        Self { reserve, may_draw: Arc::default() }
    }

    /// Says whether what is written from now on may draw on the reserve, and returns what held before.
    pub(crate) fn allow_drawing(&self, allowed: bool) -> bool {
        self.may_draw.swap(allowed, Ordering::Relaxed)
    }

    fn may_draw(&self) -> bool {
        self.may_draw.load(Ordering::Relaxed)
    }

    fn take_space<T>(&self, length: u64, mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match self.reserve.after_reserve(&mut step) {
            Err(error) if is_full(&error) && self.may_draw() => self.reserve.draw(length, step),
            outcome => outcome,
        }
    }

    fn wrap(&self, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        Arc::new(LogFile { disk: self.clone(), file })
    }
}

impl Disk for LogDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap(self.reserve.disk.open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap(self.take_space(0, || self.reserve.disk.create(path))?))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.reserve.disk.lock(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.reserve.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.reserve.disk.remove(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.take_space(0, || self.reserve.disk.create_folder(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.reserve.disk.remove_folder(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.reserve.disk.sync_folder(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.reserve.disk.list(path)
    }
}

struct LogFile {
    disk: LogDisk,
    file: Arc<dyn DiskFile>,
}

impl DiskFile for LogFile {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.file.read_at(offset, length)
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        if !self.disk.may_draw() {
            return self.disk.reserve.after_reserve(|| self.file.write_at(offset, parts));
        }
        // A write uses up its slices, and this one may be made twice.
        let length = parts.iter().map(|part| part.len() as u64).sum();
        self.disk.take_space(length, || self.file.write_at(offset, &mut parts.to_vec()))
    }

    fn length(&self) -> io::Result<u64> {
        self.file.length()
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.file.cut(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
