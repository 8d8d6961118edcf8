//! A client's subscriptions across links: asking for them, their credit, and their verdicts.

mod asking;
mod blinding;
mod casting;
#[cfg(test)]
mod deceit;
mod feed;
mod guarded;
mod holding;
mod inbox;
mod losses;
mod merge;
mod pulling;
mod renewal;
mod rounds;
mod screen;
mod seen;
mod setbacks;
mod shaped;
mod steering;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{Code, Cursor, Grasp, INBOX, LogName, Notice, Refusal, Selection, Verdict, topic_of};
use tokio::time::Instant;

use self::asking::Asker;
pub(crate) use self::blinding::Word;
pub use self::casting::Way;
pub(crate) use self::casting::listen;
use self::casting::{Casting, Tuning, drop_seen};
pub(crate) use self::feed::{Feed, Next};
pub(crate) use self::guarded::Guarded;
use self::inbox::Consuming;
pub(crate) use self::inbox::{Arrival, Inbox, Messages, Order};
use self::losses::Losses;
pub(crate) use self::merge::Merge;
use self::rounds::Rounds;
pub(crate) use self::rounds::{Confirmation, SYNC};
use self::setbacks::{Setback, Wire, is_passing};
pub(crate) use self::shaped::Shaped;
use crate::Error;
use crate::connection::other_data;
use crate::shared::Shared;

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// The credit of each, unless it asks for less.
    window: u32,
    asker: Asker,
    /// The broker's, while there is a link.
    cloud: Option<String>,
    all: HashMap<u64, Subscribed>,
    /// Those with verdicts to write, so that a write never looks at the others.
    listed: Vec<(u64, LogName)>,
    /// Consumers whose acknowledgements wait until the broker has confirmed them on the present link.
    returning: HashSet<u64>,
    rounds: Rounds,
    /// Those that the broker cannot serve for the moment, until it has confirmed them again.
    setbacks: HashMap<u64, Setback>,
    /// Likewise of syncs.
    sync_setback: Option<Setback>,
    /// Whether any of those is still to be asked for again, and whether any has lasted.
    awaits_retry: bool,
    is_stranded: bool,
    last_asked: u64,
    /// How many syncs have succeeded, on any link.
    good_syncs: u64,
    casting: Casting,
}

struct Subscribed {
    wire: Wire,
    selection: Selection,
    inbox: Arc<Mutex<Inbox>>,
    /// Its credit when it has nothing unread.
    window: u32,
    /// Credit spent on what has arrived, and not yet granted again.
    spent: usize,
    /// How much of that the broker has not counted: what passed the window when it was asked, since it began at no credit
    /// rather than below, and what came from the multicast group.
    overdraft: usize,
    standing: Standing,
    /// When it was last asked for again without a pause.
    hurried: Option<Instant>,
    /// It is being closed, and remains only until its acknowledgements are stored.
    is_parting: bool,
    /// If it is lossy.
    losses: Option<Box<Losses>>,
    /// For the logs that it may take from the group.
    tunings: HashMap<LogName, Tuning>,
}

/// What the present link knows of a subscription.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Unknown,
    Asked,
    Confirmed,
    Left,
}

impl Subscribed {
    fn ask(&mut self, asker: &mut Asker, cloud: &str, out: &mut FrameBuffer) {
        let mut inbox = self.inbox.lock();
        if inbox.cursor == Cursor::default() {
            inbox.cursor = Cursor::new(cloud);
        }
        let mut selection = self.selection.clone();
        if let Some(consumer) = &mut selection.consumer {
            // Coming back must not undo an operator's change.
            consumer.change_filter &= inbox.id.is_none();
        } else if topic_of(&selection.pattern) != INBOX {
            selection.resume = Some(inbox.cursor.clone());
            selection.ends = selection.to.and_then(|_| inbox.ends());
        }
        let credit = if self.is_parting { 0 } else { (self.window as usize).saturating_sub(self.spent) as u32 };
        self.overdraft = self.spent.saturating_sub(self.window as usize);
        asker.write(self.wire.0, credit, &selection, out);
        self.standing = Standing::Asked;
    }

    fn is_on_link(&self) -> bool {
        matches!(self.standing, Standing::Asked | Standing::Confirmed)
    }

    fn grant(&mut self, credit: usize, out: &mut FrameBuffer) {
        self.spent = self.spent.saturating_sub(credit);
        self.allow(credit, out);
    }

    fn allow(&mut self, credit: usize, out: &mut FrameBuffer) {
        let repaid = credit.min(self.overdraft);
        self.overdraft -= repaid;
        if credit > repaid && self.is_on_link() && self.losses.is_none() {
            out.credit(self.wire.0, (credit - repaid) as u32);
        }
    }

    fn regain_wasted(&mut self, out: &mut FrameBuffer) {
        let wasted = std::mem::take(&mut self.inbox.lock().wasted);
        self.grant(wasted, out);
    }

    /// Writes its last verdicts, gives back what was never handed over, and unsubscribes.
    fn leave(&mut self, key: u64, rounds: &mut Rounds, out: &mut FrameBuffer) {
        if self.is_on_link() {
            self.give_back(key, rounds, out);
            out.unsubscribe(self.wire.0);
            self.standing = Standing::Left;
        }
    }

    fn give_back(&mut self, key: u64, rounds: &mut Rounds, out: &mut FrameBuffer) {
        let mut inbox = self.inbox.lock();
        inbox.discard(|_, _| true);
        for holding in inbox.holdings() {
            holding.leave();
            rounds.wrote(key, holding.claim.grasp.log, holding.write(self.wire.0, out));
        }
    }

    /// The broker has forgotten it. Says whether it has acknowledgements to say again.
    fn come_loose(&mut self) -> bool {
        (self.standing, self.tunings) = (Standing::Unknown, HashMap::new());
        let mut inbox = self.inbox.lock();
        inbox.discard(|_, _| true);
        inbox.holdings().for_each(holding::Holding::link_broke);
        self.spent = self.spent.saturating_sub(std::mem::take(&mut inbox.wasted));
        inbox.has_unconfirmed()
    }
}

impl Subscriptions {
    pub(crate) fn new(window: u32) -> Self {
        Self { window, ..Self::default() }
    }

    pub(crate) fn add(
        &mut self,
        key: u64,
        mut selection: Selection,
        order: Order,
        shared: Weak<Shared>,
        out: &mut FrameBuffer,
    ) -> Arc<Mutex<Inbox>> {
        let consuming = (selection.consumer.as_ref()).map(|consumer| {
            Box::new(Consuming { shared, key, keeps_order: !consumer.group, holdings: HashMap::new() })
        });
        // A consumer's is left for the broker to refuse.
        let mut cursor = selection.resume.take_if(|_| consuming.is_none()).unwrap_or_default();
        cursor.sort();
        let inbox = Arc::new(Mutex::new(Inbox::new(cursor, order, consuming)));
        let (wire, standing) = (Wire(key), Standing::Unknown);
        let window = asking::first_window(&selection, self.window);
        let mut subscribed = Subscribed {
            wire,
            losses: selection.lossy.then(Box::default),
            selection,
            inbox: inbox.clone(),
            window,
            spent: 0,
            overdraft: 0,
            standing,
            hurried: None,
            is_parting: false,
            tunings: HashMap::new(),
        };
        if let Some(cloud) = &self.cloud {
            subscribed.ask(&mut self.asker, cloud, out);
            self.last_asked = key;
        }
        self.all.insert(key, subscribed);
        inbox
    }

    pub(crate) fn remove(&mut self, key: u64, out: &mut FrameBuffer) {
        let Some(mut subscribed) = self.all.remove(&key) else { return };
        self.setbacks.remove(&key);
        self.casting.stir_all();
        subscribed.leave(key, &mut self.rounds, out);
        let mut inbox = subscribed.inbox.lock();
        if self.returning.remove(&key) && inbox.has_unconfirmed() {
            let cause = "a consumer was dropped while the client was reconnecting; close it instead";
            let ended = inbox.end.clone().and_then(Result::err);
            self.rounds.failure.get_or_insert(ended.unwrap_or_else(|| Error::Interrupted(cause.to_owned())));
        } else if inbox.has_unconfirmed() {
            self.rounds.adopt_orphans();
        }
        drop(inbox);
        self.write(out);
    }

    /// As `remove`, but if the link breaks before its acknowledgements are stored, it comes back to say them again.
    pub(crate) fn part(&mut self, key: u64, out: &mut FrameBuffer) {
        let Some(subscribed) = self.all.get_mut(&key) else { return };
        if !subscribed.inbox.lock().has_unconfirmed() {
            return self.remove(key, out);
        }
        subscribed.is_parting = true;
        if subscribed.standing == Standing::Confirmed {
            subscribed.leave(key, &mut self.rounds, out);
        }
    }

    pub(crate) fn part_all(&mut self, reason: &Error, out: &mut FrameBuffer) {
        for key in self.consumers() {
            self.all[&key].inbox.lock().finish(Err(reason.clone()));
            self.part(key, out);
        }
    }

    pub(crate) fn grant(&mut self, key: u64, credit: usize, out: &mut FrameBuffer) {
        self.all.get_mut(&key).into_iter().for_each(|subscribed| subscribed.grant(credit, out));
        self.casting.stir_all();
    }

    pub(crate) fn judge(&mut self, key: u64, grasp: Grasp, position: u64, verdict: Verdict<'_>) {
        let Some(subscribed) = self.all.get(&key).filter(|it| !it.is_parting) else { return };
        let mut inbox = subscribed.inbox.lock();
        inbox.judge(grasp, position, verdict);
        enlist(&mut self.listed, key, &mut inbox, grasp.log);
        if subscribed.standing != Standing::Confirmed && verdict == Verdict::Done {
            self.returning.insert(key);
        }
    }

    pub(crate) fn deliver(&mut self, head: &DeliveryHead, items: &[u8], out: &mut FrameBuffer) -> Result<(), Refusal> {
        let (wire, key) = (Wire(head.key), Wire(head.key).key());
        let Some(subscribed) = self.all.get_mut(&key).filter(|it| it.wire == wire && !it.is_parting) else {
            return Ok(());
        };
        subscribed.make_room();
        let mut items = Cow::Borrowed(items);
        if subscribed.tunings.contains_key(&head.log) {
            subscribed.allow(drop_seen(&mut items, subscribed.through(head.log))?, out);
            self.casting.stir(head.log);
        }
        let mut inbox = subscribed.inbox.lock();
        subscribed.spent += inbox.deliver(head, &items)?;
        enlist(&mut self.listed, key, &mut inbox, head.log);
        let wasted = std::mem::take(&mut inbox.wasted);
        drop(inbox);
        subscribed.grant(wasted, out);
        Ok(())
    }

    pub(crate) fn notice(&mut self, wire: u64, notice: Notice, out: &mut FrameBuffer) {
        let (wire, key) = (Wire(wire), Wire(wire).key());
        let Some(notice) = self.tune_by(wire, notice, out) else { return };
        let Some(subscribed) = self.all.get_mut(&key).filter(|it| it.wire == wire) else { return };
        subscribed.make_room();
        let Some(notice) = subscribed.sift(notice) else { return };
        let mut inbox = subscribed.inbox.lock();
        let (is_confirmed, has_ended) = match &notice {
            // Without a majority a durable cannot be made, which whoever waits for that should hear.
            Notice::Refused(refusal)
                if is_passing(refusal) && (inbox.id.is_some() || refusal.code != Code::NoMajority) =>
            {
                drop(inbox);
                self.set_back(key, refusal, out);
                return self.return_at_once(key, refusal, out);
            }
            _ if !subscribed.is_on_link() => return,
            Notice::Refused(_) | Notice::Ended => (false, true),
            other => (matches!(other, Notice::Subscribed { .. }), false),
        };
        let (spent, log) = inbox.notice(notice);
        log.into_iter().for_each(|log| enlist(&mut self.listed, key, &mut inbox, log));
        drop(inbox);
        subscribed.spent += spent;
        subscribed.regain_wasted(out);
        if has_ended {
            self.remove(key, out);
        } else if is_confirmed {
            subscribed.standing = Standing::Confirmed;
            subscribed.leave_keys_to_durable();
            for holding in subscribed.inbox.lock().holdings() {
                self.listed.extend(holding.enlist().then_some((key, holding.claim.grasp.log)));
            }
            if subscribed.is_parting {
                subscribed.leave(key, &mut self.rounds, out);
            }
            let was_set_back = self.setbacks.remove(&key).is_some();
            if was_set_back {
                self.is_stranded = false;
                // The next sync may fail for what is past, and had better not be one for a consumer that was dropped.
                self.rounds.confirmation(true);
            }
            if self.returning.remove(&key) || was_set_back {
                self.write(out);
            }
        }
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        self.rounds.is_running() || self.all.get(&self.last_asked).is_some_and(|it| it.standing == Standing::Asked)
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Writes the verdicts that have gathered, and a sync if one is due.
    pub(crate) fn write(&mut self, out: &mut FrameBuffer) {
        for (key, log) in self.listed.drain(..) {
            let Some(subscribed) = self.all.get_mut(&key) else { continue };
            let written = subscribed.inbox.lock().holding(log).map_or(0, |it| it.write(subscribed.wire.0, out));
            self.rounds.wrote(key, log, written);
            subscribed.regain_wasted(out);
        }
        self.advance(out);
    }

    /// Covers every verdict so far.
    pub(crate) fn confirm(&mut self, out: &mut FrameBuffer) -> Confirmation {
        self.write(out);
        let confirmation = self.rounds.confirmation(!self.returning.is_empty());
        self.advance(out);
        confirmation
    }

    /// Begins a round if one is due and can cover all that it must. Nothing may be listed.
    fn advance(&mut self, out: &mut FrameBuffer) {
        if !self.returning.is_empty() || self.sync_setback.as_ref().is_some_and(|setback| setback.is_pausing) {
            return;
        } else if self.cloud.is_none() {
            return self.rounds.conclude(&Ok(()));
        }
        let Some(covered) = self.rounds.begin() else { return };
        for (key, log) in covered {
            if let Some(subscribed) = self.all.get(key)
                && let Some(holding) = subscribed.inbox.lock().holding(*log)
            {
                holding.write(subscribed.wire.0, out);
                holding.begin_sync();
            }
        }
        out.sync(SYNC);
    }

    pub(crate) fn synced(&mut self, outcome: Result<(), Refusal>, out: &mut FrameBuffer) {
        for (key, log) in self.rounds.covered() {
            if let Some(holding) = self.all.get(key).map(|it| it.inbox.lock()).as_mut().and_then(|it| it.holding(*log))
            {
                holding.end_sync(outcome.is_ok());
            }
        }
        match outcome {
            Err(refusal) if is_passing(&refusal) => self.set_sync_back(&refusal, out),
            outcome => {
                self.good_syncs += u64::from(outcome.is_ok());
                self.is_stranded &= self.sync_setback.take().is_none();
                self.rounds.finish(&outcome.map_err(Error::from));
            }
        }
        self.write(out);
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.rounds.failure.take()
    }

    pub(crate) fn link_broke(&mut self, cause: &str, out: &mut FrameBuffer) {
        (self.cloud, self.listed, self.setbacks, self.sync_setback) = Default::default();
        (self.awaits_retry, self.is_stranded) = (false, false);
        self.casting.begin(false);
        self.rounds.link_broke(cause);
        self.all.retain(|&key, subscribed| {
            self.returning.extend(subscribed.come_loose().then_some(key));
            self.returning.contains(&key) || !subscribed.is_parting
        });
        self.advance(out);
    }

    pub(crate) fn link_made(&mut self, cloud: &str, out: &mut FrameBuffer) {
        // Another cloud's durables may have the same ids, and must not be told of these messages.
        for key in self.consumers() {
            let mut inbox = self.all[&key].inbox.lock();
            if !["", cloud].contains(&inbox.cursor.cloud()) {
                inbox.finish(Err(other_data()));
                drop(inbox);
                self.remove(key, out);
            }
        }
        for (&key, subscribed) in &mut self.all {
            subscribed.ask(&mut self.asker, cloud, out);
            self.last_asked = key;
        }
        self.cloud = Some(cloud.to_owned());
    }

    pub(crate) fn end(&mut self, error: &Error) {
        self.casting.begin(false);
        for (_, subscribed) in self.all.drain() {
            let mut inbox = subscribed.inbox.lock();
            inbox.finish(Err(error.clone()));
            if inbox.has_unconfirmed() {
                self.rounds.adopt_orphans();
            }
        }
        (self.cloud, self.listed, self.returning, self.setbacks) = Default::default();
        self.rounds.conclude(&Err(error.clone()));
    }

    fn consumers(&self) -> Vec<u64> {
        self.all.iter().filter(|(_, it)| it.selection.consumer.is_some()).map(|(&key, _)| key).collect()
    }
}

#[inline]
fn enlist(listed: &mut Vec<(u64, LogName)>, key: u64, inbox: &mut Inbox, log: LogName) {
    if inbox.holding(log).is_some_and(|holding| holding.enlist()) {
        listed.push((key, log));
    }
}
