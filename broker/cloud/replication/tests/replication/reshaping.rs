//! Founding, growing, shrinking and moving a group.

use tidings_wire::admin::BrokerId;

use crate::cloud::{Cloud, LOG, SECOND, ids, message, plan};

/// Broker 1 has a log of its own, with a checkpoint after the sixth of ten messages, and without the first three.
fn with_own_log(cloud: &mut Cloud) {
    let mut store = cloud.folder(1).open_disk_log(LOG, 1 << 20).unwrap();
    for index in 1..=10 {
        let mut entry = message(&format!("own {index}"));
        (entry.term, entry.index, entry.first_position) = (1, index, index);
        store.append(&[entry]).unwrap();
        cloud.acknowledged += &format!("own {index}\n");
        if index == 6 {
            store.save_checkpoint(&[&[1], &7_u64.to_le_bytes()[..], cloud.acknowledged.as_bytes()].concat()).unwrap();
        }
    }
    store.trim_before(4).unwrap();
}

#[test]
fn own_log_grows_to_three_with_its_checkpoint_and_retained_entries() {
    let mut cloud = Cloud::new(plan(&[1, 2, 3]));
    with_own_log(&mut cloud);
    cloud.start(1);
    cloud.publish(2);
    (2..=3).for_each(|n| cloud.start(n));
    cloud.publish(20);
    cloud.assert_whole();
    assert_eq!(cloud.retained(3).len(), 29);
    assert_eq!(cloud.retained(3), cloud.retained(1));
}

#[test]
fn new_topic_takes_nothing_until_it_has_every_replica() {
    let mut cloud = Cloud::new(plan(&[1, 2, 3]));
    (1..=3).for_each(|n| cloud.start(n));
    cloud.run_until(|cloud| cloud[1].owner.reader.is_some());
    cloud.crash(3);
    cloud.run(10 * SECOND);
    assert_eq!(cloud.leader(), None);
    cloud.start(3);
    cloud.run_until(|cloud| cloud.leader().is_some());
    assert_eq!(cloud.voters(), ids(&[1, 2, 3]));
}

#[test]
fn founder_that_lost_its_folder_never_founds_again() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    (1..=3).for_each(|n| cloud.crash(n));
    cloud.folder(1).remove_log(LOG).unwrap();
    cloud.start(1);
    cloud.run(20 * SECOND);
    cloud.start(2);
    cloud.run(20 * SECOND);
    assert!(cloud[1].owner.reader.is_none() && cloud.leader().is_none());
    cloud.start(3);
    cloud.assert_whole();
}

#[test]
fn group_shrinks_to_a_follower_and_the_others_remove_their_files() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.crash(2);
    cloud.replan(plan(&[3]));
    cloud.publish(10);
    cloud.settle();
    cloud.start(2);
    cloud.assert_whole();
    for n in 1..=2 {
        assert_eq!((cloud[n].owner.following, cloud[n].owner.reader.is_some()), (Some(BrokerId(3)), false));
        cloud.crash(n);
        assert_eq!(cloud.folder(n).logs().unwrap(), []);
    }
    cloud.publish(1);
}

#[test]
fn group_moves_to_other_brokers_while_it_serves() {
    let mut cloud = Cloud::running(plan(&[1, 2]));
    (3..=5).for_each(|n| cloud.start(n));
    cloud.trim(1, 3);
    cloud.replan(plan(&[5, 4, 3]));
    cloud.publish(40);
    cloud.assert_whole();
    assert_eq!(cloud.leader(), Some(5));
}

#[test]
fn voter_that_is_down_is_replaced_by_the_plan() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.crash(1);
    cloud.start(4);
    cloud.replan(plan(&[2, 3, 4]));
    cloud.publish(3);
    cloud.assert_whole();
}

#[test]
fn lasting_learner_follows_and_opens_alone_after_a_restart() {
    let mut catalog = plan(&[1]);
    (catalog.learners, catalog.opens_early) = (ids(&[2]), true);
    let mut cloud = Cloud::new(catalog);
    cloud.folder(1).open_disk_log(LOG, 1 << 20).unwrap().save_checkpoint(b"123456789before\n").unwrap();
    cloud.acknowledged += "before\n";
    (1..=2).for_each(|n| cloud.start(n));
    cloud.publish(3);
    cloud.assert_whole();
    assert_eq!((&cloud[2].owner.state, cloud[2].owner.following), (&cloud.acknowledged, Some(BrokerId(1))));
    (1..=2).for_each(|n| cloud.crash_with(n, None));
    cloud.start(2);
    assert_eq!(cloud[2].owner.state, cloud.acknowledged);
}

#[test]
fn new_replica_is_copied_at_the_heal_rate_and_opens_only_when_it_has_caught_up() {
    let mut cloud = Cloud::new(plan(&[1]));
    cloud.settings.heal_rate = 1 << 20;
    cloud.start(1);
    (0..40).for_each(|n| cloud.publish_text(&format!("{n} {}", "z".repeat(100 << 10))));
    cloud.crash(1);
    (1..=2).for_each(|n| cloud.start(n));
    cloud.replan(plan(&[1, 2]));
    let took = cloud.run_until(|cloud| cloud[2].owner.reader.is_some());
    assert!((3 * SECOND..5 * SECOND).contains(&took), "{took:?}");
    assert_eq!(cloud[2].owner.state, cloud.acknowledged);
}

#[test]
fn founder_whose_replica_has_moved_away_never_founds_again() {
    let mut cloud = Cloud::running(plan(&[1, 2]));
    cloud.replan(plan(&[2]));
    cloud.assert_whole();
    (1..=2).for_each(|n| cloud.crash(n));
    cloud.replan(plan(&[1]));
    cloud.start(1);
    cloud.run(5 * SECOND);
    assert_eq!(cloud.leader(), None);
    cloud.start(2);
    cloud.assert_whole();
}
