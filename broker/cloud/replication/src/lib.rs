//! Keeps the logs of Tidings topics on several brokers.
//!
//! Each log is a Raft group. A [`Group`] is one broker's part in one, as a state machine without clock, socket or
//! thread. [`Replication`] runs many of them under tokio. `docs/replication.md` describes the mechanism.

mod driver;
mod group;
mod host;
mod member;
mod news;
mod packet;
mod plan;
mod proposer;
mod roster;
mod scene;

pub use driver::{Dial, Replica, Replication};
pub use group::{Group, Output};
pub use host::{Host, Settings};
pub use news::News;
pub use plan::{Holding, Plan, ReplicaState, ReplicaStatus, Status};
pub use proposer::{Proposer, Slot};
