//! Writes the tape's nodes as XML. Entities and attribute defaults have been applied, so what it writes needs no DTD.

use std::borrow::Cow;

use foldhash::HashSet;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::chars::is_allowed;
use super::declaration::Declaration;
use super::{Document, NodeKind, XML_NAMESPACE, is_plain};
use crate::fuel::{Fuel, Fueled};

/// Whether XML allows every character of `text`. It has no way to write the others, not even as references.
pub fn xml_can_hold(text: &str) -> bool {
    text.chars().all(is_allowed)
}

/// Appends character data. What XML [cannot hold](xml_can_hold) becomes U+FFFD.
pub fn write_xml_text(text: &str, out: &mut String) {
    escape(text, false, out);
}

/// Appends ` name="value"`. What XML [cannot hold](xml_can_hold) becomes U+FFFD.
pub fn write_xml_attribute(name: &str, value: &str, out: &mut String) {
    out.extend([" ", name, "=\""]);
    escape(value, true, out);
    out.push('"');
}

/// White space that a reader would normalise is written by its number.
fn escape(text: &str, in_attribute: bool, out: &mut String) {
    let mut copied = 0;
    for (at, c) in text.char_indices() {
        let written = match c {
            '&' => "&amp;",
            '<' => "&lt;",
            '>' => "&gt;",
            '\r' => "&#13;",
            '"' if in_attribute => "&quot;",
            '\n' if in_attribute => "&#10;",
            '\t' if in_attribute => "&#9;",
            _ if is_allowed(c) => continue,
            _ => "\u{FFFD}",
        };
        out.extend([&text[copied..at], written]);
        copied = at + c.len_utf8();
    }
    out.push_str(&text[copied..]);
}

impl Document {
    /// Appends the document without its XML declaration and DOCTYPE, so that it can stand inside an element that has no
    /// default namespace. One that has no DOCTYPE stays as it was written.
    pub fn write_xml(&self, out: &mut String) {
        let source = self.source();
        match Declaration::read(source.as_bytes()) {
            Ok(declaration) if is_plain(source.as_bytes()) => out.push_str(source[declaration.length..].trim_ascii()),
            _ => self.children(Self::ROOT).for_each(|child| self.write_tree(child, &Surroundings::default(), out)),
        }
    }

    /// An element as it was written, without the declarations that it inherits. `None` for any other node, and in a
    /// document with a DOCTYPE, which may have changed it.
    pub fn source_of(&self, element: u32) -> Option<&str> {
        if self.kind(element) != NodeKind::Element || !is_plain(self.source().as_bytes()) {
            return None;
        }
        let start = self.nodes[element as usize].local.end as usize - self.name(element).len() - 1;
        let mut reader = Reader::from_str(self.source().get(start..)?);
        reader.config_mut().check_end_names = false;
        let mut depth = 0_usize;
        loop {
            match reader.read_event().ok()? {
                Event::Start(_) => depth += 1,
                Event::End(_) => depth = depth.checked_sub(1)?,
                Event::Eof => return None,
                _ => {}
            }
            if depth == 0 {
                return self.source().get(start..start + reader.buffer_position() as usize);
            }
        }
    }

    /// Appends a node so that it means alone what it means in its place. An attribute is written as its text.
    pub(crate) fn write_node(&self, node: u32, fuel: &mut Fuel, out: &mut String) -> Fueled<()> {
        fuel.burn((self.end(node) - node) as usize)?;
        match self.kind(node) {
            NodeKind::Root => self.write_xml(out),
            NodeKind::Element => self.write_tree(node, &Surroundings::of(self, node, fuel)?, out),
            _ => self.write_leaf(node, out),
        }
        Ok(())
    }

    fn write_tree(&self, top: u32, surroundings: &Surroundings<'_>, out: &mut String) {
        let (mut open, mut node, none) = (Vec::new(), top, Surroundings::default());
        while node < self.end(top) {
            let attributes = self.attributes(node);
            if self.kind(node) == NodeKind::Element {
                out.extend(["<", self.name(node)]);
                self.write_attributes(node, if node == top { surroundings } else { &none }, out);
                let is_empty = attributes.end == self.end(node);
                out.push_str(if is_empty { "/>" } else { ">" });
                open.extend((!is_empty).then_some(node));
            } else {
                self.write_leaf(node, out);
            }
            node = attributes.end;
            while let Some(element) = open.pop_if(|element| self.end(*element) == node) {
                out.extend(["</", self.name(element), ">"]);
            }
        }
    }

    fn write_attributes(&self, element: u32, surroundings: &Surroundings<'_>, out: &mut String) {
        for binding in surroundings.bindings.iter().copied().chain(self.declarations(element)) {
            write_xml_attribute(&self.declaration_name(binding), self.binding_uri(binding), out);
        }
        let is_replaced = |name| surroundings.attributes.iter().any(|(inherited, _)| *inherited == name);
        for attribute in self.attributes(element).filter(|&attribute| !is_replaced(self.name(attribute))) {
            write_xml_attribute(self.name(attribute), &self.string_value(attribute), out);
        }
        surroundings.attributes.iter().for_each(|(name, value)| write_xml_attribute(name, value, out));
    }

    fn write_leaf(&self, node: u32, out: &mut String) {
        let value = self.value(node).unwrap_or_default();
        match self.kind(node) {
            NodeKind::Comment => out.extend(["<!--", value, "-->"]),
            NodeKind::Instruction => {
                out.extend(["<?", self.name(node), if value.is_empty() { "" } else { " " }, value, "?>"]);
            }
            _ => write_xml_text(value, out),
        }
    }

    /// The name of the attribute that declares a binding: `xmlns` or `xmlns:PREFIX`.
    pub fn declaration_name(&self, binding: u32) -> Cow<'static, str> {
        match self.binding_prefix(binding) {
            "" => "xmlns".into(),
            prefix => format!("xmlns:{prefix}").into(),
        }
    }
}

/// What an element has from its ancestors.
#[derive(Default)]
struct Surroundings<'a> {
    /// All that are in scope, since there is no telling which prefixes its values use.
    bindings: Vec<u32>,
    /// `xml:lang`, `xml:space` and `xml:base`.
    attributes: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Surroundings<'a> {
    fn of(document: &'a Document, element: u32, fuel: &mut Fuel) -> Fueled<Self> {
        let (mut found, mut prefixes) = (Self::default(), HashSet::default());
        // The innermost of each name, its value so far, and whether the element does not say that itself.
        let mut nearest: Vec<(u32, Cow<'a, str>, bool)> = Vec::new();
        for holder in std::iter::successors(Some(element), |&inner| document.parent(inner)) {
            if holder == Document::ROOT {
                break;
            }
            let is_ancestor = holder != element;
            for binding in document.declarations(holder).rev() {
                let prefix = document.binding_prefix(binding);
                fuel.burn(8 + prefix.len() / 16)?;
                if prefixes.insert(prefix) && is_ancestor && !document.binding_uri(binding).is_empty() {
                    found.bindings.push(binding);
                }
            }
            let attributes = document.attributes(holder);
            fuel.burn(4 + attributes.len())?;
            for attribute in attributes.filter(|&attribute| is_inherited(document, attribute)) {
                let (name, value) = (document.local_name(attribute), document.string_value(attribute));
                match nearest.iter_mut().find(|(inner, ..)| document.local_name(*inner) == name) {
                    Some((_, inner, is_news)) if name == "base" => {
                        fuel.burn_bytewise(value.len() + inner.len())?;
                        if let Some(joined) = join_bases(&value, inner) {
                            (*inner, *is_news) = (joined.into(), true);
                        }
                    }
                    Some(_) => {}
                    None => nearest.push((attribute, value, is_ancestor)),
                }
            }
        }
        found.bindings.reverse();
        let news = nearest.into_iter().filter(|&(.., is_news)| is_news);
        found.attributes.extend(news.map(|(attribute, value, _)| (document.name(attribute), value)));
        Ok(found)
    }
}

fn is_inherited(document: &Document, attribute: u32) -> bool {
    matches!(document.local_name(attribute), "lang" | "space" | "base")
        && document.namespace(attribute) == XML_NAMESPACE
}

/// The one base that does what `inner` does within `outer` (RFC 3986, 5.2, but dot segments stay); `None` if `inner` is
/// absolute.
fn join_bases(outer: &str, inner: &str) -> Option<String> {
    let end_of = |uri: &str, signs: &[char]| uri.find(signs).unwrap_or(uri.len());
    let scheme_end = |uri: &str| uri[..end_of(uri, &['/', '?', '#'])].find(':').map_or(0, |colon| colon + 1);
    if scheme_end(inner) > 0 {
        return None;
    }
    let (scheme, query) = (scheme_end(outer), end_of(outer, &['?', '#']));
    let authority = outer[scheme..query].strip_prefix("//").map_or(0, |rest| 2 + end_of(rest, &['/']));
    let path = scheme + authority;
    let (kept, joint) = match inner.as_bytes() {
        [] | [b'#', ..] => (end_of(outer, &['#']), ""),
        [b'?', ..] => (query, ""),
        [b'/', b'/', ..] => (scheme, ""),
        [b'/', ..] => (path, ""),
        _ if (authority > 0 && path == query) || outer[path..query].rsplit('/').next() == Some("..") => (query, "/"),
        _ => (path + outer[path..query].rfind('/').map_or(0, |slash| slash + 1), ""),
    };
    Some([&outer[..kept], joint, inner].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_element_is_given_as_it_was_written() {
        let read = |text: &str| Document::read(text.as_bytes(), &tidings_wire::Limits::default()).unwrap();
        let inner = "<p:b x='/>' ><b/><![CDATA[</p:b>]]><!--</p:b>-->&amp;<p:b></p:b></p:b >";
        let document = read(&format!("<a xmlns:p='u'>{inner}<c\n/>text</a>"));
        let children: Vec<_> = document.children(1).map(|child| document.source_of(child)).collect();
        assert_eq!(children, [Some(inner), Some("<c\n/>"), None]);
        assert_eq!(read("<!DOCTYPE a []><a/>").source_of(1), None);
    }

    #[test]
    fn bases_are_joined_as_references_are_resolved() {
        for (outer, inner, joined) in [
            ("http://h/a/b?q#f", "c/", "http://h/a/c/"),
            ("http://h/a/b?q#f", "../c", "http://h/a/../c"),
            ("http://h/a/b?q#f", "/c", "http://h/c"),
            ("http://h/a/b?q#f", "//g/c", "http://g/c"),
            ("http://h/a/b?q#f", "?r", "http://h/a/b?r"),
            ("http://h/a/b?q#f", "", "http://h/a/b?q"),
            ("http://h", "c", "http://h/c"),
            ("a/b", "c", "a/c"),
            ("..", "c", "../c"),
        ] {
            assert_eq!(join_bases(outer, inner).as_deref(), Some(joined), "{inner} within {outer}");
        }
        assert_eq!(join_bases("http://h/", "urn:x"), None);
    }
}
