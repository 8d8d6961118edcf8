//! What `tidings topic` sets beyond retention: the window of ids, schemas and archives.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::{Value as Json, json};
use tidings_client::TopicOptions;
use tidings_client::admin::SchemaFile;

use super::assert_fields;
use crate::harness::{Broker, assert_mentions, eventually};

pub(super) fn xsd(content: &str) -> String {
    format!("<xs:schema xmlns:xs='http://www.w3.org/2001/XMLSchema'>\n{content}\n</xs:schema>\n")
}

/// A schema in two files, by which `<seats>` in `<booking>` has the type `seats`.
fn write_schema(broker: &Broker, folder: &str, seats: &str) {
    let booking = "<xs:include schemaLocation='parts/types.xsd'/><xs:element name='booking'><xs:complexType>\
                   <xs:sequence><xs:element name='seats' type='Seats'/></xs:sequence></xs:complexType></xs:element>";
    let types = format!("<xs:simpleType name='Seats'><xs:restriction base='xs:{seats}'/></xs:simpleType>");
    broker.write(&format!("{folder}/booking.xsd"), xsd(booking));
    broker.write(&format!("{folder}/parts/types.xsd"), xsd(&types));
}

const MANY: &str = "<booking>\n  <seats>many</seats>\n</booking>";

#[tokio::test]
async fn an_invalid_message_is_refused_with_line_element_and_rule() {
    let broker = Broker::start().await;
    write_schema(&broker, "xsd", "byte");
    broker.run("topic create t --schema xsd/booking.xsd").await.ok();
    broker.write("bad.xml", MANY);
    broker.write("good.xml", "<booking><seats>2</seats></booking>");

    let printed = broker.run("pub t bad.xml good.xml").await.exits(1);

    assert_eq!(printed.says("bad.xml: ").says("line 2").says("element <seats>").says("(cvc-").text(), "t 1\n");
    broker.run("pub t bad.xml --raw").await.exits(1).says("element <seats>");
    broker.write("broken.xsd", xsd("<xs:element name='a' type='Unknown'/>"));
    broker.run("topic set t --schema broken.xsd").await.exits(2).says("broken.xsd").says("Unknown");
}

#[tokio::test]
async fn every_version_of_a_schema_survives_a_restart_and_is_given_back() {
    let mut broker = Broker::start().await;
    write_schema(&broker, "one", "byte");
    write_schema(&broker, "two", "string");
    broker.run("topic create t --schema one").await.ok();
    broker.run("topic set t --schema two").await.ok();

    broker.restart().await;

    assert_mentions(&broker.run("topic show t").await.ok().text(), "version 2");
    broker.pipe(MANY, "pub t").await.ok();
    broker.pipe("<other/>", "pub t").await.exits(1);
    let printed = broker.run("topic schema t").await.ok().text();
    ["==> parts/types.xsd <==", "xs:string"].iter().for_each(|part| assert_mentions(&printed, part));
    assert_eq!(
        broker.run("topic schema t --json").await.ok().column("name"),
        json!(["booking.xsd", "parts/types.xsd"])
    );
    broker.run("topic schema t --version 3").await.exits(1);

    assert_fields(&broker.run("topic set t --no-schema --json").await.ok().json(), json!({ "schema_version": null }));
    broker.pipe("<other/>", "pub t").await.ok();
    broker.run("topic schema t --version 1 --out back").await.ok();
    for name in ["booking.xsd", "parts/types.xsd"] {
        let [original, copy] = ["one", "back"].map(|folder| fs::read(broker.path(folder).join(name)).unwrap());
        assert_eq!(original, copy, "{name}");
    }
}

#[tokio::test]
async fn a_schema_in_another_encoding_comes_back_fit_for_use() {
    let broker = Broker::start().await;
    let text = format!("<?xml version='1.0' encoding='ISO-8859-1'?>{}", xsd("<xs:element name='café'/>"));
    broker.write("latin.xsd", text.chars().map(|c| u8::try_from(c).unwrap()).collect::<Vec<_>>());
    broker.run("topic create t --schema latin.xsd").await.ok();

    broker.write("back.xsd", broker.run("topic schema t").await.ok().stdout);

    broker.run("topic create u --schema back.xsd").await.ok();
    broker.pipe("<café/>", "pub u").await.ok();
}

#[tokio::test]
async fn the_name_of_a_schemas_file_never_leads_out_of_the_folder() {
    let broker = Broker::start().await;
    let options = TopicOptions::new().schema(vec![SchemaFile::new("../escaped.xsd", xsd("<xs:element name='a'/>"))]);
    // A broker may refuse the name itself, and then has no schema to give.
    let _ = broker.client().await.admin().create_topic("t", options).await;

    broker.run("topic schema t --out back").await.exits(1);

    assert!(!broker.path("escaped.xsd").exists());
}

#[tokio::test]
async fn every_validation_case_gets_its_verdict() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases");
    let Ok(lines) = fs::read_to_string(cases.join("validation.jsonl")) else {
        return crate::skip::say("../shared/cases/validation.jsonl is absent");
    };
    let (broker, mut topics) = (Broker::start().await, HashMap::new());
    std::os::unix::fs::symlink(cases, broker.path("cases")).unwrap();

    for case in lines.lines().map(|line| line.parse::<Json>().unwrap()) {
        let [schema, file] = ["schema", "file"].map(|key| format!("cases/{}", case[key].as_str().unwrap()));
        if !topics.contains_key(&schema) {
            broker.run(&format!("topic create t{} --schema {schema}", topics.len())).await.ok();
            topics.insert(schema.clone(), topics.len());
        }
        let outcome = broker.run(&format!("pub t{} {file}", topics[&schema])).await;
        if case["valid"] == true {
            outcome.ok();
        } else {
            outcome.exits(1).says("line ").says("element <").says("(cvc-");
        }
    }
    assert!(!topics.is_empty());
}

#[tokio::test]
async fn the_window_of_ids_is_a_setting() {
    let broker = Broker::start().await;
    let created = broker.run("topic create t --id-count 1 --id-keep 1h --json").await.ok().json();
    assert_fields(&created, json!({ "id_count": 1, "id_keep_ms": 3_600_000 }));

    for (id, position) in [("a", 1), ("a", 1), ("b", 2), ("a", 3)] {
        assert_eq!(broker.pipe("<m/>", &format!("pub t --id {id}")).await.ok().text(), format!("t {position}\n"));
    }
    assert_fields(&broker.run("topic show t --json").await.ok().json(), json!({ "duplicates": 1 }));
}

#[tokio::test]
async fn an_archive_answers_for_what_retention_has_taken() {
    let broker = Broker::start().await;
    let url = format!("sqlite:{}", broker.path("archive.db").display());
    broker.run(&format!("topic create t --archive {url} --column n=/p:m --ns p=urn:p")).await.ok();
    assert_mentions(&broker.run("topic show t").await.ok().text(), &format!("{url}; column n=/p:m; ns p=urn:p"));
    broker.write("note", "attached");
    broker.pipe("<m xmlns='urn:p'>1</m>", "pub t --id first --attach note").await.ok();
    broker.pipe("<m/>", "pub t").await.ok();

    broker.run("topic set t --max-size 1").await.ok();
    eventually("the first is gone", async || broker.run("topic show t --json").await.column("first") != json!([1]))
        .await;

    assert_eq!(broker.run("get first --json").await.ok().json()[0]["attachments"][0]["body"], "attached");
    assert_eq!(broker.run("replay t --json").await.ok().column("position"), json!([1, 2]));
    assert_fields(&broker.run("topic set t --no-archive --json").await.ok().json(), json!({ "archive": null }));
}

#[tokio::test]
async fn a_password_is_never_echoed() {
    let broker = Broker::start().await;
    let database = crate::harness::Proxy::to(&broker).await;
    database.shut();
    let url = format!("postgres://ann:hunter2@{}/db?password=hunter2", database.url.trim_start_matches("tcp://"));
    broker.write("wrong.toml", format!("topics = '{url}'"));
    broker.write("right.toml", format!("topics.u.archive = '{url}'"));
    broker.run("topic create u").await.ok();

    for line in [
        format!("topic create t --archive '{url}' --json"),
        format!("topic create t '{url}'"),
        format!("topic create t --schema '{url}'"),
        format!("topic create t --keep '{url}'"),
        format!("topic create t --archive 'my{url}'"),
        "apply wrong.toml".to_owned(),
        "apply right.toml".to_owned(),
        "topic list --json".to_owned(),
    ] {
        let outcome = broker.run(&line).await;
        let printed = outcome.text() + &outcome.stderr;
        assert!(!printed.is_empty() && !printed.contains("hunter2"), "{line}: {printed}");
    }
}
