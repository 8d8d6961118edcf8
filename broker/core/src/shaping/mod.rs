//! Applies services for subscribers that cannot do so themselves, such as those of gateways.
//!
//! ```text
//! lane or queue ─▶ outbox ─▶ inlet ─▶ supply ─▶ pipeline ─▶ outbox ─▶ Event::Shaped
//!       ▲                                          │
//!       └───────────────── credit ─────────────────┘
//! ```
//!
//! The outbox diverts a shaped subscription's events to a `shaper`, a task of its own, so that the services are fed
//! while the connection is blocked. Credit holds back that subscription alone when they are full.

mod account;
mod allowance;
mod gauge;
mod inlets;
mod options;
mod output;
mod shaper;
mod supply;
mod tickets;

pub(crate) use self::account::Account;
pub(crate) use self::allowance::Allowance;
pub(crate) use self::inlets::Inlets;
pub use self::options::Shaping;
pub use self::output::{Members, Shaped, ShapedMessage, Withheld, Yield};
pub(crate) use self::shaper::{Recipe, Shaper};
pub(crate) use self::supply::{CREDIT, Supply};
