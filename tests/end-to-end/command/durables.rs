//! `tidings durable`, and durables in the other commands of an operator.

use serde_json::json;

use super::{assert_fields, durable, numbered, publish_numbered, subscribe};
use crate::harness::{Broker, assert_mentions};

#[tokio::test]
async fn a_durable_is_created_listed_changed_and_deleted() {
    let broker = Broker::start().await;
    publish_numbered(&broker, "t", 1..=10).await;

    broker.run("durable create even t --xpath '/m mod 2 = 0' --from 3 --max-lag 3d").await.ok().says("created even");
    broker.run("durable create all 't/**'").await.ok();

    let expected = json!({ "lag": 4, "group": false, "max_lag_ms": 3 * 86_400_000, "consumers": [] });
    assert_fields(&durable(&broker, "even").await, expected);
    assert_eq!(broker.run("durable list --json").await.ok().column("name"), json!(["all", "even"]));
    let table = broker.run("durable list").await.ok().lines();
    let words = |line: &str| line.split_whitespace().take(6).collect::<Vec<_>>().join(" ");
    assert_eq!(
        [words(&table[0]), words(&table[2])],
        ["NAME KIND PATTERN CONSUMERS LAG UNSCANNED", "even durable t 0 4 0"]
    );
    assert_mentions(&broker.run("durable show even").await.ok().text(), " of 10, lag 4");

    broker.run("durable set even --max-lag never --expires 1h").await.ok();
    assert_fields(&durable(&broker, "even").await, json!({ "lag": 4, "max_lag_ms": 0, "expires_ms": 3_600_000 }));
    broker.run("durable set even --xpath '/m > 8'").await.ok();
    assert_fields(&durable(&broker, "even").await, json!({ "lag": 2, "filters": { "xpath": ["/m > 8"] } }));
    broker.run("durable set even --no-filters --pattern 't/**'").await.ok();
    assert_fields(&durable(&broker, "even").await, json!({ "pattern": "t/**", "filters": {} }));

    broker.run("durable create even t").await.exits(1).says("exists");
    broker.run("durable delete even").await.ok();
    for line in ["show even", "set even --max-lag 1d", "seek even --to start", "delete even"] {
        broker.run(&format!("durable {line}")).await.exits(1).says("`even`");
    }
}

#[tokio::test]
async fn every_setting_of_a_group_has_its_flag() {
    let broker = Broker::start().await;
    let flags = "--ack-deadline 2m --max-attempts 7 --backoff 1s --max-backoff 5s --dead-letter failed/jobs \
                 --aging 3s --expires never --key-xpath /p:job/@for --ns p=urn:p";

    let created = broker.run(&format!("durable create g jobs {flags} --json")).await.ok().json();

    let key = json!({ "xpath": { "expression": "/p:job/@for", "ns": { "p": "urn:p" } } });
    assert_fields(&created, json!({ "group": true, "ack_deadline_ms": 120_000, "max_attempts": 7, "key": key }));
    assert_fields(&created, json!({ "backoff_ms": 1000, "max_backoff_ms": 5000, "dead_letter": "failed/jobs" }));
    assert_fields(&created, json!({ "aging_ms": 3000, "expires_ms": 0, "filters": {} }));
    let by_header = broker.run("durable set g --key-header customer --json").await.ok().json();
    assert_fields(&by_header, json!({ "key": { "header": "customer" }, "max_attempts": 7 }));
    assert_fields(&broker.run("durable set g --no-key --json").await.ok().json(), json!({ "key": "none" }));

    broker.run("durable create plain jobs").await.ok();
    broker.run("durable set plain --aging 1s").await.exits(1).says("--group");
    assert_fields(
        &broker.run("durable set plain --aging 1s --group --json").await.ok().json(),
        json!({ "group": true }),
    );
}

#[tokio::test]
async fn seek_moves_a_connected_consumer_and_a_dry_run_does_not() {
    let broker = Broker::start().await;
    publish_numbered(&broker, "t", 1..=5).await;
    let mut consumer = subscribe(&broker, "t --durable d --count 2").await;

    let moves = broker.run("durable seek d --to 2 --dry-run --json").await.ok().says("would move").json();
    assert_eq!(moves, [json!({ "topic": "t", "from": 6, "to": 2 })]);
    assert_mentions(&broker.run("durable seek d --to 3").await.ok().text(), "goes back 3 positions");

    assert_eq!(consumer.wait().await.ok().lines(), numbered(3..=4));
    assert_mentions(&broker.run("durable seek d --to now").await.ok().text(), "skips 1 position");
    assert_fields(&durable(&broker, "d").await, json!({ "lag": 0 }));
}

#[tokio::test]
async fn subscription_and_why_know_a_durable_by_its_name() {
    let broker = Broker::start().await;
    broker.run("durable create offline t --xpath /never").await.ok();
    let mut consumer = subscribe(&broker, "t --durable billing").await;
    publish_numbered(&broker, "t", 1..=1).await;
    consumer.printed("<m>1</m>").await;

    assert_fields(&broker.run("subscription show billing --json").await.ok().json(), json!({ "durable": "billing" }));
    assert_mentions(&broker.run("subscription list").await.ok().lines()[1], "billing");
    let reasons = broker.run("why offline --json").await.ok().column("reason");
    assert!(reasons.as_array().unwrap().contains(&json!("filter")), "{reasons}");
    assert_mentions(&broker.run("why offline").await.ok().text(), "durable offline to t xpath /never\n0 consumers");

    broker.run("durable delete billing").await.ok();
    consumer.wait().await.exits(1).says("deleted");
}

#[tokio::test]
async fn a_backlog_that_fills_its_topic_stops_pub_unless_the_topic_drops() {
    let broker = Broker::start().await;
    broker.run("topic create t --max-size 64KiB").await.ok();
    broker.run("durable create asleep t").await.ok();
    broker.write("large", vec![b'x'; 40 << 10]);
    let mut refusal = String::new();
    for _ in 0..10 {
        refusal = broker.run("pub t large --raw").await.stderr;
    }
    assert_mentions(&refusal, "asleep");

    assert_fields(&broker.run("topic set t --when-full drop --json").await.ok().json(), json!({ "when_full": "drop" }));

    broker.run("pub t large --raw").await.ok();
    crate::harness::eventually("the oldest is gone", async || {
        broker.run("topic show t --json").await.column("first") != json!([1])
    })
    .await;
    let lines = broker.run("sub t --durable asleep --idle 1ms --json").await.ok().says("missed positions 1 to").json();
    assert_eq!(lines[0]["gap"]["from"], 1);
}

#[tokio::test]
async fn another_filter_warns_of_the_backlog_and_the_seek_that_it_names_brings_that_back() {
    let broker = Broker::start().await;
    publish_numbered(&broker, "t", 1..=5).await;
    broker.write("file", "[durables.d]\npattern = 't'\nxpath = '/typo'");
    broker.run("durable create d t --from 3").await.ok();

    for line in
        ["durable set d --xpath /typo", "sub t --durable d --xpath /typo --change-filter --idle 1ms", "apply file"]
    {
        assert_fields(&durable(&broker, "d").await, json!({ "lag": 3 }));
        assert_eq!(broker.run("durable set d --no-filters --pattern t").await.ok().stderr, "changed d\n");

        broker.run(line).await.ok().says("had 3 messages waiting").says("`tidings durable seek d --to 3`");

        assert_fields(&durable(&broker, "d").await, json!({ "lag": 0 }));
        assert_eq!(broker.run("durable set d --no-filters").await.ok().stderr, "changed d\n");
        broker.run("durable seek d --to 3").await.ok();
    }
    assert_eq!(broker.run("sub t --durable d --count 3").await.ok().lines(), numbered(3..=5));
}

#[tokio::test]
async fn the_warning_of_a_backlog_in_several_topics_names_each() {
    let broker = Broker::start().await;
    publish_numbered(&broker, "a", 1..=2).await;
    broker.run("durable create 'all of it' '**'").await.ok();
    publish_numbered(&broker, "a", 3..=3).await;
    publish_numbered(&broker, "b", 1..=1).await;
    durable(&broker, "'all of it'").await;

    let printed = broker.run("durable set 'all of it' --pattern c").await.ok().says("had 2 messages");

    printed.says("seek 'all of it' --to start").says("a from position 3").says("b from position 1");
}

#[tokio::test]
async fn a_start_beyond_the_end_is_refused_in_one_line() {
    let broker = Broker::start().await;
    for line in ["durable create d t --from 99999", "sub t --durable d --from 99999"] {
        assert_eq!(broker.run(line).await.exits(2).says("lies beyond").stderr.lines().count(), 1);
    }
}
