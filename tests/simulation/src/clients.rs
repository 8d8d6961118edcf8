//! Producers that send again until they have a receipt, and subscribers that wander from replica to replica.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tidings_store::LogId;
use tidings_wire::Draft;
use tidings_wire::admin::BrokerId;

use crate::agenda::{Event, between, ms};
use crate::history::Key;
use crate::process::Input;
use crate::scenario::pick;
use crate::witness::messages;
use crate::world::World;

/// The messages that a producer may have without a receipt.
const WINDOW: usize = 4;
const PATIENCE: Duration = ms(400);

/// All that a producer has without a receipt, in order.
pub(crate) struct Request {
    pub(crate) log: LogId,
    /// The sequence of the first.
    pub(crate) settled: u64,
    pub(crate) records: Bytes,
}

impl Request {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let numbers = [self.log.topic, self.log.shard.into(), self.settled].map(u64::to_le_bytes);
        [numbers.as_flattened(), &self.records].concat()
    }

    pub(crate) fn decode(mut bytes: Bytes) -> Self {
        let log = LogId { topic: bytes.get_u64_le(), shard: bytes.get_u64_le() as u16 };
        Self { log, settled: bytes.get_u64_le(), records: bytes }
    }
}

/// Its body repeats its number's last byte, so that damage shows.
pub(crate) fn record(key: Key, length: usize) -> Vec<u8> {
    let (body, mut record) = (vec![key.number as u8; length], Vec::new());
    let mut draft = Draft::new("simulated", &body);
    (draft.producer, draft.sequence) = (key.producer.into(), key.number);
    draft.encode(&mut record);
    record
}

struct Producer {
    log: LogId,
    broker: BrokerId,
    /// The sequence of the first of `unanswered`, or else of its next message.
    settled: u64,
    unanswered: VecDeque<Vec<u8>>,
    sent_at: Duration,
    /// How many more it is to make.
    quota: u64,
}

#[derive(Default)]
pub(crate) struct Clients {
    /// Each one's number is one more than its place.
    producers: Vec<Producer>,
    /// Each log's subscriber, and the position that it is to read next.
    subscribers: Vec<(LogId, u64)>,
}

impl Clients {
    /// A receipt for this message and all before it has come.
    pub(crate) fn answer(&mut self, last: Key) {
        let producer = &mut self.producers[usize::from(last.producer) - 1];
        while producer.settled <= last.number {
            producer.unanswered.pop_front();
            producer.settled += 1;
        }
    }

    pub(crate) fn is_answered(&self, key: Key) -> bool {
        key.number < self.producers[usize::from(key.producer) - 1].settled
    }

    pub(crate) fn cursor(&self, log: LogId) -> u64 {
        self.subscribers.iter().find(|(other, _)| *other == log).map_or(1, |&(_, cursor)| cursor)
    }

    pub(crate) fn rewind(&mut self, log: LogId, position: u64) {
        self.subscribers.iter_mut().filter(|(other, _)| *other == log).for_each(|(_, at)| *at = position.min(*at));
    }

    /// The log of a producer that is not done.
    pub(crate) fn waiting(&self) -> Option<LogId> {
        self.producers.iter().find(|it| it.quota > 0 || !it.unanswered.is_empty()).map(|producer| producer.log)
    }

    pub(crate) fn set_quota(&mut self, messages: u64) {
        self.producers.iter_mut().for_each(|producer| producer.quota = messages);
    }
}

impl World {
    pub(crate) fn add_clients(&mut self, log: LogId, producers: usize) {
        let (clients, agenda) = (&mut self.around.clients, &mut self.around.agenda);
        agenda.after(ms(0), Event::Subscriber(clients.subscribers.len()));
        clients.subscribers.push((log, 1));
        for _ in 0..producers {
            agenda.after(ms(0), Event::Producer(clients.producers.len()));
            let (broker, unanswered) = (BrokerId::FIRST, VecDeque::new());
            clients.producers.push(Producer { log, broker, settled: 1, unanswered, sent_at: ms(0), quota: u64::MAX });
        }
    }

    pub(crate) fn produce(&mut self, place: usize) {
        let (other_broker, around) = (self.any_broker(), &mut self.around);
        let (now, producer) = (around.agenda.now(), &mut around.clients.producers[place]);
        let is_overdue = !producer.unanswered.is_empty() && now >= producer.sent_at + PATIENCE;
        let has_more = producer.quota > 0 && producer.unanswered.len() < WINDOW;
        if has_more {
            let key = Key { producer: place as u8 + 1, number: producer.settled + producer.unanswered.len() as u64 };
            // A few take more than one packet.
            let length = if around.random.u16(..400) == 0 { 70_000 } else { around.random.usize(..300) };
            producer.unanswered.push_back(record(key, length));
            producer.quota -= 1;
            around.witness.sent(producer.log, key);
        }
        if is_overdue {
            producer.broker = other_broker;
        }
        if has_more || is_overdue {
            producer.sent_at = now;
            let records = producer.unanswered.make_contiguous().concat().into();
            let request = Request { log: producer.log, settled: producer.settled, records };
            around.agenda.after(ms(0), Event::At(producer.broker, Input::Publish(request)));
        }
        // Bursts, and pauses long enough for a group to fall asleep.
        let longest = ms(pick(&mut around.random, &[2, 2, 20, 100, 200, 300, 1200]));
        around.agenda.after(between(&mut around.random, ms(0), longest), Event::Producer(place));
    }

    pub(crate) fn subscribe(&mut self, place: usize) {
        let (broker, (log, from)) = (self.any_broker(), self.around.clients.subscribers[place]);
        let topic = self.brokers[&broker].running().and_then(|process| process.topics.get(&log));
        let entries = topic.and_then(|topic| topic.read(&mut self.around, from, 16 << 10)).unwrap_or_default();
        for entry in &entries {
            messages(entry).for_each(|(position, key)| self.around.witness.delivered(log, position, key));
            self.around.clients.subscribers[place].1 = entry.next_position();
        }
        // If the reader has met damage, its group has work.
        self.deliver(broker, Input::Alarm);
        self.around.agenda.after(between(&mut self.around.random, ms(0), ms(200)), Event::Subscriber(place));
    }
}
