//! Short runs of the `tidings bench` scenarios that use durables. Speed is for `tests/bench` to judge.

use serde_json::Value as Json;

use crate::harness::Broker;

async fn bench(broker: &Broker, scenario: &str) -> Json {
    broker.run(&format!("bench {scenario} --json")).await.ok().json().remove(0)
}

async fn assert_nothing_is_left(broker: &Broker) {
    for kind in ["topic", "durable"] {
        assert_eq!(broker.run(&format!("{kind} list --json")).await.ok().text(), "");
    }
}

fn figure(report: &Json, name: &str) -> f64 {
    report[name].as_f64().unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[tokio::test]
async fn each_scenario_reports_its_figure_and_cleans_up() {
    let broker = Broker::start().await;
    for (scenario, name) in [
        ("queue -n 8 --time 100ms", "messages_per_s"),
        ("queue -n 8 --time 100ms --group", "messages_per_s"),
        ("replay --messages 500 --time 50ms", "messages_per_s"),
        ("durables -n 20 --messages 510 --ids", "times_one_durable"),
    ] {
        assert!(figure(&bench(&broker, scenario).await, name) > 0.0, "{scenario}");
        assert_nothing_is_left(&broker).await;
    }
}

#[tokio::test]
async fn a_backlog_is_drained_after_a_crash() {
    let mut broker = Broker::start().await;
    broker.run("bench durables --phase drain").await.exits(1).says("--phase fill");
    bench(&broker, "durables -n 20 --messages 500 --phase fill").await;
    broker.kill().await;
    broker.start_again().await;
    assert_eq!(bench(&broker, "durables -n 20 --messages 500 --phase drain").await["messages"], 500);
    bench(&broker, "durables --phase clean").await;
    assert_nothing_is_left(&broker).await;
}

#[tokio::test]
async fn a_backlog_that_is_not_the_expected_one_fails_the_run() {
    let broker = Broker::start().await;
    bench(&broker, "durables -n 1 --messages 50 --phase fill").await;
    broker.run("durable seek bench-kept-0 --to 10").await.ok();
    broker.run("bench durables -n 1 --messages 50 --phase drain").await.exits(1).says("where 0 was due");
}

#[tokio::test]
async fn priority_puts_each_class_beside_its_formula() {
    let broker = Broker::start().await;
    let report = bench(&broker, "priority -n 150 --service 1ms").await;
    let waits = report["waits"].as_array().unwrap();
    assert_eq!(waits.len(), 2 * (1 + 10));
    let (fifo, highest, lowest) = (&waits[11], &waits[12], &waits[21]);
    assert_eq!([fifo, highest, lowest].map(|row| figure(row, "formula_ms")), [9.0, 0.989, 47.368]);
    assert!(waits.iter().all(|row| figure(row, "measured_ms") > 0.0), "{report}");
    for load in report["callers"].as_array().unwrap() {
        assert!(figure(load, "blocking") <= figure(load, "fifo") && figure(load, "priority") <= 1.0, "{load}");
    }
    assert_nothing_is_left(&broker).await;
}
