use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use rmqtt_codec::v5::{self, Packet};
use tidings_wire::Draft;
use tidings_wire::admin::{Answer, Request};

use crate::support::{Gateway, body, clean, message, options, pairs, properties, puback, pubrel, soon};

/// [MQTT-3.3.4-9], [MQTT-3.3.4-10], [MQTT-4.9.0-3]
#[tokio::test]
async fn a_full_window_holds_messages_back_and_nothing_else() {
    let gateway = Gateway::start().await;
    let (mut client, _) = gateway.connect(v5::Connect { receive_max: NonZeroU16::new(2), ..clean("") }).await;
    client.subscribe("a", options(1)).await;
    for text in ["1", "2", "3", "4"] {
        assert_eq!(client.publish(message("a", 1, text)).await.0, 0);
    }
    let held = [client.receive().await, client.receive().await];
    assert_eq!((client.subscribe("b", options(0)).await, client.ping().await), (0, 0));
    client.send(puback(held[1].packet_id.unwrap())).await;
    assert_eq!((body(&client.receive().await), client.ping().await), ("3", 0));
}

#[tokio::test]
async fn a_slow_subscriber_with_a_clean_session_loses_nothing_and_is_parked() {
    const COUNT: usize = 600;
    let gateway = Gateway::start().await;
    let (mut client, _) = gateway.connect(v5::Connect { receive_max: NonZeroU16::new(4), ..clean("slow") }).await;
    client.subscribe("a", options(1)).await;
    let ((mut session, _events), padding) = (gateway.native(), " ".repeat(50_000));
    for nth in 0..COUNT {
        session.publish(Draft::new("a", format!("{nth}{padding}").as_bytes()));
        session.flush().await;
        if nth % 50 == 0 {
            client.ping().await;
        }
    }
    soon(session.settle()).await;
    client.ping().await;
    let Ok(Answer::Clients(clients)) = gateway.administer(Request::ListClients { after: None }).await else { panic!() };
    let slow = clients.iter().find(|client| client.name == "slow").unwrap();
    assert!(slow.delivered < 200 && slow.queued_bytes < 10 << 20, "{slow:?}");
    for nth in 0..COUNT {
        assert_eq!(body(&client.take().await).trim_end(), nth.to_string());
    }
}

/// [MQTT-3.1.2-24], [MQTT-3.1.2-25]
#[tokio::test]
async fn a_message_above_the_clients_maximum_is_left_out_and_told() {
    let gateway = Gateway::start().await;
    let small = || v5::Connect { max_packet_size: NonZeroU32::new(300), ..clean("") };
    let ((mut plain, _), (mut watching, _)) = (gateway.connect(small()).await, gateway.connect(small()).await);
    plain.subscribe("a", options(1)).await;
    watching.subscribe_with(&[("a", options(1)), ("$tidings/losses", options(0))], 0, &[]).await;
    gateway.fill("a", &[&"x".repeat(300), "small"]).await;

    let received = plain.take().await;
    assert_eq!(
        (body(&received), &properties(&received).user_properties),
        ("small", &pairs(&[("tidings-large", "a:1-1")]))
    );
    let loss: serde_json::Value = serde_json::from_slice(&watching.take().await.payload).unwrap();
    assert_eq!((&loss["kind"], &loss["topic"], &loss["from"]), (&"large".into(), &"a".into(), &1.into()));
    assert_eq!(properties(&watching.take().await).user_properties, []);
}

/// [MQTT-3.4.2-2], [MQTT-3.9.2-1]
#[tokio::test]
async fn a_reason_string_is_left_out_if_the_client_has_no_room_for_it() {
    let gateway = Gateway::start().await;
    let (mut client, ack) = gateway.connect(v5::Connect { max_packet_size: NonZeroU32::new(20), ..clean("c") }).await;
    assert_eq!(ack.user_properties, []);
    assert_eq!(client.publish(message("$share/a", 1, "")).await, (0x90, String::new()));
    assert_eq!(client.subscribe_with(&[("a+", options(0))], 0, &[]).await, (vec![0x8F], String::new()));
}

#[tokio::test]
async fn a_name_or_a_filter_that_is_too_long_is_faulty_and_no_matter_of_quota() {
    let gateway = Gateway::start().await;
    let (mut client, long) = (gateway.client().await, "x".repeat(2000));
    assert_eq!(client.publish(message(&long, 1, "")).await.0, 0x90);
    assert_eq!(client.subscribe(&long, options(0)).await, 0x8F);
    assert_eq!(client.subscribe(&format!("$share/g/{long}"), options(0)).await, 0x8F);
}

/// [MQTT-3.3.4-7]
#[tokio::test]
async fn a_client_that_passes_the_brokers_receive_maximum_is_told_though_it_is_slow_to_get_there() {
    let gateway = Gateway::start().await;
    let (mut client, ack) = gateway.connect(clean("")).await;
    let publish = |id: u16| [&b"\x34\x06\0\x01a"[..], &id.to_be_bytes(), b"\0"].concat();
    client.write(&(1..=ack.receive_max.get() + 1).flat_map(publish).collect::<Vec<_>>()).await;
    for nth in 0..ack.receive_max.get() {
        let Packet::PublishReceived(received) = client.answer().await else { panic!("no PUBREC") };
        if nth >= ack.receive_max.get() - 30 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            client.send(pubrel(received.packet_id)).await;
        }
    }
    assert_eq!(client.dismissal().await.0, 0x93);
}
