//! Administering identities, grants and keys: what is asked of a cloud's key management center (KMC).
//!
//! ```no_run
//! use tidings_client::keys::{Grant, Kind};
//! use tidings_client::{Client, Identity};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let admin = Identity::load("admin.identity")?;
//! let keys = Client::builder().identity(admin.clone()).connect("tcp://127.0.0.1:7450").await?.keys();
//!
//! let billing = Identity::generate("billing", admin.anchor().clone());
//! billing.save("billing.identity")?;
//! keys.enrol("billing", billing.public_half(), Kind::User).await?;
//! for warning in keys.grant(Grant::new("billing", "payments/**").subscribe()).await?.warnings {
//!     eprintln!("{warning}");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The client signs each order and the KMC each reply, so a broker between them can forge neither. No secret is sent.
//! A change returns once it is in force on every broker that can be reached.

use std::time::Duration;

use serde::Serialize;
pub use tidings_trust::{
    AccessRequest, Anchor, AuditRecord, Grant, IdentityInfo, IdentityState, KeyInfo, Kind, PublicHalf, Quota, TeamInfo,
    Token, TokenInfo,
};
use tidings_trust::{Identity, Order, Outcome, Pass, Petition, Statement};
use tidings_wire::admin::{Answer, Request, TopicInfo};
use tidings_wire::{Code, Octets, PublicKey, Refusal, Signed, Timestamp};

use crate::{Client, Error};

/// A later refusal proves nothing: a broker may have had the petition obeyed, and presented it again when too old.
const TIMELY: Duration = Duration::from_secs(60);

/// Sends an order and takes the one kind of outcome that it has.
macro_rules! order {
    ($keys:expr, $order:expr) => {
        order!($keys, $order, Outcome::Done => ())
    };
    ($keys:expr, $order:expr, $outcome:pat => $value:expr) => {
        match $keys.send($order).await? {
            Done { value: $outcome, warnings } => Ok::<_, Error>(Done { value: $value, warnings }),
            _ => Err(another_answer()),
        }
    };
}

/// What the KMC has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Done<T = ()> {
    /// What it yields.
    pub value: T,
    /// What whoever asked should know, such as that a grant is narrower than the key that it releases.
    pub warnings: Vec<String>,
}

/// An identity, as the KMC last described it to the brokers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The name under which it is enrolled.
    pub name: String,
    /// Its public key.
    pub key: PublicKey,
    /// What it is for.
    pub kind: Kind,
    /// The teams that it is in.
    pub teams: Vec<String>,
    /// Its own and its teams', with one for each topic in place of a session's.
    pub grants: Vec<Grant>,
    /// Its own limits.
    pub quota: Quota,
    /// The sealed topics to which it has keys.
    pub keys: Vec<String>,
}

/// Gives the KMC orders in the name of a client's identity. Made by [`Client::keys`].
///
/// Only a top admin may give one, unless its method says otherwise. None is sent twice: [`is_refusal`] tells whether
/// one that failed may have been carried out.
#[derive(Clone, Debug)]
pub struct Keys(Client);

impl Client {
    /// For managing identities, grants and keys. It takes a client that has an identity.
    pub fn keys(&self) -> Keys {
        Keys(self.clone())
    }
}

/// Whether an order that failed so was certainly not carried out: the KMC has signed its refusal, or it was never sent,
/// as when connecting is denied. Otherwise its answer may have been lost, or replaced by a broker.
pub fn is_refusal(error: &Error) -> bool {
    // Not `Conflict`, which the KMC also signs when a broker presents a petition again after it was obeyed.
    use Code::{BadFilter, BadRequest, Denied, Exists, Limit, NotFound};
    let Error::Refused(refusal) = error else { return false };
    !refusal.is_hearsay && matches!(refusal.code, BadFilter | BadRequest | Denied | Exists | Limit | NotFound)
}

/// Identities.
impl Keys {
    /// Who this client is, and what it may do. Anybody may ask, and a broker answers while the KMC is down.
    pub async fn whoami(&self) -> Result<Profile, Error> {
        let (identity, request) = (self.identity()?, Request::Credentials { signers: Vec::new() });
        let Answer::Credentials(credentials) = self.0.admin().request(request).await? else {
            return Err(another_answer());
        };
        let Pass { name, key, kind, teams, grants, quota, keyrings, .. } =
            Pass::verify(&credentials.pass, &identity.anchor().kmc)?;
        if key != identity.key() {
            return Err(Refusal::new(Code::Forged, "the broker gave the pass of another identity").into());
        }
        Ok(Profile { name, key, kind, teams, grants, quota, keys: keyrings.into_keys().collect() })
    }

    /// Makes an invitation to become `name`, which is void until it is given to [`invite`](Self::invite). Save it first.
    pub fn draft_invitation(&self, name: &str) -> Result<Identity, Error> {
        Ok(Identity::invitation(name, self.identity()?.anchor().clone()))
    }

    /// Lets whoever holds the invitation enrol once, before `until`. It replaces an open invitation to the same name.
    pub async fn invite(&self, invitation: &Identity, kind: Kind, until: Timestamp) -> Result<Done, Error> {
        order!(self, Order::Invite { name: invitation.name().to_owned(), key: invitation.key(), kind, until })
    }

    /// For a client whose identity is an invitation: enrols the identity with this public half. Asking again is
    /// harmless.
    pub async fn accept(&self, public: PublicHalf) -> Result<Done, Error> {
        order!(self, Order::Accept { public })
    }

    /// Enrols the identity with this public half.
    pub async fn enrol(&self, name: &str, public: PublicHalf, kind: Kind) -> Result<Done, Error> {
        order!(self, Order::Enrol { name: name.to_owned(), public, kind })
    }

    /// Ends an identity for good, with its grants and tokens; or withdraws an invitation.
    pub async fn revoke_identity(&self, name: &str) -> Result<Done, Error> {
        order!(self, Order::RevokeIdentity { name: name.to_owned() })
    }

    /// Changes those limits of an identity that `quota` gives.
    pub async fn set_quota(&self, name: &str, quota: Quota) -> Result<Done, Error> {
        order!(self, Order::SetQuota { name: name.to_owned(), quota })
    }

    /// The identities and the open invitations. Whoever is no admin gets only itself.
    pub async fn identities(&self) -> Result<Vec<IdentityInfo>, Error> {
        let order = |last: Option<&IdentityInfo>| Order::ListIdentities { after: last.map(|it| it.name.clone()) };
        self.all(order, |outcome| if let Outcome::Identities(page) = outcome { Some(page) } else { None }).await
    }

    /// Makes a password that stands for an identity, and gives its id. Anybody may make one for itself, with no name.
    pub async fn new_token(&self, name: Option<&str>, until: Option<Timestamp>) -> Result<Done<(u64, Token)>, Error> {
        let token = Token::generate();
        let Done { value: id, warnings } = self.register_token(name, Token::digest_of(token.reveal()), until).await?;
        Ok(Done { value: (id, token), warnings })
    }

    /// The same for what a gateway takes in place of a password, such as a certificate, by the digest that it derives.
    pub async fn register_token(
        &self,
        name: Option<&str>,
        digest: Octets<32>,
        until: Option<Timestamp>,
    ) -> Result<Done<u64>, Error> {
        order!(self, Order::NewToken { identity: name.map(str::to_owned), digest, until }, Outcome::Id(id) => id)
    }

    /// Ends a token. Anybody may end its own.
    pub async fn revoke_token(&self, id: u64) -> Result<Done, Error> {
        order!(self, Order::RevokeToken { id })
    }

    /// The tokens, without their secrets. Whoever is no top admin gets its own.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        let order = |last: Option<&TokenInfo>| Order::ListTokens { after: last.map(|it| it.id) };
        self.all(order, |outcome| if let Outcome::Tokens(page) = outcome { Some(page) } else { None }).await
    }
}

/// Grants. An admin of a pattern may manage those to publish and subscribe within it.
impl Keys {
    /// Adds its rights to any grant with the same holder and pattern, whose cap and end it replaces.
    pub async fn grant(&self, grant: Grant) -> Result<Done, Error> {
        order!(self, Order::Grant { grant })
    }

    /// Replaces any grant with the same holder and pattern. With no rights, it ends that one grant.
    pub async fn set_grant(&self, grant: Grant) -> Result<Done, Error> {
        order!(self, Order::SetGrant { grant })
    }

    /// Ends the holder's grants that lie within the pattern, and warns of those that still overlap it.
    pub async fn revoke(&self, holder: &str, pattern: &str) -> Result<Done, Error> {
        order!(self, Order::Revoke { holder: holder.to_owned(), pattern: pattern.to_owned() })
    }

    /// Of one holder or of all: the grants that are this client's, its teams', or its to manage.
    pub async fn grants(&self, holder: Option<&str>) -> Result<Vec<Grant>, Error> {
        let order = |last: Option<&Grant>| Order::ListGrants {
            holder: holder.map(str::to_owned),
            after: last.map(|it| (it.holder.clone(), it.pattern.clone())),
        };
        self.all(order, |outcome| if let Outcome::Grants(page) = outcome { Some(page) } else { None }).await
    }

    /// Asks the admins for a grant, whose holder must be this client. It gives the request's id.
    pub async fn ask_access(&self, grant: Grant, why: &str) -> Result<Done<u64>, Error> {
        order!(self, Order::AskAccess { grant, why: why.to_owned() }, Outcome::Id(id) => id)
    }

    /// The open requests for access that are this client's, or its to approve.
    pub async fn requests(&self) -> Result<Vec<AccessRequest>, Error> {
        let order = |last: Option<&AccessRequest>| Order::ListRequests { after: last.map(|it| it.id) };
        self.all(order, |outcome| if let Outcome::Requests(page) = outcome { Some(page) } else { None }).await
    }

    /// Grants what a request asks for.
    pub async fn approve(&self, id: u64) -> Result<Done, Error> {
        order!(self, Order::Approve { id })
    }

    /// Turns a request down. Whoever made it may withdraw it so.
    pub async fn reject(&self, id: u64, why: &str) -> Result<Done, Error> {
        order!(self, Order::Reject { id, why: why.to_owned() })
    }
}

/// Teams.
impl Keys {
    /// Adds identities to a team, which is made if it is new.
    pub async fn add_to_team(&self, team: &str, members: &[String]) -> Result<Done, Error> {
        order!(self, Order::AddToTeam { team: team.to_owned(), members: members.to_vec() })
    }

    /// Takes identities out of a team.
    pub async fn remove_from_team(&self, team: &str, members: &[String]) -> Result<Done, Error> {
        // To the KMC, no members means the whole team.
        if members.is_empty() {
            return Ok(Done { value: (), warnings: Vec::new() });
        }
        order!(self, Order::RemoveFromTeam { team: team.to_owned(), members: members.to_vec() })
    }

    /// Deletes a team with its grants.
    pub async fn delete_team(&self, team: &str) -> Result<Done, Error> {
        order!(self, Order::RemoveFromTeam { team: team.to_owned(), members: Vec::new() })
    }

    /// The teams. Whoever is no admin gets its own.
    pub async fn teams(&self) -> Result<Vec<TeamInfo>, Error> {
        let order = |last: Option<&TeamInfo>| Order::ListTeams { after: last.map(|it| it.name.clone()) };
        self.all(order, |outcome| if let Outcome::Teams(page) = outcome { Some(page) } else { None }).await
    }
}

/// The keys of sealed topics, and the audit log. An admin of a topic may manage its keys.
impl Keys {
    /// Of one topic or of all: the keys that this client holds or manages, without the secrets.
    pub async fn topic_keys(&self, topic: Option<&str>) -> Result<Vec<KeyInfo>, Error> {
        let order = |last: Option<&KeyInfo>| Order::ListKeys {
            topic: topic.map(str::to_owned),
            after: last.map(|it| it.topic.clone()),
        };
        self.all(order, |outcome| if let Outcome::Keys(page) = outcome { Some(page) } else { None }).await
    }

    /// Begins a new key epoch, and gives its number.
    pub async fn rotate(&self, topic: &str) -> Result<Done<u32>, Error> {
        order!(self, Order::Rotate { topic: topic.to_owned() }, Outcome::Charter(Some(charter)) => charter.epoch)
    }

    /// Destroys the keys of the epochs before this one, for good.
    pub async fn forget(&self, topic: &str, before: u32) -> Result<Done, Error> {
        order!(self, Order::Forget { topic: topic.to_owned(), before })
    }

    /// The records of the audit log whose ids come after `after`: one page of them, which is empty when there are no
    /// more. An admin of some topics gets theirs.
    pub async fn audit(&self, after: Option<u64>) -> Result<Vec<AuditRecord>, Error> {
        Ok(order!(self, Order::Audit { after }, Outcome::Audit(page) => page)?.value)
    }
}

impl Keys {
    fn identity(&self) -> Result<&Identity, Error> {
        let cause = "this takes an identity, and a broker that has a KMC: give --identity FILE (`Builder::identity`), \
                     such as the admin.identity that `tidings serve --kmc embedded` writes";
        self.0.identity().ok_or_else(|| Refusal::new(Code::Denied, cause).into())
    }

    /// The petition, by which its reply is known, and the same signed.
    pub(crate) fn petition(&self, order: Order) -> Result<(Petition, Signed), Error> {
        let identity = self.identity()?;
        let petition = Petition::new(identity, order);
        let signed = petition.sign(identity);
        Ok((petition, signed))
    }

    pub(crate) async fn send(&self, order: Order) -> Result<Done<Outcome>, Error> {
        let (petition, signed) = self.petition(order)?;
        match self.0.admin().request(Request::Keys { petition: signed }).await.map_err(hearsay)? {
            Answer::Keys(reply) => outcome_of(&petition, &reply),
            _ => Err(another_answer()),
        }
    }

    /// Every page of a list. `order` gets the last item so far.
    async fn all<T>(
        &self,
        order: impl Fn(Option<&T>) -> Order,
        items: fn(Outcome) -> Option<Vec<T>>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        loop {
            let next = order(all.last());
            let page = items(self.send(next).await?.value).ok_or_else(another_answer)?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }
}

fn hearsay(error: impl Into<Error>) -> Error {
    let mut error = error.into();
    if let Error::Refused(refusal) = &mut error {
        refusal.is_hearsay = true;
    }
    error
}

/// What the KMC says, if it is the KMC that says so, and to this petition.
fn outcome_of(petition: &Petition, reply: &Signed) -> Result<Done<Outcome>, Error> {
    let reply = petition.read_reply(reply).map_err(hearsay)?;
    let is_late = Timestamp::now().since(petition.time) > TIMELY;
    let value = reply.outcome.map_err(|refusal| if is_late { hearsay(refusal) } else { refusal.into() })?;
    Ok(Done { value, warnings: reply.warnings })
}

/// The topic that a broker has made or changed, with the charter that the KMC gave it, whatever the broker says.
pub(crate) fn chartered_topic(petition: &Petition, answer: Answer) -> Result<TopicInfo, Error> {
    let Answer::Chartered { mut topic, reply } = answer else { return Err(another_answer()) };
    let Done { value: Outcome::Charter(charter), warnings } = outcome_of(petition, &reply)? else {
        return Err(another_answer());
    };
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    topic.charter = charter.map(Box::new);
    Ok(*topic)
}

pub(crate) fn another_answer() -> Error {
    Refusal::new(Code::Protocol, "the broker answered another question").into()
}

#[cfg(test)]
mod tests {
    use tidings_trust::Reply;
    use tidings_wire::admin::{Charter, Mode, Protection};
    use tidings_wire::build;

    use super::*;

    #[test]
    fn only_a_signed_refusal_that_cannot_be_of_a_repeat_is_certain() {
        let kmc = Identity::generate("kmc", Anchor::default());
        let admin = Identity::generate("admin", Anchor { kmc: kmc.key(), authority: String::new() });
        let mut petition = Petition::new(&admin, Order::RevokeToken { id: 1 });
        let is_certain = |to: &Petition, signer, code| {
            let outcome = Err(Refusal::new(code, "no"));
            let reply = Reply { nonce: to.nonce, version: 2, is_change: false, outcome, warnings: Vec::new() };
            is_refusal(&outcome_of(to, &reply.sign(signer)).unwrap_err())
        };

        assert!(is_certain(&petition, &kmc, Code::Denied));
        assert!(!is_certain(&petition, &admin, Code::Denied));
        assert!(!is_certain(&petition, &kmc, Code::Conflict));
        petition.time = Timestamp::from_micros(0);
        assert!(!is_certain(&petition, &kmc, Code::Denied));
    }

    #[test]
    fn only_the_kmcs_reply_to_this_petition_makes_a_topic_sealed() {
        let [kmc, broker] = ["kmc", "broker"].map(|name| Identity::generate(name, Anchor::default()));
        let admin = Identity::generate("admin", Anchor { kmc: kmc.key(), authority: String::new() });
        let order = Order::Charter { topic: "pay".to_owned(), protection: Protection::default() };
        let [petition, earlier] = [order.clone(), order].map(|order| Petition::new(&admin, order));
        let sealed = build!(Charter { id: 7, mode: Mode::Sealed });
        let claim = build!(TopicInfo { charter: Some(Box::new(sealed.clone())) });
        let answer = |signer: &Identity, to: &Petition, charter: Option<&Charter>| {
            let outcome = Ok(Outcome::Charter(charter.cloned()));
            let reply = Reply { nonce: to.nonce, version: 2, is_change: true, outcome, warnings: Vec::new() };
            Answer::Chartered { topic: Box::new(claim.clone()), reply: reply.sign(signer) }
        };
        let read = |answer| match chartered_topic(&petition, answer) {
            Ok(topic) => Ok(topic.charter.map(|charter| charter.mode)),
            Err(Error::Refused(refusal)) => Err(refusal.code),
            Err(other) => panic!("{other}"),
        };

        assert_eq!(read(answer(&kmc, &petition, Some(&sealed))), Ok(Some(Mode::Sealed)));
        assert_eq!(read(answer(&kmc, &petition, None)), Ok(None));
        assert_eq!(read(answer(&broker, &petition, Some(&sealed))), Err(Code::Forged));
        assert_eq!(read(answer(&kmc, &earlier, Some(&sealed))), Err(Code::Forged));
        assert_eq!(read(Answer::Topic(claim.clone())), Err(Code::Protocol));
    }
}
