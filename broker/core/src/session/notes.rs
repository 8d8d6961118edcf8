//! A session's notes, and transactions that write them.

use tidings_wire::{Refusal, Transaction};

use super::Session;
use crate::{Note, Notebook};

impl Session {
    /// The notes of this session's protocol and identity.
    pub fn notebook(&self) -> Notebook {
        Notebook { directory: self.directory.clone(), client: self.client.clone() }
    }

    /// Flushes, and then commits a transaction together with some notes, or neither. Returns the notes' version.
    ///
    /// Its messages must have been [stamped](Session::stamp). No event answers it.
    pub async fn commit(&mut self, transaction: &Transaction, notes: &[Note<'_>]) -> Result<u64, Refusal> {
        self.flush().await;
        let sender = self.next_sender();
        let notes = self.notebook().encode(notes)?;
        Ok(Box::pin(self.commit_body(&transaction.encode(), &notes, sender)).await?.position)
    }
}
