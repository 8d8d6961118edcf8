//! Compressed bodies, recognised by their bytes.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tidings_wire::units::show_size;

use super::XmlError;

/// Past this much, room is made for the rest at once: a buffer that doubles leaves twice its size behind in copies.
const GROWN: usize = 1 << 20;
const MOST_AT_ONCE: usize = 64 << 20;
/// Deflate shrinks nothing further.
const HIGHEST_RATIO: usize = 1032;

/// Whether the body starts as gzip does, which no text does.
#[inline]
pub fn is_gzip(body: &[u8]) -> bool {
    body.starts_with(&[0x1F, 0x8B, 8])
}

/// Whether the body starts as gzip or zlib does. So does some plain text, such as `x^2`.
#[inline]
pub(crate) fn looks_compressed(body: &[u8]) -> bool {
    const PRESET_DICTIONARY: u8 = 0x20;
    let &[method, flags, ..] = body else { return false };
    let is_deflate = method & 0x8F == 8;
    is_gzip(body) || is_deflate && flags & PRESET_DICTIONARY == 0 && u16::from_be_bytes([method, flags]) % 31 == 0
}

/// Inflates a body that [looks compressed](looks_compressed) into `out`, and checks its checksum.
pub(crate) fn inflate(body: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), XmlError> {
    out.clear();
    let enough = limit.saturating_add(1);
    let (format, outcome) = if is_gzip(body) {
        // Its last four bytes claim the size, which spares the copies of a growing buffer if it is true.
        let claimed = body.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
        out.reserve_exact(room_for(claimed.saturating_add(1).min(enough), body.len()));
        ("gzip", read(MultiGzDecoder::new(body), body.len(), enough, out))
    } else {
        ("zlib", read(ZlibDecoder::new(body), body.len(), enough, out))
    };
    match outcome {
        Ok(length) if length <= limit => Ok(()),
        Ok(_) => Err(XmlError::too_large(format!(
            "the {format} body inflates to more than {}; send less, or raise `limits.message_size`",
            show_size(limit as u64)
        ))),
        Err(error) => Err(XmlError::after(
            "",
            format!("the body is not XML; it starts like {format} data, but is damaged or cut short ({error})"),
        )),
    }
}

/// As much of `wanted` as a body of `length` could fill, and may be set aside at once.
fn room_for(wanted: usize, length: usize) -> usize {
    wanted.min(length.saturating_mul(HIGHEST_RATIO)).min(MOST_AT_ONCE)
}

/// Reads up to `most` bytes from the decoder of a body of `length`, and says how many.
fn read(mut decoder: impl Read, length: usize, most: usize, out: &mut Vec<u8>) -> io::Result<usize> {
    let first = out.capacity().max(GROWN).min(most);
    if decoder.by_ref().take(first as u64).read_to_end(out)? == first {
        out.reserve_exact(room_for(most - first, length));
        decoder.take((most - first) as u64).read_to_end(out)?;
    }
    Ok(out.len())
}
