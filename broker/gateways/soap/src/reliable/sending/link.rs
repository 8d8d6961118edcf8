//! Makes a source's requests, and says what has come of each.

use std::sync::Arc;
use std::time::Duration;

use tidings_push::SendError;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::time::{Instant, sleep, timeout};

use super::dialect::{Dialect, Objection, Reading};
use super::note::Sequence;
use super::step::{Outcome, Report};
use crate::envelope::Outgoing;
use crate::outlet::{LOOK_EVERY, Outlet, Parcel};
use crate::post::{Answer, Post};

/// A request may vanish without a sign. It is given this long, and longer at a sink that has been slow.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// For a message on whose answer nothing depends.
const NOTICE_PATIENCE: Duration = Duration::from_secs(1);

/// What has come of a request.
pub(super) struct News {
    pub(super) report: Report,
    /// What went wrong, if anything did.
    pub(super) trouble: Option<String>,
    /// Whether the lot is to be a dead letter for that.
    pub(super) is_rejected: bool,
    /// The sink wants nothing more.
    pub(super) is_gone: bool,
    pub(super) retry_after: Option<Duration>,
    /// The answer's number in the offered sequence.
    pub(super) reply: Option<u64>,
}

impl News {
    fn unanswered(outcome: Outcome, reason: String) -> Self {
        let (report, trouble) = (Report { outcome, received: None }, Some(reason));
        Self { report, trouble, is_rejected: false, is_gone: false, retry_after: None, reply: None }
    }

    /// `otherwise` is its outcome if the protocol has no objection.
    fn of(answer: &Answer, reading: Reading, otherwise: Outcome) -> Self {
        let (outcome, trouble) = match reading.objection {
            Some((Objection::Passing, reason)) => (Outcome::Failed, Some(reason)),
            Some((Objection::ToMessage, reason)) => (Outcome::Refused, Some(reason)),
            Some((Objection::ToSequence, reason)) => (Outcome::Forgotten, Some(reason)),
            None => (otherwise, answer.failure()),
        };
        Self {
            report: Report { outcome, received: reading.received },
            trouble,
            is_rejected: outcome == Outcome::Refused,
            is_gone: answer.is_gone(),
            retry_after: answer.reply.retry_after,
            reply: reading.reply,
        }
    }

    fn acknowledges(&self, number: u64) -> bool {
        self.report.received.as_ref().is_some_and(|it| it.contains(&number))
    }
}

pub(super) struct Link {
    pub(super) outlet: Outlet,
    pub(super) dialect: Dialect,
    patience: Duration,
    /// The number that this run has last sent.
    last_sent: Option<u64>,
    /// Whether this run has passed on an answer, so that no earlier one can have passed on the next.
    has_relayed: bool,
}

impl Link {
    pub(super) fn new(outlet: Outlet, dialect: Dialect) -> Self {
        Self { outlet, dialect, patience: LEAST_PATIENCE, last_sent: None, has_relayed: false }
    }

    pub(super) async fn create(&mut self, first: &Arc<Parcel>) -> Result<Result<Sequence, News>, Refusal> {
        let first = self.outlet.compose(first).await?;
        let (proposed, request) = self.dialect.propose(&first, self.outlet.is_relay(), HOST_CLOCK.estimate());
        self.last_sent = None;
        let Some(request) = request else { return Ok(Ok(proposed)) };
        Ok(self.exchange(&request).await.and_then(|answer| {
            let granted =
                answer.envelope.as_ref().and_then(|it| self.dialect.granted(proposed, it, HOST_CLOCK.estimate()));
            granted.ok_or_else(|| {
                let mut news = News::of(&answer, Reading::default(), Outcome::Failed);
                let cause = news.trouble.as_deref().unwrap_or("the receiver answered with no CreateSequenceResponse");
                news.trouble = Some(format!("cannot create a sequence: {cause}"));
                news
            })
        }))
    }

    pub(super) async fn transmit(&mut self, parcel: &Arc<Parcel>, sequence: &Sequence) -> Result<News, Refusal> {
        let message = self.dialect.number(self.outlet.compose(parcel).await?, sequence);
        self.last_sent = Some(sequence.next);
        let answer = match self.exchange(&message).await {
            Ok(answer) => answer,
            Err(news) => return Ok(news),
        };
        let is_last_word = match self.outlet.is_relay() {
            true => answer.is_final(),
            false => answer.complaint().is_some_and(|it| it.blames_sender()),
        };
        let outcome = match answer.failure() {
            None => Outcome::Answered,
            Some(_) if is_last_word => Outcome::Refused,
            Some(_) => Outcome::Failed,
        };
        let mut news = News::of(&answer, self.read(&answer, sequence, false), outcome);
        if self.outlet.is_relay() {
            let has_reply = message.awaits_reply && answer.envelope.as_ref().is_some_and(|it| it.payload().is_some());
            if has_reply && news.report.outcome == Outcome::Answered {
                news.report.received.get_or_insert_default().insert(sequence.next..=sequence.next);
            }
            self.relay(parcel, Some(answer), sequence, &mut news).await?;
        }
        Ok(news)
    }

    /// Asks what has arrived. The sequence's next number stands for `front`.
    pub(super) async fn ask(
        &mut self,
        question: &Outgoing,
        front: &Arc<Parcel>,
        sequence: &Sequence,
    ) -> Result<News, Refusal> {
        let answer = match self.exchange(question).await {
            Ok(answer) => answer,
            Err(news) => return Ok(news),
        };
        // A sink that does not know the question answers with a fault.
        let outcome = if answer.is_final() { Outcome::Answered } else { Outcome::Failed };
        let mut news = News::of(&answer, self.read(&answer, sequence, true), outcome);
        if self.outlet.is_relay() {
            self.relay(front, None, sequence, &mut news).await?;
        }
        Ok(news)
    }

    fn read(&self, answer: &Answer, sequence: &Sequence, was_inquiry: bool) -> Reading {
        answer.envelope.as_ref().map(|it| self.dialect.read(it, sequence, was_inquiry)).unwrap_or_default()
    }

    /// Passes on the answer to a proxy's call, if it is the last word on that.
    async fn relay(
        &mut self,
        parcel: &Arc<Parcel>,
        answer: Option<Answer>,
        sequence: &Sequence,
        news: &mut News,
    ) -> Result<(), Refusal> {
        let highest = news.report.received.as_ref().and_then(|it| it.last()).map(|range| *range.end());
        // In a new sequence the call would be made twice.
        let highest = highest.filter(|_| news.report.outcome != Outcome::Forgotten);
        if news.report.outcome == Outcome::Failed {
            // The call may have arrived, but its reply is yet to be had.
            news.report.received = None;
        } else if let Some(highest) = highest.filter(|&it| it >= sequence.next && Some(it) != self.last_sent) {
            // An earlier run has had the answers to all but that one, which is sent again for the sake of its reply.
            news.report.received.iter_mut().for_each(|received| received.remove(highest..=highest));
            news.is_rejected = false;
        } else if news.acknowledges(sequence.next) || news.report.outcome == Outcome::Refused {
            let is_known = !std::mem::replace(&mut self.has_relayed, true) && self.outlet.has_heard(parcel).await?;
            let rejection = if is_known { None } else { self.outlet.hear(parcel, answer).await? };
            news.is_rejected = rejection.is_some();
            news.report.outcome = if news.is_rejected { Outcome::Refused } else { news.report.outcome };
            news.trouble = rejection;
        }
        Ok(())
    }

    async fn exchange(&mut self, message: &Outgoing) -> Result<Answer, News> {
        // A reply cannot always be had twice, so a proxy's call has all of its timeout.
        let patience = if self.outlet.is_relay() { Duration::MAX } else { self.patience };
        let written = message.write();
        loop {
            let began = Instant::now();
            match timeout(patience, self.outlet.post.send(&written)).await {
                Ok(Ok(answer)) => {
                    self.patience = (LEAST_PATIENCE + began.elapsed() * 4).max(self.patience.mul_f32(0.9));
                    return Ok(answer);
                }
                Ok(Err(SendError::NotAllowed(refusal))) => self.outlet.tally.note_failure(&refusal.message, false),
                Ok(Err(failure)) if began.elapsed() < LEAST_PATIENCE => {
                    return Err(News::unanswered(Outcome::Failed, failure.to_string()));
                }
                Ok(Err(failure)) => return Err(News::unanswered(Outcome::Overdue, failure.to_string())),
                Err(_) => {
                    self.patience = patience * 2;
                    let reason = format!("no answer within {}", show_duration(Duration::from_secs(patience.as_secs())));
                    return Err(News::unanswered(Outcome::Overdue, reason));
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// Sends each once. A sink that misses them only keeps something for longer.
pub(super) async fn tell(post: &mut Post, messages: impl IntoIterator<Item = Outgoing>) {
    for message in messages {
        let _ = timeout(NOTICE_PATIENCE, post.send(&message.write())).await;
    }
}
