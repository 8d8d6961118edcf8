//! `pub --outbox`: a message is safe once it is in the folder, so its receipt is awaited only while one can come.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidings_client::{Client, Error, PendingReceipt, Receipt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Template;
use super::bodies::{Body, Content};
use super::receipts::Sent;
use crate::console::{counted, say};

/// What shares one sync of the outbox. The SDK takes this much at once, and so keeps its order.
const BATCH: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;

/// How soon a broken connection is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Puts whatever has been read into the outbox together.
pub(super) async fn fill(
    client: &Client,
    template: &Template,
    mut bodies: mpsc::Receiver<Body>,
    sent: mpsc::Sender<Sent>,
) {
    let size = |body: &Body| template.size() + body.content.as_ref().map_or(0, Content::size);
    let mut next = bodies.recv().await;
    while let Some(first) = next.take() {
        let (mut bytes, mut batch) = (size(&first), vec![first]);
        while let Ok(body) = bodies.try_recv() {
            bytes += size(&body);
            if bytes > BATCH_BYTES || batch.len() == BATCH {
                next = Some(body);
                break;
            }
            batch.push(body);
        }
        // Without tokio's budget, each takes its place when it is first polled.
        let kept = tokio::task::unconstrained(join_all(batch.into_iter().map(|body| template.publish(client, body))));
        for outcome in kept.await {
            if sent.send(outcome).await.is_err() {
                return;
            }
        }
        if next.is_none() {
            next = bodies.recv().await;
        }
    }
}

/// Decides which receipts are worth waiting for.
pub(super) struct Outbox<'a> {
    client: &'a Client,
    folder: &'a Path,
    patience: Duration,
    /// The latest receipt that was waited for in vain. None that follows can come before it.
    overdue: Option<PendingReceipt>,
    unconfirmed: u64,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(client: &'a Client, folder: &'a Path, patience: Duration) -> Self {
        Self { client, folder, patience, overdue: None, unconfirmed: 0 }
    }

    /// `None` if the message stays in the outbox for now.
    pub(super) async fn receipt(&mut self, mut pending: PendingReceipt) -> Option<Result<Receipt, Error>> {
        self.overdue.take_if(|overdue| overdue.now_or_never().is_some());
        let mut outcome = None;
        if self.overdue.is_none() {
            outcome = self.while_connected(&mut pending).await;
            self.overdue = outcome.is_none().then_some(pending);
        }
        self.unconfirmed += u64::from(outcome.is_none());
        outcome
    }

    /// Waits for what earlier runs left too, and says if anything stays. Fails if the broker refused any of it.
    pub(super) async fn close(self) -> Result<(), Error> {
        if let Some(flushed) = self.while_connected(self.client.flush()).await {
            return flushed.and(self.client.close().await);
        }
        let (messages, folder) = (counted(self.unconfirmed, "message"), self.folder.display());
        say(format_args!(
            "kept {messages} in the outbox {folder}; the next `tidings pub` with it sends all that it holds"
        ));
        Ok(())
    }

    async fn while_connected<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let offline = async {
            while self.client.is_connected() {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            _ = timeout(self.patience, offline) => None,
        }
    }
}
