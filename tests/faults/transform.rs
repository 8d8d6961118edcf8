//! The SDK's example of consume-transform-publish, killed again and again, and now and then its broker with it.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value as Json;
use tidings_client::{Client, Publication, Selection};

use crate::harness::{Shell, eventually, replay, soon};
use crate::stage::{Address, rounds, seeded};

/// Orders that are added for each run of the example, which is more than it gets through.
const ORDERS_A_ROUND: u64 = 100;

/// Cargo tells a test nothing of examples. After `cargo test` on the workspace this one is already built.
fn build_example() -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_tidings")).parent().and_then(Path::file_name).unwrap();
    // Build scripts watch the variables that cargo gives a test, and would have all that depends on them compiled again.
    let is_the_tests = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| name.starts_with(it));
    let built = Command::new(env!("CARGO"))
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_the_tests)))
        .args(["build", "--offline", "--workspace", "--example", "transform", "--message-format=json", "--profile"])
        .arg(if folder == "debug" { "dev".as_ref() } else { folder })
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Json>().flatten();
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).unwrap()
}

fn order(position: u64) -> String {
    format!("<order n='{position}'/>")
}

#[tokio::test]
async fn the_example_transforms_each_order_once_however_often_it_is_killed() {
    let (example, shell, address, mut random) = (build_example(), Shell::new(), Address::reserve(), seeded());
    let mut broker = address.serve(&shell).await;
    let client = Client::connect(&address.url).await.unwrap();
    let (rounds, mut unfinished_runs) = (rounds(12), 0);
    let total = rounds * ORDERS_A_ROUND;
    let launch = || {
        let mut command = tokio::process::Command::new(&example);
        command.args([&address.url, "billing", "orders", "invoices", &total.to_string()]).kill_on_drop(true);
        command.spawn().unwrap()
    };
    let invoices = async || client.admin().topic("invoices").await.map_or(0, |topic| topic.last);

    for round in 0..rounds {
        let published = (round + 1) * ORDERS_A_ROUND;
        for position in published - ORDERS_A_ROUND + 1..=published {
            drop(client.publish(Publication::xml("orders", &order(position))).await.unwrap());
        }
        soon(client.flush()).await.unwrap();
        let (goal, mut transform) = (invoices().await + random.u64(1..20), launch());
        eventually("the example has made some invoices", async || invoices().await >= goal).await;
        if round % 4 == 3 {
            broker.signal(Signal::KILL);
        }
        transform.kill().await.unwrap();
        if round % 4 == 3 {
            broker.wait().await;
            broker = address.serve(&shell).await;
        }
        unfinished_runs += u64::from(invoices().await < published);
    }
    assert!(soon(launch().wait()).await.unwrap().success());

    assert!(unfinished_runs > 0, "the example was never killed at work");
    let made = replay(&client, Selection::replay("invoices")).await;
    for (position, invoice) in (1..).zip(&made) {
        let expected = format!("<invoice for='{position}'>{}</invoice>", order(position));
        assert_eq!(String::from_utf8_lossy(invoice.body()), expected);
    }
    assert_eq!(made.len() as u64, total);
}
