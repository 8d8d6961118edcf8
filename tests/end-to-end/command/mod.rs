//! The command line: its outputs and exit statuses, on which scripts rely.

mod applying;
mod consuming;
mod durables;
mod matching;
mod operating;
mod publishing;
mod receiving;
mod requesting;
mod serving;
mod topics;
mod tour;
mod why;
mod working;

use serde_json::Value as Json;

use crate::harness::{Broker, Process, eventually};

/// Starts `tidings sub`, and waits until it can miss nothing.
async fn subscribe(broker: &Broker, arguments: &str) -> Process {
    let mut subscriber = broker.launch(&format!("sub {arguments}"));
    subscriber.printed("subscribed\n").await;
    subscriber
}

#[track_caller]
fn assert_fields(found: &[Json], expected: Json) {
    let [found] = found else { panic!("expected one line: {found:?}") };
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&found[name], value, "{name} of {found}"));
}

/// Publishes `<m>N</m>` for each number.
async fn publish_numbered(broker: &Broker, path: &str, numbers: std::ops::RangeInclusive<u64>) {
    broker.pipe(numbered(numbers).join("\n"), &format!("pub {path} --lines")).await.ok();
}

fn numbered(numbers: std::ops::RangeInclusive<u64>) -> Vec<String> {
    numbers.map(|number| format!("<m>{number}</m>")).collect()
}

/// What `durable show` says, once the durable has scanned its backlog.
async fn durable(broker: &Broker, name: &str) -> Vec<Json> {
    let mut shown = Vec::new();
    eventually("the durable has scanned everything", async || {
        shown = broker.run(&format!("durable show {name} --json")).await.ok().json();
        shown[0]["unscanned"] == 0
    })
    .await;
    shown
}

/// A shell command that lasts as long as the file `hold` does, and so never outlives its test's folder.
const WHILE_HELD: &str = "while [ -e hold ]; do sleep 0.01; done";
