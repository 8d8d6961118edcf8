//! Collects what a pass picks for each client, so that each outbox is locked once an entry.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use slab::Slab;
use tidings_wire::{Entry, LogName};

use crate::client::Client;
use crate::event::{Delivery, Event, Pick};
use crate::outbox::DELIVERY_BYTES;

/// So that one client with very many subscriptions cannot pass its outbox's bound within a single entry.
const MOST_PICKS: usize = DELIVERY_BYTES / size_of::<Pick>();

#[derive(Default)]
pub(crate) struct Recipients {
    slots: Slab<Recipient>,
    /// By the id of the client.
    slot_of: HashMap<u64, u32>,
    /// Those with picks in this pass.
    touched: Vec<u32>,
}

struct Recipient {
    client: Arc<Client>,
    seats: usize,
    picks: Vec<Pick>,
    /// How many picks it had last time: a guess at how many it will have now.
    expected: usize,
    is_urgent: bool,
}

/// Where the picks point.
pub(crate) struct Source<'a> {
    pub(crate) log: LogName,
    pub(crate) entry: &'a Entry,
    pub(crate) buffer_size: usize,
}

impl Recipients {
    pub(crate) fn join(&mut self, client: &Arc<Client>) -> u32 {
        let slot = *self.slot_of.entry(client.id).or_insert_with(|| {
            self.slots.insert(Recipient {
                client: client.clone(),
                seats: 0,
                picks: Vec::new(),
                expected: 0,
                is_urgent: false,
            }) as u32
        });
        self.slots[slot as usize].seats += 1;
        slot
    }

    pub(crate) fn leave(&mut self, slot: u32) {
        self.slots[slot as usize].seats -= 1;
        self.remove_if_unused(slot);
    }

    #[inline]
    pub(crate) fn has_room(&self, slot: u32) -> bool {
        let recipient = &self.slots[slot as usize];
        if recipient.picks.is_empty() { recipient.client.outbox.has_room() } else { recipient.picks.len() < MOST_PICKS }
    }

    #[inline]
    pub(crate) fn pick(&mut self, slot: u32, pick: Pick, is_urgent: bool) {
        let recipient = &mut self.slots[slot as usize];
        if recipient.picks.is_empty() {
            recipient.picks.reserve_exact(recipient.expected.max(1));
            self.touched.push(slot);
        }
        recipient.is_urgent |= is_urgent;
        recipient.picks.push(pick);
    }

    /// Queues what has been picked for one client so far.
    pub(crate) fn send(&mut self, slot: u32, source: &Source<'_>) {
        let Some(recipient) = self.slots.get_mut(slot as usize).filter(|it| !it.picks.is_empty()) else { return };
        let picks = std::mem::take(&mut recipient.picks);
        recipient.expected = picks.len();
        recipient.client.delivered.fetch_add(picks.len() as u64, Relaxed);
        let mut delivery = Delivery::new(source.log, source.entry.stored_time, source.entry.payload.clone(), picks);
        delivery.is_urgent = std::mem::take(&mut recipient.is_urgent);
        delivery.detach_if_sparse(source.buffer_size);
        recipient.client.send(Event::Delivery(delivery));
        self.remove_if_unused(slot);
    }

    pub(crate) fn send_all(&mut self, source: &Source<'_>) {
        while let Some(slot) = self.touched.pop() {
            self.send(slot, source);
        }
    }

    fn remove_if_unused(&mut self, slot: u32) {
        let recipient = &self.slots[slot as usize];
        if recipient.seats == 0 && recipient.picks.is_empty() {
            self.slot_of.remove(&self.slots.remove(slot as usize).client.id);
        }
    }
}
