//! Reliable messaging.

pub(crate) mod sending;
mod vocabulary;
