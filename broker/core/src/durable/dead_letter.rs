//! A message that a durable gives up on, as it is published again.

use bytes::Bytes;
use tidings_wire::{Grasp, HeaderBlock, Input, Record, Timestamp, Transaction};

use super::Durable;

/// The most characters of a consumer's reason that are kept.
const LONGEST_DETAIL: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Death {
    /// A word for programs.
    pub(super) reason: &'static str,
    pub(super) detail: String,
}

impl Death {
    pub(super) fn new(reason: &'static str, detail: &str) -> Self {
        Self { reason, detail: detail.chars().take(LONGEST_DETAIL).collect() }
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

/// The transaction that moves the letters out of the durable and to its dead-letter path.
pub(super) fn removal(durable: &Durable, grasp: Grasp, letters: &[DeadLetter], producer: u64) -> Transaction {
    let mut transaction = Transaction::default();
    for (sequence, letter) in (1..).zip(letters) {
        transaction.consume(Input { grasp, position: letter.position });
        let Ok(record) = Record::read(&letter.record) else { continue };
        let mut headers = HeaderBlock::default();
        headers.push("dead-reason", letter.death.reason);
        headers.push("dead-detail", letter.death.detail.as_str());
        headers.push("dead-durable", &*durable.name);
        headers.push("dead-path", record.path());
        headers.push("dead-position", letter.position.cast_signed());
        headers.push("dead-id", record.id().to_string().as_str());
        headers.push("dead-deliveries", i64::from(letter.deliveries));
        let added = headers.clone();
        let own = record.headers().filter(|(name, _)| added.headers().get(name).is_none());
        own.for_each(|(name, value)| headers.push(name, value));

        let mut draft = record.to_draft();
        (draft.path, draft.headers) = (&durable.settings().dead_letter, headers.headers());
        // Under its own id it would pass for a duplicate of the same message given up by another durable.
        (draft.id, draft.producer, draft.sequence) = (None, producer, sequence);
        (draft.expiry, draft.reply_to) = (None::<Timestamp>, None);
        transaction.publish(&draft);
    }
    transaction
}
