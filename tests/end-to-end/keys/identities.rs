//! `identity`, `whoami` and `token`

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tidings_client::Identity;

use super::{column, fields};
use crate::harness::{Shell, assert_mentions};
use crate::secure::Secure;

/// Another machine, with no variables set, to which the admin has sent a file.
fn partner_with(broker: &Secure, file: &str) -> Shell {
    let partner = Shell::new();
    partner.write(file, fs::read(broker.path(file)).unwrap());
    partner
}

#[tokio::test]
async fn an_invitation_is_all_that_a_partner_needs_and_serves_once() {
    let broker = Secure::start().await;
    broker.run("identity invite acme --out acme.invite").await.ok().says(&broker.url);
    broker.run("grant acme 'news/**' --publish").await.ok();
    assert_eq!(column(&broker, "identity list", "state").await[0], "invited");
    let partner = partner_with(&broker, "acme.invite");
    partner.run("whoami --identity acme.invite").await.exits(2).says("identity accept");

    assert_eq!(partner.run("identity accept acme.invite --out me").await.ok().text(), "");

    assert_eq!(partner.pipe("<a/>", "pub news/x --identity me").await.ok().text(), "news/x 1\n");
    assert_eq!(partner.run("whoami --identity me --json").await.ok().column("name"), json!(["acme"]));
    for secret in [broker.path("acme.invite"), partner.path("me")] {
        assert_eq!(fs::metadata(secret).unwrap().permissions().mode() & 0o777, 0o600);
    }
    partner.run("identity accept acme.invite --out thief").await.exits(1);
    assert_eq!(partner.list(""), ["acme.invite", "me"]);
}

#[tokio::test]
async fn an_accept_that_was_cut_short_is_run_again() {
    let broker = Secure::start().await;
    broker.run("identity invite acme --out acme.invite").await.ok();
    // What it leaves if it is killed before the KMC hears of it.
    let unsent = Identity::generate("acme", broker.identity("admin").anchor().clone());
    unsent.save(broker.path("acme.identity")).unwrap();

    // The second run is as one whose first answer was lost.
    for _ in 0..2 {
        broker.run("identity accept acme.invite --out acme.identity").await.ok();
        assert_eq!(broker.run_as("acme", "whoami --json").await.ok().column("key"), json!([unsent.key()]));
    }

    broker.run("identity revoke acme").await.ok();
    broker.run("identity accept acme.invite --out acme.identity").await.exits(1);
    assert_eq!(broker.identity("acme").key(), unsent.key());
}

#[tokio::test]
async fn no_file_is_overwritten_and_none_is_left_by_a_refusal() {
    let broker = Secure::start().await;
    broker.enrol("ann", &[]).await;
    broker.run("identity invite acme --out acme.invite").await.ok();
    broker.write("anchor", broker.run("identity anchor").await.ok().stdout);
    let (files, ann) = (broker.list(""), broker.identity("ann").key());

    for command in ["new bob", "new ann", "invite bob", "accept acme.invite", "make bob --anchor anchor"] {
        broker.run(&format!("identity {command} --out ann.identity")).await.exits(1).says("another --out");
    }
    broker.run("identity accept acme.invite --out acme.invite").await.exits(1).says("another --out");
    broker.run("identity new bob --out absent/bob").await.exits(1).says("absent/bob");
    broker.run("identity new ann --out twin").await.exits(1).says("ann");
    broker.run_as("ann", "identity invite bob --out bob.invite").await.exits(1).says("admin");

    assert_eq!((broker.list(""), broker.identity("ann").key()), (files, ann));
    assert_eq!(column(&broker, "identity list", "name").await, json!(["acme", "admin", "ann", "tidings"]));
}

#[tokio::test]
async fn an_identity_made_offline_is_enrolled_by_its_public_half() {
    let broker = Secure::start().await;
    broker.write("anchor", broker.run("identity anchor").await.ok().stdout);
    let partner = partner_with(&broker, "anchor");

    let make = format!("identity make acme --anchor anchor --out me --url {}", broker.url);
    let public = partner.run(&make).await.ok().text();
    assert_eq!(partner.run("identity public --identity me").await.ok().text(), public);
    partner.run("whoami --identity me").await.exits(1);
    broker.run(&format!("identity enrol acme {public}")).await.ok();

    assert_mentions(&partner.run("whoami --identity me").await.ok().text(), "acme");
}

#[tokio::test]
async fn files_are_read_as_editors_and_shells_save_them() {
    let broker = Secure::start().await;
    let anchor = broker.run("identity anchor").await.ok().text();
    let identity = fs::read_to_string(broker.path("admin.identity")).unwrap();
    let forms = |text: &str| -> [Vec<u8>; 3] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
        [windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    };

    for (number, (anchor, identity)) in forms(&anchor).into_iter().zip(forms(&identity)).enumerate() {
        broker.write("anchor", anchor);
        broker.write("saved.identity", identity);
        broker.run(&format!("identity make made --anchor anchor --out {number}.identity")).await.ok();
        assert_eq!(broker.identity(&number.to_string()).anchor(), broker.identity("admin").anchor());
        assert_eq!(broker.run_as("saved", "whoami --json").await.ok().column("name"), json!(["admin"]));
    }
}

#[tokio::test]
async fn a_quota_is_set_one_limit_at_a_time_and_revoking_ends_a_connection() {
    let broker = Secure::start().await;
    broker.enrol("ann", &["news/** --subscribe"]).await;
    broker.run("identity set ann --max-connections 3 --max-rate 50").await.ok();
    broker.run("identity set ann --max-rate 0").await.ok();
    let quota = broker.run_as("ann", "whoami --json").await.ok().column("quota");
    assert_eq!(quota, json!([{ "connections": 3, "rate": 0 }]));
    assert_mentions(&broker.run("identity list").await.ok().text(), "connections 3, rate unlimited");
    let mut reader = broker.launch_as("ann", "sub 'news/**' --client-name desk");
    reader.printed("subscribed\n").await;
    assert_eq!(fields(&broker, "client show desk", "identity").await, json!(["ann"]));

    broker.run("identity revoke ann").await.ok();

    reader.wait().await.exits(1);
    broker.run_as("ann", "whoami").await.exits(1);
    assert_eq!(column(&broker, "identity list", "state").await, json!(["active", "revoked", "active"]));
}

#[tokio::test]
async fn a_token_is_printed_once_and_nowhere_else() {
    let broker = Secure::start().await;
    broker.enrol("app", &[]).await;

    let made = broker.run("token new app --until 2d").await.ok();
    let [token] = &made.lines()[..] else { panic!("expected one line") };
    let own = broker.run_as("app", "token new --json").await.ok().json().remove(0);

    assert!(token.starts_with("tidings_") && own["token"] != **token);
    broker.run_as("app", "token new admin").await.exits(1);
    assert_eq!(column(&broker, "token list", "identity").await, json!(["app", "app"]));
    let mistaken = broker.run(&format!("token revoke {token}")).await.exits(2).says("token list");
    let listings = [broker.run("token list --json").await.text(), broker.run("audit --json").await.text()];
    assert!(![made.stderr, mistaken.stderr].iter().chain(&listings).any(|text| text.contains(token)));

    broker.run(&format!("token revoke {}", own["id"])).await.ok();
    assert!(fields(&broker, "token list", "until").await[0].is_string());
}
