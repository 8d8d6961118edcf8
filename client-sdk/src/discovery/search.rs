//! A `discover://` URL: whom it asks, and what they name.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use futures_util::future::join_all;
use tidings_transport::{Endpoint, multicast};
use tidings_wire::admin::{Beacon, Offer};
use tokio::time::{Instant, timeout, timeout_at};

use super::measure::{ANSWER_TIME, rank, reach, shortlist};
use super::{Availability, Lead};
use crate::Error;
use crate::dialer::{CONNECT_TIME, Caller, Line, Miss, dial};
use crate::failover::Place;
use crate::probe::Probe;

const SCHEME: &str = "discover://";

/// A call may be lost, so it is made twice, and up to this often while nobody answers.
const MOST_CALLS: u32 = 6;
const WAIT_AFTER_CALL: Duration = Duration::from_millis(150);
/// The most brokers whose answers to a call are taken.
const MOST_ANSWERS: usize = 64;
/// The most brokers that are measured together in order to connect to one, and how often while none is open.
const MOST_COMPARED: usize = 8;
const MOST_COMPARISONS: usize = 4;

#[derive(Clone, PartialEq)]
pub(crate) struct Search {
    whom: Whom,
    /// The only cloud that counts.
    cloud: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Whom {
    Broker(Endpoint),
    Network { group: SocketAddrV4, interface: Ipv4Addr },
}

impl Search {
    /// `None` if the URL has another scheme.
    pub(crate) fn from_url(url: &str) -> Option<Result<Self, Error>> {
        let rest = url.trim().strip_prefix(SCHEME)?;
        Some(Self::parse(rest).map_err(|cause| Error::BadUrl(cause.replace("`tcp://", "`discover://"))))
    }

    fn parse(rest: &str) -> Result<Self, String> {
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let group = if rest.is_empty() { Beacon::GROUP.to_string() } else { String::new() };
        let url: Endpoint = format!("tcp://{group}{rest}").parse().map_err(|cause| format!("{cause}"))?;
        let mut whom = match url.address() {
            Some(SocketAddr::V4(group)) if group.ip().is_multicast() => {
                Whom::Network { group, interface: Ipv4Addr::UNSPECIFIED }
            }
            _ => Whom::Broker(url),
        };
        let mut cloud = None;
        for (name, value) in url::form_urlencoded::parse(options.as_bytes()).into_owned() {
            match (name.as_str(), &mut whom) {
                ("cloud", _) => cloud = Some(value),
                ("interface", Whom::Network { interface, .. }) => {
                    let wrong = |_| format!("`interface` is an IPv4 address of this machine, not `{value}`");
                    *interface = value.parse().map_err(wrong)?;
                }
                _ => return Err(format!("{SCHEME} takes `cloud`, and for multicast `interface`, but not `{name}`")),
            }
        }
        Ok(Self { whom, cloud })
    }

    pub(super) fn at(place: Place) -> Self {
        match place {
            Place::Given(endpoint) | Place::Learned(endpoint) => Self { whom: Whom::Broker(endpoint), cloud: None },
            Place::Search(search) => search,
        }
    }

    /// A link to the best broker. `cloud` is the one that the client has been using, if any.
    pub(crate) async fn connect(&self, caller: &Caller, cloud: &str) -> Result<Line, Miss> {
        let mut leads = self.leads(caller).await?;
        if matches!(self.whom, Whom::Network { .. }) && !cloud.is_empty() {
            leads.retain(|lead| lead.cloud == cloud);
        }
        let mut clouds: Vec<_> = leads.iter().map(|lead| lead.cloud.clone()).collect();
        clouds.sort_unstable();
        clouds.dedup();
        if clouds.len() > 1 {
            let clouds = clouds.join(", ");
            return Err(
                format!("{self}: brokers of several clouds answer ({clouds}); choose one with ?cloud=ID").into()
            );
        }
        for _ in 0..MOST_COMPARISONS {
            let ranked = rank(shortlist(&mut leads, MOST_COMPARED), caller).await;
            for candidate in ranked.iter().filter(|candidate| candidate.availability == Availability::Open) {
                if let Ok(endpoint) = candidate.url.parse()
                    && let Ok(line) = dial(&endpoint, caller, ANSWER_TIME).await
                    && line.contact.welcome.cloud == candidate.cloud
                {
                    return Ok(line);
                }
            }
        }
        Err(format!("{self}: every broker declines or is out of reach; `tidings discover` says which").into())
    }

    /// Never empty, and may name a broker twice.
    pub(super) async fn leads(&self, caller: &Caller) -> Result<Vec<Lead>, Miss> {
        let mut leads = match &self.whom {
            Whom::Broker(endpoint) => ask(dial(endpoint, caller, CONNECT_TIME).await?, caller).await,
            &Whom::Network { group, interface } => {
                let cannot = |cause| format!("{self}: {cause}; give the address of an interface with ?interface=");
                let answers = call(group, interface).await.map_err(cannot)?;
                if answers.is_empty() {
                    return Err(
                        format!("{self}: no broker answered; a broker does so only with discovery.multicast").into()
                    );
                }
                let follow = async |(offer, from): &(Offer, SocketAddr)| {
                    let endpoints = caller.follow(offer, Some(from.ip()));
                    Some(ask(reach(&endpoints, "", caller).await?, caller).await)
                };
                join_all(answers.iter().map(follow)).await.into_iter().flatten().flatten().collect()
            }
        };
        leads.retain(|lead| self.cloud.as_ref().is_none_or(|cloud| *cloud == lead.cloud));
        match (leads.is_empty(), &self.cloud) {
            (false, _) => Ok(leads),
            (true, Some(cloud)) => Err(format!("{self}: no broker of the cloud {cloud} answered").into()),
            (true, None) => {
                Err(format!("{self}: brokers answered, but cannot be reached at the URLs that they give").into())
            }
        }
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.whom {
            Whom::Broker(endpoint) => endpoint.to_string().replacen("tcp://", SCHEME, 1).fmt(f),
            Whom::Network { group, .. } => write!(f, "{SCHEME}{group}"),
        }
    }
}

/// The brokers that this one knows. It is itself best reached in the way that it just was.
async fn ask(line: Line, caller: &Caller) -> Vec<Lead> {
    let mut probe = Probe::new(line);
    let offers = timeout(ANSWER_TIME, probe.offers()).await.ok().flatten();
    let contact = probe.line.contact;
    let lead = |(nth, offer): (usize, Offer)| Lead {
        cloud: contact.welcome.cloud.clone(),
        endpoints: if nth == 0 { vec![contact.endpoint.clone()] } else { caller.follow(&offer, None) },
        offer,
        has_answered: nth == 0,
    };
    offers.unwrap_or_else(|| contact.welcome.brokers.clone()).into_iter().enumerate().map(lead).collect()
}

/// Who answers on the local network, and from where.
async fn call(group: SocketAddrV4, interface: Ipv4Addr) -> io::Result<Vec<(Offer, SocketAddr)>> {
    let (socket, call) = (multicast::caller(interface)?, Beacon::Call.encode().unwrap_or_default());
    let (mut answers, mut datagram) = (Vec::<(Offer, SocketAddr)>::new(), vec![0; Beacon::LENGTH]);
    for made in 0..MOST_CALLS {
        if made >= 2 && !answers.is_empty() {
            break;
        }
        socket.send_to(&call, group).await?;
        let deadline = Instant::now() + WAIT_AFTER_CALL;
        while Instant::now() < deadline
            && let Ok(received) = timeout_at(deadline, socket.recv_from(&mut datagram)).await
        {
            let (length, from) = received?;
            if let Some(Beacon::Answer(offer)) = Beacon::decode(&datagram[..length])
                && answers.len() < MOST_ANSWERS
                && !answers.iter().any(|(known, at)| known.urls == offer.urls && *at == from)
            {
                answers.push((offer, from));
            }
        }
    }
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn parsed(url: &str) -> Result<String, String> {
        Search::from_url(url).unwrap().map(|search| search.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_url_names_a_broker_a_group_or_nothing() {
        assert_eq!(parsed("discover://").unwrap(), "discover://239.255.74.50:7450");
        assert_eq!(parsed("discover://?interface=127.0.0.1&cloud=5f").unwrap(), "discover://239.255.74.50:7450");
        assert_eq!(parsed("discover://hub?cloud=5f").unwrap(), "discover://hub:7450");
        assert!(parsed("discover://hub?interface=127.0.0.1").unwrap_err().contains("not `interface`"));
        assert!(parsed("discover://?interface=eth0").unwrap_err().contains("IPv4 address"));
        assert!(parsed("discover://hub/a").unwrap_err().contains("`discover://hub/a`"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_accepted_is_shown_as_a_url_with_the_same_meaning(rest in "(239\\.1\\.2\\.3|hub|\\[::1]|[:/?&=@%0-9]){0,4}") {
            if let Ok(shown) = parsed(&format!("{SCHEME}{rest}")) {
                prop_assert_eq!(parsed(&shown), Ok(shown));
            }
        }
    }
}
