//! Writes a session's events to its client, as many in one write as are waiting.

use std::io;

use tidings_core::{Closed, Delivery, Event, Events};
use tidings_gateway::{WRITE_BYTES, Writer, make_room};
use tidings_wire::Refusal;
use tokio::io::AsyncWrite;

use super::Shared;
use crate::session::{Stamp, Terms};

pub(super) struct Outgoing<'c, 'o, W> {
    events: Events,
    writer: Writer<&'c mut W>,
    shared: &'c Shared<'o>,
}

impl<'c, 'o, W: AsyncWrite + Unpin> Outgoing<'c, 'o, W> {
    pub(super) fn new(events: Events, sink: &'c mut W, terms: Terms, shared: &'c Shared<'o>) -> Self {
        Self { events, writer: Writer::new(sink, terms.send_interval()), shared }
    }

    pub(super) async fn run(&mut self) -> io::Result<()> {
        loop {
            let woken_by = tokio::select! {
                biased;
                () = self.writer.beat_due() => None,
                event = self.events.next() => Some(event),
            };
            if !Box::pin(self.write_burst(woken_by)).await {
                return self.writer.outcome();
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
        make_room(output, delivery);
        let mut messages = delivery.iter();
        while !self.writer.is_broken() {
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
        if !output.is_empty() {
            let has_succeeded = self.writer.write(output).await;
            self.shared.conversation.lock().note_write(has_succeeded, &self.shared.handle);
            self.shared.answered.notify_waiters();
        }
    }
}
