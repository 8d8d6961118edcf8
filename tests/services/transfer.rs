//! `send` and `receive`, through one broker.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rustix::process::Signal;
use tidings_client::{Code, Error, Publication};
use walkdir::WalkDir;

use crate::harness::{Broker, Outcome, Process, Proxy, Shell, eventually};
use crate::secure::Secure;

const MIB: usize = 1 << 20;

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

async fn receiver(shell: &Shell, flags: &str) -> Process {
    let mut receiver = shell.launch(&format!("receive 'files/**' {flags}"));
    receiver.printed("subscribed\n").await;
    receiver
}

fn bytes_sent(sender: &Outcome) -> usize {
    let counts = sender.stderr.lines().filter_map(|line| line.strip_prefix("sent ")?.split(' ').next());
    counts.map(|count| count.parse::<usize>().unwrap()).sum()
}

/// All that is to be kept of each file and folder.
fn described(root: &Path) -> Vec<(PathBuf, Option<blake3::Hash>, u32, SystemTime)> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
    let describe = |path: PathBuf| {
        let (metadata, hash) = (path.metadata().unwrap(), fs::read(&path).ok().map(|bytes| blake3::hash(&bytes)));
        let mode = metadata.permissions().mode();
        (path.strip_prefix(root).unwrap().to_owned(), hash, mode, metadata.modified().unwrap())
    };
    entries.filter(|entry| !entry.path_is_symlink()).map(|entry| describe(entry.into_path())).collect()
}

#[track_caller]
fn assert_arrived(shell: &Shell, name: &str, out: &str) {
    assert_eq!(described(&shell.path(out).join(name)), described(&shell.path(name)));
}

/// A sender of `big`, which is held up when the receiver in `in` has written 4 MiB of it.
async fn held_up(broker: &Broker, flags: &str) -> (Process, Proxy) {
    let proxy = Proxy::to(broker).await;
    proxy.ration(5 * MIB);
    let sender = broker.launch(&format!("send big --to files/a --url {} {flags}", proxy.url));
    eventually("a part is written", async || {
        let files = WalkDir::new(broker.path("in")).into_iter().flatten();
        files.filter_map(|file| file.metadata().ok()).any(|file| file.len() >= 4 * MIB as u64)
    })
    .await;
    assert_eq!(broker.list("in"), [".tidings-partial"]);
    (sender, proxy)
}

#[tokio::test]
async fn files_and_folders_arrive_as_they_were_and_brokers_keep_nothing_of_them() {
    let broker = Broker::start().await;
    broker.write("payroll.bin", noise(1, 3 * MIB + 17));
    broker.write("empty", "");
    (0..300).for_each(|number| broker.write(&format!("tree/{}/{number}.xml", number % 7), noise(number, 99)));
    ["tree/.hidden", "tree/run me", "tree/line\nbreak"].iter().for_each(|name| broker.write(name, name));
    broker.write("tree/deep/er/nothing", "");
    fs::create_dir(broker.path("tree/vacant")).unwrap();
    if cfg!(target_os = "linux") {
        fs::write(broker.path("tree").join(OsStr::from_bytes(b"caf\xe9")), "Latin-1").unwrap();
    }
    fs::set_permissions(broker.path("tree/run me"), Permissions::from_mode(0o700)).unwrap();
    File::open(broker.path("tree/.hidden")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    symlink("../payroll.bin", broker.path("tree/link")).unwrap();
    let mut receiver = receiver(&broker, "--out in --count 3").await;
    broker.pipe("<stray/>", "pub files/a").await.ok();

    let sent = broker.run("send payroll.bin --to files/a").await.ok().says("confirmed by 1 receiver: 1 file, 3MiB");
    assert_arrived(&broker, "payroll.bin", "in");
    assert_eq!(sent.text(), "");
    broker.run("send empty --to files/b --paths 2").await.ok().says("only 1 of the cloud's brokers");
    broker.run("send tree/ --to files/c --fragment-size 1KiB").await.ok().says("`tree/link` is skipped");

    let received = receiver.wait().await.ok().says("files/a 1 is ignored");
    assert_eq!(received.lines(), ["in/payroll.bin", "in/empty", "in/tree"]);
    assert_eq!(broker.list("in"), ["empty", "payroll.bin", "tree"]);
    ["empty", "tree"].iter().for_each(|name| assert_arrived(&broker, name, "in"));
    assert!(broker.path("in/tree/link").symlink_metadata().is_err());
    let stored = broker.run("replay 'files/**'").await.ok().stdout;
    assert!(stored.len() < 4096 && memchr::memmem::find(&stored, b"payroll").is_none());
}

#[tokio::test]
async fn a_sender_waits_for_a_receiver_as_long_as_it_is_told() {
    let broker = Broker::start().await;
    broker.write("note", "hello");
    broker.run("send note --to files/a --wait 0s").await.exits(1).says("tidings receive files/a");
    assert_eq!(broker.run("topic list --json").await.ok().text(), "");

    let mut sender = broker.launch("send note --to files/a");
    sender.printed("waiting for a receiver").await;
    broker.write("note", "what it has become meanwhile");
    broker.run("receive 'files/*' --out in --count 1").await.ok();
    assert_eq!(sender.wait().await.ok().stderr.matches("waiting").count(), 1);
    assert_arrived(&broker, "note", "in");
}

#[tokio::test]
async fn what_is_there_is_confirmed_unsent_and_never_replaced_unasked() {
    let broker = Broker::start().await;
    let (first, mut second) = (noise(1, MIB), noise(1, MIB));
    second[MIB - 1] ^= 1;
    broker.write("in/scan", &first);
    broker.write("scan", &first);
    let mut careful = receiver(&broker, "--out in --max-size 1MiB").await;
    assert!(bytes_sent(&broker.run("send scan --to files/a").await.ok().says("has 1MiB already")) < MIB / 10);

    broker.write("scan", &second);
    broker.run("send scan --to files/a").await.exits(1).says("`scan` exists there").says("--replace");
    broker.write("huge", noise(2, MIB + 1));
    broker.run("send huge --to files/a").await.exits(1).says("--max-size");
    careful.signal(Signal::TERM);
    assert_eq!(careful.wait().await.ok().says("`huge` is refused").lines(), ["in/scan"]);
    assert!(broker.list("in") == ["scan"] && fs::read(broker.path("in/scan")).unwrap() == first);

    let _replacing = receiver(&broker, "--out in --replace").await;
    broker.run("send scan --to files/a").await.ok();
    assert_arrived(&broker, "scan", "in");
    fs::set_permissions(broker.path("scan"), Permissions::from_mode(0o700)).unwrap();
    broker.run("send scan --to files/a").await.ok();
    assert_arrived(&broker, "scan", "in");
}

#[tokio::test]
async fn a_receiver_whose_output_fails_takes_no_more() {
    let broker = Broker::start().await;
    broker.write("note", "hello");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidings"));
    command.args(["receive", "files", "--url", &broker.url, "--out"]).arg(broker.path("in"));
    let mut receiver = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(receiver.stdout.take());
    broker.run("send note --to files").await.ok();
    eventually("it ends", async || receiver.try_wait().unwrap().is_some()).await;
    assert!(receiver.wait().unwrap().success());
}

#[tokio::test]
async fn a_transfer_resumes_after_both_ends_are_killed_as_far_as_the_source_is_unchanged() {
    for (changed_at, kept) in [(7 * MIB, 4 * MIB), (3 * MIB, 2 * MIB), (0, 0)] {
        let (broker, mut content) = (Broker::start().await, noise(1, 8 * MIB));
        broker.write("big", &content);
        drop((receiver(&broker, "--out in").await, held_up(&broker, "").await));
        content[changed_at] ^= 1;
        broker.write("big", &content);

        let mut receiver = receiver(&broker, "--out in --count 1").await;
        let sent = bytes_sent(&broker.run("send big --to files/a").await.ok());
        assert!(sent < 8 * MIB - kept + MIB / 10, "{sent} bytes were sent");
        receiver.wait().await.ok();
        assert_arrived(&broker, "big", "in");
        assert_eq!(broker.list("in"), ["big"]);
    }
}

#[tokio::test]
async fn a_transfer_outlasts_a_broken_link_and_ends_if_the_source_changes_or_the_receiver_stays_away() {
    let broker = Broker::start().await;
    broker.write("big", noise(1, 24 * MIB));
    let receiving = receiver(&broker, "--out in").await;
    let (mut sender, proxy) = held_up(&broker, "").await;
    File::open(broker.path("big")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(9)).unwrap();
    proxy.cut();
    sender.wait().await.exits(1).says("changed while it was read");
    drop(receiving);
    fs::remove_dir_all(broker.path("in")).unwrap();

    let receiving = receiver(&broker, "--out in").await;
    let (mut sender, proxy) = held_up(&broker, "--wait 2s").await;
    drop(receiving);
    proxy.cut();
    sender.wait().await.exits(1).says("has been silent");
}

#[tokio::test]
async fn every_receiver_gets_the_items_of_every_sender() {
    let broker = Broker::start().await;
    let mut receivers = Vec::new();
    for out in ["one", "two"] {
        receivers.push((out, receiver(&broker, &format!("--out {out}")).await));
    }
    let names = ["a", "b", "c", "d", "e", "f"];
    (0..).zip(names).for_each(|(seed, name)| broker.write(name, noise(seed, MIB)));
    let sent = join_all(names.map(async |name| broker.run(&format!("send {name} --to files/{name}")).await)).await;

    sent.into_iter().for_each(|sender| drop(sender.ok().says("confirmed by 2 receivers")));
    for (out, _) in &receivers {
        names.iter().for_each(|name| assert_arrived(&broker, name, out));
    }
}

#[tokio::test]
async fn fragments_are_deflated_where_that_gains_and_fit_the_brokers_limit() {
    let broker = Broker::with(&["limits.message_size=100KiB"]).await;
    broker.write("mixed", [noise(1, MIB), b"<alarm site='london'/>".repeat(200_000)].concat());
    let _receiver = receiver(&broker, "--out in").await;
    assert!(bytes_sent(&broker.run("send mixed --to files/a --compress").await.ok()) < MIB * 5 / 4);
    assert_arrived(&broker, "mixed", "in");
}

#[tokio::test]
async fn it_works_over_other_transports() {
    let schemes = ["udp", "quic", "ptcp", "ws", "http"];
    let broker = Broker::serving(&schemes.map(|it| format!("--listen {it}://127.0.0.1:0")).join(" "), &[]).await;
    broker.write("scan", noise(1, 2 * MIB));
    for scheme in schemes {
        let url = broker.listening(scheme);
        let mut receiver = receiver(&broker, &format!("--out {scheme} --count 1 --url {url}")).await;
        broker.run(&format!("send scan --to files/a --url {url}")).await.ok();
        receiver.wait().await.ok();
        assert_arrived(&broker, "scan", scheme);
    }
}

#[tokio::test]
async fn on_a_sealed_topic_it_takes_a_grant_to_publish_and_one_to_subscribe() {
    let broker = Secure::start().await;
    broker.topic("files", "--mode sealed").await;
    let ann = broker.user("ann", &["'files/**' --publish"]).await;
    broker.enrol("bob", &["'files/**' --subscribe"]).await;
    let eve = broker.user("eve", &[]).await;
    broker.write("scan", noise(1, MIB));

    broker.run_as("ann", "receive 'files/**' --out in").await.exits(1).says("ann");
    let mut receiver = receiver(&broker, "--out in --count 1 --identity bob.identity").await;
    broker.run_as("bob", "send scan --to files/a").await.exits(1).says("publish");
    broker.run_as("ann", "send scan --to files/a").await.ok();
    receiver.wait().await.ok();
    assert_arrived(&broker, "scan", "in");

    // That a sender may write to a receiver opens no other inbox to it, and none to an identity without grants.
    for (client, inbox) in [(ann, "$inbox/bob:17/a+drop"), (eve, "$inbox/bob:17+drop/files")] {
        let outcome = async { client.publish(Publication::raw(inbox, "")).await?.await }.await;
        assert!(matches!(outcome, Err(Error::Refused(refusal)) if refusal.code == Code::Denied), "{inbox}");
    }
}

#[tokio::test]
async fn a_mistake_is_named_at_once() {
    let broker = Broker::start().await;
    broker.write("note", "hello");
    for (line, status, cause) in [
        ("send absent --to files/a", 1, "cannot send `absent`"),
        ("send /dev/null --to files/a", 1, "neither a file nor a folder"),
        ("send note --to 'files/*'", 2, "is a pattern"),
        ("send note --to files/a --paths 0", 2, "--paths"),
        ("send note --to files/a --fragment-size 2MiB", 2, "1KiB to 1MiB"),
        ("receive 'files/a*' --out in", 2, "column"),
        ("receive files --out note", 1, "cannot receive into `note`"),
    ] {
        broker.run(line).await.exits(status).says(cause);
    }
}
