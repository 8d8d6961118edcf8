//! A client without a link, whose broker is the test, and a KMC that tells the truth.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use tidings_trust::{Anchor, Card, Grant, Identity, Pass, Protector, Release, Root, Statement, Wallet, Wrapped};
use tidings_wire::admin::{Answer, Charter, Credentials, DurableInfo, Mode, Request, TopicInfo};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{DeliveryHead, Packet, Subscribe, Welcome};
use tidings_wire::{Code, Draft, Grasp, Limits, LogName, Notes, Notice, Record, Refusal, Signed, Timestamp, build};

use crate::connection::Connection;
use crate::shared::Shared;
use crate::{Client, Error, Item, Selection, Subscription};

/// The topics, which are named after their modes.
pub(super) const OPEN: LogName = LogName { topic: 1, shard: 0 };
pub(super) const SIGNED: LogName = LogName { topic: 2, shard: 0 };
pub(super) const SEALED: LogName = LogName { topic: 3, shard: 0 };

pub(super) struct Rig {
    pub(super) client: Client,
    kmc: Identity,
    /// May publish to `*/ann/**`.
    pub(super) ann: Identity,
    roots: Vec<Root>,
    /// Whether the subscriber's pass has the keys of `sealed`.
    pub(super) releases_keys: bool,
    version: u64,
    sequence: u64,
    pub(super) pulls: usize,
    /// The answers to the next pulls, in place of the truth.
    pub(super) next_pulls: VecDeque<Result<Credentials, Refusal>>,
    /// What the broker says of any durable.
    pub(super) durable: Option<DurableInfo>,
    /// A session, and the topics that the broker says are in it. By the KMC's word, `sealed` is in `day`.
    pub(super) listed: (&'static str, Vec<&'static str>),
    pub(super) subscribes: Vec<Subscribe>,
    pub(super) verdicts: Vec<String>,
    pub(super) credit: usize,
    /// All that the client has sent.
    pub(super) heard: Vec<u8>,
}

impl Rig {
    pub(super) fn new(window: u32) -> Self {
        let kmc = Identity::generate("kmc", Anchor::default());
        let anchor = Anchor { kmc: kmc.key(), ..Anchor::default() };
        let bob = Some(Arc::new(Identity::generate("bob", anchor.clone())));
        let shared = Arc::new(Shared::new(Connection::new(1, window, bob.clone()), bob));
        let welcome = Welcome { cloud: "cloud".to_owned(), message_size: 1 << 20, ..Welcome::default() };
        shared.connection.lock().link_made(&welcome);
        let (client, ann) =
            (Client::new(shared, None, window, Default::default()).unwrap(), Identity::generate("ann", anchor));
        let (sequence, pulls, subscribes, verdicts, credit, heard) = Default::default();
        let (roots, releases_keys, version) = (vec![Root::generate()], true, 1);
        let (next_pulls, durable, listed) = Default::default();
        Self {
            client,
            kmc,
            ann,
            roots,
            releases_keys,
            version,
            sequence,
            pulls,
            next_pulls,
            durable,
            listed,
            subscribes,
            verdicts,
            credit,
            heard,
        }
    }

    pub(super) fn rotate(&mut self) {
        self.roots.push(Root::generate());
        self.version += 1;
    }

    /// The subscriber's as they are now, without cards.
    pub(super) fn credentials(&self, unconfirmed: bool) -> Credentials {
        let pass = self.pass(self.client.identity().unwrap(), self.releases_keys);
        build!(Credentials { pass: pass, unconfirmed: unconfirmed })
    }

    fn pass(&self, holder: &Identity, has_keys: bool) -> Signed {
        let epoch = self.roots.len() as u32;
        let signed = build!(Charter { id: SIGNED.topic, mode: Mode::Signed, key_depth: 1 });
        let route_on = vec!["/m/@to".to_owned()];
        let sealed = build!(Charter {
            id: SEALED.topic,
            mode: Mode::Sealed,
            key_depth: 1,
            epoch: epoch,
            route_on: route_on,
            session: Some("day".to_owned())
        });
        let node = Release::of(&"**".parse().unwrap(), "sealed", 1).into_node();
        let keyring = Wrapped::keyring(&holder.public_half(), sealed.id, &node, (1..).zip(&self.roots)).unwrap();
        let pass = build!(Pass {
            version: self.version,
            name: holder.name().to_owned(),
            key: holder.key(),
            grants: vec![Grant::new(holder.name(), "**").publish().subscribe()],
            charters: BTreeMap::from([("signed".to_owned(), signed), ("sealed".to_owned(), sealed)]),
            keyrings: has_keys.then(|| ("sealed".to_owned(), keyring)).into_iter().collect(),
        });
        pass.sign(&self.kmc)
    }

    /// Ann's next record.
    pub(super) fn record(&mut self, path: &str, body: &str) -> Vec<u8> {
        self.record_by(&self.ann.clone(), path, body)
    }

    pub(super) fn record_by(&mut self, signer: &Identity, path: &str, body: &str) -> Vec<u8> {
        let wallet = Wallet::new(signer.clone(), &self.pass(signer, true)).unwrap();
        let (plain, limits, mut protector, mut out) =
            (self.plain(path, body), Limits::default(), Protector::default(), Vec::new());
        let mut batch = protector.begin(&wallet, &limits, &mut out);
        batch.push(&Record::read(&plain).unwrap()).unwrap();
        batch.finish();
        out
    }

    pub(super) fn plain(&mut self, path: &str, body: &str) -> Vec<u8> {
        let (mut draft, mut record) = (Draft::new(path, body.as_bytes()), Vec::new());
        self.sequence += 1;
        (draft.producer, draft.sequence) = (7, self.sequence);
        draft.encode(&mut record);
        record
    }

    pub(super) fn deliver(&mut self, log: LogName, position: u64, record: &[u8]) {
        self.deliver_with(log, position, Notes::default(), record);
    }

    pub(super) fn deliver_with(&mut self, log: LogName, through: u64, notes: Notes, record: &[u8]) {
        let (key, mut frames) = (self.key(), FrameBuffer::default());
        frames.deliver(&DeliveryHead { key, log, stored_time: Timestamp::default(), through }, notes, record);
        let (frames, mut assembler) = (frames.take(), Assembler::new(usize::MAX));
        let mut unread = frames.as_slice();
        self.send(Packet::decode(assembler.next(&mut unread).unwrap().unwrap()).unwrap());
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.send(Packet::Notice(self.key(), notice));
    }

    fn key(&self) -> u64 {
        self.subscribes.last().unwrap().key
    }

    fn send(&self, packet: Packet<'_>) {
        self.client.shared().change(|connection| connection.handle(packet)).unwrap();
        self.client.shared().announce();
    }

    pub(super) async fn subscribe(&mut self, selection: impl Into<Selection>) -> Result<Subscription, Error> {
        let client = self.client.clone();
        self.serve(client.subscribe(selection)).await
    }

    /// All that the stream has to yield: `POSITION PUBLISHER BODY`, or `POSITION CAUSE`.
    pub(super) async fn story(&mut self, subscription: &mut Subscription) -> Vec<String> {
        let mut story = Vec::new();
        while let Some(item) = self.serve(subscription.next_arrived()).await {
            story.push(match item.unwrap() {
                Item::Message(it) => {
                    let (again, body) = (if it.is_redelivered() { " again" } else { "" }, it.body());
                    let body = String::from_utf8_lossy(&body[..body.len().min(20)]);
                    format!("{} {} {body}{again}", it.position(), it.publisher().unwrap_or("-"))
                }
                Item::Withheld(it) => format!("{} {}", it.position, it.cause),
                Item::Unevaluated(it) => format!("{} unevaluated", it.position),
                other => other.to_string(),
            });
        }
        story
    }

    pub(super) async fn next(&mut self, subscription: &mut Subscription) -> Option<Result<Item, Error>> {
        self.serve(subscription.next()).await
    }

    pub(super) async fn serve<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            let outcome = call.as_mut().now_or_never();
            self.listen();
            match outcome {
                Some(outcome) => return outcome,
                None => tokio::task::yield_now().await,
            }
        }
    }

    /// Answers what the client has to say.
    pub(super) fn listen(&mut self) {
        let shared = self.client.shared().clone();
        while let Some(errand) = shared.change(Connection::take_errand) {
            shared.change(|connection| connection.finish(errand.run()));
            shared.announce();
        }
        let (frames, mut assembler) = (shared.change(Connection::take_output), Assembler::new(usize::MAX));
        self.heard.extend_from_slice(&frames);
        let mut unread = frames.as_ref();
        while let Some(packet) = assembler.next(&mut unread).unwrap() {
            match Packet::decode(packet).unwrap() {
                Packet::Request(number, request) => {
                    let answer = self.answer(*request);
                    self.send(Packet::Answer(number, Box::new(answer)));
                }
                Packet::SignedSubscribe(packet) => self.confirm(packet.read().unwrap()),
                Packet::Credit(_, bytes) => self.credit += bytes as usize,
                Packet::Acknowledge(it) => {
                    let verdict = format!("{:?}", it.verdict);
                    self.verdicts.push(format!("{} {:?}", verdict.split('(').next().unwrap(), it.positions));
                }
                Packet::Unsubscribe(_) | Packet::Sync(_) => {}
                other => panic!("unexpected: {other:?}"),
            }
        }
    }

    fn answer(&mut self, request: Request) -> Result<Answer, Refusal> {
        let signers = match (request, &self.durable) {
            (Request::Credentials { signers }, _) => signers,
            (Request::ShowDurable { .. }, Some(durable)) => return Ok(Answer::Durable(Box::new(durable.clone()))),
            (Request::SetDurable { filters, .. }, Some(durable)) => {
                let mut durable = durable.clone();
                durable.filters = filters.unwrap_or(durable.filters);
                return Ok(Answer::Durable(Box::new(durable)));
            }
            (Request::ListTopics { after }, _) => {
                let charter = Some(Box::new(build!(Charter { session: Some(self.listed.0.to_owned()) })));
                let topic = |name: &&str| build!(TopicInfo { name: (*name).to_owned(), charter: charter.clone() });
                return Ok(Answer::Topics(self.listed.1.iter().filter(|_| after.is_none()).map(topic).collect()));
            }
            _ => return Err(Refusal::new(Code::NotFound, "none")),
        };
        self.pulls += 1;
        if let Some(answer) = self.next_pulls.pop_front() {
            return answer.map(|it| Answer::Credentials(Box::new(it)));
        }
        let cards = signers.iter().filter(|signer| signer.key == self.ann.key()).map(|signer| {
            let (name, publish) = ("ann".to_owned(), vec!["*/ann/**".to_owned()]);
            build!(Card { charter: signer.charter, name: name, key: signer.key, publish: publish }).sign(&self.kmc)
        });
        let pass = self.pass(self.client.identity().unwrap(), self.releases_keys);
        Ok(Answer::Credentials(Box::new(build!(Credentials { pass: pass, cards: cards.collect() }))))
    }

    fn confirm(&mut self, subscribe: Subscribe) {
        let is_consumer = subscribe.selection.consumer.is_some();
        self.subscribes.push(subscribe);
        for log in [OPEN, SIGNED, SEALED] {
            self.notify(match is_consumer {
                true => Notice::Attached(Grasp { durable: 1, log, epoch: 1 }),
                false => Notice::Covered { log, through: 0, until: None },
            });
        }
        self.notify(Notice::Subscribed { id: self.subscribes.len() as u64, revision: SEALED.topic });
    }
}
