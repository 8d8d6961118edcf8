//! What both kinds of log must do.

use std::sync::Arc;
use std::thread;

use tidings_store::{Cut, Read, Reader, Store, StoreError, Vote};
use tidings_wire::{Entry, Timestamp};

use crate::support::{ANY_AGE, Site, all_entries, next_entries, replay, store, store_singly};

macro_rules! on_both_logs {
    ($($name:ident),* $(,)?) => {
        mod disk {
            $(#[test] fn $name() { let site = super::Site::new(); super::$name(&mut *site.disk_log(1000)); })*
        }
        mod memory {
            $(#[test] fn $name() { let site = super::Site::new(); super::$name(&mut *site.memory_log()); })*
        }
    };
}

on_both_logs!(
    begins_empty_at_one,
    reads_from_the_entry_that_holds_the_position,
    refuses_a_group_that_does_not_continue_the_log,
    finds_positions_by_time,
    finds_single_entries_and_what_a_trim_would_leave,
    reads_every_message_among_large_entries_without_any,
    trims_exactly,
    truncates_only_what_is_uncommitted,
    retains_by_size_and_by_age,
    continues_after_a_reset,
    keeps_a_vote,
    readers_keep_pace_with_a_writer_that_trims,
);

fn is_misuse<T>(outcome: Result<T, StoreError>) -> bool {
    matches!(outcome, Err(StoreError::Misuse { .. }))
}

fn begins_empty_at_one(log: &mut dyn Store) {
    let extent = log.extent();
    assert_eq!([extent.first_index, extent.next_index, extent.first_position, extent.next_position], [1; 4]);
    assert_eq!((extent.bytes, extent.epoch_start), (0, 1));
    assert_eq!(log.reader().read(1, 100).unwrap(), Read::Entries(vec![]));
    assert_eq!(log.reader().position_at(Timestamp::now()).unwrap(), 1);
    assert_eq!((log.term_at(0).unwrap(), log.term_at(1).unwrap()), (Some(0), None));
    assert_eq!(log.retention_point(0, Timestamp::now()).unwrap(), None);
}

fn finds_single_entries_and_what_a_trim_would_leave(log: &mut dyn Store) {
    let entries = store(log, &[(1, 100), (0, 40_000), (0, 40_000), (2, 100)]);
    log.trim_before(2).unwrap();
    let (reader, bytes) = (log.reader(), log.extent().bytes);
    let tail = |cut| reader.tail(cut).unwrap();

    assert_eq!([1, 3, 5].map(|index| reader.entry(index).unwrap()), [None, Some(entries[2].clone()), None]);
    let cuts =
        [Cut::Index(1), Cut::Time(entries[2].stored_time), Cut::Position(3), Cut::Leaving(50_000), Cut::Position(4)];
    assert_eq!(cuts.map(|cut| tail(cut).index), [2, 3, 4, 3, 5]);
    assert_eq!([2, 5].map(|index| tail(Cut::Index(index)).bytes), [bytes, 0]);
}

fn reads_every_message_among_large_entries_without_any(log: &mut dyn Store) {
    let mut entries =
        store(log, &[(1, 10), (0, 40_000), (0, 9000), (1, 10), (0, 70_000), (2, 10), (0, 40_000)].repeat(3));
    entries.retain(|entry| entry.count > 0);
    assert_eq!(replay(log), (entries, vec![]));
}

fn reads_from_the_entry_that_holds_the_position(log: &mut dyn Store) {
    let entries = store(log, &[(3, 100), (0, 8), (2, 100), (0, 0)]);
    let read = |position, max_bytes| log.reader().read(position, max_bytes).unwrap();
    assert_eq!(read(2, usize::MAX), Read::Entries(vec![entries[0].clone(), entries[2].clone()]));
    assert_eq!(read(3, 0), Read::Entries(vec![entries[0].clone()]));
    assert_eq!(read(4, 1000), Read::Entries(vec![entries[2].clone()]));
    assert_eq!(read(6, 1000), Read::Entries(vec![]));
    assert_eq!(read(u64::MAX, 1000), Read::Entries(vec![]));
    assert_eq!(log.entries(2..4, usize::MAX).unwrap(), entries[1..3]);
    assert!(is_misuse(log.entries(2..6, usize::MAX)));
}

fn refuses_a_group_that_does_not_continue_the_log(log: &mut dyn Store) {
    let mut first = next_entries(log, &[(1, 10)]);
    first[0].term = 2;
    log.append(&first).unwrap();
    let faults: [fn(&mut Entry); 5] = [
        |entry| entry.index += 1,
        |entry| entry.first_position -= 1,
        |entry| entry.term = 1,
        |entry| entry.stored_time = ANY_AGE,
        |entry| entry.blocks_length = 11,
    ];
    for fault in faults {
        let mut group = next_entries(log, &[(1, 10), (1, 10)]);
        fault(&mut group[1]);
        assert!(is_misuse(log.append(&group)));
        assert_eq!(all_entries(log), first);
    }
}

fn finds_positions_by_time(log: &mut dyn Store) {
    store(log, &[(2, 600), (0, 600)]);
    store(log, &[(3, 600)]);
    let positions = |log: &dyn Store| {
        [-5, 10, 11, 30, 31].map(|micros| log.reader().position_at(Timestamp::from_micros(micros)).unwrap())
    };
    assert_eq!(positions(log), [1, 1, 3, 3, 6]);
    log.trim_before(2).unwrap();
    assert_eq!(positions(log), [3, 3, 3, 3, 6]);
}

fn trims_exactly(log: &mut dyn Store) {
    let entries = store_singly(log, 10, 100);
    log.trim_before(6).unwrap();
    log.trim_before(2).unwrap();
    assert_eq!(log.reader().read(5, 100).unwrap(), Read::Trimmed { first: 6 });
    assert_eq!(replay(log).0, entries[5..]);
    assert_eq!((log.term_at(4).unwrap(), log.term_at(5).unwrap()), (None, Some(0)));
    assert!(is_misuse(log.trim_before(12)));
    log.trim_before(11).unwrap();
    assert_eq!((log.extent().bytes, log.extent().first_position), (0, 11));
    assert_eq!(store_singly(log, 1, 10), replay(log).0);
}

fn truncates_only_what_is_uncommitted(log: &mut dyn Store) {
    let mut entries = store_singly(log, 10, 100);
    log.set_commit_mark(3).unwrap();
    assert!(is_misuse(log.set_commit_mark(11)));
    assert!(is_misuse(log.truncate_from(3)));
    log.truncate_from(4).unwrap();
    entries.truncate(3);
    entries.extend(store(log, &[(5, 30)]));
    assert_eq!(replay(log).0, entries);
}

fn retains_by_size_and_by_age(log: &mut dyn Store) {
    store(log, &[(0, 10), (1, 10_000), (1, 10_000), (1, 10_000), (0, 10)]);
    let point = |max_bytes, micros| log.retention_point(max_bytes, Timestamp::from_micros(micros)).unwrap();
    assert_eq!(point(u64::MAX, 0), None);
    assert_eq!(point(log.extent().bytes - 1, 0), None, "only an entry without messages would go");
    assert_eq!(point(25_000, 0), Some(3));
    assert_eq!(point(0, 0), Some(4), "the newest messages stay");
    assert_eq!(point(u64::MAX, 20), None);
    assert_eq!(point(25_000, 31), Some(4));
    assert_eq!(point(u64::MAX, 51), Some(6));
}

fn continues_after_a_reset(log: &mut dyn Store) {
    let mut last = store_singly(log, 10, 100).remove(0);
    (last.term, last.index, last.first_position) = (4, 50, 900);
    log.reset(&last).unwrap();
    assert_eq!((log.term_at(50).unwrap(), log.commit_mark()), (Some(4), 50));
    let next = store_singly(log, 1, 10);
    assert_eq!((next[0].index, next[0].first_position), (51, 901));
    assert_eq!(replay(log).0, next);
}

fn keeps_a_vote(log: &mut dyn Store) {
    log.set_vote(Vote { term: 3, voted_for: 2 }).unwrap();
    assert_eq!(log.vote(), Vote { term: 3, voted_for: 2 });
}

fn readers_keep_pace_with_a_writer_that_trims(log: &mut dyn Store) {
    const LAST: u64 = 1500;
    let follow = |reader: Arc<dyn Reader>| {
        let mut position = 1;
        while position <= LAST {
            match reader.read(position, 300).unwrap() {
                Read::Entries(entries) if entries.is_empty() => thread::yield_now(),
                Read::Entries(entries) => entries.iter().for_each(|entry| {
                    assert_eq!(entry.first_position, position);
                    position += 1;
                }),
                Read::Trimmed { first } => position = first,
                damaged => panic!("{damaged:?} at {position}"),
            }
        }
    };
    let followers = [log.reader(), log.reader()].map(|reader| thread::spawn(move || follow(reader)));
    for _ in 0..LAST {
        store(log, &[(1, 100)]);
        if let Some(index) = log.retention_point(1500, ANY_AGE).unwrap() {
            log.trim_before(index).unwrap();
        }
    }
    followers.into_iter().for_each(|follower| follower.join().unwrap());
}
