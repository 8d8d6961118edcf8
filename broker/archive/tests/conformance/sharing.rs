//! One database for several topics and brokers, and for a broker that was restored from a backup.

use tidings_core::archive::Archives;
use tokio::task::JoinSet;

use crate::databases::{Database, on_both};
use crate::support::{archives, everything, open, options, run_of, source, time_of};

on_both!(logs_do_not_mix, brokers_may_start_and_write_at_once, positions_given_again_supersede_the_old);

async fn logs_do_not_mix(database: Database) {
    let broker = archives();
    let sources = [
        ("first", source("c1", 1, "orders")),
        ("another-topic", source("c1", 2, "alarms")),
        ("made-again", source("c1", 3, "orders")),
        ("another-broker", source("c2", 1, "orders")),
        ("id-given-again", source("c1", 1, "quotes")),
    ];
    for (series, source) in &sources {
        broker.open(source, &options(&database)).unwrap().write(run_of(series, 1..=3)).await.unwrap();
    }
    for (series, source) in &sources {
        let archive = broker.open(source, &options(&database)).unwrap();
        assert_eq!(everything(&*archive).await, run_of(series, 1..=3));
        assert_eq!(archive.find("first-2").await.unwrap(), (*series == "first").then_some(2));
    }
}

async fn brokers_may_start_and_write_at_once(database: Database) {
    let mut writers = JoinSet::new();
    for broker in 0..6 {
        // Two of each cloud, as when a write is repeated while the one that was given up still runs.
        let source = source(&format!("c{}", broker / 2), 1, "orders");
        let archive = archives().open(&source, &options(&database).column(format!("n{broker}"), "/*/@n")).unwrap();
        writers.spawn(async move {
            for first in (1..200).step_by(20) {
                archive.write(run_of(&source.cloud, first..=first + 19)).await.unwrap();
            }
            assert_eq!(everything(&*archive).await, run_of(&source.cloud, 1..=200));
        });
    }
    writers.join_all().await;
    let sql = "SELECT count(*), count(DISTINCT id), count(DISTINCT log) FROM tidings_messages";
    assert_eq!(database.query(sql).await, ["600|600|3"]);
}

async fn positions_given_again_supersede_the_old(database: Database) {
    open(&options(&database)).write(run_of("a", 1..=9)).await.unwrap();

    let (restored, mut history) = (open(&options(&database)), [run_of("a", 1..=4), run_of("b", 5..=6)].concat());
    for _ in 0..2 {
        restored.write(history[2..].to_vec()).await.unwrap();
    }
    assert_eq!(everything(&*restored).await, history);
    for (id, position) in [("a-4", Some(4)), ("a-5", None), ("a-9", None), ("b-5", Some(5))] {
        assert_eq!(restored.find(id).await.unwrap(), position, "{id}");
    }
    assert_eq!(restored.position_at(time_of(6)).await.unwrap(), Some(6));
    assert_eq!(restored.position_at(time_of(7)).await.unwrap(), None);

    // From a still older backup.
    history.splice(2.., run_of("c", 3..=7));
    let restored = open(&options(&database));
    restored.write(history[..4].to_vec()).await.unwrap();
    restored.write(history[4..].to_vec()).await.unwrap();
    assert_eq!(everything(&*restored).await, history);
    let sql = "SELECT first_position, superseded_from, count(*) FROM tidings_logs JOIN tidings_messages USING (log)
               GROUP BY log, first_position, superseded_from ORDER BY log";
    assert_eq!(database.query(sql).await, ["1|3|9", "5|3|2", "3|NULL|5"]);
}
