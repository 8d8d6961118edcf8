//! What can go wrong in a data folder.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the store.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another broker holds the folder.
    #[error("the data folder {folder} is in use by another broker; stop that one, or give this one its own --data")]
    InUse {
        /// The data folder.
        folder: PathBuf,
    },
    /// A backup or a restore into the folder has not finished.
    #[error("{folder} is incomplete, as a backup or restore into it has not finished; remove it and do that again")]
    Incomplete {
        /// The folder.
        folder: PathBuf,
    },
    /// A folder cannot be checked, copied or copied into.
    #[error("{folder} {cause}")]
    Unsuitable {
        /// The folder.
        folder: PathBuf,
        /// Why not, and what to do.
        cause: &'static str,
    },
    /// A newer program wrote the file.
    #[error("{file} has format {version}, which is newer than this program; upgrade Tidings")]
    NewerFormat {
        /// The file.
        file: PathBuf,
        /// The format that it declares.
        version: u32,
    },
    /// The disk or the quota is full. The log is as it was, and takes writes again once there is room.
    #[error("cannot write {file}: {cause}; free some space, or lower the topics' retention")]
    Full {
        /// The file.
        file: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The system refused an operation.
    #[error("cannot {action} {file}: {cause}; check the disk, the permissions and the limit on open files")]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        file: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// Something that was stored is missing or fails its checksum.
    #[error("{file} is damaged: {cause}; restore it from a backup or a replica")]
    Damaged {
        /// The file, or the log's folder.
        file: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// An earlier failure left it unknown what the disk holds.
    #[error("the log in {folder} takes no writes since a sync failed; check the disk, then restart the broker")]
    Halted {
        /// The log's folder.
        folder: PathBuf,
    },
    /// The caller asked for something that the log's rules forbid. Nothing was changed.
    #[error("{file}: {cause}; this is a fault in the calling program, so please report it")]
    Misuse {
        /// The log's folder, or the data folder.
        file: PathBuf,
        /// The rule that was broken.
        cause: String,
    },
}

impl StoreError {
    pub(crate) fn damaged(file: &Path, cause: impl Into<String>) -> Self {
        Self::Damaged { file: file.into(), cause: cause.into() }
    }

    pub(crate) fn unsuitable(folder: &Path, cause: &'static str) -> Self {
        Self::Unsuitable { folder: folder.into(), cause }
    }

    pub(crate) fn misuse(file: &Path, cause: String) -> Self {
        Self::Misuse { file: file.into(), cause }
    }
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Names the action and the file in a system error.
pub(crate) trait Context<T> {
    fn during(self, action: &'static str, file: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &Path) -> Result<T> {
        self.map_err(|cause| match cause {
            cause if is_full(&cause) => StoreError::Full { file: file.into(), cause },
            cause => StoreError::Io { action, file: file.into(), cause },
        })
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// For making what can also be made later, once there is room.
pub(crate) fn unless_full(result: Result<()>) -> Result<()> {
    match result {
        Err(StoreError::Full { .. }) => Ok(()),
        other => other,
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
