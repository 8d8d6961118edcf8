//! Copies a topic's messages to its archive, as the one consumer of a durable. Publishers never wait for it, and the
//! durable keeps what the database has yet to take.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::{Acknowledgement, Grasp, Notice, Verdict};

use super::{Archive, Stored};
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
pub(crate) async fn feed(topic: Arc<Topic>, archive: Arc<dyn Archive>, session: Session, mut events: Events) {
    let mut grasp = Grasp::default();
    while let Ok(first) = events.next().await {
        let (mut messages, mut positions, mut credit) = (Vec::new(), Vec::<std::ops::Range<u64>>::new(), 0);
        for event in std::iter::once(first).chain(std::iter::from_fn(|| events.try_next())) {
            match event {
                Event::Delivery(delivery) => {
                    for message in delivery.iter() {
                        let (position, record) = (message.position, delivery.records.slice_ref(message.bytes));
                        credit += Bytes::len(&record) as u32;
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
        if !messages.is_empty() && !write(&topic, &archive, &messages).await {
            return;
        }
        session.handle().acknowledge(&Acknowledgement { key: KEY, grasp, verdict: Verdict::Done, positions });
        session.grant(KEY, credit);
    }
}

/// Tries until it succeeds, or the topic no longer has this archive.
async fn write(topic: &Topic, archive: &Arc<dyn Archive>, messages: &[Stored]) -> bool {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let failure = archive.write(messages.to_vec()).await.err().map(|refusal| refusal.message);
        if topic.is_stopped() || topic.rules().archive.is_none_or(|current| !Arc::ptr_eq(&current, archive)) {
            return false;
        }
        let earlier = std::mem::replace(&mut *topic.archive_error.lock(), failure.clone());
        match (&failure, earlier) {
            (None, None) => return true,
            (None, Some(_)) => {
                tracing::info!(topic = ?topic.name, "the archive is being written again");
                return true;
            }
            (Some(cause), None) => {
                tracing::warn!(topic = ?topic.name, ?cause, "the archive cannot be written; trying on")
            }
            (Some(_), Some(_)) => {}
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
