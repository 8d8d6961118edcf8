use std::num::NonZeroU16;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{self, Packet, PublishProperties};
use tidings_core::Event;
use tidings_gateway::Inbox;
use tidings_wire::{Draft, HeaderBlock, Record, Value};

use crate::support::{
    Gateway, body, clean, message, options, pairs, properties, puback, pubcomp, pubrec, pubrel, soon,
};

fn with(properties: PublishProperties, publish: Publish) -> Publish {
    Publish { properties: Some(properties), ..publish }
}

fn bad_xml(qos: u8) -> Publish {
    with(PublishProperties { content_type: Some("text/xml".into()), ..Default::default() }, message("a", qos, "<a>"))
}

/// [MQTT-3.8.4-8]
#[tokio::test]
async fn a_message_has_the_lower_of_two_qos_and_another_protocols_has_the_subscriptions() {
    let gateway = Gateway::start().await;
    let mut publisher = gateway.client().await;
    for granted in 0..3 {
        let mut subscriber = gateway.subscriber("a", granted).await;
        for published in 0..3 {
            publisher.publish(message("a", published, "x")).await;
            assert_eq!(subscriber.take().await.qos.value(), granted.min(published));
        }
        gateway.publish_natively(Draft::new("a", b"x")).await;
        assert_eq!(subscriber.take().await.qos.value(), granted);
    }
}

/// [MQTT-3.3.2-4], [MQTT-3.3.2-15] to [MQTT-3.3.2-18], [MQTT-3.3.2-20]
#[tokio::test]
async fn properties_arrive_unaltered_and_in_order() {
    let gateway = Gateway::start().await;
    let mut client = gateway.subscriber("a", 1).await;
    for correlation in [&b"7"[..], b"\0\xff", b"hex:00", b""] {
        let sent = PublishProperties {
            correlation_data: Some(correlation.into()),
            content_type: Some("text/plain".into()),
            user_properties: pairs(&[("b", "1"), ("a", ""), ("b", "2"), ("correlation-id", "own"), ("", "é")]),
            is_utf8_payload: true,
            response_topic: Some("/replies/*".into()),
            ..Default::default()
        };
        assert_eq!(client.publish(with(sent.clone(), message("a", 1, "x"))).await.0, 0);
        assert_eq!(properties(&client.take().await), &sent);
    }
}

#[tokio::test]
async fn typed_headers_pass_both_ways() {
    let gateway = Gateway::start().await;
    let (mut client, mut headers, mut draft) =
        (gateway.subscriber("a", 0).await, HeaderBlock::default(), Draft::new("a", b""));
    headers.push("n", 5);
    headers.push("nul", Value::Untyped("a\0"));
    draft.headers = headers.headers();
    gateway.publish_natively(draft).await;
    let received = client.take().await;
    let shown = [("n", "5"), ("nul", "a\u{FFFD}"), ("tidings-types", r#"{"n":"integer"}"#)];
    assert_eq!(properties(&received).user_properties, pairs(&shown));

    client.publish(with(pairs(&shown).into(), message("b", 1, ""))).await;
    let stored = gateway.stored("b").await;
    let headers: Vec<_> = Record::read(&stored[0]).unwrap().headers().collect();
    assert_eq!(headers, [("n", Value::Integer(5)), ("nul", Value::Untyped("a\u{FFFD}"))]);
}

/// [MQTT-4.6.0-2], [MQTT-4.6.0-3]
#[tokio::test]
async fn answers_keep_the_order_of_their_messages_whatever_their_topics_and_outcomes() {
    let gateway = Gateway::start().await;
    let mut client = gateway.client().await;
    let sent =
        [message("a", 1, ""), bad_xml(2), message("$share/x", 1, ""), message("b", 2, ""), message("a\n", 1, "")];
    for publish in sent {
        let packet_id = Some(client.next_id());
        client.send(Publish { packet_id, ..publish }).await;
    }
    for (id, reason) in (1..).zip([0, 0x99, 0x90, 0, 0x90]) {
        let (Packet::PublishAck(ack) | Packet::PublishReceived(ack)) = client.answer().await else { panic!() };
        assert_eq!((ack.packet_id.get(), u8::from(ack.reason_code)), (id, reason));
        assert_eq!(ack.reason_string.is_some(), reason != 0);
    }
}

/// [MQTT-3.1.2-29], and 3.1.1 [MQTT-3.3.5-2]
#[tokio::test]
async fn a_refusal_is_told_in_the_one_way_that_is_left() {
    let gateway = Gateway::start().await;
    let mut client = gateway.client().await;
    client.publish(bad_xml(0)).await;
    let (reason, words) = client.dismissal().await;
    assert!(reason == 0x99 && words.contains("not well-formed"), "{words}");

    let (mut terse, _) = gateway.connect(v5::Connect { request_problem_info: false, ..clean("") }).await;
    assert_eq!(terse.publish(bad_xml(1)).await, (0x99, String::new()));

    let mut older = gateway.older_client().await;
    older.write(b"\x32\x05\0\x01a\0\x01\x32\x05\0\x01\n\0\x02\x32\x05\0\x01a\0\x03").await;
    assert_eq!(older.rest().await, b"\x40\x02\0\x01");
}

/// [MQTT-4.3.3-10], [MQTT-4.3.3-12]
#[tokio::test]
async fn a_repeat_at_qos_2_is_stored_once_until_its_id_is_released() {
    let gateway = Gateway::start().await;
    let (mut client, id) = (gateway.client().await, NonZeroU16::MIN);
    for body in ["first", "second"] {
        for dup in [false, true] {
            client.send(Publish { dup, packet_id: Some(id), ..message("a", 2, body) }).await;
            assert_eq!(client.answer().await, pubrec(id));
        }
        client.send(pubrel(id)).await;
        assert_eq!(client.answer().await, pubcomp(id));
    }
    assert_eq!(gateway.stored("a").await.len(), 2);
    client.send(puback(id)).await;
    client.send(pubrel(id)).await;
    assert!(matches!(client.answer().await, Packet::PublishComplete(ack) if ack.reason_code as u8 == 0x92));
}

/// [MQTT-3.3.2-7], [MQTT-3.3.2-11], [MQTT-3.3.2-12]
#[tokio::test]
async fn aliases_stand_for_names_in_both_directions() {
    let gateway = Gateway::start().await;
    let (mut client, _) = gateway.connect(v5::Connect { topic_alias_max: 1, ..clean("") }).await;
    client.subscribe("a/+", options(0)).await;
    let aliased = |topic| {
        with(PublishProperties { topic_alias: NonZeroU16::new(9), ..Default::default() }, message(topic, 0, ""))
    };
    for (sent, topic, alias) in [("a/x", "a/x", 1), ("", "", 1), ("a/y", "a/y", 0), ("", "a/y", 0)] {
        client.publish(aliased(sent)).await;
        let received = client.take().await;
        assert_eq!((&*received.topic, properties(&received).topic_alias), (topic, NonZeroU16::new(alias)));
    }
    let mut other = gateway.client().await;
    other.publish(aliased("")).await;
    assert_eq!(other.dismissal().await.0, 0x82);
}

#[tokio::test]
async fn a_native_request_is_answered_at_its_response_topic() {
    let gateway = Gateway::start().await;
    let mut responder = gateway.dial_mounted(Some("shop"));
    responder.connect(clean("")).await;
    responder.subscribe("prices", options(1)).await;
    let (inbox, (mut session, mut events)) = (Inbox::new(None).unwrap(), gateway.native());
    session.subscribe(1, inbox.selection(), None).await.unwrap();
    let mut draft = Draft::new("shop/prices", b"ask");
    draft.reply_to = Some(inbox.path());
    gateway.publish_natively(draft).await;

    let request = responder.take().await;
    let reply = message(properties(&request).response_topic.as_ref().unwrap(), 1, "12");
    assert_eq!((body(&request), responder.publish(reply.clone()).await.0), ("ask", 0));
    let delivery = loop {
        if let Event::Delivery(delivery) = soon(events.next()).await.unwrap() {
            break delivery;
        }
    };
    assert_eq!(delivery.get(0).unwrap().record().unwrap().body(), b"12");
    session.unsubscribe(1).await;
    responder.publish(Publish { qos: v5::QoS::AtMostOnce, ..reply.clone() }).await;
    assert_eq!(responder.publish(reply).await.0, 0x10);
    responder.ping().await;
}

#[tokio::test]
async fn a_request_that_nobody_takes_is_stored_like_any_message() {
    let gateway = Gateway::start().await;
    let asking = PublishProperties { response_topic: Some("replies".into()), ..Default::default() };
    assert_eq!(gateway.client().await.publish(with(asking, message("a", 1, ""))).await.0, 0);
    assert_eq!(Record::read(&gateway.stored("a").await[0]).unwrap().reply_to(), Some("replies"));
}

/// [MQTT-3.3.2-5]
#[tokio::test]
async fn a_message_or_a_will_with_an_expiry_interval_of_0_lasts_a_second() {
    let gateway = Gateway::start().await;
    let mut client = gateway.dial();
    client.write(b"\x10\x1f\0\x04MQTT\x05\x06\0\0\0\0\x01c\x0a\x02\0\0\0\0\x18\0\0\0\0\0\x01a\0\x01w").await;
    assert!(matches!(client.answer().await, Packet::ConnectAck(ack) if ack.reason_code as u8 == 0));
    client.write(b"\x32\x0c\0\x01a\0\x01\x05\x02\0\0\0\0m").await;
    assert_eq!(client.answer().await, puback(NonZeroU16::MIN));
    gateway.connect(clean("c")).await;

    let stored = gateway.stored("a").await;
    let lifetimes = stored
        .iter()
        .map(|bytes| Record::read(bytes).unwrap())
        .map(|record| (record.body(), record.expiry().map(|expiry| expiry.since(record.time()).as_millis())));
    assert_eq!(lifetimes.collect::<Vec<_>>(), [(&b"m"[..], Some(1000)), (&b"w"[..], Some(1000))]);
}
