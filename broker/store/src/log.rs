//! What every log offers, on disk or in memory.

use std::ops::Range;
use std::sync::Arc;

use tidings_wire::{Entry, Timestamp};

use crate::StoreError;

/// The single writer of a log.
pub trait Store: Send {
    /// Adds entries whose term, index, first position and stored time are set, with one vectored write.
    ///
    /// Indexes and positions must continue the log, and neither terms nor times may fall. On any error none is added.
    /// Readers see the entries at once: it is the caller who keeps subscribers to what is committed.
    ///
    /// On a full disk, a group without messages or fragments may draw on space that is held back.
    fn append(&mut self, entries: &[Entry]) -> Result<(), StoreError>;

    /// Makes all that was appended durable, with one `fdatasync`. After a failure the log refuses every write until
    /// it is opened again.
    fn sync(&mut self) -> Result<(), StoreError>;

    /// Whether the next `append`, `sync` and `trim_before` may touch the disk.
    fn may_block(&self) -> bool;

    /// Durably removes the entry at `index` and all after it. Refused for one that is trimmed or committed.
    fn truncate_from(&mut self, index: u64) -> Result<(), StoreError>;

    /// Durably makes `index`, at most `next_index`, the first entry.
    fn trim_before(&mut self, index: u64) -> Result<(), StoreError>;

    /// Durably empties the log, so that it continues after `last`, as a replica does that is given a snapshot.
    /// The payload of `last` is not used. The checkpoint goes too.
    fn reset(&mut self, last: &Entry) -> Result<(), StoreError>;

    /// The index to trim before so that at most `max_bytes` stay and nothing stored before `oldest`, or `None` if that
    /// would remove no message. Size alone never removes the newest entry that has messages. Blocks only on a disk log.
    fn retention_point(&self, max_bytes: u64, oldest: Timestamp) -> Result<Option<u64>, StoreError>;

    /// Sets the size past which a disk log begins a new segment.
    fn set_segment_size(&mut self, bytes: u64);

    /// What the log holds. Never blocks.
    fn extent(&self) -> Extent;

    /// A handle for reading from other threads.
    fn reader(&self) -> Arc<dyn Reader>;

    /// The entries of every kind in `indexes`, which must lie within the log: as many from the start as `max_bytes`
    /// holds, and at least one.
    fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, StoreError>;

    /// Entries of every kind from `from_index`, or from the log's first if that is later, passing over damage: as many
    /// as `max_bytes` holds, and none only at the log's end.
    fn intact_entries(&self, from_index: u64, max_bytes: usize) -> Result<Vec<Entry>, StoreError>;

    /// Syncs the log, then atomically and durably replaces its checkpoint, whose bytes mean nothing to the store. On a
    /// full disk it may draw on space that is held back; if that is too little, the old one stays. A memory log keeps
    /// none.
    fn save_checkpoint(&mut self, bytes: &[u8]) -> Result<(), StoreError>;

    /// The checkpoint last saved, if any. One that is beyond repair is reported once, and set aside.
    fn checkpoint(&self) -> Result<Option<Vec<u8>>, StoreError>;

    /// The term of the entry at `index`, which may be the one just before the first. `None` outside the log.
    fn term_at(&self, index: u64) -> Result<Option<u64>, StoreError>;

    /// The last vote set.
    fn vote(&self) -> Vote;

    /// Records a vote. A disk log has made it durable on return; a memory log forgets it with its entries.
    fn set_vote(&mut self, vote: Vote) -> Result<(), StoreError>;

    /// The highest index known to be committed. Whatever was trimmed counts as committed.
    fn commit_mark(&self) -> u64;

    /// Raises the commit mark, at most to the last entry. The next `sync` writes it at no further cost, but a power
    /// loss may bring back an earlier mark.
    fn set_commit_mark(&mut self, index: u64) -> Result<(), StoreError>;
}

/// A reader of a log. Many may work at once, and none holds up the writer while it waits for the disk.
pub trait Reader: Send + Sync {
    /// Consecutive entries with messages, from the one that holds `position`: at most `max_bytes` of them and possibly
    /// less, but at least one if any exists.
    fn read(&self, position: u64, max_bytes: usize) -> Result<Read, StoreError>;

    /// The first retained position whose stored time is at or after `time`, or else the log's next position.
    fn position_at(&self, time: Timestamp) -> Result<u64, StoreError>;

    /// The entry at `index`, of any kind. `None` outside the log.
    fn entry(&self, index: u64) -> Result<Option<Entry>, StoreError>;

    /// What a trim at `cut` would leave. It reads no payload.
    fn tail(&self, cut: Cut) -> Result<Tail, StoreError>;
}

/// A place between two entries. One that lies outside the log is its nearer end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Before the entry with this index.
    Index(u64),
    /// Before the entry that holds this position.
    Position(u64),
    /// Before the first entry that was stored then or later.
    Time(Timestamp),
    /// The first that leaves at most this many bytes.
    Leaving(u64),
}

/// A log from some entry on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail {
    /// That entry's index, or the log's next.
    pub index: u64,
    /// The bytes from there on, overhead included.
    pub bytes: u64,
}

/// The outcome of [`Reader::read`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// Intact entries; none at the log's end.
    Entries(Vec<Entry>),
    /// The position is no longer kept.
    Trimmed {
        /// The first position that is.
        first: u64,
    },
    /// The position was lost to damage.
    Damaged {
        /// Where to read next.
        resume_at: u64,
    },
}

/// What a log holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The index of the first entry; `next_index` if there is none.
    pub first_index: u64,
    /// The index that the next entry must have.
    pub next_index: u64,
    /// The first retained position; `next_position` if there is none.
    pub first_position: u64,
    /// The position that the next message will take.
    pub next_position: u64,
    /// The term of the last entry, even if that was trimmed.
    pub last_term: u64,
    /// The stored time of the last entry, even if that was trimmed.
    pub last_time: Timestamp,
    /// The bytes that the retained entries take, overhead included.
    pub bytes: u64,
    /// The first position of the current epoch: 1 unless state was lost.
    pub epoch_start: u64,
}

/// A replica's latest term, and its vote in that term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    /// The term.
    pub term: u64,
    /// The replica voted for, or 0 for none.
    pub voted_for: u64,
}
