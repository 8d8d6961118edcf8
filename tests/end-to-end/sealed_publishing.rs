//! Publishing to signed and sealed topics: rotations, outboxes, transactions, requests and schemas.

use std::io::Read;
use std::time::Duration;

use futures_util::future::join_all;
use tidings_client::admin::SchemaFile;
use tidings_client::{Client, Code, Consumer, Error, Filters, Message, Publication, Selection, TopicOptions};

use crate::harness::consuming::{store, stored, take};
use crate::harness::{Proxy, assert_mentions, eventually, messages, refusal, replay, soon};
use crate::secure::Secure;

const DEADLINE: Duration = Duration::from_secs(20);

/// A broker with the sealed topic `pay`, and a client of `ann`, who may publish and read there and in `news`.
async fn start() -> (Secure, Client) {
    let broker = Secure::start().await;
    broker.topic("pay", "--mode sealed").await;
    let ann = broker.user("ann", &["pay/** --publish --subscribe", "news/** --publish --subscribe"]).await;
    (broker, ann)
}

fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(message.body()).into_owned()).collect()
}

fn payments(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("<secret n='{number}'/>")).collect()
}

/// Whether any of the broker's files has this text.
fn holds(broker: &Secure, text: &str) -> bool {
    let files = walkdir::WalkDir::new(broker.path("data")).into_iter().flatten();
    let mut contents = files.filter_map(|file| std::fs::read(file.path()).ok());
    contents.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

fn sum_of(kind: &str) -> TopicOptions {
    let xsd = format!("<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='sum' type='{kind}'/></schema>");
    TopicOptions::new().schema(vec![SchemaFile::new("sum.xsd", xsd)])
}

#[tokio::test]
async fn rotations_and_breaks_under_load_lose_repeat_and_reorder_nothing() {
    let (broker, ann) = start().await;
    let (proxy, admin) = (Proxy::to(&broker).await, broker.client_as("admin").await);
    let (publisher, mut receipts, mut sent) = (proxy.client(broker.builder("ann")).await, Vec::new(), Vec::new());
    for round in 0..6 {
        let keys = admin.keys();
        let rotation = tokio::spawn(async move { keys.rotate("pay").await });
        let mut afterwards = 0..300;
        while !rotation.is_finished() || afterwards.next().is_some() {
            sent.push(format!("<secret n='{}'/>", sent.len()));
            receipts.push(soon(publisher.publish(Publication::xml("pay/acme", &sent[sent.len() - 1]))).await.unwrap());
            if let Some(earlier) = receipts.len().checked_sub(600) {
                soon(&mut receipts[earlier]).await.unwrap();
            }
        }
        rotation.await.unwrap().unwrap();
        if round % 2 == 1 {
            proxy.cut();
        }
    }
    for (position, receipt) in (1..).zip(receipts) {
        assert_eq!(soon(receipt).await.unwrap().position, position);
    }
    assert_eq!(bodies(&stored(&ann, "pay/**").await), sent);
    assert!(holds(&broker, "pay/acme") && !holds(&broker, "secret n="));
}

#[tokio::test]
async fn a_message_whose_receipt_was_lost_is_stored_once_though_it_comes_again_under_a_new_key() {
    let (broker, ann) = start().await;
    let proxy = Proxy::to(&broker).await;
    let publisher = proxy.client(broker.builder("ann")).await;
    let mut live = ann.subscribe("pay/**").await.unwrap();
    store(&publisher, Publication::xml("pay", "<first/>")).await.unwrap();

    proxy.hold_answers();
    let pending = publisher.publish(Publication::xml("pay", "<second/>")).await.unwrap();
    messages(&mut live, 2).await;
    broker.run("key rotate pay").await.ok();
    proxy.cut();
    let receipt = soon(pending).await.unwrap();
    assert_eq!((receipt.position, receipt.duplicate), (2, true));
}

#[tokio::test]
async fn a_topic_that_is_sealed_while_its_publisher_is_connected_gets_no_plaintext() {
    let (broker, ann) = start().await;
    store(&ann, Publication::xml("pay", "<a/>")).await.unwrap();
    broker.topic("news", "--mode sealed").await;
    store(&ann, Publication::xml("news", "<secret/>")).await.unwrap();
    assert_eq!(stored(&ann, "news/**").await[0].publisher(), Some("ann"));
    assert!(!holds(&broker, "<secret/>"));
}

#[tokio::test]
async fn a_grant_counts_from_when_it_is_made_until_it_is_revoked() {
    let (broker, ann) = start().await;
    broker.topic("wages", "--mode sealed").await;
    let wage = || store(&ann, Publication::xml("wages/bob", "<a/>"));
    assert_mentions(&refusal(wage().await, Code::Denied), "`ann` has no grant to publish to `wages/bob`");
    broker.run("grant ann wages/** --publish").await.ok();
    assert_eq!(wage().await.unwrap().position, 1);
    broker.run("revoke ann wages/**").await.ok();
    refusal(wage().await, Code::Denied);
}

#[tokio::test]
async fn a_revoked_identity_gives_up_at_once_and_its_outbox_keeps_what_it_held() {
    let (broker, ann) = start().await;
    let proxy = Proxy::to(&broker).await;
    let away = proxy.client(broker.builder("ann").outbox(broker.path("outbox"))).await;
    proxy.shut();
    proxy.cut();
    eventually("the link breaks", async || !away.is_connected()).await;
    let pending = away.publish(Publication::xml("pay", "<a/>")).await.unwrap();

    broker.run("identity revoke ann").await.ok();
    eventually("the broker closes the link", async || !ann.is_connected()).await;
    refusal(store(&ann, Publication::xml("pay", "<a/>")).await, Code::Denied);
    proxy.open(&broker);
    refusal(soon(pending).await, Code::Denied);
    assert_eq!(tidings_client::outbox::refused(broker.path("outbox")).count(), 0);

    refusal(soon(broker.builder("ann").outbox(broker.path("other")).connect(&broker.url)).await, Code::Denied);
    assert_mentions(&refusal(soon(Client::connect(&broker.url)).await, Code::Denied), "--identity");
}

#[tokio::test]
async fn an_outbox_seals_under_the_key_of_when_it_sends() {
    let (broker, ann) = start().await;
    let proxy = Proxy::to(&broker).await;
    proxy.shut();
    let away = proxy.client(broker.builder("ann").outbox(broker.path("outbox"))).await;
    let sent = payments(5);
    for (nth, body) in sent.iter().enumerate() {
        away.publish(Publication::xml("pay", body)).await.unwrap();
        if nth == 2 {
            away.publish(Publication::xml("pay", "<torn")).await.unwrap();
        }
    }
    broker.run("key rotate pay").await.ok();
    broker.run("key forget pay --before 2").await.ok();
    proxy.open(&broker);
    refusal(soon(away.flush()).await, Code::BadXml);

    assert_eq!(bodies(&stored(&ann, "pay/**").await), sent);
    let refused: Vec<_> =
        tidings_client::outbox::refused(broker.path("outbox")).map(|it| it.unwrap().message).collect();
    assert_eq!(bodies(&refused), ["<torn"]);
    assert!(!holds(&broker, "secret n="));
}

#[tokio::test]
async fn a_transaction_protects_each_message_as_its_topic_demands() {
    let (broker, ann) = start().await;
    broker.topic("ledger", "--mode signed").await;
    broker.run("grant ann ledger/** --publish --subscribe").await.ok();
    let mut orders = ann.subscribe(Selection::new("pay/in").consumed_by(Consumer::durable("clerk"))).await.unwrap();
    store(&ann, Publication::xml("pay/in", "<order/>")).await.unwrap();
    let order = take(&mut orders).await;
    let commit = async |body: &str| {
        let mut transaction = ann.transaction();
        transaction.consume(&order);
        for (path, body) in [("ledger", "<entry/>"), ("pay/out", body), ("news", "<paid/>")] {
            transaction.publish(Publication::xml(path, body)).unwrap();
        }
        soon(transaction.commit()).await
    };
    assert_mentions(&refusal(commit("<torn").await, Code::BadXml), "refused for its message 2 to \"pay/out\"");
    broker.run("key rotate pay").await.ok();
    commit("<secret/>").await.unwrap();

    for (path, body, publisher) in
        [("ledger", "<entry/>", Some("ann")), ("pay/out", "<secret/>", Some("ann")), ("news", "<paid/>", None)]
    {
        let found = stored(&ann, path).await;
        assert_eq!((bodies(&found), found[0].publisher()), (vec![body.to_owned()], publisher));
    }
    assert!(holds(&broker, "<entry/>") && !holds(&broker, "<secret/>"));
}

#[tokio::test]
async fn a_transaction_with_a_stale_key_is_carried_out_though_others_overtake_it() {
    let (broker, ann) = start().await;
    join_all(["pay/first", "news/first"].map(|path| store(&ann, Publication::xml(path, "<a/>")))).await;
    broker.run("key rotate pay").await.ok();
    let commit = |path| {
        let mut transaction = ann.transaction();
        transaction.publish(Publication::xml(path, "<a/>")).unwrap();
        transaction.commit()
    };
    let outcomes = soon(join_all(["pay/x", "news/x", "pay/x", "news/x"].map(commit))).await;
    assert_eq!(outcomes, vec![Ok(()); 4]);
    assert_eq!((stored(&ann, "pay/x").await.len(), stored(&ann, "news/x").await.len()), (2, 2));
}

#[tokio::test]
async fn replies_are_protected_as_their_requests_were() {
    let (broker, _) = start().await;
    broker.topic("ledger", "--mode signed").await;
    let caller = broker.user("cat", &["** --publish"]).await;
    let mut provider = broker.user("bob", &["** --subscribe"]).await.serve("*/ask").await.unwrap();
    store(&broker.client_as("admin").await, Publication::xml("news/made", "<a/>")).await.unwrap();
    let (large, mut paths) = (format!("<a>{}</a>", "x".repeat(1 << 20)), Vec::new());
    for (path, answer, signer) in [
        ("pay/ask", "<price/>", Some("bob")),
        ("pay/ask", large.as_str(), Some("bob")),
        ("ledger/ask", "<price/>", Some("bob")),
        ("news/ask", "<price/>", None),
    ] {
        let pending = caller.request(Publication::xml(path, "<ask/>"), DEADLINE).await.unwrap();
        let request = soon(provider.next()).await.unwrap().unwrap();
        paths.push(request.message().reply_to().unwrap().to_owned());
        broker.run("key rotate pay").await.ok();
        refusal(soon(request.reply(Publication::xml("", "<torn"))).await, Code::BadXml);
        soon(request.reply(Publication::xml("", answer))).await.unwrap();
        let reply = soon(pending).await.unwrap();
        assert_eq!((reply.body(), reply.publisher()), (answer.as_bytes(), signer));
    }
    assert!(paths[0].starts_with("$inbox/cat:"));
    assert_ne!(paths[0].split('/').nth(2), paths[1].split('/').nth(2));

    let pending = caller.request(Publication::xml("pay/ask", "<ask/>"), DEADLINE).await.unwrap();
    soon(provider.next()).await.unwrap().unwrap().fail("account 7 is overdrawn").await.unwrap();
    assert_eq!(soon(pending).await.unwrap_err(), Error::Failed("account 7 is overdrawn".to_owned()));
}

#[tokio::test]
async fn a_plain_reply_to_a_sealed_request_is_refused() {
    let (_broker, ann) = start().await;
    let mut requests = ann.subscribe("pay/ask").await.unwrap();
    let pending = ann.request(Publication::xml("pay/ask", "<ask/>"), DEADLINE).await.unwrap();
    let request = take(&mut requests).await;
    store(&ann, Publication::xml(request.reply_to().unwrap(), "<price/>")).await.unwrap();
    assert_mentions(&refusal(soon(pending).await, Code::Forged), "the reply is not accepted");
}

#[tokio::test]
async fn a_sealed_topic_refuses_what_an_open_one_does_in_the_same_words() {
    let (broker, ann) = start().await;
    let admin = broker.client_as("admin").await.admin();
    admin.create_topic("news", TopicOptions::new()).await.unwrap();
    let deep = "<a>".repeat(1000);
    for (kind, expected) in [("byte", [true, false, false, false, true]), ("int", [true, false, true, false, true])] {
        let mut outcomes = Vec::new();
        for topic in ["pay", "news"] {
            admin.set_topic(topic, sum_of(kind)).await.unwrap();
            let all = ["<sum>1</sum>", "<sum>", "<sum>999</sum>", &deep, "<sum>2</sum>"];
            let answers = join_all(all.map(|body| store(&ann, Publication::raw(topic, body)))).await;
            outcomes.push(answers.into_iter().map(|answer| answer.map(|it| it.position)).collect::<Vec<_>>());
        }
        assert_eq!(outcomes[0], outcomes[1]);
        assert_eq!(outcomes[0].iter().map(Result::is_ok).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn the_largest_message_can_be_sealed() {
    let broker = Secure::with(&["limits.message_size=1MiB"]).await;
    broker.topic("pay", "--mode sealed").await;
    let (admin, body) = (broker.client_as("admin").await, vec![7; 1 << 20]);
    store(&admin, Publication::raw("pay", &body).content_type("image/png")).await.unwrap();
    assert!(stored(&admin, "pay").await[0].body() == body);
}

#[tokio::test]
async fn pub_compresses_before_it_seals() {
    let (broker, ann) = start().await;
    let document = format!("<payment>{}</payment>", "<item/>".repeat(10_000));
    broker.pipe_as("ann", &document, "pub pay --compress").await.ok();
    assert!(ann.admin().topic("pay").await.unwrap().bytes < 5000);

    let found = replay(&ann, Selection::replay("pay").filtered(Filters::new().xpath("/payment/item"))).await;
    let mut inflated = String::new();
    flate2::read::GzDecoder::new(found[0].body()).read_to_string(&mut inflated).unwrap();
    assert!(inflated == document);

    broker.pipe_as("ann", found[0].body(), "pub pay --compress").await.ok();
    assert_eq!(stored(&ann, "pay").await[1].body(), found[0].body());
    broker.pipe_as("ann", "<torn", "pub pay --compress").await.exits(1).says("not well-formed");
}
