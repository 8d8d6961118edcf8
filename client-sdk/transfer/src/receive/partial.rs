//! Where an item is until it is whole.
//!
//! ```text
//! OUT/.tidings-partial/HASH OF THE NAME/journal    "tidings partial 1", and the digest of the listing; locked in use
//!                                       item       the file or the folder, as far as it has come
//!                                       leaving    the whole item on its way out, or the one that it has replaced
//! ```

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::filling::make_folder;
use crate::item::{At, FileError, Listing};

pub(super) const HIDDEN: &str = ".tidings-partial";
/// Where what is replaced waits, on a file system that cannot exchange two names.
pub(super) const ASIDE: &str = "replaced";
/// One that nobody has gone on with for this long is deleted.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

/// The sole right to receive the item of one name. It leaves nothing behind but what a later attempt can use.
pub(super) struct Partial {
    folder: PathBuf,
    journal: File,
}

impl Partial {
    /// `None` while another has it, in this process or not.
    pub(super) fn claim(out: &Path, name: &OsStr) -> Result<Option<Self>, FileError> {
        let folder = folder_of(out, name);
        make_folder(out)?;
        match make_private(&out.join(HIDDEN)).and_then(|()| make_private(&folder)).and_then(|()| Self::lock(&folder)) {
            // Another has just tidied up.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(Some(partial)) => partial.mend(&out.join(name)).map(|()| Some(partial)),
            outcome => outcome.at(&folder),
        }
    }

    /// How long whoever has the name has not gone on with its item.
    pub(super) fn idleness(out: &Path, name: &OsStr) -> Duration {
        let used_at = folder_of(out, name).join("journal").metadata().and_then(|journal| journal.modified());
        used_at.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default()
    }

    /// Shows that it is being gone on with.
    pub(super) fn touch(&self) {
        let _ = self.journal.set_modified(SystemTime::now());
    }

    /// Undoes or finishes an [`exchange`] that was cut short.
    fn mend(&self, target: &Path) -> Result<(), FileError> {
        let aside = self.folder.join(ASIDE);
        match (aside.symlink_metadata(), target.symlink_metadata()) {
            (Ok(_), Err(_)) => fs::rename(&aside, target).at(&aside),
            _ => remove(&aside),
        }
    }

    fn lock(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join("journal");
        let journal = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        match journal.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            outcome => outcome?,
        }
        let is_still_there = journal.metadata()?.ino() == path.symlink_metadata()?.ino();
        Ok(is_still_there.then(|| Self { folder: folder.to_owned(), journal }))
    }

    pub(super) fn item(&self) -> PathBuf {
        self.folder.join("item")
    }

    /// Keeps what is there only if it has this listing. Returns how many bytes of the contents that seems to be.
    pub(super) fn adopt(&self, listing: &Listing) -> Result<u64, FileError> {
        let (wanted, mut found) = (format!("tidings partial 1\n{}\n", listing.digest()), Vec::new());
        (&self.journal).take(1024).read_to_end(&mut found).at(&self.folder)?;
        if found != wanted.as_bytes() {
            self.discard()?;
            self.journal.set_len(0).at(&self.folder)?;
        }
        // Even if it is the same, since its time says when it was last of use.
        self.journal.write_all_at(wanted.as_bytes(), 0).and_then(|()| self.journal.sync_data()).at(&self.folder)?;

        let mut held = 0;
        for entry in listing.entries(&self.item()).filter(|entry| entry.size > 0) {
            let length = entry.path.symlink_metadata().map_or(0, |file| file.len().min(entry.size));
            held += length;
            if length < entry.size {
                break;
            }
        }
        Ok(held)
    }

    pub(super) fn discard(&self) -> Result<(), FileError> {
        remove(&self.item())
    }

    /// Moves the item to its place in one step. Returns `false` if something else is there, which stays.
    pub(super) fn deliver(&self, target: &Path, replaces: bool) -> Result<bool, FileError> {
        let (item, leaving) = (self.item(), self.folder.join("leaving"));
        if replaces && target.symlink_metadata().is_ok() {
            // What is replaced may hold links, and must never be taken for a partial item.
            remove(&leaving)?;
            fs::rename(&item, &leaving).at(&item)?;
            exchange(&leaving, target).at(target)?;
            return Ok(true);
        }
        match renameat_with(CWD, &item, CWD, target, RenameFlags::NOREPLACE) {
            Err(_) if target.symlink_metadata().is_ok() => Ok(false),
            Err(error) if is_unsupported(error) => fs::rename(&item, target).map(|()| true).at(target),
            outcome => outcome.map(|()| true).at(target),
        }
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let is_empty = remove(&self.folder.join("leaving")).is_ok() && self.item().symlink_metadata().is_err();
        if is_empty && fs::remove_file(self.folder.join("journal")).is_ok() {
            // Each fails if somebody else has a use for it by now.
            let _ = self.folder.ancestors().take(2).try_for_each(fs::remove_dir);
        }
    }
}

/// Deletes the partial items that have expired.
pub(super) fn sweep(out: &Path, now: SystemTime) {
    let hidden = out.join(HIDDEN);
    if !hidden.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return;
    }
    let entries = fs::read_dir(hidden).into_iter().flatten().flatten();
    for folder in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let Ok(Some(partial)) = Partial::lock(&folder.path()) else { continue };
        let used_at = partial.journal.metadata().and_then(|journal| journal.modified());
        if used_at.is_ok_and(|at| now.duration_since(at).is_ok_and(|idle| idle > KEPT_FOR))
            && let Err(error) = partial.discard()
        {
            tracing::warn!("cannot delete the expired {error}");
        }
    }
}

fn folder_of(out: &Path, name: &OsStr) -> PathBuf {
    out.join(HIDDEN).join(&blake3::hash(name.as_encoded_bytes()).to_hex()[..32])
}

/// Makes a folder, or accepts one. A link to one will not do.
fn make_private(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if folder.symlink_metadata()?.is_dir() => Ok(()),
        _ => Err(io::Error::other(format!("something that is no folder stands in the way of {HIDDEN}; remove it"))),
    }
}

/// A file, a link or a folder, if it is there. No link is followed.
pub(super) fn remove(path: &Path) -> Result<(), FileError> {
    let remove = |it: fs::Metadata| if it.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match path.symlink_metadata().and_then(remove) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.at(path),
    }
}

fn exchange(new: &Path, old: &Path) -> io::Result<()> {
    match renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE) {
        Err(error) if is_unsupported(error) => {
            let aside = new.with_file_name(ASIDE);
            fs::rename(old, &aside)?;
            fs::rename(new, old).inspect_err(|_| drop(fs::rename(&aside, old)))?;
            fs::rename(aside, new)
        }
        outcome => Ok(outcome?),
    }
}

/// As on a network's file system.
fn is_unsupported(error: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&error)
}
