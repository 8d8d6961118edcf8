//! One end of a link, and frames to send from it.

use std::future::poll_fn;
use std::io;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Datagrams, FrameSink, FrameSource, Link, Peer};
use tidings_wire::frame::{Channel, MAX_PAYLOAD};

pub(crate) struct End {
    pub(crate) peer: Peer,
    pub(crate) datagrams: Option<Box<dyn Datagrams>>,
    pub(crate) input: Input,
    pub(crate) output: Output,
}

pub(crate) struct Input {
    source: Box<dyn FrameSource>,
    buffer: ReadBuffer,
}

pub(crate) struct Output(pub(crate) Box<dyn FrameSink>);

impl End {
    pub(crate) fn new(link: Box<dyn Link>, with_datagrams: bool) -> Self {
        let (peer, datagrams) = (link.peer(), with_datagrams.then(|| link.datagrams()).flatten());
        let (source, sink) = link.split();
        Self { peer, datagrams, input: Input { source, buffer: ReadBuffer::default() }, output: Output(sink) }
    }

    /// Sends `frames`, and sees them arrive.
    pub(crate) async fn tell(&mut self, other: &mut Self, frames: &[u8]) {
        tokio::join!(self.output.send(frames), other.input.expect(frames));
    }

    /// A frame each way.
    pub(crate) async fn greet(&mut self, other: &mut Self) {
        self.tell(other, &frame(b"hello")).await;
        other.tell(self, &frame(b"hello to you")).await;
    }
}

impl Input {
    pub(crate) async fn expect(&mut self, frames: &[u8]) {
        let mut seen = 0;
        while seen < frames.len() {
            if self.buffer.unread().is_empty() {
                let outcome = self.source.receive(&mut self.buffer).await;
                assert!(matches!(outcome, Ok(true)), "{outcome:?} after {seen} of {} bytes", frames.len());
            }
            let (unread, due) = (self.buffer.unread(), &frames[seen..]);
            let length = unread.len().min(due.len());
            assert!(unread[..length] == due[..length], "other bytes than were sent, somewhere after {seen}");
            self.buffer.keep_last(unread.len() - length);
            seen += length;
        }
    }

    /// What is left, and how the link ended.
    pub(crate) async fn rest(&mut self) -> (Vec<u8>, io::Result<()>) {
        loop {
            match self.source.receive(&mut self.buffer).await {
                Ok(true) => {}
                outcome => return (self.buffer.unread().to_vec(), outcome.map(drop)),
            }
        }
    }

    pub(crate) async fn expect_end(&mut self) {
        let (rest, outcome) = self.rest().await;
        assert!(rest.is_empty() && outcome.is_ok(), "{} more bytes, and then {outcome:?}", rest.len());
    }
}

impl Output {
    pub(crate) async fn send(&mut self, frames: &[u8]) {
        self.0.send(frames).await.expect("sending");
    }

    /// Without the time limit of `FrameSink::close`.
    pub(crate) async fn close(&mut self) {
        poll_fn(|cx| self.0.poll_close(cx)).await.expect("closing");
    }
}

pub(crate) fn frame(payload: &[u8]) -> Vec<u8> {
    frame_on(Channel::Main, payload)
}

/// At least `bytes` of frames of both channels and all sizes, the largest first.
pub(crate) fn frames(seed: u64, bytes: usize) -> Vec<u8> {
    let (mut random, mut frames) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut length = MAX_PAYLOAD.min(bytes);
    while frames.len() < bytes {
        let mut payload = vec![0; length];
        random.fill(&mut payload);
        frames.extend(frame_on(if random.u8(..5) == 0 { Channel::Urgent } else { Channel::Main }, &payload));
        let scale = random.u32(..15);
        length = random.usize(1..=1 << scale);
    }
    frames
}

fn frame_on(channel: Channel, payload: &[u8]) -> Vec<u8> {
    [&u16::try_from(payload.len()).unwrap().to_le_bytes(), &[channel as u8, 0][..], payload].concat()
}
