//! The bridges between Tidings and other brokers.
