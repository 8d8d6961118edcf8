//! Topics and subscriptions: the one door into a Tidings broker.
//!
//! The native protocol and every gateway do the same: [`Broker::connect`], put requests to the [`Session`], and
//! write out the [`Events`] that come back. Limits, validation and counting happen behind this door, once.
//!
//! A message goes `session` (batched and parsed) → `topic` (ordered and committed by its `log`) → `lane` (matched)
//! → `outbox` (one for each client). A `durable` takes its matches from a lane too, and serves its
//! consumers from the log. What is led by another broker goes there by way of `remote`. `docs/architecture.md` has the picture.

mod access;
mod admin;
pub mod archive;
mod broker;
mod cast;
mod catalog;
mod claims;
mod client;
pub mod cloud;
mod directory;
mod durable;
pub mod duty;
mod event;
mod find;
mod gateway;
mod inspector;
mod lane;
mod log;
mod notes;
mod outbox;
mod remote;
mod resend;
mod resources;

mod session;
mod settings;
mod shaping;
#[doc(hidden)]
pub mod simulation;
mod state;
mod subscription;
mod topic;
mod traffic;
mod transaction;
mod urgency;
mod why;
mod workers;

pub use access::{Credential, KeyCenter, Security};
pub use broker::Broker;
pub use claims::{Claim, IfHeld};
pub use client::{Caller, Handle};
pub use event::{Delivered, Delivery, Event};
pub use notes::{DueNote, Note, Notebook, StoredNote};
pub use outbox::{Closed, Events};
#[doc(hidden)]
pub use remote::reread_letters;

pub use session::{Backlog, Session};
pub use settings::{DurableDefaults, ServiceSettings, Settings, StorageSettings};
pub use shaping::{Members, Shaped, ShapedMessage, Shaping, Withheld, Yield};
#[doc(hidden)]
pub use state::reread_checkpoint;
pub use traffic::Traffic;
pub use urgency::Unwritten;
