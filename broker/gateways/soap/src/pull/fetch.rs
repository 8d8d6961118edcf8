//! One pull, from taking its turn at the point to acknowledging what it has got.
//!
//! No pull is confirmed by its client, so a message is acknowledged as late as can be known to precede the next pull:
//! when the answer is written and about to be sent. A pull that is abandoned before that takes nothing.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tidings_core::{Claim, Events, IfHeld, Session};
use tidings_push::Backoff;
use tidings_wire::{Code, Refusal, Timestamp};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch::{Batch, Contents};
use super::lease::allowed_wait;
use super::point::{Point, Terms, inbox};
use super::source::Source;
use super::state;
use crate::envelope::Outgoing;
use crate::outlet::write_loss;
use crate::service::Call;
use crate::xml::Xml;

/// How often a pull that waits looks whether the point's subscriptions have changed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How long a pull contends with others for its turn, and about how long it pauses after losing.
const LONGEST_CONTENTION: Duration = Duration::from_secs(10);
const CONTENTION_PAUSE: Duration = Duration::from_millis(50);

/// What a pull asks for.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub(super) limit: usize,
    /// For a first message.
    pub(super) wait: Duration,
}

/// What it has got.
#[derive(Default)]
pub(super) struct Fetched {
    /// When the point ends.
    pub(super) end: Option<Timestamp>,
    contents: Contents,
    losses: Xml,
}

impl Fetched {
    /// Completes the answer that `reply` makes of its messages.
    pub(super) fn into_answer(self, reply: impl FnOnce(&Contents) -> Outgoing) -> Outgoing {
        let answer = reply(&self.contents);
        Outgoing { headers: self.losses, parts: self.contents.parts, ..answer }
    }
}

/// `None` if the caller has no point of that name, or that ends while the pull waits.
pub(super) async fn fetch(call: &Call, name: &str, wish: Wish) -> Result<Option<Fetched>, Refusal> {
    let settings = &call.site.shared.settings;
    let (wait, mut turn) = (allowed_wait(wish.wait, settings), Turn::take(call, name).await?);
    let Some(point) = Point::find(&call.session, name).await? else { return Ok(None) };
    let (deadline, end) = (Instant::now() + wait, point.extend(&call.session, wait, settings).await?);
    let nothing = || Ok(Some(Fetched { end, ..Fetched::default() }));
    if wish.limit == 0 {
        return nothing();
    }

    let mut pull = Pull::open(call, point, wish.limit).await;
    loop {
        if let Some(fetched) = pull.collect().await? {
            pull.close().await;
            return Ok(Some(Fetched { end, ..fetched }));
        }
        if pull.failure().is_none() {
            let is_over = tokio::select! {
                biased;
                () = turn.ending() => true,
                () = sleep_until(deadline) => true,
                () = pull.stir() => false,
            };
            if is_over {
                pull.abandon().await;
                return nothing();
            }
        }
        let Some(current) = Point::find(&call.session, name).await? else { return Ok(None) };
        if !current.has_feeds_of(&pull.point) {
            pull.abandon().await;
            pull = Pull::open(call, current, wish.limit).await;
        } else if let Some(failure) = pull.failure() {
            return Err(failure.clone());
        } else {
            pull.point = current;
        }
    }
}

/// The right to read a point, which one pull of the cloud has at a time.
struct Turn {
    claim: Claim,
    /// Not the request's own, since one that loses a claim is closed.
    _session: Session,
    events: Events,
}

impl Turn {
    /// Has the pull before it finish. If that one is waiting, its client has most likely given up on it.
    async fn take(call: &Call, name: &str) -> Result<Self, Refusal> {
        let (name, deadline) = (format!("pull/{name}"), Instant::now() + LONGEST_CONTENTION);
        loop {
            let (session, events) = call.connect()?;
            match session.claim(&name, IfHeld::Displace).await {
                Ok(claim) => return Ok(Self { claim, _session: session, events }),
                Err(refusal) if refusal.code != Code::Displaced => return Err(refusal),
                Err(_) if Instant::now() < deadline => sleep(Backoff::jitter(CONTENTION_PAUSE)).await,
                Err(_) => return Err(Refusal::new(Code::Unavailable, "too many pull from it at once; try again")),
            }
        }
    }

    /// Waits until another pull wants it, or the broker stops.
    async fn ending(&mut self) {
        tokio::select! {
            _ = self.claim.displaced() => {}
            () = async { while self.events.next().await.is_ok() {} } => {}
        }
    }
}

struct Pull<'a> {
    call: &'a Call,
    point: Point,
    /// One for each of its feeds.
    sources: Vec<Source>,
    limit: usize,
}

impl<'a> Pull<'a> {
    async fn open(call: &'a Call, point: Point, limit: usize) -> Self {
        let sources = join_all(point.feeds().map(|(duty, _)| Source::open(call, point.name(), duty, limit))).await;
        Self { call, point, sources, limit }
    }

    /// What there is now, unless that is nothing.
    async fn collect(&mut self) -> Result<Option<Fetched>, Refusal> {
        let (mut batch, mut losses) = (Batch::new(self.limit), Xml::default());
        batch.gather(&mut self.sources).await;
        let state_after = state::append(self.call, &self.point, &mut batch).await?;
        self.sources.iter().flat_map(Source::losses).for_each(|loss| write_loss(loss, &mut losses));
        let fetched = if batch.is_empty() && losses.is_empty() {
            None
        } else {
            let headings: Vec<_> = self.point.feeds().map(|(_, heading)| heading.clone()).collect();
            let (inbox, limits) = (inbox(self.point.name()), self.call.broker().limits().clone());
            let written = tokio::task::spawn_blocking(move || batch.write(&headings, &inbox, &limits)).await;
            let contents = written.map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
            Some(Fetched { end: None, contents, losses })
        };
        self.note_state(state_after).await?;
        Ok(fetched)
    }

    /// Unless the client has meanwhile asked to begin again.
    async fn note_state(&self, after: Option<String>) -> Result<(), Refusal> {
        let own = &self.point.own;
        if after == own.terms.state_after {
            return Ok(());
        }
        let advance = |_: &mut _, terms: &mut Terms| {
            if terms.state_after == own.terms.state_after {
                terms.state_after.clone_from(&after);
            }
        };
        own.clone().amend(&self.call.session, advance).await.map(drop)
    }

    fn failure(&self) -> Option<&Refusal> {
        self.sources.iter().find_map(Source::failure)
    }

    /// Waits until it is worth looking again.
    async fn stir(&mut self) {
        let mut stirring: FuturesUnordered<_> = self.sources.iter_mut().map(Source::stir).collect();
        tokio::select! {
            Some(()) = stirring.next() => {}
            () = sleep(LOOK_EVERY) => {}
        }
    }

    /// Acknowledges what was collected.
    async fn close(self) {
        join_all(self.sources.into_iter().map(Source::close)).await;
    }

    /// Leaves all to the next pull.
    async fn abandon(self) {
        join_all(self.sources.into_iter().map(Source::abandon)).await;
    }
}
