//! An identity's subscription, in which every message passes a [`Screen`] before it is handed over.
//!
//! That happens as the application polls, outside the connection's lock, and on a blocking thread if it takes long. One
//! message is looked at at a time, so a wait for credentials keeps the order, and the credit bounds what piles up.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use hashbrown::HashMap;
use tidings_filter::Filter;
use tidings_trust::{Claim, Wallet};
use tidings_wire::admin::Signer;
use tidings_wire::{Code, Cursor, GapCause, INBOX, Limits, LogName, Pattern, Refusal, Selection};
use tokio::task::{JoinHandle, coop, spawn_blocking};
use tokio::time::Instant;

use super::blinding::{picky_member, reads_body};
use super::feed::Step;
use super::pulling::{Pull, Vigil};
use super::screen::{Effort, Lack, Ruling, Screen};
use super::seen::Seen;
use super::steering::Steering;
use super::{Feed, Next, Order};
use crate::{Client, Error, Item, Message, Withheld, WithheldCause};

/// What a pull has not brought is not pulled for again for this long.
const FUTILE_FOR: Duration = Duration::from_secs(30);
const MOST_FUTILE: usize = 1024;
/// Waiting messages whose signers' cards are asked for in one pull, and how many cards that may be.
const LOOK_AHEAD: usize = 2048;
const MOST_CARDS: usize = 64;

pub(crate) struct Guarded {
    pub(crate) feed: Feed,
    wallet: Arc<Wallet>,
    /// Whether the broker was sure to be up to date at the last pull.
    is_confirmed: bool,
    work: Work,
    candidate: Option<Candidate>,
    steering: Option<Steering>,
    seen: Seen,
    futile: HashMap<Lack, Instant>,
    /// The wallet was pulled when the topics up to this id existed, so those of them that it has no charter for are open.
    vetted: Option<u64>,
    /// It is a member of a group with conditions of its own on the body.
    is_picky: bool,
    filtered_out: u64,
}

enum Work {
    Ready(Box<Screen>),
    Examining(JoinHandle<(Box<Screen>, Ruling)>),
    Pulling(Box<Screen>, Pull),
    Failed,
}

/// The message that is being looked at.
struct Candidate {
    log: LogName,
    message: Message,
    /// It is a copy of one that is still in the inbox.
    is_queued: bool,
    pulled_for: Vec<Lack>,
    vigil: Vigil,
}

impl Guarded {
    pub(crate) async fn open(client: Client, mut selection: Selection, order: Order) -> Result<Self, Error> {
        let pattern: Pattern = selection.pattern.parse().map_err(Refusal::from)?;
        let was_hidden = selection.filters.blind.is_some();
        selection.filters = client.reveal(selection.filters);
        if selection.filters.blind.is_some() {
            return Err(Refusal::new(Code::BadFilter, "these conditions are encrypted for another identity").into());
        }
        let whole = selection.filters.clone();
        let blinder = client.prepare(&pattern, &mut selection, was_hidden).await?;
        let is_picky = selection.consumer.as_ref().is_some_and(|consumer| reads_body(&consumer.only));
        let seen = Seen::new(order == Order::Arrival && selection.consumer.is_none());

        let feed = Feed::open(client.clone(), selection, order).await?;
        let wallet = client.wallet().await?.ok_or_else(Error::stopped)?;
        // They have been accepted, by the broker's limits or in blinding.
        let filter = (!whole.is_empty()).then(|| Filter::compile(pattern.clone(), &whole, &Limits::highest()));
        let mut limits = Limits::default();
        limits.message_size = client.max_message_size();
        let screen = Screen::new(pattern, filter.transpose().map_err(Refusal::from)?, blinder.is_some(), limits);
        let (work, steering) = (Work::Ready(Box::new(screen)), blinder.map(Steering::new));
        let (candidate, futile, vetted, filtered_out) = Default::default();
        Ok(Self {
            feed,
            wallet,
            is_confirmed: true,
            work,
            candidate,
            steering,
            seen,
            futile,
            vetted,
            is_picky,
            filtered_out,
        })
    }

    pub(crate) fn filtered_out(&self) -> u64 {
        self.filtered_out
    }

    pub(crate) fn cursor(&self) -> Cursor {
        let mut cursor = self.feed.cursor();
        if let Some(Candidate { log, message, .. }) = self.candidate.as_ref().filter(|it| !it.message.notes.resent) {
            cursor.rewind(*log, message.position.saturating_sub(1));
        }
        cursor
    }

    pub(crate) async fn next_arrived(&mut self) -> Next {
        let waiting = self.feed.current.clone().count() + self.feed.inbox.lock().messages().count();
        let end = self.filtered_out + waiting as u64 + u64::from(self.candidate.is_some());
        poll_fn(|cx| match self.poll_next(cx) {
            Poll::Pending if self.is_drained() || self.filtered_out > end => Poll::Ready(None),
            other => other,
        })
        .await
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.candidate.is_none() && self.feed.is_drained()
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        while !matches!(self.work, Work::Failed) {
            self.steering.iter_mut().for_each(|steering| steering.poll(cx, &self.wallet, &mut self.feed));
            let budget = ready!(coop::poll_proceed(cx));
            if self.candidate.is_none() {
                let (log, message, is_queued) = match ready!(self.feed.poll_step(cx, true)) {
                    Step::Message(log, message) => (log, message, false),
                    Step::Queued(log, message) => (log, message, true),
                    Step::Other(item, credit) => return Poll::Ready(Some(Ok(self.pass_notice(item, credit)))),
                    Step::End(end) => return Poll::Ready(end),
                };
                let (pulled_for, vigil) = Default::default();
                self.candidate = Some(Candidate { log, message, is_queued, pulled_for, vigil });
            }
            budget.made_progress();
            match ready!(self.poll_ruling(cx)) {
                Ok(Some(ruling)) => match self.carry_out(ruling) {
                    None => {}
                    item => return Poll::Ready(item.map(Ok)),
                },
                Ok(None) => {}
                Err(error) => {
                    self.work = Work::Failed;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        Poll::Ready(None)
    }

    fn pass_notice(&mut self, item: Item, credit: usize) -> Item {
        match (&item, &mut self.work) {
            // Publishers send again what the topic has lost, and it is stored at new positions.
            (Item::Gap(gap), Work::Ready(screen)) if matches!(gap.cause, GapCause::Restart | GapCause::Recovery) => {
                screen.repeats.excuse();
            }
            (Item::TopicDeleted { topic_id, .. }, Work::Ready(screen)) => {
                screen.topics.retain(|log, _| log.topic != *topic_id);
                screen.repeats.excuse();
                self.seen.forget(*topic_id);
            }
            _ => {}
        }
        self.consume(credit);
        item
    }

    /// Takes the candidate one step further. `None` if another step is needed.
    fn poll_ruling(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Ruling>, Error>> {
        let Some(Candidate { log, message, .. }) = &self.candidate else { return Poll::Ready(Ok(None)) };
        let ruling = match &mut self.work {
            Work::Ready(_) if self.is_picky && message.record().is_opaque() => return Poll::Ready(Err(picky_member())),
            Work::Ready(screen) => screen.examine(&self.wallet, *log, message, Effort::Brief),
            Work::Examining(task) => {
                let (screen, ruling) = ready!(task.poll_unpin(cx)).map_err(|_| Error::stopped())?;
                self.work = Work::Ready(screen);
                ruling
            }
            Work::Pulling(_, pull) => {
                (self.wallet, self.is_confirmed) = ready!(pull.poll(cx))?;
                self.set_to_work(Work::Ready);
                return Poll::Ready(Ok(None));
            }
            Work::Failed => return Poll::Ready(Ok(None)),
        };
        Poll::Ready(Ok(self.pursue(ruling)))
    }

    /// Starts whatever may change the ruling, or else returns it.
    fn pursue(&mut self, ruling: Ruling) -> Option<Ruling> {
        let Candidate { log, message, pulled_for, vigil, .. } = self.candidate.as_mut()?;
        let mut pause = None;
        let lack = match ruling {
            Ruling::NeedsEffort => {
                let (wallet, log, message) = (self.wallet.clone(), *log, message.clone());
                self.set_to_work(|mut screen| {
                    Work::Examining(spawn_blocking(move || {
                        let ruling = screen.examine(&wallet, log, &message, Effort::Full);
                        (screen, ruling)
                    }))
                });
                return None;
            }
            // That a topic demands no signature, or one that is missing, may be the word of a pass from before it was made.
            Ruling::Passes { signer: None, .. } | Ruling::Withheld(_) if self.vetted < Some(log.topic) => {
                Lack::Charter(*log)
            }
            Ruling::Withheld(withheld) if withheld.cause == WithheldCause::Stripped && !self.is_confirmed => {
                let lack = Lack::Charter(*log);
                return self.pursue(Ruling::Lacks(lack, withheld));
            }
            Ruling::Lacks(lack, withheld) if pulled_for.contains(&lack) => {
                pause = vigil.pause(&self.wallet, self.is_confirmed, message.record());
                if pause.is_none() {
                    if self.futile.len() >= MOST_FUTILE {
                        self.futile.clear();
                    }
                    self.futile.insert(lack, Instant::now());
                    return Some(Ruling::Withheld(withheld));
                }
                lack
            }
            Ruling::Lacks(lack, withheld) => {
                if let Some(newer) = self.feed.client.shared().wallet().filter(|it| !Arc::ptr_eq(it, &self.wallet)) {
                    self.wallet = newer;
                    return None;
                } else if self.futile.get(&lack).is_some_and(|since| since.elapsed() < FUTILE_FOR) {
                    return Some(Ruling::Withheld(withheld));
                }
                lack
            }
            ruling => return Some(ruling),
        };
        pulled_for.extend(pause.is_none().then_some(lack));
        self.vetted = self.vetted.max(Some(log.topic.max(self.feed.inbox.lock().revision)));
        let (shared, cards) = (self.feed.client.shared().clone(), self.wanted_cards(lack));
        self.set_to_work(|screen| Work::Pulling(screen, Pull::after(pause, shared, cards)));
        None
    }

    fn set_to_work(&mut self, next: impl FnOnce(Box<Screen>) -> Work) {
        if let Work::Ready(screen) | Work::Pulling(screen, _) = std::mem::replace(&mut self.work, Work::Failed) {
            self.work = next(screen);
        }
    }

    /// Also those that the next messages will need, or each of many publishers would cost a round trip.
    fn wanted_cards(&self, lack: Lack) -> Vec<Signer> {
        let mut cards = BTreeSet::new();
        let Lack::Card(card) = lack else { return Vec::new() };
        cards.insert(card);
        let inbox = self.feed.inbox.lock();
        for message in self.feed.current.clone().chain(inbox.messages().map(|(_, message)| message)).take(LOOK_AHEAD) {
            let signer = Claim::unverified(&message.record()).map(|it| Signer { charter: it.charter, key: it.signer });
            cards.extend(signer.filter(|signer| cards.len() < MOST_CARDS && !self.wallet.has_card(signer)));
        }
        cards.into_iter().collect()
    }

    /// Returns what there is to yield.
    fn carry_out(&mut self, ruling: Ruling) -> Option<Item> {
        let Candidate { log, mut message, is_queued, .. } = self.candidate.take()?;
        if is_queued && !self.feed.inbox.lock().take(&message) {
            // Its durable has taken it back meanwhile.
            return None;
        }
        if let (Some(steering), Ruling::Passes { .. } | Ruling::FilteredOut) = (&mut self.steering, &ruling) {
            steering.meet(&self.wallet, &message.record(), &mut self.feed);
        }
        self.consume(message.record.len());
        match ruling {
            Ruling::Passes { opened, signer, is_excused } => {
                let is_known = signer.is_some() && self.has_come_before(log, &message);
                if is_known && !is_excused && message.claim.is_none() {
                    return Some(repeated(&message));
                } else if is_known || is_excused {
                    // A durable, or a topic that has lost messages, may repeat itself, but may not hide that.
                    message.notes.earlier_deliveries = message.notes.earlier_deliveries.max(1);
                }
                Some(Item::Message(Message { record: opened.unwrap_or(message.record), signer, ..message }))
            }
            Ruling::FilteredOut | Ruling::NeedsEffort => {
                self.filtered_out += 1;
                message.ack();
                None
            }
            Ruling::Unevaluated(unevaluated) => {
                self.feed.acknowledge_notice(message.claim, message.position);
                Some(Item::Unevaluated(*unevaluated))
            }
            Ruling::Withheld(withheld) | Ruling::Lacks(_, withheld) => {
                message.reject(&withheld.reason);
                Some(Item::Withheld(*withheld))
            }
        }
    }

    fn has_come_before(&mut self, log: LogName, message: &Message) -> bool {
        !(message.notes.resent || message.topic() == INBOX || self.seen.note(log, &message.record(), message.position))
    }

    fn consume(&mut self, credit: usize) {
        self.feed.consumed += credit;
        if !self.steering.as_ref().is_some_and(Steering::holds_credit) {
            self.feed.return_credit();
        }
    }
}

fn repeated(message: &Message) -> Item {
    let reason = format!("a message to {:?} came at a position that the subscription has passed", message.path());
    let (topic, position) = (message.topic().to_owned(), message.position);
    Item::Withheld(Withheld { topic, position, cause: WithheldCause::Repeated, reason })
}
