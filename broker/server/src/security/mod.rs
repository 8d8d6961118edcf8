//! What a broker needs for TLS, and to serve under a key management center.

mod embedded;
mod enrol;
mod hosts;
mod operators;
mod papers;
mod remote;
mod renewal;
mod settings;

use std::sync::Arc;

use tidings_cloud::{Files, Trust};
use tidings_core::{KeyCenter, Security};
use tidings_store::disk::Disk;
use tidings_transport::Connector;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_trust::{Identity, Kind, Policy, Statement};
use tidings_wire::{Code, Refusal};

pub(crate) use self::embedded::Embedded;
use self::enrol::Applicant;
pub(crate) use self::enrol::lost_identity;
pub(crate) use self::hosts::Whereabouts;
pub(crate) use self::operators::OwnCertificate;
use self::papers::{Papers, blocking, failure};
pub(crate) use self::renewal::Renewal;
use self::settings::EMBEDDED;
pub use self::settings::{SecuritySettings, TlsSettings};
use crate::Config;

/// Whether the broker is to have a key management center, as far as can be told before its folder is opened.
pub(crate) async fn is_called_for(config: &Config, disk: Arc<dyn Disk>) -> bool {
    let (data, document) = (config.data.clone(), format!("{}.document", papers::DOCUMENT));
    let names = blocking(move || disk.list(&data).map_err(failure)).await.unwrap_or_default();
    let is_trace = |name: &String| [papers::IDENTITY_FILE, embedded::DATABASE_FILE, &document].contains(&name.as_str());
    !config.security.kmc.is_empty() || config.security.invite.is_some() || names.iter().any(is_trace)
}

/// A broker's standing with its key management center, for each part of the server that needs it.
pub(crate) struct Enrolled {
    pub(crate) security: Security,
    pub(crate) trust: Trust,
    pub(crate) acceptor: Acceptor,
    pub(crate) renewal: Renewal,
    pub(crate) embedded: Option<Arc<Embedded>>,
}

impl Enrolled {
    /// From the data folder. A broker that has not enrolled does so first, and only such a one needs the center.
    pub(crate) async fn open(
        config: &Config,
        files: &Files,
        whereabouts: Whereabouts,
        public: Option<&Certificate>,
    ) -> Result<Self, Refusal> {
        let (folder, given) = (files.folder()?, &config.security.kmc);
        let (stored, identity) = (Papers::read(folder.clone()).await?, papers::read_identity(&config.data).await?);
        let remembered = stored.as_ref().map(|papers| papers.kmc.clone());
        let kmc = match &remembered {
            _ if !given.is_empty() => given.clone(),
            Some(remembered) => remembered.clone(),
            None => Vec::from_iter(holds_center(config).await?.then(|| EMBEDDED.to_owned())),
        };
        let center = stored.as_ref().map(|it| it.policy.signer).or(files.policy().map(|it| it.signed.signer));
        let owner = center.or(identity.as_ref().map(|it| it.anchor().kmc));
        let embedded =
            (kmc == [EMBEDDED]).then(|| Embedded::new(config, &whereabouts, owner).map(Arc::new)).transpose()?;

        let mut is_new_and_alone = false;
        let (identity, papers) = match (identity, stored) {
            (Some(identity), Some(stored)) if stored.key == identity.key() => {
                let papers = Papers::new(stored.key, kmc, stored.issued, stored.policy);
                if remembered.as_ref() != Some(&papers.kmc) {
                    // A mistaken flag must not be remembered in place of a center that works.
                    if let Some(embedded) = &embedded {
                        embedded.open().await?;
                    }
                    papers.write(folder.clone()).await?;
                }
                (identity, papers)
            }
            (identity, _) => {
                let is_member = files.is_member();
                is_new_and_alone = !is_member && config.cloud.join.is_empty();
                let applicant = Applicant { config, whereabouts: &whereabouts, kmc, identity, center, is_member };
                let (identity, papers) = match &embedded {
                    Some(embedded) if config.security.invite.is_none() => applicant.enrol_at(embedded).await?,
                    Some(_) => {
                        let cause = "a broker with --kmc embedded takes no --invite; to use an invitation, give --kmc URL or only --join";
                        return Err(Refusal::new(Code::BadRequest, cause));
                    }
                    None => applicant.enrol_by_invitation().await?,
                };
                papers.write(folder.clone()).await?;
                tracing::info!(key = %identity.key(), "enrolled with the key management center");
                (identity, papers)
            }
        };

        let mut policy = Policy::verify(&papers.policy, &identity.anchor().kmc)?;
        let identity = named_by(&policy, identity);
        if let Some(later) = files.policy().filter(|copy| copy.version > policy.version) {
            policy = Policy::verify(&later.signed, &identity.anchor().kmc)?;
        }
        if is_new_and_alone {
            warn_of_second_cloud(&policy, &identity);
        }
        if let Some(embedded) = &embedded {
            embedded.set_host(identity.name());
        }
        let certificate = Certificate::issued(&papers.issued.certificate, &identity).map_err(failure)?;
        let acceptor = Acceptor::new(identity.anchor(), &certificate, public).map_err(failure)?;
        let connector = Connector::certified(identity.anchor(), &certificate).map_err(failure)?;
        let mut trust = Trust::new(identity.key(), connector, &policy);
        trust.hosts_kmc = embedded.is_some();

        let kmc: Option<Arc<dyn KeyCenter>> = match &embedded {
            Some(embedded) => Some(embedded.clone()),
            None if papers.kmc.is_empty() => None,
            None => Some(Arc::new(enrol::remote(&identity, &papers.kmc)?)),
        };
        let mut security = Security::new(identity.clone(), papers.policy.clone());
        (security.kmc, security.lease, security.quota) = (kmc.clone(), config.security.lease, config.security.quota());
        let (hosts, seeds) = (whereabouts.hosts, [&config.cloud.join, identity.urls()].concat());
        let renewal = Renewal { identity, certificate, kmc, papers, hosts, seeds, folder };
        Ok(Self { security, trust, acceptor, renewal, embedded })
    }
}

/// It is no error, since the other brokers may be gone, or may be about to join this one.
fn warn_of_second_cloud(policy: &Policy, own: &Identity) {
    const MOST_NAMED: usize = 8;
    let others: Vec<_> = (policy.identities.iter())
        .filter(|(_, it)| it.kind == Kind::Broker && it.revoked.is_none() && it.public.key != own.key())
        .map(|(name, _)| name)
        .take(MOST_NAMED)
        .collect();
    if !others.is_empty() {
        tracing::warn!(
            ?others,
            "THIS BROKER BEGINS A SEPARATE CLOUD: its key management center has other brokers, and it was started \
             without --join, so it shares no topics or messages with them. Unless their data is gone, or they are to \
             join this one, stop it now and start it again with --join URL, naming one of them. Once it has had a \
             topic or a durable, joining takes an empty --data folder and a new invitation"
        );
    }
}

/// As a folder does whose first start with an embedded center was cut short.
async fn holds_center(config: &Config) -> Result<bool, Refusal> {
    let file = config.data.join(embedded::DATABASE_FILE);
    blocking(move || file.try_exists().map_err(failure)).await
}

/// The keys may have been made for one name, and enrolled under another.
fn named_by(policy: &Policy, identity: Identity) -> Identity {
    match policy.identities.iter().find(|(_, enrolment)| enrolment.public.key == identity.key()) {
        Some((name, _)) if name != identity.name() => {
            Identity::from_secret(name, identity.anchor().clone(), &identity.secret())
                .with_urls(identity.urls().to_vec())
        }
        _ => identity,
    }
}
