//! Signed and sealed topics.

use std::fs;

use tidings_client::{Code, Consumer, Filters};

use super::*;
use crate::harness::{assert_mentions, refusal};
use crate::secure::Secure;

fn is_on_disk(broker: &Broker, bytes: &[u8]) -> bool {
    let files = walkdir::WalkDir::new(broker.path("data/logs")).into_iter().flatten();
    files.filter_map(|file| fs::read(file.path()).ok()).any(|content| memchr::memmem::find(&content, bytes).is_some())
}

#[tokio::test]
async fn it_is_signed_or_sealed_and_filters_still_say_that_they_cannot_read_it() {
    let broker = Secure::with(&[LIMIT]).await;
    for (mode, flags, length) in [("signed", "", 100 * KIB), ("sealed", "--route-on /list/@to", 200 * KIB)] {
        broker.topic(mode, &format!("--mode {mode} {flags}")).await;
        let (admin, body) = (broker.client_as("admin").await, document(length).replace("item", &mode[..4]));
        let routed = Selection::new(mode).filtered(Filters::new().xpath("/list[@to = 'ann']"));
        let mut filtered = admin.subscribe(routed).await.unwrap();

        store(&admin, Publication::xml(mode, &body)).await.unwrap();

        let large = first_large(&admin, mode).await;
        assert_eq!(
            (large.envelope().publisher(), large.envelope().content_type()),
            (Some("admin"), Some("application/xml"))
        );
        assert!(read(&large).await == body.as_bytes());
        assert_mentions(&next(&mut filtered).await.to_string(), "filters read at most 64KiB");
        for telltale in [&body.as_bytes()[..100], blake3::hash(body.as_bytes()).as_bytes()] {
            assert_eq!(is_on_disk(&broker, telltale), mode == "signed");
        }
    }
}

#[tokio::test]
async fn grants_hold_for_fragments_and_a_sealed_dead_letter_can_be_fetched() {
    let (broker, body) = (Secure::with(&[LIMIT]).await, noise(200 * KIB));
    broker.topic("scans", "--mode sealed").await;
    let ann = broker.user("ann", &["scans/north/** --publish --subscribe"]).await;
    refusal(store(&ann, Publication::raw("scans/south/1", &body)).await, Code::Denied);
    let mut dead = ann.subscribe("dead-letters/ann/**").await.unwrap();
    let mut consumer = ann.subscribe(Selection::new("scans/**").consumed_by(Consumer::durable("all"))).await.unwrap();

    store(&ann, Publication::raw("scans/north/1", &body)).await.unwrap();
    let original = next_large(&mut consumer).await;
    original.envelope().reject("blurred");

    let letter = next_large(&mut dead).await;
    assert!(read(&letter).await == body);
    broker.run("revoke ann scans/north/**").await.ok();
    refusal(read_from(&original, 0).await, Code::Denied);
    assert!(matches!(read_from(&letter, 0).await, Err(Error::Corrupt(cause)) if cause.contains("no grant")));
}

#[tokio::test]
async fn a_transfer_outlives_a_rotation_and_is_its_identitys_alone() {
    let (broker, body) = (Secure::with(&[LIMIT]).await, noise(1000 * KIB));
    broker.topic("scans", "--mode sealed").await;
    let (admin, ann) = (broker.client_as("admin").await, broker.user("ann", &["scans/** --publish"]).await);
    let (upload, go_on) = Fickle::upload(&body);

    let (receipt, ()) = tokio::join!(soon(ann.upload(Publication::raw("scans", ""), upload)), async {
        eventually("it is under way", async || stored_bytes(&admin, "scans").await > 300 * KIB).await;
        broker.run("key rotate scans").await.ok();
        store(&admin, Publication::raw("scans", &body)).await.unwrap();
        go_on.send(false).unwrap();
    });

    assert_eq!(receipt.unwrap().await.unwrap().position, 2);
    assert!(stored_bytes(&admin, "scans").await > 2 * body.len());
    let mut all = admin.subscribe(Selection::replay("scans")).await.unwrap();
    for publisher in ["admin", "ann"] {
        let large = next_large(&mut all).await;
        assert!(large.envelope().publisher() == Some(publisher) && read(&large).await == body);
    }
}
