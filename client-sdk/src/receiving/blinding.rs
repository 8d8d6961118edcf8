//! Keeps conditions on a sealed body from the broker.

use std::sync::Arc;

use futures_util::StreamExt;
use tidings_filter::take_body_conditions;
use tidings_trust::{Blinder, SESSION, Wallet};
use tidings_wire::admin::{Answer, DurableOptions, Key, Mode, Request, Subscriber, TopicInfo};
use tidings_wire::{Code, End, Filters, INBOX, Limits, Pattern, Refusal, Selection, Start, Timestamp};

use super::Order;
use crate::admin::Resent;
use crate::{Client, Error, Item, Subscription};

/// The topic whose messages enclose those of sealed topics, unless a durable names another.
const DEAD_LETTERS: &str = "dead-letters";

pub(super) fn reads_body(filters: &Filters) -> bool {
    !(filters.xpath.is_empty() && filters.regex.is_empty())
}

/// Whether the pattern may select a sealed body.
fn reaches_sealed(wallet: &Wallet, pattern: &Pattern) -> bool {
    let rights = wallet.rights(Timestamp::now());
    let mut sealed = wallet.pass().charters.iter().filter(|(_, charter)| charter.mode == Mode::Sealed);
    match pattern.topic() {
        Some(INBOX | DEAD_LETTERS) => sealed.any(|(topic, _)| rights.reading().iter().any(|it| it.reaches(topic))),
        // A pass is silent about the topics that its grants do not reach.
        Some(topic) => wallet.mode(topic) == Mode::Sealed || !rights.reaches(topic),
        None => sealed.any(|(topic, _)| rights.reading().iter().any(|it| it.reaches(topic) && it.overlaps(pattern))),
    }
}

/// Whose word a durable's pattern is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Word {
    Caller,
    /// It may call a sealed topic's durable that of an open one.
    Broker,
}

/// A member cannot leave a message to the others once it has had to open it.
pub(super) fn picky_member() -> Error {
    let cause = "a member of a group cannot pick sealed messages by their bodies, which the broker cannot read; pick by \
                 headers or path, or give the condition to the whole group";
    Refusal::new(Code::BadRequest, cause).into()
}

impl Client {
    /// A durable's filters as a broker may have them: if `pattern` may reach a sealed topic, with the conditions on the
    /// body encrypted. Those that are encrypted stay so.
    pub(crate) async fn blind(
        &self,
        pattern: &str,
        word: Word,
        mut filters: Filters,
        options: &DurableOptions,
    ) -> Result<Filters, Error> {
        // The broker says what is wrong with it.
        let pattern = pattern.parse().unwrap_or_else(|_| Pattern::everything());
        self.check_key(&pattern, options).await?;
        let was_hidden = filters.blind.is_some();
        if was_hidden {
            filters = self.reveal(filters);
        }
        let has_sealed = |wallet: Arc<Wallet>| wallet.pass().charters.values().any(|it| it.mode == Mode::Sealed);
        if reads_body(&filters)
            && (was_hidden
                || self.may_be_sealed(&pattern).await?
                || word == Word::Broker && self.wallet().await?.is_some_and(has_sealed))
        {
            self.hide(&pattern, &mut filters).await?;
        }
        Ok(filters)
    }

    /// Encrypts the conditions for all of a session's topics if one may be sealed: they are the same for each.
    pub(super) async fn blind_session(
        &self,
        name: &str,
        topics: &[TopicInfo],
        filters: &mut Filters,
    ) -> Result<(), Error> {
        if !reads_body(filters) || filters.blind.is_some() || self.identity().is_none() {
            return Ok(());
        }
        let wallet = self.shared().pull(Vec::new()).await?;
        // The broker may have left the sealed one out of its list.
        let mut chartered = wallet.pass().charters.values().filter(|it| it.session.as_deref() == Some(name));
        let mut listed = topics.iter().filter_map(|topic| format!("{}/**", topic.name).parse().ok());
        if chartered.any(|it| it.mode == Mode::Sealed) || listed.any(|it| reaches_sealed(&wallet, &it)) {
            self.hide(&Pattern::everything(), filters).await?;
        }
        Ok(())
    }

    /// `None` without an identity. It pulls again if no pull has brought one yet.
    pub(super) async fn wallet(&self) -> Result<Option<Arc<Wallet>>, Error> {
        match self.shared().credentials().await {
            Err(Error::Refused(_)) => self.shared().pull(Vec::new()).await.map(Some),
            other => other,
        }
    }

    /// Filters as they were written, if they are this identity's.
    #[doc(hidden)]
    pub fn reveal(&self, mut filters: Filters) -> Filters {
        let hidden = self.identity().zip(filters.blind.as_ref());
        if let Some(on_body) = hidden.and_then(|(identity, blind)| Blinder::reveal(identity, &blind.conditions)) {
            filters.xpath.extend(on_body.xpath);
            filters.regex.extend(on_body.regex);
            filters.namespaces.extend(on_body.namespaces);
            filters.any_namespace |= on_body.any_namespace;
            filters.blind = None;
        }
        filters.scope = None;
        filters
    }

    /// Makes a selection whose filters are as they were written fit to be sent. What came encrypted leaves so.
    pub(super) async fn prepare(
        &self,
        pattern: &Pattern,
        selection: &mut Selection,
        was_hidden: bool,
    ) -> Result<Option<Blinder>, Error> {
        if let Some(consumer) = &selection.consumer {
            self.check_key(pattern, &consumer.options).await?;
            if reads_body(&consumer.only) && self.may_be_sealed(pattern).await? {
                return Err(picky_member());
            }
        }
        if !reads_body(&selection.filters) {
            return Ok(None);
        }
        let is_hidden = match self.is_stored_hidden(selection).await {
            Some(is_hidden) => is_hidden,
            None => was_hidden || self.may_be_sealed(pattern).await?,
        };
        if is_hidden { self.hide(pattern, &mut selection.filters).await } else { Ok(None) }
    }

    /// A broker compares a consumer's filters with its durable's as they stand, and topics may have come or gone since.
    async fn is_stored_hidden(&self, selection: &Selection) -> Option<bool> {
        let name = selection.consumer.as_ref()?.name.clone();
        let Ok(Answer::Durable(durable)) = self.admin().request(Request::ShowDurable { name }).await else {
            return None;
        };
        let is_hidden = durable.filters.blind.is_some();
        (durable.pattern == selection.pattern && self.reveal(durable.filters) == selection.filters).then_some(is_hidden)
    }

    async fn may_be_sealed(&self, pattern: &Pattern) -> Result<bool, Error> {
        Ok(match self.wallet().await? {
            None => false,
            Some(wallet) if pattern.topic().is_some_and(|topic| wallet.mode(topic) == Mode::Sealed) => true,
            Some(_) => reaches_sealed(&*self.shared().pull(Vec::new()).await?, pattern),
        })
    }

    async fn hide(&self, pattern: &Pattern, filters: &mut Filters) -> Result<Option<Blinder>, Error> {
        let wallet = self.wallet().await?.ok_or_else(Error::stopped)?;
        let mut blinder = Blinder::new(wallet.identity(), pattern, &take_body_conditions(filters), &Limits::default())?;
        filters.blind = Some(Box::new(blinder.blind(&wallet)));
        Ok(Some(blinder))
    }

    async fn check_key(&self, pattern: &Pattern, options: &DurableOptions) -> Result<(), Error> {
        if matches!(options.key, Some(Key::Xpath { .. })) && self.may_be_sealed(pattern).await? {
            let cause = "a group cannot have an XPath as its key on a sealed topic, which the broker cannot read; put \
                         the value in a header, and use that as the key";
            return Err(Refusal::new(Code::BadRequest, cause).into());
        }
        Ok(())
    }

    /// Resends what a broker cannot select, by replaying it here and naming the positions. `None` if a broker can.
    pub(crate) async fn resend_sifted(&self, to: &Subscriber, selection: &Selection) -> Result<Option<Resent>, Error> {
        let pattern = selection.pattern.parse().unwrap_or_else(|_| Pattern::everything());
        let is_session = selection.pattern.starts_with(SESSION);
        if !(is_session || reads_body(&selection.filters) && self.may_be_sealed(&pattern).await?) {
            return Ok(None);
        } else if selection.consumer.is_some() {
            return Err(Refusal::new(Code::BadRequest, "what is resent is a replay, and has no durable").into());
        }
        let replay = selection.clone().ending(selection.to.unwrap_or(End::Newest));
        let mut replay = Subscription::open(self.clone(), replay, Order::Arrival).await?;
        let (mut resent, mut run) = (Resent { messages: 0, missed: 0 }, None::<Run>);
        while let Some(item) = replay.next().await.transpose()? {
            match (item, &mut run) {
                (Item::Message(it), Some(run))
                    if run.topic == it.topic() && it.position().saturating_sub(1) == run.last =>
                {
                    run.last = it.position();
                }
                (Item::Message(it), _) => {
                    let next = Run { topic: it.topic().to_owned(), first: it.position(), last: it.position() };
                    self.resend_run(to, run.replace(next), &mut resent).await?;
                }
                (Item::Gap(gap), _) => resent.missed += gap.to.saturating_sub(gap.from) + 1,
                (Item::Unevaluated(_) | Item::Withheld(_), _) => resent.missed += 1,
                _ => {}
            }
        }
        self.resend_run(to, run, &mut resent).await?;
        Ok(Some(resent))
    }

    async fn resend_run(&self, to: &Subscriber, run: Option<Run>, total: &mut Resent) -> Result<(), Error> {
        let Some(Run { topic, first, last }) = run else { return Ok(()) };
        let selection =
            Selection::new(format!("{topic}/**")).starting(Start::Position(first)).ending(End::Position(last));
        let Answer::Resent { messages, missed } =
            self.admin().request(Request::Resend { to: to.clone(), selection }).await?
        else {
            return Err(Refusal::new(Code::Protocol, "the broker answered another question").into());
        };
        (total.messages, total.missed) = (total.messages + messages, total.missed + missed);
        Ok(())
    }
}

/// Consecutive positions, all of which match.
struct Run {
    topic: String,
    first: u64,
    last: u64,
}
