//! How a broker gets its identity, its certificate and its first policy. Every step may be repeated after a crash.

use std::io;
use std::time::{Duration, Instant};

use tidings_core::KeyCenter;
use tidings_transport::Connector;
use tidings_trust::{Anchor, Identity, Kind, Order, Outcome, Petition, Statement, check_name};
use tidings_wire::{Code, PublicKey, Refusal, Signed, Timestamp};

use super::embedded::Embedded;
use super::hosts::Whereabouts;
use super::papers::{IDENTITY_FILE, Issued, Papers, blocking, failure, write_identity};
use super::remote::Remote;
use crate::Config;

const PAUSE: Duration = Duration::from_millis(250);
const REMIND_AFTER: Duration = Duration::from_secs(30);
/// How long a broker may take to hear of an invitation or an identity that the center has just made.
const NEWS_TRAVEL: Duration = Duration::from_secs(2);

pub(super) struct Applicant<'a> {
    pub(super) config: &'a Config,
    pub(super) whereabouts: &'a Whereabouts,
    /// As `--kmc` gives it, or gave it last.
    pub(super) kmc: Vec<String>,
    /// What an earlier attempt has left.
    pub(super) identity: Option<Identity>,
    /// The center that the data folder belongs to already.
    pub(super) center: Option<PublicKey>,
    pub(super) is_member: bool,
}

impl Applicant<'_> {
    pub(super) async fn enrol_at(self, embedded: &Embedded) -> Result<(Identity, Papers), Refusal> {
        let kmc = embedded.open().await?;
        let given = &self.config.name;
        let name = if check_name(given).is_ok() { given } else { "broker" };
        let identity = self.own_identity(name, kmc.anchor(), Vec::new()).await?;
        match kmc.enrol_broker(name, identity.public_half()).await {
            // Another broker has that name, or this one had it before it lost its keys.
            Err(refusal) if refusal.code == Code::Conflict => {
                let [a, b, c, ..] = identity.key().0;
                let name = format!("{name:.56}-{a:02x}{b:02x}{c:02x}");
                kmc.enrol_broker(&name, identity.public_half()).await
            }
            outcome => outcome,
        }?;
        let papers = self.fetch_papers(&identity, async |petition| embedded.ask(petition).await).await?;
        Ok((identity, papers))
    }

    /// Waits without limit for somebody to answer.
    pub(super) async fn enrol_by_invitation(mut self) -> Result<(Identity, Papers), Refusal> {
        let invitation = self.read_invitation().await?;
        let identity = match (&invitation, &self.identity) {
            (Some(offer), _) => self.own_identity(offer.name(), offer.anchor(), offer.urls().to_vec()).await?,
            (None, Some(own)) => self.own_identity(own.name(), own.anchor(), Vec::new()).await?,
            (None, None) if self.center.is_some() => return Err(lost_identity()),
            (None, None) => return Err(uninvited()),
        };
        let known = invitation.as_ref().unwrap_or(&identity).urls();
        if self.kmc.is_empty() && self.config.cloud.join.is_empty() && !self.is_member {
            self.kmc = known.to_vec();
        }
        let urls = if self.kmc.is_empty() { [&self.config.cloud.join, known].concat() } else { self.kmc.clone() };
        if urls.is_empty() {
            return Err(Refusal::new(Code::BadRequest, "say where to accept the invitation, with --join or --kmc"));
        }
        let mut accepted = Ok(());
        if let Some(invitation) = &invitation {
            let (remote, public) = (remote(invitation, &urls)?, identity.public_half());
            let accept = || order(invitation, Order::Accept { public }, |petition| remote.call(petition));
            accepted = persist(accept).await.map(drop);
        }
        // An invitation that is refused now may have been accepted before a crash.
        let remote = remote(&identity, &urls)?;
        match (persist(|| self.fetch_papers(&identity, |petition| remote.call(petition))).await, accepted) {
            (Ok(papers), _) => Ok((identity, papers)),
            (Err(_), Err(it)) => Err(Refusal::new(it.code, format_args!("the invitation is refused: {it}"))),
            (Err(it), Ok(())) if it.code != Code::Denied => Err(it),
            (Err(it), Ok(())) => {
                let remedy = "it takes an invitation from `tidings identity invite NAME --broker`";
                Err(Refusal::new(it.code, format_args!("this broker gets no certificate ({it}); {remedy}")))
            }
        }
    }

    async fn read_invitation(&self) -> Result<Option<Identity>, Refusal> {
        let (Some(file), has_begun) = (self.config.security.invite.clone(), self.identity.is_some()) else {
            return Ok(None);
        };
        blocking(move || match Identity::load(&file) {
            Ok(invitation) if invitation.offered_kind() == Some(Kind::User) => Err(failure(format_args!(
                "{} invites a user, not a broker, and is left unused; a user takes it up with `tidings identity \
                 accept`, and a broker needs one from `tidings identity invite NAME --broker`",
                file.display()
            ))),
            Ok(invitation) if invitation.is_invitation() => Ok(Some(invitation)),
            Ok(_) => {
                let remedy = "make one with `tidings identity invite NAME --broker`";
                Err(failure(format_args!("{} is an identity, not an invitation; {remedy}", file.display())))
            }
            Err(error) if has_begun && error.cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failure(format_args!("--invite {error}"))),
        })
        .await
    }

    /// The keys of an earlier attempt, or new ones, which are stored first.
    async fn own_identity(&self, name: &str, anchor: &Anchor, urls: Vec<String>) -> Result<Identity, Refusal> {
        let cause = match &self.identity {
            _ if self.center.is_some_and(|center| center != anchor.kmc) => {
                "this data folder belongs to another key management center; give an empty one with --data".to_owned()
            }
            Some(own) if own.anchor() != anchor => format!(
                "this broker began to enrol with another key management center; remove `{IDENTITY_FILE}` from its \
                 data folder"
            ),
            Some(own) => return Ok(own.clone()),
            None => {
                return write_identity(&self.config.data, Identity::generate(name, anchor.clone()).with_urls(urls))
                    .await;
            }
        };
        Err(Refusal::new(Code::Conflict, cause))
    }

    async fn fetch_papers<F: Future<Output = Result<Signed, Refusal>>>(
        &self,
        identity: &Identity,
        ask: impl Fn(Signed) -> F,
    ) -> Result<Papers, Refusal> {
        let issued = certify(identity, &self.whereabouts.hosts, &ask).await?;
        match order(identity, Order::Follow { have: 0, enforced: 0, wait_ms: 0 }, ask).await? {
            Outcome::Policy(Some(policy)) => Ok(Papers::new(identity.key(), self.kmc.clone(), issued, policy)),
            _ => Err(misunderstood()),
        }
    }
}

/// With a certificate of its own making, so that one that has expired can be renewed.
pub(super) fn remote(identity: &Identity, urls: &[String]) -> Result<Remote, Refusal> {
    Ok(Remote::new(Connector::new(identity).map_err(failure)?, urls))
}

pub(super) async fn certify<F: Future<Output = Result<Signed, Refusal>>>(
    identity: &Identity,
    hosts: &[String],
    ask: impl FnOnce(Signed) -> F,
) -> Result<Issued, Refusal> {
    match order(identity, Order::Certify { hosts: hosts.to_vec() }, ask).await? {
        Outcome::Certificate(certificate) => Ok(Issued { certificate, hosts: hosts.to_vec(), time: Timestamp::now() }),
        _ => Err(misunderstood()),
    }
}

async fn order<F: Future<Output = Result<Signed, Refusal>>>(
    asker: &Identity,
    order: Order,
    ask: impl FnOnce(Signed) -> F,
) -> Result<Outcome, Refusal> {
    let petition = Petition::new(asker, order);
    petition.read_reply(&ask(petition.sign(asker)).await?)?.outcome
}

fn uninvited() -> Refusal {
    let cause = "this broker has not been enrolled; give --invite FILE, with an invitation from `tidings identity invite \
                 NAME --broker`, or run the key management center here with --kmc embedded";
    Refusal::new(Code::Denied, cause)
}

pub(crate) fn lost_identity() -> Refusal {
    let cause = format_args!(
        "this data folder has had a key management center, and so never serves without security, but its \
         `{IDENTITY_FILE}` is missing; put that file back, or give --invite FILE with a new invitation"
    );
    Refusal::new(Code::Denied, cause)
}

fn misunderstood() -> Refusal {
    Refusal::new(Code::Protocol, "the key management center answers another question; run the same release on both")
}

/// Tries until there is a verdict, and says now and then what it waits for.
async fn persist<T, F: Future<Output = Result<T, Refusal>>>(attempt: impl Fn() -> F) -> Result<T, Refusal> {
    let (mut said, mut first_denial) = (None::<(String, Instant)>, None);
    loop {
        match attempt().await {
            Err(wait) if matches!(wait.code, Code::Unavailable | Code::NoMajority | Code::NotLeader) => {
                if said.as_ref().is_none_or(|(cause, when)| *cause != wait.message || when.elapsed() > REMIND_AFTER) {
                    tracing::warn!(cause = ?wait.message, "waiting to enrol");
                    said = Some((wait.message, Instant::now()));
                }
            }
            Err(denial)
                if denial.code == Code::Denied
                    && first_denial.get_or_insert_with(Instant::now).elapsed() < NEWS_TRAVEL => {}
            verdict => return verdict,
        }
        tokio::time::sleep(PAUSE).await;
    }
}
