//! Takes an envoy's errands, for as long as this broker leads without a break. A later one must never be stored ahead
//! of an earlier one that was turned away.

use std::sync::Arc;

use tidings_wire::{Code, Record};
use tokio::sync::{Semaphore, mpsc};

use crate::remote::envoy::Petition;
use crate::remote::letter::{Correspondence, Post};
use crate::resources::Tapes;
use crate::state::Provenance;
use crate::topic::{Proposal, Ticket, Topic};

/// Bytes of one envoy's errands that may await their outcome. They take no part of the broker's room, or two brokers
/// whose room is full of errands for each other would wait for ever.
const UNCOMMITTED_BYTES: usize = 16 << 20;
const LEAST_BYTES: usize = 1024;

pub(super) async fn serve(topic: Arc<Topic>, mut line: Correspondence) -> Option<()> {
    let tenure = topic.tenure_as_leader()?;
    let room = Arc::new(Semaphore::new(UNCOMMITTED_BYTES));
    // Bounded by the room, since nothing more is read while rulings wait.
    let (rulings, mut ruled) = mpsc::unbounded_channel::<crate::remote::Ruling>();
    loop {
        let (petition, records) = tokio::select! {
            biased;
            Some(first) = ruled.recv() => {
                for ruling in std::iter::once(first).chain(std::iter::from_fn(|| ruled.try_recv().ok())) {
                    if ruling.outcome.as_ref().is_err_and(|it| matches!(it.code, Code::NotLeader | Code::Unavailable)) {
                        return line.flush().await;
                    }
                    line.out.write(&ruling, &[]);
                }
                line.flush().await?;
                continue;
            }
            post = line.exchange() => match post {
                Post::Sent => continue,
                Post::Came(petition, records) => (petition, records),
                Post::Ended => return None,
            },
        };
        let bytes = records.len().clamp(LEAST_BYTES, UNCOMMITTED_BYTES) as u32;
        let room = room.clone().acquire_many_owned(bytes).await.ok();
        let ticket = |number| Ticket::for_envoy(topic.clone(), number, rulings.clone(), room);
        match petition {
            Petition::Mark { number } => topic.mark(ticket(number), tenure).await,
            Petition::Publish { number, provenance, unless_stored } => {
                let (count, mut owned) = (count(&records)?, Vec::with_capacity(records.len() + Provenance::LONGEST));
                owned.extend_from_slice(&records);
                let (ticket, tapes, tenure) = (ticket(number), Tapes::default(), Some(tenure));
                topic
                    .propose(Proposal { records: owned, count, provenance, tapes, ticket, unless_stored, tenure })
                    .await;
            }
        }
    }
}

/// `None` unless they are all readable.
fn count(mut records: &[u8]) -> Option<u32> {
    let mut count = 0;
    while !records.is_empty() {
        records = &records[Record::read(records).ok()?.as_bytes().len()..];
        count += 1;
    }
    Some(count)
}
