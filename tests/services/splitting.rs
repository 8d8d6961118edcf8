//! `pub --split`

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::harness::{Broker, Proxy, eventually};

const FEED: &str = "<feed xmlns='urn:f' xmlns:v='urn:v'>\n<title>News</title>\n<entry kind='v:a'>é</entry>\n\
    <entry>2</entry>\n</feed>";
const ENTRIES: [&str; 2] = [
    r#"<entry xmlns="urn:f" xmlns:v="urn:v" kind="v:a">é</entry>"#,
    r#"<entry xmlns="urn:f" xmlns:v="urn:v">2</entry>"#,
];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn each_record_is_a_message_with_its_namespaces() {
    let broker = Broker::start().await;
    broker.write("feed.xml", FEED);
    let published = broker.run("pub news feed.xml --split /f:feed/f:entry --ns f=urn:f").await.ok();
    assert_eq!(published.lines().len(), 2);
    assert_eq!(broker.run("replay news").await.ok().lines(), ENTRIES);

    let utf16: Vec<_> = format!("\u{FEFF}{FEED}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    broker.pipe(gzip(&utf16), "pub piped --split //entry --any-ns --compress").await.ok();
    assert_eq!(broker.run("replay piped --decompress").await.ok().lines(), ENTRIES);
}

#[tokio::test]
async fn a_rerun_after_a_fault_publishes_nothing_twice() {
    let broker = Broker::start().await;
    let line = "pub t dump.xml --split /r/a --id import";
    broker.write("dump.xml", "<r><a>1</a><a>2</a>\n<a>3 & 4</a></r>");
    let stopped = broker.run(line).await.exits(1).says("dump.xml: line 2, column 6").says("published 2 records");
    assert_eq!(stopped.lines().len(), 2);

    broker.write("dump.xml", "<r><a>1</a><a>2</a>\n<a>3 &amp; 4</a></r>");
    broker.run(line).await.ok().says("already had the id of 2 messages");
    let ids = broker.run("replay t --json").await.ok().column("id");
    assert_eq!(ids, json!(["import/dump.xml:1", "import/dump.xml:2", "import/dump.xml:3"]));
}

#[tokio::test]
async fn a_run_goes_on_where_it_stopped_although_the_ids_are_forgotten() {
    let broker = Broker::start().await;
    broker.run("topic create t --id-count 1").await.ok();
    let line = "pub t --split /r/a --id import";
    broker.pipe("<r><a>1</a><a>2</a><a>", line).await.exits(1).says("go on with --skip 2");
    broker.pipe("<r><a>1</a><a>2</a><a>3</a><a>", &format!("{line} --skip 2")).await.exits(1).says("--skip 3");
    broker.pipe("<r><a>1</a><a>2</a><a>3</a><a>4</a></r>", &format!("{line} --skip 3")).await.ok();
    let ids = broker.run("replay t --json").await.ok().column("id");
    assert_eq!(ids, json!(["import/-:1", "import/-:2", "import/-:3", "import/-:4"]));
}

#[tokio::test]
async fn a_run_with_more_ids_than_a_topic_remembers_warns() {
    let broker = Broker::start().await;
    broker.create_memory_topic("t").await;
    let document = format!("<r>{}</r>", "<a/>".repeat(100_001));
    broker.pipe(document, "pub t --split /r/a --id import").await.ok().says("--id-count");
}

#[tokio::test]
async fn a_record_that_is_too_large_is_named_and_the_rest_go() {
    let broker = Broker::with(&["limits.message_size=4KiB"]).await;
    broker.write("dump.xml", format!("<r><a>1</a>\n<a>{}</a><a>3</a></r>", "x".repeat(5000)));
    let outcome = broker.run("pub t dump.xml --split //a").await.exits(1);
    outcome.says("dump.xml, record 2: `a` at line 2 has more than 4KiB").says("1 of 3 messages");
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<a>1</a>", "<a>3</a>"]);
}

#[tokio::test]
async fn no_match_is_a_failure_that_names_the_namespace() {
    let broker = Broker::start().await;
    broker.pipe(FEED, "pub t --split //entry").await.exits(1).says("no element matches").says("--ns =urn:f");
}

#[tokio::test]
async fn a_transaction_has_all_the_records_or_none() {
    let broker = Broker::start().await;
    broker.pipe("<r><a>0</a><a>", "pub t --split //a --atomic").await.exits(1).says("nothing was published");
    broker.pipe("<r><a>1</a><a>2</a></r>", "pub t --split //a --atomic").await.ok().says("committed 2 messages");
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<a>1</a>", "<a>2</a>"]);
}

#[tokio::test]
async fn records_wait_in_an_outbox() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    proxy.shut();
    let line = "pub t --split //a --outbox spool";
    broker.pipe("<r><a>1</a><a>2</a></r>", &format!("{line} --url {}", proxy.url)).await.ok().says("kept 2 messages");
    broker.pipe("<r><a>3</a></r>", line).await.ok();
    assert_eq!(broker.run("replay t").await.ok().lines(), ["<a>1</a>", "<a>2</a>", "<a>3</a>"]);
}

#[tokio::test]
async fn a_wrong_call_is_refused_before_anything_is_sent() {
    let broker = Broker::start().await;
    for (flags, reason) in [
        ("--split '//a[last()]'", "`last()` is not known"),
        ("--split //p:a", "--ns p=URI"),
        ("--split //a --lines", "cannot be used with"),
        ("--split //a --raw", "cannot be used with"),
        ("one.xml two.xml --split //a --skip 1", "name that file alone"),
        ("--any-ns", "--split"),
    ] {
        assert!(broker.pipe("<r><a/></r>", &format!("pub t {flags}")).await.exits(2).says(reason).stdout.is_empty());
    }
}

#[tokio::test]
async fn memory_does_not_grow_with_the_document() {
    const RECORDS: usize = 1600;
    let broker = Broker::start().await;
    // Members of a gzip file follow one another, so that 100 MiB need little disk.
    let part = |text: &str| gzip(text.as_bytes());
    let record = part(&format!("<a>{0}</a><skipped>{0}</skipped>", "x".repeat(32 << 10)));
    broker.write("dump.gz", [part("<r>"), record.repeat(RECORDS), part("<a>last</a></r>")].concat());

    let mut process = broker.launch("pub t dump.gz --split /r/a");
    let mut peak = None;
    eventually("it ends", async || {
        let so_far = crate::harness::peak_mebibytes(process.id());
        peak = peak.max(so_far);
        so_far.is_none()
    })
    .await;
    assert_eq!(process.wait().await.ok().lines().len(), RECORDS + 1);
    match peak {
        Some(peak) => assert!(peak < 80, "it grew to {peak} MiB"),
        None => crate::skip::say("the check of memory needs /proc"),
    }
}
