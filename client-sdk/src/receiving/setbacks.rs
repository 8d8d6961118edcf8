//! What a broker cannot do for the moment, as while a topic changes its leader, is asked for again on the same link, so
//! that nothing else on it is disturbed.

use std::time::Duration;

use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};
use tokio::time::Instant;

use super::{Standing, Subscriptions};

/// An election is over sooner. What lasts longer may be a partition, with a majority on its other side.
const LASTING: Duration = Duration::from_secs(3);

/// A subscription's key as the broker knows it, which may not be used twice: above the client's own, a count of attempts.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Wire(pub(super) u64);

impl Wire {
    const ATTEMPT: u64 = 1 << 40;

    #[inline]
    pub(super) fn key(self) -> u64 {
        self.0 % Self::ATTEMPT
    }
}

pub(super) struct Setback {
    since: Instant,
    refusal: Refusal,
    /// It has not been asked for again yet.
    pub(super) is_pausing: bool,
}

impl Setback {
    fn after(earlier: Option<Self>, refusal: &Refusal) -> Self {
        Self { since: earlier.map_or_else(Instant::now, |it| it.since), refusal: refusal.clone(), is_pausing: true }
    }

    fn is_lasting(&self) -> bool {
        self.refusal.code == Code::NoMajority || self.since.elapsed() > LASTING
    }
}

pub(super) fn is_passing(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::Unavailable | Code::NoMajority)
}

impl Subscriptions {
    /// As if the link had broken, for this subscription alone.
    pub(super) fn set_back(&mut self, key: u64, refusal: &Refusal, out: &mut FrameBuffer) {
        let Some(subscribed) = self.all.get_mut(&key) else { return };
        if subscribed.is_on_link() {
            out.unsubscribe(subscribed.wire.0);
        }
        subscribed.wire.0 = subscribed.wire.0.wrapping_add(Wire::ATTEMPT);
        self.listed.retain(|&(listed, _)| listed != key);
        if subscribed.come_loose() {
            self.returning.insert(key);
            self.rounds.doubt();
        } else if subscribed.is_parting {
            return self.remove(key, out);
        }
        let setback = Setback::after(self.setbacks.remove(&key), refusal);
        (self.awaits_retry, self.is_stranded) = (true, self.is_stranded || setback.is_lasting());
        self.setbacks.insert(key, setback);
    }

    /// Consumers that are still attached say their acknowledgements again, and those that had left come back to.
    pub(super) fn set_sync_back(&mut self, refusal: &Refusal, out: &mut FrameBuffer) {
        let mut left = self.rounds.fail_for_now(refusal.clone().into());
        left.retain(|key| self.all.get(key).is_some_and(|it| it.standing == Standing::Left));
        let setback = Setback::after(self.sync_setback.take(), refusal);
        (self.awaits_retry, self.is_stranded) = (true, self.is_stranded || setback.is_lasting());
        self.sync_setback = Some(setback);
        left.into_iter().for_each(|key| self.set_back(key, refusal, out));
    }

    #[inline]
    pub(crate) fn awaits_retry(&self) -> bool {
        self.awaits_retry
    }

    #[inline]
    pub(crate) fn is_stranded(&self) -> bool {
        self.is_stranded && (self.sync_setback.is_some() || !self.setbacks.is_empty())
    }

    pub(crate) fn good_syncs(&self) -> u64 {
        self.good_syncs
    }

    /// Asks again, or gives up on what has been set back for longer than `patience`.
    pub(crate) fn retry(&mut self, patience: Duration, out: &mut FrameBuffer) {
        let Some(cloud) = self.cloud.as_ref().filter(|_| std::mem::take(&mut self.awaits_retry)) else { return };
        let mut hopeless = Vec::new();
        for (&key, setback) in self.setbacks.iter_mut().filter(|(_, setback)| setback.is_pausing) {
            let Some(subscribed) = self.all.get_mut(&key) else { continue };
            if setback.since.elapsed() >= patience {
                subscribed.inbox.lock().finish(Err(setback.refusal.clone().into()));
                hopeless.push(key);
            } else {
                subscribed.ask(self.window, cloud, out);
                (setback.is_pausing, self.last_asked) = (false, key);
            }
        }
        if let Some(setback) = self.sync_setback.take_if(|setback| setback.since.elapsed() >= patience) {
            self.rounds.disappoint(setback.refusal.into());
        }
        self.sync_setback.iter_mut().for_each(|setback| setback.is_pausing = false);
        hopeless.into_iter().for_each(|key| self.remove(key, out));
        self.write(out);
    }
}
