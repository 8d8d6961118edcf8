//! An element of a parsed document.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use tidings_filter::{Document, NodeKind, write_xml_attribute};

use super::Namespace;

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    document: &'a Document,
    node: u32,
}

impl<'a> Element<'a> {
    pub(crate) fn root(document: &'a Document) -> Self {
        Self { document, node: Document::ROOT }.children().next().expect("a document has an element")
    }

    /// The element that has this [number](Self::number).
    pub(crate) fn numbered(document: &'a Document, node: u32) -> Self {
        Self { document, node }
    }

    pub(crate) fn number(self) -> u32 {
        self.node
    }

    /// Without its prefix.
    pub(crate) fn name(self) -> &'a str {
        self.document.local_name(self.node)
    }

    pub(crate) fn namespace(self) -> &'a str {
        self.document.namespace(self.node)
    }

    pub(crate) fn is(self, namespace: Namespace, name: &str) -> bool {
        self.name() == name && self.namespace() == namespace.uri
    }

    pub(crate) fn children(self) -> impl Iterator<Item = Self> {
        self.elements_among(self.document.children(self.node))
    }

    /// In document order.
    pub(crate) fn descendants(self) -> impl Iterator<Item = Self> {
        self.elements_among(self.node + 1..self.document.end(self.node))
    }

    fn elements_among(self, nodes: impl Iterator<Item = u32>) -> impl Iterator<Item = Self> {
        let document = self.document;
        nodes.filter(move |&node| document.kind(node) == NodeKind::Element).map(move |node| Self { document, node })
    }

    /// The first of that name.
    pub(crate) fn child(self, namespace: Namespace, name: &str) -> Option<Self> {
        self.children().find(|child| child.is(namespace, name))
    }

    /// Its string value, without the white space around it.
    pub(crate) fn text(self) -> Cow<'a, str> {
        match self.document.string_value(self.node) {
            Cow::Borrowed(text) => text.trim_ascii().into(),
            Cow::Owned(text) => text.trim_ascii().to_owned().into(),
        }
    }

    /// One for each attribute.
    pub(crate) fn attribute_namespaces(self) -> impl ExactSizeIterator<Item = &'a str> {
        self.document.attributes(self.node).map(move |node| self.document.namespace(node))
    }

    /// One without a prefix.
    pub(crate) fn attribute(self, name: &str) -> Option<&'a str> {
        self.attribute_in(Namespace::NONE, name)
    }

    /// Without the white space around it.
    pub(crate) fn attribute_in(self, namespace: Namespace, name: &str) -> Option<&'a str> {
        let document = self.document;
        let is_it = |&node: &u32| document.local_name(node) == name && document.namespace(node) == namespace.uri;
        document.value(document.attributes(self.node).find(is_it)?).map(str::trim_ascii)
    }

    /// The namespaces in scope by their prefixes, of which the empty one is the default's.
    pub(crate) fn prefixes(self) -> BTreeMap<&'a str, &'a str> {
        let (document, mut found) = (self.document, BTreeMap::new());
        for binding in self.bindings_in_scope() {
            found.entry(document.binding_prefix(binding)).or_insert(document.binding_uri(binding));
        }
        found.retain(|_, uri| !uri.is_empty());
        found
    }

    /// Those of them that its text may use.
    pub(crate) fn prefixes_in_text(self) -> BTreeMap<&'a str, &'a str> {
        let (text, in_scope) = (self.text(), self.prefixes());
        let words = words_before_colons(&text).filter(|word| !word.is_empty());
        words.filter_map(|word| in_scope.get_key_value(word)).map(|(&prefix, &uri)| (prefix, uri)).collect()
    }

    /// The prefixes and the namespaces that it declares itself.
    pub(crate) fn declarations(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let document = self.document;
        document
            .declarations(self.node)
            .map(|binding| (document.binding_prefix(binding), document.binding_uri(binding)))
    }

    /// The innermost first.
    fn bindings_in_scope(self) -> impl Iterator<Item = u32> {
        let holders = std::iter::successors(Some(self.node), move |&node| self.document.parent(node));
        holders.take_while(|&node| node != Document::ROOT).flat_map(move |node| self.document.declarations(node))
    }

    /// The namespace and the local part of a qualified name that stands in this element; `None` if its prefix is unbound.
    pub(crate) fn resolve<'n>(self, name: &'n str) -> Option<(&'a str, &'n str)> {
        let (prefix, local) = name.split_once(':').unwrap_or(("", name));
        let binding = self.bindings_in_scope().find(|&binding| self.document.binding_prefix(binding) == prefix);
        Some((binding.map(|it| self.document.binding_uri(it)).or(prefix.is_empty().then_some(""))?, local))
    }

    /// As it was written. Its document must have no DOCTYPE.
    pub(crate) fn source(self) -> &'a str {
        self.document.source_of(self.node).unwrap_or_default()
    }

    /// The same, with other text in the place of some of its descendants, which are given in document order.
    pub(crate) fn source_with(self, replacements: impl Iterator<Item = (Self, impl AsRef<str>)>) -> String {
        let (source, mut text, mut copied) = (self.source(), String::new(), 0);
        for (element, replacement) in replacements {
            let start = element.source().as_ptr().addr().wrapping_sub(source.as_ptr().addr());
            // One within another has gone with that.
            if let Some(between) = source.get(copied..start) {
                text.extend([between, replacement.as_ref()]);
                copied = start + element.source().len();
            }
        }
        text + &source[copied..]
    }

    /// Where its [source](Self::source) is in that of its document.
    pub(crate) fn span(self) -> Range<usize> {
        let start = self.source().as_ptr().addr() - self.document.source().as_ptr().addr();
        start..start + self.source().len()
    }

    /// As it was written, and with the declarations from its ancestors that it may need in order to stand alone: the
    /// default namespace, and each prefix that occurs in it, be it in a name or in a value.
    pub(crate) fn to_xml(self) -> String {
        self.to_xml_with("")
    }

    /// The same, with more `attributes`, which begin with a space.
    pub(crate) fn to_xml_with(self, attributes: &str) -> String {
        let (source, mut unused) = (self.source(), self.prefixes());
        for own in self.document.declarations(self.node) {
            unused.remove(self.document.binding_prefix(own));
        }
        let (name, rest) = source.split_at(source.len().min(1 + self.document.name(self.node).len()));
        let mut xml = String::with_capacity(source.len() + 128);
        xml.push_str(name);
        if let Some(uri) = unused.remove("") {
            write_xml_attribute("xmlns", uri, &mut xml);
        }
        for prefix in words_before_colons(source) {
            if let Some(uri) = unused.remove(prefix) {
                write_xml_attribute(&format!("xmlns:{prefix}"), uri, &mut xml);
            }
        }
        xml.extend([attributes, rest]);
        xml
    }
}

fn words_before_colons(text: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.') || !c.is_ascii();
    memchr::memchr_iter(b':', text.as_bytes()).map(move |colon| {
        let before = &text[..colon];
        &before[before.trim_end_matches(is_in_name).len()..]
    })
}

/// `{namespace}name`, cut short enough for an error.
impl fmt::Display for Element<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "`{:.100}`", self.name()),
            namespace => write!(f, "`{{{namespace:.200}}}{:.100}`", self.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tidings_wire::Limits;

    use super::*;

    fn alone(text: &str) -> String {
        let document = Document::read(text.as_bytes(), &Limits::default()).unwrap();
        Element::root(&document).descendants().find(|it| it.name() == "it").unwrap().to_xml()
    }

    #[test]
    fn an_element_takes_along_only_the_declarations_that_it_may_need() {
        assert_eq!(alone("<s:a xmlns:s='S'><it  x='&#49;'/></s:a>"), "<it  x='&#49;'/>");
        assert_eq!(
            alone("<a xmlns='D' xmlns:p='old' xmlns:v='V' xmlns:no='N'><b xmlns:p='P'><p:it>v:x</p:it></b></a>"),
            r#"<p:it xmlns="D" xmlns:p="P" xmlns:v="V">v:x</p:it>"#
        );
        assert_eq!(
            alone("<a xmlns='D' xmlns:p='P'><it xmlns='' xmlns:p='Q' p:x=''/></a>"),
            "<it xmlns='' xmlns:p='Q' p:x=''/>"
        );
        assert_eq!(alone("<a xmlns='D'><b xmlns=''><it/></b></a>"), "<it/>");
    }
}
