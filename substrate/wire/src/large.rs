//! The records of a message that is too large to be held whole. `docs/large-messages.md` describes their life.
//!
//! ```text
//! fragment section = transfer: u64 | number, from 0: u32
//! manifest section = transfer: u64 | size of the whole: u64 | size of a fragment: u32
//! ```
//!
//! Brokers read only these. Checksums lie in the bodies, where sealing hides them.

use crate::codec::{Fields, Malformed};
use crate::record::{FLAG_LARGE, FRAGMENT, MANIFEST};
use crate::seal::SEALING_OVERHEAD;
use crate::units::show_size;
use crate::{Code, INBOX, Limits, Record, Refusal, Transaction, topic_of};

/// What a record is to a large message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A piece of its body, which takes no position.
    Fragment(Fragment),
    /// All of it but the body. It comes last, and takes the position.
    Manifest(Manifest),
}

/// Which piece of which body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// The id that the topic gave the transfer.
    pub transfer: u64,
    /// From 0.
    pub number: u32,
}

/// Which transfer carried a body, and how that was cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The id that the topic gave the transfer.
    pub transfer: u64,
    /// The bytes of the whole body.
    pub size: u64,
    /// The bytes of it in each fragment but the last.
    pub fragment_size: u32,
}

impl Fragment {
    /// The most that a fragment's body may hold beside its piece.
    pub const OVERHEAD: usize = 16;
}

impl Manifest {
    /// A topic remembers where each fragment is, so their number is bounded.
    pub const MOST_FRAGMENTS: u64 = 1 << 17;

    /// How many fragments there are.
    pub fn fragments(&self) -> u64 {
        self.size.div_ceil(self.fragment_size.max(1).into())
    }

    /// Why no condition on the body has an answer.
    pub fn why_unread(&self, limits: &Limits) -> String {
        let (size, limit) = (show_size(self.size), show_size(limits.message_size as u64));
        format!(
            "the body has {size}, and filters read at most {limit} (the broker's limits.message_size); select it by its \
             path or headers"
        )
    }
}

impl Part {
    /// Calls `visit` with its section's tag and bytes.
    #[cold]
    pub(crate) fn as_section(&self, visit: impl FnOnce(u8, &[u8])) {
        match self {
            Self::Fragment(Fragment { transfer, number }) => {
                visit(FRAGMENT, &[&transfer.to_le_bytes()[..], &number.to_le_bytes()].concat());
            }
            Self::Manifest(Manifest { transfer, size, fragment_size }) => {
                visit(
                    MANIFEST,
                    &[&transfer.to_le_bytes()[..], &size.to_le_bytes(), &fragment_size.to_le_bytes()].concat(),
                );
            }
        }
    }

    pub(crate) fn read(tag: u8, bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        let transfer = fields.u64()?;
        let part = match tag {
            FRAGMENT => Self::Fragment(Fragment { transfer, number: fields.u32()? }),
            _ => Self::Manifest(Manifest { transfer, size: fields.u64()?, fragment_size: fields.u32()? }),
        };
        let is_possible = match part {
            Self::Fragment(_) => true,
            Self::Manifest(it) => it.fragment_size > 0 && it.fragments() <= Manifest::MOST_FRAGMENTS,
        };
        (is_possible && fields.0.is_empty())
            .then_some(part)
            .ok_or(Malformed("its fragment or manifest section is impossible"))
    }
}

impl Record<'_> {
    /// Whether its body stands for one that is too large to be held whole. What is delivered so is a manifest.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.flags() & FLAG_LARGE != 0
    }

    /// What it is to a large message.
    #[inline]
    pub fn part(&self) -> Option<Part> {
        let read = |tag| Part::read(tag, self.section(tag)?).ok();
        if self.is_large() { read(FRAGMENT).or_else(|| read(MANIFEST)) } else { None }
    }

    /// Its manifest section, if it closes a large message.
    #[inline]
    pub fn manifest(&self) -> Option<Manifest> {
        if let Part::Manifest(manifest) = self.part()? { Some(manifest) } else { None }
    }

    /// Its fragment section, if it is a piece of one.
    #[inline]
    pub fn fragment(&self) -> Option<Fragment> {
        if let Part::Fragment(fragment) = self.part()? { Some(fragment) } else { None }
    }

    /// Of a fragment, sealed or not: how much of its transfer's room it takes.
    pub fn piece_size(&self) -> usize {
        self.body().len().saturating_sub(Fragment::OVERHEAD + if self.is_opaque() { SEALING_OVERHEAD } else { 0 })
    }
}

/// Fragments need a log to wait in, and a caller or an inbox's owner could not fetch them.
#[cold]
pub(crate) fn check_use(path: &str, is_request: bool, retains: bool, limits: &Limits) -> Result<(), Refusal> {
    let what = match topic_of(path) {
        _ if is_request => "a request",
        _ if retains => "a retained message",
        INBOX => "a message to an inbox",
        Transaction::PATH => "a transaction",
        _ => return Ok(()),
    };
    let limit = show_size(limits.message_size as u64);
    let cause = format_args!(
        "{what} cannot be fragmented, so its body may have at most {limit}; the broker's setting is limits.message_size"
    );
    Err(Refusal::new(Code::Limit, cause))
}
