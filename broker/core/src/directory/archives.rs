//! Gives each topic that has an archive the durable, and the consumer, that feed it.

use std::sync::Arc;

use tidings_wire::admin::{ArchiveOptions, DurableOptions};
use tidings_wire::{Consumer, LogName, Refusal, Selection, Start};

use super::{Applicant, Directory, Keeper};
use crate::archive::{Archive, Source, feeder};
use crate::catalog::Change;
use crate::topic::Topic;
use crate::{Caller, Events, Session};

impl Directory {
    pub(super) fn open_archive(
        &self,
        topic: &str,
        log: LogName,
        options: &ArchiveOptions,
    ) -> Result<Arc<dyn Archive>, Refusal> {
        let archives = self
            .resources
            .archives
            .as_ref()
            .ok_or_else(|| Refusal::bad_request("this broker was built without archives"))?;
        archives.open(&Source { cloud: self.cloud.clone(), log, topic: topic.to_owned() }, options)
    }

    pub(super) async fn tend_feed(self: &Arc<Self>, topic: &str) -> Result<(), Refusal> {
        self.change(topic, |directory, keeper, topic| Box::pin(directory.define_feed(keeper, topic))).await?;
        self.await_holds(&feeder::durable_name(topic)).await;
        Ok(())
    }

    /// Makes good what a crash has cut short between a topic's change and its feed's.
    pub(super) async fn tend_feeds(&self, keeper: &Keeper) {
        let fed = self
            .durables("$", usize::MAX)
            .into_iter()
            .filter_map(|it| Some(it.name.strip_prefix("$archive/")?.to_owned()));
        let archived = self.topics().into_iter().filter(|topic| topic.rules().archive.is_some());
        for name in fed.chain(archived.map(|topic| topic.name.clone())) {
            if let Err(refusal) = self.define_feed(keeper, &name).await {
                tracing::error!(topic = ?name, %refusal, "an archive's durable cannot be made or removed");
                self.topic(&name).inspect(|topic| *topic.archive_error.lock() = Some(refusal.message));
            }
        }
    }

    /// Sees that the topic has the durable if it has an archive. A new one begins with the oldest message in the log.
    async fn define_feed(&self, keeper: &Keeper, name: &str) -> Result<(), Refusal> {
        let Some(topic) = self.topic(name).filter(|topic| topic.rules().archive.is_some()) else {
            return self.stop_feeding(keeper, name).await;
        };
        let durable = feeder::durable_name(name);
        if self.durable(&durable).is_ok() {
            return Ok(());
        }

        let selection = Selection::new(format!("{name}/**")).starting(Start::Position(topic.extent().first_position));
        let options = DurableOptions::new().expires(std::time::Duration::ZERO).dead_letter("dead-letters/archive");
        self.define_durable(keeper, &durable, selection, options, None).await
    }

    pub(super) async fn stop_feeding(&self, keeper: &Keeper, topic: &str) -> Result<(), Refusal> {
        let name = feeder::durable_name(topic);
        if self.durable(&name).is_ok() { self.commit(keeper, Change::DeleteDurable(name)).await } else { Ok(()) }
    }

    /// Takes the place of any earlier feeder, if the topic is led here and has both an archive and its durable.
    pub(super) fn start_feeder(&self, topic: &Arc<Topic>) -> Option<()> {
        let (archive, name) = (topic.rules().archive?, feeder::durable_name(&topic.name));
        let (this, durable) = (self.this.upgrade()?, self.durable(&name).ok()?);
        let client = self.own_client(Caller::new("archive", String::new(), &name));
        let (key, credit, topic) = (feeder::KEY, Some(feeder::CREDIT), topic.clone());
        let applicant = Applicant { client: client.clone(), key, credit, only: None, topic: Some(topic.clone()) };
        let mut wish = Consumer::durable(&name).in_flight(feeder::IN_FLIGHT);
        wish.instance = 1;
        let subscription = self.attach(&wish, &Selection::new(&durable.definition.pattern), applicant).ok()?;
        let mut session = Session::new(this, client.clone(), 0);
        session.adopt(subscription);
        tokio::spawn(feeder::feed(topic, archive, durable, session, Events::new(client)));
        Some(())
    }
}
