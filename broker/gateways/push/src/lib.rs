//! Webhooks: durables that post their messages to URLs. `docs/webhooks.md` is the manual.
//!
//! [`Webhooks`] is the runner that a broker is given. The [`AllowList`] and the [`Sender`] know nothing of webhooks, and
//! serve whatever else calls a URL that a user has chosen.

mod allow;
mod sender;
mod webhook;

pub use allow::{AllowList, Destination, Target};
pub use sender::{Reply, Roots, SendError, Sender};
pub use tidings_core::duty::fingerprint;
pub use webhook::Webhooks;
