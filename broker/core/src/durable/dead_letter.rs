//! A message that a durable gives up on, as it is published again.

use bytes::Bytes;
use tidings_wire::{DEAD_LETTERS, Grasp, HeaderBlock, Input, Priority, Record, Transaction, Value, topic_of};

use super::Durable;
use crate::access::{Guard, Standing, owner_of};
use crate::settings::usual_dead_letter_path;
use crate::state::Death;

/// The most characters of a consumer's reason that are kept.
const LONGEST_DETAIL: usize = 1024;

/// Durables whose dead letters reach each other would pass a message round for ever.
const MOST_BURIALS: i64 = 4;

impl Death {
    pub(super) fn new(reason: &str, detail: &str) -> Self {
        Self { reason: reason.into(), detail: detail.chars().take(LONGEST_DETAIL).collect::<String>().into() }
    }

    pub(super) fn expired() -> Self {
        Self::new("expired", "it expired before a consumer took it")
    }
}

pub(super) struct DeadLetter {
    pub(super) position: u64,
    pub(super) record: Bytes,
    pub(super) death: Death,
    pub(super) deliveries: u16,
}

/// Where a durable's dead letters go, and in whose name.
pub(super) struct Grave {
    pub(super) path: String,
    highest: Priority,
    owner: Option<Standing>,
    /// Whether grants are in force.
    is_guarded: bool,
}

impl Grave {
    /// An owner that may no longer publish where it sends them gets them among its own.
    pub(super) fn of(durable: &Durable, guard: Option<&Guard>) -> Self {
        let owner = guard.zip(owner_of(&durable.name)).map(|(guard, (owner, _))| guard.standing_of(owner));
        let path = durable.settings().dead_letter.clone();
        let (path, highest) = match owner.as_ref().map_or(Some(Priority::HIGHEST), |owner| owner.may_bury_at(&path)) {
            Some(highest) => (path, highest),
            None => (usual_dead_letter_path(&durable.name[1..]), Priority::HIGHEST),
        };
        Self { path, highest, owner, is_guarded: guard.is_some() }
    }
}

/// The transaction that moves the letters out of the durable and to its dead-letter path.
pub(super) fn removal(
    durable: &Durable,
    grasp: Grasp,
    letters: &[DeadLetter],
    producer: u64,
    grave: &Grave,
) -> Transaction {
    let mut transaction = Transaction::default();
    for (sequence, letter) in (1..).zip(letters) {
        transaction.consume(Input { grasp, position: letter.position });
        let Ok(record) = Record::read(&letter.record) else { continue };
        // The owner chooses where they go, and could read them there.
        if grave.owner.as_ref().is_some_and(|owner| !owner.may_see(&record)) {
            let (durable, position) = (&durable.name, letter.position);
            tracing::warn!(?durable, position, "a message is given up without a dead letter: its grant has ended");
            continue;
        }
        let burials = earlier_burials(&record) + 1;
        if record.path() == grave.path || burials > MOST_BURIALS {
            let (durable, path, position) = (&durable.name, record.path(), letter.position);
            tracing::warn!(?durable, ?path, position, "a dead letter has failed again, and stays where it is");
            continue;
        }
        let mut headers = HeaderBlock::default();
        if burials > 1 {
            headers.push("dead-count", burials);
        }
        headers.push("dead-reason", &*letter.death.reason);
        headers.push("dead-detail", &*letter.death.detail);
        headers.push("dead-durable", &*durable.name);
        headers.push("dead-path", record.path());
        headers.push("dead-position", letter.position.cast_signed());
        headers.push("dead-id", record.id().to_string().as_str());
        headers.push("dead-deliveries", i64::from(letter.deliveries));
        let added = headers.clone();
        // Its readers need a grant on every path that it has been at.
        if grave.is_guarded && topic_of(record.path()) == DEAD_LETTERS {
            record.headers().filter(|(name, _)| *name == "dead-path").for_each(|(name, path)| headers.push(name, path));
        }
        let own = record.headers().filter(|(name, _)| *name != "dead-count" && added.headers().get(name).is_none());
        own.for_each(|(name, value)| headers.push(name, value));

        let mut draft = record.to_draft();
        (draft.path, draft.headers, draft.priority) =
            (&grave.path, headers.headers(), draft.priority.min(grave.highest));
        // Under its own id it would pass for a duplicate of the same message given up by another durable.
        (draft.id, draft.producer, draft.sequence) = (None, producer, sequence);
        (draft.expiry, draft.reply_to, draft.retain) = (None, None, false);
        // Its seal covers its path and headers, so it must stay as it is.
        if record.seal().is_some() {
            (draft.body, draft.encloses) = (record.as_bytes(), true);
        }
        transaction.publish(&draft);
    }
    transaction
}

/// One that an operator has put back where it came from begins anew.
fn earlier_burials(record: &Record<'_>) -> i64 {
    match (record.headers().get("dead-path"), record.headers().get("dead-count")) {
        (None, _) => 0,
        (Some(Value::String(origin)), _) if origin == record.path() => 0,
        (_, Some(Value::Integer(count))) => count.clamp(1, MOST_BURIALS),
        _ => 1,
    }
}
