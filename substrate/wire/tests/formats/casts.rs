use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tidings_wire::cast::{AnyPass, BulletinReader, BulletinWriter, Invitation, Tune, Wish};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::Packet;
use tidings_wire::{Code, Draft, LogName, Notice, Refusal, Timestamp, build};

use crate::records::encode;

/// Messages at every other position after 10, and nothing more up to 100.
fn flushes(bodies: &[Vec<u8>], largest: usize) -> Vec<Vec<u8>> {
    let mut writer = BulletinWriter::new(10);
    for (position, body) in (11..).step_by(2).zip(bodies) {
        writer.add(position, Timestamp::from_micros(7), &encode(&Draft::new("a/b", body)));
    }
    writer.advance(100);
    writer.finish(largest)
}

#[test]
fn the_bytes_of_version_1_do_not_change() {
    let record = encode(&Draft::new("a/b", b"x"));
    let fields: [&[u8]; 6] =
        [&[1, 3], &10u64.to_le_bytes(), &100u64.to_le_bytes(), &11u64.to_le_bytes(), &7i64.to_le_bytes(), &record];
    assert_eq!(flushes(&[b"x".to_vec()], 1000), [fields.concat()]);
}

#[test]
fn packets_and_notices_come_back_whole_and_a_pass_is_never_shown() {
    let log = LogName { topic: 3, shard: 0 };
    let tune = Tune { key: 1, log, wish: Wish::Leave, through: 9 };
    let invited = Notice::Invited(Box::new(build!(Invitation { log: log, pass: AnyPass::new(&(u64::MAX, "secret")) })));
    let uninvited = Notice::Uninvited { log, topic: "a".into(), refusal: Refusal::new(Code::Denied, "no") };
    assert!(!format!("{invited:?}").contains("secret"));

    let mut out = FrameBuffer::default();
    out.tune(&tune);
    out.notice(1, &invited);
    out.notice(1, &uninvited);
    let (frames, mut assembler) = (out.take(), Assembler::new(1000));
    let mut unread = &frames[..];
    for expected in [Packet::Tune(tune), Packet::Notice(1, invited), Packet::Notice(1, uninvited)] {
        assert_eq!(Packet::decode(assembler.next(&mut unread).unwrap().unwrap()), Ok(expected));
    }
}

#[test]
fn a_bulletin_over_the_limit_is_refused() {
    let mut reader = BulletinReader::new(500);
    assert!(flushes(&[vec![0; 1000]], 100).into_iter().any(|flush| reader.take(flush.into()).is_err()));
}

proptest! {
    #![proptest_config(super::seeded(300))]

    #[test]
    fn a_bulletin_comes_back_whole_however_it_is_split(bodies in vec(vec(any::<u8>(), 0..200), 0..8), largest in 3..900usize) {
        let (mut reader, mut read) = (BulletinReader::new(1 << 20), Vec::new());
        for flush in flushes(&bodies, largest) {
            prop_assert!(flush.len() <= largest && read.is_empty());
            read.extend(reader.take(flush.into()).unwrap());
        }
        prop_assert_eq!((read[0].after(), read[0].through()), (10, 100));
        let messages: Vec<_> = read[0].messages().map(|(position, _, record)| (position, record.body().to_vec())).collect();
        prop_assert_eq!(messages, (11..).step_by(2).zip(bodies).collect::<Vec<_>>());
    }

    #[test]
    fn one_whose_beginning_was_missed_is_passed_over(missed in 1..10usize) {
        let mut reader = BulletinReader::new(1 << 20);
        for flush in flushes(&[vec![0; 1000]], 100).into_iter().skip(missed) {
            prop_assert_eq!(reader.take(flush.into()), Ok(None));
        }
    }

    #[test]
    fn damage_never_gives_positions_out_of_order(at: Index, byte: u8, cut: Index) {
        let mut flush = flushes(&[vec![1; 5], vec![2; 5], vec![3; 5]], 1000).remove(0);
        *at.get_mut(&mut flush) = byte;
        for bytes in [flush[..cut.index(flush.len())].to_vec(), flush] {
            if let Ok(Some(bulletin)) = BulletinReader::new(1000).take(bytes.into()) {
                let positions: Vec<_> = [bulletin.after()].into_iter().chain(bulletin.messages().map(|it| it.0)).collect();
                prop_assert!(positions.is_sorted_by(|a, b| a < b) && positions.last() <= Some(&bulletin.through()));
            }
        }
    }
}
