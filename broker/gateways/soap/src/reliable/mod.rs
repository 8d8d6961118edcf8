//! Reliable messaging.

mod vocabulary;
