//! Publishes and acknowledgements that take effect together.

use tidings_wire::{Draft, Input, Limits};

use crate::{Client, Error, Message, Publication};

/// Publishes and acknowledgements that take effect together or not at all. Made by [`Client::transaction`].
#[derive(Debug)]
#[must_use = "it does nothing until `commit` is called"]
pub struct Transaction {
    client: Client,
    parts: tidings_wire::Transaction,
}

impl Client {
    /// Begins a transaction. Nothing is sent until it is committed.
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), parts: Default::default() }
    }
}

impl Transaction {
    /// Acknowledges a message as part of the transaction.
    pub fn consume(&mut self, message: &Message) {
        if let Some(claim) = &message.claim {
            self.parts.consume(Input { grasp: claim.grasp, position: message.position() });
        }
    }

    /// Publishes a message as part of the transaction.
    pub fn publish(&mut self, publication: Publication<'_>) -> Result<(), Error> {
        let draft = publication.draft();
        draft.check(&Limits::highest())?;
        self.parts.publish(&draft);
        Ok(())
    }

    /// Carries it out.
    pub async fn commit(self) -> Result<(), Error> {
        self.client.send(Draft::new(tidings_wire::Transaction::PATH, &self.parts.encode())).await?.await.map(drop)
    }
}
