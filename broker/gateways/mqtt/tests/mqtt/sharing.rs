use std::num::NonZeroU16;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Code, Draft};

use crate::support::{Client, Gateway, body, clean, kept, message, options};

async fn member(gateway: &Gateway, connect: v5::Connect, qos: u8) -> Client {
    let (mut client, _) = gateway.connect(v5::Connect { receive_max: NonZeroU16::new(1), ..connect }).await;
    assert_eq!(client.subscribe("$share/g/jobs/+", options(qos)).await, qos);
    client
}

fn show() -> Request {
    Request::ShowDurable { name: "share:g:jobs/*".to_owned() }
}

/// [MQTT-4.8.2-3]
#[tokio::test]
async fn each_message_goes_to_one_member_and_to_another_if_that_one_goes() {
    let gateway = Gateway::start().await;
    gateway.client().await.publish(Publish { retain: true, ..message("jobs/0", 1, "retained") }).await;
    let (mut first, mut second) = (member(&gateway, clean(""), 1).await, member(&gateway, clean(""), 1).await);
    let mut apart = gateway.subscriber("$share/other/jobs/+", 0).await;
    gateway.fill("jobs/1", &["a", "b"]).await;
    assert_eq!(apart.take_bodies(2).await, ["a", "b"]);

    let (held, done) = (first.receive().await, second.take().await);
    assert_ne!(body(&held), body(&done));
    drop(first);
    assert_eq!(body(&second.take().await), body(&held));
}

#[tokio::test]
async fn a_group_ends_with_its_last_clean_member_and_waits_for_one_that_is_kept() {
    let gateway = Gateway::start().await;
    member(&gateway, clean(""), 1).await.leave().await;
    assert_eq!(gateway.administer(show()).await.unwrap_err().code, Code::NotFound);

    let passing = member(&gateway, clean(""), 1).await;
    member(&gateway, kept("c"), 1).await.leave().await;
    passing.leave().await;
    gateway.fill("jobs/1", &["waits"]).await;
    let (mut client, _) = gateway.connect(kept("c")).await;
    assert_eq!(client.take_bodies(1).await, ["waits"]);
    client.leave().await;
    let Ok(Answer::Durable(group)) = gateway.administer(show()).await else { panic!() };
    assert_eq!((group.lag, group.settings.expires_ms), (0, 3_600_000));
}

/// [MQTT-4.8.2-4], [MQTT-4.8.2-5]
#[tokio::test]
async fn a_message_at_qos_2_stays_with_the_session_that_was_sent_it() {
    let gateway = Gateway::start().await;
    let mut chosen = member(&gateway, kept("c"), 2).await;
    gateway.publish_natively(Draft::new("jobs/1", b"its own")).await;
    let first = chosen.receive().await;
    chosen.leave().await;
    let mut other = member(&gateway, clean(""), 2).await;
    gateway.fill("jobs/1", &["next"]).await;
    assert_eq!(other.take_bodies(1).await, ["next"]);
    assert_eq!(gateway.connect(kept("c")).await.0.take().await, Publish { dup: true, ..first });
}
