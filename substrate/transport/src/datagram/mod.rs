//! The parts of a reliable datagram protocol that UDP and multicast share.
