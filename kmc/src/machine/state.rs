//! All that the KMC knows, and who an asker is by it.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

use tidings_trust::{Grant, Kind, Pass, Policy, Rights, SESSION};
use tidings_wire::admin::{Credentials, Signer};
use tidings_wire::{Code, Pattern, PublicKey, Refusal, Signed, Timestamp, build};

use super::KMC;
use super::escrow::Ledger;

/// The actor of what unknown keys ask. It is no valid name.
pub(super) const STRANGER: &str = "(stranger)";
const MOST_SIGNERS: usize = 256;

/// The signed policy is the whole state. The other two are read from it.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) signed: Signed,
    pub(crate) policy: Policy,
    pub(super) ledger: Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    User,
    Broker,
    /// The holder of an invitation that has not lapsed.
    Invited,
    Revoked,
    Stranger,
}

impl Role {
    pub(crate) fn must_be_enrolled(self) -> Result<(), Refusal> {
        let cause = match self {
            Self::User | Self::Broker => return Ok(()),
            Self::Invited => "this is an invitation, not an identity; make one of it with `tidings identity accept`",
            Self::Revoked => "this identity has been revoked; ask an admin for a new one",
            Self::Stranger => "this key is not enrolled, and is no open invitation; ask an admin for an invitation",
        };
        Err(Refusal::new(Code::Denied, cause))
    }
}

/// Whoever has signed a petition.
#[derive(Clone, Debug)]
pub(crate) struct Asker {
    pub(crate) key: PublicKey,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) rights: Rights,
    /// Whether it is an admin of anything.
    pub(crate) is_admin: bool,
    /// The patterns of the sessions that it is an admin of.
    sessions: BTreeSet<String>,
}

impl State {
    pub(crate) fn version(&self) -> u64 {
        self.policy.version
    }

    pub(crate) fn asker(&self, key: PublicKey, now: Timestamp) -> Asker {
        let (name, role) = self.identify(key, now);
        let holds = |grant: &&Grant| {
            matches!(role, Role::User | Role::Broker)
                && grant.until.is_none_or(|until| now < until)
                && (grant.holder == name
                    || self.policy.teams.get(&grant.holder).is_some_and(|team| team.contains(name)))
        };
        let held: Vec<_> = self.policy.grants.iter().filter(holds).collect();
        let expanded: Vec<_> = held.iter().flat_map(|grant| self.policy.expand(grant)).collect();
        let of_sessions = held.iter().filter(|grant| grant.admin && grant.pattern.starts_with(SESSION));
        Asker {
            key,
            name: name.to_owned(),
            role,
            rights: Rights::new(&expanded, now),
            is_admin: held.iter().any(|grant| grant.admin),
            sessions: of_sessions.map(|grant| grant.pattern.clone()).collect(),
        }
    }

    pub(crate) fn identify(&self, key: PublicKey, now: Timestamp) -> (&str, Role) {
        if let Some((name, identity)) = self.policy.identities.iter().find(|(_, known)| known.public.key == key) {
            return match identity.kind {
                _ if identity.revoked.is_some() => (name, Role::Revoked),
                Kind::Broker => (name, Role::Broker),
                _ => (name, Role::User),
            };
        }
        let invited = self.policy.invitations.iter().find(|(_, offer)| offer.key == key && now < offer.until);
        invited.map_or((STRANGER, Role::Stranger), |(name, _)| (name, Role::Invited))
    }

    /// An identity's pass, and of the cards that it asks for those of its own topics.
    pub(crate) fn credentials(
        &self,
        key: PublicKey,
        signers: &[Signer],
        now: Timestamp,
    ) -> Result<Credentials, Refusal> {
        let (name, role) = self.identify(key, now);
        role.must_be_enrolled()?;
        if signers.len() > MOST_SIGNERS {
            return Err(crate::limits::passed("the signers asked about", MOST_SIGNERS, "ask in parts"));
        }
        let pass = self.policy.passes.get(name).cloned().unwrap_or_default();
        let charters: BTreeSet<_> = own_words::<Pass>(&pass)?.charters.values().map(|charter| charter.id).collect();
        let within_reach = signers.iter().filter(|signer| charters.contains(&signer.charter));
        let cards = within_reach.filter_map(|signer| self.policy.cards.get(&signer.charter)?.get(&signer.key));
        Ok(build!(Credentials { pass: pass, cards: cards.cloned().collect() }))
    }
}

/// Reads a part of a policy whose own signature has been checked.
pub(super) fn own_words<T: serde::de::DeserializeOwned>(signed: &Signed) -> Result<T, Refusal> {
    serde_json::from_str(&signed.text).map_err(|cause| {
        Refusal::new(Code::Storage, format_args!("the KMC cannot read its own policy ({cause}); upgrade it"))
    })
}

/// Each identity's teams, and its grants with those of its teams, worked out for all in one pass.
#[derive(Default)]
pub(super) struct Holdings<'a> {
    teams: HashMap<&'a str, Vec<&'a str>>,
    grants: HashMap<&'a str, Vec<Grant>>,
}

impl<'a> Holdings<'a> {
    pub(super) fn of(policy: &'a Policy) -> Self {
        let mut holdings = Self::default();
        for (team, members) in &policy.teams {
            members.iter().for_each(|member| holdings.teams.entry(member).or_default().push(team));
        }
        for grant in &policy.grants {
            holdings.grants.entry(&grant.holder).or_default().extend(policy.expand(grant));
        }
        holdings
    }

    pub(super) fn teams(&self, name: &str) -> Vec<String> {
        self.teams.get(name).into_iter().flatten().map(|&team| team.to_owned()).collect()
    }

    /// The same as [`Policy::grants_of`], which is by holder and pattern.
    pub(super) fn grants(&self, name: &str) -> Vec<Grant> {
        let holders: BTreeSet<_> = self.teams.get(name).into_iter().flatten().copied().chain([name]).collect();
        holders.into_iter().filter_map(|holder| self.grants.get(holder)).flatten().cloned().collect()
    }
}

impl Asker {
    /// The KMC itself, which may do all that a top admin may.
    pub(crate) fn kmc() -> Self {
        let rights = Rights::new(&[Grant::new(KMC, "**").admin()], Timestamp::default());
        let (key, sessions) = Default::default();
        Self { key, name: KMC.to_owned(), role: Role::User, rights, is_admin: true, sessions }
    }

    /// `pattern` is a grant's. A session's topics may change, so being an admin of all its present ones is not enough.
    pub(super) fn administers(&self, pattern: &str) -> bool {
        self.rights.is_top_admin()
            || self.sessions.contains(pattern)
            || pattern.parse::<Pattern>().is_ok_and(|pattern| self.rights.administers(&pattern))
    }

    pub(super) fn must_be_top_admin(&self, to: &str) -> Result<(), Refusal> {
        if self.rights.is_top_admin() {
            return Ok(());
        }
        Err(self.denied(format_args!("only a top admin (an admin of `**`) may {to}")))
    }

    pub(super) fn must_administer(&self, pattern: &str) -> Result<(), Refusal> {
        if self.administers(pattern) {
            return Ok(());
        }
        Err(self.denied(format_args!("this takes an admin of `{pattern}`")))
    }

    pub(super) fn must_be_broker(&self) -> Result<(), Refusal> {
        self.role.must_be_enrolled()?;
        if self.role == Role::Broker {
            return Ok(());
        }
        Err(self.denied("this takes a broker's identity, as `tidings identity invite NAME --broker` makes"))
    }

    pub(super) fn denied(&self, cause: impl Display) -> Refusal {
        Refusal::new(Code::Denied, format_args!("`{}` may not do this: {cause}", self.name))
    }

    /// Adds the key to an audit record's detail, where the actor does not tell it.
    pub(super) fn sign(&self, detail: &str) -> String {
        if self.role == Role::Stranger { format!("key {}: {detail}", self.key) } else { detail.to_owned() }
    }
}
