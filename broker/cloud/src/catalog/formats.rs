//! The entries and checkpoints of the catalog's log, which are JSON.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidings_core::cloud::{CatalogState, Change};
use tidings_wire::{EntryKind, Refusal};

use crate::files::storage_failure;

/// Not that of messages, so that a full disk still takes the change that deletes a topic.
pub(super) const PROPOSAL: EntryKind = EntryKind(16);

const FORMAT: u32 = 1;
/// More changes than can be committed while a proposer waits for its own.
const AUTHORS: usize = 4096;

/// Changes that are made together if the catalog is still at the revision `seen`, and otherwise not at all. So one may
/// be committed twice, and be applied to a copy that is ahead of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub(super) seen: u64,
    /// Tells the proposer that it was its own that was made.
    pub(super) nonce: u64,
    pub(super) changes: Vec<Change>,
    /// In place of all that: the catalog with which a new generation begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) recovered: Option<Arc<CatalogState>>,
}

/// The nonces of the latest proposals that were made, by the revision that each had seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Authors(VecDeque<(u64, u64)>);

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) state: Arc<CatalogState>,
    pub(super) authors: Authors,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(rename = "is")]
    body: T,
}

impl Checkpoint {
    /// A zero and the first index that it does not cover come before the JSON, since replication looks for them there.
    pub(super) fn encode(&self, next_index: u64) -> Vec<u8> {
        [&[0][..], &next_index.to_le_bytes(), &encode(self)].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        decode(bytes.get(1 + size_of::<u64>()..).unwrap_or_default())
    }
}

impl Authors {
    pub(super) fn of(&self, seen: u64) -> Option<u64> {
        self.0.iter().rev().find(|(revision, _)| *revision == seen).map(|&(_, nonce)| nonce)
    }

    /// The changes that these proposals, in order, make to a catalog at `revision`.
    pub(super) fn decide(&mut self, revision: u64, proposals: Vec<Proposal>) -> Vec<Change> {
        let mut made = Vec::new();
        for Proposal { seen, nonce, changes, .. } in proposals {
            if seen == revision + made.len() as u64 && !changes.is_empty() {
                self.0.push_back((seen, nonce));
                made.extend(changes);
            }
        }
        self.0.drain(..self.0.len().saturating_sub(AUTHORS));
        made
    }
}

pub(crate) fn encode(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { format: FORMAT, body }).expect("every key is a string or a number")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(Versioned { format: FORMAT, body }) => Ok(body),
        Ok(Versioned { format, .. }) => Err(format!("it has format {format}")),
        Err(cause) => Err(cause.to_string()),
    }
    .map_err(|cause| {
        storage_failure(format_args!("what another broker wrote cannot be read ({cause}); upgrade this one"))
    })
}

/// Reads bytes as an entry and as a checkpoint, for a fuzzer.
#[doc(hidden)]
pub fn reread_catalog(bytes: &[u8]) -> bool {
    decode::<Proposal>(bytes).is_ok() | Checkpoint::decode(bytes).is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_wire::admin::BrokerId;

    use super::*;

    /// Proposals as brokers make them: each has seen a revision that there has been, and may be sent again.
    fn log(steps: &[(usize, usize, bool)]) -> Vec<Proposal> {
        let (mut log, mut revisions) = (Vec::new(), vec![0]);
        for (nonce, &(behind, changes, is_repeated)) in (1..).zip(steps) {
            let seen = revisions[revisions.len().saturating_sub(1 + behind)];
            if Some(&seen) == revisions.last() && changes > 0 {
                revisions.push(seen + changes as u64);
            }
            let changes = vec![Change::RemoveMember(BrokerId(nonce)); changes];
            let proposal = Proposal { seen, nonce, changes, recovered: None };
            log.extend(vec![decode(&encode(&proposal)).unwrap(); 1 + usize::from(is_repeated)]);
        }
        log
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_copy_that_is_ahead_of_the_log_ends_as_one_that_is_not(
            steps in prop::collection::vec((0..3_usize, 0..3_usize, any::<bool>()), 1..40),
            ahead: prop::sample::Index,
        ) {
            let (log, mut authors) = (log(&steps), Authors::default());
            let whole = authors.decide(0, log.clone());
            let mut resumed = Authors::default().decide(0, log[..ahead.index(log.len())].to_vec());
            resumed.extend(Authors::default().decide(resumed.len() as u64, log.clone()));
            prop_assert_eq!(encode(&resumed), encode(&whole));

            for proposal in log {
                let is_made = whole.iter().any(|it| matches!(it, Change::RemoveMember(id) if id.0 == proposal.nonce));
                prop_assert_eq!(authors.of(proposal.seen) == Some(proposal.nonce), is_made);
            }
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        assert!(reread_catalog(br#"{"format":1,"is":{"seen":0,"nonce":0,"changes":[]}}"#));
        assert!(!reread_catalog(br#"{"format":2,"is":{"seen":0,"nonce":0,"changes":[]}}"#));
    }
}
