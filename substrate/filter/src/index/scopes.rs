//! Path patterns. The filters that share a pattern form a scope, and a message meets only the scopes that cover it.

use tidings_wire::{Pattern, Segment};

use super::sealed::Sieves;
use super::tables::Ids;
use super::trie::{ROOT, Trie};
use crate::bytes::same;
use crate::need::{Edge, EdgeKind};

/// The parts of a message that clues are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Path,
    Headers,
    Text,
    Document,
}

#[derive(Debug, Default)]
pub(super) struct Scope {
    /// The groups that are evaluated for every message of the scope.
    pub(super) unfiled: Ids,
    /// How many probes the scope has for each [`Part`].
    pub(super) probes: [u32; 4],
    /// The groups that have routing tokens, which are filed under nothing else.
    pub(super) sieves: Option<Box<Sieves>>,
}

pub(super) fn edges_of(pattern: &Pattern) -> impl Iterator<Item = Edge<'_>> {
    pattern.segments().map(|segment| match segment {
        Segment::Literal(name) => Edge { kind: EdgeKind::Name, label: name.as_bytes() },
        Segment::One => Edge::bare(EdgeKind::AnyName),
        Segment::Rest => Edge::bare(EdgeKind::Below),
    })
}

/// The scopes that cover a path. They are kept for the next message, which often has the same.
#[derive(Debug, Default)]
pub(super) struct Covering {
    path: String,
    version: u64,
    /// In rising order.
    scopes: Vec<u32>,
    /// Nodes still to be tried, each with the offset of the path's next segment.
    pending: Vec<(u32, usize)>,
}

impl Covering {
    #[inline]
    pub(super) fn of(&mut self, path: &str, trie: &Trie<Scope>) -> &[u32] {
        if self.version != trie.version() || !same(self.path.as_bytes(), path.as_bytes()) {
            self.search(path, trie);
        }
        &self.scopes
    }

    /// Those of the path that was last asked about.
    pub(super) fn last(&self) -> &[u32] {
        &self.scopes
    }

    fn search(&mut self, path: &str, trie: &Trie<Scope>) {
        path.clone_into(&mut self.path);
        self.version = trie.version();
        self.scopes.clear();
        self.pending.push((ROOT, 0));
        while let Some((node, offset)) = self.pending.pop() {
            if let Some(rest) = trie.child(node, Edge::bare(EdgeKind::Below)) {
                self.scopes.push(rest);
            }
            let Some(rest) = path.as_bytes().get(offset..) else {
                if trie[node].users > 0 {
                    self.scopes.push(node);
                }
                continue;
            };
            let label = &rest[..rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len())];
            let next = offset + label.len() + 1;
            if let Some(child) = trie.child(node, Edge { kind: EdgeKind::Name, label }) {
                self.pending.push((child, next));
            }
            if let Some(child) = trie.child(node, Edge::bare(EdgeKind::AnyName)) {
                self.pending.push((child, next));
            }
        }
        self.scopes.sort_unstable();
    }
}
