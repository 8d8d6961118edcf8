//! The door: everything that a connected client can ask.

mod batch;
mod consume;
mod notes;
mod paced;
mod publish;
mod replies;
mod retained;
mod shaped;
mod subscribe;
mod transfers;
mod vouched;

use std::sync::Arc;

use hashbrown::HashMap;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Limits, Refusal};

pub(crate) use self::batch::is_quick_to_read;
pub use self::paced::Backlog;
use self::publish::Publisher;
pub(crate) use self::retained::Rounds;
pub(crate) use self::subscribe::{check_position, compile, start_reading};
use crate::client::Client;
use crate::directory::Directory;
use crate::gateway::Gateway;
use crate::subscription::Subscription;
use crate::{Claim, Handle, IfHeld, Traffic, access, admin, duty};

/// One client's requests. Their outcomes come through its [`Events`](crate::Events).
///
/// No method waits for the client to read, except [`Session::flush`] when megabytes of answers are unread. Dropping
/// the session ends its subscriptions; what it has flushed is still stored.
pub struct Session {
    pub(crate) directory: Arc<Directory>,
    pub(crate) client: Arc<Client>,
    publisher: Publisher,
    /// By the client's keys.
    subscriptions: HashMap<u64, Arc<Subscription>>,
}

impl Session {
    pub(crate) fn new(directory: Arc<Directory>, client: Arc<Client>, producer: u64) -> Self {
        Gateway::install(&directory, &client);
        Self { directory, client, publisher: Publisher::new(producer), subscriptions: HashMap::new() }
    }

    /// For replying and closing.
    pub fn handle(&self) -> Handle {
        Handle(self.client.clone())
    }

    /// The name of the identity that the client has proved, or is invited to.
    pub fn identity(&self) -> Option<&str> {
        self.client.principal.as_ref().map(|principal| principal.name.as_str())
    }

    /// The broker's limits.
    pub fn limits(&self) -> &Limits {
        &self.directory.resources.limits
    }

    /// What the clients of each protocol have done on this broker. It names no topic and no client.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.directory.meters.read()
    }

    /// Takes a name that only one connection of this protocol and identity holds, in the whole cloud.
    ///
    /// Whoever held it has finished by then, or been closed, and its durables are free. Of two that claim at once, one is
    /// refused. A broker that is silent holds this up for a few seconds at most.
    pub async fn claim(&self, name: &str, if_held: IfHeld) -> Result<Claim, Refusal> {
        Box::pin(self.directory.claim_name(&self.client, name, if_held)).await
    }

    /// Carries out an operator's request.
    pub async fn administer(&mut self, request: Request) -> Result<Answer, Refusal> {
        self.flush().await;
        match (request, &self.client.principal) {
            (Request::OpenTransfer { plan }, _) => Box::pin(self.open_transfer(plan)).await,
            (Request::GiveUpTransfer { path, transfer }, _) => Box::pin(self.give_up_transfer(&path, transfer)).await,
            (request, _) if duty::is_about_duties(&request) => {
                Box::pin(duty::answer(&self.directory, &self.client, request)).await
            }
            (request, Some(principal)) => Box::pin(access::answer(&self.directory, principal, request)).await,
            (request, None) => Box::pin(admin::answer(&self.directory, request)).await,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        tracing::debug!(client = self.client.id, "disconnected");
        self.client.outbox.close(None);
        self.directory.remove_client(self.client.id);
        let (directory, mut subscriptions) = (self.directory.clone(), std::mem::take(&mut self.subscriptions));
        subscriptions.extend(self.client.gateway().into_iter().flat_map(Gateway::forget_all));
        // At once, so that a consumer that comes straight back finds its durable free.
        subscriptions.values().for_each(|subscription| directory.withdraw(subscription));
        if !subscriptions.is_empty() {
            self.directory.resources.workers.runtime.spawn(async move {
                for subscription in subscriptions.into_values() {
                    directory.unsubscribe(&subscription).await;
                }
            });
        }
    }
}
