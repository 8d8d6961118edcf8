//! The key management center that runs inside a broker.

use std::path::PathBuf;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use tidings_core::KeyCenter;
use tidings_kmc::{Kmc, Site};
use tidings_trust::{Order, Petition};
use tidings_wire::{Code, PublicKey, Refusal, Signed};
use tokio::sync::OnceCell;

use super::hosts::Whereabouts;
use super::papers::{blocking, failure};
use crate::Config;

pub(super) const DATABASE_FILE: &str = "kmc.db";
const ADMIN_FILE: &str = "admin.identity";

/// It is opened on first use, and again after each failure, so that its broker serves while its database is away.
pub(crate) struct Embedded {
    site: Site,
    admin_file: PathBuf,
    admin_urls: Vec<String>,
    /// The center that the data folder belongs to. Only a folder that belongs to none gets a new one.
    owner: Option<PublicKey>,
    /// The name under which its broker is enrolled.
    host: OnceLock<String>,
    kmc: OnceCell<Kmc>,
}

impl Embedded {
    pub(super) fn new(config: &Config, whereabouts: &Whereabouts, owner: Option<PublicKey>) -> Result<Self, Refusal> {
        let (mut site, settings) = (Site::in_folder(&config.data), &config.security);
        site.database = settings.parsed_database().map_err(failure)?.unwrap_or(site.database);
        site.master_key = settings.master_key.clone().unwrap_or(site.master_key);
        let (admin_file, admin_urls) = (config.data.join(ADMIN_FILE), whereabouts.urls.clone());
        Ok(Self { site, admin_file, admin_urls, owner, host: OnceLock::new(), kmc: OnceCell::new() })
    }

    pub(super) fn set_host(&self, name: &str) {
        self.host.get_or_init(|| name.to_owned());
    }

    pub(super) async fn open(&self) -> Result<&Kmc, Refusal> {
        let cannot = |cause| {
            Refusal::new(Code::Unavailable, format_args!("the embedded key management center cannot start: {cause}"))
        };
        self.kmc.get_or_try_init(|| self.start()).await.map_err(cannot)
    }

    async fn start(&self) -> Result<Kmc, Box<dyn std::error::Error + Send + Sync>> {
        if self.owner.is_none() && self.site.init_if_new(&self.admin_file, &self.admin_urls).await? {
            tracing::warn!(
                file = ?self.admin_file,
                "made a key management center, and the identity of its first admin; use that file with --identity, and \
                 keep it secret"
            );
        }
        let kmc = self.site.open().await?;
        if self.owner.is_some_and(|owner| owner != kmc.anchor().kmc) {
            kmc.stop().await;
            return Err("its database is that of another center than the one that this broker enrolled with".into());
        }
        Ok(kmc)
    }

    pub(crate) async fn stop(&self) {
        if let Some(kmc) = self.kmc.get() {
            kmc.stop().await;
        }
    }
}

impl KeyCenter for Embedded {
    fn ask(&self, petition: Signed) -> BoxFuture<'_, Result<Signed, Refusal>> {
        Box::pin(async move {
            let host = self.host.get().cloned();
            let petition = blocking(move || spare_host(&petition, host.as_deref()).map(|()| petition)).await?;
            self.open().await?.answer(&petition).await
        })
    }
}

/// Every policy leaves an embedded center through its broker, which gets none once it is revoked.
fn spare_host(petition: &Signed, host: Option<&str>) -> Result<(), Refusal> {
    match serde_json::from_str(&petition.text) {
        Ok(Petition { order: Order::RevokeIdentity { name }, .. }) if Some(name.as_str()) == host => {
            let cause = format_args!(
                "`{name}` is the broker that the KMC runs in, and is not revoked: no later change, not even a \
                 revocation, could take effect. To retire it, first move the KMC elsewhere, with `tidings kmc backup` \
                 and `tidings kmc restore`"
            );
            Err(Refusal::new(Code::Conflict, cause))
        }
        _ => Ok(()),
    }
}
