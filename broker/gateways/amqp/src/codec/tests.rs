//! The codec against the library's, and against damaged input.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Modified, Rejected, Released, Source, Target};
use fe2o3_amqp_types::performatives as library;
use fe2o3_amqp_types::transaction::TransactionalState;
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::{Value, from_slice, to_vec};

use super::*;
use crate::fault::{Fault, NOT_FOUND};

/// Each width of encoding is as likely as another.
fn number() -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), 0..256_u32, any::<u32>()]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Short),
        number().prop_map(|number| Value::Int(number.cast_signed().wrapping_sub(128))),
        any::<i64>().prop_map(Value::Long),
        number().prop_map(Value::Uint),
        ".{0,300}".prop_map(Value::String),
        prop::collection::vec(any::<i16>().prop_map(Value::Short), 1..4).prop_map(|all| Value::Array(all.into())),
    ];
    leaf.prop_recursive(4, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::List),
            inner.clone().prop_map(|value| Value::Map([(Value::Null, value)].into_iter().collect())),
            inner.prop_map(described),
        ]
    })
}

fn described(value: Value) -> Value {
    Value::Described(Box::new(Described { descriptor: Descriptor::Code(0x468C_0000_0004), value }))
}

fn state() -> impl Strategy<Value = (State, Option<DeliveryState>)> {
    use fe2o3_amqp_types::messaging::Outcome as Theirs;
    let modified = |failed, undeliverable| {
        Theirs::Modified(Modified {
            delivery_failed: failed,
            undeliverable_here: undeliverable,
            message_annotations: None,
        })
    };
    let outcomes = vec![
        (Outcome::Accepted, Theirs::Accepted(Accepted {})),
        (Outcome::Rejected, Theirs::Rejected(Rejected { error: Some(Fault::new(NOT_FOUND, "no").to_error(512)) })),
        (Outcome::Released, Theirs::Released(Released {})),
        (Outcome::Released, modified(None, None)),
        (Outcome::Failed, modified(Some(true), Some(false))),
        (Outcome::Rejected, modified(Some(true), Some(true))),
    ];
    (of(prop::sample::select(outcomes)), of(any::<u64>())).prop_map(|(outcomes, transaction)| {
        let (outcome, theirs) = outcomes.unzip();
        let theirs = match transaction {
            None => theirs.map(Into::into),
            Some(id) => {
                let txn_id = id.to_be_bytes().to_vec().into();
                Some(DeliveryState::TransactionalState(TransactionalState { txn_id, outcome: theirs }))
            }
        };
        (State { outcome, transaction }, theirs)
    })
}

fn attach(filter: Value) -> library::Attach {
    let source = Source {
        address: Some("alarms".to_owned()),
        filter: Some([("selector".into(), described(filter))].into_iter().collect()),
        capabilities: Some(vec!["topic".into(), "shared".into()].into()),
        ..Source::default()
    };
    library::Attach {
        name: "link".to_owned(),
        handle: 1.into(),
        role: Role::Receiver,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: Some(Box::new(source)),
        target: Some(Box::new(Target::default().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: None,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

fn body_of(frame: &[u8]) -> &[u8] {
    let mut unread = frame;
    let Frame { channel, body } = Frame::next(&mut unread, FrameKind::Amqp).unwrap().unwrap();
    assert_eq!((channel, unread.len()), (7, 0));
    body
}

#[test]
fn what_would_overflow_the_librarys_stack_or_memory_never_reaches_it() {
    let lists = (0..5000).fold(vec![code::NULL], |inner, _| {
        [&[0xd0][..], &(inner.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &inner].concat()
    });
    let descriptors = [[0, code::NULL].repeat(5000), vec![code::NULL]].concat();
    let nulls = vec![0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, code::NULL];
    // Its second member would lie within what the size says comes after it.
    let overlong = vec![code::LIST_8, 2, 2, code::NULL, code::NULL];
    for (bytes, cause) in [(lists, "deeply"), (descriptors, "deeply"), (nulls, "too many"), (overlong, "cut short")] {
        assert!(decode::<Value>(&bytes).unwrap_err().description.contains(cause), "{cause}");
    }
}

#[test]
fn a_frame_is_refused_by_its_header_and_awaited_to_its_end() {
    let next =
        |mut bytes: &[u8]| Frame::next(&mut bytes, FrameKind::Amqp).map(|frame| frame.map(|it| it.body.to_vec()));
    let frame = [0, 0, 0, 13, 3, 0, 0, 0, 9, 9, 9, 9, 1];
    assert!((0..frame.len()).all(|length| next(&frame[..length]) == Ok(None)));
    assert_eq!(next(&frame), Ok(Some(vec![1])));
    for header in
        [[0, 4, 0, 1, 2, 0, 0, 0], [0, 0, 0, 8, 1, 0, 0, 0], [0, 0, 0, 8, 3, 0, 0, 0], [0, 0, 0, 8, 2, 1, 0, 0]]
    {
        assert!(next(&header).is_err(), "{header:?}");
    }
}

#[test]
fn a_descriptor_may_be_a_symbol() {
    let mut body = vec![code::DESCRIBED];
    put::symbol("amqp:close:list", &mut body);
    body.push(code::LIST_0);
    assert_eq!(Performative::read(&body), Ok(Performative::Close));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_value_ends_where_the_library_ends_it(value in value()) {
        let encoded = to_vec(&value).unwrap();
        let followed = [&encoded[..], b"rest"].concat();
        let item = Item::read(&mut &followed[..]).unwrap();
        prop_assert_eq!(item.encoded(), &encoded);
        prop_assert_eq!(decode::<Value>(&followed).ok(), from_slice::<Value>(&encoded).ok());
        let integer = match value {
            Value::Byte(number) => Some(number.into()),
            Value::Short(number) => Some(number.into()),
            Value::Int(number) => Some(number.into()),
            Value::Uint(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        };
        prop_assert_eq!(item.integer(), integer);
        prop_assert_eq!(item.text(), if let Value::String(text) = &value { Some(text.as_str()) } else { None });
    }

    #[test]
    fn transfers_agree_with_the_library(
        (handle, id, format) in (number(), of(number()), of(number())),
        (settled, more, aborted) in any::<(Option<bool>, bool, bool)>(),
        (ours, state) in state(),
    ) {
        let theirs = library::Transfer {
            handle: handle.into(), delivery_id: id, delivery_tag: Some(vec![1; 32].into()), message_format: format,
            settled, more, rcv_settle_mode: None, state, resume: false, aborted, batchable: false,
        };
        let transfer = Transfer {
            handle, id, format: format.unwrap_or(0), is_settled: settled == Some(true), has_more: more,
            transaction: ours.transaction, is_aborted: aborted,
        };
        let body = [to_vec(&theirs).unwrap(), b"payload".to_vec()].concat();
        prop_assert_eq!(Performative::read(&body), Ok(Performative::Transfer(transfer, b"payload")));

        let read: library::Transfer = from_slice(body_of(&transfer.head(7, 0))).unwrap();
        prop_assert_eq!(
            (read.handle.0, read.delivery_id, read.message_format, read.settled, read.more),
            (handle, Some(id.unwrap_or(0)), Some(0), Some(transfer.is_settled), more)
        );
    }

    #[test]
    fn flows_agree_with_the_library(
        (next_incoming_id, handle, delivery_count, credit) in (of(number()), of(number()), of(number()), of(number())),
        (incoming_window, next_outgoing_id, outgoing_window) in (number(), number(), number()),
        (drains, wants_echo) in any::<(bool, bool)>(),
    ) {
        let flow = Flow {
            next_incoming_id, incoming_window, next_outgoing_id, outgoing_window, handle, delivery_count, credit, drains,
            wants_echo, is_transactional: false,
        };
        let theirs = library::Flow {
            next_incoming_id, incoming_window, next_outgoing_id, outgoing_window, handle: handle.map(Into::into),
            delivery_count, link_credit: credit, available: None, drain: drains, echo: wants_echo, properties: None,
        };
        let (body, mut frame) = (to_vec(&theirs).unwrap(), Vec::new());
        prop_assert_eq!(Performative::read(&body), Ok(Performative::Flow(flow)));
        flow.put(7, &mut frame);
        prop_assert_eq!(from_slice::<library::Flow>(body_of(&frame)).unwrap(), library::Flow { echo: false, ..theirs });
    }

    #[test]
    fn dispositions_agree_with_the_library(
        (first, last, settled) in (number(), of(number()), any::<bool>()),
        (ours, state) in state(),
    ) {
        let theirs = library::Disposition { role: Role::Receiver, first, last, settled, state, batchable: false };
        let (body, last) = (to_vec(&theirs).unwrap(), last.unwrap_or(first));
        let disposition = Disposition { is_receiver: true, first, last, is_settled: settled, state: ours };
        prop_assert_eq!(Performative::read(&body), Ok(Performative::Disposition(disposition)));

        let error = Fault::new(NOT_FOUND, "no").to_error(512);
        let answer = match ours {
            State { outcome: Some(Outcome::Accepted), transaction: None } => Answer::Accepted,
            State { outcome: Some(Outcome::Accepted), transaction: Some(id) } => Answer::Enlisted(id),
            _ if matches!(theirs.state, Some(DeliveryState::Rejected(_))) => Answer::Rejected(&error),
            _ => return Ok(()),
        };
        let mut frame = Vec::new();
        answer.put(7, first, last, &mut frame);
        let read: library::Disposition = from_slice(body_of(&frame)).unwrap();
        prop_assert_eq!(to_vec(&read).unwrap(), to_vec(&library::Disposition { last: Some(last), settled: true, ..theirs }).unwrap());
    }

    #[test]
    fn no_damage_to_an_attach_panics(filter in value(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 40)) {
        let sound = to_vec(&attach(filter)).unwrap();
        for pair in damage.chunks(2) {
            let mut bytes = sound.clone();
            pair.iter().for_each(|(place, byte)| bytes[place.index(sound.len().min(120))] = *byte);
            crate::reread(&bytes);
        }
    }
}
