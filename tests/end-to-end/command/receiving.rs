//! `tidings sub` and `tidings replay`

use serde_json::json;
use tidings_client::{Publication, Selection};

use super::subscribe;
use crate::harness::{Broker, Proxy, eventually, replay};

#[tokio::test]
async fn sub_starts_now_prints_bodies_and_ends_after_its_count() {
    let broker = Broker::start().await;
    broker.pipe("<a n='0'/>", "pub alarms/x").await.ok();
    let mut subscriber = subscribe(&broker, "'alarms/**' --xpath /a --count 2").await;

    broker.pipe("<a n='1'/>\n<b/>\n<a n='2'/>\n<a n='3'/>", "pub alarms/x --lines").await.ok();

    let printed = subscriber.wait().await.ok();
    assert_eq!((printed.text().as_str(), printed.stderr.as_str()), ("<a n='1'/>\n<a n='2'/>\n", "subscribed\n"));
}

#[tokio::test]
async fn sub_ends_with_0_when_idle() {
    let broker = Broker::start().await;
    assert_eq!(broker.run("sub alarms --idle 100ms").await.ok().says("subscribed").text(), "");
}

#[tokio::test]
async fn sub_prints_each_message_as_it_comes_and_goes_on_after_a_restart() {
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let mut subscriber = subscribe(&broker, &format!("alarms --count 2 --url {}", proxy.url)).await;
    broker.pipe("<before/>", "pub alarms").await.ok();
    subscriber.printed("<before/>\n").await;

    proxy.shut();
    broker.restart().await;
    broker.pipe("<after/>", "pub alarms").await.ok();
    proxy.open(&broker);

    assert_eq!(subscriber.wait().await.ok().says("reconnecting").text(), "<before/>\n<after/>\n");
}

#[tokio::test]
async fn each_filter_flag_selects_its_share() {
    let broker = Broker::start().await;
    broker.pipe("<a xmlns='urn:x'>fire</a>", "pub t/one -H level:=3 -H site=leeds").await.ok();
    broker.pipe("<a>flood</a>", "pub t/two -H level:=1").await.ok();

    for (flags, positions) in [
        ("--xpath /a", json!([2])),
        ("--xpath /x:a --ns x=urn:x", json!([1])),
        ("--xpath /a --ns =urn:x", json!([1])),
        ("--xpath /a --any-ns", json!([1, 2])),
        ("--xpath '/*:a'", json!([1, 2])),
        (r#"--xpath 'declare namespace p="urn:x"; /p:a'"#, json!([1])),
        (r#"--xpath 'declare default element namespace "urn:x"; /a'"#, json!([1])),
        ("--regex 'flo+d'", json!([2])),
        ("--path-regex 'one$'", json!([1])),
        ("--where 'level < 2'", json!([2])),
        ("--tag site=leeds", json!([1])),
        ("--tag site=leeds --regex flood", json!([])),
    ] {
        assert_eq!(
            broker.run(&format!("replay 't/*' --json {flags}")).await.ok().column("position"),
            positions,
            "{flags}"
        );
    }
}

#[tokio::test]
async fn from_and_to_take_positions_times_and_ages_and_include_both_ends() {
    let broker = Broker::start().await;
    for day in [4, 1, 3, 2] {
        broker.pipe("<a/>", &format!("pub t --time 2020-01-0{day}T00:00:00Z")).await.ok();
    }
    let stored = replay(&broker.client().await, Selection::replay("t")).await;
    let (second, third) = (stored[1].stored_time(), stored[2].stored_time());

    for (line, positions) in [
        ("replay t", json!([1, 2, 3, 4])),
        ("replay t --from start --to now --count 3", json!([1, 2, 3])),
        ("replay t --from 2 --to 3", json!([2, 3])),
        ("replay t --from 4 --to 99", json!([4])),
        ("replay t --from 5", json!([])),
        ("replay t --from now", json!([])),
        (&format!("replay t --from {second} --to {third}"), json!([2, 3])),
        (&format!("replay '**' --from {third}"), json!([3, 4])),
        ("replay t --from -1h", json!([1, 2, 3, 4])),
        ("replay t --to -1h", json!([])),
        ("replay t --to 2020-01-03T00:00:00Z", json!([])),
        ("replay t --by event --from 2020-01-02T00:00:00Z --to 2020-01-03T01:00:00+01:00", json!([3, 4])),
        ("replay t --by event --from -1h", json!([])),
        ("sub t --from start --count 2", json!([1, 2])),
        ("sub t --from 3 --count 2", json!([3, 4])),
        ("sub t --from -10m --count 1", json!([1])),
        (&format!("sub t --from {second} --count 1"), json!([2])),
    ] {
        assert_eq!(broker.run(&format!("{line} --json")).await.ok().column("position"), positions, "{line}");
    }
    assert_eq!(broker.run("replay absent").await.ok().says("there is no topic `absent`").text(), "");
}

#[tokio::test]
async fn json_gives_other_bytes_as_base64_and_a_missed_range_as_a_gap() {
    let broker = Broker::start().await;
    broker.run("topic create t --max-size 1").await.ok();
    for body in [&b"one"[..], b"two", b"\xff\x00\xfe"] {
        broker.pipe(body, "pub t --raw").await.ok();
    }
    eventually("two are gone", async || broker.run("topic show t --json").await.column("first") == json!([3])).await;

    let lines = broker.run("replay t --from 1 --json").await.ok().json();
    assert_eq!(lines[0], json!({ "gap": { "topic": "t", "from": 1, "to": 2 } }));
    assert_eq!((&lines[1]["body_base64"], lines[1].get("body")), (&json!("/wD+"), None));

    let plain = broker.run("replay t --from 1").await.ok().says("missed positions 1 to 2 of t");
    assert_eq!(plain.stdout, b"\xff\x00\xfe\n");
}

#[tokio::test]
async fn out_writes_a_file_a_message_and_nothing_else() {
    let broker = Broker::start().await;
    let mut subscriber = subscribe(&broker, "'**' --out new/inbox --count 3").await;
    broker.pipe("<a/>\n<b/>", "pub alarms/../x --lines").await.ok();
    broker.pipe("<c/>", "pub orders").await.ok();

    assert_eq!(subscriber.wait().await.ok().text(), "");

    assert_eq!(broker.list("new/inbox"), ["alarms-1", "alarms-2", "orders-1"]);
    assert_eq!(std::fs::read(broker.path("new/inbox/alarms-2")).unwrap(), b"<b/>");
}

#[tokio::test]
async fn out_accepts_an_identical_file_and_never_replaces_another() {
    let broker = Broker::start().await;
    broker.pipe("<old/>", "pub t").await.ok();
    for _ in 0..2 {
        broker.run("replay t --out inbox").await.ok();
    }
    broker.client().await.admin().delete_topic("t").await.unwrap();
    broker.pipe("<new/>", "pub t").await.ok();

    broker.run("sub t --from start --out inbox").await.exits(1).says("inbox/t-1").says("another --out folder");

    assert_eq!(broker.list("inbox"), ["t-1"]);
    assert_eq!(std::fs::read(broker.path("inbox/t-1")).unwrap(), b"<old/>");
}

#[tokio::test]
async fn json_tells_of_a_deleted_topic() {
    let broker = Broker::start().await;
    let mut subscriber = subscribe(&broker, "t --json").await;
    broker.pipe("<a/>", "pub t").await.ok();
    subscriber.printed("<a/>").await;
    let admin = broker.client().await.admin();
    let id = admin.topic("t").await.unwrap().id;

    admin.delete_topic("t").await.unwrap();

    assert_eq!(subscriber.printed("warning").await.json()[1], json!({ "deleted": { "topic": "t", "id": id } }));
}

#[tokio::test]
async fn idle_waits_until_the_backlog_is_scanned() {
    let broker = Broker::start().await;
    broker.pipe(format!("{}<rare/>", "<a><b/><b/><b/></a>\n".repeat(20_000)), "pub t --lines").await.ok();

    assert_eq!(broker.run("sub t --from start --xpath //rare --idle 1ms").await.ok().text(), "<rare/>\n");
}

#[tokio::test]
async fn idle_fails_while_the_broker_is_out_of_reach() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let mut subscriber = subscribe(&broker, &format!("t --idle 2s --url {}", proxy.url)).await;

    proxy.shut();
    proxy.cut();

    subscriber.wait().await.exits(1).says("messages may be waiting");
}

#[tokio::test]
async fn a_start_beyond_the_next_position_gets_a_warning() {
    let broker = Broker::start().await;
    broker.pipe("<a/>", "pub t").await.ok();
    for command in ["replay t", "sub t --idle 1ms"] {
        broker.run(&format!("{command} --from 3")).await.ok().says("whose next position is 2");
        assert!(!broker.run(&format!("{command} --from 2")).await.ok().stderr.contains("warning"));
    }
}

#[tokio::test]
async fn out_keeps_every_attachment_inside_its_folder_whatever_its_name() {
    let broker = Broker::start().await;
    let (outside, long) = (broker.path("escaped"), "é".repeat(300) + ".pdf");
    let names = ["a.txt", "A.TXT", "../../escaped", outside.to_str().unwrap(), "..", "", "c:\\x\\-rf", "a\0\nb", &long];
    let message = names.iter().fold(Publication::xml("t", "<a/>"), |it, name| it.attach(name, "", name.as_bytes()));
    broker.client().await.publish(message).await.unwrap().await.unwrap();

    for _ in 0..2 {
        broker.run("replay t --out inbox").await.ok();
    }

    assert_eq!(broker.list("inbox"), ["t-1", "t-1.attachments"]);
    assert!(!outside.exists());
    let shortened = "é".repeat(98) + ".pdf";
    let files = ["a.txt", "2-A.TXT", "escaped", "4-escaped", "_..", "_", "_-rf", "a__b", &shortened];
    assert_eq!(broker.list("inbox/t-1.attachments").len(), files.len());
    for (file, name) in files.iter().zip(names) {
        assert_eq!(std::fs::read_to_string(broker.path("inbox/t-1.attachments").join(file)).unwrap(), name);
    }
}

#[tokio::test]
async fn deliver_to_sends_a_range_to_one_subscriber_and_leaves_its_place() {
    let broker = Broker::start().await;
    super::publish_numbered(&broker, "t", 1..=4).await;
    let bystander = subscribe(&broker, "t --count 1 --json").await;
    let by_id = subscribe(&broker, "t --count 3 --json --client-name plain").await;
    let by_name = subscribe(&broker, "t --count 2 --json --durable picky --xpath '/m != 2'").await;
    let id = broker.run("subscription show plain --json").await.ok().json()[0]["id"].clone();

    broker.run(&format!("replay t --from 2 --to 3 --deliver-to {id}")).await.ok().says("sent 2 messages");
    broker.run("replay t --from 2 --to 3 --deliver-to picky").await.ok().says("sent 1 message to durable picky");
    super::publish_numbered(&broker, "t", 5..=5).await;

    for (mut subscriber, positions, marks) in [
        (bystander, json!([5]), json!([false])),
        (by_id, json!([2, 3, 5]), json!([true, true, false])),
        (by_name, json!([3, 5]), json!([true, false])),
    ] {
        let printed = subscriber.wait().await.ok();
        assert_eq!((printed.column("position"), printed.column("redelivered")), (positions, marks));
    }
    broker.run("replay t --deliver-to nobody").await.exits(1).says("no client or durable named `nobody`");
}
