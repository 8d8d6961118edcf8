//! How long a broker may trust that its duties are still its own.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::directory::Directory;

/// Long enough for the catalog to elect a leader between two renewals.
pub(super) const LENGTH: Duration = Duration::from_secs(4);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Whatever takes a duty from this broker is committed later than [`LENGTH`] before the lease's end, or is known here.
pub(super) struct Lease {
    end: watch::Sender<Instant>,
    /// A broker without duties leaves the catalog in peace.
    is_needed: watch::Sender<bool>,
}

impl Lease {
    pub(super) fn new() -> Self {
        Self { end: watch::Sender::new(Instant::now()), is_needed: watch::Sender::new(false) }
    }

    pub(super) fn set_needed(&self, is_needed: bool) {
        self.is_needed.send_replace(is_needed);
    }

    /// Ends when the broker has stopped.
    pub(super) async fn keep(&self, directory: &Directory) -> Option<()> {
        loop {
            self.is_needed.subscribe().wait_for(|&is_needed| is_needed).await.ok()?;
            let asked = Instant::now();
            if directory.resources.peers.cloud().ok()?.refresh().await.is_ok() {
                self.end.send_replace(asked + LENGTH);
                sleep_until(asked + RENEW_EVERY).await;
            } else {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    pub(super) async fn in_force(&self) {
        let _ = self.end.subscribe().wait_for(|&end| Instant::now() < end).await;
    }

    /// A broker on its own has no rival, however late it renews.
    pub(super) async fn lapse(&self, directory: &Directory) {
        loop {
            let end = *self.end.borrow();
            if Instant::now() < end {
                sleep_until(end).await;
            } else if directory.resources.peers.exist() {
                return;
            } else {
                sleep(RENEW_EVERY).await;
            }
        }
    }
}
