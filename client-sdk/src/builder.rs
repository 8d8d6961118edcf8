//! A client's options, and its start.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidings_services::Services;
use tidings_services::compression::Format;
use tidings_services::time::Ntp;
use tidings_trust::Identity;

use crate::config::Defaults;
use crate::connection::Connection;
use crate::dialer::Caller;
use crate::failover::{Failover, Place};
use crate::outbox::Outbox;
use crate::shared::Shared;
use crate::{Client, Error, driver};

const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use = "it does nothing until `connect` is called"]
pub struct Builder {
    name: String,
    identity: Option<Identity>,
    heartbeat: Option<Duration>,
    window: u32,
    give_up_after: Option<Duration>,
    learns: bool,
    outbox: Option<PathBuf>,
    outbox_size: u64,
    pub(crate) defaults: Defaults,
    pub(crate) compresses_link: bool,
    pub(crate) ntp: String,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let (name, identity, heartbeat, give_up_after, outbox, defaults, compresses_link, ntp) = Default::default();
        Self {
            name,
            identity,
            heartbeat,
            window: 4 << 20,
            give_up_after,
            learns: true,
            outbox,
            outbox_size: 1 << 30,
            defaults,
            compresses_link,
            ntp,
        }
    }

    /// A name for operators to know this client by.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Who it is, in a cloud with a key management center. Every link is then TLS, and messages are signed, sealed,
    /// verified and opened as their topics demand.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Asks for heartbeats more often than the broker's own interval. A link is given up after three silent intervals.
    pub fn heartbeat(self, interval: Duration) -> Self {
        Self { heartbeat: Some(interval), ..self }
    }

    /// How many bytes each subscription may have received and not yet yielded. The default is 4 MiB.
    pub fn window(self, bytes: u32) -> Self {
        Self { window: bytes.clamp(1, 1 << 30), ..self }
    }

    /// How long to go on reconnecting before everything fails with [`Error::Unreachable`]. The default is 10 minutes,
    /// or for ever with an outbox. With zero, the client never leaves its first broker.
    pub fn give_up_after(self, time: Duration) -> Self {
        Self { give_up_after: Some(time), ..self }
    }

    /// Uses only the URLs that it is given, and not those that brokers give of each other: for a client behind a proxy
    /// or a NAT.
    pub fn fixed_urls(self) -> Self {
        Self { learns: false, ..self }
    }

    /// Keeps publishes in this folder until a broker has answered them; see [`outbox`](crate::outbox).
    pub fn outbox(self, folder: impl Into<PathBuf>) -> Self {
        Self { outbox: Some(folder.into()), ..self }
    }

    /// How many bytes the outbox may hold. The default is 1 GiB.
    pub fn outbox_size(self, bytes: u64) -> Self {
        Self { outbox_size: bytes, ..self }
    }

    /// [Compresses](crate::Publication::compress) the body of every message that does not say otherwise.
    pub fn compress(mut self, format: Format) -> Self {
        self.defaults.compression = Some(format);
        self
    }

    /// The size of the fragments of a body that is too large to be sent whole.
    pub fn fragment_size(mut self, bytes: usize) -> Self {
        self.defaults.fragment_size = Some(bytes);
        self
    }

    /// The services of each subscription that [`Client::subscribe`] makes, other than to an inbox.
    pub fn services(mut self, services: Services) -> Self {
        self.defaults.services = services;
        self
    }

    /// Has both sides deflate what they write together, so that a burst of small messages shrinks as a whole. Messages
    /// are stored and delivered as they were published. Under TLS, lengths then tell something about contents.
    pub fn compress_link(self) -> Self {
        Self { compresses_link: true, ..self }
    }

    /// Corrects [its clock](Client::now) by these NTP servers, given as `HOST[:PORT][,…]`, and not by the broker's.
    /// Connecting waits up to 1.5 s for them. If none answers, there is a warning and the broker's clock is used.
    pub fn ntp(self, servers: impl Into<String>) -> Self {
        Self { ntp: servers.into(), ..self }
    }

    /// Connects to the first of the comma-separated URLs that answers; a [`discover://`](crate::discovery) URL stands
    /// for the best broker that it finds. With an outbox it succeeds even if none answers, and goes on trying.
    ///
    /// A broker that will not have the identity, or the want of one, refuses with [`Code::Denied`](crate::Code::Denied).
    pub async fn connect(self, urls: &str) -> Result<Client, Error> {
        let heartbeat_ms = self.heartbeat.map_or(0, |interval| interval.as_millis().clamp(1, 3_600_000) as u64);
        let given = Place::parse_list(urls)?;
        let mut ntp: Ntp = self.ntp.parse().map_err(Error::BadUrl)?;
        let mut failover = Failover {
            caller: Caller::new(
                self.name,
                heartbeat_ms,
                self.identity.as_ref(),
                given.iter().filter_map(Place::endpoint),
            )?,
            given,
            learns: self.learns,
            give_up_after: self.give_up_after.unwrap_or(self.outbox.as_ref().map_or(GIVE_UP_AFTER, |_| Duration::MAX)),
        };
        if self.compresses_link {
            failover.caller.ask_for_compression();
        }
        let identity = self.identity.map(Arc::new);
        let shared = Arc::new(Shared::new(Connection::new(random()?, self.window, identity.clone()), identity));
        // From here on, dropping the client is what stops the outbox's thread.
        let outbox = match self.outbox {
            Some(folder) => Some(Outbox::open(folder, self.outbox_size, random()?, shared.clone()).await?),
            None => None,
        };
        let client = Client::new(shared.clone(), outbox, self.window, self.defaults)?;

        // First, since a link that waited for it would miss its heartbeats.
        ntp.correct(&shared.clock).await;
        let first = match failover.connect().await {
            Ok(line) => {
                shared.adopt(&line.contact);
                Ok(line)
            }
            Err(error) if client.0.outbox.is_none() || matches!(error, Error::Refused(_)) => return Err(error),
            Err(error) => {
                tracing::warn!("{error}; publishes wait in the outbox");
                shared.connection.lock().link_broke(&error.to_string());
                Err(error)
            }
        };
        driver::spawn(shared, failover, ntp, first);
        Ok(client)
    }
}

/// An unguessable number other than 0.
pub(crate) fn random() -> Result<u64, Error> {
    getrandom::u64().map(|number| number.max(1)).map_err(|cause| Error::Closed(format!("no random numbers: {cause}")))
}
