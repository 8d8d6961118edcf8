//! What a broker keeps of its enrolment. The private keys are in a file of their own, which no backup takes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_store::DataFolder;
use tidings_trust::Identity;
use tidings_wire::{Code, PublicKey, Refusal, Signed, Timestamp};

/// Written before anybody is told of its keys.
pub(super) const IDENTITY_FILE: &str = "broker.identity";
/// Written when the broker has all that it needs to start without its key management center.
pub(super) const DOCUMENT: &str = "enrolment";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Papers {
    format: u32,
    /// The key that was enrolled.
    pub(super) key: PublicKey,
    /// As `--kmc` last gave it.
    pub(super) kmc: Vec<String>,
    pub(super) issued: Issued,
    /// The one that was in force at the enrolment.
    pub(super) policy: Signed,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Issued {
    /// In PEM.
    pub(super) certificate: String,
    pub(super) hosts: Vec<String>,
    pub(super) time: Timestamp,
}

pub(super) fn failure(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Storage, cause)
}

pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(job).await.map_err(failure)?
}

impl Papers {
    pub(super) fn new(key: PublicKey, kmc: Vec<String>, issued: Issued, policy: Signed) -> Self {
        Self { format: FORMAT, key, kmc, issued, policy }
    }

    pub(super) async fn read(folder: Arc<DataFolder>) -> Result<Option<Self>, Refusal> {
        let bytes = blocking(move || folder.read_document(DOCUMENT).map_err(failure)).await?;
        bytes.as_deref().map(Self::decode).transpose()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |cause| failure(format_args!("the broker's enrolment cannot be read: {cause}"));
        match serde_json::from_slice::<Versioned>(bytes).map_err(unreadable)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
            newer => Err(failure(format_args!("the enrolment has format {newer}; open it with a newer Tidings"))),
        }
    }

    pub(super) async fn write(&self, folder: Arc<DataFolder>) -> Result<(), Refusal> {
        let bytes = serde_json::to_vec(self).map_err(failure)?;
        blocking(move || folder.write_document(DOCUMENT, &bytes).map_err(failure)).await
    }
}

pub(super) async fn read_identity(data: &Path) -> Result<Option<Identity>, Refusal> {
    let file = data.join(IDENTITY_FILE);
    blocking(move || match Identity::load(file) {
        Err(error) if error.cause.kind() == io::ErrorKind::NotFound => Ok(None),
        loaded => loaded.map(Some).map_err(failure),
    })
    .await
}

pub(super) async fn write_identity(data: &Path, identity: Identity) -> Result<Identity, Refusal> {
    let file = data.join(IDENTITY_FILE);
    blocking(move || identity.save(file).map(|()| identity).map_err(failure)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_refused() {
        assert!(Papers::decode(br#"{"format":2}"#).err().unwrap().message.contains("newer Tidings"));
    }
}
