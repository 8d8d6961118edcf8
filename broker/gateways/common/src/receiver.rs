//! One subscription, a message at a time.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_core::{Delivery, Event, Events, Handle, Session, Shaped, ShapedMessage, Shaping, Withheld, Yield};
use tidings_trust::Author;
use tidings_wire::{Code, Notes, Notice, Record, Refusal, Selection, Verdict};
use tokio::task::{JoinError, JoinSet};

use crate::{Consumers, Loss, Mode, News, Source, Tag, do_chores, subscribe};

const KEY: u64 = 1;

/// Messages can come before a subscription is confirmed. With this many, that is waited for no longer.
const MOST_EARLY: usize = 1024;

/// What a [`Receiver`] gives.
#[derive(Clone, Debug)]
pub enum Received {
    /// A message, or a bundle of them.
    Message(Message),
    /// To be judged done once it has been told. A large message is one, and a consumer's is a dead letter already.
    Loss(Tag, Loss),
}

impl Received {
    /// By which it is judged.
    pub fn tag(&self) -> Tag {
        match self {
            Self::Message(Message { tag, .. }) | Self::Loss(tag, _) => *tag,
        }
    }
}

/// A record, and what the broker says of it.
#[derive(Clone, Debug)]
pub struct Message {
    /// By which it is judged.
    pub tag: Tag,
    /// Its number in its topic.
    pub position: u64,
    /// Whether it was delivered before.
    pub notes: Notes,
    /// Whether services released a later event before it.
    pub is_late: bool,
    /// For a token's session, who signed it.
    pub author: Option<Arc<Author>>,
    bytes: Bytes,
}

impl Message {
    /// Its fields.
    pub fn record(&self) -> Record<'_> {
        Record::read(&self.bytes).expect("it was read when it was received")
    }

    /// The encoded record.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// The session, and the consumers that cannot go on.
type Chored = (Session, Vec<(u64, Refusal)>);

/// A session with one subscription. If that is a consumer, it outlasts changes of leader.
///
/// It copies each message, which [`Consumers`] spares those who are in a hurry. To drop it is to break the connection.
pub struct Receiver {
    /// `None` while `chores` has it.
    session: Option<Session>,
    /// In a task of their own, since they must not be cut short when a wait is cancelled.
    chores: JoinSet<Chored>,
    consumers: Arc<Mutex<Consumers>>,
    events: Events,
    handle: Handle,
    /// Entered, and not yet given out: one delivery's worth, or after a sync all that a consumer may have in flight.
    waiting: VecDeque<Received>,
    serial: u64,
    /// The replies that it has put among the events, and has yet to reach.
    marks: u32,
    is_subscribed: bool,
    has_ended: bool,
    failure: Option<Refusal>,
}

impl Receiver {
    /// Subscribes, and waits until the broker has confirmed that.
    pub async fn open(
        mut session: Session,
        events: Events,
        mut selection: Selection,
        shaping: Option<Shaping>,
    ) -> Result<Self, Refusal> {
        let consumers = Arc::new(Mutex::new(Consumers::default()));
        consumers.lock().open(KEY, &mut selection, shaping.as_ref(), Mode::Individual);
        Box::pin(subscribe(&*consumers, &mut session, KEY, selection, shaping)).await?;
        let mut receiver = Self::new(session, events, consumers);
        while !receiver.is_subscribed && !receiver.has_ended && receiver.waiting.len() < MOST_EARLY {
            receiver.advance().await?;
        }
        Ok(receiver)
    }

    /// Gives the retained messages that match, and [ends](Receiver::has_ended). The selection is no consumer's.
    pub async fn open_retained(mut session: Session, events: Events, selection: Selection) -> Result<Self, Refusal> {
        Box::pin(session.subscribe_retained(KEY, selection, None)).await?;
        Ok(Self::new(session, events, Arc::default()))
    }

    fn new(session: Session, events: Events, consumers: Arc<Mutex<Consumers>>) -> Self {
        Self {
            handle: session.handle(),
            session: Some(session),
            chores: JoinSet::new(),
            consumers,
            events,
            waiting: VecDeque::new(),
            serial: 0,
            marks: 0,
            is_subscribed: false,
            has_ended: false,
            failure: None,
        }
    }

    /// The next message or loss. An error means that there will be no more. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Result<Received, Refusal> {
        loop {
            match self.waiting.pop_front() {
                Some(received) => return Ok(received),
                None => self.advance().await?,
            }
        }
    }

    /// As [`Receiver::next`], if that takes no wait.
    pub fn try_next(&mut self) -> Result<Option<Received>, Refusal> {
        while self.waiting.is_empty() {
            self.proceed()?;
            if let Some(chored) = self.chores.try_join_next() {
                self.resume(chored);
            } else if let Some(event) = self.events.try_next() {
                self.take(event);
            } else {
                break;
            }
        }
        Ok(self.waiting.pop_front())
    }

    /// As [`Receiver::next`], but `None` once a consumer has had all that was stored before, or all that it may hold.
    pub async fn next_stored(&mut self) -> Result<Option<Received>, Refusal> {
        loop {
            if let Some(received) = self.try_next()? {
                return Ok(Some(received));
            }
            let core_key = self.core_key();
            let caught_up = self.session.as_ref().zip(core_key).map(|(session, key)| session.caught_up(key));
            let Some(caught_up) = caught_up else {
                self.advance().await?;
                continue;
            };
            self.catch_up(caught_up).await?;
            // What an earlier leader had is not all.
            if self.waiting.is_empty() && self.core_key() == core_key {
                return Ok(None);
            }
        }
    }

    /// Whether the error from [`Receiver::next`] says no more than that a replay has given everything.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether this awaits a verdict. It no longer does once its durable has been sought.
    pub fn holds(&self, tag: Tag) -> bool {
        self.consumers.lock().holds(tag)
    }

    /// Passes a verdict on one message or loss. It means nothing unless the subscription is a consumer.
    pub fn judge(&mut self, tag: Tag, verdict: Verdict<'_>) {
        let mut consumers = self.consumers.lock();
        consumers.judge(tag, verdict);
        consumers.pass(&self.handle);
    }

    /// Waits until every verdict so far is stored. Nothing is lost if the wait is cancelled.
    pub async fn sync(&mut self) -> Result<(), Refusal> {
        if !self.consumers.lock().contains(KEY) {
            return Ok(());
        }
        let sync = self.consumers.lock().want_sync();
        while !self.consumers.lock().is_stored(sync) {
            self.advance().await?;
        }
        Ok(())
    }

    /// Syncs and leaves. What was never given out does not count as delivered.
    pub async fn close(mut self) -> Result<(), Refusal> {
        self.sync().await?;
        let mut session = loop {
            match self.session.take() {
                Some(session) => break session,
                None => self.advance().await?,
            }
        };
        let core_keys = {
            let mut consumers = self.consumers.lock();
            self.waiting.iter().for_each(|received| consumers.withdraw(received.tag()));
            consumers.close(&[KEY], true, &self.handle)
        };
        for key in core_keys {
            session.unsubscribe(key).await;
        }
        Ok(())
    }

    /// That of its session.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    fn core_key(&self) -> Option<u64> {
        self.consumers.lock().core_key(KEY)
    }

    /// Takes the events from before the end of `caught_up`, or as many as bring something.
    async fn catch_up(&mut self, caught_up: impl Future<Output = ()>) -> Result<(), Refusal> {
        let (mut caught_up, mut is_marked) = (pin!(caught_up), false);
        while self.waiting.is_empty() && (!is_marked || self.marks > 0) {
            tokio::select! {
                () = &mut caught_up, if !is_marked => {
                    self.handle.reply(Vec::new());
                    (is_marked, self.marks) = (true, self.marks + 1);
                }
                advanced = self.advance() => advanced?,
            }
        }
        Ok(())
    }

    /// Waits for one thing to happen.
    async fn advance(&mut self) -> Result<(), Refusal> {
        self.proceed()?;
        tokio::select! {
            biased;
            Some(chored) = self.chores.join_next() => self.resume(chored),
            event = self.events.next() => match event {
                Ok(event) => self.take(event),
                Err(closed) => self.fail(closed.0.unwrap_or_else(|| Refusal::new(Code::Unavailable, "the session was closed"))),
            },
        }
        Ok(())
    }

    /// Starts the chores that are due, unless it is all over.
    fn proceed(&mut self) -> Result<(), Refusal> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Some(mut session) = self.session.take_if(|_| self.consumers.lock().has_chores()) {
            let consumers = self.consumers.clone();
            self.chores.spawn(async move {
                let refused = do_chores(&*consumers, &mut session).await;
                (session, refused)
            });
        }
        Ok(())
    }

    fn resume(&mut self, chored: Result<Chored, JoinError>) {
        match chored {
            Ok((session, refused)) => {
                self.session = Some(session);
                refused.into_iter().for_each(|(_, refusal)| self.fail(refusal));
            }
            Err(cause) => self.fail(Refusal::new(Code::Unavailable, cause)),
        }
    }

    fn fail(&mut self, refusal: Refusal) {
        self.failure.get_or_insert(refusal);
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Delivery(delivery) => self.take_delivery(&delivery),
            Event::Shaped(shaped) => self.take_shaped(*shaped),
            Event::Notice(core_key, notice) => self.take_notice(core_key, notice),
            Event::Synced(number, outcome) => {
                let synced = self.consumers.lock().synced(number, outcome);
                synced.unwrap_or_else(|refusal| self.fail(refusal));
            }
            Event::Reply(_) => self.marks = self.marks.saturating_sub(1),
            Event::Stored(_) | Event::Rejected(_) | Event::Progress { .. } => {}
        }
        self.consumers.lock().pass(&self.handle);
    }

    fn take_delivery(&mut self, delivery: &Delivery) {
        let (notes, author) = (delivery.notes(), self.events.author());
        for message in delivery.iter() {
            let (position, Ok(record)) = (message.position, message.record()) else { continue };
            if !self.is_current(message.key) || self.consumers.lock().is_repeat(KEY, delivery, position) {
                continue;
            } else if record.is_large() {
                let large = Withheld::large(&record, delivery.log(), position);
                if !notes.resent {
                    self.consumers.lock().turn_down(KEY, &large);
                }
                self.take_loss(large.into());
                continue;
            }
            let (tag, bytes) = (self.enter(Source::of(delivery, position)), Bytes::copy_from_slice(message.bytes));
            let message = Message { tag, position, notes, is_late: false, author: author.clone(), bytes };
            self.waiting.push_back(Received::Message(message));
        }
    }

    fn take_shaped(&mut self, shaped: Shaped) {
        match shaped.content {
            _ if !self.is_current(shaped.key) => {}
            Yield::Notice(notice) => self.take_notice(shaped.key, notice),
            Yield::Withheld(withheld) => self.take_loss(withheld.into()),
            Yield::Message(ShapedMessage { record: bytes, position, notes, is_late, author, members, .. }) => {
                if Record::read(&bytes).is_ok() {
                    let tag = self.enter(members.map_or(Source::None, Source::Services));
                    self.waiting.push_back(Received::Message(Message { tag, position, notes, is_late, author, bytes }));
                }
            }
        }
    }

    fn take_notice(&mut self, core_key: u64, notice: Notice) {
        if matches!(notice, Notice::Ended | Notice::Retained) {
            self.has_ended = true;
            return self.fail(Refusal::new(Code::NotFound, "the replay has no more messages"));
        }
        let news = self.consumers.lock().notice(core_key, notice);
        match news.map(|(_, news)| news) {
            Some(News::Subscribed) => self.is_subscribed = true,
            Some(News::Refused(refusal)) => self.fail(refusal),
            Some(News::Loss(loss)) => self.take_loss(loss),
            None => {}
        }
    }

    fn take_loss(&mut self, loss: Loss) {
        let tag = self.enter(loss.source());
        self.waiting.push_back(Received::Loss(tag, loss));
    }

    /// Whether an event with this key is not left over from an earlier leader.
    fn is_current(&self, core_key: u64) -> bool {
        self.consumers.lock().key_of(core_key) == Some(KEY)
    }

    fn enter(&mut self, source: Source) -> Tag {
        self.serial += 1;
        let tag = Tag { serial: self.serial, key: KEY };
        self.consumers.lock().enter(tag, source);
        tag
    }
}
