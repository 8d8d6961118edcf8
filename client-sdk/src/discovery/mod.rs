//! Finding brokers, and ranking them by what is measured from here.
//!
//! A client does this by itself for a `discover://` URL.

mod measure;
mod search;

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tidings_transport::Endpoint;
use tidings_trust::Identity;
use tidings_wire::admin::Offer;

pub(crate) use self::search::Search;
use crate::Error;
use crate::dialer::{Caller, Miss};
use crate::failover::Place;

/// The most brokers that [`discover`] measures.
const MOST_LISTED: usize = 256;
/// The most URLs of one broker that are considered.
const MOST_URLS: usize = 64;

/// A broker that was found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its name in its cloud.
    pub name: String,
    /// Its cloud's id, if that is known.
    pub cloud: String,
    /// The URL at which it answered, or else the first that it gives.
    pub url: String,
    /// Whether it would take this client.
    pub availability: Availability,
    /// How busy it is, from 0 to 100.
    pub load: u8,
    /// The way to it, if it is open or busy.
    pub path: Option<Path>,
}

/// Whether a broker takes clients that are looking for one, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Availability {
    /// It does.
    Open,
    /// It declines, because of its load.
    Busy,
    /// It declines, because it is draining or only a discovery node.
    Closed,
    /// It did not answer.
    Unreachable,
}

/// What was measured of the way to a broker.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Path {
    /// The median round trip.
    pub ping: Duration,
    /// The share of pings, from 0 to 1, that came as late as one that is lost and sent again.
    pub loss: f64,
    /// Bytes a second towards the broker, in one short burst.
    pub bandwidth: u64,
}

/// Asks the broker at each of the comma-separated URLs, or for `discover://` the local network, and measures every
/// broker that they name. The best comes first.
pub async fn discover(urls: &str) -> Result<Vec<Candidate>, Error> {
    discover_as(urls, None).await
}

/// As [`discover`], in a cloud that may ask for an identity.
pub async fn discover_as(urls: &str, identity: Option<Identity>) -> Result<Vec<Candidate>, Error> {
    let places = Place::parse_list(urls)?;
    let given = places.iter().filter_map(Place::endpoint);
    let caller = Caller::new("tidings-discover".to_owned(), 0, identity.as_ref(), given)?;
    let searches: Vec<_> = places.into_iter().map(Search::at).collect();
    let (mut leads, mut causes) = (Vec::new(), Vec::new());
    for outcome in join_all(searches.iter().map(|search| search.leads(&caller))).await {
        match outcome {
            Ok(found) => leads.extend(found),
            Err(cause) => causes.push(cause),
        }
    }
    if leads.is_empty() {
        return Err(Miss::sum(causes.iter()).unwrap_or_else(Error::stopped));
    }
    Ok(measure::rank(measure::shortlist(&mut leads, MOST_LISTED), &caller).await)
}

/// A broker that has been heard of.
struct Lead {
    cloud: String,
    offer: Offer,
    endpoints: Vec<Endpoint>,
    /// It has just spoken for itself, so it is within reach.
    has_answered: bool,
}

/// Those of an offer's URLs that a client can use. One for all of a machine's addresses needs the `host` that sent it.
/// A caller's options are dropped, since those may name files.
pub(crate) fn endpoints(offer: &Offer, host: Option<IpAddr>) -> impl Iterator<Item = Endpoint> {
    let usable = move |url: &String| {
        let endpoint = url.parse::<Endpoint>().ok().filter(Endpoint::is_native)?.without_call_options();
        let is_anywhere = endpoint.address().is_some_and(|address| address.ip().is_unspecified());
        Some(if is_anywhere { endpoint.with_ip(host?) } else { endpoint })
    };
    offer.urls.iter().filter_map(usable).take(MOST_URLS)
}
