use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{RetainHandling, SubscriptionOptions};

use crate::support::{Client, Gateway, body, kept, message, options};

async fn retain(client: &mut Client, topic: &str, body: &str) {
    assert_eq!(client.publish(Publish { retain: true, ..message(topic, 1, body) }).await.0, 0);
}

async fn next(client: &mut Client) -> (String, bool) {
    let received = client.take().await;
    (body(&received).to_owned(), received.retain)
}

/// [MQTT-3.3.1-5] to [MQTT-3.3.1-8], [MQTT-3.3.1-12], [MQTT-3.3.1-13]
#[tokio::test]
async fn the_last_retained_message_of_each_name_comes_before_live_ones() {
    let gateway = Gateway::start().await;
    let mut publisher = gateway.client().await;
    for (topic, body) in [("a/1", "old"), ("a/1", "new"), ("a/2", "gone"), ("a/2", "")] {
        retain(&mut publisher, topic, body).await;
    }
    gateway.fill("a/1", &["not retained"]).await;
    for retain_as_published in [false, true] {
        let mut client = gateway.client().await;
        client.subscribe("a/+", SubscriptionOptions { retain_as_published, ..options(1) }).await;
        assert_eq!(next(&mut client).await, ("new".to_owned(), true));
        retain(&mut publisher, "a/1", "new").await;
        assert_eq!(next(&mut client).await, ("new".to_owned(), retain_as_published));
    }
}

/// [MQTT-3.3.1-9] to [MQTT-3.3.1-11], [MQTT-3.8.4-4]
#[tokio::test]
async fn retain_handling_says_whether_they_come_at_the_first_and_at_a_second_subscribe() {
    let gateway = Gateway::start().await;
    retain(&mut gateway.client().await, "a", "retained").await;
    let cases = [
        (RetainHandling::AtSubscribe, [true, true]),
        (RetainHandling::AtSubscribeNew, [true, false]),
        (RetainHandling::NoAtSubscribe, [false, false]),
    ];
    for (retain_handling, rounds) in cases {
        let mut client = gateway.client().await;
        for is_sent in rounds {
            client.subscribe("a", SubscriptionOptions { retain_handling, ..options(1) }).await;
            gateway.fill("a", &["live"]).await;
            let expected = &["retained", "live"][usize::from(!is_sent)..];
            assert_eq!(client.take_bodies(expected.len()).await, expected, "{retain_handling:?}");
        }
    }
}

#[tokio::test]
async fn an_unacknowledged_retained_message_comes_again_as_it_was() {
    let gateway = Gateway::start().await;
    retain(&mut gateway.client().await, "a", "retained").await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    client.subscribe("a", options(1)).await;
    let first = client.receive().await;
    gateway.fill("a", &["live"]).await;
    client.receive().await;
    drop(client);
    let (mut client, _) = gateway.connect(kept("c")).await;
    assert_eq!(client.take().await, Publish { dup: true, ..first });
    gateway.fill("a", &["later"]).await;
    assert_eq!(client.take_bodies(2).await, ["live", "later"]);
}
