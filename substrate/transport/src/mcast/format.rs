//! The bytes of datagrams, which `docs/multicast-protocol.md` specifies.

use std::ops::Range;
use std::time::Duration;

use bytes::BufMut;
use serde::{Deserialize, Serialize};
use tidings_wire::{Fields, Malformed};

pub(super) const VERSION: u8 = 1;
/// What an MTU of 1,500 leaves under IPv6.
pub(super) const LARGEST_DATAGRAM: usize = 1452;
/// Bytes of the stream that a sender keeps for repairs, and that a receiver keeps for its user.
pub(super) const WINDOW: u64 = 4 << 20;
/// The bytes before each flush, which give its length.
pub(super) const PREFIX: usize = 4;
/// A report with this many fits the smallest MTU.
pub(super) const MOST_REQUESTS: usize = 128;
/// A longer round trip counts as this. The pace that it would set could outlast the receiver that has reported it.
pub(super) const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);
/// No honest count comes near it, and sums of counts below it cannot overflow.
pub(super) const COUNT_LIMIT: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Piece = 1,
    Heartbeat = 2,
    Report = 3,
}

/// How every datagram begins.
///
/// ```text
/// | version: 1 | kind: 1 | stream: 8 | number: 8 |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) kind: Kind,
    pub(super) stream: u64,
    /// A piece's offset in the stream, a heartbeat's time in microseconds, or the count of a receiver's reports.
    pub(super) number: u64,
}

/// Where a flush begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) flush: u64,
    pub(super) offset: u64,
}

/// What a sender says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Heartbeat {
    /// The first offset that can be repaired.
    pub(super) oldest: u64,
    /// The first flush that is not wholly sent.
    pub(super) head: Mark,
    /// The first offset that is not sent.
    pub(super) sent: u64,
    /// The longest to any receiver that keeps up.
    pub(super) round_trip: Duration,
    pub(super) receivers: u16,
    /// After how many bytes a report is due.
    pub(super) stride: u32,
    /// It cannot go on until it hears from the receivers.
    pub(super) is_waiting: bool,
}

/// What a receiver says of itself: an acknowledgement, credit, and requests for repairs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Report {
    /// That of its pass.
    pub(super) seat: u32,
    /// Tells apart the receivers that share a pass.
    pub(super) receiver: u32,
    /// The time of the latest heartbeat, which shows that the report is no replay.
    pub(super) echo: u64,
    /// Its user has taken all below this, so that it has room for a [`WINDOW`] beyond.
    pub(super) taken: u64,
    /// The first offset that it lacks.
    pub(super) needed: u64,
    /// All below this has arrived or is known to be missing.
    pub(super) seen: u64,
    /// Since the piece that ends at `seen` arrived, if it has.
    pub(super) delay: Option<Duration>,
    /// How many bytes may be on their way without overflowing its socket.
    pub(super) burst: u32,
    pub(super) is_leaving: bool,
    /// It has not heard the sender yet.
    pub(super) is_joining: bool,
    /// None is below `needed`, or more than a window above.
    pub(super) requests: Vec<Range<u64>>,
}

impl Header {
    pub(super) const SIZE: usize = 18;

    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.put_slice(&[VERSION, self.kind as u8]);
        out.put_u64_le(self.stream);
        out.put_u64_le(self.number);
    }

    pub(super) fn read(datagram: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(datagram);
        let kind = match fields.array()? {
            _ if datagram.len() > LARGEST_DATAGRAM => return Err(Malformed("a datagram is too long")),
            [VERSION, 1] => Kind::Piece,
            [VERSION, 2] => Kind::Heartbeat,
            [VERSION, 3] => Kind::Report,
            _ => return Err(Malformed("a datagram is of an unknown version or kind")),
        };
        Ok(Self { kind, stream: fields.u64()?, number: count(&mut fields)? })
    }
}

impl Mark {
    pub(super) const FIRST: Self = Self { flush: 1, offset: 0 };
}

impl Heartbeat {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        for count in [self.oldest, self.head.flush, self.head.offset, self.sent] {
            out.put_u64_le(count);
        }
        out.put_u32_le(microseconds(self.round_trip));
        out.put_u16_le(self.receivers);
        out.put_u32_le(self.stride);
        out.put_u8(self.is_waiting.into());
    }

    pub(super) fn read(body: &[u8]) -> Result<Self, Malformed> {
        let fields = &mut Fields(body);
        Ok(Self {
            oldest: count(fields)?,
            head: Mark { flush: count(fields)?, offset: count(fields)? },
            sent: count(fields)?,
            round_trip: Duration::from_micros(fields.u32()?.into()),
            receivers: fields.u16()?,
            stride: fields.u32()?,
            is_waiting: fields.u8()? & 1 == 1,
        })
    }
}

impl Report {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.seat);
        out.put_u32_le(self.receiver);
        for count in [self.echo, self.taken, self.needed, self.seen] {
            out.put_u64_le(count);
        }
        out.put_u32_le(self.delay.map_or(u32::MAX, microseconds));
        out.put_u32_le(self.burst);
        out.put_slice(&[self.is_leaving.into(), self.is_joining.into()]);
        for request in &self.requests {
            out.put_u32_le((request.start - self.needed) as u32);
            out.put_u32_le((request.end - request.start) as u32);
        }
    }

    pub(super) fn read(body: &[u8]) -> Result<Self, Malformed> {
        let fields = &mut Fields(body);
        let mut report = Self {
            seat: fields.u32()?,
            receiver: fields.u32()?,
            echo: count(fields)?,
            taken: count(fields)?,
            needed: count(fields)?,
            seen: count(fields)?,
            delay: Some(fields.u32()?).filter(|&it| it != u32::MAX).map(|it| Duration::from_micros(it.into())),
            burst: fields.u32()?,
            is_leaving: fields.u8()? & 1 == 1,
            is_joining: fields.u8()? & 1 == 1,
            requests: Vec::new(),
        };
        while !fields.0.is_empty() && report.requests.len() < MOST_REQUESTS {
            let start = report.needed + u64::from(fields.u32()?);
            report.requests.push(start..start + u64::from(fields.u32()?));
        }
        Ok(report)
    }
}

fn count(fields: &mut Fields<'_>) -> Result<u64, Malformed> {
    Some(fields.u64()?).filter(|&count| count < COUNT_LIMIT).ok_or(Malformed("a number is too large"))
}

fn microseconds(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_is_understood_survives_being_written_again(bytes in vec(prop_oneof![0..5u8, any::<u8>()], 0..90)) {
            if let Ok(header) = Header::read(&bytes) {
                let mut out = Vec::new();
                header.write(&mut out);
                prop_assert_eq!(&out, &bytes[..Header::SIZE]);
            }
            if let Ok(beat) = Heartbeat::read(&bytes) {
                let mut out = Vec::new();
                beat.write(&mut out);
                prop_assert_eq!(Heartbeat::read(&out), Ok(beat));
            }
            if let Ok(report) = Report::read(&bytes) {
                let mut out = Vec::new();
                report.write(&mut out);
                prop_assert_eq!(Report::read(&out), Ok(report));
            }
        }

        #[test]
        fn a_report_keeps_its_requests(needed in 0..COUNT_LIMIT, spans in vec(any::<(u32, u32)>(), 0..=MOST_REQUESTS)) {
            let starts = spans.iter().map(|&(offset, length)| (needed + u64::from(offset), u64::from(length)));
            let requests = starts.map(|(start, length)| start..start + length).collect();
            let (report, mut out) = (Report { needed, requests, ..Report::default() }, Vec::new());
            report.write(&mut out);
            prop_assert_eq!(Report::read(&out), Ok(report));
        }
    }
}
