//! Who may do what, on a broker that has a KMC.
//!
//! The [`Guard`] holds the policy in force, which `kmc` fetches and the catalog spreads. Each client has a
//! [`Principal`], whose [`Standing`] is asked at the door: by `publishing`, `reading` and `requests`. When a standing
//! changes, the directory's `review` ends whatever rested on the old one.

mod duties;
mod kmc;
mod lease;
mod principal;
mod publishing;
mod reading;
mod requests;
mod security;

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use tidings_trust::{Policy, Statement};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Code, PublicKey, Refusal, Signature, Signed, Timestamp};
use tokio::sync::watch;

pub(crate) use self::kmc::{follow_kmc, no_kmc};
use self::lease::Lease;
pub(crate) use self::lease::keep_watch;
pub(crate) use self::principal::{Principal, Standing, Tally};
pub(crate) use self::publishing::{Protection, Screen};
pub(crate) use self::reading::owner_of;
pub(crate) use self::requests::answer;
pub use self::security::{Credential, KeyCenter, Security};
use crate::state::KeyFence;
use crate::workers::blocking;

pub(crate) struct Guard {
    pub(crate) security: Security,
    policy: watch::Sender<Arc<Policy>>,
    /// The same as the KMC signed it.
    signed: Mutex<Arc<Signed>>,
    roll: Mutex<Roll>,
    lease: Lease,
    /// Held while a policy is taken up and acted on, so that whoever waits for one knows that it is in force.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// The petitions that this broker is passing to its KMC.
    passing: Mutex<HashSet<Signature>>,
}

#[derive(Default)]
struct Roll {
    /// Of identities and invitations.
    names: HashMap<PublicKey, String>,
    /// Of those that have connected, so that no quota begins anew with a connection.
    principals: HashMap<PublicKey, Arc<Principal>>,
    /// By topic.
    epochs: HashMap<String, Epoch>,
    /// When the next grant, token or invitation lapses.
    next_lapse: Option<Timestamp>,
}

/// A sealed topic's present key epoch, as this broker has met it.
#[derive(Clone, Copy)]
struct Epoch {
    fence: KeyFence,
    /// The version of the policy with which it came.
    since: u64,
    is_fenced: bool,
}

pub(crate) fn denied(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Denied, cause)
}

impl Guard {
    /// It admits nobody until it has taken up a policy.
    pub(crate) fn new(security: Security) -> Self {
        let (policy, signed, roll, turn, passing) = Default::default();
        Self { lease: Lease::new(security.lease), security, policy, signed, roll, turn, passing }
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    pub(crate) fn policies(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    pub(crate) fn version(&self) -> u64 {
        self.policy.borrow().version
    }

    /// Of a topic that is signed or sealed.
    pub(crate) fn charter(&self, topic: &str) -> Option<Charter> {
        self.policy.borrow().charters.get(topic).filter(|charter| charter.mode != Mode::Open).cloned()
    }

    pub(crate) async fn verify(&self, signed: Arc<Signed>) -> Result<Policy, Refusal> {
        let kmc = self.security.identity.anchor().kmc;
        blocking(move || Policy::verify(&signed, &kmc)).await
    }

    /// Puts a policy in force unless it has that one or a later, and says whether it did.
    pub(crate) fn take_up(&self, policy: Policy, signed: Arc<Signed>) -> bool {
        let roll = &mut *self.roll.lock();
        if policy.version <= self.version() {
            return false;
        }
        let enrolled = policy.identities.iter().map(|(name, it)| (it.public.key, name.clone()));
        roll.names = policy.invitations.iter().map(|(name, it)| (it.key, name.clone())).chain(enrolled).collect();
        let sealed = policy.charters.iter().filter(|(_, charter)| charter.mode == Mode::Sealed);
        let epoch = |(topic, charter): (&String, &Charter)| {
            let fence = KeyFence { charter: charter.id, epoch: charter.epoch };
            let known = roll.epochs.get(topic).filter(|known| known.fence == fence).copied();
            (topic.clone(), known.unwrap_or(Epoch { fence, since: policy.version, is_fenced: fence.epoch <= 1 }))
        };
        roll.epochs = sealed.map(epoch).collect();
        *self.signed.lock() = signed;
        self.policy.send_replace(Arc::new(policy));
        true
    }

    /// Works out every principal's standing anew, and returns the keys of those whose rights have changed.
    pub(crate) fn reckon(&self) -> HashSet<PublicKey> {
        let (roll, now) = (&mut *self.roll.lock(), Timestamp::now());
        let policy = self.policy();
        let ends = policy.grants.iter().map(|grant| grant.until).chain(policy.tokens.values().map(|token| token.until));
        let ends = ends.flatten().chain(policy.invitations.values().map(|invitation| invitation.until));
        roll.next_lapse = ends.filter(|&end| end > now).min();
        let mut changed = HashSet::new();
        roll.principals.retain(|key, principal| {
            changed.extend(principal.reckon(self, &policy, now).then_some(*key));
            roll.names.contains_key(key)
        });
        changed
    }

    pub(crate) fn has_lapse_come(&self) -> bool {
        self.roll.lock().next_lapse.is_some_and(|lapse| lapse <= Timestamp::now())
    }

    /// Who shows that credential, if it is in force.
    pub(crate) fn admit(&self, credential: Option<&Credential>) -> Result<Arc<Principal>, Refusal> {
        let (roll, now) = (&mut *self.roll.lock(), Timestamp::now());
        let policy = self.policy();
        let key = match credential {
            None => return Err(denied("this broker admits only known identities; give yours with --identity")),
            Some(Credential::Key(key)) => *key,
            Some(Credential::Declared(owner)) => {
                let cause = "it was declared by no identity that the KMC knows; delete it, and create it again";
                owner.as_ref().and_then(|name| policy.identities.get(name)).ok_or_else(|| denied(cause))?.public.key
            }
            Some(Credential::Token { digest, login }) => {
                let token = policy.tokens.get(digest).filter(|token| token.until.is_none_or(|until| now < until));
                let name =
                    token.map(|it| &it.identity).filter(|name| login.as_ref().is_none_or(|login| login == *name));
                let enrolment = name.and_then(|name| policy.identities.get(name));
                let cause = "the token is unknown, revoked, expired or another's; get one with `tidings token new`";
                enrolment.ok_or_else(|| denied(cause))?.public.key
            }
        };
        let unknown = || denied("this identity is not enrolled here, or this invitation is no longer open");
        let name = roll.names.get(&key).ok_or_else(unknown)?;
        match policy.identities.get(name).filter(|enrolment| enrolment.public.key == key) {
            Some(enrolment) if enrolment.revoked.is_some() => {
                return Err(denied(format_args!("the identity `{name}` has been revoked")));
            }
            None if policy.invitations.get(name).is_none_or(|invitation| invitation.until <= now) => {
                return Err(denied("this invitation has expired; ask for another"));
            }
            _ => {}
        }
        let principal =
            roll.principals.entry(key).or_insert_with(|| Arc::new(Principal::new(name, key, self, &policy, now)));
        // Somebody must be able to recover the cloud.
        match principal.standing().rights.is_top_admin() {
            true => Ok(principal.clone()),
            false => self.lease.check().map(|()| principal.clone()),
        }
    }

    /// What an identity may do, whether or not it is connected here.
    pub(crate) fn standing_of(&self, name: &str) -> Standing {
        let policy = self.policy();
        let key = policy.identities.get(name).map(|enrolment| enrolment.public.key).unwrap_or_default();
        Standing::new(name, key, &policy, Timestamp::now(), self.security.quota)
    }
}
