//! Connects a routing machine to the simulated network, as its driver does to sockets.

use std::collections::BTreeMap;
use std::time::Duration;

use tidings_routing::machine::{Greeting, LinkId, Machine};
use tidings_wire::Refusal;
use tidings_wire::admin::BrokerId;

use crate::network::Network;
use crate::world::Surroundings;

/// One end's name for a connection: who is at the other, and a number that both know.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Connection {
    pub(crate) peer: BrokerId,
    pub(crate) number: u64,
}

/// What travels on a connection.
#[derive(Clone)]
pub(crate) enum Signal {
    Dial(Greeting),
    Answer(Result<Greeting, Refusal>),
    Packet(Vec<u8>),
    Closed,
}

pub(super) struct Links {
    me: BrokerId,
    connections: BTreeMap<LinkId, Connection>,
    /// Each with whether its handshake is done.
    links: BTreeMap<Connection, (LinkId, bool)>,
}

impl Links {
    pub(super) fn new(me: BrokerId) -> Self {
        Self { me, connections: BTreeMap::new(), links: BTreeMap::new() }
    }

    pub(super) fn dial(&mut self, around: &mut Surroundings, link: LinkId, url: &str, greeting: Greeting) {
        let connection = Connection { peer: Network::resolve(url), number: around.network.new_connection() };
        self.add(link, connection, false);
        around.signal(self.me, connection, Signal::Dial(greeting));
    }

    pub(super) fn transmit(&self, around: &mut Surroundings, router: &mut Machine, link: LinkId) {
        let Some(&connection) = self.connections.get(&link) else { return };
        let mut packet = Vec::new();
        while router.poll_packet(link, &mut packet) {
            around.signal(self.me, connection, Signal::Packet(std::mem::take(&mut packet)));
        }
    }

    pub(super) fn close(&mut self, around: &mut Surroundings, link: LinkId) {
        if let Some(connection) = self.remove(link) {
            around.signal(self.me, connection, Signal::Closed);
        }
    }

    pub(super) fn close_all(&self, around: &mut Surroundings) {
        self.links.keys().for_each(|&connection| around.signal(self.me, connection, Signal::Closed));
    }

    pub(super) fn receive(
        &mut self,
        around: &mut Surroundings,
        router: &mut Machine,
        now: Duration,
        connection: Connection,
        signal: Signal,
    ) {
        match (self.links.get(&connection).copied(), signal) {
            (None, Signal::Dial(greeting)) => {
                let answer = router.accept(now, &greeting).map(|(link, greeting)| {
                    self.add(link, connection, true);
                    greeting
                });
                around.signal(self.me, connection, Signal::Answer(answer));
            }
            (None, Signal::Packet(_) | Signal::Answer(_)) => around.signal(self.me, connection, Signal::Closed),
            (Some((link, false)), Signal::Answer(answer)) => {
                match answer {
                    Ok(_) => self.add(link, connection, true),
                    Err(_) => _ = self.remove(link),
                }
                router.handle_answer(now, link, answer);
            }
            (Some((link, true)), Signal::Packet(packet)) => router.handle_packet(now, link, &packet),
            (Some((link, _)), Signal::Closed) => {
                self.remove(link);
                router.handle_closed(now, link);
            }
            // It has overtaken the handshake, or outlived the connection.
            _ => {}
        }
    }

    fn add(&mut self, link: LinkId, connection: Connection, is_open: bool) {
        self.connections.insert(link, connection);
        self.links.insert(connection, (link, is_open));
    }

    fn remove(&mut self, link: LinkId) -> Option<Connection> {
        self.connections.remove(&link).inspect(|connection| _ = self.links.remove(connection))
    }
}
