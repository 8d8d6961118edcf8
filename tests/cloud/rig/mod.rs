//! Starts clouds, and waits for them to reach a state.

mod cloud;
mod kmc;
mod member;
mod network;
mod numbers;
mod stomp;

use std::time::{Duration, Instant};

pub(crate) use self::cloud::{Cloud, REPLICATED, replicas};
pub(crate) use self::kmc::Kmc;
pub(crate) use self::member::Member;
pub(crate) use self::network::Network;
pub(crate) use self::numbers::{assert_holds, expect, numbered, store_numbers};
pub(crate) use self::stomp::Stomp;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Looks until `look` gives a value. Its last error says what stood in the way.
pub(crate) async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match look().await {
            Ok(value) => return value,
            Err(obstacle) => assert!(began.elapsed() < PATIENCE, "waited in vain until {what}: {obstacle}"),
        }
        // A look can cost a process, and the brokers need the cores.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// For [`until`]: gives `seen` if it is as wanted, and otherwise shows it.
pub(crate) fn require<T: std::fmt::Debug>(seen: T, is_wanted: impl FnOnce(&T) -> bool) -> Result<T, String> {
    if is_wanted(&seen) { Ok(seen) } else { Err(format!("{seen:?}")) }
}
