//! What one broker's core says to another's, so that a client may use any of them.
//!
//! Each conversation is a line, whose first `letter` gives its purpose:
//!
//! | Purpose | Asked by | Of |
//! | --- | --- | --- |
//! | Publishing | a topic's `envoy` | its leader |
//! | Reading | the `relay` of a topic without a replica here | the next broker on the route to its leader |
//! | Consuming | an `annex`, one for each consumer and topic | the topic's leader |
//! | One `call` and its answer | anybody | any broker |
//!
//! The `host` answers them all.

mod alone;
mod annex;
mod call;
mod dispatch;
mod envoy;
mod host;
mod letter;
mod reader;
mod relay;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::sync::watch;

pub(crate) use self::alone::Alone;
pub(crate) use self::annex::Annex;
pub(crate) use self::call::Call;
pub(crate) use self::envoy::{Envoy, Errand, Marker, Ruling};
pub(crate) use self::host::receive;
use self::letter::Correspondence;
#[doc(hidden)]
pub use self::letter::reread_letters;
pub(crate) use self::reader::{FarReader, read_elsewhere};
pub(crate) use self::relay::Relay;
use crate::cloud::{Cloud, Routes};
use crate::topic::stopping;

const VERSION: u16 = 1;

/// How long anything waits for a topic to have a leader.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// The first letter of a line.
#[derive(Serialize, Deserialize)]
struct Opening {
    version: u16,
    /// Of the caller's catalog, which may name what the host has yet to hear of.
    revision: u64,
    purpose: Purpose,
}

/// Topics go by their ids.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Purpose {
    Publish(u64),
    Read(u64),
    Consume(Box<annex::Application>),
    Call(Call),
}

/// The other brokers.
pub(crate) struct Peers {
    pub(crate) me: BrokerId,
    /// What it is called while it is on its own.
    name: String,
    /// Weak, since the cloud holds the data folder, which a stopped broker gives up.
    cloud: Weak<dyn Cloud>,
    routes: watch::Receiver<Arc<Routes>>,
    exist: AtomicBool,
    /// The revision of the catalog that the directory has caught up with.
    pub(crate) revision: watch::Sender<u64>,
    /// Subscriptions that stand in here for those of other brokers' clients.
    pub(crate) stand_ins: AtomicU64,
}

impl Peers {
    pub(crate) fn new(cloud: &Arc<dyn Cloud>, name: &str) -> Self {
        Self {
            me: cloud.me(),
            name: name.to_owned(),
            cloud: Arc::downgrade(cloud),
            routes: cloud.routes(),
            exist: AtomicBool::new(!cloud.current().members.is_empty()),
            revision: watch::Sender::new(0),
            stand_ins: AtomicU64::new(0),
        }
    }

    /// Whether any broker has ever joined this one.
    #[inline]
    pub(crate) fn exist(&self) -> bool {
        self.exist.load(Relaxed)
    }

    pub(crate) fn note_members(&self, members: usize) {
        self.exist.fetch_or(members > 0, Relaxed);
    }

    pub(crate) fn cloud(&self) -> Result<Arc<dyn Cloud>, Refusal> {
        self.cloud.upgrade().ok_or_else(stopping)
    }

    pub(crate) fn name_of(&self, broker: BrokerId) -> String {
        let listed = self.cloud().ok().and_then(|cloud| Some(cloud.current().members.get(&broker)?.name.clone()));
        listed.unwrap_or_else(|| if broker == self.me { self.name.clone() } else { format!("broker {broker}") })
    }

    pub(crate) fn is_member(&self, broker: BrokerId) -> bool {
        self.cloud().is_ok_and(|cloud| cloud.current().members.contains_key(&broker))
    }

    /// The neighbour through which it is reached.
    pub(crate) fn way_to(&self, broker: BrokerId) -> Option<BrokerId> {
        self.routes.borrow().get(&broker).copied()
    }

    pub(crate) fn routes(&self) -> watch::Receiver<Arc<Routes>> {
        self.routes.clone()
    }

    pub(crate) fn reachable(&self) -> Vec<BrokerId> {
        self.routes.borrow().keys().copied().collect()
    }

    fn open(&self, to: BrokerId, purpose: Purpose, tail: &[u8]) -> Correspondence {
        // A line whose other end is dropped is a broken one.
        let line = self.cloud().map_or_else(|_| Line::pair().0, |cloud| cloud.dial(to));
        let mut correspondence = Correspondence::new(line);
        correspondence.out.write(&Opening { version: VERSION, revision: *self.revision.borrow(), purpose }, tail);
        correspondence
    }

    /// If the line breaks, the refusal is `NotLeader`, and the call may have been carried out or not.
    pub(crate) async fn call_with<T: DeserializeOwned>(
        &self,
        to: BrokerId,
        call: &Call,
        tail: &[u8],
    ) -> Result<(T, Bytes), Refusal> {
        let mut line = self.open(to, Purpose::Call(call.clone()), tail);
        match tokio::time::timeout(call.time_allowed(), line.read::<Result<T, Refusal>>()).await {
            Ok(Some((outcome, tail))) => outcome.map(|value| (value, tail)),
            _ => Err(Refusal::new(Code::NotLeader, format_args!("`{}` does not answer", self.name_of(to)))),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, to: BrokerId, call: &Call) -> Result<T, Refusal> {
        self.call_with(to, call, &[]).await.map(|(value, _)| value)
    }

    /// The answers of all the brokers that give one.
    pub(crate) async fn call_all<T: DeserializeOwned>(&self, call: &Call) -> Vec<(BrokerId, T)> {
        let calls = self.reachable().into_iter().map(async |to| Some((to, self.call(to, call).await.ok()?)));
        join_all(calls).await.into_iter().flatten().collect()
    }
}
