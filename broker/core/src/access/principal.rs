//! One identity on this broker: what it may do at the moment, and how much of its quotas it uses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tidings_trust::{Grant, Kind, Policy, Quota, Rights, Verifier};
use tidings_wire::{Code, PublicKey, Refusal, Signature, Timestamp, build};

use super::Guard;

/// An invitation is for one order.
const CONNECTIONS_OF_A_GUEST: u32 = 8;

pub(crate) struct Principal {
    pub(crate) name: String,
    pub(crate) key: PublicKey,
    standing: Mutex<Arc<Standing>>,
    /// One signature covers more records than one of its batches holds, and forks share what they have verified.
    pub(super) verifier: Verifier,
    connections: AtomicU32,
    subscriptions: AtomicU32,
    /// Messages that it may publish, as of then.
    allowance: Mutex<Option<(f64, Instant)>>,
}

/// What an identity may do under one policy, until a grant lapses.
pub(crate) struct Standing {
    pub(crate) name: String,
    /// `None` unless it is enrolled and not revoked.
    pub(crate) kind: Option<Kind>,
    pub(crate) rights: Rights,
    pub(crate) quota: Quota,
    /// The signature of the pass that says the same, and whether the broker's lease had ended.
    basis: (Option<Signature>, bool),
}

/// What a quota counts.
#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Connections,
    Subscriptions,
}

impl Standing {
    pub(super) fn new(name: &str, key: PublicKey, policy: &Policy, now: Timestamp, defaults: Quota) -> Self {
        let enrolment = policy.identities.get(name).filter(|it| it.public.key == key && it.revoked.is_none());
        let guest = build!(Quota { connections: Some(CONNECTIONS_OF_A_GUEST) });
        Self {
            name: name.to_owned(),
            kind: enrolment.map(|it| it.kind),
            rights: enrolment.map(|_| Rights::new(&policy.grants_of(name), now)).unwrap_or_default(),
            quota: enrolment.map_or(guest, |it| it.quota.or(defaults)),
            basis: (policy.passes.get(name).map(|pass| pass.signature), false),
        }
    }

    fn under(guard: &Guard, name: &str, key: PublicKey, policy: &Policy, now: Timestamp) -> Self {
        let mut standing = Self::new(name, key, policy, now, guard.security.quota);
        if guard.lease.has_ended() {
            let kept = standing.rights.is_top_admin().then(|| Grant::new(name, "**").admin());
            (standing.rights, standing.basis.1) = (Rights::new(kept.as_slice(), now), true);
        }
        standing
    }

    pub(crate) fn over_quota(&self, what: &str, limit: u32, quota: &str) -> Refusal {
        let cause = format_args!(
            "`{0}` passes its limit of {limit} {what}; the broker's setting is security.max_{quota}, and an admin can change it \
             with `tidings identity set {0} --max-{quota}`",
            self.name
        );
        Refusal::new(Code::Limit, cause)
    }
}

impl Principal {
    pub(super) fn new(name: &str, key: PublicKey, guard: &Guard, policy: &Policy, now: Timestamp) -> Self {
        let standing = Mutex::new(Arc::new(Standing::under(guard, name, key, policy, now)));
        let (verifier, connections, subscriptions, allowance) = Default::default();
        Self { name: name.to_owned(), key, standing, verifier, connections, subscriptions, allowance }
    }

    pub(crate) fn standing(&self) -> Arc<Standing> {
        self.standing.lock().clone()
    }

    /// Says whether its rights have changed.
    pub(super) fn reckon(&self, guard: &Guard, policy: &Policy, now: Timestamp) -> bool {
        let old = self.standing();
        let basis = (policy.passes.get(&old.name).map(|pass| pass.signature), guard.lease.has_ended());
        if basis == old.basis && old.rights.lapse().is_none_or(|lapse| now < lapse) {
            return false;
        }
        let new = Arc::new(Standing::under(guard, &old.name, self.key, policy, now));
        *self.standing.lock() = new.clone();
        new.rights != old.rights
    }

    /// Counts one more, unless that would pass its quota.
    pub(crate) fn count(&self, tally: Tally) -> Result<(), Refusal> {
        let standing = self.standing();
        let (limit, name) = match tally {
            Tally::Connections => (standing.quota.connections, "connections"),
            Tally::Subscriptions => (standing.quota.subscriptions, "subscriptions"),
        };
        let limit = limit.filter(|&limit| limit > 0).unwrap_or(u32::MAX);
        let counted = self.counter(tally).try_update(Relaxed, Relaxed, |count| (count < limit).then(|| count + 1));
        counted.map(drop).map_err(|_| standing.over_quota(name, limit, name))
    }

    pub(crate) fn uncount(&self, tally: Tally) {
        self.counter(tally).fetch_sub(1, Relaxed);
    }

    fn counter(&self, tally: Tally) -> &AtomicU32 {
        match tally {
            Tally::Connections => &self.connections,
            Tally::Subscriptions => &self.subscriptions,
        }
    }

    /// Takes as many as it can of `wanted` messages from its allowance, which holds a second's worth.
    pub(super) fn allow(&self, rate: u32, wanted: usize, now: Instant) -> usize {
        let (rate, allowance) = (f64::from(rate), &mut *self.allowance.lock());
        let grown = |(left, then): (f64, Instant)| left + rate * now.saturating_duration_since(then).as_secs_f64();
        let left = allowance.map_or(rate, grown).min(rate);
        let allowed = wanted.min(left as usize);
        *allowance = Some((left - allowed as f64, now));
        allowed
    }

    pub(super) fn give_back(&self, messages: usize) {
        self.allowance.lock().iter_mut().for_each(|(left, _)| *left += messages as f64);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tidings_trust::{Anchor, Identity};

    use super::*;
    use crate::Security;

    #[test]
    fn an_allowance_refills_at_its_rate_and_holds_a_seconds_worth() {
        let guard = Guard::new(Security::new(Identity::generate("b", Anchor::default()), Default::default()));
        let principal = Principal::new("ada", PublicKey::default(), &guard, &Policy::default(), Timestamp::default());
        let start = Instant::now();
        let at = |millis, wanted| principal.allow(100, wanted, start + Duration::from_millis(millis));
        assert_eq!([at(0, 70), at(0, 70), at(0, 1), at(255, 70), at(60_000, 500)], [70, 30, 0, 25, 100]);
    }
}
