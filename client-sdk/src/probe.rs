//! A short-lived link that carries only questions about the broker itself, one at a time.

use std::time::Duration;

use tidings_wire::admin::{Answer, Offer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::Packet;
use tokio::time::Instant;

use crate::dialer::Line;

/// Room for the offers of thousands of brokers.
const LONGEST_ANSWER: usize = 1 << 20;

/// After an error, or a question that was cancelled, it is of no more use.
pub(crate) struct Probe {
    pub(crate) line: Line,
    assembler: Assembler,
}

impl Probe {
    pub(crate) fn new(line: Line) -> Self {
        Self { line, assembler: Assembler::new(LONGEST_ANSWER) }
    }

    /// The time until the broker has read that many bytes and answered. A sync with nothing to store costs it least.
    pub(crate) async fn ping(&mut self, padding: usize) -> Option<Duration> {
        let mut output = FrameBuffer::default();
        (0..padding.div_ceil(32 << 10)).for_each(|_| output.padding(32 << 10));
        output.sync(0);
        let began = Instant::now();
        self.ask(output).await.map(|_| began.elapsed())
    }

    pub(crate) async fn offers(&mut self) -> Option<Vec<Offer>> {
        let mut output = FrameBuffer::default();
        output.request(0, &Request::Discover);
        if let Answer::Offers(offers) = self.ask(output).await? { Some(offers) } else { None }
    }

    async fn ask(&mut self, mut question: FrameBuffer) -> Option<Answer> {
        let Line { source, sink, input, .. } = &mut self.line;
        sink.send(&question.take()).await.ok()?;
        loop {
            let (mut unread, mut answer) = (input.unread(), None);
            while let Some(packet) = self.assembler.next(&mut unread).ok()? {
                match Packet::decode(packet).ok()? {
                    Packet::Answer(_, outcome) => answer = Some(outcome.ok()?),
                    Packet::Heartbeat => {}
                    _ => return None,
                }
            }
            input.keep_last(unread.len());
            if answer.is_some() || !source.receive(input).await.ok()? {
                return answer;
            }
        }
    }
}
