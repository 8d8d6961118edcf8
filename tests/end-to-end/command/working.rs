//! `tidings sub --exec`

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use tidings_client::Publication;

use super::{WHILE_HELD, assert_fields, durable, publish_numbered, subscribe};
use crate::harness::{Broker, Process, assert_mentions, eventually};

/// A member of the group `g` on the topic `t`, whose command is `script`.
async fn worker(broker: &Broker, script: &str, flags: &str) -> Process {
    subscribe(broker, &format!("t --group g --exec {} {flags}", shlex::try_quote(script).unwrap())).await
}

async fn dead_letter(broker: &Broker) -> serde_json::Value {
    broker.run("sub 'dead-letters/**' --from start --count 1 --json").await.ok().json().remove(0)
}

#[tokio::test]
async fn the_command_gets_the_body_and_the_metadata_as_data() {
    let broker = Broker::start().await;
    let script = r#"cat; printf '\n%s' "$TIDINGS_PATH $TIDINGS_POSITION $TIDINGS_PRIORITY $TIDINGS_DELIVERIES" \
        "$TIDINGS_ID" "$TIDINGS_HEADER_ORDER_NO" "$TIDINGS_HEADERS" "${TIDINGS_PARENT-absent}" \
        "$(cat "$TIDINGS_ATTACHMENTS/note")""#;
    let mut worker = worker(&broker, script, "--count 1").await;
    let id = "'; touch spliced; $(touch spliced)";
    let message = Publication::raw("t", "`touch spliced`").id(id).header("order-no", 7).header("x", "a\0b");

    broker.client().await.publish(message.attach("../note", "", b"hello")).await.unwrap().await.unwrap();

    let expected = ["`touch spliced`", "t 1 4 1", id, "7", r#"{"order-no":7,"x":"a\u0000b"}"#, "absent", "hello"];
    assert_eq!(worker.wait().await.ok().lines(), expected);
    assert!(!broker.path("spliced").exists());
    assert_fields(&durable(&broker, "g").await, json!({ "lag": 0, "delivered": 1 }));
}

#[tokio::test]
async fn a_command_need_not_read_a_large_body() {
    let broker = Broker::start().await;
    let mut worker = worker(&broker, "true", "--count 1").await;
    broker.pipe(vec![b'x'; 1 << 20], "pub t --raw").await.ok();
    worker.wait().await.ok();
}

#[tokio::test]
async fn a_failure_is_tried_again_and_ends_as_a_dead_letter_with_its_reason() {
    let broker = Broker::start().await;
    broker.run("durable create g t --group --max-attempts 3 --backoff 1ms").await.ok();
    publish_numbered(&broker, "t", 1..=1).await;

    let mut worker = worker(&broker, "echo try $TIDINGS_DELIVERIES; echo 'out of ink' >&2; exit 3", "--count 1").await;

    let letter = dead_letter(&broker).await;
    assert_eq!((&letter["body"], &letter["headers"]["dead-reason"]), (&json!("<m>1</m>"), &json!("attempts")));
    assert_mentions(letter["headers"]["dead-detail"].as_str().unwrap(), "exit status: 3: out of ink");
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait().await.ok().says("warning: t 1: ").lines(), ["try 1", "try 2", "try 3"]);
}

#[tokio::test]
async fn a_durable_keeps_its_order_across_a_failure_and_count_counts_successes() {
    let broker = Broker::start().await;
    broker.run("durable create d t --backoff 1ms").await.ok();
    publish_numbered(&broker, "t", 1..=4).await;
    let script = r#"'echo $TIDINGS_POSITION; [ "$TIDINGS_POSITION $TIDINGS_REDELIVERED" != "2 false" ]'"#;

    assert_eq!(
        broker.run(&format!("sub t --durable d --count 3 --exec {script}")).await.ok().lines(),
        ["1", "2", "2", "3"]
    );

    let rest = broker.run("sub t --durable d --idle 1ms --json").await.ok().json();
    assert_fields(&rest, json!({ "position": 4, "redelivered": false }));
}

#[tokio::test]
async fn a_command_may_outlast_the_deadline_and_the_idle_time() {
    let broker = Broker::start().await;
    broker.run("durable create g t --ack-deadline 1s --max-attempts 1").await.ok();
    publish_numbered(&broker, "t", 1..=1).await;

    assert_eq!(worker(&broker, "sleep 2.5; echo done", "--idle 1ms").await.wait().await.ok().lines(), ["done"]);

    assert_fields(&durable(&broker, "g").await, json!({ "lag": 0, "delivered": 1, "dead_letters": 0 }));
}

#[tokio::test]
async fn in_flight_runs_so_many_commands_at_once() {
    let broker = Broker::start().await;
    broker.write("hold", "");
    let mut worker =
        worker(&broker, &format!("echo began $TIDINGS_POSITION; {WHILE_HELD}"), "--in-flight 3 --count 4").await;

    publish_numbered(&broker, "t", 1..=5).await;

    for position in 1..=3 {
        worker.printed(&format!("began {position}")).await;
    }
    assert_fields(&durable(&broker, "g").await, json!({ "in_flight": 3 }));
    fs::remove_file(broker.path("hold")).unwrap();
    assert_eq!(worker.wait().await.ok().lines().len(), 4);
    assert_fields(&durable(&broker, "g").await, json!({ "lag": 1 }));
}

#[tokio::test]
async fn the_first_signal_lets_the_command_finish_and_the_second_kills_it() {
    for (signals, status, lag) in [(1, 0, 1), (2, 1, 2)] {
        let broker = Broker::start().await;
        broker.write("hold", "");
        let mut worker = worker(&broker, &format!("echo began; {WHILE_HELD}"), "").await;
        publish_numbered(&broker, "t", 1..=2).await;
        worker.printed("began").await;

        worker.signal(Signal::TERM);
        worker.printed("a second signal").await;
        if signals == 2 {
            worker.signal(Signal::INT);
        } else {
            fs::remove_file(broker.path("hold")).unwrap();
        }

        assert_eq!(worker.wait().await.exits(status).lines(), ["began"]);
        assert_fields(&durable(&broker, "g").await, json!({ "lag": lag }));
    }
}

#[tokio::test]
async fn the_timeout_kills_the_command_with_what_it_started() {
    let broker = Broker::start().await;
    broker.run("durable create g t --group --max-attempts 1").await.ok();
    broker.write("hold", "");
    let mut worker = worker(&broker, &format!("({WHILE_HELD}) & echo $!; wait"), "--timeout 1s").await;
    publish_numbered(&broker, "t", 1..=1).await;

    assert_mentions(dead_letter(&broker).await["headers"]["dead-detail"].as_str().unwrap(), "--timeout of 1s");

    let started = worker.printed("was killed").await.lines().remove(0);
    if !cfg!(target_os = "linux") {
        return crate::skip::say("seeing that a process has ended needs /proc");
    }
    let has_ended = || fs::read_to_string(format!("/proc/{started}/stat")).map_or(true, |stat| stat.contains(") Z "));
    eventually("what the command started has ended", async || has_ended()).await;
}
