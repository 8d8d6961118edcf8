//! The tree of a sealed topic's keys in one epoch, and how much of it a grant releases.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidings_wire::{Pattern, Segment};
use zeroize::Zeroizing;

use crate::random;

/// What a key is derived for. It is the first byte that is hashed, so no two purposes meet.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Child = 1,
    Path = 2,
    Id = 3,
    Token = 4,
    Cipher = 5,
}

/// 256 bits that are wiped when dropped.
#[derive(Clone)]
pub(super) struct Secret(pub(super) Zeroizing<[u8; 32]>);

impl Secret {
    pub(super) fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    pub(super) fn derive(&self, purpose: Purpose, input: &[u8]) -> Self {
        let mut hasher = Zeroizing::new(blake3::Hasher::new_keyed(&self.0));
        Self::new(hasher.update(&[purpose as u8]).update(input).finalize().into())
    }

    /// From the secret of a node to that of the node `segments` below it.
    pub(super) fn descend<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Self {
        segments.fold(self.clone(), |node, segment| node.derive(Purpose::Child, segment.as_bytes()))
    }
}

/// That from which all of a topic's keys in one epoch derive. Only the KMC holds it.
#[derive(Clone)]
pub struct Root(Secret);

impl Root {
    /// A new one, for a new epoch.
    pub fn generate() -> Self {
        Self(Secret::new(random()))
    }

    /// The reverse of [`Root::as_bytes`].
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self(Secret::new(*bytes))
    }

    /// The secret, to be stored encrypted.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }

    pub(super) fn secret_of(&self, node: &Node) -> Secret {
        let top = Secret::new(blake3::derive_key("tidings 1 topic keys", self.as_bytes()));
        let secret = top.descend(node.prefix.split('/'));
        if node.is_branch { secret } else { secret.derive(Purpose::Path, &[]) }
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Root").finish_non_exhaustive()
    }
}

/// A place in the tree of keys. It is shown as the pattern of the paths that its key opens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node {
    pub(super) prefix: String,
    /// Otherwise it opens one path alone, which is shorter than the depth.
    pub(super) is_branch: bool,
}

impl Node {
    /// The path prefix, which begins with the topic.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether its key opens all that the key of `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_branch && self.down_to(&other.prefix).is_some())
    }

    /// The segments that lead from here to `prefix`, if its key opens that.
    pub(super) fn down_to<'a>(&self, prefix: &'a str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
        let rest = prefix.strip_prefix(&self.prefix)?;
        (rest.is_empty() || (self.is_branch && rest.starts_with('/'))).then(|| rest.split('/').skip(1))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.prefix, if self.is_branch { "/**" } else { "" })
    }
}

/// The key that a grant's pattern needs in one sealed topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Release {
    /// It opens what the pattern selects, and no more.
    Exact(Node),
    /// It also opens paths that the pattern does not select, and only brokers keep those from the holder.
    Wider(Node),
    /// The pattern does not reach the topic, or has a wildcard before a literal within the depth.
    Nothing,
}

impl Release {
    /// What `pattern` releases in `topic`, whose keys go `depth` segments deep.
    ///
    /// ```
    /// use tidings_trust::Release;
    ///
    /// let release = |pattern: &str| Release::of(&pattern.parse().unwrap(), "payments", 2);
    /// assert!(matches!(release("payments/acme/**"), Release::Exact(_)));
    /// assert!(matches!(release("payments/acme/eu"), Release::Wider(node) if node.to_string() == "payments/acme/**"));
    /// assert_eq!(release("alarms/**"), Release::Nothing);
    /// ```
    pub fn of(pattern: &Pattern, topic: &str, depth: u8) -> Self {
        if !pattern.reaches(topic) {
            return Self::Nothing;
        }
        let depth = usize::from(depth.max(1));
        let is_literal = |segment: &Segment<'_>| matches!(segment, Segment::Literal(_));
        // The topic stands in for the first segment, though `**` goes on beyond it.
        let below: Vec<_> = pattern.segments().skip(usize::from(pattern.as_str() != "**")).collect();
        let (fixed, rest) = below.split_at(below.iter().take(depth - 1).take_while(|it| is_literal(it)).count());
        let spare = depth - 1 - fixed.len();
        if rest.iter().take(spare).any(is_literal) {
            return Self::Nothing;
        }
        let segments: Vec<_> =
            [topic].into_iter().chain(pattern.as_str().split('/').skip(1).take(fixed.len())).collect();
        let node = Node { prefix: segments.join("/"), is_branch: spare == 0 || !rest.is_empty() };
        if !node.is_branch || rest == [Segment::Rest] { Self::Exact(node) } else { Self::Wider(node) }
    }

    /// The node, however wide.
    pub fn into_node(self) -> Option<Node> {
        match self {
            Self::Exact(node) | Self::Wider(node) => Some(node),
            Self::Nothing => None,
        }
    }
}

/// The segments of `path` that choose its key: the first `depth`, or all if it has fewer.
#[inline]
pub(super) fn key_prefix(path: &str, depth: u8) -> &str {
    let mut slashes = path.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
    slashes.nth(depth.saturating_sub(1).into()).map_or(path, |(end, _)| &path[..end])
}

/// The key of one prefix in one epoch. Neither it nor a node's secret encrypts by itself.
pub(super) struct PathKey {
    pub(super) id: u64,
    pub(super) secret: Secret,
    tokens: Secret,
}

impl PathKey {
    pub(super) fn new(secret: Secret) -> Self {
        let id = first_word(&secret.derive(Purpose::Id, &[]).0);
        Self { id, tokens: secret.derive(Purpose::Token, &[]), secret }
    }

    /// The routing token of an encoded field and value.
    pub(super) fn token(&self, value: &[u8]) -> u64 {
        first_word(blake3::keyed_hash(&self.tokens.0, value).as_bytes())
    }
}

fn first_word(hash: &[u8; 32]) -> u64 {
    u64::from_le_bytes(hash.as_chunks().0[0])
}
