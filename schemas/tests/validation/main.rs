//! Schemas as an operator and a broker use them.

mod cases;
mod files;
mod hostile;
mod messages;
mod shipped;
#[path = "../../../tests/skip.rs"]
mod skip;

use tidings_filter::Content;
use tidings_schemas::{Invalid, Schema, SchemaError, SchemaFile};
use tidings_wire::Limits;

/// An XSD with these attributes on its `xs:schema`, whose content starts on line 2.
fn xsd(attributes: &str, content: &str) -> String {
    format!("<xs:schema xmlns:xs='http://www.w3.org/2001/XMLSchema' {attributes}>\n{content}</xs:schema>")
}

fn compile(content: &str) -> Result<Schema, SchemaError> {
    Schema::compile(&[SchemaFile::new("main.xsd", xsd("", content))])
}

fn validate(schema: &Schema, body: impl AsRef<[u8]>) -> Result<(), Invalid> {
    let mut content = Content::default();
    let _ = content.xml(body.as_ref(), &Limits::default());
    schema.validate(&content)
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{FEFF}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}
