//! Opening and stopping a broker, and letting clients in.

use std::sync::Arc;

use tidings_store::DataFolder;
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Limits, Refusal};

use crate::catalog::LocalCatalog;
use crate::cloud::Cloud;
use crate::directory::{Directory, Keeper};
use crate::log::storage_failure;
use crate::resources::Resources;
use crate::workers::blocking;
use crate::{Caller, Events, Session, Settings};

/// A running core. Clones share it.
#[derive(Clone)]
pub struct Broker(Arc<Directory>);

impl Broker {
    /// Takes the data folder, which no other broker may have, and recovers its topics.
    pub async fn open(settings: &Settings) -> Result<Self, Refusal> {
        let (data, disk) = (settings.data.clone(), settings.disk.clone());
        let keeper = blocking(move || {
            let folder = Arc::new(DataFolder::open_on(disk, &data).map_err(storage_failure)?);
            LocalCatalog::open(folder.clone()).map(|catalog| Keeper { folder, catalog: Arc::new(catalog) })
        });
        Self::start(settings, keeper.await?).await
    }

    /// As [`Broker::open`], as one of a cloud. The settings' `data` and `disk` are not used.
    pub async fn open_in(settings: &Settings, folder: Arc<DataFolder>, cloud: Arc<dyn Cloud>) -> Result<Self, Refusal> {
        Self::start(settings, Keeper { folder, catalog: cloud }).await
    }

    /// Serves a line that another broker has [dialled](Cloud::dial). It never waits.
    pub fn receive(&self, _from: BrokerId, _line: Line) {}

    /// How many clients are connected.
    pub fn connections(&self) -> usize {
        self.0.clients(0, usize::MAX).len()
    }

    async fn start(settings: &Settings, keeper: Keeper) -> Result<Self, Refusal> {
        let directory = Directory::new(Arc::new(Resources::new(settings)), keeper);
        if let Err(refusal) = directory.start().await {
            directory.stop().await;
            return Err(refusal);
        }
        Ok(Self(directory))
    }

    /// The id of the catalog in which this broker's topic ids and positions have meaning.
    pub fn cloud(&self) -> &str {
        self.0.cloud()
    }

    /// The bounds on what it accepts.
    pub fn limits(&self) -> &Limits {
        &self.0.resources.limits
    }

    /// Opens a session for a client that has finished its protocol's handshake.
    pub fn connect(&self, caller: Caller) -> Result<(Session, Events), Refusal> {
        let producer = getrandom::u64().map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        let client = self.0.add_client(caller)?;
        tracing::debug!(client = client.id, name = ?client.name(), "connected");
        Ok((Session::new(self.0.clone(), client.clone(), producer), Events::new(client)))
    }

    /// Stores and delivers what is under way, closes every session after its last event, and gives up the data folder.
    pub async fn stop(&self) {
        self.0.stop().await;
    }
}
