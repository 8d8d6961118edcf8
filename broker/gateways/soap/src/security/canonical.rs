//! Exclusive canonical XML, which is what signatures are made of.
//!
//! bergshamra reads the text with a parser of its own. Nothing rests on that one's agreeing with ours, since what is
//! acted on is read again from the bytes that it gives.

use bergshamra::c14n::{C14nSink, exclusive};
use bergshamra::xml::NodeSet;
use bergshamra::xml::uppsala::Parser;
use tidings_filter::write_xml_attribute;

use super::faults;
use crate::envelope::Fault;
use crate::xml::{Element, Namespace};

/// Its URI is also that of the algorithm.
pub(super) const EC: Namespace = Namespace::new("ec", bergshamra::core::algorithm::EXC_C14N);
/// In a PrefixList, all of which are looked up at every element.
pub(super) const MOST_PREFIXES: usize = 64;
/// How a PrefixList names the default namespace.
pub(super) const DEFAULT_PREFIX: &str = "#default";

/// The parser recurses.
const DEEPEST: u32 = 272;
/// Its tree takes some hundred bytes for each.
const MOST_TAGS: usize = 1_000_000;
/// It compares each attribute of an element with every other.
const MOST_ATTRIBUTES: usize = 256;
/// A namespace is written again for every element that uses it and has no ancestor that does.
const LONGEST_NAMESPACE: usize = 2048;

/// A step is a byte of a prefix or a namespace that is copied or compared. A usual message takes some tens for each
/// of its own bytes, and one that is made for it a hundred thousand, before anybody knows whose it is.
const STEPS_PER_BYTE: usize = 1024;
const MOST_STEPS: usize = 1 << 31;
const STEPS_PER_LOOKUP: usize = 64;
const STEPS_PER_COPY: usize = 16;

/// What the canonical forms of one message may still take.
pub(super) struct Allowance {
    bytes: usize,
    steps: usize,
}

impl Allowance {
    /// For a message of that `length`, whose forms may have so many `bytes`.
    pub(super) fn new(length: usize, bytes: usize) -> Self {
        Self { bytes, steps: length.saturating_mul(STEPS_PER_BYTE).min(MOST_STEPS) }
    }

    /// For an element and all within it. Each takes `usual` steps, and more for its names and its declarations.
    fn pay_for(&mut self, element: Element<'_>, usual: usize, depth: u32) -> Result<(), Fault> {
        let attributes = element.attribute_namespaces().len();
        if depth > DEEPEST {
            return Err(faults::invalid(format_args!("what is signed may be {DEEPEST} elements deep")));
        } else if attributes > MOST_ATTRIBUTES {
            return Err(faults::invalid(format_args!(
                "an element that is signed may have {MOST_ATTRIBUTES} attributes"
            )));
        }
        let usual = usual + element.declarations().count() * STEPS_PER_LOOKUP;
        let names: usize = element.attribute_namespaces().chain([element.namespace()]).map(str::len).sum();
        let costly = || faults::invalid("what is signed has too many or too long prefixes and namespaces for its size");
        self.steps = self.steps.checked_sub(usual + names * (STEPS_PER_COPY + attributes)).ok_or_else(costly)?;
        element.children().try_for_each(|child| self.pay_for(child, usual, depth + 1))
    }
}

/// The prefixes that a CanonicalizationMethod or a Transform has rendered even where no name uses them.
pub(super) fn inclusive_prefixes<'a>(method: Option<Element<'a>>) -> Result<Vec<&'a str>, Fault> {
    let algorithm = method.and_then(|method| method.attribute("Algorithm"));
    if algorithm != Some(EC.uri) {
        return Err(faults::unsupported_algorithm(algorithm, "exclusive canonicalisation, without comments"));
    }
    let list = method.and_then(|method| method.child(EC, "InclusiveNamespaces")?.attribute("PrefixList"));
    let prefixes: Vec<_> = list.unwrap_or_default().split_ascii_whitespace().take(MOST_PREFIXES + 1).collect();
    if prefixes.len() > MOST_PREFIXES {
        return Err(faults::invalid(format_args!("a PrefixList may have {MOST_PREFIXES} prefixes")));
    }
    Ok(prefixes)
}

/// An element's canonical form.
pub(super) fn canonical(element: Element<'_>, inclusive: &[&str], allowance: &mut Allowance) -> Result<String, Fault> {
    let in_scope = element.prefixes();
    let within = element.descendants().flat_map(Element::declarations).map(|(_, uri)| uri);
    let longest = in_scope.values().copied().chain(within).map(str::len).max().unwrap_or_default();
    if longest > LONGEST_NAMESPACE {
        return Err(faults::invalid(format_args!("a namespace that is signed may have {LONGEST_NAMESPACE} bytes")));
    } else if memchr::memchr_iter(b'<', element.source().as_bytes()).count() > MOST_TAGS {
        return Err(faults::invalid(format_args!("an element that is signed may have {MOST_TAGS} tags")));
    }
    let listed: usize = inclusive.iter().map(|prefix| STEPS_PER_LOOKUP + prefix.len() + longest).sum();
    allowance.pay_for(element, listed + in_scope.len() * STEPS_PER_LOOKUP, 1)?;
    let mut text = String::from("<scope");
    for (prefix, uri) in in_scope {
        write_xml_attribute(&["xmlns", if prefix.is_empty() { "" } else { ":" }, prefix].concat(), uri, &mut text);
    }
    text.extend([">", element.source(), "</scope>"]);
    let form = render(&text, inclusive, allowance.bytes);
    let form = form.ok_or_else(|| faults::invalid("what is signed is too deep or too large"))?;
    allowance.bytes -= form.len();
    Ok(form)
}

/// Renders the element within the root.
fn render(text: &str, inclusive: &[&str], longest: usize) -> Option<String> {
    let document = Parser::new().with_max_depth(DEEPEST).with_forbid_dtd(true).parse(text).ok()?;
    let nodes = NodeSet::tree_without_comments(document.children_iter(document.document_element()?).next()?, &document);
    let mut output = Bounded { bytes: Some(Vec::new()), longest };
    exclusive::canonicalize_to(&document, false, Some(&nodes), inclusive, &mut output).ok()?;
    String::from_utf8(output.bytes?).ok()
}

/// Has no bytes any more once they would have been too many.
struct Bounded {
    bytes: Option<Vec<u8>>,
    longest: usize,
}

impl C14nSink for Bounded {
    fn write(&mut self, more: &[u8]) {
        match &mut self.bytes {
            Some(bytes) if bytes.len() + more.len() <= self.longest => bytes.extend_from_slice(more),
            bytes => *bytes = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use tidings_filter::Document;
    use tidings_wire::Limits;

    use super::*;

    fn first_child(text: &str, inclusive: &[&str], longest: usize) -> Option<String> {
        let document = Document::read(text.as_bytes(), &Limits::default()).unwrap();
        let mut allowance = Allowance::new(text.len(), longest);
        canonical(Element::root(&document).children().next().unwrap(), inclusive, &mut allowance).ok()
    }

    #[test]
    fn comments_and_declarations_that_no_name_uses_are_left_out_unless_they_are_listed() {
        let text = "<r xmlns:p='P' xmlns:v='V'><p:e b='2' a='v:x'>1<!-- -->0<![CDATA[<]]><f/></p:e></r>";
        let rest = r#" a="v:x" b="2">10&lt;<f></f></p:e>"#;
        assert_eq!(first_child(text, &[], 100), Some(format!(r#"<p:e xmlns:p="P"{rest}"#)));
        assert_eq!(first_child(text, &["v"], 100), Some(format!(r#"<p:e xmlns:p="P" xmlns:v="V"{rest}"#)));
    }

    #[test]
    fn a_namespace_that_is_repeated_cannot_swell_the_form_past_its_bound() {
        let text = format!("<r xmlns:p='{}'><e>{}</e></r>", "u".repeat(1000), "<p:e>some text in it</p:e>".repeat(100));
        assert_eq!(first_child(&text, &[], 100_000), None);
        assert!(first_child(&text, &[], 200_000).is_some());
    }

    #[test]
    fn an_element_with_too_many_attributes_is_not_parsed_again() {
        let with = |count| format!("<r><e{}/></r>", (0..count).map(|nth| format!(" a{nth}=''")).collect::<String>());
        assert!(first_child(&with(MOST_ATTRIBUTES), &[], 1 << 20).is_some());
        assert_eq!(first_child(&with(MOST_ATTRIBUTES + 1), &[], 1 << 20), None);
    }

    #[test]
    fn work_that_is_out_of_proportion_to_the_message_is_not_begun() {
        let with_namespace = |length| {
            let attributes: String = (0..200).map(|nth| format!(" p:a{nth}=''")).collect();
            format!("<r xmlns:p='{}'><e{attributes}/></r>", "u".repeat(length))
        };
        assert!(first_child(&with_namespace(40), &[], 1 << 20).is_some());
        assert_eq!(first_child(&with_namespace(2000), &[], 1 << 20), None);

        let many = format!("<r><e>{}</e></r>", "<e/>".repeat(100));
        assert!(first_child(&many, &["p"; 30], 1 << 20).is_some());
        assert_eq!(first_child(&many, &[&"p".repeat(10_000)], 1 << 20), None);
    }

    #[test]
    fn the_deepest_message_fits_on_a_thread() {
        let depth = Limits::default().xml_depth;
        assert!(first_child(&("<e>".repeat(depth) + &"</e>".repeat(depth)), &[], 1 << 20).is_some());
    }
}
