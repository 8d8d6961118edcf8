//! Waits for the messages of one pull.

use std::time::Duration;

use tidings_wire::json::Absence;
use tidings_wire::{Input, Notice, Refusal, Verdict};
use tokio::time::{Instant, sleep, timeout_at};

use super::attachment::{Attachment, PAUSE};
use crate::read::{Feed, Item, Loss, Message};

/// A batch is full with this many bytes, or this many notices.
const BATCH_BYTES: usize = 4 << 20;
const MOST_NOTICES: usize = 1000;

/// The core does not say when a backlog is exhausted. So a batch that is not full goes once nothing more has come for
/// `LULL`, or `LONGEST_GATHERING` after its first message; and even a pull that will not wait gives that one `LEAST_WAIT`.
const LULL: Duration = Duration::from_millis(25);
const LONGEST_GATHERING: Duration = Duration::from_millis(250);
const LEAST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<Message>,
    pub(super) losses: Vec<Loss>,
    bytes: usize,
}

impl Batch {
    /// A change of leader only delays it.
    pub(super) async fn gather(attachment: &mut Attachment, count: usize, wait: Duration) -> Result<Self, Refusal> {
        let end = Instant::now() + wait;
        loop {
            match Self::gather_once(attachment, count, end).await {
                Err(refusal) if attachment.may_recover_from(&refusal) && Instant::now() < end => sleep(PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn gather_once(attachment: &mut Attachment, count: usize, end: Instant) -> Result<Self, Refusal> {
        attachment.attach().await?;
        let (mut batch, mut began, mut is_served) = (Self::default(), None, false);
        let mut until = end.max(Instant::now() + Feed::PATIENCE);
        while batch.messages.len() < count && batch.bytes < BATCH_BYTES && batch.losses.len() < MOST_NOTICES {
            let Ok(item) = timeout_at(until, attachment.next()).await else {
                return if is_served || began.is_some() { Ok(batch) } else { Err(Feed::unconfirmed()) };
            };
            match item? {
                Item::Message(message) => {
                    batch.bytes += message.size();
                    batch.messages.push(message);
                }
                Item::Loss(loss) => batch.losses.push(loss),
                // A durable serves once its log knows that it has a consumer, which is when a sync is answered.
                Item::Notice(Notice::Subscribed { .. }) if began.is_none() => _ = attachment.begin_sync().await,
                Item::Synced(_, outcome) if began.is_none() => {
                    outcome?;
                    (is_served, until) = (true, end.max(Instant::now() + LEAST_WAIT));
                }
                // A seek has voided what came before.
                Item::Notice(Notice::Attached(grasp)) => {
                    batch.messages.retain(|message| message.places.iter().all(|(log, _)| *log != grasp.log));
                    batch.losses.retain(|loss| loss.log != grasp.log || loss.through.is_none());
                }
                _ => {}
            }
            if !(batch.messages.is_empty() && batch.losses.is_empty()) {
                let now = Instant::now();
                until = (now + LULL).min(*began.get_or_insert(now) + LONGEST_GATHERING);
            }
        }
        Ok(batch)
    }

    /// Deals with the losses, lets the consumer leave, and returns what a verdict on each message is to cover.
    pub(super) fn settle(&self, attachment: &mut Attachment) -> Vec<Vec<Input>> {
        for loss in &self.losses {
            let verdict = match &loss.absence {
                // As a dead letter it holds up no other.
                Absence::Withheld { reason, .. } => Verdict::Reject(reason),
                _ => Verdict::Done,
            };
            attachment.judge(verdict, loss.through.and_then(|last| attachment.input_at((loss.log, last))).as_slice());
        }
        let inputs_of = |message: &Message| message.places.iter().filter_map(|&it| attachment.input_at(it)).collect();
        let inputs: Vec<Vec<_>> = self.messages.iter().map(inputs_of).collect();
        attachment.leave(&inputs.concat());
        inputs
    }
}
