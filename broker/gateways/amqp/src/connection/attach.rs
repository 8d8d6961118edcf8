//! What attaching a link takes of the core: queues, inboxes, subscriptions and their durables.

use std::time::Duration;

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{DistributionMode, Source, TerminusDurability, TerminusExpiryPolicy};
use fe2o3_amqp_types::performatives::Attach;
use tidings_gateway::{excerpt, subscribe};
use tidings_wire::admin::{Answer, DurableInfo, DurableOptions, Request};
use tidings_wire::{Code, Consumer, Filters, Refusal, Selection, Start};

use super::incoming::Incoming;
use crate::conversation::{Feed, Origination, QueueToOpen, Subscription, Target, Wish};
use crate::fault::{Fault, LOCKED, NOT_FOUND};

/// How long the group behind a shared subscription that is not durable outlives its consumers: past a change of leader.
const VOLATILE_LIFE: Duration = Duration::from_secs(60);

impl Incoming<'_, '_> {
    pub(super) async fn attach(&mut self, channel: u16, attach: Attach) {
        let outcome = match attach.role {
            Role::Sender => self.attach_inlet(channel, &attach).await,
            Role::Receiver => self.attach_outlet(channel, &attach).await,
        };
        if let Err(fault) = outcome {
            self.shared.conversation.lock().refuse_link(channel, attach, &fault);
        }
    }

    async fn attach_inlet(&mut self, channel: u16, attach: &Attach) -> Result<(), Fault> {
        let (target, queue) = self.shared.conversation.lock().read_target(attach)?;
        if let Some(queue) = queue {
            self.session.ensure_durable(&queue.name, &queue.pattern, &queue.options).await?;
        }
        let node = if let Target::Dynamic { is_topic } = target { Some(self.open_node(is_topic).await?) } else { None };
        self.shared.conversation.lock().open_inlet(channel, attach.clone(), target, node);
        Ok(())
    }

    async fn attach_outlet(&mut self, channel: u16, attach: &Attach) -> Result<(), Fault> {
        let (shared, mut attach) = (self.shared, attach.clone());
        let (wish, origination) = {
            let conversation = shared.conversation.lock();
            Wish::read(&attach, &conversation.peer, conversation.naming())?
        };
        let (feed, mut selection) = match origination {
            Origination::Selection(selection) if selection.consumer.is_none() => (Feed::Topic, *selection),
            Origination::Selection(selection) => (Feed::Consumer(None), *selection),
            Origination::Browsing(queue, filters) => self.browse(queue, filters).await?,
            Origination::Subscription(subscription, selection) => {
                self.make_way_for(&subscription, &selection).await?;
                consumer_of(subscription, *selection)
            }
            Origination::Stored(name) => {
                let durable = self.durable(&name).await?.ok_or_else(|| no_subscription(&name))?;
                attach.source =
                    Some(Box::new(stored_source(&shared.conversation.lock().naming().name(&durable.pattern))));
                let subscription = Subscription { name, is_shared: durable.settings.group, is_durable: true };
                consumer_of(subscription, Selection::new(durable.pattern).filtered(durable.filters))
            }
            Origination::Temporary { address, filters, is_browser } => {
                let mut conversation = shared.conversation.lock();
                let tap = conversation.tap(conversation.node_at(&address)?, &filters, is_browser, false)?;
                conversation.open_tap(channel, attach, wish, tap);
                return Ok(());
            }
            Origination::Dynamic { filters, is_topic } => {
                let node = self.open_node(is_topic).await?;
                let mut conversation = shared.conversation.lock();
                let tap =
                    conversation.tap(node, &filters, false, true).inspect_err(|_| conversation.remove_node(node))?;
                conversation.open_tap(channel, attach, wish, tap);
                return Ok(());
            }
        };
        self.has_consumed |= selection.consumer.is_some();
        let key = shared.conversation.lock().open_outlet(channel, attach, wish, feed, Some(&mut selection));
        if let Err(refusal) = subscribe(&shared.conversation, &mut self.session, key, selection, None).await {
            shared.conversation.lock().dismiss(key, &refusal.into());
        }
        Ok(())
    }

    async fn open_node(&mut self, is_topic: bool) -> Result<u64, Fault> {
        let (key, selection) = self.shared.conversation.lock().open_node(is_topic)?;
        let subscribed = self.session.subscribe(key, selection, None).await;
        subscribed.inspect_err(|_| self.shared.conversation.lock().remove_node(key))?;
        Ok(key)
    }

    async fn browse(&mut self, queue: QueueToOpen, filters: Filters) -> Result<(Feed, Selection), Refusal> {
        self.session.ensure_durable(&queue.name, &queue.pattern, &queue.options).await?;
        // So that it shows what this client has sent, and not what it has acknowledged.
        self.flush().await;
        self.session.settle().await;
        let backlog = self.session.backlog(&queue.name).await?;
        let selection = backlog.replay().filtered(filters);
        Ok((Feed::Browser(backlog), selection))
    }

    /// JMS begins a subscription anew if it has no consumer and is not durable, or is to select something else.
    async fn make_way_for(&mut self, wanted: &Subscription, selection: &Selection) -> Result<(), Fault> {
        let Some(durable) = self.durable(&wanted.name).await? else { return Ok(()) };
        let name = wanted.name.clone();
        let is_same = (&durable.pattern, &durable.filters) == (&selection.pattern, &selection.filters);
        let is_in_use = !durable.consumers.is_empty();
        let request = if durable.settings.group != wanted.is_shared {
            let kind = if durable.settings.group { "shared" } else { "not shared" };
            let cause =
                format_args!("the subscription {} is {kind}; ask for the same, or unsubscribe first", excerpt(&name));
            return Err(Fault::new(LOCKED, cause));
        } else if is_same && (wanted.is_durable || is_in_use) {
            return Ok(());
        } else if is_in_use {
            let cause = format_args!("the subscription {} is in use with another topic or selector", excerpt(&name));
            return Err(Fault::new(LOCKED, cause));
        } else if is_same {
            // Deleting it would turn out a consumer that is attaching at the same moment.
            Request::SeekDurable { name, to: Start::Now, dry_run: false }
        } else {
            Request::DeleteDurable { name }
        };
        unless_missing(self.session.administer(request).await)?;
        Ok(())
    }

    pub(super) async fn delete_subscription(&mut self, name: String) -> Result<(), Fault> {
        if self.durable(&name).await?.is_some_and(|durable| !durable.consumers.is_empty()) {
            let cause = format_args!("the subscription {} has other consumers; close those first", excerpt(&name));
            return Err(Fault::new(LOCKED, cause));
        }
        unless_missing(self.session.administer(Request::DeleteDurable { name }).await)?;
        Ok(())
    }

    async fn durable(&mut self, name: &str) -> Result<Option<DurableInfo>, Refusal> {
        match unless_missing(self.session.administer(Request::ShowDurable { name: name.to_owned() }).await)? {
            Some(Answer::Durable(durable)) => Ok(Some(*durable)),
            _ => Ok(None),
        }
    }
}

fn consumer_of(subscription: Subscription, selection: Selection) -> (Feed, Selection) {
    let Subscription { name, is_shared, is_durable } = subscription;
    let options = DurableOptions::new().ack_deadline(Duration::ZERO);
    let options = if is_durable { options } else { options.expires(VOLATILE_LIFE) };
    let consumer = if is_shared { Consumer::group(&name) } else { Consumer::durable(&name) };
    let selection = selection.consumed_by(consumer.options(options).in_flight(Consumer::MOST_IN_FLIGHT));
    (Feed::Consumer(is_durable.then_some(name)), selection)
}

fn stored_source(address: &str) -> Source {
    Source {
        address: Some(address.to_owned()),
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        distribution_mode: Some(DistributionMode::Copy),
        capabilities: Some(vec!["topic".into()].into()),
        ..Source::default()
    }
}

fn unless_missing(outcome: Result<Answer, Refusal>) -> Result<Option<Answer>, Refusal> {
    match outcome {
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn no_subscription(name: &str) -> Fault {
    Fault::new(NOT_FOUND, format_args!("there is no durable subscription {}; give a source to make one", excerpt(name)))
}
