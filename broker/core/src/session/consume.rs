//! Consuming from durables.

use std::sync::Arc;

use futures_util::future::join_all;
use tidings_wire::admin::{DurableOptions, DurableSettings, Key};
use tidings_wire::{Clock, Code, Consumer, Pattern, Refusal, Selection};

use super::Session;
use super::subscribe::compile;
use crate::access::{denied, owner_of};
use crate::catalog::as_written;
use crate::client::Client;
use crate::directory::{Applicant, check_durable_name, no_durable};
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{Credential, Event};

/// What an unanswered sync takes of the session's credit, which so bounds their number.
const SYNC_CREDIT: u32 = 1024;

impl Session {
    /// Asks for an [`Event::Synced`] once every acknowledgement so far is stored.
    pub async fn sync(&mut self, number: u64) {
        // Boxed, so that an idle connection does not carry room for it.
        Box::pin(self.begin_sync(number)).await;
    }

    async fn begin_sync(&self, number: u64) {
        for durable in self.client.consuming(|consuming| std::mem::take(&mut consuming.told_of_deletions)).into_values()
        {
            self.directory.forget_deleted(durable).await;
        }
        let (topics, elsewhere) = self.client.consuming(|consuming| {
            consuming.topics.retain(|_, (topic, _)| topic.strong_count() > 0);
            let topics = consuming.topics.values().filter_map(|(topic, tenure)| Some((topic.upgrade()?, *tenure)));
            (topics.collect::<Vec<_>>(), consuming.annexes.values().map(|annex| annex.sync()).collect::<Vec<_>>())
        });
        // After the annexes are asked: one that has ended meanwhile has left word here.
        let lost = self.client.consuming(|consuming| consuming.lost.take()).map(Err);
        let (client, credit) = (self.client.clone(), self.publisher.credit.clone());
        let room = credit.acquire_many_owned(SYNC_CREDIT).await;
        tokio::spawn(async move {
            let here = join_all(topics.iter().map(|(topic, tenure)| saved_in(&client, topic, *tenure))).await;
            let elsewhere = join_all(elsewhere).await.into_iter().flatten();

            client.outbox.push(Event::Synced(number, here.into_iter().chain(elsewhere).chain(lost).collect()));
            drop(room);
        });
    }

    /// Creates a durable that begins now, unless one has that name. Cheap if it has.
    pub async fn ensure_durable(&mut self, name: &str, pattern: &str, options: &DurableOptions) -> Result<(), Refusal> {
        let name = self.client.standing().map_or(Ok(name.to_owned()), |standing| standing.qualify(name))?;
        check_durable_name(&name)?;
        let mut selection = Selection::new(pattern);
        if let Some(standing) = self.client.standing() {
            // A sender opens the queue that it sends to.
            let is_senders = owner_of(&name).is_none() && standing.rights.may_publish(pattern).is_some();
            selection.filters.scope = if is_senders { None } else { standing.consuming(&name, &pattern.parse()?)? };
        }
        Box::pin(self.create_if_missing(&name, &selection, options)).await
    }

    /// How to consume from a durable as it is, and its settings. One that this client may not consume from is not found.
    pub async fn find_durable(&self, name: &str) -> Result<(Selection, DurableSettings), Refusal> {
        let standing = self.client.standing();
        let stored = standing.as_ref().map_or(Ok(name.to_owned()), |standing| standing.qualify(name))?;
        if self.directory.durable(&stored).is_err() {
            // Another broker may have just made it.
            Box::pin(self.directory.refresh()).await?;
        }
        let durable = self.directory.durable(&stored).ok().filter(|durable| {
            standing.is_none_or(|standing| standing.consuming(&stored, durable.filter.pattern()).is_ok())
        });
        let durable = durable.ok_or_else(|| no_durable(name))?;
        let (definition, settings) = (&durable.definition, durable.settings().clone());
        let consumer = if settings.group { Consumer::group(name) } else { Consumer::durable(name) };
        let selection = Selection::new(&definition.pattern).filtered(as_written(&definition.filters));
        Ok((selection.consumed_by(consumer), settings))
    }

    async fn create_if_missing(
        &mut self,
        name: &str,
        selection: &Selection,
        options: &DurableOptions,
    ) -> Result<(), Refusal> {
        match self.directory.durable(name) {
            Ok(_) => return Ok(()),
            // One that is being deleted must not bring its durable back.
            Err(missing) if matches!(self.client.credential(), Some(Credential::Declared(_))) => return Err(missing),
            Err(_) => {}
        }
        if let Some(standing) = self.client.standing() {
            // Gateways choose the names of shared durables by their paths, so that nobody can take another's.
            let is_gateway = matches!(self.client.credential(), Some(Credential::Token { .. }));
            if !(standing.owns(name) || is_gateway || standing.rights.is_top_admin()) {
                return Err(not_shared(name));
            }
            standing.check_dead_letters(&self.directory, options)?;
        }
        // So that "now" comes after this session's own publishes.
        self.settle().await;
        match self
            .directory
            .create_durable(name, selection.clone(), options.clone(), self.identity().map(str::to_owned))
            .await
        {
            Err(refusal) if refusal.code != Code::Exists => Err(refusal),
            _ => Ok(()),
        }
    }

    pub(super) async fn consume(
        &mut self,
        key: u64,
        pattern: Pattern,
        mut selection: Selection,
        mut wish: Consumer,
        credit: Option<u32>,
    ) -> Result<(), Refusal> {
        if let Some(standing) = self.client.standing() {
            wish.name = standing.qualify(&wish.name)?;
            selection.filters.scope = standing.consuming(&wish.name, &pattern)?;
            wish.only.scope.clone_from(&selection.filters.scope);
            let shared =
                self.directory.durable(&wish.name).ok().filter(|it| !standing.controls(&it.name, &it.definition));
            if let Some(durable) = shared {
                // Its pattern may name a hidden topic.
                standing.consuming(&wish.name, durable.filter.pattern()).map_err(|_| not_shared(&wish.name))?;
                wish.change_filter = false;
            }
        }
        check_durable_name(&wish.name)?;
        if selection.resume.is_some() || selection.to.is_some() || selection.by != Clock::Stored {
            return Err(Refusal::bad_request(
                "the broker keeps a durable's cursor, so it takes no cursor, end or event time; seek it instead",
            ));
        }
        let only = match (wish.only.is_empty(), wish.group) {
            (true, _) => None,
            (false, true) if wish.options.key.as_ref().is_some_and(|key| *key != Key::None) => {
                return Err(Refusal::bad_request("a group that has a key cannot let its members pick and choose"));
            }
            (false, true) => Some(Arc::new(compile(&self.directory.resources, pattern, wish.only.clone()).await?)),
            (false, false) => {
                return Err(Refusal::bad_request("only a member of a group can leave some of its messages to others"));
            }
        };
        wish.options.group = Some(wish.group);
        self.create_if_missing(&wish.name, &selection, &wish.options).await?;
        self.directory.conform(&wish, &selection).await?;
        let durable = self.directory.durable(&wish.name).ok().filter(|durable| !durable.definition.deleted.is_empty());
        let applicant = Applicant { client: self.client.clone(), key, credit, only, topic: None };
        let subscription = self.directory.attach(&wish, &selection, applicant)?;
        self.adopt(subscription.clone());
        self.directory.review_subscription(&subscription).await;
        self.client.consuming(|consuming| consuming.told_of_deletions.extend(durable.map(|it| (it.id(), it))));
        Ok(())
    }

    pub(crate) fn adopt(&mut self, subscription: Arc<Subscription>) {
        self.subscriptions.insert(subscription.key, subscription);
    }
}

fn not_shared(name: &str) -> Refusal {
    denied(format_args!("there is no shared durable `{name}` within this identity's grants; a top admin makes one"))
}

/// Waits until what the client has acknowledged in that tenure is stored. That it may not be is said once.
async fn saved_in(client: &Client, topic: &Topic, tenure: u64) -> Result<(), Refusal> {
    let saved = topic.acknowledgements_saved().await;
    if topic.tenure_as_leader() == Some(tenure) || topic.is_deleted() {
        return saved;
    }
    client.consuming(|consuming| consuming.topics.retain(|log, (_, since)| (*log, *since) != (topic.log, tenure)));
    Err(topic.leader_changed())
}
