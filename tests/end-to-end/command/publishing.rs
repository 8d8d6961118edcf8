//! `tidings pub`

use serde_json::json;
use tidings_client::Timestamp;

use super::{assert_fields, numbered};
use crate::harness::{Broker, Proxy};

#[tokio::test]
async fn files_folders_and_standard_input_go_in_order_and_each_position_is_printed() {
    let broker = Broker::start().await;
    for (name, body) in [("one.xml", "<one/>"), ("in/b", "<b/>"), ("in/a/deep", "<a/>"), ("in/.hidden", "<no/>")] {
        broker.write(name, body);
    }

    let printed = broker.pipe("<piped/>", "pub alarms/x one.xml in -").await.ok();

    assert_eq!(printed.lines(), ["alarms/x 1", "alarms/x 2", "alarms/x 3", "alarms/x 4"]);
    assert_eq!(printed.stderr, "");
    assert_eq!(broker.run("replay alarms/x").await.ok().lines(), ["<one/>", "<a/>", "<b/>", "<piped/>"]);
}

#[tokio::test]
async fn lines_are_read_as_editors_save_them() {
    let broker = Broker::start().await;
    let windows = "\u{feff}<a>é</a>\r\n\r\n  \t\r\n<b/>\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let files: [(_, Vec<u8>); 4] = [
        ("unix", "\n<a>é</a>\n\n<b/>".into()),
        ("windows", windows.into()),
        ("little-endian", utf16(u16::to_le_bytes)),
        ("big-endian", utf16(u16::to_be_bytes)),
    ];
    for (name, content) in files {
        assert_eq!(broker.pipe(content, &format!("pub {name} --lines")).await.ok().lines().len(), 2);
        assert_eq!(broker.run(&format!("replay {name}")).await.ok().text(), "<a>é</a>\n<b/>\n", "{name}");
    }
}

#[tokio::test]
async fn what_is_refused_is_named_and_the_rest_still_goes() {
    let broker = Broker::with(&["limits.message_size=100"]).await;
    broker.write("lines", format!("<a/>\n\n<b></c>\n<long>{}</long>\n<d/>\n", "x".repeat(200)));

    let printed = broker.run("pub alarms --lines lines absent").await.exits(1);

    assert_eq!(printed.lines(), ["alarms 1", "alarms 2"]);
    let printed = printed.says("lines:3: the body is not well-formed XML: line 1, column 4").says("lines:4: ");
    printed.says("limits.message_size").says("error: absent: ").says("3 of 5 messages were not published");
    assert_eq!(broker.pipe("<b></c>", "pub alarms --raw").await.ok().text(), "alarms 3\n");
}

#[tokio::test]
async fn headers_id_and_time_arrive_typed() {
    let broker = Broker::start().await;
    let flags = "-H s=5 -H n:=5 -H x:=2.5 -H ok:=true -H eq=a=b --id a-1 --time 2026-03-01T10:30:00+01:00";
    broker.pipe("<a/>", &format!("pub alarms/x {flags}")).await.ok();

    let expected = json!({
        "path": "alarms/x", "position": 1, "id": "a-1", "time": "2026-03-01T09:30:00Z",
        "headers": { "s": "5", "n": 5, "x": 2.5, "ok": true, "eq": "a=b" },
        "redelivered": false, "publisher": null, "body": "<a/>",
    });
    assert_eq!(broker.run("replay 'alarms/*' --json").await.ok().json(), [expected]);
}

#[tokio::test]
async fn without_a_broker_it_fails_with_the_remedy_and_of_several_urls_one_is_enough() {
    let broker = Broker::start().await;
    let dead = Proxy::to(&broker).await;
    dead.shut();

    broker.pipe("<a/>", &format!("pub alarms --url {}", dead.url)).await.exits(1).says("tidings serve");

    assert_eq!(broker.pipe("<a/>", &format!("pub a --url {},{}", dead.url, broker.url)).await.ok().text(), "a 1\n");
}

#[tokio::test]
async fn it_stops_at_the_first_message_that_is_not_confirmed_when_the_broker_stays_away() {
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    broker.write("lines", "x\n".repeat(10_000_000));
    let mut publisher = broker.launch(&format!("pub t lines --lines --raw --reconnect-for 100ms --url {}", proxy.url));
    publisher.printed("t 1\n").await;

    proxy.shut();
    broker.stop().await;

    let printed = publisher.wait().await.exits(1);
    assert_eq!(printed.stderr.matches("error: ").count(), 1, "{}", printed.stderr);
    let first_unconfirmed = printed.lines().len() + 1;
    printed.says(&format!("error: lines:{first_unconfirmed}: "));
}

#[tokio::test]
async fn it_stops_when_the_disk_fails() {
    let broker = Broker::start().await;
    let _ = std::fs::remove_dir_all(broker.path("data/logs"));
    broker.write("data/logs", "not a folder");

    let printed = broker.pipe("<a/>\n<b/>\n<c/>", "pub t --lines").await.exits(1).says("standard input:1: ");

    assert_eq!(printed.says("nor any later message is confirmed").stderr.lines().count(), 1);
}

#[tokio::test]
async fn a_run_of_refusals_with_one_cause_is_counted() {
    let broker = Broker::start().await;
    broker.write("lines", format!("{0}<a/>\n{0}", "<b></c>\n".repeat(50)));

    let printed = broker.run("pub t lines --lines").await.exits(1).says("100 of 101 messages");

    let printed = printed.says("the next 47, through lines:50\n").says("lines:52: ").says("47, through lines:101\n");
    assert_eq!((printed.text().as_str(), printed.stderr.lines().count()), ("t 1\n", 9));
}

#[tokio::test]
async fn it_goes_on_across_a_crash_of_the_broker_and_each_line_is_stored_once() {
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let lines = numbered(1..=100_000);
    broker.write("lines", lines.join("\n"));
    let mut publisher = broker.launch(&format!("pub t lines --lines --reconnect-for 1m --url {}", proxy.url));
    publisher.printed("t 1\n").await;

    proxy.shut();
    broker.kill().await;
    broker.start_again().await;
    proxy.open(&broker);

    let receipts = publisher.wait().await.ok().says("reconnecting").lines();
    assert!(receipts.into_iter().eq((1..=100_000).map(|position| format!("t {position}"))));
    assert!(broker.run("replay t").await.ok().lines() == lines);
}

#[tokio::test]
async fn priority_expiry_parent_and_attachments_arrive() {
    let broker = Broker::start().await;
    broker.write("papers/note.txt", "see the scan");
    broker.write("scan", b"\xff\x00\xfe");
    let before = Timestamp::now();

    broker.pipe("<a/>", "pub t --priority 7 --ttl 1h --parent p-1 --attach papers/note.txt --attach scan").await.ok();

    let lines = broker.run("replay t --json").await.ok().json();
    let attachments = json!([
        { "name": "note.txt", "content_type": "text/plain", "body": "see the scan" },
        { "name": "scan", "content_type": "application/octet-stream", "body_base64": "/wD+" },
    ]);
    assert_fields(&lines, json!({ "priority": 7, "parent": "p-1", "attachments": attachments, "body": "<a/>" }));
    let expiry: Timestamp = lines[0]["expiry"].as_str().unwrap().parse().unwrap();
    assert_eq!(expiry.since(before).as_secs() / 60, 60);
    broker.pipe("<a/>", "pub t --attach absent").await.exits(1).says("cannot attach absent");
}

#[tokio::test]
async fn an_expired_message_is_replayed_but_not_delivered() {
    let broker = Broker::start().await;
    broker.pipe("<stale/>", "pub t --ttl 1us").await.ok();
    broker.pipe("<fresh/>", "pub t --ttl 1d").await.ok();

    assert_eq!(broker.run("sub t --from start --count 1").await.ok().lines(), ["<fresh/>"]);
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<stale/>", "<fresh/>"]);
}

#[tokio::test]
async fn a_repeated_id_prints_the_first_position_after_a_restart_too() {
    let mut broker = Broker::start().await;
    broker.pipe("<other/>", "pub t").await.ok();
    assert_eq!(broker.pipe("<first/>", "pub t --id a").await.ok().text(), "t 2\n");

    broker.restart().await;

    assert_eq!(broker.pipe("<second/>", "pub t --id a").await.ok().says("already had").text(), "t 2\n");
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<other/>", "<first/>"]);
}

#[tokio::test]
async fn several_messages_have_ids_of_their_own_so_that_a_second_run_adds_only_what_is_new() {
    let broker = Broker::start().await;
    broker.write("in/b", "<same/>");
    assert_eq!(broker.run("pub t in --id day").await.ok().lines(), ["t 1"]);
    broker.write("in/a", "<same/>");
    assert_eq!(broker.run("pub t in --id day").await.ok().lines(), ["t 2", "t 1"]);
    assert_eq!(broker.pipe("<same/>\n<same/>", "pub t --lines --id day").await.ok().lines(), ["t 3", "t 4"]);

    let ids = broker.run("replay t --json").await.ok().column("id");
    assert_eq!(ids, json!(["day/in/b", "day/in/a", "day/-:1", "day/-:2"]));
}

#[tokio::test]
async fn atomic_publishes_all_or_nothing() {
    let broker = Broker::with(&["limits.message_size=1000"]).await;
    broker.write("good", "<a/>");

    broker
        .pipe("<a/>\n<b></c>\n<d/>", "pub t --lines --atomic")
        .await
        .exits(1)
        .says("nothing was published: standard input:2: ");
    broker.run("pub t good absent --atomic").await.exits(1).says("nothing was published: absent");
    broker.pipe("<a/>\n".repeat(500), "pub t --lines --atomic").await.exits(1).says("limits.message_size");
    broker.pipe("<x/>\n<y/>", "pub t --lines --atomic").await.ok().says("committed 2 messages");

    assert_eq!(broker.run("replay t").await.ok().lines(), ["<x/>", "<y/>"]);
}

#[tokio::test]
async fn get_finds_a_message_by_its_own_id_or_a_generated_one() {
    let broker = Broker::start().await;
    broker.pipe("<order/>", "pub orders/web --id n-1").await.ok();
    broker.pipe("<plain/>", "pub orders").await.ok();
    broker.pipe("<refund/>", "pub refunds --id n-1").await.ok();
    let generated = broker.run("replay orders --json").await.ok().json()[0]["id"].clone();

    assert_eq!(broker.run(&format!("get {generated}")).await.ok().text(), "<plain/>\n");
    assert_eq!(broker.run("get n-1 --topic refunds").await.ok().text(), "<refund/>\n");
    let found = broker.run("get n-1 --topic orders --json").await.ok().json();
    assert_fields(&found, json!({ "path": "orders/web", "position": 1, "body": "<order/>" }));
    broker.run("get n-1 --topic orders --out found").await.ok();
    assert_eq!(broker.list("found"), ["orders-1"]);
    assert_eq!(broker.run("get n-2").await.exits(1).says("n-2").text(), "");
}

#[tokio::test]
async fn an_outbox_takes_messages_while_the_broker_is_down_and_a_later_run_sends_them_first() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    proxy.shut();
    let line = format!("pub t --lines --outbox spool --reconnect-for 1m --url {}", proxy.url);
    // Of very different sizes, so that a small one could overtake where a large one has to wait.
    let padded = |(at, line): (usize, String)| line + &" ".repeat(if at % 5000 == 7 { 700_000 } else { 0 });
    let mut lines: Vec<_> = numbered(1..=20_000).into_iter().enumerate().map(padded).collect();

    assert_eq!(broker.pipe(lines.join("\n"), &line).await.ok().says("kept 20000 messages in the outbox").text(), "");
    proxy.open(&broker);
    assert_eq!(broker.pipe("<last/>", &line).await.ok().text(), "t 20001\n");
    assert_eq!(broker.run(&line).await.ok().stderr, "");

    lines.push("<last/>".to_owned());
    assert!(broker.run("replay t").await.ok().lines() == lines);
}

#[tokio::test]
async fn a_refusal_of_what_waited_in_the_outbox_fails_the_run_that_sends_it() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    proxy.shut();
    broker.pipe("<a></b>\n<c/>", &format!("pub t --lines --outbox spool --url {}", proxy.url)).await.ok();

    broker.run("pub t --lines --outbox spool").await.exits(1).says("not well-formed").says("spool/refused");

    assert_eq!(broker.run("replay t").await.ok().lines(), ["<c/>"]);
}

#[tokio::test]
async fn atomic_with_an_id_says_that_repeats_are_not_stored() {
    let broker = Broker::start().await;
    for _ in 0..2 {
        broker.pipe("<x/>\n<y/>", "pub t --lines --atomic --id a").await.ok().says("is not stored again");
    }
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<x/>", "<y/>"]);
}

#[tokio::test]
async fn an_outbox_within_the_folder_is_not_published() {
    let broker = Broker::start().await;
    broker.write("in/a", "<a/>");
    for receipt in ["t 1", "t 2"] {
        assert_eq!(broker.run("pub t in --outbox ./in/spool").await.ok().lines(), [receipt]);
    }
}
