//! Messages on their way to records and back.

use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp_types::messaging::{AmqpValue, ApplicationProperties, Body, Header, Message, Properties};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::{Value as Amqp, from_slice, to_vec};
use tidings_gateway::Naming;
use tidings_wire::{Draft, HeaderBlock, Limits, Record, Value};

use super::*;
use crate::codec::{code, put};

fn store(message: &[u8]) -> Vec<u8> {
    let (inbound, mut workspace) = (Inbound::read(message, &Limits::default()).unwrap(), Workspace::default());
    let (mut draft, mut record) =
        (inbound.draft(Origin::of(&[]), &Naming::default(), &mut workspace).unwrap(), Vec::new());
    draft.path = "path";
    draft.encode(&mut record);
    record
}

fn deliver(record: &[u8], remarks: Remarks<'_>) -> Vec<u8> {
    let mut message = Vec::new();
    put_message(&Record::read(record).unwrap(), remarks, &Naming::default(), &mut message);
    message
}

fn decode(message: &[u8]) -> Message<Body<Amqp>> {
    from_slice::<Deserializable<_>>(message).unwrap().0
}

fn names(message: Message<Body<Amqp>>) -> Vec<String> {
    message.application_properties.unwrap().0.into_iter().map(|(name, _)| name).collect()
}

fn sample(header: Option<Header>, body: Amqp) -> Vec<u8> {
    let properties = Properties::builder().message_id("ID:7".to_owned()).correlation_id(9_u64).reply_to("queue://back");
    let application = ApplicationProperties::builder().insert("b", -1_i8).insert("f", 1.5_f32).insert("s", "21");
    let mut message = Message::builder()
        .properties(properties.build())
        .application_properties(application.build())
        .body(Body::Value(AmqpValue(body)))
        .build();
    message.header = header;
    to_vec(&Serializable(message)).unwrap()
}

#[test]
fn a_record_has_the_bare_body_typed_headers_and_the_id_where_selectors_look() {
    let bytes = store(&sample(None, "<a/>".into()));
    let record = Record::read(&bytes).unwrap();
    assert_eq!((record.body(), record.reply_to(), record.to_draft().id), (&b"<a/>"[..], Some("back"), None));
    let headers: [(_, Value<'_>); 4] =
        [("b", (-1).into()), ("f", 1.5.into()), ("s", "21".into()), ("correlation-id", "ID:AMQP_ULONG:9".into())];
    assert_eq!(record.headers().collect::<Vec<_>>(), headers);
    let section = record.amqp().unwrap();
    assert_eq!((section[1], &section[section[2].into()..][..section[4].into()]), (1, &b"ID:7"[..]));
}

#[test]
fn data_sections_are_joined() {
    let mut message = Vec::new();
    for part in [&b"<a"[..], b"", b"/>"] {
        put::descriptor(code::DATA, &mut message);
        put::binary(part, &mut message);
    }
    assert_eq!(Record::read(&store(&message)).unwrap().body(), b"<a/>");
}

#[test]
fn only_the_broker_speaks_in_its_name_and_a_repeated_header_comes_once() {
    let (mut headers, mut foreign) = (HeaderBlock::default(), Vec::new());
    let own: Vec<String> = (0..20).map(|nth| format!("h{nth}")).collect();
    own.iter().chain(&own).map(String::as_str).chain(["tidings_publisher"]).for_each(|name| headers.push(name, 1));
    let mut draft = Draft::new("path", b"");
    draft.headers = headers.headers();
    draft.encode(&mut foreign);
    let delivered = deliver(&foreign, Remarks::default());
    let sent = Sections::read(&delivered).unwrap().application.items.entries().map(|(name, _)| name.text().unwrap());
    assert_eq!(sent.collect::<Vec<_>>(), own);

    let mut forged = Vec::new();
    put::map(code::APPLICATION_PROPERTIES, &mut forged, |out| {
        ["tidings_publisher", "admin", "own", "1"].iter().for_each(|text| put::string(text, out));
        2
    });
    let notes = [("tidings_missed".to_owned(), "path:1-2".to_owned())];
    let delivered = deliver(&store(&forged), Remarks { notes: &notes, ..Remarks::default() });
    assert_eq!(names(decode(&delivered)), ["own", "tidings_missed"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_bare_message_comes_back_under_the_brokers_header(
        (durable, priority, ttl) in (any::<bool>(), any::<u8>(), prop::option::of(1..u32::MAX)),
        delivery_count in 1..1000_u32,
        body in prop_oneof![
            ".{0,300}".prop_map(Amqp::String),
            any::<Vec<u8>>().prop_map(|bytes| Amqp::Binary(bytes.into())),
            any::<i64>().prop_map(|number| Amqp::List(vec![number.into()])),
            Just(Amqp::Null),
        ],
    ) {
        let header = Header { durable, priority: priority.into(), ttl, ..Header::default() };
        let record = store(&sample(Some(header.clone()), body.clone()));
        let delivered = deliver(&record, Remarks { earlier_deliveries: delivery_count, ..Remarks::default() });
        prop_assert_eq!(decode(&delivered).header, Some(Header { delivery_count, ..header }));
        let after_header = Sections::read(&delivered).unwrap().header.encoded.len();
        prop_assert_eq!(decode(&delivered[after_header..]), decode(&sample(None, body.clone())));
        let bare = sample(None, body);
        let before_body = bare.len() - Sections::read(&bare).unwrap().body.len();
        prop_assert!(delivered[after_header..].starts_with(&bare[..before_body]));
    }

    #[test]
    fn no_damage_to_a_message_or_a_section_panics(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 20)) {
        let message = sample(Some(Header::default()), "text".into());
        let record = store(&message);
        for sound in [&message[..], Record::read(&record).unwrap().amqp().unwrap()] {
            for pair in damage.chunks(2) {
                let mut bytes = sound.to_vec();
                pair.iter().for_each(|(place, byte)| bytes[place.index(sound.len())] = *byte);
                crate::reread(&bytes);
            }
        }
    }
}
