//! Brokers named `a`, `b`, `c` …, each of which joins through the one before it.

use std::ops::{Deref, DerefMut};

use rustix::process::Signal;
use serde_json::Value as Json;
use tidings_client::{Client, Identity, Message, Selection, TopicInfo, TopicOptions};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::member::{Member, Site};
use super::{Kmc, Network, require, until};
use crate::harness::{replay, soon};
use crate::insider::Relay;
use crate::stage::Address;
use crate::workload::Workload;

/// Clouds that may run at once. Brokers that are starved of time take each other for dead.
static TURNS: Semaphore = Semaphore::const_new(2);

/// The flags by which every new topic has three replicas.
pub(crate) const REPLICATED: &str = "--set storage.replicas=3";

pub(crate) fn replicas(count: u8) -> TopicOptions {
    TopicOptions::new().replicas(count)
}

pub(crate) struct Cloud {
    members: Vec<Member>,
    flags: &'static str,
    network: Option<Network>,
    kmc: Option<Kmc>,
    _turn: SemaphorePermit<'static>,
}

impl Cloud {
    pub(crate) async fn of(size: usize) -> Self {
        Self::with(size, "").await
    }

    pub(crate) async fn with(size: usize, flags: &'static str) -> Self {
        Self::empty(flags, None).await.grown_to(size).await
    }

    /// With a broker on each host.
    pub(crate) async fn on(network: &Network, flags: &'static str) -> Self {
        Self::empty(flags, Some(network)).await.grown_to(network.size()).await
    }

    /// Three brokers and a KMC.
    pub(crate) async fn secure(flags: &'static str) -> Self {
        Self::empty(flags, None).await.under(Kmc::start().await).grown_to(3).await
    }

    /// One that has its turn, and no broker yet.
    pub(crate) async fn empty(flags: &'static str, network: Option<&Network>) -> Self {
        Self { members: Vec::new(), flags, network: network.cloned(), kmc: None, _turn: TURNS.acquire().await.unwrap() }
    }

    /// Its brokers are invited, and their clients and commands act as `admin`.
    pub(crate) fn under(self, kmc: Kmc) -> Self {
        Self { kmc: Some(kmc), ..self }
    }

    pub(crate) async fn grown_to(mut self, size: usize) -> Self {
        while self.len() < size {
            self.add().await;
        }
        self.settle().await;
        self
    }

    pub(crate) fn kmc(&self) -> &Kmc {
        self.kmc.as_ref().unwrap()
    }

    pub(crate) fn kmc_mut(&mut self) -> &mut Kmc {
        self.kmc.as_mut().unwrap()
    }

    /// Makes an identity through a running broker. Each grant is what follows the name in `tidings grant`.
    pub(crate) async fn enrol(&self, name: &str, grants: &[&str]) -> Identity {
        let member = self.running().next().unwrap();
        member.run(&format!("identity new {name} --out {}", self.kmc().identity_file(name).display())).await.ok();
        for grant in grants {
            member.run(&format!("grant {name} {grant}")).await.ok();
        }
        self.kmc().identity(name)
    }

    pub(crate) async fn add(&mut self) {
        self.add_behind(None).await;
    }

    /// The broker may call through each of `relays`, and stands behind the one with its own number.
    pub(crate) async fn add_behind(&mut self, relays: Option<&[Relay]>) {
        let (number, name) = (self.len(), char::from(b'a' + self.len() as u8));
        let site = match &self.network {
            Some(network) => Site::Namespace(network.host(number)),
            None => Site::Loopback(Address::reserve()),
        };
        let join = self.running().last().map(|member| format!("--join {}", member.url)).unwrap_or_default();
        if let Some(kmc) = &self.kmc {
            kmc.run(&format!("identity invite {name} --broker --out {name}.invite")).await.ok();
        }
        let mut member = Member::new(name.into(), site, &format!("{} {join}", self.flags), self.kmc.as_ref());
        if let Some(relays) = relays {
            relays.iter().for_each(|relay| relay.admit(member.path("data/broker.identity")));
            member.hide_behind(&relays[number]);
        }
        member.start().await;
        self.members.push(member);
    }

    /// All at the same moment.
    pub(crate) async fn kill_all(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self[number].signal(Signal::KILL));
        for &number in numbers {
            self[number].process().wait().await.exits(-1);
        }
    }

    pub(crate) async fn start_all(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self[number].launch());
        for &number in numbers {
            self[number].become_ready().await;
        }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Member> {
        self.iter().filter(|member| member.is_running())
    }

    pub(crate) fn number_of(&self, name: &str) -> usize {
        self.iter().position(|member| member.name == name).unwrap_or_else(|| panic!("no broker is named {name}"))
    }

    /// Every broker's number but this one.
    pub(crate) fn others(&self, number: usize) -> Vec<usize> {
        (0..self.len()).filter(|&other| other != number).collect()
    }

    /// One that begins at this broker, and is told of no other.
    pub(crate) async fn roaming_client(&self, number: usize) -> Client {
        soon(self[number].builder().connect(&self[number].url)).await.unwrap()
    }

    /// With its clients spread over the brokers, and its topics made through the first.
    pub(crate) async fn workload(&self) -> Workload {
        let urls: Vec<_> = self.running().map(|member| member.url.as_str()).collect();
        let workload = soon(Workload::start(&urls.join(","))).await;
        self.settle().await;
        workload
    }

    /// Makes a topic through the first broker, and waits for all its replicas.
    pub(crate) async fn create(&self, name: &str, options: TopicOptions) -> TopicInfo {
        soon(self[0].client().await.admin().create_topic(name, options)).await.unwrap();
        self.whole(name).await
    }

    /// Waits until the topic has a leader and all its replicas, with nothing missing from any.
    pub(crate) async fn whole(&self, topic: &str) -> TopicInfo {
        let is_whole = |info: &TopicInfo| is_manned(info) && info.copies.iter().all(|copy| copy.lag == 0);
        self.running().next().unwrap().topic_when(topic, "is whole", is_whole).await
    }

    pub(crate) async fn leader(&self, topic: &str) -> usize {
        let info = self.running().next().unwrap().topic_when(topic, "has a leader", |it| it.leader.is_some()).await;
        self.number_of(&info.leader.unwrap())
    }

    /// Waits until the running brokers all see each other, and the catalog and each topic have all their replicas.
    pub(crate) async fn settle(&self) {
        let size = self.running().count();
        let voters = match size {
            ..3 => 1,
            3..5 => 3,
            5.. => 5,
        };
        let is_settled = |lines: &Vec<Json>| {
            let count = |field: &str, value: Json| lines.iter().filter(|line| line[field] == value).count();
            count("state", "up".into()) == size && count("voter", true.into()) >= voters
        };
        for member in self.running() {
            until(&format!("{} sees all", member.name), async || require(member.status().await, is_settled)).await;
        }
        let admin = self.running().next().unwrap().client().await.admin();
        until("every topic has its replicas", async || {
            let topics = soon(admin.topics(None)).await.map_err(|error| error.to_string())?;
            topics.into_iter().try_for_each(|topic| require(topic, is_manned).map(drop))
        })
        .await;
    }

    /// Requires that a replay gives the same through every running broker, and returns it.
    pub(crate) async fn agreed_log(&self, topic: &str) -> Vec<Message> {
        let mut agreed: Option<Vec<Message>> = None;
        for member in self.running() {
            let log = replay(&member.client().await, Selection::replay(topic)).await;
            let first = agreed.get_or_insert_with(|| log.clone());
            assert_eq!(log.len(), first.len(), "the length of {topic} through {}", member.name);
            for (own, other) in log.iter().zip(first) {
                let is_same = (own.position(), own.id(), own.body()) == (other.position(), other.id(), other.body());
                assert!(is_same, "{} has {own:?} where another has {other:?}", member.name);
            }
        }
        agreed.unwrap()
    }

    /// Requires that no promise to the workload's clients was broken, and that the brokers agree.
    pub(crate) async fn judge(&self, workload: Workload) {
        self.settle().await;
        workload.finish().await;
        for topic in ["orders", "invoices", "debits"] {
            assert!(!self.agreed_log(topic).await.is_empty());
        }
    }
}

fn is_manned(topic: &TopicInfo) -> bool {
    let sound = topic.copies.iter().filter(|copy| copy.state == "leader" || copy.state == "follower").count();
    topic.leader.is_some() && sound == topic.copies.len() && sound == usize::from(topic.replicas)
}

impl Deref for Cloud {
    type Target = [Member];

    fn deref(&self) -> &[Member] {
        &self.members
    }
}

impl DerefMut for Cloud {
    fn deref_mut(&mut self) -> &mut [Member] {
        &mut self.members
    }
}
