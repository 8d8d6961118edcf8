//! Packets of either version, in the terms of MQTT 5.

use bytes::BytesMut;
use rmqtt_codec::error::{DecodeError, EncodeError};
use rmqtt_codec::v3;
use rmqtt_codec::v5::{self, Packet};
use tokio_util::codec::{Decoder, Encoder};

use crate::address::MqttVersion;
use crate::remote::LARGEST_MESSAGE;

pub(super) struct Codec {
    version: MqttVersion,
    input: BytesMut,
    /// So that a packet that cannot be encoded leaves no part of itself behind.
    scratch: BytesMut,
    /// The most bytes that the broker takes in a packet, or 0.
    pub(super) largest: u32,
}

impl Codec {
    pub(super) fn new(version: MqttVersion) -> Self {
        Self { version, input: BytesMut::new(), scratch: BytesMut::new(), largest: 0 }
    }

    pub(super) fn version(&self) -> MqttVersion {
        self.version
    }

    /// Takes the next packet off the front of `input`, once all of it is there.
    pub(super) fn read(&mut self, input: &mut &[u8]) -> Result<Option<Packet>, DecodeError> {
        let Some((packet, rest)) = packet_length(input)?.and_then(|length| input.split_at_checked(length)) else {
            return Ok(None);
        };
        *input = rest;
        self.input.clear();
        self.input.extend_from_slice(packet);
        let packet = match self.version {
            MqttVersion::V5 => v5::Codec::default().decode(&mut self.input)?.map(|(packet, _)| packet),
            MqttVersion::V3 => v3::Codec::default().decode(&mut self.input)?.and_then(|(packet, _)| upgrade(packet)),
        };
        packet.map(Some).ok_or(DecodeError::MalformedPacket)
    }

    pub(super) fn write(&mut self, packet: Packet, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.scratch.clear();
        match self.version {
            MqttVersion::V5 => v5::Codec::default().encode(packet, &mut self.scratch)?,
            MqttVersion::V3 => {
                v3::Codec::default()
                    .encode(downgrade(packet).ok_or(EncodeError::UnsupportedVersion)?, &mut self.scratch)?;
            }
        }
        let most = if self.largest == 0 { LARGEST_MESSAGE } else { self.largest as usize };
        if self.scratch.len() > most {
            return Err(EncodeError::OverMaxPacketSize { size: self.scratch.len() as u32, max: most as u32 });
        }
        out.extend_from_slice(&self.scratch);
        Ok(())
    }
}

/// The library would set aside all the room that a header claims, before any of it has arrived.
fn packet_length(input: &[u8]) -> Result<Option<usize>, DecodeError> {
    let mut length = 0;
    for (at, &byte) in input.iter().skip(1).take(4).enumerate() {
        length |= usize::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            return Ok(Some(at + 2 + length));
        }
    }
    if input.len() > 4 { Err(DecodeError::InvalidLength) } else { Ok(None) }
}

/// `None` for what no broker sends to a bridge.
fn upgrade(packet: v3::Packet) -> Option<Packet> {
    Some(match packet {
        v3::Packet::ConnectAck(v3::ConnectAck { return_code, session_present }) => {
            let reason_code = match return_code {
                v3::ConnectAckReason::ConnectionAccepted => v5::ConnectAckReason::Success,
                v3::ConnectAckReason::UnacceptableProtocolVersion => v5::ConnectAckReason::UnsupportedProtocolVersion,
                v3::ConnectAckReason::IdentifierRejected => v5::ConnectAckReason::ClientIdentifierNotValid,
                v3::ConnectAckReason::ServiceUnavailable => v5::ConnectAckReason::ServerUnavailable,
                v3::ConnectAckReason::BadUserNameOrPassword => v5::ConnectAckReason::BadUserNameOrPassword,
                v3::ConnectAckReason::NotAuthorized => v5::ConnectAckReason::NotAuthorized,
                v3::ConnectAckReason::Reserved => v5::ConnectAckReason::UnspecifiedError,
            };
            Packet::ConnectAck(Box::new(v5::ConnectAck { reason_code, session_present, ..Default::default() }))
        }
        v3::Packet::SubscribeAck { packet_id, status } => {
            let status = status.into_iter().map(|code| match code {
                v3::SubscribeReturnCode::Success(v3::QoS::AtMostOnce) => v5::SubscribeAckReason::GrantedQos0,
                v3::SubscribeReturnCode::Success(_) => v5::SubscribeAckReason::GrantedQos1,
                v3::SubscribeReturnCode::Failure => v5::SubscribeAckReason::UnspecifiedError,
            });
            let status = status.collect();
            Packet::SubscribeAck(v5::SubscribeAck { packet_id, status, properties: Vec::new(), reason_string: None })
        }
        v3::Packet::Publish(publish) => Packet::Publish(publish),
        v3::Packet::PublishAck { packet_id } => Packet::PublishAck(v5::PublishAck { packet_id, ..Default::default() }),
        v3::Packet::PublishRelease { packet_id } => {
            Packet::PublishRelease(v5::PublishAck2 { packet_id, ..Default::default() })
        }
        v3::Packet::PingResponse => Packet::PingResponse,
        _ => return None,
    })
}

/// `None` for what no bridge sends.
fn downgrade(packet: Packet) -> Option<v3::Packet> {
    Some(match packet {
        Packet::Connect(connect) => v3::Packet::from(v3::Connect {
            clean_session: connect.clean_start,
            keep_alive: connect.keep_alive,
            client_id: connect.client_id,
            // This version has no password without a name.
            username: connect.username.or_else(|| connect.password.as_ref().map(|_| Default::default())),
            password: connect.password,
            ..Default::default()
        }),
        Packet::Subscribe(v5::Subscribe { packet_id, topic_filters, .. }) => {
            let topic_filters = topic_filters.into_iter().map(|(filter, options)| (filter, options.qos)).collect();
            v3::Packet::Subscribe { packet_id, topic_filters }
        }
        Packet::Publish(publish) => v3::Packet::Publish(publish),
        Packet::PublishAck(ack) => v3::Packet::PublishAck { packet_id: ack.packet_id },
        Packet::PublishReceived(ack) => v3::Packet::PublishReceived { packet_id: ack.packet_id },
        Packet::PublishComplete(ack) => v3::Packet::PublishComplete { packet_id: ack.packet_id },
        Packet::PingRequest => v3::Packet::PingRequest,
        Packet::Disconnect(_) => v3::Packet::Disconnect,
        _ => return None,
    })
}
