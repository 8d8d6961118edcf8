//! Recognising `xs:base64Binary`.
//!
//! XML Schema allows white space in it, and signatures and certificates are nearly always wrapped, but the validator
//! refuses any. So the walk takes it out of values of this type.

use xsd_schema::{AttributeKey, SchemaSet, TypeKey, XmlTypeCode};

/// Whether the type is `xs:base64Binary` or is derived from it.
pub(crate) fn is_base64(components: &SchemaSet, key: Option<TypeKey>) -> bool {
    let arenas = &components.arenas;
    let base_of = |key: &TypeKey| match *key {
        TypeKey::Simple(key) => arenas.get_simple_type(key)?.resolved_base_type,
        TypeKey::Complex(key) => arenas.get_complex_type(key)?.resolved_base_type,
    };
    let wanted = components.get_built_in_simple_type_by_code(XmlTypeCode::Base64Binary).map(TypeKey::Simple);
    // `xs:anyType` is its own base.
    std::iter::successors(key, |key| base_of(key).filter(|base| base != key)).any(|key| Some(key) == wanted)
}

pub(crate) fn is_base64_attribute(components: &SchemaSet, key: AttributeKey) -> bool {
    let Some(attribute) = components.arenas.get_attribute(key) else { return false };
    let declaration = attribute.resolved_ref.and_then(|key| components.arenas.get_attribute(key)).unwrap_or(attribute);
    is_base64(components, declaration.resolved_type)
}

pub(crate) fn unwrapped(text: &str) -> String {
    text.split_ascii_whitespace().collect()
}
