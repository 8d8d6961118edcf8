//! Remembers nonces and signatures as the caller's notes, which every broker sees, also after a restart.
//!
//! ```text
//! wss/seen/ID   = version, 1: u8 | the fingerprint of a message that may be retransmitted: 32 bytes, or nothing
//! wss/gate/BYTE = version, 1: u8
//! ```
//!
//! A note cannot be written on condition that it is absent. So each is written together with its gate, on condition
//! that the gate is as it was before the note was looked for. Of two copies that arrive at once, one has to look again.

use std::time::Duration;

use tidings_core::{Note, Notebook};
use tidings_wire::{Code, Octets, Refusal, Timestamp};
use tokio::time::sleep;

use super::freshness::SKEW;

const VERSION: u8 = 1;
const ATTEMPTS: u64 = 16;
const GATE_LIFE: Duration = Duration::from_secs(24 * 3600);

/// What a message has that no other may have.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) id: [u8; 32],
    /// From then on the message is refused for its age.
    pub(super) until: Timestamp,
}

pub(super) enum Sighting {
    First,
    /// Of the very message that had these marks before.
    Retransmission,
    Replay,
}

/// Stores the marks unless one is there. When notes have no room or no majority, the message is refused.
pub(super) async fn record(
    notebook: &Notebook,
    marks: &[Mark],
    repeatable: Option<[u8; 32]>,
) -> Result<Sighting, Refusal> {
    let value: Vec<_> = [VERSION].into_iter().chain(repeatable.into_iter().flatten()).collect();
    for attempt in 1..=ATTEMPTS {
        match try_record(notebook, marks, &value).await {
            Err(refusal) if refusal.code == Code::Conflict => {
                sleep(Duration::from_millis(fastrand::u64(..attempt * attempt * 2))).await
            }
            outcome => return outcome,
        }
    }
    Err(Refusal::new(Code::Unavailable, "too many secured messages of one identity are under way; try again later"))
}

async fn try_record(notebook: &Notebook, marks: &[Mark], value: &[u8]) -> Result<Sighting, Refusal> {
    let mut gates: Vec<_> = marks.iter().map(|mark| format!("wss/gate/{:02x}", mark.id[0])).collect();
    gates.dedup();
    let keys: Vec<_> = marks.iter().map(|mark| format!("wss/seen/{}", Octets(mark.id))).collect();
    let mut notes = Vec::new();
    for key in &gates {
        let gate = Note::new(key, &[VERSION]).expiring(Timestamp::now().after(GATE_LIFE));
        let version = match notebook.read(key).await? {
            Some(stored) => stored.version,
            None => notebook.write(&[gate]).await?,
        };
        notes.push(gate.replacing(version));
    }
    let mut sighting = Sighting::First;
    for (key, mark) in keys.iter().zip(marks) {
        match notebook.read(key).await? {
            Some(seen) if value.len() > 1 && seen.value == value => sighting = Sighting::Retransmission,
            Some(_) => return Ok(Sighting::Replay),
            // Another broker's clock may be behind.
            None => notes.push(Note::new(key, value).expiring(mark.until.after(SKEW))),
        }
    }
    if notes.len() > gates.len() {
        notebook.write(&notes).await?;
    }
    Ok(sighting)
}
