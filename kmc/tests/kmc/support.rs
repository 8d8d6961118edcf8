//! Short ways to make a KMC and to give it orders.

use std::fmt::Debug;
use std::path::PathBuf;

use tempfile::TempDir;
use tidings_kmc::{Error, Kmc, Site};
use tidings_trust::{AuditRecord, Grant, Identity, Kind, Order, Outcome, Petition, Policy, Reply, Statement};
use tidings_wire::admin::{Mode, Protection};
use tidings_wire::{Code, Refusal, build};

use crate::databases::{Database, PASSWORD};

pub(crate) struct Center {
    pub(crate) kmc: Kmc,
    pub(crate) site: Site,
    pub(crate) admin: Identity,
    folder: TempDir,
}

impl Center {
    pub(crate) async fn new(database: &Database) -> Self {
        let folder = TempDir::new().unwrap();
        let (site, admin) =
            (Site::new(database.url.parse().unwrap(), folder.path().join("key")), folder.path().join("admin"));
        site.init(&admin, &[]).await.unwrap();
        Self { kmc: site.open().await.unwrap(), site, admin: Identity::load(admin).unwrap(), folder }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Another database, with the same master key.
    pub(crate) fn site_in(&self, database: &Database) -> Site {
        Site::new(database.url.parse().unwrap(), &self.site.master_key)
    }

    pub(crate) async fn order(&self, order: Order) -> Outcome {
        ask(&self.kmc, &self.admin, order).await.outcome.unwrap()
    }

    pub(crate) fn stranger(&self) -> Identity {
        Identity::generate("stranger", self.kmc.anchor().clone())
    }

    pub(crate) async fn enrol(&self, name: &str, kind: Kind) -> Identity {
        let identity = Identity::generate(name, self.kmc.anchor().clone());
        self.order(Order::Enrol { name: name.into(), public: identity.public_half(), kind }).await;
        identity
    }

    pub(crate) async fn audit(&self, asker: &Identity) -> Vec<AuditRecord> {
        let mut all = Vec::<AuditRecord>::new();
        loop {
            match ask(&self.kmc, asker, Order::Audit { after: all.last().map(|last| last.id) }).await.outcome.unwrap() {
                Outcome::Audit(page) if !page.is_empty() => all.extend(page),
                _ => return all,
            }
        }
    }
}

pub(crate) async fn ask(kmc: &Kmc, asker: &Identity, order: Order) -> Reply {
    send(kmc, asker, &Petition::new(asker, order)).await
}

pub(crate) async fn send(kmc: &Kmc, asker: &Identity, petition: &Petition) -> Reply {
    Reply::verify(&kmc.answer(&petition.sign(asker)).await.unwrap(), &kmc.anchor().kmc).unwrap()
}

pub(crate) fn policy(kmc: &Kmc) -> Policy {
    Policy::verify(&kmc.policy(), &kmc.anchor().kmc).unwrap()
}

pub(crate) fn grant(holder: &str, pattern: &str) -> Order {
    Order::Grant { grant: Grant::new(holder, pattern).subscribe() }
}

pub(crate) fn seal(topic: &str) -> Order {
    Order::Charter { topic: topic.into(), protection: build!(Protection { mode: Some(Mode::Sealed) }) }
}

/// By a broker that has this version in force.
pub(crate) fn follow(have: u64, wait_ms: u64) -> Order {
    Order::Follow { have, enforced: have, wait_ms }
}

#[track_caller]
pub(crate) fn refused<T: Debug>(outcome: Result<T, Refusal>, code: Code, words: &str) {
    let refusal = outcome.unwrap_err();
    assert!(refusal.code == code && refusal.message.contains(words), "{refusal:?}");
}

#[track_caller]
pub(crate) fn failed<T: Debug>(outcome: Result<T, Error>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(words) && !format!("{error} {error:?}").contains(PASSWORD), "{error}");
}
