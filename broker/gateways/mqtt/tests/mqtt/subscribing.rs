use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::SubscriptionOptions;
use tidings_wire::{Draft, Record};

use crate::support::{Gateway, body, clean, message, options, pairs, properties};

/// [MQTT-4.7.2-1], [MQTT-4.7.3-4]
#[tokio::test]
async fn filters_match_as_the_specification_says_with_or_without_a_mount() {
    const NAMES: [&str; 8] = ["a", "a/", "a/b", "a//b", "/a", "/", "$SYS/a", "a/*"];
    let cases: [(&str, &[&str]); 7] = [
        ("#", &["a", "a/", "a/b", "a//b", "/a", "/", "a/*"]),
        ("a/#", &["a", "a/", "a/b", "a//b", "a/*"]),
        ("+", &["a"]),
        ("+/+", &["a/", "a/b", "/a", "/", "a/*"]),
        ("/+", &["/a", "/"]),
        ("$SYS/#", &["$SYS/a"]),
        ("a/*", &["a/*"]),
    ];
    let gateway = Gateway::start().await;
    for mount in [None, Some("fleet")] {
        let mut client = gateway.dial_mounted(mount);
        client.connect(clean("")).await;
        for (filter, expected) in cases {
            client.subscribe(filter, options(0)).await;
            for name in NAMES {
                client.publish(message(name, 1, "")).await;
            }
            let mut received = Vec::new();
            for _ in 0..client.ping().await.max(expected.len()) {
                received.push(client.take().await.topic.to_string());
            }
            assert_eq!(received, expected, "{filter} under {mount:?}");
            assert_eq!([client.unsubscribe(filter).await, client.unsubscribe(filter).await], [0, 0x11]);
        }
    }
    assert_eq!(Record::read(&gateway.stored("%/**").await[0]).unwrap().path(), "%/a");
}

/// [MQTT-3.3.2-2]
#[tokio::test]
async fn another_protocols_path_is_never_sent_with_a_wildcard_in_it() {
    let gateway = Gateway::start().await;
    let mut client = gateway.subscriber("a/+", 0).await;
    gateway.publish_natively(Draft::new("a/c++#", b"")).await;
    assert_eq!(client.take().await.topic, "a/c%2B%2B%23");
}

/// [MQTT-3.8.4-6], [MQTT-3.9.3-1], [MQTT-4.7.1-1], [MQTT-4.7.1-2], [MQTT-4.8.2-1], [MQTT-4.8.2-2]
#[tokio::test]
async fn each_filter_of_a_subscribe_has_its_own_outcome() {
    let gateway = Gateway::start().await;
    let filters = ["a", "a/#/b", "a+", "", "$share/g", "$share/+/a", "$inbox/#", "a\n", "b"].map(|it| (it, options(2)));
    let (codes, words) = gateway.client().await.subscribe_with(&filters, 0, &[]).await;
    assert_eq!(codes, [2, 0x8F, 0x8F, 0x8F, 0x8F, 0x8F, 0x8F, 0x8F, 2]);
    assert!(words.contains("a/#/b"), "{words}");

    let mut older = gateway.older_client().await;
    older.write(b"\x82\x0b\0\x01\0\x02a+\x01\0\x01a\x01").await;
    older.expect(b"\x90\x04\0\x01\x80\x01").await;
}

/// [MQTT-3.3.4-2], [MQTT-3.3.4-4]
#[tokio::test]
async fn overlapping_subscriptions_share_one_message_at_their_highest_qos() {
    let gateway = Gateway::start().await;
    let mut client = gateway.client().await;
    client.subscribe_with(&[("a/+", options(0))], 7, &[]).await;
    client.subscribe_with(&[("a/#", options(1))], 300_000, &[]).await;
    gateway.fill("a/b", &["both"]).await;
    gateway.fill("a", &["one"]).await;
    for (text, expected) in [("both", &[7, 300_000][..]), ("one", &[300_000])] {
        let received = client.take().await;
        let mut ids: Vec<_> = properties(&received).subscription_ids.iter().map(|id| id.get()).collect();
        ids.sort_unstable();
        assert_eq!((body(&received), received.qos.value(), &ids[..]), (text, 1, expected));
    }
}

/// [MQTT-3.8.3-3]
#[tokio::test]
async fn no_local_leaves_out_what_the_same_client_id_published() {
    let gateway = Gateway::start().await;
    let mut client = gateway.client().await;
    client.subscribe("a", SubscriptionOptions { no_local: true, ..options(1) }).await;
    client.publish(message("a", 1, "own")).await;
    gateway.fill("a", &["other"]).await;
    assert_eq!(client.take_bodies(1).await, ["other"]);
}

#[tokio::test]
async fn user_properties_filter_by_content() {
    let gateway = Gateway::start().await;
    let cases: [&[(&str, &str)]; 6] = [
        &[("xpath", "/c:alarm[@level > 3]"), ("ns", "c=urn:x"), ("unknown", "is ignored")],
        &[("xpath", "/alarm[@level > 3]"), ("any-ns", "true")],
        &[("regex", "level=.5")],
        &[("where", "age > 18")],
        &[("tag", "age=21")],
        &[("path-regex", "high$")],
    ];
    let mut publisher = gateway.client().await;
    for filters in cases {
        let mut client = gateway.client().await;
        assert_eq!(client.subscribe_with(&[("a/#", options(0))], 0, filters).await.0, [0]);
        for (topic, level, age) in [("a/low", 1, "9"), ("a/high", 5, "21")] {
            let publish = message(topic, 1, &format!("<alarm xmlns='urn:x' level='{level}'/>"));
            publisher.publish(Publish { properties: Some(pairs(&[("age", age)]).into()), ..publish }).await;
        }
        assert_eq!(client.take().await.topic, "a/high", "{filters:?}");
    }
}

/// [MQTT-3.8.4-3]
#[tokio::test]
async fn a_new_filter_replaces_the_old_one_unless_it_is_faulty() {
    let gateway = Gateway::start().await;
    let (mut client, to) = (gateway.client().await, [("a", options(1))]);
    client.subscribe_with(&to, 0, &[("xpath", "/one")]).await;
    client.subscribe_with(&to, 0, &[("xpath", "/two")]).await;
    for (faulty, cause) in [(("xpath", "/p:a"), "`p`"), (("ns", "p"), "PREFIX=URI")] {
        let (codes, words) = client.subscribe_with(&to, 0, &[faulty]).await;
        assert!(codes == [0x83] && words.contains(cause), "{words}");
    }
    gateway.fill("a", &["<one/>", "<two/>", "<one/>", "<two></two>"]).await;
    assert_eq!(client.take_bodies(2).await, ["<two/>", "<two></two>"]);
}
