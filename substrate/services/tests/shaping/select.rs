//! Only some nodes of each document.

use tidings_services::Services;
use tidings_wire::{Draft, Filters, HeaderBlock, Limits};

use crate::support::{gzip, only_event, only_failure, run, run_placed, run_within, shape, text, utf16};

const ORDER: &str = "<order id='7'><item n='1'>tea &amp; milk</item><!--c--><item n='2'>café</item></order>";

#[test]
fn the_type_of_the_body_follows_from_what_is_selected() {
    let fragment = "application/xml-external-parsed-entity";
    for (xpath, content_type, body) in [
        ("//item[2]", "application/xml", r#"<item n="2">café</item>"#),
        ("/", "application/xml", ORDER),
        ("//item[2] | //item[1]", fragment, "<item n=\"1\">tea &amp; milk</item>\n<item n=\"2\">café</item>"),
        ("//item[1]/text() | //comment()", fragment, "tea &amp; milk\n<!--c-->"),
        ("//item/text() | /*/@id", "text/plain", "7\ntea & milk\ncafé"),
        ("sum(//@n) div 2", "text/plain", "1.5"),
        ("/order/@id = 7", "text/plain", "true"),
        ("//missing", "text/plain", ""),
    ] {
        let event = shape(&Services::new().select(xpath), ORDER);
        assert_eq!((event.content_type(), text(&event)), (Some(content_type), body), "{xpath}");
    }
}

#[test]
fn names_mean_what_they_do_in_the_filters() {
    let drafts = [Draft::new("t", b"<a xmlns='urn:a' xmlns:v='urn:v'><b type='v:x'/></a>")];
    for (xpath, filters) in [
        ("/n:a/n:b", Filters::new().namespace("n", "urn:a")),
        ("/a/b", Filters::new().namespace("", "urn:a")),
        ("/a/b", Filters::new().any_namespace()),
        ("declare namespace n='urn:a'; //n:b", Filters::new()),
    ] {
        let event = only_event(run_within(&Services::new().select(xpath), &filters, &Limits::default(), &drafts));
        assert_eq!(text(&event), r#"<b xmlns="urn:a" xmlns:v="urn:v" type="v:x"/>"#, "{xpath}");
    }
}

#[test]
fn a_key_matches_in_any_namespace_if_the_filters_do() {
    let drafts = [b"<a xmlns='u'><k>1</k>old</a>", b"<a xmlns='u'><k>1</k>new</a>"].map(|it| Draft::new("t", it));
    let (services, filters) = (Services::new().latest_by("/a/k").select("/a/text()"), Filters::new().any_namespace());
    assert_eq!(text(&only_event(run_within(&services, &filters, &Limits::default(), &drafts))), "new");
}

#[test]
fn a_redelivered_message_does_not_supersede_a_newer_one_of_its_key() {
    let draft = Draft::new("t", b"<a/>");
    let placed = [1, 3, 2].into_iter().map(|position| (position, &draft));
    let outputs = run_placed(&Services::new().latest_by("$path"), &Filters::new(), &Limits::default(), placed);
    assert_eq!(only_event(outputs).position(), 3);
}

#[test]
fn any_encoding_and_compression_gives_utf8() {
    let latin = b"<?xml version='1.0' encoding='ISO-8859-1'?><o><item/><item>caf\xE9</item></o>".to_vec();
    for body in [utf16(ORDER), gzip(ORDER.as_bytes()), gzip(&utf16(ORDER)), latin] {
        assert_eq!(text(&shape(&Services::new().select("//item[2]/text()"), body)), "café");
    }
}

#[test]
fn headers_stay_but_for_one_that_is_no_longer_true() {
    let (body, mut headers) = (gzip(ORDER.as_bytes()), HeaderBlock::default());
    headers.push("Content-Encoding", "gzip");
    headers.push("level", 3);
    let mut draft = Draft::new("t", &body);
    draft.headers = headers.headers();
    let event = only_event(run(&Services::new().select("/*/@id"), &[draft]));
    assert_eq!(event.headers().collect::<Vec<_>>(), [("level", 3.into())]);
}

#[test]
fn a_failure_names_its_cause() {
    let mut limits = Limits::default();
    (limits.message_size, limits.filter_fuel, limits.xml_depth) = (200, 2000, 30);
    let nested = |depth| ("<a>".repeat(depth) + &"</a>".repeat(depth)).into_bytes();
    for (xpath, body, cause) in [
        ("/a", b"plain".to_vec(), "the body is not XML"),
        ("/a", b"<a></b>".to_vec(), "line 1, column 4"),
        ("/a", nested(31), "limits.xml_depth"),
        ("/a", gzip(&[b' '; 201]), "inflates to more than"),
        ("//a", nested(20), "limits.message_size"),
        ("count(//a[count(//a[count(//a)])])", nested(20), "limits.filter_fuel"),
    ] {
        let services = Services::new().select(xpath);
        let reason = only_failure(run_within(&services, &Filters::new(), &limits, &[Draft::new("t", &body)]));
        assert!(reason.contains(cause), "{reason}");
    }
}
