use proptest::prelude::*;
use tidings_wire::lossy::{Joiner, Parcel};
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{LogName, Timestamp};

fn head(key: u64, through: u64) -> DeliveryHead {
    DeliveryHead { key, log: LogName::default(), stored_time: Timestamp::default(), through }
}

fn cut(parcel: &Parcel, number: u32, size: usize) -> Vec<Vec<u8>> {
    (0..=u16::MAX).map_while(|index| parcel.datagram(number, index, size)).collect()
}

#[test]
fn messages_share_a_parcel_only_within_one_subscription_and_one_datagram() {
    let mut parcel = Parcel::new(4, head(1, 5), &[0; 100]);
    assert!(!parcel.try_add(head(2, 6), &[0; 100], 1200));
    while parcel.try_add(head(1, parcel.head().through + 1), &[0; 100], 1200) {}
    let [datagram] = &cut(&parcel, 0, 1200)[..] else { panic!("it takes several datagrams") };
    assert!(datagram.len() > 1090);
    let joined = Joiner::new(1200).add(datagram).unwrap().unwrap();
    let (after, last, _) = Parcel::decode(&joined).unwrap();
    assert_eq!((after, last), (4, head(1, 14)));
}

#[test]
fn a_parcel_beyond_the_bound_is_refused() {
    let (datagrams, mut joiner) = (cut(&Parcel::new(0, head(1, 1), &[0; 5000]), 0, 1200), Joiner::new(3000));
    assert!(datagrams.iter().any(|datagram| joiner.add(datagram).is_err()));
}

proptest! {
    #![proptest_config(super::seeded(300))]

    #[test]
    fn a_parcel_is_joined_exactly_if_every_piece_arrives(
        record in proptest::collection::vec(any::<u8>(), 0..4000),
        size in 200..1500usize,
        arrivals in proptest::collection::vec(any::<prop::sample::Index>(), 0..60),
    ) {
        let (datagrams, mut joiner) = (cut(&Parcel::new(7, head(1, 9), &record), 3, size), Joiner::new(1 << 20));
        prop_assert!(datagrams.iter().all(|datagram| datagram.len() <= size));
        let joined = arrivals.iter().find_map(|it| joiner.add(&datagrams[it.index(datagrams.len())]).unwrap());
        let is_complete = (0..datagrams.len()).all(|at| arrivals.iter().any(|it| it.index(datagrams.len()) == at));
        prop_assert_eq!(joined.is_some(), is_complete);
        if let Some(joined) = joined {
            let (after, read, items) = Parcel::decode(&joined).unwrap();
            prop_assert_eq!((after, read, &items[10..]), (7, head(1, 9), &record[..]));
        }
    }
}
