//! A sync that fails, and a disk that fills.

use std::time::Duration;

use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Code, Consumer, Error, Publication, Selection, TopicOptions};

use crate::harness::{assert_mentions, eventually, messages, replay, soon};
use crate::machine::{Machine, TRANSACTIONS};
use crate::simulated_disk::Loss;
use crate::workload::{PLAIN_PRODUCER, TRANSFERRER, Workload};

#[tokio::test]
async fn nothing_is_acknowledged_on_the_word_of_a_sync_that_failed() {
    let mut machine = Machine::start().await;
    let workload = Workload::start(machine.url()).await;
    for (producer, topic, loss) in [
        (PLAIN_PRODUCER, "orders", None),
        (TRANSFERRER, TRANSACTIONS, None),
        (TRANSFERRER, "credits", None),
        (PLAIN_PRODUCER, "orders", Some(Loss::Drop)),
    ] {
        workload.advance(10).await;
        let writing = machine.writing(producer, topic).await;
        machine.disk.controls().fails_syncing = Some(writing);
        // A transaction that is committed cannot be refused any more.
        if topic != "credits" {
            workload.meet_refusal(producer).await;
        }
        eventually("the sync has failed", async || machine.disk.controls().fails_syncing.is_none()).await;
        // Without a power loss the next broker reads bytes that are in the system's cache alone.
        machine.crash(loss).await;
        machine.start_again().await;
        workload.advance(10).await;
        machine.crash(Some(Loss::Drop)).await;
        machine.start_again().await;
    }
    workload.finish().await;
}

#[tokio::test]
async fn a_full_disk_refuses_and_serves_and_restarts_and_resumes() {
    let mut machine = Machine::start().await;
    let workload = Workload::start(machine.url()).await;
    workload.advance(50).await;

    let used = machine.disk.used();
    machine.disk.controls().capacity = Some(used);
    workload.meet_refusal(PLAIN_PRODUCER).await;
    workload.drain().await;
    machine.crash(Some(Loss::Tear)).await;
    machine.start_again().await;
    workload.meet_refusal(PLAIN_PRODUCER).await;
    workload.drain().await;
    assert!(replay(&machine.client().await, Selection::replay("orders")).await.len() > 50);

    machine.disk.controls().capacity = None;
    workload.advance(20).await;
    workload.finish().await;
}

async fn try_to_publish(client: &Client, id: &str) -> Result<u64, Error> {
    Ok(soon(client.publish(Publication::raw("jobs", &[b'x'; 8000]).id(id)).await?).await?.position)
}

#[tokio::test]
async fn consumers_drain_a_full_disk_and_publishing_resumes_by_itself() {
    let mut machine = Machine::start().await;
    let client = machine.client().await;
    let brief = TopicOptions::new().keep(Duration::from_millis(1)).max_size(4 << 20);
    client.admin().create_topic("jobs", brief).await.unwrap();
    client.admin().create_durable("worker", Selection::new("jobs"), DurableOptions::new()).await.unwrap();
    let used = machine.disk.used();
    machine.disk.controls().capacity = Some(used + (2 << 20));
    let mut stored = 0;
    let refusal = loop {
        match try_to_publish(&client, &format!("job-{stored}")).await {
            Ok(position) => stored = position as usize,
            Err(Error::Refused(refusal)) if refusal.code == Code::Storage => break refusal,
            Err(other) => panic!("{other}"),
        }
    };
    assert_mentions(&refusal.message, "free some space");
    // Another program takes what a refused write gave back.
    let used = machine.disk.used();
    machine.disk.controls().capacity = Some(used);

    let worker = Selection::new("jobs").consumed_by(Consumer::durable("worker"));
    let consumer = machine.client().await;
    let mut subscription = consumer.subscribe(worker.clone()).await.unwrap();
    for message in messages(&mut subscription, stored - 1).await {
        message.ack();
        soon(consumer.flush()).await.unwrap();
    }
    soon(subscription.close()).await.unwrap();
    let is_trimmed = async || client.admin().topic("jobs").await.unwrap().first == stored as u64;
    eventually("what was acknowledged is trimmed", is_trimmed).await;
    machine.crash(Some(Loss::Drop)).await;
    machine.start_again().await;

    assert_eq!(messages(&mut client.subscribe(worker).await.unwrap(), 1).await[0].position(), stored as u64);
    for job in [0, stored / 2, stored - 2] {
        assert_eq!(try_to_publish(&client, &format!("job-{job}")).await, Ok(job as u64 + 1), "an id was forgotten");
    }
    assert_eq!(try_to_publish(&client, "new").await, Ok(stored as u64 + 1));
}
