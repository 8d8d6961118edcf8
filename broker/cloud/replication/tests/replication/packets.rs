//! No packet makes a group panic.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tidings_replication::Group;
use tidings_wire::admin::BrokerId;

use crate::cloud::{Cloud, LOG, plan};

/// A group that has sent every kind of packet.
fn busy() -> Cloud {
    let mut cloud = Cloud::running(plan(&[1, 2, 3]));
    cloud.replan(plan(&[2, 1, 3]));
    cloud.publish(2);
    cloud.crash(2);
    cloud.publish(1);
    cloud.start(2);
    cloud.settle();
    cloud
}

#[test]
fn every_packet_may_come_again_in_any_order() {
    let mut cloud = busy();
    let mut old = cloud.sent.clone();
    cloud.random.shuffle(&mut old);
    for (from, to, packet) in old {
        assert_eq!(Group::addressee(&packet), Some(LOG));
        cloud.with(to, |group, now| group.receive(now, BrokerId(from), packet));
        cloud.step();
    }
    cloud.publish(1);
    cloud.assert_whole();
}

#[test]
fn packet_of_another_version_is_for_nobody() {
    let mut packet = busy().sent[0].2.to_vec();
    packet[0] = 2;
    assert_eq!(Group::addressee(&packet), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Brokers trust each other, so such packets may make replicas disagree. They must do no worse.
    #[test]
    fn altered_packets_never_panic(
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), any::<u8>(), any::<bool>()), 300)
    ) {
        let mut cloud = busy();
        let sent = cloud.sent.clone();
        let now = cloud.now;
        let mut groups: BTreeMap<_, _> = (1..=3).map(|n| (n, cloud[n].group.take().unwrap())).collect();
        for (which, place, byte, cuts) in edits {
            let (from, to, packet) = which.get(&sent);
            let mut packet = packet.to_vec();
            let place = place.index(packet.len());
            if cuts { packet.truncate(place) } else { packet[place] = byte % 32 }
            let group = groups.get_mut(to).unwrap();
            group.receive(now, BrokerId(*from), Bytes::from(packet));
            prop_assert!((0..1000).any(|_| !group.work(now)));
        }
    }
}
