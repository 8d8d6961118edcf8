//! Writes the note of a session that is kept, one write at a time, for whichever half needs that.

use parking_lot::Mutex;
use tidings_core::Notebook;
use tidings_wire::Refusal;
use tokio_util::sync::CancellationToken;

use crate::notes::{of_absent_session, of_present_session, write_after_outage};
use crate::session::{Conversation, Urgency};

pub(super) struct Keeper {
    notebook: Notebook,
    key: String,
    turn: tokio::sync::Mutex<Written>,
}

struct Written {
    version: u64,
    /// The outcome of the last write of all, once that is made.
    last: Option<Result<(), Refusal>>,
}

impl Keeper {
    pub(super) fn new(notebook: Notebook, key: String, version: u64) -> Self {
        Self { notebook, key, turn: Written { version, last: None }.into() }
    }

    /// Returns once every change of that urgency is stored, also one that the other half has begun to write.
    pub(super) async fn save(&self, conversation: &Mutex<Conversation<'_>>, urgency: Urgency) -> Result<(), Refusal> {
        let mut written = self.turn.lock().await;
        if let Some(outcome) = &written.last {
            return outcome.clone();
        }
        let (value, expiry) = match &mut *conversation.lock() {
            conversation if conversation.urgency < urgency => return Ok(()),
            conversation => (conversation.save(), conversation.expiry),
        };
        let outcome = self.notebook.write(&[of_present_session(&self.key, &value, expiry)]).await;
        written.version = outcome.inspect_err(|_| conversation.lock().urgency = Urgency::BeforeWriting)?;
        Ok(())
    }

    /// Writes it a last time, which starts the session's expiry interval.
    pub(super) async fn close(
        &self,
        conversation: &Mutex<Conversation<'_>>,
        stopping: &CancellationToken,
    ) -> Result<(), Refusal> {
        let mut written = self.turn.lock().await;
        let (value, expiry) = {
            let mut conversation = conversation.lock();
            (conversation.save(), conversation.expiry)
        };
        let outcome = self.notebook.write(&[of_absent_session(&self.key, &value, expiry)]).await.map(drop);
        if outcome.is_err() {
            // Otherwise it would count as connected, and never expire.
            let (notebook, key, version) = (self.notebook.clone(), self.key.clone(), written.version);
            tokio::spawn(stopping.clone().run_until_cancelled_owned(async move {
                write_after_outage(&notebook, of_absent_session(&key, &value, expiry), version).await;
            }));
        }
        written.last.insert(outcome).clone()
    }
}
