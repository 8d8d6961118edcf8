//! The sockets that the streams of one group share.

use std::fmt;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::driver::Switchboard;
use super::format::LARGEST_DATAGRAM;
use super::inflow::Inflow;
use super::outflow::{Origin, Outflow};
use super::{Group, Options, Pass, Receiver, Sender};
use crate::datagram::{SAFE_SIZE, Socket};

/// What Ethernet leaves, and the usual tunnels over it.
const DATAGRAM_SIZES: [usize; 4] = [LARGEST_DATAGRAM, 1402, 1352, 1302];

/// A host's place in a [`Group`], for any number of senders and receivers.
///
/// It has one socket from which it sends, and one in the group for as long as it has receivers. Senders and receivers
/// outlive it.
#[derive(Clone)]
pub struct Station(Arc<Shared>);

struct Shared {
    group: Group,
    runtime: Handle,
    origin: Origin,
    socket: Arc<Socket>,
    senders: Arc<Switchboard<Outflow>>,
    /// With the bytes that their socket holds.
    receivers: Mutex<(Weak<Switchboard<Inflow>>, usize)>,
}

impl Station {
    /// Call it within a runtime, on which all its streams then run.
    pub fn open(group: Group) -> io::Result<Self> {
        let failed = |error: io::Error| io::Error::new(error.kind(), format!("cannot multicast to {group}: {error}"));
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        let plain = group.interface.caller(group.ttl()).map_err(failed)?;
        let socket = Arc::new(Socket::new(plain.try_clone()?.into()).map_err(failed)?);
        let origin =
            Origin { group: group.address(), address: socket.address()?, datagram_size: datagram_size(group, &plain) };
        let senders = Switchboard::new(socket.clone());
        Ok(Self(Arc::new(Shared { group, runtime, origin, socket, senders, receivers: Mutex::default() })))
    }

    /// What it was opened with.
    pub fn group(&self) -> Group {
        self.0.group
    }

    /// Begins a new stream.
    pub fn sender(&self, options: Options) -> Sender {
        let Shared { group, runtime, origin, socket, senders, .. } = &*self.0;
        let _within = runtime.enter();
        let machine = Outflow::new(Instant::now(), *origin, options);
        Sender::new(senders.clone().run(machine, socket.clone(), group.interface.scoped(group.address())))
    }

    /// Joins a stream of this group.
    pub fn receiver(&self, pass: &Pass) -> io::Result<Receiver> {
        let Shared { group, runtime, socket, .. } = &*self.0;
        if (pass.group.ip(), pass.group.port()) != (group.address().ip(), group.address().port()) {
            let cause = format!("the stream goes to the group {}, and not to {}", pass.group, group.address());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let _within = runtime.enter();
        let mut machine =
            Inflow::new(Instant::now(), pass, fastrand::Rng::with_seed(u64::from_le_bytes(tidings_trust::random())))?;
        let (receivers, capacity) =
            self.join().map_err(|error| io::Error::new(error.kind(), format!("cannot join {group}: {error}")))?;
        machine.set_capacity(capacity);
        let sender = group.interface.scoped(pass.sender);
        Ok(Receiver::new(receivers.run(machine, socket.clone(), sender), socket.clone(), sender))
    }

    fn join(&self) -> io::Result<(Arc<Switchboard<Inflow>>, usize)> {
        let mut joined = self.0.receivers.lock();
        if let Some(receivers) = joined.0.upgrade() {
            return Ok((receivers, joined.1));
        }
        let plain = self.0.group.interface.listen(self.0.group.address())?;
        let receivers = Switchboard::new(Arc::new(Socket::new(plain.try_clone()?.into())?));
        // The system counts its own bookkeeping too.
        *joined = (Arc::downgrade(&receivers), plain.recv_buffer_size()? / 2);
        Ok((receivers, joined.1))
    }
}

impl fmt::Debug for Station {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Station").field(&self.0.group).finish()
    }
}

/// The largest that the interface takes. A socket that never fragments refuses a larger one, and receivers ignore zeros.
fn datagram_size(group: Group, socket: &socket2::Socket) -> usize {
    let to = group.interface.scoped(group.address()).into();
    let fits = |&size: &usize| socket.send_to(&[0; LARGEST_DATAGRAM][..size], &to).is_ok();
    DATAGRAM_SIZES.into_iter().find(fits).unwrap_or(SAFE_SIZE)
}
