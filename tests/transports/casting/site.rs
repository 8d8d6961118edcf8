//! A broker that multicasts from a host of its own, and its users on other hosts.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use rustix::process::Signal;
use tidings_client::{Builder, Client, Identity, Publication, Selection, Subscription, Way};
use tidings_network::Host;

use crate::harness::{Outcome, Process, Shell, eventually, messages, soon};

/// On the broker's host, so that publishing and administering put nothing on the network.
pub(super) const LOCAL: &str = "tcp://127.0.0.1:7450";

pub(super) struct Site {
    pub(super) shell: Shell,
    pub(super) host: Host,
    pub(super) url: String,
    line: String,
    broker: Process,
}

impl Site {
    pub(super) async fn start(host: &Host) -> Self {
        Self::serving(host, host.v4().into(), "--insecure").await
    }

    /// Commands run as `admin` unless they name another.
    pub(super) async fn secure(host: &Host) -> Self {
        let mut site = Self::serving(host, host.v4().into(), "--kmc embedded").await;
        std::fs::copy(site.shell.path("data/admin.identity"), site.shell.path("admin.identity")).unwrap();
        site.shell.export("TIDINGS_IDENTITY", "admin.identity");
        site
    }

    pub(super) async fn serving(host: &Host, ip: IpAddr, flags: &str) -> Self {
        let (shell, url) = (Shell::new(), format!("mcast://{}", SocketAddr::new(ip, 7453)));
        let line = format!("serve --data data --listen tcp://0.0.0.0:7450 --listen {url} {flags}");
        let mut broker = host.within(|| shell.launch(&line));
        broker.printed("ready\n").await;
        Self { shell, host: host.clone(), url, line, broker }
    }

    pub(super) async fn kill_and_start_again(&mut self) {
        self.broker.signal(Signal::KILL);
        self.broker.wait().await;
        self.broker = self.host.within(|| self.shell.launch(&self.line));
        self.broker.printed("ready\n").await;
    }

    /// A command on the broker's host, which must succeed.
    pub(super) async fn run(&self, line: &str) -> Outcome {
        self.host.within(|| self.shell.launch(line)).wait().await.ok()
    }

    /// Each grant is what follows the name in `tidings grant`.
    pub(super) async fn enrol(&self, name: &str, grants: &[&str]) -> Identity {
        self.run(&format!("identity new {name} --out {name}.identity")).await;
        for grant in grants {
            self.run(&format!("grant {name} {grant}")).await;
        }
        self.identity(name).unwrap()
    }

    fn identity(&self, name: &str) -> Option<Identity> {
        Identity::load(self.shell.path(&format!("{name}.identity"))).ok()
    }

    /// A client on the broker's host, which is `admin` if there is one.
    pub(super) async fn local(&self) -> Client {
        let builder = self.identity("admin").into_iter().fold(Client::builder(), Builder::identity);
        self.host.run(builder.fixed_urls().connect(LOCAL)).await.unwrap()
    }

    pub(super) async fn client(&self, host: &Host, builder: Builder) -> Client {
        let url = self.url.clone();
        soon(host.run(async move { builder.connect(&url).await })).await.unwrap()
    }

    pub(super) async fn subscribe(&self, host: &Host, selection: impl Into<Selection>) -> Subscription {
        self.client(host, Client::builder()).await.subscribe(selection).await.unwrap()
    }

    /// `tidings sub`, once it is subscribed.
    pub(super) async fn sub(&self, host: &Host, arguments: &str) -> Process {
        let mut process = host.within(|| self.shell.launch(&format!("sub {arguments} --url {}", self.url)));
        process.printed("subscribed").await;
        process
    }

    /// Waits until the broker knows of exactly so many subscriptions on the group.
    pub(super) async fn has_on_group(&self, count: usize) {
        let admin = self.local().await.admin();
        eventually(&format!("{count} subscriptions are on the group"), async || {
            admin.subscriptions(None).await.unwrap().iter().filter(|it| !it.multicast.is_empty()).count() == count
        })
        .await;
    }
}

/// A body of that size, which begins with its number.
pub(super) fn body(number: u64, size: usize) -> String {
    let head = format!("{number} ");
    format!("{head}{}", "x".repeat(size - head.len()))
}

pub(super) async fn publish_all(client: &Client, path: &str, numbers: RangeInclusive<u64>, size: usize) {
    for number in numbers {
        drop(client.publish(Publication::raw(path, &body(number, size))).await.unwrap());
    }
    soon(client.flush()).await.unwrap();
}

/// Requires exactly these next, at the positions of their numbers.
pub(super) async fn expect(subscription: &mut Subscription, numbers: RangeInclusive<u64>, size: usize) {
    for number in numbers {
        let message = messages(subscription, 1).await.remove(0);
        assert_eq!(message.position(), number);
        assert!(message.body() == body(number, size).as_bytes(), "message {number} has another body");
    }
}

/// Requires that `tidings sub` ends, having printed exactly these.
pub(super) async fn expect_printed(process: &mut Process, numbers: RangeInclusive<u64>, size: usize) -> Outcome {
    let outcome = process.wait().await.ok();
    assert!(outcome.lines().into_iter().eq(numbers.map(|number| body(number, size))), "it printed something else");
    outcome
}

pub(super) async fn joins(subscription: &Subscription, topic: &str) {
    let is_there = |ways: BTreeMap<_, _>| ways.get(topic) == Some(&Way::Multicast);
    eventually(&format!("{topic} comes by multicast"), async || is_there(subscription.ways())).await;
}

/// Returns the reason.
pub(super) async fn falls_back(subscription: &Subscription, topic: &str) -> String {
    let mut reason = None;
    eventually(&format!("{topic} falls back to unicast"), async || {
        reason =
            subscription.ways().remove(topic).and_then(|way| if let Way::Fallback(it) = way { Some(it) } else { None });
        reason.is_some()
    })
    .await;
    reason.unwrap()
}
