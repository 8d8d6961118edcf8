//! MQTT 5 and 3.1.1, as a client, with QoS 1.

mod codec;
mod identity;
mod label;
mod message;
mod version;

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use hashbrown::HashMap;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::{self, ConnectAckReason, DisconnectReasonCode, Packet, PublishAckReason, SubscribeAckReason};

use self::codec::Codec;
use self::identity::Identities;
use self::label::{Label, Labelling};
use self::version::Negotiation;
use super::{Break, CLOUD, Conversation, Heard, PREFETCH, Suspect, Terms};
use crate::address::MqttVersion;
use crate::names::unshared;
use crate::parcel::Parcel;
use crate::plan::Plan;
use crate::trail::Trail;

/// How many messages may await their PUBACK.
const WINDOW: usize = 256;
/// The same where a broker cannot say how many it takes. With their labels they make Mosquitto's usual 20.
const OLDER_WINDOW: usize = 10;

pub(super) struct Mqtt {
    client_id: String,
    login: Option<String>,
    keep_alive: u16,
    /// What it subscribes to, if the broker is a source.
    filter: Option<String>,
    marks_topic: Option<String>,
    labelling: Labelling,
    negotiation: Negotiation,
    identities: Identities,
    connection: Connection,
}

struct Connection {
    codec: Codec,
    is_accepted: bool,
    can_retain: bool,
    /// MQTT demands that acknowledgements keep the order of the messages.
    owed: VecDeque<Owed>,
    /// The numbers of the messages that await their answers, by packet id.
    awaited: HashMap<NonZeroU16, u64>,
    last_packet_id: NonZeroU16,
}

struct Owed {
    packet_id: Option<NonZeroU16>,
    qos: QoS,
    is_label: bool,
}

impl Connection {
    fn new(version: MqttVersion) -> Self {
        let (codec, (owed, awaited)) = (Codec::new(version), Default::default());
        Self { codec, is_accepted: false, can_retain: true, owed, awaited, last_packet_id: NonZeroU16::MAX }
    }

    fn is_older(&self) -> bool {
        self.codec.version() == MqttVersion::V3
    }

    fn packet_id(&mut self) -> NonZeroU16 {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(NonZeroU16::MIN);
        self.last_packet_id
    }

    /// For packets whose parts are known to fit.
    fn put(&mut self, packet: Packet, out: &mut Vec<u8>) {
        if let Err(error) = self.codec.write(packet, out) {
            tracing::warn!(%error, "a bridge cannot write an MQTT packet");
        }
    }

    fn acknowledge_oldest(&mut self, out: &mut Vec<u8>) {
        if let Some(Owed { packet_id: Some(packet_id), qos, .. }) = self.owed.pop_front() {
            let ack = v5::PublishAck { packet_id, ..Default::default() };
            // A session that another client has left under the same id may hold some with QoS 2.
            self.put(if qos == QoS::ExactlyOnce { Packet::PublishReceived(ack) } else { Packet::PublishAck(ack) }, out);
        }
    }

    fn acknowledge_labels(&mut self, out: &mut Vec<u8>) {
        while self.owed.front().is_some_and(|owed| owed.is_label) {
            self.acknowledge_oldest(out);
        }
    }
}

impl Mqtt {
    pub(super) fn new(
        plan: &Plan,
        cloud: &str,
        version: Option<MqttVersion>,
        marks_topic: Option<String>,
        keeps_repeats: bool,
    ) -> Self {
        Self {
            client_id: plan.client_id(cloud),
            login: plan.bridge.login.clone(),
            keep_alive: plan.heartbeat().as_millis().div_ceil(1000).try_into().unwrap_or(u16::MAX),
            filter: plan.is_inbound().then(|| plan.address.destination.clone()),
            marks_topic: marks_topic.map(|topic| topic + "/"),
            labelling: Labelling::default(),
            negotiation: Negotiation::new(version),
            identities: Identities::new(keeps_repeats),
            connection: Connection::new(MqttVersion::V5),
        }
    }

    fn turned_down(&mut self) -> Break {
        self.negotiation.turned_down();
        Break::new(Suspect::None, "it does not speak MQTT 5")
    }

    fn connected(&mut self, ack: &v5::ConnectAck, out: &mut Vec<u8>) -> Result<Heard, Break> {
        let is_older = self.connection.is_older();
        if ack.reason_code == ConnectAckReason::UnsupportedProtocolVersion && !is_older {
            return Err(self.turned_down());
        }
        let goes_on = self.negotiation.answered(self.connection.codec.version());
        let problem = if ack.reason_code != ConnectAckReason::Success {
            Some(format!("it refuses the connection: {}", reason(ack.reason_code, ack.reason_string.as_ref())))
        } else if !goes_on {
            Some("it speaks MQTT 3.1.1, and may speak 5".to_owned())
        } else {
            (ack.max_qos == QoS::AtMostOnce).then(|| "it has no QoS 1, without which messages would be lost".to_owned())
        };
        if let Some(problem) = problem {
            return Err(Break::new(Suspect::None, problem));
        }
        (self.connection.is_accepted, self.connection.can_retain) = (true, ack.retain_available);
        self.connection.codec.largest = ack.max_packet_size.unwrap_or(0);
        self.identities.connected(ack.session_present);
        self.subscribe(out);
        let keep_alive = ack.server_keepalive_sec.filter(|&seconds| seconds > 0).unwrap_or(self.keep_alive);
        let keep_alive = Duration::from_secs(keep_alive.into());
        Ok(Heard::Connected(Terms {
            protocol: if is_older { "MQTT 3.1.1" } else { "MQTT 5" }.to_owned(),
            cloud: ack.user_properties.iter().find(|(name, _)| *name == CLOUD).map(|(_, cloud)| cloud.to_string()),
            beat: Some(keep_alive / 2),
            patience: Some(keep_alive * 2),
            window: if is_older { OLDER_WINDOW } else { WINDOW.min(ack.receive_max.get().into()) },
        }))
    }

    /// Even in a session that is present, since its last connection may have broken before it subscribed.
    fn subscribe(&mut self, out: &mut Vec<u8>) {
        let Some(filter) = &self.filter else { return };
        let options = v5::SubscriptionOptions {
            qos: QoS::AtLeastOnce,
            // It never publishes on this connection. Trails do what this would.
            no_local: false,
            retain_as_published: true,
            retain_handling: v5::RetainHandling::AtSubscribeNew,
        };
        // In a shared subscription, a label and its message could go to different members.
        let marks = self.marks_topic.as_ref().filter(|_| self.connection.is_older() && unshared(filter) == filter);
        let filters = [Some(filter.clone()), marks.map(|topic| format!("{topic}{filter}"))];
        let topic_filters = filters.into_iter().flatten().map(|filter| (filter.into(), options)).collect();
        let packet_id = self.connection.packet_id();
        let subscribe = v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters };
        self.connection.put(Packet::Subscribe(subscribe), out);
    }

    fn receive(&mut self, publish: &Publish, out: &mut Vec<u8>) -> Result<Option<Heard>, Break> {
        let is_label = self.marks_topic.as_ref().is_some_and(|topic| publish.topic.starts_with(topic.as_str()));
        if self.connection.owed.len() > usize::from(u16::MAX) {
            return Err(Break::new(Suspect::None, "it sends more messages at once than MQTT allows"));
        }
        self.connection.owed.push_back(Owed { packet_id: publish.packet_id, qos: publish.qos, is_label });
        if is_label {
            self.identities.take_label(&publish.payload);
            self.connection.acknowledge_labels(out);
            return Ok(None);
        }
        let mut parcel = message::read(publish);
        self.identities.identify(publish, publish.retain && self.connection.is_older(), &mut parcel);
        Ok(Some(Heard::Message(Box::new(parcel))))
    }

    fn answered(&mut self, ack: &v5::PublishAck) -> Result<Option<Heard>, Break> {
        self.labelling.answered();
        let Some(number) = self.connection.awaited.remove(&ack.packet_id) else { return Ok(None) };
        let why = || reason(ack.reason_code, ack.reason_string.as_ref());
        let suspect = match ack.reason_code {
            PublishAckReason::Success | PublishAckReason::NoMatchingSubscribers => {
                return Ok(Some(Heard::Taken(number)));
            }
            PublishAckReason::TopicNameInvalid | PublishAckReason::PayloadFormatInvalid => {
                return Ok(Some(Heard::Refused(number, why())));
            }
            PublishAckReason::UnspecifiedError | PublishAckReason::ImplementationSpecificError => Suspect::This(number),
            _ => Suspect::None,
        };
        Err(Break::new(suspect, format_args!("it refuses a message: {}", why())))
    }
}

impl Conversation for Mqtt {
    fn recall(&mut self, id: &str) {
        self.identities.recall(id);
    }

    fn begin(&mut self, password: Option<&str>, out: &mut Vec<u8>) {
        self.connection = Connection::new(self.negotiation.attempt());
        self.labelling.begin_connection();
        let is_source = self.filter.is_some();
        let connect = v5::Connect {
            // What a target has not confirmed is kept by Tidings, so only a source needs a session.
            clean_start: !is_source,
            session_expiry_interval_secs: if is_source { u32::MAX } else { 0 },
            keep_alive: self.keep_alive,
            receive_max: NonZeroU16::new(PREFETCH),
            client_id: self.client_id.as_str().into(),
            username: self.login.as_deref().map(Into::into),
            password: password.map(|password| Bytes::copy_from_slice(password.as_bytes())),
            ..Default::default()
        };
        self.connection.put(Packet::Connect(Box::new(connect)), out);
    }

    fn hear(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Heard>, Break> {
        if self.labelling.is_newly_given_up() {
            let notice = "it hangs up on labels, so messages go without, and may loop; name another topic with ?marks=";
            return Ok(Some(Heard::Notice(notice.to_owned())));
        }
        loop {
            let is_accepted = self.connection.is_accepted;
            match **input {
                [] => return Ok(None),
                // A CONNACK of 5 is longer.
                [0x20, 2, ..] if !is_accepted && !self.connection.is_older() => return Err(self.turned_down()),
                [first, ..] if !is_accepted && first != 0x20 => {
                    return Err(Break::new(Suspect::None, "its answer is not MQTT; check the scheme and the port"));
                }
                _ => {}
            }
            // Mosquitto refuses a message that is too large with a code that PUBACK does not have.
            let garbled = |error| Break::new(Suspect::Any, format_args!("its answer cannot be read: {error}"));
            let Some(packet) = self.connection.codec.read(input).map_err(garbled)? else { return Ok(None) };
            let heard = match packet {
                Packet::ConnectAck(ack) if !is_accepted => Some(self.connected(&ack, out)?),
                Packet::SubscribeAck(ack) => Some(subscribed(&ack)?),
                Packet::Publish(publish) if self.filter.is_some() => self.receive(&publish, out)?,
                Packet::PublishAck(ack) => self.answered(&ack)?,
                Packet::PublishRelease(v5::PublishAck2 { packet_id, .. }) => {
                    self.connection
                        .put(Packet::PublishComplete(v5::PublishAck2 { packet_id, ..Default::default() }), out);
                    None
                }
                Packet::PingResponse => None,
                Packet::Disconnect(disconnect) => return Err(disconnected(&disconnect)),
                _ => return Err(Break::new(Suspect::None, "it sent a packet out of turn")),
            };
            if heard.is_some() {
                return Ok(heard);
            }
        }
    }

    fn acknowledge(&mut self, out: &mut Vec<u8>) {
        self.connection.acknowledge_oldest(out);
        self.connection.acknowledge_labels(out);
    }

    fn send(&mut self, number: u64, parcel: &Parcel, trail: &Trail, out: &mut Vec<u8>) -> Result<(), String> {
        let connection = &mut self.connection;
        if let Some(topic) = self.marks_topic.as_ref().filter(|_| connection.is_older() && self.labelling.sending()) {
            let (topic, label) = (format!("{topic}{}", parcel.name), Label::write(parcel, trail));
            let publish = message::plain(&topic, label.into(), connection.packet_id());
            connection.put(Packet::Publish(publish), out);
        }
        let packet_id = connection.packet_id();
        let mut publish = message::plain(&parcel.name, parcel.body.clone(), packet_id);
        publish.retain = parcel.retain && connection.can_retain;
        publish.properties = (!connection.is_older()).then(|| message::properties(parcel, trail));
        connection
            .codec
            .write(Packet::Publish(publish), out)
            .map_err(|error| format!("MQTT cannot carry it: {error}"))?;
        connection.awaited.insert(packet_id, number);
        Ok(())
    }

    fn beat(&mut self, out: &mut Vec<u8>) {
        self.connection.put(Packet::PingRequest, out);
    }

    fn end(&mut self, out: &mut Vec<u8>) {
        self.connection.put(Packet::Disconnect(v5::Disconnect::default()), out);
    }
}

fn subscribed(ack: &v5::SubscribeAck) -> Result<Heard, Break> {
    let problem = match ack.status.first() {
        Some(SubscribeAckReason::GrantedQos1 | SubscribeAckReason::GrantedQos2) => return Ok(Heard::Subscribed),
        Some(SubscribeAckReason::GrantedQos0) => "it grants only QoS 0, with which messages would be lost".to_owned(),
        Some(code) => reason(code, ack.reason_string.as_ref()),
        None => "it gives no reason".to_owned(),
    };
    Err(Break::new(Suspect::None, format_args!("it refuses the subscription: {problem}")))
}

fn disconnected(disconnect: &v5::Disconnect) -> Break {
    let suspect = match disconnect.reason_code {
        DisconnectReasonCode::UnspecifiedError
        | DisconnectReasonCode::MalformedPacket
        | DisconnectReasonCode::ProtocolError
        | DisconnectReasonCode::ImplementationSpecificError
        | DisconnectReasonCode::TopicNameInvalid
        | DisconnectReasonCode::PacketTooLarge
        | DisconnectReasonCode::PayloadFormatInvalid => Suspect::Any,
        _ => Suspect::None,
    };
    Break::new(suspect, format_args!("it says: {}", reason(disconnect.reason_code, disconnect.reason_string.as_ref())))
}

fn reason(code: impl std::fmt::Debug, text: Option<&ByteString>) -> String {
    text.map_or_else(|| format!("{code:?}"), |text| format!("{code:?}: {text}"))
}
