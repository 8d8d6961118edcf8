//! No input panics a KMC: as the URL of a database, which is not reached, as a backup, or as a top admin's order.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use tidings_kmc::{Database, Kmc, Site};
use tidings_trust::{Identity, Petition, Statement};
use tokio::runtime::{Builder, Runtime};

static RUNNING: LazyLock<(Runtime, TempDir, Kmc, Identity)> = LazyLock::new(|| {
    let (runtime, folder) = (Builder::new_current_thread().enable_all().build().unwrap(), TempDir::new().unwrap());
    let (site, admin) = (Site::in_folder(folder.path()), folder.path().join("admin"));
    runtime.block_on(site.init(&admin, &[])).unwrap();
    let kmc = runtime.block_on(site.open()).unwrap();
    (runtime, folder, kmc, Identity::load(admin).unwrap())
});

fuzz_target!(|input: &str| {
    let (runtime, folder, kmc, admin) = &*RUNNING;
    let _ = input.parse::<Database>();

    let (backup, mut empty) = (folder.path().join("backup"), Site::in_folder(folder.path()));
    empty.database = Database::sqlite(folder.path().join("empty.db"));
    std::fs::write(&backup, input).unwrap();
    assert!(runtime.block_on(empty.restore(&backup)).is_err());

    if let Ok(order) = serde_json::from_str(input) {
        let petition = Petition::new(admin, order);
        petition.read_reply(&runtime.block_on(kmc.answer(&petition.sign(admin))).unwrap()).unwrap();
    }
});
