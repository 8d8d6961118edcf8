//! `tidings request` and `tidings reply`

use rustix::process::Signal;
use serde_json::json;

use super::{WHILE_HELD, assert_fields, durable, subscribe};
use crate::harness::{Broker, Process, eventually};

async fn provider(broker: &Broker, script: &str, flags: &str) -> Process {
    let mut provider = broker.launch(&format!("reply 'ask/*' --exec {} {flags}", shlex::try_quote(script).unwrap()));
    provider.printed("subscribed\n").await;
    provider
}

#[tokio::test]
async fn the_commands_output_is_the_reply() {
    let broker = Broker::start().await;
    let script = r#"printf '%s ' "$TIDINGS_PATH" $TIDINGS_HEADER_LANG; tr a-z A-Z"#;
    let mut provider = provider(&broker, script, "--count 3 --xpath /q").await;
    broker.write("question", "<q>two</q>\n");

    assert_eq!(broker.pipe("<q>one</q>", "request ask/a -H lang=en").await.ok().text(), "ask/a en <Q>ONE</Q>\n");
    assert_eq!(broker.run("request ask/b question").await.ok().text(), "ask/b <Q>TWO</Q>\n");
    assert_fields(&broker.pipe("<q/>", "request ask/c --json").await.ok().json(), json!({ "body": "ask/c <Q/>" }));

    assert_eq!(provider.wait().await.ok().text(), "");
}

#[tokio::test]
async fn a_body_larger_than_a_pipe_goes_through_and_back() {
    let broker = Broker::start().await;
    let _provider = provider(&broker, "cat", "").await;
    let body = b"\xff\x00\n".repeat(500_000);
    assert!(broker.pipe(&body, "request ask/a --raw").await.ok().stdout == body);
}

#[tokio::test]
async fn no_responder_and_no_answer_are_told_apart() {
    let broker = Broker::start().await;
    assert_eq!(broker.pipe("<q/>", "request ask/a --deadline 1h").await.exits(1).says("no responder").text(), "");

    let _listener = subscribe(&broker, "ask/a").await;
    broker.pipe("<q/>", "request ask/a --deadline 200ms").await.exits(1).says("no answer within 200ms");
}

#[tokio::test]
async fn a_command_that_fails_floods_or_hangs_fails_its_request_and_the_provider_goes_on() {
    let broker = Broker::with(&["limits.message_size=64KiB"]).await;
    broker.write("hold", "");
    let script = format!(
        "case $TIDINGS_PATH in ask/fail) echo half; echo 'no stock' >&2; exit 4;; ask/flood) yes;; \
         ask/hang) {WHILE_HELD};; *) echo fine;; esac"
    );
    let mut provider = provider(&broker, &script, "--timeout 2s").await;

    for (path, cause) in [("fail", "4: no stock"), ("flood", "over 64KiB"), ("hang", "--timeout of 2s")] {
        let failed = broker.pipe("<q/>", &format!("request ask/{path}")).await.exits(1);
        assert_eq!(failed.says("the provider failed").says(cause).text(), "");
    }

    assert_eq!(broker.pipe("<q/>", "request ask/a").await.ok().text(), "fine\n");
    provider.signal(Signal::TERM);
    provider.wait().await.ok().says("warning: ask/fail 1: ");
}

#[tokio::test]
async fn a_caller_that_has_gone_does_not_end_the_provider() {
    let broker = Broker::start().await;
    broker.write("hold", "");
    let mut provider = provider(&broker, &format!("echo began >&2; {WHILE_HELD}; cat"), "--count 2").await;
    broker.write("question", "<first/>");
    let caller = broker.launch("request ask/a question");
    provider.printed("began").await;

    drop(caller);
    eventually("the caller is gone", async || broker.run("client list --json").await.json().len() == 1).await;
    std::fs::remove_file(broker.path("hold")).unwrap();

    assert_eq!(broker.pipe("<second/>", "request ask/a").await.ok().text(), "<second/>\n");
    provider.wait().await.ok();
}

#[tokio::test]
async fn a_request_waits_in_a_group_for_a_provider_that_is_offline() {
    let broker = Broker::start().await;
    broker.run("durable create g 'ask/*' --group").await.ok();
    broker.write("question", "<q/>");
    let mut caller = broker.launch("request ask/a question --deadline 1m");
    eventually("the request waits", async || durable(&broker, "g").await[0]["lag"] == 1).await;

    broker.run("reply 'ask/*' --group g --exec cat --count 1").await.ok();

    assert_eq!(caller.wait().await.ok().text(), "<q/>\n");
    assert_fields(&durable(&broker, "g").await, json!({ "lag": 0 }));
}

#[tokio::test]
async fn a_deadline_of_zero_is_shown_in_seconds() {
    let broker = Broker::start().await;
    // Without a responder, the broker's refusal would race the deadline.
    broker.run("durable create g t --group").await.ok();
    crate::harness::assert_mentions(&broker.pipe("<a/>", "request t --deadline 0s").await.stderr, "within 0s");
}
