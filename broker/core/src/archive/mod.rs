//! What the core asks of an archive: a store, slower than the log and without its retention, that it feeds as a
//! durable and reads when a subscriber wants what the log no longer has.

pub(crate) mod feeder;
mod history;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{LogName, Refusal, Timestamp};

/// Opens archives. `tidings-archive` implements it for SQL databases.
pub trait Archives: Send + Sync {
    /// Checks the options, without reaching the database: a broker must start while that is away.
    fn open(&self, source: &Source, options: &ArchiveOptions) -> Result<Arc<dyn Archive>, Refusal>;
}

/// The log that an archive records. Several may share a database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The id of the catalog in which `log` has meaning.
    pub cloud: String,
    /// The log.
    pub log: LogName,
    /// Its topic's name.
    pub topic: String,
}

/// One message of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its position.
    pub position: u64,
    /// When the broker stored it.
    pub stored_time: Timestamp,
    /// The record, as its publisher encoded it.
    pub record: Bytes,
}

/// The outcome of a call to an [`Archive`]. It comes within a bounded time, and a refusal holds no secret.
pub type Archiving<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

/// The archive of one log. A call that failed may be made again, and succeeds once the database is back.
pub trait Archive: Send + Sync {
    /// Reaches the database and makes its tables, so that whoever configures it hears of a mistake at once.
    fn prepare(&self) -> Archiving<'_, ()>;

    /// Durably records the messages, all or none. One that is already there stays as it is.
    fn write(&self, messages: Vec<Stored>) -> Archiving<'_, ()>;

    /// The first messages that it has within `positions`, in order: about `max_bytes` of them, and one if there is any.
    fn read(&self, positions: Range<u64>, max_bytes: usize) -> Archiving<'_, Vec<Stored>>;

    /// The first position that was stored at or after `time`.
    fn position_at(&self, time: Timestamp) -> Archiving<'_, Option<u64>>;

    /// The position of the latest message with this id, given or generated.
    fn find<'a>(&'a self, id: &'a str) -> Archiving<'a, Option<u64>>;
}
