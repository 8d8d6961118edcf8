//! What only QUIC does.
