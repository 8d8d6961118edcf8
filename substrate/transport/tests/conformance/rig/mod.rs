//! The settings that a check runs in, and the two ends of a link.

mod cloud;
mod end;
mod stage;
mod suite;

pub(crate) use self::cloud::Cloud;
pub(crate) use self::end::{End, frame, frames};
pub(crate) use self::stage::{Stage, promptly};
pub(crate) use self::suite::{Setting, Suite, everywhere};
