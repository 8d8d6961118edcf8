//! The cloud of a core that is opened without one.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidings_store::LogId;
use tidings_transport::Line;
use tidings_wire::Refusal;
use tidings_wire::admin::{Acks, Answer, BrokerId, Request};
use tokio::sync::watch;

use crate::cloud::{Catalog, CatalogState, Change, Cloud, LocalCatalog, Placement, Replica, Routes};

pub(crate) struct Alone(pub(crate) LocalCatalog);

fn no_cloud() -> Refusal {
    Refusal::bad_request("this broker was built without a cloud")
}

impl Catalog for Alone {
    fn current(&self) -> Arc<CatalogState> {
        self.0.current()
    }

    fn revisions(&self) -> watch::Receiver<u64> {
        self.0.revisions()
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), Refusal>> {
        self.0.refresh()
    }

    fn propose(&self, seen: u64, change: Change) -> BoxFuture<'_, Result<bool, Refusal>> {
        self.0.propose(seen, change)
    }
}

impl Cloud for Alone {
    fn me(&self) -> BrokerId {
        BrokerId::FIRST
    }

    fn routes(&self) -> watch::Receiver<Arc<Routes>> {
        watch::channel(Arc::default()).1
    }

    fn dial(&self, _: BrokerId) -> Line {
        Line::pair().0
    }

    fn is_warden(&self) -> bool {
        true
    }

    fn place(&self, _: Option<&Placement>, replicas: u8, acks: Acks) -> Result<Placement, Refusal> {
        (replicas == 1).then(|| Placement { acks, ..Placement::default() }).ok_or_else(no_cloud)
    }

    fn replica(&self, _: LogId) -> Box<dyn Replica> {
        unreachable!("a catalog that has no members has no replicated log")
    }

    fn administer(&self, _: Request) -> BoxFuture<'_, Result<Answer, Refusal>> {
        Box::pin(async { Err(no_cloud()) })
    }
}
