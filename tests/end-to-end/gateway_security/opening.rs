//! The broker opens sealed messages for a user.

use super::{Stomp, gate, token, trusted_gate};
use crate::harness::{assert_mentions, eventually, publish};

const GRANT: &str = "`tidings grant gate 'pay/**' --subscribe`";
const LARGE: &str = "selector:XPATH '/sum[. > 100]'";

#[tokio::test]
async fn without_the_key_a_subscription_is_refused_and_a_wildcard_is_told_once() {
    let broker = gate().await;
    broker.topic("pay", "--mode sealed").await;
    let (secret, admin) = (token(&broker, "ada", &["** --subscribe"]).await, broker.client_as("admin").await);
    for destination in ["/topic/pay/**", "/queue/pay/acme"] {
        let frame = format!("SUBSCRIBE\nid:1\ndestination:{destination}");
        Stomp::log_in(&broker, &secret).await.refused(&frame, "", GRANT).await;
    }
    let (mut reader, mut consumer) = (Stomp::log_in(&broker, &secret).await, Stomp::log_in(&broker, &secret).await);
    let durable = "/topic/*/acme\nactivemq.subscriptionName:mine";
    reader.subscribe("/topic/*/acme").await;
    consumer.subscribe(durable).await;

    publish(&admin, "pay/acme", "first").await;
    let notice = reader.message().await;
    assert_eq!((notice.header("tidings-sealed"), notice.body.as_str()), (Some("pay"), ""));
    assert_mentions(notice.header("tidings-notice").unwrap(), GRANT);
    consumer.error(GRANT).await;
    publish(&admin, "pay/acme", "second").await;
    publish(&admin, "news/acme", "open").await;
    reader.bodies(&["open"]).await;

    broker.run("grant gate pay/** --subscribe").await.ok();
    let mut consumer = Stomp::log_in(&broker, &secret).await;
    consumer.subscribe(durable).await;
    let mut kept = [consumer.message().await.body, consumer.message().await.body, consumer.message().await.body];
    kept.sort();
    assert_eq!(kept, ["first", "open", "second"]);
}

#[tokio::test]
async fn bodies_are_filtered_live_in_replay_and_for_a_durable() {
    let broker = trusted_gate("--key-depth 2").await;
    let (secret, admin) = (token(&broker, "ada", &["pay/acme/** --subscribe"]).await, broker.client_as("admin").await);
    let mut live = Stomp::log_in(&broker, &secret).await;
    live.subscribe(&format!("/topic/pay/**\n{LARGE}")).await;
    for (path, sum) in [("acme", 101), ("acme", 1), ("zenith", 500), ("acme", 2), ("acme", 3), ("acme", 102)] {
        publish(&admin, &format!("pay/{path}"), format!("<sum>{sum}</sum>")).await;
        if sum == 2 {
            broker.run("key rotate pay").await.ok();
        }
    }
    live.bodies(&["<sum>101</sum>", "<sum>102</sum>"]).await;

    for kind in ["", "\nactivemq.subscriptionName:mine\nprefetch-count:1"] {
        let mut stomp = Stomp::log_in(&broker, &secret).await;
        stomp.subscribe(&format!("/topic/pay/**\nfrom:start\n{LARGE}{kind}")).await;
        stomp.bodies(&["<sum>101</sum>"]).await;
        let last = stomp.message().await;
        assert_eq!((last.header("position"), last.author()), (Some("6"), (Some("admin"), None)));
        stomp.confirm("DISCONNECT", "").await;
    }
    let is_drained = async || admin.admin().durable("@ada/client:app:mine").await.unwrap().lag == 0;
    eventually("what did not match is acknowledged", is_drained).await;

    broker.run("revoke gate pay/**").await.ok();
    publish(&admin, "pay/acme", "<sum>103</sum>").await;
    live.error(GRANT).await;
}

#[tokio::test]
async fn a_queues_consumer_cannot_throw_away_what_is_for_another() {
    let broker = trusted_gate("").await;
    let secret = token(&broker, "ada", &["** --publish --subscribe"]).await;
    let frame = format!("SUBSCRIBE\nid:1\ndestination:/queue/pay/jobs\n{LARGE}");
    Stomp::log_in(&broker, &secret).await.refused(&frame, "", "select by headers").await;
    let (mut picky, mut other) = (Stomp::log_in(&broker, &secret).await, Stomp::log_in(&broker, &secret).await);
    picky.subscribe(&format!("/queue/*/jobs\n{LARGE}")).await;
    other.send("/topic/pay/jobs\nsize:small", "<sum>1</sum>").await;
    picky.error("select by headers").await;

    other.subscribe("/queue/*/jobs\nselector:size = 'small'").await;
    other.bodies(&["<sum>1</sum>"]).await;
}

#[tokio::test]
async fn a_dead_letter_is_opened_only_for_those_who_may_read_where_it_came_from() {
    let broker = trusted_gate("").await;
    broker.topic("errors", "").await;
    let secret = token(&broker, "ada", &["pay/** --publish --subscribe", "errors --subscribe"]).await;
    broker.run("durable create @/queue:pay/jobs pay/jobs --group --dead-letter errors").await.ok();
    let (mut worker, mut reader) = (Stomp::log_in(&broker, &secret).await, Stomp::log_in(&broker, &secret).await);
    let mut outsider = Stomp::log_in(&broker, &token(&broker, "eve", &["errors --subscribe"]).await).await;
    outsider.subscribe("/topic/errors").await;
    reader.subscribe(&format!("/topic/errors\n{LARGE}")).await;
    worker.subscribe("/queue/pay/jobs\nack:client-individual").await;
    for body in ["<sum>1</sum>", "<sum>101</sum>"] {
        worker.send("/queue/pay/jobs", body).await;
        let job = worker.message().await;
        worker.confirm(&format!("NACK\nid:{}\nrequeue:false", job.header("ack").unwrap()), "").await;
    }

    let letter = reader.message().await;
    assert_eq!((letter.body.as_str(), letter.header("dead-path")), ("<sum>101</sum>", Some("pay/jobs")));
    assert_eq!(letter.author(), (Some("ada"), Some("gate")));
    let notice = outsider.message().await;
    assert_eq!((notice.header("tidings-sealed"), notice.body.as_str()), (Some("pay"), ""));
}
