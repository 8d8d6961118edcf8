//! The broker's own wallet, made from its pass and the cards in the policy in force.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_trust::{Claim, Obstacle, Opened, Opener, Policy, Wallet};
use tidings_wire::admin::Signer;
use tidings_wire::{Record, Refusal, topic_of};
use tokio::time::timeout;

use crate::access::{denied, no_kmc};
use crate::directory::Directory;
use crate::resources::Resources;

/// How long a later policy is waited for before another attempt is made without it.
const POLICY_PAUSE: Duration = Duration::from_millis(250);

/// The keys of the last policy under which any were needed.
#[derive(Default)]
pub(crate) struct KeyCache(Mutex<Option<Box<Keys>>>);

#[derive(Clone)]
pub(super) struct Keys {
    pub(super) policy: Arc<Policy>,
    pub(super) wallet: Wallet,
}

impl Keys {
    /// Not for an async thread, since it may verify the pass.
    pub(super) fn current(resources: &Resources) -> Result<Self, Refusal> {
        let (guard, mut cached) = (resources.guard.as_ref().ok_or_else(no_kmc)?, resources.keys.0.lock());
        let policy = guard.policy();
        let keys = match cached.take().filter(|keys| keys.policy.version == policy.version) {
            Some(keys) => keys,
            None => Box::new(Self { wallet: Wallet::of_broker(guard.security.identity.clone(), &policy)?, policy }),
        };
        Ok(Self::clone(cached.insert(keys)))
    }

    /// As [`Opener::open`], with the signer's card taken from the policy if it is not in the wallet yet.
    pub(super) fn open<'a>(
        &mut self,
        resources: &Resources,
        opener: &mut Opener,
        record: &Record<'a>,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        if let Some(Claim { charter, signer: key, .. }) = Claim::unverified(&record.enclosed().unwrap_or(*record))
            && !self.wallet.has_card(&Signer { charter, key })
            && let Some(card) = self.policy.cards.get(&charter).and_then(|cards| cards.get(&key))
        {
            self.wallet = self.wallet.with_cards([card])?;
            if let Some(cached) = resources.keys.0.lock().as_mut().filter(|it| Arc::ptr_eq(&it.policy, &self.policy)) {
                cached.wallet = self.wallet.clone();
            }
        }
        opener.open(&self.wallet, record, out)
    }

    pub(super) fn lacks_key(&self, path: &str) -> Refusal {
        no_key(&self.wallet.pass().name, topic_of(path))
    }
}

pub(super) fn no_key(broker: &str, topic: &str) -> Refusal {
    denied(format_args!(
        "the topic `{topic}` is sealed, and this broker lacks the key with which to serve it through a gateway; use a \
         native client, or have an admin let the broker read it: `tidings grant {broker} '{topic}/**' --subscribe`"
    ))
}

/// Waits a little for a later policy than that version, of which a topic's leader has shown that it knows.
pub(crate) async fn await_policy_after(directory: &Directory, version: u64) {
    if let Some(guard) = &directory.resources.guard {
        let _ = timeout(POLICY_PAUSE, guard.policies().wait_for(|policy| policy.version > version)).await;
    }
}
