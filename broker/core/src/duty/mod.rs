//! Duties: work that is declared in the catalog, and that one broker of the cloud runs at a time.
//!
//! The core keeps the definitions and decides who runs what. A [`Runner`] for each [`Kind`] does the work, through the
//! same door as any client.
//!
//! Operators' `requests` declare a duty, together with the durable that feeds it. Each broker's `supervisor` claims
//! vacant duties in the catalog, as `claiming` advises, and serves a `term` for each that it holds. It runs them only
//! under a `lease`, and whoever takes a duty that was not released waits for as long as a lease lasts.

mod claiming;
mod describe;
mod foreground;
mod lease;
mod office;
mod requests;
mod soap;
mod supervisor;
mod term;
mod work;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tidings_wire::{Consumer, Refusal, Selection};
use tokio::sync::watch;

pub(crate) use self::foreground::foreground_here;
pub(crate) use self::office::Office;
use self::office::Progress;
pub(crate) use self::requests::{answer, is_about_duties};
pub use self::soap::{SoapDuty, SoapWork};
pub use self::supervisor::Duties;
pub use self::work::{Kind, SignedWebhook, Work, fingerprint};
use crate::catalog::DutyDefinition;
use crate::{Broker, Caller, Credential, Events, Session};

/// Does one kind of work. The broker keeps it, so it must not keep the [`Broker`].
pub trait Runner: Send + Sync {
    /// Refuses a definition that cannot work, given the allowed destinations. It may block.
    fn check(&self, work: &Work, destinations: &[String]) -> Result<(), Refusal>;

    /// Does the work until [`Duty::ending`], and then has three seconds to finish. If it returns sooner, its error is
    /// shown, and it is run again after a while.
    ///
    /// The future is dropped without warning when the broker loses the duty, so it must spawn nothing that outlives it.
    fn run(&self, duty: Duty) -> BoxFuture<'static, Result<(), Refusal>>;

    /// Hears that an operator has deleted the duty of that name, on the broker that was asked. It must not block.
    fn farewell(&self, _broker: &Broker, _name: &str, _work: &Work) {}
}

/// Gives a destination its one spelling, or refuses it.
pub type Normaliser = fn(&str) -> Result<String, Refusal>;

/// What a broker can run.
#[derive(Default)]
pub struct Runners {
    by_kind: Vec<(Kind, Arc<dyn Runner>)>,
    normaliser: Option<Normaliser>,
    seeds: Vec<String>,
}

impl Runners {
    /// Nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kind of duty.
    #[must_use]
    pub fn with(mut self, kind: Kind, runner: impl Runner + 'static) -> Self {
        self.by_kind.push((kind, Arc::new(runner)));
        self
    }

    /// Lets admins allow destinations. Each of the `seeds`, which are normalised, is allowed the first time that the
    /// cloud meets it.
    #[must_use]
    pub fn destinations(self, normaliser: Normaliser, seeds: Vec<String>) -> Self {
        Self { normaliser: Some(normaliser), seeds, ..self }
    }
}

/// One run of a duty, as its [`Runner`] sees it. A change to the definition ends it, and begins another.
#[derive(Clone)]
pub struct Duty {
    broker: Broker,
    key: Arc<str>,
    definition: Arc<DutyDefinition>,
    progress: Arc<Progress>,
    is_ending: watch::Receiver<bool>,
}

impl Duty {
    /// What operators call it.
    pub fn name(&self) -> &str {
        Kind::name_in(&self.key)
    }

    /// Its kind and its name, as the log has them.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The same on every broker, and across changes. One made again under an old name has a new id.
    pub fn id(&self) -> u64 {
        self.definition.id
    }

    /// What is to be done.
    pub fn work(&self) -> &Work {
        &self.definition.work
    }

    /// The broker that runs it.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Opens a session as the identity that declared it, which is served as a gateway's user is.
    pub fn connect(&self) -> Result<(Session, Events), Refusal> {
        let caller = Caller::new(self.work().kind().word(), "this broker".to_owned(), self.name());
        self.broker.connect(caller.proving(Credential::Declared(self.definition.owner.clone())))
    }

    /// What consumes from its durable, in the place of any broker that ran it before.
    pub fn feed(&self) -> Option<Selection> {
        consumer_of(&self.key, &self.definition)
    }

    /// Deletes it with its durable, unless it has been changed since this run began. The run then ends.
    pub async fn retire(&self) -> Result<(), Refusal> {
        self.broker.0.delete_duty(&self.key, self.id(), Some(self.definition.revision)).await
    }

    /// The destinations that are allowed now.
    pub fn destinations(&self) -> Arc<[String]> {
        self.broker.destinations()
    }

    /// Gives the source of its status, which is asked whenever somebody shows the duty, on whichever broker.
    pub fn report<S: Serialize>(&self, status: impl Fn() -> S + Send + Sync + 'static) {
        self.progress.set_reporter(Arc::new(move || serde_json::to_value(status()).unwrap_or_default()));
    }

    /// Waits until it is time to finish.
    pub async fn ending(&self) {
        let _ = self.is_ending.clone().wait_for(|&is_ending| is_ending).await;
    }
}

fn consumer_of(key: &str, duty: &DutyDefinition) -> Option<Selection> {
    let (mut selection, options) = duty.work.feed()?;
    let mut consumer = Consumer::durable(key);
    (consumer.group, consumer.instance) = (options.group.unwrap_or_default(), duty.id);
    selection.consumer = Some(Box::new(consumer));
    Some(selection)
}

impl Broker {
    /// The destinations that admins have allowed. The list is the same allocation until it changes.
    pub fn destinations(&self) -> Arc<[String]> {
        self.0.catalog().map(|catalog| catalog.duties.destinations.clone()).unwrap_or_default()
    }
}
