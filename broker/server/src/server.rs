//! Starting and stopping.

use std::io;
use std::sync::Arc;

use tidings_archive::SqlArchives;
use tidings_core::{Broker, Settings};
use tidings_store::disk::{Disk, SystemDisk};
use tidings_wire::Refusal;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::listener::{Host, Listener};
use crate::{Config, ConfigError};

/// Connections beyond `limits.connections` that are accepted only to be told of the limit.
const TURNED_AWAY_AT_ONCE: usize = 1024;

/// Why a broker did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting or a URL is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An address could not be listened on.
    #[error("cannot listen on {url}: {cause}")]
    Listen {
        /// The address.
        url: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The data folder is in use, or cannot be read.
    #[error(transparent)]
    Data(#[from] Refusal),
}

/// A running broker. Call [`Server::stop`] to end it; dropping it leaves it running until the runtime ends.
pub struct Server {
    host: Arc<Host>,
    urls: Vec<String>,
}

impl Server {
    /// Recovers the data folder and listens. When this returns, clients can connect.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_on(Arc::new(SystemDisk), config).await
    }

    /// As [`Server::start`], on a file system that a test can make fail.
    #[doc(hidden)]
    pub async fn start_on(disk: Arc<dyn Disk>, config: Config) -> Result<Self, StartError> {
        config.check()?;
        let mut listeners = Vec::new();
        for url in &config.listen {
            listeners.push(Listener::plan(url, config.insecure).await?);
        }
        let mut settings = Settings::new(&config.data);
        (settings.limits, settings.storage) = (config.limits.clone(), config.storage.clone());
        (settings.durables, settings.disk) = (config.durables.clone(), disk);
        settings.archives = Some(Arc::new(SqlArchives::new(&config.data, &config.limits)));
        let broker = Broker::open(&settings).await?;

        let sockets: Vec<_> = match listeners.into_iter().map(Listener::bind).collect() {
            Ok(sockets) => sockets,
            Err(error) => {
                broker.stop().await;
                return Err(error);
            }
        };
        let room = config.limits.connections.saturating_add(TURNED_AWAY_AT_ONCE).min(Semaphore::MAX_PERMITS);
        let host = Arc::new(Host {
            broker,
            config,
            room: Arc::new(Semaphore::new(room)),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        let mut urls = Vec::new();
        for (listener, socket) in sockets {
            urls.push(listener.url());
            host.tasks.spawn(listener.accept(socket, host.clone()));
        }
        tracing::info!(name = ?host.config.name, data = ?host.config.data, listen = ?urls, "started");
        Ok(Self { host, urls })
    }

    /// The URLs that it listens on, in the configuration's order, with the real port where 0 was given.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Accepts no more, stores and delivers what is under way, and gives clients a few seconds to read it.
    pub async fn stop(self) {
        self.host.stopping.cancel();
        self.host.broker.stop().await;
        self.host.tasks.close();
        self.host.tasks.wait().await;
        tracing::info!("stopped");
    }
}
