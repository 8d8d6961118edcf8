//! Scenarios, and seeded chaos. The world checks every list and every message as it comes.

use std::collections::BTreeSet;
use std::time::Duration;

use tidings_domain::machine::{Config, Machine, Phase};
use tidings_domain::{Error, Event, MOST_MEMBERS, MemberId};

use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);

/// `TIDINGS_DOMAIN_SEEDS` asks for more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TIDINGS_DOMAIN_SEEDS").map_or(12, |count| count.parse().unwrap())
}

/// `missed 3`, `missed ?` or `unconfirmed 3`, of those about one member.
fn notices(world: &World, at: MemberId, about: MemberId) -> Vec<String> {
    let words = world.nodes[&at].notices.iter().filter_map(|notice| match notice {
        Event::Missed { from, count } if from.id() == about => {
            Some(format!("missed {}", count.map_or("?".to_owned(), |count| count.to_string())))
        }
        Event::Unconfirmed { to, count } if to.id() == about => Some(format!("unconfirmed {count}")),
        _ => None,
    });
    words.collect()
}

#[test]
fn members_are_listed_as_they_came_whatever_their_clocks_say() {
    for seed in seeds() {
        let (world, ids) = World::of::<4>(seed);
        assert_eq!((world.list_of(ids[3]), world.nodes[&ids[3]].shown.number()), (ids.to_vec(), 4));
    }
}

#[test]
fn those_that_start_at_once_end_in_one_domain() {
    for seed in seeds() {
        let mut world = World::new(seed);
        (0..5).for_each(|_| _ = world.start(0));
        world.settle();
        world.assert_all_hear_all();
    }
}

#[test]
fn the_oldest_succeeds_a_coordinator_that_dies() {
    let (mut world, [first, second, third]) = World::of(1);
    world.nodes.remove(&first);
    world.send(third, None, 8).unwrap();
    world.settle();
    assert_eq!(world.list_of(third), [second, third]);
    assert_eq!(notices(&world, third, first), ["missed ?", "unconfirmed 1"]);
    assert_eq!(world.received(second, third), 1);
}

#[test]
fn one_that_leaves_has_delivered_everything() {
    for seed in seeds() {
        let (mut world, [first, second, third]) = World::of(seed);
        world.at(third).deafness = 0.5;
        (0..100).for_each(|_| assert!(world.send(first, None, 5000).unwrap()));
        world.at(first).machine.begin_leaving();
        assert!(matches!(world.send(first, None, 8), Err(Error::Left)));
        world.run(3 * SECOND);
        assert_eq!(world.list_of(third), [second, third]);
        for id in [second, third] {
            assert_eq!((world.received(id, first), notices(&world, id, first)), (100, vec![]));
        }
    }
}

#[test]
fn one_that_leaves_remembers_who_dropped_out_without_its_last_message() {
    let (mut world, [leaver, dead, _]) = World::of(1);
    world.nodes.remove(&dead);
    world.send(leaver, None, 8).unwrap();
    world.at(leaver).machine.begin_leaving();
    while world.at(leaver).machine.members().has(dead) {
        assert!(world.now < 60 * SECOND);
        world.step();
    }
    let machine = &world.nodes[&leaver].machine;
    assert_eq!(machine.unconfirmed().count(), 0);
    assert_eq!(Vec::from_iter(machine.unreached()), [dead.to_string()]);
}

#[test]
fn a_member_confirms_nothing_of_a_sender_that_it_has_not_listed() {
    let ids @ [first, second, third] = [1, 2, 3].map(MemberId);
    let mut machines = ids.map(|me| {
        let mut machine = Machine::new(Config { me, name: me.to_string(), urls: Vec::new(), clock: 0, grace: SECOND });
        machine.set_reachable(Duration::ZERO, &ids.into_iter().filter(|&id| id != me).collect());
        ids.into_iter().filter(|&id| id != me).for_each(|id| machine.handle_line(id));
        machine
    });
    let carry = |machines: &mut [Machine; 3], from: MemberId, to: MemberId| {
        let [sender, receiver] = machines.get_disjoint_mut([from.0 as usize - 1, to.0 as usize - 1]).unwrap();
        sender.tick(Duration::ZERO);
        while let Some(letter) = sender.poll_letter(to) {
            receiver.handle_letter(Duration::ZERO, from, &letter).unwrap();
        }
    };
    // The coordinator's list reaches the second, and never the third.
    machines[0].allow_founding();
    for (from, to) in [(second, first), (third, first), (first, second)] {
        carry(&mut machines, from, to);
    }
    assert!(machines[1].send(Some(third), b"lost").unwrap());
    carry(&mut machines, second, third);
    carry(&mut machines, third, second);
    assert!(machines[2].members().is_empty());

    let sender = &mut machines[1];
    sender.set_reachable(Duration::ZERO, &BTreeSet::new());
    sender.tick(2 * SECOND);
    let mut events = std::iter::from_fn(|| sender.poll_event());
    assert!(events.any(|event| matches!(event, Event::Unconfirmed { to, count: 1 } if to.id() == third)));
}

#[test]
fn a_healed_partition_has_the_old_order_and_is_told_what_it_missed() {
    for seed in seeds() {
        let (mut world, ids @ [first, second, third, _]) = World::of(seed);
        [first, third].into_iter().for_each(|id| world.at(id).side = 1);
        world.send(first, Some(second), 8).unwrap();
        world.settle();
        assert_eq!(world.list_of(third), [first, third]);
        (0..5).for_each(|_| assert!(world.send(first, None, 8).unwrap()));
        [first, third].into_iter().for_each(|id| world.at(id).side = 0);
        world.settle();
        assert_eq!(world.list_of(second), ids);
        assert_eq!(notices(&world, second, first), ["missed ?", "missed 6"]);
        assert_eq!(notices(&world, third, first), [""; 0]);
        world.assert_all_hear_all();
    }
}

#[test]
fn a_member_that_does_not_read_holds_back_only_what_is_for_it() {
    let (mut world, [sender, slow, quick]) = World::of(1);
    world.at(slow).is_reading = false;
    let mut sent = 0;
    for _ in 0..200 {
        sent += u64::from(world.send(sender, None, 50_000).unwrap());
        world.step();
    }
    assert_eq!(sent, 42, "the window is 2 MiB");
    assert!(!world.send(sender, Some(slow), 8).unwrap() && world.send(sender, Some(quick), 8).unwrap());
    world.at(slow).is_reading = true;
    world.settle();
    assert_eq!([slow, quick].map(|id| world.received(id, sender)), [42, 43]);
    world.assert_all_hear_all();
}

#[test]
fn multicast_serves_those_whom_it_reaches_while_it_does() {
    let (mut world, [sender, hearing]) = World::of(1);
    let deaf = world.start(0);
    world.at(deaf).deafness = 1.0;
    world.settle();
    let round = |world: &mut World| {
        (0..10).for_each(|_| assert!(world.send(sender, None, 8).unwrap()));
        world.settle();
        [hearing, deaf].map(|id| (world.received(id, sender), world.nodes[&id].machine.statistics().by_multicast))
    };
    assert_eq!(round(&mut world), [(10, 10), (10, 0)]);
    world.at(hearing).deafness = 1.0;
    assert_eq!(round(&mut world), [(20, 10), (20, 0)]);
    world.at(hearing).deafness = 0.0;
    world.run(6 * SECOND);
    assert_eq!(round(&mut world), [(30, 20), (30, 0)]);
}

#[test]
fn a_full_domain_shuts_the_youngest_out() {
    let (mut world, [first]) = World::of(1);
    (0..MOST_MEMBERS).for_each(|_| _ = world.start(0));
    let count = |world: &World, phase| world.nodes.values().filter(|node| node.machine.phase() == phase).count();
    while count(&world, Phase::Joining) > 0 {
        assert!(world.now < 30 * SECOND);
        world.step();
    }
    assert_eq!((count(&world, Phase::ShutOut), world.nodes[&first].machine.members().len()), (1, MOST_MEMBERS));
}

#[test]
fn chaos_loses_nothing_silently_and_ends_in_one_domain() {
    // A leaver that comes back with its last messages, and a node that is forgotten just before it is met again.
    for seed in seeds().chain([83, 409]) {
        let (mut world, _) = World::of::<3>(seed);
        for _ in 0..600 {
            let ids: Vec<_> = world.nodes.keys().copied().collect();
            let [one, other] = [(); 2].map(|()| ids[world.random.usize(..ids.len())]);
            let staying = world.nodes.values().filter(|node| node.machine.phase() == Phase::Joined).count();
            match world.random.u8(..100) {
                0..2 if ids.len() < 6 => _ = world.start(0),
                2 if staying > 2 => _ = world.nodes.remove(&one),
                3 if staying > 2 => world.at(one).machine.begin_leaving(),
                4..8 => world.at(one).side = u8::from(world.random.u8(..3) == 0),
                8..12 => world.at(one).is_reading ^= true,
                12..16 => world.at(one).deafness = [0.0, 0.3, 1.0][world.random.usize(..3)],
                16..26 => world.break_line(one, other),
                _ => {
                    for _ in 0..world.random.u8(..6) {
                        let (to, size) = (world.random.bool().then_some(other), 8 << world.random.u8(..17));
                        let _refused = world.send(one, to, size);
                    }
                }
            }
            world.step();
        }
        world.nodes.values_mut().for_each(|node| (node.side, node.is_reading) = (0, true));
        world.run(5 * SECOND);
        world.settle();
        world.assert_all_hear_all();
    }
}
