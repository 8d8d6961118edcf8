use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tidings_wire::{
    AttachmentBlock, Code, Draft, HeaderBlock, Limits, MessageId, Priority, Record, Records, Timestamp, Value, build,
    is_xml_type,
};

use crate::seeded;

pub(crate) fn encode(draft: &Draft<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    draft.encode(&mut bytes);
    bytes
}

fn full_record() -> Vec<u8> {
    let mut headers = HeaderBlock::default();
    headers.push("s", "é");
    headers.push("n", 5);
    let mut draft = Draft::new("a/b", b"<a/>");
    (draft.headers, draft.id, draft.content_type) = (headers.headers(), Some("id"), Some("text/xml"));
    encode(&draft)
}

#[test]
fn the_bytes_of_version_1_do_not_change() {
    let mut draft = Draft::new("a/b", b"<a/>");
    (draft.id, draft.content_type) = (Some("x"), Some("application/xml"));
    (draft.time, draft.producer, draft.sequence) = (Timestamp::from_micros(-2), 3, 4);
    let fields: [&[u8]; 10] = [
        &[49, 0, 0, 0],
        &[1, 1],
        &[3, 0],
        &[6, 0, 0, 0],
        &(-2i64).to_le_bytes(),
        &3u64.to_le_bytes(),
        &4u64.to_le_bytes(),
        b"a/b",
        b"\x02\x01\0\0\0x",
        b"<a/>",
    ];
    assert_eq!(encode(&draft), fields.concat());
}

#[test]
fn an_unknown_section_is_skipped_and_an_unknown_version_refused() {
    let mut bytes = full_record();
    let first_tag = 36 + "a/b".len();
    bytes[first_tag] = 200;
    let record = Record::read(&bytes).unwrap();
    assert_eq!(record.check(&Limits::default()), Ok(()));
    assert_eq!((record.headers().count(), record.id(), record.body()), (0, MessageId::Given("id"), &b"<a/>"[..]));

    bytes[4] = 2;
    assert!(Record::read(&bytes).unwrap_err().to_string().contains("version"));
}

#[test]
fn xml_types_are_known_by_their_ending() {
    for name in ["application/xml", "TEXT/XML", "application/cap+xml; charset=utf-8", " text/xml ;a=b"] {
        assert!(is_xml_type(name), "{name}");
    }
    for name in ["", "xml", "application/xml-dtd", "text/plain; was=text/xml"] {
        assert!(!is_xml_type(name), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_record_reads_back_as_it_was_drafted(
        path in "[a-zé]{1,5}(/[a-z ]{0,4}){0,3}",
        body in vec(any::<u8>(), 0..100),
        headers in vec(("[a-cé]{0,2}", 0..5u8, ".{0,6}", any::<i64>(), any::<f64>()), 0..6),
        id in option::of(".{1,8}"),
        (parent, reply_to) in (option::of(".{0,8}"), option::of(".{0,8}")),
        (level, expiry) in (0..10u8, any::<Option<i64>>()),
        files in vec((".{0,4}", ".{0,4}", vec(any::<u8>(), 0..20)), 0..3),
        content_type in option::of(select(&["application/xml", "text/xml", "text/plain", ""][..])),
        (time, producer, sequence) in any::<(i64, u64, u64)>(),
    ) {
        let headers: Vec<_> = headers.iter().map(|(name, kind, text, integer, float)| {
            let values =
                [Value::Untyped(text), text.into(), (*integer).into(), (*float).into(), (integer % 2 == 0).into()];
            (name.as_str(), values[usize::from(*kind)])
        }).collect();
        let mut block = HeaderBlock::default();
        headers.iter().for_each(|&(name, value)| block.push(name, value));
        let mut draft = Draft::new(&path, &body);
        (draft.headers, draft.id, draft.content_type) = (block.headers(), id.as_deref(), content_type);
        (draft.time, draft.producer, draft.sequence) = (Timestamp::from_micros(time), producer, sequence);
        let mut attached = AttachmentBlock::default();
        files.iter().for_each(|(name, content_type, bytes)| attached.push(name, content_type, bytes));
        (draft.parent, draft.reply_to, draft.attachments) = (parent.as_deref(), reply_to.as_deref(), attached.attachments());
        (draft.priority, draft.expiry) = (Priority::new(level).unwrap(), expiry.map(Timestamp::from_micros));

        let bytes = encode(&draft);
        let record = Record::read(&bytes).unwrap();

        prop_assert_eq!(draft.check(&Limits::default()), Ok(bytes.len()));
        prop_assert_eq!(record.check(&Limits::default()), Ok(()));
        prop_assert_eq!((record.path(), record.body(), record.time()), (&path[..], &body[..], draft.time));
        prop_assert_eq!(record.id(), draft.id.map_or(MessageId::Generated { producer, sequence }, MessageId::Given));
        prop_assert_eq!(record.content_type(), content_type);
        prop_assert_eq!(record.declares_xml(), content_type.is_some_and(|name| name.ends_with("/xml")));
        prop_assert_eq!(record.headers().get("a"), headers.iter().find(|it| it.0 == "a").map(|it| it.1));
        prop_assert_eq!(record.headers().collect::<Vec<_>>(), headers);
        prop_assert_eq!((record.priority().level(), record.expiry()), (level, draft.expiry));
        prop_assert_eq!((record.parent(), record.reply_to()), (draft.parent, draft.reply_to));
        let read = record.attachments().map(|it| (it.name.to_owned(), it.content_type.to_owned(), it.bytes.to_vec()));
        prop_assert_eq!(read.collect::<Vec<_>>(), files);
        prop_assert_eq!(&encode(&record.to_draft()), &bytes);
        prop_assert!((0..bytes.len()).all(|length| Record::read(&bytes[..length]).is_err()));
    }

    #[test]
    fn a_run_of_records_stops_before_one_that_is_cut(bodies in vec(vec(any::<u8>(), 0..20), 1..6), cut: Index) {
        let records: Vec<_> = bodies.iter().map(|body| encode(&Draft::new("a", body))).collect();
        let whole = cut.index(records.len());
        let rest = &records[whole][..cut.index(records[whole].len())];
        let bytes = [&records[..whole].concat(), rest].concat();

        let mut read = Records::new(&bytes);

        prop_assert_eq!(read.by_ref().map(|record| record.body()).collect::<Vec<_>>(), &bodies[..whole]);
        prop_assert_eq!(read.rest(), rest);
    }

    #[test]
    fn a_damaged_record_is_refused_or_stays_within_its_bytes(edits in vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = full_record();
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        if let Ok(record) = Record::read(&bytes) {
            let texts = record.id().to_string().len().min(2) + record.content_type().map_or(0, |it| it.len().min(8));
            let headers: usize = record.headers().map(|(name, _)| name.len()).sum();
            prop_assert!(record.path().len() + record.body().len() + texts + headers < record.as_bytes().len());
            prop_assert!(bytes.starts_with(record.as_bytes()));
        }
    }

    #[test]
    fn publisher_and_broker_agree_on_the_limits(path in "a{1,12}", id in "i{1,12}", body in "b{0,12}") {
        let limits = build!(Limits { path_size: 8, headers_size: 13, message_size: 8 });
        let mut draft = Draft::new(&path, body.as_bytes());
        draft.id = Some(&id);
        let bytes = encode(&draft);

        let verdict = Record::read(&bytes).unwrap().check(&limits);

        prop_assert_eq!(&verdict, &draft.check(&limits).map(drop));
        let fits = path.len().max(id.len()).max(body.len()) <= 8;
        prop_assert_eq!(verdict.map_err(|refusal| refusal.code), if fits { Ok(()) } else { Err(Code::Limit) });
        prop_assert!(!fits || bytes.len() <= Record::largest(&limits));
    }
}

#[test]
fn what_a_later_version_adds_is_skipped_by_readers_and_refused_by_brokers() {
    let refusal = |bytes: &[u8]| Record::read(bytes).unwrap().check(&Limits::default()).unwrap_err().message;
    let mut headers = tidings_wire::HeaderBlock::default();
    headers.push("a", "later");
    headers.push("b", 2);
    let mut draft = tidings_wire::Draft::new("t", b"");
    draft.headers = headers.headers();
    let mut original = Vec::new();
    draft.encode(&mut original);
    let (flags, first_tag) = (5, 36 + "t".len());
    let first_type = first_tag + 5 + 4 + "a".len();

    for (at, byte, cause) in
        [(flags, 8, "flag"), (flags, 11 << 4, "flag"), (first_tag, 99, "section"), (first_type, 5, "type")]
    {
        let mut bytes = original.clone();
        bytes[at] = byte;
        assert!(refusal(&bytes).contains(cause));
    }
    original[first_type] = 5;
    assert_eq!(Record::read(&original).unwrap().headers().map(|(name, _)| name).collect::<Vec<_>>(), ["b"]);
}

#[test]
fn an_empty_id_and_a_broken_attachment_are_refused_and_attachments_count_as_body() {
    let code = |bytes: &[u8], limits: &Limits| Record::read(bytes).unwrap().check(limits).map_err(|it| it.code);
    let mut draft = Draft::new("t", b"1234");
    draft.id = Some("");
    assert_eq!(code(&encode(&draft), &Limits::default()), Err(Code::BadRequest));
    assert!(draft.check(&Limits::default()).is_err());

    let mut attached = AttachmentBlock::default();
    attached.push("n", "", &[0; 83]);
    (draft.id, draft.attachments) = (None, attached.attachments());
    let mut bytes = encode(&draft);
    assert_eq!(code(&bytes, &build!(Limits { message_size: 100, headers_size: 5 })), Ok(()));
    assert_eq!(code(&bytes, &build!(Limits { message_size: 99 })), Err(Code::Limit));

    bytes[36 + "t".len() + 5] = 200;
    assert_eq!(code(&bytes, &Limits::default()), Err(Code::BadRequest));
}
