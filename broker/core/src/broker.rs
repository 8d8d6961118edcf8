//! Opening and stopping a broker, and letting clients in.

use std::sync::Arc;

use tidings_store::DataFolder;
use tidings_transport::Line;
use tidings_trust::Policy;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Limits, Pattern, Refusal};
use tokio::sync::watch;

use crate::access::Guard;
use crate::catalog::{Catalog, LocalCatalog};
use crate::cloud::Cloud;
use crate::directory::{Directory, Keeper};
use crate::log::storage_failure;
use crate::remote::{self, Alone};
use crate::resources::Resources;
use crate::workers::blocking;
use crate::{Caller, Events, Session, Settings};

/// A running core. Clones share it.
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Directory>);

impl Broker {
    /// Takes the data folder, which no other broker may have, and recovers its topics.
    pub async fn open(settings: &Settings) -> Result<Self, Refusal> {
        let (data, disk) = (settings.data.clone(), settings.disk.clone());
        let opened = blocking(move || {
            let folder = Arc::new(DataFolder::open_on(disk, &data).map_err(storage_failure)?);
            LocalCatalog::open(folder.clone()).map(|catalog| (folder, catalog))
        });
        let (folder, catalog) = opened.await?;
        if !catalog.current().members.is_empty() {
            return Err(storage_failure("the data folder is that of a member of a cloud"));
        }
        Self::open_in(settings, folder, Arc::new(Alone(catalog))).await
    }

    /// As [`Broker::open`], as one of a cloud. The settings' `data` and `disk` are not used.
    pub async fn open_in(settings: &Settings, folder: Arc<DataFolder>, cloud: Arc<dyn Cloud>) -> Result<Self, Refusal> {
        let directory = Directory::new(Arc::new(Resources::new(settings, &cloud)), Keeper { folder, cloud });
        if let Err(refusal) = directory.start().await {
            directory.stop().await;
            return Err(refusal);
        }
        Ok(Self(directory))
    }

    /// Serves a line that another broker has [dialled](Cloud::dial). It never waits.
    pub fn receive(&self, from: BrokerId, line: Line) {
        self.0.resources.workers.runtime.spawn(remote::receive(self.0.clone(), from, line));
    }

    /// How many clients are connected.
    pub fn connections(&self) -> usize {
        self.0.connections()
    }

    /// The id of the catalog in which this broker's topic ids and positions have meaning.
    pub fn cloud(&self) -> &str {
        self.0.cloud()
    }

    /// Follows the policy in force, if the broker has a KMC.
    pub fn policy(&self) -> Option<watch::Receiver<Arc<Policy>>> {
        self.0.resources.guard.as_ref().map(Guard::policies)
    }

    /// The bounds on what it accepts.
    pub fn limits(&self) -> &Limits {
        &self.0.resources.limits
    }

    /// Whether the pattern of any durable or live subscription in the cloud overlaps this one. Only of one topic can that
    /// be ruled out.
    pub async fn may_have_listeners(&self, pattern: &Pattern) -> bool {
        let Some(topic) = pattern.topic() else { return true };
        let overlap = |others: &[String]| others.iter().any(|it| it.parse().is_ok_and(|it| pattern.overlaps(&it)));
        overlap(&self.0.patterns_in(topic)) || overlap(&self.0.patterns_elsewhere(topic).await)
    }

    /// Opens a session for a client that has finished its protocol's handshake.
    pub fn connect(&self, caller: Caller) -> Result<(Session, Events), Refusal> {
        let producer = getrandom::u64().map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        let client = self.0.add_client(caller)?;
        // The policy may have changed since it was admitted.
        self.0.review_client(&client);
        tracing::debug!(client = client.id, name = ?client.name(), "connected");
        Ok((Session::new(self.0.clone(), client.clone(), producer), Events::new(client)))
    }

    /// Stores and delivers what is under way, closes every session after its last event, and gives up the data folder.
    pub async fn stop(&self) {
        self.0.stop().await;
    }
}
