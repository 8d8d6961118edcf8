//! The broker's messages above QoS 0 that the client has yet to acknowledge.
//!
//! Only their places are kept. A session that is resumed reads them from their logs again.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_gateway::Tag;
use tidings_trust::Author;
use tidings_wire::{LogName, Record, topic_of};

use crate::codec::AckKind;

/// How many may be under way, however many the client would take.
const MOST_FLIGHTS: u16 = 1024;

/// In a session that is kept, no more are begun past this. It bounds what resuming reads into memory.
const MOST_BYTES: usize = 8 << 20;

const PACKET_IDS: u64 = u16::MAX as u64;

/// What a flight waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Awaited {
    #[serde(rename = "ack")]
    Puback,
    #[serde(rename = "rec")]
    Pubrec,
    #[serde(rename = "comp")]
    Pubcomp,
}

pub(super) struct Flight {
    /// Rises with each, and gives its packet id.
    serial: u64,
    pub(super) awaited: Awaited,
    pub(super) log: LogName,
    pub(super) position: u64,
    pub(super) retain: bool,
    /// Only in a session that is kept.
    pub(super) subscription_ids: Box<[u32]>,
    /// While its group would give it to another member.
    tag: Option<Tag>,
    /// That of its record, once it has been sent on this connection. Only then does it count against the window.
    size: Option<u32>,
}

impl Flight {
    pub(super) fn id(&self) -> u16 {
        id_of(self.serial)
    }
}

/// How a message is first sent.
pub(super) struct Departure<'a> {
    pub(super) awaited: Awaited,
    pub(super) log: LogName,
    pub(super) position: u64,
    pub(super) retain: bool,
    pub(super) subscription_ids: &'a [u32],
    pub(super) tag: Option<Tag>,
}

/// A message of an earlier connection that must be sent again.
pub(crate) struct Sought {
    pub(super) serial: u64,
    pub(crate) log: LogName,
    pub(crate) topic: String,
    pub(crate) position: u64,
}

/// Such a message as its log has it.
pub(crate) struct Recovered {
    pub(crate) record: Vec<u8>,
    pub(crate) author: Option<Arc<Author>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedFlights {
    next_serial: u64,
    topics: Vec<(LogName, String)>,
    flights: Vec<SavedFlight>,
}

/// Its serial, what it awaits, the index of its topic, its position, its RETAIN flag and its subscription identifiers.
#[derive(Serialize, Deserialize)]
struct SavedFlight(u64, Awaited, usize, u64, bool, Box<[u32]>);

pub(super) struct Flights {
    /// In the order of their serials.
    flights: VecDeque<Flight>,
    next_serial: u64,
    /// The client's Receive Maximum, or less.
    window: u16,
    /// How many have a size, and those sizes together.
    out: u16,
    bytes: usize,
    is_kept: bool,
    /// The names of their topics, in a session that is kept.
    topics: HashMap<LogName, String>,
}

impl Flights {
    pub(super) fn new(receive_maximum: Option<NonZeroU16>, is_kept: bool) -> Self {
        let window = receive_maximum.map_or(MOST_FLIGHTS, |most| most.get().min(MOST_FLIGHTS));
        Self { flights: VecDeque::new(), next_serial: 0, window, out: 0, bytes: 0, is_kept, topics: HashMap::new() }
    }

    pub(super) fn window(&self) -> u16 {
        self.window
    }

    /// Whether the client takes another PUBLISH.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.out < self.window
    }

    /// Whether another flight may begin.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.is_open() && self.flights.len() < MOST_FLIGHTS.into() && !(self.is_kept && self.bytes >= MOST_BYTES)
    }

    /// The packet id of the next to begin.
    #[inline]
    pub(super) fn next_id(&mut self) -> u16 {
        // Only a flight that has waited for a whole round of ids can have the same.
        let is_taken = |serial: u64| {
            let mut old = self.flights.iter().take_while(|flight| flight.serial + PACKET_IDS <= serial);
            old.any(|flight| flight.id() == id_of(serial))
        };
        self.next_serial = (self.next_serial..).find(|&serial| !is_taken(serial)).unwrap_or(self.next_serial);
        id_of(self.next_serial)
    }

    #[inline]
    pub(super) fn begin(&mut self, departure: Departure<'_>, record: &Record<'_>) {
        let Departure { awaited, log, position, retain, subscription_ids, tag } = departure;
        let subscription_ids = if self.is_kept { subscription_ids.into() } else { Box::default() };
        if self.is_kept {
            self.topics.entry(log).or_insert_with(|| topic_of(record.path()).to_owned());
        }
        let serial = self.next_serial;
        self.flights.push_back(Flight { serial, awaited, log, position, retain, subscription_ids, tag, size: None });
        self.next_serial += 1;
        self.count(self.flights.len() - 1, record);
    }

    /// Takes a PUBACK, a PUBREC or a PUBCOMP. `None` if no flight awaits that; otherwise the tag that it frees, if any.
    #[inline]
    pub(super) fn advance(&mut self, kind: AckKind, id: u16, is_refusal: bool) -> Option<Option<Tag>> {
        let at = self.flights.iter().position(|flight| flight.id() == id)?;
        match (kind, self.flights[at].awaited) {
            (AckKind::Received, Awaited::Pubrec | Awaited::Pubcomp) if !is_refusal => {
                self.flights[at].awaited = Awaited::Pubcomp;
                Some(None)
            }
            (AckKind::Acknowledged, Awaited::Puback)
            | (AckKind::Received, Awaited::Pubrec)
            | (AckKind::Completed, Awaited::Pubcomp) => self.remove(at).map(|flight| flight.tag),
            _ => None,
        }
    }

    /// One of an earlier connection, unless the client has answered it meanwhile.
    pub(super) fn unsent(&self, serial: u64) -> Option<&Flight> {
        self.find(serial).map(|at| &self.flights[at]).filter(|flight| flight.awaited != Awaited::Pubcomp)
    }

    pub(super) fn note_resent(&mut self, serial: u64, record: &Record<'_>) {
        self.find(serial).into_iter().for_each(|at| self.count(at, record));
    }

    /// Its message cannot be sent again. At QoS 2 the client may hold its id, which is returned for a PUBREL.
    pub(super) fn abandon(&mut self, serial: u64) -> Option<u16> {
        let at = self.find(serial)?;
        if self.flights[at].awaited == Awaited::Puback {
            self.remove(at);
            return None;
        }
        self.flights[at].awaited = Awaited::Pubcomp;
        Some(id_of(serial))
    }

    /// The ids whose PUBREL is to be sent again.
    pub(super) fn released(&self) -> impl Iterator<Item = u16> {
        self.flights.iter().filter(|flight| flight.awaited == Awaited::Pubcomp).map(Flight::id)
    }

    pub(super) fn sought(&self) -> Vec<Sought> {
        let seek = |&Flight { serial, log, position, .. }: &Flight| {
            Some(Sought { serial, log, topic: self.topics.get(&log)?.clone(), position })
        };
        self.flights.iter().filter(|flight| flight.awaited != Awaited::Pubcomp).filter_map(seek).collect()
    }

    /// Those that their groups would deliver again are left out.
    pub(super) fn save(&self) -> SavedFlights {
        let mut topics: Vec<(LogName, String)> = Vec::new();
        let save = |flight: &Flight| {
            let topic = topics.iter().rposition(|(log, _)| *log == flight.log).unwrap_or_else(|| {
                topics.push((flight.log, self.topics.get(&flight.log).cloned().unwrap_or_default()));
                topics.len() - 1
            });
            let ids = flight.subscription_ids.clone();
            SavedFlight(flight.serial, flight.awaited, topic, flight.position, flight.retain, ids)
        };
        let flights = self.flights.iter().filter(|flight| flight.tag.is_none()).map(save).collect();
        SavedFlights { next_serial: self.next_serial, topics, flights }
    }

    pub(super) fn restore(&mut self, SavedFlights { next_serial, topics, flights }: SavedFlights) {
        let restore = |SavedFlight(serial, awaited, topic, position, retain, subscription_ids)| {
            let (log, _) = *topics.get(topic)?;
            Some(Flight { serial, awaited, log, position, retain, subscription_ids, tag: None, size: None })
        };
        self.flights = flights.into_iter().filter_map(restore).collect();
        (self.next_serial, self.topics) = (next_serial, topics.into_iter().collect());
    }

    fn find(&self, serial: u64) -> Option<usize> {
        self.flights.binary_search_by_key(&serial, |flight| flight.serial).ok()
    }

    #[inline]
    fn count(&mut self, at: usize, record: &Record<'_>) {
        self.flights[at].size = Some(record.as_bytes().len() as u32);
        (self.out, self.bytes) = (self.out + 1, self.bytes + record.as_bytes().len());
    }

    #[inline]
    fn remove(&mut self, at: usize) -> Option<Flight> {
        let flight = self.flights.remove(at)?;
        if let Some(size) = flight.size {
            (self.out, self.bytes) = (self.out - 1, self.bytes - size as usize);
        }
        if self.flights.is_empty() {
            // A connection at rest keeps nothing of its last burst.
            (self.flights, self.topics) = Default::default();
        }
        Some(flight)
    }
}

#[inline]
fn id_of(serial: u64) -> u16 {
    (serial % PACKET_IDS) as u16 + 1
}

#[cfg(test)]
mod tests {
    use tidings_wire::Draft;

    use super::*;

    /// [MQTT-2.2.1-4]
    #[test]
    fn an_id_is_not_given_again_while_its_message_is_unacknowledged() {
        let (mut flights, mut bytes) = (Flights::new(None, false), Vec::new());
        Draft::new("a", b"").encode(&mut bytes);
        let stuck = [1, 3, u16::MAX];
        for nth in 0..2 * PACKET_IDS {
            let id = flights.next_id();
            let (awaited, log) = (Awaited::Puback, LogName::default());
            let departure = Departure { awaited, log, position: nth, retain: false, subscription_ids: &[], tag: None };
            flights.begin(departure, &Record::read(&bytes).unwrap());
            if stuck.contains(&id) {
                assert!(nth < PACKET_IDS, "{id} was given twice");
            } else {
                assert_eq!(flights.advance(AckKind::Acknowledged, id, false), Some(None));
            }
        }
        assert_eq!(flights.flights.iter().map(Flight::id).collect::<Vec<_>>(), stuck);
    }
}
