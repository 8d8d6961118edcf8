//! The keys that one identity holds of one topic.
//!
//! ```text
//! keyring = count of epochs: u32 | epochs, rising: u32 each | nodes
//! node    = 1 if a branch: u8 | length: u32 | prefix | a secret of 32 bytes for each epoch
//! ```

use std::collections::BTreeMap;

use tidings_wire::{Fields, Malformed, Refusal};
use zeroize::Zeroizing;

use super::keys::{PathKey, Purpose, Secret};
use crate::{Identity, Node, PublicHalf, Root, Wrapped};

fn purpose(charter: u64) -> String {
    format!("keyring 1 {charter:016x}")
}

impl Wrapped {
    /// The keys of `nodes` in every epoch of `roots`, for a [`Pass`](crate::Pass). `charter` is the id of the topic's.
    pub fn keyring<'a>(
        recipient: &PublicHalf,
        charter: u64,
        nodes: impl IntoIterator<Item = &'a Node>,
        roots: impl IntoIterator<Item = (u32, &'a Root)>,
    ) -> Result<Self, Refusal> {
        let (nodes, roots): (Vec<_>, BTreeMap<_, _>) = (nodes.into_iter().collect(), roots.into_iter().collect());
        let of_nodes: usize = nodes.iter().map(|node| 5 + node.prefix.len() + 32 * roots.len()).sum();
        // With room for all, since growing would leave a copy behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(4 + 4 * roots.len() + of_nodes));
        bytes.extend((roots.len() as u32).to_le_bytes());
        bytes.extend(roots.keys().flat_map(|epoch| epoch.to_le_bytes()));
        for node in nodes {
            bytes.push(node.is_branch.into());
            bytes.extend((node.prefix.len() as u32).to_le_bytes());
            bytes.extend(node.prefix.bytes());
            roots.values().for_each(|root| bytes.extend_from_slice(&*root.secret_of(node).0));
        }
        Self::new(recipient, &purpose(charter), &bytes)
    }
}

#[derive(Default)]
pub(super) struct Keyring {
    epochs: Vec<u32>,
    /// Each with a secret for each epoch.
    nodes: Vec<(Node, Zeroizing<Vec<[u8; 32]>>)>,
}

impl Keyring {
    pub(super) fn open(wrapped: &Wrapped, identity: &Identity, charter: u64) -> Option<Self> {
        Self::read(Fields(&wrapped.open(identity, &purpose(charter))?)).ok()
    }

    fn read(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let epochs = (0..fields.u32()?).map(|_| fields.u32()).collect::<Result<Vec<_>, _>>()?;
        let mut nodes = Vec::new();
        while !fields.0.is_empty() {
            let (is_branch, length) = (fields.u8()? == 1, fields.u32()?);
            let node = Node { prefix: fields.text(length as usize)?.to_owned(), is_branch };
            nodes.push((node, Zeroizing::new(fields.bytes(32 * epochs.len())?.as_chunks().0.to_vec())));
        }
        Ok(Self { epochs, nodes })
    }

    /// Oldest first.
    pub(super) fn epochs(&self) -> &[u32] {
        &self.epochs
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|(node, _)| node)
    }

    pub(super) fn key(&self, prefix: &str, epoch: u32) -> Option<PathKey> {
        let nth = self.epochs.binary_search(&epoch).ok()?;
        self.nodes.iter().find_map(|(node, secrets)| {
            let (segments, secret) = (node.down_to(prefix)?, Secret::new(secrets[nth]));
            Some(PathKey::new(if node.is_branch {
                secret.descend(segments).derive(Purpose::Path, &[])
            } else {
                secret
            }))
        })
    }
}
