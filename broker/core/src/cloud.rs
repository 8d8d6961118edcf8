//! What the core needs of other brokers: one catalog, replicated logs, and lines to talk over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tidings_store::{Extent, LogId, Reader, Store};
use tidings_transport::Line;
use tidings_wire::admin::{Acks, Answer, BrokerId, ReplicaInfo, Request};
use tidings_wire::{Entry, Refusal};
use tokio::sync::watch;

pub use crate::catalog::{
    Catalog, CatalogState, Change, DurableDefinition, DutyChange, LocalCatalog, Member, Placed, Placement, PolicyCopy,
    TopicDefinition,
};
pub use crate::log::Slot;

/// The other brokers that can be reached, each with the neighbour through which it is.
pub type Routes = BTreeMap<BrokerId, BrokerId>;

/// A look at a replica's store.
pub type Inspection = Box<dyn FnOnce(&dyn Store) + Send>;

/// The brokers around this one.
pub trait Cloud: Catalog {
    /// This broker.
    fn me(&self) -> BrokerId;

    /// Follows the routes.
    fn routes(&self) -> watch::Receiver<Arc<Routes>>;

    /// Opens a line, whose other end goes to that broker's [`Broker::receive`](crate::Broker::receive). It breaks when
    /// the broker cannot be reached.
    fn dial(&self, to: BrokerId) -> Line;

    /// Whether this broker does the chores of which a cloud needs only one doer.
    fn is_warden(&self) -> bool;

    /// Chooses brokers for a new topic or, given where one is, for another number of replicas or other `acks`. One
    /// replica of a new topic is on this broker.
    fn place(&self, earlier: Option<&Placement>, replicas: u8, acks: Acks) -> Result<Placement, Refusal>;

    /// Takes up a replicated log, on every broker, whether or not that is to have a replica. The core has closed the log
    /// if it was its own. The cloud keeps the files from then on, and removes them when the topic is deleted.
    fn replica(&self, log: LogId) -> Box<dyn Replica>;

    /// Answers a request about brokers: [`Request::ShowCloud`] and those after it.
    fn administer(&self, request: Request) -> BoxFuture<'_, Result<Answer, Refusal>>;
}

/// This broker's part in one replicated log. Only [`Replica::poll_news`] does anything unless it is open.
pub trait Replica: Send {
    /// The next thing that has happened.
    fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News>;

    /// Gives an entry its term, index, first position and time. Refused with `NotLeader` unless it leads in the term of
    /// the last [`News::Leading`], and then until the next.
    fn propose(&mut self, entry: Entry) -> Result<Slot, Refusal>;

    /// What the log will hold if every proposal is committed.
    fn proposed(&self) -> Extent;

    /// Answers [`News::Yield`]: every proposal is committed.
    fn yielded(&mut self);

    /// Saves the state that the entries before `next_index` lead to, and says whether it could. A new replica is given it.
    fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>) -> BoxFuture<'static, bool>;

    /// Drops the entries before `index`, which lies within a saved checkpoint, and returns what the store holds then.
    fn trim_before(&mut self, index: u64) -> BoxFuture<'static, Option<Extent>>;

    /// Runs a job where it may block, or drops it if the replica closes first.
    fn inspect(&mut self, job: Inspection);

    /// Sets the size past which a new segment begins.
    fn set_segment_size(&mut self, bytes: u64);

    /// Every replica of the log, if this one leads.
    fn copies(&self) -> Vec<ReplicaInfo>;
}

/// What happens to a [`Replica`], in order.
pub enum News {
    /// This broker has a sound replica. Every committed entry after the checkpoint follows, once.
    Opened {
        /// The last one saved, here or by the replica that this was copied from.
        checkpoint: Option<Vec<u8>>,
        /// What the log holds, up to the checkpoint.
        extent: Extent,
        /// It sees entries that are not committed too.
        reader: Arc<dyn Reader>,
    },
    /// These entries, of every kind, are synced on as many replicas as the topic asks, and readable here. The extent
    /// ends with them.
    Committed(Vec<Entry>, Extent),
    /// It leads, and all that earlier leaders stored has been reported.
    Leading,
    /// Another leads, or nobody is known to. Open proposals may yet be committed, or never.
    Following(Option<BrokerId>),
    /// Another is to lead. That happens after [`Replica::yielded`], or a short wait; [`News::Leading`] calls it off.
    Yield,
    /// It leads, but for this reason nothing can be committed; or, with none, that is over.
    Stalled(Option<Refusal>),
    /// The replica is removed, or has to be made anew.
    Closed,
}
