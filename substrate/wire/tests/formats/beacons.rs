use proptest::prelude::*;
use tidings_wire::admin::{Beacon, Offer};
use tidings_wire::build;

#[test]
fn only_a_call_of_full_length_and_this_version_counts() {
    let mut call = Beacon::Call.encode().unwrap();
    assert_eq!(Beacon::decode(&call), Some(Beacon::Call));
    assert_eq!(Beacon::decode(&call[..call.len() - 1]), None);
    call[7] += 1;
    assert_eq!(Beacon::decode(&call), None);
}

proptest! {
    #![proptest_config(super::seeded(300))]

    #[test]
    fn an_answer_comes_back_whole_and_is_never_longer_than_a_call(
        name in ".{0,40}",
        urls in proptest::collection::vec(".{0,200}", 0..8),
        load: u8,
        cut: prop::sample::Index,
    ) {
        let is_short = name.len() + urls.concat().len() < 150;
        let answer = Beacon::Answer(build!(Offer { name: name, urls: urls, load: load }));
        let datagram = answer.encode();
        prop_assert!(datagram.is_some() || !is_short);
        if let Some(datagram) = datagram {
            prop_assert!(datagram.len() <= Beacon::LENGTH);
            prop_assert_eq!(Beacon::decode(&datagram), Some(answer));
            prop_assert_eq!(Beacon::decode(&datagram[..cut.index(datagram.len())]), None);
        }
    }
}
