//! Consumers coming to durables, and leaving them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidings_filter::Filter;
use tidings_wire::admin::{DurableOptions, Key};
use tidings_wire::{Code, Filters, LogName, Notice, Refusal, Selection};

use super::{Directory, Registry, stopping};
use crate::catalog::{Change, DurableDefinition};
use crate::client::Client;
use crate::durable::{Consumer, Durable};
use crate::remote::Annex;
use crate::subscription::{Role, Subscription, Terms};
use crate::topic::Topic;

/// How long a durable's next consumer waits for the one before, whose connection may have only just broken.
const HANDOVER: Duration = Duration::from_secs(1);

type Wish = tidings_wire::Consumer;

/// Who wants to consume.
pub(crate) struct Applicant {
    pub(crate) client: Arc<Client>,
    pub(crate) key: u64,
    pub(crate) credit: Option<u32>,
    pub(crate) only: Option<Arc<Filter>>,
    /// The one topic that it is here for, if it stands in for another broker's consumer.
    pub(crate) topic: Option<Arc<Topic>>,
}

fn has_filter(durable: &Durable, selection: &Selection) -> bool {
    durable.definition.asks_for(&selection.pattern, &selection.filters)
}

/// A consumer's filters, with the routing tokens that the durable has for the same conditions. Its consumers know
/// different keys, and must not undo each other.
fn with_known_tokens(filters: &Filters, known: &Filters) -> Filters {
    let mut filters = filters.clone();
    let Some((blind, known)) = filters.blind.as_mut().zip(known.blind.as_ref()) else { return filters };
    let union = |these: &[u64], those: &[u64]| Vec::from_iter(BTreeSet::from_iter(these.iter().chain(those).copied()));
    if blind.keys.iter().all(|key| known.keys.contains(key)) {
        blind.clone_from(known);
    } else if let (keys, tokens) = (union(&blind.keys, &known.keys), union(&blind.tokens, &known.tokens))
        && keys.len() <= Filter::MAX_BLIND_KEYS
        && tokens.len() <= Filter::MAX_BLIND_TOKENS
    {
        (blind.keys, blind.tokens) = (keys, tokens);
    }
    filters
}

/// The consumer that keeps another from a durable that is not a group.
fn rival(durable: &Durable, wish: &Wish) -> Option<Arc<Subscription>> {
    let attendance = durable.life.attendance.lock();
    attendance.consumers.iter().find(|other| !durable.settings().group && !is_same(other, wish)).cloned()
}

fn is_same(subscription: &Subscription, wish: &Wish) -> bool {
    wish.instance != 0 && subscription.consumer().is_some_and(|consumer| consumer.instance == wish.instance)
}

fn check_fit(durable: &Durable, wish: &Wish, selection: &Selection) -> Result<(), Refusal> {
    let (name, DurableDefinition { pattern, filters, settings, .. }) = (&durable.name, &*durable.definition);
    let cause = if let Some(rival) = rival(durable, wish) {
        let (subscription, client) = (rival.id, rival.client.id);
        format!(
            "the durable `{name}` is in use by subscription {subscription} of client {client}; consumers that share \
             one are a --group, and if that client has died unnoticed, `tidings client kick {client}` frees it"
        )
    } else if settings.group != wish.group {
        format!(
            "the durable `{name}` is {}",
            if settings.group { "a group; join it with --group" } else { "not a group" }
        )
    } else if !has_filter(durable, selection) {
        let filters = if filters.is_empty() { "no filter".to_owned() } else { format!("the filters `{filters}`") };
        format!(
            "the durable `{name}` has the pattern `{pattern}` and {filters}; give the same, or --change-filter to replace them"
        )
    } else if !wish.only.is_empty() && settings.key != Key::None {
        return Err(Refusal::bad_request(format_args!(
            "the group `{name}` has a key, so its members cannot pick and choose"
        )));
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::Conflict, cause))
}

pub(crate) fn is_stand_in(subscription: &Subscription) -> bool {
    subscription.consumer().is_some_and(|consumer| consumer.stands_in_for.is_some() && !consumer.name.starts_with('$'))
}

impl Directory {
    /// With `is_awaited`, the subscription waits for this topic before it is told that it is subscribed.
    pub(super) fn seat(&self, topic: &Arc<Topic>, subscription: &Arc<Subscription>, is_awaited: bool) {
        if subscription.cover(topic, 1, None) && !topic.desk.seat(topic, subscription) {
            Annex::open(self.this.clone(), topic.clone(), subscription.clone(), is_awaited);
        } else if is_awaited {
            subscription.topic_attached();
        }
    }

    /// Those that it covers, or is about to.
    pub(crate) fn topics_of(&self, subscription: &Subscription) -> Vec<Arc<Topic>> {
        let mut topics = self.registry.read().reached(&subscription.filter);
        let only = subscription.consumer().and_then(|consumer| consumer.stands_in_for);
        topics.retain(|topic| only.is_none_or(|log| log == topic.log));
        topics
    }

    /// Waits a little for the durable to be free, and returns it if it is.
    pub(crate) async fn await_vacancy(&self, wish: &Wish) -> Result<Option<Arc<Durable>>, Refusal> {
        let free = async {
            loop {
                let departure = self.departures.notified();
                match self.durable(&wish.name) {
                    Ok(durable) if rival(&durable, wish).is_some() => departure.await,
                    durable => return durable,
                }
            }
        };
        tokio::time::timeout(HANDOVER, free).await.ok().transpose()
    }

    /// Changes the durable, once it is free, as far as the consumer may ask.
    pub(crate) async fn conform(self: &Arc<Self>, wish: &Wish, selection: &Selection) -> Result<(), Refusal> {
        let Some(durable) = self.await_vacancy(wish).await? else { return Ok(()) };
        let (is_refiltered, is_promoted) = (!has_filter(&durable, selection), wish.group && !durable.settings().group);
        let is_allowed = (wish.change_filter || !is_refiltered) && (wish.group || !durable.settings().group);
        let known = &durable.definition.filters;
        let filters =
            if is_refiltered { selection.filters.clone() } else { with_known_tokens(&selection.filters, known) };
        if !(is_allowed && (is_refiltered || is_promoted || filters != *known)) {
            return Ok(());
        }
        if is_refiltered || is_promoted {
            self.check_feeds_nothing(&wish.name)?;
        }
        let options = if is_promoted { DurableOptions::new().group() } else { DurableOptions::new() };
        self.set_durable(&wish.name, Some(selection.pattern.clone()), Some(filters), options).await
    }

    pub(crate) fn attach(
        &self,
        wish: &Wish,
        selection: &Selection,
        applicant: Applicant,
    ) -> Result<Arc<Subscription>, Refusal> {
        let registry = &mut *self.registry.write();
        if registry.is_stopping {
            return Err(stopping());
        }
        let durable = registry.durable(&wish.name)?.clone();
        check_fit(&durable, wish, selection)?;
        let Applicant { client, key, credit, only, topic } = applicant;
        if let Some(topic) =
            topic.as_ref().filter(|topic| topic.desk.tenure().is_none() || !durable.covers(&topic.name))
        {
            return Err(topic.not_leader());
        }
        let log = topic.as_ref().map(|topic| topic.log);
        let mut earlier = durable.life.attendance.lock().consumers.clone();
        // One consumer has a stand-in for each topic.
        let is_beside = |other: &Subscription| {
            other.consumer().and_then(|it| it.stands_in_for).zip(log).is_some_and(|(a, b)| a != b)
        };
        earlier.retain(|other| is_same(other, wish) && !is_beside(other));
        // In a cloud the later one may come from a connection that its client has left, and then the earlier must return.
        let code = if self.resources.peers.exist() { Code::Unavailable } else { Code::Conflict };
        let replaced = Refusal::new(code, "the same consumer has attached again, on another connection");
        earlier.iter().for_each(|earlier| self.evict(registry, earlier, &replaced));

        let consumer = Consumer::new(&durable, wish, only, log);
        if client.first_credit.get().is_some() {
            consumer.hold_at_most(0);
        }
        let role = Role::Consumer(Arc::new(consumer));
        let terms = Terms { client, key, filter: durable.filter.clone(), window: None, credit, role };
        let (subscription, topics) = registry.subscribe(terms, topic.as_ref(), self.resources.limits.subscriptions)?;
        durable.life.attendance.lock().consumers.push(subscription.clone());
        subscription.client.consuming(|consuming| consuming.consumers.insert(key, subscription.clone()));
        for (&topic, name) in durable.definition.deleted.iter().filter(|_| log.is_none()) {
            let log = LogName { topic, shard: 0 };
            // The word is left first, and the deletion may have failed.
            if !registry.by_log.contains_key(&log) {
                subscription.notify(Notice::Deleted { log, topic: Some(name.clone()) });
            }
        }
        topics.iter().for_each(|topic| self.seat(topic, &subscription, true));
        subscription.topic_attached();
        Ok(subscription)
    }

    /// A consumer has been told of the topics that were deleted under the durable, so the next need not be.
    pub(crate) async fn forget_deleted(self: &Arc<Self>, told: Arc<Durable>) {
        let name = &*told.name.clone();
        let forgetting = self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let durable = directory.durable(name)?;
                let mut definition = (*durable.definition).clone();
                definition.deleted.retain(|topic, _| !told.definition.deleted.contains_key(topic));
                directory.commit(keeper, Change::UpdateDurables(vec![(name.to_owned(), definition)])).await
            })
        });
        if let Err(refusal) = forgetting.await {
            tracing::debug!(durable = ?name, %refusal, "its next consumer will be told of deleted topics again");
        }
    }

    /// If the subscription is a consumer, takes back what it holds. That may be done twice.
    pub(crate) fn withdraw(&self, subscription: &Subscription) {
        if subscription.consumer().is_some() {
            self.dismiss(&mut self.registry.write(), subscription, true);
        }
    }

    pub(super) fn evict_all(&self, registry: &mut Registry, durable: &Durable, reason: &Refusal) {
        let consumers = durable.life.attendance.lock().consumers.clone();
        consumers.iter().for_each(|consumer| self.evict(registry, consumer, reason));
    }

    pub(crate) fn send_away(&self, subscription: &Subscription, reason: &Refusal) {
        self.evict(&mut self.registry.write(), subscription, reason);
    }

    pub(super) fn evict(&self, registry: &mut Registry, subscription: &Subscription, reason: &Refusal) {
        if !subscription.is_closed() {
            self.dismiss(registry, subscription, false);
            subscription.notify(Notice::Refused(reason.clone()));
        }
    }

    fn dismiss(&self, registry: &mut Registry, subscription: &Subscription, is_its_doing: bool) {
        let Some(consumer) = subscription.consumer().filter(|_| registry.deregister(subscription)) else { return };
        consumer.is_evicted.store(!is_its_doing, Relaxed);
        subscription
            .close()
            .iter()
            .for_each(|place| place.topic.desk.unseat(consumer.durable, subscription.id, is_its_doing));
        subscription.client.consuming(|consuming| consuming.consumers.remove(&subscription.key));
        consumer.life.attendance.lock().remove(subscription.id);
        consumer.bell.notify_waiters();
        self.departures.notify_waiters();
    }
}
