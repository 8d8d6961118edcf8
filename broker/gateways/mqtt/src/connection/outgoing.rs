//! Writes to a client as much in one write as is waiting, each time after the note that it rests on.

use std::io;

use tidings_core::{Closed, Event, Events};
use tidings_gateway::{WRITE_BYTES, Writer};
use tokio::io::AsyncWrite;

use super::Shared;
use crate::codec::{Fault, Reason};
use crate::session::{Scratch, Urgency};

pub(super) struct Outgoing<'c, 'b, W> {
    events: Events,
    writer: Writer<W>,
    shared: &'c Shared<'b>,
    /// The bytes that the core was last told wait in the conversation.
    held: usize,
}

impl<'c, 'b, W: AsyncWrite + Unpin> Outgoing<'c, 'b, W> {
    pub(super) fn new(events: Events, sink: W, shared: &'c Shared<'b>) -> Self {
        Self { events, writer: Writer::new(sink, None), shared, held: 0 }
    }

    pub(super) async fn run(&mut self) -> io::Result<()> {
        // CONNACK waits already.
        self.shared.news.notify_one();
        loop {
            let woken_by = tokio::select! {
                biased;
                event = self.events.next() => Some(event),
                () = self.shared.news.notified() => None,
            };
            match woken_by.transpose() {
                Ok(event) => Box::pin(self.write_burst(event)).await,
                Err(closed) => return Box::pin(self.finish(closed)).await,
            }
        }
    }

    /// Writes all that can be sent without a wait for the core or the client.
    async fn write_burst(&mut self, mut first: Option<Event>) {
        let (mut output, mut scratch) = (Vec::new(), Scratch::default());
        loop {
            self.encode(first.take(), &mut scratch, &mut output);
            self.shared.report();
            let is_cut_short = output.len() >= WRITE_BYTES;
            if !output.is_empty() {
                self.write(&mut output).await;
            }
            if !is_cut_short {
                break;
            }
        }
        self.save(Urgency::Soon).await;
        self.shared.conversation.lock().rest();
    }

    fn encode(&mut self, mut next: Option<Event>, scratch: &mut Scratch, output: &mut Vec<u8>) {
        let mut conversation = self.shared.conversation.lock();
        loop {
            if let Some(event) = next {
                let author = matches!(event, Event::Delivery(_)).then(|| self.events.author()).flatten();
                conversation.take(event, author);
            }
            conversation.put_due(scratch, output);
            // Before the next is taken, which makes room at the core.
            if self.held != conversation.held_size() {
                self.held = conversation.held_size();
                self.shared.handle.holding(self.held);
            }
            next = if output.len() < WRITE_BYTES { self.events.try_next() } else { None };
            if next.is_none() {
                return conversation.pass_verdicts(&self.shared.handle);
            }
        }
    }

    async fn write(&mut self, output: &mut Vec<u8>) {
        if !self.save(Urgency::BeforeWriting).await {
            return output.clear();
        }
        self.shared.conversation.lock().note_handover(&self.shared.handle);
        if !self.writer.write(output).await {
            self.shared.conversation.lock().stop_sending();
        }
        self.shared.report();
    }

    /// Says whether the note is as it should be. If not, the connection ends.
    async fn save(&mut self, urgency: Urgency) -> bool {
        let Some(keeper) = &self.shared.keeper else { return true };
        let Err(refusal) = Box::pin(keeper.save(&self.shared.conversation, urgency)).await else { return true };
        self.shared.conversation.lock().end(Some(self.explain(refusal.into())));
        self.shared.report();
        false
    }

    async fn finish(&mut self, Closed(reason): Closed) -> io::Result<()> {
        self.shared.conversation.lock().end(reason.map(|refusal| self.explain(refusal.into())));
        self.write_burst(None).await;
        let mut output = Vec::new();
        self.shared.conversation.lock().put_last_words(&mut output);
        self.writer.write(&mut output).await;
        self.writer.outcome()
    }

    fn explain(&self, fault: Fault) -> Fault {
        let is_stopping = fault.is_passing() && self.shared.stopping.is_cancelled();
        if is_stopping { Fault { reason: Reason::SHUTTING_DOWN, ..fault } } else { fault }
    }
}
