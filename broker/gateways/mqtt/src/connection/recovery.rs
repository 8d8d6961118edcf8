//! Reads again the messages that an earlier connection left unacknowledged.

use std::time::Duration;

use tidings_core::{Closed, Event, Events, Session};
use tidings_wire::{Code, End, Notice, Refusal, Selection, Start};
use tokio::time::timeout;

use crate::codec::Fault;
use crate::session::{Conversation, Recovered, Sought};

/// Messages up to this far apart are read in one replay.
const NEAR: u64 = 1024;

/// How long a replay may be silent.
const PATIENCE: Duration = Duration::from_secs(10);

/// The session must have no subscription yet, since all its events are taken here.
pub(super) async fn recover(
    sought: &[Sought],
    conversation: &mut Conversation<'_>,
    session: &mut Session,
    events: &mut Events,
) -> Result<(), Fault> {
    for run in sought.chunk_by(is_near) {
        let (key, mut found) = (conversation.subscriptions.new_key(), run.iter().map(|_| None).collect::<Vec<_>>());
        let outcome = replay(run, key, &mut found, session, events).await;
        session.unsubscribe(key).await;
        match outcome.map_err(Fault::from) {
            Err(fault) if fault.is_passing() => return Err(fault),
            // What is gone, or no longer granted, is told as lost.
            _ => run.iter().zip(found).for_each(|(sought, found)| conversation.recover(sought, found)),
        }
    }
    Ok(())
}

fn is_near(earlier: &Sought, later: &Sought) -> bool {
    earlier.log == later.log && later.position.checked_sub(earlier.position).is_some_and(|step| step <= NEAR)
}

async fn replay(
    run: &[Sought],
    key: u64,
    found: &mut [Option<Recovered>],
    session: &mut Session,
    events: &mut Events,
) -> Result<(), Refusal> {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
    let selection = Selection::new(format!("{}/**", first.topic)).starting(Start::Position(first.position));
    session.subscribe(key, selection.ending(End::Position(last.position)), None).await?;
    let unavailable = || Refusal::new(Code::Unavailable, "the session's unacknowledged messages cannot be read now");
    loop {
        match timeout(PATIENCE, events.next()).await.map_err(|_| unavailable())?.map_err(|Closed(_)| unavailable())? {
            Event::Delivery(delivery) if delivery.log() == first.log => {
                for message in delivery.iter().filter(|message| message.key == key) {
                    let start = run.partition_point(|sought| sought.position < message.position);
                    for at in (start..run.len()).take_while(|&at| run[at].position == message.position) {
                        found[at] = Some(Recovered { record: message.bytes.to_vec(), author: events.author() });
                    }
                }
            }
            Event::Notice(of, Notice::Ended) if of == key => return Ok(()),
            Event::Notice(of, Notice::Refused(refusal)) if of == key => return Err(refusal),
            _ => {}
        }
    }
}
