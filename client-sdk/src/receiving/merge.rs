//! Several topics as one stream: those of a session, or of a replay that keeps them in step.

use std::task::{Context, Poll};

use futures_util::{StreamExt, future::try_join_all};
use tidings_trust::SESSION;
use tidings_wire::admin::TopicInfo;
use tidings_wire::{Clock, Code, Cursor, End, LogName, Pattern, Refusal, Selection, Start, Timestamp, topic_of};

use super::{Next, Order};
use crate::{Client, Error, Item, Message, Subscription};

/// Each topic keeps its own order, and of the topics' next messages the earliest goes first.
pub(crate) struct Merge {
    parts: Vec<Part>,
    by: Clock,
    /// The ids of topics that its cursor had read and that are gone.
    deleted: Vec<u64>,
    has_failed: bool,
    /// Whence the last item came.
    pub(crate) last_log: LogName,
}

struct Part {
    subscription: Subscription,
    next: Option<Message>,
    /// While it has not come this far, its next message may be earlier than the others', which therefore wait.
    backlog_end: Option<u64>,
    has_ended: bool,
}

impl Merge {
    pub(crate) async fn of_session(
        client: &Client,
        name: &str,
        selection: &Selection,
        order: Order,
    ) -> Result<Self, Error> {
        let refused = |code, cause: &str| Err(Refusal::new(code, format_args!("the session `{name}` {cause}")).into());
        if selection.consumer.is_some() {
            return refused(Code::BadRequest, "cannot have a durable; make one for each of its topics");
        }
        let mut topics = all_topics(client).await?;
        let deleted = deleted_since(selection, &topics);
        topics.retain(|topic| topic.charter.as_ref().is_some_and(|it| it.session.as_deref() == Some(name)));
        if has_position(selection) && topics.len() > 1 {
            return refused(Code::BadRequest, "has several topics, and a position is for one; give a time");
        }
        let mut selection = selection.clone();
        selection.pattern = "**".to_owned();
        client.blind_session(name, &topics, &mut selection.filters).await?;
        let parts = try_join_all(topics.iter().map(|topic| Part::open(client, topic, &selection, order))).await?;
        let parts: Vec<Part> = parts.into_iter().flatten().collect();
        if parts.is_empty() {
            return refused(Code::NotFound, "has no topic that you may read; `tidings grants` shows what you may");
        }
        Ok(Self { parts, by: selection.by, deleted, has_failed: false, last_log: LogName::default() })
    }

    /// The replays, with one for each topic in place of any that covers them all.
    pub(crate) async fn in_step(client: &Client, replays: &[Selection], by: Clock) -> Result<Self, Error> {
        let (parts, deleted, last_log) = Default::default();
        let mut merge = Self { parts, by, deleted, has_failed: false, last_log };
        for replay in replays {
            // A broker refuses a position in every topic, and says why.
            if topic_of(&replay.pattern).starts_with('*') && !has_position(replay) {
                replay.pattern.parse::<Pattern>().map_err(Refusal::from)?;
                let topics = all_topics(client).await?;
                merge.deleted.extend(deleted_since(replay, &topics));
                let parts = topics.iter().map(|topic| Part::open(client, topic, replay, Order::Arrival));
                merge.parts.extend(try_join_all(parts).await?.into_iter().flatten());
            } else if let Some(name) = replay.pattern.strip_prefix(SESSION) {
                let session = Self::of_session(client, name, replay, Order::Arrival).await?;
                merge.parts.extend(session.parts);
                merge.deleted.extend(session.deleted);
            } else {
                let subscription = Subscription::open_one(client.clone(), replay.clone(), Order::Arrival).await?;
                merge.parts.push(Part { subscription, next: None, backlog_end: Some(u64::MAX), has_ended: false });
            }
        }
        Ok(merge)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.parts.iter().all(|part| part.next.is_none() && part.subscription.is_drained())
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Subscription> {
        self.parts.iter().map(|part| &part.subscription)
    }

    pub(crate) fn cursor(&self) -> Cursor {
        let mut cursors = self.parts.iter().map(Part::cursor);
        let mut all = cursors.next().unwrap_or_default();
        for cursor in cursors {
            cursor.logs().for_each(|log| all.advance(log, cursor.through(log).unwrap_or(0)));
        }
        self.deleted.iter().for_each(|&topic| all.advance(LogName { topic, shard: 0 }, 0));
        all
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if self.has_failed {
            return Poll::Ready(None);
        } else if let Some(topic_id) = self.deleted.pop() {
            self.last_log = LogName { topic: topic_id, shard: 0 };
            return Poll::Ready(Some(Ok(Item::TopicDeleted { topic_id, name: None })));
        }
        let mut must_wait = false;
        for part in self.parts.iter_mut().filter(|part| part.next.is_none() && !part.has_ended) {
            match part.subscription.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(Item::Message(message)))) => part.next = Some(message),
                Poll::Ready(Some(other)) => {
                    (self.has_failed, self.last_log) = (other.is_err(), part.subscription.last_log());
                    return Poll::Ready(Some(other));
                }
                Poll::Ready(None) => part.has_ended = true,
                Poll::Pending => must_wait |= part.is_behind(),
            }
        }
        match if must_wait { None } else { self.take_earliest() } {
            None if !self.parts.iter().all(|part| part.has_ended) => Poll::Pending,
            earliest => Poll::Ready(earliest),
        }
    }

    pub(crate) async fn next_arrived(&mut self) -> Next {
        for part in self.parts.iter_mut().filter(|part| part.next.is_none() && !self.has_failed) {
            match Box::pin(part.subscription.next_arrived()).await {
                Some(Ok(Item::Message(message))) => part.next = Some(message),
                Some(other) => {
                    self.has_failed = other.is_err();
                    return Some(other);
                }
                None => {}
            }
        }
        if self.has_failed { None } else { self.take_earliest() }
    }

    fn take_earliest(&mut self) -> Next {
        let time = |message: &Message| if self.by == Clock::Event { message.time() } else { message.stored_time() };
        let waiting = self.parts.iter_mut().filter(|part| part.next.is_some());
        let earliest = waiting.min_by_key(|part| -> Option<Timestamp> { part.next.as_ref().map(time) })?;
        self.last_log = earliest.subscription.last_log();
        earliest.next.take().map(|message| Ok(Item::Message(message)))
    }
}

impl Part {
    /// `whole` has a pattern that begins with a wildcard. `None` if the topic may not be read.
    async fn open(client: &Client, topic: &TopicInfo, whole: &Selection, order: Order) -> Result<Option<Self>, Error> {
        let mut selection = whole.clone();
        selection.pattern =
            topic.name.clone() + whole.pattern.strip_prefix('*').filter(|it| *it != "*").unwrap_or("/**");
        if let Some(cursor) = &mut selection.resume {
            let others: Vec<_> = cursor.logs().filter(|log| log.topic != topic.id).collect();
            others.into_iter().for_each(|log| cursor.forget(log));
        }
        let backlog_end = Some(if whole.to.is_some() { u64::MAX } else { topic.last });
        let subscription = match Subscription::open_one(client.clone(), selection, order).await {
            Err(Error::Refused(refusal)) if refusal.code == Code::Denied => return Ok(None),
            other => other?,
        };
        subscription.each_feed(&mut |feed| feed.inbox.lock().wakes_on_progress = true);
        Ok(Some(Self { subscription, next: None, backlog_end, has_ended: false }))
    }

    fn cursor(&self) -> Cursor {
        let mut cursor = self.subscription.cursor();
        if let Some(next) = self.next.as_ref().filter(|next| !next.notes.resent) {
            cursor.rewind(self.subscription.last_log(), next.position.saturating_sub(1));
        }
        cursor
    }

    fn is_behind(&mut self) -> bool {
        self.backlog_end = self.backlog_end.filter(|&end| {
            let cursor = self.subscription.cursor();
            end == u64::MAX || cursor.logs().any(|log| cursor.through(log) < Some(end))
        });
        self.backlog_end.is_some()
    }
}

fn has_position(selection: &Selection) -> bool {
    matches!(selection.from, Start::Position(_)) || matches!(selection.to, Some(End::Position(_)))
}

/// The ids of the topics that the selection's cursor has read, and that are not among these.
fn deleted_since(selection: &Selection, topics: &[TopicInfo]) -> Vec<u64> {
    let read = selection.resume.iter().flat_map(Cursor::logs).map(|log| log.topic);
    read.filter(|&id| topics.iter().all(|topic| topic.id != id)).collect()
}

async fn all_topics(client: &Client) -> Result<Vec<TopicInfo>, Error> {
    let mut all = Vec::<TopicInfo>::new();
    loop {
        let page = client.admin().topics(all.last().map(|topic| topic.name.as_str())).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}
