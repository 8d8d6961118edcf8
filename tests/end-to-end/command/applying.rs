//! `tidings apply`

use serde_json::json;

use super::topics::xsd;
use super::{assert_fields, durable};
use crate::harness::Broker;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/apply.toml");

async fn names(broker: &Broker, kind: &str) -> serde_json::Value {
    broker.run(&format!("{kind} list --json")).await.ok().column("name")
}

async fn assert_settled(broker: &Broker, arguments: &str) {
    assert_eq!(broker.run(&format!("apply {arguments}")).await.ok().says("nothing to change").text(), "");
}

#[tokio::test]
async fn the_sample_is_applied_once() {
    let broker = Broker::start().await;
    let sample = shlex::try_quote(SAMPLE).unwrap();
    let lines = ["create topic alarms", "create topic ticks", "create durable on-call", "create durable tickets"];

    assert_eq!(broker.run(&format!("apply {sample} --dry-run")).await.ok().says("would make 4").lines(), lines);
    assert_eq!(names(&broker, "topic").await, json!([]));
    assert_eq!(broker.run(&format!("apply {sample}")).await.ok().lines(), lines);

    assert_settled(&broker, &sample).await;
    assert_settled(&broker, &format!("{sample} --prune")).await;
    broker.pipe("<Alarm/>", "pub alarms/x").await.exits(1).says("cvc-");
    broker.pipe(include_str!("../../../schemas/xsd/alarm.xml"), "pub alarms/x").await.ok();
    assert_fields(&durable(&broker, "tickets").await, json!({ "lag": 1, "max_attempts": 3, "expires_ms": 0 }));
    assert_fields(&durable(&broker, "on-call").await, json!({ "lag": 0, "max_lag_ms": 3 * 86_400_000 }));
}

#[tokio::test]
async fn each_difference_is_changed_and_printed_and_what_is_left_out_stays() {
    let broker = Broker::start().await;
    broker.write("etc/a.xsd", xsd("<xs:element name='a'/>"));
    broker.run("topic create t --keep 1d --max-size 1GiB --about old --schema etc/a.xsd").await.ok();
    broker.run("durable create d t --regex x --max-lag 1h").await.ok();
    broker.write("etc/a.xsd", xsd("<xs:element name='b'/>"));
    let file = "[topics.t]\nkeep = '2d'\nmax_size = 1073741825\nschema = 'a.xsd'\n\
                [durables.d]\npattern = 't/**'\nwhere = ['n > 1', 'n < 9']\ntag = { b = '2', a = '1' }\n\
                group = true\nkey_header = 'k'\nfrom = 2026-03-01T09:30:00Z";
    broker.write("etc/file", file);

    let expected = [
        "change topic t: keep 1d -> 2d",
        "change topic t: max-size 1GiB -> 1073741825",
        "change topic t: schema version 1 -> a.xsd",
        "change durable d: pattern t -> t/**",
        "change durable d: filters regex x -> where n > 1; where n < 9; tag a=1; tag b=2",
        "change durable d: kind durable -> group",
        "change durable d: key none -> header k",
    ];
    let first =
        json!({ "action": "change", "kind": "topic", "name": "t", "setting": "keep", "from": "1d", "to": "2d" });
    assert_eq!(broker.run("apply etc/file --dry-run --json").await.ok().json()[0], first);
    assert_eq!(broker.run("apply etc/file").await.ok().lines(), expected);

    assert_settled(&broker, "etc/file").await;
    assert_fields(&broker.run("topic show t --json").await.ok().json(), json!({ "about": "old", "schema_version": 2 }));
    assert_fields(&durable(&broker, "d").await, json!({ "max_lag_ms": 3_600_000, "group": true }));
}

#[tokio::test]
async fn only_prune_deletes_and_it_spares_what_the_files_durables_use() {
    let broker = Broker::start().await;
    broker.write("a.xsd", xsd("<xs:element name='a'/>"));
    for line in
        ["topic create t --schema a.xsd", "topic create stray", "topic create jobs", "topic create dead-letters"]
    {
        broker.run(line).await.ok();
    }
    broker.run("durable create old stray").await.ok();
    broker.write("file", "[topics.t]\n[durables.d]\npattern = 'jobs/*'");

    assert_eq!(broker.run("apply file").await.ok().lines(), ["create durable d"]);

    broker.pipe("", "apply - --prune").await.exits(2).says("would delete them all");
    let pruned = broker.run("apply file --prune").await.ok().lines();
    assert_eq!(pruned, ["change topic t: schema version 1 -> none", "delete durable old", "delete topic stray"]);
    assert_eq!(names(&broker, "topic").await, json!(["dead-letters", "jobs", "t"]));
    assert_eq!(names(&broker, "durable").await, json!(["d"]));
}

#[tokio::test]
async fn an_archive_is_set_once_with_its_url_from_the_environment() {
    let broker = Broker::start().await;
    let mut shell = crate::harness::Shell::new();
    shell.export("TIDINGS_URL", &broker.url);
    shell.export("DATABASE", &format!("sqlite:{}", broker.path("archive.db").display()));
    shell.write("file", "[topics.t]\narchive = 'env:DATABASE'\ncolumns = { n = '/p:m' }\nns = { p = 'urn:p' }");

    assert_eq!(shell.run("apply file").await.ok().lines(), ["create topic t"]);

    shell.run("apply file --prune").await.ok().says("nothing to change");
    let archive = &broker.run("topic show t --json").await.ok().json()[0]["archive"];
    assert_eq!(archive["columns"], json!([{ "name": "n", "xpath": "/p:m" }]));
}

#[tokio::test]
async fn a_mistake_anywhere_is_named_with_its_line_and_nothing_changes() {
    let broker = Broker::start().await;
    for (mistake, line, cause) in [
        ("[topics.t]\nkep = '1d'", 4, "unknown field `kep`"),
        ("[tunnels.b]", 3, "unknown field `tunnels`"),
        ("[topics.t]\nkeep = 'long'", 4, "250ms"),
        ("[topics.t]\nwhen_full = 'panic'", 4, "refuse"),
        ("[topics.a]", 3, "duplicate"),
        ("[topics.t", 3, "]"),
        ("[topics.'t/u']", 3, "first segment"),
        ("[topics.t]\nschema = 'absent.xsd'", 4, "cannot read"),
        ("[topics.t]\narchive = 'env:UNSET'", 4, "UNSET is not set"),
        ("[topics.t]\narchive = 'sqlite:a.db'\ncolumns.n = '/p:a'", 5, "`p`"),
        ("[topics.t]\ncolumns.n = '/a'", 3, "`archive`"),
        ("[durables.d]", 3, "missing field `pattern`"),
        ("[durables.7]\npattern = 't'", 3, "no number"),
        ("[durables.d]\npattern = 't*'", 4, "misplaced"),
        ("[durables.d]\npattern = 't'\nxpath = '/a['", 5, "column"),
        ("[durables.d]\npattern = '**'\nfrom = 5", 5, "one topic"),
        ("[durables.d]\npattern = 't'\naging = '1s'", 3, "group = true"),
        ("[durables.d]\npattern = 't'\ndead_letter = 'a/*'", 5, "is a pattern"),
    ] {
        broker.write("file", format!("[topics.a]\n\n{mistake}"));
        broker.run("apply file").await.exits(2).says(&format!("file: line {line}: ")).says(cause);
    }
    broker.pipe("version = 2", "apply -").await.exits(2).says("version 1");

    broker.run("topic create z --storage memory").await.ok();
    broker.pipe("[topics.a]\n[topics.z]\nstorage = 'disk'", "apply -").await.exits(1).says("cannot change");
    broker.run("durable create g z --group").await.ok();
    broker.pipe("[topics.a]\n[durables.g]\npattern = 'z'\ngroup = false", "apply -").await.exits(1).says("stays one");
    assert_eq!(names(&broker, "topic").await, json!(["z"]));
}

#[tokio::test]
async fn the_file_is_read_as_editors_save_it() {
    let broker = Broker::start().await;
    let clean = "[topics.t]\nabout = '''Zürich\nGenève'''\n";
    broker.pipe(clean, "apply -").await.ok();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();

    for form in [windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        broker.write("file", form);
        assert_settled(&broker, "file").await;
    }

    broker.pipe(b"topics.t.about = 'Z\xfcrich'", "apply -").await.exits(2).says("save it as UTF-8");
}
