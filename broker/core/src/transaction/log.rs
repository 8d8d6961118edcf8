//! The broker's own topic of transactions, and the carrier that runs wherever that is led.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_store::{DataFolder, LogId};
use tidings_wire::Refusal;
use tidings_wire::admin::{Storage, WhenFull};

use super::carrier::{BOOKMARK, Carrier, NAME, PAUSE_AFTER_FAILURE, holding};
use crate::cloud::Placement;
use crate::directory::Directory;
use crate::log::{Holds, Retention};
use crate::state::{Memory, Progress};
use crate::topic::{NewTopic, Plan, Topic, stopping};

/// What has been carried is kept a while, for a backup that is being taken meanwhile.
const RETENTION: Retention =
    Retention { keep: Duration::from_secs(24 * 3600), max_size: 256 << 20, when_full: WhenFull::Refuse };

#[derive(Default)]
pub(crate) struct Transactions {
    /// A broker on its own opens it on first use.
    log: Mutex<Option<Arc<Topic>>>,
    /// Empty once the broker has stopped.
    folder: Mutex<Option<Arc<DataFolder>>>,
    /// How far the log said that they had been carried, when this broker began to lead it.
    recorded: AtomicU64,
    carrier: tokio::sync::Mutex<Option<Arc<Carrier>>>,
}

impl Topic {
    pub(crate) fn holds_transactions(&self) -> bool {
        self.log.topic == LogId::TRANSACTIONS.topic
    }
}

impl Transactions {
    pub(crate) fn log(&self) -> Option<Arc<Topic>> {
        self.log.lock().clone()
    }

    /// Takes no more transactions, and carries what it can of those that are committed.
    pub(crate) async fn stop(&self) {
        self.folder.lock().take();
        if let Some(carrier) = self.carrier.lock().await.take() {
            carrier.stop().await;
        }
        if let Some(log) = self.log() {
            log.stop(false).await;
        }
    }
}

impl Directory {
    /// Opens the log, or tells it where it is to be kept now. Callers take turns.
    pub(crate) async fn place_transactions(
        self: &Arc<Self>,
        folder: &Arc<DataFolder>,
        placement: Placement,
    ) -> Result<Arc<Topic>, Refusal> {
        if let Some(log) = self.transactions.log() {
            if log.placement() != placement {
                log.place(placement).await;
            }
            return Ok(log);
        }
        let memory = Memory { producers: self.resources.limits.producers, ids: 0, id_age: Duration::ZERO };
        let plan = Plan {
            name: NAME.to_owned(),
            log: LogId::TRANSACTIONS,
            storage: Storage::Disk,
            retention: RETENTION,
            memory,
            placement,
        };
        let new = NewTopic::open(plan, folder.clone(), self).await?;
        let log = new.topic().clone();
        (*self.transactions.log.lock(), *self.transactions.folder.lock()) = (Some(log.clone()), Some(folder.clone()));
        new.start(self, Vec::new());
        Ok(log)
    }

    /// Everything is kept until the carrier says how far it has got.
    pub(crate) fn lead_transactions(
        &self,
        log: &Arc<Topic>,
        recorded: &HashMap<u64, Progress>,
        take_office: impl FnOnce(),
    ) -> Holds {
        self.transactions.recorded.store(recorded.get(&BOOKMARK).map_or(0, Progress::floor), Relaxed);
        take_office();
        let (directory, log, tenure) = (self.this.clone(), log.clone(), log.tenure_as_leader());
        tokio::spawn(async move {
            while log.tenure_as_leader() == tenure && !log.is_stopped() {
                let refusal = directory.upgrade()?.carrier(&log).await.err()?;
                tracing::debug!(%refusal, "transactions cannot be carried yet");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            Some(())
        });
        holding(0)
    }

    /// The carrier of the log's present tenure here.
    pub(crate) async fn carrier(self: &Arc<Self>, log: &Arc<Topic>) -> Result<Arc<Carrier>, Refusal> {
        let mut running = self.transactions.carrier.lock().await;
        let tenure = log.tenure_as_leader().ok_or_else(|| log.not_leader())?;
        if let Some(carrier) = running.as_ref().filter(|carrier| carrier.tenure == tenure) {
            return Ok(carrier.clone());
        }
        if let Some(earlier) = running.take() {
            earlier.stop().await;
        }
        let folder = self.transactions.folder.lock().clone().ok_or_else(stopping)?;
        let carrier = Carrier::start(self, log, tenure, folder, self.transactions.recorded.load(Relaxed)).await?;
        Ok(running.insert(carrier).clone())
    }
}
