//! A hidden topic cannot be told from one that does not exist.

use crate::harness::publish;
use crate::secure::Secure;

#[tokio::test]
async fn every_command_says_the_same_of_a_hidden_topic_as_of_none() {
    let broker = Secure::start().await;
    broker.topic("news", "--about headlines").await;
    broker.enrol("eve", &["news/** --publish --subscribe --admin"]).await;
    let commands = [
        "topic list --json",
        "topic list --regex plans --hidden",
        "topic show plans",
        "topic set plans --about mine",
        "topic create plans",
        "topic delete plans",
        "pub plans/2027 --raw",
        "sub plans/** --idle 1s",
        "replay plans/** --from 1",
        "replay ** --json",
        "request plans/2027",
        "get secret",
        "get secret --topic plans",
        "durable create spy plans/**",
        "sub news/** --group @/plans --idle 1s",
        "key list plans",
        "key rotate plans",
        "grant eve plans/** --subscribe",
        "audit --topic plans",
        "whoami --json",
    ];
    let transcript = async || {
        let mut said = Vec::new();
        for command in commands {
            let outcome = broker.pipe_as("eve", "<a/>", command).await;
            said.push(format!("{command}: {} {}", outcome.text(), outcome.stderr));
        }
        said
    };

    let before = transcript().await;
    broker.topic("plans", "--hidden --mode sealed").await;
    broker.run("durable create @/plans plans/**").await.ok();
    broker.pipe("<Plan/>", "pub plans/2027 --id secret").await.ok();
    for (before, after) in before.iter().zip(transcript().await) {
        assert_eq!(*before, after);
    }
    broker.run("grant eve plans/** --subscribe").await.ok();
    assert_eq!(broker.run_as("eve", "topic show plans --json").await.ok().json()[0]["last"], 1);
}

#[tokio::test]
async fn of_any_other_topic_an_outsider_learns_enough_to_ask_for_access() {
    let broker = Secure::start().await;
    broker.topic("news", "--about headlines --mode signed").await;
    publish(&broker.client_as("admin").await, "news", "").await;
    let seen = broker.user("eve", &[]).await.admin().topics(None).await.unwrap().remove(0);
    assert_eq!((&*seen.name, &*seen.about, seen.last, seen.leader), ("news", "headlines", 0, None));
}
