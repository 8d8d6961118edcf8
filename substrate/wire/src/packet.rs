//! The packets of the native protocol: a byte that names the kind, then binary fields for those that come with
//! every message and JSON for the rest.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::admin::{Answer, Offer, Request, Storage};
use crate::cast::Tune;
use crate::codec::{Fields, Malformed};
use crate::frame::{Channel, FrameBuffer};
use crate::{
    Acknowledgement, Code, Draft, LogName, Notes, Notice, Octets, Record, Refusal, Selection, Signature, TimeReport,
    Timestamp,
};

/// The version of the protocol that this crate speaks.
pub const VERSION: u16 = 1;

/// A peer that is silent for this many heartbeat intervals is taken for dead.
pub const MISSED_HEARTBEATS: u32 = 3;

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const CLOSE: u8 = 3;
const HEARTBEAT: u8 = 4;
const PUBLISH: u8 = 5;
const RECEIPT: u8 = 6;
const REJECTION: u8 = 7;
const SUBSCRIBE: u8 = 8;
const UNSUBSCRIBE: u8 = 9;
const CREDIT: u8 = 10;
const DELIVERY: u8 = 11;
const NOTICE: u8 = 12;
const REQUEST: u8 = 13;
const ANSWER: u8 = 14;
const ACKNOWLEDGE: u8 = 15;
const SYNC: u8 = 16;
const SIGNED_SUBSCRIBE: u8 = 17;
const TUNE: u8 = 18;

/// A client's first packet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    /// The versions that the client speaks.
    pub versions: Vec<u16>,
    /// A name for operators to know it by.
    pub name: String,
    /// The heartbeat interval that it would like; 0 leaves it to the broker.
    pub heartbeat_ms: u64,
    /// Set by a broker that calls another, with what it wants. The cloud's protocol follows in place of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<serde_json::Value>,
    /// The encodings in which it would like both sides to compress frames. It reads them from now on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compression: Vec<String>,
}

/// A broker's first packet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The version that both will speak.
    pub version: u16,
    /// The broker's name.
    pub broker: String,
    /// The id of the catalog in which positions have meaning.
    pub cloud: String,
    /// The connection's number, as operators see it.
    pub client: u64,
    /// Each side sends something at least this often.
    pub heartbeat_ms: u64,
    /// The bytes of records that the broker takes from this connection before it answers any.
    pub publish_credit: usize,
    /// The largest body.
    pub message_size: usize,
    /// The largest sections of a record, together.
    pub headers_size: usize,
    /// The longest path.
    pub path_size: usize,
    /// This broker, and then some others of its cloud.
    #[serde(default)]
    pub brokers: Vec<Offer>,
    /// The name of the identity that the client has proved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// Random, and covered by the signature of each subscribe on this connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Octets<16>>,
    /// Whether the listener has a multicast group, so that the client may send a [`Tune`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multicast: bool,
    /// The one of the hello's encodings that both sides may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<String>,
    /// The broker's clock, read after the hello came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<TimeReport>,
}

/// What the records of a publish share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PublishHead {
    /// The client's number for the first, by which it will be answered. The others follow on.
    pub number: u64,
    /// Their producer will never send a lower sequence than this again, so the broker may forget where those are.
    pub settled: u64,
}

/// Consecutive publishes were stored at consecutive positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The client's number for the first.
    pub number: u64,
    /// How many.
    pub count: u32,
    /// Where they are.
    pub log: LogName,
    /// The first one's position.
    pub position: u64,
    /// How durable they are.
    pub storage: Storage,
    /// They had been stored before, and were not stored again.
    pub duplicate: bool,
}

/// Consecutive publishes were not stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// The client's number for the first.
    pub number: u64,
    /// How many.
    pub count: u32,
    /// Why.
    #[serde(flatten)]
    pub refusal: Refusal,
}

/// Asks for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribe {
    /// The client's number for the subscription, never used twice on a connection.
    pub key: u64,
    /// The bytes of records that may be delivered before more credit is granted.
    pub credit: u32,
    /// Which messages.
    pub selection: Selection,
}

/// A [`Subscribe`] whose JSON has yet to be verified and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignedSubscribe<'a> {
    /// The client's number for the subscription.
    pub key: u64,
    /// Its first credit.
    pub credit: u32,
    /// Over the connection's challenge, the count of earlier such packets, the key and the selection.
    pub signature: &'a [u8; 64],
    /// A [`Selection`] in JSON.
    pub selection: &'a [u8],
}

impl SignedSubscribe<'_> {
    /// What it asks for, whether or not its signature holds.
    pub fn read(&self) -> Result<Subscribe, Refusal> {
        Ok(Subscribe { key: self.key, credit: self.credit, selection: json(Fields(self.selection))? })
    }
}

/// What the records of a delivery share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryHead {
    /// The subscription.
    pub key: u64,
    /// Their log.
    pub log: LogName,
    /// When they were stored.
    pub stored_time: Timestamp,
    /// Up to here, whatever was not delivered or reported did not match.
    pub through: u64,
}

impl DeliveryHead {
    pub(crate) const LENGTH: usize = 35;
    const THROUGH: usize = Self::LENGTH - 8;

    #[inline]
    pub(crate) fn encode(&self) -> [u8; Self::LENGTH] {
        let mut head = [DELIVERY; Self::LENGTH];
        head[1..9].copy_from_slice(&self.key.to_le_bytes());
        head[9..17].copy_from_slice(&self.log.topic.to_le_bytes());
        head[17..19].copy_from_slice(&self.log.shard.to_le_bytes());
        head[19..27].copy_from_slice(&self.stored_time.as_micros().to_le_bytes());
        head[Self::THROUGH..].copy_from_slice(&self.through.to_le_bytes());
        head
    }
}

/// Takes one `position: u64 | length of notes: u16 | notes | record` off the items of a delivery.
#[inline]
pub fn take_delivered<'a>(items: &mut &'a [u8]) -> Result<(u64, Notes, Record<'a>), Malformed> {
    let mut fields = Fields(items);
    let (position, notes_length) = (fields.u64()?, fields.u16()?);
    let notes = Notes::decode(fields.bytes(notes_length.into())?);
    let record = Record::read(fields.0)?;
    *items = &fields.0[record.as_bytes().len()..];
    Ok((position, notes, record))
}

/// A decoded packet.
#[derive(Clone, Debug, PartialEq)]
pub enum Packet<'a> {
    /// Opens the connection.
    Hello(Hello),
    /// Accepts the connection.
    Welcome(Welcome),
    /// The broker's last packet, with the reason.
    Close(Refusal),
    /// Says nothing but that the sender lives.
    Heartbeat,
    /// Records laid end to end.
    Publish(PublishHead, &'a [u8]),
    /// Publishes were stored.
    Receipt(Receipt),
    /// Publishes were refused.
    Rejection(Rejection),
    /// Makes a subscription.
    Subscribe(Box<Subscribe>),
    /// The same, from a client that has an identity.
    SignedSubscribe(SignedSubscribe<'a>),
    /// Ends the subscription with this key.
    Unsubscribe(u64),
    /// Lets the subscription with this key have that many more bytes.
    Credit(u64, u32),
    /// Moves a subscription between unicast and the multicast group.
    Tune(Tune),
    /// Messages for [`take_delivered`], or none if it only reports progress.
    Delivery(DeliveryHead, &'a [u8]),
    /// News of the subscription with this key.
    Notice(u64, Notice),
    /// A consumer's verdict on messages.
    Acknowledge(Acknowledgement<'a>),
    /// Asks for an answer under this number once every earlier acknowledgement is stored.
    Sync(u64),
    /// An operator's request, with a number of the client's choosing.
    Request(u64, Box<Request>),
    /// The outcome of the request with this number.
    Answer(u64, Box<Result<Answer, Refusal>>),
    /// A request or a subscription that was not understood, and can be refused by itself.
    Unreadable(Unreadable),
}

/// See [`Packet::Unreadable`].
#[derive(Clone, Debug, PartialEq)]
pub enum Unreadable {
    /// The subscription with this key.
    Subscribe(u64, Refusal),
    /// The request with this number.
    Request(u64, Refusal),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome<A, R> {
    Ok(A),
    Refused(R),
}

impl From<Malformed> for Refusal {
    fn from(cause: Malformed) -> Self {
        Self::new(Code::Protocol, format_args!("malformed packet: {cause}"))
    }
}

impl<'a> Packet<'a> {
    /// Reads a whole packet.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let mut fields = Fields(bytes);
        Ok(match fields.u8()? {
            HELLO => Self::Hello(json(fields)?),
            WELCOME => Self::Welcome(json(fields)?),
            CLOSE => Self::Close(json(fields)?),
            HEARTBEAT => Self::Heartbeat,
            PUBLISH => Self::Publish(PublishHead { number: fields.u64()?, settled: fields.u64()? }, fields.0),
            RECEIPT => Self::Receipt(Receipt {
                number: fields.u64()?,
                count: fields.u32()?,
                log: LogName { topic: fields.u64()?, shard: fields.u16()? },
                position: fields.u64()?,
                storage: if fields.u8()? == 0 { Storage::Memory } else { Storage::Disk },
                duplicate: fields.u8()? != 0,
            }),
            REJECTION => Self::Rejection(json(fields)?),
            SUBSCRIBE => match (fields.u64()?, fields.u32()?, json(fields)) {
                (key, credit, Ok(selection)) => Self::Subscribe(Box::new(Subscribe { key, credit, selection })),
                (key, _, Err(refusal)) => Self::Unreadable(Unreadable::Subscribe(key, refusal)),
            },
            SIGNED_SUBSCRIBE => {
                let (key, credit) = (fields.u64()?, fields.u32()?);
                let (signature, selection) =
                    fields.0.split_first_chunk().ok_or(Malformed("a signature is cut short"))?;
                Self::SignedSubscribe(SignedSubscribe { key, credit, signature, selection })
            }
            UNSUBSCRIBE => Self::Unsubscribe(fields.u64()?),
            CREDIT => Self::Credit(fields.u64()?, fields.u32()?),
            TUNE => Self::Tune(Tune::decode(fields)?),
            DELIVERY => {
                let head = DeliveryHead {
                    key: fields.u64()?,
                    log: LogName { topic: fields.u64()?, shard: fields.u16()? },
                    stored_time: Timestamp::from_micros(fields.i64()?),
                    through: fields.u64()?,
                };
                Self::Delivery(head, fields.0)
            }
            NOTICE => Self::Notice(fields.u64()?, json(fields)?),
            ACKNOWLEDGE => Self::Acknowledge(Acknowledgement::decode(fields)?),
            SYNC => Self::Sync(fields.u64()?),
            REQUEST => match (fields.u64()?, json(fields)) {
                (number, Ok(request)) => Self::Request(number, request),
                (number, Err(refusal)) => Self::Unreadable(Unreadable::Request(number, refusal)),
            },
            ANSWER => match (fields.u64()?, json(fields)?) {
                (number, Outcome::Ok(answer)) => Self::Answer(number, Box::new(Ok(answer))),
                (number, Outcome::Refused(refusal)) => Self::Answer(number, Box::new(Err(refusal))),
            },
            kind => return Err(Refusal::new(Code::Protocol, format_args!("packet kind {kind} is unknown"))),
        })
    }
}

fn json<T: DeserializeOwned>(fields: Fields<'_>) -> Result<T, Refusal> {
    serde_json::from_slice(fields.0)
        .map_err(|cause| Refusal::new(Code::Protocol, format_args!("a packet's JSON is not understood: {cause}")))
}

/// One method a packet.
#[expect(missing_docs, reason = "each writes the `Packet` of its name")]
impl FrameBuffer {
    pub fn hello(&mut self, hello: &Hello) {
        self.with_json(&[&[HELLO]], hello);
    }

    pub fn welcome(&mut self, welcome: &Welcome) {
        self.with_json(&[&[WELCOME]], welcome);
    }

    pub fn close_with(&mut self, reason: &Refusal) {
        self.with_json(&[&[CLOSE]], reason);
    }

    pub fn heartbeat(&mut self) {
        self.packet(Channel::Urgent, &[&[HEARTBEAT]]);
    }

    /// A heartbeat with bytes that mean nothing, by which a link's speed is measured.
    pub fn padding(&mut self, length: usize) {
        self.packet(Channel::Main, &[&[HEARTBEAT], &vec![0; length]]);
    }

    /// Appends a record of `length` bytes, to the packet before it where that fits.
    #[inline]
    pub fn publish(&mut self, head: PublishHead, draft: &Draft<'_>, length: usize) {
        draft.encode(self.room_to_publish(head, length));
    }

    /// As `publish`, for a record that is already encoded.
    #[inline]
    pub fn publish_record(&mut self, head: PublishHead, record: &[u8]) {
        self.room_to_publish(head, record.len()).extend_from_slice(record);
    }

    #[inline]
    fn room_to_publish(&mut self, head: PublishHead, length: usize) -> &mut Vec<u8> {
        let follows = std::mem::replace(&mut self.next_number, head.number.wrapping_add(1)) == head.number;
        if !follows || self.open_with_room(length).is_none_or(|packet| packet[0] != PUBLISH) {
            self.packet(Channel::Main, &[&[PUBLISH], &head.number.to_le_bytes(), &head.settled.to_le_bytes()]);
        }
        self.tail()
    }

    pub fn acknowledge(&mut self, acknowledgement: &Acknowledgement<'_>) {
        self.packet(Channel::Main, &[&[ACKNOWLEDGE]]);
        acknowledgement.encode(self.tail());
    }

    pub fn sync(&mut self, number: u64) {
        self.packet(Channel::Main, &[&[SYNC], &number.to_le_bytes()]);
    }

    pub fn receipt(&mut self, receipt: &Receipt) {
        let fields: [&[u8]; 7] = [
            &[RECEIPT],
            &receipt.number.to_le_bytes(),
            &receipt.count.to_le_bytes(),
            &receipt.log.topic.to_le_bytes(),
            &receipt.log.shard.to_le_bytes(),
            &receipt.position.to_le_bytes(),
            &[(receipt.storage != Storage::Memory).into(), receipt.duplicate.into()],
        ];
        self.packet(Channel::Main, &fields);
    }

    pub fn rejection(&mut self, rejection: &Rejection) {
        self.with_json(&[&[REJECTION]], rejection);
    }

    pub fn subscribe(&mut self, key: u64, credit: u32, selection: &Selection) {
        self.with_json(&[&[SUBSCRIBE], &key.to_le_bytes(), &credit.to_le_bytes()], selection);
    }

    /// `sign` is given the selection's JSON.
    pub fn signed_subscribe(
        &mut self,
        key: u64,
        credit: u32,
        selection: &Selection,
        sign: impl FnOnce(&[u8]) -> Signature,
    ) {
        let json = serde_json::to_vec(selection).expect("a selection has only string keys");
        let fields: [&[u8]; 5] =
            [&[SIGNED_SUBSCRIBE], &key.to_le_bytes(), &credit.to_le_bytes(), &sign(&json).0, &json];
        self.packet(Channel::Main, &fields);
    }

    pub fn unsubscribe(&mut self, key: u64) {
        self.packet(Channel::Main, &[&[UNSUBSCRIBE], &key.to_le_bytes()]);
    }

    pub fn credit(&mut self, key: u64, bytes: u32) {
        // Not urgent, or it could overtake its own subscription.
        self.packet(Channel::Main, &[&[CREDIT], &key.to_le_bytes(), &bytes.to_le_bytes()]);
    }

    pub fn tune(&mut self, tune: &Tune) {
        self.packet(Channel::Main, &[&[TUNE]]);
        tune.encode(self.tail());
    }

    /// A delivery without messages.
    pub fn progress(&mut self, head: &DeliveryHead) {
        self.packet(Channel::Main, &[&head.encode()]);
    }

    /// Delivers the record at position `head.through`, in the packet before it where that fits.
    #[inline]
    pub fn deliver(&mut self, head: &DeliveryHead, notes: Notes, record: &[u8]) {
        let (position, head) = (head.through.to_le_bytes(), head.encode());
        match self.open_with_room(position.len() + 5 + record.len()) {
            Some(packet) if packet.starts_with(&head[..DeliveryHead::THROUGH]) => {
                packet[DeliveryHead::THROUGH..DeliveryHead::LENGTH].copy_from_slice(&position);
            }
            _ => self.begin(Channel::Main).extend_from_slice(&head),
        }
        let out = self.tail();
        out.extend_from_slice(&position);
        notes.encode(out);
        out.extend_from_slice(record);
    }

    pub fn notice(&mut self, key: u64, notice: &Notice) {
        self.with_json(&[&[NOTICE], &key.to_le_bytes()], notice);
    }

    pub fn request(&mut self, number: u64, request: &Request) {
        self.with_json(&[&[REQUEST], &number.to_le_bytes()], request);
    }

    pub fn answer(&mut self, number: u64, outcome: &Result<Answer, Refusal>) {
        let outcome = outcome.as_ref().map_or_else(Outcome::Refused, Outcome::Ok);
        self.with_json(&[&[ANSWER], &number.to_le_bytes()], &outcome);
    }

    #[inline]
    fn packet(&mut self, channel: Channel, fields: &[&[u8]]) {
        let out = self.begin(channel);
        fields.iter().for_each(|field| out.extend_from_slice(field));
    }

    fn with_json(&mut self, fields: &[&[u8]], value: &impl Serialize) {
        self.packet(Channel::Main, fields);
        serde_json::to_writer(self.tail(), value)
            .expect("these types have only string keys, and a Vec takes any write");
    }
}
