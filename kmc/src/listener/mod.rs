//! The KMC's own listener: who gets in, and how many.

mod connection;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_transport::{Endpoint, Foyer, tcp};
use tidings_trust::Identity;
use tidings_wire::{Code, PublicKey, Refusal, Timestamp};
use tokio::net::TcpListener;

use crate::Error;
use crate::center::Center;
use crate::keys::Bearer;
use crate::machine::Role;

const RENEWAL: Duration = Duration::from_secs(24 * 3600);

/// Connections past their handshake. Each group has room of its own, so that users cannot crowd brokers out.
const MOST_OF_GROUP: usize = 1024;
const MOST_OF_STRANGERS: usize = 8;
const MOST_FROM_ADDRESS: usize = 256;
const MOST_OF_KEY: usize = 64;

pub(crate) async fn open(center: &Arc<Center>, url: &str) -> Result<Endpoint, Error> {
    let endpoint: Endpoint = url.parse().map_err(|cause| Error::BadUrl(format!("{cause}")))?;
    if !matches!(endpoint.scheme(), "tcp" | "tls") || endpoint.options().next().is_some() {
        return Err(Error::BadUrl(format!("a KMC listens on tcp:// or tls:// without options, not on {endpoint}")));
    }
    let bind = async {
        let socket = tcp::listen(endpoint.resolve_own().await?)?;
        Ok((socket.local_addr()?.port(), socket, acceptor(center)?))
    };
    let (port, socket, acceptor) = bind.await.map_err(|cause| Error::Listen { url: endpoint.to_string(), cause })?;
    center.tasks.spawn(center.stopping.clone().run_until_cancelled_owned(accept(center.clone(), socket, acceptor)));
    Ok(endpoint.with_port(port))
}

/// With a key of its own, which is stored nowhere.
fn acceptor(center: &Center) -> io::Result<Acceptor> {
    let keys = &center.machine.keys;
    let own = Identity::generate(keys.signer.name(), keys.anchor().clone());
    let certificate = keys.certify(own.key(), &Bearer::Listener, Timestamp::now()).map_err(io::Error::other)?;
    Acceptor::new(keys.anchor(), &Certificate::issued(&certificate, &own)?, None)
}

async fn accept(center: Arc<Center>, socket: TcpListener, mut current: Acceptor) {
    let (foyer, seats, mut renewed) = (Foyer::default(), Seats::default(), Instant::now());
    loop {
        let (stream, ticket) = tcp::accept(&socket, &foyer).await;
        if renewed.elapsed() > RENEWAL {
            match acceptor(&center) {
                Ok(newer) => (current, renewed) = (newer, Instant::now()),
                Err(error) => tracing::warn!(%error, "the KMC cannot renew its certificate"),
            }
        }
        let serve = connection::serve(center.clone(), current.clone(), stream, ticket, seats.clone());
        center.tasks.spawn(serve);
    }
}

/// That by which connections are counted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tally {
    Group(Role),
    Address(Role, IpAddr),
    Key(PublicKey),
}

#[derive(Clone, Default)]
struct Seats(Arc<Mutex<HashMap<Tally, usize>>>);

struct Seat(Seats, [Tally; 3]);

impl Seats {
    fn take(&self, role: Role, address: SocketAddr, key: PublicKey) -> Result<Seat, Refusal> {
        let bounds = [
            (Tally::Key(key), MOST_OF_KEY, "of one identity"),
            (Tally::Address(role, address.ip()), MOST_FROM_ADDRESS, "from one address"),
            (
                Tally::Group(role),
                if role == Role::Stranger { MOST_OF_STRANGERS } else { MOST_OF_GROUP },
                "of this kind",
            ),
        ];
        let mut taken = self.0.lock();
        if let Some((_, most, whose)) = bounds.iter().find(|(tally, most, _)| taken.get(tally) >= Some(most)) {
            let cause = format_args!("connections {whose} would pass the KMC's limit of {most}; close some");
            return Err(Refusal::new(Code::Limit, cause));
        }
        bounds.iter().for_each(|(tally, ..)| *taken.entry(*tally).or_default() += 1);
        Ok(Seat(self.clone(), bounds.map(|(tally, ..)| tally)))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.0.lock();
        for tally in self.1 {
            if *taken.entry(tally).and_modify(|count| *count -= 1).or_default() == 0 {
                taken.remove(&tally);
            }
        }
    }
}
