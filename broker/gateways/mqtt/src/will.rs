//! A client's will. It lies in a note while the client is connected, so that it outlives the broker too.
//!
//! ```text
//! version: u8, 1 | 1 if the connection has ended: u8 | delay in seconds: u32, little-endian | record
//! ```

use std::time::Duration;

use rmqtt_codec::v5::LastWill;
use tidings_core::{Note, Notebook, Session, StoredNote};
use tidings_services::time::HOST_CLOCK;
use tidings_trust::{Policy, Rights};
use tidings_wire::admin::Mode;
use tidings_wire::{Code, INBOX, Record, Refusal, Timestamp, Transaction, topic_of};

use crate::codec::{Fault, Property, Publish, Reason};
use crate::message::{Envelope, Workbench};
use crate::names::check_name;
use crate::notes::{is_worth_repeating, write_after_outage};
use crate::session::Terms;

const VERSION: u8 = 1;

pub(crate) struct Will {
    /// Its time is when it was given. Its expiry counts from when it is published.
    record: Vec<u8>,
    /// In seconds, and no longer than the session lasts.
    delay: u32,
    /// Whether its connection has ended, so that the delay runs.
    is_waiting: bool,
    /// Notes are in clear, so one for a sealed topic has none.
    pub(crate) is_secret: bool,
    /// That of its note as CONNECT wrote it.
    pub(crate) version: u64,
}

impl Will {
    /// Refuses what can be seen to fail now. `user` is the policy and the client's identity, with a KMC.
    pub(crate) fn new(will: &LastWill, terms: &Terms<'_>, user: Option<(&Policy, &str)>) -> Result<Self, Fault> {
        let (properties, mut bench) = (properties_of(will), Workbench::default());
        let (qos, retain, topic, payload) = (will.qos, will.retain, &*will.topic, &*will.message);
        let publish = Publish { dup: false, qos, retain, topic, id: 0, properties: &properties, payload };
        check_name(topic)?;
        let draft = Envelope::of(&publish)?.draft(&publish, terms.origin, terms.names, terms.limits, &mut bench)?;
        draft.check(terms.limits).map_err(|refusal| Fault::or(refusal, Reason::TOPIC_NAME))?;
        let delay = will.will_delay_interval_sec.filter(|_| terms.is_kept).unwrap_or(0);
        let charter = user.and_then(|(policy, _)| policy.charters.get(topic_of(draft.path)));
        let is_secret = charter.is_some_and(|charter| charter.mode == Mode::Sealed);
        if topic_of(draft.path) == INBOX {
            return Err(Fault::new(Reason::TOPIC_NAME, "a will cannot go to an inbox"));
        } else if let Some((policy, name)) = user
            && Rights::new(&policy.grants_of(name), HOST_CLOCK.now()).may_publish(draft.path).is_none()
        {
            let cause =
                format_args!("`{name}` has no grant to publish its will; an admin gives one with `tidings grant`");
            return Err(Fault::new(Reason::NOT_AUTHORIZED, cause));
        } else if is_secret && delay > 0 {
            let cause = "a will for a sealed topic is never stored, and so cannot be delayed; leave the delay out";
            return Err(Fault::new(Reason::IMPLEMENTATION, cause));
        }
        let mut record = Vec::new();
        draft.encode(&mut record);
        Ok(Self { record, delay, is_waiting: false, is_secret, version: 0 })
    }

    pub(crate) fn decode(note: &[u8]) -> Option<Self> {
        let (&[VERSION, is_waiting, a, b, c, d], record) = note.split_first_chunk()? else { return None };
        let (record, delay) = (Record::read(record).ok()?.as_bytes().to_vec(), u32::from_le_bytes([a, b, c, d]));
        Some(Self { record, delay, is_waiting: is_waiting != 0, is_secret: false, version: 0 })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        [&[VERSION, self.is_waiting.into()][..], &self.delay.to_le_bytes(), &self.record].concat()
    }

    /// A will is published when its session ends, at the latest.
    pub(crate) fn limit_delay(&mut self, session_expiry: u32) {
        self.delay = self.delay.min(session_expiry);
    }

    /// Whether it is too late for its client to call it off by coming back.
    pub(crate) fn is_due(&self, note: &StoredNote) -> bool {
        self.delay == 0 || (self.is_waiting && self.due_after(note.written) <= HOST_CLOCK.now())
    }

    /// Its connection has ended: publishes it, or starts its delay. With `version`, only if the note still has that.
    pub(crate) async fn execute(
        &mut self,
        session: &mut Session,
        key: &str,
        version: Option<u64>,
    ) -> Result<(), Refusal> {
        if self.delay == 0 || self.is_waiting {
            return self.publish(session, key, version).await;
        }
        self.start_delay(&session.notebook(), key, version).await
    }

    /// Its connection has ended while notes could not be written. Tries on, unless a later connection sees to it.
    pub(crate) async fn defer(mut self, is_withdrawn: bool, notebook: Notebook, key: String) {
        self.is_waiting = true;
        let (value, due) = (self.encode(), self.due_after(HOST_CLOCK.now()));
        let note = if is_withdrawn { Note::removal(&key) } else { Note::new(&key, &value).due(due) };
        write_after_outage(&notebook, note, self.version).await;
    }

    /// Leaves it to `upkeep`.
    async fn start_delay(&mut self, notebook: &Notebook, key: &str, version: Option<u64>) -> Result<(), Refusal> {
        self.is_waiting = true;
        let value = self.encode();
        let note = only_at(version, Note::new(key, &value).due(self.due_after(HOST_CLOCK.now())));
        settled(notebook.write(&[note]).await)
    }

    /// Publishes it and removes its note, in one step. One that can never be published is logged and removed.
    pub(crate) async fn publish(&self, session: &mut Session, key: &str, version: Option<u64>) -> Result<(), Refusal> {
        let Ok(record) = Record::read(&self.record) else { return Ok(()) };
        let (mut draft, mut transaction, now) = (record.to_draft(), Transaction::default(), HOST_CLOCK.now());
        (draft.time, draft.expiry) = (now, draft.expiry.map(|expiry| now.after(expiry.since(record.time()))));
        session.stamp(&mut draft);
        transaction.publish(&draft);
        let removal = [only_at(version, Note::removal(key))];
        let removal = if self.is_secret { &[][..] } else { &removal[..] };
        match settled(session.commit(&transaction, removal).await) {
            Err(refusal) if !is_worth_repeating(&refusal) => {
                // The refusal may quote what was to be sealed.
                let reason = if self.is_secret { "its topic is sealed" } else { &refusal.message };
                tracing::warn!(path = ?draft.path, code = ?refusal.code, ?reason, "a will is refused");
                if self.is_secret { Ok(()) } else { settled(session.notebook().write(removal).await) }
            }
            outcome => outcome,
        }
    }

    fn due_after(&self, end: Timestamp) -> Timestamp {
        end.after(Duration::from_secs(self.delay.into()))
    }
}

fn properties_of(will: &LastWill) -> Vec<u8> {
    let single = [
        will.is_utf8_payload.map(Property::PayloadIsUtf8),
        will.message_expiry_interval.map(|seconds| Property::ExpiryInterval(seconds.get())),
        will.content_type.as_deref().map(Property::ContentType),
        will.response_topic.as_deref().map(Property::ResponseTopic),
        will.correlation_data.as_deref().map(Property::CorrelationData),
    ];
    let users = will.user_properties.iter().map(|(name, value)| Property::User(name, value));
    let mut properties = Vec::new();
    single.into_iter().flatten().chain(users).for_each(|property| property.put(&mut properties));
    properties
}

fn only_at(version: Option<u64>, note: Note<'_>) -> Note<'_> {
    version.map_or(note, |version| note.replacing(version))
}

/// A note that another has changed, or that a later connection has, is theirs to see to.
fn settled(outcome: Result<u64, Refusal>) -> Result<(), Refusal> {
    match outcome {
        Err(refusal) if !matches!(refusal.code, Code::Conflict | Code::Displaced) => Err(refusal),
        _ => Ok(()),
    }
}
