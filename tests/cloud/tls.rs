//! Clouds with a key management center: who gets in, who is put out, and what goes on without the center.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{Outcome, Process, Shell};
use crate::rig::{require, until};
use crate::stage::Address;

/// Brokers `0`, `1` and so on, whose data folders, invitations and identities are named `b0`, `b1`.
struct Site {
    shell: Shell,
    addresses: [Address; 4],
}

impl Site {
    fn new() -> Self {
        let mut shell = Shell::new();
        shell.export("TIDINGS_IDENTITY", "b0/admin.identity");
        Self { shell, addresses: std::array::from_fn(|_| Address::reserve()) }
    }

    fn url(&self, broker: usize) -> &str {
        &self.addresses[broker].url
    }

    fn launch(&self, broker: usize, flags: &str) -> Process {
        self.shell.launch(&format!("serve --data b{broker} --listen {} {flags}", self.url(broker)))
    }

    async fn start(&self, broker: usize, flags: &str) -> Process {
        let mut process = self.launch(broker, flags);
        process.printed("ready\n").await;
        process
    }

    async fn at(&self, broker: usize, line: &str) -> Outcome {
        self.shell.pipe("<a/>", &format!("{line} --url {}", self.url(broker))).await
    }

    /// Returns the flag with which the broker is to use it.
    async fn invite(&self, broker: usize, at: usize) -> String {
        self.at(at, &format!("identity invite b{broker} --broker --out b{broker}.invite")).await.ok();
        format!("--invite b{broker}.invite")
    }

    /// The first has the center, and each of the others enrols and joins through the one before it.
    async fn three(&self) -> Vec<Process> {
        let mut brokers = vec![self.start(0, "--kmc embedded --name b0").await];
        for broker in 1..3 {
            let invite = self.invite(broker, 0).await;
            brokers.push(self.start(broker, &format!("{invite} --join {}", self.url(broker - 1))).await);
        }
        self.sees(0, &[("b0", "up"), ("b1", "up"), ("b2", "up")]).await;
        brokers
    }

    async fn sees(&self, broker: usize, wanted: &[(&str, &str)]) {
        let look = async || {
            let lines = self.at(broker, "cloud status --json").await.ok().json();
            let is_seen =
                |&(name, state): &(&str, &str)| lines.iter().any(|it| it["name"] == name && it["state"] == state);
            require(lines.clone(), |_| lines.len() == wanted.len() && wanted.iter().all(is_seen))
        };
        until(&format!("b{broker} sees {wanted:?}"), look).await;
    }
}

#[tokio::test]
async fn invited_brokers_join_and_restart_while_the_center_is_down() {
    let site = Site::new();
    let mut brokers = site.three().await;
    site.at(2, "topic create news --replicas 3").await.ok();
    site.at(1, "pub news").await.ok();
    site.at(0, "topic show news").await.ok();

    brokers.clear();
    fs::remove_file(site.shell.path("b2.invite")).unwrap();
    let mut restarted = [site.launch(1, ""), site.launch(2, &format!("--invite b2.invite --join {}", site.url(0)))];
    for broker in &mut restarted {
        broker.printed("ready\n").await;
    }

    site.at(2, "pub news").await.ok();
    assert_eq!(site.at(1, "replay news").await.ok().lines(), ["<a/>", "<a/>"]);
    site.at(1, "identity list").await.exits(1).says("KMC");
}

#[tokio::test]
async fn a_broker_without_a_way_of_its_own_to_the_center_renews_through_the_others() {
    let site = Site::new();
    let mut brokers = site.three().await;
    brokers.pop();
    site.start(2, "--set tls.hosts=news.example").await.printed("renewed this broker's certificate").await;
}

#[tokio::test]
async fn brokers_start_together_around_a_center_of_its_own_and_a_crash_while_enrolling_loses_nothing() {
    let site = Site::new();
    fs::create_dir(site.shell.path("b0")).unwrap();
    let place = "--db sqlite:kmc.db --master-key kmc.key";
    site.shell.run(&format!("kmc init {place} --admin-out b0/admin.identity")).await.ok();
    let serve_center = || site.shell.launch(&format!("kmc serve {place} --listen {}", site.url(3)));
    let mut center = serve_center();
    center.printed("ready\n").await;
    let mut flags = Vec::new();
    // The first URL of the center is one at which nothing answers.
    let (dead, all) = (Address::reserve(), [0, 1, 2].map(|broker| site.url(broker)).join(","));
    for broker in 0..3 {
        flags.push(format!("{} --kmc {},{}", site.invite(broker, 3).await, dead.url, site.url(3)));
    }

    // One has had its invitation accepted, and stored nothing of it. One has served alone, with only a policy.
    drop(site.launch(1, &format!("{} --join {}", flags[1], dead.url)).printed("enrolled").await);
    fs::remove_file(site.shell.path("b1/enrolment.document")).unwrap();
    let alone = site.start(2, &flags[2]).await;
    site.at(2, "identity new ann --out ann.identity").await.ok();
    drop((alone, center));
    let mut brokers = [0, 1, 2].map(|broker| site.launch(broker, &format!("{} --join {all}", flags[broker])));
    brokers[0].printed("waiting to enrol").await;
    let _center = serve_center();

    for broker in &mut brokers {
        broker.printed("ready\n").await;
    }
    site.sees(1, &[("b0", "up"), ("b1", "up"), ("b2", "up")]).await;
    site.at(1, "grant ann news --publish").await.ok();
    site.at(2, "pub news --identity ann.identity").await.ok();
}

#[tokio::test]
async fn the_broker_with_the_center_founds_the_cloud_wherever_it_stands_in_the_list() {
    let site = Site::new();
    let first = site.start(0, "--kmc embedded --name b0").await;
    let invite = site.invite(1, 0).await;
    drop(first);

    let join = format!("--join {},{}", site.url(1), site.url(0));
    let mut brokers = [site.launch(1, &format!("{invite} {join}")), site.launch(0, &join)];

    brokers[0].printed("ready\n").await;
    site.sees(1, &[("b0", "up"), ("b1", "up")]).await;
}

#[tokio::test]
async fn a_revoked_broker_is_cut_off_at_once_and_comes_back_only_by_a_new_invitation() {
    let site = Site::new();
    let mut brokers = site.three().await;

    site.at(0, "identity revoke b2").await.ok();

    let revoked = Instant::now();
    site.sees(1, &[("b0", "up"), ("b1", "up"), ("b2", "unreachable")]).await;
    assert!(revoked.elapsed() < Duration::from_secs(2), "{:?}", revoked.elapsed());
    // It exits if the policy reached it before its links were closed, and else it warns.
    brokers[2].printed("revoked").await;
    brokers.pop();
    site.launch(2, "").printed("revoked").await;

    fs::remove_file(site.shell.path("b2/broker.identity")).unwrap();
    site.launch(2, "--invite b2.invite").wait().await.exits(1).says("the invitation is refused");
    site.at(0, "identity invite again --broker --out again.invite").await.ok();
    let _back = site.start(2, "--invite again.invite --name b2").await;
    site.sees(1, &[("b0", "up"), ("b1", "up"), ("b2", "up")]).await;
}

#[tokio::test]
async fn a_broker_that_was_revoked_while_it_was_away_is_not_let_back() {
    let site = Site::new();
    let mut brokers = site.three().await;
    brokers[2].signal(Signal::TERM);
    brokers[2].wait().await.ok();
    site.at(0, "identity revoke b2").await.ok();

    let mut away = site.launch(2, "");
    away.printed("another broker denies this one a link").await;

    site.sees(0, &[("b0", "up"), ("b1", "up"), ("b2", "unreachable")]).await;
    // That is only their word, on which it does not exit.
    away.printed("ready\n").await;
    away.signal(Signal::TERM);
    away.wait().await.ok();
}

#[tokio::test]
async fn brokers_that_do_not_share_a_center_never_mix_and_say_why() {
    let site = Site::new();
    let (_secure, _open) = (site.start(0, "--kmc embedded --name b0").await, site.start(1, "").await);
    let refused = async |flags: String| {
        let outcome = site.launch(2, &flags).wait().await.exits(1);
        fs::remove_dir_all(site.shell.path("b2")).unwrap();
        outcome
    };
    let (secure, open) = (site.url(0), site.url(1));

    refused(format!("--join {},{secure}", site.url(2))).await.says("--invite FILE");
    refused(format!("--kmc embedded --join {secure}")).await.says("of another cloud").says("--invite FILE");
    refused(format!("{} --join {open}", site.invite(2, 0).await)).await.says("no key management center");
    refused(format!("--invite b2.invite --join {secure}")).await.says("the invitation is refused");
    refused(format!("--invite b0/admin.identity --join {secure}")).await.says("not an invitation");
    site.at(0, "identity invite ann --out ann.invite").await.ok();
    refused(format!("--invite ann.invite --join {secure}")).await.says("--broker");
    site.sees(0, &[("b0", "up")]).await;
}

#[tokio::test]
async fn a_recovery_from_an_older_catalog_undoes_no_revocation() {
    let site = Site::new();
    let mut brokers = site.three().await;
    site.at(0, "identity new ann --out ann.identity").await.ok();
    site.at(2, "whoami --identity ann.identity").await.ok();
    brokers.pop();
    site.at(0, "identity revoke ann").await.ok();
    brokers.clear();
    let _behind = site.start(2, "").await;
    site.at(2, "cloud recover").await.ok();
    site.at(2, "whoami --identity ann.identity").await.ok();

    let _ahead = site.start(1, "").await;

    let look = async || require(site.at(2, "whoami --identity ann.identity").await.stderr, |it| it.contains("revoked"));
    until("the survivor has the newer policy", look).await;
}
