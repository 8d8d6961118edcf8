//! Writes XML, escaping text and declaring each namespace where it is first needed.

use std::ops::Range;

use tidings_filter::{write_xml_attribute, write_xml_text};

use super::Namespace;

/// Any number of elements, which mean the same wherever they are put that has no default namespace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Xml {
    text: String,
    in_scope: Vec<Namespace>,
    /// Whether the last start tag can still take attributes.
    is_tag_open: bool,
}

impl Xml {
    /// One element.
    pub(crate) fn of(namespace: Namespace, name: &str, fill: impl FnOnce(&mut Self)) -> Self {
        let mut xml = Self::default();
        xml.element(namespace, name, fill);
        xml
    }

    /// Adds an element, to which `fill` gives first its attributes and then its content.
    pub(crate) fn element(&mut self, namespace: Namespace, name: &str, fill: impl FnOnce(&mut Self)) {
        self.close_tag();
        let (outer, colon) = (self.in_scope.len(), if namespace.prefix.is_empty() { "" } else { ":" });
        self.text.extend(["<", namespace.prefix, colon, name]);
        self.is_tag_open = true;
        self.declare(namespace);
        fill(self);
        if std::mem::take(&mut self.is_tag_open) {
            self.text.push_str("/>");
        } else {
            self.text.extend(["</", namespace.prefix, colon, name, ">"]);
        }
        self.in_scope.truncate(outer);
    }

    /// Adds an element that holds only text.
    pub(crate) fn leaf(&mut self, namespace: Namespace, name: &str, text: &str) {
        self.element(namespace, name, |xml| xml.text(text));
    }

    /// Declares a prefix on the element just begun, unless it is in scope.
    pub(crate) fn declare(&mut self, namespace: Namespace) {
        let bound = self.in_scope.iter().rfind(|it| it.prefix == namespace.prefix);
        if !namespace.prefix.is_empty() && bound != Some(&namespace) {
            self.attribute(&format!("xmlns:{}", namespace.prefix), namespace.uri);
            self.in_scope.push(namespace);
        }
    }

    pub(crate) fn attribute(&mut self, name: &str, value: &str) {
        debug_assert!(self.is_tag_open, "the attribute {name} comes after content");
        write_xml_attribute(name, value, &mut self.text);
    }

    pub(crate) fn attribute_in(&mut self, namespace: Namespace, name: &str, value: &str) {
        let name = self.qualify(namespace, name);
        self.attribute(&name, value);
    }

    /// Declares the namespace on the element just begun, and returns the name as a value within it is to have it.
    pub(crate) fn qualify(&mut self, namespace: Namespace, name: &str) -> String {
        self.declare(namespace);
        format!("{}:{name}", namespace.prefix)
    }

    /// Adds an element whose text is a qualified name.
    pub(crate) fn name_leaf(&mut self, namespace: Namespace, name: &str, (of, local): (Namespace, &str)) {
        self.element(namespace, name, |xml| {
            let value = xml.qualify(of, local);
            xml.text(&value);
        });
    }

    pub(crate) fn text(&mut self, text: &str) {
        self.close_tag();
        write_xml_text(text, &mut self.text);
    }

    /// Adds what is well-formed already, and declares its own namespaces.
    pub(crate) fn insert(&mut self, xml: impl AsRef<str>) {
        if !xml.as_ref().is_empty() {
            self.close_tag();
            self.text.push_str(xml.as_ref());
        }
    }

    /// Adds what `fill` does, and returns where that is.
    pub(crate) fn span_of(&mut self, fill: impl FnOnce(&mut Self)) -> Range<usize> {
        self.close_tag();
        let start = self.text.len();
        fill(self);
        start..self.text.len()
    }

    /// Adds such a [span](Self::span_of) again. The same prefixes must be in scope.
    pub(crate) fn repeat(&mut self, span: Range<usize>) {
        self.close_tag();
        self.text.extend_from_within(span);
    }

    /// Makes room for elements that are to be inserted, and for some markup around each.
    pub(crate) fn reserve_for(&mut self, elements: impl IntoIterator<Item: AsRef<str>>) {
        const MARKUP_BYTES: usize = 768;
        self.text.reserve(elements.into_iter().map(|it| it.as_ref().len() + MARKUP_BYTES).sum());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(crate) fn into_string(self) -> String {
        self.text
    }

    fn close_tag(&mut self) {
        if std::mem::take(&mut self.is_tag_open) {
            self.text.push('>');
        }
    }
}

impl AsRef<str> for Xml {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_declared_where_it_is_first_needed_and_text_stays_text() {
        let [a, b, other_a] = [Namespace::new("a", "A"), Namespace::new("b", "B"), Namespace::new("a", "other")];
        let xml = Xml::of(a, "r", |xml| {
            xml.element(a, "e", |xml| xml.attribute_in(b, "x", "\"<"));
            xml.name_leaf(Namespace::NONE, "q", (b, "n"));
            xml.leaf(other_a, "t", "</a:t>");
        });
        let inside =
            r#"<a:e xmlns:b="B" b:x="&quot;&lt;"/><q xmlns:b="B">b:n</q><a:t xmlns:a="other">&lt;/a:t&gt;</a:t>"#;
        assert_eq!(xml.as_ref(), format!(r#"<a:r xmlns:a="A">{inside}</a:r>"#));
    }
}
