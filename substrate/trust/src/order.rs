//! What is asked of the KMC, and what it answers. Both are signed, so the brokers between can forge neither.

use serde::{Deserialize, Serialize};
use tidings_wire::admin::{Charter, Protection};
use tidings_wire::{Code, Octets, PublicKey, Refusal, Signed, Timestamp};

use crate::{Grant, Identity, Kind, PublicHalf, Quota, Statement, TokenInfo, random};

/// An order, as its asker signs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Petition {
    /// The KMC that it is for.
    pub kmc: PublicKey,
    /// Random. The KMC obeys no second petition with the same.
    pub nonce: Octets<16>,
    /// When it was made. The KMC obeys none that is far from its own time, and so can forget nonces.
    pub time: Timestamp,
    /// What is asked.
    pub order: Order,
}

impl Statement for Petition {
    const KIND: &'static str = "petition";
}

impl Petition {
    /// To the KMC that `asker` trusts, now.
    pub fn new(asker: &Identity, order: Order) -> Self {
        Self { kmc: asker.anchor().kmc, nonce: Octets(random()), time: Timestamp::now(), order }
    }

    /// Reads the KMC's reply to this very petition.
    pub fn read_reply(&self, reply: &Signed) -> Result<Reply, Refusal> {
        let reply = Reply::verify(reply, &self.kmc)?;
        let cause = "what came back is the KMC's reply to something else";
        if reply.nonce == self.nonce { Ok(reply) } else { Err(Refusal::new(Code::Forged, cause)) }
    }
}

/// What the KMC can be asked. Unless a variant says otherwise, only a top admin may, and the outcome is `Done`.
/// Lists come in pages: ask again after the last item until one is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are their variants' arguments")]
pub enum Order {
    /// Lets the holder of `key` enrol once as `name`. It replaces an open invitation to that name.
    Invite { name: String, key: PublicKey, kind: Kind, until: Timestamp },
    /// Asked with an invitation's key. Asking again with the same public half is harmless.
    Accept { public: PublicHalf },
    /// Enrols an identity whose public half the admin has.
    Enrol { name: String, public: PublicHalf, kind: Kind },
    /// Ends an identity for good, with its grants and tokens; or withdraws an invitation.
    RevokeIdentity { name: String },
    /// Changes those limits of an identity that are given.
    SetQuota { name: String, quota: Quota },
    /// `Identities`, the invited included: all of them for any admin, and for others themselves.
    ListIdentities { after: Option<String> },

    /// By an admin of the pattern, and only by a top admin if it makes or changes an admin. To a grant with the same
    /// holder and pattern it adds its rights, and gives its own cap and end. The holder may be only invited yet.
    Grant { grant: Grant },
    /// Likewise, but a grant with the same holder and pattern becomes exactly this one.
    SetGrant { grant: Grant },
    /// By an admin of the pattern: ends the holder's grants that lie within it, and warns of those that still overlap
    /// it. It is refused if there is none. Only a top admin ends an admin's.
    Revoke { holder: String, pattern: String },
    /// `Grants`, by holder and pattern: the asker's own and its teams', and those that it is an admin of.
    ListGrants { holder: Option<String>, after: Option<(String, String)> },

    /// Makes the team if it is new.
    AddToTeam { team: String, members: Vec<String> },
    /// Without members it removes the team, and its grants.
    RemoveFromTeam { team: String, members: Vec<String> },
    /// `Teams`: all of them for any admin, and for others their own.
    ListTeams { after: Option<String> },

    /// By any user, for itself, to publish or subscribe. `Id` is the request's.
    AskAccess { grant: Grant, why: String },
    /// `Requests`: the asker's own, and those that it could approve.
    ListRequests { after: Option<u64> },
    /// By an admin of the request's pattern. Rights that were not asked for keep their end and their cap.
    Approve { id: u64 },
    /// By an admin of the request's pattern, or by whoever made it.
    Reject { id: u64, why: String },

    /// Gives a topic that is being made a new charter, in place of any that its name had. With the mode `open` and no
    /// session it has none. A signed or sealed one gives way only if it is retired, or to `replace`. `Charter`.
    Charter { topic: String, protection: Protection },
    /// Says that the topic which had the charter of this id is deleted. The charter stays in force until it is replaced.
    Retire { topic: String, charter: u64 },
    /// By an admin of the topic; a change of session by a top admin. An open topic may have no charter yet. `Charter`.
    AmendCharter { topic: String, protection: Protection },
    /// By an admin of the topic: begins a new key epoch. `Charter`.
    Rotate { topic: String },
    /// By an admin of the topic: destroys the keys of earlier epochs.
    Forget { topic: String, before: u32 },
    /// `Keys`, of the sealed topics that the asker is an admin of or has keys to. Only an admin is told of others' keys.
    ListKeys { topic: Option<String>, after: Option<String> },

    /// By a top admin, or by a user for itself (without a name). `Id` is the token's.
    NewToken { identity: Option<String>, digest: Octets<32>, until: Option<Timestamp> },
    /// By a top admin, or by whom it stands for.
    RevokeToken { id: u64 },
    /// `Tokens`: all for a top admin, and for others their own.
    ListTokens { after: Option<u64> },

    /// `Audit`: all for a top admin, and for another admin the records of its topics.
    Audit { after: Option<u64> },

    /// By a broker: a `Certificate` for its identity's key, with these host names and addresses.
    Certify { hosts: Vec<String> },
    /// By a broker: the `Policy`, as soon as there is one later than `have`, and after `wait_ms` (5 s at most) none.
    /// `enforced` is the latest version that it knows to be in force in its cloud.
    Follow { have: u64, enforced: u64, wait_ms: u64 },
    /// By a broker that has a later policy than the KMC, which must have been restored from a backup.
    Remind { policy: Signed },
}

/// The KMC's answer to a petition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// The petition's.
    pub nonce: Octets<16>,
    /// That of the KMC's policy afterwards.
    pub version: u64,
    /// Whether the petition has made that version.
    pub is_change: bool,
    /// What came of it.
    pub outcome: Result<Outcome, Refusal>,
    /// What the asker should know besides.
    pub warnings: Vec<String>,
}

impl Statement for Reply {
    const KIND: &'static str = "reply";
}

/// What an [`Order`] yields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is named for what it holds")]
pub enum Outcome {
    Done,
    Id(u64),
    Identities(Vec<IdentityInfo>),
    Grants(Vec<Grant>),
    Teams(Vec<TeamInfo>),
    Requests(Vec<AccessRequest>),
    Charter(Option<Charter>),
    Keys(Vec<KeyInfo>),
    Tokens(Vec<TokenInfo>),
    Audit(Vec<AuditRecord>),
    /// In PEM.
    Certificate(String),
    Policy(Option<Signed>),
}

/// An identity, or an invitation to become one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IdentityInfo {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub kind: Kind,
    /// Whether it is in force.
    pub state: IdentityState,
    /// Its key, once it is enrolled.
    pub key: Option<PublicKey>,
    /// When it was enrolled.
    pub since: Option<Timestamp>,
    /// When it was revoked, or when its invitation lapses.
    pub until: Option<Timestamp>,
    /// The teams that it is in.
    pub teams: Vec<String>,
    /// Its own limits.
    pub quota: Quota,
}

/// Whether an identity is in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdentityState {
    /// Its invitation has yet to be accepted.
    Invited,
    /// It is.
    #[default]
    Active,
    /// It was.
    Revoked,
}

/// Identities that are granted as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TeamInfo {
    /// Its name.
    pub name: String,
    /// Theirs.
    pub members: Vec<String>,
}

/// A user's wish for a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AccessRequest {
    /// That by which it is approved or rejected.
    pub id: u64,
    /// What is wished.
    pub grant: Grant,
    /// The user's reason.
    pub why: String,
    /// When it was made.
    pub time: Timestamp,
}

/// A sealed topic's keys, without the keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The topic's name.
    pub topic: String,
    /// The epoch under which it is published now.
    pub epoch: u32,
    /// The oldest epoch whose keys are kept.
    pub first_epoch: u32,
    /// When the present epoch began.
    pub since: Timestamp,
    /// The segments of a path that choose its key.
    pub key_depth: u8,
    /// How often the keys change by themselves, in milliseconds. 0 is never.
    pub rotate_ms: u64,
    /// Who has keys: each an identity and a path prefix.
    pub holders: Vec<(String, String)>,
}

/// One thing that the KMC has done, or refused to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AuditRecord {
    /// From 1, rising.
    pub id: u64,
    /// When.
    pub time: Timestamp,
    /// Who asked, or `kmc`.
    pub actor: String,
    /// A word for programs, such as `grant` or `key-release`.
    pub action: String,
    /// The identity or team that it is about.
    pub subject: Option<String>,
    /// The topic that it is about.
    pub topic: Option<String>,
    /// The rest, for people.
    pub detail: String,
    /// Whether it was refused.
    pub refused: bool,
}
