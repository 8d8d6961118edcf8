//! Messages that are too large to be held whole, and so travel in fragments. `docs/large-messages.md` describes them.

mod download;
mod saving;
mod sending;
mod source;
mod upload;
mod window;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::Manifest;
use tokio::task::{JoinHandle, spawn_blocking};

pub use self::download::Chunks;
pub use self::upload::{Stage, Upload};
use crate::{Client, Error, Item, Message};

/// Well within any deadline that a group is likely to have.
const RENEW_EVERY: Duration = Duration::from_millis(200);

/// A delivered message whose body is still at the broker, to be fetched a piece at a time. Cloning it is cheap.
///
/// ```no_run
/// # async fn run(item: tidings_client::Item) -> Result<(), tidings_client::Error> {
/// if let tidings_client::Item::Large(large) = item {
///     large.save(format!("scan-{}", large.envelope().position()), |_bytes_so_far| {}).await?;
///     large.envelope().ack();
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Large(Arc<Parts>);

struct Parts {
    client: Client,
    envelope: Message,
    manifest: Manifest,
    /// The manifest's body.
    summary: Bytes,
}

impl Large {
    /// Makes a manifest what the application is to see. Services and merges below treat it as any message.
    #[inline]
    pub(crate) fn recognise(item: Item, client: &Client) -> Item {
        match item {
            Item::Message(message) if message.record().is_large() => Self::of(message, client),
            other => other,
        }
    }

    #[cold]
    fn of(message: Message, client: &Client) -> Item {
        let record = message.record();
        let Some(manifest) = record.manifest() else { return Item::Message(message) };
        let (mut draft, mut bare, summary) = (record.to_draft(), Vec::new(), Bytes::copy_from_slice(record.body()));
        (draft.body, draft.part) = (&[], None);
        draft.encode(&mut bare);
        let envelope = Message { record: bare.into(), ..message };
        Item::Large(Self(Arc::new(Parts { client: client.clone(), envelope, manifest, summary })))
    }

    /// All of the message but its body, which is empty here. Give verdicts on this, once the body is dealt with.
    pub fn envelope(&self) -> &Message {
        &self.0.envelope
    }

    /// The bytes of its body.
    pub fn size(&self) -> u64 {
        self.0.manifest.size
    }

    /// Keeps its group from taking it back, or the messages that wait behind it, until the result is dropped. Fetching
    /// the body does this by itself.
    pub fn lease(&self) -> Lease {
        Lease(self.envelope().claim.clone().map(|claim| {
            tokio::spawn(async move {
                while let Some(shared) = claim.shared.upgrade() {
                    shared.change(|connection| connection.subscriptions.renew(claim.key));
                    drop(shared);
                    tokio::time::sleep(RENEW_EVERY).await;
                }
            })
        }))
    }
}

impl fmt::Debug for Large {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, position) = (self.envelope().path(), self.envelope().position());
        f.debug_struct("Large").field("path", &path).field("position", &position).field("bytes", &self.size()).finish()
    }
}

/// See [`Large::lease`].
#[derive(Debug)]
#[must_use = "it ends when it is dropped"]
pub struct Lease(Option<JoinHandle<()>>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

/// Starts work that reads, writes or hashes. It goes on whether or not the result is awaited.
fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let task = spawn_blocking(work);
    async { task.await.unwrap_or_else(|_| Err(Error::stopped())) }
}
