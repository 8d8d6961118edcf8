//! The names and addresses by which a broker is called.

use std::net::{IpAddr, SocketAddr};

use tidings_transport::Endpoint;

use crate::Config;
use crate::listener::Listener;

/// The most that a certificate names.
const MOST_HOSTS: usize = 32;
/// The most addresses that stand in an identity's file for a listener on all interfaces.
const MOST_URLS: usize = 4;

/// What a broker tells its key management center of its listeners.
pub(crate) struct Whereabouts {
    /// For its certificate.
    pub(super) hosts: Vec<String>,
    /// For the first admin's identity.
    pub(super) urls: Vec<String>,
}

impl Whereabouts {
    pub(crate) fn new<'a>(config: &Config, listeners: impl Iterator<Item = &'a Listener>) -> Self {
        let advertised = config.cloud.advertise.iter().filter_map(|url| url.parse::<Endpoint>().ok());
        let mut hosts: Vec<_> = advertised.map(|endpoint| endpoint.host().to_owned()).collect();
        hosts.extend_from_slice(&config.tls.hosts);
        let mut urls = config.cloud.advertise.clone();
        for Listener { endpoint, address, .. } in listeners {
            let served = if address.ip().is_unspecified() { own_addresses(address) } else { vec![address.ip()] };
            hosts.extend(endpoint.address().is_none().then(|| endpoint.host().to_owned()));
            hosts.extend(served.iter().any(IpAddr::is_loopback).then(|| "localhost".to_owned()));
            hosts.extend(address.ip().is_unspecified().then(machine_name).flatten());
            hosts.extend(served.iter().map(IpAddr::to_string));

            let at = |&ip| endpoint.clone().with_ip(ip).to_string();
            match (endpoint.is_native(), address.ip().is_unspecified()) {
                (true, true) => urls.extend(served.iter().take(MOST_URLS).map(at)),
                (true, false) => urls.push(endpoint.to_string()),
                (false, _) => {}
            }
        }
        hosts.iter_mut().for_each(|host| host.make_ascii_lowercase());
        Self { hosts: distinct(hosts).take(MOST_HOSTS).collect(), urls: distinct(urls).collect() }
    }
}

/// Those that a listener on all interfaces serves, loopback last.
fn own_addresses(bound: &SocketAddr) -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let addresses = interfaces.iter().filter(|it| !it.is_link_local()).map(|it| it.ip());
    let mut addresses: Vec<_> = addresses.filter(|ip| ip.is_ipv4() || bound.is_ipv6()).collect();
    addresses.sort_by_key(|ip| (ip.is_loopback(), *ip));
    addresses
}

/// Unless a certificate could not hold it.
fn machine_name() -> Option<String> {
    let name = rustix::system::uname().nodename().to_str().ok()?.to_owned();
    let is_label = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphabetic())
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    name.split('.').all(is_label).then_some(name)
}

fn distinct(items: Vec<String>) -> impl Iterator<Item = String> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(move |item| seen.insert(item.clone()))
}
