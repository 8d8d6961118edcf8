//! Signatures, nonces, several processes, the timer and the audit log.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_trust::{Grant, Kind, Order, Outcome, Petition, Statement, random};
use tidings_wire::{Code, Octets, Timestamp};

use crate::databases::{Database, on_both};
use crate::support::*;

on_both!(
    no_petition_takes_effect_twice_in_any_process,
    processes_that_share_a_database_take_turns_and_hear_of_each_other,
    the_audit_log_has_changes_releases_and_a_bounded_number_of_refusals,
);

async fn no_petition_takes_effect_twice_in_any_process(database: Database) {
    let center = Center::new(&database).await;
    let (other, alice) = (center.site.open().await.unwrap(), center.enrol("alice", Kind::User).await);
    let granting = Petition::new(&center.admin, grant("alice", "news/**"));
    let (first, second) =
        tokio::join!(send(&center.kmc, &center.admin, &granting), send(&other, &center.admin, &granting));
    assert!(first.is_change && first == second);

    center.order(Order::Revoke { holder: "alice".into(), pattern: "**".into() }).await;
    assert_eq!(send(&other, &center.admin, &granting).await, first);
    assert_eq!(policy(&other).grants_of("alice"), []);

    let early = Petition::new(&alice, grant("alice", "news/uk"));
    refused(send(&center.kmc, &alice, &early).await.outcome, Code::Denied, "an admin");
    center.order(Order::Grant { grant: Grant::new("alice", "news").admin() }).await;
    refused(send(&other, &alice, &early).await.outcome, Code::Conflict, "answered before");
}

async fn processes_that_share_a_database_take_turns_and_hear_of_each_other(database: Database) {
    let center = Center::new(&database).await;
    let (other, broker) = (center.site.open().await.unwrap(), center.enrol("paris", Kind::Broker).await);
    let orders = (0..20).map(|n| ask([&center.kmc, &other][n % 2], &center.admin, grant("paris", &format!("t{n}"))));
    let mut versions: Vec<_> = join_all(orders).await.iter().map(|reply| reply.version).collect();
    versions.sort_unstable();
    assert_eq!(versions, (3..23).collect::<Vec<_>>());
    assert_eq!(ask(&other, &broker, follow(22, 1)).await.outcome, Ok(Outcome::Policy(None)));

    let (followed, _) = tokio::join!(ask(&other, &broker, follow(22, 5000)), center.order(grant("paris", "last")));
    assert_eq!(followed.outcome, Ok(Outcome::Policy(Some(center.kmc.policy()))));
    assert_eq!(policy(&other).grants_of("paris").len(), 21);
}

async fn the_audit_log_has_changes_releases_and_a_bounded_number_of_refusals(database: Database) {
    let center = Center::new(&database).await;
    let (alice, boss) = (center.enrol("alice", Kind::User).await, center.enrol("boss", Kind::User).await);
    for order in [seal("pay"), seal("news"), Order::Grant { grant: Grant::new("boss", "pay").admin() }] {
        center.order(order).await;
    }
    ask(&center.kmc, &boss, grant("alice", "pay/**")).await.outcome.unwrap();
    ask(&center.kmc, &alice, Order::Rotate { topic: "pay".into() }).await.outcome.unwrap_err();
    for _ in 0..270 {
        ask(&center.kmc, &center.stranger(), Order::ListTeams { after: None }).await.outcome.unwrap_err();
    }

    let all = center.audit(&center.admin).await;
    assert!(all.is_sorted_by(|one, next| one.id < next.id));
    assert_eq!(all.iter().filter(|record| record.actor == "(stranger)").count(), 256);
    let line =
        |it: &tidings_trust::AuditRecord| format!("{} {}{}", it.actor, it.action, if it.refused { "!" } else { "" });
    let of_pay: Vec<_> = center.audit(&boss).await.iter().map(line).collect();
    assert_eq!(
        of_pay,
        ["admin charter", "admin key-release", "admin grant", "boss grant", "boss key-release", "alice rotate!"]
    );

    database.query("UPDATE kmc_audit SET record = (SELECT record FROM kmc_audit WHERE id = 1) WHERE id = 3").await;
    assert_eq!(center.audit(&center.admin).await[2].action, "damaged");
}

#[tokio::test]
async fn a_petition_that_is_forged_misdirected_or_untimely_is_refused() {
    let database = Database::sqlite();
    let center = Center::new(&database).await;
    let (sound, minutes) = (Petition::new(&center.admin, seal("pay")), Duration::from_secs(360));
    let mut forged = sound.sign(&center.stranger());
    forged.signer = center.admin.key();
    refused(center.kmc.answer(&forged).await, Code::Forged, "not signed");
    for (petition, words) in [
        (Petition { kmc: center.admin.key(), ..sound.clone() }, "another KMC"),
        (Petition { time: sound.time.before(minutes), ..sound.clone() }, "set the clock"),
        (Petition { time: sound.time.after(minutes), ..sound.clone() }, "set the clock"),
    ] {
        refused(send(&center.kmc, &center.admin, &petition).await.outcome, Code::Denied, words);
    }
    assert_eq!(policy(&center.kmc).version, 1);
    assert_eq!(center.audit(&center.admin).await.iter().filter(|record| record.refused).count(), 4);
}

#[tokio::test]
async fn nonces_are_bounded_without_letting_a_repeat_through_or_holding_up_a_revocation() {
    let database = Database::sqlite();
    let center = Center::new(&database).await;
    let granting = Petition::new(&center.admin, grant("admin", "news/**"));
    send(&center.kmc, &center.admin, &granting).await.outcome.unwrap();
    let many = "WITH RECURSIVE n(n) AS (SELECT 1 UNION SELECT n + 1 FROM n WHERE n < 1100)
                INSERT INTO kmc_nonces SELECT asker, randomblob(16), made + n, x'' FROM kmc_nonces, n";
    database.query(many).await;

    center.order(Order::Revoke { holder: "admin".into(), pattern: "news/**".into() }).await;
    assert_eq!(database.query("SELECT count(*) FROM kmc_nonces").await, ["1024"]);
    refused(send(&center.kmc, &center.admin, &granting).await.outcome, Code::Conflict, "may be a repeat");
}

#[tokio::test]
async fn a_user_cannot_lengthen_the_audit_log_at_will() {
    let database = Database::sqlite();
    let center = Center::new(&database).await;
    let alice = center.enrol("alice", Kind::User).await;
    let new_token =
        || ask(&center.kmc, &alice, Order::NewToken { identity: None, digest: Octets(random()), until: None });
    new_token().await.outcome.unwrap();
    for id in 1..=50 {
        let made = new_token().await.outcome;
        ask(&center.kmc, &alice, Order::RevokeToken { id }).await.outcome.unwrap();
        assert!(made.is_ok());
    }
    refused(new_token().await.outcome, Code::Limit, "100 in 10m");
    ask(&center.kmc, &alice, Order::RevokeToken { id: 51 }).await.outcome.unwrap();
}

#[tokio::test]
async fn a_grant_that_lapses_rotates_the_key_without_any_order() {
    let database = Database::sqlite();
    let center = Center::new(&database).await;
    let broker = center.enrol("paris", Kind::Broker).await;
    center.order(seal("pay")).await;
    let until = Timestamp::now().after(Duration::from_secs(2));
    center.order(Order::Grant { grant: Grant::new("paris", "pay/**").subscribe().until(until) }).await;

    assert_eq!(ask(&center.kmc, &broker, follow(4, 5000)).await.version, 5);
    assert!(Timestamp::now() >= until);
    assert_eq!((policy(&center.kmc).charters["pay"].epoch, policy(&center.kmc).grants.len()), (2, 1));
}

#[tokio::test]
async fn a_long_poll_ends_at_once_for_a_broker_that_is_ahead_and_when_the_kmc_stops() {
    let database = Database::sqlite();
    let center = Center::new(&database).await;
    let (broker, began) = (center.enrol("paris", Kind::Broker).await, Instant::now());
    let ahead = ask(&center.kmc, &broker, follow(9, u64::MAX)).await;
    assert_eq!((ahead.version, ahead.outcome), (2, Ok(Outcome::Policy(None))));
    let waiting = Petition::new(&broker, follow(2, u64::MAX)).sign(&broker);
    refused(tokio::join!(center.kmc.answer(&waiting), center.kmc.stop()).0, Code::Unavailable, "stopping");
    assert!(began.elapsed() < Duration::from_secs(5));
}
