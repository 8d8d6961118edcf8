//! The operators' own certificate, which follows its files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidings_transport::tls::Certificate;
use tokio::sync::Notify;
use zeroize::Zeroizing;

use crate::{ConfigError, TlsSettings};

/// Contents are compared, since a file's times do not show that a link above it leads elsewhere now.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct OwnCertificate {
    pub(crate) certificate: Certificate,
    files: Arc<[PathBuf; 2]>,
    /// What the last look found, usable or not.
    seen: Result<blake3::Hash, String>,
}

type Contents = [Zeroizing<Vec<u8>>; 2];

impl OwnCertificate {
    /// `None` unless the settings name one.
    pub(crate) async fn load(settings: &TlsSettings) -> Result<Option<Self>, ConfigError> {
        let files = match (settings.certificate.clone(), settings.key.clone()) {
            (Some(certificate), Some(key)) => Arc::new([certificate, key]),
            (None, None) => return Ok(None),
            _ => return Err(ConfigError("tls.certificate and tls.key go together; give both".to_owned())),
        };
        let contents = read(files.clone()).await;
        let certificate =
            parse(&contents).map_err(|cause| ConfigError(format!("tls.certificate and tls.key: {cause}")))?;
        Ok(Some(Self { certificate, files, seen: digest(&contents) }))
    }

    /// Never ends. When `asked`, it reloads at once, changed or not.
    pub(crate) async fn follow(mut self, asked: Arc<Notify>) {
        loop {
            let is_asked = tokio::time::timeout(LOOK_EVERY, asked.notified()).await.is_ok();
            let contents = read(self.files.clone()).await;
            if std::mem::replace(&mut self.seen, digest(&contents)) == self.seen && !is_asked {
                continue;
            }
            match parse(&contents) {
                Ok(newer) => {
                    self.certificate.replace(&newer);
                    tracing::info!(file = ?self.files[0], "reloaded the certificate");
                }
                Err(cause) => tracing::warn!(file = ?self.files[0], cause, "keeping the earlier certificate"),
            }
        }
    }
}

async fn read(files: Arc<[PathBuf; 2]>) -> Result<Contents, String> {
    let read = |file: &Path| {
        std::fs::read(file).map(Zeroizing::new).map_err(|cause: io::Error| format!("{}: {cause}", file.display()))
    };
    let reading = tokio::task::spawn_blocking(move || Ok([read(&files[0])?, read(&files[1])?]));
    reading.await.map_err(|cause| cause.to_string())?
}

fn parse(contents: &Result<Contents, String>) -> Result<Certificate, String> {
    let [chain, key] = contents.as_ref()?;
    Certificate::from_pem(chain, key).map_err(|cause| cause.to_string())
}

fn digest(contents: &Result<Contents, String>) -> Result<blake3::Hash, String> {
    let [chain, key] = contents.as_ref()?;
    Ok(blake3::keyed_hash(blake3::hash(chain).as_bytes(), key))
}
