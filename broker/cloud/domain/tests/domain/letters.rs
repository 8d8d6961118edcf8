//! Whatever arrives, on a line or from the group, nothing panics.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use tidings_domain::MemberId;
use tidings_domain::machine::Beacon;

use crate::world::World;

/// The letters of a short life, of every kind.
static REAL: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let (mut world, [first]) = World::of(1);
    world.recorded = Some(Vec::new());
    let second = world.start(0);
    world.at(second).deafness = 1.0;
    world.settle();
    [Some(second), None].into_iter().for_each(|to| assert!(world.send(first, to, 8).unwrap()));
    world.at(first).machine.begin_leaving();
    world.settle();
    world.recorded.unwrap()
});

proptest! {
    #[test]
    fn real_letters_in_any_order_and_with_any_byte_changed_are_survived(
        steps in prop::collection::vec((any::<Index>(), prop::option::of((any::<Index>(), any::<u8>()))), 1..40),
    ) {
        let (mut world, [first, second]) = World::of(1);
        let (mut now, machine) = (world.now, &mut world.at(second).machine);
        for (letter, damage) in steps {
            let mut letter = letter.get(&REAL).to_vec();
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut letter) = byte);
            let letter = Bytes::from(letter);
            let outcome = machine.handle_letter(now, first, &letter);
            prop_assert!(outcome.is_ok() || damage.is_some());
            machine.handle_cast(first, &letter);
            now += Duration::from_millis(100);
            machine.tick(now);
            while machine.poll_event().is_some() || machine.poll_letter(first).is_some() {}
            prop_assert!(machine.members().has(second));
        }
    }

    #[test]
    fn a_beacon_is_read_whole_or_not_at_all(
        domain in any::<String>(),
        id in any::<u64>(),
        urls in prop::collection::vec(any::<String>(), 0..4),
        cut in any::<Index>(),
    ) {
        let beacon = Beacon { domain, member: MemberId(id), urls };
        let datagram = beacon.encode();
        prop_assert_eq!(Beacon::decode(&datagram), Some(beacon));
        prop_assert_eq!(Beacon::decode(&datagram[..cut.index(datagram.len())]), None);
    }
}

#[test]
fn a_beacon_leads_only_to_where_it_came_from() {
    let urls = ["tcp://192.0.2.9:1", "tcp://name.invalid:2", "tls://192.0.2.1:3?ca=file"].map(str::to_owned);
    let beacon = Beacon { urls: urls.to_vec(), ..Beacon::default() };
    assert_eq!(beacon.url_at([192, 0, 2, 1].into()).as_deref(), Some("tls://192.0.2.1:3"));
    assert_eq!(beacon.url_at([192, 0, 2, 2].into()), None);
}
