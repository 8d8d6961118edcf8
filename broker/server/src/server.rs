//! Starting and stopping.

use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use tidings_archive::SqlArchives;
use tidings_cloud::{Node, Setup};
use tidings_core::Settings;
use tidings_store::disk::{Disk, SystemDisk};
use tidings_wire::Refusal;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::discovery::Responder;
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
    /// The broker cannot be a member of the cloud that it was told to join.
    #[error(transparent)]
    Join(Refusal),
}

/// A running broker. Call [`Server::stop`] to end it; dropping it leaves it running until the runtime ends.
pub struct Server {
    host: Arc<Host>,
    urls: Vec<String>,
}

impl Server {
    /// Recovers the data folder and listens. When this returns, clients can connect.
    ///
    /// A new broker that is told to join a cloud waits, without limit, until one of its brokers can be reached.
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
        let responder = Responder::bind(&config.discovery, config.insecure)?;
        let files = Node::open_files(disk.clone(), config.data.clone()).await?;
        let sockets = listeners.into_iter().map(Listener::bind).collect::<Result<Vec<_>, _>>()?;

        let mut setup = Setup::new(&config.name);
        (setup.cloud, setup.limits) = (config.cloud.clone(), config.limits.clone());
        setup.listeners = sockets.iter().filter_map(|(listener, _)| listener.for_brokers()).collect();
        let node = Node::new(files, setup);
        find_cloud(&node, &sockets, &config).await?;

        let mut settings = Settings::new(&config.data);
        (settings.limits, settings.storage) = (config.limits.clone(), config.storage.clone());
        (settings.name, settings.durables, settings.disk) = (node.name(), config.durables.clone(), disk);
        settings.archives = Some(Arc::new(SqlArchives::new(&config.data, &config.limits)));
        let broker = node.open_broker(&settings).await?;

        let room = config.limits.connections.saturating_add(TURNED_AWAY_AT_ONCE).min(Semaphore::MAX_PERMITS);
        let host = Arc::new(Host {
            broker,
            node,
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
        if let Some(responder) = responder {
            let (node, stopping) = (host.node.clone(), host.stopping.clone());
            host.tasks.spawn(stopping.run_until_cancelled_owned(responder.answer(move || node.offer())));
        }
        if let Err(refusal) = host.node.settle().await {
            Self { host, urls }.stop().await;
            return Err(StartError::Join(refusal));
        }
        tracing::info!(name = ?host.node.name(), data = ?host.config.data, listen = ?urls, "started");
        Ok(Self { host, urls })
    }

    /// The URLs that it listens on, in the configuration's order, with the real port where 0 was given.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Waits until the broker is no longer a member of its cloud, and should be stopped: without an error if it has
    /// left with its topics handed over, and with one if it was taken out by force.
    pub async fn left(&self) -> Result<(), Refusal> {
        self.host.node.left().await
    }

    /// Hands what it leads to other brokers, accepts no more, stores and delivers what is under way, and gives clients a
    /// few seconds to read it.
    pub async fn stop(self) {
        self.host.node.drain().await;
        self.host.stopping.cancel();
        self.host.broker.stop().await;
        self.host.node.stop().await;
        self.host.tasks.close();
        self.host.tasks.wait().await;
        tracing::info!("stopped");
    }
}

/// Brokers that start together ask each other, so each answers while it asks.
async fn find_cloud(node: &Node, sockets: &[(Listener, TcpListener)], config: &Config) -> Result<(), StartError> {
    let allowed = config.limits.handshake_time;
    let answering = join_all(sockets.iter().map(|(listener, socket)| listener.accept_brokers(socket, node, allowed)));
    tokio::select! {
        biased;
        found = node.find_cloud() => found.map_err(StartError::Join),
        _ = answering => unreachable!("there is a listener, and none ends"),
    }
}
