//! Asking, and collecting the answer.

use std::fmt;
use std::hash::BuildHasher;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hashbrown::{DefaultHashBuilder, HashMap};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};

use crate::provider::failure_of;
use crate::publishing::Report;
use crate::replies::{self, Expected};
use crate::{Client, Error, Message, PendingReceipt, Publication};

/// Added to every estimate. The broker drops a request at its expiry, which a mere guess must not bring about; and
/// since it is the same for all, estimates keep their order.
const GRACE: Duration = Duration::from_secs(60);
/// A longer wait is cut to this, which every clock can add.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);
/// How long a reply that came in time may wait for the credentials that open it, if the deadline is nearer.
const OPENING_TIME: Duration = Duration::from_secs(5);
/// Paths whose habits are remembered.
const MOST_HABITS: usize = 1024;

/// When a caller needs its answer. Among requests of one priority, the nearest deadline is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// This long from now, after which the request fails with [`Error::NoAnswer`].
    In(Duration),
    /// A minute after the time at which this client has usually come to collect answers from the same path. Callers
    /// that will soon be waiting are thus served before those that have other work to do.
    Estimated,
}

impl From<Duration> for Deadline {
    fn from(time: Duration) -> Self {
        Self::In(time)
    }
}

/// How long a client has usually worked between sending a request and coming for its answer, by the hash of the path.
#[derive(Default)]
pub(crate) struct Habits {
    hasher: DefaultHashBuilder,
    work: HashMap<u64, Duration>,
}

impl Habits {
    fn learn(&mut self, path: u64, worked: Duration) {
        if self.work.len() >= MOST_HABITS && !self.work.contains_key(&path) {
            self.work.retain(|_, _| fastrand::bool());
        }
        self.work.entry(path).and_modify(|usual| *usual = (*usual * 3 + worked) / 4).or_insert(worked);
    }
}

/// The answer to a request, to be collected at once or after other work. One that came in time waits for its caller.
#[must_use = "the answer is lost unless it is awaited"]
pub struct PendingReply {
    client: Client,
    number: u64,
    receipt: Option<PendingReceipt>,
    reply: oneshot::Receiver<Result<Message, Error>>,
    deadline: Pin<Box<Sleep>>,
    /// The hash of its path and when it was sent, until the caller first comes for it.
    uncollected: Option<(u64, Instant)>,
    /// Its path, if the client has an identity.
    asked: Option<Arc<str>>,
    /// The lock is never taken. It keeps the type `Sync`.
    opening: Option<Mutex<BoxFuture<'static, Result<Message, Error>>>>,
}

impl Client {
    /// Sends a request, and returns without waiting for its answer. It does not pass through an outbox.
    ///
    /// The deadline becomes the message's expiry. If no subscription or durable would get it, the answer is a prompt
    /// refusal with [`Code::NoResponder`](crate::Code::NoResponder). On a signed or sealed topic, an answer that is not
    /// protected as the request was, by somebody who may read it, is refused with [`Code::Forged`](crate::Code::Forged).
    pub async fn request(
        &self,
        publication: Publication<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<PendingReply, Error> {
        let mut deflated = None;
        let mut draft = self.draft(&publication, &mut deflated).await;
        let (habit, usual) = {
            let habits = self.0.habits.lock();
            let habit = habits.hasher.hash_one(draft.path);
            (habit, habits.work.get(&habit).copied().unwrap_or_default())
        };
        let wait = match deadline.into() {
            Deadline::In(wait) => wait.min(LONGEST_WAIT),
            Deadline::Estimated => usual + GRACE,
        };
        let deadline = Instant::now() + wait;
        let Expected { number, path, reply } = self.shared().change(|connection| connection.expect_reply(deadline))?;
        let timer = Box::pin(sleep_until(deadline));
        let asked = self.identity().map(|_| draft.path.into());
        let mut pending = PendingReply {
            client: self.clone(),
            number,
            receipt: None,
            reply,
            deadline: timer,
            uncollected: None,
            asked,
            opening: None,
        };

        (draft.reply_to, draft.expiry) = (Some(path.as_str()), Some(self.shared().clock.estimate().after(wait)));
        let sent = timeout_at(deadline, self.shared().send(draft, Report::Caller)).await;
        pending.receipt = Some(sent.unwrap_or(Err(Error::NoAnswer))?);
        pending.uncollected = Some((habit, Instant::now()));
        Ok(pending)
    }

    /// Sends a [request](Self::request) and waits for its answer.
    pub async fn call(&self, publication: Publication<'_>, deadline: impl Into<Deadline>) -> Result<Message, Error> {
        self.request(publication, deadline).await?.await
    }
}

impl Future for PendingReply {
    type Output = Result<Message, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((habit, sent)) = self.uncollected.take() {
            self.client.0.habits.lock().learn(habit, sent.elapsed());
        }
        if self.opening.is_none()
            && let Poll::Ready(reply) = self.reply.poll_unpin(cx)
        {
            let reply = reply.unwrap_or_else(|_| Err(Error::stopped()))?;
            let Some(asked) = self.asked.take() else { return Poll::Ready(failure_of(&reply).map_or(Ok(reply), Err)) };
            let opening = replies::open(self.client.shared().clone(), asked, reply);
            let opening = timeout_at(self.deadline.deadline().max(Instant::now() + OPENING_TIME), opening);
            self.opening = Some(Mutex::new(opening.map(|it| it.unwrap_or(Err(Error::NoAnswer))).boxed()));
        }
        if let Some(opening) = &mut self.opening {
            let reply = ready!(opening.get_mut().poll_unpin(cx))?;
            return Poll::Ready(failure_of(&reply).map_or(Ok(reply), Err));
        }
        if let Some(Poll::Ready(outcome)) = self.receipt.as_mut().map(|receipt| receipt.poll_unpin(cx)) {
            self.receipt = None;
            outcome?;
        }
        self.deadline.poll_unpin(cx).map(|()| Err(Error::NoAnswer))
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        self.client.shared().connection.lock().replies.forget(self.number);
    }
}

impl fmt::Debug for PendingReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReply").field("number", &self.number).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn habits_follow_the_latest_and_stay_few() {
        let mut habits = Habits::default();
        [800, 400].into_iter().for_each(|millis| habits.learn(1, Duration::from_millis(millis)));
        assert_eq!(habits.work[&1], Duration::from_millis(700));

        (2..100_000).for_each(|path| habits.learn(path, Duration::ZERO));
        assert!(habits.work.len() <= MOST_HABITS);
    }
}
