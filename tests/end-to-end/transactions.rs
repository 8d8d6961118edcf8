//! A transaction's publishes and acknowledgements take effect together or not at all.

use futures_util::future::join_all;
use tidings_client::admin::{DurableOptions, SchemaFile};
use tidings_client::{Client, Code, Consumer, Error, Message, Publication, Selection, Start, TopicOptions};
use tidings_wire::packet::{Packet, PublishHead};
use tidings_wire::{Draft, Limits, Transaction};

use crate::harness::consuming::{Ending, SMALL, attach, attempt, bulky, create, describe, fill, jobs};
use crate::harness::consuming::{store_jobs, stored, take, work};
use crate::harness::{Broker, Socket, assert_mentions, eventually, messages, publish, refusal, soon};

async fn commit<'a>(
    client: &Client,
    inputs: &[&Message],
    outputs: impl IntoIterator<Item = Publication<'a>>,
) -> Result<(), Error> {
    let mut transaction = client.transaction();
    inputs.iter().for_each(|input| transaction.consume(input));
    outputs.into_iter().try_for_each(|output| transaction.publish(output))?;
    soon(transaction.commit()).await
}

fn invoice(body: &str) -> Publication<'_> {
    Publication::raw("invoices", body)
}

async fn bodies(client: &Client, pattern: &str) -> Vec<String> {
    stored(client, pattern).await.iter().map(|it| String::from_utf8_lossy(it.body()).into_owned()).collect()
}

/// Sends a body to the path of transactions by hand. Says whether it was a duplicate, or why it was refused.
async fn send(broker: &Broker, sequence: u64, body: &[u8]) -> Result<bool, Code> {
    let (mut socket, mut draft) = (Socket::greet(broker).await, Draft::new(Transaction::PATH, body));
    (draft.producer, draft.sequence) = (7, sequence);
    socket.send(|out| out.publish(PublishHead::default(), &draft, draft.check(&Limits::default()).unwrap())).await;
    let outcome = |packet: Packet<'_>| match packet {
        Packet::Receipt(receipt) => Some(Ok(receipt.duplicate)),
        Packet::Rejection(rejection) => Some(Err(rejection.refusal.code)),
        _ => None,
    };
    socket.wait_for(outcome).await
}

fn publishing(path: &str, body: &str) -> Vec<u8> {
    let mut transaction = Transaction::default();
    transaction.publish(&Draft::new(path, body.as_bytes()));
    transaction.encode()
}

#[tokio::test]
async fn by_its_receipt_the_outputs_are_in_their_topics_and_the_inputs_are_acknowledged_for_good() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        let client = broker.client().await;
        store_jobs(&client, 3).await;
        let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
        let inputs = messages(&mut consumer, 3).await;
        let check = async |client: &Client| {
            assert_eq!(bodies(client, "invoices").await, ["a", "c"], "{ending:?}");
            assert_eq!(bodies(client, "ledger/eu").await, ["b"], "{ending:?}");
            assert_eq!(describe(client, "d").await.lag, 1, "{ending:?}");
        };

        let outputs = [invoice("a"), Publication::raw("ledger/eu", "b"), invoice("c")];
        commit(&client, &[&inputs[0], &inputs[2]], outputs).await.unwrap();

        check(&client).await;
        check(&ending.restart(&mut broker).await).await;
        assert_eq!(work(&mut attach(&broker, jobs(), Consumer::durable("d")).await, 1).await, [2]);
    }
}

#[tokio::test]
async fn one_bad_message_refuses_all_and_the_consumer_still_holds_its_input() {
    let broker = Broker::start().await;
    let xsd = "<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='total' type='int'/></schema>";
    broker.create_topic("totals", TopicOptions::new().schema(vec![SchemaFile::new("total.xsd", xsd)])).await;
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let mut consumer = attach(&broker, jobs(), Consumer::group("d")).await;
    let input = take(&mut consumer).await;

    for (bad, code) in [
        (Publication::xml("ledger", "<open>"), Code::BadXml),
        (Publication::xml("totals", "<total>many</total>"), Code::Invalid),
        (Publication::raw("$inbox/mine/1", ""), Code::BadRequest),
        (Publication::raw(Transaction::PATH, ""), Code::BadRequest),
    ] {
        let outcome = commit(&client, &[&input], [invoice("before"), bad, invoice("after")]).await;
        assert_mentions(&refusal(outcome, code), "message 2");
    }

    let group = describe(&client, "d").await;
    assert_eq!((group.in_flight, group.delivered, bodies(&client, "invoices").await.len()), (1, 1, 0));
    commit(&client, &[&input], [invoice("good"), Publication::xml("totals", "<total>3</total>")]).await.unwrap();
    assert_eq!(bodies(&client, "invoices").await, ["good"]);
}

#[tokio::test]
async fn one_full_topic_refuses_all_until_it_has_room() {
    let broker = Broker::start().await;
    broker.create_topic("ledger", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "auditor", Selection::new("ledger"), DurableOptions::new()).await;
    let (last, _) = fill(&client, "ledger").await;
    store_jobs(&client, 1).await;
    let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
    let input = take(&mut consumer).await;

    let outcome = commit(&client, &[&input], [invoice("refused"), bulky("ledger")]).await;

    assert_mentions(&refusal(outcome, Code::Full), "`auditor`");
    let ledger = client.admin().topic("ledger").await.unwrap();
    assert_eq!((describe(&client, "d").await.lag, ledger.last, ledger.refused), (1, last, 2));
    client.admin().seek_durable("auditor", Start::Now, false).await.unwrap();
    commit(&client, &[&input], [invoice("taken"), bulky("ledger")]).await.unwrap();
    assert_eq!(bodies(&client, "invoices").await, ["taken"]);
}

#[tokio::test]
async fn the_limits_on_topics_and_size_refuse_all() {
    let broker = Broker::with(&["limits.auto_topics=1", "limits.message_size=1KiB"]).await;
    let client = broker.client().await;

    let outcome = commit(&client, &[], [invoice("a"), Publication::raw("ledger", "b")]).await;

    assert_mentions(&refusal(outcome, Code::Limit), "limits.auto_topics");
    assert_eq!(send(&broker, 1, &publishing("invoices", &"x".repeat(1000))).await, Err(Code::Limit));
    assert_eq!(bodies(&client, "**").await, [""; 0]);
}

#[tokio::test]
async fn an_input_that_is_acknowledged_consumed_dead_moved_or_deleted_is_a_conflict() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 5).await;
    let mut consumer = client.subscribe(jobs().consumed_by(Consumer::group("d"))).await.unwrap();
    let held = messages(&mut consumer, 5).await;
    held[0].ack();
    commit(&client, &[&held[1]], []).await.unwrap();
    held[2].reject("no");
    eventually("two are left", async || describe(&client, "d").await.lag == 2).await;
    let conflicts = async |inputs: &[&Message]| refusal(commit(&client, inputs, [invoice("")]).await, Code::Conflict);

    for spent in &held[..3] {
        assert_mentions(&conflicts(&[&held[3], spent]).await, &format!("position {}", spent.position()));
    }
    commit(&client, &[&held[3]], [invoice("the only one")]).await.unwrap();
    client.admin().seek_durable("d", Start::Position(5), false).await.unwrap();
    conflicts(&[&held[4]]).await;
    let again = take(&mut consumer).await;
    client.admin().delete_durable("d").await.unwrap();
    conflicts(&[&again]).await;

    assert_eq!(bodies(&client, "invoices").await, ["the only one"]);
}

#[tokio::test]
async fn of_transactions_that_race_for_an_input_exactly_one_commits() {
    let broker = Broker::start().await;
    let rivals = join_all([(); 4].map(|()| broker.client())).await;
    store_jobs(&rivals[0], 40).await;
    let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;

    for input in messages(&mut consumer, 40).await {
        let (body, inputs) = (input.position().to_string(), [&input]);
        let outcomes = join_all(rivals.iter().map(|rival| commit(rival, &inputs, [invoice(&body)]))).await;
        let losers = outcomes.into_iter().filter(Result::is_err).map(|outcome| refusal(outcome, Code::Conflict));
        assert_eq!(losers.count(), 3);
    }

    assert!(bodies(&rivals[0], "invoices").await.into_iter().eq((1..=40).map(|position| position.to_string())));
}

#[tokio::test]
async fn a_member_that_lost_its_message_to_another_cannot_publish_a_second_result_even_after_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let mut first = attach(&broker, jobs(), Consumer::group("d")).await;
    let stale = take(&mut first).await;
    soon(first.close()).await.unwrap();
    let mut second = attach(&broker, jobs(), Consumer::group("d")).await;
    let fresh = take(&mut second).await;
    assert_eq!(attempt(&fresh), (1, 2));
    commit(&client, &[&fresh], [invoice("second")]).await.unwrap();

    let client = Ending::Kill.restart(&mut broker).await;

    refusal(commit(&client, &[&stale], [invoice("first")]).await, Code::Conflict);
    assert_eq!(bodies(&client, "invoices").await, ["second"]);
}

#[tokio::test]
async fn its_messages_lie_together_between_what_its_client_published_before_and_after() {
    let broker = Broker::start().await;
    let (client, other) = (broker.client().await, broker.client().await);
    let numbers: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let mut pending = Vec::new();

    for four in numbers.chunks(4) {
        client.publish(invoice(&four[0])).await.unwrap();
        let mut committing = Box::pin(commit(&client, &[], [invoice(&four[1]), invoice(&four[2])]));
        // Sends it, and does not wait for its receipt.
        assert!(std::future::poll_fn(|cx| committing.as_mut().poll(cx).is_pending().into()).await);
        pending.push(committing);
        client.publish(invoice(&four[3])).await.unwrap();
        other.publish(invoice("other")).await.unwrap();
        tokio::task::yield_now().await;
    }

    assert!(join_all(pending).await.iter().all(Result::is_ok));
    soon(client.flush()).await.unwrap();
    let kept = bodies(&client, "invoices").await;
    assert!(kept.iter().filter(|body| *body != "other").eq(&numbers), "{kept:?}");
    assert!(numbers.chunks(4).all(|four| kept.windows(2).any(|pair| *pair == four[1..3])), "{kept:?}");
}

#[tokio::test]
async fn one_that_is_sent_again_is_a_duplicate_after_a_crash_too_and_a_refused_one_is_not() {
    let mut broker = Broker::start().await;
    assert_eq!(send(&broker, 1, &publishing("invoices", "a")).await, Ok(false));
    assert_eq!(send(&broker, 2, &publishing("invoices", "b")[..20]).await, Err(Code::BadRequest));
    assert_eq!(send(&broker, 3, &publishing("invoices", "c")).await, Ok(false));

    let client = Ending::Kill.restart(&mut broker).await;

    assert_eq!(send(&broker, 1, &publishing("invoices", "a")).await, Ok(true));
    assert_eq!(send(&broker, 2, &publishing("invoices", "b")).await, Err(Code::Sequence));
    assert_eq!(bodies(&client, "invoices").await, ["a", "c"]);
}

#[tokio::test]
async fn its_ids_share_the_topics_window() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    soon(client.publish(invoice("alone").id("a")).await.unwrap()).await.unwrap();

    let outputs = [invoice("repeat").id("a"), invoice("new").id("b"), invoice("repeat").id("b")];
    commit(&client, &[], outputs).await.unwrap();

    let receipt = soon(client.publish(invoice("repeat").id("b")).await.unwrap()).await.unwrap();
    assert_eq!((receipt.position, receipt.duplicate), (2, true));
    assert_eq!(bodies(&client, "invoices").await, ["alone", "new"]);
}

#[tokio::test]
async fn a_crash_carries_nothing_again_to_a_memory_topic_a_new_topic_or_one_that_dropped_a_repeat() {
    let mut broker = Broker::start().await;
    broker.create_memory_topic("ticks").await;
    broker.create_topic("invoices", TopicOptions::new().id_count(1)).await;
    let client = broker.client().await;
    soon(client.publish(invoice("first").id("a")).await.unwrap()).await.unwrap();
    let outputs = [Publication::raw("ticks", ""), Publication::raw("ledger", "old"), invoice("repeat").id("a")];
    commit(&client, &[], outputs).await.unwrap();
    client.admin().delete_topic("ledger").await.unwrap();
    publish(&client, "ledger", "new").await;
    soon(client.publish(invoice("second").id("b")).await.unwrap()).await.unwrap();

    let client = Ending::Kill.restart(&mut broker).await;

    assert_eq!(client.admin().topic("ticks").await.unwrap().messages, 0);
    assert_eq!(bodies(&client, "ledger").await, ["new"]);
    assert_eq!(bodies(&client, "invoices").await, ["first", "second"]);
}

#[tokio::test]
async fn a_seek_back_is_not_undone_by_a_crash_soon_after_a_transaction() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
    commit(&client, &[&take(&mut consumer).await], [invoice("a")]).await.unwrap();
    client.admin().seek_durable("d", Start::Oldest, false).await.unwrap();

    let client = Ending::Kill.restart(&mut broker).await;

    assert_eq!(describe(&client, "d").await.lag, 1);
}
