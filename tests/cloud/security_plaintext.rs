//! Looks for a sealed topic's plaintext wherever brokers keep or pass anything. An open topic shows that it would be seen.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use tidings_client::{Client, Code, Consumer, Error, Filters, Inquiry, Publication, Selection, Start};

use crate::databases::Database;
use crate::harness::consuming::{store, take};
use crate::harness::{refusal, soon};
use crate::insider::Relay;
use crate::rig::{Cloud, Kmc, REPLICATED, require, until};

/// Where each kind of plaintext is seen if its topic is open.
const IN_THE_OPEN: [(&str, &[&str]); 12] = [
    ("body", &["files", "archive", "clients", "brokers"]),
    ("attachment", &["files", "archive", "clients", "brokers"]),
    ("routed", &["files", "archive", "clients", "brokers"]),
    ("transaction", &["files", "archive", "clients", "brokers"]),
    ("request", &["files", "archive", "clients", "brokers"]),
    ("reply", &["clients", "brokers"]),
    ("failure", &["clients", "brokers"]),
    ("dead", &["files", "archive", "clients", "brokers"]),
    ("broken", &["clients"]),
    ("xpath", &["clients"]),
    ("regex", &["clients"]),
    ("durable", &["files", "clients", "brokers"]),
];

fn marker(topic: &str, kind: &str) -> String {
    format!("Secret{kind}Of{topic}Topic")
}

/// As it is, and as a log or a packet of JSON would show bytes.
fn forms(marker: &str) -> Vec<String> {
    let listed = |show: fn(u8) -> String, between| marker.bytes().map(show).collect::<Vec<_>>().join(between);
    let mut forms = vec![marker.to_owned(), listed(|byte| format!("{byte:02x}"), "")];
    forms.extend([",", ", "].map(|between| listed(|byte| byte.to_string(), between)));
    for whole_groups in (0..3).map(|skipped| marker.as_bytes()[skipped..].as_chunks::<3>().0.as_flattened()) {
        forms.extend([STANDARD_NO_PAD.encode(whole_groups), URL_SAFE_NO_PAD.encode(whole_groups)]);
    }
    forms
}

/// Does all that there is to do with a topic, through brokers of which at most one leads it.
async fn exercise(cloud: &Cloud, topic: &str, [publisher, reader, provider]: &[Client; 3]) {
    let secret = |kind| marker(topic, kind);
    let document = |kind| format!("<m><to>{}</to><text>{}</text></m>", secret("routed"), secret(kind));
    let either = |kind| format!("/m[to = '{}' or to = '{}']", secret("routed"), secret(kind));
    let (path, calls) = (format!("{topic}/all"), format!("{topic}/calls"));
    let filters = Filters::new().xpath(either("xpath")).regex(format!("<m>|{}", secret("regex")));
    let mut live = soon(reader.subscribe(Selection::new(&path).filtered(filters.clone()))).await.unwrap();
    let durable = Selection::new(&path).filtered(Filters::new().xpath(either("durable")));
    let mut durable = soon(reader.subscribe(durable.consumed_by(Consumer::durable(topic)))).await.unwrap();

    let body = document("body");
    let message = Publication::xml(&path, &body).id(topic).attach("invoice", "text/plain", secret("attachment"));
    store(publisher, message).await.unwrap();
    let message = take(&mut live).await;
    assert_eq!(message.body(), body.as_bytes());
    assert_eq!(message.attachments().next().unwrap().bytes, secret("attachment").as_bytes());
    refusal(store(publisher, Publication::xml(&path, &format!("<{}>", secret("broken")))).await, Code::BadXml);

    let mut transaction = reader.transaction();
    transaction.consume(&take(&mut durable).await);
    transaction.publish(Publication::xml(&format!("{topic}/made"), &document("transaction"))).unwrap();
    transaction.publish(Publication::xml("other", "<done/>")).unwrap();
    soon(transaction.commit()).await.unwrap();

    store(publisher, Publication::xml(&path, &document("dead"))).await.unwrap();
    take(&mut durable).await.reject("it is not wanted");
    let letters = Selection::new(format!("dead-letters/admin/{topic}")).starting(Start::Oldest);
    assert_eq!(take(&mut soon(provider.subscribe(letters)).await.unwrap()).await.body(), document("dead").as_bytes());

    let (mut requests, request) = (soon(provider.serve(calls.as_str())).await.unwrap(), document("request"));
    let answering = async {
        requests.next().await.unwrap().unwrap().reply(Publication::xml("", &document("reply"))).await.unwrap();
        requests.next().await.unwrap().unwrap().fail(&secret("failure")).await.unwrap();
    };
    let call = async || publisher.call(Publication::xml(&calls, &request), Duration::from_secs(60)).await;
    let ((), (reply, failure)) = soon(async { tokio::join!(answering, async { (call().await, call().await) }) }).await;
    assert_eq!(reply.unwrap().body(), document("reply").as_bytes());
    assert!(matches!(&failure, Err(Error::Failed(reason)) if *reason == secret("failure")), "{failure:?}");

    cloud[0].run(&format!("key rotate {topic}")).await.exits(i32::from(topic == "open"));
    let mut again = soon(provider.subscribe(Selection::replay(&path).filtered(filters))).await.unwrap();
    assert_eq!(take(&mut again).await.body(), body.as_bytes());
    assert_eq!(soon(provider.get(topic)).await.unwrap().body(), body.as_bytes());
    soon(reader.admin().why(topic, Inquiry::From(Start::Oldest))).await.unwrap();
    for listing in ["subscription list", "durable list"] {
        cloud[1].run(listing).await.ok();
    }
}

fn files_in(folder: &Path) -> Vec<u8> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|file| file.file_name() != "reserve");
    files.filter_map(|file| fs::read(file.path()).ok()).collect::<Vec<_>>().concat()
}

#[tokio::test]
async fn no_plaintext_of_a_sealed_topic_reaches_a_broker() {
    let (relays, archive) = ([Relay::new().await, Relay::new().await, Relay::new().await], Database::sqlite());
    let flags = format!("{REPLICATED} --set log.level=trace").leak();
    let mut cloud = Cloud::empty(flags, None).await.under(Kmc::start().await);
    for relay in &relays {
        relay.admit(cloud.kmc().identity_file("admin"));
    }
    for _ in &relays {
        cloud.add_behind(Some(&relays)).await;
    }
    cloud.settle().await;
    for topic in ["open", "sealed --mode sealed --route-on /m/to", "other"] {
        cloud[0].run(&format!("topic create {topic} --archive {}", archive.url)).await.ok();
    }
    let clients = [cloud[0].client().await, cloud[1].client().await, cloud[2].client().await];

    for topic in ["open", "sealed"] {
        exercise(&cloud, topic, &clients).await;
        let count = format!("SELECT CAST(count(*) AS TEXT) FROM tidings_messages WHERE topic = '{topic}'");
        until("all is archived", async || require(archive.query(&count).await, |rows| rows == &["5"])).await;
    }

    // Stopping adds checkpoints, but may also remove files.
    let mut files: Vec<_> = cloud.iter().flat_map(|member| files_in(&member.path("data"))).collect();
    let mut logs = Vec::new();
    for member in cloud.iter_mut() {
        logs.extend(member.stop().await.stderr.into_bytes());
        files.extend(files_in(&member.path("data")));
    }
    let archive = files_in(Path::new(archive.url.strip_prefix("sqlite://").unwrap()).parent().unwrap());
    let [clients, brokers] = [false, true].map(|whose| relays.each_ref().map(|relay| relay.traffic(whose)).concat());
    let places = [("files", files), ("logs", logs), ("archive", archive), ("clients", clients), ("brokers", brokers)];
    let sightings = |text: &str| {
        let holds =
            |bytes: &[u8]| forms(text).iter().any(|form| memchr::memmem::find(bytes, form.as_bytes()).is_some());
        places.iter().filter(|(_, bytes)| holds(bytes)).map(|(place, _)| *place).collect::<BTreeSet<_>>()
    };

    for (kind, expected) in IN_THE_OPEN {
        let seen = sightings(&marker("open", kind));
        assert!(expected.iter().all(|place| seen.contains(place)), "the probe finds the open {kind} only in {seen:?}");
        assert_eq!(sightings(&marker("sealed", kind)), BTreeSet::new(), "the sealed {kind} is in plain");
    }
    // No body is logged even of an open topic, but names are.
    assert!(sightings("admin/sealed").contains("logs"));
}
