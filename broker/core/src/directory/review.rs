//! Puts a policy in force: in the catalog, and for the clients, subscriptions and durables that there are.

use std::sync::Arc;

use tidings_trust::Policy;

use tidings_wire::{Code, Notice, Refusal, Signed};

use super::{Directory, Keeper};
use crate::Handle;
use crate::access::{Standing, owner_of};
use crate::catalog::{Change, DurableDefinition, PolicyCopy};
use crate::client::Client;
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::workers::{blocking, joined};

impl Directory {
    /// Takes up the later of the catalog's policy and the one that the broker was started with.
    pub(super) async fn start_guard(&self, keeper: &Keeper) -> Result<(), Refusal> {
        let kept = keeper.cloud.current().policy.clone().map(|copy| copy.signed);
        let Some(guard) = &self.resources.guard else {
            let cause = "the data folder is that of a broker with a KMC, and this broker has no identity";
            return kept.map_or(Ok(()), |_| Err(storage_failure(cause)));
        };
        for signed in kept.into_iter().chain([Arc::new(guard.security.policy.clone())]) {
            let foreign = |cause| storage_failure(format_args!("the policy is not that of this broker's KMC: {cause}"));
            self.take_up(guard.verify(signed.clone()).await.map_err(foreign)?, signed).await;
        }
        Ok(())
    }

    pub(super) async fn follow_policy(&self, keeper: &Keeper) {
        let (Some(guard), Some(copy)) = (&self.resources.guard, keeper.cloud.current().policy.clone()) else { return };
        if copy.version > guard.version() {
            match guard.verify(copy.signed.clone()).await {
                Ok(policy) => self.take_up(policy, copy.signed).await,
                Err(refusal) => tracing::error!(%refusal, "the catalog's policy is ignored"),
            }
        }
    }

    /// Unless the catalog has that version, or a later.
    pub(crate) async fn install_policy(self: &Arc<Self>, version: u64, signed: Arc<Signed>) -> Result<(), Refusal> {
        let is_news = move |copy: &Option<PolicyCopy>| copy.as_ref().is_none_or(|copy| copy.version < version);
        if !is_news(&self.resources.peers.cloud()?.current().policy) {
            return Ok(());
        }
        self.change("", move |directory, keeper, _| {
            Box::pin(async move {
                match is_news(&keeper.cloud.current().policy.clone()) {
                    true => directory.commit(keeper, Change::SetPolicy(PolicyCopy { version, signed })).await,
                    false => Ok(()),
                }
            })
        })
        .await
    }

    /// In a task of its own, since a review that was cut short would not be made again.
    pub(crate) async fn take_up(&self, policy: Policy, signed: Arc<Signed>) {
        let Some(directory) = self.this.upgrade() else { return };
        let task = tokio::spawn(async move {
            let Some(guard) = &directory.resources.guard else { return };
            let (_turn, version) = (guard.turn.lock().await, policy.version);
            if guard.take_up(policy, signed) {
                directory.review().await;
                tracing::debug!(version, "a policy is in force");
            }
        });
        joined(task.await).await;
    }

    /// Closes the connections that would not be admitted now, and ends the subscriptions whose scopes have changed, and
    /// the casts whose keys are in the wrong hands.
    pub(crate) async fn review(&self) {
        let Some(directory) = self.this.upgrade() else { return };
        let outdated = blocking(move || {
            let changed = directory.resources.guard.as_ref().map(|guard| guard.reckon()).unwrap_or_default();
            directory.casts.review();
            directory.clients(0, usize::MAX, None).iter().for_each(|client| directory.review_client(client));
            let mut affected =
                if changed.is_empty() { Vec::new() } else { directory.subscriptions(0, usize::MAX, None) };
            affected.retain(|it| it.client.principal.as_ref().is_some_and(|owner| changed.contains(&owner.key)));
            affected
                .into_iter()
                .filter_map(|it| Some((outdated(&it)?, it)))
                .inspect(|(_, it)| it.cut_off())
                .collect::<Vec<_>>()
        });
        for (refusal, subscription) in outdated.await {
            self.end(&subscription, refusal).await;
        }
    }

    pub(crate) fn review_client(&self, client: &Arc<Client>) {
        if let Some(Err(refusal)) = self.resources.guard.as_ref().map(|guard| guard.admit(client.credential())) {
            Handle(client.clone()).close(Some(refusal));
        }
    }

    /// For one that was being made while the policy may have changed. Says whether it stands.
    pub(crate) async fn review_subscription(&self, subscription: &Subscription) -> bool {
        let Some(refusal) = outdated(subscription) else { return true };
        subscription.cut_off();
        self.end(subscription, refusal).await;
        false
    }

    /// What a subscription is ended with that would be made again with another scope.
    pub(crate) fn grants_changed() -> Refusal {
        Refusal::new(Code::Unavailable, "the subscriber's grants have changed; subscribe again")
    }

    async fn end(&self, subscription: &Subscription, refusal: Refusal) {
        if subscription.consumer().is_some() {
            self.send_away(subscription, &refusal);
        } else if !subscription.is_closed() {
            self.unsubscribe(subscription).await;
            subscription.notify(Notice::Refused(refusal));
        }
    }

    /// Gives durables their owners' present scopes, and deletes those of revoked identities. One whose owner has no
    /// grant left keeps its backlog, for the day that the grant is renewed.
    pub(crate) async fn review_durables(self: &Arc<Self>) -> Result<(), Refusal> {
        let (guard, mut standing, mut outcome) = (self.guard()?, None::<Standing>, Ok(()));
        // Each owner's are together.
        for durable in self.durables("@", usize::MAX) {
            let Some((owner, _)) = owner_of(&durable.name) else { continue };
            let known = standing.take().filter(|it| it.name == owner);
            let standing = standing.insert(known.unwrap_or_else(|| guard.standing_of(owner)));
            let is_revoked = guard.policy().identities.get(owner).is_some_and(|it| it.revoked.is_some());
            let changed = match standing.scope(durable.filter.pattern()) {
                _ if is_revoked => self.delete_durable(&durable.name).await,
                Ok(scope) if scope != durable.definition.filters.scope => self.rescope(&durable, standing).await,
                _ => Ok(()),
            };
            outcome = outcome.and(changed.or_else(|it| if it.code == Code::NotFound { Ok(()) } else { Err(it) }));
        }
        outcome
    }

    async fn rescope(self: &Arc<Self>, durable: &Durable, owner: &Standing) -> Result<(), Refusal> {
        let is_added = |topic: &Topic| !durable.covers(&topic.name) && owner.reaches(&topic.name);
        self.learn_ends(&durable.definition.pattern, is_added).await?;
        let owner = owner.name.clone();
        self.change(&durable.name, |directory, keeper, name| {
            Box::pin(async move {
                let earlier = directory.durable(name)?;
                let mut definition = DurableDefinition::clone(&earlier.definition);
                match directory.guard()?.standing_of(&owner).scope(earlier.filter.pattern()) {
                    Ok(scope) if scope != definition.filters.scope => definition.filters.scope = scope,
                    _ => return Ok(()),
                }
                directory.redefine(keeper, &earlier, definition).await
            })
        })
        .await
    }
}

/// Why a subscription must end, if it is not what its client would get now.
fn outdated(subscription: &Subscription) -> Option<Refusal> {
    let (standing, pattern) = (subscription.client.principal.as_ref()?.standing(), subscription.filter.pattern());
    let scope = match subscription.consumer() {
        Some(consumer) => standing.consuming(&consumer.name, pattern),
        None => standing.scope(pattern),
    };
    match scope {
        Ok(scope) if scope == subscription.filter.filters().scope => None,
        Ok(_) => Some(Directory::grants_changed()),
        Err(refusal) => Some(refusal),
    }
}
