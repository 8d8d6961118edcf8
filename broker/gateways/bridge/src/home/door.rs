//! Tidings from within one of its brokers.

use std::collections::VecDeque;

use hashbrown::HashMap;
use tidings_core::duty::Duty;
use tidings_core::{Closed, Event, Events, Session};
use tidings_gateway::{LossKind, Message, Received, Receiver};
use tidings_wire::admin::{Answer, Request, TopicInfo};
use tidings_wire::{Code, Draft, Notice, Record, Refusal, Selection, Verdict};

use super::{Fed, Feed, Home, Outcome, Store};

fn closed(Closed(reason): Closed) -> Refusal {
    reason.unwrap_or_else(|| Refusal::new(Code::Unavailable, "the bridge's session was closed"))
}

impl Home for Duty {
    type Store = Publisher;
    type Feed = Receiver;

    fn cloud(&self) -> String {
        self.broker().cloud().to_owned()
    }

    fn store(&self) -> Result<Publisher, Refusal> {
        let (session, events) = self.connect()?;
        Ok(Publisher { session, events, numbers: HashMap::new(), outcomes: VecDeque::new() })
    }

    async fn feed(&self, in_flight: u32) -> Result<Receiver, Refusal> {
        let mut selection = Duty::feed(self).ok_or_else(|| Refusal::bad_request("the bridge sends nothing"))?;
        selection.consumer.iter_mut().for_each(|consumer| consumer.in_flight = in_flight);
        let (session, events) = self.connect()?;
        Receiver::open(session, events, selection, None).await
    }

    async fn topic(&self, name: &str) -> Result<TopicInfo, Refusal> {
        let (mut session, _events) = self.connect()?;
        match session.administer(Request::ShowTopic { name: name.to_owned() }).await? {
            Answer::Topic(topic) => Ok(topic),
            _ => Err(Refusal::new(Code::Protocol, "the broker answered another question")),
        }
    }

    async fn replay(&self, selection: Selection, mut visit: impl FnMut(&Record<'_>) + Send) -> Result<(), Refusal> {
        let (mut session, mut events) = self.connect()?;
        session.subscribe(0, selection, None).await?;
        loop {
            match events.next().await.map_err(closed)? {
                Event::Delivery(delivery) => delivery.iter().flat_map(|it| it.record()).for_each(|it| visit(&it)),
                Event::Notice(_, Notice::Ended) => return Ok(()),
                Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
                _ => {}
            }
        }
    }
}

pub(crate) struct Publisher {
    session: Session,
    events: Events,
    /// The caller's numbers, by the session's.
    numbers: HashMap<u64, u64>,
    outcomes: VecDeque<(u64, Outcome)>,
}

impl Store for Publisher {
    fn largest_body(&self) -> usize {
        self.session.limits().message_size
    }

    async fn publish(&mut self, number: u64, draft: Draft<'_>) {
        self.numbers.insert(self.session.publish(draft), number);
    }

    async fn flush(&mut self) {
        self.session.flush().await;
    }

    async fn outcome(&mut self) -> Result<(u64, Outcome), Refusal> {
        loop {
            if let Some(outcome) = self.outcomes.pop_front() {
                return Ok(outcome);
            }
            let (first, count, outcome) = match self.events.next().await.map_err(closed)? {
                Event::Stored(it) => (it.number, it.count, Outcome::Stored { is_duplicate: it.duplicate }),
                Event::Rejected(it) => (it.number, it.count, Outcome::Refused(it.refusal)),
                _ => continue,
            };
            let numbers = (first..first + u64::from(count)).filter_map(|number| self.numbers.remove(&number));
            self.outcomes.extend(numbers.map(|number| (number, outcome.clone())));
        }
    }
}

impl Feed for Receiver {
    type Message = Message;

    async fn next(&mut self) -> Result<Fed<Message>, Refusal> {
        let (tag, loss) = match Receiver::next(self).await? {
            Received::Message(message) => return Ok(Fed::Message(message)),
            Received::Loss(tag, loss) => (tag, loss),
        };
        Receiver::judge(self, tag, Verdict::Done);
        Ok(match loss.kind {
            LossKind::Missed => Fed::gap(loss.topic, loss.from, loss.to),
            kind => Fed::Loss { reason: format!("{loss}: {}", loss.reason), is_dead_letter: kind == LossKind::Large },
        })
    }

    fn record(message: &Message) -> Record<'_> {
        message.record()
    }

    fn judge(&mut self, message: &Message, verdict: Verdict<'_>) {
        Receiver::judge(self, message.tag, verdict);
    }

    async fn close(self) -> Result<(), Refusal> {
        Receiver::close(self).await
    }
}
