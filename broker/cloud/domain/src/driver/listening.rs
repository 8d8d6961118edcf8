//! The member's own addresses, and the callers that come to them.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tidings_routing::Router;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::Acceptor;
use tidings_transport::{Arrival, Arrivals, Door, Endpoint, Foyer, Port};
use tidings_wire::frame::{Frame, FrameBuffer};
use tidings_wire::packet::Packet;
use tidings_wire::{Code, Refusal};
use tokio::task::JoinSet;

use crate::machine::{LONGEST_URL, MOST_URLS};
use crate::{Builder, Error};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Callers that have yet to say who they are.
const MOST_WAITING: usize = 256;

pub(super) struct Listeners {
    ports: Vec<(Endpoint, Box<dyn Port>)>,
    /// The machine's addresses beyond loopback, or else loopback's.
    addresses: Vec<IpAddr>,
}

impl Listeners {
    pub(super) async fn bind(settings: &Builder) -> Result<Self, Error> {
        let default = [if settings.is_confined() { "tcp://127.0.0.1:0" } else { "tcp://0.0.0.0:0" }.to_owned()];
        let mut ports = Vec::new();
        for url in if settings.listen.is_empty() { &default[..] } else { &settings.listen } {
            let endpoint = settings.endpoint(url)?;
            endpoint.check_for_listening().map_err(|cause| Error::Setting(cause.to_string()))?;
            if endpoint.is_tls() && !settings.is_secure() {
                return Err(Error::Setting(format!("{endpoint} needs TLS; give the domain a secret or an identity")));
            }
            let bound = endpoint.resolve_own().await.and_then(|address| endpoint.bind(address));
            let port = bound.map_err(|cause| failure(&endpoint, cause))?;
            ports.push((endpoint.with_port(port.address().port()), port));
        }
        let interfaces = tokio::task::spawn_blocking(if_addrs::get_if_addrs).await.ok().and_then(Result::ok);
        let usable = interfaces.into_iter().flatten().filter(|it| !it.is_loopback() && !it.is_link_local());
        let mut addresses: Vec<_> = usable.map(|interface| interface.ip()).collect();
        if !addresses.iter().any(IpAddr::is_ipv4) {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        if let Some(preferred) = settings.interface.filter(|it| !it.is_unspecified()) {
            addresses.retain(|&address| address != preferred);
            addresses.insert(0, preferred.into());
        }
        Ok(Self { ports, addresses })
    }

    /// Where it listens, with the machine's addresses in place of a wildcard.
    pub(super) fn urls(&self) -> Result<Vec<String>, Error> {
        let mut endpoints = Vec::new();
        for (endpoint, port) in &self.ports {
            let bound = port.address().ip();
            let served = self.addresses.iter().filter(|address| address.is_ipv4() || bound.is_ipv6());
            let addresses = if bound.is_unspecified() { served.copied().collect() } else { vec![bound] };
            let share = addresses.into_iter().take(MOST_URLS / self.ports.len());
            endpoints.extend(share.map(|address| endpoint.clone().with_ip(address)));
        }
        endpoints.into_iter().map(public_url).collect()
    }

    /// The interfaces on which multicast would make sense, the best first.
    pub(super) fn interfaces(&self) -> Vec<Ipv4Addr> {
        let bound = self.ports.iter().map(|(_, port)| port.address().ip());
        let candidates = bound.flat_map(|bound| match bound.is_unspecified() {
            true => [&[Ipv4Addr::UNSPECIFIED.into()], &self.addresses[..]].concat(),
            false => vec![bound],
        });
        candidates.filter_map(|address| if let IpAddr::V4(address) = address { Some(address) } else { None }).collect()
    }

    pub(super) fn open(
        self,
        acceptor: Option<Acceptor>,
        router: &Router,
        helpers: &mut JoinSet<()>,
    ) -> Result<Vec<Door>, Error> {
        let foyer = Foyer::new(MOST_WAITING);
        let open = |(endpoint, port): (Endpoint, Box<dyn Port>)| {
            let (door, arrivals) = Door::new(foyer.clone(), acceptor.clone(), HANDSHAKE_TIME);
            port.open(door.clone()).map_err(|cause| failure(&endpoint, cause))?;
            helpers.spawn(receive(arrivals, router.clone()));
            Ok(door)
        };
        self.ports.into_iter().map(open).collect()
    }
}

/// As the others are told it.
pub(super) fn public_url(endpoint: Endpoint) -> Result<String, Error> {
    let url = Some(endpoint.without_call_options().to_string()).filter(|url| url.len() <= LONGEST_URL);
    url.ok_or_else(|| Error::Setting(format!("a member's URL has at most {LONGEST_URL} bytes")))
}

fn failure(endpoint: &Endpoint, cause: io::Error) -> Error {
    Error::Listen { url: endpoint.to_string(), cause }
}

async fn receive(mut arrivals: Arrivals, router: Router) {
    // The foyer bounds them.
    let mut callers = JoinSet::new();
    loop {
        callers.spawn(greet(arrivals.next().await, router.clone()));
        while callers.try_join_next().is_some() {}
    }
}

/// Reads a caller's hello, and hands it to the router.
async fn greet(arrival: Arrival, router: Router) -> Option<()> {
    let (link, ticket) = arrival.open(HANDSHAKE_TIME).await?;
    let (peer, (mut source, mut sink), mut input) = (link.peer(), link.split(), ReadBuffer::default());
    let hearing = async {
        while source.receive(&mut input).await? {
            let mut unread = input.unread();
            let Some(frame) = Frame::take(&mut unread).map_err(io::Error::other)? else { continue };
            let hello = if let Ok(Packet::Hello(hello)) = Packet::decode(frame.payload) { hello.peer } else { None };
            input.keep_last(unread.len());
            if let Some(wish) = hello.filter(Router::is_link) {
                return Ok(wish);
            }
            let cause = "this is a member of a peer domain, not a broker; join it with `tidings domain`";
            let mut frames = FrameBuffer::default();
            frames.close_with(&Refusal::new(Code::BadRequest, cause));
            sink.send(&frames.take()).await?;
            sink.close().await?;
            return Err(io::Error::other("the caller is no member of a domain"));
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    };
    let wish = ticket.shake_hands(HANDSHAKE_TIME, hearing).await?;
    router.accept(&wish, &peer, source, sink, input);
    Some(())
}
