//! Topics are advertised by their description and schema, and found from any broker.

use serde_json::{Value as Json, json};

use crate::harness::{Broker, assert_mentions, eventually};
use crate::moves::join;

const XSD: &str = "<xs:schema xmlns:xs='http://www.w3.org/2001/XMLSchema'><xs:element name='Runway'/></xs:schema>";

async fn found(broker: &Broker, flags: &str) -> Json {
    broker.run(&format!("topic list --json {flags}")).await.ok().column("name")
}

#[tokio::test]
async fn a_topic_is_found_from_another_broker_by_name_description_or_schema() {
    let owner = Broker::with(&["name=owner"]).await;
    let other = join(&owner, "other", &[]).await;
    owner.write("airport.xsd", XSD);
    for rest in ["airports --schema airport.xsd", "payments --about 'ISO 20022 credits'", "payroll --hidden"] {
        owner.run(&format!("topic create {rest}")).await.ok();
    }
    eventually("the other has them", async || found(&other, "--all").await.as_array().unwrap().len() == 3).await;

    for (flags, names) in [
        ("", json!(["airports", "payments"])),
        ("--search runway", json!(["airports"])),
        ("--search 'iso 20022'", json!(["payments"])),
        ("--search PAY --all", json!(["payments", "payroll"])),
        ("--regex '^pay'", json!(["payments"])),
        ("--regex '[0-9]{5}' --search air", json!([])),
    ] {
        assert_eq!(found(&other, flags).await, names, "{flags}");
    }
    other.run("topic list --regex '('").await.exits(2);
    assert_mentions(&other.run("topic schema airports").await.ok().text(), "Runway");
    other.run("topic set payroll --no-hidden").await.ok();
    assert_eq!(found(&other, "--regex roll").await, json!(["payroll"]));
}

#[tokio::test]
async fn replicas_acks_and_hiding_are_set_by_flags_and_by_a_file() {
    let a = Broker::with(&["name=a"]).await;
    let _b = join(&a, "b", &[]).await;

    let made = a.run("topic create t --replicas 2 --acks all --hidden --json").await.ok().json().remove(0);

    assert_eq!([&made["replicas"], &made["acks"], &made["hidden"]], [&json!(2), &json!("all"), &json!(true)]);
    eventually("it shows its copies", async || {
        let shown = a.run("topic show t").await.ok().text();
        shown.contains(": leader, lag 0") && shown.contains(": follower, lag 0")
    })
    .await;
    a.write("file.toml", "[topics.t]\nreplicas = 1\nacks = 'majority'\nhidden = false");
    let changes = a.run("apply file.toml --json").await.ok();
    assert_eq!(changes.column("setting"), json!(["replicas", "acks", "hidden"]));
    a.run("apply file.toml").await.ok().says("nothing to change");
    a.run("topic set t --replicas 0").await.exits(2);
}

#[tokio::test]
async fn a_benchmark_replicates_its_disk_topic_and_no_other() {
    let a = Broker::with(&["name=a"]).await;
    let _b = join(&a, "b", &[]).await;

    let report = a.run("bench durable -n 8 --time 100ms --replicas 2 --acks all --json").await.ok().json().remove(0);

    assert_eq!((report["replicas"].as_f64(), report["acks"].as_str()), (Some(2.0), Some("all")));
    a.run("bench stream --replicas 2").await.exits(2).says("only for the scenarios");
}
