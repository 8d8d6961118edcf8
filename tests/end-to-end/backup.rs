//! `tidings store`, beside a broker that is serving.

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::StreamExt;
use serde_json::json;
use tidings_client::{Client, Consumer, Item, Publication, Selection, Start, TopicOptions};

use crate::harness::{Broker, assert_mentions, eventually, messages, publish, replay, soon};

/// How many of each kind the broker has acknowledged.
#[derive(Default)]
struct Counts {
    orders: AtomicU64,
    ticks: AtomicU64,
    transfers: AtomicU64,
}

fn body(number: u64) -> String {
    format!("{number} {}", "x".repeat(1000))
}

async fn publish_endlessly(client: Client, path: &str, stored: &AtomicU64) {
    let mut pending = VecDeque::new();
    for number in 1.. {
        pending.push_back(client.publish(Publication::raw(path, &body(number))).await.unwrap());
        if pending.len() == 8 {
            stored.store(pending.pop_front().unwrap().await.unwrap().position, Relaxed);
        }
    }
}

async fn transfer_endlessly(client: Client, stored: &AtomicU64) {
    for number in 1.. {
        let mut transaction = client.transaction();
        for path in ["debits", "credits"] {
            transaction.publish(Publication::raw(path, &body(number))).unwrap();
        }
        transaction.commit().await.unwrap();
        stored.store(number, Relaxed);
    }
}

async fn make_and_delete_topics(client: Client) {
    loop {
        publish(&client, "passing", "soon gone").await;
        client.admin().delete_topic("passing").await.unwrap();
    }
}

/// Requires that each message is the one published at its position, and returns the last position.
async fn last_position(client: &Client, topic: &str) -> u64 {
    let items: Vec<_> = soon(client.subscribe(Selection::replay(topic)).await.unwrap().collect()).await;
    let mut last = None;
    for item in items {
        let Item::Message(message) = item.unwrap() else { continue };
        assert!(message.body() == body(message.position()).as_bytes(), "{topic} {} is wrong", message.position());
        assert!(last.replace(message.position()).is_none_or(|last| last + 1 == message.position()));
    }
    last.unwrap()
}

/// Restores a backup as the data of a broker that has stopped, and starts it.
async fn start_from(broker: &mut Broker, backup: &str) {
    fs::remove_dir_all(broker.path("data")).unwrap();
    broker.run(&format!("store restore {backup} --data data")).await.ok().says("restored to data");
    broker.start_again().await;
}

#[tokio::test]
async fn backups_taken_under_load_hold_all_that_was_acknowledged_and_whole_transactions() {
    let mut broker = Broker::start().await;
    broker.create_topic("ticks", TopicOptions::new().max_size(256 << 10)).await;
    let (counts, client) = (Arc::new(Counts::default()), broker.client().await);
    let load = async {
        tokio::join!(
            publish_endlessly(client.clone(), "orders", &counts.orders),
            publish_endlessly(client.clone(), "ticks", &counts.ticks),
            transfer_endlessly(client.clone(), &counts.transfers),
            make_and_delete_topics(broker.client().await),
        )
    };
    let backing_up = async {
        let mut backups = Vec::new();
        for round in 1..=4 {
            let so_far = || [&counts.orders, &counts.ticks, &counts.transfers].map(|count| count.load(Relaxed));
            eventually("the load has run", async || so_far()[1] > 300 * round && so_far()[2] > 5 * round).await;
            backups.push((format!("backup-{round}"), so_far()));
            broker.run(&format!("store backup backup-{round} --data data")).await.ok().says("faults 0");
            assert_eq!(broker.run("store check --data data").await.ok().text(), "");
        }
        backups
    };
    let backups = tokio::select! {
        backups = backing_up => backups,
        _ = load => unreachable!("the load has no end"),
    };

    for (backup, [orders, ticks, transfers]) in backups {
        broker.kill().await;
        start_from(&mut broker, &backup).await;
        let client = broker.client().await;
        assert!(last_position(&client, "orders").await >= orders);
        assert!(last_position(&client, "ticks").await >= ticks);
        eventually("each transaction is in both its topics", async || {
            last_position(&client, "debits").await == last_position(&client, "credits").await
        })
        .await;
        assert!(last_position(&client, "debits").await >= transfers);
    }
}

#[tokio::test]
async fn a_backup_keeps_durables_their_acknowledgements_and_given_ids() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for id in ["a", "b", "c"] {
        client.publish(Publication::raw("orders", id).id(id)).await.unwrap().await.unwrap();
    }
    let billing = Selection::new("orders").starting(Start::Position(1)).consumed_by(Consumer::durable("billing"));
    let mut subscription = client.subscribe(billing.clone()).await.unwrap();
    messages(&mut subscription, 2).await.iter().for_each(|message| message.ack());
    soon(subscription.close()).await.unwrap();

    broker.run("store backup backup --data data").await.ok();
    broker.kill().await;
    start_from(&mut broker, "backup").await;

    let client = broker.client().await;
    assert_eq!(messages(&mut client.subscribe(billing).await.unwrap(), 1).await[0].body(), b"c");
    let again = client.publish(Publication::raw("orders", "b").id("b")).await.unwrap().await.unwrap();
    assert_eq!((again.position, again.duplicate), (2, true));
}

#[tokio::test]
async fn damage_is_named_and_is_restored_only_when_accepted() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for body in ["first", "spoilt", "third"] {
        publish(&client, "orders", body).await;
    }
    broker.stop().await;
    broker.damage("spoilt");

    let line = broker.run("store check --data data").await.exits(1).says("faults 1").text();
    for part in [".segment (topic orders)", "positions 2-2 are lost", "cannot repair"] {
        assert_mentions(&line, part);
    }
    let fault = broker.run("store check --data data --json").await.exits(1).json().remove(0);
    assert_eq!(
        [&fault["topic"], &fault["effect"], &fault["lost_positions"]],
        [&json!("orders"), &json!("lost"), &json!({"from": 2, "to": 2})]
    );
    broker.run("store backup backup --data data").await.exits(1).says("the backup is finished");
    broker.run("store restore backup --data new").await.exits(1).says("--accept-loss");
    broker.run("store restore backup --data new --accept-loss").await.ok();
    broker.run("store check --data new").await.exits(1).says("entries");
}

#[tokio::test]
async fn unsuitable_folders_are_refused() {
    let mut broker = Broker::start().await;
    publish(&broker.client().await, "orders", "kept").await;
    broker.write("broker.toml", "data = 'data'");

    broker.run("store check").await.exits(1).says("tidings-data is neither a data folder nor a backup");
    broker.run("store backup data/backup --data data").await.exits(1).says("lies within");
    broker.run("store backup backup --config broker.toml").await.ok();
    broker.run("store backup backup --data data").await.exits(1).says("is not empty");
    broker.run("store restore backup --data data").await.exits(1).says("in use");
    broker.write("backup/incomplete", "");
    for line in ["store restore backup", "store check --data backup", "serve --data backup --listen tcp://127.0.0.1:0"]
    {
        broker.run(line).await.exits(1).says("is incomplete");
    }
    broker.stop().await;
    fs::remove_file(broker.path("backup/incomplete")).unwrap();
    broker.run("store restore backup --data data").await.exits(1).says("is not empty");

    broker.start_again().await;
    assert_eq!(replay(&broker.client().await, Selection::replay("orders")).await.len(), 1);
}

#[tokio::test]
async fn a_backup_says_that_it_leaves_out_an_archive() {
    let mut broker = Broker::start().await;
    broker.run("topic create orders --archive sqlite:o.db").await.ok();
    broker.stop().await;
    broker.write("data/notes", "mine");

    let printed = broker.run("store backup backup --data data").await.ok().says("`notes`, which is not one of");

    let printed = printed.says("`o.db`, an SQLite database: an archive is not part of a backup");
    assert_eq!(printed.stderr.matches("warning").count(), 2, "{}", printed.stderr);
}
