//! A broker's group reads any packet without a panic.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use tidings_replication::{Group, Host, Plan, Settings};
use tidings_store::DataFolder;
use tidings_wire::admin::BrokerId;

static FOLDER: LazyLock<(Arc<DataFolder>, tempfile::TempDir)> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    (Arc::new(DataFolder::open(root.path()).unwrap()), root)
});

fuzz_target!(|packet: &[u8]| {
    let Some(log) = Group::addressee(packet) else { return };
    let host = Host::new(BrokerId(1), FOLDER.0.clone(), Settings::default());
    let mut group = Group::new(host, log, Plan::default(), 1);
    group.set_reachable(Duration::ZERO, Arc::new([BrokerId(2)].into()));
    group.receive(Duration::ZERO, BrokerId(2), packet.to_vec().into());
    while group.work(Duration::ZERO) {}
    // The packet may have been a seed.
    if group.status().has_files {
        drop(group);
        FOLDER.0.remove_log(log).unwrap();
    }
});
