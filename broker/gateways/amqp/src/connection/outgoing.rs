//! Takes a session's events and writes to its client, as much in one write as is waiting.

use std::io;

use tidings_core::{Closed, Event, Events};
use tidings_gateway::Writer;
use tokio::io::AsyncWrite;

use super::Shared;
use crate::codec::HEART_BEAT;

/// The most events between two writes.
const EVENTS_AT_ONCE: usize = 1024;

pub(super) struct Outgoing<'s, 'c, W> {
    events: Events,
    writer: Writer<W>,
    shared: &'s Shared<'c>,
}

impl<'s, 'c, W: AsyncWrite + Unpin> Outgoing<'s, 'c, W> {
    pub(super) fn new(events: Events, writer: Writer<W>, shared: &'s Shared<'c>) -> Self {
        Self { events, writer, shared }
    }

    pub(super) async fn run(&mut self) -> io::Result<()> {
        let mut woken_by = Ok(None);
        while let Ok(first) = woken_by {
            Box::pin(self.write_burst(first)).await;
            woken_by = tokio::select! {
                biased;
                event = self.events.next() => event.map(Some),
                () = self.shared.has_output.notified() => Ok(None),
                () = self.writer.beat_due() => {
                    self.shared.conversation.lock().out.extend_from_slice(&HEART_BEAT);
                    Ok(None)
                }
            };
        }
        let mut last_words = {
            let mut conversation = self.shared.conversation.lock();
            conversation.finish(woken_by.err().and_then(|Closed(reason)| reason));
            std::mem::take(&mut conversation.out)
        };
        Box::pin(self.writer.write(&mut last_words)).await;
        self.writer.outcome()
    }

    /// Goes on until there is nothing more to write without a wait.
    async fn write_burst(&mut self, mut first: Option<Event>) {
        let mut output = Vec::new();
        loop {
            self.encode(first.take(), &mut output);
            self.shared.has_progressed.notify_waiters();
            if output.is_empty() {
                // A connection at rest keeps nothing of its last burst.
                return self.shared.conversation.lock().out = Vec::new();
            }
            let has_succeeded = self.writer.write(&mut output).await;
            self.shared.conversation.lock().note_write(has_succeeded);
        }
    }

    /// Swaps `output`, which is empty, for what is to be written next.
    fn encode(&mut self, mut first: Option<Event>, output: &mut Vec<u8>) {
        let mut conversation = self.shared.conversation.lock();
        for _ in 0..EVENTS_AT_ONCE {
            let Some(event) = first.take().or_else(|| self.events.try_next()) else { break };
            conversation.announce(event, self.events.author().as_deref());
        }
        if !self.writer.is_broken() {
            conversation.pump();
        }
        conversation.tend();
        if conversation.has_chores() {
            self.shared.has_chores.notify_waiters();
        }
        std::mem::swap(&mut conversation.out, output);
    }
}
