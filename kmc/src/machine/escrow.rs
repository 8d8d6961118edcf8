//! What the policy carries for the KMC alone, so that the policy is all of its state.
//!
//! ```text
//! ledger      = JSON
//! roots/TOPIC = 32 bytes for each epoch that is kept, oldest first
//! ```

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use tidings_trust::{Policy, Root, Wrapped};
use tidings_wire::{Code, Refusal, Timestamp};
use zeroize::Zeroizing;

use super::draft::Draft;
use crate::cipher::Cipher;

const LEDGER: &str = "ledger";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ledger {
    /// Of tokens and requests.
    pub(super) last_id: u64,
    /// By the name of each sealed topic.
    pub(super) topics: BTreeMap<String, Epochs>,
    /// The signed and sealed topics that an admin has said are deleted.
    #[serde(default)]
    pub(super) retired: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Epochs {
    /// The oldest that is kept. The latest is the charter's.
    pub(super) first: u32,
    /// When the latest began.
    pub(super) since: Timestamp,
    /// The prefixes that are held, summed over their holders.
    #[serde(default)]
    pub(super) prefixes: usize,
}

impl Ledger {
    pub(super) fn read(cipher: &Cipher, policy: &Policy) -> Result<Self, Refusal> {
        serde_json::from_slice(&take_out(cipher, policy, LEDGER)?).map_err(|_| unreadable(LEDGER))
    }

    pub(super) fn write(&self, cipher: &Cipher, policy: &mut Policy) {
        put_in(cipher, policy, LEDGER, &serde_json::to_vec(self).expect("every key is text"));
    }
}

impl Draft<'_> {
    /// Oldest first. They are wiped when dropped.
    pub(super) fn roots(&self, topic: &str) -> Result<Vec<Root>, Refusal> {
        let bytes = take_out(&self.machine.keys.escrow, &self.policy, &roots_name(topic))?;
        Ok(bytes.as_chunks().0.iter().map(Root::from_bytes).collect())
    }

    pub(super) fn keep_roots(&mut self, topic: &str, epochs: Epochs, roots: &[&Root]) {
        let mut bytes = Zeroizing::new(Vec::with_capacity(32 * roots.len()));
        roots.iter().for_each(|root| bytes.extend_from_slice(root.as_bytes()));
        put_in(&self.machine.keys.escrow, &mut self.policy, &roots_name(topic), &bytes);
        self.ledger.topics.insert(topic.to_owned(), epochs);
        self.rekeyed.insert(topic.to_owned());
    }

    pub(super) fn destroy_roots(&mut self, topic: &str) {
        self.policy.escrow.remove(&roots_name(topic));
        self.ledger.topics.remove(topic);
    }
}

fn roots_name(topic: &str) -> String {
    format!("roots/{topic}")
}

fn put_in(cipher: &Cipher, policy: &mut Policy, name: &str, secret: &[u8]) {
    policy.escrow.insert(name.to_owned(), Wrapped(URL_SAFE_NO_PAD.encode(cipher.seal(&place(name), secret))));
}

fn take_out(cipher: &Cipher, policy: &Policy, name: &str) -> Result<Zeroizing<Vec<u8>>, Refusal> {
    let sealed = policy.escrow.get(name).and_then(|wrapped| URL_SAFE_NO_PAD.decode(&wrapped.0).ok());
    sealed.and_then(|sealed| cipher.open(&place(name), &sealed)).ok_or_else(|| unreadable(name))
}

fn place(name: &str) -> String {
    format!("escrow 1 {name}")
}

fn unreadable(name: &str) -> Refusal {
    Refusal::new(Code::Storage, format_args!("the KMC cannot read `{name}` in its own policy; upgrade it"))
}
