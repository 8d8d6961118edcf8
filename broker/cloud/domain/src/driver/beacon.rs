//! Finding members by multicast: each says now and then where it listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_routing::Routes;
use tidings_transport::{Endpoint, multicast};
use tidings_wire::admin::BrokerId;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Leads;
use crate::{Builder, Error, MemberId, VERSION};

const HEAD: &[u8] = &[b'T', b'I', b'D', b'I', b'N', b'G', b'S', VERSION, b'@'];
const LONGEST: usize = 8192;
/// The pause between beacons doubles from the first to the second, and begins again when a stranger is heard.
const PAUSES: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// After each datagram, so that a flood costs little.
const BREATH: Duration = Duration::from_millis(1);

/// One datagram: `TIDINGS`, the version, `@`, and this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Beacon {
    /// The domain's name.
    pub domain: String,
    /// Who sends it.
    pub member: MemberId,
    /// The URLs that it advertises, and then those that it listens on.
    pub urls: Vec<String>,
}

impl Beacon {
    /// The datagram.
    pub fn encode(&self) -> Vec<u8> {
        [HEAD, &serde_json::to_vec(self).expect("every key is text")].concat()
    }

    /// `None` for anything else that uses the group, and for other versions.
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        serde_json::from_slice(datagram.strip_prefix(HEAD)?).ok()
    }

    /// Anybody can send a beacon, so it leads nowhere but to the address that it came from.
    pub fn url_at(&self, source: IpAddr) -> Option<String> {
        let mut endpoints = self.urls.iter().filter_map(|url| url.parse::<Endpoint>().ok());
        let own = endpoints.find(|it| it.is_native() && it.address().is_some_and(|address| address.ip() == source));
        own.map(|endpoint| endpoint.without_call_options().to_string())
    }
}

pub(super) struct Lighthouse {
    group: SocketAddrV4,
    interface: Ipv4Addr,
    is_confined: bool,
    ear: UdpSocket,
    mouth: UdpSocket,
}

impl Lighthouse {
    /// On the interface that the settings name, or else on the first of `interfaces` that works.
    pub(super) fn open(settings: &Builder, interfaces: &[Ipv4Addr]) -> Result<Self, Error> {
        let (group, is_confined) = (settings.group, settings.is_confined());
        let open = |interface| {
            let (ear, mouth) = (multicast::listen(group, interface)?, multicast::caller(interface)?);
            Ok(Self { group, interface, is_confined, ear, mouth })
        };
        let candidates = if settings.interface.is_some() { settings.interface.as_slice() } else { interfaces };
        let none = Err(io::Error::new(io::ErrorKind::AddrNotAvailable, "the member has no IPv4 address"));
        candidates.iter().fold(none, |opened, &interface| opened.or_else(|_| open(interface))).map_err(|cause| {
            let advice = format!("{cause}; name an interface by its address, or give a seed in place of multicast");
            Error::Listen { url: format!("the group {group}"), cause: io::Error::new(cause.kind(), advice) }
        })
    }

    pub(super) fn interface(&self) -> Ipv4Addr {
        self.interface
    }

    pub(super) async fn shine(self, own: Beacon, leads: Arc<Leads>, routes: watch::Receiver<Arc<Routes>>) {
        let (datagram, mut heard) = (own.encode(), vec![0; LONGEST]);
        let (mut due, mut pause) = (Instant::now(), PAUSES.0);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(due) => {
                    if let Err(cause) = self.mouth.send_to(&datagram, self.group).await {
                        tracing::debug!(%cause, "cannot send a beacon");
                    }
                    (due, pause) = (Instant::now() + pause, PAUSES.1.min(2 * pause));
                }
                received = self.ear.recv_from(&mut heard) => {
                    if let Ok((length, source)) = received
                        && (source.ip().is_loopback() || !self.is_confined)
                        && let Some(beacon) = Beacon::decode(&heard[..length])
                        && (beacon.domain == own.domain && beacon.member != own.member)
                        && !routes.borrow().contains_key(&BrokerId(beacon.member.0))
                        && let Some(url) = beacon.url_at(source.ip())
                        && leads.note_sighting(beacon.member, url)
                    {
                        // It may be behind a firewall, and then has to dial this one.
                        (due, pause) = (due.min(Instant::now() + PAUSES.0), PAUSES.0);
                    }
                    sleep(BREATH).await;
                }
            }
        }
    }
}
