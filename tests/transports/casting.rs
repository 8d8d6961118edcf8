//! Multicast from a broker to its subscribers.
