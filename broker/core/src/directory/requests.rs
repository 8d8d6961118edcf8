//! Who would answer a request, and who gets the reply, on this broker or another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use tidings_filter::Filter;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Filters, Limits, LogName, Record, Records, Refusal};

use super::{Directory, inbox_of};
use crate::event::{Delivery, Event, Pick};
use crate::remote::Call;
use crate::subscription::Subscription;

/// With more subscribers than this in a topic, a request is taken to have one.
pub(crate) const MOST_RESPONDERS: usize = 256;

/// How long other brokers' listeners are taken to be there still.
const BELIEVED_FOR: Duration = Duration::from_secs(1);

/// Topics and inboxes that are remembered. With more, all are asked about anew.
const MOST_REMEMBERED: usize = 4096;

/// What other brokers have said.
#[derive(Default)]
pub(super) struct Hearsay {
    /// By topic.
    listeners: Mutex<HashMap<String, Heard>>,
    inboxes: Mutex<HashMap<String, BrokerId>>,
}

/// When, and filters that have only the listeners' patterns.
type Heard = (Instant, Vec<Arc<Filter>>);

fn remember<T>(memory: &Mutex<HashMap<String, T>>, name: &str, value: T) {
    let mut memory = memory.lock();
    if memory.len() >= MOST_REMEMBERED {
        memory.clear();
    }
    memory.insert(name.to_owned(), value);
}

fn nobody() -> Refusal {
    Refusal::new(Code::NotFound, "nobody has that inbox: whoever asked has gone, or is reconnecting")
}

impl Directory {
    /// Whether there is no such topic, and nobody would read it.
    pub(crate) fn is_unheard_of(&self, topic: &str) -> bool {
        self.topic(topic).is_none() && self.listeners(topic, 1).is_empty()
    }

    /// The filters of at most `most` of the live subscriptions and durables that cover the topic.
    pub(crate) fn listeners(&self, topic: &str, most: usize) -> Vec<Arc<Filter>> {
        let mut filters = self.listeners_here(topic, most);
        if let Some((_, heard)) = self.hearsay.listeners.lock().get(topic) {
            filters.extend(heard.iter().take(most - filters.len()).cloned());
        }
        filters
    }

    fn listeners_here(&self, name: &str, most: usize) -> Vec<Arc<Filter>> {
        let registry = self.registry.read();
        let mut filters = match registry.topics.get(name).filter(|(topic, _)| topic.is_leading()) {
            Some((topic, _)) => topic.desk.filters(most),
            None => {
                let durables = registry.durables.values().filter(|it| it.covers(name) && !it.is_internal());
                durables.take(most).map(|durable| durable.filter.clone()).collect()
            }
        };
        let live = registry.covering(name).filter(|subscription| subscription.is_live());
        filters.extend(live.take(most - filters.len()).map(|subscription| subscription.filter.clone()));
        filters
    }

    pub(crate) fn patterns_in(&self, topic: &str) -> Vec<String> {
        match self.listeners_here(topic, MOST_RESPONDERS + 1) {
            many if many.len() > MOST_RESPONDERS => vec!["**".to_owned()],
            few => few.iter().map(|filter| filter.pattern().to_string()).collect(),
        }
    }

    /// The same from the other brokers that answer.
    pub(crate) async fn patterns_elsewhere(&self, topic: &str) -> Vec<String> {
        let answers = self.resources.peers.call_all::<Vec<String>>(&Call::Listeners(topic.to_owned())).await;
        answers.into_iter().flat_map(|(_, patterns)| patterns).collect()
    }

    /// Asks the other brokers who listens in the topic, unless what they said lately will do for these requests.
    pub(crate) async fn ask_for_listeners(&self, topic: &str, records: &[u8]) {
        let is_fresh = self.hearsay.listeners.lock().get(topic).is_some_and(|(when, _)| when.elapsed() < BELIEVED_FOR);
        let known = self.listeners(topic, MOST_RESPONDERS + 1);
        let is_heard = |request: Record<'_>| {
            known.len() > MOST_RESPONDERS || known.iter().any(|it| it.pattern().matches(request.path()))
        };
        if is_fresh && Records::new(records).filter(|record| record.reply_to().is_some()).all(is_heard) {
            return;
        }
        let patterns: HashSet<_> = self.patterns_elsewhere(topic).await.into_iter().collect();
        let compile =
            |pattern: &String| Filter::compile(pattern.parse().ok()?, &Filters::default(), &Limits::highest()).ok();
        let filters = patterns.iter().take(MOST_RESPONDERS + 1).filter_map(compile).map(Arc::new).collect();
        remember(&self.hearsay.listeners, topic, (Instant::now(), filters));
    }

    /// The subscription that gets what is published to this path of an inbox.
    pub(crate) fn inbox(&self, path: &str) -> Option<Arc<Subscription>> {
        self.registry.read().inboxes.get(inbox_of(path)?).filter(|owner| owner.filter.pattern().matches(path)).cloned()
    }

    pub(crate) fn reply_here(&self, record: &Record<'_>) -> Result<(), Refusal> {
        let owner = self.inbox(record.path()).ok_or_else(nobody)?;
        if !owner.has_credit() || !owner.client.outbox.has_room() {
            return Err(Refusal::new(Code::Limit, "the inbox is full, since its owner is not taking messages"));
        }
        let length = record.as_bytes().len() as u32;
        owner.spend(length);
        owner.client.delivered.fetch_add(1, Relaxed);
        let pick = Pick { key: owner.key, position: owner.count_delivery(), start: 0, length };
        let delivery = Delivery::new(
            LogName::default(),
            HOST_CLOCK.estimate(),
            Bytes::copy_from_slice(record.as_bytes()),
            vec![pick],
        );
        // Replies stand alone. The packets of a tunnel or a file must keep their order, or they are taken for lost.
        let is_unordered = record.parent().is_some();
        owner.client.outbox.push(Event::Delivery(Delivery { is_urgent: true, is_unordered, ..delivery }));
        Ok(())
    }

    pub(crate) async fn reply_elsewhere(&self, record: &Record<'_>) -> Result<(), Refusal> {
        let (peers, inbox) = (&self.resources.peers, inbox_of(record.path()).ok_or_else(nobody)?);
        let send = async |to| match peers.call_with::<()>(to, &Call::Reply, record.as_bytes()).await {
            Err(refusal) if refusal.code == Code::NotLeader => Err(nobody()),
            outcome => outcome.map(drop),
        };
        let last_seen = self.hearsay.inboxes.lock().get(inbox).copied().filter(|&at| peers.way_to(at).is_some());
        if let Some(at) = last_seen {
            match send(at).await {
                Err(refusal) if refusal.code == Code::NotFound => {}
                outcome => return outcome,
            }
        }
        let answers = peers.call_all::<bool>(&Call::Inbox(record.path().to_owned())).await;
        let (at, _) = answers.into_iter().find(|&(at, has_it)| has_it && Some(at) != last_seen).ok_or_else(nobody)?;
        remember(&self.hearsay.inboxes, inbox, at);
        send(at).await
    }
}
