//! The commands that manage identities, grants and keys.

mod applying;
mod enrolling;
mod granting;
mod identities;
mod topics;

use serde_json::Value as Json;

use crate::harness::{Broker, Shell};
use crate::secure::Secure;

/// One field of each line that the admin is shown.
async fn column(broker: &Secure, listing: &str, field: &str) -> Json {
    broker.run(&format!("{listing} --json")).await.ok().column(field)
}

/// Fields of the one line that the admin is shown, each named by a JSON pointer without its first slash.
async fn fields(broker: &Secure, listing: &str, names: &str) -> Json {
    let lines = broker.run(&format!("{listing} --json")).await.ok().json();
    let [line] = &lines[..] else { panic!("expected one line: {lines:?}") };
    names.split(' ').map(|name| line.pointer(&format!("/{name}")).cloned().unwrap_or_default()).collect()
}

#[tokio::test]
async fn a_wrong_call_exits_with_2_before_it_connects() {
    let shell = Shell::new();
    shell.write("notes.txt", "hello");
    for (line, cause) in [
        ("grant ann 'a/**'", "--subscribe"),
        ("grant ann --publish", "PATTERN"),
        ("grant ann 'a/**' --session s --publish", "cannot be used with"),
        ("grant ann 'a*' --publish", "misplaced"),
        ("grant ann a --publish --max-priority 10", "0..=9"),
        ("grant ann a --publish --until soon", "30d"),
        ("revoke ann", "PATTERN"),
        ("access ask a --admin", "--admin"),
        ("identity new 'a/b' --out file", "will not do as a name"),
        ("identity new ann --out file", "--identity"),
        ("identity set ann", "--max-rate"),
        ("identity enrol ann AAAA", "public half"),
        ("identity accept notes.txt --out file", "notes.txt"),
        ("identity make ann --anchor notes.txt --out file", "identity anchor"),
        ("team add ops", "NAME"),
        ("key forget a", "--before"),
        ("topic create a --ns p=urn:p", "--route-on"),
        ("whoami --identity absent", "absent"),
        ("sub a --identity notes.txt", "not an identity"),
    ] {
        assert_eq!(shell.run(line).await.exits(2).says(cause).text(), "", "{line}");
    }
    assert_eq!(shell.list(""), ["notes.txt"]);
}

#[tokio::test]
async fn without_a_kmc_what_needs_one_is_refused() {
    let broker = Broker::start().await;
    broker.run("topic create plain --mode open").await.ok();
    broker.write("sealed", "[topics.a]\n[topics.b]\nmode = 'sealed'");
    broker.write("granted", "[topics.a]\n[[grants]]\nholder = 'ann'\npattern = 'a/**'\npublish = true");

    for line in [
        "topic create a --mode sealed",
        "topic create a --session day",
        "topic set plain --vouch",
        "apply sealed",
        "apply granted",
        "grant ann 'a/**' --publish",
        "whoami",
    ] {
        broker.run(line).await.exits(1).says("KMC").says("--identity");
    }

    let listed = broker.run("topic list --json").await.ok();
    assert_eq!([listed.column("name"), listed.column("mode")], [["plain"], ["open"]].map(Json::from));
}
