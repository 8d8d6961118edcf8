//! Losing leaders, followers, packets and power.

use tidings_replication::{Plan, ReplicaState};
use tidings_wire::Code;
use tidings_wire::admin::{Acks, BrokerId};

use crate::cloud::{Cloud, SECOND, plan};
use crate::simulated_disk::{Loss, Moment, Writing};

pub(crate) fn acks_all(mut plan: Plan) -> Plan {
    plan.acks = Acks::All;
    plan
}

#[test]
fn idle_group_has_no_packet_and_no_timer_even_with_a_replica_down() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.start(4);
    cloud.crash(3);
    cloud.publish(1);
    cloud.settle();
    cloud.sent.clear();
    cloud.run(30 * SECOND);
    assert_eq!(cloud.sent, []);
}

#[test]
fn lone_message_takes_one_round_trip_and_reaches_followers_in_half_another() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.sent.clear();
    cloud.propose(1, "alone").unwrap();
    assert_eq!(cloud.run_until(|cloud| cloud[1].owner.has("alone")).as_millis(), 2);
    assert_eq!(cloud.run_until(|cloud| cloud[2].owner.has("alone") && cloud[3].owner.has("alone")).as_millis(), 1);
    assert_eq!(cloud.sent.len(), 6);
}

#[test]
fn next_in_line_takes_over_at_once_and_bystanders_learn_of_it() {
    let mut cloud = Cloud::running(plan(&[1, 3, 2]));
    cloud.start(4);
    cloud.run_until(|cloud| cloud[4].owner.following == Some(BrokerId(1)));
    cloud.crash(1);
    assert!(cloud.run_until(|cloud| cloud.leader() == Some(3)) < SECOND / 20);
    cloud.run_until(|cloud| cloud[4].owner.following == Some(BrokerId(3)));
    cloud.publish(3);
    cloud.start(1);
    cloud.assert_whole();
    assert_eq!((cloud.leader(), cloud[4].owner.following), (Some(1), Some(BrokerId(1))));
    assert!(cloud[4].owner.reader.is_none());
}

#[test]
fn isolated_leader_steps_down_and_its_open_proposal_is_dropped() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    let term = cloud[1].owner.term;
    cloud.propose(1, "never sent").unwrap();
    cloud.isolate(&[1]);
    assert_eq!(cloud[1].owner.term, None);
    cloud[1].owner.term = term;
    assert_eq!(cloud.propose(1, "late").unwrap_err().code, Code::NotLeader);
    cloud[1].owner.term = None;
    cloud.publish(2);
    cloud.isolate(&[]);
    cloud.assert_whole();
}

#[test]
fn power_loss_on_all_at_any_write_loses_nothing_acknowledged() {
    for (changes, loss) in (0..8).flat_map(|changes| [Loss::Drop, Loss::Tear, Loss::Zero].map(|loss| (changes, loss))) {
        let mut cloud = Cloud::running(plan(&[1, 2, 3]));
        (1..=3).for_each(|n| cloud[n].disk.controls().stops = Some(Moment::AfterChanges(changes)));
        for n in 0..4 {
            let _ = cloud.propose(1, &format!("{n} {}", "y".repeat(2000)));
            cloud.run(SECOND / 200);
            cloud.acknowledged = cloud.acknowledged.clone().max(cloud[1].owner.state.clone());
        }
        (1..=3).for_each(|n| cloud.crash_with(n, Some(loss)));
        (1..=3).for_each(|n| cloud.start(n));
        cloud.settle();
        assert!(cloud[1].owner.state.starts_with(&cloud.acknowledged), "{changes} changes, {loss:?}");
        cloud.acknowledged = cloud[1].owner.state.clone();
        cloud.publish(1);
        cloud.assert_whole();
    }
}

#[test]
fn two_of_three_serve_again_after_all_lost_power() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    (1..=3).for_each(|n| cloud.crash(n));
    (2..=3).for_each(|n| cloud.start(n));
    assert!(cloud.run_until(|cloud| cloud.leader().is_some()) < 3 * SECOND / 2);
    assert_eq!(cloud[cloud.leader().unwrap()].owner.state, cloud.acknowledged);
}

#[test]
fn lost_and_doubled_packets_only_delay() {
    for seed in 0..10 {
        let mut cloud = Cloud::new(plan(&[1, 2, 3]));
        (cloud.random, cloud.loss) = (fastrand::Rng::with_seed(seed), 20);
        (1..=4).for_each(|n| cloud.start(n));
        cloud.publish(10);
        cloud.crash(1);
        cloud.publish(10);
        cloud.start(1);
        cloud.replan(plan(&[4, 2, 3]));
        cloud.publish(10);
        cloud.assert_whole();
    }
}

#[test]
fn acks_all_reports_nowhere_until_every_voter_has_synced() {
    let mut cloud = Cloud::running(acks_all(plan(&[1, 2, 3])));
    cloud.propose(1, "waits").unwrap();
    cloud.crash(3);
    cloud.settle();
    assert!(!cloud[1].owner.has("waits") && !cloud[2].owner.has("waits"));
    assert_eq!(cloud[1].owner.stall.as_ref().unwrap().code, Code::NoMajority);

    // Nor does a restart or another leader let it out.
    (1..=2).for_each(|n| cloud.crash_with(n, None));
    (1..=2).for_each(|n| cloud.start(n));
    cloud.settle();
    assert!(!cloud[1].owner.has("waits") && !cloud[2].owner.has("waits"));

    cloud.start(3);
    cloud.acknowledged += "waits\n";
    cloud.assert_whole();
    assert_eq!(cloud[1].owner.stall, None);
}

#[test]
fn leader_shows_the_true_lag_of_a_follower_that_is_down() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.crash(3);
    cloud.publish(7);
    let copies = cloud.with(1, |group, _| group.copies());
    let shown: Vec<_> = copies.iter().map(|copy| (copy.state, copy.lag)).collect();
    assert_eq!(shown, [(ReplicaState::Leader, 0), (ReplicaState::Follower, 0), (ReplicaState::Unreachable, 7)]);
}

#[test]
fn leader_with_a_full_disk_steps_back_and_catches_up_once_there_is_room() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    let used = cloud[1].disk.used();
    cloud[1].disk.controls().capacity = Some(used);
    cloud.publish_text(&"z".repeat(100_000));
    cloud.publish(3);
    cloud.run(5 * SECOND);
    assert_eq!(cloud.leader(), Some(2));
    assert!(cloud[1].owner.reader.is_some());
    cloud[1].disk.controls().capacity = None;
    cloud.assert_whole();
    assert_eq!(cloud.leader(), Some(1));
}

#[test]
fn leader_whose_sync_fails_closes_and_comes_back() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud[1].disk.controls().fails_syncing = Some(Writing { folder: cloud.file(""), bytes: b"unlucky".into() });
    cloud.propose(1, "unlucky").unwrap();
    assert!(cloud[1].owner.reader.is_none());
    assert!(cloud.run_until(|cloud| cloud.leader().is_some()) < SECOND / 2);
    cloud.publish_text("unlucky");
    cloud.assert_whole();
}

#[test]
fn entries_that_a_link_is_slow_to_carry_are_sent_again_ever_more_seldom() {
    let mut cloud = Cloud::running(plan(&[1, 2]));
    cloud.longest_packet = 1000;
    let long = "z".repeat(2000);
    cloud.propose(1, &long).unwrap();
    cloud.run(10 * SECOND);
    let tries = cloud.sent.iter().filter(|(_, _, packet)| packet.len() > 1000).count();
    assert!((3..12).contains(&tries), "{tries}");
    cloud.longest_packet = usize::MAX;
    assert!(cloud.run_until(|cloud| cloud[1].owner.has(&long)) < 6 * SECOND);
}

#[test]
fn leader_without_a_majority_tells_bystanders() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.start(4);
    cloud.settle();
    assert_eq!(cloud[4].owner.following, Some(BrokerId(1)));
    (2..=3).for_each(|n| cloud.crash(n));
    cloud.run_until(|cloud| cloud[4].owner.following.is_none());
}

#[test]
fn voter_that_a_wiped_leader_does_not_know_of_still_helps_to_replace_it() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.plan = plan(&[1, 2]);
    cloud.wipe_unnoticed(1);
    assert!(cloud.run_until(|cloud| cloud.leader().is_some()) < SECOND);
}
