//! What a subscription yields, with or without services.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tidings_core::{ShapedMessage, Withheld};
use tidings_gateway::LossKind;
use tidings_trust::Author;
use tidings_wire::json::{Absence, Line};
use tidings_wire::{Code, LogName, Notes, Notice, Record, Refusal, Unevaluated, build};

use crate::reply::put_json;

/// A log, and a position in it.
pub(crate) type Place = (LogName, u64);

pub(crate) enum Item {
    Message(Message),
    Loss(Loss),
    /// Nothing more matched up to here.
    Progress(Place),
    /// One that tells of no loss.
    Notice(Notice),
    Synced(u64, Result<(), Refusal>),
}

pub(crate) struct Message {
    /// Known to be a record.
    pub(super) record: Bytes,
    pub(super) position: u64,
    pub(super) notes: Notes,
    pub(super) is_late: bool,
    pub(super) author: Option<Arc<Author>>,
    /// What a verdict on it covers or, if it is no consumer's, how far it moves the cursor.
    pub(crate) places: SmallVec<[Place; 1]>,
}

/// Messages that are told of instead of being sent.
pub(crate) struct Loss {
    pub(crate) absence: Absence,
    /// Their log.
    pub(crate) log: LogName,
    /// The last of them, if it needs a verdict or moves the cursor.
    pub(crate) through: Option<u64>,
}

impl Message {
    pub(crate) fn record(&self) -> Record<'_> {
        Record::read(&self.record).expect("the core has read the record")
    }

    pub(crate) fn size(&self) -> usize {
        self.record.len()
    }

    /// Its line, but for the body and the attachments.
    pub(super) fn envelope(&self) -> Line<'_> {
        let mut line = Line::envelope(&self.record(), self.position, self.notes);
        line.late = self.is_late;
        line.publisher = self.author.as_ref().map(|author| author.name.as_str());
        line.vouched_by = self.author.as_ref().and_then(|author| author.vouched_by.as_deref());
        line
    }
}

impl From<ShapedMessage> for Message {
    fn from(ShapedMessage { record, position, notes, is_late, author, through, members, .. }: ShapedMessage) -> Self {
        let places = match members {
            Some(members) => members.inputs.iter().map(|input| (input.grasp.log, input.position)).collect(),
            None => through,
        };
        Self { record, position, notes, is_late, author, places }
    }
}

impl From<tidings_gateway::Message> for Message {
    fn from(message: tidings_gateway::Message) -> Self {
        let (record, places) = (message.bytes().clone(), SmallVec::new());
        let tidings_gateway::Message { position, notes, is_late, author, .. } = message;
        Self { record, position, notes, is_late, author, places }
    }
}

impl From<Notice> for Item {
    fn from(notice: Notice) -> Self {
        let (absence, log, through) = match notice {
            Notice::Gap { log, gap } => {
                (Absence::Gap { topic: gap.topic, from: gap.from, to: gap.to }, log, Some(gap.to))
            }
            Notice::Unevaluated { log, message } => {
                (Absence::Unevaluated(message.clone()), log, Some(message.position))
            }
            Notice::Deleted { log, topic } => (Absence::Deleted { topic, id: Some(log.topic) }, log, None),
            Notice::Sealed { log, topic, reason } => (sealed(topic, reason), log, None),
            other => return Self::Notice(other),
        };
        Self::Loss(Loss { absence, log, through })
    }
}

impl Loss {
    pub(super) fn withheld(Withheld { log, topic, position, reason, is_large, .. }: Withheld) -> Self {
        let absence = if is_large { large(topic, position, reason) } else { unevaluated(topic, position, reason) };
        Self { absence, log, through: None }
    }

    /// For those who wanted just that message.
    pub(crate) fn refusal(&self) -> Refusal {
        match &self.absence {
            Absence::Withheld { position: Some(_), reason, .. } => Refusal::new(Code::Limit, reason),
            Absence::Withheld { reason, .. } => Refusal::new(Code::Denied, reason),
            Absence::Unevaluated(message) => Refusal::new(Code::Forged, message),
            Absence::Gap { .. } | Absence::Deleted { .. } => Refusal::new(Code::NotFound, "the message is gone"),
        }
    }
}

pub(super) fn absence_of(
    tidings_gateway::Loss { kind, topic, from, to, reason, .. }: tidings_gateway::Loss,
) -> Absence {
    match kind {
        LossKind::Missed => Absence::Gap { topic, from, to },
        LossKind::Unevaluated => unevaluated(topic, to, reason),
        LossKind::Deleted => Absence::Deleted { topic: Some(topic), id: None },
        LossKind::Sealed => sealed(topic, reason),
        LossKind::Large => large(topic, to, reason),
    }
}

/// Appends it as a server-sent event, but for the blank line that ends that.
pub(super) fn put_event(absence: &Absence, out: &mut Vec<u8>) {
    out.extend_from_slice(match absence {
        Absence::Gap { .. } => b"event: gap\ndata: ",
        Absence::Unevaluated(_) => b"event: unevaluated\ndata: ",
        Absence::Withheld { .. } => b"event: withheld\ndata: ",
        Absence::Deleted { .. } => b"event: deleted\ndata: ",
    });
    put_json(absence, out);
    out.push(b'\n');
}

fn unevaluated(topic: String, position: u64, reason: String) -> Absence {
    Absence::Unevaluated(build!(Unevaluated { topic: topic, position: position, reason: reason }))
}

fn large(topic: String, position: u64, reason: String) -> Absence {
    Absence::Withheld { topic, position: Some(position), cause: "large".to_owned(), reason }
}

fn sealed(topic: String, reason: String) -> Absence {
    Absence::Withheld { topic, position: None, cause: "unopened".to_owned(), reason }
}
