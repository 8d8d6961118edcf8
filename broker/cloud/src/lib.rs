//! Makes several Tidings brokers act as one.

#[doc(hidden)]
pub mod plan;
