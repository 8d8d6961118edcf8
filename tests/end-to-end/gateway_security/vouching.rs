//! The broker signs and seals in a user's name.

use std::path::Path;

use futures_util::FutureExt;
use serde_json::json;
use tidings_client::Publication;
use tidings_trust::{Protector, Wallet};
use tidings_wire::{Code, Draft, Limits, Record};
use tokio::io::AsyncWriteExt;

use super::{Stomp, gate, token, trusted_gate};
use crate::harness::{assert_mentions, soon};
use crate::insider::Wire;

const SEND: &str = "SEND\ndestination:/topic/pay/acme";
const BOTH: &str = "pay/** --publish --subscribe";

async fn in_transaction(mut stomp: Stomp, body: &str) -> Stomp {
    stomp.write("BEGIN\ntransaction:t", "").await;
    stomp.write(&format!("{SEND}\ntransaction:t"), body).await;
    stomp
}

fn holds(folder: &Path, text: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, text),
        false => std::fs::read(path).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes()),
    })
}

#[tokio::test]
async fn each_refusal_names_the_command_that_lifts_it() {
    let broker = gate().await;
    broker.topic("pay", "--mode sealed").await;
    let secret = token(&broker, "ada", &["pay/** --publish"]).await;
    for remedy in ["topic set pay --vouch", "grant gate 'pay/**' --subscribe"] {
        Stomp::log_in(&broker, &secret).await.refused(SEND, "<a/>", &format!("`tidings {remedy}`")).await;
        let stomp = in_transaction(Stomp::log_in(&broker, &secret).await, "<a/>").await;
        stomp.refused("COMMIT\ntransaction:t", "", &format!("`tidings {remedy}`")).await;
        broker.run(remedy).await.ok();
    }

    let mut stomp = in_transaction(Stomp::log_in(&broker, &secret).await, "<second/>").await;
    stomp.send("/topic/pay/acme", "<first/>").await;
    stomp.confirm("COMMIT\ntransaction:t", "").await;
    let stored = broker.run("replay pay/** --json").await.ok();
    assert_eq!(stored.column("body"), json!(["<first/>", "<second/>"]));
    assert_eq!(
        [stored.column("publisher"), stored.column("vouched_by")],
        [json!(["ada", "ada"]), json!(["gate", "gate"])]
    );
}

#[tokio::test]
async fn a_signed_topic_needs_no_grant_to_the_broker_and_names_each_publisher() {
    let broker = gate().await;
    broker.topic("pay", "--mode signed --vouch").await;
    let mut stomp = Stomp::log_in(&broker, &token(&broker, "ada", &[BOTH]).await).await;
    stomp.subscribe("/topic/pay/**\nselector:XPATH '/a'").await;
    stomp.send("/topic/pay/acme", "<b/>").await;
    stomp.send("/topic/pay/acme\npublisher:admin\nvouched-by:nobody", "<a/>").await;
    broker.pipe("<a/>", "pub pay/acme -H vouched-by=gate").await.ok();

    assert_eq!(stomp.message().await.author(), (Some("ada"), Some("gate")));
    assert_eq!(stomp.message().await.author(), (Some("admin"), None));
    stomp.refused(&format!("{SEND}\ncontent-type:text/xml"), "<a>", "not well-formed").await;
}

#[tokio::test]
async fn what_is_sealed_is_validated_and_reaches_neither_disk_nor_log() {
    let mut broker = trusted_gate("--schema sum.xsd").await;
    let secret = token(&broker, "ada", &[BOTH]).await;
    let mut stomp = in_transaction(Stomp::log_in(&broker, &secret).await, "<sum>918273645</sum>").await;
    stomp.subscribe("/topic/pay/**").await;
    stomp.confirm("COMMIT\ntransaction:t", "").await;
    stomp.send("/queue/pay/acme\nnote:legible", "<sum>918273645</sum>").await;
    broker.pipe("<sum>918273645</sum>", "pub pay/acme").await.ok();
    stomp.bodies(&["<sum>918273645</sum>"; 3]).await;

    let invalid = "<sum>918273645 euros</sum>";
    assert_mentions(&stomp.refused(SEND, invalid, "is not valid by version 1").await, "918273645");
    let stomp = in_transaction(Stomp::log_in(&broker, &secret).await, invalid).await;
    stomp.refused("COMMIT\ntransaction:t", "", "is not valid by version 1").await;
    let shown = broker.run("topic show pay --json").await.ok().text();
    let log = broker.stop().await.stderr;
    assert!(!shown.contains("918273645") && !log.contains("918273645"), "{shown}\n{log}");
    assert!(holds(&broker.path("data"), "legible") && !holds(&broker.path("data"), "918273645"));
}

#[tokio::test]
async fn rotations_in_mid_stream_lose_repeat_reorder_and_refuse_nothing() {
    let broker = trusted_gate("--replicas 1").await;
    let secret = token(&broker, "ada", &[BOTH]).await;
    // The topic's leader has each new key before this broker does.
    broker.run("identity invite far --broker --out far.invite").await.ok();
    let line = "serve --data far --name far --listen stomp://127.0.0.1:0 --listen tcp://127.0.0.1:0";
    let mut far = broker.launch(&format!("{line} --invite far.invite --join {}", broker.url));
    let url = far.printed("ready\n").await.lines().remove(0).replace("listening ", "");
    broker.run("grant far pay/** --subscribe").await.ok();
    let (mut sender, mut receiver) = (Stomp::at(&url, &secret).await, Stomp::at(&url, &secret).await);
    receiver.subscribe("/topic/pay/**").await;

    let mut rotating = std::pin::pin!(async {
        for _ in 0..8 {
            broker.run("key rotate pay").await.ok();
        }
    });
    let mut sent = 0;
    while rotating.as_mut().now_or_never().is_none() {
        let frames: String = (sent..sent + 9).map(|number| format!("{SEND}\n\n{number}\0")).collect();
        soon(sender.0.write_all(frames.as_bytes())).await.unwrap();
        sender = in_transaction(sender, &(sent + 9).to_string()).await;
        sender.confirm("COMMIT\ntransaction:t", "").await;
        sent += 10;
    }
    sender.send("/topic/pay/acme", "last").await;
    for number in 0..sent {
        receiver.bodies(&[&number.to_string()]).await;
    }
    receiver.bodies(&["last"]).await;
}

#[tokio::test]
async fn sealed_requests_are_answered_in_both_directions() {
    let broker = trusted_gate("").await;
    let (secret, native) = (token(&broker, "ada", &[BOTH]).await, broker.user("bob", &[BOTH]).await);
    let mut stomp = Stomp::log_in(&broker, &secret).await;
    let mut provider = native.serve("pay/native").await.unwrap();
    stomp.send("/topic/pay/native\nreply-to:/temp-queue/r", "rate?").await;
    let request = soon(provider.next()).await.unwrap().unwrap();
    assert_eq!(request.message().body(), b"rate?");
    soon(request.reply(Publication::raw("", "1.07"))).await.unwrap();
    let reply = stomp.message().await;
    assert_eq!((reply.body.as_str(), reply.author()), ("1.07", (Some("bob"), None)));

    stomp.subscribe("/topic/pay/stomp").await;
    let mut asking = broker.launch_as("bob", "request pay/stomp sum.xsd --deadline 1m");
    let inbox = stomp.message().await.header("reply-to").unwrap().to_owned();
    let other = Stomp::log_in(&broker, &token(&broker, "eve", &[BOTH]).await).await;
    other.refused(&format!("SEND\ndestination:{inbox}"), "0", "the identity that it was delivered to").await;
    Stomp::log_in(&broker, &secret).await.send(&inbox, "0.93").await;
    assert_mentions(&asking.wait().await.ok().text(), "0.93");
}

#[tokio::test]
async fn a_broker_with_the_key_validates_what_a_native_publisher_did_not() {
    let broker = trusted_gate("--schema sum.xsd").await;
    let identity = broker.identity("admin");
    let mut wire = Wire::open(&identity, &broker.url).await;
    let (wallet, limits) = (Wallet::new(identity, &wire.pass().await).unwrap(), Limits::default());
    let unchecked = |sequence, body: &str| {
        let (mut draft, mut plain, mut sealed) = (Draft::new("pay/acme", body.as_bytes()), Vec::new(), Vec::new());
        (draft.producer, draft.sequence) = (1, sequence);
        draft.encode(&mut plain);
        let (record, approve) = (Record::read(&plain).unwrap(), |_: &_| Ok::<(), String>(()));
        Protector::default().begin(&wallet, &limits, &mut sealed).push_validated(&record, 1, approve).unwrap();
        sealed
    };

    wire.publish(&unchecked(1, "<sum>1</sum>")).await.unwrap();
    let refusal = wire.publish(&unchecked(2, "<sum>plenty</sum>")).await.unwrap_err();
    assert_eq!((refusal.code, refusal.message.contains("plenty")), (Code::Invalid, false));
}
