//! The KMC's bounds. `docs/kmc.md` lists them.

use std::fmt::Display;
use std::time::Duration;

use tidings_wire::{Code, Refusal};

/// The bytes of the policy's text beyond which nothing is added. Every broker holds it, and is sent it at each change.
pub(crate) const POLICY_SIZE: usize = 4 << 20;
pub(crate) const INVITATIONS: usize = 1024;
pub(crate) const TOKENS_EACH: usize = 64;
pub(crate) const REQUESTS_EACH: usize = 16;
pub(crate) const REQUEST_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// Whoever missed the answer to its `Accept` may ask again for so long.
pub(crate) const ACCEPTANCE_LIFE: Duration = Duration::from_secs(3600);
/// The bytes of a pattern, a topic's name or a reason.
pub(crate) const TEXT: usize = 1024;
/// The members that one order names.
pub(crate) const MEMBERS: usize = 1024;
pub(crate) const HOSTS: usize = 64;
pub(crate) const KEY_DEPTH: u8 = 16;
/// A topic that keeps so many epochs gets another only when somebody loses a key.
pub(crate) const EPOCHS: u32 = 4096;
/// The prefixes of one sealed topic that one identity has keys to.
pub(crate) const PREFIXES_EACH: usize = 64;
/// The same, summed over its holders. Revoking them one by one leaves at most a quarter of the square of this in keys.
pub(crate) const TOPIC_PREFIXES: usize = 1024;
/// A topic's held prefixes times its epochs: about a fifth of the policy.
pub(crate) const TOPIC_KEYS: usize = POLICY_SIZE / 256;
pub(crate) const SHORTEST_ROTATION: Duration = Duration::from_secs(1);
/// The items of a list that one answer holds.
pub(crate) const PAGE: usize = 256;
pub(crate) const WARNINGS: usize = 32;

/// How far a petition's time may be from the KMC's.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// Of an asker who has sent more petitions lately, only those are obeyed that are later than the oldest remembered.
pub(crate) const NONCES_EACH: u64 = 1024;
/// Of the orders that need no admin and lengthen the audit log, so many are obeyed in twice [`CLOCK_SKEW`].
pub(crate) const SELF_SERVICE_EACH: u64 = 100;
/// The refusals that the audit log keeps of each identity, and of all strangers together.
pub(crate) const REFUSALS_EACH: u64 = 256;

pub(crate) const LONGEST_FOLLOW: Duration = Duration::from_secs(5);
/// How long a direct asker waits for a broker to report its change in force.
pub(crate) const ENFORCEMENT_WAIT: Duration = Duration::from_secs(8);

pub(crate) fn passed(what: impl Display, limit: impl Display, remedy: &str) -> Refusal {
    Refusal::new(Code::Limit, format_args!("{what} would pass the KMC's limit of {limit}; {remedy}"))
}
