//! What a log's owner reads at a restart: the checkpoint, and the intact entries after it.

use std::fs;

use tidings_store::{Store, StoreError};
use tidings_wire::Entry;

use crate::support::*;

fn intact_from(log: &dyn Store, mut index: u64, max_bytes: usize) -> Vec<Entry> {
    let mut entries = Vec::new();
    loop {
        let more = log.intact_entries(index, max_bytes).unwrap();
        let Some(last) = more.last() else { return entries };
        assert!(more.len() == 1 || more.iter().map(Entry::encoded_length).sum::<usize>() <= max_bytes);
        index = last.index + 1;
        entries.extend(more);
    }
}

#[test]
fn a_checkpoint_outlives_a_restart_and_a_trim_but_not_a_reset() {
    let site = Site::new();
    let mut log = site.disk_log(ONE_SEGMENT);
    assert_eq!(log.checkpoint().unwrap(), None);
    let entries = store_singly(&mut *log, 3, 10);
    log.save_checkpoint(&vec![1; 3 << 20]).unwrap();
    log.save_checkpoint(b"newer").unwrap();
    log.trim_before(4).unwrap();
    let mut log = site.disk_log(ONE_SEGMENT);
    assert_eq!(log.checkpoint().unwrap().unwrap(), b"newer");
    log.reset(&entries[2]).unwrap();
    assert_eq!(log.checkpoint().unwrap(), None);
}

#[test]
fn a_memory_log_keeps_no_checkpoint() {
    let mut log = Site::new().memory_log();
    log.save_checkpoint(b"forgotten").unwrap();
    assert_eq!(log.checkpoint().unwrap(), None);
}

#[test]
fn a_full_disk_or_a_crash_leaves_a_whole_checkpoint() {
    let site = Site::new();
    let mut log = site.disk_log(ONE_SEGMENT);
    site.disk.controls().room = Some(100);
    // Each draws on the reserve, and gives back the space of the one before.
    (0..5).for_each(|n| log.save_checkpoint(&vec![n; 400_000]).unwrap());
    log.save_checkpoint(b"old").unwrap();
    assert!(matches!(log.save_checkpoint(&vec![1; 2 << 20]), Err(StoreError::Full { .. })));
    assert_eq!(log.checkpoint().unwrap().unwrap(), b"old");
    site.disk.controls().room = None;
    for (steps, expected) in [b"old", b"old", b"old", b"old", b"new"].into_iter().enumerate() {
        site.disk.controls().changes_left = Some(steps as u64);
        log.save_checkpoint(b"new").unwrap_err();
        site.disk.controls().changes_left = None;
        log = site.disk_log(ONE_SEGMENT);
        assert_eq!(log.checkpoint().unwrap().unwrap(), expected);
        assert!(site.files(".new").is_empty());
    }
}

#[test]
fn a_checkpoint_is_repaired_from_one_copy_and_set_aside_without_any() {
    let site = Site::new();
    let mut log = site.disk_log(ONE_SEGMENT);
    log.save_checkpoint(b"kept").unwrap();
    let file = site.files("checkpoint").remove(0);
    for offset in [21, 4096 + 21] {
        flip_bit(&file, offset);
        assert_eq!(log.checkpoint().unwrap().unwrap(), b"kept");
    }
    flip_bit(&file, 21);
    flip_bit(&file, 4096 + 21);
    assert!(matches!(log.checkpoint(), Err(StoreError::Damaged { .. })));
    assert_eq!((log.checkpoint().unwrap(), site.files("checkpoint.damaged").len()), (None, 1));
}

#[test]
fn intact_entries_are_of_every_kind_and_begin_at_the_first_kept() {
    for (site, on_disk) in [(Site::new(), true), (Site::new(), false)] {
        let mut log = if on_disk { site.disk_log(100_000) } else { site.memory_log() };
        let entries: Vec<_> = (0..100).flat_map(|_| store(&mut *log, &[(2, 3000), (0, 20)])).collect();
        log.trim_before(12).unwrap();
        for max_bytes in [0, 10_000, usize::MAX] {
            assert!(intact_from(&*log, 0, max_bytes) == entries[11..]);
            assert!(intact_from(&*log, 150, max_bytes) == entries[149..]);
            assert_eq!(intact_from(&*log, 300, max_bytes), []);
        }
    }
}

#[test]
fn intact_entries_pass_over_a_bad_payload_a_bad_header_and_a_missing_segment() {
    let site = Site::new();
    let mut entries = store_singly(&mut *site.disk_log(10_000), 12, 3000);
    let segments = site.files(".segment");
    let first = fs::read(&segments[0]).unwrap();
    flip_bit(&segments[0], payload_range(&first, &entries[0]).start);
    flip_bit(&segments[0], payload_range(&first, &entries[2]).start - 1);
    fs::remove_file(&segments[2]).unwrap();
    entries.retain(|entry| ![1, 3, 7, 8, 9].contains(&entry.index));
    for max_bytes in [0, usize::MAX] {
        assert!(intact_from(&*site.disk_log(10_000), 1, max_bytes) == entries);
    }
}
