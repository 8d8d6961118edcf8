//! Invitations and identities.

use tidings_trust::{Enrolment, Invitation, Kind, Outcome, PublicHalf, Quota, Wrapped, check_name};
use tidings_wire::{Code, PublicKey, Refusal, Timestamp, build};

use super::draft::{Draft, Note};
use super::{KMC, Role, check_future};
use crate::limits;

impl Draft<'_> {
    pub(super) fn invite(
        &mut self,
        name: &str,
        key: PublicKey,
        kind: Kind,
        until: Timestamp,
    ) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("invite")?;
        self.check_unused(name)?;
        check_future(Some(until), self.now)?;
        self.policy.invitations.remove(name);
        self.check_new_key(key)?;
        if self.policy.invitations.values().filter(|offer| offer.accepted_by.is_none()).count() >= limits::INVITATIONS {
            let remedy = "withdraw some with `tidings identity revoke`";
            return Err(limits::passed("the open invitations", limits::INVITATIONS, remedy));
        }
        self.policy.invitations.insert(name.to_owned(), build!(Invitation { key: key, kind: kind, until: until }));
        self.note(Note::new("invite").about(name).saying(format_args!("as {}, until {until}", article(kind))));
        Ok(Outcome::Done)
    }

    pub(super) fn accept(&mut self, public: PublicHalf) -> Result<Outcome, Refusal> {
        let name = &self.asker.name;
        let Some(offer) = self.policy.invitations.get_mut(name).filter(|_| self.asker.role == Role::Invited) else {
            self.asker.role.must_be_enrolled()?;
            return Err(self.asker.denied("it is an identity already, not an invitation"));
        };
        if offer.accepted_by.is_some() {
            if self.policy.identities.get(name).is_some_and(|identity| identity.public == public) {
                return Ok(Outcome::Done);
            }
            let cause = "this invitation has been used; if not by you, have an admin revoke the identity at once";
            return Err(Refusal::new(Code::Denied, cause));
        }
        (offer.accepted_by, offer.until) = (Some(public.key), self.now.after(limits::ACCEPTANCE_LIFE));
        let kind = offer.kind;
        self.admit("accept", name, public, kind)
    }

    pub(super) fn enrol(&mut self, name: &str, public: PublicHalf, kind: Kind) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("enrol")?;
        if self.is_active(name)
            && (self.policy.identities[name].public, self.policy.identities[name].kind) == (public, kind)
        {
            return Ok(Outcome::Done);
        }
        self.check_unused(name)?;
        self.policy.invitations.remove(name);
        self.admit("enrol", name, public, kind)
    }

    fn admit(&mut self, action: &str, name: &str, public: PublicHalf, kind: Kind) -> Result<Outcome, Refusal> {
        self.check_new_key(public.key)?;
        self.check_new_key(public.wrapping)?;
        // Were this to fail only later, it would hold up every revocation in a topic that the identity has keys to.
        Wrapped::new(&public, "trial", &[])?;
        self.policy
            .identities
            .insert(name.to_owned(), build!(Enrolment { public: public, kind: kind, since: self.now }));
        self.note(Note::new(action).about(name).saying(format_args!("as {}, with key {}", article(kind), public.key)));
        Ok(Outcome::Done)
    }

    pub(super) fn revoke_identity(&mut self, name: &str) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("revoke an identity")?;
        check_name(name)?;
        let detail = match self.policy.identities.get_mut(name) {
            Some(identity) => {
                identity.revoked.get_or_insert(self.now);
                "with its grants, tokens and places in teams"
            }
            None if self.policy.invitations.contains_key(name) => "its invitation is withdrawn",
            None => return Err(no_identity(name)),
        };
        self.note(Note::new("revoke-identity").about(name).saying(detail));
        self.remove_traces(name);
        Ok(Outcome::Done)
    }

    /// Whoever gets the name of a withdrawn invitation or a removed team later must inherit nothing.
    pub(super) fn remove_traces(&mut self, name: &str) {
        self.is_revocation = true;
        self.policy.invitations.remove(name);
        self.policy.tokens.retain(|_, token| token.identity != name);
        self.policy.requests.retain(|request| request.grant.holder != name);
        for members in self.policy.teams.values_mut() {
            members.remove(name);
        }
        self.end_grants("revoke", |grant| grant.holder == name);
    }

    pub(super) fn set_quota(&mut self, name: &str, quota: Quota) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("set an identity's limits")?;
        check_name(name)?;
        let identity = self.policy.identities.get_mut(name).filter(|identity| identity.revoked.is_none());
        let identity = identity.ok_or_else(|| no_identity(name))?;
        identity.quota = quota.or(identity.quota);
        let given = [("connections", quota.connections), ("subscriptions", quota.subscriptions), ("rate", quota.rate)];
        let given: Vec<_> = given.iter().filter_map(|(what, most)| Some(format!("{what} {}", (*most)?))).collect();
        self.note(Note::new("set-quota").about(name).saying(given.join(", ")));
        self.is_revocation = true;
        Ok(Outcome::Done)
    }

    /// Checks a name for a new identity or team. An open invitation is the caller's to judge.
    pub(super) fn check_unused(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        let taken = match self.policy.identities.get(name) {
            Some(identity) if identity.revoked.is_some() => "was revoked, and a revoked name is never used again",
            Some(_) => "is an identity already",
            None if self.policy.teams.contains_key(name) => "is a team already",
            None if name == KMC => "is the KMC's own name",
            None => return Ok(()),
        };
        Err(Refusal::new(Code::Exists, format_args!("`{name}` {taken}; choose another name")))
    }

    fn check_new_key(&self, key: PublicKey) -> Result<(), Refusal> {
        let enrolled = self.policy.identities.values().flat_map(|known| [known.public.key, known.public.wrapping]);
        let offered = self.policy.invitations.values().map(|offer| offer.key);
        if enrolled.chain(offered).chain([self.machine.key()]).any(|known| known == key) {
            return Err(Refusal::new(Code::Exists, "this key is in use, or was and has been revoked; make new keys"));
        }
        Ok(())
    }

    /// Whether it may be granted, and be in a team.
    pub(super) fn is_active_or_invited(&self, name: &str) -> bool {
        self.is_active(name) || self.policy.invitations.contains_key(name)
    }
}

pub(super) fn no_identity(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("no identity `{name}` is in force; see `tidings identity list`"))
}

fn article(kind: Kind) -> &'static str {
    if kind == Kind::Broker { "a broker" } else { "a user" }
}
