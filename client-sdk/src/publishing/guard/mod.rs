//! What stands between the lanes and the link when the client has an identity.
//!
//! Lanes hold plain records. A parcel is protected when its turn comes, and again each time that it is sent again.
//! Credentials change only while nothing is on the link: a record under new ones could otherwise be stored ahead of
//! an earlier one that is refused for its old ones.

#[cfg(test)]
mod rig;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::admin::Answer;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};

use super::Publisher;
use super::job::{Bench, Finished, Job, Protected, Rules, Terms, Ticket, Want};
use super::lane::Lane;
use super::schemas::Schemas;
use crate::credentials::{Credentials, Pull};

/// How long brokers may go on refusing the newest credentials that they give.
const LONGEST_STALE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Guard {
    terms: Option<Terms>,
    fresh_below: u64,
    wants_pull: bool,
    /// A pull, and the first publish that came too late for it.
    awaited: Option<(Pull, u64)>,
    /// Newer credentials wait for the link to be clear.
    is_outdated: bool,
    schemas: Schemas,
    answers: Arc<BTreeMap<u64, Arc<str>>>,
    /// The main lane's, and the urgent one's.
    desks: [Desk; 2],
    /// Rises whenever the lanes are filled anew, which makes the jobs that are running void.
    generation: u64,
    /// The number after the last publish that was sent, and what that was when a link last broke with any unanswered.
    sent_below: u64,
    unsure_below: u64,
}

#[derive(Default)]
struct Desk {
    /// Made for the first job, and away with each.
    bench: Option<Box<Bench>>,
    is_busy: bool,
    /// The topics that its bench knows of may not exist, and could yet be made sealed.
    must_forget: bool,
    /// The lane's first parcel.
    ready: Option<Protected>,
}

impl Guard {
    fn is_waiting(&self) -> bool {
        self.wants_pull || self.awaited.is_some() || self.is_outdated || self.schemas.is_fetching()
    }

    pub(super) fn lanes_emptied(&mut self) {
        self.generation += 1;
        self.desks.iter_mut().for_each(|desk| desk.ready = None);
    }
}

impl Publisher {
    /// One that protects what it sends.
    pub(crate) fn guarded(producer: u64) -> Self {
        let (main, urgent) = (Lane::default().guarded(), Lane::urgent().guarded());
        Self { guard: Some(Box::default()), main, urgent, ..Self::new(producer) }
    }

    /// Says that the last publish is the reply to a request that came, protected, to this path.
    pub(crate) fn mark_as_reply(&mut self, request: &str) {
        let (Some(guard), open) = (&mut self.guard, self.ledger.numbers()) else { return };
        let answers = Arc::make_mut(&mut guard.answers);
        while let Some(settled) = answers.first_entry().filter(|it| *it.key() < open.start) {
            settled.remove();
        }
        answers.insert(open.end - 1, request.into());
    }

    /// Before [`link_made`](Self::link_made). Nothing is sent until this pull has ended.
    pub(crate) fn await_pull(&mut self, pull: Pull) {
        let is_unsure = self.on_link > 0 || !self.deferred.is_empty() || !self.stranded.is_empty();
        let Some(guard) = &mut self.guard else { return };
        guard.awaited = Some((pull, self.ledger.numbers().end));
        guard.schemas.link_made();
        if is_unsure {
            guard.unsure_below = guard.sent_below;
        }
    }

    /// Asks for what is wanted, and takes up what has come. To be called after anything that may bear on either.
    pub(crate) fn tend(&mut self, credentials: &mut Credentials, out: &mut FrameBuffer) {
        let Some(guard) = &mut self.guard else { return };
        if guard.awaited.is_none() && std::mem::take(&mut guard.wants_pull) {
            guard.awaited = Some((credentials.ask(&[]), self.ledger.numbers().end));
        }
        guard.schemas.write(out);

        let mut failure = None;
        if let Some((pull, below)) = guard.awaited {
            match credentials.outcome(pull) {
                Some(Ok(_)) => (guard.awaited, guard.fresh_below) = (None, below),
                Some(Err(error)) if self.on_link == 0 => (guard.awaited, failure) = (None, Some((error, below))),
                _ => {}
            }
        }
        let edition = guard.terms.as_ref().map(|terms| terms.held.edition);
        let newer = credentials.held().filter(|held| Some(held.edition) != edition);
        guard.is_outdated = newer.is_some() && self.on_link > 0;
        let adopted = newer.filter(|_| self.on_link == 0).inspect(|held| {
            guard.terms = Some(Terms::new(held));
            guard.schemas.keep_those_of(held);
        });
        let wants_another = guard.wants_pull && guard.awaited.is_none();
        if let Some((error, below)) = &failure {
            self.settle(0..*below, &Err(error.clone()));
        }
        if adopted.is_some() || failure.is_some() {
            self.requeue(false);
        }
        if wants_another {
            self.tend(credentials, out);
        }
    }

    pub(super) fn note_rejection(&mut self, code: Code) {
        let Some(guard) = &mut self.guard else { return };
        match code {
            // Only the first time without a pause, so that a broker which lags is not asked at full speed.
            Code::StaleKey if self.fruitless == 0 && guard.awaited.is_none() => {
                (guard.wants_pull, self.fruitless) = (true, 1);
            }
            Code::NotFound | Code::NoResponder | Code::Denied => {
                guard.desks.iter_mut().for_each(|desk| desk.must_forget = true);
            }
            _ => {}
        }
    }

    /// Before what was deferred is sent again. Returns how long that may have been going on.
    pub(super) fn prepare_retry(&mut self, patience: Duration) -> Duration {
        let is_stale = |(_, refusal): &(_, Refusal)| refusal.code == Code::StaleKey;
        let Some(guard) = &mut self.guard else { return patience };
        guard.wants_pull |= guard.awaited.is_none() && self.deferred.iter().any(is_stale);
        if self.deferred.iter().all(is_stale) { patience.min(LONGEST_STALE) } else { patience }
    }

    pub(crate) fn schema_arrived(&mut self, answer: Result<Answer, Refusal>) {
        if let Some(guard) = &mut self.guard {
            guard.schemas.answered(answer, self.ledger.numbers().end);
        }
    }

    pub(crate) fn awaits_schema(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.schemas.is_fetching())
    }

    pub(crate) fn awaits_schema_retry(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.schemas.awaits_retry())
    }

    pub(crate) fn retry_schema(&mut self, patience: Duration) {
        if let Some(guard) = &mut self.guard {
            guard.schemas.retry(patience, self.ledger.numbers().end);
        }
    }

    fn lane(&self, is_urgent: bool) -> &Lane {
        if is_urgent { &self.urgent } else { &self.main }
    }

    fn lane_mut(&mut self, is_urgent: bool) -> &mut Lane {
        if is_urgent { &mut self.urgent } else { &mut self.main }
    }

    fn may_go_on(&self, guard: &Guard) -> bool {
        !guard.is_waiting() && self.deferred.is_empty() && self.stranded.is_empty()
    }

    /// Whether the lane whose first parcel is to be protected now, if there is one, is the urgent one.
    fn lane_to_protect(&self, guard: &Guard) -> Option<bool> {
        [true, false].into_iter().find(|&is_urgent| {
            let (lane, desk) = (self.lane(is_urgent), &guard.desks[usize::from(is_urgent)]);
            lane.has_output()
                && !lane.is_amid_parcel()
                && !desk.is_busy
                && desk.ready.is_none()
                && self.may_go_on(guard)
        })
    }

    /// Likewise of the lane from which the next piece comes.
    fn lane_to_write(&self, guard: &Guard) -> Option<bool> {
        let may_begin = |is_urgent: bool| {
            let Some(ready) = &guard.desks[usize::from(is_urgent)].ready else { return false };
            let (length, on_wire) = (ready.frames.len(), self.main.on_wire() + self.urgent.on_wire());
            let has_credit = on_wire == 0
                || on_wire + length <= self.credit
                || (is_urgent && self.urgent.on_wire() + length <= self.credit / 4);
            // The urgent lane may hold an earlier record of the same topic.
            has_credit && self.may_go_on(guard) && (is_urgent || !self.urgent.has_output())
        };
        [true, false].into_iter().find(|&is_urgent| self.lane(is_urgent).is_amid_parcel() || may_begin(is_urgent))
    }

    pub(super) fn has_guarded_work(&self, guard: &Guard) -> bool {
        self.lane_to_protect(guard).is_some() || self.lane_to_write(guard).is_some()
    }

    pub(crate) fn take_job(&mut self) -> Option<Box<Job>> {
        let is_urgent = self.lane_to_protect(self.guard.as_ref()?)?;
        let plain = self.lane_mut(is_urgent).first()?;
        let guard = self.guard.as_mut()?;
        let desk = &mut guard.desks[usize::from(is_urgent)];
        let mut bench = desk.bench.take().unwrap_or_default();
        desk.is_busy = true;
        if std::mem::take(&mut desk.must_forget) {
            bench.unsealed.clear();
        }
        let rules = Rules {
            terms: guard.terms.clone(),
            fresh_below: guard.fresh_below,
            schemas: guard.schemas.shelf.clone(),
            answers: guard.answers.clone(),
            limits: self.limits.clone(),
        };
        Some(Box::new(Job { ticket: Ticket { is_urgent, generation: guard.generation }, plain, bench, rules }))
    }

    pub(crate) fn finish(&mut self, Finished { ticket, bench, outcome }: Finished) {
        let Some(guard) = &mut self.guard else { return };
        let desk = &mut guard.desks[usize::from(ticket.is_urgent)];
        (desk.bench, desk.is_busy) = (Some(bench), false);
        let mut protected = match outcome {
            _ if ticket.generation != guard.generation => return,
            Ok(protected) => protected,
            Err(Want::Pull) => return guard.wants_pull = true,
            Err(Want::Schema(topic, version)) => return guard.schemas.want(topic, version),
            Err(Want::Time) => return,
        };
        let (refused, unsure_below) = (std::mem::take(&mut protected.refused), guard.unsure_below);
        match protected.records {
            0 => self.lane_mut(ticket.is_urgent).skip_first(),
            _ => desk.ready = Some(protected),
        }
        for (number, mut refusal) in refused {
            if number < unsure_below {
                refusal.message += "; an earlier attempt, before the connection broke, may have been stored";
            }
            self.settle(number..number + 1, &Err(refusal.into()));
        }
    }

    /// As [`Lane::next_piece`].
    pub(super) fn next_guarded_piece(&mut self) -> Option<(Bytes, u32)> {
        let is_urgent = self.lane_to_write(self.guard.as_ref()?)?;
        let guard = self.guard.as_mut()?;
        if let Some(ready) = guard.desks[usize::from(is_urgent)].ready.take() {
            guard.sent_below = guard.sent_below.max(ready.end);
            self.lane_mut(is_urgent).replace_first(ready.frames, ready.records);
        }
        Some(self.lane_mut(is_urgent).next_piece())
    }
}
