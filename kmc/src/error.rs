//! Why the KMC cannot be made, opened, saved or restored.

use std::io;
use std::path::{Path, PathBuf};

use tidings_trust::FileError;
use tidings_wire::{Code, Refusal};
use tokio::task::JoinError;

/// A failure of the KMC itself, as opposed to its refusal of an order. None quotes a secret or the database's URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL of the database or of a listener cannot be used.
    #[error("{0}")]
    BadUrl(String),
    /// The database failed, or cannot be reached.
    #[error("the KMC's database failed: {0}")]
    Database(String),
    /// The database holds no KMC.
    #[error("the database holds no KMC; make one with `tidings kmc init`, or `tidings kmc restore` a backup")]
    Empty,
    /// The database holds a KMC already.
    #[error("the database holds a KMC already, which was left as it is; name an empty database")]
    Occupied,
    /// The master key is not the one that the KMC was made with.
    #[error("the master key is not this KMC's; give the file that `tidings kmc init` was given")]
    WrongMasterKey,
    /// Something stored was changed by somebody who does not have the master key.
    #[error("{0} is damaged, or was changed without the master key; restore a backup into an empty database")]
    Damaged(&'static str),
    /// A later version of Tidings wrote it.
    #[error("{what} has format {format}, which this version of Tidings does not know; upgrade Tidings")]
    Format {
        /// The database or the backup.
        what: &'static str,
        /// Its format.
        format: u64,
    },
    /// A file cannot be read or made.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The listener cannot be opened.
    #[error("cannot listen on {url}: {cause}")]
    Listen {
        /// Its URL.
        url: String,
        /// Why.
        cause: io::Error,
    },
    /// An order that the KMC gave itself was refused.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }

    /// What an asker is told. The details are the operator's, and go to the log.
    pub(crate) fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal,
            failure => {
                tracing::warn!(%failure, "the KMC cannot carry out an order");
                Refusal::new(Code::Unavailable, "the KMC cannot use its database; its log says why")
            }
        }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::File { path: error.path, cause: error.cause }
    }
}

/// Runs what blocks, or computes for long, away from the async threads.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(stopping().into()),
    }
}

pub(crate) fn stopping() -> Refusal {
    Refusal::new(Code::Unavailable, "the KMC is stopping")
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let cause = match error {
            sqlx::Error::Io(cause) => format!("it cannot be reached ({cause}); check the server and the URL"),
            sqlx::Error::PoolTimedOut => "no connection to it could be had; check the server and the URL".to_owned(),
            sqlx::Error::Database(cause) => cause.message().to_owned(),
            other => other.to_string(),
        };
        Self::Database(cause.replace(char::is_control, " "))
    }
}
