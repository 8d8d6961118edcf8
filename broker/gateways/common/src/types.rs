//! Typed headers in protocols that have only text.
//!
//! Each is shown as its text, and one more header names the types: `tidings-types: {"n":"integer","ok":"boolean"}`.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use smallvec::SmallVec;
use tidings_wire::{Code, HeaderBlock, Refusal, Value};

use crate::excerpt;

/// The header that names the types of the others.
pub const TYPES_HEADER: &str = "tidings-types";

/// Whether a header's name is the broker's, so that a publisher's header of that name is not to be shown.
#[inline]
pub fn is_reserved(header: &str) -> bool {
    header.starts_with("tidings-")
}

/// Gathers the value of [`TYPES_HEADER`] while a message's headers are written. A short list takes no allocation.
#[derive(Debug, Default)]
pub struct TypeList {
    json: SmallVec<[u8; 192]>,
}

impl TypeList {
    /// Lends `put` the text of a header, and notes its type.
    #[inline]
    pub fn show<T>(&mut self, name: &str, value: Value<'_>, put: impl FnOnce(&str) -> T) -> T {
        match value {
            Value::Untyped(text) => put(text),
            typed => self.show_typed(name, typed, put),
        }
    }

    fn show_typed<T>(&mut self, name: &str, value: Value<'_>, put: impl FnOnce(&str) -> T) -> T {
        let (kind, shown) = match value {
            Value::String(text) => ("string", put(text)),
            Value::Integer(number) => ("integer", put(itoa::Buffer::new().format(number))),
            Value::Boolean(truth) => ("boolean", put(if truth { "true" } else { "false" })),
            Value::Float(_) => ("float", with_float(value, put)),
            _ => return put(&value.to_string()),
        };
        self.note(name, kind);
        shown
    }

    fn note(&mut self, name: &str, kind: &str) {
        let lead = if self.json.pop().is_none() { b'{' } else { b',' };
        self.json.push(lead);
        if name.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            self.json.extend_from_slice(serde_json::Value::from(name).to_string().as_bytes());
        } else {
            ["\"", name, "\""].iter().for_each(|piece| self.json.extend_from_slice(piece.as_bytes()));
        }
        [":\"", kind, "\"}"].iter().for_each(|piece| self.json.extend_from_slice(piece.as_bytes()));
    }

    /// `None` if no header was typed.
    #[inline]
    pub fn text(&self) -> Option<&str> {
        if self.json.is_empty() { None } else { str::from_utf8(&self.json).ok() }
    }

    /// The same, to keep.
    pub fn finish(self) -> Option<String> {
        self.text().map(str::to_owned)
    }
}

fn with_float<T>(value: Value<'_>, put: impl FnOnce(&str) -> T) -> T {
    // The longest float takes 24 bytes.
    let mut digits = Cursor::new([0; 32]);
    match write!(digits, "{value}").map(|()| str::from_utf8(&digits.get_ref()[..digits.position() as usize])) {
        Ok(Ok(text)) => put(text),
        _ => put(&value.to_string()),
    }
}

/// Gives untyped headers the types that a publisher's [`TYPES_HEADER`] names.
///
/// A name that no header has is ignored, so that a client can forward a message without some of its headers.
pub fn apply_types(types: &str, headers: &mut HeaderBlock) -> Result<(), Refusal> {
    let kinds: BTreeMap<String, String> = serde_json::from_str(types).map_err(|_| {
        let shown = excerpt(types);
        faulty(format!(r#"is {shown}; give a JSON object of names and types, as in {{"level":"integer"}}"#))
    })?;
    let mut typed = HeaderBlock::default();
    for (name, value) in headers.headers() {
        match (value, kinds.get(name)) {
            (Value::Untyped(text), Some(kind)) => typed.push(name, convert(name, text, kind)?),
            _ => typed.push(name, value),
        }
    }
    *headers = typed;
    Ok(())
}

fn convert<'t>(name: &str, text: &'t str, kind: &str) -> Result<Value<'t>, Refusal> {
    let (value, wanted) = match kind {
        "string" => return Ok(Value::String(text)),
        "integer" => (text.trim().parse().map(Value::Integer).ok(), "a whole number of 64 bits"),
        "float" => (text.trim().parse().map(Value::Float).ok(), "a number"),
        "boolean" => (text.trim().to_ascii_lowercase().parse().map(Value::Boolean).ok(), "true or false"),
        _ => {
            let (name, kind) = (excerpt(name), excerpt(kind));
            return Err(faulty(format!("gives {name} the type {kind}; give string, integer, float or boolean")));
        }
    };
    value.ok_or_else(|| {
        let (name, text) = (excerpt(name), excerpt(text));
        faulty(format!("gives {name} the type {kind}, but its value is {text}; give {wanted}, or another type"))
    })
}

fn faulty(cause: String) -> Refusal {
    Refusal::new(Code::BadRequest, format_args!("the header `{TYPES_HEADER}` {cause}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The headers as a client of a text protocol gets them, and their types.
    fn as_text(headers: &HeaderBlock) -> (HeaderBlock, Option<String>) {
        let (mut shown, mut types) = (HeaderBlock::default(), TypeList::default());
        for (name, value) in headers.headers() {
            types.show(name, value, |text| shown.push(name, Value::Untyped(text)));
        }
        (shown, types.finish())
    }

    #[test]
    fn only_typed_headers_are_listed() {
        let mut headers = HeaderBlock::default();
        headers.push("plain", Value::Untyped("7"));
        assert_eq!(as_text(&headers), (headers.clone(), None));
        headers.push("n", 7);
        headers.push("say \"x\"", 5.0);
        let (shown, types) = as_text(&headers);
        assert_eq!(types.unwrap(), r#"{"n":"integer","say \"x\"":"float"}"#);
        assert_eq!(shown.headers().get("say \"x\""), Some(Value::Untyped("5.0")));
    }

    #[test]
    fn a_faulty_list_is_refused_with_the_remedy() {
        let mut headers = HeaderBlock::default();
        headers.push("n", Value::Untyped("7.5"));
        for (types, remedy) in [
            ("n=integer", "give a JSON object"),
            (r#"{"n":"long"}"#, "give string, integer, float or boolean"),
            (r#"{"n":"integer"}"#, "its value is `7.5`; give a whole number"),
            (r#"{"n":"boolean"}"#, "give true or false"),
        ] {
            assert!(apply_types(types, &mut headers).unwrap_err().message.contains(remedy), "{types}");
        }
        apply_types(r#"{"n":"float","gone":"integer"}"#, &mut headers).unwrap();
        assert_eq!(headers.headers().collect::<Vec<_>>(), [("n", Value::Float(7.5))]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn headers_come_back_from_their_text(name in "(?s).{0,8}", text in "(?s).{0,8}", n: i64, x: f64, ok: bool) {
            let mut headers = HeaderBlock::default();
            let values = [Value::Untyped(&text), Value::String(&text), n.into(), x.into(), ok.into()];
            (0..).zip(values).for_each(|(number, value)| headers.push(&format!("{name}{number}"), value));
            let (mut shown, types) = as_text(&headers);
            apply_types(&types.unwrap(), &mut shown).unwrap();
            prop_assert_eq!(shown, headers);
        }
    }
}
