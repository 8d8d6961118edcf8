//! What happens by itself as time passes: things lapse, and keys rotate on their schedules.

use std::time::Duration;

use tidings_trust::{AccessRequest, Outcome};
use tidings_wire::{Refusal, Timestamp};

use super::draft::{Draft, Note};
use super::{Asker, Machine, State, Step, requests};
use crate::limits;

impl Machine {
    /// When [`Machine::advance`] will next change something.
    pub(crate) fn deadline(&self, state: &State) -> Option<Timestamp> {
        let policy = &state.policy;
        (policy.grants.iter().filter_map(|grant| grant.until))
            .chain(policy.tokens.values().filter_map(|token| token.until))
            .chain(policy.invitations.values().map(|offer| offer.until))
            .chain(policy.requests.iter().map(lapse))
            .chain(self.schedule(state).map(|(_, due)| due))
            .min()
    }

    pub(crate) fn advance(&self, state: &State, now: Timestamp) -> Result<Step, Refusal> {
        if self.deadline(state).is_none_or(|deadline| now < deadline) {
            return Ok(Step::unchanged(Outcome::Done));
        }
        let kmc = Asker::kmc();
        let mut draft = Draft::new(self, state, &kmc, now);
        draft.expire();
        for (topic, _) in self.schedule(state).filter(|&(_, due)| due <= now) {
            draft.rotate(topic, "on its schedule")?;
        }
        draft.is_revocation = true;
        draft.finish(Outcome::Done)
    }

    /// A schedule rests while its topic or the policy is at a limit, or it would grow the policy without end.
    fn schedule<'a>(&self, state: &'a State) -> impl Iterator<Item = (&'a str, Timestamp)> {
        let has_room = state.signed.text.len() <= self.largest(&state.policy, &state.ledger);
        state.ledger.topics.iter().filter_map(move |(topic, kept)| {
            let charter = state.policy.charters.get(topic)?;
            let is_scheduled = charter.rotate_ms > 0 && has_room && kept.check_room(topic, charter).is_ok();
            is_scheduled.then(|| (topic.as_str(), kept.since.after(Duration::from_millis(charter.rotate_ms))))
        })
    }
}

impl Draft<'_> {
    fn expire(&mut self) {
        let (before, now) = (&self.before.policy, self.now);
        let is_over = |until: Option<Timestamp>| until.is_some_and(|until| until <= now);
        self.end_grants("expire", |grant| is_over(grant.until));
        for (digest, token) in before.tokens.iter().filter(|(_, token)| is_over(token.until)) {
            self.policy.tokens.remove(digest);
            self.note(Note::new("expire").about(&token.identity).saying(format_args!("token {}", token.id)));
        }
        for request in before.requests.iter().filter(|request| lapse(request) <= now) {
            self.note(requests::about("expire", request, ""));
        }
        self.policy.requests.retain(|request| now < lapse(request));
        for (name, offer) in before.invitations.iter().filter(|(_, offer)| offer.until <= now) {
            self.policy.invitations.remove(name);
            if offer.accepted_by.is_none() {
                self.note(Note::new("expire").about(name).saying("its invitation"));
                self.remove_traces(name);
            }
        }
    }
}

fn lapse(request: &AccessRequest) -> Timestamp {
    request.time.after(limits::REQUEST_LIFE).min(request.grant.until.unwrap_or(Timestamp::from_micros(i64::MAX)))
}
