//! A connection's subscriptions: by the core's key for deliveries, and by the client's id for its frames.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use tidings_gateway::excerpt;
use tidings_wire::{Code, Refusal};

use super::destination::TOPIC;
use crate::codec::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Nobody keeps account of its messages.
    Reader,
    /// It consumes from a durable, and is one of the connection's `Consumers`.
    Consumer,
    /// A consumer that is sent nothing more.
    Leaving,
}

#[derive(Debug)]
pub(super) struct Subscription {
    /// The id, and then the destination if it is needed: for its prefix, or since UNSUBSCRIBE may name it in 1.0.
    /// Both are as they are sent.
    names: Box<[u8]>,
    id_length: u32,
    /// How much of the destination its messages' destinations begin with. A topic's needs none.
    prefix_length: u16,
    pub(super) role: Role,
    /// The upper half of its key, which tells it from others that had its place in the slab.
    serial: u32,
    has_id: bool,
    /// Whether its messages carry an `ack` header.
    pub(super) is_acknowledged: bool,
    /// Whether notices go out at once, as messages of their own.
    pub(super) wants_notices: bool,
    /// Whether losses are waiting for its next message.
    pub(super) has_losses: bool,
    is_confirmed: bool,
}

impl Subscription {
    /// Already escaped.
    #[inline]
    pub(super) fn id(&self) -> Option<&[u8]> {
        self.has_id.then(|| &self.names[..self.id_length as usize])
    }

    /// What its messages' destinations begin with, already escaped.
    #[inline]
    pub(super) fn prefix(&self) -> &[u8] {
        match self.prefix_length {
            0 => TOPIC.as_bytes(),
            length => &self.destination()[..length.into()],
        }
    }

    fn destination(&self) -> &[u8] {
        &self.names[self.id_length as usize..]
    }

    fn key(&self, place: usize) -> u64 {
        u64::from(self.serial) << 32 | place as u64
    }
}

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    slab: Slab<Subscription>,
    /// Places in the slab.
    by_id: HashTable<u32>,
    hasher: DefaultHashBuilder,
    made: u32,
}

impl Subscriptions {
    /// Adds one, under a key that this connection has never used. `prefix` is a short start of `destination`.
    pub(super) fn add(
        &mut self,
        id: Option<&str>,
        destination: &str,
        prefix: Option<&str>,
        version: Version,
    ) -> Result<u64, Refusal> {
        self.check_unused(id, version)?;
        self.count_key()?;

        let mut names = Vec::new();
        version.put_text(id.unwrap_or_default(), &mut names);
        let id_length = names.len() as u32;
        version.put_text(prefix.unwrap_or_default(), &mut names);
        let prefix_length = (names.len() - id_length as usize) as u16;
        if version == Version::V1_0 {
            version.put_text(&destination[prefix.map_or(0, str::len)..], &mut names);
        }
        let place = self.slab.insert(Subscription {
            names: names.into(),
            id_length,
            prefix_length,
            role: Role::Reader,
            serial: self.made,
            has_id: id.is_some(),
            is_acknowledged: false,
            wants_notices: false,
            has_losses: false,
            is_confirmed: false,
        });
        self.list(place);
        Ok(self.slab[place].key(place))
    }

    fn count_key(&mut self) -> Result<(), Refusal> {
        let spent = || Refusal::new(Code::Limit, "this connection has used up its subscription keys; connect again");
        // Keys with the top bit are for consumers that are attached again.
        self.made = Some(self.made + 1).filter(|&made| made < 1 << 31).ok_or_else(spent)?;
        Ok(())
    }

    /// Gives one another id. `key` must be in use.
    pub(super) fn rename(&mut self, key: u64, id: Option<&str>, version: Version) -> Result<(), Refusal> {
        let place = place_of(key);
        self.unlist(place);
        self.check_unused(id, version)?;
        let (subscription, mut names) = (&mut self.slab[place], Vec::new());
        version.put_text(id.unwrap_or_default(), &mut names);
        let id_length = names.len() as u32;
        names.extend_from_slice(subscription.destination());
        (subscription.names, subscription.id_length, subscription.has_id) = (names.into(), id_length, id.is_some());
        self.list(place);
        Ok(())
    }

    fn check_unused(&self, id: Option<&str>, version: Version) -> Result<(), Refusal> {
        let Some(id) = id.filter(|id| self.find(id, version).is_some()) else { return Ok(()) };
        let cause = format!("the subscription id {} is in use; choose another, or unsubscribe first", excerpt(id));
        Err(Refusal::bad_request(cause))
    }

    fn list(&mut self, place: usize) {
        if self.slab[place].has_id {
            let hash = |&place: &u32| self.hasher.hash_one(self.slab[place as usize].id());
            self.by_id.insert_unique(hash(&(place as u32)), place as u32, hash);
        }
    }

    fn unlist(&mut self, place: usize) {
        let hash = self.hasher.hash_one(self.slab[place].id());
        if let Ok(entry) = self.by_id.find_entry(hash, |&found| found as usize == place) {
            entry.remove();
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.slab.iter().map(|(place, found)| found.key(place))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut Subscription> {
        let place = place_of(key);
        self.slab.get_mut(place).filter(|found| found.key(place) == key)
    }

    pub(super) fn confirm(&mut self, key: u64) {
        if let Some(subscription) = self.get_mut(key) {
            subscription.is_confirmed = true;
        }
    }

    /// Whether the core has confirmed it, or it has ended and there is nothing to wait for.
    pub(super) fn is_settled(&self, key: u64) -> bool {
        let place = place_of(key);
        self.slab.get(place).is_none_or(|found| found.key(place) != key || found.is_confirmed)
    }

    /// The key of the one with this id.
    pub(super) fn find(&self, id: &str, version: Version) -> Option<u64> {
        let mut escaped = Vec::new();
        version.put_text(id, &mut escaped);
        let id = Some(escaped.as_slice());
        let place = *self.by_id.find(self.hasher.hash_one(id), |&place| self.slab[place as usize].id() == id)? as usize;
        Some(self.slab[place].key(place))
    }

    /// The keys of those that a 1.0 client has on this destination.
    pub(super) fn find_by_destination(&self, destination: &str) -> Vec<u64> {
        let mut escaped = Vec::new();
        Version::V1_0.put_text(destination, &mut escaped);
        let is_there = |found: &Subscription| found.destination() == escaped;
        self.slab.iter().filter(|(_, found)| is_there(found)).map(|(place, found)| found.key(place)).collect()
    }

    pub(super) fn remove(&mut self, key: u64) {
        if self.get_mut(key).is_some() {
            self.unlist(place_of(key));
            self.slab.remove(place_of(key));
        }
    }
}

#[inline]
fn place_of(key: u64) -> usize {
    key as u32 as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_id_and_place_get_a_new_key() {
        let mut table = Subscriptions::default();
        let old = table.add(Some("a:b"), "/topic/t", None, Version::V1_2).unwrap();
        assert_eq!(table.find("a:b", Version::V1_2), Some(old));
        table.remove(old);
        let new = table.add(Some("a:b"), "/topic/t", None, Version::V1_2).unwrap();
        assert!(table.get_mut(old).is_none() && table.get_mut(new).is_some());
    }

    #[test]
    fn a_subscription_is_small() {
        assert!(size_of::<Subscription>() <= 32);
    }
}
