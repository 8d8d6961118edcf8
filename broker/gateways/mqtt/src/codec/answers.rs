//! The broker's packets that may give a reason, in the form that one client takes.

use std::num::NonZeroU16;

use bytes::BytesMut;
use bytestring::ByteString;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::Encoder;

use super::publish::fit;
use super::{AckKind, Fault, Frame, QoS, Reason, Version};

/// What a client has said that it can read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub(crate) version: Version,
    largest: u32,
    wants_reasons: bool,
}

impl Dialect {
    pub(crate) fn new(version: Version) -> Self {
        Self { version, largest: Frame::LARGEST as u32, wants_reasons: true }
    }

    pub(crate) fn heed(&mut self, connect: &v5::Connect) {
        self.largest = connect.max_packet_size.map_or(self.largest, |size| size.get().min(self.largest));
        self.wants_reasons = connect.request_problem_info;
    }

    /// The most bytes of a packet.
    #[inline]
    pub(crate) fn largest(self) -> usize {
        self.largest as usize
    }

    pub(crate) fn put_pingresp(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[0xD0, 0]);
    }

    /// `ack`'s user properties are left out if the client has no room for them.
    pub(crate) fn put_connack(self, ack: &v5::ConnectAck, out: &mut Vec<u8>) {
        if self.version == Version::V3 {
            return put_older_connack(v3::ConnectAckReason::ConnectionAccepted, ack.session_present, out);
        }
        let bare = v5::ConnectAck { user_properties: Vec::new(), ..ack.clone() };
        self.put_either(ack.clone().into(), || bare.into(), out);
    }

    /// Before MQTT 5, a client that breaks the protocol gets no answer.
    pub(crate) fn put_refusing_connack(self, fault: &Fault, out: &mut Vec<u8>) {
        if self.version == Version::V3 {
            let code = match fault.reason {
                Reason::VERSION => v3::ConnectAckReason::UnacceptableProtocolVersion,
                Reason::CLIENT_ID => v3::ConnectAckReason::IdentifierRejected,
                Reason::LOGIN => v3::ConnectAckReason::BadUserNameOrPassword,
                Reason::NOT_AUTHORIZED => v3::ConnectAckReason::NotAuthorized,
                Reason::MALFORMED | Reason::PROTOCOL | Reason::TOO_LARGE | Reason::TOPIC_NAME => return,
                _ => v3::ConnectAckReason::ServiceUnavailable,
            };
            return put_older_connack(code, false, out);
        }
        let reason = if fault.is_passing() { Reason::UNAVAILABLE } else { fault.reason };
        let reason_code = reason.0.try_into().unwrap_or(v5::ConnectAckReason::UnspecifiedError);
        let packet = |reason_string| v5::ConnectAck { reason_code, reason_string, ..Default::default() }.into();
        self.put_explained(Some(fault), packet, out);
    }

    /// A PUBACK or a PUBREC that says no, which only MQTT 5 has.
    pub(crate) fn put_refusing_ack(self, kind: AckKind, id: u16, fault: &Fault, out: &mut Vec<u8>) {
        let Some(packet_id) = NonZeroU16::new(id) else { return };
        let reason_code = fault.reason.0.try_into().unwrap_or(v5::PublishAckReason::UnspecifiedError);
        let packet = |reason_string| {
            let ack = v5::PublishAck { packet_id, reason_code, reason_string, properties: Vec::new() };
            if kind == AckKind::Received { v5::Packet::PublishReceived(ack) } else { v5::Packet::PublishAck(ack) }
        };
        self.put_explained(self.wants_reasons.then_some(fault), packet, out);
    }

    /// The reason string is that of the first refusal.
    pub(crate) fn put_suback(self, packet_id: NonZeroU16, outcomes: &[Result<QoS, Fault>], out: &mut Vec<u8>) {
        if self.version == Version::V3 {
            let code = |outcome: &Result<QoS, Fault>| match outcome {
                Ok(qos) => v3::SubscribeReturnCode::Success(*qos),
                Err(_) => v3::SubscribeReturnCode::Failure,
            };
            return put_older(v3::Packet::SubscribeAck { packet_id, status: outcomes.iter().map(code).collect() }, out);
        }
        let code = |outcome: &Result<QoS, Fault>| {
            let number = outcome.as_ref().map_or_else(|fault| fault.reason.0, QoS::value);
            number.try_into().unwrap_or(v5::SubscribeAckReason::UnspecifiedError)
        };
        let packet = |reason_string| {
            let status = outcomes.iter().map(code).collect();
            v5::SubscribeAck { packet_id, properties: Vec::new(), reason_string, status }.into()
        };
        let fault = outcomes.iter().find_map(|outcome| outcome.as_ref().err());
        self.put_explained(fault.filter(|_| self.wants_reasons), packet, out);
    }

    pub(crate) fn put_unsuback(self, packet_id: NonZeroU16, existed: &[bool], out: &mut Vec<u8>) {
        if self.version == Version::V3 {
            return put_older(v3::Packet::UnsubscribeAck { packet_id }, out);
        }
        let code = |&existed: &bool| match existed {
            true => v5::UnsubscribeAckReason::Success,
            false => v5::UnsubscribeAckReason::NoSubscriptionExisted,
        };
        let status = existed.iter().map(code).collect();
        let ack = v5::UnsubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status };
        out.extend_from_slice(&encode(v5::Codec::default(), ack.into()));
    }

    /// Before MQTT 5 the broker can only close.
    pub(crate) fn put_disconnect(self, fault: &Fault, out: &mut Vec<u8>) {
        if self.version == Version::V5 {
            let code = fault.reason.0.try_into().unwrap_or(v5::DisconnectReasonCode::UnspecifiedError);
            let packet = |reason_string| v5::Disconnect { reason_string, ..v5::Disconnect::new(code) }.into();
            self.put_explained(Some(fault), packet, out);
        }
    }

    fn put_explained(
        self,
        fault: Option<&Fault>,
        packet: impl Fn(Option<ByteString>) -> v5::Packet,
        out: &mut Vec<u8>,
    ) {
        // Some clients drop a connection over a control character, and a refusal may quote one.
        let words = |fault: &Fault| fit(&fault.refusal.message.replace(char::is_control, " ")).into_owned().into();
        self.put_either(packet(fault.map(words)), || packet(None), out);
    }

    /// The codec's own limit is not used: its arithmetic underflows when that is tiny.
    fn put_either(self, full: v5::Packet, bare: impl FnOnce() -> v5::Packet, out: &mut Vec<u8>) {
        let mut bytes = encode(v5::Codec::default(), full);
        if bytes.len() > self.largest() {
            bytes = encode(v5::Codec::default(), bare());
        }
        out.extend_from_slice(&bytes);
    }
}

fn put_older_connack(return_code: v3::ConnectAckReason, session_present: bool, out: &mut Vec<u8>) {
    put_older(v3::Packet::ConnectAck(v3::ConnectAck { return_code, session_present }), out);
}

fn put_older(packet: v3::Packet, out: &mut Vec<u8>) {
    out.extend_from_slice(&encode(v3::Codec::default(), packet));
}

/// Only a string or a packet that is too long fails, and none of these is.
fn encode<P>(mut codec: impl Encoder<P>, packet: P) -> BytesMut {
    let mut bytes = BytesMut::new();
    codec.encode(packet, &mut bytes).map(|()| bytes).unwrap_or_default()
}
