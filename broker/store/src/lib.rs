//! The logs of Tidings topics, on disk or in memory, and the data folder that holds them.
//!
//! Everything here is synchronous. `docs/storage.md` describes the files.
//!
//! ```
//! use tidings_store::{DataFolder, LogId, Read};
//! use tidings_wire::{Entry, EntryKind};
//!
//! # let temporary = tempfile::tempdir()?;
//! let folder = DataFolder::open(temporary.path())?;
//! let mut log = folder.open_disk_log(LogId { topic: 1, shard: 0 }, 64 << 20)?;
//!
//! let mut entry = Entry::new(EntryKind::MESSAGES, 2, "two records".into());
//! (entry.index, entry.first_position) = (log.extent().next_index, log.extent().next_position);
//! log.append(&[entry.clone()])?;
//! log.sync()?;
//!
//! assert_eq!(log.reader().read(2, 1 << 20)?, Read::Entries(vec![entry]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod disk;
mod document;
mod envelope;
mod error;
mod folder;
mod log;
mod maintenance;
mod memory;
mod names;
mod point;
mod replica;
mod reserve;
mod segmented;

pub use error::StoreError;
pub use folder::DataFolder;
pub use log::{Cut, Extent, Read, Reader, Store, Tail, Vote};
pub use maintenance::{Effect, Fault, Maintenance, Report};
pub use names::LogId;
pub use replica::{Condition, ReplicaStore};
