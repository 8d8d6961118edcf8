//! Databases that stop, hang, or come back empty.

use std::net::SocketAddr;
use std::time::Duration;

use tidings_core::archive::Archives;
use tidings_wire::Code;
use tidings_wire::admin::ArchiveOptions;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::databases::{Database, on_both};
use crate::support::{archives, everything, open, options, orders, refused, run_of, source};

on_both!(writing_resumes_after_an_outage, tables_that_vanish_are_made_again, a_write_may_be_abandoned_at_any_point);

/// Long enough for a healthy database on a busy machine.
const PATIENCE: Duration = Duration::from_secs(3);

async fn writing_resumes_after_an_outage(mut database: Database) {
    let archive = archives().patience(PATIENCE).open(&orders(), &options(&database)).unwrap();
    archive.write(run_of("o", 1..=5)).await.unwrap();
    database.go_away().await;
    let cause = if database.address().is_some() { "cannot be reached" } else { "database is locked" };
    for _ in 0..2 {
        refused(archive.write(run_of("o", 6..=9)).await, cause);
    }
    if database.address().is_none() {
        assert_eq!(everything(&*archive).await.len(), 5, "a writer's lock keeps no reader out");
    }
    database.come_back().await;
    archive.write(run_of("o", 6..=9)).await.unwrap();
    assert_eq!(everything(&*archive).await, run_of("o", 1..=9));

    // One that nobody noticed costs no failure.
    database.go_away().await;
    database.come_back().await;
    archive.write(run_of("o", 10..=10)).await.unwrap();
}

async fn tables_that_vanish_are_made_again(database: Database) {
    let archive = open(&options(&database).column("n", "/order/@n"));
    archive.write(run_of("o", 1..=2)).await.unwrap();
    let tables = ["attachments", "messages", "logs", "format"];
    database.query(&tables.map(|table| format!("DROP TABLE tidings_{table};")).concat()).await;
    refused(archive.write(run_of("o", 3..=3)).await, "tidings_format");
    archive.write(run_of("o", 3..=3)).await.unwrap();
    assert_eq!(database.query("SELECT n FROM tidings_messages").await, ["3"]);
}

async fn a_write_may_be_abandoned_at_any_point(database: Database) {
    let archive = open(&options(&database));
    for polls in 1.. {
        let (mut write, mut left) = (archive.write(run_of("o", 1..=300)), polls);
        let attempt = std::future::poll_fn(|context| {
            left -= 1;
            match write.as_mut().poll(context) {
                std::task::Poll::Pending if left == 0 => None.into(),
                poll => poll.map(Some),
            }
        });
        if let Some(outcome) = attempt.await {
            outcome.unwrap();
            break;
        }
        drop(write);
        assert!([0, 300].contains(&everything(&*archive).await.len()));
    }
    assert_eq!(everything(&*archive).await, run_of("o", 1..=300));
}

#[tokio::test]
async fn a_server_that_hangs_is_given_up_and_found_again() {
    let Some(database) = Database::postgres().await else { return };
    let (server, (silent, silence)) = (database.address().unwrap(), watch::channel(false));
    let url = database.url.replace(&server.to_string(), &relay(server, silence).await.to_string());
    let archive = archives().patience(PATIENCE).open(&orders(), &ArchiveOptions::new(url)).unwrap();
    archive.write(run_of("o", 1..=5)).await.unwrap();

    // The link dies in the middle of a statement.
    let slow = "CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(600); END' LANGUAGE plpgsql;
                CREATE TRIGGER slow BEFORE INSERT ON tidings_messages EXECUTE FUNCTION slow()";
    database.query(slow).await;
    let sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    let (outcome, ()) = tokio::join!(archive.write(run_of("o", 6..=9)), async {
        while database.query(&format!("SELECT pid {sleeper}")).await.is_empty() {}
        silent.send_replace(true);
    });
    assert_eq!(refused(outcome, "no answer within 3s").code, Code::Unavailable);
    // New connections are accepted, and hear nothing.
    refused(archive.read(1..9, 1000).await, "no answer");

    database.query(&format!("SELECT pg_cancel_backend(pid) {sleeper}")).await;
    database.query("DROP TRIGGER slow ON tidings_messages").await;
    silent.send_replace(false);
    archive.write(run_of("o", 6..=9)).await.unwrap();
    assert_eq!(everything(&*archive).await, run_of("o", 1..=9));
}

/// Once it has been told to be silent, a link stays open at both ends and carries nothing, for good.
async fn relay(server: SocketAddr, silence: watch::Receiver<bool>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut silence) = (TcpStream::connect(server).await.unwrap(), silence.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = silence.wait_for(|&silent| silent) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                }
                std::future::pending::<()>().await;
            });
        }
    });
    address
}

#[tokio::test]
async fn topics_share_a_few_connections_that_are_opened_when_needed() {
    let Some(database) = Database::postgres().await else { return };
    let broker = archives();
    let topics: Vec<_> = (1..=30).map(|id| broker.open(&source("c1", id, "t"), &options(&database)).unwrap()).collect();
    let sql = "SELECT pid FROM pg_stat_activity WHERE application_name = 'tidings'";
    assert_eq!(database.query(sql).await.len(), 0);

    let work = topics.iter().cloned().map(|archive| async move {
        archive.write(run_of("o", 1..=3)).await.unwrap();
        assert_eq!(everything(&*archive).await.len(), 3);
    });
    work.collect::<JoinSet<_>>().join_all().await;
    assert!((1..=4).contains(&database.query(sql).await.len()));
}
