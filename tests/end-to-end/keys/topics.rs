//! `topic`, `key`, `durable` and `bench` where there is a KMC.

use serde_json::json;

use super::{column, fields};
use crate::harness::{Shell, assert_mentions};
use crate::secure::Secure;

#[tokio::test]
async fn a_charter_is_made_shown_and_changed_where_it_may_be() {
    let broker = Secure::start().await;
    let flags = "--mode sealed --key-depth 2 --route-on /p:Pay/p:Ccy --ns p=urn:pay --session day --rotate-every 30d";
    broker.topic("pay", flags).await;
    broker.topic("news", "").await;

    let shown = fields(&broker, "topic show pay", "mode charter/key_depth charter/route_on charter/ns").await;
    assert_eq!(shown, json!(["sealed", 2, ["/p:Pay/p:Ccy"], { "p": "urn:pay" }]));
    assert_mentions(&broker.run("topic show pay").await.ok().text(), "/p:Pay/p:Ccy; ns p=urn:pay");
    assert_eq!(column(&broker, "topic list", "mode").await, json!(["open", "sealed"]));

    let change = "topic set pay --rotate-every never --vouch --keep 1d";
    let changed = fields(&broker, change, "charter/rotate_ms charter/vouch charter/session keep_ms").await;
    assert_eq!(changed, json!([0, true, "day", 86_400_000]));
    for fixed in ["pay --mode open", "pay --key-depth 1", "pay --route-on /a", "news --mode sealed"] {
        broker.run(&format!("topic set {fixed}")).await.exits(1);
    }
    broker.run("topic create other --mode sealed --route-on /p:a").await.exits(2).says("--ns p=");
    broker.run("topic create pay --mode signed").await.exits(1).says("exists");
    assert_eq!(column(&broker, "topic list", "mode").await, json!(["open", "sealed"]));
}

#[tokio::test]
async fn a_sealed_topics_name_can_be_given_to_an_open_one() {
    let broker = Secure::start().await;
    broker.topic("pay", "--mode sealed").await;
    broker.run("topic delete pay").await.ok();
    broker.pipe("<a/>", "pub pay/x").await.exits(1);

    assert_eq!(fields(&broker, "topic create pay", "mode charter").await, json!(["open", null]));

    broker.pipe("<a/>", "pub pay/x").await.ok();
    assert_eq!(column(&broker, "key list", "topic").await, json!([]));
}

#[tokio::test]
async fn history_outlives_a_rotation_until_its_keys_are_forgotten() {
    let broker = Secure::start().await;
    broker.topic("pay", "--mode sealed --key-depth 2").await;
    broker.enrol("acme", &["pay/acme/** --subscribe"]).await;
    broker.pipe("<old/>", "pub pay/acme").await.ok();

    broker.run_as("acme", "key rotate pay").await.exits(1);
    broker.run("key rotate pay").await.ok().says("epoch 2");
    broker.pipe("<new/>", "pub pay/acme").await.ok();

    assert_eq!(broker.run_as("acme", "replay 'pay/**'").await.ok().lines(), ["<old/>", "<new/>"]);
    assert_mentions(&broker.run("key list").await.ok().text(), "acme (pay/acme)");
    assert_eq!(broker.run_as("acme", "whoami --json").await.ok().column("keys"), json!([["pay"]]));

    broker.run("key forget pay --before 2").await.ok();

    assert_eq!(fields(&broker, "key list pay", "first_epoch epoch").await, json!([2, 2]));
    assert_eq!(broker.run_as("acme", "replay 'pay/**'").await.lines(), ["<new/>"]);
}

#[tokio::test]
async fn a_durable_is_its_owners_and_so_are_its_conditions_on_a_sealed_body() {
    let broker = Secure::start().await;
    broker.topic("pay", "--mode sealed").await;
    broker.enrol("ann", &["pay/** --subscribe"]).await;
    broker.pipe("<p>EUR</p>\n<p>CHF</p>", "pub pay/x --lines").await.ok();

    broker.run_as("ann", "durable create mine pay/y --xpath '/p = \"CHF\"' --from start").await.ok();
    broker.run_as("ann", "durable set mine --pattern 'pay/**'").await.ok();
    broker.run_as("ann", "durable seek mine --to start").await.ok();

    let own = broker.run_as("ann", "durable list --json").await.ok().json().remove(0);
    assert_eq!([&own["name"], &own["filters"]["xpath"][0]], ["mine", "/p = \"CHF\""]);
    assert_eq!(column(&broker, "durable list", "name").await, json!(["@ann/mine"]));
    let seen = broker.run("durable show @ann/mine").await.ok().text();
    assert!(seen.contains("sealed conditions") && !seen.contains("CHF"), "{seen}");
    broker.run("durable set @ann/mine --xpath /p").await.exits(1).says("owner");
    let read = broker.run_as("ann", "sub 'pay/**' --durable mine --xpath '/p = \"CHF\"' --count 1").await.ok();
    assert_eq!(read.lines(), ["<p>CHF</p>"]);
}

#[tokio::test]
async fn while_the_kmc_is_down_open_topics_are_made_and_whoami_answers() {
    let mut shell = Shell::new();
    let database = "--db sqlite:kmc.db --master-key master.key";
    shell.run(&format!("kmc init {database} --admin-out admin.identity")).await.ok();
    let mut kmc = shell.launch(&format!("kmc serve {database} --listen tcp://127.0.0.1:0"));
    let kmc_url = kmc.printed("ready\n").await.lines()[0].replace("listening ", "");
    shell.export("TIDINGS_IDENTITY", "admin.identity");
    shell.run(&format!("identity invite hub --broker --out hub.invite --url {kmc_url}")).await.ok();
    let mut broker = shell.launch(&format!("serve --listen tcp://127.0.0.1:0 --kmc {kmc_url} --invite hub.invite"));
    shell.export("TIDINGS_URL", &broker.printed("ready\n").await.lines()[0].replace("listening ", ""));

    // Stopped rather than ended, so that its port stays its own.
    kmc.signal(rustix::process::Signal::STOP);

    shell.run("topic create news --mode open").await.ok();
    assert_eq!(shell.run("whoami --json").await.ok().column("name"), json!(["admin"]));
    let mut sealing = shell.launch("topic create pay --mode sealed");
    let enrolling = ["new ann", "invite bob"].map(|it| shell.launch(&format!("identity {it} --out newcomer")));
    for mut command in enrolling {
        assert!(!command.wait().await.exits(1).says("Nothing was done").stderr.contains("may have"));
    }
    assert!(!shell.path("newcomer").exists());
    sealing.wait().await.exits(1).says("cannot be reached");
    assert_eq!(shell.run("topic list --json").await.ok().column("name"), json!(["news"]));
}

#[tokio::test]
async fn benches_run_on_protected_topics() {
    let broker = Secure::start().await;
    for (scenario, mode) in [("latency", "signed"), ("xpath -n 4 --size 64KiB", "sealed"), ("queue -n 8", "sealed")] {
        let line = format!("bench {scenario} --mode {mode} --time 100ms");
        assert_eq!(column(&broker, &line, "mode").await, json!([mode]));
    }
    assert_eq!(column(&broker, "key list", "topic").await, json!([]));
    assert_eq!(column(&broker, "topic list", "name").await, json!([]));
}
