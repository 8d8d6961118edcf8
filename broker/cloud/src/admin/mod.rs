//! Answers operators' and clients' requests about brokers.

mod leave;
mod recover;
mod status;
