//! The two notes that the core keeps for a client id, and how long each lasts.

use std::time::Duration;

use tidings_core::{Note, Notebook};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Refusal};
use tokio::time::sleep;

use crate::message::Origin;

/// The session expiry interval that means never.
const NEVER: u32 = u32::MAX;

const WILL: &str = "will:";

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// A digest of a client id, which may be longer than a key, and of whose it is.
#[derive(Clone, Copy)]
pub(crate) struct NoteKeys(u128);

impl NoteKeys {
    pub(crate) fn new(identity: Option<&str>, mount: &str, client_id: &str) -> Self {
        // None of the three can hold a NUL.
        let digest = blake3::hash([identity.unwrap_or_default(), mount, client_id].join("\0").as_bytes());
        Self(u128::from_le_bytes(digest.as_bytes().as_chunks().0[0]))
    }

    pub(crate) fn origin(self) -> Origin {
        (self.0 as u64).to_le_bytes()
    }

    /// Also the name that its connection claims.
    pub(crate) fn session(self) -> String {
        format!("session:{:032x}", self.0)
    }

    pub(crate) fn will(self) -> String {
        format!("{WILL}{:032x}", self.0)
    }

    pub(crate) fn is_will(key: &str) -> bool {
        key.starts_with(WILL)
    }
}

/// It does not expire while its client is connected. If the broker dies, `upkeep` starts its time.
pub(crate) fn of_present_session<'a>(key: &'a str, value: &'a [u8], expiry: u32) -> Note<'a> {
    if expiry == NEVER { Note::new(key, value) } else { Note::new(key, value).due_if_abandoned() }
}

pub(crate) fn of_absent_session<'a>(key: &'a str, value: &'a [u8], expiry: u32) -> Note<'a> {
    match expiry {
        0 => Note::removal(key),
        NEVER => Note::new(key, value),
        seconds => Note::new(key, value).expiring(HOST_CLOCK.now().after(Duration::from_secs(seconds.into()))),
    }
}

/// Writes a connection's last note once that is possible again, unless another has replaced that version meanwhile.
///
/// No connection is admitted while notes cannot be read, so no more of these wait than there were notes.
pub(crate) async fn write_after_outage(notebook: &Notebook, note: Note<'_>, version: u64) {
    loop {
        sleep(RETRY_PAUSE).await;
        if !notebook.write(&[note.replacing(version)]).await.is_err_and(|refusal| is_worth_repeating(&refusal)) {
            return tracing::info!("an MQTT client's session or will no longer waits to be stored");
        }
    }
}

pub(crate) fn is_worth_repeating(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::Unavailable | Code::NoMajority | Code::NotLeader | Code::Storage)
}
