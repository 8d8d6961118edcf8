//! The packets that links carry. Numbers are little-endian; `docs/routing.md` draws the layouts.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Fields, Malformed};

use crate::{Class, Quality, Service, Status};

/// The version of everything in this file, which a link's greeting names.
pub(super) const VERSION: u16 = 1;

/// The most links that a broker has, so that its advert fits in a packet.
pub(super) const MOST_LINKS: usize = 1024;

const HEARTBEAT: u8 = 1;
const ADVERTS: u8 = 2;
const LEARNED: u8 = 3;
const SEGMENT: u8 = 4;
const ACK: u8 = 5;
const RESET: u8 = 6;
const RESET_DONE: u8 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Packet<'a> {
    Heartbeat(Heartbeat),
    Adverts(Vec<Advert>),
    /// These adverts need not be sent again.
    Learned(Vec<(BrokerId, Edition)>),
    Routed(Address, Body<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Heartbeat {
    /// From 1, rising by one.
    pub(super) number: u64,
    /// The sender's clock, in microseconds.
    pub(super) stamp: u64,
    /// The receiver's latest stamp plus the time since that arrived, or 0.
    pub(super) echo: u64,
    /// The bytes a second that the sender has just been receiving.
    pub(super) rate: u64,
    pub(super) hears: bool,
}

/// Orders the adverts of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edition {
    pub(super) number: u64,
    pub(super) incarnation: u64,
}

/// What a broker says of itself and of the links that it has up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Advert {
    pub(super) origin: BrokerId,
    pub(super) edition: Edition,
    pub(super) status: Status,
    pub(super) edges: BTreeMap<BrokerId, Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edge {
    /// The neighbour's, so that an advert from before its restart confirms no link.
    pub(super) incarnation: u64,
    /// The origin wants this link even if the cloud holds together without it.
    pub(super) is_chosen: bool,
    pub(super) quality: Quality,
}

/// The session to which a packet belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) hops_left: u8,
    pub(super) class: Class,
    pub(super) is_from_opener: bool,
    pub(super) from: (BrokerId, u64),
    pub(super) to: (BrokerId, u64),
    pub(super) session: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body<'a> {
    Segment {
        sequence: u64,
        stamp: u64,
        items: &'a [u8],
    },
    /// All before `next` has arrived, and `next + n` too if bit `n` is set. `echo` is the highest stamp seen.
    Ack {
        next: u64,
        echo: u64,
        held: &'a [u8],
    },
    Reset,
    ResetDone,
}

/// What a segment says of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item<'a> {
    Open(Service),
    /// A message of this length begins.
    Begin(u32, &'a [u8]),
    More(&'a [u8]),
    Credit(u64),
    /// No message follows.
    Finish,
    /// No message is wanted.
    Stop,
}

/// A packet waiting to be sent, in parts, of which the last two are shared with whoever may send them again.
#[derive(Debug, Default)]
pub(super) struct Parcel {
    pub(super) head: Vec<u8>,
    pub(super) rest: Segment,
}

/// Items, of which the last may have its bytes apart, so that a large message is not copied to be queued.
#[derive(Clone, Debug, Default)]
pub(super) struct Segment {
    pub(super) items: Bytes,
    pub(super) tail: Bytes,
}

impl Segment {
    pub(super) fn len(&self) -> usize {
        self.items.len() + self.tail.len()
    }
}

impl Parcel {
    pub(super) fn len(&self) -> usize {
        self.head.len() + self.rest.len()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        for part in [&self.head[..], &self.rest.items, &self.rest.tail] {
            out.extend_from_slice(part);
        }
    }
}

pub(super) fn micros(time: Duration) -> u64 {
    u64::try_from(time.as_micros()).unwrap_or(u64::MAX)
}

impl<'a> Packet<'a> {
    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        let f = &mut fields;
        Ok(match f.u8()? {
            HEARTBEAT => Self::Heartbeat(Heartbeat {
                number: f.u64()?,
                stamp: f.u64()?,
                echo: f.u64()?,
                rate: f.u64()?,
                hears: f.u8()? != 0,
            }),
            ADVERTS => Self::Adverts(until_end(f, Advert::decode)?),
            LEARNED => Self::Learned(until_end(f, take_edition)?),
            kind @ SEGMENT..=RESET_DONE => {
                let address = Address::decode(f)?;
                let body = match kind {
                    SEGMENT => Body::Segment { sequence: f.u64()?, stamp: f.u64()?, items: f.0 },
                    ACK => Body::Ack { next: f.u64()?, echo: f.u64()?, held: f.0 },
                    RESET => Body::Reset,
                    _ => Body::ResetDone,
                };
                Self::Routed(address, body)
            }
            _ => return Err(Malformed("a packet between brokers is of no known kind")),
        })
    }

    pub(super) fn encode(&self) -> Parcel {
        let mut head = Vec::with_capacity(64);
        match self {
            Self::Heartbeat(beat) => {
                head.put_u8(HEARTBEAT);
                put_all(&mut head, [beat.number, beat.stamp, beat.echo, beat.rate]);
                head.put_u8(beat.hears.into());
            }
            Self::Adverts(adverts) => {
                head.put_u8(ADVERTS);
                adverts.iter().for_each(|advert| advert.encode(&mut head));
            }
            Self::Learned(editions) => {
                head.put_u8(LEARNED);
                editions.iter().for_each(|&(origin, edition)| put_edition(&mut head, origin, edition));
            }
            Self::Routed(address, body) => {
                let (kind, fields) = match *body {
                    Body::Segment { sequence, stamp, items } => (SEGMENT, Some(([sequence, stamp], items))),
                    Body::Ack { next, echo, held } => (ACK, Some(([next, echo], held))),
                    Body::Reset => (RESET, None),
                    Body::ResetDone => (RESET_DONE, None),
                };
                head.put_u8(kind);
                address.encode(&mut head);
                if let Some((numbers, rest)) = fields {
                    put_all(&mut head, numbers);
                    head.extend_from_slice(rest);
                }
            }
        }
        Parcel { head, rest: Segment::default() }
    }
}

impl Advert {
    pub(super) fn encoded_len(&self) -> usize {
        28 + 32 * self.edges.len()
    }

    fn decode(f: &mut Fields<'_>) -> Result<Self, Malformed> {
        let ((origin, edition), load, flags) = (take_edition(f)?, f.u8()?, f.u8()?);
        let status = Status { load: load.min(100), is_draining: flags & 1 != 0, is_open: flags & 2 != 0 };
        let count = usize::from(f.u16()?);
        if count > MOST_LINKS {
            return Err(Malformed("an advert has more links than a broker may"));
        }
        let edges = (0..count).map(|_| {
            let (to, incarnation, bandwidth) = (BrokerId(f.u64()?), f.u64()?, f.u64()?);
            let round_trip = Duration::from_micros(f.u32()?.into());
            let quality = Quality { round_trip, loss_permille: f.u16()?.min(1000), bandwidth, load: f.u8()?.min(100) };
            Ok((to, Edge { incarnation, quality, is_chosen: f.u8()? != 0 }))
        });
        Ok(Self { origin, edition, status, edges: edges.collect::<Result<_, _>>()? })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put_edition(out, self.origin, self.edition);
        out.put_u8(self.status.load);
        out.put_u8(u8::from(self.status.is_draining) | u8::from(self.status.is_open) << 1);
        out.put_u16_le(self.edges.len() as u16);
        for (to, Edge { incarnation, is_chosen, quality }) in &self.edges {
            put_all(out, [to.0, *incarnation, quality.bandwidth]);
            out.put_u32_le(micros(quality.round_trip).try_into().unwrap_or(u32::MAX));
            out.put_u16_le(quality.loss_permille);
            out.put_u8(quality.load);
            out.put_u8((*is_chosen).into());
        }
    }
}

impl Address {
    fn decode(f: &mut Fields<'_>) -> Result<Self, Malformed> {
        let (hops_left, flags) = (f.u8()?, f.u8()?);
        Ok(Self {
            hops_left,
            class: if flags & 1 != 0 { Class::Urgent } else { Class::Bulk },
            is_from_opener: flags & 2 != 0,
            from: (BrokerId(f.u64()?), f.u64()?),
            to: (BrokerId(f.u64()?), f.u64()?),
            session: f.u64()?,
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.hops_left);
        out.put_u8(u8::from(self.class == Class::Urgent) | u8::from(self.is_from_opener) << 1);
        put_all(out, [self.from.0.0, self.from.1, self.to.0.0, self.to.1, self.session]);
    }
}

impl<'a> Item<'a> {
    /// The most that an item takes beside a message's bytes.
    pub(super) const OVERHEAD: usize = 17;

    /// The next item, and the number that its line's opener gave the line.
    pub(super) fn decode(f: &mut Fields<'a>) -> Result<(u64, Self), Malformed> {
        let piece = |f: &mut Fields<'a>| f.u16().and_then(|length| f.bytes(length.into()));
        let line = f.u64()?;
        let item = match f.u8()? {
            1 => Self::Open(Service(f.u8()?)),
            2 => Self::Begin(f.u32()?, piece(f)?),
            3 => Self::More(piece(f)?),
            4 => Self::Credit(f.u64()?),
            5 => Self::Finish,
            6 => Self::Stop,
            _ => return Err(Malformed("an item of a line is of no known kind")),
        };
        Ok((line, item))
    }

    /// Writes all but a message's bytes, which must follow.
    pub(super) fn encode_head(self, line: u64, out: &mut Vec<u8>) {
        out.put_u64_le(line);
        match self {
            Self::Open(service) => out.put_slice(&[1, service.0]),
            Self::Begin(length, piece) => {
                out.put_u8(2);
                out.put_u32_le(length);
                out.put_u16_le(piece.len() as u16);
            }
            Self::More(piece) => {
                out.put_u8(3);
                out.put_u16_le(piece.len() as u16);
            }
            Self::Credit(bytes) => {
                out.put_u8(4);
                out.put_u64_le(bytes);
            }
            Self::Finish => out.put_u8(5),
            Self::Stop => out.put_u8(6),
        }
    }
}

fn until_end<T>(f: &mut Fields<'_>, take: fn(&mut Fields<'_>) -> Result<T, Malformed>) -> Result<Vec<T>, Malformed> {
    std::iter::from_fn(|| (!f.0.is_empty()).then(|| take(f))).collect()
}

fn take_edition(f: &mut Fields<'_>) -> Result<(BrokerId, Edition), Malformed> {
    Ok((BrokerId(f.u64()?), Edition { number: f.u64()?, incarnation: f.u64()? }))
}

fn put_edition(out: &mut Vec<u8>, origin: BrokerId, edition: Edition) {
    put_all(out, [origin.0, edition.number, edition.incarnation]);
}

fn put_all<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| out.put_u64_le(number));
}
