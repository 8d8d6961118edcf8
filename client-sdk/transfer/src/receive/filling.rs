//! Writes an item's contents into its files, and makes them last.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};

use super::partial::remove;
use crate::item::{At, Entries, FileError, Kind, Listing};

/// The disk is set to work on every so many bytes, so that the sync at the end finds little left to do.
const WRITE_BACK: u64 = 4 << 20;

pub(super) struct Filling<'a> {
    entries: Entries<'a>,
    /// What remains to be passed over, since it is there.
    kept: u64,
    /// `None` once all files are full.
    current: Option<Open>,
}

struct Open {
    file: File,
    path: PathBuf,
    size: u64,
    offset: u64,
}

impl<'a> Filling<'a> {
    /// Keeps the first `start` bytes of the contents that are at `root`, and no more.
    pub(super) fn resume(listing: &'a Listing, root: &Path, start: u64) -> Result<Self, FileError> {
        if start == 0 {
            remove(root)?;
        } else {
            cut_back(listing, root, start)?;
        }
        let mut filling = Self { entries: listing.entries(root), kept: start, current: None };
        filling.advance()?;
        Ok(filling)
    }

    /// The bytes must not reach past the end.
    pub(super) fn write(&mut self, mut bytes: &[u8]) -> Result<(), FileError> {
        while let Some(open) = self.current.as_mut().filter(|_| !bytes.is_empty()) {
            let (part, rest) = bytes.split_at((open.size - open.offset).min(bytes.len() as u64) as usize);
            open.file.write_all_at(part, open.offset).at(&open.path)?;
            let stretch = open.offset / WRITE_BACK;
            (open.offset, bytes) = (open.offset + part.len() as u64, rest);
            if open.offset / WRITE_BACK > stretch {
                begin_writing_back(&open.file, stretch * WRITE_BACK);
            }
            if open.offset == open.size {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Opens the next file that lacks something, and makes the folders and the empty files before it.
    fn advance(&mut self) -> Result<(), FileError> {
        self.current = None;
        for entry in &mut self.entries {
            let (path, size, offset) = (entry.path, entry.size, self.kept.min(entry.size));
            self.kept -= offset;
            // The umask applies too. Its owner may always write, or it could not be resumed.
            let mode = u32::from(entry.mode);
            if entry.kind == Kind::Folder {
                let is_there = |error: &io::Error| error.kind() == ErrorKind::AlreadyExists && path.is_dir();
                DirBuilder::new()
                    .mode(mode | 0o700)
                    .create(&path)
                    .or_else(|error| if is_there(&error) { Ok(()) } else { Err(error) })
                    .at(&path)?;
            } else if offset == 0 || offset < size {
                // It must be new, or a file system that ignores case would make one file of two.
                let file =
                    File::options().write(true).create_new(offset == 0).mode(mode | 0o600).open(&path).at(&path)?;
                if size > 0 {
                    self.current = Some(Open { file, path, size, offset });
                    break;
                }
            }
        }
        Ok(())
    }
}

fn cut_back(listing: &Listing, root: &Path, mut left: u64) -> Result<(), FileError> {
    for entry in listing.entries(root).filter(|entry| entry.kind != Kind::Folder) {
        let (path, kept) = (&entry.path, left.min(entry.size));
        left -= kept;
        if kept == 0 {
            remove(path)?;
        } else if path.symlink_metadata().at(path)?.len() > kept {
            File::options().write(true).open(path).and_then(|file| file.set_len(kept)).at(path)?;
        }
    }
    Ok(())
}

/// Gives the files and folders their times, as far as the file system keeps any.
pub(super) fn stamp(listing: &Listing, root: &Path) {
    for entry in listing.entries(root) {
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: entry.modified.0, tv_nsec: entry.modified.1.into() },
        };
        let _ = utimensat(CWD, &entry.path, &times, AtFlags::SYMLINK_NOFOLLOW);
    }
}

pub(super) fn sync_item(listing: &Listing, root: &Path) -> Result<(), FileError> {
    // Each sync waits for the disk, so for many files one of the whole file system is far quicker.
    #[cfg(target_os = "linux")]
    if listing.entries(root).nth(32).is_some() {
        return rustix::fs::syncfs(File::open(root).at(root)?).at(root);
    }
    listing.entries(root).try_for_each(|entry| sync(&entry.path))
}

/// Makes it and the folders above it, so that they last.
pub(super) fn make_folder(folder: &Path) -> Result<(), FileError> {
    let absolute = std::path::absolute(folder).at(folder)?;
    let missing = absolute.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(folder).at(folder)?;
    absolute.ancestors().skip(1).take(missing).try_for_each(sync)
}

pub(super) fn sync(path: &Path) -> Result<(), FileError> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

#[cfg(target_os = "linux")]
fn begin_writing_back(file: &File, offset: u64) {
    let _ = rustix::fs::fadvise(file, offset, std::num::NonZeroU64::new(WRITE_BACK), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn begin_writing_back(_: &File, _: u64) {}
