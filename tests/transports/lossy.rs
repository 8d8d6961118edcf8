//! Lossy delivery.
