//! One side of a link, without I/O: which stream carries what, and when a stream or the link is given up.
//!
//! A stream keeps each chunk until a receipt on the same stream covers it. Credit bounds what is sent, so streams are
//! always read, and one that leaves its receipts owing is dead and not merely held up.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::task::Poll;
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes};

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::record::{Decoder, FIRST_CREDIT, Garbled, Record};

/// The unit of the times below. Counting ticks blames no peer for a pause of this process.
pub const TICK: Duration = Duration::from_millis(500);

/// A stream that owes a receipt and is silent for so long is dead.
const PATIENCE: u32 = 6;
/// Patience doubles, up to this, while one stream after the other dies young: the path may only be slow.
const MOST_PATIENCE: u32 = 48;
const YOUTH: u32 = 60;
/// An idle stream is asked for a receipt after so long.
const LONGEST_QUIET: u32 = 10;
/// A link waits so long for a new stream after its last was closed or reset, which both sides see at once.
const WAIT_AFTER_BREAK: u32 = 6;
/// And so long after its last fell silent, which the other side may notice later.
const WAIT_AFTER_SILENCE: u32 = 20;
/// For the peer to take the last bytes of a link that has been dropped.
const LONGEST_LINGER: u32 = 60;
/// For the peer to close the streams after a farewell.
const LONGEST_FAREWELL: u32 = 2;

/// Headers, and the payload of the last.
pub type Transmit = Chain<Bytes, Bytes>;

/// The streams of a link, each in a numbered slot.
#[derive(Debug)]
pub struct Bundle {
    slots: Vec<Slot>,
    outbox: Outbox,
    inbox: Inbox,
    /// The latest credit that was sent.
    announced: u64,
    /// Ticks until the link fails, unless it has a stream.
    reprieve: u32,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    Open,
    /// Its user has dropped it. Both have the ticks that are left.
    Lingering(u32),
    Leaving(u32),
    Closed,
    Failed(ErrorKind, String),
}

#[derive(Debug)]
struct Slot {
    stream: Option<Stream>,
    patience: u32,
}

#[derive(Debug, Default)]
struct Stream {
    decoder: Decoder,
    /// These count bytes of records. `awaited` is where the last one ends that calls for a receipt.
    received: u64,
    sent: u64,
    awaited: u64,
    confirmed: u64,
    /// Where each ends, its number, and its payload.
    chunks: VecDeque<(u64, u64, Bytes)>,
    owes_receipt: bool,
    is_in_doubt: bool,
    has_said_farewell: bool,
    /// These count ticks.
    age: u32,
    quiet: u32,
    unanswered: u32,
}

/// What the link's user does.
impl Bundle {
    /// One whose slots are all empty.
    pub fn new(slots: usize) -> Self {
        Self {
            slots: (0..slots).map(|_| Slot { stream: None, patience: PATIENCE }).collect(),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            announced: FIRST_CREDIT,
            reprieve: WAIT_AFTER_BREAK,
            phase: Phase::Open,
        }
    }

    /// Takes some bytes, and says how many.
    pub fn write(&mut self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.failure()?;
        if self.has_ended() || self.outbox.is_finished() {
            return Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, "the link is closed")));
        }
        match self.outbox.write(bytes) {
            0 if !bytes.is_empty() => Poll::Pending,
            taken => Poll::Ready(Ok(taken)),
        }
    }

    /// Ends this side's bytes. It is ready when the peer has them all, or wants no more.
    pub fn finish(&mut self) -> Poll<io::Result<()>> {
        self.outbox.finish();
        match self.outbox.is_delivered() {
            true => Poll::Ready(Ok(())),
            false if self.has_ended() => Poll::Ready(self.failure()),
            false => Poll::Pending,
        }
    }

    /// Appends nothing at the end of the peer's bytes. A failure is told after all that came before it.
    pub fn read(&mut self, output: &mut impl BufMut) -> Poll<io::Result<()>> {
        if self.inbox.is_readable() {
            self.inbox.read(output);
            return Poll::Ready(Ok(()));
        }
        self.failure()?;
        if self.has_ended() { Poll::Ready(Err(ErrorKind::ConnectionAborted.into())) } else { Poll::Pending }
    }

    /// Reads and writes no more. What was written is still delivered.
    pub fn abandon(&mut self) {
        if let Phase::Open = self.phase {
            self.phase = Phase::Lingering(LONGEST_LINGER);
            self.outbox.finish();
            self.inbox.discard();
            self.leave_if_done();
        }
    }

    /// Why the link has failed, if it has.
    pub fn failure(&self) -> io::Result<()> {
        if let Phase::Failed(kind, cause) = &self.phase { Err(io::Error::new(*kind, cause.clone())) } else { Ok(()) }
    }

    /// Whether a read would be ready.
    pub fn is_readable(&self) -> bool {
        self.inbox.is_readable() || self.has_ended()
    }

    /// Whether a write would be ready or, after the last, the finish.
    pub fn is_writable(&self) -> bool {
        self.has_ended() || if self.outbox.is_finished() { self.outbox.is_delivered() } else { self.outbox.has_room() }
    }

    /// Whether reading has made a credit due.
    pub fn owes_credit(&self) -> bool {
        self.inbox.has_outgrown(self.announced)
    }
}

/// What the network does.
impl Bundle {
    /// A stream has come for the slot, and replaces any that is there.
    pub fn handle_open(&mut self, slot: usize) {
        self.handle_break(slot);
        self.slots[slot].stream = Some(Stream::default());
    }

    /// The slot's stream has been closed or reset.
    pub fn handle_break(&mut self, slot: usize) {
        self.give_up(slot, WAIT_AFTER_BREAK);
    }

    /// A new stream was refused. That ends a link that has no other.
    pub fn handle_refusal(&mut self, cause: &io::Error) {
        if !self.has_streams() {
            self.fail(
                ErrorKind::ConnectionReset,
                format!("the link's streams are gone and cannot be replaced: {cause}"),
            );
        }
    }

    /// Bytes have come on the slot's stream.
    pub fn handle_bytes(&mut self, slot: usize, bytes: &[u8]) {
        if self.receive(slot, bytes).is_err() {
            self.fail(ErrorKind::InvalidData, "the other side does not keep to the rules of ptcp://");
        }
        if let Phase::Lingering(_) | Phase::Leaving(_) = self.phase {
            // The peer may be lingering too, and waiting for credit.
            self.inbox.discard();
            self.leave_if_done();
        }
    }

    /// A [`TICK`] has passed.
    pub fn handle_tick(&mut self) {
        for slot in 0..self.slots.len() {
            let Slot { stream: Some(stream), patience } = &mut self.slots[slot] else { continue };
            stream.tick();
            if stream.unanswered > *patience {
                *patience = if stream.age < YOUTH { MOST_PATIENCE.min(*patience * 2) } else { *patience };
                self.give_up(slot, WAIT_AFTER_SILENCE);
                // What killed it may have killed the idle ones too.
                self.slots.iter_mut().filter_map(|it| it.stream.as_mut()).for_each(|it| it.is_in_doubt = true);
            } else if stream.age >= YOUTH && stream.awaited <= stream.confirmed {
                *patience = PATIENCE;
            }
        }
        if !self.has_streams() {
            self.reprieve = self.reprieve.saturating_sub(1);
            if self.reprieve == 0 {
                self.fail(ErrorKind::TimedOut, "the link's streams are gone, and no new one has come");
            }
        }
        match &mut self.phase {
            Phase::Lingering(0) | Phase::Leaving(0) => self.phase = Phase::Closed,
            Phase::Lingering(left) | Phase::Leaving(left) => *left -= 1,
            _ => {}
        }
    }

    /// What to write to the slot's stream. Ask only when it has taken all of the last, so that chunks go where there is
    /// room.
    pub fn poll_transmit(&mut self, slot: usize) -> Option<Transmit> {
        let owes_credit = self.owes_credit();
        let stream = self.slots[slot].stream.as_mut()?;
        let (mut headers, mut payload) = (Vec::new(), Bytes::new());
        if std::mem::take(&mut stream.owes_receipt) {
            Record::Receipt(stream.received).put_header(&mut headers);
        }
        if matches!(self.phase, Phase::Leaving(_)) && !std::mem::replace(&mut stream.has_said_farewell, true) {
            Record::Farewell.put_header(&mut headers);
        }
        if std::mem::take(&mut stream.is_in_doubt) || owes_credit {
            self.announced = self.inbox.credit();
            Record::Credit(self.announced).put_header(&mut headers);
            stream.awaited = stream.sent + headers.len() as u64;
        }
        if let Some((number, chunk)) = self.outbox.take() {
            Record::Chunk(number, chunk.clone()).put_header(&mut headers);
            stream.awaited = stream.sent + (headers.len() + chunk.len()) as u64;
            stream.chunks.push_back((stream.awaited, number, chunk.clone()));
            payload = chunk;
        }
        stream.sent += (headers.len() + payload.len()) as u64;
        (!headers.is_empty()).then(|| Bytes::from(headers).chain(payload))
    }

    /// Whether the slot has a stream. One that was given up is to be closed.
    pub fn is_open(&self, slot: usize) -> bool {
        self.slots[slot].stream.is_some()
    }

    /// Whether it needs no stream any more.
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Closed | Phase::Failed(..))
    }

    /// Ends the link, unless it has ended.
    pub fn fail(&mut self, kind: ErrorKind, cause: impl Into<String>) {
        if !self.has_ended() {
            self.phase = Phase::Failed(kind, cause.into());
        }
    }

    fn receive(&mut self, slot: usize, mut bytes: &[u8]) -> Result<(), Garbled> {
        let Some(stream) = &mut self.slots[slot].stream else { return Ok(()) };
        (stream.received, stream.quiet, stream.unanswered) = (stream.received + bytes.len() as u64, 0, 0);
        while let Some(record) = stream.decoder.next(&mut bytes)? {
            stream.owes_receipt |= matches!(record, Record::Chunk(..) | Record::Credit(_));
            match record {
                Record::Chunk(number, payload) => self.inbox.insert(number, payload).then_some(()).ok_or(Garbled)?,
                Record::Credit(limit) => self.outbox.allow(limit),
                Record::Receipt(count) if !(stream.confirmed..=stream.sent).contains(&count) => return Err(Garbled),
                Record::Receipt(count) => {
                    stream.confirmed = count;
                    while stream.chunks.pop_front_if(|(end, ..)| *end <= count).is_some() {
                        self.outbox.confirm();
                    }
                }
                Record::Farewell if matches!(self.phase, Phase::Failed(..)) => {}
                Record::Farewell => self.phase = Phase::Closed,
            }
        }
        // A stream that is slow to carry a chunk is not dead.
        stream.owes_receipt |= stream.decoder.is_within_chunk();
        Ok(())
    }

    fn give_up(&mut self, slot: usize, reprieve: u32) {
        let Some(stream) = self.slots[slot].stream.take() else { return };
        stream.chunks.into_iter().for_each(|(_, number, payload)| self.outbox.give_back(number, payload));
        // The latest credit may have been lost with it.
        (self.announced, self.reprieve) = (0, reprieve);
        if matches!(self.phase, Phase::Leaving(_)) && !self.has_streams() {
            self.phase = Phase::Closed;
        }
    }

    fn leave_if_done(&mut self) {
        if matches!(self.phase, Phase::Lingering(_)) && self.outbox.is_delivered() {
            self.phase = Phase::Leaving(LONGEST_FAREWELL);
        }
    }

    fn has_streams(&self) -> bool {
        self.slots.iter().any(|slot| slot.stream.is_some())
    }
}

impl Stream {
    fn tick(&mut self) {
        (self.age, self.quiet) = (self.age.saturating_add(1), self.quiet + 1);
        self.unanswered += u32::from(self.is_in_doubt || self.awaited > self.confirmed);
        self.is_in_doubt |= self.quiet == LONGEST_QUIET;
    }
}
