//! Any schema is compiled or refused, and any message then judged, without a panic and in one line.
//!
//! The input is an XSD, a NUL and a message.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_filter::Content;
use tidings_schemas::{Schema, SchemaFile};
use tidings_wire::Limits;

fuzz_target!(|input: &str| {
    let (xsd, body) = input.split_once('\0').unwrap_or((input, ""));
    let mut content = Content::default();
    let _ = content.xml(body.as_bytes(), &Limits::default());
    let told = match Schema::compile(&[SchemaFile::new("main.xsd", xsd)]) {
        Ok(schema) => schema.validate(&content).err().map(|invalid| invalid.to_string()).unwrap_or_default(),
        Err(error) => error.to_string(),
    };
    assert!(told.len() < 1000 && !told.contains(char::is_control));
});
