//! One connection to the other broker: its buffers and its heart-beats.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tidings_transport::stream::{ReadBuffer, linger, ticks};
use tidings_transport::{FrameSink, FrameSource, Link};
use tidings_wire::units::show_duration;
use tokio::time::Interval;

use super::{Break, Conversation, Heard, Suspect, Terms};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const USUAL_PULSE: Duration = Duration::from_secs(1);
/// With more than this unwritten, a source is not listened to, since that could only add to it.
const MOST_ANSWERS: usize = 1 << 20;

pub(super) struct Socket {
    source: Box<dyn FrameSource>,
    input: ReadBuffer,
    pub(super) output: Output,
    pulse: Interval,
    /// How long it has listened in vain. It is counted in pulses, so that nobody is blamed for a pause of this process.
    quiet: Duration,
    /// `None` during the handshake.
    pub(super) terms: Option<Terms>,
}

pub(super) struct Output {
    sink: Box<dyn FrameSink>,
    pub(super) bytes: Vec<u8>,
    written: usize,
}

impl Output {
    /// Ready when some bytes have gone; with `true` if others still wait.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.written == self.bytes.len() {
            ready!(self.sink.poll_flush(cx))?;
            self.discard();
            return Poll::Ready(Ok(false));
        }
        match ready!(self.sink.poll_send(cx, &self.bytes[self.written..]))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            taken => self.written += taken,
        }
        let waiting = self.bytes.len() - self.written;
        if waiting > 0 && self.written > waiting {
            self.bytes.drain(..std::mem::take(&mut self.written));
        }
        Poll::Ready(Ok(waiting > 0))
    }

    fn discard(&mut self) {
        self.written = 0;
        self.bytes.clear();
        self.bytes.shrink_to(MOST_ANSWERS);
    }
}

impl Socket {
    pub(super) fn new(link: Box<dyn Link>) -> Self {
        let (source, sink) = link.split();
        let output = Output { sink, bytes: Vec::new(), written: 0 };
        let (input, pulse) = (ReadBuffer::default(), ticks(USUAL_PULSE));
        Self { source, input, output, pulse, quiet: Duration::ZERO, terms: None }
    }

    /// Writes, beats and, if it `listens`, waits for news. Nothing is lost if the wait is cancelled.
    pub(super) async fn next(&mut self, conversation: &mut dyn Conversation, listens: bool) -> Result<Heard, Break> {
        let listens = listens || self.terms.is_none();
        loop {
            if listens && let Some(heard) = self.hear(conversation)? {
                return Ok(heard);
            }
            tokio::select! {
                biased;
                _ = self.pulse.tick() => self.feel_pulse(conversation, listens)?,
                written = poll_fn(|cx| self.output.poll_write(cx)), if !self.output.bytes.is_empty() => match written {
                    // A broker that is taking a long message may say nothing meanwhile.
                    Ok(true) => self.quiet = Duration::ZERO,
                    Ok(false) => {}
                    // Its last words may say why it has closed.
                    Err(_) if listens => self.output.discard(),
                    Err(cause) => return Err(Break::new(Suspect::Any, cause)),
                },
                received = self.source.receive(&mut self.input), if listens => match received {
                    Ok(true) => self.quiet = Duration::ZERO,
                    Ok(false) => return Err(Break::new(Suspect::Any, "the connection was closed")),
                    Err(cause) => return Err(Break::new(Suspect::Any, cause)),
                },
            }
        }
    }

    /// Whether the other broker has stopped reading.
    pub(super) fn is_clogged(&self) -> bool {
        self.output.bytes.len() - self.output.written > MOST_ANSWERS
    }

    fn hear(&mut self, conversation: &mut dyn Conversation) -> Result<Option<Heard>, Break> {
        let mut unread = self.input.unread();
        let heard = conversation.hear(&mut unread, &mut self.output.bytes)?;
        self.input.keep_last(unread.len());
        if let Some(Heard::Connected(terms)) = &heard {
            self.pulse = ticks(terms.beat.unwrap_or(USUAL_PULSE));
            self.terms = Some(terms.clone());
        }
        Ok(heard)
    }

    fn feel_pulse(&mut self, conversation: &mut dyn Conversation, listens: bool) -> Result<(), Break> {
        let patience = self.terms.as_ref().map_or(Some(HANDSHAKE_TIME), |terms| terms.patience);
        self.quiet = if listens { self.quiet + self.pulse.period() } else { Duration::ZERO };
        if let Some(patience) = patience.filter(|&patience| self.quiet > patience + self.pulse.period()) {
            return Err(Break::new(Suspect::None, format_args!("no answer for {}", show_duration(patience))));
        }
        if self.output.bytes.is_empty() && self.terms.as_ref().is_some_and(|terms| terms.beat.is_some()) {
            conversation.beat(&mut self.output.bytes);
        }
        Ok(())
    }

    /// Writes what is left, and lets the other broker read it before the socket is closed. The caller bounds the wait.
    pub(super) async fn close(mut self) {
        let Output { sink, bytes, written } = &mut self.output;
        if sink.send(&bytes[*written..]).await.is_ok() && sink.close().await.is_ok() {
            linger(|cx, buffer| self.source.poll_receive(cx, buffer)).await;
        }
    }
}
