//! The URLs at which a broker tells others to reach it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use tidings_transport::Endpoint;
use tokio::net::UdpSocket;

use crate::Setup;

/// The most addresses that one listener on all interfaces is advertised with.
const MOST_ADDRESSES: usize = 4;
const LONGEST_LOOKUP: Duration = Duration::from_secs(2);

/// What to advertise to brokers at the URLs `others`, given what was advertised `earlier`.
pub(crate) async fn advertised(setup: &Setup, others: &[String], earlier: &[String]) -> Vec<String> {
    if !setup.cloud.advertise.is_empty() {
        return setup.cloud.advertise.clone();
    }
    let (mut facing, own) = (facing(others).await, facing(earlier).await);
    // A broker that only dials out has no URL to face, and still relies on the address that it knows.
    let knows_nothing = facing.is_empty();
    facing.extend(own.into_iter().filter(|address| knows_nothing || !address.is_loopback()));
    choose(&setup.listeners, &facing)
}

/// This machine's addresses on the routes to those URLs.
async fn facing(urls: &[String]) -> BTreeSet<IpAddr> {
    let toward = async |url: &String| {
        let endpoint: Endpoint = url.parse().ok()?;
        let target = tokio::time::timeout(LONGEST_LOOKUP, endpoint.resolve_own()).await.ok()?.ok()?;
        let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        // Connecting a datagram socket chooses a route, and sends nothing.
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(target).await.ok()?;
        Some(socket.local_addr().ok()?.ip().to_canonical())
    };
    join_all(urls.iter().map(toward)).await.into_iter().flatten().collect()
}

fn choose(listeners: &[(String, SocketAddr)], facing: &BTreeSet<IpAddr>) -> Vec<String> {
    let mut urls = Vec::new();
    for (url, bound) in listeners {
        if !bound.ip().is_unspecified() {
            urls.push((url.clone(), bound.ip().to_canonical().is_loopback()));
            continue;
        }
        let Ok(endpoint) = url.parse::<Endpoint>() else { continue };
        let served = facing.iter().filter(|address| address.is_ipv4() || bound.is_ipv6()).take(MOST_ADDRESSES);
        urls.extend(served.map(|&ip| (endpoint.clone().with_ip(ip).to_string(), ip.is_loopback())));
    }
    // On another machine, a loopback address leads to the wrong broker.
    let all_are_remote = !facing.is_empty() && !facing.iter().any(IpAddr::is_loopback);
    let drops_loopback = all_are_remote || urls.iter().any(|(_, is_loopback)| !is_loopback);
    urls.into_iter().filter(|(_, is_loopback)| !(drops_loopback && *is_loopback)).map(|(url, _)| url).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(listeners: &[&str], facing: &[&str]) -> Vec<String> {
        let listeners: Vec<_> = listeners.iter().map(|it| (format!("tcp://{it}"), it.parse().unwrap())).collect();
        choose(&listeners, &facing.iter().map(|address| address.parse().unwrap()).collect())
    }

    #[test]
    fn all_interfaces_become_those_that_face_the_other_brokers() {
        assert_eq!(chosen(&["0.0.0.0:7"], &["10.0.0.1", "10.1.0.1"]), ["tcp://10.0.0.1:7", "tcp://10.1.0.1:7"]);
        assert_eq!(chosen(&["0.0.0.0:7"], &["127.0.0.1"]), ["tcp://127.0.0.1:7"]);
        assert_eq!(chosen(&["0.0.0.0:7"], &["127.0.0.1", "10.0.0.1", "fd00::1"]), ["tcp://10.0.0.1:7"]);
        assert_eq!(chosen(&["[::]:7"], &["fd00::1"]), ["tcp://[fd00::1]:7"]);
    }

    #[test]
    fn loopback_is_advertised_only_among_brokers_of_one_machine() {
        assert_eq!(chosen(&["127.0.0.1:7"], &["127.0.0.1"]), ["tcp://127.0.0.1:7"]);
        assert_eq!(chosen(&["127.0.0.1:7"], &[]), ["tcp://127.0.0.1:7"]);
        assert_eq!(chosen(&["127.0.0.1:7"], &["10.0.0.1"]), [""; 0]);
        assert_eq!(chosen(&["127.0.0.1:7", "10.0.0.1:8"], &["127.0.0.1"]), ["tcp://10.0.0.1:8"]);
    }

    #[tokio::test]
    async fn a_new_port_is_advertised_at_the_earlier_address() {
        let mut setup = Setup::new("a");
        setup.listeners = vec![("tcp://0.0.0.0:8".to_owned(), "0.0.0.0:8".parse().unwrap())];
        assert_eq!(advertised(&setup, &[], &["tcp://127.0.0.1:7".to_owned()]).await, ["tcp://127.0.0.1:8"]);
    }
}
