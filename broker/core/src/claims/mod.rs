//! Claims: names that one connection of the whole cloud holds. They are memory alone, and end with their broker.

mod roll;

use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub(crate) use self::roll::Bid;
use self::roll::{Holder, Name, Roll, Stamp, Title};
use crate::Handle;
use crate::client::Client;
use crate::directory::Directory;
use crate::remote::Call;
use crate::resources::Resources;

/// How long a displaced holder has to finish, and then its consumers to leave other brokers' topics.
const HANDOVER: Duration = Duration::from_secs(2);
const LEAVING: Duration = Duration::from_secs(1);

/// For a broker that has been out of reach, and may not have its own route back yet.
const BIDS_AT_ONCE: usize = 1024;
const ATTEMPTS: usize = 5;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What a claim does if another connection holds the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IfHeld {
    /// Takes it from that one.
    Displace,
    /// Fails with `Exists`.
    Refuse,
}

/// A name that a connection holds until this is dropped.
#[must_use]
pub struct Claim {
    resources: Arc<Resources>,
    name: Name,
    tenant: Tenant,
}

#[derive(Default)]
pub(crate) struct Claims(Mutex<Roll<Tenant>>);

#[derive(Clone)]
struct Tenant(Arc<Tenancy>);

/// Its semaphores have no permits, and say what has happened by being closed.
struct Tenancy {
    client: Arc<Client>,
    lost: Semaphore,
    released: Semaphore,
}

impl PartialEq for Tenant {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Holder for Tenant {
    fn is_leaving(&self) -> bool {
        self.0.client.outbox.is_closed()
    }
}

pub(crate) fn displaced() -> Refusal {
    Refusal::new(Code::Displaced, "another connection has taken over this client's name; give each client its own")
}

impl Claim {
    /// Resolves once another connection wants the name. That one waits up to 2 s for this to be dropped; then this
    /// session is closed, and can write no more notes.
    pub fn displaced(&self) -> impl Future<Output = Refusal> + Send + use<> {
        let tenancy = self.tenant.0.clone();
        async move {
            let _ = tenancy.lost.acquire().await;
            displaced()
        }
    }

    /// Says whether it still has the name.
    fn amend(&self, stamp: Stamp, is_settled: bool) -> bool {
        self.resources.claims.0.lock().amend(&self.name, &self.tenant, Title { stamp, is_settled })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resources.claims.0.lock().release(&self.name, &self.tenant);
        self.tenant.0.released.close();
    }
}

impl Directory {
    pub(crate) async fn claim_name(
        self: &Arc<Self>,
        client: &Arc<Client>,
        name: &str,
        if_held: IfHeld,
    ) -> Result<Claim, Refusal> {
        let lost = || match if_held {
            IfHeld::Displace => displaced(),
            IfHeld::Refuse => {
                Refusal::new(Code::Exists, "another connection has this client's name; give each its own")
            }
        };
        let (resources, name) = (self.resources.clone(), digest(client, name));
        let stamp = Stamp { micros: HOST_CLOCK.estimate().as_micros(), broker: resources.peers.me };
        let tenancy = Tenancy { client: client.clone(), lost: Semaphore::new(0), released: Semaphore::new(0) };
        let (mut bid, claim) =
            (Bid { name, stamp, if_held }, Claim { resources, name, tenant: Tenant(tenancy.into()) });
        let earlier = self.resources.claims.0.lock().enter(&mut bid, claim.tenant.clone()).map_err(|_| lost())?;
        let handover = earlier.map(|earlier| self.depose(earlier));
        let is_granted = !self.resources.peers.exist() || Box::pin(self.put_to_others(&claim, &mut bid)).await;
        if let Some(handover) = handover {
            let _ = handover.await;
        }
        (is_granted && claim.amend(bid.stamp, true)).then_some(claim).ok_or_else(lost)
    }

    /// Says whether nobody objects. A broker that does not answer has no say.
    async fn put_to_others(&self, claim: &Claim, bid: &mut Bid) -> bool {
        let rivals = self.rivals(self.resources.peers.reachable(), *bid).await;
        let Some(latest) = rivals.iter().map(|(_, title)| title.stamp).max() else { return true };
        if bid.if_held == IfHeld::Refuse || rivals.iter().any(|(_, title)| !title.is_settled) {
            return false;
        }
        // Theirs came first, by a clock that is ahead of this one.
        bid.stamp = bid.stamp.after(latest);
        let brokers = rivals.into_iter().map(|(broker, _)| broker).collect();
        claim.amend(bid.stamp, false) && self.rivals(brokers, *bid).await.is_empty()
    }

    async fn rivals(&self, brokers: Vec<BrokerId>, bid: Bid) -> Vec<(BrokerId, Title)> {
        let (peers, call) = (&self.resources.peers, Call::Claim(bid));
        let ask = async |broker| Some((broker, peers.call::<Option<Title>>(broker, &call).await.ok()??));
        join_all(brokers.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// Gives way to another broker's claim, or returns the title that stands against it.
    pub(crate) async fn contest(self: &Arc<Self>, bid: Bid) -> Option<Title> {
        let outcome = self.resources.claims.0.lock().contest(bid);
        match outcome {
            Ok(earlier) => self.depose(earlier?).await.ok().and(None),
            Err(title) => Some(title),
        }
    }

    /// Gives way to the later of the claims that were made while two brokers could not reach each other.
    pub(crate) fn reconcile(self: &Arc<Self>, bids: Vec<Bid>) {
        let roll = &mut *self.resources.claims.0.lock();
        bids.into_iter().filter_map(|bid| roll.contest(bid).ok()?).for_each(|earlier| drop(self.depose(earlier)));
    }

    /// In a task of its own, so that it is completed even if the claimant leaves.
    fn depose(self: &Arc<Self>, (Tenant(tenancy), title): (Tenant, Title)) -> JoinHandle<()> {
        let directory = self.clone();
        tenancy.lost.close();
        tokio::spawn(async move {
            let _ = timeout(HANDOVER, tenancy.released.acquire()).await;
            // Any other learns of it from its own claim.
            if title.is_settled {
                directory.turn_out(&tenancy.client).await;
            }
        })
    }

    async fn turn_out(&self, client: &Arc<Client>) {
        client.is_displaced.store(true, Release);
        if !client.outbox.is_closed() {
            Handle(client.clone()).close(Some(displaced()));
        }
        let consumers: Vec<_> = client.consuming(|consuming| consuming.consumers.values().cloned().collect());
        consumers.iter().for_each(|consumer| self.send_away(consumer, &displaced()));
        let left: Vec<_> = client.consuming(|consuming| consuming.annexes.values().map(|annex| annex.sync()).collect());
        let _ = timeout(LEAVING, join_all(left)).await;
    }
}

/// Neither a protocol nor an identity has a slash.
fn digest(client: &Client, name: &str) -> Name {
    let (mut hasher, mut digest) = (blake3::Hasher::new(), Name::default());
    [client.protocol(), "/", client.identity(), "/", name].iter().for_each(|part| _ = hasher.update(part.as_bytes()));
    hasher.finalize_xof().fill(&mut digest);
    digest
}

/// Puts the claims that are held here to each broker that comes within reach.
pub(crate) async fn keep_telling(this: Weak<Directory>) -> Option<()> {
    let mut routes = this.upgrade()?.resources.peers.routes();
    let mut known = routes.borrow_and_update().clone();
    loop {
        routes.changed().await.ok()?;
        let (resources, reached) = (Directory::running(&this)?.resources.clone(), routes.borrow_and_update().clone());
        for &broker in reached.keys().filter(|&broker| !known.contains_key(broker)) {
            tokio::spawn(tell(resources.clone(), broker));
        }
        known = reached;
    }
}

async fn tell(resources: Arc<Resources>, broker: BrokerId) {
    let (bids, mut attempts) = (resources.claims.0.lock().bids(), 1);
    for some in bids.chunks(BIDS_AT_ONCE) {
        while resources.peers.call::<()>(broker, &Call::Claims(some.to_vec())).await.is_err() {
            if attempts == ATTEMPTS {
                return;
            }
            attempts += 1;
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
