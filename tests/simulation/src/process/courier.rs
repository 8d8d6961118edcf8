//! Carries a broker's messages over routing's lines, and checks that each line keeps its promise.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes};
use tidings_routing::machine::{LineId, Machine, Received, SendError};
use tidings_routing::{Class, Service};
use tidings_wire::admin::BrokerId;

use crate::bug::Bug;
use crate::witness::Breach;
use crate::world::Surroundings;

/// What a line carries, in one direction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    UrgentPackets,
    Packets,
    Publishes,
    Receipts,
}

const LANES: [Lane; 4] = [Lane::UrgentPackets, Lane::Packets, Lane::Publishes, Lane::Receipts];

/// Each message begins with its number on its line.
struct End {
    peer: BrokerId,
    lane: Lane,
    next_number: u64,
    waiting: VecDeque<Bytes>,
}

#[derive(Default)]
pub(super) struct Courier {
    ends: BTreeMap<LineId, End>,
    dialled: BTreeMap<(BrokerId, Lane), LineId>,
}

impl Courier {
    pub(super) fn send(&mut self, router: &mut Machine, peer: BrokerId, lane: Lane, message: &[u8]) {
        let class = if lane == Lane::UrgentPackets { Class::Urgent } else { Class::Bulk };
        let line = *self.dialled.entry((peer, lane)).or_insert_with(|| router.open(peer, Service(lane as u8), class));
        let end = self.ends.entry(line).or_insert(End { peer, lane, next_number: 0, waiting: VecDeque::new() });
        end.waiting.push_back([&end.next_number.to_le_bytes(), message].concat().into());
        end.next_number += 1;
        self.flush(router, line);
    }

    pub(super) fn accept(&mut self, line: LineId, peer: BrokerId, service: Service) {
        self.ends.insert(line, End { peer, lane: LANES[service.0 as usize], next_number: 0, waiting: VecDeque::new() });
    }

    pub(super) fn flush(&mut self, router: &mut Machine, line: LineId) {
        while let Some(end) = self.ends.get_mut(&line)
            && let Some(message) = end.waiting.pop_front()
        {
            match router.send(line, message) {
                Ok(()) => {}
                Err(SendError::Full(message)) => return end.waiting.push_front(message),
                Err(_) => self.let_go(router, line),
            }
        }
    }

    pub(super) fn receive(
        &mut self,
        around: &mut Surroundings,
        router: &mut Machine,
        line: LineId,
    ) -> Option<(BrokerId, Lane, Bytes)> {
        let end = self.ends.get_mut(&line)?;
        match router.receive(line) {
            Received::Message(_) if around.has(Bug::LeakyLines) && around.one_in(500) => {
                self.receive(around, router, line)
            }
            Received::Message(mut message) => {
                let (number, due) = (message.get_u64_le(), end.next_number);
                if number != due {
                    let detail = format_args!("message {number} came from {} when {due} was due", end.peer);
                    around.witness.object(Breach::Line, detail);
                }
                end.next_number += 1;
                Some((end.peer, end.lane, message))
            }
            Received::Nothing => None,
            Received::Ended => {
                self.let_go(router, line);
                None
            }
        }
    }

    fn let_go(&mut self, router: &mut Machine, line: LineId) {
        router.finish(line);
        router.stop(line);
        self.ends.remove(&line);
        self.dialled.retain(|_, dialled| *dialled != line);
    }
}
