//! Pulls credentials for a message that cannot be verified, and goes on while the broker may merely be behind.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tidings_trust::Wallet;
use tidings_wire::admin::Signer;
use tidings_wire::{Record, topic_of};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::shared::Shared;

/// How long a message waits while the broker says that it may be behind.
const UNCONFIRMED_FOR: Duration = Duration::from_secs(60);
/// How long it waits for its key epoch, which a publisher may have had from the KMC before any broker.
const AHEAD_FOR: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Yields the wallet, and whether the broker was sure to be up to date.
pub(super) struct Pull(JoinHandle<Result<(Arc<Wallet>, bool), Error>>);

impl Pull {
    pub(super) fn after(pause: Option<Duration>, shared: Arc<Shared>, cards: Vec<Signer>) -> Self {
        Self(tokio::spawn(async move {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            let unconfirmed = || shared.connection.lock().credentials().map(|it| it.unconfirmed());
            let before = unconfirmed();
            let wallet = shared.pull(cards).await?;
            Ok((wallet, unconfirmed() == before))
        }))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Arc<Wallet>, bool), Error>> {
        self.0.poll_unpin(cx).map(|ended| ended.map_err(|_| Error::stopped())?)
    }
}

impl Drop for Pull {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Since when one message has been pulled for in vain.
#[derive(Default)]
pub(super) struct Vigil(Option<Instant>);

impl Vigil {
    /// The pause before another pull, which doubles the wait so far. `None` if it is time to give up.
    pub(super) fn pause(&mut self, wallet: &Wallet, is_confirmed: bool, record: Record<'_>) -> Option<Duration> {
        let record = record.enclosed().unwrap_or(record);
        let charter = wallet.charter(topic_of(record.path()));
        let is_ahead = record.seal().zip(charter).is_some_and(|(seal, charter)| seal.epoch > charter.epoch);
        let patience = if is_confirmed { is_ahead.then_some(AHEAD_FOR)? } else { UNCONFIRMED_FOR };
        let waited = self.0.get_or_insert_with(Instant::now).elapsed();
        (waited < patience).then(|| waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}
