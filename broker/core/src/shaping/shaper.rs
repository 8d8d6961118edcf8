//! The task that feeds one subscription's pipeline, and puts what comes out in its client's outbox.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use hashbrown::HashMap;
use slab::Slab;
use tidings_services::time::HOST_CLOCK;
use tidings_services::{Circumstances, Output, Pipeline};
use tidings_wire::{Code, Filters, Grasp, Input, LogName, Notice, Refusal, Selection, Timestamp, Verdict, topic_of};

use super::gauge::Gauge;
use super::tickets::{Origin, Tickets};
use super::{Account, Shaped, Shaping, Supply, Withheld, Yield};
use crate::resources::Resources;
use crate::{Delivery, Event, Handle};

/// What may wait for the connection. It can no longer be superseded, so it is little.
const UNWRITTEN_BYTES: usize = 64 << 10;

/// All that it takes to make a subscription's pipeline, and to make it anew.
pub(crate) struct Recipe {
    shaping: Shaping,
    account: Arc<Account>,
    filters: Filters,
    /// A replay has expired messages too.
    is_replay: bool,
    /// How many of a consumer's shaped messages may await a verdict.
    most_unanswered: usize,
    threads: tokio::runtime::Handle,
}

impl Recipe {
    /// Gives a consumer in `selection` the room that the services need.
    pub(crate) fn new(
        mut shaping: Shaping,
        account: Account,
        selection: &mut Selection,
        resources: &Resources,
    ) -> Result<Self, Refusal> {
        shaping.check(selection)?;
        let most_unanswered = selection.consumer.as_mut().map_or(usize::MAX, |consumer| shaping.widen(consumer));
        let account = Arc::new(account);
        shaping.services = shaping.services.metered_by(account.clone());
        Ok(Self {
            shaping,
            account,
            is_replay: selection.to.is_some(),
            filters: selection.filters.clone(),
            most_unanswered,
            threads: resources.services.threads()?,
        })
    }

    pub(crate) async fn assemble(self: &Arc<Self>, resources: &Arc<Resources>) -> Result<Pipeline, Refusal> {
        let (recipe, shared) = (self.clone(), resources.clone());
        let assemble = move || {
            let (filters, limits, memory) = (&recipe.filters, &shared.limits, shared.services.settings.memory);
            let now = if recipe.is_replay { Timestamp::from_micros(i64::MIN) } else { HOST_CLOCK.estimate() };
            recipe.shaping.assemble(&Circumstances { filters, limits, memory, now })
        };
        resources.workers.run(assemble).await
    }
}

pub(crate) struct Shaper {
    key: u64,
    recipe: Arc<Recipe>,
    supply: Supply,
    pipeline: Pipeline,
    tickets: Tickets,
    /// What keeps its place among the messages in the pipeline.
    notices: Slab<Yield>,
    grasps: HashMap<LogName, Grasp>,
    is_confirmed: bool,
    unwritten: Arc<Gauge>,
    unanswered: Arc<Gauge>,
}

/// What takes a wait, or ends the task.
enum Turn {
    GoLive,
    /// A seek has voided what the services hold from this log.
    StartOver(LogName),
    Stop,
}

impl Shaper {
    pub(crate) fn new(recipe: Arc<Recipe>, pipeline: Pipeline, supply: Supply) -> Self {
        let (tickets, notices, grasps, is_confirmed) = Default::default();
        let (unwritten, unanswered) = (Gauge::new(UNWRITTEN_BYTES), Gauge::new(recipe.most_unanswered));
        let key = supply.subscription.key;
        Self { key, recipe, supply, pipeline, tickets, notices, grasps, is_confirmed, unwritten, unanswered }
    }

    /// What the services hold at the end is not acknowledged, so a durable keeps it.
    pub(crate) async fn run(mut self) {
        let panicked = |_| Err(Refusal::bad_request("a service has failed; the broker's log may say why"));
        if let Err(refusal) = AssertUnwindSafe(self.serve()).catch_unwind().await.unwrap_or_else(panicked) {
            if self.supply.subscription.consumer().is_some() {
                // So that what it held has not failed.
                self.supply.directory.send_away(&self.supply.subscription, &refusal);
            }
            self.emit(Yield::Notice(Notice::Refused(refusal)));
        }
        self.supply.stop_reading().await;
    }

    async fn serve(&mut self) -> Result<(), Refusal> {
        if !self.supply.subscription.is_replay() {
            self.pipeline.caught_up();
        }
        loop {
            match poll_fn(|cx| self.poll_turn(cx)).await {
                Turn::GoLive => {
                    self.pipeline.caught_up();
                    self.supply.go_live().await?;
                }
                Turn::StartOver(log) => self.start_over(log).await?,
                Turn::Stop => return self.recipe.account.overdraft.get().cloned().map_or(Ok(()), Err),
            }
        }
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Turn> {
        // Also when the pipeline is full, since a seek or a refusal must not wait behind it.
        loop {
            match self.supply.next(cx.waker()) {
                Ok(Some(Event::Delivery(delivery))) => self.feed(&delivery),
                Ok(Some(Event::Notice(_, notice))) => {
                    if let Some(turn) = self.heed(notice) {
                        return Poll::Ready(turn);
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return Poll::Ready(Turn::Stop),
            }
        }
        let ending = self.poll_pipeline(cx);
        if self.is_overdrawn() {
            return Poll::Ready(Turn::Stop);
        }
        self.settle_dropped();
        if self.pipeline.has_room() {
            self.supply.replenish();
        }
        ending.map(|()| Turn::Stop)
    }

    fn settle_dropped(&mut self) {
        let dropped = self.pipeline.take_dropped().into_iter().filter_map(|it| self.tickets.cancel(it)?.input());
        Handle(self.supply.client.clone()).judge(self.key, Verdict::Done, dropped);
    }

    fn is_overdrawn(&self) -> bool {
        self.recipe.account.overdraft.get().is_some()
    }

    fn feed(&mut self, delivery: &Delivery) {
        let (log, notes, author) = (delivery.log, delivery.notes, self.supply.author());
        let (grasp, mut topic) = (self.grasps.get(&log).copied().filter(|_| !notes.resent), None);
        for message in delivery.iter() {
            let (Ok(record), position) = (message.record(), message.position) else { continue };
            let input = grasp.map(|grasp| Input { grasp, position });
            if input.is_some_and(|input| self.recipe.shaping.passes_over(input)) {
                continue;
            } else if record.is_large() {
                let large = Withheld::large(&record, log, position);
                self.reject(input, &large.reason);
                self.queue(Yield::Withheld(large));
                continue;
            }
            let topic = Arc::clone(topic.get_or_insert_with(|| topic_of(record.path()).into()));
            // A copy, which keeps no more than itself alive while it is held.
            let record = Bytes::copy_from_slice(message.bytes);
            if let Some(event) = tidings_services::Event::new(record, position, delivery.stored_time)
                && let Some(event) = event.metered(&*self.recipe.account)
                && let Some(ticket) =
                    self.tickets.issue(Origin { log, topic, position, notes, author: author.clone(), grasp })
            {
                self.pipeline.push(ticket, event);
            }
        }
    }

    fn heed(&mut self, notice: Notice) -> Option<Turn> {
        let turn = match notice {
            Notice::Gap { .. } | Notice::Unevaluated { .. } => {
                self.queue(Yield::Notice(notice));
                return None;
            }
            Notice::Ended if self.supply.has_sequel() => return Some(Turn::GoLive),
            Notice::Ended if self.supply.subscription.is_replay() => {
                self.pipeline.end();
                return None;
            }
            Notice::Subscribed { .. } if !self.is_confirmed => {
                self.is_confirmed = true;
                None
            }
            Notice::Attached(grasp) => {
                let earlier = self.grasps.insert(grasp.log, grasp);
                earlier.is_some_and(|earlier| earlier != grasp).then_some(Turn::StartOver(grasp.log))
            }
            Notice::Deleted { log, .. } => {
                self.grasps.remove(&log);
                None
            }
            Notice::Covered { .. } | Notice::Sealed { .. } => None,
            Notice::Refused(_) => Some(Turn::Stop),
            _ => return None,
        };
        self.emit(Yield::Notice(notice));
        turn
    }

    async fn start_over(&mut self, log: LogName) -> Result<(), Refusal> {
        let is_of_log = |content: &Yield| match content {
            Yield::Notice(Notice::Gap { log: of, .. } | Notice::Unevaluated { log: of, .. }) => *of == log,
            _ => true,
        };
        if !(self.tickets.are_all_of(log) && self.notices.iter().all(|(_, content)| is_of_log(content))) {
            // What is held from other logs cannot be parted from it. Attached again, the consumer gets that anew.
            return Err(Refusal::new(Code::Unavailable, "the durable has been moved; subscribe again"));
        }
        self.pipeline = self.recipe.assemble(&self.supply.directory.resources).await?;
        self.pipeline.caught_up();
        (self.tickets, self.notices) = Default::default();
        Ok(())
    }

    /// Keeps the services going, and passes on as much as the client has room for. Ready at the end of a replay.
    fn poll_pipeline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let recipe = self.recipe.clone();
        let _threads = recipe.threads.enter();
        let _ = self.pipeline.poll_room(cx);
        while self.unwritten.has_room(cx) && self.unanswered.has_room(cx) {
            let Some(output) = std::task::ready!(self.pipeline.poll_next(cx)) else {
                self.emit(Yield::Notice(Notice::Ended));
                return Poll::Ready(());
            };
            let content = match output {
                // Nothing may pass the message that could not be paid for, which is not to blame.
                _ if self.is_overdrawn() => break,
                Output::Event(event) => {
                    if self.supply.subscription.consumer().is_none() {
                        // Or they would hold its cursor back.
                        self.settle_dropped();
                    }
                    Some(Yield::Message(self.tickets.redeem(event, &self.unanswered)))
                }
                Output::Notice(ticket) => self.notices.try_remove(ticket as usize),
                Output::Failed(ticket, reason) => self.tickets.cancel(ticket).map(|origin| {
                    let Origin { log, position, .. } = origin;
                    // The reason may quote a sealed body, and a dead letter's headers are in the clear.
                    self.reject(
                        origin.input(),
                        if origin.author.is_some() { "a service failed on it" } else { &reason },
                    );
                    Yield::Withheld(Withheld {
                        log,
                        topic: origin.topic.to_string(),
                        position,
                        reason,
                        is_large: false,
                    })
                }),
            };
            content.into_iter().for_each(|content| self.emit(content));
        }
        Poll::Pending
    }

    /// At once, since a withheld message would count against its consumer until the next could tell of it.
    fn reject(&self, input: Option<Input>, reason: &str) {
        self.supply.subscription.unevaluated.fetch_add(1, Relaxed);
        Handle(self.supply.client.clone()).judge(self.key, Verdict::Reject(reason), input);
    }

    fn queue(&mut self, content: Yield) {
        self.pipeline.push_notice(self.notices.insert(content) as u64);
    }

    fn emit(&self, content: Yield) {
        let bytes = size_of::<Shaped>() + if let Yield::Message(message) = &content { message.record.len() } else { 0 };
        let Ok(memory) = self.recipe.account.pay_for_event(bytes) else { return };
        let shaped = Shaped { key: self.key, content, _unwritten: self.unwritten.charge(bytes), _memory: memory };
        self.supply.client.outbox.push(Event::Shaped(Box::new(shaped)));
    }
}
