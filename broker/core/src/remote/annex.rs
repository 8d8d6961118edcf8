//! A consumer's seat at a desk that is on another broker, where a stand-in consumes for it.
//!
//! Verdicts, credit and syncs go there as the frames of the native protocol. The seat lasts as long as its line: what
//! was said on one that breaks may be lost, and only the client can say it again.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Acknowledgement, Code, Consumer as Wish, Notice, Refusal, Selection};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::letter::{Correspondence, Post};
use super::{PATIENCE, Purpose, dispatch};
use crate::directory::Directory;
use crate::durable::Consumer;
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{Delivery, Event};

/// The stand-in's.
pub(super) const KEY: u64 = 1;

/// Credit under this key is the most messages that a paced consumer may hold.
pub(super) const PACE_KEY: u64 = 2;

/// Credit under this key has the stand-in catch up before the next frame is obeyed.
pub(super) const CATCH_UP_KEY: u64 = 3;

/// The number of the sync that follows its leaving.
const LAST_SYNC: u64 = 0;

/// What may be on its way to the consumer. It doubles with each grant, so that quiet topics hold little.
const FIRST_CREDIT: i64 = 16 << 10;
const MOST_CREDIT: i64 = 1 << 20;

/// More verdicts than this are more than a consumer can have to give.
const MOST_UNSENT: usize = 8 << 20;

const PAUSE_AFTER_BREAK: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(super) struct Application {
    pub(super) topic: u64,
    pub(super) selection: Selection,
    pub(super) wish: Wish,
    pub(super) client_name: String,
}

type Outcome = Result<(), Refusal>;

/// What the client's connection has said, until the seat's task sends it.
#[derive(Default)]
pub(crate) struct Annex {
    said: Mutex<Said>,
    bell: Notify,
}

#[derive(Default)]
struct Said {
    frames: FrameBuffer,
    syncs: HashMap<u64, oneshot::Sender<Outcome>>,
    last_sync: u64,
    /// The syncs that are to be answered only once the stand-in has caught up.
    catch_ups: Vec<u64>,
    /// The answer to a sync while there is no line, if there is one to give.
    standing: Option<Outcome>,
    is_overrun: bool,
}

impl Annex {
    /// With `is_awaited`, the subscription waits for this topic before it is told that it is subscribed.
    pub(crate) fn open(
        directory: Weak<Directory>,
        topic: Arc<Topic>,
        subscription: Arc<Subscription>,
        is_awaited: bool,
    ) {
        let Some(consumer) = subscription.consumer().cloned() else { return };
        let (annex, place) = (Arc::<Self>::default(), (subscription.key, topic.log));
        annex.said.lock().standing = Some(Ok(()));
        subscription.client.consuming(|consuming| consuming.annexes.insert(place, annex.clone()));
        let runtime = topic.resources.workers.runtime.clone();
        let seat = Seat {
            annex,
            directory,
            topic,
            subscription,
            consumer,
            is_awaited,
            is_taken: false,
            most_credit: FIRST_CREDIT,
            told_pace: None,
        };
        runtime.spawn(seat.run());
    }

    /// Says whether it could take the verdict.
    pub(crate) fn acknowledge(&self, acknowledgement: &Acknowledgement<'_>) -> bool {
        let mut said = self.said.lock();
        said.is_overrun |= said.frames.len() > MOST_UNSENT;
        let is_taken = !said.is_overrun && said.standing.is_none();
        if is_taken {
            said.frames.acknowledge(&Acknowledgement { key: KEY, ..acknowledgement.clone() });
        }
        self.bell.notify_one();
        is_taken
    }

    /// Answers once every verdict so far is stored.
    pub(crate) fn sync(&self) -> oneshot::Receiver<Outcome> {
        let (said, (answer, outcome)) = (&mut *self.said.lock(), oneshot::channel());
        if let Some(standing) = &said.standing {
            let _ = answer.send(standing.clone());
        } else {
            said.last_sync += 1;
            said.frames.sync(said.last_sync);
            said.syncs.insert(said.last_sync, answer);
            self.bell.notify_one();
        }
        outcome
    }

    /// Answers once the stand-in has been sent all that it can take. `None` while there is none.
    pub(crate) fn catch_up(&self) -> Option<oneshot::Receiver<Outcome>> {
        let (said, (answer, outcome)) = (&mut *self.said.lock(), oneshot::channel());
        said.standing.is_none().then(|| {
            said.last_sync += 1;
            said.catch_ups.push(said.last_sync);
            said.syncs.insert(said.last_sync, answer);
            self.bell.notify_one();
            outcome
        })
    }

    fn hang_up(&self, outcome: &Outcome) {
        let said =
            std::mem::replace(&mut *self.said.lock(), Said { standing: Some(outcome.clone()), ..Said::default() });
        said.syncs.into_values().for_each(|answer| _ = answer.send(outcome.clone()));
    }
}

struct Seat {
    annex: Arc<Annex>,
    directory: Weak<Directory>,
    topic: Arc<Topic>,
    subscription: Arc<Subscription>,
    consumer: Arc<Consumer>,
    is_awaited: bool,
    /// The consumer has been told that it is attached.
    is_taken: bool,
    most_credit: i64,
    told_pace: Option<u32>,
}

impl Seat {
    async fn run(mut self) {
        let outcome = self.keep().await;
        let (subscription, place) = (&self.subscription, (self.subscription.key, self.topic.log));
        if let (Err(refusal), Some(directory)) = (&outcome, self.directory.upgrade()) {
            directory.send_away(subscription, refusal);
        }
        let synced = outcome.or_else(|_| if self.is_taken { Err(self.topic.leader_changed()) } else { Ok(()) });
        subscription.client.consuming(|consuming| {
            consuming.annexes.remove(&place);
            consuming.lost = consuming.lost.take().or(synced.clone().err());
        });
        self.annex.hang_up(&synced);
    }

    /// An error is why the consumer must go.
    async fn keep(&mut self) -> Outcome {
        let mut deadline = Instant::now() + PATIENCE;
        while !self.subscription.is_closed() {
            match self.topic.find_leader(deadline).await {
                _ if self.topic.is_deleted() => {
                    self.subscription.uncover(&self.topic);
                    self.stop_waiting();
                    break;
                }
                Ok(leader) if leader == self.topic.resources.peers.me => {
                    if self.topic.desk.seat(&self.topic, &self.subscription) {
                        self.stop_waiting();
                        break;
                    }
                }
                Ok(leader) => {
                    let application = Purpose::Consume(Box::new(self.application()?));
                    let mut line = self.topic.resources.peers.open(leader, application, &[]);
                    match self.attend(&mut line).await {
                        Some(outcome) => return outcome,
                        None if self.is_taken && !self.topic.is_deleted() => return Err(self.topic.leader_changed()),
                        None => self.topic.doubt_leader(leader),
                    }
                }
                // The consumer's other topics need not wait for this one.
                Err(refusal) if refusal.code == Code::NoMajority => {
                    self.stop_waiting();
                    deadline = Instant::now() + PATIENCE;
                }
                Err(refusal) => return Err(refusal),
            }
            sleep(PAUSE_AFTER_BREAK).await;
        }
        Ok(())
    }

    fn stop_waiting(&mut self) {
        if std::mem::take(&mut self.is_awaited) && !self.subscription.is_closed() {
            self.subscription.topic_attached();
        }
    }

    fn application(&self) -> Result<Application, Refusal> {
        let directory = self.directory.upgrade().ok_or_else(crate::topic::stopping)?;
        let (durable, me) = (directory.durable(&self.consumer.name)?, self.topic.resources.peers.me);
        let mut wish = Wish::durable(&*self.consumer.name).in_flight(self.consumer.most_in_flight());
        wish.group = durable.settings().group;
        wish.only = self.consumer.only.as_ref().map(|only| only.filters()).unwrap_or_default();
        // Its stand-ins for several topics must not take each other for rivals.
        let made_up = me.0 << 48 | self.subscription.id;
        wish.instance = if self.consumer.instance == 0 { made_up } else { self.consumer.instance };
        let selection = Selection::new(&durable.definition.pattern).filtered(durable.definition.filters.clone());
        let client_name = self.subscription.client.name().to_owned();
        Ok(Application { topic: self.topic.log.topic, selection, wish, client_name })
    }

    /// `None` if the line ends first.
    async fn attend(&mut self, line: &mut Correspondence) -> Option<Outcome> {
        let (consumer, annex, mut credit) = (self.consumer.clone(), self.annex.clone(), 0);
        self.told_pace = None;
        loop {
            let mut woken = pin!(consumer.bell.notified());
            woken.as_mut().enable();
            if self.subscription.is_closed() {
                return self.leave(line).await;
            } else if line.out.has_room() {
                self.write(line, &mut credit)?;
            }
            let outbox = &self.subscription.client.outbox;
            if !outbox.has_room() {
                outbox.wake_when_there_is_room(&self.subscription);
                line.flush().await?;
            }
            let post = tokio::select! { biased; post = line.exchange(), if outbox.has_room() => post,
                () = annex.bell.notified() => continue,
                () = woken => continue,
            };
            let event = match post {
                Post::Sent => continue,
                Post::Came(head, tail) => dispatch::read(head, tail, self.topic.log)?,
                Post::Ended => return None,
            };
            match event {
                Event::Delivery(delivery) => credit -= self.deliver(delivery, line.buffer_size),
                Event::Synced(number, outcome) => self.synced(number, outcome),
                Event::Notice(_, Notice::Subscribed { .. }) => self.stop_waiting(),
                Event::Notice(_, Notice::Refused(refusal)) => {
                    let is_passing = matches!(refusal.code, Code::Unavailable | Code::NotLeader);
                    return (!is_passing).then_some(Err(refusal));
                }
                Event::Notice(_, Notice::Deleted { .. }) => {
                    self.subscription.uncover(&self.topic);
                    self.stop_waiting();
                    return Some(Ok(()));
                }
                Event::Notice(_, notice) => credit -= self.notify(notice),
                _ => {}
            }
        }
    }

    fn write(&mut self, line: &mut Correspondence, credit: &mut i64) -> Option<()> {
        let (allowed, outbox) = (self.subscription.credit().min(self.most_credit), &self.subscription.client.outbox);
        let said = &mut *self.annex.said.lock();
        // Fewer goes before the verdicts, which would otherwise make room, and more after what they give back.
        if let Some(most) = self.consumer.is_paced().then(|| self.consumer.most_in_flight())
            && self.told_pace != Some(most)
        {
            if self.told_pace.replace(most).is_some_and(|told| told < most) {
                said.frames.credit(PACE_KEY, most);
            } else {
                let mut pace = FrameBuffer::default();
                pace.credit(PACE_KEY, most);
                line.out.write(&false, &pace.take());
            }
        }
        if allowed > 0 && *credit <= allowed / 2 && self.is_taken {
            if outbox.has_room() {
                said.frames.credit(KEY, (allowed - std::mem::replace(credit, allowed)) as u32);
                self.most_credit = MOST_CREDIT.min(2 * self.most_credit);
            } else {
                outbox.wake_when_there_is_room(&self.subscription);
            }
        }
        for number in said.catch_ups.drain(..) {
            said.frames.credit(CATCH_UP_KEY, 0);
            said.frames.sync(number);
        }
        if !said.frames.is_empty() {
            line.out.write(&false, &said.frames.take());
        }
        (!said.is_overrun).then_some(())
    }

    /// Returns the credit that it spent.
    fn deliver(&self, mut delivery: Delivery, buffer_size: usize) -> i64 {
        let (subscription, mut spent) = (&self.subscription, 0);
        for pick in &mut delivery.picks {
            pick.key = subscription.key;
            subscription.spend(pick.length);
            subscription.count_delivery();
            spent += i64::from(pick.length);
        }
        subscription.client.delivered.fetch_add(delivery.picks.len() as u64, Relaxed);
        delivery.detach_if_sparse(buffer_size);
        subscription.client.send(Event::Delivery(delivery));
        spent
    }

    /// Returns the credit that it spent.
    fn notify(&mut self, notice: Notice) -> i64 {
        let spent = if matches!(notice, Notice::Gap { .. } | Notice::Unevaluated { .. }) { Notice::CREDIT } else { 0 };
        if matches!(notice, Notice::Attached(_)) {
            (self.is_taken, self.annex.said.lock().standing) = (true, None);
        }
        self.subscription.spend(spent);
        self.subscription.notify(notice);
        spent.into()
    }

    fn synced(&self, number: u64, outcome: Outcome) {
        if let Some(answer) = self.annex.said.lock().syncs.remove(&number) {
            let _ = answer.send(outcome);
        }
    }

    /// Sends the last verdicts, and waits until they are stored. The letter's head says whether the consumer was sent
    /// away, in which case what it held has not failed.
    async fn leave(&self, line: &mut Correspondence) -> Option<Outcome> {
        let mut frames = std::mem::take(&mut self.annex.said.lock().frames);
        frames.unsubscribe(KEY);
        frames.sync(LAST_SYNC);
        line.out.write(&self.consumer.is_evicted.load(Relaxed), &frames.take());
        let last = async {
            loop {
                if let (dispatch::Dispatch::Synced(LAST_SYNC, outcome), _) = line.read().await? {
                    return Some(outcome);
                }
            }
        };
        timeout(2 * PATIENCE, last).await.ok().flatten()
    }
}
