//! `tidings sub --durable` and `--group`: what is acknowledged, and when.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{assert_fields, durable, numbered, publish_numbered, subscribe};
use crate::harness::{Broker, Proxy, assert_mentions, eventually, soon};

/// `tidings sub t --durable d`, with an output of the test's choosing.
fn consume_into(broker: &Broker, output: impl Into<Stdio>) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidings"));
    command.args(["sub", "t", "--durable", "d", "--url", &broker.url]).env_clear().kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(output).stderr(Stdio::piped()).spawn().unwrap()
}

fn terminate(child: &Child) {
    kill_process(Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
}

async fn with_backlog(messages: u64) -> Broker {
    let broker = Broker::start().await;
    broker.run("durable create d t").await.ok();
    publish_numbered(&broker, "t", 1..=messages).await;
    broker
}

#[tokio::test]
async fn count_acknowledges_exactly_so_many_for_good_and_gives_the_rest_back_unmarked() {
    for kind in ["--durable", "--group"] {
        let mut broker = Broker::start().await;
        publish_numbered(&broker, "t", 1..=50).await;
        assert_eq!(broker.run(&format!("sub t {kind} d --from start --count 3")).await.ok().lines(), numbered(1..=3));
        assert_eq!(broker.run(&format!("sub t {kind} d --count 0")).await.ok().text(), "");

        let next = broker.run(&format!("sub t {kind} d --count 2 --json")).await.ok();
        assert_eq!((next.column("position"), next.column("redelivered")), (json!([4, 5]), json!([false, false])));
        assert_eq!(next.json()[0].get("deliveries"), None);

        broker.kill().await;
        broker.start_again().await;
        assert_eq!(broker.run(&format!("sub t {kind} d --idle 1ms")).await.ok().lines(), numbered(6..=50), "{kind}");
        assert_fields(&durable(&broker, "d").await, json!({ "lag": 0 }));
    }
}

#[tokio::test]
async fn a_signal_in_mid_stream_ends_it_with_exactly_what_it_printed_acknowledged() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut broker = with_backlog(20_000).await;
        let mut consumer = subscribe(&broker, "t --durable d --in-flight 3").await;
        consumer.printed("<m>10</m>").await;

        consumer.signal(signal);

        let mut lines = consumer.wait().await.ok().lines();
        broker.kill().await;
        broker.start_again().await;
        lines.extend(broker.run("sub t --durable d --idle 1ms").await.ok().lines());
        assert!(lines == numbered(1..=20_000), "{} lines", lines.len());
    }
}

#[tokio::test]
async fn a_closed_pipe_or_a_failed_write_acknowledges_nothing() {
    let broker = with_backlog(3).await;
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(soon(consume_into(&broker, closed).wait()).await.unwrap().code(), Some(0));

    broker.write("read-only", "");
    let failed = soon(consume_into(&broker, File::open(broker.path("read-only")).unwrap()).wait_with_output());
    let failed = failed.await.unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert_mentions(&String::from_utf8_lossy(&failed.stderr), "cannot write to standard output");

    let again = broker.run("sub t --durable d --count 3 --json").await.ok();
    assert_eq!(again.column("position"), json!([1, 2, 3]));
    assert_fields(&again.json()[..1], json!({ "redelivered": true, "deliveries": 3 }));
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_not_acknowledged_and_those_before_it_are() {
    let broker = with_backlog(3).await;
    broker.write("inbox/t-2", "another");

    broker.run("sub t --durable d --out inbox").await.exits(1).says("inbox/t-2");

    assert_eq!(broker.run("sub t --durable d --idle 1ms").await.ok().lines(), numbered(2..=3));
}

#[tokio::test]
async fn an_output_that_takes_nothing_cannot_hold_up_a_stop_and_loses_nothing() {
    let broker = Broker::start().await;
    broker.run("durable create d t").await.ok();
    broker.pipe(format!("<m/>\n{}", "x".repeat(4 << 20)), "pub t --lines --raw").await.ok();
    let mut consumer = consume_into(&broker, Stdio::piped());
    let mut output = BufReader::new(consumer.stdout.take().unwrap());
    soon(output.read_line(&mut String::new())).await.unwrap();
    assert_eq!(soon(output.read_u8()).await.unwrap(), b'x');

    // Signals that come close together count as one.
    eventually("it ends", async || {
        terminate(&consumer);
        tokio::time::timeout(Duration::from_millis(50), consumer.wait()).await.is_ok()
    })
    .await;

    assert_eq!(consumer.wait().await.unwrap().code(), Some(1));
    let positions = broker.run("sub t --durable d --idle 1ms --json").await.ok().column("position");
    assert_eq!(positions.as_array().unwrap().last(), Some(&json!(2)));
}

#[tokio::test]
async fn it_goes_on_across_a_restart_of_the_broker_with_no_message_twice() {
    let mut broker = with_backlog(2).await;
    let proxy = Proxy::to(&broker).await;
    let mut consumer = subscribe(&broker, &format!("t --durable d --count 4 --url {}", proxy.url)).await;
    consumer.printed("<m>2</m>").await;

    proxy.shut();
    broker.kill().await;
    broker.start_again().await;
    publish_numbered(&broker, "t", 3..=5).await;
    proxy.open(&broker);

    assert_eq!(consumer.wait().await.ok().lines(), numbered(1..=4));
    assert_fields(&durable(&broker, "d").await, json!({ "lag": 1 }));
}

#[tokio::test]
async fn from_counts_only_for_a_new_durable_and_another_filter_must_be_asked_for() {
    let broker = Broker::start().await;
    publish_numbered(&broker, "t", 1..=6).await;

    let first = broker.run("sub t --durable d --from 2 --count 1").await.ok();
    assert_eq!((first.lines(), first.stderr.as_str()), (numbered(2..=2), "subscribed\n"));
    let second = broker.run("sub t --durable d --from start --count 1").await.ok().says("--from is ignored");
    assert_eq!(second.lines(), numbered(3..=3));

    broker.run("sub t --durable d --xpath '/m > 4' --count 1").await.exits(1).says("--change-filter");
    let changed = broker.run("sub t --durable d --xpath '/m > 4' --change-filter --idle 1ms").await.ok();
    assert_eq!(changed.lines(), numbered(5..=6));
}

#[tokio::test]
async fn a_durable_has_one_consumer_and_a_group_shares_its_messages() {
    let broker = Broker::start().await;
    let _first = subscribe(&broker, "t --durable d").await;
    broker.run("sub t --durable d").await.exits(1).says("consumer");
    let mut members =
        [subscribe(&broker, "t --group g --count 50").await, subscribe(&broker, "t --group g --count 50").await];

    publish_numbered(&broker, "t", 1..=100).await;

    let mut received = [members[0].wait().await.ok().lines(), members[1].wait().await.ok().lines()].concat();
    received.sort_by_key(|line| (line.len(), line.clone()));
    assert_eq!(received, numbered(1..=100));
}

#[tokio::test]
async fn a_group_serves_the_higher_priority_first() {
    let broker = Broker::start().await;
    broker.run("durable create g t --aging never").await.ok();
    for priority in [1, 9, 4] {
        broker.pipe(format!("<p{priority}/>"), &format!("pub t --priority {priority}")).await.ok();
    }
    assert_fields(&durable(&broker, "g").await, json!({ "lag": 3 }));

    assert_eq!(broker.run("sub t --group g --count 3").await.ok().lines(), ["<p9/>", "<p4/>", "<p1/>"]);
}

#[tokio::test]
async fn idle_waits_until_a_durable_has_scanned_its_backlog() {
    let broker = Broker::start().await;
    broker.pipe(format!("{}<rare/>", "<a><b/><b/><b/></a>\n".repeat(20_000)), "pub t --lines").await.ok();

    for consumer in ["--durable d", "--group g"] {
        let printed = broker.run(&format!("sub t {consumer} --from start --xpath //rare --idle 1ms")).await.ok();
        assert_eq!(printed.text(), "<rare/>\n", "{consumer}");
    }
}
