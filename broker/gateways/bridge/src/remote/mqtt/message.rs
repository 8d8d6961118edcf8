//! From PUBLISH to a parcel, and back.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::PublishProperties;
use tidings_services::time::HOST_CLOCK;

use crate::parcel::Parcel;
use crate::trail::Trail;

const CORRELATION: &str = "correlation-id";
const RESPONSE_TOPIC: &str = "response-topic";

pub(super) fn read(publish: &Publish) -> Parcel {
    let (name, body) = (publish.topic.to_string(), publish.payload.clone());
    let mut parcel = Parcel { name, body, retain: publish.retain, ..Parcel::default() };
    let Some(properties) = &publish.properties else { return parcel };
    parcel.content_type = properties.content_type.as_ref().map(ByteString::to_string);
    let lifetime = properties.message_expiry_interval.map(|seconds| Duration::from_secs(seconds.get().into()));
    parcel.expiry = lifetime.map(|time| HOST_CLOCK.now().after(time));
    let correlation = properties.correlation_data.as_deref().and_then(|data| str::from_utf8(data).ok());
    let own = [(CORRELATION, correlation), (RESPONSE_TOPIC, properties.response_topic.as_deref())];
    let own = own.into_iter().filter_map(|(name, text)| Some((name, text?)));
    parcel.take_texts(own.chain(properties.user_properties.iter().map(|(name, text)| (&**name, &**text))));
    parcel
}

/// With QoS 1, and without properties.
pub(super) fn plain(topic: &str, payload: Bytes, packet_id: NonZeroU16) -> Box<Publish> {
    let (qos, topic, packet_id) = (QoS::AtLeastOnce, topic.into(), Some(packet_id));
    Box::new(Publish { dup: false, retain: false, qos, topic, packet_id, payload, properties: None })
}

pub(super) fn properties(parcel: &Parcel, trail: &Trail) -> PublishProperties {
    let seconds_left = parcel.expiry.map(|expiry| expiry.since(HOST_CLOCK.now()).as_millis().div_ceil(1000).max(1));
    let mut properties = PublishProperties {
        content_type: parcel.content_type.as_deref().map(printable),
        message_expiry_interval: seconds_left.and_then(|it| NonZeroU32::new(it.try_into().unwrap_or(u32::MAX))),
        ..PublishProperties::default()
    };
    parcel.show_headers(
        trail,
        |_| true,
        |name, text| match name {
            CORRELATION => properties.correlation_data = Some(Bytes::copy_from_slice(text.as_bytes())),
            RESPONSE_TOPIC if !text.is_empty() && !text.contains(['+', '#']) => {
                properties.response_topic = Some(printable(text));
            }
            _ => properties.user_properties.push((printable(name), printable(text))),
        },
    );
    properties
}

/// A broker may hang up on a control character, and Mosquitto does.
fn printable(text: &str) -> ByteString {
    text.replace(char::is_control, " ").into()
}
