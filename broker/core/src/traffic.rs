//! What the clients of each protocol have done since the broker started, whether or not they are still there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tidings_wire::Code;

use crate::{Event, Yield};

/// The totals of one protocol on one broker. Bytes are those of records: a body with its path and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// `native` or a gateway's name.
    pub protocol: &'static str,
    /// Sessions that are open now.
    pub connections: u64,
    /// Sessions that were ever opened.
    pub accepted: u64,
    /// Sessions that were refused, for a credential or a limit.
    pub turned_away: u64,
    /// Messages that were stored, or passed to an inbox.
    pub published: u64,
    /// Bytes of publishes, whatever became of them.
    pub received_bytes: u64,
    /// Publishes that were refused, by cause.
    pub refused: Vec<(Code, u64)>,
    /// Messages that were queued for clients.
    pub delivered: u64,
    /// Their bytes.
    pub delivered_bytes: u64,
}

/// A meter for each protocol that has had a caller.
#[derive(Default)]
pub(crate) struct Meters(Mutex<Vec<(&'static str, Arc<Meter>)>>);

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) connections: AtomicU64,
    pub(crate) accepted: AtomicU64,
    pub(crate) turned_away: AtomicU64,
    pub(crate) received_bytes: AtomicU64,
    published: AtomicU64,
    refused: Mutex<Vec<(Code, u64)>>,
    delivered: AtomicU64,
    delivered_bytes: AtomicU64,
}

impl Meters {
    pub(crate) fn of(&self, protocol: &'static str) -> Arc<Meter> {
        entry(&mut self.0.lock(), protocol).clone()
    }

    pub(crate) fn read(&self) -> Vec<Traffic> {
        self.0.lock().iter().map(|(protocol, meter)| meter.read(protocol)).collect()
    }
}

impl Meter {
    /// Counts an event that is on its way to a client.
    #[inline]
    pub(crate) fn count(&self, event: &Event) {
        match event {
            Event::Stored(receipt) if !receipt.duplicate => _ = self.published.fetch_add(receipt.count.into(), Relaxed),
            Event::Rejected(it) => *entry(&mut self.refused.lock(), it.refusal.code) += u64::from(it.count),
            Event::Delivery(delivery) => {
                self.count_deliveries(delivery.picks.len(), delivery.picks.iter().map(|it| it.length as usize).sum());
            }
            Event::Shaped(shaped) => {
                if let Yield::Message(message) = &shaped.content {
                    self.count_deliveries(1, message.record.len());
                }
            }
            _ => {}
        }
    }

    fn count_deliveries(&self, messages: usize, bytes: usize) {
        self.delivered.fetch_add(messages as u64, Relaxed);
        self.delivered_bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn read(&self, protocol: &'static str) -> Traffic {
        Traffic {
            protocol,
            connections: self.connections.load(Relaxed),
            accepted: self.accepted.load(Relaxed),
            turned_away: self.turned_away.load(Relaxed),
            published: self.published.load(Relaxed),
            received_bytes: self.received_bytes.load(Relaxed),
            refused: self.refused.lock().clone(),
            delivered: self.delivered.load(Relaxed),
            delivered_bytes: self.delivered_bytes.load(Relaxed),
        }
    }
}

fn entry<K: PartialEq, V: Default>(entries: &mut Vec<(K, V)>, key: K) -> &mut V {
    let at = entries.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        entries.push((key, V::default()));
        entries.len() - 1
    });
    &mut entries[at].1
}
