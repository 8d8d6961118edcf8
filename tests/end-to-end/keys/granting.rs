//! `grant`, `revoke`, `grants`, `team`, `access` and `audit`

use std::time::Duration;

use serde_json::json;
use tidings_client::Timestamp;
use tidings_client::keys::Grant;

use super::{column, fields};
use crate::harness::assert_mentions;
use crate::secure::Secure;

#[tokio::test]
async fn a_grant_is_in_force_when_the_command_returns_and_so_is_its_end() {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;
    let publish = async |flags: &str| broker.pipe_as("ann", "<a/>", &format!("pub news/x {flags}")).await;
    publish("").await.exits(1);

    let earliest = Timestamp::now().after(Duration::from_secs(3600));
    broker.run("grant ann 'news/**' --subscribe").await.ok();
    let granted = broker.run("grant ann 'news/**' --publish --max-priority 5 --until 1h").await.ok();

    assert!(granted.stdout.is_empty() && !granted.stderr.contains("warning"));
    publish("--priority 5").await.ok();
    publish("--priority 6").await.exits(1);
    let shown = fields(&broker, "grants ann", "publish subscribe admin max_priority").await;
    assert_eq!(shown, json!([true, true, false, 5]));
    let until: Timestamp = fields(&broker, "grants ann", "until").await[0].as_str().unwrap().parse().unwrap();
    assert!((earliest..Timestamp::now().after(Duration::from_secs(3600))).contains(&until));

    broker.run("revoke ann 'news/**'").await.ok();
    publish("").await.exits(1);
    broker.run("revoke ann 'news/**'").await.exits(1);
}

#[tokio::test]
async fn grants_that_may_surprise_are_warned_of() {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;
    broker.topic("pay", "--mode sealed").await;

    broker.run("grant ann news --subscribe").await.ok().says("warning: `news` covers only").says("'news/**'");
    assert!(!broker.run("grant ann sport --admin").await.ok().stderr.contains("warning"));
    broker.run("grant ann 'pay/acme/**' --subscribe").await.ok().says("warning: ");
    broker.topic("deep", "--mode sealed --key-depth 3").await;
    broker.run("grant ann 'deep/*/eur' --subscribe").await.exits(1).says("releases no key");
    broker.run("grant nobody 'news/**' --subscribe").await.exits(1).says("nobody");
}

#[tokio::test]
async fn a_team_and_a_session_are_granted_as_one() {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;
    broker.enrol("bob", &[]).await;
    broker.topic("bids", "--session trading").await;
    broker.topic("asks", "--session trading --mode signed").await;

    broker.run("team add desk ann bob").await.ok();
    broker.run("grant desk --session trading --publish").await.ok();

    assert_eq!(column(&broker, "team list", "members").await, json!([["ann", "bob"]]));
    assert_mentions(&broker.run("grants desk").await.ok().text(), "session trading");
    assert_mentions(&broker.run_as("ann", "whoami").await.ok().text(), "publish on asks/**, through desk");
    broker.pipe_as("bob", "<a/>", "pub asks/x").await.ok();
    broker.run("team remove desk bob").await.ok();
    broker.pipe_as("bob", "<a/>", "pub asks/x").await.exits(1);

    broker.pipe_as("ann", "<a/>", "pub bids/x").await.ok();
    broker.run("topic set bids --no-session").await.ok();
    broker.pipe_as("ann", "<a/>", "pub bids/x").await.exits(1);
    broker.run("revoke desk --session trading").await.ok();
    broker.pipe_as("ann", "<a/>", "pub asks/x").await.exits(1);
    broker.run("team remove desk").await.ok();
    assert_eq!(column(&broker, "team list", "name").await, json!([]));
}

#[tokio::test]
async fn a_topics_admin_approves_and_rejects_those_who_ask() {
    let broker = Secure::start().await;
    broker.topic("news", "").await;
    broker.enrol("editor", &["news --admin"]).await;
    broker.enrol("ann", &[]).await;
    let ask = async |what: &str| broker.run_as("ann", &format!("access ask {what}")).await.ok().text();

    let reading = ask("'news/**' --subscribe --why 'night\u{1b}[2J shift'").await;
    let writing = ask("'news/uk' --publish").await;
    let elsewhere = ask("'sport/**' --subscribe").await;

    let waiting = broker.run_as("editor", "access list").await.ok().lines();
    assert_eq!(waiting.len(), 3, "{waiting:?}");
    assert_mentions(&waiting[1], r"subscribe on news/**  night\u{1b}[2J shift");
    broker.run_as("ann", &format!("access approve {reading}")).await.exits(1);
    broker.run_as("editor", &format!("access approve {elsewhere}")).await.exits(1);
    broker.run_as("editor", &format!("access approve {reading}")).await.ok();
    broker.run_as("editor", &format!("access reject {writing} --why 'not yet'")).await.ok();

    assert_eq!(fields(&broker, "grants ann", "pattern subscribe").await, json!(["news/**", true]));
    assert_eq!(fields(&broker, "access list", "grant/pattern").await, json!(["sport/**"]));
    assert_mentions(&broker.run("audit --name editor").await.ok().text(), "not yet");
}

#[tokio::test]
async fn the_audit_log_is_listed_whole_or_in_part() {
    let broker = Secure::start().await;
    broker.enrol("ann", &["news/** --subscribe"]).await;
    let keys = broker.user("deputy", &["** --admin"]).await.keys();
    keys.grant(Grant::new("ann", "sport/**").publish()).await.unwrap();
    // More than one page of grants, and of the log.
    for number in 0..260 {
        keys.grant(Grant::new("ann", format!("many/{number}")).publish()).await.unwrap();
    }
    assert_eq!(keys.grants(Some("ann")).await.unwrap().len(), 262);
    broker.run_as("ann", "grant ann '**' --admin").await.exits(1);

    let all = broker.run("audit --json").await.ok().json();

    assert!(all.len() > 260 && all.iter().zip(1..).all(|(record, id)| record["id"] == id));
    assert_eq!(broker.run("audit").await.ok().lines().len(), 1 + all.len());
    let last = fields(&broker, &format!("audit --after {}", all.len() - 1), "actor action refused").await;
    assert_eq!(last, json!(["ann", "grant", true]));
    assert_eq!(fields(&broker, "audit --topic sport", "actor subject").await, json!(["deputy", "ann"]));
    assert_eq!(broker.run("audit --name nobody").await.ok().lines().len(), 1);
    broker.run_as("ann", "audit").await.exits(1);
}

#[tokio::test]
async fn a_grant_on_a_topic_that_does_not_exist_says_what_first_use_will_do() {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;

    let early = broker.run("grant ann 'pay/**' --publish").await.ok();
    early.says("no topic `pay` yet").says("make it open").says("tidings topic create pay");

    broker.topic("pay", "--mode sealed --session day").await;
    for reach in ["'pay/**'", "'**'", "--session day"] {
        assert!(!broker.run(&format!("grant ann {reach} --subscribe")).await.ok().stderr.contains("no topic"));
    }
}
