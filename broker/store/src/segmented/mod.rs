//! The log of a disk topic: a run of segment files, and a small file of state.

mod audit;
mod checkpoint;
mod files;
mod frame;
mod index;
mod pinned;
mod record;
mod recovery;
mod state;
mod view;
mod writer;

pub(crate) use pinned::Pinned;
pub(crate) use view::OpenSegments;
pub(crate) use writer::DiskLog;
