//! Publishes and acknowledgements that take effect together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidings_services::compression::Format;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, Input, Refusal, Verdict};

use crate::connection::{Connection, other_data};
use crate::message::Claim;
use crate::publication::QUICK_TO_DEFLATE;
use crate::publishing::Report;
use crate::{Client, Error, Message, Publication};

/// How often a transaction is queued anew because later ones have overtaken it.
const MOST_OVERTAKINGS: usize = 8;

/// Publishes and acknowledgements that take effect together or not at all. Made by [`Client::transaction`].
#[must_use = "it does nothing until `commit` is called"]
pub struct Transaction {
    client: Client,
    parts: tidings_wire::Transaction,
    /// One for each message. Compressing waits for the commit, which can do it on another thread.
    formats: Vec<Option<Format>>,
    /// One for each input.
    claims: Vec<Arc<Claim>>,
}

impl Client {
    /// Begins a transaction. Nothing is sent until it is committed, so dropping it is enough to abort it.
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), parts: Default::default(), formats: Vec::new(), claims: Vec::new() }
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
        let (mut draft, limits) = (
            publication.draft_by(&self.client.shared().clock),
            self.client.shared().connection.lock().publisher.limits().clone(),
        );
        let length = self.parts.encoded_length() + draft.check(&limits)?;
        if length > limits.message_size {
            let (what, limit) = (format!("a transaction of {length} bytes"), show_size(limits.message_size as u64));
            return Err(Refusal::limit(what, limit, "limits.message_size").into());
        }
        let (producer, last_sequence) = &self.client.0.transacted;
        (draft.producer, draft.sequence) = (*producer, last_sequence.fetch_add(1, Relaxed) + 1);
        self.parts.publish(&draft);
        self.formats.push(self.client.format_for(&publication));
        Ok(())
    }

    /// Carries it out, once, however often the link breaks. It does not pass through an outbox.
    ///
    /// After a refusal nothing was published, and the consumed messages still await a verdict.
    /// [`Code::Conflict`](crate::Code::Conflict) says that one of them was dealt with otherwise, or that its durable
    /// was moved.
    pub async fn commit(self) -> Result<(), Error> {
        let body = self.encode().await?;
        let mut draft = Draft::new(tidings_wire::Transaction::PATH, &body);
        draft.time = self.client.now();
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

    async fn encode(&self) -> Result<Vec<u8>, Error> {
        if self.formats.iter().all(Option::is_none) {
            return Ok(self.parts.encode());
        } else if self.parts.encoded_length() <= QUICK_TO_DEFLATE {
            return Ok(compressed(&self.parts, &self.formats));
        }
        let (parts, formats) = (self.parts.clone(), self.formats.clone());
        tokio::task::spawn_blocking(move || compressed(&parts, &formats)).await.map_err(|_| Error::stopped())
    }
}

fn compressed(parts: &tidings_wire::Transaction, formats: &[Option<Format>]) -> Vec<u8> {
    let mut smaller = tidings_wire::Transaction::default();
    parts.inputs().iter().for_each(|&input| smaller.consume(input));
    for (record, format) in parts.records().zip(formats) {
        let deflated = format.and_then(|format| format.deflate(record.body()));
        let mut draft = record.to_draft();
        draft.body = deflated.as_deref().unwrap_or(draft.body);
        smaller.publish(&draft);
    }
    smaller.encode()
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (consumed, published) = (self.claims.len(), self.parts.records().count());
        f.debug_struct("Transaction").field("consumed", &consumed).field("published", &published).finish()
    }
}
