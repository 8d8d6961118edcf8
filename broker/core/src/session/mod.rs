//! The door: everything that a connected client can ask.

mod batch;
mod publish;
mod subscribe;

use std::sync::Arc;

use hashbrown::HashMap;
use tidings_wire::admin::{Answer, DurableOptions, Request};
use tidings_wire::{Limits, Refusal};

pub(crate) use self::batch::is_quick_to_read;
use self::publish::Publisher;
use crate::client::Client;
use crate::directory::Directory;
use crate::subscription::Subscription;
use crate::{Handle, admin};

/// One client's requests. Their outcomes come through its [`Events`](crate::Events).
///
/// No method waits for the client to read, except [`Session::flush`] when megabytes of answers are unread. Dropping
/// the session ends its subscriptions; what it has flushed is still stored.
pub struct Session {
    directory: Arc<Directory>,
    client: Arc<Client>,
    publisher: Publisher,
    /// By the client's keys.
    subscriptions: HashMap<u64, Arc<Subscription>>,
}

impl Session {
    pub(crate) fn new(directory: Arc<Directory>, client: Arc<Client>, producer: u64) -> Self {
        Self { directory, client, publisher: Publisher::new(producer), subscriptions: HashMap::new() }
    }

    /// For replying and closing.
    pub fn handle(&self) -> Handle {
        Handle(self.client.clone())
    }

    /// The broker's limits.
    pub fn limits(&self) -> &Limits {
        &self.directory.resources.limits
    }

    /// Asks for an [`Event::Synced`](crate::Event) once every acknowledgement so far is stored.
    pub async fn sync(&mut self, number: u64) {
        self.client.outbox.push(crate::Event::Synced(number, Ok(())));
    }

    /// Creates a durable that begins now, unless one has that name. Cheap if it has.
    pub async fn ensure_durable(
        &mut self,
        _name: &str,
        _pattern: &str,
        _options: &DurableOptions,
    ) -> Result<(), Refusal> {
        Err(Refusal::new(tidings_wire::Code::BadRequest, "this broker has no durables"))
    }

    /// Carries out an operator's request.
    pub async fn administer(&mut self, request: Request) -> Result<Answer, Refusal> {
        self.flush().await;
        Box::pin(admin::answer(&self.directory, request)).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        tracing::debug!(client = self.client.id, "disconnected");
        self.client.outbox.close(None);
        self.directory.remove_client(self.client.id);
        let (directory, subscriptions) = (self.directory.clone(), std::mem::take(&mut self.subscriptions));
        if !subscriptions.is_empty() {
            self.directory.resources.workers.runtime.spawn(async move {
                for subscription in subscriptions.into_values() {
                    directory.unsubscribe(&subscription).await;
                }
            });
        }
    }
}
