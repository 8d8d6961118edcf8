//! What every transport must do, held against each of them.
//!
//! A test runs its check in many settings at once: for every scheme, over IPv4 and IPv6, with identities and without,
//! between two hosts on a clean network and on a rough one. It reports each setting that fails. Without network
//! namespaces the clean settings run on loopback, and the rest are skipped.
//!
//! `TIDINGS_TEST_SCHEMES=udp,quic` picks schemes, and `TIDINGS_FAULTS_SEED` the faults of the rough network.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod carrying;
mod ending;
mod listening;
mod rig;
mod trust;

const SCHEMES: [&str; 10] = ["tcp", "tls", "quic", "udp", "mcast", "ptcp", "ws", "wss", "http", "https"];
const WITH_DATAGRAMS: [&str; 3] = ["quic", "udp", "mcast"];

fn picked_schemes() -> Vec<&'static str> {
    let Ok(picked) = std::env::var("TIDINGS_TEST_SCHEMES") else { return SCHEMES.into() };
    picked.split(',').map(|name| SCHEMES.into_iter().find(|&it| it == name).expect("a known scheme")).collect()
}
