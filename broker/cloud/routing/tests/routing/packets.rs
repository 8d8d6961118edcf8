//! Packets that no sound broker sends.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use tidings_routing::Class;
use tidings_routing::machine::Event;

use crate::lines::open;
use crate::network::{Network, ms};

/// A chain of three that has lines open, with the packets to broker 1 recorded.
fn conversation() -> Network {
    let mut network = Network::new(1, 3, |a, b| b == a + 1);
    network.recorded = Some(Vec::new());
    let mut network = network.started();
    open(&mut network, 3, 1, Class::Bulk);
    network.paused.insert(1, network.now + ms(1200));
    network.run(ms(1500));
    for (from, to) in [(1, 3), (3, 1)] {
        let (here, there) = open(&mut network, from, to, Class::Bulk);
        for (broker, line) in [here, there] {
            network.at(broker).send(line, "a message".into()).unwrap();
        }
        network.run(ms(20));
    }
    network
}

#[test]
fn a_packet_of_no_known_kind_or_cut_short_closes_its_link() {
    for bad in [&[][..], &[99], &[1, 0, 0], &[2, 1], &[4; 20]] {
        let mut network = conversation();
        let (now, link) = (network.now, network.recorded.take().unwrap().pop().unwrap().0);
        network.at(1).handle_packet(now, link, bad);
        assert_eq!(network.at(1).poll_event(now), Some(Event::Close(link)));
    }
}

#[test]
fn old_packets_played_again_open_no_line_and_change_no_route() {
    let mut network = conversation();
    let (now, routes, packets) = (network.now, network.at(1).view().routes(), network.recorded.take().unwrap());
    assert!(packets.iter().map(|(_, packet)| packet[0]).collect::<BTreeSet<_>>().is_superset(&(1..=6).collect()));
    for (link, packet) in packets.iter().chain(packets.iter().rev()) {
        network.at(1).handle_packet(now, *link, packet);
    }
    network.run(ms(100));
    assert_eq!((network.incoming.len(), network.at(1).view().routes()), (0, routes));
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Real packets with bytes changed. Segments also get other sequence numbers, so that their items are read.
    #[test]
    fn damaged_packets_never_panic_nor_lead_a_route_off_the_links(
        damage in prop::collection::vec((any::<Index>(), any::<Index>(), any::<u8>(), 0..4u8), 1..40),
    ) {
        let mut network = conversation();
        let mut packets = network.recorded.take().unwrap();
        packets.dedup_by(|(_, a), (_, b)| a[0] == 1 && b[0] == 1);
        for (which, place, byte, sequence) in damage {
            let (now, (link, mut packet)) = (network.now, which.get(&packets).clone());
            if packet[0] == 4 {
                packet[43] = sequence;
            }
            *place.get_mut(&mut packet) = byte;
            network.at(1).handle_packet(now, link, &packet);
            network.run(ms(2));
        }
        network.run(ms(300));
        for machine in network.machines.values() {
            let neighbours: BTreeSet<_> = machine.links().iter().map(|link| link.to).collect();
            prop_assert!(machine.view().routes().values().all(|via| neighbours.contains(via)));
        }
    }
}
