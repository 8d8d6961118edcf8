//! Reliable messaging: WS-ReliableMessaging 1.0 and 1.1, and WS-Reliability 1.1. `docs/reliable-soap.md` is the manual.

pub(crate) mod receiving;
pub(crate) mod sending;
pub(crate) mod vocabulary;
