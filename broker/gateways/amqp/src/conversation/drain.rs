//! Draining: a receiver asks for all that there is now, and to be told when that has been sent.
//!
//! It is how JMS learns that there is no message, so the answer must wait for whatever has been stored.

use super::{Chore, Conversation, Feed};
use crate::codec::Flow;

/// How often the core is asked again because more has come meanwhile, and there may be more behind that.
const MOST_ROUNDS: u8 = 64;

#[derive(Default)]
pub(super) struct Drain {
    is_wanted: bool,
    /// The core has been asked to say when it has given all that it has.
    is_asked: bool,
    /// Its answer is out of date before it comes.
    is_stale: bool,
    /// There is no more to come. For a browser, that is final.
    is_dry: bool,
    rounds: u8,
}

impl Drain {
    pub(super) fn ask(&mut self, is_wanted: bool) {
        *self = Self { is_wanted, is_stale: true, rounds: 0, ..*self };
    }

    #[inline]
    pub(super) fn note_arrival(&mut self) {
        self.is_stale |= self.rounds < MOST_ROUNDS;
    }

    pub(super) fn note_end(&mut self) {
        self.is_dry = true;
    }
}

impl Conversation<'_> {
    /// The outlet has sent all that it can. `is_held_back` if it has more, which must wait for settlements.
    #[inline]
    pub(super) fn go_on_draining(&mut self, key: u64, is_held_back: bool) {
        let Some(outlet) = self.outlets.get_mut(&key).filter(|outlet| outlet.drain.is_wanted) else { return };
        let drain = &mut outlet.drain;
        if outlet.credit == 0 || drain.is_dry || is_held_back {
            self.finish_draining(key);
        } else if !drain.is_asked && !matches!(outlet.feed, Feed::Browser(_)) {
            (drain.is_asked, drain.is_stale, drain.rounds) = (true, false, drain.rounds.saturating_add(1));
            self.chores.push(Chore::CatchUp(key));
        }
    }

    /// A consumer that is on its way to a new leader is asked when it has arrived.
    pub(crate) fn postpone_catching_up(&mut self, key: u64) {
        self.outlets.entry(key).and_modify(|outlet| outlet.drain.is_asked = false);
    }

    /// The core has given the outlet all that it had when it was asked, and then nothing more.
    pub(super) fn caught_up(&mut self, key: u64) {
        let is_attached = self.core_key(key).is_some();
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        outlet.drain.is_asked = false;
        outlet.resize(key, &mut self.resized);
        // One that is listed has messages to send first.
        if is_attached && outlet.drain.is_wanted && !outlet.drain.is_stale && !outlet.is_listed {
            self.finish_draining(key);
        } else {
            outlet.wake(key, &mut self.ready);
        }
    }

    fn finish_draining(&mut self, key: u64) {
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        let Some(channel) = self.channels.get(&outlet.channel) else { return };
        outlet.delivery_count = outlet.delivery_count.wrapping_add(std::mem::take(&mut outlet.credit));
        outlet.drain.is_wanted = false;
        outlet.resize(key, &mut self.resized);
        let spent = channel.link_flow(outlet.handle, outlet.delivery_count, 0);
        Flow { drains: true, ..spent }.put(outlet.channel, &mut self.out);
    }
}
