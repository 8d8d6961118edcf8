//! Subscribing: checks a selection, finds where it begins and ends in each topic, and asks the topics to serve it.

use std::sync::Arc;

use futures_util::future::join_all;
use tidings_filter::Filter;
use tidings_transport::mcast::Station;
use tidings_wire::cast::Tune;
use tidings_wire::units::show_size;
use tidings_wire::{
    Clock, Code, Cursor, End, Filters, INBOX, LogName, Notice, Pattern, Refusal, Segment, Selection, Start, Timestamp,
};

use super::Session;
use crate::client::Client;
use crate::directory::Directory;
use crate::lane::fragments;
use crate::resources::Resources;
use crate::subscription::{Role, Subscription, Terms, Window};
use crate::topic::{Attach, Origin, Topic};

/// Filters with more text than this, or with a regex, take too long to compile on an async thread.
const QUICK_TO_COMPILE: usize = 2048;

impl Session {
    /// Makes a subscription. `key` names it in events and must never be used again in this session.
    ///
    /// `credit` is the bytes of records that it may be sent before [`Session::grant`] allows more; without any, only
    /// the pace at which its events are taken holds it back. This returns before the topics have answered, so that
    /// many subscriptions can be under way: [`Notice::Subscribed`] says when they have.
    ///
    /// A token's session has no credit unless it is [paced](Session::pace), and its subscriptions that are no consumers
    /// carry on when its grants change.
    pub async fn subscribe(&mut self, key: u64, selection: Selection, credit: Option<u32>) -> Result<(), Refusal> {
        self.flush().await;
        self.check_unused(key)?;
        let credit = self.honoured(credit);
        Box::pin(self.open(key, selection, credit)).await
    }

    pub(super) fn honoured(&self, credit: Option<u32>) -> Option<u32> {
        credit.filter(|_| self.client.gateway().is_none()).or(self.client.first_credit.get().copied())
    }

    /// Ends a subscription. Events that were already on their way may still name its key.
    pub async fn unsubscribe(&mut self, key: u64) {
        self.client.outbox.close_inlet(key);
        let successor = self.client.gateway().and_then(|gateway| gateway.forget(key));
        if let Some(subscription) = successor.or(self.subscriptions.remove(&key)) {
            Box::pin(self.directory.unsubscribe(&subscription)).await;
        }
    }

    /// Lets a subscription have that many more bytes of records.
    pub fn grant(&self, key: u64, bytes: u32) {
        let successor = self.client.gateway().and_then(|gateway| gateway.reader(key));
        if let Some(subscription) = successor.as_ref().or(self.subscriptions.get(&key)) {
            subscription.grant(bytes);
        }
    }

    /// Moves one log of a live subscription between unicast and the group of `station`.
    ///
    /// The answer to asking is [`Notice::Invited`] only if the client is granted the whole topic.
    pub fn tune(&self, station: &Station, tune: Tune) {
        if let Some(subscription) = self.subscriptions.get(&tune.key) {
            subscription.tune(&self.directory, station, tune);
        }
    }

    pub(super) fn check_unused(&self, key: u64) -> Result<(), Refusal> {
        if self.subscriptions.contains_key(&key) {
            return Err(Refusal::bad_request(format_args!("the subscription key {key} is in use")));
        }
        Ok(())
    }

    pub(super) async fn open(&mut self, key: u64, selection: Selection, credit: Option<u32>) -> Result<(), Refusal> {
        self.open_with(key, selection, credit, credit).await
    }

    /// It begins with `credit`, and with `renewed` if it is made again under other grants.
    pub(super) async fn open_with(
        &mut self,
        key: u64,
        mut selection: Selection,
        renewed: Option<u32>,
        credit: Option<u32>,
    ) -> Result<(), Refusal> {
        let pattern = self.check(&selection)?;
        if self.directory.resources.peers.exist() {
            Box::pin(self.heed_catalog(&selection)).await?;
        }

        if let Some(gateway) = self.client.gateway() {
            gateway.watch(&self.directory, key, &pattern, &selection, renewed)?;
        }
        let outcome = match selection.consumer.take() {
            Some(consumer) => Box::pin(self.consume(key, pattern, selection, *consumer, credit)).await,
            None => {
                let adopt = |reader: &Arc<Subscription>| {
                    self.subscriptions.insert(key, reader.clone());
                    self.client.gateway().is_none_or(|gateway| gateway.adopt(reader))
                };
                start_reading(&self.directory, &self.client, key, pattern, selection, credit, adopt).await
            }
        };
        if outcome.is_err() {
            self.unsubscribe(key).await;
        }
        outcome
    }

    fn check(&self, selection: &Selection) -> Result<Pattern, Refusal> {
        let longest = self.limits().path_size;
        if selection.pattern.len() > longest {
            return Err(Refusal::limit("a pattern", show_size(longest as u64), "limits.path_size"));
        }
        let pattern: Pattern = selection.pattern.parse()?;
        if matches!(selection.from, Start::Position(_)) || matches!(selection.to, Some(End::Position(_))) {
            check_position(&pattern)?;
        }
        let is_plain = selection.filters.is_empty() && selection.to.is_none() && selection.consumer.is_none();
        if pattern.topic() == Some(INBOX)
            && !(is_plain && matches!(pattern.segments().nth(1), Some(Segment::Literal(_))))
        {
            return Err(Refusal::bad_request(
                "an inbox is subscribed to by its name, as in `$inbox/NAME/**`, with no filter, end or durable",
            ));
        }
        if selection.lossy && (selection.consumer.is_some() || selection.to.is_some() || pattern.topic() == Some(INBOX))
        {
            return Err(Refusal::bad_request(
                "only a live subscription can be lossy: not a durable, a replay or an inbox",
            ));
        }
        if selection.transfer.is_some() && (selection.consumer.is_some() || selection.to.is_none()) {
            return Err(Refusal::bad_request("only a replay reads fragments"));
        }
        if selection.resume.as_ref().is_some_and(|cursor| cursor.cloud() != self.directory.cloud()) {
            return Err(Refusal::bad_request(
                "the cursor is from another broker, or from before its data was wiped; subscribe without it",
            ));
        }
        Ok(pattern)
    }

    /// Catches up with the catalog if the selection rests on more of it than new topics being read from their start.
    async fn heed_catalog(&self, selection: &Selection) -> Result<(), Refusal> {
        let followed = self.directory.followed();
        let is_ahead = selection.resume.as_ref().is_some_and(|cursor| {
            let next = LogName { topic: followed + 1, shard: 0 };
            cursor.logs().any(|log| log >= next) || (cursor.has_begun() && cursor.through(next).is_none())
        });
        if !(is_ahead || selection.to.is_some() || selection.consumer.is_some()) {
            return Ok(());
        }
        // Otherwise what this broker knows is better than nothing.
        self.directory
            .refresh()
            .await
            .or_else(|cause| if is_ahead { Err(Refusal::new(Code::Unavailable, cause)) } else { Ok(()) })
    }
}

/// Makes a subscription that is no consumer. `adopt` says whether it is still wanted, and must end it after an error.
pub(crate) async fn start_reading(
    directory: &Arc<Directory>,
    client: &Arc<Client>,
    key: u64,
    pattern: Pattern,
    mut selection: Selection,
    credit: Option<u32>,
    adopt: impl FnOnce(&Arc<Subscription>) -> bool,
) -> Result<(), Refusal> {
    if let Some(standing) = client.standing() {
        selection.filters.scope = standing.scope(&pattern)?;
    }
    let terms = Terms {
        client: client.clone(),
        key,
        filter: Arc::new(compile(&directory.resources, pattern, std::mem::take(&mut selection.filters)).await?),
        window: window(&selection),
        credit,
        role: match selection.transfer {
            Some(transfer) => Role::Fragments(transfer),
            None if selection.to.is_some() => Role::Replay,
            None => Role::Live,
        },
    };
    selection.resume.iter_mut().chain(&mut selection.ends).for_each(Cursor::sort);
    let (subscription, topics) = directory.subscribe(terms)?;
    if !adopt(&subscription) {
        directory.unsubscribe(&subscription).await;
        return Ok(());
    }
    if !directory.review_subscription(&subscription).await {
        return Ok(());
    }

    for log in selection.resume.iter().flat_map(|cursor| cursor.logs()) {
        if topics.binary_search_by_key(&log, |topic| topic.log).is_err() {
            subscription
                .notify(Notice::Deleted { log, topic: subscription.filter.pattern().topic().map(str::to_owned) });
        }
    }
    if selection.transfer.is_some() {
        topics.into_iter().try_for_each(|topic| fragments::begin(&subscription, topic, &selection))?;
        subscription.topic_attached();
        return Ok(());
    }
    let doubts = match directory.resources.peers.exist() {
        true => join_all(topics.iter().map(|topic| learn_extent(&selection, topic))).await,
        false => Vec::new(),
    };
    for (topic, doubt) in topics.into_iter().zip(doubts.into_iter().chain(std::iter::repeat(None))) {
        let (origin, until) = bounds(&selection, &topic, doubt).await?;
        topic.attach(Attach::new(topic.clone(), subscription.clone(), origin, until)).await;
    }
    subscription.topic_attached();
    Ok(())
}

pub(crate) async fn compile(resources: &Arc<Resources>, pattern: Pattern, filters: Filters) -> Result<Filter, Refusal> {
    let text: usize = filters.xpath.iter().chain(&filters.selector).map(String::len).sum();
    if filters.regex.is_empty() && filters.path_regex.is_empty() && text <= QUICK_TO_COMPILE {
        return Ok(Filter::compile(pattern, &filters, &resources.limits)?);
    }
    let shared = resources.clone();
    Ok(resources.workers.run(move || Filter::compile(pattern, &filters, &shared.limits)).await?)
}

/// Whether a position can be given with this pattern.
pub(crate) fn check_position(pattern: &Pattern) -> Result<(), Refusal> {
    let cause = format_args!(
        "a position belongs to one topic, and `{pattern}` covers them all; name the topic, or give a time"
    );
    pattern.topic().map(drop).ok_or_else(|| Refusal::bad_request(cause))
}

fn window(selection: &Selection) -> Option<Box<Window>> {
    let from = if let Start::Time(time) = selection.from { Some(time) } else { None };
    let to = if let Some(End::Time(time)) = selection.to { Some(time) } else { None };
    let times = from.unwrap_or(Timestamp::from_micros(i64::MIN))..=to.unwrap_or(Timestamp::from_micros(i64::MAX));
    let is_resumed = selection.resume.as_ref().is_some_and(Cursor::has_begun);
    let position = match selection.from {
        Start::Position(position) if !is_resumed => position,
        _ => 0,
    };
    let is_needed = from.or(to).is_some() || position > 1;
    is_needed.then(|| Box::new(Window { first_position: position.into(), clock: selection.by, times }))
}

/// Asks the topic's leader where its log ends, if the selection depends on that. Returns why that is not known.
async fn learn_extent(selection: &Selection, topic: &Topic) -> Option<Refusal> {
    let is_needed = match selection.resume.as_ref().and_then(|cursor| cursor.through(topic.log)) {
        _ if selection.to.is_some() => true,
        Some(through) => through >= topic.known_end(),
        None => !matches!(selection.from, Start::Now | Start::Position(_)),
    };
    if is_needed { topic.refresh().await.err() } else { None }
}

/// Where the selection begins in this topic and, for a replay, the last position that it reads.
async fn bounds(
    selection: &Selection,
    topic: &Arc<Topic>,
    doubt: Option<Refusal>,
) -> Result<(Origin, Option<u64>), Refusal> {
    let resumed = selection.resume.as_ref().and_then(|cursor| cursor.through(topic.log));
    let newest = match doubt {
        None => topic.known_end() - 1,
        // What goes on from where it was can wait for the topic to come back.
        Some(_) if resumed.is_some() && (selection.to.is_none() || selection.ends.is_some()) => u64::MAX - 1,
        Some(refusal) => return Err(refusal),
    };
    let is_indexed = selection.by == Clock::Stored;
    let origin = match (resumed, selection.from) {
        (Some(through), _) if through > newest && !matches!(selection.from, Start::Position(_)) => {
            return Err(Refusal::bad_request(format_args!(
                "the cursor is at position {through} of {}, which ends at {newest}: the broker's data is older than \
                 the cursor; subscribe without it",
                topic.name
            )));
        }
        (Some(through), _) => Origin::At(through.saturating_add(1)),
        (None, Start::Position(position)) => Origin::At(position),
        (None, Start::Time(time)) if is_indexed => Origin::At(topic.position_at(time).await?.min(newest + 1)),
        (None, Start::Now) => Origin::Now,
        (None, _) => topic.oldest_archived().await?.map_or(Origin::Oldest, Origin::At),
    };
    let until = match selection.to {
        None => None,
        Some(_) if selection.ends.is_some() => selection.ends.as_ref().map(|ends| ends.through(topic.log).unwrap_or(0)),
        Some(End::Position(position)) => Some(position),
        Some(End::Time(time)) if is_indexed => {
            Some(topic.position_at(Timestamp::from_micros(time.as_micros().saturating_add(1))).await? - 1)
        }
        Some(_) => Some(newest),
    };
    Ok((origin, until.map(|until| until.min(newest))))
}
