//! Writes the note of a session that is kept, one write at a time, for whichever half needs that.

use parking_lot::Mutex;
use tidings_core::Notebook;
use tidings_wire::Refusal;

use crate::notes::{of_absent_session, of_present_session};
use crate::session::{Conversation, Urgency};

pub(super) struct Keeper {
    notebook: Notebook,
    key: String,
    /// The outcome of the last write of all, once that is made.
    turn: tokio::sync::Mutex<Option<Result<(), Refusal>>>,
}

impl Keeper {
    pub(super) fn new(notebook: Notebook, key: String) -> Self {
        Self { notebook, key, turn: Default::default() }
    }

    /// Returns once every change of that urgency is stored, also one that the other half has begun to write.
    pub(super) async fn save(&self, conversation: &Mutex<Conversation<'_>>, urgency: Urgency) -> Result<(), Refusal> {
        let turn = self.turn.lock().await;
        if let Some(outcome) = &*turn {
            return outcome.clone();
        }
        let (value, expiry) = match &mut *conversation.lock() {
            conversation if conversation.urgency < urgency => return Ok(()),
            conversation => (conversation.save(), conversation.expiry),
        };
        let outcome = self.notebook.write(&[of_present_session(&self.key, &value, expiry)]).await;
        outcome.map(drop).inspect_err(|_| conversation.lock().urgency = Urgency::BeforeWriting)
    }

    /// Writes it a last time, which starts the session's expiry interval.
    pub(super) async fn close(&self, conversation: &Mutex<Conversation<'_>>) -> Result<(), Refusal> {
        let mut turn = self.turn.lock().await;
        let (value, expiry) = {
            let mut conversation = conversation.lock();
            (conversation.save(), conversation.expiry)
        };
        turn.insert(self.notebook.write(&[of_absent_session(&self.key, &value, expiry)]).await.map(drop)).clone()
    }
}
