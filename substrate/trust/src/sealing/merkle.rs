//! The Merkle tree of a batch. It has the shape of RFC 6962's: a node without a sibling moves up unchanged.

pub(super) type Hash = [u8; 32];

pub(super) const MOST_LEAVES: usize = 256;
const MOST_LEVELS: usize = MOST_LEAVES.ilog2() as usize;

/// BLAKE3's keys, which keep a leaf from passing for a node.
const LEAF: &[u8; 32] = b"tidings 1 merkle tree, leaf hash";
const NODE: &[u8; 32] = b"tidings 1 merkle tree, node hash";

/// The hash of the parts, end to end.
#[inline]
pub(super) fn leaf(parts: &[&[u8]]) -> Hash {
    let mut hasher = blake3::Hasher::new_keyed(LEAF);
    parts.iter().fold(&mut hasher, |hasher, part| hasher.update(part)).finalize().into()
}

fn parent(children: &[Hash; 2]) -> Hash {
    blake3::keyed_hash(NODE, children.as_flattened()).into()
}

/// For each level below the root, from the leaves up: its width, and the place in it of the node above leaf `index`.
fn levels(leaves: usize, index: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some((leaves, index)), |(width, place)| Some((width.div_ceil(2), place / 2)))
        .take_while(|&(width, _)| width > 1)
}

/// The leaves and, once it is grown, each level above them in turn.
#[derive(Default)]
pub(super) struct Tree {
    nodes: Vec<Hash>,
    leaves: usize,
}

impl Tree {
    pub(super) fn leaves(&self) -> usize {
        self.leaves
    }

    pub(super) fn push(&mut self, leaf: Hash) {
        self.nodes.push(leaf);
        self.leaves += 1;
    }

    /// Gives the root. There must be a leaf.
    pub(super) fn grow(&mut self) -> Hash {
        self.nodes.reserve(self.leaves + MOST_LEVELS);
        for (width, _) in levels(self.leaves, 0) {
            let end = self.nodes.len();
            for left in (end - width..end).step_by(2) {
                self.nodes.push(self.nodes[left..end].first_chunk().map_or(self.nodes[left], parent));
            }
        }
        self.nodes[self.nodes.len() - 1]
    }

    /// Appends the siblings on the way from a leaf to the root.
    pub(super) fn put_path(&self, index: usize, out: &mut Vec<u8>) {
        let mut start = 0;
        for (width, place) in levels(self.leaves, index) {
            if place ^ 1 < width {
                out.extend_from_slice(&self.nodes[start + (place ^ 1)]);
            }
            start += width;
        }
    }
}

/// Works out roots. It remembers the last hash of each level, so a batch's records in order cost about one each.
#[derive(Default)]
pub(super) struct Climber([Option<([Hash; 2], Hash)>; MOST_LEVELS]);

impl Climber {
    /// `None` if `path` is not as long as that of this leaf is.
    pub(super) fn root(&mut self, leaf: Hash, index: usize, leaves: usize, path: &[Hash]) -> Option<Hash> {
        let (mut node, mut siblings) = (leaf, path.iter());
        for ((width, place), last) in levels(leaves, index).zip(&mut self.0) {
            if place ^ 1 < width {
                let sibling = siblings.next()?;
                let (left, right) = if place % 2 == 0 { (&node, sibling) } else { (sibling, &node) };
                node = match last {
                    Some((known, hash)) if known[0] == *left && known[1] == *right => *hash,
                    _ => last.insert(([*left, *right], parent(&[*left, *right]))).1,
                };
            }
        }
        (index < leaves && siblings.next().is_none()).then_some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As RFC 6962 defines it, in section 2.1.
    fn root_by_definition(leaves: &[Hash]) -> Hash {
        if let [only] = leaves {
            return *only;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        parent(&[root_by_definition(left), root_by_definition(right)])
    }

    #[test]
    fn every_leaf_of_every_size_of_tree_climbs_to_the_root_and_from_its_own_place_alone() {
        let mut climber = Climber::default();
        for count in (1..=40).chain([127, 128, 129, 255, MOST_LEAVES]) {
            let leaves: Vec<_> = (0..count).map(|nth| leaf(&[&nth.to_le_bytes()])).collect();
            let mut tree = Tree::default();
            leaves.iter().for_each(|leaf| tree.push(*leaf));
            let root = tree.grow();
            assert_eq!(root, root_by_definition(&leaves));

            for (index, leaf) in leaves.iter().enumerate() {
                let mut path = Vec::new();
                tree.put_path(index, &mut path);
                assert_eq!(climber.root(*leaf, index, count, path.as_chunks().0), Some(root));
                assert_ne!(climber.root(*leaf, index + 1, count, path.as_chunks().0), Some(root));
            }
        }
    }
}
