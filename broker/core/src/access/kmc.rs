//! Between the broker and the KMC: petitions go there, and policies come back and are put in force.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_trust::{Order, Outcome, Petition, Reply, Statement};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal, Signature, Signed};
use tokio::time::{sleep, timeout};

use super::{Guard, KeyCenter, Standing};
use crate::directory::Directory;
use crate::remote::{Call, PATIENCE};
use crate::workers::blocking;

const POLL_MS: u64 = 5000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// How long a new policy waits for the catalog. Until it is there, other brokers cannot give out its keys.
const HEAD_START: Duration = Duration::from_secs(1);

/// Runs, on a broker that has a way of its own to the KMC, until it stops.
pub(crate) async fn follow_kmc(this: Weak<Directory>) -> Option<()> {
    let (mut enforced, mut complaint) = (0, None);
    loop {
        let directory = Directory::running(&this)?;
        let guard = directory.resources.guard.as_ref()?;
        let kmc = guard.security.kmc.clone()?;
        let round = async {
            let have = guard.version();
            let enforcing = if enforced < have { directory.enforce(0).await.map(|()| enforced = have) } else { Ok(()) };
            // What cannot be enforced yet must not hold up a later policy.
            let wait_ms = if enforcing.is_ok() { POLL_MS } else { 0 };
            directory.fetch_policy(Some(&*kmc), Order::Follow { have, enforced, wait_ms }).await.and(enforcing)
        };
        let outcome = tokio::select! {
            outcome = round => outcome,
            () = directory.stopping() => return None,
        };
        match (&outcome, &complaint) {
            (Err(refusal), None) => {
                tracing::warn!(%refusal, "the KMC cannot be followed; the last policy stays in force")
            }
            (Ok(()), Some(_)) => tracing::info!("the KMC is followed again"),
            _ => {}
        }
        complaint = outcome.err();
        drop(directory);
        if complaint.is_some() {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

pub(crate) fn no_kmc() -> Refusal {
    Refusal::bad_request("this broker has no KMC; start it with `tidings serve --kmc embedded`, or with the URL of one")
}

/// Keeps a petition from going round between brokers that take each other for their KMC.
struct Passing<'a>(&'a Guard, Signature);

impl Drop for Passing<'_> {
    fn drop(&mut self) {
        self.0.passing.lock().remove(&self.1);
    }
}

impl Directory {
    pub(crate) fn guard(&self) -> Result<&Guard, Refusal> {
        self.resources.guard.as_ref().ok_or_else(no_kmc)
    }

    /// Whom another broker's call is for.
    pub(crate) fn viewer(&self, name: Option<String>) -> Result<Option<Arc<Standing>>, Refusal> {
        name.map(|name| Ok(Arc::new(self.guard()?.standing_of(&name)))).transpose()
    }

    /// Passes a client's petition on, and returns the reply, signed and read, once what it has changed is in force.
    pub(super) async fn petition(self: &Arc<Self>, petition: Signed) -> Result<(Signed, Reply), Refusal> {
        let guard = self.guard()?;
        let (before, kmc) = (guard.version(), guard.security.identity.anchor().kmc);
        let signed = self.ask_kmc(petition).await?;
        let (reply, signed) = blocking(move || (Reply::verify(&signed, &kmc), signed)).await;
        let reply = reply?;
        if reply.is_change && reply.version <= before {
            let cause = "the KMC is behind the cloud, as after a restore, and is catching up; try again";
            return Err(Refusal::new(Code::Unavailable, cause));
        }
        // An order that changes nothing may be the repeat of one that could not be put in force.
        let (version, since) = (reply.version, if reply.is_change { reply.version } else { 0 });
        let enforcing = async move {
            if version > guard.version() {
                self.fetch_policy(None, Order::Follow { have: guard.version(), enforced: 0, wait_ms: 0 }).await?;
            }
            self.enforce(since).await
        };
        if reply.is_change || reply.outcome == Ok(Outcome::Done) {
            enforcing.await.map_err(|cause| {
                let outcome =
                    "the KMC has recorded it, but it is not in force everywhere yet, and will be as soon as it can";
                Refusal::new(cause.code, format_args!("{outcome}: {cause}"))
            })?;
        }
        Ok((signed, reply))
    }

    async fn ask_kmc(&self, petition: Signed) -> Result<Signed, Refusal> {
        let (peers, text) = (&self.resources.peers, serde_json::to_vec(&petition).map_err(Refusal::bad_request)?);
        let mut outcome = self.ask_own_kmc(petition).await;
        if self.guard()?.security.kmc.is_none() {
            for (other, _) in peers.call_all::<bool>(&Call::HasKmc).await.into_iter().filter(|&(_, has_one)| has_one) {
                if outcome.is_err() {
                    outcome = peers.call_with(other, &Call::Kmc, &text).await.map(|(reply, _)| reply);
                }
            }
        }
        outcome.map_err(|cause| match cause.code {
            Code::NotLeader => Refusal::new(Code::Unavailable, format_args!("the KMC cannot be reached: {cause}")),
            _ => cause,
        })
    }

    pub(crate) async fn ask_own_kmc(&self, petition: Signed) -> Result<Signed, Refusal> {
        let guard = self.guard()?;
        let kmc = guard.security.kmc.as_ref().filter(|_| guard.passing.lock().insert(petition.signature));
        let cause = "the KMC cannot be reached: no broker that is up has it, or knows the way to it";
        let kmc = kmc.ok_or_else(|| Refusal::new(Code::Unavailable, cause))?;
        let _passing = Passing(guard, petition.signature);
        kmc.ask(petition).await
    }

    /// An order of the broker's own.
    async fn order(&self, kmc: Option<&dyn KeyCenter>, order: Order) -> Result<Reply, Refusal> {
        let identity = &self.guard()?.security.identity;
        let petition = Petition::new(identity, order);
        let reply = match kmc {
            Some(kmc) => kmc.ask(petition.sign(identity)).await?,
            None => self.ask_kmc(petition.sign(identity)).await?,
        };
        blocking(move || petition.read_reply(&reply)).await
    }

    async fn fetch_policy(self: &Arc<Self>, kmc: Option<&dyn KeyCenter>, follow: Order) -> Result<(), Refusal> {
        let guard = self.guard()?;
        let (have, reply) = (guard.version(), self.order(kmc, follow).await?);
        if let Outcome::Policy(Some(signed)) = reply.outcome? {
            let signed = Arc::new(signed);
            let policy = guard.verify(signed.clone()).await?;
            let _ = timeout(HEAD_START, self.install_policy(policy.version, signed.clone())).await;
            self.take_up(policy, signed).await;
        } else if reply.version < have {
            tracing::warn!(kmc = reply.version, cloud = have, "the KMC has an older policy, and is given the cloud's");
            let policy = Signed::clone(&guard.signed.lock());
            self.order(kmc, Order::Remind { policy }).await?.outcome?;
        }
        guard.lease.renew();
        Ok(())
    }

    /// Puts the policy that this broker has in the catalog, and waits until every broker within reach acts on it and the
    /// topics whose keys have changed since that version refuse the old ones.
    async fn enforce(self: &Arc<Self>, since: u64) -> Result<(), Refusal> {
        let guard = self.guard()?;
        let (version, signed) = {
            let _turn = guard.turn.lock().await;
            (guard.version(), guard.signed.lock().clone())
        };
        self.install_policy(version, signed).await?;
        let mut unfenced = guard.roll.lock().epochs.clone();
        unfenced.retain(|_, epoch| !epoch.is_fenced && epoch.since >= since);
        let fences = unfenced.into_iter().map(async |(name, epoch)| {
            if let Some(topic) = self.topic(&name) {
                let call = || (Call::Fence(topic.log.topic, epoch.fence), Vec::new());
                topic.at_leader(call, || topic.fence_keys(epoch.fence)).await?;
            }
            if let Some(present) = guard.roll.lock().epochs.get_mut(&name).filter(|it| it.fence == epoch.fence) {
                present.is_fenced = true;
            }
            Ok(())
        });
        let heeds = self.resources.peers.reachable().into_iter().map(|other| self.have_heed(other, version));
        let (fenced, heeded) = tokio::join!(join_all(fences), join_all(heeds));
        let rescoped = self.review_durables().await;
        fenced.into_iter().chain(heeded).chain([rescoped]).collect()
    }

    /// One that drops out meanwhile is left to its lease.
    async fn have_heed(&self, other: BrokerId, version: u64) -> Result<(), Refusal> {
        let (peers, give_up) = (&self.resources.peers, Instant::now() + PATIENCE);
        while peers.way_to(other).is_some() && peers.call::<()>(other, &Call::Heed(version)).await.is_err() {
            if Instant::now() >= give_up && peers.way_to(other).is_some() {
                let cause = format_args!("the broker `{}` has not confirmed it", peers.name_of(other));
                return Err(Refusal::new(Code::Unavailable, cause));
            }
            sleep(PAUSE_AFTER_FAILURE / 5).await;
        }
        Ok(())
    }

    /// Waits until it acts on that version of the policy, or a later.
    pub(crate) async fn heed_policy(&self, version: u64) -> Result<(), Refusal> {
        let guard = self.guard()?;
        let heard = timeout(PATIENCE, guard.policies().wait_for(|policy| policy.version >= version)).await.is_ok();
        drop(guard.turn.lock().await);
        heard.then_some(()).ok_or_else(|| Refusal::new(Code::Unavailable, "this broker is behind the catalog"))
    }
}
