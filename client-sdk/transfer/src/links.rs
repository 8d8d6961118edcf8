//! An end's connections: its own client, which moves when its broker fails, and others that each keep to one broker.
//!
//! All subscribe to the same inbox. A broker delivers to an inbox that it has itself before it asks the cloud, so a
//! packet passes one broker wherever both ends are connected, and finds its way even where they are not.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Client, Error, Item, Message, PendingReceipt, Publication, Subscription};
use tidings_rendezvous::{is_final, new_inbox};
use tidings_trust::Rights;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::time::{sleep, timeout};

use crate::MOST_PATHS;

/// The path of the end's own client.
const HOME: usize = 0;
/// Bytes that a broker has yet to pass on. With one more fragment they are within a client's credit.
const MOST_UNCONFIRMED: usize = 2 << 20;
/// What a packet counts as at least, so that few pile up in a client that is reconnecting.
const LEAST_WEIGHT: usize = 8 << 10;
/// Packets that are handled together, and so answered with one status.
const MOST_AT_ONCE: usize = 16;
/// A transfer waits this long for its other brokers, and then begins without them.
const WORTH_WAITING: Duration = Duration::from_secs(2);
const DIAL_TIME: Duration = Duration::from_secs(15);
/// The pause before a broker that has failed is tried again, and before the own client subscribes again.
const REDIAL_PAUSE: Duration = Duration::from_secs(3);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_millis(100);

/// With the broker that was asked for, unless it is the own client's.
type Dial = BoxFuture<'static, (Option<String>, Result<Link, Error>)>;

pub(crate) struct Links {
    home: Client,
    inbox: String,
    paths: [Option<Link>; MOST_PATHS],
    /// The one that is read first, so that each has its turn.
    first: usize,
    dials: FuturesUnordered<Dial>,
    attempts: HashMap<String, Attempt>,
    /// Bytes, by broker.
    sent: BTreeMap<String, u64>,
}

enum Attempt {
    Began(Instant),
    Failed(Instant),
}

struct Link {
    client: Client,
    broker: String,
    packets: Subscription,
    unconfirmed: VecDeque<(PendingReceipt, usize)>,
    weight: usize,
}

impl Links {
    pub(crate) async fn open(home: Client) -> Result<Self, Error> {
        let inbox = new_inbox(&home, &format!("{}/files", Rights::DROP_BOX))?;
        let (mut paths, first, dials, attempts, sent): ([Option<Link>; MOST_PATHS], _, _, _, _) = Default::default();
        paths[HOME] = Some(Link::open(home.clone(), &inbox).await?);
        Ok(Self { home, inbox, paths, first, dials, attempts, sent })
    }

    pub(crate) fn inbox(&self) -> &str {
        &self.inbox
    }

    pub(crate) fn brokers(&self) -> Vec<String> {
        self.paths.iter().flatten().map(|link| link.broker.clone()).collect()
    }

    /// The largest packet that all its brokers take.
    pub(crate) fn largest_packet(&self) -> usize {
        let sizes = self.paths.iter().flatten().map(|link| link.client.max_message_size());
        sizes.fold(self.home.max_message_size(), usize::min)
    }

    pub(crate) fn sent(&self) -> &BTreeMap<String, u64> {
        &self.sent
    }

    /// Works towards links to so many live brokers, keeping those that it has.
    pub(crate) fn spread(&mut self, paths: usize, now: Instant) {
        let (home, linked, mut live) = (self.home.broker(), self.brokers(), self.home.brokers());
        let attempt = |name: &String| self.attempts.get(name);
        live.retain(|it| it.is_open && it.name != home && !matches!(attempt(&it.name), Some(Attempt::Failed(_))));
        live.sort_by_key(|it| (!linked.contains(&it.name), attempt(&it.name).is_none(), it.load));
        self.keep_to(live.iter().take(paths - 1).map(|offer| &offer.name), now);
    }

    /// Works towards links to these brokers and its own client's, and to no others.
    pub(crate) fn keep_to<'a>(&mut self, brokers: impl Iterator<Item = &'a String> + Clone, now: Instant) {
        let home = self.home.broker();
        self.attempts.retain(|_, attempt| !matches!(attempt, Attempt::Failed(at) if *at + REDIAL_PAUSE <= now));
        for path in &mut self.paths[HOME + 1..] {
            path.take_if(|link| link.broker == home || brokers.clone().all(|wanted| *wanted != link.broker));
        }
        for wanted in brokers.filter(|wanted| **wanted != home) {
            let others = self.paths[HOME + 1..].iter().flatten();
            let has_room = others.clone().count() + self.attempts.len() < MOST_PATHS - 1;
            if has_room && !self.attempts.contains_key(wanted) && others.clone().all(|link| link.broker != *wanted) {
                self.dial(wanted.clone(), now);
            }
        }
        if let Some(link) = &mut self.paths[HOME] {
            link.broker = home;
        }
    }

    fn dial(&mut self, broker: String, now: Instant) {
        self.attempts.insert(broker.clone(), Attempt::Began(now));
        let (home, inbox) = (self.home.clone(), self.inbox.clone());
        self.dials.push(Box::pin(async move {
            let link = timeout(DIAL_TIME, async { Link::open(home.twin_at(&broker).await?, &inbox).await }).await;
            (Some(broker), link.unwrap_or(Err(Error::NoAnswer)))
        }));
    }

    /// Whether a link is being made, and may well be there in a moment.
    pub(crate) fn expects_more(&self, now: Instant) -> bool {
        self.attempts.values().any(|attempt| matches!(attempt, Attempt::Began(at) if now < *at + WORTH_WAITING))
    }

    pub(crate) fn has_room(&self, path: usize) -> bool {
        self.paths[path].as_ref().is_some_and(Link::has_room)
    }

    /// It never waits. A packet that the client cannot take, or the broker pass on, is one more that is lost.
    pub(crate) fn send(&mut self, path: usize, inbox: &str, packet: &[u8]) {
        let Some(link) = &mut self.paths[path] else { return };
        let publishing = link.client.publish(Publication::raw(inbox, packet).uncompressed());
        if let Some(Ok(receipt)) = unconstrained(publishing).now_or_never() {
            let weight = packet.len().max(LEAST_WEIGHT);
            link.unconfirmed.push_back((receipt, weight));
            link.weight += weight;
            *self.sent.entry(link.broker.clone()).or_default() += packet.len() as u64;
        }
    }

    pub(crate) fn send_everywhere(&mut self, inbox: &str, packet: &[u8]) {
        (0..MOST_PATHS).for_each(|path| self.send(path, inbox, packet));
    }

    /// The packets that have come, with their paths. There are none if only links or their room have changed. Nothing
    /// is lost if the wait is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Vec<(usize, Message)>, Error> {
        consume_budget().await;
        poll_fn(|cx| {
            let mut packets = Vec::from_iter(ready!(self.poll_next(cx))?);
            while packets.len() < MOST_AT_ONCE
                && let Poll::Ready(Some(packet)) = self.poll_next(cx)?
            {
                packets.push(packet);
            }
            Poll::Ready(Ok(packets))
        })
        .await
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<(usize, Message)>, Error>> {
        if let Poll::Ready(Some((broker, outcome))) = self.dials.poll_next_unpin(cx) {
            match outcome {
                Ok(link) => self.adopt(broker, link),
                Err(error) => self.lose(broker, error)?,
            }
            return Poll::Ready(Ok(None));
        }
        for path in (self.first..MOST_PATHS).chain(0..self.first) {
            let Some(Poll::Ready(outcome)) = self.paths[path].as_mut().map(|link| link.poll(cx)) else { continue };
            self.first = path + 1;
            return Poll::Ready(outcome.map(|packet| packet.map(|packet| (path, packet))).or_else(|error| {
                let broker = self.paths[path].take().map(|link| link.broker).filter(|_| path != HOME);
                self.lose(broker, error).map(|()| None)
            }));
        }
        Poll::Pending
    }

    fn adopt(&mut self, broker: Option<String>, link: Link) {
        let Some(broker) = broker else { return self.paths[HOME] = Some(link) };
        self.attempts.remove(&broker);
        if let Some(free) = self.paths[HOME + 1..].iter_mut().find(|path| path.is_none()) {
            *free = Some(link);
        }
    }

    fn lose(&mut self, broker: Option<String>, error: Error) -> Result<(), Error> {
        match broker {
            Some(broker) => {
                tracing::debug!(%broker, %error, "a path is lost");
                self.attempts.insert(broker, Attempt::Failed(Instant::now()));
            }
            None if is_final(&error) => return Err(error),
            // As when another link, made just as the client moved to its broker, has taken the inbox over.
            None => {
                let (home, inbox) = (self.home.clone(), self.inbox.clone());
                self.dials.push(Box::pin(async move {
                    sleep(RESUBSCRIBE_PAUSE).await;
                    (None, Link::open(home, &inbox).await)
                }));
            }
        }
        Ok(())
    }
}

impl Link {
    async fn open(client: Client, inbox: &str) -> Result<Self, Error> {
        let packets = client.subscribe(inbox).await?;
        Ok(Self { broker: client.broker(), client, packets, unconfirmed: VecDeque::new(), weight: 0 })
    }

    fn has_room(&self) -> bool {
        self.weight < MOST_UNCONFIRMED
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>, Error>> {
        let had_room = self.has_room();
        while let Some((receipt, weight)) = self.unconfirmed.front_mut()
            && let Poll::Ready(outcome) = receipt.poll_unpin(cx)
        {
            self.weight -= *weight;
            self.unconfirmed.pop_front();
            outcome.err().filter(is_final).map_or(Ok(()), Err)?;
        }
        if self.has_room() && !had_room {
            return Poll::Ready(Ok(None));
        }
        Poll::Ready(match ready!(self.packets.poll_next_unpin(cx)) {
            Some(Ok(Item::Message(packet))) => Ok(Some(packet)),
            Some(other) => other.map(|_| None),
            None => Err(Error::Closed("the inbox is gone".to_owned())),
        })
    }
}
