//! Keeps the certificate that the key management center issued fresh, and true to the listeners.

use std::sync::Arc;
use std::time::Duration;

use tidings_cloud::Node;
use tidings_core::KeyCenter;
use tidings_store::DataFolder;
use tidings_transport::tls::Certificate;
use tidings_trust::Identity;
use tidings_wire::{Refusal, Timestamp};
use tokio::time::sleep;

use super::enrol::{certify, remote};
use super::papers::{Papers, failure};

/// A small part of a certificate's life, so that the center may be down for nearly all of that.
const RENEW_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// The clock may be set, and the machine may sleep.
const LOOK_EVERY: Duration = Duration::from_secs(3600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Renewal {
    pub(super) identity: Identity,
    pub(super) certificate: Certificate,
    pub(super) kmc: Option<Arc<dyn KeyCenter>>,
    pub(super) papers: Papers,
    pub(super) hosts: Vec<String>,
    pub(super) seeds: Vec<String>,
    pub(super) folder: Arc<DataFolder>,
}

impl Renewal {
    /// Never ends.
    pub(crate) async fn run(&mut self, node: &Node) {
        let (mut pause, mut said) = (FIRST_PAUSE, None);
        loop {
            let Err(refusal) = self.renew_if_due(node).await else {
                (pause, said) = (FIRST_PAUSE, None);
                sleep(LOOK_EVERY).await;
                continue;
            };
            if said.as_ref() != Some(&refusal) {
                let issued = self.papers.issued.time;
                tracing::warn!(cause = ?refusal.message, %issued, "cannot renew this broker's certificate yet");
                said = Some(refusal);
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(crate) async fn renew_if_due(&mut self, node: &Node) -> Result<(), Refusal> {
        let (issued, now) = (&self.papers.issued, Timestamp::now());
        if issued.hosts == self.hosts && (issued.time..issued.time.after(RENEW_AFTER)).contains(&now) {
            return Ok(());
        }
        let kmc = match &self.kmc {
            Some(kmc) => kmc.clone(),
            // As a client, since no broker links to one whose certificate has expired.
            None => {
                let members = node.offers().into_iter().skip(1).flat_map(|offer| offer.urls);
                let urls: Vec<_> = members.chain(self.seeds.iter().cloned()).collect();
                Arc::new(remote(&self.identity, &urls)?)
            }
        };
        let mut papers = self.papers.clone();
        papers.issued = certify(&self.identity, &self.hosts, |petition| kmc.ask(petition)).await?;
        self.certificate.replace(&Certificate::issued(&papers.issued.certificate, &self.identity).map_err(failure)?);
        papers.write(self.folder.clone()).await?;
        self.papers = papers;
        tracing::info!(hosts = ?self.hosts, "renewed this broker's certificate");
        Ok(())
    }
}
