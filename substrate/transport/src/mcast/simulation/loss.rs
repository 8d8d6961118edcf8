//! What is lost is repaired, cheaply, or else reported.

use super::*;
use crate::mcast::MAX_FLUSH;

#[test]
fn everything_arrives_in_order_through_loss_reordering_and_duplication() {
    for (seed, (flush_size, flushes)) in (0..).zip([(1, 3000), (700, 500), (20_000, 60), (MAX_FLUSH, 3)].repeat(2)) {
        let is_sealed = seed >= 4;
        let mut world = World::new(seed, Options::default().sealed(is_sealed), 4, Path::rough(0.1));
        world.flush_size = flush_size;
        let time = world.send(if is_sealed { flushes.min(100) } else { flushes }, 0);
        println!("{time:?} for {} bytes: {:?}", world.payload, world.sender.statistics());
        assert_eq!(world.losses(), [0; 4]);
        world.run_until(|world| world.sender.is_settled());
    }
}

#[test]
fn a_lost_tail_is_repaired_within_moments() {
    let mut world = World::new(1, Options::default().sealed(true), 3, Path::CLEAN);
    (world.flush_size, world.goal, world.uplink.loss) = (100, 1, 1.0);
    world.run_until(|world| world.shared_losses == 1);
    world.uplink.loss = 0.0;
    assert!(world.send(0, 0) < Duration::from_millis(20));
    assert_eq!((world.losses(), world.sender.statistics().repairs), (vec![0; 3], 1));
}

#[test]
fn a_loss_that_a_hundred_share_is_asked_for_by_few_and_repaired_once() {
    let mut world = World::new(2, Options::default(), 100, Path::CLEAN);
    (world.flush_size, world.uplink.loss) = (1000, 0.2);
    for _ in 0..200 {
        world.send(1, 0);
    }
    let (statistics, losses) = (world.sender.statistics(), world.shared_losses);
    println!("{losses} losses: {statistics:?}");
    assert!(losses > 20 && statistics.requests < 6 * losses);
    assert_eq!((statistics.repairs, world.losses()), (losses, vec![0; 100]));
}

#[test]
fn more_receivers_cost_the_sender_no_more_bytes() {
    let [four, ten] = [4, 10].map(|receivers| {
        let mut world = World::new(3, Options::default(), receivers, Path::CLEAN);
        world.send(200, 0);
        let statistics = world.sender.statistics();
        println!("{statistics:?}");
        assert!(statistics.bytes < world.payload * 103 / 100);
        statistics.bytes
    });
    assert!(ten < four * 101 / 100);
}

#[test]
fn a_receiver_that_cannot_ask_is_told_what_it_lost() {
    let mut world = World::new(4, Options::default(), 2, Path::CLEAN);
    (world.hosts[0].is_mute, world.hosts[0].path.loss) = (true, 0.1);
    world.send(10, 0);
    assert!(world.hosts[0].lost > 0 && world.hosts[1].lost == 0);
}

#[test]
fn silence_is_told_once_and_the_stream_goes_on_after_it() {
    let mut world = World::new(5, Options::default(), 1, Path::rough(0.1));
    // It ends between two heartbeats, so that none is on its way.
    world.run_for(Duration::from_millis(10_100));
    assert_eq!((world.hosts[0].silences, world.hosts[0].machine.is_hearing()), (0, Some(true)));

    world.uplink.loss = 1.0;
    assert!(world.run_until(|world| world.hosts[0].silences == 1) <= Duration::from_secs(2));
    world.run_for(Duration::from_secs(10));
    assert_eq!((world.hosts[0].silences, world.sender.statistics().receivers), (1, 0));

    world.uplink.loss = 0.0;
    world.run_until(|world| world.sender.statistics().receivers == 1);
    world.send(10, 0);
    assert_eq!(world.losses(), [0]);
}

#[test]
fn a_fresh_pass_is_served_from_its_start_and_a_stale_one_begins_with_a_loss() {
    let mut world = World::new(6, Options::default().sealed(true), 1, Path::CLEAN);
    world.send(3, 0);
    let pass = world.sender.pass(world.now);
    world.send(20, 0);
    world.join(pass.clone(), Path::CLEAN);
    world.send(5, 0);
    world.run_for(Duration::from_secs(6));
    world.join(pass, Path::CLEAN);
    world.send(0, 0);
    world.send(5, 0);
    assert_eq!(world.losses(), [0, 0, 25]);
}
