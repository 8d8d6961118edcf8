//! Moves a link's packets between the machine and the transport, one to a frame.

use std::io;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{FrameSink, FrameSource, Peer};
use tidings_wire::frame::{Channel, Frame};

use crate::machine::{LinkId, Machine};

/// Packets are taken from the machine until this much waits. Nothing urgent can overtake those.
const WRITE_SIZE: usize = 96 << 10;
/// Reads, and writes, of one link in one turn of the task.
const ROUNDS: usize = 4;

pub(super) struct Connection {
    pub(super) peer: Peer,
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    output: Vec<u8>,
    written: usize,
    /// The bytes of main frames since the greeting, which is all that an urgent one must not overtake.
    main_bytes: u64,
    /// The machine or the transport may hold something unsent.
    pub(super) has_output: bool,
}

impl Connection {
    pub(super) fn new(peer: Peer, source: Box<dyn FrameSource>, sink: Box<dyn FrameSink>, input: ReadBuffer) -> Self {
        Self { peer, source, sink, input, output: Vec::new(), written: 0, main_bytes: 0, has_output: true }
    }

    pub(super) fn begin_with(&mut self, frames: Vec<u8>) {
        self.output = frames;
    }

    pub(super) async fn send_last(mut self, frames: &[u8]) -> io::Result<()> {
        self.sink.send(frames).await?;
        self.sink.close().await
    }

    /// Closes without waiting, but sends what the transport takes at once, since that may be the answer to a greeting.
    pub(super) fn close(mut self) {
        if self.written < self.output.len() {
            let _ = self.sink.poll_send(&mut Context::from_waker(Waker::noop()), &self.output[self.written..]);
        }
    }

    /// Ready without an error if the turn is up and there may be more.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        now: Duration,
        link: LinkId,
        machine: &mut Machine,
    ) -> Poll<io::Result<()>> {
        for round in 0..=ROUNDS {
            let mut unread = self.input.unread();
            while let Some(frame) = Frame::take(&mut unread).map_err(io::Error::other)? {
                machine.handle_packet(now, link, frame.payload);
            }
            self.input.keep_last(unread.len());
            if round > 0 {
                machine.handle_bytes(now, link);
            }
            if round < ROUNDS && !ready!(self.source.poll_receive(cx, &mut self.input))? {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready without an error if the turn is up and there may be more.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        link: LinkId,
        machine: &mut Machine,
    ) -> Poll<io::Result<()>> {
        for _ in 0..ROUNDS {
            if self.has_output && self.written == self.output.len() {
                self.refill(link, machine);
                if self.output.is_empty() {
                    ready!(self.sink.poll_flush(cx))?;
                    self.has_output = false;
                }
            }
            if !self.has_output {
                return Poll::Pending;
            }
            match ready!(self.sink.poll_send(cx, &self.output[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                taken => self.written += taken,
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives up the buffer of a link that has nothing to send.
    pub(super) fn rest(&mut self) {
        if !self.has_output {
            (self.output, self.written) = (Vec::new(), 0);
        }
    }

    fn refill(&mut self, link: LinkId, machine: &mut Machine) {
        self.output.clear();
        self.written = 0;
        // The machine gives what is urgent first.
        self.sink.allow_overtaking(self.main_bytes);
        while self.output.len() < WRITE_SIZE {
            let start = self.output.len();
            let is_urgent = self.sink.can_overtake() && machine.is_next_urgent(link);
            self.output.extend_from_slice(&[0, 0, if is_urgent { Channel::Urgent } else { Channel::Main } as u8, 0]);
            let payload = self.output.len();
            if !machine.poll_packet(link, &mut self.output) {
                return self.output.truncate(start);
            }
            let length = (self.output.len() - payload) as u16;
            self.output[start..start + 2].copy_from_slice(&length.to_le_bytes());
            self.main_bytes += if is_urgent { 0 } else { (self.output.len() - start) as u64 };
        }
    }
}
