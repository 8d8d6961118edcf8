//! Starting and stopping.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tidings_archive::SqlArchives;
use tidings_cloud::{DEFAULT_NAME, Node, Setup};
use tidings_core::Settings;
use tidings_core::duty::Duties;
use tidings_services::time::HOST_CLOCK;
use tidings_soap::WebServices;
use tidings_store::disk::{Disk, SystemDisk};
use tidings_transport::tls::Acceptor;
use tidings_transport::{Door, Foyer};
use tidings_wire::Refusal;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::discovery::Responder;
use crate::listener::{Callers, Entrance, Host, Listener};
use crate::security::{self, Embedded, Enrolled, OwnCertificate, Renewal, Whereabouts};
use crate::{Config, ConfigError, duties};

/// Sockets beyond `limits.connections`: a full foyer, and those that are being closed.
const SPARE_SOCKETS: usize = Foyer::MOST + 1024;
const LONGEST_FIRST_RENEWAL: Duration = Duration::from_secs(2);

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
    /// The broker has no identity, certificate or policy, and cannot get them.
    #[error(transparent)]
    Enrol(Refusal),
    /// The broker cannot be a member of the cloud that it was told to join.
    #[error(transparent)]
    Join(Refusal),
}

/// A running broker. Call [`Server::stop`] to end it; dropping it leaves it running until the runtime ends.
pub struct Server {
    host: Arc<Host>,
    duties: Duties,
    urls: Vec<String>,
    doors: Vec<Door>,
    embedded: Option<Arc<Embedded>>,
    reload: Arc<Notify>,
}

impl Server {
    /// Recovers the data folder and listens. When this returns, clients can connect.
    ///
    /// A new broker that is told to enrol, or to join a cloud, waits without limit until somebody can be reached.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_on(Arc::new(SystemDisk), config).await
    }

    /// As [`Server::start`], on a file system that a test can make fail.
    ///
    /// The box has the broker compiled here, and not again in every program that awaits it.
    #[doc(hidden)]
    #[inline(never)]
    pub fn start_on(disk: Arc<dyn Disk>, config: Config) -> BoxFuture<'static, Result<Self, StartError>> {
        Box::pin(async move {
            let mut doors = Vec::new();
            let outcome = Self::assemble(disk, config, &mut doors).await;
            if outcome.is_err() {
                // So that the ports are free for another try.
                join_all(doors.iter().map(Door::finish)).await;
            }
            outcome
        })
    }

    async fn assemble(disk: Arc<dyn Disk>, config: Config, doors: &mut Vec<Door>) -> Result<Self, StartError> {
        config.check()?;
        let soap = WebServices::new(&config.soap).await.map_err(|cause| ConfigError(cause.message))?;
        let runners = duties::runners(&config, &soap)?;
        // Before anything is stored, since stored times never fall.
        let mut ntp = config.time.servers()?;
        ntp.correct(&HOST_CLOCK).await;
        let offset = HOST_CLOCK.status().offset_micros / 1_000_000;
        if offset != 0 {
            tracing::warn!("NTP differs from the system clock by {offset:+}s; messages get the time of NTP");
        }
        let has_kmc = security::is_called_for(&config, disk.clone()).await;
        let mut listeners = Vec::new();
        for url in &config.listen {
            listeners.push(Listener::plan(url, &config, has_kmc).await?);
        }
        let own = OwnCertificate::load(&config.tls).await?;
        let responder = Responder::bind(&config.discovery, config.insecure || has_kmc)?;
        let files = Node::open_files(disk.clone(), config.data.clone()).await?;
        let sockets = listeners.into_iter().map(Listener::bind).collect::<Result<Vec<_>, _>>()?;

        let public = own.as_ref().map(|own| &own.certificate);
        let mut enrolled = None;
        if has_kmc {
            let whereabouts = Whereabouts::new(&config, sockets.iter().map(|(listener, _)| listener));
            enrolled = Some(Enrolled::open(&config, &files, whereabouts, public).await.map_err(StartError::Enrol)?);
        } else if files.policy().is_some() {
            return Err(StartError::Enrol(security::lost_identity()));
        }
        let acceptor = match &enrolled {
            Some(enrolled) => Some(enrolled.acceptor.clone()),
            None => public.map(Acceptor::anonymous).transpose().map_err(|cause| ConfigError(cause.to_string()))?,
        };
        let entrance = Entrance { foyer: Foyer::default(), acceptor };

        let allowed = config.limits.handshake_time;
        let opened = sockets.into_iter().map(|(listener, socket)| listener.open(socket, &entrance, allowed));
        let mut listeners = opened.collect::<Result<Vec<_>, _>>()?;
        doors.extend(listeners.iter().filter_map(|(_, callers)| callers.door()));

        let node = Node::new(files, setup(&config, &listeners, enrolled.as_ref()));
        let renewal = enrolled.as_mut().map(|enrolled| &mut enrolled.renewal);
        find_cloud(&node, &mut listeners, renewal, allowed).await?;

        let mut settings = Settings::new(&config.data);
        (settings.limits, settings.storage) = (config.limits.clone(), config.storage.clone());
        (settings.name, settings.durables, settings.disk) = (node.name(), config.durables.clone(), disk);
        settings.services = config.services.clone();
        settings.archives = Some(Arc::new(SqlArchives::new(&config.data, &config.limits)));
        settings.security = enrolled.as_ref().map(|enrolled| enrolled.security.clone());
        let broker = node.open_broker(&settings).await?;
        let duties = broker.run_duties(runners);

        let room = config.limits.connections.saturating_add(SPARE_SOCKETS).min(Semaphore::MAX_PERMITS);
        let stopping = CancellationToken::new();
        let host = Arc::new(Host {
            http: tidings_http::Gateway::new(broker.clone(), stopping.clone()),
            soap: soap.gateway(broker.clone()),
            broker,
            node,
            config,
            entrance,
            room: Arc::new(Semaphore::new(room)),
            tasks: TaskTracker::new(),
            stopping,
        });
        let mut urls = Vec::new();
        for (listener, callers) in listeners {
            urls.push(listener.url());
            listener.start(callers, &host);
        }
        host.spawn(tidings_mqtt::keep_up(host.broker.clone()));
        host.spawn(host.soap.clone().keep_up());
        host.spawn(async move { match ntp.follow(&HOST_CLOCK).await {} });
        if let Some(responder) = responder {
            let node = host.node.clone();
            host.spawn(responder.answer(move || node.offer()));
        }
        let mut server =
            Self { host: host.clone(), duties, urls, doors: doors.clone(), embedded: None, reload: Arc::default() };
        if let Some(own) = own {
            host.spawn(own.follow(server.reload.clone()));
        }
        if let Some(Enrolled { mut renewal, embedded, .. }) = enrolled {
            let node = host.node.clone();
            host.spawn(async move { renewal.run(&node).await });
            server.embedded = embedded;
        }
        if let Err(refusal) = host.node.settle().await {
            server.stop().await;
            return Err(StartError::Join(refusal));
        }
        tracing::info!(name = ?host.node.name(), data = ?host.config.data, listen = ?server.urls, "started");
        Ok(server)
    }

    /// Reads the files of `tls.certificate` and `tls.key` now, as it does anyway within a second of their change.
    pub fn reload(&self) {
        self.reload.notify_one();
    }

    /// The URLs that it listens on, in the configuration's order, with the real port where 0 was given.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Waits until the broker is no longer a member of its cloud, and should be stopped: without an error if it has
    /// left with its topics handed over, and with one if it was taken out by force, or revoked.
    pub async fn left(&self) -> Result<(), Refusal> {
        self.host.node.left().await
    }

    /// Hands what it leads to other brokers, accepts no more, stores and delivers what is under way, and gives clients a
    /// few seconds to read it.
    pub async fn stop(self) {
        self.duties.stop().await;
        self.host.node.drain().await;
        self.host.stopping.cancel();
        self.host.broker.stop().await;
        self.host.node.stop().await;
        self.host.tasks.close();
        self.host.tasks.wait().await;
        join_all(self.doors.iter().map(Door::finish)).await;
        if let Some(embedded) = self.embedded {
            embedded.stop().await;
        }
        tracing::info!("stopped");
    }
}

fn setup(config: &Config, listeners: &[(Listener, Callers)], enrolled: Option<&Enrolled>) -> Setup {
    let mut setup = Setup::new(match enrolled {
        Some(enrolled) if config.name == DEFAULT_NAME => enrolled.security.identity.name(),
        _ => &config.name,
    });
    (setup.cloud, setup.limits) = (config.cloud.clone(), config.limits.clone());
    setup.listeners = listeners.iter().filter_map(|(listener, _)| listener.for_brokers()).collect();
    setup.trust = enrolled.map(|enrolled| enrolled.trust.clone());
    setup
}

/// Brokers that start together ask each other, so each answers while it asks.
async fn find_cloud(
    node: &Node,
    listeners: &mut [(Listener, Callers)],
    renewal: Option<&mut Renewal>,
    allowed: Duration,
) -> Result<(), StartError> {
    let answering = join_all(listeners.iter_mut().map(|(_, callers)| callers.accept_brokers(node, allowed)));
    let finding = async {
        let Some(renewal) = renewal else { return node.find_cloud().await };
        // So that the first clients are shown the right hosts. A failure is tried again, and logged, in the background.
        let _ = tokio::time::timeout(LONGEST_FIRST_RENEWAL, renewal.renew_if_due(node)).await;
        tokio::select! {
            biased;
            found = node.find_cloud() => found,
            () = renewal.run(node) => unreachable!("it never ends"),
        }
    };
    tokio::select! {
        biased;
        found = finding => found.map_err(StartError::Join),
        _ = answering => unreachable!("there is a listener, and none ends"),
    }
}
