//! The policy stays in force, and never goes back, whatever befalls the KMC or a broker.

use std::fs;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tidings_client::admin::Mode;
use tidings_client::keys::Grant;
use tidings_client::{Client, Code, Error, Identity, Item, Publication, Selection, Start, Subscription};
use tidings_wire::Record;

use crate::databases::Database;
use crate::harness::{assert_mentions, refusal, replay, soon};
use crate::insider::{HeldKeys, Wire};
use crate::rig::{Cloud, Kmc, Member, Network, assert_holds, expect, replicas, require, store_numbers, until};

async fn connect(identity: &Identity, member: &Member) -> Result<Client, Error> {
    soon(Client::builder().identity(identity.clone()).give_up_after(Duration::ZERO).connect(&member.url)).await
}

async fn read(identity: &Identity, member: &Member, topic: &str) -> Result<Subscription, Error> {
    soon(connect(identity, member).await?.subscribe(Selection::new(topic).starting(Start::Oldest))).await
}

async fn assert_denied_everywhere(cloud: &Cloud, identity: &Identity, topic: &str) {
    for member in cloud.running() {
        refusal(read(identity, member, topic).await, Code::Denied);
    }
}

/// Repeats a grant for as long as the KMC is said to be away, or behind.
async fn insist(member: &Member, grant: Grant) {
    let keys = member.client().await.keys();
    until("the KMC takes changes", async || soon(keys.grant(grant.clone())).await.map_err(|it| it.to_string())).await;
}

#[tokio::test]
async fn with_the_kmc_down_traffic_goes_on_and_brokers_restart() {
    let mut cloud = Cloud::secure("").await;
    cloud.create("pay", replicas(3).mode(Mode::Sealed).key_depth(2)).await;
    let ann = cloud.enrol("ann", &["pay/** --publish"]).await;
    let (rita, gone) =
        (cloud.enrol("rita", &["pay/** --subscribe"]).await, cloud.enrol("gone", &["pay/** --subscribe"]).await);
    let (early, mut listening) =
        (connect(&ann, &cloud[0]).await.unwrap(), read(&rita, &cloud[1], "pay/**").await.unwrap());
    store_numbers(&early, "pay/old", 1..=5).await;
    cloud[0].run("revoke gone pay/**").await.ok();

    cloud.kmc_mut().kill(0).await;

    store_numbers(&early, "pay/old", 6..=10).await;
    // Neither this publisher nor the key of its path has been seen before.
    store_numbers(&cloud[2].client().await, "pay/new", 11..=15).await;
    expect(&mut listening, 1..=15).await;
    cloud[1].run("grant gone pay/** --subscribe").await.exits(1).says("cannot be reached");

    cloud.kill_all(&[0, 1, 2]).await;
    cloud.start_all(&[0, 1, 2]).await;
    cloud.settle().await;

    store_numbers(&connect(&ann, &cloud[2]).await.unwrap(), "pay/newer", 16..=20).await;
    for member in cloud.iter() {
        expect(&mut read(&rita, member, "pay/**").await.unwrap(), 1..=20).await;
    }
    assert_denied_everywhere(&cloud, &gone, "pay/**").await;

    cloud.kmc_mut().start_again(0).await;
    insist(&cloud[1], Grant::new("gone", "pay/**").subscribe()).await;
    expect(&mut read(&gone, &cloud[0], "pay/**").await.unwrap(), 1..=20).await;
}

#[tokio::test]
async fn a_kmc_from_an_old_backup_undoes_no_revocation_and_loses_no_key() {
    let mut cloud = Cloud::secure("").await;
    cloud.create("pay", replicas(3).mode(Mode::Sealed)).await;
    let (gone, admin) = (cloud.enrol("gone", &["pay/** --subscribe"]).await, cloud[0].client().await);
    store_numbers(&admin, "pay", 1..=5).await;
    let mut old_keys = HeldKeys::of(&gone, &cloud[0].url, "pay").await;
    cloud.kmc().run("kmc backup old.backup").await.ok();
    cloud[0].run("revoke gone pay/**").await.ok();
    let late = cloud.enrol("late", &[]).await;
    store_numbers(&admin, "pay", 6..=10).await;

    cloud.kmc_mut().kill(0).await;
    for file in cloud.kmc().list("tidings-data").iter().filter(|name| name.starts_with("kmc.db")) {
        fs::remove_file(cloud.kmc().path(&format!("tidings-data/{file}"))).unwrap();
    }
    cloud.kmc().run("kmc restore old.backup").await.ok();
    // While no broker can remind it, the KMC believes in the old grant, and must not build on that.
    (0..3).for_each(|number| cloud[number].freeze());
    cloud.kmc_mut().start_again(0).await;
    assert_mentions(&cloud.kmc().run("grants gone").await.ok().text(), "pay/**");
    cloud.kmc().run("grant gone other/** --subscribe").await.exits(1).says("restored from a backup");
    (0..3).for_each(|number| cloud[number].thaw());
    cloud.settle().await;

    assert_denied_everywhere(&cloud, &gone, "pay").await;
    insist(&cloud[1], Grant::new("late", "pay/**").subscribe()).await;
    assert_denied_everywhere(&cloud, &gone, "pay").await;
    assert!(cloud.kmc().run("grants gone --json").await.ok().json().is_empty());
    store_numbers(&cloud[2].client().await, "pay", 11..=15).await;
    expect(&mut read(&late, &cloud[2], "pay").await.unwrap(), 1..=15).await;
    assert!(HeldKeys::of(&gone, &cloud[0].url, "pay").await.is_empty());
    let log = Wire::open(&late, &cloud[0].url).await.log("pay").await;
    let opened = (1..).zip(&log).filter(|(_, record)| old_keys.decrypt(&Record::read(record).unwrap()).is_some());
    assert_eq!(opened.map(|(position, _)| position).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
}

/// The topic is open, so that only the brokers stand between the revoked and its messages.
#[tokio::test]
async fn a_broker_from_an_old_backup_undoes_no_revocation() {
    let mut cloud = Cloud::secure("").await;
    cloud.create("news", replicas(3)).await;
    let (gone, admin) = (cloud.enrol("gone", &["news/** --subscribe"]).await, cloud[0].client().await);
    store_numbers(&admin, "news", 1..=5).await;
    expect(&mut read(&gone, &cloud[2], "news").await.unwrap(), 1..=5).await;
    cloud[2].run("store backup old --data data").await.ok();
    cloud[0].run("revoke gone news/**").await.ok();
    store_numbers(&admin, "news", 6..=10).await;

    cloud.kmc_mut().kill(0).await;
    cloud[2].kill().await;
    fs::rename(cloud[2].path("data"), cloud[2].path("lost")).unwrap();
    cloud[2].run("store restore old --data data").await.ok();
    fs::copy(cloud[2].path("lost/broker.identity"), cloud[2].path("data/broker.identity")).unwrap();
    cloud[2].start().await;

    // It may come before the broker has caught up.
    let ending = async {
        let mut subscription = soon(Client::builder().identity(gone.clone()).fixed_urls().connect(&cloud[2].url))
            .await?
            .subscribe(Selection::new("news").starting(Start::Oldest))
            .await?;
        loop {
            match subscription.next().await.unwrap()? {
                Item::Message(message) if message.position() <= 5 => {}
                other => return Ok(other),
            }
        }
    };
    refusal(soon(ending).await, Code::Denied);
    cloud.settle().await;
    assert_denied_everywhere(&cloud, &gone, "news").await;
    assert_holds(&cloud.agreed_log("news").await, 1..=10);
}

#[test]
fn a_broker_that_is_cut_off_serves_until_its_lease_ends_and_again_afterwards() {
    Network::run(4, async |network| {
        let cloud = Cloud::empty("--set security.lease=6s", Some(network)).await;
        let cloud = cloud.under(Kmc::on(network, 3).await).grown_to(3).await;
        // A topic that the broker has to itself could be served without any other.
        let made = soon(cloud[2].client().await.admin().create_topic("news", replicas(1))).await.unwrap();
        let lone = cloud.number_of(&cloud.whole(&made.name).await.leader.unwrap());
        let (rita, gone) =
            (cloud.enrol("rita", &["news/** --subscribe"]).await, cloud.enrol("gone", &["news/** --subscribe"]).await);
        let stay = async |identity: &Identity| {
            let client = Client::builder().identity(identity.clone()).fixed_urls().connect(&cloud[lone].url);
            soon(soon(client).await.unwrap().subscribe("news")).await.unwrap()
        };
        let (mut faithful, mut revoked, publisher) = (stay(&rita).await, stay(&gone).await, cloud[lone].client().await);

        network.isolate(lone);

        store_numbers(&publisher, "news", 1..=5).await;
        expect(&mut revoked, 1..=5).await;
        let majority = cloud[cloud.others(lone)[0]].client().await;
        soon(majority.keys().revoke("gone", "news/**")).await.unwrap();
        until("the lease ends", async || {
            let outcome = read(&rita, &cloud[lone], "news").await.map(drop).map_err(|error| error.to_string());
            require(outcome, |it| it.as_ref().is_err_and(|words| words.contains("security.lease")))
        })
        .await
        .unwrap_err();
        let late = async { publisher.publish(Publication::xml("news", "<late/>")).await?.await };
        assert!(soon(late).await.is_err(), "a broker without a lease has taken a message");

        network.mend();

        until("it serves again", async || read(&rita, &cloud[lone], "news").await.map_err(|it| it.to_string())).await;
        store_numbers(&cloud[lone].client().await, "news", 6..=10).await;
        expect(&mut faithful, 1..=10).await;
        refusal(soon(revoked.next()).await.unwrap(), Code::Denied);
    });
}

#[tokio::test]
async fn two_kmcs_share_one_postgresql_and_either_may_die() {
    let Some(database) = Database::postgres().await else { return };
    let mut cloud = Cloud::empty("", None).await.under(Kmc::sharing(&database.url, 2).await).grown_to(3).await;
    cloud.create("pay", replicas(3).mode(Mode::Sealed).key_depth(2)).await;
    let (rita, admin) = (cloud.enrol("rita", &[]).await, cloud.kmc().identity("admin"));
    let mut doors = Vec::new();
    for url in cloud.kmc().urls() {
        doors.push(soon(Client::builder().identity(admin.clone()).connect(&url)).await.unwrap().keys());
    }

    let patterns: Vec<_> = (0..10).map(|number| format!("pay/{number}/**")).collect();
    let grants =
        patterns.iter().zip(doors.iter().cycle()).map(|(it, door)| door.grant(Grant::new("rita", it).subscribe()));
    soon(join_all(grants)).await.into_iter().for_each(|outcome| drop(outcome.unwrap()));
    let epochs = soon(join_all(doors.iter().map(|door| door.rotate("pay")))).await;

    let mut epochs: Vec<_> = epochs.into_iter().map(|outcome| outcome.unwrap().value).collect();
    epochs.sort_unstable();
    assert_eq!(epochs, [2, 3]);
    for door in &doors {
        let grants = soon(door.grants(Some("rita"))).await.unwrap();
        assert!(grants.iter().map(|grant| &grant.pattern).eq(&patterns), "{grants:?}");
    }
    drop(doors);

    for (number, pattern) in patterns.iter().enumerate().take(2) {
        cloud.kmc_mut().kill(number).await;
        insist(&cloud[0], Grant::new("rita", format!("other/{number}")).subscribe()).await;
        cloud[0].run(&format!("revoke rita {pattern}")).await.ok();
        assert_denied_everywhere(&cloud, &rita, pattern).await;
        let position = number as u64 + 1;
        store_numbers(&cloud[1].client().await, "pay/9", position..=position).await;
        assert_holds(
            &replay(&connect(&rita, &cloud[2]).await.unwrap(), Selection::replay("pay/**")).await,
            1..=position,
        );
        cloud.kmc_mut().start_again(number).await;
    }

    let audit = cloud.kmc().run("audit --json").await.ok().json();
    assert!(audit.iter().zip(1..).all(|(record, id)| record["id"] == id), "{audit:?}");
    let count = |action: &str| audit.iter().filter(|it| it["action"] == action && it["subject"] == "rita").count();
    assert_eq!(count("revoke"), 2);
    assert!(count("grant") >= 12);
}
