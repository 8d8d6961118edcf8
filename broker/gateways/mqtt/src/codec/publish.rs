//! PUBLISH and its acknowledgements.
//!
//! ```text
//! PUBLISH = 0011 DUP QoS RETAIN | length | topic: text | id: u16, unless QoS 0 | properties, in 5 | payload
//! ack     = type and flags | length | id: u16 | in 5, and optional: reason: u8 | properties
//! ```

use std::borrow::Cow;

pub use rmqtt_codec::types::QoS;

use super::frame::{Fields, put_binary, put_varint, varint_width};
use super::{Fault, Frame, Reason, Version};

const PUBLISH: u8 = 0x30;
const DUP: u8 = 0b1000;
const RETAIN: u8 = 0b0001;

const PAYLOAD_FORMAT: u8 = 0x01;
const EXPIRY: u8 = 0x02;
const CONTENT_TYPE: u8 = 0x03;
const RESPONSE_TOPIC: u8 = 0x08;
const CORRELATION: u8 = 0x09;
const SUBSCRIPTION_ID: u8 = 0x0B;
const TOPIC_ALIAS: u8 = 0x23;
const USER: u8 = 0x26;

/// A PUBLISH, borrowed from the bytes that came or from a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Whether it may have been sent before.
    pub dup: bool,
    /// How it is acknowledged.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// Empty if an alias stands for it.
    pub topic: &'a str,
    /// 0 at QoS 0.
    pub id: u16,
    /// Each as [`Property::put`] writes it.
    pub properties: &'a [u8],
    /// The message.
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Reads a frame that [is one](Frame::is_publish). Its properties are checked by [`Publish::each_property`].
    #[inline]
    pub fn read(frame: &Frame<'a>, version: Version) -> Result<Self, Fault> {
        let (dup, retain) = (frame.first & DUP != 0, frame.first & RETAIN != 0);
        let qos = match frame.first >> 1 & 3 {
            0 if dup => return Err(Fault::malformed("a PUBLISH at QoS 0 has the DUP flag")),
            0 => QoS::AtMostOnce,
            1 => QoS::AtLeastOnce,
            2 => QoS::ExactlyOnce,
            _ => return Err(Fault::malformed("a PUBLISH has QoS 3")),
        };
        let mut fields = Fields(frame.body);
        let topic = fields.text()?;
        let id = if qos == QoS::AtMostOnce { 0 } else { fields.packet_id()? };
        let properties = if version == Version::V5 { fields.properties()? } else { &[] };
        Ok(Self { dup, qos, retain, topic, id, properties, payload: fields.0 })
    }

    /// Visits its properties in their order, up to the first fault.
    #[inline]
    pub fn each_property(&self, mut visit: impl FnMut(Property<'a>)) -> Result<(), Fault> {
        let (mut fields, mut seen) = (Fields(self.properties), 0u64);
        while let Some(&kind) = fields.0.first() {
            let property = Property::read(&mut fields)?;
            if seen & 1 << kind != 0 && !matches!(kind, USER | SUBSCRIPTION_ID) {
                return Err(Fault::protocol(format_args!("a PUBLISH has the property {kind:#04x} twice")));
            }
            seen |= 1 << kind;
            visit(property);
        }
        Ok(())
    }

    /// How many bytes [`Publish::put`] writes.
    #[inline]
    pub fn size(&self, version: Version) -> usize {
        let length = self.length(version);
        1 + varint_width(length) + length
    }

    /// Appends it. Its topic must fit a string, and its size [`Frame::LARGEST`].
    #[inline]
    pub fn put(&self, version: Version, out: &mut Vec<u8>) {
        out.push(PUBLISH | if self.dup { DUP } else { 0 } | self.qos.value() << 1 | u8::from(self.retain));
        put_varint(self.length(version), out);
        put_binary(self.topic.as_bytes(), out);
        if self.qos != QoS::AtMostOnce {
            out.extend_from_slice(&self.id.to_be_bytes());
        }
        if version == Version::V5 {
            put_varint(self.properties.len(), out);
            out.extend_from_slice(self.properties);
        }
        out.extend_from_slice(self.payload);
    }

    #[inline]
    fn length(&self, version: Version) -> usize {
        let id = if self.qos == QoS::AtMostOnce { 0 } else { 2 };
        let properties = match version {
            Version::V3 => 0,
            Version::V5 => varint_width(self.properties.len()) + self.properties.len(),
        };
        2 + self.topic.len() + id + properties + self.payload.len()
    }
}

/// A property of a PUBLISH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named as the specification names it")]
pub enum Property<'a> {
    PayloadIsUtf8(bool),
    ExpiryInterval(u32),
    ContentType(&'a str),
    ResponseTopic(&'a str),
    CorrelationData(&'a [u8]),
    SubscriptionId(u32),
    TopicAlias(u16),
    User(&'a str, &'a str),
}

impl<'a> Property<'a> {
    pub(super) fn read(fields: &mut Fields<'a>) -> Result<Self, Fault> {
        Ok(match fields.u8()? {
            PAYLOAD_FORMAT => match fields.u8()? {
                format @ (0 | 1) => Self::PayloadIsUtf8(format == 1),
                _ => return Err(Fault::protocol("a payload format indicator is neither 0 nor 1")),
            },
            EXPIRY => Self::ExpiryInterval(fields.u32()?),
            CONTENT_TYPE => Self::ContentType(fields.text()?),
            RESPONSE_TOPIC => Self::ResponseTopic(fields.text()?),
            CORRELATION => Self::CorrelationData(fields.binary()?),
            SUBSCRIPTION_ID => Self::SubscriptionId(fields.varint()?),
            TOPIC_ALIAS => Self::TopicAlias(fields.u16()?),
            USER => Self::User(fields.text()?, fields.text()?),
            other => return Err(Fault::malformed(format_args!("a message cannot have the property {other:#04x}"))),
        })
    }

    /// Appends it. In text from another protocol, U+0000 becomes U+FFFD and what passes 65,535 bytes is cut off.
    pub fn put(self, out: &mut Vec<u8>) {
        out.push(match self {
            Self::PayloadIsUtf8(_) => PAYLOAD_FORMAT,
            Self::ExpiryInterval(_) => EXPIRY,
            Self::ContentType(_) => CONTENT_TYPE,
            Self::ResponseTopic(_) => RESPONSE_TOPIC,
            Self::CorrelationData(_) => CORRELATION,
            Self::SubscriptionId(_) => SUBSCRIPTION_ID,
            Self::TopicAlias(_) => TOPIC_ALIAS,
            Self::User(..) => USER,
        });
        match self {
            Self::PayloadIsUtf8(is_utf8) => out.push(is_utf8.into()),
            Self::ExpiryInterval(seconds) => out.extend_from_slice(&seconds.to_be_bytes()),
            Self::ContentType(text) | Self::ResponseTopic(text) => put_binary(fit(text).as_bytes(), out),
            Self::CorrelationData(bytes) => put_binary(&bytes[..bytes.len().min(u16::MAX.into())], out),
            Self::SubscriptionId(id) => put_varint(id as usize, out),
            Self::TopicAlias(alias) => out.extend_from_slice(&alias.to_be_bytes()),
            Self::User(name, value) => [name, value].iter().for_each(|text| put_binary(fit(text).as_bytes(), out)),
        }
    }
}

/// As much of it as an MQTT string can say.
pub(super) fn fit(text: &str) -> Cow<'_, str> {
    let cut = |text: &str| text.floor_char_boundary(u16::MAX.into());
    if !text.contains('\0') {
        return text[..cut(text)].into();
    }
    let mut mended = text.replace('\0', "\u{FFFD}");
    mended.truncate(cut(&mended));
    mended.into()
}

/// The steps of a message's acknowledgement, by their packets' first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckKind {
    /// PUBACK, which ends QoS 1.
    Acknowledged = 0x40,
    /// PUBREC.
    Received = 0x50,
    /// PUBREL.
    Released = 0x62,
    /// PUBCOMP, which ends QoS 2.
    Completed = 0x70,
}

/// One of those packets, without its properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// Which.
    pub kind: AckKind,
    /// That of its PUBLISH.
    pub id: u16,
    /// Always 0 before MQTT 5.
    pub reason: Reason,
}

impl Ack {
    /// `None` if the frame is another kind of packet.
    #[inline]
    pub fn read(frame: &Frame<'_>, version: Version) -> Result<Option<Self>, Fault> {
        let kind = match frame.first {
            0x40 => AckKind::Acknowledged,
            0x50 => AckKind::Received,
            0x62 => AckKind::Released,
            0x70 => AckKind::Completed,
            _ => return Ok(None),
        };
        let mut fields = Fields(frame.body);
        let (id, mut reason) = (fields.packet_id()?, Reason::SUCCESS);
        if version == Version::V5 && !fields.0.is_empty() {
            reason = Reason(fields.u8()?);
            if !fields.0.is_empty() {
                fields.properties()?;
            }
        }
        if !fields.0.is_empty() {
            return Err(Fault::malformed("an acknowledgement has bytes after its end"));
        }
        Ok(Some(Self { kind, id, reason }))
    }

    /// Appends it. Before MQTT 5 its reason is left out.
    #[inline]
    pub fn put(self, version: Version, out: &mut Vec<u8>) {
        let [high, low] = self.id.to_be_bytes();
        if self.reason == Reason::SUCCESS || version == Version::V3 {
            out.extend_from_slice(&[self.kind as u8, 2, high, low]);
        } else {
            out.extend_from_slice(&[self.kind as u8, 3, high, low, self.reason.0]);
        }
    }
}
