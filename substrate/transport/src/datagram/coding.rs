//! Numbers and lists of ranges as bytes.
//!
//! ```text
//! ranges = count | end of the highest | its length | (length of the gap below | length of the next range)…
//! ```
//!
//! Each of these numbers takes seven bits to a byte, lowest first, and the top bit says that more follow.

use std::ops::Range;

pub(crate) fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (&taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(taken)
}

pub(super) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn take_number(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0u128;
    for shift in (0..64).step_by(7) {
        let [byte] = take_array(input)?;
        number |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number.try_into().ok();
        }
    }
    None
}

/// Appends ranges that are given from the highest down, and do not overlap.
pub(crate) fn put_ranges(out: &mut Vec<u8>, ranges: impl ExactSizeIterator<Item = Range<u64>>) {
    put_number(out, ranges.len() as u64);
    let mut above = None;
    for range in ranges {
        put_number(out, above.map_or(range.end, |above: u64| above - range.end));
        put_number(out, range.end - range.start);
        above = Some(range.start);
    }
}

/// Reads up to `most` ranges, from the highest down. None of them is empty.
pub(crate) fn take_ranges(input: &mut &[u8], most: usize) -> Option<Vec<Range<u64>>> {
    let count = take_number(input).filter(|&count| count <= most as u64)?;
    let mut ranges = Vec::<Range<u64>>::with_capacity(count as usize);
    for _ in 0..count {
        let (step, length) = (take_number(input)?, take_number(input).filter(|&length| length > 0)?);
        let end = ranges.last().map_or(Some(step), |above| above.start.checked_sub(step))?;
        ranges.push(end.checked_sub(length)?..end);
    }
    Some(ranges)
}
