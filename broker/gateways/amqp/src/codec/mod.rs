//! AMQP's bytes.
//!
//! What comes with every message is read and written here, in place and without allocation. The rare performatives go
//! through `fe2o3_amqp_types`, after [`scan`] has found them safe to give it.

pub(crate) mod code;
mod frame;
mod item;
mod performative;
pub(crate) mod put;
mod scan;
#[cfg(test)]
mod tests;

pub(crate) use self::frame::{AMQP_HEADER, Frame, FrameKind, HEART_BEAT, LARGEST_FRAME, SASL_HEADER, put_frame};
pub(crate) use self::item::{Item, Items};
pub(crate) use self::performative::{Answer, Disposition, Flow, Outcome, Performative, State, Transfer};
pub(crate) use self::scan::decode;
