use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tidings_wire::admin::{Answer, DurableInfo, DurableOptions, Inquiry, Key, Request, Storage, TopicInfo};
use tidings_wire::frame::{FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{
    DeliveryHead, Hello, Packet, PublishHead, Receipt, Rejection, Subscribe, Unreadable, Welcome, take_delivered,
};
use tidings_wire::{Acknowledgement, Consumer, Grasp, Notes, Verdict};
use tidings_wire::{Clock, Code, Cursor, Draft, End, Filters, Gap, GapCause, LogName, Notice, Records, Refusal};
use tidings_wire::{Selection, Start, Timestamp, Unevaluated, build};

use crate::frames::assemble;
use crate::records::encode;
use crate::seeded;

fn packets(mut buffer: FrameBuffer) -> Vec<Vec<u8>> {
    assemble([&buffer.take()[..]], usize::MAX).unwrap()
}

fn write(packet: &Packet<'_>, out: &mut FrameBuffer) {
    match packet {
        Packet::Hello(hello) => out.hello(hello),
        Packet::Welcome(welcome) => out.welcome(welcome),
        Packet::Close(reason) => out.close_with(reason),
        Packet::Heartbeat => out.heartbeat(),
        Packet::Receipt(receipt) => out.receipt(receipt),
        Packet::Rejection(rejection) => out.rejection(rejection),
        Packet::Subscribe(it) => out.subscribe(it.key, it.credit, &it.selection),
        Packet::Unsubscribe(key) => out.unsubscribe(*key),
        Packet::Credit(key, bytes) => out.credit(*key, *bytes),
        Packet::Delivery(head, []) => out.progress(head),
        Packet::Notice(key, notice) => out.notice(*key, notice),
        Packet::Acknowledge(acknowledgement) => out.acknowledge(acknowledgement),
        Packet::Sync(number) => out.sync(*number),
        Packet::Request(number, request) => out.request(*number, request),
        Packet::Answer(number, outcome) => out.answer(*number, outcome),
        other => panic!("{other:?} is not written in one call"),
    }
}

prop_compose! {
    fn one_of_each()(
        (key, number, count, shard) in any::<(u64, u64, u32, u16)>(),
        text in "(?s).{0,12}",
        micros in -60_000_000_000_000_000..250_000_000_000_000_000i64,
    ) -> Vec<Packet<'static>> {
        let (log, time) = (LogName { topic: number, shard }, Timestamp::from_micros(micros));
        let (refusal, mut cursor) = (Refusal::new(Code::BadXml, &text), Cursor::new(&text));
        cursor.advance(log, key);
        let filters = Filters::new().xpath(&text).namespace(&text, "urn:a").any_namespace().regex("r").path_regex("p");
        let selection = Selection::new(&text).filtered(filters.selector("s").tag("t", &text)).by(Clock::Event);
        let selection = selection.starting(Start::Time(time)).ending(End::Position(number)).resuming(cursor);
        let options = DurableOptions::new().max_attempts(shard).key(Key::Header(text.clone()));
        let consumer = Consumer::group(&text).in_flight(count).only(Filters::new().selector("o")).options(options);
        let (selection, grasp) = (selection.consumed_by(consumer), Grasp { durable: key, log, epoch: number });
        let requests = [
            Request::Why { subscription: number.into(), about: Inquiry::From(Start::Time(time)) },
            Request::Resend { to: "billing".into(), selection: selection.clone() },
            Request::SeekDurable { name: text.clone(), to: Start::Position(key), dry_run: true },
        ];
        let durable = build!(DurableInfo { name: text.clone(), lag: key, consumers: vec![number] });
        let gap = build!(Gap { topic: text.clone(), from: key, to: number, cause: GapCause::Damage });
        let message = build!(Unevaluated { topic: text.clone(), position: key, reason: text.clone() });
        let notices = [
            Notice::Covered { log, through: key, until: Some(number) },
            Notice::Subscribed { id: key, revision: number },
            Notice::Refused(refusal.clone()),
            Notice::Gap { log, gap },
            Notice::Unevaluated { log, message },
            Notice::Deleted { log, topic: Some("alarms".to_owned()) },
            Notice::Attached(grasp),
            Notice::Released { log },
            Notice::Ended,
        ];
        let storage = if count % 2 == 0 { Storage::Disk } else { Storage::Memory };
        let mut packets = vec![
            Packet::Hello(Hello { versions: vec![1, shard], name: text.clone(), heartbeat_ms: key, ..Hello::default() }),
            Packet::Welcome(Welcome { cloud: text.clone(), client: key, ..Welcome::default() }),
            Packet::Close(refusal.clone()),
            Packet::Heartbeat,
            Packet::Receipt(Receipt { number, count, log, position: key, storage, duplicate: key % 2 == 0 }),
            Packet::Rejection(Rejection { number, count, refusal: refusal.clone() }),
            Packet::Subscribe(Box::new(Subscribe { key, credit: count, selection })),
            Packet::Unsubscribe(key),
            Packet::Credit(key, count),
            Packet::Delivery(DeliveryHead { key, log, stored_time: time, through: number }, &[]),
            Packet::Sync(key),
            Packet::Answer(key, Box::new(Ok(Answer::Durable(Box::new(durable))))),
            Packet::Answer(key, Box::new(Ok(Answer::Topics(vec![build!(TopicInfo { name: text, last: key })])))),
            Packet::Answer(key, Box::new(Err(refusal))),
        ];
        packets.extend(notices.map(|notice| Packet::Notice(key, notice)));
        packets.extend(requests.map(|request| Packet::Request(key, Box::new(request))));
        packets
    }
}

fn body_lengths() -> impl Strategy<Value = usize> {
    prop_oneof![6 => 0..100usize, 2 => 20_000..40_000usize, 1 => MAX_PAYLOAD - 100..MAX_PAYLOAD + 10]
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_packet_reads_back_and_none_is_mistaken_when_cut_short(sent in one_of_each()) {
        let mut buffer = FrameBuffer::default();
        sent.iter().for_each(|packet| write(packet, &mut buffer));
        let received = packets(buffer);

        prop_assert_eq!(received.iter().map(|it| Packet::decode(it).unwrap()).collect::<Vec<_>>(), sent);
        for packet in &received {
            for length in (0..packet.len()).filter(|length| *length < 40 || length + 3 > packet.len()) {
                let outcome = Packet::decode(&packet[..length]);
                prop_assert!(matches!(outcome, Err(_) | Ok(Packet::Unreadable(_))), "{outcome:?}");
            }
        }
    }

    #[test]
    fn an_acknowledgement_reads_back_and_is_refused_when_cut_before_its_reason(
        (key, durable, topic, shard, epoch, millis) in any::<(u64, u64, u64, u16, u64, u64)>(),
        positions in prop_oneof![9 => vec(any::<(u64, u64)>(), 0..4), 1 => vec(Just((1, 2)), 4000..4200)],
        reason in "(?s).{0,12}",
        verdict in 0..6usize,
    ) {
        let extend = Verdict::Extend(Duration::from_millis(millis));
        let verdicts =
            [Verdict::Retry(&reason), Verdict::Reject(&reason), Verdict::Done, extend, Verdict::Release, Verdict::Leave];
        let grasp = Grasp { durable, log: LogName { topic, shard }, epoch };
        let positions = positions.into_iter().map(|(start, end)| start..end).collect();
        let sent = Packet::Acknowledge(Acknowledgement { key, grasp, verdict: verdicts[verdict], positions });
        let mut buffer = FrameBuffer::urgent();
        write(&sent, &mut buffer);
        let packet = packets(buffer).remove(0);

        prop_assert_eq!(Packet::decode(&packet), Ok(sent));
        let needed = packet.len() - if verdict < 2 { reason.len() } else { 0 };
        prop_assert!((needed.saturating_sub(120)..needed).all(|length| Packet::decode(&packet[..length]).is_err()));
    }

    #[test]
    fn publishes_share_a_packet_only_within_one_frame_and_while_their_numbers_follow(
        publishes in vec((body_lengths(), prop_oneof![4 => Just(1), 1 => 2..4u64]), 1..12),
    ) {
        let (mut buffer, mut sent, mut received, mut number) = (FrameBuffer::default(), Vec::new(), Vec::new(), 0);
        for (fill, &(length, step)) in (0..).zip(&publishes) {
            number += step;
            let (body, head) = (vec![fill; length], PublishHead { number, settled: number / 2 });
            let record = encode(&Draft::new("a", &body));
            if fill % 2 == 0 {
                buffer.publish(head, &Draft::new("a", &body), record.len());
            } else {
                buffer.publish_record(head, &record);
            }
            sent.push((number, record));
        }

        let mut before: Option<(usize, u64)> = None;
        for packet in packets(buffer) {
            let Ok(Packet::Publish(head, records)) = Packet::decode(&packet) else { panic!("not a publish") };
            let count = Records::new(records).count() as u64;
            prop_assert!(head.settled == head.number / 2 && (packet.len() <= MAX_PAYLOAD || count == 1));
            let could_join = |(length, next)| next == head.number && length + records.len() <= MAX_PAYLOAD;
            prop_assert!(!before.is_some_and(could_join), "two could be one");
            before = Some((packet.len(), head.number + count));
            received.extend((head.number..).zip(Records::new(records).map(|record| record.as_bytes().to_vec())));
        }
        prop_assert!(received == sent);
    }

    #[test]
    fn deliveries_keep_their_subscriptions_logs_times_positions_and_notes(
        deliveries in vec((0..2u64, 0..2u64, 0..2i64, body_lengths(), any::<Option<(u16, bool)>>()), 1..24),
    ) {
        let (mut buffer, mut sent, mut received) = (FrameBuffer::default(), Vec::new(), Vec::new());
        for (through, &(key, topic, time, length, notes)) in (1..).zip(&deliveries) {
            let (log, stored_time) = (LogName { topic, shard: 0 }, Timestamp::from_micros(time));
            let head = DeliveryHead { key, log, stored_time, through };
            let (earlier, resent) = notes.unwrap_or_default();
            let notes = build!(Notes { earlier_deliveries: earlier, resent: resent });
            buffer.deliver(&head, notes, &encode(&Draft::new("a", &vec![0; length])));
            sent.push((head, notes, length));
        }

        for packet in packets(buffer) {
            let Ok(Packet::Delivery(head, mut items)) = Packet::decode(&packet) else { panic!("not a delivery") };
            while !items.is_empty() {
                let (position, notes, record) = take_delivered(&mut items).unwrap();
                received.push((DeliveryHead { through: position, ..head }, notes, record.body().len()));
            }
            prop_assert_eq!(received.last().map(|it| it.0), Some(head), "it has scanned through its last message");
        }
        prop_assert_eq!(received, sent);
    }
}

#[test]
fn news_from_a_later_version_is_tolerated_and_its_wishes_are_refused_one_by_one() {
    let packet = |kind: u8, zeros: usize, json: &str| [&[kind][..], &vec![0; zeros], json.as_bytes()].concat();

    let close = packet(3, 0, r#"{"code":"new","message":"m","more":1}"#);
    assert_eq!(Packet::decode(&close), Ok(Packet::Close(Refusal::new(Code::Other, "m"))));
    assert_eq!(Packet::decode(&packet(12, 8, r#"{"type":"new","more":1}"#)), Ok(Packet::Notice(0, Notice::Other)));

    let (subscribe, request) = (packet(8, 12, r#"{"pattern":"a","new":1}"#), packet(13, 8, r#"{"op":"new"}"#));
    assert!(matches!(Packet::decode(&subscribe), Ok(Packet::Unreadable(Unreadable::Subscribe(0, _)))));
    assert!(matches!(Packet::decode(&request), Ok(Packet::Unreadable(Unreadable::Request(0, _)))));
}

#[test]
fn deeply_nested_json_is_an_error_and_no_overflow() {
    let notice = [&[12; 9][..], br#"{"type":"new","more":"#, &[b'['; 60_000]].concat();
    assert_eq!(Packet::decode(&notice).unwrap_err().code, Code::Protocol);
}

#[test]
fn notes_from_a_later_version_are_skipped() {
    let item = [&7u64.to_le_bytes()[..], b"\x06\0\x02\0\x02new", &encode(&Draft::new("a", b"body"))].concat();
    let mut items = item.as_slice();
    let (position, notes, record) = take_delivered(&mut items).unwrap();
    assert_eq!((notes.earlier_deliveries, notes.resent), (2, false));
    assert_eq!((position, record.body(), items.len()), (7, &b"body"[..], 0));
}
