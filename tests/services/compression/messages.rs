//! Bodies that their publisher compresses.

use std::time::Duration;

use tidings_client::admin::SchemaFile;
use tidings_client::{Client, Error, Filters, Message, Publication, Selection, TopicOptions};
use tidings_services::compression::{Format, inflate};

use super::noise;
use crate::harness::consuming::{store_all, stored};
use crate::harness::{Broker, assert_mentions, publish, replay, soon};
use crate::secure::Secure;

const GZIP: u8 = 0x1F;
const ZLIB: u8 = 0x78;

fn note(word: &str, times: usize) -> String {
    format!("<note>{}</note>", format!("{word} ").repeat(times))
}

#[track_caller]
fn assert_holds(message: &Message, first_byte: u8, document: &str) {
    assert!(message.body()[0] == first_byte && message.body().len() < document.len());
    assert!(inflate(message.body(), usize::MAX).unwrap().unwrap() == document.as_bytes());
}

#[tokio::test]
async fn filters_and_schemas_see_through_it_on_open_and_sealed_topics() {
    let broker = Secure::start().await;
    let client = broker.client_as("admin").await;
    for mode in ["open", "sealed"] {
        broker.topic(mode, &format!("--mode {mode}")).await;
        let xsd = "<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='note' type='string'/></schema>";
        let schema = TopicOptions::new().schema(vec![SchemaFile::new("note.xsd", xsd)]);
        client.admin().set_topic(mode, schema).await.unwrap();

        let (client, notes) = (broker.client_as("admin").await, [note("fire", 100), note("flood", 50_000)]);
        let formats = notes.iter().zip([Format::Gzip, Format::Zlib]);
        store_all(&client, formats.map(|(note, format)| Publication::xml(mode, note).compress(format))).await;
        assert!(client.admin().topic(mode).await.unwrap().bytes < 10_000);
        let filters = [Filters::new().xpath("contains(/note, 'fire')"), Filters::new().regex("flood flood")];
        for ((filter, first_byte), note) in filters.into_iter().zip([GZIP, ZLIB]).zip(&notes) {
            let found = replay(&client, Selection::replay(mode).filtered(filter)).await;
            assert_eq!(found.len(), 1);
            assert_holds(&found[0], first_byte, note);
        }

        let invalid = note("<b/>", 100);
        let sent = async { client.publish(Publication::xml(mode, &invalid).compress(Format::Gzip)).await?.await };
        assert_mentions(&soon(sent).await.unwrap_err().to_string(), "schema");
    }
}

#[tokio::test]
async fn a_client_compresses_only_what_gains_and_nothing_twice() {
    let broker = Broker::start().await;
    let client = broker.client_with(Client::builder().compress(Format::Zlib)).await;
    let (note, compressed) = (note("fire", 100), Format::Gzip.deflate(&vec![0; 4 << 20]).unwrap());
    let left = [b"<a/>".to_vec(), noise(300_000), compressed, note.clone().into_bytes()];
    store_all(&client, left[..3].iter().map(|body| Publication::raw("notes", body))).await;
    store_all(&client, [Publication::xml("notes", &note).uncompressed(), Publication::xml("notes", &note)]).await;

    let found = stored(&client, "notes").await;
    assert!(found[..4].iter().map(Message::body).eq(&left));
    assert_holds(&found[4], ZLIB, &note);
}

#[tokio::test]
async fn it_holds_for_outboxes_transactions_requests_and_replies() {
    let broker = Secure::start().await;
    broker.topic("notes", "--mode sealed").await;
    let options = broker.builder("admin").compress(Format::Gzip).outbox(broker.path("outbox"));
    let (client, small, large) = (broker.client_with(options).await, note("fire", 100), note("flood", 50_000));

    publish(&client, "notes", &small).await;
    for note in [&small, &large] {
        let mut transaction = client.transaction();
        transaction.publish(Publication::xml("notes", note).uncompressed()).unwrap();
        transaction.publish(Publication::xml("notes", note)).unwrap();
        soon(transaction.commit()).await.unwrap();
    }
    let found = stored(&client, "notes").await;
    [(0, &small), (2, &small), (4, &large)].iter().for_each(|&(at, note)| assert_holds(&found[at], GZIP, note));
    assert!(found[1].body() == small.as_bytes() && found[3].body() == large.as_bytes());

    let mut provider = client.serve("notes/ask").await.unwrap();
    let ask = || client.request(Publication::xml("notes/ask", &small), Duration::from_secs(60));
    let (answered, failed) = (ask().await.unwrap(), ask().await.unwrap());
    let request = soon(provider.next()).await.unwrap().unwrap();
    assert_holds(request.message(), GZIP, &small);
    request.reply(Publication::xml("", &large)).await.unwrap();
    assert_holds(&answered.await.unwrap(), GZIP, &large);
    soon(provider.next()).await.unwrap().unwrap().fail(&small).await.unwrap();
    assert_eq!(failed.await.unwrap_err(), Error::Failed(small));
}

#[tokio::test]
async fn pub_takes_a_format_and_leaves_the_next_word_to_be_a_file() {
    let (broker, note) = (Broker::start().await, note("fire", 100));
    broker.write("note.xml", &note);
    broker.run("pub notes --compress note.xml").await.ok();
    broker.run("pub notes --compress=zlib note.xml").await.ok();
    broker.run("pub notes --compress=gzip --atomic note.xml").await.ok();
    broker.pipe("<a/>", "pub notes --compress").await.ok();
    broker.run("pub notes --compress=zstd note.xml").await.exits(2).says("`gzip` or `zlib`");

    let found = stored(&broker.client().await, "notes").await;
    found.iter().zip([GZIP, ZLIB, GZIP]).for_each(|(message, first_byte)| assert_holds(message, first_byte, &note));
    assert_eq!(found[3].body(), b"<a/>");
}
