//! Writes a session's events to its client, as many in one write as are waiting.

use std::io;
use std::time::Duration;

use tidings_core::{Closed, Delivered, Delivery, Event, Events, Unwritten};
use tidings_transport::FrameSink;
use tidings_transport::stream::ticks;
use tidings_wire::Timestamp;
use tidings_wire::admin::Answer;
use tidings_wire::frame::{FrameBuffer, whole_frames};
use tidings_wire::packet::DeliveryHead;

/// How much is encoded before it is written: enough to spread a system call thin, little enough to stay in cache.
const WRITE_BYTES: usize = 192 << 10;

/// Anything longer than this is written in pieces, between which urgent deliveries get through.
const LONGEST_WRITE: usize = WRITE_BYTES + (64 << 10);
const PIECE_BYTES: usize = 64 << 10;

struct Writer<'a> {
    sink: &'a mut (dyn FrameSink + 'static),
    events: Events,
    output: FrameBuffer,
    unwritten: Unwritten,
}

pub(super) async fn write(sink: &mut (dyn FrameSink + 'static), events: Events, heartbeat: Duration) -> io::Result<()> {
    let mut writer = Writer { sink, events, output: FrameBuffer::default(), unwritten: Unwritten::default() };
    // Twice an interval, so that a beat is early rather than late.
    let (mut clock, mut has_written) = (ticks(heartbeat / 2), false);
    loop {
        let mut next = tokio::select! {
            biased;
            event = writer.events.next() => match event {
                Ok(event) => Some(event),
                Err(Closed(reason)) => {
                    reason.iter().for_each(|reason| writer.output.close_with(reason));
                    return writer.sink.send(&writer.output.take()).await;
                }
            },
            _ = clock.tick() => {
                if std::mem::take(&mut has_written) {
                    continue;
                }
                writer.output.heartbeat();
                None
            }
        };
        has_written = next.is_some();
        while let Some(event) = next {
            writer.unwritten.note(&event);
            if let Event::Delivery(delivery) = &event {
                writer.output.reserve(delivery.bytes().min(WRITE_BYTES));
                for message in delivery.iter() {
                    deliver(delivery, message, &mut writer.output);
                    if writer.output.len() >= WRITE_BYTES {
                        writer.flush().await?;
                    }
                }
            } else {
                encode(event, &mut writer.output);
            }
            next = if writer.output.len() < WRITE_BYTES { writer.events.try_next() } else { None };
        }
        writer.flush().await?;
        writer.unwritten = Unwritten::default();
    }
}

impl Writer<'_> {
    async fn flush(&mut self) -> io::Result<()> {
        let frames = self.output.take();
        if frames.len() < WRITE_BYTES {
            self.sink.send(&frames).await
        } else {
            Box::pin(self.write_yielding(&frames)).await
        }
    }

    async fn write_yielding(&mut self, mut frames: &[u8]) -> io::Result<()> {
        let most = if frames.len() > LONGEST_WRITE { PIECE_BYTES } else { LONGEST_WRITE };
        while !frames.is_empty() {
            let piece;
            (piece, frames) = frames.split_at(whole_frames(frames, most));
            self.sink.send(piece).await?;
            // One at a time, so that urgent messages cannot starve the rest.
            if let Some(delivery) = self.events.overtaking(&self.unwritten) {
                let mut urgent = FrameBuffer::urgent();
                for message in delivery.iter() {
                    deliver(&delivery, message, &mut urgent);
                    if urgent.len() >= WRITE_BYTES {
                        self.sink.send(&urgent.take()).await?;
                    }
                }
                self.sink.send(&urgent.take()).await?;
            }
        }
        Ok(())
    }
}

#[inline]
fn deliver(delivery: &Delivery, message: Delivered<'_>, output: &mut FrameBuffer) {
    let head = DeliveryHead {
        key: message.key,
        log: delivery.log(),
        stored_time: delivery.stored_time(),
        through: message.position,
    };
    output.deliver(&head, delivery.notes(), message.bytes);
}

fn encode(event: Event, output: &mut FrameBuffer) {
    match event {
        Event::Stored(receipt) => output.receipt(&receipt),
        Event::Rejected(rejection) => output.rejection(&rejection),
        Event::Progress { key, log, through } => {
            output.progress(&DeliveryHead { key, log, stored_time: Timestamp::default(), through });
        }
        Event::Notice(key, notice) => output.notice(key, &notice),
        Event::Synced(number, outcome) => output.answer(number, &outcome.map(|()| Answer::Done)),
        Event::Reply(frames) => output.extend(&frames),
        Event::Delivery(_) => {}
    }
}
