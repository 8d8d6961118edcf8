//! Finding the cloud that a broker is told to join, and being let in.

mod founding;
mod protocol;
mod seed;
mod twins;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_core::cloud::Member;
use tidings_wire::{Code, Refusal};

pub(crate) use self::founding::Lobby;
use self::founding::{Claim, Rank};
pub use self::protocol::reread_join;
use self::protocol::{Ask, Reply};
use crate::addresses::advertised;
use crate::node::Shared;

const LONGEST_PROBE: Duration = Duration::from_secs(2);
/// A member does not depend on its seeds, and so gives them little time.
const LONGEST_CHECK: Duration = Duration::from_millis(500);
const LONGEST_ADMISSION: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(200);
const REMIND_AFTER: Duration = Duration::from_secs(30);

const ONE_CENTER: &str = ". With --kmc embedded this broker has a center of its own; to join a cloud that has one, give an \
                          empty data folder and --invite FILE instead";

/// The lobby of a broker that is to join a cloud and is in none.
pub(crate) fn lobby(is_discovery_only: bool, is_blank: bool, token: u64) -> Lobby {
    let claim = match (is_discovery_only, is_blank) {
        (true, _) => Claim::Never,
        (false, true) => Claim::Ordinary,
        (false, false) => Claim::HasData,
    };
    Lobby::new(Rank { claim, token })
}

fn has_data() -> Refusal {
    let cause = "this broker has had topics of its own, and so cannot join another cloud; give it an empty folder with \
                 --data, which also lets a member that has lost its data take its place again; or, to begin a new \
                 cloud with these topics, start it without --join and have the other brokers join it";
    Refusal::new(Code::Conflict, cause)
}

/// Says why a broker waits, once for each seed and cause, and again from time to time.
#[derive(Default)]
struct Reminders(BTreeMap<String, (String, Instant)>);

impl Reminders {
    fn say(&mut self, seed: &str, cause: &str) {
        if self.0.get(seed).is_none_or(|(said, when)| said != cause || when.elapsed() > REMIND_AFTER) {
            tracing::warn!(seed, cause, "waiting to join the cloud");
            self.0.insert(seed.to_owned(), (cause.to_owned(), Instant::now()));
        }
    }
}

impl Shared {
    /// Ends when this broker is a member, or is the one that the others are to join.
    pub(crate) async fn seek(&self) -> Result<(), Refusal> {
        let (seeds, is_new) = (&self.setup.cloud.join, self.files.is_blank());
        let hosts_kmc = self.setup.trust.as_ref().is_some_and(|trust| trust.hosts_kmc);
        let mut reminders = Reminders::default();
        loop {
            let Some(rank) = self.lobby.lock().as_ref().map(|lobby| lobby.rank) else { return Ok(()) };
            let probes = self.probe(rank, LONGEST_PROBE).await;
            let names_itself = |probe: &Result<Reply, Refusal>| matches!(probe, Ok(Reply::Myself));
            let mut clouds: Vec<_> = (seeds.iter().zip(&probes))
                .filter_map(|(seed, probe)| match probe {
                    Ok(Reply::Cloud { members, .. }) => Some((*members == 0, seed)),
                    _ => None,
                })
                .collect();
            if !is_new && (!clouds.is_empty() || rank.claim == Claim::Never || !probes.iter().any(names_itself)) {
                return Err(has_data());
            }
            // A broker on its own beside a cloud has probably lost its data, and is passed over.
            clouds.sort_by_key(|&(is_alone, _)| is_alone);
            for (_, seed) in clouds.iter().filter(|(is_alone, _)| *is_alone == clouds[0].0) {
                match self.apply_to(seed).await {
                    Err(wait) if matches!(wait.code, Code::Unavailable | Code::NoMajority) => {
                        reminders.say(seed, &wait.message);
                    }
                    ended => {
                        return ended.map_err(|it| Refusal::new(it.code, format_args!("cannot join {seed}: {it}")));
                    }
                }
            }
            // Founding a cloud beside one that has refused this broker would hide the mistake.
            let is_denial = |probe: &Result<_, Refusal>| probe.as_ref().is_err_and(|it| it.code == Code::Denied);
            if let Some((seed, Err(denial))) =
                seeds.iter().zip(&probes).find(|(_, it)| clouds.is_empty() && is_denial(it))
            {
                let hint = if hosts_kmc { ONE_CENTER } else { "" };
                return Err(Refusal::new(Code::Denied, format_args!("cannot join {seed}: {denial}{hint}")));
            }
            // The others cannot call back before they have enrolled, for which the center's broker must serve.
            let is_first = probes.iter().take(if hosts_kmc { usize::MAX } else { 1 }).any(names_itself);
            if rank.claim == Claim::Ordinary && is_first {
                // Rivals must have heard the new claim before it counts.
                self.lobby.lock().iter_mut().for_each(|lobby| lobby.rank.claim = Claim::NamedFirst);
                continue;
            }
            let causes: Vec<_> = probes.iter().map(cause_to_wait).collect();
            let replies: Vec<_> = probes.into_iter().map(Result::ok).collect();
            if self.lobby.lock().take_if(|lobby| lobby.should_found(&replies, Instant::now())).is_some() {
                tracing::info!("none of the brokers to join is in a cloud, so this one begins it");
                return Ok(());
            }
            seeds.iter().zip(causes).for_each(|(seed, cause)| cause.iter().for_each(|it| reminders.say(seed, it)));
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Refuses the start of a member whose seeds belong to another cloud.
    pub(crate) async fn check_seeds(&self) -> Result<(), Refusal> {
        let (state, token) = (self.files.current(), self.files.identity().token);
        let probes = self.probe(Rank { claim: Claim::Never, token }, LONGEST_CHECK).await;
        let mut stranger = None;
        for (seed, probe) in self.setup.cloud.join.iter().zip(probes) {
            match probe {
                Ok(Reply::Cloud { members: 0, .. }) if state.members.values().any(|it| it.urls.contains(seed)) => {
                    tracing::warn!(seed, "a member has lost its data and serves on its own; restart it with --join");
                }
                Ok(Reply::Cloud { id, .. }) if id == state.cloud => return Ok(()),
                Ok(Reply::Cloud { id, .. }) => stranger = Some((seed, id)),
                _ => {}
            }
        }
        stranger.map_or(Ok(()), |(seed, other)| {
            let cause = format_args!(
                "cannot join {seed}: it is of another cloud ({other}) than this broker ({}); correct --join, or take \
                 this broker out with `tidings cloud leave` and give it an empty folder with --data",
                state.cloud
            );
            Err(Refusal::new(Code::Conflict, cause))
        })
    }

    async fn call(&self, url: &str, ask: &Ask, allowed: Duration) -> Result<Reply, Refusal> {
        let silent = |_| Err(Refusal::new(Code::Unavailable, "it does not answer"));
        tokio::time::timeout(allowed, protocol::call(&self.setup.gate(), url, ask)).await.unwrap_or_else(silent)
    }

    async fn probe(&self, rank: Rank, allowed: Duration) -> Vec<Result<Reply, Refusal>> {
        let ask = Ask::Probe(rank);
        join_all(self.setup.cloud.join.iter().map(|seed| self.call(seed, &ask, allowed))).await
    }

    /// This broker as a new member, to brokers at the URLs `others`.
    pub(crate) async fn as_member(&self, others: &[String]) -> Member {
        Member {
            name: self.setup.name.clone(),
            urls: advertised(&self.setup, others, &[]).await,
            token: self.files.identity().token,
            is_discovery_only: self.setup.cloud.discovery_only,
            ..Member::default()
        }
    }

    async fn apply_to(&self, seed: &String) -> Result<(), Refusal> {
        // The token is stored first, so that a broker that crashes on the way is known again.
        self.files.amend(|_| ()).await?;
        let ask = Ask::Admit(self.as_member(std::slice::from_ref(seed)).await);
        let Reply::Admitted { id, catalog } = self.call(seed, &ask, LONGEST_ADMISSION).await? else {
            return Err(Refusal::new(Code::Protocol, "it answers another question"));
        };
        let cloud = catalog.cloud.clone();
        self.files.replace(*catalog).await?;
        self.files.amend(|identity| identity.member = Some((cloud.clone(), id))).await?;
        *self.lobby.lock() = None;
        tracing::info!(cloud, %id, seed, "joined the cloud");
        Ok(())
    }
}

fn cause_to_wait(probe: &Result<Reply, Refusal>) -> Option<String> {
    match probe {
        Ok(Reply::Waiting(_)) => Some("it is waiting to join a cloud itself".to_owned()),
        Ok(_) => None,
        Err(refusal) => Some(refusal.message.clone()),
    }
}
