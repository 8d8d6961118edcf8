//! Backups, and a KMC that is restored from an old one.

use std::fs;

use tidings_trust::{Kind, Order, Outcome, Petition};
use tidings_wire::Code;

use crate::databases::{Database, on_both};
use crate::support::*;

on_both!(a_backup_of_a_running_kmc_goes_from_either_database_to_the_other);

async fn a_backup_of_a_running_kmc_goes_from_either_database_to_the_other(database: Database) {
    let (first, last) = (Database::sqlite(), Database::sqlite());
    let mut center = Center::new(&first).await;
    center.order(seal("pay")).await;
    let (signed, audit) = (center.kmc.policy(), center.audit(&center.admin).await);
    for (name, next) in [("one", &database), ("two", &last)] {
        let file = center.file(name);
        assert_eq!(center.site.backup(&file).await.unwrap(), 2);
        failed(center.site.backup(&file).await, "exists");
        failed(center.site.restore(&file).await, "holds a KMC already");
        center.site = center.site_in(next);
        assert_eq!(center.site.restore(&file).await.unwrap(), 2);
        center.kmc = center.site.open().await.unwrap();
        assert_eq!(center.kmc.policy(), signed);
        assert!(center.audit(&center.admin).await.starts_with(&audit));
    }
    refused(ask(&center.kmc, &center.admin, seal("news")).await.outcome, Code::Unavailable, "--as-latest");
    center.site.confirm().await.unwrap();
    center.order(Order::Rotate { topic: "pay".into() }).await;
}

#[tokio::test]
async fn a_kmc_restored_from_an_old_backup_rolls_nothing_back() {
    let (lost, fresh) = (Database::sqlite(), Database::sqlite());
    let mut center = Center::new(&lost).await;
    center.enrol("alice", Kind::User).await;
    center.site.backup(&center.file("backup")).await.unwrap();
    let (broker, granting) =
        (center.enrol("paris", Kind::Broker).await, Petition::new(&center.admin, grant("paris", "**")));
    send(&center.kmc, &center.admin, &granting).await.outcome.unwrap();
    center.order(Order::Revoke { holder: "paris".into(), pattern: "**".into() }).await;
    center.order(Order::RevokeIdentity { name: "alice".into() }).await;
    let latest = center.kmc.policy();

    center.site_in(&fresh).restore(&center.file("backup")).await.unwrap();
    center.kmc = center.site_in(&fresh).open().await.unwrap();
    refused(ask(&center.kmc, &center.admin, seal("pay")).await.outcome, Code::Unavailable, "restored from a backup");
    let mut line =
        crate::listener::Line::open(&center.kmc.listen("tcp://127.0.0.1:0").await.unwrap(), &broker).await.unwrap();
    assert_eq!(line.order(follow(6, 5000)).await.version, 2);
    assert_eq!(line.order(Order::Remind { policy: latest.clone() }).await.outcome, Ok(Outcome::Done));
    assert_eq!(center.kmc.policy(), latest);

    refused(send(&center.kmc, &center.admin, &granting).await.outcome, Code::Conflict, "may be a repeat");
    assert_eq!(ask(&center.kmc, &center.admin, seal("pay")).await.version, 7);
}

#[tokio::test]
async fn only_a_broker_that_has_the_restored_version_confirms_it() {
    let (lost, fresh) = (Database::sqlite(), Database::sqlite());
    let center = Center::new(&lost).await;
    let broker = center.enrol("paris", Kind::Broker).await;
    center.site.backup(&center.file("backup")).await.unwrap();
    center.site_in(&fresh).restore(&center.file("backup")).await.unwrap();
    let kmc = center.site_in(&fresh).open().await.unwrap();
    kmc.enrol_broker("paris", broker.public_half()).await.unwrap();
    for (asker, have, confirms) in
        [(&broker, 0, false), (&broker, 3, false), (&center.admin, 2, false), (&broker, 2, true)]
    {
        ask(&kmc, asker, follow(have, 0)).await;
        assert_eq!(ask(&kmc, &center.admin, seal("pay")).await.is_change, confirms);
    }
}

#[tokio::test]
async fn a_backup_that_is_cut_short_or_altered_restores_nothing() {
    let (database, fresh, elsewhere) = (Database::sqlite(), Database::sqlite(), Database::sqlite());
    let center = Center::new(&database).await;
    center.site.backup(&center.file("backup")).await.unwrap();
    let (sound, site, file) = (fs::read(center.file("backup")).unwrap(), center.site_in(&fresh), center.file("bad"));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let (mut bad, at) = (sound.clone(), random.usize(..sound.len() - 1));
        if round % 3 == 0 {
            bad.truncate(at)
        } else {
            bad[at] ^= 1 << random.u8(..8)
        }
        fs::write(&file, bad).unwrap();
        assert!(site.restore(&file).await.is_err(), "round {round}, at {at}");
    }
    failed(site.restore(&center.file("admin")).await, "not what `tidings kmc backup` writes");
    failed(Center::new(&elsewhere).await.site_in(&fresh).restore(&center.file("backup")).await, "master key");
    site.restore(&center.file("backup")).await.unwrap();
}
