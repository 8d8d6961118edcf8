//! Publishes that a break leaves unanswered are sent again, and stored once and in order.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::{Client, Code, Consumer, Error, Publication, Selection};

use crate::harness::{Broker, Proxy, assert_mentions, eventually, messages, publish, refusal, replay, soon};

async fn stored(broker: &Broker, topic: &str) -> Vec<String> {
    let messages = replay(&broker.client().await, Selection::replay(topic)).await;
    messages.iter().map(|it| String::from_utf8_lossy(it.body()).into_owned()).collect()
}

#[tokio::test]
async fn a_publish_whose_receipt_is_lost_is_stored_once_and_one_that_is_lost_itself_follows_it() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    let mut watcher = broker.client().await.subscribe("orders").await.unwrap();

    proxy.hold_answers();
    let unanswered = client.publish(Publication::raw("orders", "unanswered")).await.unwrap();
    messages(&mut watcher, 1).await;
    proxy.ration(0);
    let lost = client.publish(Publication::raw("orders", "lost")).await.unwrap();
    let admin = client.admin();
    let (question, order, ()) = tokio::join!(admin.topics(None), admin.delete_topic("orders"), async { proxy.cut() });

    assert_eq!(question.unwrap().len(), 1, "a question is asked again");
    assert!(matches!(order, Err(Error::Interrupted(_))));
    assert_eq!(soon(unanswered).await.map(|it| (it.position, it.duplicate)), Ok((1, true)));
    assert_eq!(soon(lost).await.map(|it| (it.position, it.duplicate)), Ok((2, false)));
    assert_eq!(client.flush().await, Ok(()));
    assert_eq!(stored(&broker, "orders").await, ["unanswered", "lost"]);
}

#[tokio::test]
async fn cuts_stops_and_kills_under_load_neither_lose_nor_repeat_nor_reorder() {
    const COUNT: u64 = 12_000;
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    let (sender, mut receipts) = tokio::sync::mpsc::channel(1000);
    tokio::spawn(async move {
        for number in 0..COUNT {
            let (topic, body) = (["even", "odd"][number as usize % 2], number.to_string());
            sender.send(client.publish(Publication::raw(topic, &body)).await.unwrap()).await.unwrap();
        }
    });

    for number in 0..COUNT {
        assert_eq!(soon(receipts.recv().await.unwrap()).await.map(|it| it.position), Ok(number / 2 + 1));
        if number % 1500 == 700 {
            proxy.shut();
            match number / 1500 % 3 {
                0 => proxy.cut(),
                1 => broker.restart().await,
                _ => {
                    broker.kill().await;
                    broker.start_again().await;
                }
            }
            proxy.open(&broker);
        }
    }

    for (topic, first) in [("even", 0), ("odd", 1)] {
        assert!(stored(&broker, topic).await.into_iter().eq((first..COUNT).step_by(2).map(|it| it.to_string())));
    }
}

#[tokio::test]
async fn a_transaction_whose_receipt_is_lost_takes_effect_once() {
    let broker = Broker::start().await;
    let (proxy, other) = (Proxy::to(&broker).await, broker.client().await);
    let client = proxy.client(Client::builder()).await;
    let mut orders = client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("d"))).await.unwrap();
    let mut invoices = other.subscribe("invoices").await.unwrap();
    publish(&other, "orders", "first").await;
    let mut transaction = client.transaction();
    transaction.consume(&messages(&mut orders, 1).await[0]);
    for body in ["a", "b"] {
        transaction.publish(Publication::raw("invoices", body)).unwrap();
    }
    let too_large = vec![0; client.max_message_size()];
    assert_mentions(
        &refusal(transaction.publish(Publication::raw("invoices", &too_large)), Code::Limit),
        "transaction",
    );

    proxy.hold_answers();
    let cutting = async {
        let seen = messages(&mut invoices, 2).await;
        proxy.cut();
        assert_ne!(seen[0].id(), seen[1].id());
    };
    assert_eq!(tokio::join!(soon(transaction.commit()), cutting).0, Ok(()));

    publish(&other, "orders", "second").await;
    assert_eq!(messages(&mut orders, 1).await[0].body(), b"second");
    assert_eq!(stored(&broker, "invoices").await, ["a", "b"]);
}

#[tokio::test]
async fn a_broker_with_other_data_gets_what_was_unanswered_and_no_verdicts() {
    let (old, new) = (Broker::start().await, Broker::start().await);
    let proxy = Proxy::to(&old).await;
    let client = proxy.client(Client::builder()).await;
    let mut orders = client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("d"))).await.unwrap();
    publish(&client, "orders", "answered").await;
    let order = messages(&mut orders, 1).await.remove(0);

    proxy.ration(0);
    let unanswered = client.publish(Publication::raw("orders", "unanswered")).await.unwrap();
    proxy.open(&new);
    proxy.cut();

    assert_eq!(soon(unanswered).await.map(|it| it.position), Ok(1));
    assert_mentions(&refusal(soon(orders.next()).await.unwrap(), Code::Conflict), "other data");
    let mut transaction = client.transaction();
    transaction.consume(&order);
    assert_mentions(&refusal(soon(transaction.commit()).await, Code::Conflict), "other data");
    assert_eq!(client.admin().durables().await, Ok(Vec::new()));
}

#[tokio::test]
async fn what_is_unanswered_fails_when_the_client_gives_up() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder().give_up_after(Duration::from_millis(100))).await;

    proxy.shut();
    proxy.cut();
    eventually("the link is down", async || !client.is_connected()).await;

    let outcome = async { client.publish(Publication::raw("orders", "")).await?.await };
    assert!(matches!(soon(outcome).await, Err(Error::Unreachable(_))));
}
