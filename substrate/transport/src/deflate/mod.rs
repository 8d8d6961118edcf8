//! Compression as an encoding of a link, whatever its transport. `docs/compression.md` specifies it.

mod codec;

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use tidings_wire::Refusal;
use tidings_wire::frame::Channel;

#[doc(hidden)]
pub use self::codec::{Packer, unpack};
use crate::stream::ReadBuffer;
use crate::{FrameSink, FrameSource};

/// What a hello and a welcome call it.
pub const NAME: &str = "deflate";

/// After about this many plain bytes, the thread's other tasks get a turn.
const TURN: usize = 192 << 10;
/// The pieces whose ends are remembered. An urgent frame overtakes no older one, unless it may overtake all.
const MOST_ENDS: usize = 256;

/// A sink that deflates the frames that it is offered together, where that gains. It takes only whole frames.
pub fn sink(inner: Box<dyn FrameSink>) -> Box<dyn FrameSink> {
    let ends = inner.can_overtake().then(Ends::default);
    let (packer, packed, written, overtakable, worked) = Default::default();
    Box::new(Deflating { inner, packer, packed, written, ends, overtakable, worked })
}

/// A source of plain frames, from one whose frames may be deflated. `input` is what has been read from that already.
pub fn source(inner: Box<dyn FrameSource>, input: ReadBuffer) -> Box<dyn FrameSource> {
    Box::new(Inflating { inner, input, worked: 0 })
}

/// How the peer broke the protocol, if that is why such a source failed.
pub fn breach(error: &io::Error) -> Option<Refusal> {
    error.get_ref()?.downcast_ref().cloned()
}

fn poll_turn(worked: &mut usize, cx: &mut Context<'_>) -> Poll<()> {
    if *worked < TURN {
        return Poll::Ready(());
    }
    *worked = 0;
    cx.waker().wake_by_ref();
    Poll::Pending
}

struct Deflating {
    inner: Box<dyn FrameSink>,
    packer: Packer,
    packed: Vec<u8>,
    written: usize,
    /// If urgent frames can overtake.
    ends: Option<Ends>,
    /// In plain bytes. It is passed on with the next frames.
    overtakable: Option<u64>,
    worked: usize,
}

impl Deflating {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.packed.len() {
            match ready!(self.inner.poll_send(cx, &self.packed[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                taken => self.written += taken,
            }
        }
        (self.packed, self.written) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}

impl FrameSink for Deflating {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        ready!(poll_turn(&mut self.worked, cx));
        if let (Some(ends), Some(bytes)) = (&self.ends, self.overtakable.take()) {
            self.inner.allow_overtaking(ends.on_the_wire(bytes));
        }
        let mut rest = frames;
        while !rest.is_empty() && frames.len() - rest.len() < TURN {
            let (plain, packed) = (rest.len(), self.packed.len());
            let channel = self.packer.pack(&mut rest, &mut self.packed);
            let cut_short = || io::Error::new(io::ErrorKind::InvalidInput, "only whole frames can be deflated");
            if let (Channel::Main, Some(ends)) = (channel.ok_or_else(cut_short)?, &mut self.ends) {
                ends.add(plain - rest.len(), self.packed.len() - packed);
            }
        }
        self.worked += frames.len() - rest.len();
        Poll::Ready(Ok(frames.len() - rest.len()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        self.inner.poll_flush(cx)
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        self.inner.poll_close(cx)
    }

    fn can_overtake(&self) -> bool {
        self.ends.is_some()
    }

    fn allow_overtaking(&mut self, bytes: u64) {
        self.overtakable = Some(bytes);
    }
}

/// Where the main channel's latest pieces end: in the plain bytes that senders count, and in those that the link does.
#[derive(Default)]
struct Ends(VecDeque<(u64, u64)>);

impl Ends {
    fn last(&self) -> (u64, u64) {
        self.0.back().copied().unwrap_or_default()
    }

    fn add(&mut self, plain: usize, packed: usize) {
        let last = self.last();
        if self.0.len() == MOST_ENDS {
            self.0.pop_front();
        }
        self.0.push_back((last.0 + plain as u64, last.1 + packed as u64));
    }

    /// The length of the pieces that lie wholly within the last so many plain bytes.
    fn on_the_wire(&self, bytes: u64) -> u64 {
        let (plain, packed) = self.last();
        if bytes >= plain {
            return bytes - plain + packed;
        }
        let barrier = self.0.partition_point(|&(end, _)| end < plain - bytes);
        packed - self.0[barrier].1
    }
}

struct Inflating {
    inner: Box<dyn FrameSource>,
    input: ReadBuffer,
    worked: usize,
}

impl Inflating {
    /// Says whether there was a whole frame. One read may stand for a thousand times its size, so some may be left.
    fn inflate(&mut self, buffer: &mut ReadBuffer) -> io::Result<bool> {
        let (mut unread, mut length) = (self.input.unread(), 0);
        while length < TURN {
            match unpack(&mut unread, |frames| buffer.extend(frames)) {
                Ok(Some(more)) => length += more,
                Err(refusal) if length == 0 => return Err(io::Error::new(io::ErrorKind::InvalidData, refusal)),
                // An error waits until what came before it has been read.
                Ok(None) | Err(_) => break,
            }
        }
        self.input.keep_last(unread.len());
        self.worked += length;
        Ok(length > 0)
    }
}

impl FrameSource for Inflating {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        ready!(poll_turn(&mut self.worked, cx));
        if self.inflate(buffer)? {
            return Poll::Ready(Ok(true));
        }
        let Poll::Ready(is_open) = self.inner.poll_receive(cx, &mut self.input)? else {
            if buffer.unread().is_empty() {
                *buffer = ReadBuffer::default();
            }
            return Poll::Pending;
        };
        // Even part of a frame shows that the peer lives.
        Poll::Ready(Ok(self.inflate(buffer)? || is_open))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::codec::tests::frame;
    use super::*;
    use crate::{Peer, stream};

    proptest! {
        #[test]
        fn nothing_is_overtaken_that_the_sender_did_not_allow(
            pieces in proptest::collection::vec((1..100_usize, 0..100_usize), 0..400),
            allowed in 0..40_000_usize,
        ) {
            let mut ends = Ends::default();
            pieces.iter().for_each(|&(packed, saved)| ends.add(packed + saved, packed));
            let (mut plain, mut on_the_wire, mut count) = (0, 0, 0);
            for (packed, saved) in pieces.iter().rev() {
                plain += packed + saved;
                if plain <= allowed {
                    (on_the_wire, count) = (on_the_wire + *packed as u64, count + 1);
                }
            }
            match ends.on_the_wire(allowed as u64) {
                found if plain <= allowed => prop_assert!(found >= on_the_wire),
                found if count < MOST_ENDS => prop_assert_eq!(found, on_the_wire),
                found => prop_assert!(found <= on_the_wire),
            }
        }
    }

    #[tokio::test]
    async fn what_one_read_brings_is_inflated_a_little_at_a_time() {
        let (near, far) = tokio::io::duplex(1 << 20);
        let (_, near) = stream::link(near, Peer::default()).split();
        let (far, _) = stream::link(far, Peer::default()).split();
        let (mut near, mut far) = (sink(near), source(far, ReadBuffer::default()));
        let frames = frame(0, 0, &[0; 60_000]).repeat(200);
        near.send(&frames).await.unwrap();
        near.close().await.unwrap();

        let (mut buffer, mut received) = (ReadBuffer::default(), Vec::new());
        while far.receive(&mut buffer).await.unwrap() {
            assert!(buffer.unread().len() <= TURN + (64 << 10));
            received.extend_from_slice(buffer.unread());
            buffer.keep_last(0);
        }
        assert!(received == frames);
    }
}
