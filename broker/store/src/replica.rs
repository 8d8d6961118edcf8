//! What a log offers beyond [`Store`] when it is one of several replicas.

use tidings_wire::Entry;

use crate::{Extent, Store, StoreError};

/// A disk log that other brokers rely on, and which must therefore notice what it has lost.
pub trait ReplicaStore: Store {
    /// What was found when it was opened, this time or earlier.
    fn condition(&self) -> Condition;

    /// Durably takes the log as it is now for whole, and from now on notices a torn or shortened end.
    fn vouch(&mut self) -> Result<(), StoreError>;

    /// The record last saved, if any. Its bytes mean nothing to the store.
    fn record(&self) -> Result<Option<Vec<u8>>, StoreError>;

    /// Syncs the log, then atomically and durably replaces the record. It may draw on space that is held back.
    fn save_record(&mut self, bytes: &[u8]) -> Result<(), StoreError>;

    /// Like [`Store::reset`], but atomic, as the checkpoint stays.
    fn restart_after(&mut self, last: &Entry) -> Result<(), StoreError>;

    /// What the log holds before `index`, or before any damage that ends there.
    fn extent_before(&self, index: u64) -> Result<Extent, StoreError>;
}

/// How far a log can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// It has been vouched for at some time.
    pub is_replica: bool,
    /// Since then a torn tail was cut, which may also have been damage to the last synced entries.
    pub was_torn: bool,
    /// Since then its newest file was cut short; or it comes from a backup.
    pub has_lost: bool,
    /// Opening met entries that are damaged or missing before its end.
    pub is_damaged: bool,
}
