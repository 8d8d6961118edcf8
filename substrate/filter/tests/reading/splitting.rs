//! Splitting a stream gives what selecting from the whole document does.

use std::io::Read;

use tidings_filter::{Document, Field, Splitter};
use tidings_wire::{Filters, Limits};

use crate::generate::documents_and_edits;
use crate::streaming::{Trickle, long};
use crate::support::{read_within, real_documents};

const XPATHS: &[&str] = &[
    "/*",
    "/*/*",
    "*/*/*[1]",
    "//a | //b | /*/item",
    "//p:*",
    "//*:a//*",
    "//*[2]",
    "/*//*[position() mod 2 = 0]/*",
    "//*[@a or @id]/*[not(@kind)]",
    "//*[not(*)]",
    "/*/*[@*][*][2] | /*/*[text()][1]",
    "//*[string-length() < 12][position() > 1]",
    "//*[*[last()]/preceding-sibling::*/../@*]",
    "//*[count(ancestor::*) = 2 and (../@* or /*/@*)]",
    "//*[(. | *)[contains(., 'x')]][ancestor::*[2]]",
    "//*[lang('en') or count(namespace::*) > 3][name(..)]",
    "//*:b[@kind][comment()]",
    "//*[text() and @*][2 and count(@*)]",
    "/*/*[node() and @*][1]",
];

fn names() -> Filters {
    Filters::new().namespace("p", "urn:p")
}

/// Each record, or the error in its place.
fn split_within(xpath: &str, input: impl Read, limits: &Limits) -> Vec<String> {
    let splitter = Splitter::compile(xpath, &names(), limits).expect("the XPath streams");
    let records = splitter.records(input, limits).expect("the document begins well");
    records.map(|record| record.unwrap_or_else(|error| format!("error: {error}"))).collect()
}

fn split(xpath: &str, document: &str) -> Vec<String> {
    split_within(xpath, document.as_bytes(), &Limits::default())
}

/// The outermost of the elements that the XPath selects.
fn select(xpath: &str, document: &Document) -> String {
    let (outermost, limits) = (format!("({xpath})[count(. | ({xpath})//*) != count(({xpath})//*)]"), Limits::default());
    let field = Field::compile_beside(&outermost.replace("(*/", "(/*/"), &names(), &limits).expect("an XPath");
    field.select(document, &limits).expect("the selection is within the limits").text
}

#[test]
fn records_are_the_outermost_of_what_is_selected() {
    let real = real_documents().into_iter().filter(|body| body.len() < 2500).step_by(3);
    let mut matches = vec![0; XPATHS.len()];
    for (nth, body) in documents_and_edits(6, 120).into_iter().chain(real).enumerate() {
        let Ok(document) = read_within(&body, &Limits::default()) else { continue };
        for (xpath, count) in XPATHS.iter().zip(&mut matches) {
            let mut records = split_within(xpath, Trickle::new(&body, [1, 9, 1 << 20][nth % 3]), &Limits::default());
            records.retain(|record| !record.starts_with("error: no element matches"));
            assert_eq!(records.join("\n"), select(xpath, &document), "{xpath} in {}", document.source());
            *count += records.len();
        }
    }
    assert!(!matches.contains(&0), "an XPath never matched: {matches:?}");
}

#[test]
fn a_malformed_document_always_ends_in_an_error() {
    let (splitter, limits) = (Splitter::compile("/*/*", &names(), &Limits::default()).unwrap(), Limits::default());
    for body in documents_and_edits(7, 300).iter().filter(|body| read_within(body, &limits).is_err()) {
        let last = splitter.records(Trickle::new(body, 5), &limits).map(Iterator::last);
        let is_refused = matches!(last, Err(_) | Ok(Some(Err(tidings_filter::SplitError::Stream(_)))));
        assert!(is_refused, "{:?}", String::from_utf8_lossy(body));
    }
}

#[test]
fn a_match_inside_a_record_stays_there_and_one_inside_a_reject_does_not() {
    let document = "<r><a><a><k/></a></a><a><k/><a><k/></a></a></r>";
    assert_eq!(split("//a[k]", document), ["<a><k/></a>", "<a><k/><a><k/></a></a>"]);
}

#[test]
fn the_dtd_is_applied_and_each_record_has_the_whole_budget_for_entities() {
    let mut limits = Limits::default();
    limits.entity_expansion = 30;
    let document = "<!DOCTYPE r [<!ENTITY e 'é'><!ENTITY two '<a>&e;</a>'><!ATTLIST a k CDATA 'v'>]><r>&two;";
    let records = split_within("//a", long(document, "<a>&e;</a>", 1000, "</r>"), &limits);
    assert_eq!(records, vec![r#"<a k="v">é</a>"#; 101]);
}

#[test]
fn a_record_that_is_too_large_is_passed_over() {
    let mut limits = Limits::default();
    limits.message_size = 1000;
    let input = long("<r><a>1</a>\n<a>", "<a>x</a>", 200_000, "</a><a>3</a></r>");
    let refusal = "error: `a` at line 2 has more than 1000B; split by smaller elements, or raise limits.message_size";
    assert_eq!(split_within("//a", input, &limits), ["<a>1</a>", refusal, "<a>3</a>"]);
}

#[test]
fn a_large_element_matters_only_if_its_start_tag_leaves_it_in_question() {
    let mut limits = Limits::default();
    limits.message_size = 1000;
    let split = |xpath| split_within(xpath, long("<r><a>", "x", 2000, "</a><a k=''>2</a></r>"), &limits);
    for xpath in ["//a[@k][. = 2]", "//a[. = 2][@k]", "//a[. = 2 and @k]"] {
        assert_eq!(split(xpath), [r#"<a k="">2</a>"#], "{xpath}");
    }
    assert!(matches!(&split("//a[. = 2]")[..], [first, _] if first.contains("too much to test a predicate on")));
}

#[test]
fn one_text_may_be_what_makes_a_record_too_large() {
    let outcome = split_within("//a", long("<r><a>", "x", 17 << 20, "</a><a>2</a></r>"), &Limits::default());
    assert!(matches!(&outcome[..], [first, second] if first.contains("more than 16MiB") && second == "<a>2</a>"));
}

#[test]
fn the_records_before_a_fault_are_given() {
    for (rest, fault) in [
        ("<a><b></a></r>", "line 2, column 7: element `b` is closed by `</a>`"),
        ("<a>cut", "line 2, column 7: the text ends before element `a` is closed"),
        ("<a>\u{1}</a></r>", "line 2, column 4: XML does not allow the character U+0001; remove it, or send Base64"),
    ] {
        assert_eq!(split("/r/a", &format!("<r><a>1</a>\n{rest}")), ["<a>1</a>".to_owned(), format!("error: {fault}")]);
    }
}

#[test]
fn a_record_is_given_without_waiting_for_what_follows() {
    struct Silence;
    impl Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            panic!("it waited for more");
        }
    }
    let splitter = Splitter::compile("/r/a", &names(), &Limits::default()).unwrap();
    let mut records = splitter.records(b"<r><a>1</a>".chain(Silence), &Limits::default()).unwrap();
    assert_eq!(records.next().unwrap().unwrap(), "<a>1</a>");
}

#[test]
fn no_match_comes_with_a_hint() {
    for (xpath, document, hint) in [
        ("/r/a", "<r xmlns='urn:r'><a/></r>", "`r` is in the namespace urn:r; add --ns =urn:r"),
        ("//p:a", "<r><a/></r>", "`a` is in no namespace"),
        ("a", "<r><a/></r>", "the root element is `r`"),
    ] {
        let outcome = split(xpath, document);
        assert!(matches!(&outcome[..], [only] if only.contains(hint)), "{outcome:?}");
    }
}

#[test]
fn what_cannot_be_streamed_is_refused_with_the_reason() {
    for (xpath, reason) in [
        ("count(//a)", "not a path to elements"),
        ("/", "must name elements"),
        ("//a/@k", "must name elements"),
        ("//a/text()", "must name elements"),
        ("//a/..", "only go down"),
        ("//a/following-sibling::b", "only go down"),
        ("(//a)[1]", "after brackets"),
        ("/descendant::a[1]", "among siblings"),
        ("//a[last()]", "`last()`"),
        ("//a[id('x')]", "`id()`"),
        ("/r[title]/a", "only the last step"),
        ("/r[string()]/a", "only the last step"),
        ("//a[../title]", "outside the record"),
        ("//a[.. = 'x']", "outside the record"),
        ("//a[b[. = //c]]", "outside the record"),
        ("//a[preceding-sibling::a]", "outside the record"),
        ("//a[b/../following-sibling::a]", "outside the record"),
        ("//a[(. | ..)[b]]", "outside the record"),
    ] {
        let error = Splitter::compile(xpath, &names(), &Limits::default()).unwrap_err().to_string();
        assert!(error.contains(reason), "{xpath}: {error}");
    }
}
