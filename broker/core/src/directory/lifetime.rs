//! Starting all that the catalog names, and stopping it.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use tidings_store::LogId;
use tidings_wire::{Code, Limits, Refusal};

use super::{Directory, Keeper, follow, stopping, upkeep};
use crate::catalog::CatalogState;
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::topic::Topic;
use crate::workers::blocking;
use crate::{access, claims};

impl Directory {
    /// Starts the catalog's durables and topics, and finishes what a crash cut short.
    pub(crate) async fn start(self: &Arc<Self>) -> Result<(), Refusal> {
        let keeper = self.keeper.lock().await;
        let keeper = keeper.as_ref().ok_or_else(stopping)?;
        // First, so that no change goes unnoticed.
        let revisions = keeper.cloud.revisions();
        let (catalog, is_alone) = (keeper.cloud.current(), !self.resources.peers.exist());
        self.start_guard(keeper).await?;
        let has_transactions = remove_strays(keeper, catalog.clone()).await?.contains(&LogId::TRANSACTIONS);
        self.start_durables(catalog.clone()).await?;
        self.resources.peers.revision.send_replace(catalog.revision);
        for name in catalog.topics.keys() {
            match self.start_topic(keeper, name).await {
                Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
                _ => {}
            }
        }
        self.registry.write().revision = catalog.revision;
        if has_transactions || !is_alone {
            let log = self.follow_transactions(keeper).await?;
            if is_alone {
                self.carrier(&log).await?;
            }
        }
        if is_alone {
            self.tend_feeds(keeper).await;
        }
        tokio::spawn(follow::run(self.this.clone(), revisions));
        tokio::spawn(upkeep::run(self.this.clone()));
        tokio::spawn(claims::keep_telling(self.this.clone()));
        if self.resources.guard.is_some() {
            tokio::spawn(access::keep_watch(self.this.clone()));
            tokio::spawn(access::follow_kmc(self.this.clone()));
        }
        Ok(())
    }

    async fn start_durables(&self, catalog: Arc<CatalogState>) -> Result<(), Refusal> {
        // Limits that were lowered since must not cost a durable its backlog.
        let compile = move || {
            let durables = catalog.durables.iter().map(|(name, definition)| {
                Durable::compile(name, (**definition).clone(), &Limits::highest())
                    .map_err(|cause| storage_failure(format_args!("durable `{name}`: {cause}")))
            });
            durables.collect::<Result<Vec<_>, _>>()
        };
        let durables = blocking(compile).await?;
        durables.into_iter().for_each(|durable| self.enter(&mut self.registry.write(), Arc::new(durable)));
        Ok(())
    }

    /// The broker's own topic of transactions, which is made if this is its first use.
    pub(crate) async fn transaction_log(self: &Arc<Self>) -> Result<Arc<Topic>, Refusal> {
        match self.transactions.log() {
            Some(log) => Ok(log),
            None => self.change("", |directory, keeper, _| Box::pin(directory.follow_transactions(keeper))).await,
        }
    }

    /// `None` once the broker is stopping.
    pub(crate) fn running(this: &Weak<Self>) -> Option<Arc<Self>> {
        this.upgrade().filter(|directory| !directory.registry.read().is_stopping)
    }

    /// Waits until the broker is stopping.
    pub(crate) async fn stopping(&self) {
        let closing = self.closing.notified();
        if !self.registry.read().is_stopping {
            closing.await;
        }
    }

    /// Stores and delivers what is under way, then closes every session and gives up the data folder.
    pub(crate) async fn stop(&self) {
        self.registry.write().is_stopping = true;
        self.closing.notify_waiters();
        let keeper = self.keeper.lock().await.take();
        self.upkeep.interrupt();
        self.transactions.stop().await;
        futures_util::future::join_all(self.topics().iter().map(|topic| topic.stop(false))).await;
        let consumers =
            self.durables("", usize::MAX).into_iter().flat_map(|it| it.life.attendance.lock().consumers.clone());
        for client in
            self.clients(0, usize::MAX, None).into_iter().chain(consumers.map(|consumer| consumer.client.clone()))
        {
            client.outbox.close(Some(stopping()));
        }
        drop(keeper);
    }
}

/// Removes the logs of deleted topics, and returns all that there were.
async fn remove_strays(keeper: &Keeper, catalog: Arc<CatalogState>) -> Result<Vec<LogId>, Refusal> {
    let folder = keeper.folder.clone();
    blocking(move || {
        let defined: BTreeSet<_> =
            catalog.topics.values().map(|definition| definition.id).chain([LogId::CATALOG.topic]).collect();
        let logs = folder.logs().map_err(storage_failure)?;
        let strays = || logs.iter().filter(|log| !defined.contains(&log.topic));
        if strays().any(|log| log.topic > catalog.revision) {
            return Err(storage_failure("the catalog is older than the logs beside it; restore them together"));
        }
        strays().try_for_each(|&log| folder.remove_log(log)).map_err(storage_failure)?;
        Ok(logs)
    })
    .await
}
