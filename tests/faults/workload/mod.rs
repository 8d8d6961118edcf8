//! Publishers and consumers of every kind, at work through the SDK until they are told to finish.
//!
//! ```text
//! two publishers, one with ids ─▶ orders ─▶ a group of two; a transform ─▶ invoices + parcels
//! a publisher of transactions  ─▶ debits + credits
//! a publisher                  ─▶ ticks, which is small and always being trimmed ─▶ a durable
//! every topic ─▶ a plain subscriber; a filtered durable
//! ```

mod body;
mod consumers;
mod publishers;
mod recorder;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Consumer, Error, Filters, Item, Selection, TopicOptions};
use tokio::task::JoinSet;

pub(crate) use self::body::marker;
use self::publishers::Publisher;
use self::recorder::Recorder;
use crate::harness::soon;
use crate::history::{History, Key, Outcome, Reader, Topic, Violation, assert_none};

const ORDERS: Topic = "orders";
const TICKS: Topic = "ticks";
const OUTPUTS: &[Topic] = &["invoices", "parcels"];
const TOPICS: [Topic; 6] = [ORDERS, TICKS, OUTPUTS[0], OUTPUTS[1], "debits", "credits"];

/// The producer that publishes orders without ids.
pub(crate) const PLAIN_PRODUCER: u8 = 0;
/// The producer that publishes in transactions.
pub(crate) const TRANSFERRER: u8 = 3;
const PUBLISHERS: [Publisher; 4] = [
    Publisher { producer: PLAIN_PRODUCER, topics: &[ORDERS], gives_ids: false },
    Publisher { producer: 1, topics: &[ORDERS], gives_ids: true },
    Publisher { producer: 2, topics: &[TICKS], gives_ids: true },
    Publisher { producer: TRANSFERRER, topics: &["debits", "credits"], gives_ids: false },
];

const SUBSCRIBER: &str = "subscriber";
const FILTERED: &str = "filtered";
const GROUP: &str = "group";
const TICKER: &str = "ticker";
const TRANSFORM: &str = "transform";

/// Only a failing run waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Workload {
    /// It reconnects, like all the others.
    client: Client,
    recorder: Recorder,
    publishers: JoinSet<()>,
    consumers: JoinSet<()>,
}

impl Workload {
    /// Its clients begin at each of the comma-separated URLs in turn.
    pub(crate) async fn start(urls: &str) -> Self {
        let mut urls: Vec<_> = urls.split(',').collect();
        let mut connect = async |name: &str| {
            let client = Client::builder().name(name).connect(&urls.join(",")).await.unwrap();
            urls.rotate_left(1);
            client
        };
        let (client, recorder) = (connect("checker").await, Recorder::default());
        for topic in TOPICS {
            let options = if topic == TICKS { TopicOptions::new().max_size(256 << 10) } else { TopicOptions::new() };
            client.admin().create_topic(topic, options).await.unwrap();
        }
        recorder.lock().history = expectations();
        let (mut publishers, mut consumers) = (JoinSet::new(), JoinSet::new());

        let subscription = connect(SUBSCRIBER).await.subscribe("**").await.unwrap();
        consumers.spawn(watch(SUBSCRIBER, recorder.clone(), consumers::subscribe(subscription, recorder.clone())));
        let every_third = Selection::new("**").filtered(Filters::new().xpath("/m[@n mod 3 = 0]"));
        for (name, selection, members) in [
            (FILTERED, every_third, 1),
            (GROUP, Selection::new(ORDERS), 2),
            (TICKER, Selection::new(TICKS), 1),
            (TRANSFORM, Selection::new(ORDERS), 1),
        ] {
            let (consumer, options) = match members {
                1 => (Consumer::durable(name), DurableOptions::new()),
                _ => (Consumer::group(name), DurableOptions::new().group()),
            };
            let options =
                options.max_attempts(u16::MAX).backoff(Duration::from_millis(1)).max_backoff(Duration::from_millis(5));
            client.admin().create_durable(name, selection.clone(), options).await.unwrap();
            for _ in 0..members {
                let (own, selection) = (connect(name).await, selection.clone().consumed_by(consumer.clone()));
                let recorder = recorder.clone();
                if name == TRANSFORM {
                    consumers.spawn(watch(name, recorder.clone(), consumers::transform(own, selection, recorder)));
                } else {
                    consumers.spawn(watch(name, recorder.clone(), consumers::consume(own, name, selection, recorder)));
                }
            }
        }
        for publisher in PUBLISHERS {
            let run = publisher.run(connect("publisher").await, recorder.clone());
            publishers.spawn(watch("a publisher", recorder.clone(), run));
        }
        Self { client, recorder, publishers, consumers }
    }

    /// Waits until every publisher has stored this many more messages, and every reader has had more.
    pub(crate) async fn advance(&self, messages: usize) {
        let counts = || {
            let record = self.recorder.lock();
            let stored = PUBLISHERS.map(|it| record.stored.get(&it.producer).map_or(0, BTreeSet::len));
            (
                stored,
                [SUBSCRIBER, FILTERED, GROUP, TICKER, TRANSFORM]
                    .map(|it| record.received.get(it).copied().unwrap_or(0)),
            )
        };
        let (stored, received) = counts();
        let has_advanced = async || {
            let now = counts();
            (0..4).all(|n| now.0[n] >= stored[n] + messages) && (0..5).all(|n| now.1[n] > received[n])
        };
        if !self.wait_until(has_advanced).await {
            panic!(
                "stuck at {:?}, from {stored:?} {received:?}: {:?}",
                counts(),
                self.recorder.lock().history.surprises
            );
        }
    }

    /// Waits until this producer has had a publish that was not stored, or not for certain.
    pub(crate) async fn meet_refusal(&self, producer: u8) {
        let earlier = self.recorder.lock().history.publishes.len();
        self.recorder.lock().is_unpaced = true;
        let has_met = async || {
            let later = &self.recorder.lock().history.publishes[earlier..];
            later.iter().any(|it| it.key.producer == producer && !matches!(it.outcome, Outcome::Stored(_)))
        };
        assert!(self.wait_until(has_met).await, "nothing was refused: {:?}", self.recorder.lock().history.surprises);
        self.recorder.lock().is_unpaced = false;
    }

    /// Waits until the durables that only acknowledge have nothing left.
    pub(crate) async fn drain(&self) {
        let has_drained = self.wait_until(async || self.have_caught_up(&[FILTERED, GROUP, TICKER]).await).await;
        let durables = self.client.admin().durables().await;
        assert!(has_drained, "{:?} {durables:?}", self.recorder.lock().history.surprises);
    }

    /// Requires that no client has met a refusal that only a fault would excuse.
    #[track_caller]
    pub(crate) fn assert_undisturbed(&self) {
        let record = self.recorder.lock();
        assert!(record.refusals.is_empty(), "{:#?}", record.refusals);
    }

    /// Lets every client finish, and requires that no promise was broken.
    pub(crate) async fn finish(self) {
        assert_none(&self.judge().await);
    }

    pub(crate) async fn judge(mut self) -> Vec<Violation> {
        self.recorder.lock().is_ending = true;
        soon(std::mem::take(&mut self.publishers).join_all()).await;
        // If the logs are wrong, consumers may never come to their end.
        let violations = self.history().await.check_publishes_of(ORDERS);
        if !violations.is_empty() {
            return violations;
        }
        let is_quiet = async || {
            self.have_caught_up(&[TRANSFORM, FILTERED, GROUP, TICKER]).await && self.has_subscriber_caught_up().await
        };
        if !self.wait_until(is_quiet).await {
            self.recorder
                .surprise("the consumers did not finish", format!("{:?}", self.client.admin().durables().await));
        }
        let history = self.history().await;
        self.consumers.shutdown().await;
        let deliveries = || history.readers.values().flat_map(Reader::deliveries);
        println!(
            "{} publishes, {} of them not stored; {} deliveries, {} of them marked redelivered",
            history.publishes.len(),
            history.publishes.iter().filter(|it| !matches!(it.outcome, Outcome::Stored(_))).count(),
            deliveries().count(),
            deliveries().filter(|seen| seen.redelivered).count(),
        );
        history.check()
    }

    /// Gives up early if a client has met a surprise.
    async fn wait_until(&self, holds: impl AsyncFn() -> bool) -> bool {
        let began = Instant::now();
        while !soon(holds()).await {
            if began.elapsed() > PATIENCE || !self.recorder.lock().history.surprises.is_empty() {
                return false;
            }
            pause().await;
        }
        true
    }

    async fn have_caught_up(&self, durables: &[&str]) -> bool {
        for name in durables {
            if !self.client.admin().durable(name).await.is_ok_and(|info| info.lag + info.unscanned == 0) {
                return false;
            }
        }
        true
    }

    async fn has_subscriber_caught_up(&self) -> bool {
        let Ok(topics) = self.client.admin().topics(None).await else { return false };
        let stored: u64 = topics.iter().filter(|topic| topic.name != TICKS).map(|topic| topic.last).sum();
        self.recorder.lock().received[SUBSCRIBER] as u64 >= stored
    }

    /// The history so far, with what the topics now hold.
    async fn history(&self) -> History {
        let mut logs = BTreeMap::new();
        for topic in TOPICS.into_iter().filter(|&topic| topic != TICKS) {
            let replay = soon(self.client.subscribe(Selection::replay(topic))).await.unwrap();
            let items: Vec<_> = soon(replay.try_collect()).await.unwrap();
            let seen = |item: &Item| if let Item::Message(message) = item { Some(body::seen(message)) } else { None };
            logs.insert(topic, items.iter().filter_map(seen).collect());
        }
        let history = self.recorder.lock().history.clone();
        // Most of this topic is gone, but only what its durable had been given.
        let ticks: BTreeMap<_, _> = history.readers[TICKER].deliveries().map(|seen| (seen.position, *seen)).collect();
        logs.insert(TICKS, ticks.into_values().collect());
        History { logs, ..history }
    }
}

fn expectations() -> History {
    let reader = |is_ordered, wants: fn(Topic, Key) -> bool| Reader { wants, is_ordered, events: Vec::new() };
    let readers = [
        (SUBSCRIBER, reader(true, |topic, _| topic != TICKS)),
        (FILTERED, reader(true, |_, key| key.number % 3 == 0)),
        (GROUP, reader(false, |topic, _| topic == ORDERS)),
        (TICKER, reader(true, |topic, _| topic == TICKS)),
    ];
    History { readers: readers.into(), transforms: vec![(ORDERS, OUTPUTS)], ..History::default() }
}

async fn watch(name: &str, recorder: Recorder, client: impl Future<Output = Result<(), Error>>) {
    if let Err(error) = client.await {
        recorder.surprise(name, error);
    }
}

/// Between two looks at something that nothing signals.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(3)).await;
}
