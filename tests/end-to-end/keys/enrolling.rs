//! The mistakes that are easy to make with brokers' identities, and with a KMC that is a process of its own.

use serde_json::json;

use super::column;
use crate::harness::{Process, Shell};
use crate::secure::Secure;

const SERVE: &str = "serve --listen tcp://127.0.0.1:0";
const SECOND_CLOUD: &str = "SEPARATE CLOUD";
const KMC_URL: &str = "need a broker's URL as --url";

async fn url_of(server: &mut Process) -> String {
    server.printed("ready\n").await.lines()[0].replace("listening ", "")
}

/// A KMC, and a shell whose commands go to it as its admin.
async fn lone_kmc() -> (Shell, Process, String) {
    let mut shell = Shell::new();
    let database = "--db sqlite:kmc.db --master-key master.key";
    shell.run(&format!("kmc init {database} --admin-out admin.identity")).await.ok();
    let mut kmc = shell.launch(&format!("kmc serve {database} --listen tcp://127.0.0.1:0"));
    let url = url_of(&mut kmc).await;
    shell.export("TIDINGS_IDENTITY", "admin.identity");
    shell.export("TIDINGS_URL", &url);
    (shell, kmc, url)
}

async fn invite_broker(shell: &Shell, name: &str) {
    let invited = shell.run(&format!("identity invite {name} --broker --out {name}.invite")).await.ok();
    assert!(!invited.stderr.contains(KMC_URL));
}

fn serve(shell: &Shell, name: &str, flags: &str) -> Process {
    shell.launch(&format!("{SERVE} --data {name} --invite {name}.invite {flags}"))
}

#[tokio::test]
async fn an_embedded_kmc_does_not_revoke_its_own_broker() {
    let mut broker = Secure::start().await;
    broker.enrol("ann", &[]).await;

    broker.run("identity revoke tidings").await.exits(1).says("the broker that the KMC runs in");
    broker.restart().await;
    broker.run("identity revoke tidings").await.exits(1).says("the broker that the KMC runs in");

    broker.run("identity revoke ann").await.ok();
    broker.run_as("ann", "whoami").await.exits(1);
    assert_eq!(column(&broker, "identity list", "state").await, json!(["active", "revoked", "active"]));
}

#[tokio::test]
async fn an_invitation_of_the_wrong_kind_is_not_used_up() {
    let broker = Secure::start().await;
    let invited = broker.run("identity invite ann --out ann.invite").await.ok();
    invite_broker(&broker, "paris").await;
    let join = format!("--join {}", broker.url);

    serve(&broker, "ann", &join).wait().await.exits(1).says("invites a user").says("--broker");
    broker.run("identity accept paris.invite --out paris.identity").await.exits(2).says("serve --invite paris.invite");

    assert!(!broker.path("ann/broker.identity").exists() && !broker.path("paris.identity").exists());
    let accepted = broker.run("identity accept ann.invite --out ann.identity").await.ok();
    assert!(!invited.stderr.contains(KMC_URL) && !accepted.stderr.contains(KMC_URL));
    assert!(!serve(&broker, "paris", &join).printed("started").await.stderr.contains(SECOND_CLOUD));
}

#[tokio::test]
async fn a_broker_that_begins_a_second_cloud_is_warned_and_can_still_join() {
    let (shell, _kmc, kmc_url) = lone_kmc().await;
    let kmc = format!("--kmc {kmc_url}");
    invite_broker(&shell, "first").await;
    invite_broker(&shell, "second").await;
    let mut first = serve(&shell, "first", &kmc);
    let first_url = url_of(&mut first).await;
    assert!(!first.printed("started").await.stderr.contains(SECOND_CLOUD));

    let mut second = serve(&shell, "second", &kmc);
    let second_url = url_of(&mut second).await;
    second.printed(SECOND_CLOUD).await.says("--join URL").says("first");
    // Its catalog now holds a policy.
    shell.run(&format!("identity new ann --out ann.identity --url {second_url}")).await.ok();
    drop(second);

    let mut second = serve(&shell, "second", &format!("{kmc} --join {first_url}"));
    second.printed("ready\n").await;
    assert_eq!(shell.run(&format!("cloud status --json --url {first_url}")).await.ok().json().len(), 2);
}

#[tokio::test]
async fn a_users_file_that_holds_the_kmcs_url_is_warned_of() {
    let (shell, _kmc, _) = lone_kmc().await;
    for line in ["new ann --out ann.identity", "invite bob --out bob.invite", "accept bob.invite --out bob.identity"] {
        shell.run(&format!("identity {line}")).await.ok().says(KMC_URL);
    }
}

#[tokio::test]
async fn a_change_that_is_recorded_is_not_put_in_doubt() {
    let (shell, _kmc, kmc_url) = lone_kmc().await;
    invite_broker(&shell, "hub").await;
    let mut hub = serve(&shell, "hub", &format!("--kmc {kmc_url}"));
    shell.run(&format!("identity new ann --out ann.identity --url {}", url_of(&mut hub).await)).await.ok();
    shell.run("identity set ann --max-rate 5").await.ok();
    drop(hub);

    let invited = shell.run("identity invite bob --out bob.invite").await.exits(1);

    assert!(!invited.says("is recorded").says("bob.invite is kept").stderr.contains("may have"));
    assert!(shell.path("bob.invite").exists());
}
