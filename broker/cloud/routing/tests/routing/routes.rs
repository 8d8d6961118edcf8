//! Links and routes.

use tidings_routing::machine::{Event, Machine};
use tidings_routing::{Config, Directory, Status};
use tidings_wire::Code;
use tidings_wire::admin::BrokerId;

use crate::network::{Network, ms};

fn mesh(seed: u64, count: u64) -> Network {
    let mut network = Network::new(seed, count, |_, _| true).started();
    network.run(ms(1000));
    network
}

/// From 1 to 4 through 2 or through 3.
pub(crate) fn diamond(seed: u64) -> Network {
    Network::new(seed, 4, |a, b| a + b != 5)
}

/// Follows the routes hop by hop between every two brokers, and returns the most hops.
fn longest_walk(network: &Network) -> usize {
    let walk = |from, to| {
        let steps = std::iter::successors(Some(from), |&at| (at != to).then(|| network.via(at, to).unwrap()));
        let hops = steps.take(network.machines.len() + 1).count() - 1;
        assert!(hops < network.machines.len(), "a loop between {from} and {to}");
        hops
    };
    let ids = || network.machines.keys().copied();
    ids().flat_map(|from| ids().map(move |to| walk(from, to))).max().unwrap()
}

fn control_bytes(network: &Network) -> u64 {
    network.machines.values().flat_map(Machine::links).map(|link| link.sent.control).sum()
}

#[test]
fn a_small_cloud_has_one_link_a_pair_and_then_sends_only_heartbeats() {
    let mut network = mesh(1, 5);
    assert!(network.machines.values().all(|machine| machine.links().len() == 4));
    assert_eq!(longest_walk(&network), 1);
    assert_eq!(network.at(1).links()[0].quality.round_trip, ms(2));
    let before = control_bytes(&network);
    network.run(ms(10_000));
    assert_eq!(control_bytes(&network) - before, 5 * 4 * 100 * 34);
}

#[test]
fn a_chain_routes_through_its_middle() {
    let mut network = Network::new(1, 6, |a, b| b == a + 1).started();
    assert_eq!((network.via(1, 6), network.via(4, 1), longest_walk(&network)), (Some(2), Some(3), 5));
    assert_eq!(network.at(1).view().reachable[&BrokerId(6)].hops, 5);
}

#[test]
fn a_ring_goes_round_the_other_way_when_it_is_cut() {
    let mut network = Network::new(1, 6, |a, b| b == a + 1 || b == a + 5).started();
    network.run(ms(100));
    assert_eq!(network.via(1, 3), Some(2));
    network.both_ways(2, 3, |wire| wire.is_cut = true);
    network.run(ms(750));
    assert_eq!((network.via(1, 3), longest_walk(&network)), (Some(6), 5));
}

#[test]
fn brokers_that_only_dial_out_reach_each_other() {
    let mut network = Network::new(1, 3, |_, _| true);
    network.directory.members.extend([1, 3].map(|id| (BrokerId(id), Vec::new())));
    let network = network.started();
    assert_eq!((network.via(1, 3), network.via(3, 1)), (Some(2), Some(2)));
}

#[test]
fn a_seed_leads_to_a_broker_and_makes_no_second_link() {
    let mut network = Network::new(1, 2, |_, _| true);
    network.directory.members.insert(BrokerId(1), vec!["nowhere".into()]);
    network.directory.members.insert(BrokerId(2), Vec::new());
    network.directory.seeds.push("alias 1".into());
    let mut network = network.started();
    network.run(ms(1000));
    let before = control_bytes(&network);
    network.run(ms(20_000));
    assert_eq!(control_bytes(&network) - before, 2 * 200 * 34);
}

#[test]
fn a_silent_or_one_way_link_is_down_at_both_ends_in_time_and_recovers() {
    for (seed, is_one_way) in (0..20).zip([true, false].into_iter().cycle()) {
        let mut network = mesh(seed, 2);
        network.run(ms(seed * 7));
        network.wire(1, 2).is_cut = true;
        network.wire(2, 1).is_cut = !is_one_way;
        let took = network.run_until(ms(710), |network| (network.via(1, 2), network.via(2, 1)) == (None, None));
        assert!(took >= ms(500), "{took:?}");
        network.run(ms(seed * 500));
        network.all_wires(|wire| wire.is_cut = false);
        network.run_until(ms(2300), Network::is_whole);
    }
}

#[test]
fn a_dead_broker_is_gone_at_once_and_back_soon_after_it_starts() {
    for seed in 0..20 {
        let mut network = Network::new(seed, 3, |a, b| b == a + 1);
        // It is dialled, and cannot dial.
        network.directory.members.insert(BrokerId(2), Vec::new());
        let mut network = network.started();
        network.run(ms(1000));
        let incarnation = network.at(1).view().reachable[&BrokerId(3)].incarnation;
        network.kill(3, true);
        network.run_until(ms(20), |network| network.via(1, 3).is_none());
        network.run(ms(seed * 777));
        network.start(3);
        network.run_until(ms(600), Network::is_whole);
        assert_ne!(network.at(1).view().reachable[&BrokerId(3)].incarnation, incarnation);
    }
}

#[test]
fn a_pause_of_all_is_held_against_nobody() {
    let mut network = mesh(1, 3);
    let view = network.at(1).view().clone();
    network.paused.extend([(1, network.now + ms(5000)), (2, network.now + ms(5200)), (3, network.now + ms(5400))]);
    let end = network.now + ms(12_000);
    while network.now < end {
        network.step(end);
        assert_eq!(*network.at(1).view(), view);
    }
}

#[test]
fn routes_follow_delay_and_loss() {
    let mut network = diamond(1);
    network.both_ways(1, 2, |wire| wire.delay = ms(10));
    let mut network = network.started();
    network.run_until(ms(1000), |network| network.via(1, 4) == Some(3));
    network.both_ways(3, 4, |wire| wire.delay = ms(40));
    network.run_until(ms(5000), |network| network.via(1, 4) == Some(2));

    let mut network = diamond(2).started();
    network.run(ms(1000));
    let lossy = network.via(1, 4).unwrap();
    network.both_ways(lossy, 4, |wire| wire.loss = 0.2);
    network.run_until(ms(15_000), |network| network.via(1, 4) == Some(5 - lossy));
    network.run(ms(20_000));
    let loss = network.at(4).links()[lossy as usize - 2].quality.loss_permille;
    assert!((100..300).contains(&loss), "{loss}");
}

#[test]
fn equal_routes_do_not_flap_under_jitter_and_slight_loss() {
    for seed in 0..10 {
        let mut network = diamond(seed);
        network.all_wires(|wire| (wire.delay, wire.jitter, wire.loss) = (ms(10), ms(20), 0.01));
        let mut network = network.started();
        network.run(ms(5000));
        let (settled, end) = (network.via(1, 4), network.now + ms(120_000));
        while network.now < end {
            network.step(end);
            assert_eq!(network.via(1, 4), settled);
        }
    }
}

#[test]
fn a_status_spreads_when_it_really_changes_and_routes_avoid_a_draining_broker() {
    let mut network = diamond(1).started();
    network.run(ms(1000));
    let middle = network.via(1, 4).unwrap();
    let mut told = |load, is_draining| {
        let mut status = Status::default();
        (status.load, status.is_draining) = (load, is_draining);
        network.at(middle).set_status(status);
        network.run(ms(2100));
        (network.at(1).view().reachable[&BrokerId(middle)].status.load, network.via(1, 4).unwrap())
    };
    assert_eq!([told(50, false), told(59, false), told(60, true)], [(50, middle), (50, middle), (60, 5 - middle)]);
}

#[test]
fn a_large_cloud_keeps_few_links_and_the_preferred() {
    let mut network = Network::new(1, 40, |_, _| true);
    network.directory.seeds.push("alias 1".into());
    let mut network = network.started();
    let (now, mut directory) = (network.now, network.directory.clone());
    directory.preferred = (30..36).map(BrokerId).collect();
    network.at(2).set_directory(now, directory);
    network.run(ms(6000));
    let counts: Vec<_> = network.machines.values().map(|machine| machine.links().len()).collect();
    assert!(counts.iter().sum::<usize>() <= 40 * 8 + 12 && counts.iter().all(|&count| count <= 16), "{counts:?}");
    assert!((30..36).all(|id| network.via(2, id) == Some(id)));
    assert!(longest_walk(&network) <= 4);
}

#[test]
fn a_large_cloud_finds_the_only_links_there_are_and_keeps_them() {
    let mut network = Network::new(1, 16, |a, b| b == a + 1).started();
    let end = network.now + ms(15_000);
    while network.now < end {
        network.step(end);
        assert!(network.is_whole());
    }
}

#[test]
fn a_removed_broker_loses_its_links_and_is_told() {
    let mut network = mesh(1, 3);
    let (now, mut directory) = (network.now, network.directory.clone());
    directory.members.remove(&BrokerId(3));
    directory.removed.insert(BrokerId(3));
    [1, 2].into_iter().for_each(|id| network.at(id).set_directory(now, directory.clone()));
    network.run(ms(1000));
    assert_eq!((network.via(1, 3), network.via(3, 1), network.via(1, 2)), (None, None, Some(2)));
    assert_eq!([1, 3].map(|id| network.at(id).view().is_removed), [false, true]);
}

#[test]
fn a_greeting_for_another_cloud_or_broker_is_refused() {
    let (mut caller, mut directory) = (Machine::new(Config::new("a", BrokerId(1)), 1, ms(0)), Directory::default());
    directory.members.insert(BrokerId(2), vec!["url".into()]);
    caller.set_directory(ms(0), directory);
    let Some(Event::Dial { greeting, .. }) = caller.poll_event(ms(0)) else { panic!("it does not dial") };
    let refusal = |cloud, id| {
        let answer = Machine::new(Config::new(cloud, BrokerId(id)), 2, ms(0)).accept(ms(0), &greeting);
        answer.err().map(|refusal| refusal.code)
    };
    assert_eq!([refusal("a", 2), refusal("b", 2), refusal("a", 3)], [None, Some(Code::Conflict), Some(Code::NotFound)]);
}

#[test]
fn passing_members_that_have_forgotten_each_other_at_different_times_find_all_routes_again() {
    let mut network = Network::new(1, 5, |a, b| b == a + 1);
    for id in 1..=5 {
        let mut config = Config::new("cloud", BrokerId(id));
        config.has_passing_members = true;
        let mut machine = Machine::new(config, id, ms(0));
        machine.set_directory(ms(0), network.directory.clone());
        network.machines.insert(id, machine);
    }
    network.run_until(ms(60_000), Network::is_whole);
    // Broker 1 forgets 4 and 5, and broker 2, which was cut off from them later, does not.
    network.both_ways(1, 2, |wire| wire.is_cut = true);
    network.run(ms(40_000));
    network.both_ways(2, 3, |wire| wire.is_cut = true);
    network.run(ms(30_000));
    for (a, b) in [(1, 2), (2, 3)] {
        network.both_ways(a, b, |wire| wire.is_cut = false);
        network.run(ms(10_000));
    }
    assert!(network.is_whole());
}
