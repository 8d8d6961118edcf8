//! What a broker cannot do for the moment, as while a topic changes its leader, is asked for again on the same link, so
//! that nothing else on it is disturbed.

use std::time::Duration;

use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};
use tokio::time::Instant;

use super::{Standing, Subscriptions};
use crate::publishing::RETRY_PAUSE;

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

    pub(super) fn next(self) -> Self {
        Self(self.0.wrapping_add(Self::ATTEMPT))
    }
}

pub(super) struct Setback {
    since: Instant,
    refusal: Refusal,
    is_first: bool,
    /// It has not been asked for again yet.
    pub(super) is_pausing: bool,
}

impl Setback {
    fn after(earlier: Option<Self>, refusal: &Refusal) -> Self {
        let (is_first, since) = (earlier.is_none(), earlier.map_or_else(Instant::now, |it| it.since));
        Self { since, refusal: refusal.clone(), is_first, is_pausing: true }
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
        let is_parting = subscribed.is_parting;
        if !self.loosen(key) && is_parting {
            return self.remove(key, out);
        }
        let setback = Setback::after(self.setbacks.remove(&key), refusal);
        (self.awaits_retry, self.is_stranded) = (true, self.is_stranded || setback.is_lasting());
        self.setbacks.insert(key, setback);
    }

    /// Gives up the broker's subscription. Says whether it has acknowledgements to say again.
    pub(super) fn loosen(&mut self, key: u64) -> bool {
        let Some(subscribed) = self.all.get_mut(&key) else { return false };
        subscribed.wire = subscribed.wire.next();
        self.casting.stir_all();
        self.listed.retain(|&(listed, _)| listed != key);
        let has_unconfirmed = subscribed.come_loose();
        if has_unconfirmed {
            self.returning.insert(key);
            self.rounds.doubt();
        }
        has_unconfirmed
    }

    /// A broker ends an identity's subscriptions when its grants change, and can serve them again at once.
    pub(super) fn return_at_once(&mut self, key: u64, refusal: &Refusal, out: &mut FrameBuffer) {
        let (Some(subscribed), Some(setback), Some(cloud)) =
            (self.all.get_mut(&key), self.setbacks.get_mut(&key), &self.cloud)
        else {
            return;
        };
        let is_first = setback.is_first && subscribed.hurried.is_none_or(|last| last.elapsed() >= RETRY_PAUSE);
        if is_first && refusal.code == Code::Unavailable && self.asker.has_identity() {
            subscribed.ask(&mut self.asker, cloud, out);
            (subscribed.hurried, setback.is_pausing, self.last_asked) = (Some(Instant::now()), false, key);
        }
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
                subscribed.ask(&mut self.asker, cloud, out);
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
