//! The broker's side of request and reply: who counts as a responder, and what an inbox is.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Code, Error, Filters, Publication, Selection, Storage};

use super::watch_dead_letters;
use crate::harness::consuming::{AGES, create, describe, header, job, jobs, store, stored, take};
use crate::harness::{Broker, eventually, messages, refusal, soon};

const INBOX: &str = "$inbox/mine/**";

fn reply(body: &str) -> Publication<'_> {
    Publication::raw("$inbox/mine/1", body)
}

#[tokio::test]
async fn a_request_that_no_filter_takes_is_refused_and_not_stored() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let taking = |xpath| jobs().filtered(Filters::new().xpath(xpath));
    create(&client, "d", taking("/job"), DurableOptions::new().group()).await;
    let _live = client.subscribe(taking("/quote")).await.unwrap();

    refusal(soon(client.call(Publication::xml("jobs", "<other/>"), AGES)).await, Code::NoResponder);

    let _waiting =
        [client.request(job(), AGES).await, client.request(Publication::xml("jobs", "<quote/>"), AGES).await];
    soon(client.flush()).await.unwrap();
    assert_eq!((stored(&client, "jobs").await.len(), describe(&client, "d").await.lag), (2, 1));
}

#[tokio::test]
async fn a_request_that_outlives_its_deadline_in_a_group_is_a_dead_letter_and_no_request_any_more() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new().group()).await;
    let _patient = client.request(job(), AGES).await.unwrap();

    assert_eq!(soon(client.call(job(), Duration::from_millis(300))).await.unwrap_err(), Error::NoAnswer);

    let letter = take(&mut watch_dead_letters(&broker).await).await;
    assert_eq!(["dead-position", "dead-reason"].map(|name| header(&letter, name)), ["2", "expired"]);
    assert_eq!(letter.reply_to(), None);
}

#[tokio::test]
async fn an_inbox_hands_messages_straight_to_its_owner_and_keeps_nothing() {
    let broker = Broker::start().await;
    let (owner, sender) = (broker.client().await, broker.client().await);
    refusal(store(&sender, reply("")).await, Code::NotFound);
    let mut inbox = owner.subscribe(INBOX).await.unwrap();

    for _ in 0..2 {
        let receipt = store(&sender, reply("").id("same")).await.unwrap();
        assert_eq!((receipt.position, receipt.storage, receipt.duplicate), (0, Storage::Memory, false));
    }

    assert!(messages(&mut inbox, 2).await.iter().map(|it| it.position()).eq(1..=2));
    assert_eq!(sender.admin().topics(None).await, Ok(Vec::new()));
    drop(inbox);
    eventually("it has no owner", async || store(&sender, reply("")).await.is_err()).await;
    refusal(store(&sender, reply("")).await, Code::NotFound);
}

#[tokio::test]
async fn a_later_subscription_takes_an_inbox_over_and_no_wildcard_reads_it() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut everything = client.subscribe("**").await.unwrap();
    let mut earlier = client.subscribe(INBOX).await.unwrap();

    let mut later = broker.client().await.subscribe(INBOX).await.unwrap();

    refusal(soon(earlier.next()).await.unwrap(), Code::Conflict);
    drop(earlier);
    store(&client, reply("private")).await.unwrap();
    store(&client, job()).await.unwrap();
    assert_eq!(take(&mut later).await.body(), b"private");
    assert_eq!(take(&mut everything).await.path(), "jobs");
    for selection in [Selection::new("$inbox/*/**"), Selection::new(INBOX).filtered(Filters::new().xpath("/a"))] {
        refusal(client.subscribe(selection).await, Code::BadRequest);
    }
}

#[tokio::test]
async fn a_reply_to_an_owner_that_is_not_reading_is_refused_rather_than_queued() {
    let broker = Broker::start().await;
    let (owner, sender) = (broker.client_with(Client::builder().window(1)).await, broker.client().await);
    let mut inbox = owner.subscribe(INBOX).await.unwrap();
    store(&sender, reply("first")).await.unwrap();

    refusal(store(&sender, reply("refused")).await, Code::Limit);

    assert_eq!(take(&mut inbox).await.body(), b"first");
    eventually("it has credit again", async || store(&sender, reply("second")).await.is_ok()).await;
    assert_eq!(take(&mut inbox).await.body(), b"second");
}
