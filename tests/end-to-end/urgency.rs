//! What is urgent does not wait for a large publish on the same connection.

use tidings_client::{Client, Consumer, PendingReceipt, Priority, Publication, Selection};

use crate::harness::{Broker, Proxy, eventually, messages, publish, soon};

const TRANSFER: usize = 48 << 20;

async fn broker() -> Broker {
    Broker::with(&["limits.message_size=64MiB"]).await
}

/// Begins a transfer, and gives the link a ration that is too small for it to end.
async fn stall_transfer(client: &Client, proxy: &Proxy) -> PendingReceipt {
    proxy.ration(1 << 20);
    let transfer = client.publish(Publication::raw("files/large", &vec![7; TRANSFER])).await.unwrap();
    proxy.ration_is_spent().await;
    proxy.ration(TRANSFER - (2 << 20));
    transfer
}

#[tokio::test]
async fn an_urgent_publish_overtakes_a_transfer_to_another_topic_but_not_to_its_own() {
    let broker = broker().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    let transfer = stall_transfer(&client, &proxy).await;

    let behind = client.publish(Publication::raw("files/note", "").priority(Priority::HIGHEST)).await.unwrap();
    let body = vec![1; 300_000];
    let ahead = client.publish(Publication::raw("alarms", &body).priority(Priority::HIGHEST)).await.unwrap();

    assert_eq!(soon(ahead).await.map(|it| it.position), Ok(1));
    proxy.ration(usize::MAX);
    assert_eq!((soon(transfer).await.unwrap().position, soon(behind).await.unwrap().position), (1, 2));
}

#[tokio::test]
async fn acknowledgements_credit_and_questions_overtake_a_transfer() {
    let broker = broker().await;
    let (proxy, other) = (Proxy::to(&broker).await, broker.client().await);
    let client = proxy.client(Client::builder().window(1)).await;
    let mut jobs = client.subscribe(Selection::new("jobs").consumed_by(Consumer::durable("d"))).await.unwrap();
    for _ in 0..2 {
        publish(&other, "jobs", "").await;
    }
    stall_transfer(&client, &proxy).await;

    messages(&mut jobs, 1).await[0].ack();
    let admin = client.admin();
    let (topic, second) = tokio::join!(soon(admin.topic("jobs")), messages(&mut jobs, 1));

    assert_eq!((topic.unwrap().last, second[0].position()), (2, 2));
    eventually("the acknowledgement counts", async || other.admin().durable("d").await.unwrap().lag == 1).await;
}
