//! A PUBLISH as a record, and a record as a PUBLISH.

mod correlation;
mod inward;
mod mark;
mod outward;

pub(crate) use self::inward::{Envelope, Workbench};
pub(crate) use self::mark::{Mark, Origin};
pub(crate) use self::outward::put_properties;
