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
    next_large(&mut consumer).await.envelope().reject("blurred");

    let letter = next_large(&mut dead).await;
    assert!(read(&letter).await == body);
    broker.run("revoke ann scans/north/**").await.ok();
    refusal(read_from(&letter, 0).await, Code::Denied);
}
