//! Several events as one document.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};
use tidings_services::{Buffering, Bundling, Output, Services};
use tidings_wire::{AttachmentBlock, Draft, Filters, HeaderBlock, Limits, Timestamp};

use crate::support::{any_body, any_document, awkward_text, find, gzip, only_event, run, run_within, seeded};
use crate::support::{shape, text, utf16};

fn bundled() -> Services {
    Services::new().bundle(Bundling::new())
}

fn at<'a>(seconds: i64, path: &'a str, body: &'a [u8]) -> Draft<'a> {
    let mut draft = Draft::new(path, body);
    (draft.time, draft.content_type) = (Timestamp::from_micros(seconds * 1_000_000), Some("application/xml"));
    draft
}

/// A request with all that a message can have, and then a latecomer.
fn two_events(services: Services) -> tidings_services::Event {
    let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
    headers.push("region", "north");
    headers.push("level", 3);
    files.push("a.txt", "text/plain", b"hi");
    let mut first = at(2, "t/1", b"<?xml version='1.0'?>\n<a k='1'></a>\n");
    (first.headers, first.attachments, first.id) = (headers.headers(), files.attachments(), Some("one"));
    let mut second = at(1, "t/2", b"<b/>");
    (second.id, second.reply_to, second.expiry) = (Some("two"), Some("inbox/1"), Some(first.time));
    only_event(run(&services.buffer(Buffering::new().count(1)), &[first, second]))
}

#[test]
fn the_xml_format_is_the_documented_one() {
    let expected = concat!(
        r#"<bundle count="2"><event path="t/1" position="0" id="one" time="1970-01-01T00:00:02Z">"#,
        r#"<header name="region" value="north"/><header name="level" value="3" type="integer"/>"#,
        r#"<body><a k='1'></a></body>"#,
        r#"<attachment name="a.txt" content-type="text/plain" encoding="base64">aGk=</attachment></event>"#,
        r#"<event late="true" path="t/2" position="1" id="two" time="1970-01-01T00:00:01Z" "#,
        r#"expiry="1970-01-01T00:00:02Z" reply-to="inbox/1"><body><b/></body></event></bundle>"#,
    );
    assert_eq!(text(&two_events(bundled())), expected);
}

#[test]
fn the_json_format_has_the_same_fields() {
    let expected = json!([
        { "path": "t/1", "position": 0, "id": "one", "time": "1970-01-01T00:00:02Z",
          "headers": { "region": "north", "level": 3 }, "body": { "a": { "@k": "1" } },
          "attachments": [{ "name": "a.txt", "content_type": "text/plain", "body_base64": "aGk=" }] },
        { "late": true, "path": "t/2", "position": 1, "id": "two", "time": "1970-01-01T00:00:01Z",
          "expiry": "1970-01-01T00:00:02Z", "reply_to": "inbox/1", "headers": {}, "body": { "b": "" } },
    ]);
    let bundle = two_events(bundled().as_json());
    assert_eq!(bundle.content_type(), Some("application/json"));
    assert_eq!(serde_json::from_slice::<Value>(bundle.body()).unwrap(), expected);
}

#[test]
fn a_bundle_stands_where_its_last_member_does_and_for_them_all() {
    let bundle = two_events(bundled());
    let record = bundle.record();
    assert_eq!((bundle.path(), bundle.position(), bundle.time().as_micros()), ("t/2", 1, 1_000_000));
    assert_eq!(bundle.headers().collect::<Vec<_>>(), [("bundle-count", 2.into())]);
    assert_eq!((record.id().to_string().as_str(), record.expiry(), record.reply_to()), ("bundle/t/2/1", None, None));
    assert_eq!(bundle.redeem().1[..], [0, 1]);
}

#[test]
fn a_document_means_the_same_however_it_was_saved() {
    let plain = "<a xmlns='urn:a' k='é'><b xmlns=''>é</b></a>";
    let with_dtd = "<!DOCTYPE a [<!ENTITY e 'é'><!ATTLIST a k CDATA '&e;'>]><a xmlns='urn:a'><b xmlns=''>&e;</b></a>";
    let marked = format!("\u{FEFF}<?xml version='1.0' standalone='yes'?>\r\n{plain}\r\n");
    for body in [plain.into(), with_dtd.into(), marked.into(), utf16(plain), gzip(plain.as_bytes())] {
        let xpath = "concat(namespace-uri(/bundle/event/body/*), //body/*/@k, //body/*/b)";
        assert_eq!(find(&shape(&bundled(), body), xpath), "urn:aéé");
    }
}

#[test]
fn other_bodies_are_text_or_base64() {
    let described = |services: Services, body: &[u8]| find(&shape(&services, body), "concat(//@encoding, ':', //body)");
    assert_eq!(described(bundled(), b"<a> & ]]>\r\n"), "text:<a> & ]]>\r\n");
    assert_eq!(described(bundled(), &gzip(b"words")), "text:words");
    assert_eq!(described(bundled(), b""), "text:");
    assert_eq!(described(bundled(), b"a\0b"), "base64:YQBi");
    assert_eq!(described(bundled(), b"\x89PNG"), "base64:iVBORw==");
    assert_eq!(described(bundled().select("/a/text()"), b"<a>&lt;b/></a>"), "text:<b/>");
    assert_eq!(described(bundled().select("//b"), b"<a><b>1</b><b>2</b></a>"), ":1\n2");
}

#[test]
fn no_bundle_of_several_passes_the_size_of_a_message() {
    let mut limits = Limits::default();
    limits.message_size = 1000;
    let mut tickets = Vec::new();
    for output in run_within(&bundled(), &Filters::new(), &limits, &[at(0, "t", b"<a/>"); 50]) {
        let Output::Event(bundle) = output else { panic!("{output:?}") };
        assert!(bundle.body().len() <= 1000);
        tickets.extend(bundle.redeem().1);
    }
    assert_eq!(tickets, Vec::from_iter(0..50));
}

#[test]
fn an_alarm_in_a_compressed_bundle_costs_few_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let alarms = Vec::from_iter((0..1000).map(|number| {
        format!(
            "<Alarm><notifId>{number:012}</notifId><objName><mdName>london</mdName><meName>ne-{}</meName><ptpName>\
             /shelf=2/slot=11/port=30</ptpName></objName><objType>physicalTerminationPoint</objType><aType>\
             communicationsAlarm</aType><aTime>2026-03-01T09:30:00Z</aTime><perceivedSeverity>MAJOR</perceivedSeverity>\
             <probableCause>lossOfSignal</probableCause><isClearable>true</isClearable><additionalText>No light is \
             received.</additionalText></Alarm>",
            random.u32(..1000)
        )
    }));
    let drafts = Vec::from_iter((0..).zip(&alarms).map(|(number, alarm)| {
        let mut draft = at(0, "alarms/london", alarm.as_bytes());
        draft.time = Timestamp::from_micros(1_772_357_400_000_000 + 1000 * number + random.i64(0..1000));
        (draft.producer, draft.sequence) = (0x9e37_79b9_7f4a_7c15, number.cast_unsigned());
        draft
    }));
    let bytes = gzip(only_event(run(&bundled(), &drafts)).body()).len();
    println!("1,000 alarms take {bytes} bytes");
    assert!(bytes < 30_000, "{bytes}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_bundle_of_anything_is_well_formed_and_loses_no_text(
        messages in prop::collection::vec((any_body(), awkward_text()), 1..5),
    ) {
        let blocks = Vec::from_iter(messages.iter().map(|(body, word)| {
            let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
            headers.push(word, word);
            files.push(word, word, body);
            (headers, files)
        }));
        let drafts = Vec::from_iter(messages.iter().zip(&blocks).map(|((body, word), (headers, files))| {
            let mut draft = Draft::new(word, body);
            (draft.id, draft.content_type, draft.parent) = (Some(&**word), Some(&**word), Some(&**word));
            (draft.headers, draft.attachments) = (headers.headers(), files.attachments());
            draft
        }));
        let xml = only_event(run(&bundled(), &drafts));
        let json: Vec<Value> = serde_json::from_slice(only_event(run(&bundled().as_json(), &drafts)).body())?;
        prop_assert_eq!(find(&xml, "count(/bundle/event)"), messages.len().to_string());
        for (nth, (_, word)) in messages.iter().enumerate() {
            prop_assert_eq!(json[nth]["headers"][word].as_str(), Some(word.as_str()));
            let path = format!("/bundle/event[{}]/@path", nth + 1);
            let exact = BASE64_STANDARD.decode(find(&xml, &format!("{path}-base64")))?;
            prop_assert!(find(&xml, &path) == *word || exact == word.as_bytes());
        }
    }

    #[test]
    fn a_bundle_of_any_selection_is_well_formed(
        document in any_document(),
        xpath in prop::sample::select(&["/ | //node() | //@*", "//text()", "//*[2]", "//comment()", "'\u{1}<'"][..]),
    ) {
        prop_assert_eq!(find(&shape(&bundled().select(xpath), document), "count(/bundle/event/body)"), "1");
    }
}
