//! A note as it is stored: a marked record within a transaction, which the log of transactions retains.
//!
//! ```text
//! path       = $note/PROTOCOL/IDENTITY/KEY
//! event time = when it falls due, or 0         producer = the run with whose end it falls due, or 0
//! sequence   = the version that it must replace, or 0
//! body       = version, 1: u8 | 0 for nobody, 1 for a key, 2 for a token: u8 | the key or digest: 32 bytes | value
//! ```

use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, Fields, Octets, Record, Refusal, Timestamp, topic_of};

use super::{Due, Note};
use crate::Credential;
use crate::client::Client;

const TOPIC: &str = "$note";
const VERSION: u8 = 1;
const HEAD_LENGTH: usize = 34;
const LONGEST_KEY: usize = 1024;

const NOBODY: u8 = 0;
const KEY: u8 = 1;
const TOKEN: u8 = 2;

/// What makes a note fall due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    Time(Timestamp),
    /// A run is one broker from its start until it stops or is lost.
    EndOfRun(u64),
}

/// No client can publish to such a path.
pub(crate) fn is_note(record: &Record<'_>) -> bool {
    topic_of(record.path()) == TOPIC
}

/// The identity whose note has this path. Without a KMC there is none.
pub(crate) fn owner_of_note(path: &str) -> Option<&str> {
    path.strip_prefix(TOPIC)?.split('/').nth(2).filter(|identity| !identity.is_empty())
}

pub(super) fn path_of(client: &Client, key: &str) -> Result<String, Refusal> {
    if key.len() > LONGEST_KEY {
        let cause = format_args!("a session's name may have {}; choose a shorter one", show_size(LONGEST_KEY as u64));
        return Err(Refusal::new(Code::Limit, cause));
    }
    Ok(format!("{TOPIC}/{}/{}/{key}", client.protocol(), client.identity()))
}

impl Note<'_> {
    pub(super) fn encode(&self, path: &str, writer: Option<&Credential>, run: u64, out: &mut Vec<u8>) {
        let (kind, Octets(credential)) = match writer {
            // A duty acts only while it is declared, so no note may act for it later.
            None | Some(Credential::Declared(_)) => (NOBODY, Octets::default()),
            Some(Credential::Key(key)) => (KEY, *key),
            Some(Credential::Token { digest, .. }) => (TOKEN, *digest),
        };
        let body = self.value.map(|value| [&[VERSION, kind][..], &credential, value].concat()).unwrap_or_default();
        let mut draft = Draft::new(path, &body);
        (draft.retain, draft.expiry, draft.sequence) = (true, self.expiry, self.replaces);
        match self.due {
            Due::Never => {}
            Due::At(time) => draft.time = time.max(Timestamp::from_micros(1)),
            Due::IfAbandoned => draft.producer = run,
        }
        draft.encode(out);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct NoteRecord<'a>(Record<'a>);

impl<'a> NoteRecord<'a> {
    pub(crate) fn of(record: Record<'a>) -> Option<Self> {
        is_note(&record).then_some(Self(record))
    }

    pub(crate) fn protocol(self) -> &'a str {
        self.0.path().split('/').nth(1).unwrap_or_default()
    }

    pub(super) fn key(self) -> &'a str {
        self.0.path().splitn(4, '/').nth(3).unwrap_or_default()
    }

    pub(crate) fn replaces(self) -> Option<u64> {
        Some(self.0.sequence()).filter(|&version| version != 0)
    }

    pub(crate) fn trigger(self) -> Option<Trigger> {
        match (self.0.producer(), self.0.time()) {
            (0, time) => (time != Timestamp::default()).then_some(Trigger::Time(time)),
            (run, _) => Some(Trigger::EndOfRun(run)),
        }
    }

    /// `None` if a later version wrote it.
    pub(super) fn value(self) -> Option<&'a [u8]> {
        self.0.body().get(HEAD_LENGTH..).filter(|_| self.0.body()[0] == VERSION)
    }

    pub(super) fn writer(self) -> Option<Credential> {
        let mut fields = Fields(self.0.body());
        match (fields.array().ok()?, Octets(fields.array().ok()?)) {
            ([VERSION, KEY], key) => Some(Credential::Key(key)),
            ([VERSION, TOKEN], digest) => Some(Credential::Token { digest, login: None }),
            _ => None,
        }
    }
}
