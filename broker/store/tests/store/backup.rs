//! Backups of a folder that is being written, and restoring them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tidings_store::{DataFolder, Effect, LogId, Maintenance, Store, StoreError};

use crate::check::{contents, furnished};
use crate::support::*;
use crate::test_disk::TestDisk;

const TOPICS: [LogId; 2] = [ID, LogId { topic: 8, shard: 0 }];
const DOOMED: LogId = LogId { topic: 9, shard: 0 };

fn elsewhere() -> (TempDir, PathBuf, PathBuf) {
    let root = TempDir::new().unwrap();
    let [backup, restored] = ["backup", "restored"].map(|name| root.path().join(name));
    (root, backup, restored)
}

fn unsynced() -> Maintenance {
    Maintenance::on(Arc::new(TestDisk::default()))
}

fn open(path: &Path) -> Result<DataFolder, StoreError> {
    DataFolder::open_on(Arc::new(TestDisk::default()), path)
}

fn number(bytes: Option<Vec<u8>>) -> u64 {
    u64::from_le_bytes(bytes.unwrap().try_into().unwrap())
}

/// Writes as a broker does: transaction `n` is entry `n` of the transactions, and then of each topic.
struct Broker {
    site: Site,
    transactions: Box<dyn Store>,
    topics: [Box<dyn Store>; 2],
    committed: u64,
}

impl Broker {
    fn new() -> Self {
        let site = Site::new();
        site.folder.write_document("catalog", b"topics").unwrap();
        let open = |id| site.folder.open_disk_log(id, 700).unwrap();
        store_singly(&mut *open(DOOMED), 5, 150);
        Self { transactions: open(LogId::TRANSACTIONS), topics: TOPICS.map(open), committed: 0, site }
    }

    fn commit(&mut self, count: u64, trim_transactions: bool) {
        for log in [&mut self.transactions].into_iter().chain(&mut self.topics) {
            store_singly(&mut **log, count as usize, 150);
        }
        self.committed += count;
        self.site.folder.write_document("carried", format!(r#"{{"next":{}}}"#, self.committed + 1).as_bytes()).unwrap();
        for log in &mut self.topics {
            log.save_checkpoint(&self.committed.to_le_bytes()).unwrap();
            log.trim_before(self.committed - 2).unwrap();
        }
        if trim_transactions {
            self.transactions.trim_before(self.committed + 1).unwrap();
        }
    }
}

#[test]
fn a_backup_is_consistent_whenever_the_broker_appends_trims_and_deletes() {
    for trim_transactions in [false, true] {
        for moment in 0.. {
            let (broker, disk, (_root, backup, _)) =
                (Arc::new(Mutex::new(Broker::new())), TestDisk::default(), elsewhere());
            broker.lock().commit(6, false);
            let (data, working) = (broker.lock().site.root.path().to_owned(), broker.clone());
            disk.before_look(moment, &data, move || {
                working.lock().commit(8, trim_transactions);
                working.lock().site.folder.remove_log(DOOMED).unwrap();
            });

            assert_eq!(Maintenance::on(Arc::new(disk)).backup(&data, &backup).unwrap().faults, [], "at {moment}");

            let copy = open(&backup).unwrap();
            let carried: serde_json::Value =
                serde_json::from_slice(&copy.read_document("carried").unwrap().unwrap()).unwrap();
            let carried = carried["next"].as_u64().unwrap() - 1;
            let transactions = copy.open_disk_log(LogId::TRANSACTIONS, 700).unwrap().extent();
            assert!(transactions.first_index <= carried + 1, "at {moment}, transactions to carry are gone");
            for id in TOPICS {
                let log = copy.open_disk_log(id, 700).unwrap();
                let (held, checkpoint) = (log.extent(), number(log.checkpoint().unwrap()));
                assert!((held.first_index..=held.next_index).contains(&(checkpoint + 1)), "at {moment}");
                assert!((carried.max(6) + 1..=transactions.next_index).contains(&held.next_index), "at {moment}");
                assert_eq!(all_entries(&*log).len() as u64, held.next_index - held.first_index);
            }
            if broker.lock().committed == 6 {
                assert!(moment > 50);
                break;
            }
        }
    }
}

#[test]
fn a_check_finds_no_fault_whenever_the_broker_appends_trims_and_deletes() {
    for moment in 0.. {
        let (broker, disk) = (Arc::new(Mutex::new(Broker::new())), TestDisk::default());
        broker.lock().commit(6, false);
        let (data, working) = (broker.lock().site.root.path().to_owned(), broker.clone());
        disk.before_look(moment, &data, move || {
            working.lock().commit(8, true);
            working.lock().site.folder.remove_log(DOOMED).unwrap();
        });
        assert_eq!(Maintenance::on(Arc::new(disk)).check(&data).unwrap().faults, [], "at {moment}");
        if broker.lock().committed == 6 {
            return assert!(moment > 50);
        }
    }
}

#[test]
fn a_restored_folder_holds_all_that_was_stored_and_mends_what_could_be_repaired() {
    let ((site, entries), (_root, backup, restored)) = (furnished(), elsewhere());
    for name in ["catalog.document", "logs/7-0/state", "logs/7-0/checkpoint", "logs/9-0/reserved"] {
        flip_bit(&site.root.path().join(name), 9);
    }
    flip_bit(&site.files(".index")[0], 30);
    flip_bit(&site.files(".segment")[1], 30);
    let before = contents(site.root.path());

    assert_eq!(Maintenance::default().backup(site.root.path(), &backup).unwrap().faults, []);
    assert_eq!(Maintenance::default().restore(&backup, &restored, Effect::Repaired).unwrap().faults, []);

    assert!(contents(site.root.path()) == before);
    let copy = open(&restored).unwrap();
    let log = copy.open_disk_log(ID, 1000).unwrap();
    assert_eq!((all_entries(&*log), log.checkpoint().unwrap().unwrap()), (entries, b"cursors".to_vec()));
    assert_eq!(copy.read_document("catalog").unwrap().unwrap(), b"topics");
    assert!(copy.open_memory_log(LogId { topic: 9, shard: 0 }).unwrap().extent().next_position > 1);
}

#[test]
fn an_interrupted_copy_is_empty_or_refused_by_all() {
    let ((site, _), (root, backup, _)) = (furnished(), elsewhere());
    unsynced().backup(site.root.path(), &backup).unwrap();
    for restoring in [false, true] {
        for steps in 0.. {
            let (disk, copy) = (TestDisk::default(), root.path().join(format!("{restoring}-{steps}")));
            disk.controls().changes_left = Some(steps);
            let dying = Maintenance::on(Arc::new(disk));
            let outcome = if restoring {
                dying.restore(&backup, &copy, Effect::Repaired)
            } else {
                dying.backup(site.root.path(), &copy)
            };
            match unsynced().check(&copy) {
                Ok(report) => assert_eq!((report.entries, report.logs, report.faults), (12, 2, vec![])),
                Err(StoreError::Incomplete { .. }) => {
                    assert!(matches!(open(&copy), Err(StoreError::Incomplete { .. })))
                }
                Err(_) => assert!(!copy.exists() || contents(&copy).keys().all(|file| file.ends_with("lock"))),
            }
            if outcome.is_ok() {
                assert!(steps > 30);
                break;
            }
        }
    }
}

#[test]
fn damage_is_copied_and_reported_and_restored_only_if_it_is_tolerated() {
    let ((site, entries), (_root, backup, restored)) = (furnished(), elsewhere());
    let segment = site.files(".segment").remove(1);
    flip_bit(&segment, payload_range(&fs::read(&segment).unwrap(), &entries[4]).start);

    assert_eq!(unsynced().backup(site.root.path(), &backup).unwrap().faults[0].lost_positions, Some(5..6));
    assert_eq!(unsynced().restore(&backup, &restored, Effect::Repaired).unwrap().worst(), Some(Effect::Lost));
    assert!(!restored.join("logs").exists());
    unsynced().restore(&backup, &restored, Effect::Lost).unwrap();

    assert_eq!(replay(&*open(&restored).unwrap().open_disk_log(ID, 1000).unwrap()).1, [5]);
}

#[test]
fn what_a_backup_loses_on_its_travels_is_noticed() {
    let (site, _) = furnished();
    let newest = Path::new("logs/7-0").join(site.files(".segment")[3].file_name().unwrap());
    let cut = |file: &Path| overwrite(file, &fs::read(file).unwrap()[..60 + 302]);
    let flip_end = |file: &Path| flip_bit(file, fs::read(file).unwrap().len() - 1);
    let remove_folder = |file: &Path| fs::remove_dir_all(file.parent().unwrap()).unwrap();
    for mishap in [&cut as &dyn Fn(&Path), &flip_end, &remove_folder] {
        let (_root, backup, _) = elsewhere();
        unsynced().backup(site.root.path(), &backup).unwrap();
        mishap(&backup.join(&newest));
        let report = unsynced().check(&backup).unwrap();
        assert_eq!((report.worst(), report.faults[0].log), (Some(Effect::Lost), Some(ID)));
    }
}

#[test]
fn a_broker_may_run_on_a_backup() {
    let ((site, _), (_root, backup, _)) = (furnished(), elsewhere());
    unsynced().backup(site.root.path(), &backup).unwrap();
    store_singly(&mut *open(&backup).unwrap().open_disk_log(ID, ONE_SEGMENT).unwrap(), 1, 10);
    let report = unsynced().check(&backup).unwrap();
    assert_eq!((report.entries, report.faults), (13, vec![]));
}

#[test]
fn a_destination_must_be_empty_unused_and_outside_the_source() {
    let ((site, _), (root, backup, used)) = (furnished(), elsewhere());
    let data = site.root.path();
    std::os::unix::fs::symlink(data, root.path().join("link")).unwrap();
    let before = contents(data);
    for inside in [data.into(), data.join("logs/new"), root.path().join("link/new"), root.path().join("no/../link/new")]
    {
        assert!(unsynced().backup(data, &inside).unwrap_err().to_string().contains("lies within"));
    }
    assert!(contents(data) == before);
    assert!(unsynced().backup(data, root.path()).unwrap_err().to_string().contains("not empty"));
    assert!(!root.path().join("lock").exists());

    unsynced().backup(data, &backup).unwrap();
    let broker = open(&used).unwrap();
    assert!(matches!(unsynced().restore(&backup, &used, Effect::Lost), Err(StoreError::InUse { .. })));
    drop(broker);
    assert!(unsynced().restore(&backup, &used, Effect::Lost).unwrap_err().to_string().contains("not empty"));
}
