//! A broker, and a client that speaks through the library's codec alone.

use std::time::Duration;

use fe2o3_amqp_types::definitions::{Error, Role};
use fe2o3_amqp_types::messaging::{Source, Target};
use fe2o3_amqp_types::performatives::{Attach, Begin, Flow, Open, Performative, Transfer};
use serde::Serialize;
use serde_amqp::primitives::Symbol;
use tempfile::TempDir;
use tidings_core::{Broker, Settings};
use tidings_gateway::Naming;
use tidings_transport::Foyer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

pub(crate) const AMQP: &[u8] = b"AMQP\x00\x01\x00\x00";

/// Fails a test that would otherwise hang.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

pub(crate) struct Gateway {
    pub(crate) broker: Broker,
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
        Self { broker: Broker::open(&settings).await.unwrap(), foyer: Foyer::default(), _data: data }
    }

    pub(crate) fn dial(&self) -> Client {
        let ((near, far), broker) = (tokio::io::duplex(1 << 16), self.broker.clone());
        let ((source, sink), ticket) = (tokio::io::split(far), Box::new(self.foyer.enter(([127, 0, 0, 1], 1).into())));
        tokio::spawn(async move {
            tidings_amqp::serve(source, sink, ticket, &broker, &Naming::default(), &CancellationToken::new()).await;
        });
        Client { stream: near, next_delivery: 0 }
    }

    /// With a session on channel 0, which takes `window` frames.
    pub(crate) async fn connect(&self, open: Open, window: u32) -> Client {
        let mut client = self.dial();
        client.write(AMQP).await;
        client.say(&open).await;
        client.say(&begin(window)).await;
        assert_eq!(client.read(8).await, AMQP);
        assert!(matches!((client.hear().await, client.hear().await), (Performative::Open(_), Performative::Begin(_))));
        client
    }
}

pub(crate) fn open() -> Open {
    serde_amqp::from_slice(b"\x00\x53\x10\xc0\x04\x01\xa1\x01c").unwrap()
}

pub(crate) fn begin(incoming_window: u32) -> Begin {
    Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window,
        outgoing_window: 1000,
        handle_max: Default::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub(crate) fn attach(handle: u32, role: Role, address: &str) -> Attach {
    Attach {
        name: format!("link-{handle}"),
        handle: handle.into(),
        role,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: Some(Box::new(Source::from(address))),
        target: Some(Box::new(Target::from(address).into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// For a session that has had `frames` and takes `window` more.
pub(crate) fn window(frames: u32, incoming_window: u32) -> Flow {
    Flow {
        next_incoming_id: Some(frames),
        incoming_window,
        next_outgoing_id: 0,
        outgoing_window: 1000,
        handle: None,
        delivery_count: None,
        link_credit: None,
        available: None,
        drain: false,
        echo: false,
        properties: None,
    }
}

/// For a link that has had `count` messages, in a session that takes any number of frames.
pub(crate) fn credit(handle: u32, count: u32, credit: u32) -> Flow {
    Flow { handle: Some(handle.into()), delivery_count: Some(count), link_credit: Some(credit), ..window(0, 1 << 30) }
}

/// A message that is one data section.
pub(crate) fn data(bytes: &[u8]) -> Vec<u8> {
    match u8::try_from(bytes.len()) {
        Ok(size) => [&[0, 0x53, 0x75, 0xa0, size][..], bytes].concat(),
        Err(_) => [&[0, 0x53, 0x75, 0xb0][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat(),
    }
}

pub(crate) fn condition(error: Option<Error>) -> String {
    let encoded = serde_amqp::to_vec(&error.unwrap().condition).unwrap();
    serde_amqp::from_slice::<Symbol>(&encoded).unwrap().0
}

pub(crate) struct Client {
    stream: DuplexStream,
    next_delivery: u32,
}

impl Client {
    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        soon(self.stream.write_all(bytes)).await.unwrap();
    }

    pub(crate) async fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        soon(self.stream.read_exact(&mut bytes)).await.unwrap();
        bytes
    }

    /// All until the broker hangs up.
    pub(crate) async fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        soon(self.stream.read_to_end(&mut bytes)).await.unwrap();
        bytes
    }

    pub(crate) async fn write_frame(&mut self, kind: u8, channel: u16, body: &[u8]) {
        let size = (body.len() as u32 + 8).to_be_bytes();
        self.write(&[&size[..], &[2, kind], &channel.to_be_bytes(), body].concat()).await;
    }

    /// A frame's body.
    pub(crate) async fn read_frame(&mut self) -> Vec<u8> {
        let header = self.read(8).await;
        self.read(u32::from_be_bytes(header[..4].try_into().unwrap()) as usize - 8).await
    }

    pub(crate) async fn say(&mut self, performative: &impl Serialize) {
        self.write_frame(0, 0, &serde_amqp::to_vec(performative).unwrap()).await;
    }

    pub(crate) async fn hear(&mut self) -> Performative {
        serde_amqp::from_slice(&self.read_frame().await).unwrap()
    }

    /// The next frame must be a transfer. Also returns its payload.
    pub(crate) async fn hear_transfer(&mut self) -> (Transfer, Vec<u8>) {
        let body = self.read_frame().await;
        assert_eq!(body[..4], [0, 0x53, 0x14, 0xc0], "{:?}", serde_amqp::from_slice::<Performative>(&body));
        (serde_amqp::from_slice(&body).unwrap(), body[5 + usize::from(body[4])..].to_vec())
    }

    /// The condition with which the broker closes the connection next.
    pub(crate) async fn closed(&mut self) -> String {
        let Performative::Close(close) = self.hear().await else { panic!("it is not closed") };
        assert_eq!(self.rest().await, b"");
        condition(close.error)
    }

    /// Waits for the answer, and for a sender's credit.
    pub(crate) async fn link(&mut self, attach: Attach) {
        self.say(&attach).await;
        assert!(matches!(self.hear().await, Performative::Attach(_)));
        assert!(attach.role == Role::Receiver || matches!(self.hear().await, Performative::Flow(_)));
    }

    /// The first frame of a new delivery.
    pub(crate) fn delivery(&mut self, handle: u32) -> Transfer {
        self.next_delivery += 1;
        Transfer {
            handle: handle.into(),
            delivery_id: Some(self.next_delivery - 1),
            delivery_tag: Some(vec![0].into()),
            message_format: Some(0),
            settled: None,
            more: false,
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        }
    }

    pub(crate) async fn transfer(&mut self, transfer: &Transfer, payload: &[u8]) {
        self.write_frame(0, 0, &[&serde_amqp::to_vec(transfer).unwrap(), payload].concat()).await;
    }

    /// Sends one message, and returns the condition if it is rejected.
    pub(crate) async fn send(&mut self, handle: u32, message: &[u8]) -> Option<String> {
        let transfer = self.delivery(handle);
        self.transfer(&transfer, message).await;
        self.outcome().await
    }

    pub(crate) async fn outcome(&mut self) -> Option<String> {
        use fe2o3_amqp_types::messaging::DeliveryState::{Accepted, Rejected};
        let Performative::Disposition(disposition) = self.hear().await else { panic!("it is not settled") };
        match disposition.state {
            Some(Accepted(_)) => None,
            Some(Rejected(rejected)) => Some(condition(rejected.error)),
            other => panic!("{other:?}"),
        }
    }
}
