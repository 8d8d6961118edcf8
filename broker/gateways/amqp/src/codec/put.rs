//! Appends encoded values.

use tidings_wire::Value;

use super::code::*;

#[inline]
pub(crate) fn null(out: &mut Vec<u8>) {
    out.push(NULL);
}

#[inline]
pub(crate) fn boolean(truth: bool, out: &mut Vec<u8>) {
    out.push(if truth { TRUE } else { FALSE });
}

#[inline]
pub(crate) fn byte(number: i8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[BYTE, number.cast_unsigned()]);
}

#[inline]
pub(crate) fn ubyte(number: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[UBYTE, number]);
}

#[inline]
pub(crate) fn uint(number: u32, out: &mut Vec<u8>) {
    match u8::try_from(number) {
        Ok(0) => out.push(UINT_0),
        Ok(small) => out.extend_from_slice(&[UINT_8, small]),
        Err(_) => fixed(UINT, number.to_be_bytes(), out),
    }
}

#[inline]
pub(crate) fn timestamp(milliseconds: i64, out: &mut Vec<u8>) {
    fixed(TIMESTAMP, milliseconds.to_be_bytes(), out);
}

#[inline]
pub(crate) fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    sized(BINARY_8, bytes, out);
}

#[inline]
pub(crate) fn string(text: &str, out: &mut Vec<u8>) {
    sized(STRING_8, text.as_bytes(), out);
}

#[inline]
pub(crate) fn symbol(text: &str, out: &mut Vec<u8>) {
    sized(SYMBOL_8, text.as_bytes(), out);
}

/// A string that `write` appends in pieces.
#[inline]
pub(crate) fn string_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    fixed(STRING_8 | WIDE, [0; 4], out);
    let start = out.len();
    write(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}

/// Null for `None`.
#[inline]
pub(crate) fn optional<T>(value: Option<T>, put: impl FnOnce(T, &mut Vec<u8>), out: &mut Vec<u8>) {
    match value {
        Some(value) => put(value, out),
        None => null(out),
    }
}

/// A header's value. An integer is an `int` if it fits, since JMS reads that as a `long` too but not the reverse.
#[inline]
pub(crate) fn value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Untyped(text) | Value::String(text) => string(text, out),
        Value::Integer(number) => match i32::try_from(number) {
            Ok(number) => fixed(INT, number.to_be_bytes(), out),
            Err(_) => fixed(LONG, number.to_be_bytes(), out),
        },
        Value::Float(number) => fixed(DOUBLE, number.to_be_bytes(), out),
        Value::Boolean(truth) => boolean(truth, out),
        other => string(&other.to_string(), out),
    }
}

/// What precedes a described value.
#[inline]
pub(crate) fn descriptor(code: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[DESCRIBED, ULONG_8, code]);
}

/// A described list, whose `count` fields `write` appends.
#[inline]
pub(crate) fn list(code: u8, count: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    compound(code, LIST_8, out, |out| {
        write(out);
        count
    });
}

/// A described map. `write` appends its entries and counts them; without any, nothing is written at all.
#[inline]
pub(crate) fn map(code: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> u32) {
    let start = out.len();
    if compound(code, MAP_8, out, |out| 2 * write(out)) == 0 {
        out.truncate(start);
    }
}

#[inline]
fn compound(code: u8, narrow: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> u32) -> u32 {
    descriptor(code, out);
    fixed(narrow | WIDE, [0; 8], out);
    let start = out.len();
    let count = write(out);
    let size = (out.len() - start + 4) as u32;
    out[start - 8..start].copy_from_slice([size, count].map(u32::to_be_bytes).as_flattened());
    count
}

#[inline]
fn fixed<const N: usize>(code: u8, bytes: [u8; N], out: &mut Vec<u8>) {
    out.push(code);
    out.extend_from_slice(&bytes);
}

#[inline]
fn sized(narrow: u8, bytes: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(bytes.len()) {
        Ok(size) => fixed(narrow, [size], out),
        Err(_) => fixed(narrow | WIDE, (bytes.len() as u32).to_be_bytes(), out),
    }
    out.extend_from_slice(bytes);
}
