//! What a client's callers, its driver and its outbox share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use parking_lot::Mutex;
use tidings_services::time::CorrectedClock;
use tidings_trust::{Identity, Wallet};
use tidings_wire::admin::Signer;
use tidings_wire::{Code, Draft, Refusal};
use tokio::sync::Notify;

use crate::connection::Connection;
use crate::credentials::{Credentials, Held};
use crate::dialer::Contact;
use crate::failover::Failover;
use crate::farewell::OpenLinks;
use crate::publishing::Report;
use crate::{Error, PendingReceipt};

pub(crate) struct Shared {
    pub(crate) connection: Mutex<Connection>,
    pub(crate) identity: Option<Arc<Identity>>,
    /// The connection's limit on a body, which each publish reads before it takes the lock.
    pub(crate) message_size: AtomicUsize,
    pub(crate) clock: CorrectedClock,
    pub(crate) wake_writer: Notify,
    /// The outbox's thread, if there is one.
    pub(crate) courier: OnceLock<Thread>,
    /// How its driver gets links, once that runs.
    pub(crate) failover: OnceLock<Arc<Failover>>,
    pub(crate) links: OpenLinks,
    news: Notify,
}

impl Shared {
    pub(crate) fn new(connection: Connection, identity: Option<Arc<Identity>>) -> Self {
        let (clock, wake_writer, courier, failover, links, news) = Default::default();
        let message_size = connection.publisher.limits().message_size.into();
        Self {
            connection: Mutex::new(connection),
            identity,
            message_size,
            clock,
            wake_writer,
            courier,
            failover,
            links,
            news,
        }
    }

    /// Acts on the connection, and wakes the writer if that gave it work.
    #[inline]
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Connection) -> T) -> T {
        let mut connection = self.connection.lock();
        let had_output = connection.has_output();
        let outcome = change(&mut connection);
        let wakes = !had_output && connection.has_output();
        drop(connection);
        if wakes {
            self.wake_writer.notify_one();
        }
        outcome
    }

    /// Takes up a new link, and the time that its broker gave.
    pub(crate) fn adopt(&self, contact: &Contact) {
        contact.clock.into_iter().for_each(|sample| self.clock.correct(sample));
        let mut connection = self.connection.lock();
        connection.link_made(&contact.welcome);
        self.message_size.store(connection.publisher.limits().message_size, Relaxed);
        drop(connection);
        self.announce();
    }

    /// Says that publishes may have their outcome, or that the link has come or gone.
    pub(crate) fn announce(&self) {
        self.news.notify_waiters();
        self.wake_courier();
    }

    pub(crate) fn wake_courier(&self) {
        self.courier.get().inspect(|thread| thread.unpark());
    }

    /// Tries `attempt` now, and again after each announcement.
    pub(crate) async fn wait_for<T>(&self, mut attempt: impl FnMut(&mut Connection) -> Option<T>) -> T {
        loop {
            let news = self.news.notified();
            if let Some(outcome) = self.change(&mut attempt) {
                return outcome;
            }
            news.await;
        }
    }

    /// Queues a message as soon as there is credit for it.
    pub(crate) async fn send(&self, draft: Draft<'_>, report: Report) -> Result<PendingReceipt, Error> {
        self.wait_for(|connection| connection.publish(draft, report).transpose()).await
    }

    /// The latest, if a pull has brought one.
    pub(crate) fn wallet(&self) -> Option<Arc<Wallet>> {
        Some(self.connection.lock().credentials()?.held()?.wallet.clone())
    }

    /// The wallet, once the pull with which the link began has ended. `None` without an identity.
    pub(crate) async fn credentials(&self) -> Result<Option<Arc<Wallet>>, Error> {
        if self.identity.is_none() {
            return Ok(None);
        }
        self.wait_for_wallet(Credentials::of_link).await.map(Some)
    }

    /// The wallet after a pull that begins after this call, with the cards of those signers that the broker knows. It
    /// outlasts broken links.
    pub(crate) async fn pull(&self, signers: Vec<Signer>) -> Result<Arc<Wallet>, Error> {
        let pull = self.change(|connection| connection.pull(&signers));
        let pull =
            pull.ok_or_else(|| Refusal::new(Code::Denied, "this needs an identity; give one with --identity"))?;
        self.wait_for_wallet(|credentials| credentials.outcome(pull)).await
    }

    async fn wait_for_wallet(
        &self,
        outcome: impl Fn(&Credentials) -> Option<Result<&Held, Error>>,
    ) -> Result<Arc<Wallet>, Error> {
        self.wait_for(|connection| match connection.check_open() {
            Ok(()) => Some(outcome(connection.credentials()?)?.map(|held| held.wallet.clone())),
            Err(error) => Some(Err(error)),
        })
        .await
    }

    pub(crate) fn end(&self, error: Error) {
        self.connection.lock().end(error);
        self.wake_writer.notify_one();
        self.announce();
    }
}
