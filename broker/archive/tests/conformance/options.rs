//! URLs and column names, good and bad.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidings_archive::SqlArchives;
use tidings_core::archive::Archives;
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Code, Limits, Refusal};

use crate::databases::{Database, PASSWORD};
use crate::support::{archives, open, options, orders, refused, run_of};

fn check(options: &ArchiveOptions) -> Result<(), Refusal> {
    archives().open(&orders(), options).map(drop)
}

#[tokio::test]
async fn a_relative_file_is_made_in_the_data_folder_when_first_needed() {
    let data = tempfile::tempdir().unwrap();
    let broker = SqlArchives::new(data.path(), &Limits::default());
    for (url, file) in [("sqlite:a.db", "a.db"), ("sqlite://b.db?mode=rwc", "b.db"), ("sqlite:c%3F d.db", "c? d.db")] {
        let archive = broker.open(&orders(), &ArchiveOptions::new(url)).unwrap();
        assert!(!data.path().join(file).exists());
        archive.write(run_of("o", 1..=1)).await.unwrap();
        assert!(data.path().join(file).exists() && data.path().join(format!("{file}-wal")).exists());
    }

    std::fs::write(data.path().join("notes.txt"), "These are notes, and must stay so.").unwrap();
    for (url, words) in
        [("sqlite:missing/a.db", "check that its folder exists"), ("sqlite:notes.txt", "not a database")]
    {
        refused(broker.open(&orders(), &ArchiveOptions::new(url)).unwrap().prepare().await, words);
    }
}

#[test]
fn bad_urls_are_refused_without_being_quoted() {
    let cases = [
        ("sqlite::memory:", "would not outlive"),
        ("sqlite://:memory:", "would not outlive"),
        ("sqlite:%3Amemory%3A", "would not outlive"),
        ("sqlite:a.db?mode=memory", "would not outlive"),
        ("sqlite:a.db?vfs=memdb", "would not outlive"),
        ("sqlite:", "would not outlive"),
        ("sqlite:a.db?key=SECRET", "more than the name of a file"),
        ("sqlite:file:a.db", "more than the name of a file"),
        ("archive.db", "no known kind"),
        ("mysql://me:SECRET@127.0.0.1/db", "no known kind"),
        ("host=127.0.0.1 password=SECRET", "no known kind"),
        ("postgres://me:SECRET/db", "invalid port"),
        ("postgres://me:12/SECRET@127.0.0.1/db", "%2F"),
        ("postgres://me:12#SECRET@127.0.0.1/db", "%23"),
        ("postgres://127.0.0.1/db&password=SECRET", "not of the form"),
        ("postgres://127.0.0.1/db?user=me;password=SECRET", "not of the form"),
        ("postgres://127.0.0.1/db?pasword=SECRET", "unknown parameter"),
        ("postgres://127.0.0.1/db?password=a&SECRET", "unknown parameter"),
    ];
    for (url, words) in cases {
        let refusal = refused(check(&ArchiveOptions::new(url.replace("SECRET", PASSWORD))), words);
        assert_eq!(refusal.code, Code::BadRequest, "{url}");
    }
}

#[tokio::test]
async fn what_postgres_refuses_is_told_without_the_password() {
    let Some(database) = Database::postgres().await else { return };
    let prepare = async |url: String| open(&ArchiveOptions::new(url)).prepare().await;
    refused(prepare(database.url.replace('@', "x@")).await, "password authentication failed");
    refused(prepare(format!("{}x", database.url)).await, "database \"postgresx\" does not exist");
    refused(prepare(format!("{}?sslmode={PASSWORD}", database.url)).await, "check sslmode");
    refused(prepare(format!("{}?sslmode=require", database.url)).await, "TLS");
    let without = database.url.replace(&format!(":{PASSWORD}"), "");
    prepare(format!("{without}?password={PASSWORD}")).await.unwrap();

    database.query("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'").await;
    refused(prepare(format!("{}?dbname=latin", database.url)).await, "encoding is LATIN1");

    database.query("CREATE SCHEMA apart").await;
    let apart = ArchiveOptions::new(format!("{}?options=-csearch_path=apart", database.url));
    open(&apart).write(run_of("o", 1..=2)).await.unwrap();
    assert_eq!(database.query("SELECT count(*) FROM apart.tidings_messages").await, ["2"]);
}

#[tokio::test]
async fn column_names_can_neither_inject_nor_collide() {
    let database = Database::sqlite();
    let named = |name: &str| check(&options(&database).column(name, "/a"));
    for name in ["", "1st", "_a", "a b", "a\"", "a\" TEXT; DROP TABLE tidings_logs; --", "a?", "é", &"a".repeat(64)] {
        refused(named(name), "will not do");
    }
    open(&options(&database)).prepare().await.unwrap();
    let ours = database.query("SELECT name FROM pragma_table_info('tidings_messages')").await;
    assert!(ours.len() > 10);
    for name in ours.iter().map(String::as_str).chain(["ID", "xmin", "rowid", "tidings_later"]) {
        refused(named(name), "belongs to the archive");
    }
    refused(check(&options(&database).column("a", "/a").column("A", "/b")), "given twice");
    let faulty = refused(check(&options(&database).column("a", "/p:a")), "the column `a` has a bad XPath at column 2");
    assert_eq!(faulty.code, Code::BadFilter);
    let wide = (0..101).fold(options(&database), |options, number| options.column(format!("n{number}"), "/a"));
    refused(check(&wide), "at most 100 columns");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_password_is_shown_whatever_it_holds(before in "[0-9a/?#@:&=% é]{0,4}", after in "[0-9a/?#@:&=% é]{0,4}") {
        let password = format!("{before}{PASSWORD}{after}");
        for url in [format!("postgres://me:{password}@127.0.0.1/db"), format!("postgres://127.0.0.1/db?password={password}")] {
            let options = ArchiveOptions::new(url);
            let shown = check(&options).map_or_else(|refusal| refusal.message, |()| options.without_secrets().url);
            prop_assert!(!shown.contains(PASSWORD), "{shown}");
        }
    }
}
