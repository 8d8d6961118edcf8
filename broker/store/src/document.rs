//! Small files that cannot be rebuilt, and so hold their envelope twice, each copy padded to whole blocks.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, DiskFile};
use crate::envelope::{self, Magic};
use crate::error::{Context, Result, StoreError, if_found, unless_full};

/// A torn write or a bad sector stays within one block, and so within one copy.
pub(crate) const BLOCK: usize = 4096;
/// The ending of the files that hold the broker's own documents.
pub(crate) const DOCUMENT: &str = "document";
/// Added to a file's name while its replacement is written.
pub(crate) const DRAFT: &str = "new";

/// A file that another process is overwriting can seem damaged, so it is read again this often, and this far apart.
const LOOKS: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

/// A document's file as it was found.
pub(crate) struct Copies {
    bytes: Vec<u8>,
    /// `None` if both copies are bad.
    pub(crate) body: Option<Vec<u8>>,
    pub(crate) both_intact: bool,
}

pub(crate) struct Document {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) path: PathBuf,
    pub(crate) magic: Magic,
}

impl Document {
    /// The body, or `None` if there is no file. A copy that is damaged or behind is repaired from the other.
    pub(crate) fn read(&self) -> Result<Option<Vec<u8>>> {
        let Some(file) = if_found(self.disk.open(&self.path)).during("open", &self.path)? else { return Ok(None) };
        let bytes = self.bytes_of(&*file)?;
        let [first, second] = self.bodies(&bytes)?;
        let body = first.or(second).ok_or_else(|| self.beyond_repair())?;
        if first != second {
            match self.replace(body) {
                Ok(()) => tracing::warn!(file = ?self.path, "repaired one of a file's two copies from the other"),
                Err(error) => tracing::warn!(%error, "could not repair one of a file's two copies"),
            }
        }
        Ok(Some(body.to_vec()))
    }

    pub(crate) fn beyond_repair(&self) -> StoreError {
        StoreError::damaged(&self.path, "both copies fail their checksum")
    }

    pub(crate) fn open_to_read(&self) -> Result<Option<Arc<dyn DiskFile>>> {
        if_found(self.disk.open_to_read(&self.path)).during("open", &self.path)
    }

    /// Reads the file, if there is one, from outside the broker and without changing it.
    pub(crate) fn examine(&self) -> Result<Option<Copies>> {
        self.open_to_read()?.map(|file| self.examine_opened(&*file)).transpose()
    }

    pub(crate) fn examine_opened(&self, file: &dyn DiskFile) -> Result<Copies> {
        let mut bytes = self.bytes_of(file)?;
        for _ in 0..LOOKS {
            if !self.bodies(&bytes)?.contains(&None) {
                break;
            }
            std::thread::sleep(BETWEEN_LOOKS);
            if std::mem::replace(&mut bytes, self.bytes_of(file)?) == bytes {
                break;
            }
        }
        let [first, second] = self.bodies(&bytes)?;
        Ok(Copies { body: first.or(second).map(<[u8]>::to_vec), both_intact: first.and(second).is_some(), bytes })
    }

    /// Writes what was found elsewhere: mended if it can be, and otherwise as it is.
    pub(crate) fn replace_with(&self, copies: &Copies) -> Result<()> {
        match &copies.body {
            Some(body) => self.replace(body),
            None => self.replace_file(&mut [IoSlice::new(&copies.bytes)]),
        }
    }

    /// Makes or replaces the file, atomically and durably.
    pub(crate) fn replace(&self, body: &[u8]) -> Result<()> {
        let copy = self.copy(body);
        self.replace_file(&mut [IoSlice::new(&copy), IoSlice::new(&copy)])
    }

    fn replace_file(&self, parts: &mut [IoSlice<'_>]) -> Result<()> {
        let draft = self.path.with_added_extension(DRAFT);
        let file = self.disk.create(&draft).during("create", &draft)?;
        let written = file.write_at(0, parts).during("write", &draft);
        if let Err(error) = written.and_then(|()| file.sync().during("sync", &draft)) {
            // It would hold space that is short. If it stays, the next draft replaces it.
            let _ = self.disk.remove(&draft);
            return Err(error);
        }
        self.disk.rename(&draft, &self.path).during("rename", &draft)?;
        sync_parent(&*self.disk, &self.path)
    }

    /// Makes the file now if there is room, so that overwriting it later needs none.
    pub(crate) fn make_if_room(&self, body: &[u8]) -> Result<()> {
        unless_full(self.open_or_make(body).map(drop))
    }

    /// The length of the file that would hold `body`.
    pub(crate) fn file_length(body: &[u8]) -> u64 {
        2 * (envelope::OVERHEAD + body.len()).next_multiple_of(BLOCK) as u64
    }

    /// Opens the file. If a full disk kept it or its folder from being made, it is first made with `body`.
    pub(crate) fn open_or_make(&self, body: &[u8]) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = if_found(self.disk.open(&self.path)).during("open", &self.path)? {
            return Ok(file);
        }
        self.path.parent().map_or(Ok(()), |folder| ensure_folder(&*self.disk, folder))?;
        self.replace(body)?;
        self.disk.open(&self.path).during("open", &self.path)
    }

    /// Replaces a body of the same length in the opened file, one copy after the other. It needs no free space.
    pub(crate) fn overwrite(&self, file: &dyn DiskFile, body: &[u8]) -> Result<()> {
        let copy = self.copy(body);
        for offset in [0, copy.len() as u64] {
            file.write_at(offset, &mut [IoSlice::new(&copy)]).during("write", &self.path)?;
            file.sync().during("sync", &self.path)?;
        }
        Ok(())
    }

    fn bytes_of(&self, file: &dyn DiskFile) -> Result<Vec<u8>> {
        file.length().and_then(|length| file.read_at(0, length as usize)).during("read", &self.path)
    }

    fn bodies<'a>(&self, bytes: &'a [u8]) -> Result<[Option<&'a [u8]>; 2]> {
        let body = |copy| envelope::unwrap(self.magic, copy, &self.path);
        Ok([body(bytes)?, body(&bytes[bytes.len() / 2..])?])
    }

    fn copy(&self, body: &[u8]) -> Vec<u8> {
        let mut copy = envelope::wrap(self.magic, body);
        copy.resize(copy.len().next_multiple_of(BLOCK), 0);
        copy
    }
}

/// Durably makes a folder, and any missing above it.
pub(crate) fn ensure_folder(disk: &dyn Disk, path: &Path) -> Result<()> {
    let outcome = match (disk.create_folder(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            ensure_folder(disk, parent)?;
            disk.create_folder(path)
        }
        (outcome, _) => outcome,
    };
    match outcome {
        Ok(()) => sync_parent(disk, path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error).during("create", path),
    }
}

pub(crate) fn sync_parent(disk: &dyn Disk, path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    disk.sync_folder(parent).during("sync", parent)
}
