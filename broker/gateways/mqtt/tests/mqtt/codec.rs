//! What is read and written in place, against `rmqtt-codec`.

use std::num::{NonZeroU16, NonZeroU32};

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rmqtt_codec::v5::PublishProperties;
use rmqtt_codec::{types, v3, v5};
use tidings_mqtt::codec::{Ack, AckKind, Frame, Property, Publish, QoS, Reason, Request, Version};
use tokio_util::codec::{Decoder, Encoder};

const TEXT: &str = "[^\\x00]{0,12}";

fn any_properties() -> impl Strategy<Value = PublishProperties> {
    let numbers = (of(any::<NonZeroU16>()), of(any::<NonZeroU32>()), any::<bool>(), vec(1..1u32 << 28, 0..3));
    let texts = (of(TEXT), of(TEXT), of(vec(any::<u8>(), 0..9)), vec((TEXT, TEXT), 0..4));
    (numbers, texts).prop_map(|((topic_alias, expiry, is_utf8_payload, ids), (kind, topic, data, users))| {
        PublishProperties {
            topic_alias,
            correlation_data: data.map(Into::into),
            message_expiry_interval: expiry,
            content_type: kind.map(Into::into),
            user_properties: users.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            is_utf8_payload,
            response_topic: topic.map(Into::into),
            subscription_ids: ids.into_iter().filter_map(NonZeroU32::new).collect(),
        }
    })
}

fn any_publish() -> impl Strategy<Value = types::Publish> {
    // Around the lengths that take another byte.
    let size = prop_oneof![0..140usize, 16_200..16_400usize];
    let parts = (any::<[bool; 2]>(), 0..3u8, any::<NonZeroU16>(), TEXT, size, of(any_properties()));
    parts.prop_map(|([dup, retain], qos, id, topic, size, properties)| types::Publish {
        dup: dup && qos > 0,
        retain,
        qos: qos.try_into().unwrap(),
        topic: format!("t{topic}").into(),
        packet_id: (qos > 0).then_some(id),
        payload: vec![b'x'; size].into(),
        properties,
    })
}

fn whole(bytes: &[u8]) -> Frame<'_> {
    let mut unread = bytes;
    let frame = Frame::read(&mut unread, Frame::LARGEST).unwrap().unwrap();
    assert!(unread.is_empty());
    frame
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_publish_is_read_and_written_as_the_codec_does(theirs in any_publish()) {
        let (mut bytes, mut properties, mut written) = (BytesMut::new(), Vec::new(), Vec::new());
        let version = if theirs.properties.is_some() { Version::V5 } else { Version::V3 };
        match version {
            Version::V3 => v3::Codec::default().encode(theirs.clone().into(), &mut bytes).unwrap(),
            Version::V5 => v5::Codec::default().encode(theirs.clone().into(), &mut bytes).unwrap(),
        }
        let ours = Publish::read(&whole(&bytes), version).unwrap();
        prop_assert_eq!((ours.dup, ours.qos, ours.retain), (theirs.dup, theirs.qos, theirs.retain));
        prop_assert_eq!((ours.topic, ours.payload), (&*theirs.topic, &*theirs.payload));
        prop_assert_eq!(NonZeroU16::new(ours.id), theirs.packet_id);

        let mut read = PublishProperties::default();
        let visit = |property| {
            Property::put(property, &mut properties);
            match property {
                Property::PayloadIsUtf8(is_utf8) => read.is_utf8_payload = is_utf8,
                Property::ExpiryInterval(seconds) => read.message_expiry_interval = NonZeroU32::new(seconds),
                Property::ContentType(name) => read.content_type = Some(name.into()),
                Property::ResponseTopic(name) => read.response_topic = Some(name.into()),
                Property::CorrelationData(data) => read.correlation_data = Some(data.to_vec().into()),
                Property::SubscriptionId(id) => read.subscription_ids.extend(NonZeroU32::new(id)),
                Property::TopicAlias(alias) => read.topic_alias = NonZeroU16::new(alias),
                Property::User(name, value) => read.user_properties.push((name.into(), value.into())),
            }
        };
        ours.each_property(visit).unwrap();
        prop_assert_eq!(read, theirs.properties.clone().unwrap_or_default());
        Publish { properties: &properties, ..ours }.put(version, &mut written);
        prop_assert_eq!((ours.size(version), &written[..]), (bytes.len(), &bytes[..]));
        for length in 0..bytes.len().min(200) {
            prop_assert_eq!(Frame::read(&mut &bytes[..length], Frame::LARGEST), Ok(None));
        }
    }

    #[test]
    fn an_acknowledgement_is_read_and_written_as_the_codec_does(
        packet_id in any::<NonZeroU16>(),
        reason in prop::sample::select(vec![0u8, 0x10, 0x80, 0x99]),
        words in of(TEXT),
    ) {
        let (mut bytes, mut written) = (BytesMut::new(), Vec::new());
        let bare = v5::PublishAck { packet_id, reason_code: reason.try_into().unwrap(), ..Default::default() };
        let theirs = v5::PublishAck { reason_string: words.map(Into::into), ..bare.clone() };
        v5::Codec::default().encode(theirs.into(), &mut bytes).unwrap();
        let ours = Ack { kind: AckKind::Acknowledged, id: packet_id.get(), reason: Reason(reason) };
        prop_assert_eq!(Ack::read(&whole(&bytes), Version::V5), Ok(Some(ours)));
        ours.put(Version::V5, &mut written);
        prop_assert_eq!(v5::Codec::default().decode(&mut written[..].into()).unwrap().unwrap().0, bare.into());
    }

    #[test]
    fn no_packet_panics_and_no_publish_is_read_that_breaks_the_rules(first in any::<u8>(), body in vec(0..0x28u8, 0..24)) {
        let bytes = [&[first, body.len() as u8], &body[..]].concat();
        for version in [Version::V3, Version::V5] {
            let frame = whole(&bytes);
            let _ = (Ack::read(&frame, version), Request::read(&frame, version));
            if let Ok(publish) = Publish::read(&frame, version) {
                let _ = publish.each_property(drop);
                prop_assert_eq!(publish.id == 0, publish.qos == QoS::AtMostOnce);
                prop_assert!(!publish.topic.contains('\0'));
            }
        }
    }
}
