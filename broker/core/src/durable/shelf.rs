//! Stretches of a topic's log that were read lately, from which all its durables are served.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tidings_wire::{Entry, Timestamp};

use crate::Delivery;

const SHELF_BYTES: usize = 4 << 20;

/// Some or all of the records of one entry.
pub(super) struct Stretch {
    pub(super) stored_time: Timestamp,
    pub(super) records: Bytes,
    /// The size of the buffer that they are part of.
    pub(super) buffer_size: usize,
    /// In the order of their positions, and at least one.
    spots: Vec<Spot>,
}

#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub(super) position: u64,
    pub(super) start: u32,
    pub(super) length: u32,
}

impl Stretch {
    pub(super) fn of_entry(entry: &Entry, buffer_size: usize) -> Self {
        let mut end = 0;
        let spot = |(position, record): (u64, tidings_wire::Record<'_>)| {
            let (start, length) = (end, record.as_bytes().len() as u32);
            end += length;
            Spot { position, start, length }
        };
        let spots = (entry.first_position..).zip(entry.records()).map(spot).collect();
        Self { stored_time: entry.stored_time, records: entry.payload.clone(), buffer_size, spots }
    }

    pub(super) fn of_delivery(delivery: &Delivery) -> Self {
        let spots =
            delivery.picks.iter().map(|pick| Spot { position: pick.position, start: pick.start, length: pick.length });
        let mut spots: Vec<_> = spots.collect();
        spots.dedup_by_key(|spot| spot.position);
        let records = delivery.records.clone();
        Self { stored_time: delivery.stored_time, buffer_size: records.len(), records, spots }
    }

    pub(super) fn bytes(&self, spot: Spot) -> &[u8] {
        &self.records[spot.start as usize..][..spot.length as usize]
    }

    pub(super) fn shared_bytes(&self, spot: Spot) -> Bytes {
        self.records.slice_ref(self.bytes(spot))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.records.len() + self.spots.len() * size_of::<Spot>()
    }

    fn find(&self, position: u64) -> Option<Spot> {
        let dense =
            self.spots.get((position - self.spots.first()?.position) as usize).filter(|it| it.position == position);
        dense.or_else(|| self.spots.get(self.spots.binary_search_by_key(&position, |it| it.position).ok()?)).copied()
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    /// By their first positions. None overlap.
    stretches: BTreeMap<u64, Stretch>,
    /// The keys of those that were read, and of those that were offered.
    oldest_first: VecDeque<u64>,
    offered: Vec<u64>,
    bytes: usize,
}

impl Shelf {
    pub(super) fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub(super) fn get(&self, position: u64) -> Option<(&Stretch, Spot)> {
        let (_, stretch) = self.stretches.range(..=position).next_back()?;
        Some((stretch, stretch.find(position)?))
    }

    /// For what comes unasked: it never pushes out what somebody is about to be served.
    pub(super) fn offer(&mut self, delivery: &Delivery) {
        let (Some(first), Some(last)) = (delivery.picks.first(), delivery.picks.last()) else { return };
        if self.bytes + delivery.records.len() <= 2 * SHELF_BYTES
            && self.overlapping(first.position, last.position).is_none()
        {
            self.offered.push(first.position);
            self.insert(first.position, Stretch::of_delivery(delivery));
        }
    }

    pub(super) fn put(&mut self, stretch: Stretch) {
        let (Some(first), Some(last)) = (stretch.spots.first(), stretch.spots.last()) else { return };
        while let Some(key) = self.overlapping(first.position, last.position) {
            self.remove(key);
        }
        let key = first.position;
        self.offered.retain(|&offered| offered != key);
        self.oldest_first.push_back(key);
        self.insert(key, stretch);
    }

    fn insert(&mut self, key: u64, stretch: Stretch) {
        self.bytes += stretch.size();
        self.stretches.insert(key, stretch);
    }

    /// Every queue has had its turn, so what was offered and not taken is not wanted yet.
    pub(super) fn tidy(&mut self) {
        std::mem::take(&mut self.offered).into_iter().for_each(|key| self.remove(key));
        self.make_room();
    }

    /// Gets back within its bound.
    pub(super) fn make_room(&mut self) {
        while (self.bytes > SHELF_BYTES || self.oldest_first.len() > 2 * self.stretches.len())
            && let Some(key) = self.oldest_first.pop_front()
        {
            self.remove(key);
        }
    }

    fn overlapping(&self, first: u64, last: u64) -> Option<u64> {
        let (&key, stretch) = self.stretches.range(..=last).next_back()?;
        stretch.spots.last().filter(|spot| spot.position >= first).map(|_| key)
    }

    fn remove(&mut self, key: u64) {
        self.bytes -= self.stretches.remove(&key).map_or(0, |stretch| stretch.size());
    }
}
