//! A connection with an identity, and at the far end of its link a broker and a KMC that do as a test says.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tidings_trust::{Anchor, Card, Grant, Identity, Opener, Pass, Release, Root, Statement, Wallet, Wrapped};
use tidings_wire::admin::{Answer, Charter, Credentials, Mode, Request, SchemaFile, Storage};
use tidings_wire::frame::Assembler;
use tidings_wire::packet::{Packet, Receipt, Rejection, Welcome};
use tidings_wire::{Code, Draft, LogName, Record, Records, Refusal, Signed, build};

use crate::PendingReceipt;
use crate::connection::Connection;
use crate::publishing::Report;

pub(super) struct Rig {
    pub(super) connection: Connection,
    assembler: Assembler,
    kmc: Identity,
    identity: Identity,
    /// With every key that there has been, from epoch 1.
    roots: Vec<Root>,
    pass: Pass,
    /// Of `pay`, by version from 1.
    pub(super) schemas: Vec<String>,
    pub(super) credit: usize,
    /// Those that have no answer yet.
    pub(super) requests: VecDeque<(u64, Request)>,
    pub(super) pulls: usize,
    /// All that has been written.
    pub(super) wire: Vec<u8>,
}

/// A record as the broker got it.
pub(super) struct Sent {
    pub(super) number: u64,
    pub(super) settled: u64,
    pub(super) bytes: Vec<u8>,
}

impl Sent {
    pub(super) fn record(&self) -> Record<'_> {
        Record::read(&self.bytes).unwrap()
    }

    pub(super) fn epoch(&self) -> Option<u32> {
        self.record().seal().map(|seal| seal.epoch)
    }
}

impl Rig {
    /// `ann` may publish to `pay`, which is sealed, and to `news`, which does not exist. No pull has been answered.
    pub(super) fn new() -> Self {
        let kmc = Identity::generate("kmc", Anchor::default());
        let identity = Identity::generate("ann", Anchor { kmc: kmc.key(), authority: String::new() });
        let pass = build!(Pass { name: "ann".to_owned(), key: identity.key() });
        let connection = Connection::new(7, 1 << 20, Some(Arc::new(identity.clone())));
        let (schemas, requests, pulls, wire) = Default::default();
        let (assembler, roots, credit) = (Assembler::new(0), vec![Root::generate()], 4 << 20);
        let mut rig =
            Self { connection, assembler, kmc, identity, roots, pass, schemas, credit, requests, pulls, wire };
        ["pay/**", "news/**"].into_iter().for_each(|pattern| rig.grant(pattern));
        rig.charter("pay", Mode::Sealed);
        rig.reconnect();
        rig
    }

    pub(super) fn grant(&mut self, pattern: &str) {
        self.pass.grants.push(Grant::new("ann", pattern).publish().subscribe());
        self.pass.version += 1;
    }

    pub(super) fn charter(&mut self, topic: &str, mode: Mode) {
        let id = self.pass.charters.get(topic).map_or(self.pass.charters.len() as u64 + 1, |charter| charter.id);
        let epoch = if mode == Mode::Sealed { self.roots.len() as u32 } else { 0 };
        self.pass.charters.insert(topic.to_owned(), build!(Charter { id: id, mode: mode, key_depth: 1, epoch: epoch }));
        let node = Release::of(&"**".parse().unwrap(), topic, 1).into_node();
        let keyring = Wrapped::keyring(&self.identity.public_half(), id, &node, (1..).zip(&self.roots));
        self.pass.keyrings.insert(topic.to_owned(), keyring.unwrap());
        self.pass.version += 1;
    }

    pub(super) fn rotate(&mut self) {
        self.roots.push(Root::generate());
        self.charter("pay", Mode::Sealed);
    }

    pub(super) fn epoch(&self) -> u32 {
        self.roots.len() as u32
    }

    pub(super) fn signed_pass(&self) -> Signed {
        self.pass.sign(&self.kmc)
    }

    pub(super) fn reconnect(&mut self) {
        self.connection.link_broke("cut");
        let (message_size, headers_size, path_size) = (16 << 20, 999, 99);
        let welcome =
            Welcome { publish_credit: self.credit, message_size, headers_size, path_size, ..Welcome::default() };
        self.connection.link_made(&welcome);
        (self.assembler, self.requests) = (Assembler::new(usize::MAX), VecDeque::new());
    }

    pub(super) fn publish(&mut self, path: &str, xml: &str) -> PendingReceipt {
        let mut draft = Draft::new(path, xml.as_bytes());
        draft.content_type = Some("application/xml");
        self.queue(draft)
    }

    pub(super) fn queue(&mut self, draft: Draft<'_>) -> PendingReceipt {
        self.connection.publish(draft, Report::Caller).unwrap().unwrap()
    }

    /// Does what the writer would until nothing is left, and answers nothing.
    pub(super) fn write(&mut self) -> Vec<Sent> {
        let mut sent = Vec::new();
        while self.connection.has_output() {
            match self.connection.take_errand() {
                Some(errand) => self.connection.finish(errand.run()),
                None => sent.extend(self.write_piece()),
            }
        }
        sent
    }

    pub(super) fn write_piece(&mut self) -> Vec<Sent> {
        let (frames, mut sent) = (self.connection.take_output(), Vec::new());
        self.wire.extend_from_slice(&frames);
        let mut unread = frames.as_ref();
        while let Some(packet) = self.assembler.next(&mut unread).unwrap() {
            match Packet::decode(packet).unwrap() {
                Packet::Publish(head, records) => {
                    sent.extend((head.number..).zip(Records::new(records)).map(|(number, record)| Sent {
                        number,
                        settled: head.settled,
                        bytes: record.as_bytes().to_vec(),
                    }))
                }
                Packet::Request(number, request) => self.requests.push_back((number, *request)),
                _ => {}
            }
        }
        sent
    }

    /// As [`write`](Self::write), but answers every request.
    pub(super) fn serve(&mut self) -> Vec<Sent> {
        let mut sent = self.write();
        for _ in 0..100 {
            if !self.answer() {
                return sent;
            }
            sent.extend(self.write());
        }
        panic!("the client asks and asks");
    }

    /// Answers the oldest request, if there is one.
    pub(super) fn answer(&mut self) -> bool {
        let answer = match self.requests.front() {
            None => return false,
            Some((_, Request::ShowSchema { version: Some(version), .. })) => {
                Answer::Schema(vec![SchemaFile::new("pay.xsd", &*self.schemas[*version as usize - 1])])
            }
            Some(_) => {
                let versions = self.schemas.last().map(|_| ("pay".to_owned(), self.schemas.len() as u32));
                let schemas = BTreeMap::from_iter(versions);
                self.pulls += 1;
                Answer::Credentials(Box::new(build!(Credentials { pass: self.signed_pass(), schemas: schemas })))
            }
        };
        self.answer_with(Ok(answer));
        true
    }

    pub(super) fn answer_with(&mut self, answer: Result<Answer, Refusal>) {
        let (number, _) = self.requests.pop_front().unwrap();
        self.connection.handle(Packet::Answer(number, Box::new(answer))).unwrap();
    }

    pub(super) fn store(&mut self, number: u64, position: u64) {
        let (log, storage) = (LogName::default(), Storage::Disk);
        let receipt = Receipt { number, count: 1, log, position, storage, duplicate: false };
        self.connection.handle(Packet::Receipt(receipt)).unwrap();
    }

    pub(super) fn refuse(&mut self, number: u64, code: Code) {
        let rejection = Rejection { number, count: 1, refusal: Refusal::new(code, "no") };
        self.connection.handle(Packet::Rejection(rejection)).unwrap();
    }

    /// The body, as a subscriber gets it.
    pub(super) fn open(&self, record: &Record<'_>) -> String {
        let card = |charter: &Charter| {
            let (key, all) = (self.identity.key(), vec!["**".to_owned()]);
            build!(Card { charter: charter.id, key: key, publish: all.clone(), answer: all }).sign(&self.kmc)
        };
        let cards: Vec<_> = self.pass.charters.values().map(card).collect();
        let wallet = Wallet::new(self.identity.clone(), &self.signed_pass()).unwrap().with_cards(&cards).unwrap();
        let mut plain = Vec::new();
        String::from_utf8(Opener::default().open(&wallet, record, &mut plain).unwrap().record.body().to_vec()).unwrap()
    }

    pub(super) fn has_leaked(&self, text: &str) -> bool {
        self.wire.windows(text.len()).any(|window| window == text.as_bytes())
    }
}
