//! Webhooks: durables that post their messages to URLs. `docs/webhooks.md` is the manual.
//!
//! [`Webhooks`] is the runner that a broker is given. The rest knows nothing of webhooks, and
//! serves whatever else calls a URL that a user has chosen.

mod allow;
mod backoff;
mod sender;
mod tally;
mod webhook;

pub use allow::{AllowList, AllowListCache, Destination, Target};
pub use backoff::Backoff;
pub use sender::{Reply, Roots, SendError, Sender};
pub use tally::Tally;
pub use tidings_core::duty::fingerprint;
pub use webhook::Webhooks;
