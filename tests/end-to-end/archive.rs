//! Topics recorded in SQLite and in PostgreSQL, and read from there once the log has let go of them.

use std::fs;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value as Json, json};
use tidings_client::{Client, Publication, Selection, Start};

use crate::databases::{Database, PASSWORD, on_both};
use crate::harness::{Broker, Proxy, Shell, assert_mentions, eventually, messages, publish, soon, story};

on_both!(
    each_message_is_recorded_once_across_crashes_of_the_broker,
    an_outage_holds_up_no_publisher_and_loses_nothing,
    replay_reads_through_the_archive_into_the_log,
    a_subscriber_goes_from_the_archive_on_into_live_delivery,
    get_finds_a_trimmed_message_with_its_attachments,
    archiving_an_existing_topic_takes_what_it_still_holds,
    a_topic_made_again_replays_only_its_own_messages,
    a_database_that_has_lost_its_rows_is_given_what_the_log_still_has,
);

/// A broker whose topic `orders` is archived, with each order's number in the column `n`.
async fn archiving(database: &Database) -> Broker {
    let broker = Broker::with(&["log.level=debug"]).await;
    let columns = "--ns s=urn:shop --column n=/s:order/@n";
    broker.run(&format!("topic create orders --archive {} {columns}", database.url)).await.ok();
    broker
}

/// Of about 1 KiB.
fn order(number: u64) -> String {
    format!("<order xmlns='urn:shop' n='{number}'>{}</order>", " ".repeat(1000))
}

/// Each order's number is the position that it must get. Odd ones go to `orders/1`, even ones to `orders/0`.
async fn publish_orders(client: &Client, numbers: RangeInclusive<u64>) {
    // The last goes alone, since retention always spares the newest batch.
    publish_together(client, *numbers.start()..*numbers.end()).await;
    publish_together(client, *numbers.end()..numbers.end() + 1).await;
}

async fn publish_together(client: &Client, numbers: Range<u64>) {
    let mut receipts = Vec::new();
    for number in numbers {
        let (path, body) = (format!("orders/{}", number % 2), order(number));
        let publication = Publication::xml(&path, &body).header("number", number.cast_signed());
        receipts.push((number, client.publish(publication).await.unwrap()));
    }
    for (number, receipt) in receipts {
        assert_eq!(soon(receipt).await.unwrap().position, number);
    }
}

/// Waits until the last of these orders is in the table, which must then hold just them.
async fn assert_recorded(database: &Database, numbers: RangeInclusive<u64>) {
    let last = format!("SELECT position FROM tidings_messages WHERE position = {}", numbers.end());
    eventually("the archive has caught up", async || !database.query(&last).await.is_empty()).await;
    let expected: Vec<_> = numbers.map(|number| format!("{number}|{number}")).collect();
    assert_eq!(database.query("SELECT position, n FROM tidings_messages ORDER BY position").await, expected);
}

/// Leaves at most about twenty orders in the log, which must have nothing left up to `position`.
async fn trim_past(broker: &Broker, position: u64) {
    broker.run("topic set orders --max-size 24KiB").await.ok();
    let admin = broker.client().await.admin();
    eventually("the log is trimmed", async || admin.topic("orders").await.unwrap().first > position).await;
    broker.run("topic set orders --max-size 1GiB").await.ok();
}

async fn archive_error(broker: &Broker) -> Json {
    broker.run("topic show orders --json").await.ok().json()[0]["archive_error"].clone()
}

fn positions(numbers: impl Iterator<Item = u64>) -> Json {
    numbers.collect()
}

async fn a_database_that_has_lost_its_rows_is_given_what_the_log_still_has(database: Database) {
    let mut broker = archiving(&database).await;
    let client = broker.client().await;
    publish_orders(&client, 1..=20).await;
    eventually("all is archived", async || client.admin().durable("$archive/orders").await.unwrap().lag == 0).await;
    broker.stop().await;
    database.query("DELETE FROM tidings_messages").await;

    broker.start_again().await;

    assert_recorded(&database, 1..=20).await;
    broker.stop().await.says("the archive lacks messages that were written to it");
}

async fn each_message_is_recorded_once_across_crashes_of_the_broker(database: Database) {
    let mut broker = archiving(&database).await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    let crashes = async {
        for recorded in [1, 1000, 2000, 3000] {
            let sql = format!("SELECT position FROM tidings_messages WHERE position = {recorded}");
            eventually("the archive is under way", async || !database.query(&sql).await.is_empty()).await;
            proxy.shut();
            broker.kill().await;
            broker.start_again().await;
            proxy.open(&broker);
        }
    };
    let publishing = async {
        for first in (1..5000).step_by(100) {
            publish_orders(&client, first..=first + 99).await;
        }
    };
    tokio::join!(crashes, publishing);

    assert_recorded(&database, 1..=5000).await;
    assert_eq!(database.query("SELECT count(*) FROM tidings_logs").await, ["1"]);
}

async fn an_outage_holds_up_no_publisher_and_loses_nothing(mut database: Database) {
    let mut broker = archiving(&database).await;
    let client = broker.client().await;
    publish_orders(&client, 1..=10).await;
    assert_recorded(&database, 1..=10).await;

    database.go_away().await;
    // One at a time, so that a wait of 5 s for the database's lock, or even a tenth of it, would fail the test.
    soon(async {
        for number in 11..=200 {
            publish_orders(&client, number..=number).await;
        }
    })
    .await;
    eventually("the error is shown", async || archive_error(&broker).await.is_string()).await;
    let shown = broker.run("topic show orders").await.ok().text();
    assert_mentions(&shown, if database.address().is_some() { "cannot be reached" } else { "database is locked" });
    assert_eq!(client.admin().durable("$archive/orders").await.unwrap().lag, 190);

    // Both sides are down now, and the broker is the first to return.
    let log = broker.stop().await.stderr;
    assert!(!shown.contains(PASSWORD) && !log.contains(PASSWORD), "{shown}\n{log}");
    broker.start_again().await;
    publish_orders(&broker.client().await, 201..=210).await;
    database.come_back().await;
    assert_recorded(&database, 1..=210).await;
    eventually("the error is gone", async || archive_error(&broker).await.is_null()).await;
}

async fn replay_reads_through_the_archive_into_the_log(mut database: Database) {
    let broker = archiving(&database).await;
    let client = broker.client().await;
    publish_orders(&client, 1..=700).await;
    publish_orders(&client, 701..=2500).await;
    let mut from_701 = client.subscribe(Selection::new("orders/**").starting(Start::Position(701))).await.unwrap();
    let time = messages(&mut from_701, 1).await[0].stored_time();
    drop(from_701);
    trim_past(&broker, 2400).await;
    publish_orders(&client, 2501..=2510).await;

    let replayed = async |rest: &str| broker.run(&format!("replay {rest} --json")).await.ok().column("position");
    let everything = broker.run("replay 'orders/**'").await.ok().lines();
    assert!(everything == (1..=2510).map(order).collect::<Vec<_>>(), "{} lines differ", everything.len());
    assert_eq!(replayed("'orders/**' --from 2000").await, positions(2000..=2510));
    assert_eq!(replayed("'orders/**' --from 5 --to 7").await, positions(5..=7));
    assert_eq!(replayed(&format!("'orders/**' --from {time}")).await, positions(701..=2510));
    assert_eq!(replayed("orders/0").await, positions((2..=2510).step_by(2)));
    assert_eq!(replayed("'orders/**' --xpath '/*/@n mod 502 = 0'").await, positions((502..=2510).step_by(502)));
    assert_eq!(replayed("'orders/**' --where 'number = 3 OR number = 2509'").await, json!([3, 2509]));

    database.query("DELETE FROM tidings_messages WHERE position IN (2, 3)").await;
    let mut pruned = client.subscribe(Selection::new("orders/**").starting(Start::Position(1))).await.unwrap();
    assert_eq!(story(&mut pruned, 3).await, ["orders 1", "orders 2-3 lost to Retention", "orders 4"]);
    drop(pruned);

    // What cannot be read now is not lost, and must not be reported so. SQLite's lock keeps out only writers.
    database.go_away().await;
    if database.address().is_some() {
        let refused = broker.run("replay 'orders/**' --from 4 --json").await.exits(1).says("cannot be reached");
        assert_eq!(refused.text(), "");
    }
    assert_eq!(replayed("'orders/**' --from 2505").await, positions(2505..=2510));
    database.come_back().await;
    assert_eq!(replayed("'orders/**' --from 4").await, positions(4..=2510));
}

async fn a_subscriber_goes_from_the_archive_on_into_live_delivery(database: Database) {
    let broker = archiving(&database).await;
    let client = broker.client().await;
    publish_orders(&client, 1..=300).await;
    publish_orders(&client, 301..=1500).await;
    let mut from_301 = client.subscribe(Selection::new("orders/**").starting(Start::Position(301))).await.unwrap();
    let time = messages(&mut from_301, 1).await[0].stored_time();
    trim_past(&broker, 1400).await;

    let mut subscribers =
        [("start".to_owned(), 1), ("900".to_owned(), 900), (time.to_string(), 301)].map(|(from, first)| {
            (broker.launch(&format!("sub 'orders/**' --from {from} --count {} --json", 2002 - first)), first)
        });
    // The log moves on, and is trimmed again, while they read.
    publish_orders(&client, 1501..=2000).await;
    trim_past(&broker, 1900).await;
    for (subscriber, _) in &mut subscribers {
        subscriber.printed("\"position\":2000,").await;
    }
    publish_orders(&client, 2001..=2001).await;

    for (mut subscriber, first) in subscribers {
        assert_eq!(subscriber.wait().await.ok().column("position"), positions(first..=2001));
    }
}

async fn get_finds_a_trimmed_message_with_its_attachments(database: Database) {
    let mut broker = archiving(&database).await;
    let scan: Vec<u8> = (0..=255).cycle().take(3000).collect();
    broker.write("scan.png", &scan);
    broker.pipe(order(1), "pub orders/uk --id o-1 --parent quote-9 --attach scan.png -H rush:=true").await.ok();
    let client = broker.client().await;
    publish_orders(&client, 2..=100).await;
    let before = broker.run("replay 'orders/**' --to 2 --json").await.ok().json();
    trim_past(&broker, 50).await;
    broker.restart().await;

    for message in &before {
        let id = message["id"].as_str().unwrap();
        assert_eq!(&broker.run(&format!("get {id} --json")).await.ok().json()[0], message);
    }
    broker.run("get o-1 --out found").await.ok();
    assert_eq!(fs::read_to_string(broker.path("found/orders-1")).unwrap(), order(1));
    assert_eq!(fs::read(broker.path("found/orders-1.attachments/scan.png")).unwrap(), scan);
    broker.run("get o-2").await.exits(1);
    let sql = "SELECT id, parent_id, name, length(content)
               FROM tidings_messages JOIN tidings_attachments USING (log, position)";
    assert_eq!(database.query(sql).await, ["o-1|quote-9|scan.png|3000"]);
}

async fn archiving_an_existing_topic_takes_what_it_still_holds(database: Database) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_orders(&client, 1..=100).await;
    trim_past(&broker, 50).await;
    let first = client.admin().topic("orders").await.unwrap().first;

    let archive = format!("topic set orders --archive {} --column n=/*/@n", database.url);
    broker.run(&archive).await.ok();
    assert_recorded(&database, first..=100).await;

    broker.run(&format!("{archive} --column 'twice=2 * /*/@n'")).await.ok();
    publish_orders(&client, 101..=200).await;
    assert_recorded(&database, first..=200).await;
    let sql = "SELECT twice FROM tidings_messages WHERE position IN (100, 101) ORDER BY position";
    assert_eq!(database.query(sql).await, ["NULL", "202"]);

    trim_past(&broker, 150).await;
    let mut subscription = client.subscribe(Selection::new("orders/**").starting(Start::Position(1))).await.unwrap();
    let expected = [format!("orders 1-{} lost to Retention", first - 1), format!("orders {first}")];
    assert_eq!(story(&mut subscription, 2).await, expected);
}

async fn a_topic_made_again_replays_only_its_own_messages(database: Database) {
    let broker = archiving(&database).await;
    let client = broker.client().await;
    broker.pipe(order(1), "pub orders/uk --id old").await.ok();
    assert_recorded(&database, 1..=1).await;
    broker.run("topic delete orders").await.ok();

    broker.run(&format!("topic create orders --archive {}", database.url)).await.ok();
    publish(&client, "orders/uk", "new").await;
    publish_orders(&client, 2..=100).await;
    trim_past(&broker, 50).await;
    assert_eq!(broker.run("replay 'orders/**' --to 1").await.ok().lines(), ["new"]);
    broker.run("get old").await.exits(1);
    assert_eq!(database.query("SELECT count(*) FROM tidings_messages WHERE position = 1").await, ["2"]);
}

#[tokio::test]
async fn a_relative_file_is_in_the_data_folder_and_mistakes_are_refused_at_once() {
    let mut broker = Broker::start().await;
    let mistakes = [
        ("sqlite::memory:", 2, "would not outlive the broker"),
        ("sqlite:missing/orders.db", 1, "check that its folder exists"),
        ("sqlite:orders.db --column id=/order/@id", 2, "belongs to the archive itself"),
    ];
    for (archive, status, words) in mistakes {
        broker.run(&format!("topic create orders --archive {archive}")).await.exits(status).says(words);
    }
    broker.run("topic create orders --archive sqlite:orders.db").await.ok();
    assert!(broker.path("data/orders.db").is_file());
    broker.restart().await;
}

#[tokio::test]
async fn passwords_come_from_three_places_and_are_never_told() {
    let Some(database) = Database::postgres().await else { return };
    let without = database.url.replace(&format!(":{PASSWORD}"), "");
    let places =
        [("NOWHERE", "", &database.url), ("PGPASSWORD", PASSWORD, &without), ("PGPASSFILE", "pgpass", &without)];
    for (variable, value, url) in places {
        let mut shell = Shell::new();
        // The first line lacks a field, which the driver would report by quoting it.
        shell.write("pgpass", format!("*:*:*\\:{PASSWORD}\n*:*:*:archivist:{PASSWORD}\n"));
        fs::set_permissions(shell.path("pgpass"), fs::Permissions::from_mode(0o600)).unwrap();
        shell.export(variable, value);
        let mut server = shell.launch("serve --data data --listen tcp://127.0.0.1:0 --set log.level=debug");
        let announcement = server.printed("ready\n").await.lines();
        shell.export("TIDINGS_URL", announcement[0].strip_prefix("listening ").unwrap());

        let wrong = database.url.replace('@', "x@");
        let mut outcomes = vec![
            shell.run(&format!("topic create wrong --archive {wrong}")).await.exits(1).says("authentication failed"),
            shell.run(&format!("topic create wrong --archive {without}?pasword={PASSWORD}")).await.exits(2),
            shell.run(&format!("topic create orders --json --archive {url}")).await.ok(),
        ];
        for line in ["topic show orders", "topic show orders --json", "topic list --json", "durable list --json"] {
            outcomes.push(shell.run(line).await.ok());
        }
        server.signal(rustix::process::Signal::TERM);
        outcomes.push(server.wait().await.ok());
        for told in outcomes.iter().map(|outcome| outcome.text() + &outcome.stderr) {
            assert!(!told.contains(PASSWORD), "with {variable}: {told}");
        }
    }
}
