use std::num::NonZeroU32;

use rmqtt_codec::v5::{self, ConnectAckReason, DisconnectReasonCode, QoS};

use crate::support::{Gateway, body, clean, kept, options, pairs, properties};

fn will(text: &str, delay: u32) -> v5::LastWill {
    v5::LastWill {
        qos: QoS::AtLeastOnce,
        retain: false,
        topic: "status".into(),
        message: text.to_owned().into(),
        will_delay_interval_sec: Some(delay),
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    }
}

fn willing(will: v5::LastWill, connect: v5::Connect) -> v5::Connect {
    v5::Connect { last_will: Some(will), ..connect }
}

/// [MQTT-3.1.2-8], [MQTT-3.1.2-10], [MQTT-3.1.2-22], [MQTT-3.14.4-3]
#[tokio::test]
async fn a_will_is_published_once_however_the_connection_ends_but_for_a_normal_disconnect() {
    let gateway = Gateway::start().await;
    let mut watcher = gateway.subscriber("status", 1).await;
    let connect = async |text, keep_alive| {
        gateway.connect(willing(will(text, 0), v5::Connect { keep_alive, ..clean("c") })).await.0
    };

    connect("withdrawn", 0).await.leave().await;
    drop(connect("cut", 0).await);
    connect("asked for", 0).await.send(v5::Disconnect::new(DisconnectReasonCode::DisconnectWithWillMessage)).await;
    connect("faulty", 0).await.write(b"\0\0").await;
    let _displaced = connect("taken over", 0).await;
    assert_eq!(connect("silent", 1).await.dismissal().await.0, 0x8D);
    gateway.connect(clean("c")).await;
    gateway.fill("status", &["end"]).await;
    assert_eq!(watcher.take_bodies(6).await, ["cut", "asked for", "faulty", "taken over", "silent", "end"]);
}

/// [MQTT-3.1.2-15], [MQTT-3.1.3-10]
#[tokio::test]
async fn a_will_keeps_its_flags_and_properties() {
    let gateway = Gateway::start().await;
    let (mut watcher, user_properties) = (gateway.subscriber("status", 0).await, pairs(&[("b", "1"), ("a", "2")]));
    let (message_expiry_interval, content_type) = (NonZeroU32::new(1000), Some("text/plain".into()));
    let given =
        v5::LastWill { retain: true, user_properties, message_expiry_interval, content_type, ..will("gone", 0) };
    gateway.connect(willing(given.clone(), clean("c"))).await;
    watcher.take().await;
    watcher.subscribe("status", options(2)).await;
    let received = watcher.take().await;
    assert_eq!((body(&received), received.retain, received.qos), ("gone", true, QoS::AtLeastOnce));
    let shown = properties(&received);
    assert_eq!((&shown.user_properties, &shown.content_type), (&given.user_properties, &given.content_type));
    assert!((500..=1000).contains(&shown.message_expiry_interval.unwrap().get()));
}

/// [MQTT-3.1.3-9]
#[tokio::test]
async fn a_delayed_will_comes_after_its_delay_or_with_the_end_of_its_session_unless_that_is_resumed() {
    let gateway = Gateway::start().await;
    let mut watcher = gateway.subscriber("status", 1).await;
    gateway.connect(willing(will("called off", 3000), kept("c"))).await;
    gateway.connect(willing(will("ended by a clean start", 3000), kept("c"))).await;
    gateway.connect(willing(will("has no session to wait in", 3000), clean("c"))).await;
    gateway.connect(willing(will("delayed", 1), kept("c"))).await;
    assert_eq!(watcher.take_bodies(3).await, ["ended by a clean start", "has no session to wait in", "delayed"]);
    gateway.connect(willing(will("expired", 3000), v5::Connect { session_expiry_interval_secs: 1, ..kept("d") })).await;
    assert_eq!(watcher.take_bodies(1).await, ["expired"]);
}

#[tokio::test]
async fn a_will_that_could_never_be_published_is_refused_at_once() {
    let gateway = Gateway::start().await;
    for topic in ["a/#", "$share/a", "a\n"] {
        let (_, ack) = gateway.connect(willing(v5::LastWill { topic: topic.into(), ..will("", 0) }, clean("c"))).await;
        assert_eq!(ack.reason_code, ConnectAckReason::TopicNameInvalid, "{topic:?}");
    }
}
