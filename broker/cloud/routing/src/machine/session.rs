//! The lines of one class that one broker has opened to another, which share a stream in each direction.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Fields, Malformed};

use super::line::{LineEnd, Stir};
use super::packet::{Item, Segment};
use super::stream::{Inbound, Outbound};
use super::{Event, LineId};
use crate::Class;

/// The lines that a broker opens in one session. The other end allows twice as many, since it may let go later.
pub(super) const MOST_LINES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionKey {
    pub(super) class: Class,
    pub(super) peer: BrokerId,
    pub(super) incarnation: u64,
    /// This broker opens its lines.
    pub(super) is_mine: bool,
}

#[derive(Debug)]
pub(super) struct Line {
    pub(super) end: LineEnd,
    pub(super) session: SessionKey,
    /// Its opener's id for it, by which items name it.
    pub(super) number: u64,
    pub(super) has_turn: bool,
}

/// The lines of all sessions, and those that have broken but still hold messages.
#[derive(Debug, Default)]
pub(super) struct LineTable {
    pub(super) lines: BTreeMap<LineId, Line>,
    last_id: u64,
}

impl LineTable {
    pub(super) fn new_id(&mut self) -> LineId {
        self.last_id += 1;
        LineId(self.last_id)
    }
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) outbound: Outbound,
    pub(super) inbound: Inbound,
    lines: BTreeMap<u64, LineId>,
    /// The lines that have something to send. They take turns, a segment at most.
    turns: VecDeque<LineId>,
}

impl Session {
    pub(super) fn new() -> Self {
        Self { outbound: Outbound::new(), inbound: Inbound::default(), lines: BTreeMap::new(), turns: VecDeque::new() }
    }

    pub(super) fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.turns.is_empty() && self.outbound.is_empty() && self.inbound.ack_at().is_none()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.outbound.probe_at().into_iter().chain(self.inbound.ack_at()).min()
    }

    pub(super) fn add(&mut self, table: &mut LineTable, id: LineId, line: Line) {
        self.lines.insert(line.number, id);
        table.lines.insert(id, line);
        self.review(table, id);
    }

    /// Gives a line a turn if it needs one, or forgets it if it is over. Says whether it has a turn.
    pub(super) fn review(&mut self, table: &mut LineTable, id: LineId) -> bool {
        let Some(line) = table.lines.get_mut(&id) else { return false };
        if line.end.has_items() {
            if !std::mem::replace(&mut line.has_turn, true) {
                self.turns.push_back(id);
            }
            return true;
        }
        if line.end.is_over() {
            if self.lines.get(&line.number) == Some(&id) {
                self.lines.remove(&line.number);
            }
            table.lines.remove(&id);
        }
        false
    }

    /// Makes segments of what the lines have to send, as far as the window allows.
    pub(super) fn fill(&mut self, table: &mut LineTable) {
        while let Some(room) = self.outbound.room().filter(|_| !self.turns.is_empty()) {
            let (mut items, mut tail) = (Vec::new(), None);
            while tail.is_none()
                && items.len() + Item::OVERHEAD < room
                && let Some(id) = self.turns.pop_front()
            {
                if let Some(line) = table.lines.get_mut(&id) {
                    line.has_turn = false;
                    tail = line.end.write(line.number, &mut items, room);
                    self.review(table, id);
                }
            }
            if !items.is_empty() {
                self.outbound.push(Segment { items: items.into(), tail: tail.unwrap_or_else(Bytes::new) });
            }
        }
    }

    /// Hands the items of the next segment to their lines.
    pub(super) fn read(
        &mut self,
        key: SessionKey,
        items: &[u8],
        largest: usize,
        table: &mut LineTable,
        events: &mut VecDeque<Event>,
    ) -> Result<(), Malformed> {
        let mut fields = Fields(items);
        while !fields.0.is_empty() {
            let (number, item) = Item::decode(&mut fields)?;
            if let Some(&id) = self.lines.get(&number)
                && let Some(line) = table.lines.get_mut(&id)
            {
                events.extend(line.end.read(item, largest)?.map(|stir| match stir {
                    Stir::Readable => Event::Readable(id),
                    Stir::Writable => Event::Writable(id),
                }));
                self.review(table, id);
            } else if let Item::Open(service) = item {
                if key.is_mine || self.lines.len() >= 2 * MOST_LINES {
                    return Err(Malformed("a line is opened in a session that cannot have it"));
                }
                let id = table.new_id();
                self.add(table, id, Line { end: LineEnd::default(), session: key, number, has_turn: false });
                events.push_back(Event::Incoming { line: id, from: key.peer, service });
            }
        }
        Ok(())
    }

    /// Breaks every line.
    pub(super) fn end(self, table: &mut LineTable, events: &mut VecDeque<Event>) {
        for id in self.lines.into_values() {
            if let Some(line) = table.lines.get_mut(&id) {
                line.end.sever();
                if line.end.is_over() {
                    table.lines.remove(&id);
                }
                events.extend([Event::Readable(id), Event::Writable(id)]);
            }
        }
    }
}
