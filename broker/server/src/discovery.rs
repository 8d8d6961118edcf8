//! What a broker tells clients that have a choice of brokers: in its welcome, and in answer to calls by multicast.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use serde::Deserialize;
use tidings_transport::{Endpoint, multicast};
use tidings_wire::admin::{Beacon, Offer};
use tidings_wire::build;
use tokio::net::UdpSocket;

use crate::{ConfigError, StartError};

/// The most brokers in a welcome. A client that wants them all asks.
const INTRODUCED: usize = 16;
/// The wait after each datagram, so that a flood of calls costs little here and where the answers go.
const PAUSE: Duration = Duration::from_millis(1);

/// The `[discovery]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DiscoverySettings {
    /// From this load on, out of 100, the broker declines clients that are looking for one.
    pub max_load: u8,
    /// Whether it answers calls from the local network.
    pub multicast: bool,
    /// The address and port to which those calls go.
    pub group: SocketAddrV4,
    /// The address of the interface on which it hears them; `0.0.0.0` leaves that to the system's routes.
    pub interface: Ipv4Addr,
}

impl Default for DiscoverySettings {
    fn default() -> Self {
        Self { max_load: 90, multicast: false, group: Beacon::GROUP, interface: Ipv4Addr::UNSPECIFIED }
    }
}

impl DiscoverySettings {
    /// Of a cloud's offers, this broker's first, those for a welcome.
    pub(crate) fn introduce(&self, mut offers: Vec<Offer>) -> Vec<Offer> {
        if let Some((own, others)) = offers.split_first_mut() {
            own.is_busy = own.load >= self.max_load;
            others.sort_by_key(|other| (!other.is_open, other.load));
        }
        offers.truncate(INTRODUCED);
        offers
    }
}

/// Answers calls by multicast.
pub(crate) struct Responder(UdpSocket);

impl Responder {
    /// `None` unless the settings ask for one.
    pub(crate) fn bind(settings: &DiscoverySettings, may_be_found: bool) -> Result<Option<Self>, StartError> {
        let &DiscoverySettings { multicast, group, interface, .. } = settings;
        if !multicast {
            return Ok(None);
        } else if !group.ip().is_multicast() || group.port() == 0 {
            let cause = format!("discovery.group must be a multicast address and a port, such as {}", Beacon::GROUP);
            return Err(ConfigError(cause).into());
        } else if !may_be_found && !interface.is_loopback() {
            let cause = "with discovery.multicast other machines could find this broker, and nobody is \
                         authenticated; set discovery.interface to 127.0.0.1, give --kmc, or accept that with --insecure";
            return Err(ConfigError(cause.to_owned()).into());
        }
        let failed = |cause: io::Error| StartError::Listen {
            url: format!("discover://{group}?interface={interface}"),
            cause: io::Error::new(
                cause.kind(),
                format!("{cause}; set discovery.interface to an address of this machine"),
            ),
        };
        Ok(Some(Self(multicast::listen(group, interface).map_err(failed)?)))
    }

    /// Never ends. A broker that takes no clients answers too, since it can name others that do.
    ///
    /// Anybody may call, so the answer says only where the broker listens. Callers learn the rest by connecting.
    pub(crate) async fn answer(self, own: impl Fn() -> Offer) {
        let mut datagram = vec![0; Beacon::LENGTH];
        loop {
            if let Ok((length, caller)) = self.0.recv_from(&mut datagram).await
                && Beacon::decode(&datagram[..length]) == Some(Beacon::Call)
                && let Some(answer) = Beacon::Answer(addresses_of(own())).encode()
                && let Err(error) = self.0.send_to(&answer, caller).await
            {
                tracing::debug!(%caller, %error, "cannot answer a call for brokers");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn addresses_of(own: Offer) -> Offer {
    let endpoints = own.urls.iter().filter_map(|url| url.parse().ok());
    build!(Offer { urls: endpoints.map(|it| Endpoint::without_call_options(it).to_string()).collect() })
}
