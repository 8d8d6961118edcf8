//! Where a packet ends, and the fields that packets are made of.
//!
//! ```text
//! packet = type and flags: u8 | length of the body: varint | body
//! varint = 1 to 4 bytes of 7 bits, lowest first      binary, text = length: u16 | bytes      numbers are big-endian
//! ```

use tidings_wire::units::show_size;

use super::{Fault, Reason};

/// The packets' two generations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// 3.1 and 3.1.1.
    #[default]
    V3,
    /// 5, whose packets have properties and reason codes.
    V5,
}

/// One whole packet, not yet interpreted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub(super) first: u8,
    pub(super) body: &'a [u8],
    pub(super) whole: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The most bytes that any packet can have.
    pub const LARGEST: usize = 5 + 0x0FFF_FFFF;

    /// Takes a packet off `unread`, if one has arrived whole. One above `largest` is refused by its first bytes.
    #[inline]
    pub fn read(unread: &mut &'a [u8], largest: usize) -> Result<Option<Self>, Fault> {
        let Some((&first, rest)) = unread.split_first() else { return Ok(None) };
        let Some((length, width)) = read_varint(rest)? else { return Ok(None) };
        let size = 1 + width + length as usize;
        if size > largest {
            return Err(too_large(size, largest));
        }
        Ok(unread.split_off(..size).map(|whole| Self { first, body: &whole[1 + width..], whole }))
    }

    /// Whether it is for [`Publish::read`](super::Publish::read).
    #[inline]
    pub fn is_publish(&self) -> bool {
        self.first >> 4 == 3
    }
}

#[cold]
pub(super) fn too_large(size: usize, largest: usize) -> Fault {
    let largest = show_size(largest as u64);
    let cause = format_args!(
        "a packet of {size} bytes passes the limit of {largest}; for a PUBLISH the broker's setting is limits.message_size"
    );
    Fault::new(Reason::TOO_LARGE, cause)
}

/// The number and how many bytes it took, or `None` if it is cut short.
#[inline]
fn read_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, Fault> {
    let mut number = 0;
    for (at, &byte) in bytes.iter().take(4).enumerate() {
        number |= u32::from(byte & 0x7F) << (7 * at);
        if byte < 0x80 {
            return Ok(Some((number, at + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(Fault::malformed("a length runs over four bytes")) }
}

/// What has not been read of a packet's body.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn bytes(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (head, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub(super) fn u8(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Result<u16, Fault> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Result<u32, Fault> {
        let (number, width) = read_varint(self.0)?.ok_or_else(cut_short)?;
        self.0 = &self.0[width..];
        Ok(number)
    }

    #[inline]
    pub(super) fn packet_id(&mut self) -> Result<u16, Fault> {
        Some(self.u16()?).filter(|&id| id != 0).ok_or_else(|| Fault::protocol("a packet identifier is 0; count from 1"))
    }

    #[inline]
    pub(super) fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.u16()?;
        self.bytes(length.into())
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'a str, Fault> {
        let text = str::from_utf8(self.binary()?).map_err(|_| Fault::malformed("a string is not UTF-8"))?;
        check_text(text).map(|()| text)
    }

    #[inline]
    pub(super) fn properties(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.varint()?;
        self.bytes(length as usize)
    }
}

#[inline]
pub(super) fn check_text(text: &str) -> Result<(), Fault> {
    if text.as_bytes().contains(&0) { Err(Fault::malformed("a string holds U+0000")) } else { Ok(()) }
}

#[cold]
fn cut_short() -> Fault {
    Fault::malformed("a field runs past its end")
}

#[inline]
pub(super) fn varint_width(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// `bytes` must be at most 65,535.
#[inline]
pub(super) fn put_binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}
