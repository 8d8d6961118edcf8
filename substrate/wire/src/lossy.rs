//! Deliveries that travel as datagrams, and are never sent again.
//!
//! ```text
//! datagram = version: u8 | number of the parcel: u32 | index: u16 | count: u16 | a piece of the parcel
//! parcel   = after: u64 | a delivery packet
//! ```

use std::collections::{BTreeMap, VecDeque};

use crate::packet::{DeliveryHead, Packet};
use crate::{Fields, Malformed, Notes, Refusal};

const VERSION: u8 = 1;
const HEADER: usize = 9;
/// A position, and the length of notes that are empty.
const ITEM_HEAD: usize = 10;
/// Parcels that may be incomplete at once. Any that is this far behind would come too late.
const MOST_INCOMPLETE: usize = 4;

/// Messages of one subscription and log, which arrive together or not at all.
#[derive(Debug)]
pub struct Parcel {
    head: DeliveryHead,
    bytes: Vec<u8>,
}

impl Parcel {
    /// `record` is at `head.through`, and the subscription's message before it at `after`.
    pub fn new(after: u64, head: DeliveryHead, record: &[u8]) -> Self {
        let mut parcel = Self { head, bytes: [&after.to_le_bytes()[..], &head.encode()].concat() };
        parcel.append(head, record);
        parcel
    }

    /// Adds the subscription's next message, if they have all else in common and fit in a datagram of `size` bytes.
    pub fn try_add(&mut self, head: DeliveryHead, record: &[u8], size: usize) -> bool {
        let fits = HEADER + self.bytes.len() + ITEM_HEAD + record.len() <= size;
        let belongs = fits && head == DeliveryHead { through: head.through, ..self.head };
        if belongs {
            self.append(head, record);
        }
        belongs
    }

    fn append(&mut self, head: DeliveryHead, record: &[u8]) {
        self.head = head;
        self.bytes[8..8 + DeliveryHead::LENGTH].copy_from_slice(&head.encode());
        self.bytes.extend_from_slice(&head.through.to_le_bytes());
        Notes::default().encode(&mut self.bytes);
        self.bytes.extend_from_slice(record);
    }

    /// Its subscription, its log and its last position.
    pub fn head(&self) -> DeliveryHead {
        self.head
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its datagram at `index`, when it is cut into ones of `size` bytes. There are none if it would need too many.
    pub fn datagram(&self, number: u32, index: u16, size: usize) -> Option<Vec<u8>> {
        let mut pieces = self.bytes.chunks(size.checked_sub(HEADER).filter(|&room| room > 0)?);
        let count = u16::try_from(pieces.len()).ok()?;
        let piece = pieces.nth(index.into())?;
        Some([&[VERSION], &number.to_le_bytes()[..], &index.to_le_bytes(), &count.to_le_bytes(), piece].concat())
    }

    /// Reads one that has been [joined](Joiner::add): `after`, and the delivery.
    pub fn decode(bytes: &[u8]) -> Result<(u64, DeliveryHead, &[u8]), Refusal> {
        let mut fields = Fields(bytes);
        match (fields.u64()?, Packet::decode(fields.0)?) {
            (after, Packet::Delivery(head, items)) => Ok((after, head, items)),
            _ => Err(Malformed("a datagram holds something other than a delivery").into()),
        }
    }
}

/// Puts parcels together from datagrams, which may be missing, repeated or out of order.
#[derive(Debug)]
pub struct Joiner {
    incomplete: VecDeque<Incomplete>,
    largest: usize,
}

#[derive(Debug, Default)]
struct Incomplete {
    number: u32,
    pieces: BTreeMap<u16, Vec<u8>>,
    length: usize,
}

impl Joiner {
    /// One that refuses parcels of more than `largest` bytes.
    pub fn new(largest: usize) -> Self {
        Self { incomplete: VecDeque::new(), largest }
    }

    /// Returns the parcel that this datagram completes, if any.
    pub fn add(&mut self, datagram: &[u8]) -> Result<Option<Vec<u8>>, Malformed> {
        let mut fields = Fields(datagram);
        let (version, number, index, count) = (fields.u8()?, fields.u32()?, fields.u16()?, fields.u16()?);
        if version != VERSION || index >= count {
            return Err(Malformed("a datagram has an unknown version, or an index beyond its count"));
        } else if count == 1 {
            return Ok(Some(fields.0.to_vec()));
        }
        let at = self.place_of(number);
        let parcel = &mut self.incomplete[at];
        if parcel.pieces.insert(index, fields.0.to_vec()).is_none() {
            parcel.length += fields.0.len();
        }
        if parcel.length > self.largest {
            self.incomplete.remove(at);
            return Err(Malformed("a parcel is larger than any message"));
        }
        let whole = (parcel.pieces.len() == usize::from(count)).then(|| self.incomplete.remove(at)).flatten();
        Ok(whole.map(|parcel| parcel.pieces.into_values().collect::<Vec<_>>().concat()))
    }

    fn place_of(&mut self, number: u32) -> usize {
        self.incomplete.iter().position(|parcel| parcel.number == number).unwrap_or_else(|| {
            if self.incomplete.len() == MOST_INCOMPLETE {
                self.incomplete.pop_front();
            }
            self.incomplete.push_back(Incomplete { number, ..Incomplete::default() });
            self.incomplete.len() - 1
        })
    }
}
