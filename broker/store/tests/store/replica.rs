//! A replica's log notices what it has lost, and only that.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tidings_store::{DataFolder, Maintenance, ReplicaStore};

use crate::simulated_disk::{Loss, Moment, SimulatedDisk};
use crate::support::{ID, ONE_SEGMENT, Site, all_entries, next_entries, overwrite, payload_range, store, store_singly};

fn vouched(folder: &DataFolder, segment_size: u64) -> Box<dyn ReplicaStore> {
    let mut log = folder.open_replica(ID, segment_size).unwrap();
    log.vouch().unwrap();
    log
}

#[test]
fn cut_that_takes_an_entry_is_remembered_and_one_that_takes_zeros_is_not() {
    for kept in (0..1200).step_by(37).chain([5000]) {
        let site = Site::new();
        let entries = store_singly(&mut *vouched(&site.folder, ONE_SEGMENT), 3, 100);
        let (path, bytes) = (&site.files(".segment")[0], fs::read(&site.files(".segment")[0]).unwrap());
        let end = payload_range(&bytes, &entries[2]).end;
        overwrite(path, &bytes[..kept]);
        for _ in 0..2 {
            let has_lost = site.folder.open_replica(ID, ONE_SEGMENT).unwrap().condition().has_lost;
            assert!(
                if kept < end { has_lost } else { kept < end + 200 || !has_lost },
                "{kept} bytes, and {end} needed"
            );
        }
    }
}

#[test]
fn power_loss_at_any_write_never_passes_for_a_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for (changes, loss) in (0..150).flat_map(|n| [Loss::Drop, Loss::Tear, Loss::Zero].map(|loss| (n, loss))).step_by(2)
    {
        let disk = SimulatedDisk::default();
        let open = |disk: &SimulatedDisk| DataFolder::open_on(Arc::new(disk.clone()), Path::new("/data")).unwrap();
        let mut log = vouched(&open(&disk), 40_000);
        disk.controls().stops = Some(Moment::AfterChanges(changes));
        let _ = (0..12).try_for_each(|n| {
            log.append(&next_entries(&*log, &[(1, 9000)]))?;
            log.sync()?;
            if n % 4 == 1 { log.truncate_from(log.extent().next_index - 1 - n / 4) } else { Ok(()) }
        });
        let folder = open(&disk.boot(Some(loss), &mut random));
        assert!(!folder.open_replica(ID, 40_000).unwrap().condition().has_lost, "{changes} changes, {loss:?}");
    }
}

#[test]
fn backup_has_the_record_and_knows_that_it_is_behind() {
    let (site, elsewhere) = (Site::new(), tempfile::tempdir().unwrap());
    let mut log = vouched(&site.folder, ONE_SEGMENT);
    let entries = store_singly(&mut *log, 3, 100);
    log.save_record(b"who we are").unwrap();
    site.folder.write_document("catalog", b"topics").unwrap();
    assert_eq!(Maintenance::default().backup(site.root.path(), elsewhere.path()).unwrap().faults, []);

    let mut copy = DataFolder::open(elsewhere.path()).unwrap().open_replica(ID, ONE_SEGMENT).unwrap();
    assert_eq!((all_entries(&*copy), copy.record().unwrap().unwrap()), (entries, b"who we are".into()));
    assert!(copy.condition().has_lost);
    copy.vouch().unwrap();
    assert!(!copy.condition().has_lost);
}

#[test]
fn restart_keeps_the_checkpoint_and_goes_on_after_the_entry_given() {
    let site = Site::new();
    let mut log = vouched(&site.folder, ONE_SEGMENT);
    let mut last = store(&mut *log, &[(2, 10), (3, 10)]).remove(1);
    assert_eq!((log.extent_before(2).unwrap().next_position, log.extent_before(9).unwrap()), (3, log.extent()));
    log.save_checkpoint(b"state").unwrap();
    (last.index, last.first_position) = (50, 100);
    log.restart_after(&last).unwrap();
    assert_eq!((log.extent().first_index, log.extent().next_position), (51, 103));
    assert_eq!(log.checkpoint().unwrap().unwrap(), b"state");
}
