//! New generations, after most replicas are lost.

use tidings_wire::admin::BrokerId;

use crate::cloud::{Cloud, SECOND, plan};
use crate::failover::acks_all;
use crate::simulated_disk::Moment;

fn recover(cloud: &mut Cloud, founder: u64, voters: &[u64]) {
    let mut next = plan(voters);
    (next.generation, next.founder, next.acks) = (cloud.plan.generation + 1, Some(BrokerId(founder)), cloud.plan.acks);
    cloud.replan(next);
}

#[test]
fn survivor_goes_on_above_every_position_that_may_have_been_given() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    (1..=2).for_each(|n| cloud.crash(n));
    recover(&mut cloud, 3, &[3]);
    cloud.publish(1);
    assert_eq!(cloud.retained(3).last().unwrap().first_position, 1_000_000_000);
    cloud.assert_whole();
}

#[test]
fn any_survivor_of_acks_all_goes_on_without_a_gap() {
    let mut cloud = Cloud::running(acks_all(plan(&[1, 2, 3])));
    cloud.publish(1);
    (1..=2).for_each(|n| cloud.crash(n));
    cloud.crash(3);
    (3..=5).for_each(|n| cloud.start(n));
    recover(&mut cloud, 3, &[3, 4, 5]);
    cloud.publish(1);
    cloud.assert_whole();
    assert_eq!(cloud[5].owner.next_position, 8);
}

#[test]
fn old_replicas_that_return_cease_to_serve_and_rejoin_only_as_new_ones() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.crash(3);
    cloud.publish_text("lost with the majority");
    (1..=2).for_each(|n| cloud.crash(n));
    cloud.acknowledged = cloud.acknowledged.replace("lost with the majority\n", "");
    cloud.start(3);
    let old = cloud.plan.clone();
    recover(&mut cloud, 3, &[3, 1, 2]);
    cloud.publish(2);
    // They have not heard of the new plan.
    let new = std::mem::replace(&mut cloud.plan, old);
    (1..=2).for_each(|n| cloud.start(n));
    cloud.plan = new;
    cloud.run(5 * SECOND);
    cloud.assert_whole();
    assert_eq!(cloud.leader(), Some(3));
}

#[test]
fn survey_names_the_best_survivor() {
    let mut cloud = Cloud::running(plan(&[1, 2, 3, 4, 5]));
    cloud.crash(4);
    cloud.publish(1);
    cloud.settle();
    (1..=3).for_each(|n| cloud.crash(n));
    cloud.start(4);
    cloud.with(4, |group, _| group.survey());
    cloud.run_until(|cloud| cloud[4].surveyed.len() == 2);
    let (best, holding) = cloud[4].surveyed.iter().max_by_key(|(_, holding)| **holding).unwrap();
    assert_eq!((*best, holding.unwrap().next_position), (BrokerId(5), 7));
}

#[test]
fn recovery_without_a_survivor_passes_the_positions_of_earlier_recoveries() {
    let mut cloud = Cloud::new(plan(&[1]));
    cloud.plan.generation = 5;
    cloud.start(2);
    recover(&mut cloud, 2, &[2]);
    cloud.publish(1);
    assert_eq!(cloud[2].owner.next_position, 6_000_000_001);
}

#[test]
fn recovery_that_loses_power_at_any_write_is_finished_after_the_restart() {
    for changes in 0..40 {
        let mut cloud = Cloud::running(plan(&[1, 2, 3]));
        (1..=2).for_each(|n| cloud.crash(n));
        cloud[3].disk.controls().stops = Some(Moment::AfterChanges(changes));
        recover(&mut cloud, 3, &[3]);
        cloud.crash(3);
        cloud.start(3);
        cloud.publish(1);
        cloud.assert_whole();
        assert!(cloud[3].owner.next_position > 1_000_000_000);
    }
}
