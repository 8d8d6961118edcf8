//! The archive of one log: what the core calls.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidings_core::archive::{Archive, Archiving, Source, Stored};
use tidings_wire::Timestamp;
use tokio::sync::Semaphore;

use crate::columns::Columns;
use crate::failure::{Attempt, Failure};
use crate::row::Rows;
use crate::sql::{Pool, Purpose};
use crate::{read, schema, write};

pub(crate) struct SqlArchive {
    source: Source,
    shown_url: String,
    columns: Arc<Columns>,
    pool: Arc<Pool>,
    parsers: Arc<Semaphore>,
    /// Cleared by any failure: the database that comes back may be another, without the tables.
    prepared: AtomicBool,
}

impl SqlArchive {
    pub(crate) fn new(
        source: Source,
        shown_url: String,
        columns: Columns,
        pool: Arc<Pool>,
        parsers: Arc<Semaphore>,
    ) -> Self {
        Self { source, shown_url, columns: Arc::new(columns), pool, parsers, prepared: AtomicBool::new(false) }
    }

    /// Does `work` once the tables are there.
    fn call<'a, T>(&'a self, purpose: Purpose, work: impl Future<Output = Attempt<T>> + Send + 'a) -> Archiving<'a, T> {
        Box::pin(async move {
            let outcome = async {
                self.ensure_prepared(purpose).await?;
                work.await
            };
            outcome.await.map_err(|failure| {
                self.prepared.store(false, Ordering::Relaxed);
                failure.refusal(&self.shown_url)
            })
        })
    }

    async fn ensure_prepared(&self, purpose: Purpose) -> Attempt<()> {
        if !self.prepared.load(Ordering::Relaxed) {
            let mut lease = self.pool.lease(purpose).await?;
            schema::prepare(&mut lease, &self.columns).await?;
            lease.give_back();
            self.prepared.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn rows_of(&self, messages: Vec<Stored>) -> Attempt<Vec<Rows>> {
        let turn = self.parsers.clone().acquire_owned().await.map_err(|_| Failure::Stopping)?;
        let (topic, columns) = (self.source.topic.clone(), self.columns.clone());
        let job = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Rows::of_batch(messages, &topic, &columns)
        });
        job.await.map_err(|_| Failure::Stopping)?
    }
}

impl Archive for SqlArchive {
    fn prepare(&self) -> Archiving<'_, ()> {
        self.prepared.store(false, Ordering::Relaxed);
        self.call(Purpose::Write, async { Ok(()) })
    }

    fn write(&self, messages: Vec<Stored>) -> Archiving<'_, ()> {
        self.call(Purpose::Write, async move {
            let batch = self.rows_of(messages).await?;
            let mut lease = self.pool.lease(Purpose::Write).await?;
            write::write(&mut lease, &self.source, &self.columns, batch).await.inspect(|()| lease.give_back())
        })
    }

    fn read(&self, positions: Range<u64>, max_bytes: usize) -> Archiving<'_, Vec<Stored>> {
        self.call(Purpose::Read, async move {
            let mut lease = self.pool.lease(Purpose::Read).await?;
            read::messages(&mut lease, &self.source, positions, max_bytes).await.inspect(|_| lease.give_back())
        })
    }

    fn position_at(&self, time: Timestamp) -> Archiving<'_, Option<u64>> {
        self.call(Purpose::Read, async move {
            let mut lease = self.pool.lease(Purpose::Read).await?;
            read::position_at(&mut lease, &self.source, time).await.inspect(|_| lease.give_back())
        })
    }

    fn find<'a>(&'a self, id: &'a str) -> Archiving<'a, Option<u64>> {
        self.call(Purpose::Read, async move {
            let mut lease = self.pool.lease(Purpose::Read).await?;
            read::position_of(&mut lease, &self.source, id).await.inspect(|_| lease.give_back())
        })
    }
}
