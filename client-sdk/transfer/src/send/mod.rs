//! The end that has the item.

mod offering;
mod reader;
mod sender;
mod session;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tidings_client::Client;
use tidings_wire::check_path;
use tokio::task::spawn_blocking;

use self::sender::Sender;
use crate::item::{At, FileError, Kind, Listing, changed, shown};
use crate::{Error, Event, FRAGMENT_SIZES, MOST_PATHS, joined};

/// Of what is skipped, so many are named.
const MOST_NAMED: u64 = 20;

/// An item to send, and how.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until `run` is called"]
pub struct Sending {
    source: PathBuf,
    to: String,
    paths: usize,
    fragment_size: usize,
    compresses: bool,
    wait: Duration,
}

/// What was sent, once it is confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many files the item has.
    pub files: u64,
    /// Their size in all.
    pub bytes: u64,
    /// How many receivers have confirmed it.
    pub receivers: u64,
    /// The bytes that went to each broker, with what was sent again and without what receivers had.
    pub sent: BTreeMap<String, u64>,
}

/// The item as it was found.
struct Source {
    root: PathBuf,
    first: Listing,
    /// Set when the first receiver comes: another listing, if the item has changed during the wait.
    second: OnceLock<Option<Listing>>,
}

impl Sending {
    /// A file or a folder, for every receiver whose pattern matches the path `to`.
    pub fn new(source: impl Into<PathBuf>, to: impl Into<String>) -> Self {
        let (source, to, wait) = (source.into(), to.into(), Duration::from_secs(600));
        Self { source, to, paths: 1, fragment_size: 60 << 10, compresses: false, wait }
    }

    /// Scatters the fragments over so many brokers, or over as many as are live. The default is 1.
    pub fn paths(self, paths: usize) -> Self {
        Self { paths: paths.clamp(1, MOST_PATHS), ..self }
    }

    /// Within [`FRAGMENT_SIZES`], and the brokers' largest message. The default is 60 KiB: one that fits in a
    /// frame is copied least.
    pub fn fragment_size(self, bytes: usize) -> Self {
        Self { fragment_size: bytes.clamp(*FRAGMENT_SIZES.start(), *FRAGMENT_SIZES.end()), ..self }
    }

    /// Whether to deflate each fragment that gains by it.
    pub fn compress(self, compresses: bool) -> Self {
        Self { compresses, ..self }
    }

    /// How long to wait for a receiver to come, or to come back. The default is 10 minutes.
    pub fn wait(self, time: Duration) -> Self {
        Self { wait: time, ..self }
    }

    /// Sends until a receiver has confirmed the item and no other is still at work, or until `stop`.
    ///
    /// Packets that are lost count as failed publishes, so the client had best serve nothing else.
    pub async fn run(
        self,
        client: Client,
        stop: impl Future<Output = ()>,
        mut tell: impl FnMut(Event<'_>),
    ) -> Result<Report, Error> {
        check_path(&self.to).map_err(|error| Error::BadArgument(error.to_string()))?;
        let (mut stop, path) = (std::pin::pin!(stop), self.source.clone());
        let start = async {
            let source = joined(spawn_blocking(move || Source::find(&path)).await)?.map_err(unreadable)?;
            Sender::start(self, source, client).await
        };
        let sender = tokio::select! {
            sender = start => sender?,
            () = &mut stop => return Err(Error::Stopped),
        };
        sender.run(stop, &mut tell).await
    }
}

impl Source {
    /// A link that is named is followed, and lends the item its name.
    fn find(path: &Path) -> Result<Self, FileError> {
        let (root, mut skipped) = (path.canonicalize().at(path)?, 0);
        let name = path.file_name().or(root.file_name()).ok_or(std::io::Error::other("it has no name")).at(path)?;
        let listing = Listing::scan(&root, name, |other| {
            skipped += 1;
            if skipped <= MOST_NAMED {
                let other = path.join(other.strip_prefix(&root).unwrap_or(other));
                tracing::warn!("`{}` is skipped: links, devices, pipes and sockets are not sent", shown(other));
            }
        })?;
        if skipped > MOST_NAMED {
            tracing::warn!("and {} more are skipped", skipped - MOST_NAMED);
        }
        // Better learnt now than when a receiver has come.
        std::fs::File::open(&root).at(path)?;
        Ok(Self { root, first: listing, second: OnceLock::new() })
    }

    fn listing(&self) -> &Listing {
        self.second.get().and_then(Option::as_ref).unwrap_or(&self.first)
    }

    /// From now on the listing stays as it is.
    fn settle(&self) {
        let scan = |_| Listing::scan(&self.root, self.first.name(), |_| {}).ok();
        self.second.get_or_init(|| self.first.changes(&self.root).next().and_then(scan));
    }

    /// Fails if a file is no longer as it was listed.
    fn check(&self) -> Result<(), FileError> {
        let file = self.listing().changes(&self.root).find(|entry| entry.kind == Kind::File);
        file.map_or(Ok(()), |file| Err(changed()).at(&file.path))
    }
}

fn unreadable(error: FileError) -> Error {
    Error::Files(format!("cannot send {error}"))
}
