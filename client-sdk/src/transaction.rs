//! Publishes and acknowledgements that take effect together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, Input, Refusal, Timestamp, Verdict};

use crate::connection::{Connection, other_data};
use crate::message::Claim;
use crate::publishing::Report;
use crate::{Client, Error, Message, Publication};

/// How often a transaction is queued anew because later ones have overtaken it.
const MOST_OVERTAKINGS: usize = 8;

/// Publishes and acknowledgements that take effect together or not at all. Made by [`Client::transaction`].
#[must_use = "it does nothing until `commit` is called"]
pub struct Transaction {
    client: Client,
    parts: tidings_wire::Transaction,
    /// One for each input.
    claims: Vec<Arc<Claim>>,
}

impl Client {
    /// Begins a transaction. Nothing is sent until it is committed, so dropping it is enough to abort it.
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), parts: Default::default(), claims: Vec::new() }
    }
}

impl Transaction {
    /// Acknowledges a message as part of the transaction. It does nothing to one that is not from a durable.
    pub fn consume(&mut self, message: &Message) {
        for (claim, position) in message.claims() {
            self.parts.consume(Input { grasp: claim.grasp, position });
            self.claims.push(claim.clone());
        }
    }

    /// Publishes a message as part of the transaction, which as a whole may be as large as one message. An error
    /// leaves the transaction as it was.
    pub fn publish(&mut self, publication: Publication<'_>) -> Result<(), Error> {
        let (mut draft, limits) =
            (publication.draft(), self.client.shared().connection.lock().publisher.limits().clone());
        let length = self.parts.encoded_length() + draft.check(&limits)?;
        if length > limits.message_size {
            let (what, limit) = (format!("a transaction of {length} bytes"), show_size(limits.message_size as u64));
            return Err(Refusal::limit(what, limit, "limits.message_size").into());
        }
        let (producer, last_sequence) = &self.client.0.transacted;
        (draft.producer, draft.sequence) = (*producer, last_sequence.fetch_add(1, Relaxed) + 1);
        self.parts.publish(&draft);
        Ok(())
    }

    /// Carries it out, once, however often the link breaks. It does not pass through an outbox.
    ///
    /// After a refusal nothing was published, and the consumed messages still await a verdict.
    /// [`Code::Conflict`](crate::Code::Conflict) says that one of them was dealt with otherwise, or that its durable
    /// was moved.
    pub async fn commit(self) -> Result<(), Error> {
        let body = self.parts.encode();
        let mut draft = Draft::new(tidings_wire::Transaction::PATH, &body);
        draft.time = Timestamp::now();
        let send = |connection: &mut Connection| {
            if self.claims.iter().any(|claim| claim.cloud != connection.welcome().cloud) {
                return Some(Err(other_data()));
            }
            connection.publish(draft, Report::Caller).transpose()
        };
        let mut attempts_left = if self.client.identity().is_some() { MOST_OVERTAKINGS } else { 0 };
        while let Err(error) = self.client.shared().wait_for(send).await?.await {
            match error {
                // It was refused for a stale key, and one to other topics was stored before it came again.
                Error::Refused(Refusal { code: Code::Sequence, .. }) if attempts_left > 0 => attempts_left -= 1,
                error => return Err(error),
            }
        }
        // The broker needs no telling, but the consumers do, to let go of them.
        for (claim, input) in self.claims.iter().zip(self.parts.inputs()) {
            claim.judge(input.position, Verdict::Done);
        }
        Ok(())
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (consumed, published) = (self.claims.len(), self.parts.records().count());
        f.debug_struct("Transaction").field("consumed", &consumed).field("published", &published).finish()
    }
}
