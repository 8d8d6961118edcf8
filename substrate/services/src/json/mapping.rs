//! An element as JSON. What is still to be written waits on a list, so that depth costs no stack.

use std::collections::HashMap;

use tidings_filter::{Document, NodeKind};

use super::write_value;

enum Part {
    Signs(&'static str),
    /// An element's name and a colon.
    Key(u32),
    /// What an element or a text node holds.
    Value(u32),
}

/// Appends `{"NAME":VALUE}`.
pub(super) fn write_element(document: &Document, element: u32, out: &mut String) {
    let mut parts = Vec::from(named(element));
    parts.reverse();
    while let Some(part) = parts.pop() {
        match part {
            Part::Signs(signs) => out.push_str(signs),
            Part::Key(node) => write_key("", document.name(node), out),
            Part::Value(node) => {
                let first = parts.len();
                begin_value(document, node, out, &mut parts);
                parts[first..].reverse();
            }
        }
    }
}

fn named(element: u32) -> [Part; 4] {
    [Part::Signs("{"), Part::Key(element), Part::Value(element), Part::Signs("}")]
}

/// No character of an XML name needs an escape.
fn write_key(sign: &str, name: &str, out: &mut String) {
    out.extend(["\"", sign, name, "\":"]);
}

/// Writes the node's value as far as its first child element, and adds the rest to `later`.
fn begin_value(document: &Document, node: u32, out: &mut String, later: &mut Vec<Part>) {
    let of_kind = |kind| document.children(node).filter(move |&child| document.kind(child) == kind);
    let has_elements = of_kind(NodeKind::Element).next().is_some();
    if !has_elements && document.attributes(node).is_empty() && document.declarations(node).is_empty() {
        return write_value(document.string_value(node), out);
    }
    out.push('{');
    write_attributes(document, node, out);
    if !has_elements {
        match &*document.string_value(node) {
            "" => _ = out.pop(),
            text => {
                write_key("#", "text", out);
                write_value(text, out);
            }
        }
    } else if of_kind(NodeKind::Text).all(|text| document.string_value(text).trim_ascii().is_empty()) {
        list_by_name(document, of_kind(NodeKind::Element), later);
    } else {
        write_key("#", "content", out);
        list_in_order(document, node, later);
    }
    later.push(Part::Signs("}"));
}

/// A comma follows each.
fn write_attributes(document: &Document, element: u32, out: &mut String) {
    let mut write = |name: &str, value: &str| {
        write_key("@", name, out);
        write_value(value, out);
        out.push(',');
    };
    document.declarations(element).for_each(|it| write(&document.declaration_name(it), document.binding_uri(it)));
    document.attributes(element).for_each(|it| write(document.name(it), &document.string_value(it)));
}

/// A member for each name, where that first occurs; an array if it is repeated.
fn list_by_name(document: &Document, elements: impl Iterator<Item = u32>, later: &mut Vec<Part>) {
    let mut firsts = HashMap::new();
    let mut ranked: Vec<_> = elements.map(|it| (*firsts.entry(document.name(it)).or_insert(it), it)).collect();
    ranked.sort_unstable();
    for namesakes in ranked.chunk_by(|one, other| one.0 == other.0) {
        let (first, _) = namesakes[0];
        later.push(Part::Key(first));
        if namesakes.len() == 1 {
            later.push(Part::Value(first));
        } else {
            for &(_, element) in namesakes {
                later.extend([Part::Signs(if element == first { "[" } else { "," }), Part::Value(element)]);
            }
            later.push(Part::Signs("]"));
        }
        later.push(Part::Signs(","));
    }
    later.pop();
}

/// Mixed content, whose order is part of its meaning.
fn list_in_order(document: &Document, element: u32, later: &mut Vec<Part>) {
    let is_content = |&child: &u32| matches!(document.kind(child), NodeKind::Element | NodeKind::Text);
    for (nth, child) in document.children(element).filter(is_content).enumerate() {
        later.push(Part::Signs(if nth == 0 { "[" } else { "," }));
        if document.kind(child) == NodeKind::Element {
            later.extend(named(child));
        } else {
            later.push(Part::Value(child));
        }
    }
    later.push(Part::Signs("]"));
}
