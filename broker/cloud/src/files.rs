//! What a broker stores of its cloud: who it is, and its own copy of the catalog.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidings_core::cloud::{Catalog, CatalogState, Change, LocalCatalog, PolicyCopy};
use tidings_store::DataFolder;
use tidings_store::disk::Disk;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::sync::watch;

const DOCUMENT: &str = "identity";
const FORMAT: u32 = 1;

pub(crate) fn storage_failure(cause: impl Display) -> Refusal {
    Refusal::new(Code::Storage, cause)
}

pub(crate) fn stopping() -> Refusal {
    Refusal::new(Code::Unavailable, "the broker is stopping")
}

pub(crate) fn random() -> Result<u64, Refusal> {
    getrandom::u64().map_err(|cause| Refusal::new(Code::Unavailable, cause))
}

pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(job).await.unwrap_or_else(|_| Err(stopping()))
}

/// Stored from the first step toward a cloud. A broker that was always on its own has none on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    /// See [`Member::token`](tidings_core::cloud::Member::token).
    pub(crate) token: u64,
    /// The cloud's id, and the broker's in it.
    pub(crate) member: Option<(String, BrokerId)>,
    pub(crate) has_left: bool,
    /// Nothing but the policy and the seeded destinations has changed in the catalog of this broker on its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_only_policy: bool,
    /// The version of a policy that this broker's copy of the catalog has, and the other copies may lack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owed_policy: Option<u64>,
}

/// An opened data folder.
pub struct Files {
    /// Differs at each opening, and so tells copies of a folder apart.
    pub(crate) run: u64,
    held: Mutex<Held>,
    identity: Mutex<Identity>,
    /// Orders the writes of the identity.
    writing: tokio::sync::Mutex<()>,
    revisions: watch::Receiver<u64>,
}

enum Held {
    Open(Arc<DataFolder>, Arc<LocalCatalog>),
    Closed(Arc<CatalogState>),
}

impl Files {
    /// Blocks.
    pub(crate) fn open(disk: Arc<dyn Disk>, path: &Path) -> Result<Self, Refusal> {
        let folder = Arc::new(DataFolder::open_on(disk, path).map_err(storage_failure)?);
        let catalog = Arc::new(LocalCatalog::open(folder.clone())?);
        let mut identity = match folder.read_document(DOCUMENT).map_err(storage_failure)? {
            Some(bytes) => decode(&bytes)?,
            None => Identity {
                format: FORMAT,
                token: random()?,
                member: None,
                has_left: false,
                has_only_policy: false,
                owed_policy: None,
            },
        };
        // The catalog is written between the token and the id, so a crash may have left the id out.
        let state = catalog.current();
        let found = state.members.iter().find(|(_, member)| member.token == identity.token);
        identity.member = identity.member.or(found.map(|(&id, _)| (state.cloud.clone(), id)));
        if identity.has_left || identity.member.as_ref().is_some_and(|(cloud, id)| is_removed(&state, cloud, *id)) {
            return Err(storage_failure(format_args!(
                "the broker of {} has left its cloud; to join one or to serve alone, start with an empty data folder",
                path.display()
            )));
        }
        if identity.member.as_ref().map_or(!state.members.is_empty(), |(cloud, _)| *cloud != state.cloud) {
            return Err(storage_failure(
                "the files `identity.document` and `catalog.document` do not belong together; restore them from one \
                 backup, or join the cloud again with an empty data folder",
            ));
        }
        let (identity, revisions) = (Mutex::new(identity), catalog.revisions());
        let held = Mutex::new(Held::Open(folder, catalog));
        Ok(Self { run: random()?, held, identity, writing: Default::default(), revisions })
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    pub(crate) fn member_id(&self) -> Option<BrokerId> {
        self.identity.lock().member.as_ref().map(|&(_, id)| id)
    }

    /// Changes the identity, durably.
    pub(crate) async fn amend(&self, change: impl FnOnce(&mut Identity)) -> Result<(), Refusal> {
        let _alone = self.writing.lock().await;
        let (folder, mut identity) = (self.folder()?, self.identity());
        change(&mut identity);
        let bytes = serde_json::to_vec(&identity).map_err(storage_failure)?;
        blocking(move || folder.write_document(DOCUMENT, &bytes).map_err(storage_failure)).await?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// The folder, until its broker has stopped.
    pub fn folder(&self) -> Result<Arc<DataFolder>, Refusal> {
        match &*self.held.lock() {
            Held::Open(folder, _) => Ok(folder.clone()),
            Held::Closed(_) => Err(stopping()),
        }
    }

    pub(crate) fn catalog(&self) -> Result<Arc<LocalCatalog>, Refusal> {
        match &*self.held.lock() {
            Held::Open(_, catalog) => Ok(catalog.clone()),
            Held::Closed(_) => Err(stopping()),
        }
    }

    pub(crate) fn current(&self) -> Arc<CatalogState> {
        match &*self.held.lock() {
            Held::Open(_, catalog) => catalog.current(),
            Held::Closed(last) => last.clone(),
        }
    }

    pub(crate) fn revisions(&self) -> watch::Receiver<u64> {
        self.revisions.clone()
    }

    /// The policy in this broker's copy of the catalog.
    pub fn policy(&self) -> Option<PolicyCopy> {
        self.current().policy.clone()
    }

    /// Whether the broker has joined or founded a cloud.
    pub fn is_member(&self) -> bool {
        self.member_id().is_some()
    }

    /// Whether a broker on its own has nothing that joining a cloud would lose.
    pub(crate) fn is_blank(&self) -> bool {
        self.current().revision == 0 || self.identity.lock().has_only_policy
    }

    /// Changes the catalog of a broker on its own.
    pub(crate) async fn change_alone(&self, seen: u64, change: Change) -> Result<bool, Refusal> {
        let has_only_policy = self.is_blank() && change.is_configuration();
        if has_only_policy != self.identity().has_only_policy {
            self.amend(|identity| identity.has_only_policy = has_only_policy).await?;
        }
        self.catalog()?.propose(seen, change).await
    }

    /// Durably takes another catalog, but not its policy if that is older: a recovery must undo no revocation.
    pub(crate) async fn replace(&self, mut state: CatalogState) -> Result<(), Refusal> {
        let offered = state.policy.as_ref().map(|policy| policy.version);
        if let Some(own) = self.policy().filter(|own| Some(own.version) > offered) {
            self.amend(|identity| identity.owed_policy = Some(own.version)).await?;
            state.policy = Some(own);
        }
        let catalog = self.catalog()?;
        blocking(move || catalog.replace(state)).await
    }

    /// Lets another broker have the folder, whoever still holds this value.
    pub(crate) fn close(&self) {
        let last = self.current();
        *self.held.lock() = Held::Closed(last);
    }
}

/// A broker's id is at most the revision that admitted it, so a catalog that is past that and lacks it has removed it.
pub(crate) fn is_removed(state: &CatalogState, cloud: &str, id: BrokerId) -> bool {
    state.cloud == cloud && id.0 <= state.revision && !state.members.is_empty() && !state.members.contains_key(&id)
}

fn decode(bytes: &[u8]) -> Result<Identity, Refusal> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let unreadable = |cause| storage_failure(format_args!("the broker's identity cannot be read: {cause}"));
    match serde_json::from_slice::<Versioned>(bytes).map_err(unreadable)?.format {
        FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
        newer => Err(storage_failure(format_args!("the identity has format {newer}; open it with a newer Tidings"))),
    }
}

#[cfg(test)]
mod tests {
    use tidings_core::cloud::Member;
    use tidings_store::disk::SystemDisk;

    use super::*;

    fn open(folder: &tempfile::TempDir) -> Result<Files, Refusal> {
        Files::open(Arc::new(SystemDisk), folder.path())
    }

    /// Stores a catalog that has admitted a broker with that token as number 2.
    async fn admit(files: &Files, token: u64) {
        let mut state = CatalogState::clone(&files.current());
        state.apply(Change::SetMember(BrokerId::FIRST, Member::default()));
        state.apply(Change::SetMember(BrokerId(2), Member { token, ..Member::default() }));
        files.amend(|_| ()).await.unwrap();
        files.replace(state).await.unwrap();
    }

    #[tokio::test]
    async fn a_joiner_that_crashed_before_storing_its_id_finds_it_by_its_token_until_it_has_left() {
        let folder = tempfile::tempdir().unwrap();
        let files = open(&folder).unwrap();
        admit(&files, files.identity().token).await;
        files.close();

        let files = open(&folder).unwrap();
        assert_eq!(files.member_id(), Some(BrokerId(2)));
        files.amend(|identity| identity.has_left = true).await.unwrap();
        files.close();
        assert!(open(&folder).err().unwrap().message.contains("has left its cloud"));
    }

    #[tokio::test]
    async fn another_brokers_catalog_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let files = open(&folder).unwrap();
        admit(&files, !files.identity().token).await;
        files.close();
        assert!(open(&folder).err().unwrap().message.contains("do not belong together"));
    }

    fn policy(version: u64) -> Change {
        Change::SetPolicy(PolicyCopy { version, signed: Arc::default() })
    }

    #[tokio::test]
    async fn a_policy_alone_does_not_keep_a_broker_from_joining_and_a_newer_one_outlives_the_catalog() {
        let folder = tempfile::tempdir().unwrap();
        let files = open(&folder).unwrap();
        files.change_alone(0, policy(3)).await.unwrap();
        let older = files.current();
        files.change_alone(1, policy(7)).await.unwrap();
        files.close();

        let files = open(&folder).unwrap();
        assert!(files.is_blank());
        files.change_alone(2, Change::Place(Vec::new())).await.unwrap();
        files.change_alone(3, policy(8)).await.unwrap();
        assert!(!files.is_blank());

        files.replace(CatalogState::clone(&older)).await.unwrap();
        assert_eq!((files.current().revision, files.policy().unwrap().version), (1, 8));
        assert_eq!(files.identity().owed_policy, Some(8));
    }

    #[test]
    fn a_later_format_is_refused() {
        assert!(decode(br#"{"format":2}"#).unwrap_err().message.contains("newer Tidings"));
    }
}
