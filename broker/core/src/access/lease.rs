//! What time does to a policy: grants and tokens lapse, and a broker that is cut off may have missed a revocation.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal};

use crate::directory::Directory;

/// The wall clock can jump, so it is looked at rather than slept on.
const GLANCE: Duration = Duration::from_millis(250);
const LONGEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(10);

pub(super) struct Lease {
    length: Duration,
    renewed: Mutex<Instant>,
    has_ended: AtomicBool,
}

impl Lease {
    pub(super) fn new(length: Duration) -> Self {
        Self { length, renewed: Mutex::new(Instant::now()), has_ended: AtomicBool::new(false) }
    }

    /// The policy in force was the latest a moment ago.
    pub(super) fn renew(&self) {
        *self.renewed.lock() = Instant::now();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        if !self.has_ended() {
            return Ok(());
        }
        let cause = format_args!(
            "this broker has heard from neither the KMC nor a majority of its cloud for {}, and so cannot know who has \
             been revoked; use another (the setting is security.lease)",
            show_duration(self.length)
        );
        Err(Refusal::new(Code::Unavailable, cause))
    }

    /// Says whether it has just ended, or begun again.
    fn look(&self) -> bool {
        let has_ended = self.renewed.lock().elapsed() > self.length;
        self.has_ended.swap(has_ended, Relaxed) != has_ended
    }
}

/// Runs until the broker stops.
pub(crate) async fn keep_watch(this: Weak<Directory>) {
    let lapses = async {
        while let Some(directory) = Directory::running(&this)
            && let Some(guard) = &directory.resources.guard
        {
            let is_news = guard.lease.look();
            if let (true, Err(refusal)) = (is_news, guard.lease.check()) {
                tracing::error!(%refusal, "the policy's lease has ended");
            }
            if is_news || guard.has_lapse_come() {
                let _turn = guard.turn.lock().await;
                directory.review().await;
            }
            drop(directory);
            tokio::time::sleep(GLANCE).await;
        }
    };
    tokio::select! {
        () = lapses => {}
        _ = renew(&this) => {}
    }
}

async fn renew(this: &Weak<Directory>) -> Option<()> {
    loop {
        let directory = Directory::running(this)?;
        let lease = &directory.resources.guard.as_ref()?.lease;
        // A broker on its own is never cut off.
        if directory.refresh().await.is_ok() {
            lease.renew();
        }
        let pause = if lease.has_ended() { GLANCE } else { (lease.length / 4).min(LONGEST_BETWEEN_RENEWALS) };
        drop(directory);
        tokio::time::sleep(pause).await;
    }
}
