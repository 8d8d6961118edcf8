//! Makes, changes and ends subscriptions at the core.

use rmqtt_codec::v5::{self, RetainHandling};
use tidings_gateway::Mode;
use tidings_wire::{Code, Cursor, Refusal, Selection};

use super::groups::Group;
use super::incoming::Incoming;
use crate::codec::{Fault, Reason};
use crate::names::{Target, check_length, split_share};
use crate::session::{Standing, Wish, read_filters};

impl Incoming<'_, '_> {
    /// Makes again the subscriptions of a session that is resumed.
    pub(super) async fn resume_subscriptions(&mut self) {
        for key in std::mem::take(&mut self.tenancy.restored) {
            self.reopen(key).await;
        }
    }

    pub(super) async fn subscribe(&mut self, subscribe: v5::Subscribe) {
        let (content, mut outcomes) = (read_filters(&subscribe.user_properties), Vec::new());
        for (filter, options) in &subscribe.topic_filters {
            let outcome = match &content {
                Ok(content) => {
                    self.subscribe_to(Wish::new(filter, *options, subscribe.id, content), options.retain_handling).await
                }
                Err(fault) => Err(fault.clone()),
            };
            outcomes.push(outcome.map(|key| (key, options.qos)));
        }
        self.shared.conversation.lock().subscriptions.owe_suback(subscribe.packet_id, outcomes);
    }

    pub(super) async fn unsubscribe(&mut self, unsubscribe: v5::Unsubscribe) {
        let mut existed = Vec::new();
        for filter in &unsubscribe.topic_filters {
            existed.push(self.end_subscription_to(filter).await.is_some());
        }
        self.shared.conversation.lock().subscriptions.owe_unsuback(unsubscribe.packet_id, existed);
    }

    /// Ends a subscription at the core.
    pub(super) async fn release(&mut self, key: u64) {
        let core_key = self.shared.conversation.lock().release(key, &self.shared.handle);
        self.tenancy.session.unsubscribe(core_key).await;
    }

    async fn subscribe_to(&mut self, wish: Wish, handling: RetainHandling) -> Result<u64, Fault> {
        let terms = self.shared.conversation.lock().terms;
        let target = terms.names.target(&wish.filter)?;
        if let Target::Pattern(pattern) | Target::Share { pattern, .. } = &target {
            check_length(pattern, terms.limits, Reason::TOPIC_FILTER)?;
        }
        let has_retained = matches!(target, Target::Pattern(_));
        let always_retained = has_retained && handling == RetainHandling::AtSubscribe;
        let renewed = self.shared.conversation.lock().subscriptions.renew(&wish, always_retained);
        if let Some(key) = renewed {
            if always_retained {
                self.tenancy.session.resend_retained(key);
            }
            return Ok(key);
        }
        if terms.is_kept {
            self.shared.conversation.lock().subscriptions.check_room(&wish)?;
        }
        // One with other content filters is replaced. Its successor goes on from its cursor, so nothing falls between.
        let previous = self.end_subscription_to(&wish.filter).await;
        let owes_retained =
            always_retained || (has_retained && handling == RetainHandling::AtSubscribeNew && previous.is_none());
        let cursor = previous.as_ref().map_or_else(|| Cursor::new(self.shared.broker.cloud()), |it| it.cursor.clone());
        let key = self.shared.conversation.lock().subscriptions.insert(Standing { wish, cursor, owes_retained }, false);
        let Err(fault) = self.open(key).await else { return Ok(key) };
        self.shared.conversation.lock().subscriptions.remove(key);
        self.release(key).await;
        if let Some(previous) = previous {
            let key = self.shared.conversation.lock().subscriptions.insert(previous, true);
            self.reopen(key).await;
        }
        Err(fault)
    }

    /// Opens one that the client already counts on.
    async fn reopen(&mut self, key: u64) {
        if let Err(fault) = self.open(key).await {
            self.shared.conversation.lock().refuse(key, fault);
        }
    }

    /// Asks the core for a subscription that the conversation has.
    async fn open(&mut self, key: u64) -> Result<(), Fault> {
        let (standing, names) = {
            let mut conversation = self.shared.conversation.lock();
            (conversation.subscriptions.standing(key).cloned(), conversation.terms.names)
        };
        let Some(Standing { wish, cursor, owes_retained }) = standing else { return Ok(()) };
        let session = &mut self.tenancy.session;
        let outcome = match names.target(&wish.filter)? {
            Target::Losses => Ok(()),
            Target::Share { name, pattern } => self.join(key, name, pattern, &wish).await,
            Target::Pattern(pattern) => {
                let mut selection = Selection::new(pattern).filtered(wish.content.map(|it| *it).unwrap_or_default());
                selection.resume = Some(cursor).filter(Cursor::has_begun);
                match owes_retained {
                    true => session.subscribe_retained(key, selection, None).await,
                    false => session.subscribe(key, selection, None).await,
                }
            }
        };
        outcome.map_err(|refusal| match refusal.code {
            Code::BadRequest => Fault::or(refusal, Reason::TOPIC_FILTER),
            _ => refusal.into(),
        })
    }

    async fn join(&mut self, key: u64, name: &str, pattern: String, wish: &Wish) -> Result<(), Refusal> {
        let (session, shared) = (&mut self.tenancy.session, self.shared);
        let group = Group::new(name, pattern, wish, session.identity());
        let (selection, expiry) = {
            let mut conversation = shared.conversation.lock();
            let mut selection = group.selection(conversation.expiry, conversation.window());
            conversation.enlist().open(key, &mut selection, None, Mode::Individual);
            (selection, conversation.expiry)
        };
        tidings_gateway::subscribe(&shared.conversation, session, key, selection, None).await?;
        group.outlast(expiry, session).await;
        Ok(())
    }

    /// Ends the subscription to that filter, if there is one.
    async fn end_subscription_to(&mut self, filter: &str) -> Option<Standing> {
        let key = self.shared.conversation.lock().subscriptions.key_of(filter)?;
        if split_share(filter).is_some() {
            self.await_verdicts().await;
        }
        self.end_subscription(key).await
    }

    pub(super) async fn end_subscription(&mut self, key: u64) -> Option<Standing> {
        let (standing, names) = {
            let mut conversation = self.shared.conversation.lock();
            (conversation.subscriptions.remove(key)?, conversation.terms.names)
        };
        self.release(key).await;
        if let Ok(Target::Share { name, pattern }) = names.target(&standing.wish.filter) {
            let session = &mut self.tenancy.session;
            Group::new(name, pattern, &standing.wish, session.identity()).delete_if_unused(session).await;
        }
        Some(standing)
    }
}
