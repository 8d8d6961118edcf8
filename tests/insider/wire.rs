//! The native protocol by hand, as an identity.

use tidings_client::{Identity, Selection};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Connector, FrameSink, FrameSource};
use tidings_trust::SubscribeSigner;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, PublishHead, Receipt, VERSION, take_delivered};
use tidings_wire::{Notice, Refusal, Signed};

use crate::harness::soon;

pub(crate) struct Wire {
    identity: Identity,
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    assembler: Assembler,
    signer: SubscribeSigner,
    published: u64,
}

impl Wire {
    pub(crate) async fn open(identity: &Identity, url: &str) -> Self {
        let link = soon(Connector::new(identity).unwrap().connect(&url.parse().unwrap())).await.unwrap();
        let ((source, sink), assembler) = (link.split(), Assembler::new(usize::MAX));
        let (identity, input, signer) =
            (identity.clone(), ReadBuffer::default(), SubscribeSigner::new(Default::default()));
        let mut wire = Self { identity, source, sink, input, assembler, signer, published: 0 };
        // It sends no heartbeats.
        wire.send(|out| out.hello(&Hello { versions: vec![VERSION], heartbeat_ms: 60_000, ..Hello::default() })).await;
        let challenge = wire.wait_for(|packet| if let Packet::Welcome(it) = packet { it.challenge } else { None });
        wire.signer = SubscribeSigner::new(challenge.await.unwrap());
        wire
    }

    pub(crate) async fn send(&mut self, compose: impl FnOnce(&mut FrameBuffer)) {
        let mut frames = FrameBuffer::default();
        compose(&mut frames);
        soon(self.sink.send(&frames.take())).await.unwrap();
    }

    /// What the KMC has signed for this identity.
    pub(crate) async fn pass(&mut self) -> Signed {
        self.send(|out| out.request(1, &Request::Credentials { signers: Vec::new() })).await;
        let answer = self.wait_for(|packet| if let Packet::Answer(_, answer) = packet { Some(*answer) } else { None });
        match answer.await.flatten().unwrap() {
            Answer::Credentials(credentials) => credentials.pass,
            other => panic!("expected credentials, not {other:?}"),
        }
    }

    pub(crate) async fn publish(&mut self, record: &[u8]) -> Result<Receipt, Refusal> {
        self.published += 1;
        let head = PublishHead { number: self.published, settled: 0 };
        self.send(|out| out.publish_record(head, record)).await;
        let verdict = |packet: Packet<'_>| match packet {
            Packet::Receipt(receipt) => Some(Ok(receipt)),
            Packet::Rejection(rejection) => Some(Err(rejection.refusal)),
            _ => None,
        };
        self.wait_for(verdict).await?
    }

    /// The frames of this connection's next subscribe.
    pub(crate) fn sign_subscribe(&mut self, key: u64, selection: &Selection) -> Vec<u8> {
        let mut frames = FrameBuffer::default();
        frames.signed_subscribe(key, 1 << 30, selection, |json| self.signer.sign(&self.identity, key, json));
        frames.take()
    }

    /// The records of a topic, as the broker delivers them.
    pub(crate) async fn log(&mut self, topic: &str) -> Vec<Vec<u8>> {
        let subscribe = self.sign_subscribe(1, &Selection::replay(format!("{topic}/**")));
        self.replay(&subscribe).await.unwrap()
    }

    /// Sends the frames of a replay's subscribe, and gathers the records that come of it.
    pub(crate) async fn replay(&mut self, subscribe: &[u8]) -> Result<Vec<Vec<u8>>, Refusal> {
        self.send(|out| out.extend(subscribe)).await;
        let mut records = Vec::new();
        let gather = |packet: Packet<'_>| match packet {
            Packet::Delivery(_, mut items) => {
                while !items.is_empty() {
                    records.push(take_delivered(&mut items).unwrap().2.as_bytes().to_vec());
                }
                None
            }
            Packet::Notice(_, Notice::Ended) => Some(Ok(())),
            Packet::Notice(_, Notice::Refused(refusal)) => Some(Err(refusal)),
            _ => None,
        };
        let outcome = self.wait_for(gather).await.flatten();
        assert!(outcome.is_ok() || records.is_empty(), "a refused replay was given messages");
        outcome.map(|()| records)
    }

    /// Reads packets until `pick` takes one, or the broker closes the connection.
    async fn wait_for<T>(&mut self, mut pick: impl FnMut(Packet<'_>) -> Option<T>) -> Result<T, Refusal> {
        loop {
            let (mut unread, mut picked) = (self.input.unread(), None);
            while picked.is_none()
                && let Some(packet) = self.assembler.next(&mut unread).unwrap()
            {
                match Packet::decode(packet).unwrap() {
                    Packet::Close(reason) => return Err(reason),
                    packet => picked = pick(packet),
                }
            }
            self.input.keep_last(unread.len());
            if let Some(picked) = picked {
                return Ok(picked);
            }
            assert!(soon(self.source.receive(&mut self.input)).await.unwrap(), "the broker hung up without a word");
        }
    }
}
