//! Reads an item's files as one run of bytes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::listing::Entry;
use super::{At, Entries, FileError, Listing};

pub(crate) struct Contents<'a> {
    entries: Entries<'a>,
    current: Option<(Entry, File)>,
    /// From the start of the current file, or else of the next.
    offset: u64,
    is_watched: bool,
}

impl<'a> Contents<'a> {
    pub(crate) fn new(listing: &'a Listing, root: &Path, offset: u64) -> Self {
        Self { entries: listing.entries(root), current: None, offset, is_watched: false }
    }

    /// It then fails at the end of a file that is no longer as it was listed, which may be half old and half new.
    pub(crate) fn watched(self) -> Self {
        Self { is_watched: true, ..self }
    }

    /// Fills the buffer, which must not reach past the end.
    pub(crate) fn read(&mut self, mut buffer: &mut [u8]) -> Result<(), FileError> {
        while !buffer.is_empty() {
            let (entry, file) = self.current.take().map_or_else(|| self.open_next(), Ok)?;
            let (part, rest) = buffer.split_at_mut((entry.size - self.offset).min(buffer.len() as u64) as usize);
            let read = file.read_exact_at(part, self.offset);
            read.map_err(|error| if error.kind() == ErrorKind::UnexpectedEof { changed() } else { error })
                .at(&entry.path)?;
            (self.offset, buffer) = (self.offset + part.len() as u64, rest);
            if self.offset < entry.size {
                self.current = Some((entry, file));
            } else if self.is_watched && !entry.describes(&file.metadata().at(&entry.path)?) {
                return Err(changed()).at(&entry.path);
            } else {
                self.offset = 0;
            }
        }
        Ok(())
    }

    fn open_next(&mut self) -> Result<(Entry, File), FileError> {
        for entry in &mut self.entries {
            if self.offset < entry.size {
                // It may have become a link or a pipe since it was listed.
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = rustix::fs::open(&entry.path, flags, Mode::empty()).at(&entry.path)?;
                return Ok((entry, file.into()));
            }
            self.offset -= entry.size;
        }
        Err(ErrorKind::UnexpectedEof).at(Path::new(""))
    }
}

pub(crate) fn changed() -> io::Error {
    io::Error::other("it changed while it was read; send it again once it is at rest")
}
