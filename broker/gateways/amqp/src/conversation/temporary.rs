//! Temporary queues and topics. Each is an inbox, whose messages wait here for the connection's own consumers.

use std::collections::BTreeMap;

use fe2o3_amqp_types::performatives::Attach;
use hashbrown::HashMap;
use tidings_filter::{Content, Filter, Subject, Verdict};
use tidings_gateway::{Inbox, excerpt};
use tidings_wire::{Filters, Limits, Record, Refusal, Selection};

use super::outlet::{Outlet, Parcel};
use super::{Chore, Conversation, FIRST_WINDOW, Feed, Wish};
use crate::fault::{Fault, LIMIT_EXCEEDED, NOT_FOUND, NOT_IMPLEMENTED, RESOURCE_DELETED};

/// Bytes that may wait in one. Beyond that, senders are refused.
const CAPACITY: u32 = 16 << 20;

/// Its selectors run on the connection's own task, so they get little.
const SELECTOR_FUEL: u64 = 100_000;

pub(super) struct Node {
    pub(super) inbox: Inbox,
    is_topic: bool,
    /// A queue's messages, by serial.
    queue: BTreeMap<u64, Parcel>,
    /// The keys of its outlets.
    taps: Vec<u64>,
}

/// An outlet's place at a node.
pub(crate) struct Tap {
    pub(super) node: u64,
    pub(super) is_queue: bool,
    pub(super) is_browser: bool,
    /// The node ends with it.
    is_owner: bool,
    filter: Option<Box<Filter>>,
    /// It wants none of the queue's messages before this serial.
    next: u64,
}

impl Tap {
    fn selects(&self, parcel: &Parcel, limits: &Limits) -> bool {
        let Some(filter) = &self.filter else { return true };
        let (Ok(record), mut content) = (Record::read(&parcel.record), Content::default()) else { return false };
        filter.evaluate(&mut Subject::of(&record, &mut content, limits), SELECTOR_FUEL) == Verdict::Match
    }
}

impl Outlet {
    pub(super) fn is_temporary(&self) -> bool {
        matches!(self.feed, Feed::Temporary(_))
    }

    #[inline]
    pub(super) fn has_parcels(&mut self, nodes: &HashMap<u64, Node>, limits: &Limits) -> bool {
        match &mut self.feed {
            Feed::Temporary(tap) if tap.is_queue => {
                let Some(Node { queue, .. }) = nodes.get(&tap.node) else { return false };
                let found = queue.range(tap.next..).find(|(_, parcel)| tap.selects(parcel, limits));
                let past_all = queue.last_key_value().map_or(0, |(last, _)| last + 1).max(tap.next);
                tap.next = found.map_or(past_all, |(&serial, _)| serial);
                found.is_some()
            }
            _ => !self.waiting.is_empty() || !self.returned.is_empty(),
        }
    }

    /// The one that [`Outlet::has_parcels`] has found.
    #[inline]
    pub(super) fn next_parcel(&mut self, nodes: &mut HashMap<u64, Node>) -> Option<Parcel> {
        match &mut self.feed {
            Feed::Temporary(tap) if tap.is_queue => {
                let (queue, serial) = (&mut nodes.get_mut(&tap.node)?.queue, tap.next);
                tap.next += 1;
                if tap.is_browser {
                    queue.get(&serial).map(|it| Parcel { charge: 0, ..it.clone() })
                } else {
                    queue.remove(&serial)
                }
            }
            _ => self.returned.pop_first().map(|(_, parcel)| parcel).or_else(|| self.waiting.pop_front()),
        }
    }
}

impl Conversation<'_> {
    /// Returns its key, and what to subscribe to under that.
    pub(crate) fn open_node(&mut self, is_topic: bool) -> Result<(u64, Selection), Fault> {
        if self.nodes.len() >= Inbox::MOST {
            let cause = format_args!(
                "this connection has {} temporary destinations, the limit; delete some, or use one for all replies and \
                 tell them apart by their correlation ids",
                Inbox::MOST
            );
            return Err(Fault::new(LIMIT_EXCEEDED, cause));
        }
        let inbox = Inbox::new(self.peer.identity.as_deref())?;
        let (key, selection) = (self.next_key(), inbox.selection());
        self.nodes.insert(key, Node { inbox, is_topic, queue: BTreeMap::new(), taps: Vec::new() });
        self.chores.push(Chore::Grant(key, CAPACITY - FIRST_WINDOW));
        Ok((key, selection))
    }

    pub(crate) fn remove_node(&mut self, key: u64) {
        let Some(node) = self.nodes.remove(&key) else { return };
        self.credits.write_off(key, node.queue.values());
        let deleted = Fault::new(RESOURCE_DELETED, "the temporary destination was deleted");
        node.taps.into_iter().for_each(|tap| self.dismiss(tap, &deleted));
        self.chores.push(Chore::Unsubscribe(key));
    }

    pub(crate) fn node_at(&self, address: &str) -> Result<u64, Fault> {
        let found = self.nodes.iter().find_map(|(&key, node)| (node.inbox.path() == address).then_some(key));
        found.ok_or_else(|| {
            let cause = format_args!(
                "this connection has no temporary destination {}; it was deleted, or only its maker can receive from it",
                excerpt(address)
            );
            Fault::new(NOT_FOUND, cause)
        })
    }

    pub(crate) fn tap(&self, key: u64, filters: &Filters, is_browser: bool, is_owner: bool) -> Result<Tap, Fault> {
        let node =
            self.nodes.get(&key).ok_or_else(|| Fault::new(NOT_FOUND, "the temporary destination was deleted"))?;
        if !filters.xpath.is_empty() {
            return Err(Fault::new(NOT_IMPLEMENTED, "a temporary destination takes no XPath; select by properties"));
        }
        let compile = || -> Result<_, Refusal> {
            Ok(Box::new(Filter::compile(node.inbox.selection().pattern.parse()?, filters, self.limits)?))
        };
        let (filter, is_queue) = ((!filters.is_empty()).then(compile).transpose()?, !node.is_topic);
        Ok(Tap { node: key, is_queue, is_browser: is_browser && is_queue, is_owner, filter, next: 0 })
    }

    pub(crate) fn open_tap(&mut self, channel: u16, mut attach: Attach, wish: Wish, tap: Tap) {
        let node = tap.node;
        if let Some((source, node)) = attach.source.as_mut().zip(self.nodes.get(&node)) {
            source.address = Some(node.inbox.path().to_owned());
        }
        let key = self.open_outlet(channel, attach, wish, Feed::Temporary(tap), None);
        self.nodes.entry(node).and_modify(|node| node.taps.push(key));
    }

    /// Returns the node, if it ends with this outlet.
    pub(super) fn remove_tap(&mut self, key: u64, tap: &Tap) -> Option<u64> {
        self.nodes.get_mut(&tap.node)?.taps.retain(|&other| other != key);
        tap.is_owner.then_some(tap.node)
    }

    pub(super) fn deliver_to_node(&mut self, key: u64, parcel: Parcel) {
        let Some(node) = self.nodes.get(&key) else { return };
        self.credits.held += parcel.charge as usize;
        if !node.is_topic {
            return self.enqueue(key, parcel);
        }
        let is_local = Record::read(&parcel.record).is_ok_and(|record| self.peer.origin.has_sent(&record));
        for tap in &node.taps {
            if let Some(outlet) = self.outlets.get_mut(tap)
                && matches!(&outlet.feed, Feed::Temporary(tap) if tap.selects(&parcel, self.limits))
                && !(is_local && outlet.wish.is_no_local)
            {
                self.credits.overdraw(key, parcel.charge);
                outlet.waiting.push_back(parcel.clone());
                outlet.wake(*tap, &mut self.ready);
            }
        }
        self.credits.repay_at_once(key, parcel.charge, &mut self.chores);
    }

    /// Puts a message in a temporary queue, or back in its place there.
    pub(super) fn enqueue(&mut self, key: u64, parcel: Parcel) {
        let Some(node) = self.nodes.get_mut(&key) else { return };
        // Each consumer is the first to be asked in turn.
        let step = usize::from(!node.taps.is_empty());
        node.taps.rotate_left(step);
        for key in &node.taps {
            let Some(outlet) = self.outlets.get_mut(key) else { continue };
            if let Feed::Temporary(tap @ Tap { is_browser: false, .. }) = &mut outlet.feed {
                tap.next = tap.next.min(parcel.serial);
            }
            outlet.wake(*key, &mut self.ready);
        }
        node.queue.insert(parcel.serial, parcel);
    }
}
