use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{self, PublishProperties, SubscriptionOptions};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Draft, Timestamp};

use crate::support::{Gateway, body, clean, kept, message, options, properties, pubcomp, pubrec, pubrel, soon};

/// [MQTT-3.1.2-4], [MQTT-3.1.2-5], [MQTT-3.1.2-23], [MQTT-3.2.2-2], [MQTT-3.2.2-3], [MQTT-4.5.0-1]
#[tokio::test]
async fn a_session_keeps_its_subscriptions_and_their_messages_until_a_clean_start() {
    let gateway = Gateway::start().await;
    let (mut client, ack) = gateway.connect(kept("c")).await;
    assert!(!ack.session_present);
    client
        .subscribe_with(&[("+/x", SubscriptionOptions { no_local: true, ..options(1) })], 9, &[("regex", "yes")])
        .await;
    client.subscribe("quiet", options(0)).await;
    client.leave().await;
    gateway.fill("quiet", &["not kept at QoS 0"]).await;
    gateway.fill("new/x", &["yes 1", "no", "yes 2"]).await;

    let (mut client, ack) = gateway.connect(kept("c")).await;
    assert!(ack.session_present);
    assert_eq!(properties(&client.take().await).subscription_ids, [NonZeroU32::new(9).unwrap()]);
    assert_eq!(client.take_bodies(1).await, ["yes 2"]);
    client.leave().await;
    gateway.fill("new/x", &["yes 3"]).await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    assert_eq!(client.take_bodies(1).await, ["yes 3"]);
    gateway.fill("quiet", &["live"]).await;
    assert_eq!(client.take_bodies(1).await, ["live"]);

    let durables = gateway.administer(Request::ListDurables { after: None }).await;
    assert!(matches!(durables, Ok(Answer::Durables(all)) if all.is_empty()), "a session costs the catalog nothing");
    assert!(!gateway.connect(clean("c")).await.1.session_present);
    assert!(!gateway.connect(kept("c")).await.1.session_present);
}

#[tokio::test]
async fn a_subscription_is_kept_though_its_client_left_before_the_suback() {
    let gateway = Gateway::start().await;
    gateway.fill("a", &["before"]).await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    client.write(b"\x82\x07\0\x01\0\0\x01a\x01\xe0\0").await;
    client.rest().await;
    gateway.fill("a", &["after"]).await;
    assert_eq!(gateway.connect(kept("c")).await.0.take_bodies(1).await, ["after"]);
}

/// [MQTT-4.1.0-2]
#[tokio::test]
async fn a_session_ends_with_its_expiry_interval_which_disconnect_can_change() {
    let gateway = Gateway::start().await;
    for seconds in [0, 1] {
        let (mut client, _) = gateway.connect(kept("c")).await;
        client.send(v5::Disconnect { session_expiry_interval_secs: Some(seconds), ..Default::default() }).await;
        client.rest().await;
        // Nothing announces an expiry, and to ask would renew the session.
        tokio::time::sleep(Duration::from_millis(1100) * seconds).await;
        assert!(!gateway.connect(kept("c")).await.1.session_present);
    }
}

/// [MQTT-3.3.1-1], [MQTT-4.3.3-6], [MQTT-4.4.0-1], [MQTT-4.6.0-5], and for the unsubscribing [MQTT-3.10.4-3]
#[tokio::test]
async fn two_hundred_messages_on_their_way_out_go_on_from_where_each_was() {
    let gateway = Gateway::start().await;
    let ((mut client, _), mut sent) = (gateway.connect(kept("c")).await, Vec::new());
    client.subscribe("+/x", options(2)).await;
    for nth in 0..200 {
        gateway.publish_natively(Draft::new(["a/x", "b/x"][nth / 30 % 2], nth.to_string().as_bytes())).await;
        sent.push(client.receive().await);
    }
    let ids: Vec<_> = sent.iter().map(|publish| publish.packet_id.unwrap()).collect();
    for &id in &ids[..100] {
        client.send(pubrec(id)).await;
        assert_eq!(client.answer().await, pubrel(id));
    }
    for &id in &ids[..50] {
        client.send(pubcomp(id)).await;
    }
    client.unsubscribe("+/x").await;
    drop(client);

    let (mut client, _) = gateway.connect(v5::Connect { receive_max: NonZeroU16::new(1), ..kept("c") }).await;
    for &id in &ids[50..100] {
        assert_eq!(client.answer().await, pubrel(id));
        client.send(pubcomp(id)).await;
    }
    for publish in sent.drain(100..) {
        assert_eq!(client.take().await, Publish { dup: true, ..publish });
    }
    client.leave().await;
    assert_eq!(gateway.connect(kept("c")).await.0.ping().await, 0);
}

/// [MQTT-4.3.3-10]
#[tokio::test]
async fn two_hundred_messages_on_their_way_in_are_stored_once() {
    let gateway = Gateway::start().await;
    let ids = || (1..=200).filter_map(NonZeroU16::new);
    for (round, dup) in [(0, false), (0, true), (1, false)] {
        let (mut client, _) = gateway.connect(kept("c")).await;
        for id in ids() {
            client.send(Publish { dup, packet_id: Some(id), ..message("a", 2, "") }).await;
        }
        if (round, dup) == (0, false) {
            continue;
        }
        for id in ids() {
            assert_eq!(client.answer().await, pubrec(id));
        }
        for id in ids() {
            client.send(pubrel(id)).await;
        }
        for id in ids() {
            assert_eq!(client.answer().await, pubcomp(id));
        }
        assert_eq!(gateway.stored("a").await.len(), 200 * (round + 1));
    }
}

/// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
#[tokio::test]
async fn a_message_that_has_waited_has_less_time_left_or_is_left_out() {
    let gateway = Gateway::start().await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    client.subscribe("a", options(1)).await;
    client.leave().await;
    for (text, expiry) in [("expired", Timestamp::now()), ("waited", Timestamp::now().after(Duration::from_secs(500)))]
    {
        let mut draft = Draft::new("a", text.as_bytes());
        (draft.time, draft.expiry) = (Timestamp::now().before(Duration::from_secs(500)), Some(expiry));
        gateway.publish_natively(draft).await;
    }
    let lasting = PublishProperties { message_expiry_interval: NonZeroU32::new(9000), ..Default::default() };
    gateway.client().await.publish(Publish { properties: Some(lasting), ..message("a", 1, "fresh") }).await;

    let (mut client, _) = gateway.connect(kept("c")).await;
    for (text, most) in [("waited", 500), ("fresh", 9000)] {
        let received = client.take().await;
        let left = properties(&received).message_expiry_interval.unwrap().get();
        assert!(body(&received) == text && (most - 400..=most).contains(&left), "{received:?}");
    }
}

#[tokio::test]
async fn a_session_is_told_what_was_lost_while_it_was_away() {
    let gateway = Gateway::start().await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    client.subscribe("a", options(2)).await;
    gateway.publish_natively(Draft::new("a", b"unacknowledged")).await;
    let id = client.receive().await.packet_id.unwrap();
    client.leave().await;
    soon(gateway.administer(Request::DeleteTopic { name: "a".to_owned() })).await.unwrap();
    gateway.fill("a", &["anew"]).await;

    let (mut client, _) = gateway.connect(kept("c")).await;
    assert_eq!(client.answer().await, pubrel(id));
    let told = [("tidings-missed", "a:1-1"), ("tidings-deleted", "a")];
    assert_eq!(properties(&client.take().await).user_properties, crate::support::pairs(&told));
}
