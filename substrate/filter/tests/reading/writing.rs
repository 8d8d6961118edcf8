//! What is written from the tape means what was read.

use tidings_filter::{Document, Field, NodeKind};
use tidings_wire::{Filters, Limits};

use crate::generate::documents_and_edits;
use crate::libxml2::ask_libxml2;
use crate::support::{document, outline, read_within, real_documents, tree};

fn select(document: &Document, xpath: &str) -> String {
    let limits = Limits::default();
    let field = Field::compile_beside(xpath, &Filters::new(), &limits).expect("an XPath");
    field.select(document, &limits).expect("the selection is within the limits").text
}

/// The generated documents that are well-formed, and the real ones.
fn samples() -> Vec<Document> {
    let bodies = documents_and_edits(3, 300).into_iter().chain(real_documents());
    bodies.filter_map(|body| read_within(body, &Limits::default()).ok()).collect()
}

#[test]
fn an_element_takes_along_what_is_in_scope() {
    for (xml, expected) in [
        ("<a xmlns='u' xmlns:p='v'><b xmlns:p='w' k='p:x'/></a>", r#"<b xmlns="u" xmlns:p="w" k="p:x"/>"#),
        ("<a xmlns='u'><c xmlns=''><b/></c></a>", "<b/>"),
        ("<a><c xmlns:p='v'/><b><d xmlns='u'/></b></a>", r#"<b><d xmlns="u"/></b>"#),
        ("<a xml:lang='en' xml:space='preserve' xml:id='i'><b/></a>", r#"<b xml:lang="en" xml:space="preserve"/>"#),
        ("<a xml:lang='en'><b xml:lang='fr' k=''/></a>", r#"<b xml:lang="fr" k=""/>"#),
        ("<a xml:base='http://h/x/'><c xml:base='y/'><b xml:base='z'/></c></a>", r#"<b xml:base="http://h/x/y/z"/>"#),
    ] {
        assert_eq!(select(&document(xml), "//*:b"), expected);
    }
}

#[test]
fn white_space_and_signs_survive() {
    let written = select(&document("<a k='&#9;&#10;&#13;\"&lt;'>&#13;\n<![CDATA[<&]]]]>></a>"), "/a");
    assert_eq!(written, "<a k=\"&#9;&#10;&#13;&quot;&lt;\">&#13;\n&lt;&amp;]]&gt;</a>");
}

#[test]
fn a_document_reads_the_same_inside_another() {
    for original in samples() {
        let mut written = String::new();
        original.write_xml(&mut written);
        assert_eq!(tree(&written), outline(&original));
        document(format!("<outer>{written}</outer>"));
    }
}

#[test]
fn libxml2_reads_a_written_element_as_the_same_tree() {
    let (mut written, mut expected) = (Vec::new(), Vec::new());
    for original in samples() {
        // Without what an ancestor would hand down, an element's outline is a part of its document's.
        let hands_down = |node| original.kind(node) == NodeKind::Attribute && original.prefix(node) == "xml";
        let inner = (!(0..original.len()).any(hands_down)).then_some(["/*/*[last()]", "(//*[*])[last()]"]);
        for xpath in inner.into_iter().flatten().chain(["/*"]) {
            let element = select(&original, xpath);
            if !element.is_empty() {
                expected.push(tree(&element));
                assert!(outline(&original).contains(&tree(&element)), "{element}");
                written.push(element.into_bytes());
            }
        }
    }
    assert!(written.len() > 200);
    for (answer, expected) in ask_libxml2(&written).into_iter().flatten().zip(expected) {
        assert_eq!(answer["tree"], expected, "{answer}");
    }
}
