//! Quotas, priority caps, and the topics that a first publish may make.

use std::time::Duration;

use futures_util::future::join_all;
use tidings_client::{Code, Priority, Publication};

use crate::harness::{Proxy, assert_mentions, eventually, publish, refusal, soon};
use crate::secure::Secure;

#[tokio::test]
async fn each_quota_refuses_by_its_name_and_binds_only_its_identity() {
    let broker = Secure::with(&["security.max_subscriptions=2"]).await;
    broker.enrol("ada", &["news/** --publish --subscribe"]).await;
    broker.run("identity set ada --max-connections 1 --max-rate 5").await.ok();
    let (ada, admin) = (broker.client_as("ada").await, broker.client_as("admin").await);

    let second = broker.builder("ada").give_up_after(Duration::ZERO).connect(&broker.url).await;
    assert_mentions(&second.err().unwrap().to_string(), "security.max_connections");

    let (first, _second) = (ada.subscribe("news/a").await.unwrap(), ada.subscribe("news/b").await.unwrap());
    assert_mentions(&refusal(ada.subscribe("news/c").await.map(drop), Code::Limit), "security.max_subscriptions");
    first.close().await.unwrap();
    ada.subscribe("news/c").await.unwrap();

    let mut receipts = Vec::new();
    for _ in 0..500 {
        receipts.push(ada.publish(Publication::raw("news/d", "")).await.unwrap());
        receipts.push(admin.publish(Publication::raw("news/d", "")).await.unwrap());
    }
    let outcomes = soon(join_all(receipts)).await;
    assert!(outcomes[..10].iter().chain(outcomes.iter().skip(1).step_by(2)).all(Result::is_ok));
    assert_mentions(&refusal(outcomes.into_iter().find(Result::is_err).unwrap(), Code::Limit), "security.max_rate");

    refusal(ada.close().await, Code::Limit);
    let again = || broker.builder("ada").give_up_after(Duration::ZERO).connect(&broker.url);
    eventually("its connection is free again", async || again().await.is_ok()).await;
}

#[tokio::test]
async fn what_is_stored_and_sent_again_is_not_refused_for_the_rate() {
    let broker = Secure::start().await;
    broker.enrol("ada", &["news/** --publish --subscribe"]).await;
    let proxy = Proxy::to(&broker).await;
    let (ada, admin) = (proxy.client(broker.builder("ada")).await, broker.client_as("admin").await);
    publish(&ada, "news", "").await;
    proxy.hold_answers();
    let mut receipts = Vec::new();
    for _ in 0..50 {
        receipts.push(ada.publish(Publication::raw("news", "")).await.unwrap());
    }
    eventually("all are stored", async || admin.admin().topic("news").await.unwrap().last == 51).await;

    broker.run("identity set ada --max-rate 5").await.ok();
    proxy.cut();
    let positions: Vec<_> = soon(join_all(receipts)).await.into_iter().map(|it| it.unwrap().position).collect();
    assert_eq!(positions, Vec::from_iter(2..=51));
}

#[tokio::test]
async fn a_grant_caps_the_priority() {
    let broker = Secure::start().await;
    let ada = broker.user("ada", &["news/** --publish --max-priority 5", "news/flash --publish"]).await;
    let attempt = async |path, level| {
        soon(async { ada.publish(Publication::raw(path, "").priority(Priority::new(level).unwrap())).await?.await })
            .await
    };
    attempt("news/sport", 5).await.unwrap();
    attempt("news/flash", 9).await.unwrap();
    assert_mentions(&refusal(attempt("news/sport", 6).await, Code::Denied), "at most 5");
}

#[tokio::test]
async fn first_use_makes_only_a_topic_that_a_grant_names_and_that_never_was_sealed() {
    let broker = Secure::start().await;
    let ada = broker.user("ada", &["*/ada --publish", "news/** --publish", "pay/** --publish"]).await;
    broker.topic("pay", "--mode sealed").await;
    broker.run("topic delete pay").await.ok();

    assert_eq!(publish(&ada, "news/sport", "").await, 1);
    for path in ["rumours/ada", "pay/acme"] {
        broker.pipe_as("ada", "<a/>", &format!("pub {path}")).await.exits(1).says("tidings topic create");
    }
    assert_eq!(broker.run("topic list --json").await.ok().column("name"), serde_json::json!(["news"]));
}
