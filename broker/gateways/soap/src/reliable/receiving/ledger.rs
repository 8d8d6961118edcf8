//! A sequence as notes. `docs/reliable-soap.md` has their formats.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_core::{Note, Notebook, StoredNote};
use tidings_wire::{Code, Draft, MessageId, Record, Records, Refusal, Timestamp};

use super::answers::Answers;
use super::sequence::Sequence;
use crate::SoapSettings;
use crate::addressing::Reference;
use crate::publish::Publication;
use crate::reliable::vocabulary::Rm;

const FORMAT: u8 = 1;
const PREFIX: &str = "rm/in/";

/// How long releasing is left to the request that has begun it.
const RELEASE_GRACE: Duration = Duration::from_secs(2);

/// What was agreed when a sequence began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Terms {
    /// WS-ReliableMessaging, which acknowledges what is held.
    Sequence { rm: Rm, acks_to: Reference, offer: Option<String> },
    /// WS-Reliability, which acknowledges only what is delivered.
    Group,
    /// The same, for a message without a number.
    Single,
}

/// All that is known of a sequence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) terms: Terms,
    pub(super) sequence: Sequence,
    pub(super) answers: Answers,
    /// When its sender wants it to end.
    pub(super) ends: Option<Timestamp>,
    /// When it ends unless it changes.
    pub(super) idle_until: Timestamp,
    /// Why the last message was refused that had been held, whose sender got no fault.
    pub(super) complaint: Option<String>,
}

impl Entry {
    pub(super) fn new(terms: Terms, ends: Option<Timestamp>, idle_until: Timestamp) -> Self {
        let sequence = Sequence::counting_from(matches!(terms, Terms::Sequence { .. }).into());
        Self { terms, sequence, answers: Answers::default(), ends, idle_until, complaint: None }
    }

    pub(super) fn acknowledges_held(&self) -> bool {
        matches!(self.terms, Terms::Sequence { .. })
    }

    /// The sequence on which replies go.
    pub(super) fn offer(&self) -> Option<&str> {
        if let Terms::Sequence { offer, .. } = &self.terms { offer.as_deref() } else { None }
    }

    pub(super) fn end(&self) -> Timestamp {
        self.ends.map_or(self.idle_until, |ends| ends.min(self.idle_until))
    }

    /// Ends it if its time is up.
    pub(super) fn age(&mut self, now: Timestamp) {
        match (self.end() <= now, self.acknowledges_held()) {
            (false, _) => {}
            (true, true) => self.sequence.close(),
            (true, false) => self.sequence.abort(),
        }
    }

    /// Makes its note fall due when held messages need seeing to, and otherwise expire when nothing is lost by that.
    pub(super) fn timed<'a>(&self, note: Note<'a>, now: Timestamp) -> Note<'a> {
        match self.terms {
            _ if self.sequence.releasable().is_some() => note.due(now.after(RELEASE_GRACE)),
            Terms::Sequence { .. } if self.sequence.holds_any() => note.due(self.end()),
            // A group that has ended must not begin again with a message that comes late.
            Terms::Group => note.expiring(self.idle_until),
            Terms::Sequence { .. } | Terms::Single => note.expiring(self.end()),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut value = vec![FORMAT];
        serde_json::to_writer(&mut value, self).expect("an entry is JSON");
        value
    }

    fn decode(note: &StoredNote) -> Result<Self, Refusal> {
        serde_json::from_slice(contents(&note.value)?).map_err(|cause| Refusal::new(Code::Storage, cause))
    }
}

impl SoapSettings {
    /// How long a sequence lasts that does not change.
    pub(super) fn idle(&self) -> Duration {
        const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);
        if self.sequence_idle.is_zero() { CENTURY } else { self.sequence_idle }
    }
}

fn contents(value: &[u8]) -> Result<&[u8], Refusal> {
    let newer = || Refusal::new(Code::Storage, "the sequence was stored by a newer Tidings; use that");
    value.strip_prefix(&[FORMAT]).ok_or_else(newer)
}

/// Where a sequence's notes are.
#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) notebook: Notebook,
    /// That of its entry.
    pub(super) key: String,
}

impl Ledger {
    /// Each `kind` of identifier is apart from the others.
    pub(super) fn of(notebook: Notebook, kind: &str, id: &str) -> Self {
        Self { notebook, key: format!("{PREFIX}{kind}/{:.32}", blake3::hash(id.as_bytes()).to_hex().as_str()) }
    }

    /// `None` if it is the key of some other note.
    pub(super) fn at(notebook: Notebook, key: &str) -> Option<Self> {
        key.starts_with(PREFIX).then(|| Self { notebook, key: key.to_owned() })
    }

    pub(super) fn held_key(&self, number: u64) -> String {
        format!("{}/held/{number}", self.key)
    }

    pub(super) fn answer_key(&self, number: u64) -> String {
        format!("{}/answer/{number}", self.key)
    }

    pub(super) fn guard_key(&self) -> String {
        format!("{}/new", self.key)
    }

    /// Its entry as of `now`, and the version of that.
    pub(super) async fn read(&self, now: Timestamp) -> Result<Option<(Entry, u64)>, Refusal> {
        let Some(note) = self.notebook.read(&self.key).await? else { return Ok(None) };
        let mut entry = Entry::decode(&note)?;
        entry.age(now);
        Ok(Some((entry, note.version)))
    }

    /// What a held message publishes, and the size of its note.
    pub(super) async fn read_held(&self, number: u64) -> Result<Option<(Vec<Publication>, usize)>, Refusal> {
        let Some(note) = self.notebook.read(&self.held_key(number)).await? else { return Ok(None) };
        Ok(Some((Records::new(contents(&note.value)?).map(publication).collect(), note.value.len())))
    }

    /// The value of a note that leads here.
    pub(super) fn link(&self) -> Vec<u8> {
        [&[FORMAT], self.key.as_bytes()].concat()
    }

    /// Where the note at its key leads.
    pub(super) async fn follow(self) -> Result<Option<Self>, Refusal> {
        let Some(note) = self.notebook.read(&self.key).await? else { return Ok(None) };
        Ok(Self::at(self.notebook, &String::from_utf8_lossy(contents(&note.value)?)))
    }
}

/// The value of a held message's note. Each draft must have passed its check.
pub(super) fn encode_held<'a>(drafts: impl IntoIterator<Item = Draft<'a>>) -> Vec<u8> {
    let mut value = vec![FORMAT];
    drafts.into_iter().for_each(|draft| draft.encode(&mut value));
    value
}

fn publication(record: Record<'_>) -> Publication {
    let mut publication = Publication::new(record.path(), String::from_utf8_lossy(record.body()).into_owned());
    if let MessageId::Given(id) = record.id() {
        publication.id = Some(id.to_owned());
    }
    publication.retained_until = record.expiry().filter(|_| record.retains());
    record.headers().for_each(|(name, value)| publication.headers.push(name, value));
    record.attachments().for_each(|it| publication.attachments.push(it.name, it.content_type, it.bytes));
    publication
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_message_comes_back_whole() {
        let mut held = Publication::new("a/b", "<é/>".to_owned());
        held.id = Some("urn:1".to_owned());
        held.retained_until = Some(Timestamp::from_micros(7));
        held.headers.push("soap-action", "urn:a");
        held.attachments.push("photo", "image/png", &[0, 255]);
        let value = encode_held([held.draft(), Publication::new("c", "<c/>".to_owned()).draft()]);
        let again: Vec<_> = Records::new(contents(&value).unwrap()).map(publication).collect();
        assert_eq!(encode_held(again.iter().map(Publication::draft)), value);
        assert_eq!(contents(&[FORMAT + 1]).unwrap_err().code, Code::Storage);
    }
}
