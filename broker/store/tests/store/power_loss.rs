//! Power lost at every step, with each thing that this can do to what was not synced.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use tidings_store::{DataFolder, Maintenance, StoreError};
use tidings_wire::Entry;

use crate::simulated_disk::{Loss, Moment, SimulatedDisk};
use crate::support::*;

const DATA: &str = "/simulated/data";
const SEGMENT: u64 = 4000;
const LOSSES: [Loss; 3] = [Loss::Drop, Loss::Tear, Loss::Zero];

/// What calls that returned have promised.
#[derive(Default)]
struct Promised {
    entries: Vec<Entry>,
    /// The highest index that may have been trimmed.
    trimmed: u64,
    checkpoint: u8,
    document: u8,
}

fn open(disk: &SimulatedDisk, path: &str) -> Result<DataFolder, StoreError> {
    DataFolder::open_on(Arc::new(disk.clone()), Path::new(path))
}

fn work(folder: &DataFolder, promised: &mut Promised) -> Result<(), StoreError> {
    let mut log = folder.open_disk_log(ID, SEGMENT)?;
    for round in 1..=4 {
        let entries = next_entries(&*log, &[(1, 900), (0, 30), (2, 900)]);
        log.append(&entries).and_then(|()| log.sync())?;
        promised.entries.extend(entries);
        if round % 2 == 0 {
            log.save_checkpoint(&[round; 2000]).map(|()| promised.checkpoint = round)?;
            folder.write_document("catalog", &[round; 2000]).map(|()| promised.document = round)?;
            promised.trimmed = log.extent().next_index - 3;
            log.trim_before(promised.trimmed + 1)?;
        }
    }
    Ok(())
}

fn verify(folder: &DataFolder, promised: &Promised) {
    let log = folder.open_disk_log(ID, SEGMENT).unwrap();
    let held = all_entries(&*log);
    assert!(promised.entries[promised.trimmed as usize..].iter().all(|entry| held.contains(entry)));
    assert!(log.checkpoint().unwrap().map_or(0, |bytes| bytes[0]) >= promised.checkpoint);
    assert!(folder.read_document("catalog").unwrap().map_or(0, |bytes| bytes[0]) >= promised.document);
}

#[test]
fn nothing_that_was_promised_is_lost() {
    for loss in LOSSES {
        for changes in 0.. {
            let (disk, mut promised) = (SimulatedDisk::default(), Promised::default());
            let folder = open(&disk, DATA).unwrap();
            disk.controls().stops = Some(Moment::AfterChanges(changes));
            let outcome = work(&folder, &mut promised);
            println!("{loss:?} after {changes} changes");
            verify(&open(&disk.boot(Some(loss), &mut Rng::with_seed(changes)), DATA).unwrap(), &promised);
            if outcome.is_ok() {
                assert!(changes > 40);
                break;
            }
        }
    }
}

#[test]
fn a_backup_is_whole_or_marked_incomplete() {
    let (mut disk, mut promised) = (SimulatedDisk::default(), Promised::default());
    work(&open(&disk, DATA).unwrap(), &mut promised).unwrap();
    for loss in LOSSES {
        for changes in 0.. {
            let backup = format!("/simulated/{loss:?}-{changes}");
            disk.controls().stops = Some(Moment::AfterChanges(changes));
            let outcome = Maintenance::on(Arc::new(disk.clone())).backup(Path::new(DATA), Path::new(&backup));
            disk = disk.boot(Some(loss), &mut Rng::with_seed(changes));
            match Maintenance::on(Arc::new(disk.clone())).check(Path::new(&backup)) {
                Ok(report) => {
                    assert_eq!(report.faults, [], "{backup}");
                    verify(&open(&disk, &backup).unwrap(), &promised);
                }
                Err(error) => assert!(outcome.is_err(), "{backup}: {error}"),
            }
            if outcome.is_ok() {
                break;
            }
        }
    }
}
