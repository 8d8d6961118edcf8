//! Certificates as OpenSSL's client sees them, while they are renewed.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tidings_trust::Identity;

use crate::harness::{Process, Shell, assert_mentions};

/// Standard output, if it succeeds.
fn openssl(shell: &Shell, line: &str) -> Option<String> {
    let mut command = Command::new("openssl");
    let output =
        command.args(line.split_whitespace()).current_dir(shell.path("")).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn shell_with_openssl() -> Option<Shell> {
    let shell = Shell::new();
    if openssl(&shell, "version").is_some_and(|version| version.starts_with("OpenSSL 3")) {
        return Some(shell);
    }
    assert_ne!(std::env::var("TIDINGS_TEST_TOOLS").as_deref(), Ok("required"), "OpenSSL 3 is not installed");
    crate::skip::say("the checks of certificates need OpenSSL 3");
    None
}

/// Makes `NAME.pem` and `NAME.key`, with `NAME` as the subject.
fn make(shell: &Shell, name: &str, more: &str) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(shell, &format!("{new} -subj /CN={name} -out {name}.pem -keyout {name}.key {more}")).unwrap();
}

fn make_pairs(shell: &Shell, names: &[&str]) {
    make(shell, "ca", "");
    let by_ca = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    names.iter().for_each(|name| make(shell, name, by_ca));
    install(shell, names[0], "pem");
    install(shell, names[0], "key");
}

fn install(shell: &Shell, name: &str, ending: &str) {
    fs::copy(shell.path(&format!("{name}.{ending}")), shell.path(&format!("live.{ending}"))).unwrap();
}

/// The subject of the certificate at a URL, if `ca.pem` and `check` accept it.
fn shown(shell: &Shell, url: &str, check: &str) -> Option<String> {
    let address = url.split_once("://").unwrap().1;
    let said = openssl(shell, &format!("s_client -connect {address} -CAfile ca.pem -verify_return_error {check}"))?;
    Some(said.lines().find(|line| line.starts_with("subject="))?.rsplit('=').next()?.trim().to_owned())
}

async fn serve(shell: &Shell, flags: &str) -> (Process, Vec<String>) {
    let mut broker =
        shell.launch(&format!("serve --data data --listen tls://127.0.0.1:0 --listen stomps://127.0.0.1:0 {flags}"));
    let lines = broker.printed("ready\n").await.lines();
    (broker, lines.iter().filter_map(|line| line.strip_prefix("listening ")).map(str::to_owned).collect())
}

const OWN: &str = "--set tls.certificate=live.pem --set tls.key=live.key";

#[tokio::test]
async fn every_listener_takes_up_a_renewed_certificate_and_connections_survive() {
    let Some(mut shell) = shell_with_openssl() else { return };
    make_pairs(&shell, &["first", "second"]);
    let (mut broker, urls) = serve(&shell, OWN).await;
    shell.export("TIDINGS_URL", &format!("{}?ca=ca.pem", urls[0]));
    let all_show = |name: &str| {
        for (url, version) in urls.iter().zip(["-tls1_3", "-tls1_2"]) {
            assert_eq!(shown(&shell, url, &format!("-verify_ip 127.0.0.1 {version}")).as_deref(), Some(name));
        }
    };
    let mut subscriber = shell.launch("sub news --count 1 --client-name patient");
    subscriber.printed("subscribed").await;
    let its_id = async || {
        let clients = shell.run("client list --json").await.ok().json();
        clients.iter().find(|client| client["name"] == "patient").unwrap()["id"].clone()
    };
    let id = its_id().await;
    all_show("first");

    shell.write("live.pem", &fs::read(shell.path("second.pem")).unwrap()[..200]);
    assert_mentions(&broker.printed("cut short").await.stderr, "keeping the earlier certificate");
    all_show("first");
    install(&shell, "second", "pem");
    broker.printed("the key is not that of").await;
    all_show("first");
    install(&shell, "second", "key");
    broker.printed("reloaded the certificate").await;
    all_show("second");

    assert_eq!(its_id().await, id);
    shell.pipe("<a/>", "pub news").await.ok();
    assert_eq!(subscriber.wait().await.ok().lines(), ["<a/>"]);
    shell.run(&format!("topic list --url {}", urls[0])).await.exits(1).says("?ca=FILE");
}

#[tokio::test]
async fn with_a_kmc_the_operators_certificate_is_for_those_without_an_identity() {
    let Some(shell) = shell_with_openssl() else { return };
    make_pairs(&shell, &["first"]);
    let (mut broker, urls) = serve(&shell, &format!("{OWN} --kmc embedded")).await;

    broker.signal(Signal::HUP);
    broker.printed("reloaded the certificate").await;

    assert_eq!(shown(&shell, &urls[1], "-verify_ip 127.0.0.1").as_deref(), Some("first"));
    shell.run("whoami --identity data/admin.identity").await.ok();
    shell.run(&format!("topic list --url {}?ca=ca.pem", urls[0])).await.exits(1).says("--identity");
}

#[tokio::test]
async fn the_issued_certificate_names_the_listeners_hosts_and_follows_them() {
    let Some(shell) = shell_with_openssl() else { return };
    let (broker, urls) = serve(&shell, "--kmc embedded").await;
    shell.write("ca.pem", &Identity::load(shell.path("data/admin.identity")).unwrap().anchor().authority);
    let accepted = |url: &str| {
        ["-verify_ip 127.0.0.1", "-verify_hostname localhost", "-verify_hostname news.example"]
            .map(|check| shown(&shell, url, &format!("-x509_strict {check}")).is_some())
    };
    assert_eq!(accepted(&urls[1]), [true, true, false]);
    drop(broker);

    let (_broker, urls) = serve(&shell, "--set tls.hosts=news.example").await;
    assert_eq!(accepted(&urls[1]), [true, true, true]);
}
