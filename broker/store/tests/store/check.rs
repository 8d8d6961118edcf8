//! A check names each fault, foretells what a broker will make of it, and changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tidings_store::{Effect, Fault, LogId, Maintenance, StoreError};
use tidings_wire::Entry;

use crate::support::*;

const MEMORY: LogId = LogId { topic: 9, shard: 0 };

/// Four segments of three entries each, and a file of every other kind.
pub(crate) fn furnished() -> (Site, Vec<Entry>) {
    let site = Site::new();
    site.folder.write_document("catalog", b"topics").unwrap();
    let mut log = site.disk_log(1000);
    let entries = store_singly(&mut *log, 12, 150);
    log.save_checkpoint(b"cursors").unwrap();
    store_singly(&mut *site.folder.open_memory_log(MEMORY).unwrap(), 1, 10);
    (site, entries)
}

fn faults(site: &Site) -> Vec<Fault> {
    Maintenance::default().check(site.root.path()).unwrap().faults
}

pub(crate) fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|item| item.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

#[test]
fn a_sound_folder_has_no_fault_and_is_counted() {
    let (site, _) = furnished();
    site.disk_log(1000).trim_before(3).unwrap();
    fs::write(site.root.path().join("notes.txt"), "").unwrap();
    let report = Maintenance::default().check(site.root.path()).unwrap();
    assert_eq!((report.logs, report.entries, report.faults, report.foreign), (2, 10, vec![], vec!["notes.txt".into()]));
}

#[test]
fn a_flip_anywhere_in_a_segment_is_found_with_the_positions_that_a_reader_misses() {
    let (site, entries) = furnished();
    site.disk_log(1000).trim_before(2).unwrap();
    let segments = site.files(".segment");
    for (n, segment) in segments.iter().enumerate() {
        let sound = fs::read(segment).unwrap();
        // The log's last sync mark is its unfinished tail.
        let end = if n == 3 { payload_range(&sound, &entries[11]).end } else { sound.len() };
        for offset in (0..end).step_by(7) {
            flip_bit(segment, offset);
            let found = faults(&site);
            let missed = replay(&*site.disk_log(1000)).1;
            let [fault] = &found[..] else { panic!("{found:?} at {offset} of segment {n}") };
            assert_eq!((&fault.file, fault.log), (segment, Some(ID)));
            assert_eq!(fault.lost_positions.clone().unwrap_or_default().collect::<Vec<_>>(), missed, "{offset} of {n}");
            assert_eq!(fault.effect == Effect::Lost, !missed.is_empty());
            assert_eq!(fault.effect == Effect::Repaired, fs::read(segment).unwrap() == sound);
            overwrite(segment, &sound);
        }
    }
}

#[test]
fn each_small_file_is_repairable_with_one_copy_and_not_with_none() {
    let files = ["format", "catalog.document", "logs/7-0/state", "logs/9-0/reserved", "logs/7-0/checkpoint"];
    for name in files {
        let (site, _) = furnished();
        let file = site.root.path().join(name);
        let without_either = if name.ends_with("checkpoint") { Effect::Lost } else { Effect::Fatal };
        for (offset, effect) in [(4096 + 9, Effect::Repaired), (9, without_either)] {
            flip_bit(&file, offset);
            let before = contents(site.root.path());
            let found: Vec<_> = faults(&site).into_iter().map(|fault| (fault.file, fault.effect)).collect();
            assert_eq!(found, [(file.clone(), effect)]);
            assert!(contents(site.root.path()) == before, "the check changed something");
        }
    }
}

#[test]
fn a_bad_index_is_repairable_and_a_missing_one_is_no_fault() {
    let (site, _) = furnished();
    let indexes = site.files(".index");
    flip_bit(&indexes[0], 30);
    fs::remove_file(&indexes[1]).unwrap();
    let found: Vec<_> = faults(&site).into_iter().map(|fault| (fault.file, fault.effect)).collect();
    assert_eq!(found, [(indexes[0].clone(), Effect::Repaired)]);
}

#[test]
fn missing_files_are_found() {
    for (n, expected) in [(0, Some(1..4)), (2, Some(7..10)), (3, None)] {
        let (site, _) = furnished();
        fs::remove_file(&site.files(".segment")[n]).unwrap();
        let effect = if expected.is_some() { Effect::Lost } else { Effect::Fatal };
        let found: Vec<_> = faults(&site).into_iter().map(|fault| (fault.lost_positions, fault.effect)).collect();
        assert_eq!(found, [(expected, effect)]);
    }
    for name in ["catalog.document", "logs/7-0/state"] {
        let (site, _) = furnished();
        fs::remove_file(site.root.path().join(name)).unwrap();
        let found: Vec<_> = faults(&site).into_iter().map(|fault| (fault.file, fault.effect)).collect();
        assert_eq!(found, [(site.root.path().join(name), Effect::Fatal)]);
    }
}

#[test]
fn an_unfinished_tail_is_no_fault() {
    let site = Site::new();
    site.folder.write_document("catalog", b"").unwrap();
    let mut log = site.disk_log(ONE_SEGMENT);
    store_singly(&mut *log, 2, 100);
    let unsynced = next_entries(&*log, &[(1, 100); 3]);
    log.append(&unsynced).unwrap();
    let segment = site.files(".segment").remove(0);
    flip_bit(&segment, payload_range(&fs::read(&segment).unwrap(), &unsynced[1]).start);
    assert_eq!(faults(&site), []);
}

#[test]
fn other_folders_are_refused() {
    let empty = tempfile::tempdir().unwrap();
    for path in [empty.path(), &empty.path().join("absent")] {
        assert!(matches!(Maintenance::default().check(path), Err(StoreError::Unsuitable { .. })));
    }
}
