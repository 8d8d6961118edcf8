//! Starting all that the catalog names, and stopping it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidings_store::LogId;
use tidings_wire::{Limits, Refusal};

use super::{Directory, Keeper, stopping, upkeep};
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::topic::Topic;
use crate::transaction::Carrier;
use crate::workers::blocking;

impl Directory {
    /// Starts the catalog's durables and topics, and finishes what a crash cut short.
    pub(crate) async fn start(self: &Arc<Self>) -> Result<(), Refusal> {
        let keeper = self.keeper.lock().await;
        let keeper = keeper.as_ref().ok_or_else(stopping)?;
        let has_transactions = remove_strays(keeper).await?.contains(&LogId::TRANSACTIONS);
        self.start_durables(keeper).await?;
        let catalog = keeper.catalog.current();
        for name in catalog.topics.keys() {
            self.start_topic(keeper, name).await?;
        }
        self.registry.write().revision = catalog.revision;
        if has_transactions {
            self.start_carrier(keeper).await?;
        }
        let fed = catalog.durables.keys().filter_map(|name| name.strip_prefix("$archive/"));
        for name in fed.filter(|&name| !catalog.topics.contains_key(name)) {
            self.stop_feeding(keeper, name)
                .await
                .unwrap_or_else(|refusal| tracing::warn!(%refusal, "a stray durable stays"));
        }
        for topic in self.topics() {
            if let Err(refusal) = self.feed_archive(keeper, &topic).await {
                tracing::error!(topic = ?topic.name, %refusal, "the archive is not being written");
                *topic.archive_error.lock() = Some(refusal.message);
            }
        }
        tokio::spawn(upkeep::run(self.this.clone()));
        Ok(())
    }

    async fn start_durables(&self, keeper: &Keeper) -> Result<(), Refusal> {
        let catalog = keeper.catalog.current();
        // Limits that were lowered since must not cost a durable its backlog.
        let compile = move || {
            let durables = catalog.durables.iter().map(|(name, definition)| {
                Durable::compile(name, (**definition).clone(), &Limits::highest())
                    .map_err(|cause| storage_failure(format_args!("durable `{name}`: {cause}")))
            });
            durables.collect::<Result<Vec<_>, _>>()
        };
        let durables = blocking(compile).await?;
        durables.into_iter().for_each(|durable| self.enter(Arc::new(durable)));
        Ok(())
    }

    /// The broker's own topic of transactions, which is made if this is its first use.
    pub(crate) async fn transaction_log(self: &Arc<Self>) -> Result<Arc<Topic>, Refusal> {
        if let Some(log) = self.running_transaction_log() {
            return Ok(log);
        }
        self.change("", |directory, keeper, _| Box::pin(directory.start_carrier(keeper))).await
    }

    fn running_transaction_log(&self) -> Option<Arc<Topic>> {
        self.transactions.carrier.lock().as_ref().map(|carrier| carrier.log.clone())
    }

    async fn start_carrier(&self, keeper: &Keeper) -> Result<Arc<Topic>, Refusal> {
        if let Some(log) = self.running_transaction_log() {
            return Ok(log);
        }
        let carrier = Carrier::start(&self.this.upgrade().ok_or_else(stopping)?, keeper.folder.clone()).await?;
        Ok(self.transactions.carrier.lock().insert(Arc::new(carrier)).log.clone())
    }

    /// Stores and delivers what is under way, then closes every session and gives up the data folder.
    pub(crate) async fn stop(&self) {
        self.registry.write().is_stopping = true;
        let keeper = self.keeper.lock().await.take();
        self.upkeep.interrupt();
        let carrier = self.transactions.carrier.lock().clone();
        if let Some(carrier) = carrier {
            carrier.stop().await;
        }
        futures_util::future::join_all(self.topics().iter().map(|topic| topic.stop(false))).await;
        let consumers =
            self.durables("", usize::MAX).into_iter().flat_map(|it| it.life.attendance.lock().consumers.clone());
        for client in self.clients(0, usize::MAX).into_iter().chain(consumers.map(|consumer| consumer.client.clone())) {
            client.outbox.close(Some(stopping()));
        }
        drop(keeper);
    }
}

/// Removes the logs of deleted topics, and returns all that there were.
async fn remove_strays(keeper: &Keeper) -> Result<Vec<LogId>, Refusal> {
    let (catalog, folder) = (keeper.catalog.current(), keeper.folder.clone());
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
