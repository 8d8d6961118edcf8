use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tidings_client::admin::SchemaFile;
use tidings_client::{Code, Stage, Storage, TopicOptions};
use tidings_services::compression::Format;

use super::*;
use crate::harness::{assert_mentions, messages, publish, refusal, story};

#[tokio::test]
async fn a_body_above_the_limit_takes_one_position_and_arrives_with_its_envelope() {
    let broker = broker().await;
    broker.create_memory_topic("memory").await;
    let (client, body) = (broker.client().await, noise(300 * KIB + 1));
    for (topic, storage) in [("disk", Storage::Disk), ("memory", Storage::Memory)] {
        let mut all = client.subscribe(topic).await.unwrap();
        let message =
            Publication::raw(topic, &body).content_type("image/png").header("ward", 3).attach("note", "", "n");

        publish(&client, topic, &body[..64 * KIB]).await;
        let receipt = store(&client, message).await.unwrap();
        publish(&client, topic, "after").await;

        assert_eq!((receipt.position, receipt.storage, receipt.duplicate), (2, storage, false));
        assert!(messages(&mut all, 1).await[0].body() == &body[..64 * KIB]);
        let large = next_large(&mut all).await;
        assert_eq!(story(&mut all, 1).await, [format!("{topic} 3")]);
        let envelope = large.envelope();
        assert_eq!((large.size(), envelope.position(), envelope.body()), (body.len() as u64, 2, &b""[..]));
        assert_eq!(envelope.content_type(), Some("image/png"));
        assert_eq!((envelope.headers().count(), envelope.attachments().count()), (1, 1));
        assert!(read(&large).await == body);
    }
}

#[tokio::test]
async fn the_same_body_is_a_new_message_unless_it_has_the_same_id() {
    let broker = broker().await;
    // Its fragments are all alike, and none may pass for a repeat of another.
    let (client, body) = (broker.client().await, vec![7; 200 * KIB]);
    let message = Publication::raw("files", &body);

    for (position, message) in (1..).zip([message.clone(), message.clone(), message.clone().id("x")]) {
        assert_eq!(store(&client, message).await.unwrap().position, position);
    }
    let before = stored_bytes(&client, "files").await;
    let repeat = store(&client, message.id("x")).await.unwrap();

    assert_eq!((repeat.position, repeat.duplicate), (3, true));
    assert_eq!(stored_bytes(&client, "files").await, before);
    let Item::Large(large) = client.get_item(None, "x").await.unwrap() else { panic!("it is not large") };
    assert!(read(&large).await == body);
    assert_mentions(&refusal(client.get("x").await, Code::Limit), "get_item");
}

#[tokio::test]
async fn many_publishers_of_one_body_at_once_each_get_a_message() {
    let broker = broker().await;
    let (clients, body) = (join_all([(); 8].map(|()| broker.client())).await, noise(300 * KIB));
    let mut all = clients[0].subscribe("files").await.unwrap();

    let receipts = join_all(clients.iter().map(|client| store(client, Publication::raw("files", &body)))).await;

    let positions = BTreeSet::from_iter(receipts.into_iter().map(|receipt| receipt.unwrap().position));
    assert_eq!(positions, BTreeSet::from_iter(1..=8));
    for _ in positions {
        assert!(read(&next_large(&mut all).await).await == body);
    }
}

#[tokio::test]
async fn an_interrupted_transfer_outlives_the_broker_and_only_the_rest_is_sent() {
    let (mut broker, body) = (broker().await, noise(2000 * KIB));
    abandon(&broker, &body).await;
    broker.kill().await;
    broker.start_again().await;
    let (client, sent) = (broker.client().await, Arc::new(Mutex::new(Vec::new())));
    let reports = sent.clone();
    let upload = Upload::seekable(Cursor::new(body.clone()))
        .on_progress(move |stage, done, _| reports.lock().extend((stage == Stage::Sending).then_some(done as usize)));

    soon(client.upload(Publication::raw("files", ""), upload)).await.unwrap().await.unwrap();

    let sent = sent.lock().clone();
    assert!(sent[0] > 250 * KIB && sent.last() == Some(&body.len()), "{sent:?}");
    assert!(stored_bytes(&client, "files").await < body.len() + 20 * KIB);
    // From a checkpoint this time.
    broker.stop().await;
    broker.run("store check --data data").await.ok();
    broker.start_again().await;
    assert!(read(&first_large(&broker.client().await, "files").await).await == body);
}

#[tokio::test]
async fn a_broken_link_costs_no_fragment() {
    let (broker, body) = (broker().await, noise(1000 * KIB));
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    proxy.ration(300 * KIB);

    let (receipt, ()) = tokio::join!(store(&client, Publication::raw("files", &body)), async {
        proxy.ration_is_spent().await;
        proxy.cut();
    });

    assert_eq!(receipt.unwrap().position, 1);
    assert!(read(&first_large(&client, "files").await).await == body);
}

#[tokio::test]
async fn small_messages_of_the_same_client_and_topic_pass_a_large_one() {
    let (broker, body) = (broker().await, noise(1000 * KIB));
    let (client, (upload, go_on)) = (broker.client().await, Fickle::upload(&body));
    let mut all = client.subscribe("files").await.unwrap();

    let (receipt, ()) = tokio::join!(client.upload(Publication::raw("files", ""), upload), async {
        eventually("it is under way", async || stored_bytes(&client, "files").await > 100 * KIB).await;
        assert_eq!(publish(&client, "files", "small").await, 1);
        assert_eq!(story(&mut all, 1).await, ["files 1"]);
        go_on.send(false).unwrap();
    });

    assert_eq!(receipt.unwrap().await.unwrap().position, 2);
    assert!(read(&next_large(&mut all).await).await == body);
}

#[tokio::test]
async fn a_source_that_changes_is_noticed_and_its_room_is_freed() {
    let (broker, body) = (broker().await, noise(1000 * KIB));
    broker.create_topic("files", TopicOptions::new().max_size(1 << 20)).await;
    let (client, (upload, go_on)) = (broker.client().await, Fickle::upload(&body));
    go_on.send(true).unwrap();

    let failure = soon(client.upload(Publication::raw("files", ""), upload)).await.unwrap_err();

    assert!(matches!(&failure, Error::File(cause) if cause.contains("changed")), "{failure}");
    assert_eq!(store(&client, Publication::raw("files", &noise(900 * KIB))).await.unwrap().position, 1);
}

#[tokio::test]
async fn fragments_are_deflated_on_request_and_the_body_arrives_as_it_was() {
    let (broker, body) = (broker().await, document(500 * KIB));
    let client = broker.client().await;

    store(&client, Publication::xml("files", &body).compress(Format::Gzip)).await.unwrap();

    assert!(stored_bytes(&client, "files").await < 20 * KIB);
    assert!(read(&first_large(&client, "files").await).await == body.as_bytes());
}

#[tokio::test]
async fn what_cannot_be_fragmented_is_refused_with_the_reason_and_before_any_fragment() {
    let broker = Broker::with(&[LIMIT, "limits.large_size=1MiB"]).await;
    let schema = "<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='list'/></schema>";
    broker.create_topic("checked", TopicOptions::new().schema(vec![SchemaFile::new("list.xsd", schema)])).await;
    let (client, body, huge) = (broker.client().await, document(100 * KIB), noise(1024 * KIB + 1));
    let broken = format!("{body}\n<again/>");

    for (message, code, words) in [
        (Publication::xml("files", &broken), Code::BadXml, &*format!("line {}, column 1", broken.lines().count())),
        (Publication::raw("files", &huge), Code::Limit, "limits.large_size"),
        (Publication::xml("checked", &body), Code::Limit, "has a schema"),
        (Publication::xml("$inbox/somebody", &body), Code::Limit, "inbox cannot be fragmented"),
    ] {
        assert_mentions(&refusal(store(&client, message).await, code), words);
    }
    let crumbling = broker.client_with(Client::builder().fragment_size(10)).await;
    assert_mentions(
        &refusal(store(&crumbling, Publication::xml("files", &body)).await, Code::Limit),
        "--fragment-size",
    );
    assert_mentions(
        &refusal(client.transaction().publish(Publication::xml("files", &body)), Code::Limit),
        "message_size",
    );
    assert_eq!(stored_bytes(&client, "files").await + stored_bytes(&client, "checked").await, 0);
}
