//! What an XPath selects, written out.

use tidings_wire::Limits;

use crate::fuel::{Fuel, OutOfFuel};
use crate::xpath::Picked;
use crate::{Document, Field, NodeKind, Verdict, write_xml_text};

/// The nodes that a [`Field`] selects, or its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The items in document order, with a line feed between each two.
    pub text: String,
    /// Where in `text` each item ends.
    pub ends: Vec<usize>,
    /// How to read `text`.
    pub form: SelectionForm,
}

/// What the text of a [`Selection`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectionForm {
    /// One element, or the whole document: a well-formed document.
    Document,
    /// Well-formed as the content of an element. Text among the markup is escaped.
    Fragment,
    /// Attributes, text, or a string, number or boolean, not escaped; or nothing at all.
    Text,
}

impl Field {
    /// Writes what the expression selects. Each element declares all the namespaces that are in scope where it stands,
    /// and has the `xml:lang`, `xml:space` and `xml:base` that hold there.
    ///
    /// The error is [`Verdict::OutOfFuel`], or [`Verdict::OverLimit`] for more text than `limits.message_size`.
    ///
    /// ```
    /// use tidings_filter::{Content, Field};
    /// use tidings_wire::{Filters, Limits};
    ///
    /// let (mut content, limits) = (Content::default(), Limits::default());
    /// let items = Field::compile_beside("//item", &Filters::new().any_namespace(), &limits)?;
    /// let order = content.xml(b"<order xmlns='urn:shop'><item>tea</item></order>", &limits).unwrap();
    /// assert_eq!(items.select(order, &limits).unwrap().text, r#"<item xmlns="urn:shop">tea</item>"#);
    /// # Ok::<(), tidings_filter::FilterError>(())
    /// ```
    pub fn select(&self, document: &Document, limits: &Limits) -> Result<Selection, Verdict> {
        let mut fuel = Fuel(limits.filter_fuel);
        let items = self.0.pick(document, &mut fuel).map_err(|OutOfFuel| Verdict::OutOfFuel)?;
        let form = form_of(&items, document);
        let (mut text, mut ends) = (String::new(), Vec::new());
        for item in &items {
            text.extend((!ends.is_empty()).then_some('\n'));
            let value = match *item {
                Picked::Node(node) if form != SelectionForm::Text => {
                    document.write_node(node, &mut fuel, &mut text).map_err(|OutOfFuel| Verdict::OutOfFuel)?;
                    ""
                }
                Picked::Node(node) => document.value(node).unwrap_or_default(),
                Picked::Binding(binding) => document.binding_uri(binding),
                Picked::Value(ref value) => value,
            };
            if form == SelectionForm::Text {
                text.push_str(value);
            } else {
                write_xml_text(value, &mut text);
            }
            if text.len() > limits.message_size {
                return Err(Verdict::OverLimit);
            }
            ends.push(text.len());
        }
        Ok(Selection { text, ends, form })
    }
}

fn form_of(items: &[Picked], document: &Document) -> SelectionForm {
    let kind = |item: &Picked| if let Picked::Node(node) = *item { document.kind(node) } else { NodeKind::Text };
    match items {
        [only] if matches!(kind(only), NodeKind::Root | NodeKind::Element) => SelectionForm::Document,
        _ if items.iter().all(|item| matches!(kind(item), NodeKind::Attribute | NodeKind::Text)) => SelectionForm::Text,
        _ => SelectionForm::Fragment,
    }
}
