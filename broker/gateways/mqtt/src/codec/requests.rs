//! A client's other packets, each in the form that MQTT 5 gives it. What `rmqtt-codec` lets pass is checked here.

use bytes::BytesMut;
use bytestring::ByteString;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::Decoder;

use super::frame::{Fields, check_text, too_large};
use super::{Fault, Frame, Property, Reason, Version};

/// The most bytes of any packet but a PUBLISH.
const LARGEST_REQUEST: usize = 512 << 10;

/// The session expiry interval of a client that cannot name one: as long as an unused durable lasts.
const OLDER_SESSIONS_LAST: u32 = 14 * 24 * 3600;

const CONNECT: u8 = 0x10;
const SUBSCRIBE: u8 = 0x82;

const CLEAN_START: u8 = 0b0000_0010;
const WILL: u8 = 0b0000_0100;
const WILL_OPTIONS: u8 = 0b0011_1000;
const PASSWORD: u8 = 0b0100_0000;
const USER_NAME: u8 = 0b1000_0000;

const WILL_DELAY: u8 = 0x18;

/// What a connected client may send besides a PUBLISH and its acknowledgements.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is the packet of its name")]
pub enum Request {
    Subscribe(v5::Subscribe),
    Unsubscribe(v5::Unsubscribe),
    Ping,
    Disconnect(v5::Disconnect),
}

impl Request {
    /// Any other packet is a fault.
    pub fn read(frame: &Frame<'_>, version: Version) -> Result<Self, Fault> {
        if frame.whole.len() > LARGEST_REQUEST {
            return Err(too_large(frame.whole.len(), LARGEST_REQUEST));
        }
        let request = match version {
            Version::V3 => Self::of_older(frame)?,
            Version::V5 => match decode(v5::Codec::default(), frame.whole).map_err(undecoded)? {
                v5::Packet::Subscribe(subscribe) => Self::Subscribe(subscribe),
                v5::Packet::Unsubscribe(unsubscribe) => Self::Unsubscribe(unsubscribe),
                v5::Packet::PingRequest => Self::Ping,
                v5::Packet::Disconnect(disconnect) => Self::Disconnect(disconnect),
                _ => return Err(out_of_place(frame)),
            },
        };
        match &request {
            Self::Subscribe(it) => check_texts(it.topic_filters.iter().map(|it| &it.0), &it.user_properties)?,
            Self::Unsubscribe(it) => check_texts(&it.topic_filters, &it.user_properties)?,
            Self::Disconnect(_) if version == Version::V5 => {}
            Self::Ping | Self::Disconnect(_) if frame.body.is_empty() => {}
            Self::Ping | Self::Disconnect(_) => return Err(Fault::malformed("it has a body, and should have none")),
        }
        Ok(request)
    }

    fn of_older(frame: &Frame<'_>) -> Result<Self, Fault> {
        if frame.first == SUBSCRIBE {
            check_reserved_options(frame)?;
        }
        Ok(match decode(v3::Codec::default(), frame.whole).map_err(undecoded)? {
            v3::Packet::Subscribe { packet_id, topic_filters } => {
                let with_options = |(filter, qos)| (filter, v5::SubscriptionOptions { qos, ..Default::default() });
                let topic_filters = topic_filters.into_iter().map(with_options).collect();
                Self::Subscribe(v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters })
            }
            v3::Packet::Unsubscribe { packet_id, topic_filters } => {
                Self::Unsubscribe(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters })
            }
            v3::Packet::PingRequest => Self::Ping,
            v3::Packet::Disconnect => Self::Disconnect(v5::Disconnect::default()),
            _ => return Err(out_of_place(frame)),
        })
    }
}

/// Takes CONNECT off `unread`, if it has arrived whole. `version` is set as soon as it is known, for the answer.
pub fn read_connect(unread: &mut &[u8], version: &mut Version) -> Result<Option<v5::Connect>, Fault> {
    if unread.first().is_some_and(|&first| first != CONNECT) {
        return Err(Fault::protocol("the first packet is not CONNECT; this port speaks MQTT"));
    }
    let Some(frame) = Frame::read(unread, LARGEST_REQUEST)? else { return Ok(None) };
    let mut fields = Fields(frame.body);
    *version = match (fields.binary()?, fields.u8()?) {
        (b"MQTT", 5) => Version::V5,
        (b"MQTT", 4) | (b"MQIsdp", 3) => Version::V3,
        (b"MQTT" | b"MQIsdp", level) => {
            let cause = format_args!("protocol level {level} is not supported; use MQTT 3.1, 3.1.1 or 5");
            return Err(Fault::new(Reason::VERSION, cause));
        }
        _ => return Err(Fault::malformed("CONNECT names another protocol than MQTT")),
    };
    let (flags_at, flags) = (frame.whole.len() - fields.0.len(), fields.u8()?);
    if flags & WILL == 0 && flags & WILL_OPTIONS != 0 {
        return Err(Fault::malformed("CONNECT has no will, and yet a QoS or a retain flag for one"));
    } else if *version == Version::V3 && flags & (USER_NAME | PASSWORD) == PASSWORD {
        return Err(Fault::malformed("CONNECT has a password without a user name; give one, which may be empty"));
    }
    let after_zero_expiry = check_payload(fields, flags, *version)?;
    let connect = match version {
        Version::V3 => match decode(v3::Codec::default(), frame.whole).map_err(undecoded)? {
            v3::Packet::Connect(connect) => renew(*connect),
            _ => return Err(out_of_place(&frame)),
        },
        Version::V5 => {
            // The codec refuses two things that MQTT 5 allows: an empty client id without Clean Start, and a will with an
            // expiry interval of 0, which means the same here as one of 1.
            let mut whole = frame.whole.to_vec();
            whole[flags_at] |= CLEAN_START;
            if let Some(after) = after_zero_expiry {
                whole[frame.whole.len() - after - 1] = 1;
            }
            match decode(v5::Codec::default(), &whole).map_err(undecoded)? {
                v5::Packet::Connect(connect) => v5::Connect { clean_start: flags & CLEAN_START != 0, ..*connect },
                _ => return Err(out_of_place(&frame)),
            }
        }
    };
    check_texts([], &connect.user_properties)?;
    Ok(Some(connect))
}

/// Checks that CONNECT has the fields that its flags name, and no more. `fields` are those after the flags.
///
/// If its will has an expiry interval of 0, returns how many bytes follow that.
fn check_payload<'a>(mut fields: Fields<'a>, flags: u8, version: Version) -> Result<Option<usize>, Fault> {
    let properties = |fields: &mut Fields<'a>| match version {
        Version::V3 => Ok(Fields(&[])),
        Version::V5 => fields.properties().map(Fields),
    };
    let (_keep_alive, _properties, _client_id) = (fields.u16()?, properties(&mut fields)?, fields.text()?);
    let mut after_zero_expiry = None;
    if flags & WILL != 0 {
        let mut of_will = properties(&mut fields)?;
        while let Some(&kind) = of_will.0.first() {
            if kind == WILL_DELAY {
                of_will.bytes(1 + size_of::<u32>())?;
            } else if Property::read(&mut of_will)? == Property::ExpiryInterval(0) {
                after_zero_expiry = Some(of_will.0.len() + fields.0.len());
            }
        }
        let (_topic, _payload) = (fields.text()?, fields.binary()?);
    }
    if flags & USER_NAME != 0 {
        fields.text()?;
    }
    if flags & PASSWORD != 0 {
        fields.binary()?;
    }
    match fields.0 {
        [] => Ok(after_zero_expiry),
        _ => Err(Fault::malformed("CONNECT has more fields than its flags name")),
    }
}

fn renew(connect: v3::Connect) -> v5::Connect {
    let renew_will = |v3::LastWill { qos, retain, topic, message }| v5::LastWill {
        qos,
        retain,
        topic,
        message,
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    };
    v5::Connect {
        clean_start: connect.clean_session,
        keep_alive: connect.keep_alive,
        session_expiry_interval_secs: if connect.clean_session { 0 } else { OLDER_SESSIONS_LAST },
        last_will: connect.last_will.map(renew_will),
        client_id: connect.client_id,
        username: connect.username,
        password: connect.password,
        ..Default::default()
    }
}

fn decode<P>(mut codec: impl Decoder<Item = (P, u32), Error = DecodeError>, whole: &[u8]) -> Result<P, DecodeError> {
    codec.decode(&mut BytesMut::from(whole))?.map(|(packet, _)| packet).ok_or(DecodeError::InvalidLength)
}

fn undecoded(error: DecodeError) -> Fault {
    match error {
        DecodeError::InvalidClientId => {
            Fault::new(Reason::CLIENT_ID, "a session that is kept needs a client id; give one, or ask for a clean one")
        }
        DecodeError::InvalidTopicFilter => Fault::protocol("a SUBSCRIBE or UNSUBSCRIBE lacks a topic filter"),
        DecodeError::UnsupportedPacketType => Fault::malformed("its type or its flags are reserved"),
        DecodeError::MalformedPacket => Fault::malformed("a field or a property is repeated or has a forbidden value"),
        other => Fault::malformed(other.to_string().to_lowercase()),
    }
}

fn out_of_place(frame: &Frame<'_>) -> Fault {
    Fault::protocol(match frame.first >> 4 {
        1 => "a second CONNECT came on one connection".to_owned(),
        15 => "AUTH is not supported; give a token as the password".to_owned(),
        kind => format!("a packet of type {kind} is not for a client to send"),
    })
}

fn check_reserved_options(subscribe: &Frame<'_>) -> Result<(), Fault> {
    let mut fields = Fields(subscribe.body);
    fields.packet_id()?;
    while !fields.0.is_empty() {
        fields.binary()?;
        if fields.u8()? > 2 {
            return Err(Fault::malformed("a SUBSCRIBE asks for another QoS than 0, 1 or 2"));
        }
    }
    Ok(())
}

fn check_texts<'a>(
    texts: impl IntoIterator<Item = &'a ByteString>,
    properties: &'a v5::UserProperties,
) -> Result<(), Fault> {
    let of_properties = properties.iter().flat_map(|(name, value)| [name, value]);
    texts.into_iter().chain(of_properties).try_for_each(|text| check_text(text))
}
