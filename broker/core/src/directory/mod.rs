//! Everything that a broker has at the moment: its topics, durables, clients and subscriptions.

mod archives;
mod consumers;
mod definition;
mod describe;
mod durables;
mod duties;
mod follow;
mod leading;
mod lifetime;
mod requests;
mod review;
mod topics;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hashbrown::HashMap;
use parking_lot::RwLock;
use tidings_filter::Filter;
use tidings_store::DataFolder;
use tidings_wire::admin::State;
use tidings_wire::{Code, INBOX, LogName, Notice, Pattern, Refusal};
use tokio::sync::Notify;

pub(crate) use self::consumers::{Applicant, is_stand_in};
pub(crate) use self::durables::{check_durable_name, no_durable};
use self::requests::Hearsay;
pub(crate) use self::requests::MOST_RESPONDERS;
pub(crate) use self::topics::{no_topic, taken};
use self::upkeep::Upkeep;
use crate::Caller;
use crate::access::{Standing, Tally};
use crate::admin::{no_client, no_subscription};
use crate::cast::Casts;
use crate::catalog::TopicDefinition;
use crate::client::Client;
use crate::cloud::Cloud;
use crate::durable::Durable;
use crate::duty::Office;
use crate::resources::Resources;
use crate::subscription::{Subscription, Terms};
use crate::topic::{Topic, stopping};
use crate::traffic::Meters;
use crate::transaction::Transactions;
use crate::workers::joined;

/// How long a change is begun again while other brokers' keep coming first.
const LONGEST_CONTEST: Duration = Duration::from_secs(20);

pub(crate) struct Directory {
    pub(crate) resources: Arc<Resources>,
    pub(crate) transactions: Transactions,
    pub(crate) casts: Arc<Casts>,
    pub(crate) duties: Office,
    pub(crate) meters: Meters,
    pub(crate) this: Weak<Self>,
    cloud: String,
    /// Held while topics and durables are made, changed or deleted. Empty once the broker has stopped.
    keeper: tokio::sync::Mutex<Option<Keeper>>,
    /// One lock, so that a new topic and a new subscription always find each other, and only once.
    registry: RwLock<Registry>,
    /// Signals that a consumer has left its durable.
    departures: Notify,
    /// Signals that the broker is stopping.
    closing: Notify,
    upkeep: Upkeep,
    hearsay: Hearsay,
}

/// What topics are made from.
pub(crate) struct Keeper {
    pub(crate) folder: Arc<DataFolder>,
    pub(crate) cloud: Arc<dyn Cloud>,
}

#[derive(Default)]
struct Registry {
    topics: BTreeMap<String, (Arc<Topic>, TopicDefinition)>,
    by_log: HashMap<LogName, Arc<Topic>>,
    durables: BTreeMap<String, Arc<Durable>>,
    /// Ids of the durables whose pattern covers every topic.
    durables_covering_all: BTreeSet<u64>,
    /// Their owners, by the inboxes' names.
    inboxes: HashMap<String, Arc<Subscription>>,
    /// Every topic up to this id is in `topics`, unless it was deleted.
    revision: u64,
    clients: BTreeMap<u64, Arc<Client>>,
    subscriptions: BTreeMap<u64, Arc<Subscription>>,
    /// Ids of subscriptions by the topic that their pattern names, whether or not it exists.
    naming: HashMap<String, BTreeSet<u64>>,
    /// Ids of those whose pattern covers every topic.
    covering_all: BTreeSet<u64>,
    last_client: u64,
    last_subscription: u64,
    is_stopping: bool,
}

impl Registry {
    fn covering<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let ids = self.naming.get(topic).into_iter().flatten().chain(&self.covering_all);
        ids.filter_map(|id| self.subscriptions.get(id)).filter(move |subscription| subscription.filter.reaches(topic))
    }

    /// By id.
    fn covered(&self, pattern: &Pattern) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = match pattern.topic() {
            Some(name) => self.topics.get(name).map(|(topic, _)| topic.clone()).into_iter().collect(),
            None => self.by_log.values().cloned().collect(),
        };
        topics.sort_unstable_by_key(|topic| topic.log);
        topics
    }

    /// The same, without those that the filter's scope leaves out.
    fn reached(&self, filter: &Filter) -> Vec<Arc<Topic>> {
        let mut topics = self.covered(filter.pattern());
        topics.retain(|topic| filter.reaches(&topic.name));
        topics
    }

    /// Registers a subscription, and returns the topics that it covers now. Later ones will find it. One
    /// that stands in for another broker's is here for one topic alone.
    fn subscribe(
        &mut self,
        terms: Terms,
        stands_in: Option<&Arc<Topic>>,
        limit: usize,
    ) -> Result<(Arc<Subscription>, Vec<Arc<Topic>>), Refusal> {
        let (name, topics) = match stands_in {
            Some(topic) => (Some(topic.name.as_str()), vec![topic.clone()]),
            None => (terms.filter.pattern().topic(), self.reached(&terms.filter)),
        };
        self.check_subscriptions(name.is_some().into(), name.is_none().into(), 0, limit)?;
        terms.client.principal.iter().try_for_each(|principal| principal.count(Tally::Subscriptions))?;
        self.last_subscription += 1;
        let id = self.last_subscription;
        if stands_in.is_none() {
            name.map_or(&mut self.covering_all, |name| self.naming.entry_ref(name).or_default()).insert(id);
        }
        terms.client.subscriptions.fetch_add(1, Relaxed);
        let subscription = Arc::new(Subscription::new(id, self.revision, topics.len(), terms));
        self.subscriptions.insert(id, subscription.clone());
        // Its earlier owner is the same client, on a connection that is not yet known to be dead.
        if let Some(inbox) = inbox_of(subscription.filter.pattern().as_str())
            && let Some(earlier) = self.inboxes.insert(inbox.to_owned(), subscription.clone())
        {
            earlier
                .notify(Notice::Refused(Refusal::new(Code::Conflict, "a later subscription has taken over the inbox")));
        }
        Ok((subscription, topics))
    }

    /// Says whether the subscription was still registered.
    fn deregister(&mut self, subscription: &Subscription) -> bool {
        if self.subscriptions.remove(&subscription.id).is_none() {
            return false;
        }
        let pattern = subscription.filter.pattern();
        subscription.client.subscriptions.fetch_sub(1, Relaxed);
        subscription.client.principal.iter().for_each(|principal| principal.uncount(Tally::Subscriptions));
        self.covering_all.remove(&subscription.id);
        if let Some(name) = pattern.topic()
            && let Some(ids) = self.naming.get_mut(name)
            && ids.remove(&subscription.id)
            && ids.is_empty()
        {
            self.naming.remove(name);
        }
        if let Some(inbox) = inbox_of(pattern.as_str())
            && self.inboxes.get(inbox).is_some_and(|owner| owner.id == subscription.id)
        {
            self.inboxes.remove(inbox);
        }
        true
    }

    /// A subscription or a durable to every topic takes memory in each, and is counted so.
    fn check_subscriptions(
        &self,
        naming: usize,
        covering_all: usize,
        topics: usize,
        limit: usize,
    ) -> Result<(), Refusal> {
        let naming = naming + self.subscriptions.len() - self.covering_all.len();
        let covering_all = covering_all + self.covering_all.len() + self.durables_covering_all.len();
        if naming + covering_all * (topics + self.topics.len()).max(1) > limit {
            let what = "the number of subscriptions (one that begins with a wildcard counts once for each topic, and so does such a durable)";
            return Err(Refusal::limit(what, limit, "limits.subscriptions"));
        }
        Ok(())
    }
}

impl Directory {
    pub(crate) fn new(resources: Arc<Resources>, keeper: Keeper) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            resources,
            transactions: Transactions::default(),
            casts: Arc::default(),
            duties: Office::default(),
            meters: Meters::default(),
            this: this.clone(),
            cloud: keeper.cloud.current().cloud.clone(),
            keeper: tokio::sync::Mutex::new(Some(keeper)),
            registry: RwLock::default(),
            departures: Notify::new(),
            closing: Notify::new(),
            upkeep: Upkeep::new(),
            hearsay: Hearsay::default(),
        })
    }

    /// Every topic that exists has an id up to this, and every later one will have a higher.
    pub(crate) fn revision(&self) -> u64 {
        self.registry.read().revision
    }

    pub(crate) fn cloud(&self) -> &str {
        &self.cloud
    }

    pub(crate) fn add_client(&self, caller: Caller) -> Result<Arc<Client>, Refusal> {
        let meter = self.meters.of(caller.protocol);
        let mut client = Client::new(0, caller);
        client.outbox.meter = Some(meter.clone());
        let client = self.register(client).inspect_err(|_| _ = meter.turned_away.fetch_add(1, Relaxed))?;
        meter.accepted.fetch_add(1, Relaxed);
        meter.connections.fetch_add(1, Relaxed);
        Ok(client)
    }

    fn register(&self, mut client: Client) -> Result<Arc<Client>, Refusal> {
        client.principal = self.resources.guard.as_ref().map(|guard| guard.admit(client.credential())).transpose()?;
        let mut registry = self.registry.write();
        let limit = self.resources.limits.connections;
        if registry.is_stopping {
            return Err(stopping());
        } else if registry.clients.len() >= limit {
            return Err(Refusal::limit("the number of connections", limit, "limits.connections"));
        }
        client.principal.iter().try_for_each(|principal| principal.count(Tally::Connections))?;
        registry.last_client += 1;
        client.id = registry.last_client;
        let client = Arc::new(client);
        registry.clients.insert(client.id, client.clone());
        Ok(client)
    }

    /// A client of the broker's own, which is no connection and is not listed.
    pub(crate) fn own_client(&self, caller: Caller) -> Arc<Client> {
        let mut registry = self.registry.write();
        registry.last_client += 1;
        Arc::new(Client::new(registry.last_client, caller))
    }

    pub(crate) fn connections(&self) -> usize {
        self.registry.read().clients.len()
    }

    /// For a subscription that is not registered.
    pub(crate) fn next_subscription_id(&self) -> u64 {
        let mut registry = self.registry.write();
        registry.last_subscription += 1;
        registry.last_subscription
    }

    pub(crate) fn remove_client(&self, id: u64) {
        let client = self.registry.write().clients.remove(&id);
        client.iter().flat_map(|it| &it.outbox.meter).for_each(|meter| _ = meter.connections.fetch_sub(1, Relaxed));
        client.iter().flat_map(|it| &it.principal).for_each(|principal| principal.uncount(Tally::Connections));
    }

    pub(crate) fn client(&self, id: u64) -> Result<Arc<Client>, Refusal> {
        self.registry.read().clients.get(&id).cloned().ok_or_else(|| no_client(id))
    }

    pub(crate) fn clients(&self, after: u64, most: usize, viewer: Option<&Standing>) -> Vec<Arc<Client>> {
        page(&self.registry.read().clients, after, most, |it| viewer.is_none_or(|viewer| it.is_visible_to(viewer)))
    }

    pub(crate) fn subscribe(&self, terms: Terms) -> Result<(Arc<Subscription>, Vec<Arc<Topic>>), Refusal> {
        self.registry.write().subscribe(terms, None, self.resources.limits.subscriptions)
    }

    pub(crate) async fn unsubscribe(&self, subscription: &Subscription) {
        self.withdraw(subscription);
        self.registry.write().deregister(subscription);
        // Lanes other than the live one notice for themselves, but a reader may be on its way into that one.
        for place in subscription.close().into_iter().filter(|place| place.state != State::Ended) {
            place.topic.detach(subscription.id).await;
        }
        tokio::task::consume_budget().await;
    }

    pub(crate) fn subscription(&self, id: u64) -> Result<Arc<Subscription>, Refusal> {
        self.registry.read().subscriptions.get(&id).cloned().ok_or_else(|| no_subscription(id))
    }

    pub(crate) fn subscriptions(&self, after: u64, most: usize, viewer: Option<&Standing>) -> Vec<Arc<Subscription>> {
        let is_visible = |it: &Arc<Subscription>| viewer.is_none_or(|viewer| it.client.is_visible_to(viewer));
        page(&self.registry.read().subscriptions, after, most, is_visible)
    }

    /// Makes one change at a time, in a task of its own so that it is completed even if its client leaves. It is begun
    /// again if another broker's change comes first.
    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        change: impl for<'a> FnOnce(&'a Self, &'a Keeper, &'a str) -> BoxFuture<'a, Result<T, Refusal>>
        + Clone
        + Send
        + 'static,
    ) -> Result<T, Refusal> {
        let (directory, name) = (self.clone(), name.to_owned());
        let task = tokio::spawn(async move {
            directory.refresh().await?;
            let keeper = directory.keeper.lock().await;
            let (keeper, give_up) = (keeper.as_ref().ok_or_else(stopping)?, Instant::now() + LONGEST_CONTEST);
            loop {
                directory.follow(keeper).await;
                match change.clone()(&directory, keeper, &name).await {
                    Err(refusal) if refusal.code == Code::NotLeader && Instant::now() < give_up => {}
                    outcome => return outcome,
                }
            }
        });
        joined(task.await).await
    }
}

/// The `NAME` of `$inbox/NAME/…`.
fn inbox_of(path: &str) -> Option<&str> {
    path.strip_prefix(INBOX)?.split('/').nth(1)
}

fn page<T: Clone>(items: &BTreeMap<u64, T>, after: u64, most: usize, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
    items
        .range((Excluded(after), Unbounded))
        .map(|(_, item)| item)
        .filter(|item| is_wanted(item))
        .take(most)
        .cloned()
        .collect()
}
