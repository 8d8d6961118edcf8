//! Deals frames to two streams and merges them again, in the order that their sender allowed. It does no I/O.
//!
//! ```text
//! stream = (frame | mark)*
//! mark   = 0: u16 | bytes: u64     what follows waits for so many bytes of the other stream's frames
//! ```
//!
//! No frame has the length 0, so a mark is never taken for one.

use std::io;

use tidings_wire::frame::Channel;

use crate::stream::ReadBuffer;

/// The index of the main channel's stream.
pub const MAIN: usize = Channel::Main as usize;
/// The index of the urgent channel's stream.
pub const URGENT: usize = Channel::Urgent as usize;

/// A mark that holds nothing up.
pub(super) const IDLE_MARK: [u8; MARK] = [0; MARK];

const HEADER: usize = 4;
const MARK: usize = 10;
/// No frame is begun for a stream that has so many bytes waiting.
const MOST_QUEUED: usize = 64 << 10;

/// The sender's side.
#[derive(Debug, Default)]
pub struct Splitter {
    lanes: [Outgoing; 2],
    /// The start of a header that was offered in pieces.
    header: Vec<u8>,
    /// The stream of the latest frame, and how much of that frame is still to come.
    current: usize,
    missing: usize,
    overtakable: u64,
}

#[derive(Debug, Default)]
struct Outgoing {
    queue: Vec<u8>,
    /// Bytes of frames, from the start.
    taken: u64,
    /// What the latest mark said.
    awaited: u64,
}

impl Splitter {
    /// See [`FrameSink::allow_overtaking`](crate::FrameSink::allow_overtaking).
    pub fn allow_overtaking(&mut self, bytes: u64) {
        self.overtakable = bytes;
    }

    /// Takes bytes up to the first frame whose stream has no room, and says how many.
    pub fn take(&mut self, frames: &[u8]) -> io::Result<usize> {
        let mut input = frames;
        while !input.is_empty() {
            if self.missing == 0 {
                let Some((end, rest)) = input.split_at_checked(HEADER - self.header.len()) else {
                    self.header.extend_from_slice(input);
                    return Ok(frames.len());
                };
                let mut header = [0; HEADER];
                header.iter_mut().zip(self.header.iter().chain(end)).for_each(|(to, from)| *to = *from);
                if !self.begin(header, input.len())? {
                    break;
                }
                input = rest;
            }
            let (payload, rest) = input.split_at(self.missing.min(input.len()));
            self.lanes[self.current].queue.extend_from_slice(payload);
            (self.missing, input) = (self.missing - payload.len(), rest);
        }
        Ok(frames.len() - input.len())
    }

    /// What is to be written to a stream next.
    pub fn drain(&mut self, stream: usize) -> Vec<u8> {
        std::mem::take(&mut self.lanes[stream].queue)
    }

    /// `false` means that the frame's stream has no room.
    fn begin(&mut self, header: [u8; HEADER], offered: usize) -> io::Result<bool> {
        let (length, stream) = (usize::from(u16::from_le_bytes([header[0], header[1]])), usize::from(header[2]));
        if length == 0 || stream > URGENT {
            let cause = format!("a link carries only frames, and `{}` begins none", header.escape_ascii());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        if self.lanes[stream].queue.len() >= MOST_QUEUED {
            return Ok(false);
        }
        if stream == MAIN {
            self.overtakable = 0;
        }
        let awaited = self.lanes[other(stream)].taken.saturating_sub(self.overtakable);
        let lane = &mut self.lanes[stream];
        if lane.queue.is_empty() && stream == MAIN {
            lane.queue.reserve(MARK + offered.min(MOST_QUEUED + HEADER + length));
        }
        if awaited > lane.awaited {
            lane.awaited = awaited;
            lane.queue.extend([0, 0].into_iter().chain(awaited.to_le_bytes()));
        }
        lane.queue.extend_from_slice(&header);
        lane.taken += (HEADER + length) as u64;
        self.header.clear();
        (self.current, self.missing) = (stream, length);
        Ok(true)
    }
}

/// The receiver's side. It lets only whole frames through, so that an urgent one can always come next.
#[derive(Debug, Default)]
pub struct Merger {
    lanes: [Incoming; 2],
}

#[derive(Debug, Default)]
struct Incoming {
    input: ReadBuffer,
    /// Bytes of frames, from the start.
    delivered: u64,
    /// What the latest mark said.
    awaited: u64,
    has_ended: bool,
}

impl Merger {
    /// Where to put more of a stream, unless that has ended or waits for the other.
    pub fn input(&mut self, stream: usize) -> Option<&mut ReadBuffer> {
        self.is_open(stream).then(|| &mut self.lanes[stream].input)
    }

    /// Notes that a stream has no more bytes.
    pub fn end(&mut self, stream: usize) {
        self.lanes[stream].has_ended = true;
    }

    /// Appends the frames whose turn it is.
    pub fn merge(&mut self, output: &mut ReadBuffer) {
        while self.advance(URGENT, output) || self.advance(MAIN, output) {}
    }

    /// The bytes of all frames so far.
    pub fn delivered(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.delivered).sum()
    }

    /// After a merge: whether more frames can come. It fails if the sender's marks can never be met.
    pub fn expects_more(&self) -> io::Result<bool> {
        if self.is_open(MAIN) || self.is_open(URGENT) {
            Ok(true)
        } else if self.lanes.iter().all(|lane| lane.has_ended) {
            Ok(false)
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidData, "a QUIC stream waits for frames that cannot come"))
        }
    }

    fn is_open(&self, stream: usize) -> bool {
        !self.lanes[stream].has_ended && !self.waits(stream)
    }

    fn waits(&self, stream: usize) -> bool {
        self.lanes[stream].awaited > self.lanes[other(stream)].delivered
    }

    /// Takes a stream's whole frames up to its next mark, and that. `false` means that there was neither.
    fn advance(&mut self, stream: usize, output: &mut ReadBuffer) -> bool {
        if self.waits(stream) {
            return false;
        }
        let lane = &mut self.lanes[stream];
        let unread = lane.input.unread();
        let (frames, mut rest) = unread.split_at(length_of_frames(unread));
        if !frames.is_empty() {
            output.extend(frames);
            lane.delivered += frames.len() as u64;
        }
        if let Some((&[0, 0, ref bytes @ ..], after)) = rest.split_first_chunk::<MARK>() {
            (lane.awaited, rest) = (u64::from_le_bytes(*bytes), after);
        }
        let (before, left) = (unread.len(), rest.len());
        lane.input.keep_last(left);
        left < before
    }
}

fn other(stream: usize) -> usize {
    MAIN + URGENT - stream
}

/// Of those that begin `bytes` and are whole.
fn length_of_frames(bytes: &[u8]) -> usize {
    let mut end = 0;
    while let [low, high, ..] = bytes[end..] {
        match usize::from(u16::from_le_bytes([low, high])) {
            length @ 1.. if end + HEADER + length <= bytes.len() => end += HEADER + length,
            _ => break,
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_wire::frame::Frame;

    use super::*;

    fn frame(stream: usize, number: u8, length: u16) -> Vec<u8> {
        [&length.to_le_bytes()[..], &[stream as u8, 0], &vec![number; length.into()]].concat()
    }

    /// Feeds the merger, and returns the numbers of the frames that come out.
    fn feed(merger: &mut Merger, stream: usize, bytes: &[u8]) -> Vec<u8> {
        let mut output = ReadBuffer::default();
        merger.lanes[stream].input.extend(bytes);
        merger.merge(&mut output);
        let mut frames = output.unread();
        let numbers = std::iter::from_fn(|| Some(Frame::take(&mut frames).unwrap()?.payload[0])).collect();
        assert!(frames.is_empty());
        numbers
    }

    #[test]
    fn a_full_main_queue_leaves_room_for_urgent_frames() {
        let (mut splitter, large) = (Splitter::default(), frame(MAIN, 0, 40_000));
        assert_eq!(splitter.take(&large.repeat(3)).unwrap(), 2 * large.len());
        assert_eq!(splitter.take(&large).unwrap(), 0);
        splitter.allow_overtaking(u64::MAX);
        assert_eq!(splitter.take(&frame(URGENT, 1, 5)).unwrap(), 9);

        let mut merger = Merger::default();
        assert_eq!(feed(&mut merger, MAIN, &splitter.drain(MAIN)[..100]), [0_u8; 0]);
        assert_eq!(feed(&mut merger, URGENT, &splitter.drain(URGENT)), [1]);
    }

    #[test]
    fn bytes_that_are_no_frame_and_marks_that_cannot_be_met_are_errors() {
        assert!(Splitter::default().take(b"\0\0\0\0").is_err());
        assert!(Splitter::default().take(b"GET /").is_err());

        let (mut merger, mark) = (Merger::default(), [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]);
        feed(&mut merger, MAIN, &mark);
        assert!(merger.input(MAIN).is_none() && merger.expects_more().unwrap());
        feed(&mut merger, URGENT, &mark);
        assert!(merger.expects_more().is_err());
    }

    proptest! {
        #[test]
        fn a_frame_comes_out_as_soon_as_it_may_and_no_sooner(
            plan in prop::collection::vec((0..2_usize, 1..40_u16, prop::option::of(0..150_u64)), 1..40),
            seed: u64,
        ) {
            let (mut random, mut splitter) = (fastrand::Rng::with_seed(seed), Splitter::default());
            let (mut streams, mut overtakable) = ([Vec::new(), Vec::new()], 0);
            // For each frame: where it ends in its stream, and the frames that have to be out before it.
            let mut terms: Vec<(usize, Vec<usize>)> = Vec::new();
            for (number, &(stream, length, allowance)) in plan.iter().enumerate() {
                if let Some(bytes) = allowance {
                    splitter.allow_overtaking(bytes);
                }
                overtakable = if stream == MAIN { 0 } else { allowance.unwrap_or(overtakable) };
                for piece in frame(stream, number as u8, length).chunks(random.usize(1..20)) {
                    prop_assert_eq!(splitter.take(piece).unwrap(), piece.len());
                }
                streams[stream].extend(splitter.drain(stream));
                let main_since = |from: usize| -> u64 {
                    plan[from..number].iter().filter(|it| it.0 == MAIN).map(|it| u64::from(it.1) + 4).sum()
                };
                let before = (0..number).filter(|&it| plan[it].0 == URGENT || main_since(it) > overtakable);
                terms.push((streams[stream].len(), before.collect()));
            }

            let (mut merger, mut fed, mut out) = (Merger::default(), [0, 0], Vec::new());
            while fed != [streams[MAIN].len(), streams[URGENT].len()] {
                let stream = random.usize(..2);
                let end = (fed[stream] + random.usize(..60)).min(streams[stream].len());
                for number in feed(&mut merger, stream, &streams[stream][fed[stream]..end]) {
                    prop_assert!(terms[usize::from(number)].1.iter().all(|it| out.contains(it)));
                    out.push(number.into());
                }
                fed[stream] = end;
                for (number, (end, before)) in terms.iter().enumerate() {
                    let may = *end <= fed[plan[number].0] && before.iter().all(|it| out.contains(it));
                    prop_assert_eq!(out.contains(&number), may);
                }
            }
            prop_assert_eq!(out.len(), plan.len());
        }

        #[test]
        fn any_bytes_leave_less_than_a_frame_in_a_stream_that_wants_more(
            pieces in prop::collection::vec((0..2_usize, prop::collection::vec(0..2_u8, 0..300)), 0..30),
        ) {
            let (mut merger, mut output) = (Merger::default(), ReadBuffer::default());
            for (stream, bytes) in pieces {
                if let Some(input) = merger.input(stream) {
                    prop_assert!(input.unread().len() < HEADER + 257);
                    input.extend(&bytes);
                }
                merger.merge(&mut output);
            }
            prop_assert_eq!(length_of_frames(output.unread()) as u64, merger.delivered());
        }
    }
}
