//! The end that has the folder.

mod filling;
mod partial;
mod receiver;
mod session;
#[cfg(test)]
mod tests;
mod writer;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use tidings_client::Client;
use tidings_rendezvous::replicate;
use tidings_wire::Pattern;
use tokio::task::spawn_blocking;

use self::filling::make_folder;
pub use self::receiver::Receiver;
use crate::item::{At, FileError};
use crate::{Error, joined};

/// What to receive, and where to put it.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until `start` is called"]
pub struct Receiving {
    pattern: String,
    folder: PathBuf,
    count: u64,
    max_size: u64,
    replaces: bool,
}

impl Receiving {
    /// Whatever is sent to a path that matches, into a folder that is made if need be.
    pub fn new(pattern: impl Into<String>, folder: impl Into<PathBuf>) -> Self {
        Self { pattern: pattern.into(), folder: folder.into(), count: u64::MAX, max_size: 16 << 30, replaces: false }
    }

    /// Ends after so many items. A folder is one, and so is an item that was there already.
    pub fn count(self, items: u64) -> Self {
        Self { count: items, ..self }
    }

    /// Refuses an item that has a larger file. The default is 16 GiB.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: bytes, ..self }
    }

    /// Whether an item takes the place of a different one with its name, which is then deleted, rather than be refused.
    pub fn replace(self, replaces: bool) -> Self {
        Self { replaces, ..self }
    }

    /// When this returns, senders can find it. The client had best have the [options](crate::client_options) for that,
    /// and serve nothing else.
    pub async fn start(self, client: Client) -> Result<Receiver, Error> {
        let pattern = self.pattern.parse::<Pattern>().map_err(|error| Error::BadArgument(error.to_string()))?;
        let folder = self.folder.clone();
        let fingerprint = joined(spawn_blocking(move || prepare(&folder)).await)?
            .map_err(|error| Error::Files(format!("cannot receive into {error}")))?;
        if let Some(topic) = pattern.topic() {
            replicate(&client, topic).await;
        }
        Receiver::start(self, fingerprint, client).await
    }
}

/// Makes the folder. Returns what sets it apart from others, here and on other machines.
fn prepare(folder: &Path) -> Result<[u8; 32], FileError> {
    if folder.is_file() {
        return Err(std::io::Error::from(std::io::ErrorKind::NotADirectory)).at(folder);
    }
    make_folder(folder)?;
    rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).at(folder)?;
    let (path, metadata) = (folder.canonicalize().at(folder)?, folder.metadata().at(folder)?);
    let traits = format!("{path:?} {} {} {:?}", metadata.dev(), metadata.ino(), metadata.created().ok());
    Ok(blake3::hash(traits.as_bytes()).into())
}
