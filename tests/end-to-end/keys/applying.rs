//! `apply` with charters, teams and grants.

use serde_json::json;

use super::{column, fields};
use crate::harness::Shell;
use crate::secure::Secure;

const FILE: &str = "
[topics.pay]
mode = 'sealed'
key_depth = 2
route_on = '/p:Pay/p:Ccy'
ns = { p = 'urn:pay' }
session = 'day'

[teams.desk]
members = ['ann']

[[grants]]
holder = 'desk'
session = 'day'
subscribe = true

[[grants]]
holder = 'bob'
pattern = 'pay/bob/**'
publish = true
subscribe = true
until = 2999-01-01T00:00:00Z

[[grants]]
holder = 'bob'
pattern = 'past/**'
publish = true
until = '2001-01-01T00:00:00Z'

[durables.large]
pattern = 'pay/**'
xpath = '/Pay[Sum > 100]'
";

async fn cloud() -> Secure {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;
    broker.enrol("bob", &[]).await;
    broker
}

#[tokio::test]
async fn charters_teams_and_grants_are_made_once_and_changed_to_match() {
    let broker = cloud().await;
    let made = [
        "create topic pay",
        "create team desk",
        "create grant desk on session day",
        "create grant bob on pay/bob/**",
        "create durable large",
    ];
    assert_eq!(broker.pipe(FILE, "apply - --dry-run").await.ok().lines(), made);
    assert_eq!(broker.pipe(FILE, "apply -").await.ok().lines(), made);
    broker.pipe(FILE, "apply - --prune").await.ok().says("nothing to change");

    let edited = FILE
        .replace("key_depth = 2", "rotate_every = '7d'\nvouch = true")
        .replace("['ann']", "['bob']")
        .replace("subscribe = true\nuntil = 2999-01-01T00:00:00Z", "max_priority = 3");
    let changed = [
        "change topic pay: rotate-every never -> 7d",
        "change topic pay: vouch false -> true",
        "change team desk: members ann -> bob",
        "change grant bob on pay/bob/**: rights publish, subscribe -> publish",
        "change grant bob on pay/bob/**: max-priority none -> 3",
        "change grant bob on pay/bob/**: until 2999-01-01T00:00:00Z -> none",
    ];
    assert_eq!(broker.pipe(&edited, "apply -").await.ok().lines(), changed);
    broker.pipe(&edited, "apply -").await.ok().says("nothing to change");

    for (old, new) in [("'sealed'", "'signed'"), ("depth = 2", "depth = 3"), ("urn:pay", "urn:other")] {
        broker.pipe(FILE.replace(old, new), "apply -").await.exits(1).says("cannot change");
    }
    assert_eq!(column(&broker, "team list", "members").await, json!([["bob"]]));
}

#[tokio::test]
async fn prune_ends_exactly_the_other_grants_and_spares_the_admin_and_others_durables() {
    let broker = cloud().await;
    broker.pipe(FILE, "apply -").await.ok();
    for line in ["grant bob 'pay/**' --subscribe", "team add night bob"] {
        broker.run(line).await.ok();
    }
    broker.run_as("ann", "durable create hers 'pay/**'").await.ok();
    let without_access = "[topics.pay]\n[durables.large]\npattern = 'pay/**'\nxpath = '/Pay[Sum > 100]'";
    broker.pipe(without_access, "apply - --prune").await.ok().says("nothing to change");

    let pruned = broker.pipe(FILE, "apply - --prune").await.ok().lines();

    assert_eq!(pruned, ["delete grant bob on pay/**", "delete team night"]);
    assert_eq!(fields(&broker, "grants bob", "pattern").await, json!(["pay/bob/**"]));
    assert_eq!(fields(&broker, "grants admin", "admin").await, json!([true]));
    assert_eq!(broker.run_as("ann", "durable list --json").await.ok().column("name"), json!(["hers"]));
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line() {
    let shell = Shell::new();
    let grant = "[[grants]]\nholder = 'ann'\npattern = 'a/**'\npublish = true\n";
    for (mistake, line, cause) in [
        ("[topics.t]\nmode = 'secret'".to_owned(), 2, "sealed"),
        ("[topics.t]\nroute_on = ['/a', '/p:b']".to_owned(), 2, "`p`"),
        ("[topics.t]\nsession = 'a b'".to_owned(), 2, "will not do as a name"),
        ("[topics.t]\nns.p = 'urn:p'".to_owned(), 1, "route_on"),
        ("[teams.t]\nmembers = [\n'ann',\n'$bob']".to_owned(), 4, "will not do as a name"),
        (grant.replace("true", "false"), 2, "no right"),
        (grant.replace("a/**", "a*"), 3, "misplaced"),
        (format!("{grant}session = 's'"), 2, "either"),
        (format!("{grant}max_priority = 10"), 5, "0 to 9"),
        (format!("{grant}until = '30d'"), 5, "RFC 3339"),
        (format!("{grant}until = 2999-01-01"), 5, "RFC 3339"),
        (grant.repeat(2), 6, "same holder and pattern"),
    ] {
        shell.pipe(mistake, "apply -").await.exits(2).says(&format!("line {line}: ")).says(cause);
    }
}
