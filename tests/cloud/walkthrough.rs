//! Runs the commands of `docs/walkthrough.md`, each on the host that its prompt names, and requires what the page shows.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tidings_client::Identity;
use tidings_store::{DataFolder, LogId, Read};
use tidings_wire::Entry;

use crate::harness::{Process, Shell};
use crate::insider::HeldKeys;
use crate::rig::{Cloud, Network, require, until};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/walkthrough.md");
/// In the order of their addresses.
const HOSTS: [&str; 6] = ["kmc", "london", "paris", "oslo", "bank", "acme"];

struct Step {
    host: usize,
    command: String,
    shown: String,
}

fn number_of(host: &str) -> Option<usize> {
    HOSTS.iter().position(|&name| name == host)
}

fn steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in std::fs::read_to_string(PAGE).unwrap().split("```").skip(1).step_by(2) {
        for line in block.strip_prefix("console\n").expect("every block is run").lines() {
            let prompt = line.split_once("$ ").and_then(|(host, command)| Some((number_of(host)?, command)));
            match (prompt, line.strip_prefix("> ")) {
                (Some((host, command)), _) => steps.push(Step { host, command: command.into(), shown: String::new() }),
                (None, Some(more)) => steps.last_mut().unwrap().command.extend(["\n", more]),
                (None, None) => steps.last_mut().unwrap().shown.extend([line, "\n"]),
            }
        }
    }
    steps
}

fn is_as_shown(output: &str, shown: &str) -> bool {
    let parts: Vec<_> = shown.split('…').map(regex::escape).collect();
    regex::Regex::new(&format!("^{}$", parts.join(".+"))).unwrap().is_match(output)
}

/// A folder for each host. `scp FILE HOST:` copies between them.
fn shells() -> [Shell; 6] {
    let mut shells = HOSTS.map(|_| Shell::new());
    let homes = shells.each_ref().map(|shell| shell.path("").display().to_string());
    let programs = Path::new(env!("CARGO_BIN_EXE_tidings")).parent().unwrap().display();
    for shell in &mut shells {
        shell.export("PATH", &format!("{programs}:/usr/bin:/bin"));
        HOSTS.iter().zip(&homes).for_each(|(host, home)| shell.export(&format!("HOME_{host}"), home));
    }
    shells
}

/// Returns the servers, each with its host.
async fn follow_the_page(network: &Network, shells: &[Shell]) -> Vec<(usize, Process)> {
    let mut profiles = HOSTS.map(|_| r#"set -e; scp() { cp "$1" "$(printenv "HOME_${2%:}")"; }"#.to_owned());
    let mut servers = Vec::new();
    for Step { host, command, shown } in steps() {
        let start = |script: String| {
            let script = format!("{}\n{script}", profiles[host]);
            network.host(host).within(|| shells[host].start(Command::new("sh").args(["-c", &script]), b"", &command))
        };
        let assert_shown = |output: &str| {
            assert!(is_as_shown(output, &shown), "`{command}` prints\n{output}but the page shows\n{shown}");
        };
        if command.starts_with("export ") || command.contains("() {") {
            profiles[host].extend(["\n", &command]);
            assert_shown("");
        } else if command.contains(" serve ") {
            // The page leaves out their logs.
            let mut server = start(format!("exec {command}"));
            assert_shown(&server.printed("ready\n").await.text());
            servers.push((host, server));
        } else {
            let outcome = start(format!("exec 2>&1\n{command}")).wait().await;
            assert_shown(&outcome.text());
            outcome.exits(shown.starts_with("error: ").into());
        }
    }
    servers
}

fn entries_on_disk(data: &Path, topic: u64) -> Vec<Entry> {
    let folder = DataFolder::open(data).unwrap();
    let (log, mut entries) = (folder.open_disk_log(LogId { topic, shard: 0 }, 64 << 20).unwrap(), Vec::<Entry>::new());
    loop {
        match log.reader().read(entries.last().map_or(1, Entry::next_position), 1 << 20).unwrap() {
            Read::Entries(more) if more.is_empty() => return entries,
            Read::Entries(more) => entries.extend(more),
            other => panic!("the log has a hole: {other:?}"),
        }
    }
}

#[test]
fn the_walkthrough_is_true_and_a_stolen_log_gives_a_partner_only_its_own() {
    Network::run(HOSTS.len(), async |network| {
        let (_turn, shells) = (Cloud::empty("", None).await, shells());
        let mut servers = follow_the_page(network, &shells).await;

        let [paris, bank, acme] = ["paris", "bank", "acme"].map(|host| number_of(host).unwrap());
        let url = format!("tcp://{}:7450", network.host(paris).v4());
        let show = format!("topic show payments --json --identity admin.identity --url {url}");
        let is_everywhere = |topic: &serde_json::Value| {
            topic["copies"].as_array().unwrap().iter().filter(|copy| copy["lag"] == 0).count() == 3
        };
        let shown = async || require(shells[bank].run(&show).await.ok().json().remove(0), is_everywhere);
        let topic = until("every broker has the log", shown).await["id"].as_u64().unwrap();
        let keys_of = async |host: usize, file| {
            HeldKeys::of(&Identity::load(shells[host].path(file)).unwrap(), &url, "payments").await
        };
        let (partners, admins) = (keys_of(acme, "acme.identity").await, keys_of(bank, "admin.identity").await);
        let (_, broker) = servers.iter_mut().find(|(host, _)| *host == paris).unwrap();
        broker.signal(Signal::TERM);
        broker.wait().await.ok();

        let entries = entries_on_disk(&shells[paris].path("tidings-data"), topic);
        let amounts = |mut keys: HeldKeys| {
            let bodies = entries.iter().flat_map(Entry::records).map(|record| keys.decrypt(&record));
            let amount = |body: Vec<u8>| String::from_utf8(body).unwrap().replace(|it: char| !it.is_ascii_digit(), "");
            bodies.map(|body| body.map_or("sealed".to_owned(), amount)).collect::<Vec<_>>()
        };
        assert_eq!(amounts(admins), ["120", "9000", "75", "310"]);
        assert_eq!(amounts(partners), ["120", "sealed", "75", "sealed"]);
    });
}
