use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tidings_wire::{Draft, Grasp, Input, LogName, Transaction};

use crate::seeded;

prop_compose! {
    fn input()((durable, topic, shard, epoch, position) in any::<(u64, u64, u16, u64, u64)>()) -> Input {
        Input { grasp: Grasp { durable, log: LogName { topic, shard }, epoch }, position }
    }
}

fn transaction(inputs: &[Input], bodies: &[Vec<u8>]) -> Transaction {
    let mut transaction = Transaction::default();
    inputs.iter().for_each(|&input| transaction.consume(input));
    bodies.iter().for_each(|body| transaction.publish(&Draft::new("a", body)));
    transaction
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_transaction_reads_back_and_can_be_cut_only_between_its_records(
        inputs in vec(input(), 0..4),
        bodies in vec(vec(any::<u8>(), 0..20), 0..4),
    ) {
        let sent = transaction(&inputs, &bodies);
        let bytes = sent.encode();
        let read = Transaction::decode(&bytes).unwrap();

        prop_assert_eq!((read.inputs(), sent.encoded_length()), (&inputs[..], bytes.len()));
        prop_assert_eq!(read.records().map(|record| record.body()).collect::<Vec<_>>(), &bodies[..]);
        let readable = (0..bytes.len()).filter(|&length| Transaction::decode(&bytes[..length]).is_ok());
        prop_assert!(readable.eq((0..bodies.len()).map(|count| transaction(&inputs, &bodies[..count]).encoded_length())));
    }

    #[test]
    fn a_damaged_transaction_is_refused_or_read_without_loss(input in input(), edits in vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = transaction(&[input], &[b"one".to_vec(), b"two".to_vec()]).encode();
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        if let Ok(read) = Transaction::decode(&bytes) {
            prop_assert!(read.encode() == bytes && read.records().count() > 0);
        }
    }
}

#[test]
fn a_later_version_and_a_count_beyond_the_bytes_are_refused() {
    assert!(Transaction::decode(&[2, 0, 0, 0, 0]).unwrap_err().to_string().contains("version"));
    assert!(Transaction::decode(&[1, 255, 255, 255, 255]).is_err());
}
