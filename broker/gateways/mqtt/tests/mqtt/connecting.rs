use rmqtt_codec::v5::{self, ConnectAckReason};
use tidings_wire::admin::{Answer, Request};

use crate::support::{Gateway, clean, kept, message};

/// [MQTT-3.1.3-6], [MQTT-3.1.3-7], [MQTT-3.2.2-16]
#[tokio::test]
async fn a_client_without_an_id_is_given_one_under_which_it_can_return() {
    let gateway = Gateway::start().await;
    let (client, ack) = gateway.connect(kept("")).await;
    assert_eq!((ack.reason_code, ack.session_present), (ConnectAckReason::Success, false));
    assert_eq!(ack.user_properties, [("tidings-cloud".into(), gateway.broker.cloud().into())]);
    client.leave().await;
    assert!(gateway.connect(kept(&ack.assigned_client_id.unwrap())).await.1.session_present);
}

#[tokio::test]
async fn a_faulty_connect_gets_the_answer_that_its_version_has() {
    let gateway = Gateway::start().await;
    let cases: [(&str, &[u8], &[u8]); 8] = [
        ("3.1.1 [MQTT-3.1.0-1]", b"\xc0\0", b""),
        ("3.1.1 [MQTT-3.1.2-1]", b"\x10\x0c\0\x04MQTX\x04\x02\0\0\0\0", b""),
        ("3.1.1 [MQTT-3.1.2-2]", b"\x10\x0c\0\x04MQTT\x06\x02\0\0\0\0", b"\x20\x02\0\x01"),
        ("3.1.1 [MQTT-3.1.2-3]", b"\x10\x0c\0\x04MQTT\x04\x03\0\0\0\0", b""),
        ("3.1.1 [MQTT-3.1.2-13]", b"\x10\x0c\0\x04MQTT\x04\x0a\0\0\0\0", b""),
        ("3.1.1 [MQTT-3.1.2-18]", b"\x10\x0f\0\x04MQTT\x04\x02\0\0\0\0\0\x01u", b""),
        ("3.1.1 [MQTT-3.1.2-22]", b"\x10\x0e\0\x04MQTT\x04\x42\0\0\0\0\0\0", b""),
        ("3.1.1 [MQTT-3.1.3-8]", b"\x10\x0c\0\x04MQTT\x04\0\0\0\0\0", b"\x20\x02\0\x02"),
    ];
    for (statement, connect, answer) in cases {
        let mut client = gateway.dial();
        client.write(connect).await;
        assert_eq!(client.rest().await, answer, "{statement}");
    }
    // [MQTT-4.12.0-1]
    let (_, ack) = gateway.connect(v5::Connect { auth_method: Some("SCRAM".into()), ..clean("a") }).await;
    assert_eq!(ack.reason_code, ConnectAckReason::BadAuthenticationMethod);
    assert!(ack.reason_string.unwrap().contains("token as the password"));
}

#[tokio::test]
async fn version_3_1_is_served_and_packets_may_come_a_byte_at_a_time() {
    let gateway = Gateway::start().await;
    let mut client = gateway.dial();
    for byte in b"\x10\x0f\0\x06MQIsdp\x03\x02\0\0\0\x01a\x82\x06\0\x01\0\x01t\x01\x30\x04\0\x01tx" {
        client.write(&[*byte]).await;
        tokio::task::yield_now().await;
    }
    client.expect(b"\x20\x02\0\0\x90\x03\0\x01\x01\x30\x04\0\x01tx").await;
}

/// [MQTT-4.13.1-1]
#[tokio::test]
async fn a_breach_of_the_protocol_ends_the_connection_with_its_reason() {
    let gateway = Gateway::start().await;
    let cases: [(&str, &[u8], u8); 16] = [
        ("[MQTT-1.5.4-1]", b"\x30\x04\0\x01\xff\0", 0x81),
        ("[MQTT-1.5.4-2]", b"\x30\x04\0\x01\0\0", 0x81),
        ("[MQTT-1.5.5-1]", b"\x30\xff\xff\xff\xff\x01", 0x81),
        ("[MQTT-2.1.3-1]", b"\x60\x02\0\x01", 0x81),
        ("[MQTT-2.2.1-3]", b"\x32\x06\0\x01t\0\0\0", 0x82),
        ("[MQTT-3.1.0-2]", b"\x10\x0d\0\x04MQTT\x05\x02\0\0\0\0\0", 0x82),
        ("[MQTT-3.2.2-15]", b"\x30\xff\xff\xff\x7f", 0x95),
        ("[MQTT-3.3.1-2]", b"\x38\x04\0\x01t\0", 0x81),
        ("[MQTT-3.3.1-4]", b"\x36\x06\0\x01t\0\x01\0", 0x81),
        ("[MQTT-3.3.2-2]", b"\x30\x04\0\x01#\0", 0x90),
        ("[MQTT-3.3.2-8]", b"\x30\x07\0\x01t\x03\x23\0\0", 0x94),
        ("[MQTT-3.3.4-6]", b"\x30\x06\0\x01t\x02\x0b\x01", 0x82),
        ("[MQTT-3.8.3-2]", b"\x82\x03\0\x01\0", 0x82),
        ("[MQTT-3.8.3-4]", b"\x82\x10\0\x01\0\0\x0a$share/g/t\x04", 0x82),
        ("[MQTT-3.14.2-2]", b"\xe0\x07\0\x05\x11\0\0\0\x01", 0x82),
        ("[MQTT-4.7.3-1]", b"\x30\x03\0\0\0", 0x82),
    ];
    for (statement, packet, reason) in cases {
        let mut client = gateway.client().await;
        client.write(packet).await;
        let (code, words) = client.dismissal().await;
        assert_eq!((code, words.is_empty()), (reason, false), "{statement}: {words}");
    }
    // 3.1.1 [MQTT-3.8.3-4]
    let mut older = gateway.older_client().await;
    older.write(b"\x82\x06\0\x01\0\x01t\x04").await;
    assert_eq!(older.rest().await, b"");
}

/// [MQTT-3.1.4-3]
#[tokio::test]
async fn a_client_id_is_taken_over_within_its_mount_only() {
    let gateway = Gateway::start().await;
    let (mut first, _) = gateway.connect(clean("van")).await;
    let mut mounted = gateway.dial_mounted(Some("fleet"));
    mounted.connect(clean("van")).await;
    first.ping().await;
    let (mut second, _) = gateway.connect(clean("van")).await;
    assert_eq!(first.dismissal().await.0, 0x8E);
    second.ping().await;
    mounted.ping().await;
}

#[tokio::test]
async fn what_a_client_sent_before_it_came_back_is_still_obeyed() {
    let gateway = Gateway::start().await;
    let mut subscriber = gateway.subscriber("+/x", 0).await;
    for nth in 0..5 {
        let (mut client, _) = gateway.connect(clean("same")).await;
        client.publish(message(&format!("new{nth}/x"), 0, "")).await;
        client.send(v5::Disconnect::default()).await;
    }
    assert_eq!(subscriber.take_bodies(5).await.len(), 5);
}

#[tokio::test]
async fn a_client_is_told_when_an_operator_or_a_stopping_broker_closes_it() {
    let gateway = Gateway::start().await;
    let (kicked, staying) = (gateway.connect(clean("kicked")).await.0, gateway.client().await);
    let Ok(Answer::Clients(clients)) = gateway.administer(Request::ListClients { after: None }).await else { panic!() };
    let client = clients.iter().find(|client| client.name == "kicked").unwrap();
    assert_eq!(client.protocol, "mqtt");
    gateway.administer(Request::KickClient { id: client.id }).await.unwrap();
    assert_eq!(kicked.dismissal().await.0, 0x98);
    gateway.stopping.cancel();
    gateway.broker.stop().await;
    assert_eq!(staying.dismissal().await.0, 0x8B);
}
