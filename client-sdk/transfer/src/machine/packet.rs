//! What the packets of a session hold, within their seal.
//!
//! ```text
//! to the receiver = 0 | path: u8 | sequence: u64 | load
//!                 | 1 | path: u8 | count: u8 | (length: u32 | broker) …
//!                 | 2 | reason
//! to the sender   = seen: 16 × u64 | next: u64 | credit: u64 | done: u64 | length: u32 | beyond | stage
//! stage           = 0 | 1, round: u8, bytes: u64 | 2, offset: u64 | 3 | 4, reason | 5
//! ```

use tidings_rendezvous::{Fault, Keys, tame};
use tidings_wire::{Fields, put_counted};

use crate::MOST_PATHS;

const LONGEST_BROKER_NAME: usize = 255;

/// From the sender.
#[derive(Debug, PartialEq)]
pub(super) enum Packet<'a> {
    Piece {
        path: usize,
        sequence: u64,
        load: &'a [u8],
    },
    /// Asks for the status, and names the brokers at which the receiver had best be.
    Probe {
        path: usize,
        brokers: Vec<String>,
    },
    /// The sender is leaving, for this reason or because it has its answer.
    Bye(&'a [u8]),
}

impl<'a> Packet<'a> {
    pub(super) fn seal(&self, keys: &Keys, number: u64) -> Vec<u8> {
        match self {
            Self::Piece { path, sequence, load } => {
                keys.seal(number, &[&[0, *path as u8][..], &sequence.to_le_bytes()].concat(), load)
            }
            Self::Probe { path, brokers } => {
                let mut head = vec![1, *path as u8, brokers.len() as u8];
                brokers.iter().for_each(|name| put_counted(&mut head, name.as_bytes()));
                keys.seal(number, &head, &[])
            }
            Self::Bye(reason) => keys.seal(number, &[2], reason),
        }
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, Fault> {
        let mut fields = Fields(bytes);
        let kind = fields.u8()?;
        let mut below = |bound: usize| match usize::from(fields.u8()?) {
            number if number < bound => Ok(number),
            _ => Err(Fault("it has too many paths")),
        };
        match kind {
            0 => Ok(Self::Piece { path: below(MOST_PATHS)?, sequence: fields.u64()?, load: fields.0 }),
            1 => {
                let (path, count) = (below(MOST_PATHS)?, below(MOST_PATHS + 1)?);
                let name = |name: &[u8]| tame(&name[..name.len().min(LONGEST_BROKER_NAME)]);
                let brokers = (0..count).map(|_| fields.counted().map(name)).collect::<Result<_, _>>()?;
                Ok(Self::Probe { path, brokers })
            }
            2 => Ok(Self::Bye(fields.0)),
            _ => Err(Fault("it is of an unknown kind")),
        }
    }
}

/// How far the receiver has come with the item.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    /// It has yet to read the listing.
    #[default]
    Listening,
    /// It has so many bytes that may be the item's first, and asks for their marks. It may ask twice.
    Holds {
        round: u8,
        bytes: u64,
    },
    /// It takes the contents from this offset on.
    Starts(u64),
    Confirmed,
    Refused(String),
    /// It has stopped, and a successor may go on.
    Left,
}

impl Stage {
    pub(crate) fn is_last(&self) -> bool {
        matches!(self, Self::Confirmed | Self::Refused(_) | Self::Left)
    }
}

/// From the receiver.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Status {
    /// The highest number of a packet that each path has brought.
    pub(super) seen: [u64; MOST_PATHS],
    /// The first piece that it lacks.
    pub(super) next: u64,
    /// The first piece that it has no room for.
    pub(super) credit: u64,
    /// The bytes of the item that it has written.
    pub(super) done: u64,
    /// A bit for each piece from `next` on, set if it has that.
    pub(super) beyond: Vec<u8>,
    pub(super) stage: Stage,
}

impl Status {
    pub(super) fn has(&self, sequence: u64) -> bool {
        let Some(bit) = sequence.checked_sub(self.next) else { return true };
        self.beyond.get((bit / 8) as usize).is_some_and(|byte| byte & (1 << (bit % 8)) != 0)
    }

    /// The sequence is from `next` on, and within the credit.
    pub(super) fn note(&mut self, sequence: u64) {
        let bit = (sequence - self.next) as usize;
        self.beyond.resize(self.beyond.len().max(bit / 8 + 1), 0);
        self.beyond[bit / 8] |= 1 << (bit % 8);
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = self.seen.iter().chain([&self.next, &self.credit, &self.done]);
        let mut out: Vec<_> = numbers.flat_map(|number| number.to_le_bytes()).collect();
        put_counted(&mut out, &self.beyond);
        match &self.stage {
            Stage::Listening => out.push(0),
            Stage::Holds { round, bytes } => out.extend([1, *round].into_iter().chain(bytes.to_le_bytes())),
            Stage::Starts(offset) => out.extend([2].into_iter().chain(offset.to_le_bytes())),
            Stage::Confirmed => out.push(3),
            Stage::Refused(reason) => out.extend([4].into_iter().chain(tame(reason.as_bytes()).bytes())),
            Stage::Left => out.push(5),
        }
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let (mut fields, mut seen) = (Fields(bytes), [0; MOST_PATHS]);
        for number in &mut seen {
            *number = fields.u64()?;
        }
        let (next, credit, done, beyond) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.counted()?.to_vec());
        let stage = match fields.u8()? {
            0 => Stage::Listening,
            1 => Stage::Holds { round: fields.u8()?, bytes: fields.u64()? },
            2 => Stage::Starts(fields.u64()?),
            3 => Stage::Confirmed,
            4 => Stage::Refused(tame(fields.0)),
            5 => Stage::Left,
            _ => return Err(Fault("its stage is unknown")),
        };
        Ok(Self { seen, next, credit, done, beyond, stage })
    }
}
