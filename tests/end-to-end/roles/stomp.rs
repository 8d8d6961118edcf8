//! Every role tries every operation through STOMP, with a token.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{ROLES, cast};
use crate::harness::soon;
use crate::secure::Secure;

/// Each operation as its frames, of which the last asks for a receipt, with the roles that may.
const OPERATIONS: [(&[&str], &str); 8] = [
    (&["SEND\ndestination:/topic/pay/acme"], "writer member"),
    (&["SEND\ndestination:/queue/pay/jobs"], "writer member"),
    (
        &["BEGIN\ntransaction:t", "SEND\ndestination:/topic/pay/acme\ntransaction:t", "COMMIT\ntransaction:t"],
        "writer member",
    ),
    (&["SUBSCRIBE\nid:1\ndestination:/topic/pay/acme"], "reader member"),
    (&["SUBSCRIBE\nid:1\ndestination:/topic/pay/**\nfrom:start"], "reader member"),
    (&["SUBSCRIBE\nid:1\ndestination:/topic/pay/acme\nactivemq.subscriptionName:mine"], "reader member"),
    (&["SUBSCRIBE\nid:1\ndestination:/queue/pay/jobs"], "reader member"),
    (&["SUBSCRIBE\nid:1\ndestination:/topic/dead-letters/admin/**"], ""),
];

/// The ERROR frame, if one comes before the receipt.
async fn attempt(url: &str, token: &str, frames: &[&str]) -> Result<(), String> {
    let mut stream = BufReader::new(TcpStream::connect(url.strip_prefix("stomp://").unwrap()).await.unwrap());
    let connect = format!("CONNECT\naccept-version:1.2\nclient-id:app\npasscode:{token}");
    let all = format!("{connect}\n\n\0{}\nreceipt:done\n\n\0", frames.join("\n\n\0"));
    stream.write_all(all.as_bytes()).await.unwrap();
    loop {
        let mut frame = Vec::new();
        assert_ne!(soon(stream.read_until(0, &mut frame)).await.unwrap(), 0, "the broker hung up without a word");
        match String::from_utf8_lossy(&frame).trim_start() {
            receipt if receipt.starts_with("RECEIPT") => return Ok(()),
            error if error.starts_with("ERROR") => return Err(error.to_owned()),
            _ => {}
        }
    }
}

async fn each_role_does_only_what_it_may(flags: &str, for_the_broker: Option<&str>) {
    let broker = Secure::serving("--name gate --listen stomp://127.0.0.1:0").await;
    let url = broker.listening("stomp");
    cast(&broker, flags).await;
    if let Some(grant) = for_the_broker {
        broker.run(&format!("grant gate {grant}")).await.ok();
    }
    let mut tokens = vec![("stranger", "tidings_guess".to_owned())];
    for (role, _) in ROLES {
        tokens.push((role, broker.run(&format!("token new {role}")).await.ok().lines().remove(0)));
    }

    let mut wrong = Vec::new();
    for (role, token) in &tokens {
        for (frames, allowed) in OPERATIONS {
            let (outcome, may) = (attempt(url, token, frames).await, allowed.split(' ').any(|name| name == *role));
            let is_refusal = |error: &String| error.contains(if *role == "stranger" { "token" } else { "grant" });
            if !outcome.as_ref().map_or_else(|error| !may && is_refusal(error), |()| may) {
                wrong.push(format!("{role} sent {frames:?}: {outcome:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn on_an_open_topic() {
    each_role_does_only_what_it_may("", None).await;
}

#[tokio::test]
async fn on_a_signed_topic_for_which_brokers_vouch() {
    each_role_does_only_what_it_may("--mode signed --vouch", None).await;
}

#[tokio::test]
async fn on_a_sealed_topic_whose_key_the_broker_has() {
    each_role_does_only_what_it_may("--mode sealed --vouch", Some("pay/** --subscribe")).await;
}
