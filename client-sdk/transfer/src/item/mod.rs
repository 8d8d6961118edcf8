//! An item is a file, or a folder with all that is in it. It travels as its listing and then its contents, which are
//! the bytes of its files, one after another in the listing's order. All that touches the disk here blocks.

mod contents;
mod listing;
mod load;
mod marks;
#[cfg(test)]
pub(crate) mod tests;

use std::io;
use std::path::{Component, Path, PathBuf};

use tidings_rendezvous::tame;

pub(crate) use self::contents::{Contents, changed};
pub(crate) use self::listing::{Entries, Kind, LONGEST_LISTING, Listing};
pub(crate) use self::load::Load;
pub(crate) use self::marks::Marks;

/// What went wrong with which file.
#[derive(Debug, thiserror::Error)]
#[error("`{}`: {cause}", shown(path))]
pub(crate) struct FileError {
    path: PathBuf,
    pub(crate) cause: io::Error,
}

pub(crate) trait At<T> {
    /// Says which file a failure is about.
    fn at(self, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { path: path.to_owned(), cause: cause.into() })
    }
}

/// A name that is safe to print.
pub(crate) fn shown(path: impl AsRef<Path>) -> String {
    tame(path.as_ref().as_os_str().as_encoded_bytes())
}

pub(crate) fn reread(bytes: &[u8]) {
    if let Ok(load) = Load::decode(bytes) {
        assert_eq!(load.encode(), bytes);
    }
    if let Ok(listing) = Listing::decode(bytes.to_vec()) {
        let (root, mut paths) = (Path::new("root"), std::collections::HashSet::new());
        for entry in listing.entries(root) {
            assert!(entry.path.starts_with(root), "{:?} is outside", entry.path);
            assert!(entry.path.components().all(|part| matches!(part, Component::Normal(_))));
            assert!(paths.insert(entry.path), "a path is listed twice");
        }
    }
}
