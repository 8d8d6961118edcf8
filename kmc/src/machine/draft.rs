//! A change under way. If it is refused, the draft is dropped and nothing has happened.

use std::collections::BTreeSet;
use std::fmt::Display;

use tidings_trust::{AuditRecord, Order, Outcome, Policy, Rights, Statement};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Pattern, Refusal, Timestamp, build};

use super::escrow::Ledger;
use super::{Asker, Machine, State, Step};
use crate::limits;

/// The characters of a refused order's texts that the audit log keeps.
const EXCERPT: usize = 256;

pub(super) struct Draft<'a> {
    pub(super) machine: &'a Machine,
    pub(super) before: &'a State,
    pub(super) asker: &'a Asker,
    pub(super) now: Timestamp,
    /// Its passes and cards are those of `before` until it is signed.
    pub(super) policy: Policy,
    pub(super) ledger: Ledger,
    /// The topics whose keys are not those of `before`.
    pub(super) rekeyed: BTreeSet<String>,
    /// Whether it takes something away, and so must pass however large the policy is.
    pub(super) is_revocation: bool,
    warnings: Vec<String>,
    audit: Vec<AuditRecord>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(machine: &'a Machine, before: &'a State, asker: &'a Asker, now: Timestamp) -> Self {
        let (policy, ledger) = (before.policy.clone(), before.ledger.clone());
        let (rekeyed, warnings, audit) = Default::default();
        Self { machine, before, asker, now, policy, ledger, rekeyed, is_revocation: false, warnings, audit }
    }

    pub(super) fn note(&mut self, note: Note) {
        self.audit.push(note.record(&self.asker.name, self.now));
    }

    pub(super) fn warn(&mut self, warning: impl Display) {
        match self.warnings.len() {
            ..limits::WARNINGS => self.warnings.push(warning.to_string()),
            limits::WARNINGS => self.warnings.push("further warnings are left out".to_owned()),
            _ => {}
        }
    }

    /// For a token or a request.
    pub(super) fn next_id(&mut self) -> u64 {
        self.ledger.last_id += 1;
        self.ledger.last_id
    }

    pub(super) fn finish(mut self, outcome: Outcome) -> Result<Step, Refusal> {
        let mut warnings = std::mem::take(&mut self.warnings);
        if self.policy == self.before.policy && self.ledger == self.before.ledger {
            return Ok(Step { warnings, ..Step::unchanged(outcome) });
        }
        self.keep_a_top_admin()?;
        let machine = self.machine;
        let (state, audit) = self.sign()?;
        if state.signed.text.len() > machine.largest(&state.policy, &state.ledger) {
            warnings.push(format!("until the policy shrinks, {}", machine.policy_too_large()));
        }
        Ok(Step { state: Some(state), outcome: Ok(outcome), warnings, audit })
    }

    pub(super) fn sign(mut self) -> Result<(State, Vec<AuditRecord>), Refusal> {
        self.policy.version += 1;
        self.issue_passes()?;
        self.ledger.write(&self.machine.keys.escrow, &mut self.policy);
        let signed = self.policy.sign(&self.machine.keys.signer);
        self.check_size(signed.text.len())?;
        Ok((State { signed, policy: self.policy, ledger: self.ledger }, self.audit))
    }

    pub(super) fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if !self.is_revocation
            && size > self.machine.policy_size
            && size > self.machine.largest(&self.policy, &self.ledger)
        {
            return Err(self.machine.policy_too_large());
        }
        Ok(())
    }

    /// One whose grant will lapse, or who has yet to accept an invitation, does not count.
    fn keep_a_top_admin(&self) -> Result<(), Refusal> {
        let lasting = self.policy.grants.iter().filter(|grant| grant.admin && grant.until.is_none());
        let mut top = lasting.filter(|&grant| Rights::new(std::slice::from_ref(grant), self.now).is_top_admin());
        let has_active_member =
            |team: &str| self.policy.teams.get(team).into_iter().flatten().any(|name| self.is_active(name));
        if top.any(|grant| self.is_active(&grant.holder) || has_active_member(&grant.holder)) {
            return Ok(());
        }
        let cause = "this would remove the last top admin, and nobody could administer the cloud; first grant another \
                     identity `**` with --admin and without --until";
        Err(Refusal::new(Code::Conflict, cause))
    }

    pub(super) fn is_active(&self, name: &str) -> bool {
        self.policy.identities.get(name).is_some_and(|identity| identity.revoked.is_none())
    }
}

impl Machine {
    fn policy_too_large(&self) -> Refusal {
        let remedy = "revoke grants that are not needed, or drop old keys with `tidings key forget`";
        limits::passed("the policy's size", show_size(self.policy_size as u64), remedy)
    }
}

/// An audit record in the making.
pub(super) struct Note(AuditRecord);

impl Note {
    pub(super) fn new(action: &str) -> Self {
        Self(build!(AuditRecord { action: action.to_owned() }))
    }

    /// What an order is about, from texts that have not been checked.
    pub(super) fn of(order: &Order) -> Self {
        let (action, subject, pattern) = match order {
            Order::Invite { name, .. } => ("invite", Some(name), None),
            Order::Accept { .. } => ("accept", None, None),
            Order::Enrol { name, .. } => ("enrol", Some(name), None),
            Order::RevokeIdentity { name } => ("revoke-identity", Some(name), None),
            Order::SetQuota { name, .. } => ("set-quota", Some(name), None),
            Order::Grant { grant } | Order::SetGrant { grant } => ("grant", Some(&grant.holder), Some(&grant.pattern)),
            Order::Revoke { holder, pattern } => ("revoke", Some(holder), Some(pattern)),
            Order::AddToTeam { team, .. } => ("team-add", Some(team), None),
            Order::RemoveFromTeam { team, .. } => ("team-remove", Some(team), None),
            Order::AskAccess { grant, .. } => ("ask-access", None, Some(&grant.pattern)),
            Order::Approve { .. } => ("approve", None, None),
            Order::Reject { .. } => ("reject", None, None),
            Order::Charter { topic, .. } => ("charter", None, Some(topic)),
            Order::Retire { topic, .. } => ("retire", None, Some(topic)),
            Order::AmendCharter { topic, .. } => ("amend-charter", None, Some(topic)),
            Order::Rotate { topic } => ("rotate", None, Some(topic)),
            Order::Forget { topic, .. } => ("forget", None, Some(topic)),
            Order::NewToken { identity, .. } => ("new-token", identity.as_ref(), None),
            Order::RevokeToken { .. } => ("revoke-token", None, None),
            Order::Audit { .. } => ("audit", None, None),
            Order::Certify { .. } => ("certify", None, None),
            Order::Follow { .. } => ("follow", None, None),
            Order::Remind { .. } => ("remind", None, None),
            _ => ("list", None, None),
        };
        let mut note =
            Self::new(action).within(pattern.filter(|text| text.len() <= limits::TEXT).map_or("", |text| text));
        note.0.subject = subject.map(|name| excerpt(name));
        note
    }

    pub(super) fn about(mut self, name: &str) -> Self {
        self.0.subject = Some(name.to_owned());
        self
    }

    /// Files it under the topic that a pattern names, if it names one.
    pub(super) fn within(mut self, pattern: &str) -> Self {
        self.0.topic = pattern.parse::<Pattern>().ok().and_then(|pattern| pattern.topic().map(str::to_owned));
        self
    }

    pub(super) fn saying(mut self, detail: impl Display) -> Self {
        self.0.detail = detail.to_string();
        self
    }

    pub(super) fn record(mut self, actor: &str, now: Timestamp) -> AuditRecord {
        (self.0.actor, self.0.time) = (actor.to_owned(), now);
        self.0
    }
}

pub(super) fn excerpt(text: &str) -> String {
    text.chars().take(EXCERPT).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}
