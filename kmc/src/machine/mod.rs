//! What each order does. A state, an asker, an order and the time go in; the next state, an outcome and audit records
//! come out. Nothing here does I/O or reads a clock.

mod budget;
mod charters;
mod draft;
mod escrow;
mod grants;
mod identities;
mod lists;
mod passes;
mod requests;
mod state;
mod teams;
#[cfg(test)]
mod tests;
mod timer;
mod tokens;

use tidings_trust::{AuditRecord, Grant, Kind, Order, Outcome, Policy, PublicHalf, Statement};
use tidings_wire::{Code, PublicKey, Refusal, Signed, Timestamp, build};

use self::draft::{Draft, Note};
pub(crate) use self::state::{Asker, Role, State};
use crate::keys::{Bearer, Keys, is_host};
use crate::limits;

/// The actor of what the KMC does by itself. Nobody else may have the name.
pub(crate) const KMC: &str = "kmc";
pub(crate) const FIRST_ADMIN: &str = "admin";

pub(crate) struct Machine {
    pub(crate) keys: Keys,
    policy_size: usize,
}

/// What came of an order.
pub(crate) struct Step {
    /// `None` if nothing has changed.
    pub(crate) state: Option<State>,
    /// That of [`Order::Audit`] is empty, since the log is not part of the state.
    pub(crate) outcome: Result<Outcome, Refusal>,
    pub(crate) warnings: Vec<String>,
    /// They get their ids when they are stored.
    pub(crate) audit: Vec<AuditRecord>,
}

impl Step {
    fn unchanged(outcome: Outcome) -> Self {
        Self { state: None, outcome: Ok(outcome), warnings: Vec::new(), audit: Vec::new() }
    }

    pub(crate) fn refused(asker: &Asker, order: &Order, refusal: Refusal, now: Timestamp) -> Self {
        let mut record = Note::of(order).record(&asker.name, now);
        (record.detail, record.refused) = (draft::excerpt(&asker.sign(&refusal.message)), true);
        Self { state: None, outcome: Err(refusal), warnings: Vec::new(), audit: vec![record] }
    }

    /// For a petition that is forged or unreadable, and so is nobody's.
    pub(crate) fn unheard(refusal: &Refusal, now: Timestamp) -> Self {
        let mut record = Note::new("petition").saying(draft::excerpt(&refusal.message)).record(state::STRANGER, now);
        record.refused = true;
        Self { state: None, outcome: Err(refusal.clone()), warnings: Vec::new(), audit: vec![record] }
    }
}

/// Whether an order only looks at the policy, so that giving it twice is the same as giving it once.
pub(crate) fn is_query(order: &Order) -> bool {
    matches!(
        order,
        Order::ListIdentities { .. }
            | Order::ListGrants { .. }
            | Order::ListTeams { .. }
            | Order::ListRequests { .. }
            | Order::ListKeys { .. }
            | Order::ListTokens { .. }
            | Order::Follow { .. }
    )
}

/// Whether an order leads to a next policy, unless it is refused or what it asks is so already.
pub(crate) fn is_change(order: &Order) -> bool {
    !is_query(order) && !matches!(order, Order::Audit { .. } | Order::Certify { .. } | Order::Remind { .. })
}

impl Machine {
    pub(crate) fn new(keys: Keys) -> Self {
        Self { keys, policy_size: limits::POLICY_SIZE }
    }

    /// The first state: one identity, with all rights.
    pub(crate) fn found(&self, admin: PublicHalf, now: Timestamp) -> Result<(State, Vec<AuditRecord>), Refusal> {
        let (nothing, asker) = (State::default(), Asker::kmc());
        let mut draft = Draft::new(self, &nothing, &asker, now);
        draft.enrol(FIRST_ADMIN, admin, Kind::User)?;
        draft.grant(&Grant::new(FIRST_ADMIN, "**").publish().subscribe().admin())?;
        draft.sign()
    }

    /// The state must have been brought up to `now` by [`Machine::advance`], unless the order is a query.
    pub(crate) fn obey(&self, state: &State, asker: &Asker, order: &Order, now: Timestamp) -> Step {
        self.attempt(state, asker, order, now).unwrap_or_else(|refusal| Step::refused(asker, order, refusal, now))
    }

    fn attempt(&self, state: &State, asker: &Asker, order: &Order, now: Timestamp) -> Result<Step, Refusal> {
        match order {
            // A KMC that is behind may not know the broker yet, and says no more than its version.
            Order::Follow { have, .. } if *have > state.version() => return Ok(Step::unchanged(Outcome::Policy(None))),
            Order::Remind { policy } => return self.remind(state, asker, policy, now),
            Order::Accept { .. } => {}
            _ => asker.role.must_be_enrolled()?,
        }
        match order {
            Order::Follow { have, .. } => {
                asker.must_be_broker()?;
                Ok(Step::unchanged(Outcome::Policy((*have < state.version()).then(|| state.signed.clone()))))
            }
            Order::Certify { hosts } => self.certify(asker, hosts, now),
            Order::Audit { .. } if asker.is_admin => Ok(Step::unchanged(Outcome::Audit(Vec::new()))),
            Order::Audit { .. } => Err(asker.denied("only an admin may read the audit log")),
            _ if is_query(order) => lists::answer(state, asker, order, now),
            _ => self.change(state, asker, order, now),
        }
    }

    fn change(&self, state: &State, asker: &Asker, order: &Order, now: Timestamp) -> Result<Step, Refusal> {
        let mut draft = Draft::new(self, state, asker, now);
        let outcome = match order {
            Order::Invite { name, key, kind, until } => draft.invite(name, *key, *kind, *until),
            Order::Accept { public } => draft.accept(*public),
            Order::Enrol { name, public, kind } => draft.enrol(name, *public, *kind),
            Order::RevokeIdentity { name } => draft.revoke_identity(name),
            Order::SetQuota { name, quota } => draft.set_quota(name, *quota),
            Order::Grant { grant } => draft.grant(grant),
            Order::SetGrant { grant } => draft.set_grant(grant),
            Order::Revoke { holder, pattern } => draft.revoke(holder, pattern),
            Order::AddToTeam { team, members } => draft.add_to_team(team, members),
            Order::RemoveFromTeam { team, members } => draft.remove_from_team(team, members),
            Order::AskAccess { grant, why } => draft.ask_access(grant, why),
            Order::Approve { id } => draft.approve(*id),
            Order::Reject { id, why } => draft.reject(*id, why),
            Order::Charter { topic, protection } => draft.charter(topic, protection),
            Order::Retire { topic, charter } => draft.retire(topic, *charter),
            Order::AmendCharter { topic, protection } => draft.amend_charter(topic, protection),
            Order::Rotate { topic } => draft.rotate_on_demand(topic),
            Order::Forget { topic, before } => draft.forget(topic, *before),
            Order::NewToken { identity, digest, until } => draft.new_token(identity.as_deref(), *digest, *until),
            Order::RevokeToken { id } => draft.revoke_token(*id),
            _ => Err(unknown_order()),
        }?;
        draft.finish(outcome)
    }

    fn certify(&self, asker: &Asker, hosts: &[String], now: Timestamp) -> Result<Step, Refusal> {
        asker.must_be_broker()?;
        if hosts.len() > limits::HOSTS {
            return Err(limits::passed("a certificate's hosts", limits::HOSTS, "advertise fewer"));
        }
        // A broker with one odd name should still start.
        let (hosts, odd): (Vec<_>, Vec<_>) = hosts.iter().cloned().partition(|host| is_host(host));
        let certificate = self.keys.certify(asker.key, &Bearer::Broker { name: &asker.name, hosts: &hosts }, now)?;
        let note = Note::new("certify").about(&asker.name).saying(format_args!("for [{}]", hosts.join(", ")));
        let left_out =
            |host: &String| format!("`{}` is no host name or address, and is left out", draft::excerpt(host));
        Ok(Step {
            warnings: odd.iter().map(left_out).collect(),
            audit: vec![note.record(&asker.name, now)],
            ..Step::unchanged(Outcome::Certificate(certificate))
        })
    }

    fn remind(&self, state: &State, asker: &Asker, signed: &Signed, now: Timestamp) -> Result<Step, Refusal> {
        let later = self.read(signed.clone())?;
        if later.version() <= state.version() {
            return asker.must_be_broker().map(|()| Step::unchanged(Outcome::Done));
        }
        // The policy speaks for itself, so the broker may be one that only it knows, or one that only it has revoked.
        let known_later = later.asker(asker.key, now);
        let broker = if asker.role == Role::Broker { asker } else { &known_later };
        broker.must_be_broker()?;
        let detail = format_args!("adopted its own policy {} in place of {}", later.version(), state.version());
        let audit = vec![Note::new("remind").saying(detail).record(&broker.name, now)];
        Ok(Step { state: Some(later), audit, ..Step::unchanged(Outcome::Done) })
    }

    /// The state that one of this KMC's policies stands for.
    pub(crate) fn read(&self, signed: Signed) -> Result<State, Refusal> {
        let policy = Policy::verify(&signed, &self.key())?;
        let ledger = escrow::Ledger::read(&self.keys.escrow, &policy)?;
        Ok(State { policy, signed, ledger })
    }

    pub(crate) fn key(&self) -> PublicKey {
        self.keys.anchor().kmc
    }
}

/// For what befalls the KMC's database rather than its policy.
pub(crate) fn event(action: &str, detail: String, now: Timestamp) -> AuditRecord {
    build!(AuditRecord { time: now, actor: KMC.to_owned(), action: action.to_owned(), detail: detail })
}

fn unknown_order() -> Refusal {
    Refusal::new(Code::Protocol, "this KMC does not know the order; upgrade it")
}

/// For what a user has typed, and that the policy or the audit log will hold.
fn check_text(what: &str, text: &str) -> Result<(), Refusal> {
    if text.len() > limits::TEXT {
        return Err(limits::passed(what, format_args!("{} bytes", limits::TEXT), "shorten it"));
    }
    Ok(())
}

fn check_future(until: Option<Timestamp>, now: Timestamp) -> Result<(), Refusal> {
    match until {
        Some(until) if until <= now => {
            Err(Refusal::bad_request(format_args!("{until} has passed: the KMC's clock says {now}")))
        }
        _ => Ok(()),
    }
}
