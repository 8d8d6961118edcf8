use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use tidings_trust::{Opener, Protector, RepeatGuard, Wallet};
use tidings_wire::{Draft, Limits, Records};

use crate::seeded;
use crate::world::*;

/// Whether the guard lets each `(producer, sequence, position)` pass.
fn passes(wallet: &Wallet, guard: &mut RepeatGuard, in_transaction: bool, deliveries: &[(u64, u64, u64)]) -> Vec<bool> {
    let (mut protector, mut opener, limits, mut out) =
        (Protector::default(), Opener::default(), Limits::default(), Vec::new());
    let mut batch = protector.begin(wallet, &limits, &mut out);
    if in_transaction {
        batch.in_transaction();
    }
    for &(producer, sequence, _) in deliveries {
        let mut draft = Draft::new("orders", b"");
        (draft.producer, draft.sequence) = (producer, sequence);
        batch.push(&read(&encode(&draft))).unwrap();
    }
    batch.finish();
    let check = |(record, &(_, _, position))| {
        guard.check(&opener.open(wallet, &record, &mut Vec::new()).unwrap(), position).is_ok()
    };
    Records::new(&out).zip(deliveries).map(check).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn in_any_order_a_message_passes_at_its_first_position_alone(
        deliveries in vec((0..2u64, prop_oneof![0..12u64, Just(u64::MAX)], 0..3u64), 1..80),
    ) {
        let deliveries: Vec<_> = deliveries.iter().map(|&(by, nth, shift)| (by, nth, nth.wrapping_add(shift))).collect();
        let mut first = BTreeMap::new();
        let expected: Vec<_> = deliveries.iter().map(|&(by, nth, at)| *first.entry((by, nth)).or_insert(at) == at).collect();

        let wallet = World::new().publisher("ada", "**");
        prop_assert_eq!(passes(&wallet, &mut RepeatGuard::default(), false, &deliveries), expected);
    }
}

#[test]
fn a_repeat_from_long_ago_is_caught_but_a_late_transaction_is_none() {
    let wallet = World::new().publisher("ada", "**");
    let with_holes: Vec<_> = (1..=3000).map(|nth| (1, 2 * nth, 3 * nth)).collect();
    for in_transaction in [false, true] {
        let mut guard = RepeatGuard::default();
        assert!(!passes(&wallet, &mut guard, in_transaction, &with_holes).contains(&false));

        let late = [(1, 2, 3), (1, 3, 4), (1, 5998, 9001), (1, 1, 9002)];
        assert_eq!(passes(&wallet, &mut guard, in_transaction, &late), [true, true, false, in_transaction]);
    }
}

#[test]
fn nobody_can_use_up_the_sequences_of_another() {
    let mut world = World::new();
    let (eve, ada, mut guard) = (world.publisher("eve", "**"), world.publisher("ada", "**"), RepeatGuard::default());
    assert_eq!(passes(&eve, &mut guard, false, &[(1, 1, 1)]), [true]);
    assert_eq!(passes(&ada, &mut guard, false, &[(1, 1, 2), (1, 1, 3)]), [true, false]);
}

#[test]
fn publishers_that_have_long_been_silent_are_forgotten_and_busy_ones_are_not() {
    let (wallet, mut guard) = (World::new().publisher("ada", "**"), RepeatGuard::default());
    let crowd: Vec<_> = (1..16_000).map(|nth| if nth % 1000 == 0 { (1, 1, 1) } else { (nth, 1, nth) }).collect();
    assert!(!passes(&wallet, &mut guard, false, &crowd).contains(&false));
    assert_eq!(passes(&wallet, &mut guard, false, &[(1, 1, 20_000), (2, 1, 20_001)]), [false, true]);
}
