//! Writes a session's events to its client, as many in one write as are waiting.

use std::future::{pending, poll_fn};
use std::io;
use std::task::{Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::{Closed, Delivered, Delivery, Event, Events, Unwritten};
use tidings_transport::FrameSink;
use tidings_transport::stream::ticks;
use tidings_wire::Timestamp;
use tidings_wire::admin::Answer;
use tidings_wire::frame::{FrameBuffer, whole_frames};
use tidings_wire::packet::DeliveryHead;
use tokio::time::sleep_until;

use super::lead::Lead;
use super::lossy::Lossy;

/// How much is encoded before it is written: enough to spread a system call thin, little enough to stay in cache.
const WRITE_BYTES: usize = 192 << 10;

/// Anything longer than this is written in pieces, between which urgent deliveries get through.
const LONGEST_WRITE: usize = WRITE_BYTES + (64 << 10);
const PIECE_BYTES: usize = 64 << 10;
/// The events that may come between two pieces on a link with a stream for each channel.
const MOST_BETWEEN: usize = 16;

struct Writer<'a> {
    sink: &'a mut (dyn FrameSink + 'static),
    events: Events,
    output: FrameBuffer,
    unwritten: Unwritten,
    /// If the link lets urgent frames overtake.
    lead: Option<Box<Lead>>,
    /// If it has datagrams.
    lossy: Option<&'a Mutex<Lossy>>,
}

pub(super) async fn write(
    sink: &mut (dyn FrameSink + 'static),
    events: Events,
    lossy: Option<&Mutex<Lossy>>,
    heartbeat: Duration,
) -> io::Result<()> {
    let lead = sink.can_overtake().then(Box::default);
    let mut writer =
        Writer { sink, events, output: FrameBuffer::default(), unwritten: Unwritten::default(), lead, lossy };
    // Twice an interval, so that a beat is early rather than late.
    let (mut clock, mut has_written) = (ticks(heartbeat / 2), false);
    loop {
        let mut next = tokio::select! {
            biased;
            // First, so that a steady stream of events cannot keep it from its turn.
            outcome = send_datagrams(lossy) => {
                outcome?;
                lossy.into_iter().for_each(|lossy| lossy.lock().write_notices(&mut writer.output));
                None
            }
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
                writer.lead.iter().for_each(|lead| writer.sink.allow_overtaking(lead.most()));
                writer.sink.send(&writer.output.take()).await?;
                continue;
            }
        };
        let mut is_lossy = false;
        while let Some(event) = next {
            let lossy = lossy.filter(|lossy| lossy.lock().is_used());
            is_lossy |= lossy.is_some();
            if writer.lead.as_ref().is_some_and(|lead| lead.favours(&event)) {
                has_written = true;
                Box::pin(writer.overtake(event)).await?;
            } else if let Event::Delivery(delivery) = &event {
                writer.note(&event);
                writer.output.reserve(delivery.bytes().min(WRITE_BYTES));
                for message in delivery.iter() {
                    let head = head_of(delivery, message);
                    if lossy.is_some_and(|lossy| lossy.lock().take(delivery, message, head)) {
                        continue;
                    }
                    writer.output.deliver(&head, delivery.notes(), message.bytes);
                    if writer.output.len() >= WRITE_BYTES {
                        has_written = true;
                        writer.flush().await?;
                    }
                }
            } else if lossy.is_none_or(|lossy| lossy.lock().passes(&event, &mut writer.output)) {
                writer.note(&event);
                encode(event, &mut writer.output);
            }
            let has_room = writer.output.len() < WRITE_BYTES && !is_lossy;
            next = if has_room { writer.events.try_next() } else { None };
        }
        has_written |= !writer.output.is_empty();
        writer.flush().await?;
        writer.unwritten = Unwritten::default();
        writer.lead.iter_mut().for_each(|lead| lead.settle());
        if is_lossy {
            // Nothing above need have waited, and the link's own task has to run.
            tokio::task::consume_budget().await;
        }
    }
}

/// Ends when notices are due.
async fn send_datagrams(lossy: Option<&Mutex<Lossy>>) -> io::Result<()> {
    let Some(lossy) = lossy else { return pending().await };
    // Boxed, so that other connections do not carry room for it.
    let mut timer = None;
    poll_fn(|cx| {
        let mut lossy = lossy.lock();
        let _ = lossy.poll_send(cx)?;
        let Some(due) = lossy.due() else { return Poll::Pending };
        ready!(timer.get_or_insert_with(|| Box::pin(sleep_until(due))).as_mut().poll(cx));
        Poll::Ready(Ok(()))
    })
    .await
}

impl Writer<'_> {
    #[inline]
    fn note(&mut self, event: &Event) {
        self.unwritten.note(event);
        self.lead.iter_mut().for_each(|lead| lead.note(event));
    }

    async fn flush(&mut self) -> io::Result<()> {
        let frames = self.output.take();
        if frames.len() < if self.lead.is_some() { PIECE_BYTES } else { WRITE_BYTES } {
            self.lead.iter_mut().for_each(|lead| lead.count(frames.len()));
            self.sink.send(&frames).await
        } else {
            Box::pin(self.write_yielding(&frames)).await
        }
    }

    async fn write_yielding(&mut self, mut frames: &[u8]) -> io::Result<()> {
        let has_streams = self.lead.is_some();
        let most = if has_streams || frames.len() > LONGEST_WRITE { PIECE_BYTES } else { LONGEST_WRITE };
        while !frames.is_empty() {
            let piece;
            (piece, frames) = frames.split_at(whole_frames(frames, most));
            self.lead.iter_mut().for_each(|lead| lead.count(piece.len()));
            self.sink.send(piece).await?;
            // Only a few, so that they cannot starve the rest.
            for _ in 0..if has_streams { MOST_BETWEEN } else { 1 } {
                let Some(event) = self.events.overtaking(&self.unwritten, has_streams) else { break };
                self.overtake(event).await?;
            }
        }
        Ok(())
    }

    /// Writes an event on the urgent channel.
    async fn overtake(&mut self, event: Event) -> io::Result<()> {
        let mut urgent = FrameBuffer::urgent();
        self.lead.iter().for_each(|lead| self.sink.allow_overtaking(lead.of(&event)));
        if let Event::Delivery(delivery) = &event {
            for message in delivery.iter() {
                let head = head_of(delivery, message);
                if !self.lossy.is_some_and(|lossy| lossy.lock().take(delivery, message, head)) {
                    urgent.deliver(&head, delivery.notes(), message.bytes);
                }
                if urgent.len() >= WRITE_BYTES {
                    self.sink.send(&urgent.take()).await?;
                }
            }
        } else if self.lossy.is_none_or(|lossy| lossy.lock().passes(&event, &mut urgent)) {
            encode(event, &mut urgent);
        }
        self.sink.send(&urgent.take()).await
    }
}

#[inline]
fn head_of(delivery: &Delivery, message: Delivered<'_>) -> DeliveryHead {
    DeliveryHead {
        key: message.key,
        log: delivery.log(),
        stored_time: delivery.stored_time(),
        through: message.position,
    }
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
        Event::Delivery(_) | Event::Shaped(_) => {}
    }
}
