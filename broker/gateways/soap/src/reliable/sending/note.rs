//! What outlasts a run: the sequence, and which of its numbers stand for which messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_core::duty::Duty;
use tidings_core::{Note, Notebook};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{SoapReliability, SoapResource};
use tidings_wire::{Code, Refusal, Timestamp};

use super::lot::{Mark, digest};
use crate::addressing::Reference;
use crate::envelope::Soap;

const FORMAT: u32 = 1;

/// After its last change. It is removed with its resource, unless no broker runs that when it is deleted.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// A sequence of WS-ReliableMessaging, or a group of WS-Reliability.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sequence {
    pub(super) id: String,
    /// The number with which it began.
    pub(super) first: u64,
    /// The lowest number that is not known to have arrived.
    pub(super) next: u64,
    /// Whether a lower one was passed over, so that the sink may be waiting for it.
    pub(super) has_gap: bool,
    /// How the protocol's own messages are written, and addressed.
    pub(super) soap: Soap,
    pub(super) to: Option<Reference>,
    pub(super) term: Option<Term>,
    pub(super) offer: Option<Offer>,
}

/// For how long the sink keeps a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Term {
    /// From then on, no further number is begun in it.
    pub(super) renewal: Timestamp,
    pub(super) expiry: Timestamp,
}

/// The sequence in which the sink's replies come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) id: String,
    /// The highest number that has come.
    pub(super) replies: u64,
}

impl Term {
    pub(super) fn lasting(time: Duration, now: Timestamp) -> Self {
        Self { renewal: now.after(time / 2), expiry: now.after(time) }
    }
}

/// All that the next run needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub(super) sequence: Option<Sequence>,
    /// What the sequence's next number stands for, and each that follows it.
    pub(super) numbered: Vec<Vec<Mark>>,
    /// The sink has these, and the durable may not know that.
    pub(super) spent: Vec<Mark>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    protocol: SoapReliability,
    /// A digest of the URL.
    sink: u64,
    #[serde(flatten)]
    ledger: Ledger,
}

/// The place of one resource's ledger.
pub(super) struct Page {
    notebook: Notebook,
    key: String,
    protocol: SoapReliability,
    sink: u64,
    /// 0 if there is no note.
    version: u64,
}

impl Page {
    pub(super) fn new(notebook: Notebook, duty: &Duty, resource: &SoapResource) -> Self {
        let (key, sink) = (format!("rm/out/{}", duty.id()), digest(resource.url.as_deref().unwrap_or_default()));
        Self { notebook, key, protocol: resource.reliability, sink, version: 0 }
    }

    pub(super) async fn read(&mut self) -> Result<Ledger, Refusal> {
        let Some(note) = self.notebook.read(&self.key).await? else { return Ok(Ledger::default()) };
        let stored = serde_json::from_slice::<Stored>(&note.value).ok().filter(|it| it.format == FORMAT);
        let unreadable = || Refusal::new(Code::Storage, "its sequence was stored by a newer Tidings; use that");
        let Stored { protocol, sink, ledger, .. } = stored.ok_or_else(unreadable)?;
        self.version = note.version;
        let is_same_sink = (protocol, sink) == (self.protocol, self.sink);
        Ok(if is_same_sink { ledger } else { Ledger { spent: ledger.spent, ..Ledger::default() } })
    }

    /// It fails if another run has written meanwhile.
    pub(super) async fn write(&mut self, ledger: Ledger) -> Result<(), Refusal> {
        let stored = Stored { format: FORMAT, protocol: self.protocol, sink: self.sink, ledger };
        let value = serde_json::to_vec(&stored).map_err(|cause| Refusal::new(Code::Storage, cause))?;
        let note = Note::new(&self.key, &value).replacing(self.version).expiring(HOST_CLOCK.estimate().after(KEPT_FOR));
        self.version = self.notebook.write(&[note]).await?;
        Ok(())
    }

    pub(super) async fn remove(self) -> Result<(), Refusal> {
        if self.version != 0 {
            self.notebook.write(&[Note::removal(&self.key)]).await?;
        }
        Ok(())
    }
}
