//! Peer domains.
