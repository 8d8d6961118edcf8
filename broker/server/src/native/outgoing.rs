//! Writes a session's events to its client, as many in one write as are waiting.

use std::io;
use std::time::Duration;

use tidings_core::{Closed, Event, Events};
use tidings_transport::FrameSink;
use tidings_transport::stream::ticks;
use tidings_wire::Timestamp;
use tidings_wire::admin::Answer;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::DeliveryHead;

/// How much is encoded before it is written: enough to spread a system call thin, little enough to stay in cache.
const WRITE_BYTES: usize = 192 << 10;

pub(super) async fn write(
    sink: &mut (dyn FrameSink + 'static),
    mut events: Events,
    heartbeat: Duration,
) -> io::Result<()> {
    let mut output = FrameBuffer::default();
    // Twice an interval, so that a beat is early rather than late.
    let (mut clock, mut has_written) = (ticks(heartbeat / 2), false);
    loop {
        let mut next = tokio::select! {
            biased;
            event = events.next() => match event {
                Ok(event) => Some(event),
                Err(Closed(reason)) => {
                    reason.iter().for_each(|reason| output.close_with(reason));
                    break;
                }
            },
            _ = clock.tick() => {
                if std::mem::take(&mut has_written) {
                    continue;
                }
                output.heartbeat();
                None
            }
        };
        has_written = next.is_some();
        while let Some(event) = next {
            if let Event::Delivery(delivery) = &event {
                output.reserve(delivery.bytes().min(WRITE_BYTES));
                let (log, stored_time) = (delivery.log(), delivery.stored_time());
                for message in delivery.iter() {
                    output.deliver(
                        &DeliveryHead { key: message.key, log, stored_time, through: message.position },
                        delivery.notes(),
                        message.bytes,
                    );
                    if output.len() >= WRITE_BYTES {
                        sink.send(&output.take()).await?;
                    }
                }
            } else {
                encode(event, &mut output);
            }
            next = if output.len() < WRITE_BYTES { events.try_next() } else { None };
        }
        sink.send(&output.take()).await?;
    }
    sink.send(&output.take()).await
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
