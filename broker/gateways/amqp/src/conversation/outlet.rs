//! The links on which the client receives.
//!
//! A link's credit counts messages. A consumer of a durable is given just that many by the core, so that none waits here
//! that another consumer could have. Any subscription is also given only a window of bytes: when that much waits here,
//! it costs no more than a position in the log.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::performatives::Attach;
use hashbrown::HashMap;
use tidings_core::Backlog;
use tidings_gateway::{Losses, Mode, Tag};
use tidings_wire::{Selection, check_path};

use super::drain::Drain;
use super::links::answer_to;
use super::temporary::Tap;
use super::{Chore, Conversation, Wish};
use crate::codec::{Flow, FrameKind, put_frame};
use crate::fault::{Fault, NOT_IMPLEMENTED};

/// The bytes that a subscription is given at first. That grows for as long as its client keeps up.
pub(crate) const FIRST_WINDOW: u32 = 128 << 10;
const MOST_GROWTH: u32 = 4 << 20;
/// Of all a connection's windows together.
const MOST_GROWTH_IN_ALL: u32 = 64 << 20;
const SMALLEST_GRANT: u32 = FIRST_WINDOW / 4;

pub(crate) enum Feed {
    /// A subscription that keeps nothing, so what the client gives back is sent again from here.
    Topic,
    /// With the durable's name, if closing the link deletes it.
    Consumer(Option<String>),
    /// A replay, of which only what waits in the queue is sent.
    Browser(Backlog),
    Temporary(Tap),
}

/// A message from the core.
#[derive(Clone)]
pub(super) struct Parcel {
    pub(super) serial: u64,
    pub(super) record: Bytes,
    pub(super) earlier_deliveries: u32,
    /// What it has spent of its subscription's window, until that is repaid.
    pub(super) charge: u32,
    /// Application properties that the broker adds.
    pub(super) notes: Vec<(String, String)>,
}

pub(super) struct Outlet {
    pub(super) channel: u16,
    pub(super) handle: u32,
    /// The answer to its attach, until no later message can be missed.
    pub(super) answer: Option<Box<Attach>>,
    pub(super) feed: Feed,
    pub(super) wish: Wish,
    pub(super) is_presettled: bool,
    pub(super) names_paths: bool,
    pub(super) delivery_count: u32,
    pub(super) credit: u32,
    pub(super) drain: Drain,
    pub(super) waiting: VecDeque<Parcel>,
    /// What the client has given back, by serial. It goes before `waiting`.
    pub(super) returned: BTreeMap<u64, Parcel>,
    pub(super) unsettled: u32,
    /// Its part of the conversation's.
    pub(super) kept_bytes: usize,
    /// For its next message to name.
    pub(super) losses: Losses,
    /// It is among the ready or the blocked.
    pub(super) is_listed: bool,
    is_resized: bool,
    /// What the core was told last.
    most_held: u32,
    /// Of its window: what is to be granted again, and what has been added.
    owed: u32,
    growth: u32,
}

impl Outlet {
    pub(super) fn is_consumer(&self) -> bool {
        matches!(self.feed, Feed::Consumer(_))
    }

    /// Has it looked at when its turn comes.
    #[inline]
    pub(super) fn wake(&mut self, key: u64, ready: &mut VecDeque<u64>) {
        if !std::mem::replace(&mut self.is_listed, true) {
            ready.push_back(key);
        }
    }

    /// Its credit or its unsettled messages have changed.
    #[inline]
    pub(super) fn resize(&mut self, key: u64, resized: &mut Vec<u64>) {
        if self.is_consumer() && !std::mem::replace(&mut self.is_resized, true) {
            resized.push(key);
        }
    }
}

/// What a connection's windows come to.
#[derive(Default)]
pub(super) struct Credits {
    /// The charges of the parcels that wait.
    pub(super) held: usize,
    growth: u32,
    /// By the keys of temporary topics: the charges for copies, which the core has not made and is not to be repaid.
    overdrafts: HashMap<u64, u64>,
}

impl Credits {
    /// A parcel no longer waits.
    #[inline]
    pub(super) fn repay(&mut self, key: u64, outlet: &mut Outlet, charge: u32, chores: &mut Vec<Chore>) {
        if let Feed::Temporary(tap) = &outlet.feed {
            return self.repay_at_once(tap.node, charge, chores);
        }
        self.held -= charge as usize;
        outlet.owed = outlet.owed.saturating_add(charge);
        let is_keeping_up = outlet.waiting.is_empty();
        // Each grant to a subscription that is behind has it read the log again, so those are few and large.
        if outlet.owed >= if is_keeping_up { SMALLEST_GRANT } else { (FIRST_WINDOW + outlet.growth) / 2 } {
            let room = (MOST_GROWTH - outlet.growth).min(MOST_GROWTH_IN_ALL - self.growth);
            let growth = if is_keeping_up { outlet.owed.min(room) } else { 0 };
            (outlet.growth, self.growth) = (outlet.growth + growth, self.growth + growth);
            chores.push(Chore::Grant(key, std::mem::take(&mut outlet.owed).saturating_add(growth)));
        }
    }

    /// One more copy waits in a temporary topic. Each takes room there, so that its slowest receiver bounds it.
    pub(super) fn overdraw(&mut self, key: u64, charge: u32) {
        self.held += charge as usize;
        *self.overdrafts.entry(key).or_default() += u64::from(charge);
    }

    /// A temporary destination has ended, and with it these parcels.
    pub(super) fn write_off<'p>(&mut self, key: u64, parcels: impl Iterator<Item = &'p Parcel>) {
        self.held -= parcels.map(|parcel| parcel.charge as usize).sum::<usize>();
        self.overdrafts.remove(&key);
    }

    pub(super) fn repay_at_once(&mut self, key: u64, mut charge: u32, chores: &mut Vec<Chore>) {
        self.held -= charge as usize;
        if let Some(overdraft) = self.overdrafts.get_mut(&key) {
            let cleared = u64::from(charge).min(*overdraft);
            (*overdraft, charge) = (*overdraft - cleared, charge - cleared as u32);
        }
        match chores.last_mut() {
            _ if charge == 0 => {}
            Some(Chore::Grant(last, bytes)) if *last == key => *bytes = bytes.saturating_add(charge),
            _ => chores.push(Chore::Grant(key, charge)),
        }
    }

    /// Its subscription has ended, or has begun anew with the first window.
    pub(super) fn reset(&mut self, outlet: &mut Outlet) {
        self.growth -= std::mem::take(&mut outlet.growth);
    }
}

impl Conversation<'_> {
    /// Returns its key. With a selection, it is answered once the core has that subscription.
    pub(crate) fn open_outlet(
        &mut self,
        channel: u16,
        attach: Attach,
        wish: Wish,
        feed: Feed,
        selection: Option<&mut Selection>,
    ) -> u64 {
        let (handle, is_presettled) = (attach.handle.0, attach.snd_settle_mode == SenderSettleMode::Settled);
        let (key, is_open) = (self.adopt(channel, handle), selection.is_none());
        let names_paths = selection.as_ref().is_some_and(|selection| check_path(&selection.pattern).is_err());
        selection.into_iter().for_each(|selection| self.consumers.open(key, selection, None, Mode::Individual));
        let outlet = Outlet {
            channel,
            handle,
            answer: Some(Box::new(answer_to(attach))),
            feed,
            wish,
            is_presettled,
            names_paths,
            delivery_count: 0,
            credit: 0,
            drain: Drain::default(),
            waiting: VecDeque::new(),
            returned: BTreeMap::new(),
            unsettled: 0,
            kept_bytes: 0,
            losses: Losses::default(),
            is_listed: false,
            is_resized: false,
            most_held: 0,
            owed: 0,
            growth: 0,
        };
        self.outlets.insert(key, outlet);
        if is_open {
            self.confirm_outlet(key);
        }
        key
    }

    /// A consumer is confirmed again after a change of leader.
    pub(super) fn confirm_outlet(&mut self, key: u64) {
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        if let Some(answer) = outlet.answer.take() {
            put_frame(FrameKind::Amqp, outlet.channel, &answer, &mut self.out);
        }
        self.credits.reset(outlet);
        outlet.resize(key, &mut self.resized);
        outlet.wake(key, &mut self.ready);
    }

    pub(super) fn credit_outlet(&mut self, key: u64, flow: Flow) {
        if flow.is_transactional {
            let cause = "messages cannot be acquired within a transaction; accept them within one instead";
            return self.dismiss(key, &Fault::new(NOT_IMPLEMENTED, cause));
        }
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        if let Some(credit) = flow.credit {
            let on_their_way = outlet.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or_default());
            outlet.credit = credit.saturating_sub(on_their_way);
        }
        outlet.drain.ask(flow.drains);
        outlet.resize(key, &mut self.resized);
        outlet.wake(key, &mut self.ready);
        if let Some(channel) = self.channels.get(&outlet.channel).filter(|_| flow.wants_echo && outlet.answer.is_none())
        {
            let echo = channel.link_flow(outlet.handle, outlet.delivery_count, outlet.credit);
            Flow { drains: flow.drains, ..echo }.put(outlet.channel, &mut self.out);
        }
    }

    /// Tells the core the verdicts that are due, and how many messages each consumer may hold now.
    pub(super) fn pass_verdicts(&mut self) {
        // Fewer comes first, or a verdict would make room that has no credit. More comes last, or later messages
        // would overtake those that are given back.
        self.resize_consumers(u32::min);
        self.consumers.pass(&self.handle);
        self.resize_consumers(|_, wanted| wanted);
        for key in self.resized.drain(..) {
            self.outlets.entry(key).and_modify(|outlet| outlet.is_resized = false);
        }
    }

    fn resize_consumers(&mut self, choose: fn(u32, u32) -> u32) {
        for &key in &self.resized {
            if let Some((outlet, core_key)) = self.outlets.get_mut(&key).zip(self.consumers.core_key(key)) {
                outlet.most_held = choose(outlet.most_held, outlet.unsettled.saturating_add(outlet.credit));
                self.handle.hold_at_most(core_key, outlet.most_held);
            }
        }
    }

    /// Sends these outlets nothing more, so that their last verdicts can be waited for.
    pub(crate) fn silence(&mut self, keys: &[u64]) {
        for key in keys {
            if let Some(outlet) = self.outlets.get_mut(key) {
                (outlet.credit, outlet.drain) = Default::default();
                outlet.resize(*key, &mut self.resized);
            }
        }
    }

    /// The durable that closing this link deletes.
    pub(crate) fn durable_of(&self, key: u64) -> Option<String> {
        if let Feed::Consumer(name) = &self.outlets.get(&key)?.feed { name.clone() } else { None }
    }

    /// Returns the temporary destinations that end with them.
    pub(super) fn remove_outlets(&mut self, keys: &[u64], is_orderly: bool) -> Vec<u64> {
        // Qpid JMS first settles all that its application has seen, so the rest was only prefetched.
        self.abandon_unsettled(keys, is_orderly && self.peer.is_qpid_jms);
        self.pass_verdicts();
        let (mut subscriptions, mut nodes) = (Vec::new(), Vec::new());
        for &key in keys {
            let Some(mut outlet) = self.outlets.remove(&key) else { continue };
            if let Some(answer) = outlet.answer.take() {
                put_frame(FrameKind::Amqp, outlet.channel, &answer, &mut self.out);
            }
            if let Some(channel) = self.channels.get_mut(&outlet.channel) {
                channel.unfinished.take_if(|unfinished| unfinished.key == key);
                channel.blocked.retain(|&blocked| blocked != key);
            }
            for Parcel { serial, charge, .. } in std::mem::take(&mut outlet.waiting) {
                self.consumers.withdraw(Tag { serial, key });
                self.credits.repay(key, &mut outlet, charge, &mut self.chores);
            }
            self.credits.reset(&mut outlet);
            self.kept_bytes -= outlet.kept_bytes;
            match outlet.feed {
                Feed::Temporary(tap) => nodes.extend(self.remove_tap(key, &tap)),
                _ => subscriptions.push(key),
            }
        }
        let core_keys = self.consumers.close(&subscriptions, true, &self.handle);
        self.chores.extend(core_keys.into_iter().map(Chore::Unsubscribe));
        self.consumers.sync_orphans();
        nodes
    }
}
