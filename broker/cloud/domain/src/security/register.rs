//! Which keys are in force, by the key management center's own word.
//!
//! A *voucher* is the center's signed reply to an identity that asks about itself. It names the key, and the version of
//! the policy. Once a later version is known, every member has a grace in which to show a voucher of that, which one that
//! was revoked cannot get. While the center is down the version stands still, and so nobody is dropped.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tidings_trust::{IdentityState, Outcome, Reply, Statement};
use tidings_wire::{Code, PublicKey, Refusal, Signed};
use tokio::time::Instant;

const LONGEST_VOUCHER: usize = 32 << 10;

#[derive(Clone, Debug)]
pub(super) struct Voucher {
    signed: Signed,
    pub(super) key: PublicKey,
    version: u64,
}

impl Voucher {
    pub(super) fn read(signed: &Signed, kmc: &PublicKey) -> Result<Self, Refusal> {
        let Reply { version, outcome, .. } = Reply::verify(signed, kmc)?;
        let cause = match outcome? {
            // Strangers see a voucher, and an admin's would list everybody.
            Outcome::Identities(listed) if listed.len() > 1 || signed.text.len() > LONGEST_VOUCHER => {
                "an admin's identity cannot join a domain; make another with `tidings identity invite`"
            }
            Outcome::Identities(listed)
                if let [info] = &listed[..]
                    && let (Some(key), IdentityState::Active) = (info.key, info.state) =>
            {
                return Ok(Self { signed: signed.clone(), key, version });
            }
            _ => "the identity is not in force; get a new invitation from an admin, and accept it",
        };
        Err(Refusal::new(Code::Denied, cause))
    }
}

#[derive(Debug)]
pub(super) struct Register {
    kmc: PublicKey,
    grace: Duration,
    own: Voucher,
    /// The latest version at which each key was in force. A cloud's policy bounds their number.
    versions: HashMap<PublicKey, u64>,
    demanded: u64,
    /// The latest version that has been seen.
    latest: u64,
    /// When, if that was since the last tick.
    seen_at: Option<Instant>,
    /// Later versions, and from when each is demanded. A tick adds one at most.
    pending: VecDeque<(u64, Instant)>,
}

impl Register {
    pub(super) fn new(kmc: PublicKey, own: Voucher, grace: Duration) -> Self {
        let (versions, seen_at, pending) = Default::default();
        Self { kmc, grace, demanded: own.version, latest: own.version, own, versions, seen_at, pending }
    }

    pub(super) fn own(&self) -> &Signed {
        &self.own.signed
    }

    pub(super) fn renew(&mut self, now: Instant, own: Voucher) {
        self.note_version(now, own.version);
        self.own = own;
    }

    pub(super) fn enter(&mut self, now: Instant, signed: &Signed) -> Result<(), Refusal> {
        let Voucher { key, version, .. } = Voucher::read(signed, &self.kmc)?;
        self.note_version(now, version);
        self.versions.entry(key).and_modify(|known| *known = version.max(*known)).or_insert(version);
        Ok(())
    }

    pub(super) fn is_in_force(&self, key: &PublicKey) -> bool {
        self.versions.get(key).is_some_and(|&version| version >= self.demanded)
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.pending.extend(self.seen_at.take().map(|seen_at| (self.latest, seen_at + self.grace)));
        while let Some((version, _)) = self.pending.pop_front_if(|(_, from)| now >= *from) {
            self.demanded = version;
            self.versions.retain(|_, known| *known >= version);
        }
    }

    fn note_version(&mut self, now: Instant, version: u64) {
        if version > self.latest {
            (self.latest, self.seen_at) = (version, Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use tidings_trust::{Anchor, Identity, IdentityInfo};
    use tidings_wire::{Octets, build};

    use super::*;

    const GRACE: Duration = Duration::from_secs(6);

    fn voucher(kmc: &Identity, keys: &[u8], version: u64, state: IdentityState) -> Signed {
        let info = |&key: &u8| build!(IdentityInfo { key: Some(Octets([key; 32])), state: state });
        let outcome = Ok(Outcome::Identities(keys.iter().map(info).collect()));
        Reply { nonce: Octets::default(), version, is_change: false, outcome, warnings: Vec::new() }.sign(kmc)
    }

    fn at_version_5() -> (Identity, Register) {
        let kmc = Identity::generate("kmc", Anchor::default());
        let own = Voucher::read(&voucher(&kmc, &[0], 5, IdentityState::Active), &kmc.key()).unwrap();
        let register = Register::new(kmc.key(), own, GRACE);
        (kmc, register)
    }

    #[test]
    fn a_key_lapses_only_when_a_later_version_has_been_known_for_the_grace() {
        let ((kmc, mut register), start) = (at_version_5(), Instant::now());
        let in_force = |register: &Register| [1, 2, 3].map(|key| register.is_in_force(&Octets([key; 32])));
        for (key, version) in [(1, 5), (2, 5), (3, 4)] {
            register.enter(start, &voucher(&kmc, &[key], version, IdentityState::Active)).unwrap();
        }
        let later = start + 100 * GRACE;
        register.tick(later);
        assert_eq!(in_force(&register), [true, true, false]);

        register.enter(later, &voucher(&kmc, &[1], 6, IdentityState::Active)).unwrap();
        register.tick(later + GRACE / 2);
        assert_eq!(in_force(&register), [true, true, false]);
        register.tick(later + GRACE);
        register.enter(later + GRACE, &voucher(&kmc, &[2], 5, IdentityState::Active)).unwrap();
        assert_eq!(in_force(&register), [true, false, false]);
    }

    #[test]
    fn the_grace_of_a_version_begins_while_an_earlier_one_is_pending() {
        let ((kmc, mut register), start) = (at_version_5(), Instant::now());
        for (key, version, now) in [(1, 6, start), (2, 7, start + GRACE / 4)] {
            register.enter(now, &voucher(&kmc, &[key], version, IdentityState::Active)).unwrap();
            register.tick(now);
        }
        let mut in_force_at = |now| {
            register.tick(now);
            [1, 2].map(|key| register.is_in_force(&Octets([key; 32])))
        };
        assert_eq!(in_force_at(start + GRACE), [true, true]);
        assert_eq!(in_force_at(start + GRACE + GRACE / 4), [false, true]);
    }

    #[test]
    fn only_the_centers_word_that_one_key_is_active_counts() {
        let ((kmc, mut register), other) = (at_version_5(), Identity::generate("other", Anchor::default()));
        for signed in [
            voucher(&other, &[1], 5, IdentityState::Active),
            voucher(&kmc, &[1], 5, IdentityState::Revoked),
            voucher(&kmc, &[1, 2], 5, IdentityState::Active),
            voucher(&kmc, &[], 5, IdentityState::Active),
            Signed::default(),
        ] {
            assert!(register.enter(Instant::now(), &signed).is_err());
            assert!(!register.is_in_force(&Octets([1; 32])));
        }
    }
}
