//! Getting out of a full disk.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidings_store::{DataFolder, LogId, Store, StoreError};

use crate::support::*;

const FOR_DOCUMENTS: u64 = 256 << 10;
const MARGIN: u64 = FOR_DOCUMENTS + (2 << 20);
const SEGMENT: u64 = 100_000;

fn length(site: &Site, name: &str) -> u64 {
    fs::metadata(site.root.path().join(name)).unwrap().len()
}

fn fill(log: &mut dyn Store) {
    for length in [10_000, 1] {
        while log.append(&next_entries(log, &[(1, length)])).is_ok() {}
    }
    assert!(matches!(log.append(&next_entries(log, &[(1, 1)])), Err(StoreError::Full { .. })));
    log.sync().unwrap();
}

/// A folder with a catalog of `length` bytes, whose log has taken all the room.
fn full_site(length: usize) -> Site {
    let site = Site::new();
    site.folder.write_document("catalog", &vec![0; length]).unwrap();
    site.disk.controls().room = Some(4 << 20);
    fill(&mut *site.disk_log(SEGMENT));
    site.disk.controls().room = Some(0);
    site
}

fn restart(Site { folder, disk, root }: Site) -> Site {
    drop(folder);
    Site { folder: DataFolder::open_on(Arc::new(disk.clone()), root.path()).unwrap(), disk, root }
}

#[test]
fn documents_are_written_again_and_again_while_a_log_tries_to_append() {
    for size in [10, 300_000] {
        let site = full_site(size);
        let (mut log, done) = (site.disk_log(SEGMENT), AtomicBool::new(false));
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    drop(log.append(&next_entries(&*log, &[(1, 5000)])));
                }
            });
            let outcome = (1..=30).try_for_each(|n| site.folder.write_document("catalog", &vec![n; size]));
            done.store(true, Ordering::Relaxed);
            outcome
        });
        outcome.unwrap();
        assert!(site.folder.read_document("catalog").unwrap() == Some(vec![30; size]));
        assert_eq!(length(&site, "reserve"), length(&site, "catalog.document") + MARGIN);
    }
}

#[test]
fn a_growing_document_cannot_use_up_the_reserve() {
    let site = full_site(10);
    let write = |size| site.folder.write_document("catalog", &vec![1; size]);
    let largest = (1..100).map(|n| n * 16384).take_while(|&size| write(size).is_ok()).last().unwrap();
    assert!(matches!(write(largest + 16384), Err(StoreError::Full { .. })));
    assert!(!site.root.path().join("catalog.document.new").exists());
    write(largest).unwrap();
    site.folder.remove_log(ID).unwrap();
    assert_eq!(length(&site, "reserve"), length(&site, "catalog.document") + MARGIN);
}

#[test]
fn after_a_restart_on_a_full_disk_a_trim_makes_room() {
    let site = restart(full_site(10));
    let mut log = site.disk_log(SEGMENT);
    site.folder.write_document("catalog", b"lower retention").unwrap();
    log.trim_before(50).unwrap();
    assert!(site.disk.controls().room > Some(3 * SEGMENT));
    store_singly(&mut *log, 10, 10_000);
}

#[test]
fn a_trim_makes_room_on_a_disk_smaller_than_the_segment_size() {
    let site = Site::new();
    site.disk.controls().room = Some(8 << 20);
    fill(&mut *site.disk_log(ONE_SEGMENT));
    let site = restart(site);
    let mut log = site.disk_log(ONE_SEGMENT);
    log.trim_before(log.retention_point(1 << 20, ANY_AGE).unwrap().unwrap()).unwrap();
    assert!(site.disk.controls().room > Some(5 << 20));
}

#[test]
fn new_logs_open_on_a_full_disk_and_take_entries_once_there_is_room() {
    let open = |site: &Site| {
        let disk = site.folder.open_disk_log(LogId { topic: 8, shard: 0 }, SEGMENT).unwrap();
        [disk, site.folder.open_memory_log(LogId { topic: 9, shard: 0 }).unwrap()]
    };
    let site = full_site(10);
    let mut logs = open(&site);
    for log in &mut logs {
        assert!(matches!(log.append(&next_entries(&**log, &[(1, 10)])), Err(StoreError::Full { .. })));
    }
    site.folder.remove_log(ID).unwrap();
    let [stored, _] = logs.map(|mut log| store_singly(&mut *log, 2, 10));
    let site = restart(site);
    let [disk, memory] = open(&site);
    assert_eq!((all_entries(&*disk), memory.extent().epoch_start), (stored, 1_000_000_001));
}

#[test]
fn a_lost_reserve_gets_freed_space_before_the_logs_do() {
    let site = full_site(10);
    fs::remove_file(site.root.path().join("reserve")).unwrap();
    let site = restart(site);
    assert!(matches!(site.folder.write_document("catalog", b"no room"), Err(StoreError::Full { .. })));
    let mut log = site.disk_log(SEGMENT);
    log.trim_before(300).unwrap();
    fill(&mut *log);
    assert_eq!(length(&site, "reserve"), length(&site, "catalog.document") + MARGIN);
    site.folder.write_document("catalog", b"room").unwrap();
}

#[test]
fn a_crash_while_the_reserve_is_lent_loses_none_of_it() {
    for steps in 0..14 {
        let site = full_site(10);
        site.disk.controls().changes_left = Some(steps);
        drop(site.folder.write_document("catalog", b"new"));
        site.disk.controls().changes_left = None;
        let site = restart(site);
        assert_eq!(length(&site, "reserve"), length(&site, "catalog.document") + MARGIN);
        site.folder.write_document("catalog", b"newer").unwrap();
    }
}

#[test]
fn entries_without_messages_draw_on_the_reserve_until_only_the_documents_share_is_left() {
    let site = full_site(300_000);
    let mut log = site.disk_log(SEGMENT);
    let (before, mut drawn) = (all_entries(&*log), Vec::new());
    loop {
        for shapes in [&[(1, 1)][..], &[(0, 1), (1, 1)]] {
            assert!(matches!(log.append(&next_entries(&*log, shapes)), Err(StoreError::Full { .. })));
        }
        let entries = next_entries(&*log, &[(0, 20_000)]);
        match log.append(&entries).and_then(|()| log.sync()) {
            Err(StoreError::Full { .. }) => break,
            outcome => outcome.unwrap(),
        }
        drawn.extend(entries);
    }
    assert!(drawn.len() >= 100, "only {} were stored", drawn.len());
    assert!(length(&site, "reserve") >= length(&site, "catalog.document") + FOR_DOCUMENTS);
    site.folder.write_document("catalog", &vec![1; 300_000]).unwrap();

    let site = restart(site);
    let mut log = site.disk_log(SEGMENT);
    assert!(all_entries(&*log) == [before, drawn].concat());
    log.trim_before(log.extent().next_index).unwrap();
    store_singly(&mut *log, 1, 10);
    assert_eq!(length(&site, "reserve"), length(&site, "catalog.document") + MARGIN);
}

#[test]
fn a_log_that_has_no_files_yet_draws_on_the_reserve_for_them() {
    let (site, id) = (full_site(10), LogId { topic: 8, shard: 0 });
    let stored = store(&mut *site.folder.open_disk_log(id, SEGMENT).unwrap(), &[(0, 10)]);
    assert_eq!(all_entries(&*restart(site).folder.open_disk_log(id, SEGMENT).unwrap()), stored);
}
