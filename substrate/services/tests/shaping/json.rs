//! Bodies as JSON.

use proptest::prelude::*;
use tidings_services::Services;
use tidings_wire::{Draft, Filters, Limits};

use crate::support::{any_body, any_document, gzip, only_event, only_failure, run, run_within, seeded, shape, text};

fn json() -> Services {
    Services::new().as_json()
}

#[test]
fn the_mapping_is_the_documented_one() {
    for (xml, expected) in [
        ("<a/>", r#"{"a":""}"#),
        ("<a> 007\n\"x\"<!--c-->y</a>", r#"{"a":" 007\n\"x\"y"}"#),
        ("<a k='1'/>", r#"{"a":{"@k":"1"}}"#),
        ("<a k='1'>true</a>", r##"{"a":{"@k":"1","#text":"true"}}"##),
        ("<a>\n <b>1</b>\n <c/>\n <b k=''/>\n</a>", r#"{"a":{"b":["1",{"@k":""}],"c":""}}"#),
        ("<p k='1'>a <b>bold</b> word<?i?></p>", r##"{"p":{"@k":"1","#content":["a ",{"b":"bold"}," word"]}}"##),
        ("<n:a xmlns:n='u' xmlns='v'><b n:k='1'/></n:a>", r#"{"n:a":{"@xmlns:n":"u","@xmlns":"v","b":{"@n:k":"1"}}}"#),
        ("<!DOCTYPE a [<!ENTITY e 'é'>]><!--c--><a>&e;</a>", r#"{"a":"é"}"#),
    ] {
        let event = shape(&json(), xml);
        assert_eq!((event.content_type(), text(&event)), (Some("application/json"), expected));
    }
}

#[test]
fn a_selection_is_null_one_value_or_an_array() {
    let xml = "<a k=''><b>1\n2</b><b>&lt;c/></b><!--note--></a>";
    for (xpath, expected) in [
        ("//c", "null"),
        ("/a/@k", r#""""#),
        ("count(//b)", r#""2""#),
        ("//b[2]", r#"{"b":"<c/>"}"#),
        ("//b[2]/text()", r#""<c/>""#),
        ("//@k | //b/text()", r#"["","1\n2","<c/>"]"#),
        ("//@k | //b[1] | //b[2]/text() | //comment()", r#"["",{"b":"1\n2"},"<c/>","note"]"#),
    ] {
        assert_eq!(text(&shape(&json().select(xpath), xml)), expected, "{xpath}");
    }
}

#[test]
fn other_bodies_are_json_too() {
    assert_eq!(text(&shape(&json(), "a \"line\"\r\n")), r#""a \"line\"\r\n""#);
    assert_eq!(text(&shape(&json(), gzip(b"42"))), r#""42""#);
    assert_eq!(text(&shape(&json(), b"\x89PNG")), r##"{"#base64":"iVBORw=="}"##);
    for (body, expected) in [("{\r\n \"n\": 1.50\r\n}\n", r#"{ "n": 1.50}"#), ("{oops", r#""{oops""#)] {
        let mut draft = Draft::new("t", body.as_bytes());
        draft.content_type = Some("application/geo+JSON; charset=utf-8");
        assert_eq!(text(&only_event(run(&json(), &[draft]))), expected);
    }
}

#[test]
fn depth_takes_no_stack_and_fails_only_past_the_limit() {
    let body = "<a>".repeat(50_000) + &"</a>".repeat(50_000);
    let drafts = [Draft::new("t", body.as_bytes())];
    assert!(only_failure(run(&json(), &drafts)).contains("limits.xml_depth"));

    let mut limits = Limits::default();
    limits.xml_depth = 50_000;
    let event = only_event(run_within(&json().select("/a/a"), &Filters::new(), &limits, &drafts));
    assert!(text(&event) == r#"{"a":"#.repeat(49_999) + r#""""# + &"}".repeat(49_999));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_body_is_one_line_of_json(body in any_body()) {
        let event = shape(&json(), body);
        prop_assert!(serde_json::from_slice::<serde_json::Value>(event.body()).is_ok(), "{}", text(&event));
        prop_assert!(!text(&event).contains(['\r', '\n']));
    }

    #[test]
    fn any_selection_has_a_value_for_each_node(document in any_document()) {
        let xpath = "/ | //node() | //@* | /*/namespace::*";
        let count = shape(&Services::new().select(format!("count({xpath})")), &document);
        let values: Vec<serde_json::Value> = serde_json::from_slice(shape(&json().select(xpath), document).body())?;
        prop_assert_eq!(values.len().to_string(), text(&count));
    }
}
