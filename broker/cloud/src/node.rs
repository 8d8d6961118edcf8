//! A broker's place among others, from its start to its stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tidings_core::cloud::{CatalogState, Change, Member, Routes};
use tidings_core::{Broker, Settings};
use tidings_store::LogId;
use tidings_store::disk::Disk;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{FrameSink, FrameSource, Peer};
use tidings_wire::admin::{BrokerId, Offer};
use tidings_wire::{Code, Refusal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::files::{Files, blocking, stopping};
use crate::join::{self, Lobby};
use crate::load::Gauge;
use crate::member::{Membership, until};
use crate::{Setup, Trust, catalog};

/// How long a restart waits for links to a majority of the catalog's voters.
const LONGEST_LINKING: Duration = Duration::from_secs(1);
const LONGEST_SETTLING: Duration = Duration::from_secs(5);
const LONGEST_HANDOVER: Duration = Duration::from_secs(5);

/// One broker of a cloud, which may be a cloud of one. Clones share it.
///
/// In order: [`Node::open_files`], [`Node::new`], [`Node::find_cloud`], [`Node::open_broker`], [`Node::settle`]; and to
/// end, [`Node::drain`], [`Broker::stop`], [`Node::stop`]. From `find_cloud` on, other brokers' calls go to
/// [`Node::greet`].
#[derive(Clone)]
pub struct Node(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) setup: Setup,
    pub(crate) files: Arc<Files>,
    /// While it looks for a cloud.
    pub(crate) lobby: Mutex<Option<Lobby>>,
    was_member: bool,
    membership: RwLock<Option<Arc<Membership>>>,
    /// Held by whoever changes the catalog of a broker on its own, founds its cloud, or stops it.
    pub(crate) alone: tokio::sync::Mutex<()>,
    broker: RwLock<Option<Broker>>,
    pub(crate) routes: watch::Sender<Arc<Routes>>,
    /// What it advertises as a member.
    pub(crate) urls: Mutex<Vec<String>>,
    pub(crate) gauge: Mutex<Gauge>,
    ended: watch::Sender<Option<Result<(), Refusal>>>,
    /// Shared by requests to leave, so that a broker that has left answers them before it stops.
    pub(crate) answering_leaves: tokio::sync::RwLock<()>,
    pub(crate) has_warned_of_links: AtomicBool,
    stopped: CancellationToken,
}

impl Node {
    /// Takes a data folder, which no other broker may have.
    pub async fn open_files(disk: Arc<dyn Disk>, data: PathBuf) -> Result<Files, Refusal> {
        blocking(move || Files::open(disk, &data)).await
    }

    /// The broker of that folder. It does nothing yet.
    pub fn new(files: Files, setup: Setup) -> Self {
        let identity = files.identity();
        let is_seeking = identity.member.is_none() && !setup.cloud.join.is_empty();
        Self(Arc::new(Shared {
            lobby: Mutex::new(
                is_seeking.then(|| join::lobby(setup.cloud.discovery_only, files.is_blank(), identity.token)),
            ),
            was_member: identity.member.is_some(),
            urls: Mutex::default(),
            setup,
            files: Arc::new(files),
            membership: RwLock::default(),
            alone: tokio::sync::Mutex::default(),
            broker: RwLock::default(),
            routes: watch::Sender::default(),
            gauge: Mutex::new(Gauge::new()),
            ended: watch::Sender::new(None),
            answering_leaves: tokio::sync::RwLock::default(),
            has_warned_of_links: AtomicBool::new(false),
            stopped: CancellationToken::new(),
        }))
    }

    /// Joins the cloud that the settings name, unless it is a member already. It waits for a seed without limit.
    pub async fn find_cloud(&self) -> Result<(), Refusal> {
        let node = &self.0;
        node.setup.trust.as_ref().map_or(Ok(()), Trust::check_own)?;
        if node.was_member {
            tokio::try_join!(node.check_for_twin(), node.check_seeds())?;
        } else {
            node.seek().await?;
        }
        let cause = match node.own_entry() {
            _ if !node.setup.cloud.discovery_only => return Ok(()),
            Some(own) if own.is_discovery_only => return Ok(()),
            Some(_) => {
                "this broker keeps topics; to make it discovery-only, take it out with `tidings cloud leave` and join \
                 again with an empty folder"
            }
            None => "a discovery-only broker needs a cloud to tell of; name one of its brokers with --join",
        };
        Err(Refusal::new(Code::BadRequest, cause))
    }

    /// Links to the other brokers, if there are any, and opens the core.
    pub async fn open_broker(&self, settings: &Settings) -> Result<Broker, Refusal> {
        let node = &self.0;
        if let Some((_, me)) = node.files.identity().member {
            node.become_member(me)?;
        }
        let broker = match Broker::open_in(settings, node.files.folder()?, node.clone()).await {
            Ok(broker) => broker,
            Err(refusal) => {
                self.stop().await;
                return Err(refusal);
            }
        };
        *node.broker.write() = Some(broker.clone());
        if let (Some(trust), Some(policies)) = (node.setup.trust.clone(), broker.policy()) {
            tokio::spawn(node.stopped.clone().run_until_cancelled_owned(trust.follow(node.clone(), policies)));
        }
        node.attach();
        Ok(broker)
    }

    /// Waits a little for the cloud to take this broker in, so that its first clients find it up to date, and a new
    /// member has the seat and the replicas that it is due. It fails if the cloud turns out to have removed it.
    pub async fn settle(&self) -> Result<(), Refusal> {
        let (node, Some(member)) = (&self.0, self.0.membership()) else { return Ok(()) };
        let settled = async {
            (!node.was_member || until(LONGEST_LINKING, || member.can_have_warden()).await)
                && until(LONGEST_SETTLING, || member.warden().is_some()).await
                && member.refresh().await.is_ok()
                && until(LONGEST_SETTLING, || is_settled(node, &member)).await
        };
        let has_settled = tokio::select! {
            biased;
            left = self.left() => return left,
            settled = tokio::time::timeout(LONGEST_SETTLING, settled) => settled == Ok(true),
        };
        if member.router.view().borrow().is_removed {
            return self.left().await;
        }
        if !has_settled && member.warden().is_none() {
            tracing::warn!("the catalog has no leader within reach yet; serving from this broker's own copy");
        }
        Ok(())
    }

    /// Whether a caller may be treated as a broker. [`Node::greet`] refuses those that may not.
    pub fn admits(&self, peer: &Peer) -> Result<(), Refusal> {
        self.0.setup.gate().admit(peer)
    }

    /// Serves a connection whose hello has `peer` set to `wish`. A link outlives the call.
    pub async fn greet(
        &self,
        wish: &Value,
        peer: &Peer,
        source: Box<dyn FrameSource>,
        sink: Box<dyn FrameSink>,
        input: ReadBuffer,
    ) {
        self.0.greet(wish, peer, (source, sink), input).await;
    }

    /// Its name in its cloud.
    pub fn name(&self) -> String {
        self.0.own_entry().map_or_else(|| self.0.setup.name.clone(), |own| own.name)
    }

    /// What it offers a client.
    pub fn offer(&self) -> Offer {
        self.0.offer()
    }

    /// What every broker of the cloud offers, this one first.
    pub fn offers(&self) -> Vec<Offer> {
        self.0.offers()
    }

    /// Waits until it can be a member no longer: without an error if it has left with its topics handed over.
    pub async fn left(&self) -> Result<(), Refusal> {
        let mut ended = self.0.ended.subscribe();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        drop(self.0.answering_leaves.write().await);
        outcome.unwrap_or(Ok(()))
    }

    /// Tells the cloud that this broker is about to stop, and hands over what it leads, for a few seconds at most.
    pub async fn drain(&self) {
        let Some(member) = self.0.membership() else { return };
        member.stand_back(true);
        member.advertise(&self.0);
        if !self.0.has_ended() && !until(LONGEST_HANDOVER, || !member.could_hand_over()).await {
            tracing::warn!("stopping while it still leads some topics; their other replicas will elect a leader");
        }
    }

    /// Closes the links and the replicas, and gives up the data folder. The core has been stopped.
    pub async fn stop(&self) {
        let _alone = self.0.alone.lock().await;
        self.0.stopped.cancel();
        *self.0.broker.write() = None;
        if let Some(member) = self.0.membership() {
            member.stop().await;
        }
        self.0.files.close();
        *self.0.membership.write() = None;
    }
}

fn is_settled(node: &Shared, member: &Membership) -> bool {
    let state = node.files.current();
    let has_voters = |log, wanted: Vec<BrokerId>| {
        node.was_member
            || !wanted.contains(&member.me)
            || member.group(log).is_some_and(|it| wanted.iter().all(|id| it.voters.contains(id)))
    };
    let transactions = state.placements().find(|placed| placed.log == LogId::TRANSACTIONS);
    member.own_change(&state, node).is_none()
        && member.with_roster(&state, |roster| {
            roster.next_voters(&Default::default()) == roster.voters()
                && has_voters(catalog::LOG, roster.voters().into_iter().collect())
        })
        && transactions.is_none_or(|it| !it.placement.is_replicated || has_voters(it.log, it.placement.brokers.clone()))
}

impl Shared {
    pub(crate) fn id(&self) -> BrokerId {
        self.files.member_id().unwrap_or(BrokerId::FIRST)
    }

    pub(crate) fn own_entry(&self) -> Option<Member> {
        self.files.current().members.get(&self.id()).cloned()
    }

    pub(crate) fn membership(&self) -> Option<Arc<Membership>> {
        self.membership.read().clone()
    }

    pub(crate) fn broker(&self) -> Option<Broker> {
        self.broker.read().clone()
    }

    /// Makes a broker on its own the only member of a cloud, for the sake of one at the URL `joiner`.
    pub(crate) async fn found_cloud(self: &Arc<Self>, joiner: String) -> Result<Arc<Membership>, Refusal> {
        let node = self.clone();
        // A task of its own, since a founding that was dropped half way would leave two authorities on the catalog.
        let founding = tokio::spawn(async move {
            let _alone = node.alone.lock().await;
            if let Some(membership) = node.membership() {
                return Ok(membership);
            }
            let founder = Member { votes: true, ..node.as_member(&[joiner]).await };
            let mut state = CatalogState::clone(&node.files.current());
            let member = Some((state.cloud.clone(), BrokerId::FIRST));
            state.apply(Change::SetMember(BrokerId::FIRST, founder));
            node.files.amend(|_| ()).await?;
            node.files.replace(state).await?;
            let membership = node.become_member(BrokerId::FIRST)?;
            node.attach();
            node.files.amend(|identity| identity.member = member).await?;
            tracing::info!(
                cloud = node.files.current().cloud,
                "another broker asks to join, so this one founds a cloud"
            );
            Ok(membership)
        });
        founding.await.unwrap_or_else(|_| Err(stopping()))
    }

    fn become_member(self: &Arc<Self>, me: BrokerId) -> Result<Arc<Membership>, Refusal> {
        let mut slot = self.membership.write();
        if let Some(own) = self.own_entry() {
            *self.urls.lock() = own.urls;
        }
        Ok(slot.insert(Membership::start(self, me)?).clone())
    }

    fn attach(&self) {
        if let (Some(member), Some(broker)) = (self.membership(), self.broker()) {
            member.attach(broker);
            member.advertise(self);
        }
    }

    /// Notes, for good, that the cloud has removed this broker.
    pub(crate) async fn depart(&self, was_leaving: bool) {
        if let Err(refusal) = self.files.amend(|identity| identity.has_left = true).await {
            tracing::warn!(%refusal, "cannot note in the data folder that this broker has left");
        }
        tracing::info!("left the cloud");
        let cause = "this broker was taken out of its cloud by force, or another has taken its place; to join again, \
                     start with an empty data folder";
        self.end(if was_leaving { Ok(()) } else { Err(Refusal::new(Code::Kicked, cause)) });
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }

    pub(crate) fn end(&self, outcome: Result<(), Refusal>) {
        self.ended.send_modify(|ended| _ = ended.get_or_insert(outcome));
    }
}
