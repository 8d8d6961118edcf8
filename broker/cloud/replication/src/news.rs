//! What a replica tells its owner.

use std::sync::Arc;

use tidings_store::{Extent, Reader};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Entry, Refusal};

/// What happens to one broker's part in a group, in order.
pub enum News {
    /// This broker has a sound replica. Every committed entry after the checkpoint follows, once.
    Opened {
        /// The last one saved, here or by the replica that this was copied from.
        checkpoint: Option<Vec<u8>>,
        /// What the log holds, up to the checkpoint.
        extent: Extent,
        /// It sees entries that are not committed too. Where another replica can make up for damage, it fails
        /// rather than skip, and [`News::Closed`] follows.
        reader: Arc<dyn Reader>,
    },
    /// These entries, of every kind, are synced on as many replicas as the plan asks, and readable here. The extent
    /// ends with them.
    Committed(Vec<Entry>, Extent),
    /// It leads in this term, and all that earlier leaders were proposed has been reported.
    Leading(u64),
    /// Another leads, or nobody is known to. Open proposals may yet be committed, or never. A broker without a replica
    /// is told too.
    Following(Option<BrokerId>),
    /// Another is to lead. That happens once the owner has yielded, or after a short wait; [`News::Leading`] calls it
    /// off.
    Yield,
    /// It leads, but for this reason nothing can be committed; or, with none, that is over.
    Stalled(Option<Refusal>),
    /// The replica is removed, or has to be made anew.
    Closed,
}
