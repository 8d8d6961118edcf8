//! Claims duties for this broker, keeps a term going for each that it holds, and gives them up when it leaves.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tidings_wire::Refusal;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::Runners;
use super::claiming::Outlook;
use super::lease::{self, Lease};
use super::term::Term;
use crate::Broker;
use crate::catalog::{CatalogState, Post};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// After this, the others have to notice by themselves that the broker has gone.
const LONGEST_RELEASE: Duration = Duration::from_secs(2);

/// A broker's part in running duties. Dropping it leaves that going until the broker stops.
pub struct Duties {
    is_stopping: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Duties {
    /// Lets the runners finish, and hands their duties to the other brokers.
    pub async fn stop(self) {
        self.is_stopping.send_replace(true);
        let _ = self.task.await;
    }
}

impl Broker {
    /// Takes this broker's share of the cloud's duties from now on. Call it once.
    pub fn run_duties(&self, runners: Runners) -> Duties {
        self.0.duties.runners.get_or_init(|| runners);
        let (is_stopping, lease) = (watch::Sender::new(false), Arc::new(Lease::new()));
        let supervisor = Supervisor {
            broker: self.clone(),
            lease: lease.clone(),
            is_leaving: watch::Sender::new(false),
            tasks: JoinSet::new(),
            terms: HashMap::new(),
            vacant_since: HashMap::new(),
            contested_until: Instant::now(),
        };
        let (directory, stop) = (self.0.clone(), is_stopping.subscribe());
        let task = tokio::spawn(async move {
            tokio::select! {
                _ = supervisor.run(stop) => {}
                _ = lease.keep(&directory) => {}
                () = directory.stopping() => {}
            }
        });
        Duties { is_stopping, task }
    }
}

struct Supervisor {
    broker: Broker,
    lease: Arc<Lease>,
    is_leaving: watch::Sender<bool>,
    tasks: JoinSet<()>,
    /// These two go by a duty's id and term.
    terms: HashMap<(u64, u64), AbortHandle>,
    vacant_since: HashMap<(u64, u64), Instant>,
    /// Until then, a broker from which this one has taken a duty may still be running it.
    contested_until: Instant,
}

impl Supervisor {
    async fn run(mut self, mut stop: watch::Receiver<bool>) -> Option<()> {
        let cloud = self.broker.0.resources.peers.cloud().ok()?;
        let (mut revisions, mut routes) = (cloud.revisions(), cloud.routes());
        drop(cloud);
        loop {
            let is_stopping = async {
                if stop.wait_for(|&is_stopping| is_stopping).await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            let round = async {
                let is_pending = self.look().await.unwrap_or_else(|refusal| {
                    tracing::debug!(%refusal, "the duties have to wait for the catalog");
                    true
                });
                tokio::select! {
                    Ok(()) = revisions.changed() => {}
                    Ok(()) = routes.changed() => {}
                    Some(_) = self.tasks.join_next() => {}
                    () = sleep(LOOK_EVERY), if is_pending => {}
                    else => std::future::pending().await,
                }
            };
            tokio::select! {
                () = round => {}
                () = is_stopping => break,
            }
        }
        self.finish().await;
        timeout(LONGEST_RELEASE, self.release()).await.ok()?.ok()
    }

    /// Says whether to look again soon, even if nothing changes.
    async fn look(&mut self) -> Result<bool, Refusal> {
        let catalog = self.broker.0.catalog()?;
        let outlook = self.outlook(&catalog);
        if !outlook.fit.contains(&outlook.me) {
            drop(catalog);
            self.finish().await;
            return self.release().await.map(|()| false);
        }
        self.is_leaving.send_replace(false);
        self.begin_terms(&catalog);
        let claims = self.claims(&catalog, &outlook);
        drop(catalog);
        self.broker.0.move_posts(claims).await?;
        self.broker.0.seed_destinations(self.broker.0.duties.seeds()).await?;
        Ok(!self.vacant_since.is_empty())
    }

    fn outlook(&self, catalog: &CatalogState) -> Outlook {
        let peers = &self.broker.0.resources.peers;
        let (me, present) = (peers.me, peers.reachable());
        let is_fit = |id: &_| match catalog.members.get(id) {
            Some(member) => !member.is_leaving && !member.is_discovery_only,
            None => catalog.members.is_empty(),
        };
        Outlook { me, fit: present.iter().copied().chain([me]).filter(is_fit).collect(), present }
    }

    fn begin_terms(&mut self, catalog: &CatalogState) {
        let directory = &self.broker.0;
        self.terms.retain(|_, task| !task.is_finished());
        for (key, duty) in &catalog.duties.declared {
            if duty.post.holder() == Some(directory.resources.peers.me)
                && !self.terms.contains_key(&(duty.id, duty.post.term))
                && let Ok(runner) = directory.duties.runner(duty.work.kind())
            {
                let is_contested = duty.post.is_contested && directory.resources.peers.exist();
                let start = Instant::now() + if is_contested { lease::LENGTH } else { Duration::ZERO };
                self.contested_until = self.contested_until.max(start);
                let term = Term::new(&self.broker, key, duty, runner, self.lease.clone(), self.is_leaving.subscribe());
                self.terms.insert((duty.id, duty.post.term), self.tasks.spawn(term.serve(start)));
            }
        }
        self.lease.set_needed(!self.terms.is_empty());
    }

    /// Each with the post as it is, and as it is to be.
    fn claims(&mut self, catalog: &CatalogState, outlook: &Outlook) -> Vec<(String, Post, Post)> {
        let (earlier, now, mut claims) = (std::mem::take(&mut self.vacant_since), Instant::now(), Vec::new());
        for (key, duty) in &catalog.duties.declared {
            if let Some(patience) = outlook.patience(duty.id, duty.post)
                && self.broker.0.duties.runner(duty.work.kind()).is_ok()
            {
                let since = earlier.get(&(duty.id, duty.post.term)).copied().unwrap_or(now);
                self.vacant_since.insert((duty.id, duty.post.term), since);
                claims.extend(
                    (since + patience <= now).then(|| (key.clone(), duty.post, duty.post.claimed_by(outlook.me))),
                );
            }
        }
        claims
    }

    async fn finish(&mut self) {
        self.is_leaving.send_replace(true);
        while self.tasks.join_next().await.is_some() {}
        self.lease.set_needed(false);
    }

    /// Its terms are over. A broker on its own keeps its posts for its next start.
    async fn release(&self) -> Result<(), Refusal> {
        let (directory, may_be_contested) = (&self.broker.0, Instant::now() < self.contested_until);
        let peers = &directory.resources.peers;
        let released =
            |post: Post| Post { is_released: true, is_contested: post.is_contested && may_be_contested, ..post };
        let posts = {
            let catalog = directory.catalog()?;
            let own =
                catalog.duties.declared.iter().filter(|(_, it)| peers.exist() && it.post.holder() == Some(peers.me));
            own.map(|(key, duty)| (key.clone(), duty.post, released(duty.post))).collect()
        };
        directory.move_posts(posts).await
    }
}
