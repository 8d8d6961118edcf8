//! What the scenarios about durables share. Most use the topic `jobs` and the durable `d`.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tidings_client::admin::{DurableInfo, DurableOptions};
use tidings_client::{Client, Code, Consumer, Error, Inquiry, Message, Publication, Receipt};
use tidings_client::{Selection, Start, Subscription};
use tidings_wire::packet::{Packet, take_delivered};
use tidings_wire::{Acknowledgement, Grasp, Notice, Verdict};

use super::{Broker, Socket, messages, refusal, replay, soon};

/// Longer than any test.
pub(crate) const AGES: Duration = Duration::from_secs(3600);
pub(crate) const MOMENT: Duration = Duration::from_millis(1);

/// The size of a topic that is meant to fill up.
pub(crate) const SMALL: u64 = 100 << 10;

pub(crate) fn jobs() -> Selection {
    Selection::new("jobs").starting(Start::Oldest)
}

pub(crate) fn job() -> Publication<'static> {
    Publication::xml("jobs", "<job/>")
}

/// A tenth of [`SMALL`].
pub(crate) fn bulky(path: &str) -> Publication<'_> {
    Publication::raw(path, &[b'x'; 10 << 10])
}

pub(crate) async fn store(client: &Client, message: Publication<'_>) -> Result<Receipt, Error> {
    soon(client.publish(message).await?).await
}

pub(crate) async fn store_all(client: &Client, messages: impl IntoIterator<Item = Publication<'_>>) {
    let mut receipts = Vec::new();
    for message in messages {
        receipts.push(soon(client.publish(message)).await.unwrap());
    }
    for receipt in receipts {
        soon(receipt).await.unwrap();
    }
}

pub(crate) async fn store_jobs(client: &Client, count: usize) {
    store_all(client, std::iter::repeat_n(job(), count)).await;
}

/// Publishes until a [`SMALL`] topic is full. Returns the last position, and the words of the refusal.
pub(crate) async fn fill(client: &Client, path: &str) -> (u64, String) {
    let mut last = 0;
    for _ in 0..20 {
        match store(client, bulky(path)).await {
            Ok(receipt) => last = receipt.position,
            refused => return (last, refusal(refused, Code::Full)),
        }
    }
    panic!("{path} took twice its size");
}

pub(crate) async fn stored(client: &Client, pattern: &str) -> Vec<Message> {
    replay(client, Selection::replay(pattern)).await
}

pub(crate) async fn create(client: &Client, name: &str, selection: Selection, options: DurableOptions) {
    soon(client.admin().create_durable(name, selection, options)).await.unwrap();
}

pub(crate) async fn describe(client: &Client, name: &str) -> DurableInfo {
    soon(client.admin().durable(name)).await.unwrap()
}

/// On a connection of its own.
pub(crate) async fn attach(broker: &Broker, selection: Selection, consumer: Consumer) -> Subscription {
    soon(broker.client().await.subscribe(selection.consumed_by(consumer))).await.unwrap()
}

pub(crate) async fn take(subscription: &mut Subscription) -> Message {
    messages(subscription, 1).await.remove(0)
}

/// Acknowledges each of the next messages before it takes another, and returns their positions.
pub(crate) async fn work(subscription: &mut Subscription, count: usize) -> Vec<u64> {
    let mut positions = Vec::new();
    for _ in 0..count {
        let message = take(subscription).await;
        message.ack();
        positions.push(message.position());
    }
    positions
}

/// The position, and how often it has been delivered.
pub(crate) fn attempt(message: &Message) -> (u64, u32) {
    (message.position(), message.deliveries())
}

pub(crate) fn header(message: &Message, name: &str) -> String {
    message.headers().get(name).unwrap_or_else(|| panic!("{message:?} has no {name}")).to_string()
}

/// What `why` says of a durable from position 1 on: each reason with its number of messages, sorted.
pub(crate) async fn reasons(client: &Client, name: &str) -> Vec<String> {
    let diagnosis = soon(client.admin().why(name, Inquiry::From(Start::Position(1)))).await.unwrap();
    let mut reasons: Vec<_> = diagnosis.findings.iter().map(|it| format!("{} {}", it.reason, it.count)).collect();
    reasons.sort();
    reasons
}

/// How a broker's run ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Stop,
    Kill,
}

impl Ending {
    pub(crate) const BOTH: [Self; 2] = [Self::Stop, Self::Kill];

    /// Returns a client of the next run.
    pub(crate) async fn restart(self, broker: &mut Broker) -> Client {
        match self {
            Self::Stop => drop(broker.stop().await),
            Self::Kill => broker.kill().await,
        }
        broker.start_again().await;
        broker.client().await
    }
}

/// The size of the largest checkpoint, if any has been saved.
pub(crate) fn checkpoint_size(broker: &Broker) -> Option<u64> {
    let file = |log: &String| broker.path(&format!("data/logs/{log}/checkpoint")).metadata().ok();
    broker.list("data/logs").iter().filter_map(file).map(|file| file.len()).max()
}

#[derive(Debug, PartialEq)]
pub(crate) enum Heard {
    /// Its position and its earlier deliveries.
    Message(u64, u16),
    Notice(Notice),
}

/// A consumer of one topic that speaks the protocol by hand, and so says and hides nothing by itself.
pub(crate) struct BareConsumer {
    socket: Socket,
    heard: VecDeque<Heard>,
    /// Its verdicts quote this. It is the first that it was given, unless the test changes it.
    pub(crate) grasp: Grasp,
}

impl BareConsumer {
    const KEY: u64 = 1;

    pub(crate) async fn attach(broker: &Broker, selection: Selection, consumer: Consumer) -> Self {
        Self::with_credit(broker, selection.consumed_by(consumer), 1 << 30).await
    }

    pub(crate) async fn with_credit(broker: &Broker, selection: Selection, credit: u32) -> Self {
        let mut this = Self { socket: Socket::greet(broker).await, heard: VecDeque::new(), grasp: Grasp::default() };
        this.socket.send(|out| out.subscribe(Self::KEY, credit, &selection)).await;
        this.grasp = match this.next().await {
            Heard::Notice(Notice::Attached(grasp)) => grasp,
            other => panic!("expected to be attached, not {other:?}"),
        };
        let confirmation = this.next().await;
        assert!(matches!(confirmation, Heard::Notice(Notice::Subscribed { .. })), "{confirmation:?}");
        this
    }

    pub(crate) async fn next(&mut self) -> Heard {
        loop {
            match self.heard.pop_front() {
                Some(heard) => return heard,
                None => self.listen().await,
            };
        }
    }

    /// Requires that these messages come next, each with this number of earlier deliveries.
    pub(crate) async fn expect(&mut self, positions: impl IntoIterator<Item = u64>, earlier: u16) {
        for position in positions {
            assert_eq!(self.next().await, Heard::Message(position, earlier));
        }
    }

    pub(crate) async fn say(&mut self, verdict: Verdict<'_>, positions: Range<u64>) {
        let acknowledgement =
            Acknowledgement { key: Self::KEY, grasp: self.grasp, verdict, positions: vec![positions] };
        self.socket.send(|out| out.acknowledge(&acknowledgement)).await;
    }

    pub(crate) async fn grant(&mut self, bytes: u32) {
        self.socket.send(|out| out.credit(Self::KEY, bytes)).await;
    }

    pub(crate) async fn unsubscribe(&mut self) {
        self.socket.send(|out| out.unsubscribe(Self::KEY)).await;
    }

    /// Waits until all that it has said is on disk.
    pub(crate) async fn sync(&mut self) {
        self.socket.send(|out| out.sync(1)).await;
        while !self.listen().await {}
    }

    /// Reads a packet other than a heartbeat, and says whether it answers a sync.
    async fn listen(&mut self) -> bool {
        let Self { socket, heard, .. } = self;
        let note = |packet: Packet<'_>| {
            match packet {
                Packet::Heartbeat => return None,
                Packet::Answer(_, outcome) => return Some(outcome.map(|_| true).unwrap()),
                Packet::Notice(_, notice) => heard.push_back(Heard::Notice(notice)),
                Packet::Delivery(_, mut items) => {
                    assert!(!items.is_empty(), "a consumer was told of progress");
                    while !items.is_empty() {
                        let (position, notes, _) = take_delivered(&mut items).unwrap();
                        heard.push_back(Heard::Message(position, notes.earlier_deliveries));
                    }
                }
                other => panic!("a consumer did not expect {other:?}"),
            }
            Some(false)
        };
        soon(socket.wait_for(note)).await
    }
}
