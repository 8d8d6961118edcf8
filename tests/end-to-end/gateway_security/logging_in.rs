//! Tokens, and whose a queue, a durable or an inbox is.

use futures_util::FutureExt;

use super::{Stomp, gate, token};
use crate::harness::publish;

#[tokio::test]
async fn a_failed_login_tells_nothing_and_no_passcode_is_logged() {
    let mut broker = gate().await;
    let (secret, url) = (token(&broker, "ada", &[]).await, broker.listening("stomp"));
    let mut errors = Vec::new();
    for headers in ["login:ada", "login:ada\npasscode:hunter2", &format!("login:bob\npasscode:{secret}")] {
        errors.push(Stomp::dial(url, headers).await.error("tidings token new").await);
    }
    assert!(errors.iter().all(|error| *error == errors[0]), "{errors:?}");
    Stomp::dial(url, "passcode hunter2").await.error("is not a header").await;
    for login in ["login:ada\n", "login:\n", ""] {
        Stomp::dial(url, &format!("{login}passcode:{secret}")).await.expect("CONNECTED").await;
    }

    let connected = Stomp::log_in(&broker, &secret).await;
    let id = broker.run("token list --json").await.ok().json()[0]["id"].to_string();
    broker.run(&format!("token revoke {id}")).await.ok();
    connected.error("revoked").await;
    let log = broker.stop().await.says("the token is unknown").stderr;
    assert!(!log.contains(&secret) && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn identities_share_a_queue_and_have_their_own_durables_and_virtual_topics() {
    let broker = gate().await;
    let mut sender = Stomp::log_in(&broker, &token(&broker, "sam", &["jobs/** --publish"]).await).await;
    sender.send("/queue/jobs/print", "first").await;
    sender.send("/queue/jobs/print", "second").await;
    let mut workers = Vec::new();
    for (name, job) in [("ada", "first"), ("bob", "second")] {
        let mut worker = Stomp::log_in(&broker, &token(&broker, name, &["** --subscribe"]).await).await;
        worker.subscribe("/queue/jobs/print\nack:client\nprefetch-count:1").await;
        worker.bodies(&[job]).await;
        worker.confirm("SUBSCRIBE\nid:2\ndestination:/topic/news\nactivemq.subscriptionName:mine", "").await;
        worker.confirm("SUBSCRIBE\nid:3\ndestination:/queue/Consumer.A.VirtualTopic.x", "").await;
        workers.push(worker);
    }

    let admin = broker.client_as("admin").await;
    for path in ["news", "VirtualTopic.x"] {
        publish(&admin, path, path).await;
        for worker in &mut workers {
            worker.bodies(&[path]).await;
        }
    }
    workers[0].confirm("UNSUBSCRIBE\nid:2\nactivemq.subscriptionName:mine", "").await;
    let names = broker.run("durable list --json").await.ok().column("name").to_string();
    assert!(names.contains("@bob/client:app:mine") && !names.contains("@ada/client"), "{names}");
}

#[tokio::test]
async fn a_subscription_goes_on_through_changes_of_grants_until_none_is_left() {
    let broker = gate().await;
    let (secret, admin) = (token(&broker, "ada", &["news/a/** --subscribe"]).await, broker.client_as("admin").await);
    publish(&admin, "news/a", "old").await;
    let mut subscribers = Vec::new();
    for kind in ["", "\nactivemq.subscriptionName:mine"] {
        subscribers.push(Stomp::log_in(&broker, &secret).await);
        subscribers.last_mut().unwrap().subscribe(&format!("/topic/news/**\nfrom:start{kind}")).await;
    }

    let (mut published, changes) = (0, ["grant ada news/b/** --subscribe", "revoke ada news/b/**"].repeat(3));
    let mut changing = std::pin::pin!(async {
        for change in changes {
            broker.run(change).await.ok();
        }
        broker.run("grant ada news/c/** --subscribe").await.ok();
    });
    while changing.as_mut().now_or_never().is_none() {
        published += 1;
        publish(&admin, "news/a", published.to_string()).await;
    }
    publish(&admin, "news/c", "granted").await;
    for subscriber in &mut subscribers {
        subscriber.bodies(&["old"]).await;
        for number in 1..=published {
            subscriber.bodies(&[&number.to_string()]).await;
        }
        subscriber.bodies(&["granted"]).await;
        subscriber.confirm("BEGIN\ntransaction:idle", "").await;
    }

    broker.run("revoke ada news/c/**").await.ok();
    broker.run("revoke ada news/a/**").await.ok();
    for subscriber in subscribers {
        subscriber.error("`ada` has no grant to subscribe").await;
    }
}

#[tokio::test]
async fn a_temporary_queue_is_its_identitys_and_nobody_forges_a_publisher() {
    let broker = gate().await;
    let mut asker = Stomp::log_in(&broker, &token(&broker, "ada", &["ask --publish"]).await).await;
    let mut responder = Stomp::log_in(&broker, &token(&broker, "bob", &["ask --subscribe"]).await).await;
    broker.topic("ask", "").await;
    responder.subscribe("/topic/ask").await;
    asker.send("/topic/ask\nreply-to:/temp-queue/r\npublisher:admin\n vouched-by :gate", "?").await;

    let request = responder.message().await;
    assert!(!request.head.contains("publisher") && !request.head.contains("vouched-by"), "{request:?}");
    let inbox = request.header("reply-to").unwrap();
    assert!(inbox.starts_with(r"/remote-temp-queue/ada\c"), "{inbox}");
    responder.send(inbox, "!").await;
    asker.bodies(&["!"]).await;
}
