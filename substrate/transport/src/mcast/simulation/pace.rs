//! The sender goes as fast as those who keep up.

use super::*;

/// About 50 MB, or a second's worth.
const FLUSHES: u64 = 1000;

/// How much longer the others take for their flushes once the first receiver is hindered.
fn delay_by(hinder: impl Fn(&mut Host)) -> (Duration, World) {
    let unhindered = World::new(1, Options::default(), 3, Path::CLEAN).send(FLUSHES, 0);
    let mut world = World::new(1, Options::default(), 3, Path::CLEAN);
    hinder(&mut world.hosts[0]);
    let delay = world.send(FLUSHES, 1).saturating_sub(unhindered);
    println!("{unhindered:?} and {delay:?}: {:?}", world.sender.statistics());
    assert_eq!(world.losses()[1..], [0, 0]);
    (delay, world)
}

#[test]
fn a_frozen_receiver_holds_the_others_back_once_and_is_followed_again_later() {
    let (delay, mut world) = delay_by(|host| host.is_frozen = true);
    assert!(delay < PATIENCE * 3 / 2);
    assert_eq!(world.sender.statistics().lagging, 1);

    world.hosts[0].is_frozen = false;
    world.send(0, 0);
    world.send(20, 0);
    assert_eq!((world.losses(), world.sender.statistics().lagging), (vec![FLUSHES, 0, 0], 0));
}

#[test]
fn a_slow_user_holds_the_others_back_for_moments_and_is_told_its_loss() {
    let (delay, mut world) = delay_by(|host| host.work = Duration::from_millis(20));
    assert!(delay < PATIENCE * 3);
    world.send(0, 0);
    assert!(world.hosts[0].lost > 0);
}

#[test]
fn so_does_a_slow_link() {
    let (delay, mut world) = delay_by(|host| host.path.bytes_a_second = 1e6);
    assert!(delay < PATIENCE * 3);
    assert!(world.sender.statistics().bytes < world.payload * 120 / 100);
    world.send(0, 0);
    assert!(world.hosts[0].lost > 0);
}

#[test]
fn repairs_for_a_slow_link_do_not_crowd_out_the_stream() {
    // At these rates there is always a repair waiting, and the stream never gets far enough to fill a window.
    for (seed, bytes_a_second) in [(6, 2e6), (7, 5e6), (8, 10e6)] {
        let [unhindered, hindered] = [bytes_a_second, bytes_a_second / 20.0].map(|first| {
            let mut world = World::new(seed, Options::default(), 3, Path { bytes_a_second, ..Path::CLEAN });
            world.hosts[0].path.bytes_a_second = first;
            let time = world.send(200, 1);
            // A stream that rests repairs freely, which must not hold the next flush up.
            world.run_for(PATIENCE);
            let next = world.send(1, 1);
            println!("{time:?}, and {next:?} for the next: {:?}", world.losses());
            assert!(next < PATIENCE * 2 && world.losses()[1..] == [0, 0]);
            time
        });
        assert!(hindered < unhindered * 5 / 4 + PATIENCE * 3);
    }
}

#[test]
fn a_receiver_that_the_group_does_not_reach_holds_nobody_back() {
    let [unhindered, hindered] = [false, true].map(|has_deaf| {
        let mut world = World::new(8, Options::default(), 2, Path::CLEAN);
        if has_deaf {
            let pass = world.sender.pass(world.now);
            world.join(pass, Path::CLEAN);
            world.hosts[2].path.busy_until = Some(world.now + Duration::from_secs(3600));
            world.run_until(|world| world.sender.statistics().receivers == 3);
        }
        world.goal = 100;
        world.run_until(|world| world.hosts[..2].iter().all(|host| host.next > world.goal))
    });
    assert!(hindered < unhindered + PATIENCE / 10, "{unhindered:?} and {hindered:?}");
}

#[test]
fn a_patient_sender_waits_for_a_receiver_that_pauses() {
    let mut world = World::new(2, Options::default().with_patience(Duration::from_secs(10)), 3, Path::CLEAN);
    (world.hosts[0].is_frozen, world.goal) = (true, 200);
    world.run_for(Duration::from_secs(7));
    world.hosts[0].is_frozen = false;
    world.send(0, 0);
    assert_eq!(world.losses(), [0; 3]);
}

#[test]
fn receivers_that_are_all_slow_set_the_pace() {
    for receivers in [1, 3] {
        let mut world = World::new(3, Options::default(), receivers, Path::CLEAN);
        world.hosts.iter_mut().for_each(|host| host.work = Duration::from_millis(20));
        world.send(250, 0);
        assert_eq!(world.losses(), vec![0; receivers]);
    }
}

#[test]
fn a_narrow_uplink_is_filled_and_not_flooded() {
    let mut world = World::new(4, Options::default(), 4, Path::CLEAN);
    world.uplink.bytes_a_second = 5e6;
    let rate = world.send(200, 0).as_secs_f64().recip() * world.payload as f64;
    let statistics = world.sender.statistics();
    println!("{rate} bytes a second, {} overflows: {statistics:?}", world.uplink.overflows);
    assert!(rate > 4e6 && statistics.bytes < world.payload * 110 / 100);
    assert_eq!((world.losses(), statistics.lagging), (vec![0; 4], 0));
}

#[test]
fn a_receiver_that_leaves_is_not_waited_for() {
    let mut world = World::new(5, Options::default(), 2, Path::CLEAN);
    let mut batch = crate::datagram::Batch::default();
    world.hosts[0].machine.leave(world.now, &mut batch);
    world.hosts[0].is_frozen = true;
    world.post(world.now, None, batch.bytes().to_vec());
    assert!(world.send(20, 1) < PATIENCE / 2);
    assert_eq!(world.sender.statistics().receivers, 1);
}
