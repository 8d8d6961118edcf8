//! What is at rest: under the master key, authenticated and versioned.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use tidings_kmc::{Error, Site};
use tidings_trust::{Identity, Kind, Order, Petition, Statement};
use tidings_wire::Code;

use crate::databases::{Database, PASSWORD, on_both};
use crate::support::*;

on_both!(only_the_master_key_opens_or_changes_the_state, the_kmc_outlives_an_outage_of_its_database);

async fn only_the_master_key_opens_or_changes_the_state(database: Database) {
    failed(Site::new(database.url.parse().unwrap(), "none").open().await, "holds no KMC");
    let center = Center::new(&database).await;
    center.order(grant("admin", "news/**")).await;
    database.query("CREATE TABLE earlier AS SELECT version, state FROM kmc_head, kmc_state").await;
    center.order(Order::Revoke { holder: "admin".into(), pattern: "news/**".into() }).await;
    failed(center.site.init(&center.file("second"), &[]).await, "holds a KMC already");
    assert!(!center.file("second").exists());

    let elsewhere = Database::sqlite();
    let (another, mut site) = (Center::new(&elsewhere).await, center.site.clone());
    site.master_key = another.site.master_key.clone();
    failed(site.open().await, "the master key is not this KMC's");
    site.master_key = center.file("admin");
    failed(site.open().await, "not a master key");
    site.master_key = center.file("missing");
    failed(site.open().await, "cannot read the master key");

    let go_back = "UPDATE kmc_state SET state = (SELECT state FROM earlier)";
    database.query(&format!("BEGIN; {go_back}; UPDATE kmc_head SET version = 2; COMMIT")).await;
    center.order(Order::ListTeams { after: None }).await;
    center.kmc.stop().await;
    let reopened = center.site.open().await.unwrap();
    assert_eq!(reopened.policy(), center.kmc.policy());
    reopened.stop().await;

    database.query(go_back).await;
    failed(center.site.open().await, "changed without the master key");
    failed(center.site.backup(&center.file("backup")).await, "changed without the master key");
    database.query("UPDATE kmc_head SET format = 2").await;
    failed(center.site.open().await, "format 2");
}

async fn the_kmc_outlives_an_outage_of_its_database(mut database: Database) {
    let center = Center::new(&database).await;
    let petition = Petition::new(&center.admin, seal("pay"));
    database.go_away().await;
    refused(center.kmc.answer(&petition.sign(&center.admin)).await, Code::Unavailable, "cannot use its database");
    database.come_back().await;
    assert_eq!(send(&center.kmc, &center.admin, &petition).await.version, 2);
}

#[tokio::test]
async fn an_embedded_kmc_is_made_once_in_private_files_that_hold_no_plain_secret() {
    let folder = TempDir::new().unwrap();
    let (site, file) = (Site::in_folder(folder.path()), folder.path().join("admin.identity"));
    assert!(matches!(site.open().await, Err(Error::Empty)));
    assert!(site.init_if_new(&file, &["tcp://paris:7450".into()]).await.unwrap());
    assert!(!site.init_if_new(&file, &[]).await.unwrap());
    // As a crash just after the commit leaves it.
    fs::rename(&file, folder.path().join("admin.identity.pending")).unwrap();
    assert!(site.init_if_new(&file, &[]).await.unwrap());
    let (kmc, admin) = (site.open().await.unwrap(), Identity::load(&file).unwrap());
    assert_eq!((admin.anchor(), admin.urls()), (kmc.anchor(), &["tcp://paris:7450".to_owned()][..]));

    let [paris, usurper] = ["paris"; 2].map(|name| Identity::generate(name, kmc.anchor().clone()).public_half());
    kmc.enrol_broker("paris", paris).await.unwrap();
    kmc.enrol_broker("paris", paris).await.unwrap();
    refused(kmc.enrol_broker("paris", usurper).await, Code::Conflict, "an identity already");
    assert_eq!((policy(&kmc).version, policy(&kmc).identities["paris"].kind), (2, Kind::Broker));

    // The start of a P-256 key in PKCS #8, and a word of the policy.
    let plain: [&[u8]; 2] = [&[0x30, 0x81, 0x87, 2, 1, 0, 0x30, 0x13], b"escrow"];
    for entry in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
        let bytes = fs::read(entry.path()).unwrap();
        assert!(!plain.iter().any(|plain| bytes.windows(plain.len()).any(|window| window == *plain)), "{entry:?}");
    }
    kmc.stop().await;

    fs::remove_file(folder.path().join("kmc.db")).unwrap();
    failed(site.init_if_new(&file, &[]).await, "restore that KMC's backup");
}

#[test]
fn a_database_that_would_not_last_or_a_url_that_would_leak_is_refused() {
    for url in
        ["sqlite::memory:", "sqlite:", "sqlite:a?mode=memory", "mysql://h/d", &format!("postgres://u:a/{PASSWORD}@h/d")]
    {
        failed(url.parse::<tidings_kmc::Database>().map(drop), "give sqlite:FILE");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_error_quotes_a_url(start in "(sqlite|postgres|x):(//)?[a-z:/?#@%=&é]{0,12}", end in "[a-z:/?#@%=&é]{0,12}") {
        let error = format!("{start}{PASSWORD}{end}").parse::<tidings_kmc::Database>().err();
        prop_assert!(error.is_none_or(|error| !error.to_string().contains(PASSWORD)));
    }
}
