//! The names in an item.
//!
//! ```text
//! listing = entry …         the item itself first; a folder's entries follow it, in the order of their names' bytes
//! entry   = depth: u8 | kind: u8 | mode: u16 | size: u64 | modified: i64, nanoseconds: u32 | length: u8 | name
//! ```
//!
//! An entry has one name and no path, and there is no kind for a link. So no listing can lead out of its item.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tidings_rendezvous::Fault;
use tidings_wire::Fields;
use walkdir::WalkDir;

use super::{At, FileError};

/// In bytes: some 400,000 entries.
pub(crate) const LONGEST_LISTING: usize = 16 << 20;
const DEEPEST: usize = 128;
const PERMISSIONS: u16 = 0o777;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Folder = 0,
    File = 1,
}

/// It is kept as it travels, which takes the least memory, and is known to be sound.
#[derive(Debug, PartialEq)]
pub(crate) struct Listing {
    bytes: Vec<u8>,
    /// The length of the contents.
    pub(crate) size: u64,
    pub(crate) files: u64,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    /// The nine bits of permission.
    pub(crate) mode: u16,
    pub(crate) size: u64,
    /// Seconds and nanoseconds.
    pub(crate) modified: (i64, u32),
}

impl Entry {
    /// Whether it is still as it was listed.
    pub(super) fn describes(&self, file: &Metadata) -> bool {
        self.modified == modified(file) && (self.kind == Kind::Folder || self.size == file.len())
    }
}

fn modified(file: &Metadata) -> (i64, u32) {
    (file.mtime(), file.mtime_nsec() as u32)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Line<'a> {
    pub(super) depth: usize,
    pub(super) kind: Kind,
    pub(super) mode: u16,
    pub(super) size: u64,
    pub(super) modified: (i64, u32),
    pub(super) name: &'a [u8],
}

impl<'a> Line<'a> {
    /// `None` for what is neither a file nor a folder.
    fn of(file: &Metadata, depth: usize, name: &'a OsStr) -> Option<Self> {
        let (kind, size) = match file.file_type() {
            folder if folder.is_dir() => (Kind::Folder, 0),
            other if other.is_file() => (Kind::File, file.len()),
            _ => return None,
        };
        Some(Self {
            depth,
            kind,
            mode: file.mode() as u16 & PERMISSIONS,
            size,
            modified: modified(file),
            name: name.as_bytes(),
        })
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.extend([self.depth as u8, self.kind as u8]);
        out.extend(self.mode.to_le_bytes());
        out.extend(self.size.to_le_bytes());
        out.extend(self.modified.0.to_le_bytes());
        out.extend(self.modified.1.to_le_bytes());
        out.push(self.name.len() as u8);
        out.extend_from_slice(self.name);
    }

    fn read(fields: &mut Fields<'a>) -> Result<Self, Fault> {
        let (depth, kind) = (usize::from(fields.u8()?), usize::from(fields.u8()?));
        let kind = *[Kind::Folder, Kind::File].get(kind).ok_or(Fault("an entry is of no known kind"))?;
        let mode = fields.u16()?;
        let (size, modified, length) = (fields.u64()?, (fields.i64()?, fields.u32()?), fields.u8()?);
        let name = fields.bytes(length.into())?;
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Fault("a name is no plain name of a file"));
        } else if depth > DEEPEST
            || mode > PERMISSIONS
            || (kind == Kind::Folder && size > 0)
            || modified.1 >= 1_000_000_000
        {
            return Err(Fault("an entry's depth, mode, size or time makes no sense"));
        }
        Ok(Self { depth, kind, mode, size, modified, name })
    }
}

impl Listing {
    /// Lists what is at `root`, under this name. It follows no link, and gives `skip` all but files and folders.
    pub(crate) fn scan(root: &Path, name: &OsStr, mut skip: impl FnMut(&Path)) -> Result<Self, FileError> {
        let (mut bytes, refuse) = (Vec::new(), |why: &str| Err(io::Error::other(why)).at(root));
        for found in WalkDir::new(root).follow_root_links(false).sort_by_file_name() {
            let (metadata, found) = found.and_then(|found| Ok((found.metadata()?, found))).or_else(|error| {
                let path = error.path().unwrap_or(root).to_owned();
                Err(error.into_io_error().unwrap_or_else(|| io::ErrorKind::Other.into())).at(&path)
            })?;
            match Line::of(&metadata, found.depth(), if found.depth() == 0 { name } else { found.file_name() }) {
                None if found.depth() == 0 => return refuse("it is neither a file nor a folder"),
                None => skip(found.path()),
                Some(line) if line.depth > DEEPEST || line.name.len() > u8::MAX.into() => {
                    return refuse("it has a name of over 255 bytes, or folders over 128 deep; send an archive of it");
                }
                Some(line) => line.put(&mut bytes),
            }
            if bytes.len() > LONGEST_LISTING {
                return refuse("it has too many files for one item; send its folders one by one, or an archive of it");
            }
        }
        Self::decode(bytes).or_else(|fault| refuse(fault.0))
    }

    pub(crate) fn decode(bytes: Vec<u8>) -> Result<Self, Fault> {
        let mut fields = Fields(&bytes);
        let root = Line::read(&mut fields)?;
        let (mut size, mut files) = (root.size, u64::from(root.kind != Kind::Folder));
        // The last entry at each depth, down to the latest.
        let mut trail = vec![root];
        while !fields.0.is_empty() {
            let line = Line::read(&mut fields)?;
            let parent = line.depth.checked_sub(1).and_then(|depth| trail.get(depth));
            if parent.is_none_or(|parent| parent.kind != Kind::Folder) {
                return Err(Fault("an entry is in no folder"));
            } else if trail.get(line.depth).is_some_and(|earlier| earlier.name >= line.name) {
                return Err(Fault("a name is listed twice, or out of order"));
            }
            size = size.checked_add(line.size).ok_or(Fault("its size makes no sense"))?;
            files += u64::from(line.kind != Kind::Folder);
            trail.truncate(line.depth);
            trail.push(line);
        }
        if root.depth > 0 { Err(Fault("it does not begin with the item")) } else { Ok(Self { bytes, size, files }) }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The item's own.
    pub(crate) fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.lines().next().map_or(&[], |root| root.name))
    }

    pub(crate) fn largest_file(&self) -> u64 {
        self.lines().map(|line| line.size).max().unwrap_or_default()
    }

    /// With the paths that they have if the item is at `root`.
    pub(crate) fn entries(&self, root: &Path) -> Entries<'_> {
        Entries { unread: Fields(&self.bytes), path: root.to_owned(), depth: 0 }
    }

    /// Whether both have the same folders, and files of the same names and sizes.
    pub(crate) fn has_shape_of<'a>(&'a self, other: &'a Self) -> bool {
        let shape = |line: Line<'a>| (line.depth, line.kind, line.size, line.name);
        self.lines().map(shape).eq(other.lines().map(shape))
    }

    /// Whether, of two with one shape, the same files are executable.
    pub(crate) fn has_programs_of(&self, other: &Self) -> bool {
        self.lines().zip(other.lines()).all(|(own, other)| (own.mode ^ other.mode) & 0o100 == 0)
    }

    /// The entries that are no longer as they were listed. A folder is one of them if it has other names.
    pub(crate) fn changes(&self, root: &Path) -> impl Iterator<Item = Entry> {
        self.entries(root).filter(|entry| !entry.path.symlink_metadata().is_ok_and(|found| entry.describes(&found)))
    }

    /// Of all but the times.
    pub(crate) fn digest(&self) -> blake3::Hash {
        let mut timeless = Vec::with_capacity(self.bytes.len());
        self.lines().for_each(|line| Line { modified: (0, 0), ..line }.put(&mut timeless));
        blake3::hash(&timeless)
    }

    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let mut unread = Fields(&self.bytes);
        std::iter::from_fn(move || Line::read(&mut unread).ok())
    }
}

pub(crate) struct Entries<'a> {
    unread: Fields<'a>,
    /// Of the last entry.
    path: PathBuf,
    depth: usize,
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let Line { depth, kind, mode, size, modified, name } = Line::read(&mut self.unread).ok()?;
        if depth > 0 {
            for _ in depth..=self.depth {
                self.path.pop();
            }
            self.path.push(OsStr::from_bytes(name));
        }
        self.depth = depth;
        Some(Entry { path: self.path.clone(), kind, mode, size, modified })
    }
}
