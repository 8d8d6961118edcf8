//! Identities, policy, signatures and sealing: what clients, brokers and the KMC share of security.
//!
//! `docs/security.md` says who is trusted with what, and `docs/sealing.md` specifies the bytes.

mod identity;
mod order;
mod policy;
mod rights;
mod sealing;
mod signed;

pub use identity::{Anchor, FileError, Identity, PublicHalf, Token, check_name, write_secret};
pub use order::{
    AccessRequest, AuditRecord, IdentityInfo, IdentityState, KeyInfo, Order, Outcome, Petition, Reply, TeamInfo,
};
pub use policy::{Card, Enrolment, Grant, Invitation, Kind, Pass, Policy, Quota, SESSION, TokenInfo, Wrapped};
pub use rights::Rights;
pub use sealing::{
    Author, Batch, Blinder, Claim, Node, Obstacle, Opened, Opener, Protector, Release, RepeatGuard, Root, Verifier,
    Wallet,
};
pub use signed::{Statement, SubscribeSigner, random};

/// The name that the certificates of a cloud's brokers and KMC all have, and by which those with an identity call them.
pub const BROKER_NAME: &str = "tidings.invalid";
