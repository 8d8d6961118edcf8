//! What is done for clients that are away: publishing their wills, and timing the sessions of a broker that died.

use std::time::Duration;

use futures_util::future::join_all;
use tidings_core::{Broker, DueNote};
use tidings_wire::{Code, Refusal};
use tokio::time::sleep;

use crate::PROTOCOL;
use crate::notes::{NoteKeys, of_absent_session};
use crate::session::Saved;
use crate::will::Will;

/// How late a delayed will can be.
const PAUSE: Duration = Duration::from_millis(500);

/// Runs until it is dropped. Every broker that serves MQTT needs one.
pub async fn keep_up(broker: Broker) {
    loop {
        // What cannot be done now is given again later.
        let due = broker.due_notes(PROTOCOL).await.unwrap_or_default();
        for refusal in join_all(due.iter().map(see_to)).await.into_iter().filter_map(Result::err) {
            tracing::debug!(reason = ?refusal.message, "an absent MQTT client's note must wait");
        }
        if due.is_empty() {
            sleep(PAUSE).await;
        }
    }
}

async fn see_to(due: &DueNote) -> Result<(), Refusal> {
    let (mut session, _events) = match due.connect() {
        Err(refusal) if refusal.code == Code::Denied => return discard(due, "its client's token has ended").await,
        connected => connected?,
    };
    let (key, note) = (due.key(), due.note());
    if NoteKeys::is_will(key) {
        let Some(mut will) = Will::decode(&note.value) else { return discard(due, "it cannot be read").await };
        return will.execute(&mut session, key, Some(note.version)).await;
    }
    let Ok(saved) = Saved::decode(&note.value) else { return discard(due, "it cannot be read").await };
    session
        .notebook()
        .write(&[of_absent_session(key, &note.value, saved.expiry).replacing(note.version)])
        .await
        .map(drop)
}

async fn discard(due: &DueNote, reason: &str) -> Result<(), Refusal> {
    tracing::warn!(note = due.key(), reason, "discarding the will or the session of an absent MQTT client");
    due.discard().await
}
