//! Values picked out of messages.

use std::collections::BTreeMap;

use tidings_filter::{Field, Verdict};
use tidings_wire::Limits;

use crate::support::{Message, PLENTY};

const ORDER: &str = "<order id='7'><note/><line>2</line><line>3</line><to>A<b>d</b>a &amp; co</to></order>";

fn field(expression: &str) -> Field {
    let namespaces = BTreeMap::from([("s".to_owned(), "urn:shop".to_owned())]);
    Field::compile(expression, &namespaces, &Limits::default()).unwrap()
}

fn value(expression: &str, body: &str) -> Option<String> {
    field(expression).value(&mut Message::new(body).subject(), PLENTY).unwrap()
}

#[test]
fn every_type_has_its_string_value() {
    let cases = [
        ("/order/@id", "7"),
        ("//line", "2"),
        ("/order/to | /order/line[2]", "3"),
        ("/order/to", "Ada & co"),
        ("sum(//line) div 2", "2.5"),
        ("number(/order/to)", "NaN"),
        ("count(//line) > 2", "false"),
        ("concat(/order/@id, '-', //line[last()])", "7-3"),
    ];
    for (expression, expected) in cases {
        assert_eq!(value(expression, ORDER).as_deref(), Some(expected), "{expression}");
    }
}

#[test]
fn nothing_selected_differs_from_empty_text() {
    assert_eq!(value("/order/missing", ORDER), None);
    assert_eq!(value("/order/note", ORDER).as_deref(), Some(""));
    assert_eq!(value("string(/order/missing)", ORDER).as_deref(), Some(""));
    assert_eq!(value("'constant'", "{\"not\": \"XML\"}"), None);
}

#[test]
fn namespaces_work_as_in_filters() {
    let body = "<order xmlns='urn:shop'><id>7</id></order>";
    for expression in ["/s:order/s:id", "//*:id", "declare default element namespace 'urn:shop'; /order/id"] {
        assert_eq!(value(expression, body).as_deref(), Some("7"), "{expression}");
    }
    assert_eq!(value("/order/id", body), None);
}

#[test]
fn unknown_values_are_not_taken_for_absent_ones() {
    let mut wide = Message::new(format!("<r>{}</r>", "<a/>".repeat(1000)));
    assert_eq!(field("//a[count(//a) = 0]").value(&mut wide.subject(), 10_000), Err(Verdict::OutOfFuel));
    let mut deep = Message::new("<a>".repeat(100_000) + &"</a>".repeat(100_000));
    assert_eq!(field("/a").value(&mut deep.subject(), PLENTY), Err(Verdict::OverLimit));
}

#[test]
fn faulty_expressions_are_refused() {
    let refusal = |expression: &str| Field::compile(expression, &BTreeMap::new(), &Limits::default()).unwrap_err();
    assert_eq!(refusal("/order/p:id").column(), Some(8));
    assert!(refusal(&"a/".repeat(Limits::default().filter_size)).to_string().contains("limits.filter_size"));
    assert!(refusal(&"(".repeat(1000)).to_string().starts_with("bad XPath"));
}
