//! A gateway, and a client of MQTT 5 that reads and writes with `rmqtt-codec` alone.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::time::Duration;

use bytes::BytesMut;
use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{self, Packet, PublishProperties, QoS, SubscriptionOptions};
use tempfile::TempDir;
use tidings_core::{Broker, Caller, Event, Events, Session, Settings};
use tidings_gateway::Naming;
use tidings_transport::Foyer;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Draft, Notice, Refusal, Selection};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::codec::{Decoder, Encoder};
use tokio_util::sync::CancellationToken;

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

pub(crate) struct Gateway {
    pub(crate) broker: Broker,
    pub(crate) stopping: CancellationToken,
    foyer: Foyer,
    _data: TempDir,
}

impl Gateway {
    pub(crate) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let data = TempDir::new().unwrap();
        let mut settings = Settings::new(data.path());
        adjust(&mut settings);
        let broker = Broker::open(&settings).await.unwrap();
        tokio::spawn(tidings_mqtt::keep_up(broker.clone()));
        Self { broker, stopping: CancellationToken::new(), foyer: Foyer::default(), _data: data }
    }

    pub(crate) fn dial(&self) -> Client {
        self.dial_mounted(None)
    }

    pub(crate) fn dial_mounted(&self, mount: Option<&str>) -> Client {
        let naming = Naming::from_url(mount.map(|mount| ("mount".to_owned(), mount.to_owned())).into_iter()).unwrap();
        let (stream, served) = tokio::io::duplex(64 << 10);
        let ticket = Box::new(self.foyer.enter(([127, 0, 0, 1], 1).into()));
        let (broker, stopping, (source, sink)) = (self.broker.clone(), self.stopping.clone(), tokio::io::split(served));
        tokio::spawn(async move { tidings_mqtt::serve(source, sink, ticket, &broker, &naming, &stopping).await });
        Client { stream, input: BytesMut::new(), codec: v5::Codec::default(), passed: VecDeque::new(), last_id: 0 }
    }

    pub(crate) async fn connect(&self, connect: v5::Connect) -> (Client, v5::ConnectAck) {
        let mut client = self.dial();
        let ack = client.connect(connect).await;
        (client, ack)
    }

    /// A client with a clean session.
    pub(crate) async fn client(&self) -> Client {
        self.connect(clean("")).await.0
    }

    pub(crate) async fn subscriber(&self, filter: &str, qos: u8) -> Client {
        let mut client = self.client().await;
        assert_eq!(client.subscribe(filter, options(qos)).await, qos);
        client
    }

    /// A client of MQTT 3.1.1, to be spoken for in bytes.
    pub(crate) async fn older_client(&self) -> Client {
        let mut client = self.dial();
        client.write(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0").await;
        client.expect(b"\x20\x02\0\0").await;
        client
    }

    /// Publishes each at QoS 1 from a new client.
    pub(crate) async fn fill(&self, topic: &str, bodies: &[&str]) {
        let mut client = self.client().await;
        for body in bodies {
            assert_eq!(client.publish(message(topic, 1, body)).await.0, 0);
        }
    }

    pub(crate) fn native(&self) -> (Session, Events) {
        self.broker.connect(Caller::new("test", String::new(), "")).unwrap()
    }

    pub(crate) async fn administer(&self, request: Request) -> Result<Answer, Refusal> {
        let (mut session, _events) = self.native();
        session.administer(request).await
    }

    pub(crate) async fn publish_natively(&self, draft: Draft<'_>) {
        let (mut session, mut events) = self.native();
        session.publish(draft);
        session.flush().await;
        assert!(matches!(soon(events.next()).await, Ok(Event::Stored(_))));
    }

    /// The records that are stored under a pattern.
    pub(crate) async fn stored(&self, pattern: &str) -> Vec<Vec<u8>> {
        let ((mut session, mut events), mut records) = (self.native(), Vec::new());
        session.subscribe(1, Selection::replay(pattern), None).await.unwrap();
        loop {
            match soon(events.next()).await.unwrap() {
                Event::Delivery(delivery) => records.extend(delivery.iter().map(|message| message.bytes.to_vec())),
                Event::Notice(_, Notice::Ended) => return records,
                _ => {}
            }
        }
    }
}

pub(crate) fn clean(id: &str) -> v5::Connect {
    v5::Connect { clean_start: true, client_id: id.into(), ..Default::default() }
}

pub(crate) fn kept(id: &str) -> v5::Connect {
    v5::Connect { client_id: id.into(), session_expiry_interval_secs: 3600, ..Default::default() }
}

pub(crate) fn options(qos: u8) -> SubscriptionOptions {
    SubscriptionOptions { qos: qos.try_into().unwrap(), ..Default::default() }
}

pub(crate) fn message(topic: &str, qos: u8, body: &str) -> Publish {
    let (qos, payload) = (qos.try_into().unwrap(), body.to_owned().into());
    Publish { dup: false, retain: false, qos, topic: topic.into(), packet_id: None, payload, properties: None }
}

pub(crate) fn pairs(pairs: &[(&str, &str)]) -> v5::UserProperties {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

pub(crate) fn body(publish: &Publish) -> &str {
    str::from_utf8(&publish.payload).unwrap()
}

pub(crate) fn properties(publish: &Publish) -> &PublishProperties {
    publish.properties.as_ref().unwrap()
}

pub(crate) fn puback(packet_id: NonZeroU16) -> Packet {
    Packet::PublishAck(v5::PublishAck { packet_id, ..Default::default() })
}

pub(crate) fn pubrec(packet_id: NonZeroU16) -> Packet {
    Packet::PublishReceived(v5::PublishAck { packet_id, ..Default::default() })
}

pub(crate) fn pubrel(packet_id: NonZeroU16) -> Packet {
    Packet::PublishRelease(v5::PublishAck2 { packet_id, ..Default::default() })
}

pub(crate) fn pubcomp(packet_id: NonZeroU16) -> Packet {
    Packet::PublishComplete(v5::PublishAck2 { packet_id, ..Default::default() })
}

pub(crate) struct Client {
    stream: DuplexStream,
    input: BytesMut,
    codec: v5::Codec,
    /// Messages that came while it waited for an answer.
    passed: VecDeque<Publish>,
    last_id: u16,
}

impl Client {
    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        soon(self.stream.write_all(bytes)).await.unwrap();
    }

    pub(crate) async fn expect(&mut self, expected: &[u8]) {
        let mut bytes = vec![0; expected.len()];
        soon(self.stream.read_exact(&mut bytes)).await.unwrap();
        assert_eq!(bytes, expected);
    }

    /// All that comes until the broker closes.
    pub(crate) async fn rest(mut self) -> Vec<u8> {
        let mut bytes = self.input.to_vec();
        soon(self.stream.read_to_end(&mut bytes)).await.unwrap();
        bytes
    }

    pub(crate) async fn send(&mut self, packet: impl Into<Packet>) {
        let mut bytes = BytesMut::new();
        self.codec.encode(packet.into(), &mut bytes).unwrap();
        self.write(&bytes).await;
    }

    async fn read(&mut self) -> Packet {
        loop {
            if let Some((packet, _)) = self.codec.decode(&mut self.input).unwrap() {
                return packet;
            }
            assert!(soon(self.stream.read_buf(&mut self.input)).await.unwrap() > 0, "the broker has closed");
        }
    }

    /// The next packet that is no PUBLISH.
    pub(crate) async fn answer(&mut self) -> Packet {
        loop {
            match self.read().await {
                Packet::Publish(publish) => self.passed.push_back(*publish),
                other => return other,
            }
        }
    }

    /// The next PUBLISH, unacknowledged.
    pub(crate) async fn receive(&mut self) -> Publish {
        if let Some(publish) = self.passed.pop_front() {
            return publish;
        }
        match self.read().await {
            Packet::Publish(publish) => *publish,
            other => panic!("{other:?}"),
        }
    }

    /// The next PUBLISH, acknowledged to the end.
    pub(crate) async fn take(&mut self) -> Publish {
        let publish = self.receive().await;
        match (publish.qos, publish.packet_id) {
            (QoS::AtLeastOnce, Some(id)) => self.send(puback(id)).await,
            (QoS::ExactlyOnce, Some(id)) => {
                self.send(pubrec(id)).await;
                assert_eq!(self.answer().await, pubrel(id));
                self.send(pubcomp(id)).await;
            }
            _ => {}
        }
        publish
    }

    pub(crate) async fn take_bodies(&mut self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        for _ in 0..count {
            bodies.push(body(&self.take().await).to_owned());
        }
        bodies
    }

    /// How many messages it has been sent and has not looked at, once the broker has obeyed all that it sent.
    pub(crate) async fn ping(&mut self) -> usize {
        self.send(Packet::PingRequest).await;
        assert_eq!(self.answer().await, Packet::PingResponse);
        self.passed.len()
    }

    pub(crate) async fn connect(&mut self, connect: v5::Connect) -> v5::ConnectAck {
        self.send(connect).await;
        match self.read().await {
            Packet::ConnectAck(ack) => *ack,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn next_id(&mut self) -> NonZeroU16 {
        self.last_id += 1;
        NonZeroU16::new(self.last_id).unwrap()
    }

    /// Publishes to the end, and returns the reason code and string.
    pub(crate) async fn publish(&mut self, mut publish: Publish) -> (u8, String) {
        publish.packet_id = (publish.qos != QoS::AtMostOnce).then(|| self.next_id());
        self.send(publish.clone()).await;
        let Some(id) = publish.packet_id else { return Default::default() };
        let (Packet::PublishAck(ack) | Packet::PublishReceived(ack)) = self.answer().await else { panic!("no answer") };
        assert_eq!(ack.packet_id, id);
        if publish.qos == QoS::ExactlyOnce && u8::from(ack.reason_code) < 0x80 {
            self.send(pubrel(id)).await;
            assert_eq!(self.answer().await, pubcomp(id));
        }
        (ack.reason_code.into(), ack.reason_string.unwrap_or_default().to_string())
    }

    pub(crate) async fn subscribe(&mut self, filter: &str, options: SubscriptionOptions) -> u8 {
        self.subscribe_with(&[(filter, options)], 0, &[]).await.0[0]
    }

    /// Returns the reason codes and the reason string. An `id` of 0 is none.
    pub(crate) async fn subscribe_with(
        &mut self,
        filters: &[(&str, SubscriptionOptions)],
        id: u32,
        properties: &[(&str, &str)],
    ) -> (Vec<u8>, String) {
        let topic_filters = filters.iter().map(|&(filter, options)| (filter.into(), options)).collect();
        let (packet_id, id, user_properties) = (self.next_id(), id.try_into().ok(), pairs(properties));
        self.send(v5::Subscribe { packet_id, id, user_properties, topic_filters }).await;
        let Packet::SubscribeAck(ack) = self.answer().await else { panic!("no SUBACK") };
        assert_eq!(ack.packet_id, packet_id);
        (ack.status.into_iter().map(u8::from).collect(), ack.reason_string.unwrap_or_default().to_string())
    }

    pub(crate) async fn unsubscribe(&mut self, filter: &str) -> u8 {
        let packet_id = self.next_id();
        self.send(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters: vec![filter.into()] }).await;
        let Packet::UnsubscribeAck(ack) = self.answer().await else { panic!("no UNSUBACK") };
        ack.status[0].into()
    }

    /// Sends DISCONNECT, and waits until the broker has wound the connection up.
    pub(crate) async fn leave(mut self) {
        self.send(v5::Disconnect::default()).await;
        self.rest().await;
    }

    /// The reason code and string of the DISCONNECT with which the broker closes.
    pub(crate) async fn dismissal(mut self) -> (u8, String) {
        let Packet::Disconnect(disconnect) = self.answer().await else { panic!("no DISCONNECT") };
        assert_eq!(self.rest().await, b"");
        (disconnect.reason_code.into(), disconnect.reason_string.unwrap_or_default().to_string())
    }
}
