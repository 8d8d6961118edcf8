//! Recognising `xs:base64Binary`.
//!
//! XML Schema allows white space in it, and signatures and certificates are nearly always wrapped, but the validator
//! refuses any. So the walk takes it out of values of this type.

use std::collections::HashSet;

use xsd_schema::{NameId, SchemaSet, TypeKey, XmlTypeCode};

/// Whether the type is `xs:base64Binary` or is derived from it.
pub(crate) fn is_base64(components: &SchemaSet, key: Option<TypeKey>) -> bool {
    let wanted = components.get_built_in_simple_type_by_code(XmlTypeCode::Base64Binary).map(TypeKey::Simple);
    ancestry(components, key).any(|key| Some(key) == wanted)
}

/// The type that an element's type gives to its attribute of this local name.
pub(crate) fn attribute_type(components: &SchemaSet, owner: Option<TypeKey>, name: NameId) -> Option<TypeKey> {
    let arenas = &components.arenas;
    let mut seen = HashSet::new();
    for key in ancestry(components, owner) {
        let TypeKey::Complex(key) = key else { break };
        let owner = arenas.get_complex_type(key)?;
        let mut waiting = vec![(&owner.attributes, &owner.resolved_attributes, &owner.resolved_attribute_groups)];
        while let Some((written, resolved, groups)) = waiting.pop() {
            for (written, resolved) in written.iter().zip(resolved) {
                match resolved.resolved_ref.and_then(|key| arenas.get_attribute(key)) {
                    Some(global) if global.name == Some(name) => return global.resolved_type,
                    None if written.attribute.name == Some(name) => return resolved.resolved_type,
                    _ => {}
                }
            }
            for group in
                groups.iter().filter(|&&key| seen.insert(key)).filter_map(|&key| arenas.get_attribute_group(key))
            {
                waiting.push((&group.attributes, &group.resolved_attributes, &group.resolved_attribute_groups));
            }
        }
    }
    None
}

/// A type and its bases.
fn ancestry(components: &SchemaSet, key: Option<TypeKey>) -> impl Iterator<Item = TypeKey> {
    std::iter::successors(key, |&key| {
        let base = match key {
            TypeKey::Simple(key) => components.arenas.get_simple_type(key)?.resolved_base_type,
            TypeKey::Complex(key) => components.arenas.get_complex_type(key)?.resolved_base_type,
        };
        // `xs:anyType` is its own base.
        base.filter(|&base| base != key)
    })
}

pub(crate) fn unwrapped(text: &str) -> String {
    text.split_ascii_whitespace().collect()
}
