//! Gives each topic that has an archive the durable, and the consumer, that feed it.

use std::sync::Arc;

use tidings_wire::admin::{ArchiveOptions, DurableOptions};
use tidings_wire::{Consumer, LogName, Refusal, Selection, Start};

use super::{Applicant, Directory, Keeper, stopping};
use crate::archive::{Archive, Source, feeder};
use crate::session::bad_request;
use crate::topic::Topic;
use crate::{Caller, Events, Session};

impl Directory {
    pub(super) fn open_archive(
        &self,
        topic: &str,
        log: LogName,
        options: &ArchiveOptions,
    ) -> Result<Arc<dyn Archive>, Refusal> {
        let archives =
            self.resources.archives.as_ref().ok_or_else(|| bad_request("this broker was built without archives"))?;
        archives.open(&Source { cloud: self.cloud.clone(), log, topic: topic.to_owned() }, options)
    }

    /// Starts feeding the topic's archive, if it has one. A new feed begins with the oldest message in the log.
    pub(super) async fn feed_archive(&self, keeper: &Keeper, topic: &Arc<Topic>) -> Result<(), Refusal> {
        let Some(archive) = topic.rules().archive else { return self.stop_feeding(keeper, &topic.name).await };
        let (name, this) = (feeder::durable_name(&topic.name), self.this.upgrade().ok_or_else(stopping)?);
        let selection =
            Selection::new(format!("{}/**", topic.name)).starting(Start::Position(topic.extent().first_position));
        match self.durable(&name) {
            Ok(durable) => self.evict_all(&mut self.registry.write(), &durable, &stopping()),
            Err(_) => {
                let options =
                    DurableOptions::new().expires(std::time::Duration::ZERO).dead_letter("dead-letters/archive");
                self.define_durable(keeper, &name, selection.clone(), options).await?;
            }
        }
        let client = self.own_client(Caller::new("archive", String::new(), &name));
        let applicant =
            Applicant { client: client.clone(), key: feeder::KEY, credit: Some(feeder::CREDIT), only: None };
        let mut session = Session::new(this, client.clone(), 0);
        session.adopt(self.attach(&Consumer::durable(&name).in_flight(feeder::IN_FLIGHT), &selection, applicant)?);
        tokio::spawn(feeder::feed(topic.clone(), archive, self.durable(&name)?, session, Events::new(client)));
        Ok(())
    }

    pub(super) async fn stop_feeding(&self, keeper: &Keeper, topic: &str) -> Result<(), Refusal> {
        let name = feeder::durable_name(topic);
        if self.durable(&name).is_ok() { self.remove_durable(keeper, &name).await } else { Ok(()) }
    }
}
