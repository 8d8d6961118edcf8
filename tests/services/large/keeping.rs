//! Room, retention and orphans.

use tidings_client::admin::{DurableOptions, WhenFull};
use tidings_client::{Code, Consumer, GapCause, TopicOptions};

use super::*;
use crate::harness::consuming::create;
use crate::harness::{assert_mentions, messages, publish, refusal};

const MIB: usize = 1 << 20;

async fn with_small_topic(settings: &[&str], options: TopicOptions) -> (Broker, Client) {
    let broker = Broker::with(&[&[LIMIT], settings].concat()).await;
    broker.create_topic("files", options.max_size(MIB as u64)).await;
    let client = broker.client().await;
    (broker, client)
}

async fn store_noise(client: &Client, length: usize) -> Result<u64, Error> {
    store(client, Publication::raw("files", &noise(length))).await.map(|receipt| receipt.position)
}

#[tokio::test]
async fn a_body_of_exactly_the_topics_size_fits_and_stays_whole_until_it_goes_whole() {
    let (_broker, client) = with_small_topic(&[], TopicOptions::new()).await;
    assert_mentions(&refusal(store_noise(&client, MIB + 1).await, Code::Limit), "--max-size");
    let mut all = client.subscribe("files").await.unwrap();

    store_noise(&client, MIB).await.unwrap();
    for _ in 0..5 {
        publish(&client, "files", noise(50 * KIB)).await;
    }
    let first = next_large(&mut all).await;
    assert!(read(&first).await == noise(MIB));

    let position = store_noise(&client, MIB - 1).await.unwrap();
    eventually("the first has made way", async || stored_bytes(&client, "files").await < MIB + MIB / 8).await;
    let failure = read_from(&first, 0).await.unwrap_err();
    assert!(matches!(&failure, Error::Gone(gap) if (gap.from, gap.cause) == (1, GapCause::Retention)), "{failure}");
    messages(&mut all, 5).await;
    let second = next_large(&mut all).await;
    assert!(second.envelope().position() == position && read(&second).await == noise(MIB - 1));
}

#[tokio::test]
async fn a_durables_backlog_keeps_its_fragments_and_its_room() {
    let (_broker, client) = with_small_topic(&[], TopicOptions::new()).await;
    create(&client, "archive", Selection::new("files"), DurableOptions::new()).await;
    store_noise(&client, 700 * KIB).await.unwrap();

    assert_mentions(&refusal(store_noise(&client, 600 * KIB).await, Code::Full), "the durable `archive`");

    let mut consumer =
        client.subscribe(Selection::new("files").consumed_by(Consumer::durable("archive"))).await.unwrap();
    let large = next_large(&mut consumer).await;
    assert!(read(&large).await == noise(700 * KIB));
    large.envelope().ack();
    client.flush().await.unwrap();
    assert_eq!(store_noise(&client, 600 * KIB).await, Ok(2));
    // The topic is over its size, but only for what is consumed.
    assert_eq!(publish(&client, "files", "small").await, 3);
    assert!(read(&next_large(&mut consumer).await).await == noise(600 * KIB));
}

#[tokio::test]
async fn a_topic_that_drops_takes_a_large_message_whatever_its_backlog() {
    let (_broker, client) = with_small_topic(&[], TopicOptions::new().when_full(WhenFull::Drop)).await;
    create(&client, "archive", Selection::new("files"), DurableOptions::new()).await;
    for position in 1..=4 {
        assert_eq!(store_noise(&client, 700 * KIB).await, Ok(position));
    }
    eventually("the oldest have gone", async || stored_bytes(&client, "files").await < 2 * MIB).await;
}

#[tokio::test]
async fn an_unfinished_transfer_keeps_its_room_and_blocks_no_cursor() {
    let (broker, client) = with_small_topic(&[], TopicOptions::new()).await;
    let mut consumer = client.subscribe(Selection::new("files").consumed_by(Consumer::durable("all"))).await.unwrap();
    abandon(&broker, &noise(900 * KIB)).await;

    assert_mentions(&refusal(store_noise(&client, 200 * KIB).await, Code::Full), "900KiB are reserved");
    // Small messages go on flowing, and in the end push it out.
    for position in 1..=50 {
        assert_eq!(publish(&client, "files", noise(60 * KIB)).await, position);
        messages(&mut consumer, 1).await[0].ack();
        client.flush().await.unwrap();
        assert!(stored_bytes(&client, "files").await < 2 * MIB + 200 * KIB);
    }
    assert_eq!(store_noise(&client, 200 * KIB).await, Ok(51));
}

#[tokio::test]
async fn an_unfinished_transfer_is_no_part_of_a_durables_backlog() {
    let (broker, client) = with_small_topic(&[], TopicOptions::new()).await;
    let mut consumer = client.subscribe(Selection::new("files").consumed_by(Consumer::durable("all"))).await.unwrap();
    abandon(&broker, &noise(900 * KIB)).await;

    for _ in 0..12 {
        for _ in 0..4 {
            publish(&client, "files", noise(50 * KIB)).await;
        }
        messages(&mut consumer, 4).await.iter().for_each(|message| message.ack());
        client.flush().await.unwrap();
    }

    let topic = client.admin().topic("files").await.unwrap();
    assert_eq!((topic.last, topic.refused), (48, 0));
}

#[tokio::test]
async fn a_silent_transfer_gives_way_to_its_own_publisher_and_to_no_other() {
    let (broker, client) = with_small_topic(&["limits.orphan_time=90s"], TopicOptions::new()).await;
    abandon(&broker, &noise(900 * KIB)).await;
    let changed = noise(200 * KIB);

    eventually("there is room", async || {
        refusal(store(&client, Publication::raw("files/other", &changed)).await, Code::Full);
        store(&client, Publication::raw("files", &changed)).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn an_orphan_expires_and_frees_its_room_and_its_bytes() {
    let (broker, client) = with_small_topic(&["limits.orphan_time=1s"], TopicOptions::new()).await;
    abandon(&broker, &noise(900 * KIB)).await;

    eventually("its fragments are gone", async || stored_bytes(&client, "files").await < KIB).await;

    assert_eq!(store_noise(&client, MIB).await, Ok(1));
    assert!(read(&first_large(&client, "files").await).await == noise(MIB));
}

#[tokio::test]
async fn the_budget_and_the_number_of_transfers_count_what_is_promised() {
    let broker = Broker::with(&[LIMIT, "storage.disk_budget=1MiB", "limits.transfers=1"]).await;
    let (client, body) = (broker.client().await, noise(900 * KIB));
    abandon(&broker, &body).await;

    let elsewhere = store(&client, Publication::raw("other", &noise(200 * KIB))).await;
    assert_mentions(&refusal(elsewhere, Code::Full), "storage.disk_budget");
    assert_mentions(&refusal(store_noise(&client, 65 * KIB).await, Code::Full), "limits.transfers");

    assert_eq!(store_noise(&client, 900 * KIB).await, Ok(1));
    assert_eq!(store_noise(&client, 65 * KIB).await, Ok(2));
}
