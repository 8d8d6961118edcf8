//! Copies a topic's messages to its archive, as the one consumer of a durable. Publishers never wait for it, and the
//! durable keeps what the database has yet to take.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tidings_wire::{Acknowledgement, Grasp, Notice, Verdict};

use super::{Archive, Archiving, Stored};
use crate::durable::Durable;
use crate::topic::Topic;
use crate::{Event, Events, Session};

/// The key of its one subscription.
pub(crate) const KEY: u64 = 1;
/// The most bytes and messages in one write.
pub(crate) const CREDIT: u32 = 4 << 20;
pub(crate) const IN_FLIGHT: u32 = 8192;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(crate) fn durable_name(topic: &str) -> String {
    format!("$archive/{topic}")
}

/// Runs until its subscription ends.
pub(crate) async fn feed(
    topic: Arc<Topic>,
    archive: Arc<dyn Archive>,
    durable: Arc<Durable>,
    session: Session,
    mut events: Events,
) {
    if refill_if_replaced(&topic, &archive, &durable).await.is_none() {
        return;
    }
    let mut grasp = Grasp::default();
    while let Ok(first) = events.next().await {
        let (mut messages, mut positions, mut credit) = (Vec::new(), Vec::<Range<u64>>::new(), 0);
        for event in std::iter::once(first).chain(std::iter::from_fn(|| events.try_next())) {
            match event {
                Event::Delivery(delivery) => {
                    for message in delivery.iter() {
                        let (position, record) = (message.position, delivery.records.slice_ref(message.bytes));
                        credit += record.len() as u32;
                        messages.push(Stored { position, stored_time: delivery.stored_time, record });
                        match positions.last_mut() {
                            Some(last) if last.end == position => last.end += 1,
                            _ => positions.push(position..position + 1),
                        }
                    }
                }
                Event::Notice(_, Notice::Attached(attached)) => grasp = attached,
                Event::Notice(_, Notice::Gap { gap, .. }) => {
                    tracing::error!(topic = ?topic.name, %gap, "the archive lacks messages");
                    positions.push(gap.to..gap.to + 1);
                    credit += Notice::CREDIT;
                }
                Event::Notice(_, Notice::Refused(_) | Notice::Deleted { .. }) => return,
                _ => {}
            }
        }
        if !messages.is_empty() && insist(&topic, &archive, || archive.write(messages.clone())).await.is_none() {
            return;
        }
        session.handle().acknowledge(&Acknowledgement { key: KEY, grasp, verdict: Verdict::Done, positions });
        session.grant(KEY, credit);
    }
}

/// A database that lacks the last message written to it is not the one that was fed, or is an older copy of it.
async fn refill_if_replaced(topic: &Arc<Topic>, archive: &Arc<dyn Archive>, durable: &Durable) -> Option<()> {
    let floor = topic.desk.tally(topic, durable.id())?.floor;
    let first_fed = durable.definition.starts.get(&topic.log.topic).map_or(1, |&start| start);
    if floor > first_fed && insist(topic, archive, || archive.read(floor - 1..floor, 1)).await?.is_empty() {
        let from = topic.extent().first_position.min(floor);
        let outcome = "what the log still has is written again, and anything earlier may be missing from replays";
        tracing::warn!(topic = ?topic.name, from, "the archive lacks messages that were written to it; {outcome}");
        topic.desk.seek(topic, durable.id(), from, floor);
    }
    Some(())
}

/// Tries until it succeeds, or the topic no longer has this archive.
async fn insist<'a, T>(topic: &Topic, archive: &Arc<dyn Archive>, call: impl Fn() -> Archiving<'a, T>) -> Option<T> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let outcome = call().await;
        if topic.is_stopped() || topic.rules().archive.is_none_or(|current| !Arc::ptr_eq(&current, archive)) {
            return None;
        }
        let failure = outcome.as_ref().err().map(|refusal| refusal.message.clone());
        let was_failing = std::mem::replace(&mut *topic.archive_error.lock(), failure).is_some();
        match outcome {
            Ok(value) => {
                if was_failing {
                    tracing::info!(topic = ?topic.name, "the archive is being written again");
                }
                return Some(value);
            }
            Err(_) if was_failing => {}
            Err(refusal) => {
                tracing::warn!(topic = ?topic.name, cause = ?refusal.message, "the archive cannot be written; trying on")
            }
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
