//! Writes a session's events to its client, as many in one write as are waiting.

use std::io;

use tidings_core::{Closed, Delivery, Event, Events};
use tidings_transport::stream::ticks;
use tidings_wire::Refusal;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::Interval;

use super::{Shared, tick};
use crate::session::{Stamp, Terms};

/// How much is encoded before it is written: enough to spread a system call thin, little enough to stay in cache.
const WRITE_BYTES: usize = 192 << 10;

pub(super) struct Outgoing<'c, 'o, W> {
    events: Events,
    sink: &'c mut W,
    shared: &'c Shared<'o>,
    clock: Option<Interval>,
    /// After a write has failed, events are discarded, so that the frames already received are still stored.
    broken: Option<io::Error>,
}

impl<'c, 'o, W: AsyncWrite + Unpin> Outgoing<'c, 'o, W> {
    pub(super) fn new(events: Events, sink: &'c mut W, terms: Terms, shared: &'c Shared<'o>) -> Self {
        // Twice an interval, so that a beat is early rather than late.
        let clock = terms.send_interval().map(|interval| ticks(interval / 2));
        Self { events, sink, shared, clock, broken: None }
    }

    pub(super) async fn run(&mut self) -> io::Result<()> {
        loop {
            let woken_by = tokio::select! {
                biased;
                () = tick(&mut self.clock) => None,
                event = self.events.next() => Some(event),
            };
            if !Box::pin(self.write_burst(woken_by)).await {
                return self.broken.take().map_or(Ok(()), Err);
            }
        }
    }

    /// Writes a heart-beat, or an event and all that follow it without a wait. `false` means that it was the last.
    async fn write_burst(&mut self, first: Option<Result<Event, Closed>>) -> bool {
        let mut output = Vec::new();
        let outcome = match first {
            None => {
                output.push(b'\n');
                Ok(())
            }
            Some(Ok(event)) => self.encode_waiting(event, &mut output).await.map_err(Some),
            Some(Err(Closed(reason))) => Err(reason),
        };
        let goes_on = outcome.is_ok();
        if let Err(reason) = outcome {
            self.shared.conversation.lock().finish(reason, &mut output);
        }
        self.write(&mut output).await;
        goes_on
    }

    async fn encode_waiting(&mut self, first: Event, output: &mut Vec<u8>) -> Result<(), Refusal> {
        let (mut next, mut stamp) = (Some(first), Stamp::new());
        while let Some(event) = next {
            if let Event::Delivery(delivery) = &event {
                stamp.author = self.events.author();
                self.deliver(delivery, &mut stamp, output).await;
            } else {
                let announced = self.shared.conversation.lock().announce(event, output, &self.shared.handle);
                // Closing starts the clock on a client that does not read its ERROR.
                announced.inspect_err(|refusal| {
                    self.shared.handle.close(Some(self.shared.conversation.lock().for_the_log(refusal)))
                })?;
                self.shared.answered.notify_waiters();
                if output.len() >= WRITE_BYTES {
                    self.write(output).await;
                }
            }
            next = self.events.try_next();
        }
        Ok(())
    }

    async fn deliver(&mut self, delivery: &Delivery, stamp: &mut Stamp, output: &mut Vec<u8>) {
        // A frame's headers take more room than a record's.
        output.reserve((2 * delivery.bytes()).min((WRITE_BYTES + WRITE_BYTES / 4).saturating_sub(output.len())));
        let mut messages = delivery.iter();
        while self.broken.is_none() {
            {
                let mut conversation = self.shared.conversation.lock();
                while output.len() < WRITE_BYTES {
                    let Some(message) = messages.next() else { return };
                    conversation.deliver(message, delivery, stamp, output);
                }
            }
            self.write(output).await;
        }
    }

    async fn write(&mut self, output: &mut Vec<u8>) {
        if !output.is_empty() && self.broken.is_none() {
            self.broken = match self.sink.write_all(output).await {
                Ok(()) => self.sink.flush().await.err(),
                Err(error) => Some(error),
            };
            self.clock.iter_mut().for_each(Interval::reset);
        }
        if !output.is_empty() {
            self.shared.conversation.lock().note_write(self.broken.is_none(), &self.shared.handle);
            self.shared.answered.notify_waiters();
        }
        output.clear();
    }
}
