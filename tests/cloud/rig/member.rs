//! One broker of a cloud, with its folder and its address, through all its runs.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value as Json;
use tidings_client::{Builder, Client, Identity, TopicInfo};
use tidings_network::Host;

use super::{Kmc, numbered, require, until};
use crate::harness::{Outcome, Process, Shell, soon};
use crate::insider::Relay;
use crate::stage::Address;

/// Where a broker or a KMC listens.
pub(super) enum Site {
    Loopback(Address),
    Namespace(Host),
}

impl Site {
    pub(super) fn url(&self) -> String {
        match self {
            Self::Loopback(address) => address.url.clone(),
            Self::Namespace(host) => format!("tcp://{}:7450", host.v4()),
        }
    }

    pub(super) fn launch(&self, shell: &Shell, line: &str) -> Process {
        match self {
            Self::Loopback(_) => shell.launch(line),
            Self::Namespace(host) => host.within(|| shell.launch(line)),
        }
    }
}

pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) stomp_url: String,
    /// Every run so far, so that a failing test shows all their logs.
    runs: Vec<Process>,
    /// Neither ended nor frozen.
    is_running: bool,
    line: String,
    shell: Shell,
    site: Site,
    /// As whom its clients and commands act, under a KMC.
    admin: Option<Identity>,
}

impl Member {
    pub(super) fn new(name: String, site: Site, flags: &str, kmc: Option<&Kmc>) -> Self {
        let (url, mut shell) = (site.url(), Shell::new());
        let security = match (kmc, &site) {
            (Some(kmc), _) => {
                shell.export("TIDINGS_IDENTITY", kmc.identity_file("admin").to_str().unwrap());
                format!("--kmc {} --invite {}", kmc.urls().join(","), kmc.path(&format!("{name}.invite")).display())
            }
            (None, Site::Loopback(_)) => String::new(),
            (None, Site::Namespace(_)) => "--insecure".to_owned(),
        };
        let line =
            format!("serve --name {name} --data data --listen {url} --listen stomp://127.0.0.1:0 {security} {flags}");
        shell.export("TIDINGS_URL", &url);
        let admin = kmc.map(|kmc| kmc.identity("admin"));
        Self { name, url, stomp_url: String::new(), runs: Vec::new(), is_running: false, line, shell, site, admin }
    }

    /// Clients and the other brokers then reach it only through the relay.
    pub(super) fn hide_behind(&mut self, relay: &Relay) {
        relay.stand_for(self.path("data"), &self.url);
        self.url.clone_from(&relay.url);
        self.line += &format!(" --advertise {}", self.url);
        self.shell.export("TIDINGS_URL", &self.url);
    }

    pub(crate) async fn start(&mut self) {
        self.launch();
        self.become_ready().await;
    }

    pub(super) fn launch(&mut self) {
        self.runs.push(self.site.launch(&self.shell, &self.line));
    }

    pub(super) async fn become_ready(&mut self) {
        let announcement = self.process().printed("ready\n").await.lines();
        self.stomp_url = announcement[1].strip_prefix("listening ").unwrap().to_owned();
        self.is_running = true;
    }

    /// SIGTERM, which must end it with status 0.
    pub(crate) async fn stop(&mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.process().wait().await.ok()
    }

    /// SIGKILL, which must be what ends it.
    pub(crate) async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.process().wait().await.exits(-1);
    }

    pub(crate) fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    pub(crate) fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Ends it, if it has not ended by itself.
    pub(crate) fn dismiss(&mut self) {
        self.runs.clear();
        self.is_running = false;
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.process().signal(signal);
        self.is_running = signal == Signal::CONT;
    }

    pub(super) fn process(&mut self) -> &mut Process {
        self.runs.last_mut().unwrap()
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    /// One that never moves to another broker.
    pub(crate) async fn client(&self) -> Client {
        soon(self.builder().give_up_after(Duration::ZERO).connect(&self.url)).await.unwrap()
    }

    pub(super) fn builder(&self) -> Builder {
        self.admin.clone().into_iter().fold(Client::builder(), Builder::identity)
    }

    /// The lines of `cloud status`.
    pub(crate) async fn status(&self) -> Vec<Json> {
        self.run("cloud status --json").await.ok().json()
    }

    /// Waits until its line about that broker has this value in that field.
    pub(crate) async fn sees(&self, broker: &Self, field: &str, value: &str) {
        let is_seen = |lines: &Vec<Json>| lines.iter().any(|line| line["name"] == *broker.name && line[field] == value);
        let what = format!("{} sees {value} as the {field} of {}", self.name, broker.name);
        until(&what, async || require(self.status().await, is_seen)).await;
    }

    /// How many numbered messages' worth of bytes have so far crossed its link to that broker, either way.
    pub(crate) async fn carried_with(&self, other: &Self) -> u64 {
        let shown = async || {
            let status = self.status().await;
            let links = status.iter().find(|line| line["name"] == *self.name).unwrap()["links"].as_array().unwrap();
            let link = links.iter().find(|link| link["to"] == *other.name).ok_or("it shows none")?;
            Ok(link["sent"].as_u64().unwrap() + link["received"].as_u64().unwrap())
        };
        // The figures are renewed at each heartbeat, which also adds to them.
        let stale = until("they have a link", shown).await;
        let bytes = until("the figures are renewed", async || require(shown().await?, |&bytes| bytes != stale)).await;
        bytes / numbered(1000).len() as u64
    }

    /// Waits until it describes the topic as wanted.
    pub(crate) async fn topic_when(&self, name: &str, what: &str, holds: impl Fn(&TopicInfo) -> bool) -> TopicInfo {
        let admin = self.client().await.admin();
        let look = async || require(soon(admin.topic(name)).await.map_err(|error| error.to_string())?, &holds);
        until(&format!("{} says that {name} {what}", self.name), look).await
    }

    pub(crate) fn log_folder(&self, topic: &TopicInfo) -> PathBuf {
        self.path(&format!("data/logs/{}-0", topic.id))
    }

    /// The segment files of its replica, oldest first.
    pub(crate) fn segments(&self, topic: &TopicInfo) -> Vec<PathBuf> {
        let files = fs::read_dir(self.log_folder(topic)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut segments: Vec<_> = files.filter(|file| file.extension().is_some_and(|it| it == "segment")).collect();
        segments.sort();
        segments
    }

    /// The most resident memory that this run has had, where the system tells.
    pub(crate) fn peak_mebibytes(&self) -> Option<u64> {
        crate::harness::peak_mebibytes(self.runs.last()?.id())
    }
}

impl Deref for Member {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
