//! Replicas that have lost something.

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use tidings_store::disk::Disk;
use tidings_store::{Maintenance, Read};
use tidings_wire::EntryKind;

use crate::cloud::{Cloud, FOLDER, LOG, SECOND, plan};

/// Brokers 1 and 3 have a last message that 2 lacks, and all are down.
fn with_two_witnesses(mut cloud: Cloud) -> Cloud {
    cloud.crash(2);
    cloud.publish_text("the last word");
    [1, 3].into_iter().for_each(|n| cloud.crash(n));
    cloud
}

/// Broker 3 has lost that message. It must not help 2 to lead, and must heal once 1 is back.
#[track_caller]
fn assert_waits_for_the_witness(mut cloud: Cloud, seconds: u32) {
    (2..=3).for_each(|n| cloud.start(n));
    cloud.run(seconds * SECOND / 2);
    assert_eq!(cloud.leader(), None);
    cloud.start(1);
    cloud.publish(2);
    cloud.assert_whole();
}

fn three() -> Cloud {
    Cloud::running(plan(&[1, 2, 3]))
}

#[test]
fn wiped_replica_cannot_vote_its_loss() {
    let cloud = with_two_witnesses(three());
    cloud.folder(3).remove_log(LOG).unwrap();
    assert_waits_for_the_witness(cloud, 60);
}

#[test]
fn replica_cut_short_cannot_vote_its_loss() {
    // Within the message, and just before its frame.
    for shift in [0, 72] {
        let cloud = with_two_witnesses(three());
        let (path, offset) = cloud.find(3, "the last word");
        cloud[3].disk.open(&path).unwrap().cut((offset - shift) as u64).unwrap();
        assert_waits_for_the_witness(cloud, 60);
    }
}

#[test]
fn replica_that_lost_any_one_file_cannot_vote_its_loss() {
    for name in ["state", "replica", "00000000000000000000.segment"] {
        let cloud = with_two_witnesses(three());
        cloud[3].disk.remove(&cloud.file(name)).unwrap();
        assert_waits_for_the_witness(cloud, 60);
    }
}

#[test]
fn replica_restored_from_a_backup_cannot_vote_its_loss() {
    let cloud = three();
    Maintenance::on(Arc::new(cloud[3].disk.clone())).backup(Path::new(FOLDER), Path::new("/backup")).unwrap();
    let cloud = with_two_witnesses(cloud);
    cloud[3].disk.remove_folder(Path::new(FOLDER)).unwrap();
    cloud[3].disk.rename(Path::new("/backup"), Path::new(FOLDER)).unwrap();
    assert_waits_for_the_witness(cloud, 60);
}

#[test]
fn damage_that_looks_like_a_torn_tail_withholds_the_vote_across_restarts() {
    let mut cloud = with_two_witnesses(three());
    cloud.corrupt(3, "the last word");
    cloud.start(3);
    cloud.crash(3);
    assert_waits_for_the_witness(cloud, 18);
}

fn blank_last_word(cloud: &Cloud, n: u64) {
    let (path, offset) = cloud.find(n, "the last word");
    let file = cloud[n].disk.open(&path).unwrap();
    file.write_at(offset as u64 - 72, &mut [IoSlice::new(&[0; 1000])]).unwrap();
}

#[test]
fn loss_without_a_trace_is_outvoted_when_all_start_together() {
    let mut cloud = with_two_witnesses(three());
    blank_last_word(&cloud, 3);
    cloud.plan = plan(&[2, 3, 1]);
    assert_waits_for_the_witness(cloud, 1);
}

#[test]
fn loss_without_a_trace_is_noticed_by_the_leader_that_was_promised() {
    let mut cloud = three();
    cloud.publish_text("the last word");
    cloud.settle();
    cloud.crash(3);
    blank_last_word(&cloud, 3);
    cloud.start(3);
    cloud.assert_whole();
}

#[test]
fn damage_that_a_reader_meets_is_healed_and_never_shown_as_a_gap() {
    for n in [1, 3] {
        let mut cloud = three();
        cloud.corrupt(n, "message 0002");
        assert!(cloud[n].owner.reader.as_ref().unwrap().read(3, 1 << 20).is_err());
        cloud.with(n, |_, _| ());
        cloud.assert_whole();
        assert_eq!(cloud.retained(n).len(), 5);
    }
}

#[test]
fn damage_that_a_sender_meets_is_healed() {
    let mut cloud = three();
    cloud.corrupt(1, "message 0002");
    cloud.start(4);
    cloud.replan(plan(&[1, 2, 3, 4]));
    cloud.assert_whole();
    assert_eq!(cloud.retained(4).len(), 5);
}

#[test]
fn replica_that_lost_its_checkpoint_is_copied_again() {
    let mut cloud = three();
    (1..=3).for_each(|n| cloud.trim(n, 2));
    cloud.crash(1);
    cloud[1].disk.remove(&cloud.file("checkpoint")).unwrap();
    cloud.start(1);
    cloud.assert_whole();
}

#[test]
fn follower_that_missed_a_trim_begins_again_at_the_leaders_start() {
    let mut cloud = three();
    cloud.isolate(&[3]);
    cloud.publish(10);
    cloud.trim(1, 4);
    cloud.isolate(&[]);
    cloud.assert_whole();
    assert_eq!(cloud.retained(3).len(), 4);
}

#[test]
fn one_of_two_rebuilds_the_other_before_it_acknowledges_more() {
    for wiped in [1, 2] {
        let mut cloud = Cloud::running(plan(&[1, 2]));
        cloud.crash(wiped);
        cloud.folder(wiped).remove_log(LOG).unwrap();
        cloud.start(wiped);
        cloud.run_until(|cloud| cloud.leader().is_some());
        assert_eq!(cloud.voters().len(), 2);
        cloud.publish(1);
        cloud.assert_whole();
    }
}

#[test]
fn damage_that_no_replica_can_make_up_for_becomes_a_gap_on_all() {
    // In the payload, and in the header.
    for shift in [0, 20] {
        let mut cloud = Cloud::running(plan(&[1]));
        cloud.trim(1, 5);
        let (path, offset) = cloud.find(1, "message 0002");
        cloud[1].disk.flip_bit(&path, offset - shift);
        assert_eq!(cloud[1].owner.reader.as_ref().unwrap().read(3, 1).unwrap(), Read::Damaged { resume_at: 4 });
        (2..=3).for_each(|n| cloud.start(n));
        cloud.replan(plan(&[1, 2, 3]));
        cloud.assert_whole();
        let gaps = cloud.retained(2).into_iter().filter(|entry| entry.kind == EntryKind::EPOCH);
        assert_eq!(gaps.map(|gap| (gap.first_position, gap.count)).collect::<Vec<_>>(), [(3, 1)]);
    }
}

#[test]
fn rebuilt_pair_serves_without_a_third_replica_that_never_came() {
    let mut cloud = Cloud::running(plan(&[1, 2]));
    cloud.replan(plan(&[1, 2, 3]));
    cloud.crash(2);
    cloud.folder(2).remove_log(LOG).unwrap();
    cloud.start(2);
    cloud.publish(1);
    assert_eq!(cloud.voters().len(), 2);
}

#[test]
fn damage_just_before_the_checkpoint_never_gives_a_wrong_position() {
    let mut cloud = three();
    cloud.trim(3, 4);
    cloud.publish(2);
    cloud.settle();
    cloud.crash_with(3, None);
    let (path, offset) = cloud.find(3, "message 0004");
    cloud[3].disk.flip_bit(&path, offset - 20);
    cloud.plan.opens_early = true;
    cloud.start(3);
    assert_eq!(cloud[3].owner.next_position, 8);
    cloud.crash_with(3, None);
    cloud.plan.opens_early = false;
    cloud.start(3);
    assert!(cloud[3].owner.reader.is_none());
    cloud.assert_whole();
}
