//! Guards `serde_amqp`, which recurs as deep as a value nests and believes the counts that it reads.

use serde::de::DeserializeOwned;
use tidings_wire::Malformed;

use super::code::{ARRAY_8, DESCRIBED, LIST_8, MAP_8, WIDE};
use super::item::{take_byte, take_content, take_size};
use crate::fault::{DECODE_ERROR, Fault};

/// A filter within a source within an attach takes eight of these levels.
const DEEPEST: usize = 24;

/// An array's members can take no bytes at all, so a frame's size does not bound their number.
const MOST_VALUES: usize = 16_384;

/// Decodes the value at the start of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    let mut rest = bytes;
    Scan { values: 0 }.value(&mut rest, 0)?;
    serde_amqp::from_slice(&bytes[..bytes.len() - rest.len()])
        .map_err(|cause| Fault::new(DECODE_ERROR, format_args!("a frame cannot be read: {cause}")))
}

struct Scan {
    values: usize,
}

impl Scan {
    fn value(&mut self, bytes: &mut &[u8], mut depth: usize) -> Result<(), Malformed> {
        let code = self.constructor(bytes, &mut depth)?;
        self.content(bytes, code, depth)
    }

    fn constructor(&mut self, bytes: &mut &[u8], depth: &mut usize) -> Result<u8, Malformed> {
        loop {
            *depth += 1;
            if *depth > DEEPEST {
                return Err(Malformed("its values nest too deeply"));
            }
            match take_byte(bytes)? {
                DESCRIBED => self.value(bytes, *depth)?,
                code => return Ok(code),
            }
        }
    }

    /// Sizes and counts must agree, so that it makes no difference which of them a decoder follows.
    fn content(&mut self, bytes: &mut &[u8], code: u8, mut depth: usize) -> Result<(), Malformed> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(Malformed("it has too many values"));
        }
        let mut content = take_content(bytes, code)?;
        match code & !WIDE {
            LIST_8 | MAP_8 => (0..take_size(&mut content, code)?).try_for_each(|_| self.value(&mut content, depth))?,
            ARRAY_8 => {
                let count = take_size(&mut content, code)?;
                // Some encoders give an empty array no constructor.
                if count > 0 || !content.is_empty() {
                    let member = self.constructor(&mut content, &mut depth)?;
                    (0..count).try_for_each(|_| self.content(&mut content, member, depth))?;
                }
            }
            _ => return Ok(()),
        }
        if content.is_empty() { Ok(()) } else { Err(Malformed("a value's size and count disagree")) }
    }
}
