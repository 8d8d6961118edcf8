//! For gateways whose clients pull: they say how many messages they take, and ask whether there are any more.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use futures_util::future::join_all;
use hashbrown::HashMap;
use rangemap::RangeSet;
use tidings_wire::admin::State;
use tidings_wire::{LogName, Refusal, Selection, Start};
use tokio::time::{sleep, timeout};

use super::Session;
use crate::Handle;
use crate::directory::Directory;
use crate::remote::Call;
use crate::subscription::Subscription;
use crate::topic::Topic;

/// After this long, a subscription counts as having caught up.
const LONGEST_CATCHING_UP: Duration = Duration::from_secs(5);

/// How soon to look again. Signalling each step would cost every message something.
const GLANCE: Duration = Duration::from_millis(1);

/// A relay does not say how far it has got. Its messages take the way that the leader's answer has just taken.
const RELAY_ALLOWANCE: Duration = Duration::from_millis(25);

/// What waited in a durable at one moment, whether or not a consumer held it.
#[derive(Debug)]
pub struct Backlog {
    replay: Box<Selection>,
    positions: HashMap<LogName, RangeSet<u64>>,
}

impl Backlog {
    /// A replay that gives all of it, among other messages.
    pub fn replay(&self) -> Selection {
        (*self.replay).clone()
    }

    /// Whether a message of that replay is part of it.
    pub fn contains(&self, log: LogName, position: u64) -> bool {
        self.positions.get(&log).is_some_and(|positions| positions.contains(&position))
    }
}

impl Session {
    /// Lets the gateway set the pace of the subscriptions that it makes from now on.
    ///
    /// Each begins with so many bytes of credit, also in a token's session. A consumer gets no message until
    /// [`Handle::hold_at_most`] allows some, and one that fails comes again in its place, without a back-off.
    pub fn pace(&mut self, credit: u32) {
        self.client.first_credit.get_or_init(|| credit);
    }

    /// Ends once the subscription's events hold all that was stored before, as far as it has credit and room for that.
    ///
    /// A [`Handle::reply`] made then follows those events. It gives up after a few seconds.
    pub fn caught_up(&self, key: u64) -> impl Future<Output = ()> + Send + use<> {
        let successor = self.client.gateway().and_then(|gateway| gateway.reader(key));
        let (directory, subscription) = (self.directory.clone(), successor.or(self.subscriptions.get(&key).cloned()));
        async move {
            if let Some(subscription) = subscription {
                let _ = timeout(LONGEST_CATCHING_UP, catch_up(&directory, &subscription)).await;
            }
        }
    }

    /// Looks at what waits in a durable, for somebody who could consume from it.
    pub async fn backlog(&self, name: &str) -> Result<Backlog, Refusal> {
        let standing = self.client.standing();
        let name = standing.as_ref().map_or(Ok(name.to_owned()), |standing| standing.qualify(name))?;
        let durable = self.directory.durable(&name)?;
        let (id, pattern) = (durable.id(), durable.filter.pattern());
        standing.map(|standing| standing.consuming(&name, pattern)).transpose()?;
        if self.directory.resources.peers.exist() {
            self.directory.refresh().await?;
        }
        let mut positions = HashMap::<_, RangeSet<u64>>::new();
        for topic in self.directory.covered_by(&durable) {
            let call = || (Call::Waiting { topic: topic.log.topic, durable: id }, Vec::new());
            let waiting = topic.at_leader(call, || async { topic.waiting_here(id) }).await?;
            positions.insert(topic.log, waiting.into_iter().filter(|range| !range.is_empty()).collect());
        }
        let from = match positions.values().filter_map(RangeSet::first).map(|range| range.start).min() {
            None => Start::Now,
            Some(first) if pattern.topic().is_some() => Start::Position(first),
            Some(_) => Start::Oldest,
        };
        Ok(Backlog { replay: Box::new(Selection::replay(pattern.as_str()).starting(from)), positions })
    }
}

impl Handle {
    /// Sets the most messages that a [paced](Session::pace) consumer has unacknowledged. None is taken back.
    pub fn hold_at_most(&self, key: u64, messages: u32) {
        let subscription = self.0.consuming(|consuming| consuming.consumers.get(&key).cloned());
        subscription.iter().filter_map(|it| it.consumer()).for_each(|consumer| consumer.hold_at_most(messages));
    }
}

impl Topic {
    /// The positions that the durable has not dealt with, whether or not they match it.
    pub(crate) fn waiting_here(&self, durable: u64) -> Result<Vec<Range<u64>>, Refusal> {
        self.desk.waiting(durable, self.extent().next_position).ok_or_else(|| self.not_leader())
    }
}

async fn catch_up(directory: &Arc<Directory>, subscription: &Subscription) {
    let mut topics = directory.topics_of(subscription);
    let may_lack_some = topics.is_empty() || subscription.filter.pattern().topic().is_none();
    if may_lack_some && directory.resources.peers.exist() && directory.refresh().await.is_ok() {
        topics = directory.topics_of(subscription);
    }
    let each = |topic: Arc<Topic>| async move {
        match subscription.consumer() {
            Some(consumer) => serve_consumer(subscription, consumer.durable, &topic).await,
            None => serve_reader(subscription, &topic).await,
        }
    };
    join_all(topics.into_iter().map(each)).await;
}

async fn serve_consumer(subscription: &Subscription, durable: u64, topic: &Topic) {
    let (end, place) = (topic.extent().next_position, (subscription.key, topic.log));
    while !subscription.is_closed() && !topic.desk.has_served(durable, subscription.id, end) {
        let annex = subscription.client.consuming(|consuming| consuming.annexes.get(&place).cloned());
        if let Some(answer) = annex.and_then(|annex| annex.catch_up()) {
            return drop(answer.await);
        }
        sleep(GLANCE).await;
    }
}

async fn serve_reader(subscription: &Subscription, topic: &Topic) {
    if topic.refresh().await.is_err() {
        return;
    } else if topic.is_away() {
        return sleep(RELAY_ALLOWANCE).await;
    }
    let end = topic.known_end();
    let has_scanned = || {
        // Read first: a reader that leaves the live lane has said so before the lane goes on.
        let passed = topic.passed.load(Acquire);
        let place = subscription.places().into_iter().find(|place| place.topic.log == topic.log);
        place.is_some_and(|place| end <= if place.state == State::Live { passed } else { place.next() })
    };
    while !subscription.is_closed() && subscription.has_credit() && !has_scanned() {
        sleep(GLANCE).await;
    }
}
