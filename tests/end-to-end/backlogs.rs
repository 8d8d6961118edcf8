//! Retention spares what a durable needs, nothing is dropped silently, and what is remembered stays small.

use std::time::{Duration, Instant};

use tidings_client::admin::{DurableOptions, WhenFull};
use tidings_client::{Client, Code, Consumer, Filters, Item, Publication, Start, Storage, TopicInfo, TopicOptions};
use tidings_wire::{Notice, Verdict};

use crate::harness::consuming::{BareConsumer, Ending, Heard, SMALL, attach, bulky, checkpoint_size, create, describe};
use crate::harness::consuming::{fill, job, jobs, store, store_all, store_jobs, take, work};
use crate::harness::{Broker, assert_mentions, eventually, next, refusal, soon, story};

fn small() -> TopicOptions {
    TopicOptions::new().max_size(SMALL)
}

/// A broker with the topic `jobs`, and its durable `d`.
async fn prepare(topic: TopicOptions, durable: DurableOptions) -> (Broker, Client) {
    let broker = Broker::start().await;
    broker.create_topic("jobs", topic).await;
    let client = broker.client().await;
    create(&client, "d", jobs(), durable).await;
    (broker, client)
}

async fn topic(client: &Client) -> TopicInfo {
    client.admin().topic("jobs").await.unwrap()
}

/// Publishes one at a time, and returns the oldest position left once the topic is within its size.
async fn overflow(client: &Client, count: u64) -> u64 {
    for _ in 0..count {
        store(client, bulky("jobs")).await.unwrap();
    }
    eventually("it is trimmed", async || topic(client).await.bytes <= SMALL).await;
    topic(client).await.first
}

#[tokio::test]
async fn a_full_topic_names_the_durable_and_takes_more_as_soon_as_that_has_drained() {
    for storage in [Storage::Disk, Storage::Memory] {
        let (broker, client) = prepare(small().storage(storage), DurableOptions::new()).await;
        create(&client, "uninterested", jobs().filtered(Filters::new().xpath("/rare")), DurableOptions::new()).await;
        let mut next_position = 1;

        for _ in 0..3 {
            let (last, cause) = fill(&client, "jobs").await;

            assert_mentions(&cause, "the durable `d`");
            assert!(last >= next_position + 8, "{storage:?}: only {next_position} to {last} fitted");
            let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
            let backlog: Vec<_> = (next_position..=last).collect();
            assert_eq!(work(&mut consumer, backlog.len()).await, backlog);
            soon(consumer.close()).await.unwrap();
            next_position = last + 1;
        }
    }
}

#[tokio::test]
async fn a_full_topic_is_still_full_and_whole_after_a_restart() {
    for ending in Ending::BOTH {
        let (mut broker, client) = prepare(small(), DurableOptions::new()).await;
        let (last, _) = fill(&client, "jobs").await;

        let client = ending.restart(&mut broker).await;

        assert_mentions(&refusal(store(&client, bulky("jobs")).await, Code::Full), "`d`");
        let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
        assert!(work(&mut consumer, last as usize).await.into_iter().eq(1..=last), "{ending:?}");
    }
}

#[tokio::test]
async fn each_remedy_for_a_full_topic_works_at_once() {
    let (_broker, client) = prepare(small(), DurableOptions::new()).await;
    let admin = client.admin();
    let takes_more = async |remedy| assert!(store(&client, bulky("jobs")).await.is_ok(), "{remedy} did not help");

    fill(&client, "jobs").await;
    admin.seek_durable("d", Start::Now, false).await.unwrap();
    takes_more("a seek").await;

    fill(&client, "jobs").await;
    admin.set_topic("jobs", TopicOptions::new().max_size(2 * SMALL)).await.unwrap();
    takes_more("a larger size").await;

    fill(&client, "jobs").await;
    admin.set_durable("d", None, None, DurableOptions::new().max_lag(Duration::from_millis(1))).await.unwrap();
    takes_more("a limit to the lag").await;
}

#[tokio::test]
async fn a_flood_overfills_a_topic_by_little_and_all_that_got_a_receipt_is_delivered() {
    let (broker, client) = prepare(small(), DurableOptions::new()).await;
    let mut pending = Vec::new();
    for _ in 0..1000 {
        pending.push(client.publish(bulky("jobs")).await.unwrap());
    }

    let mut positions = Vec::new();
    for receipt in pending {
        match soon(receipt).await {
            Ok(receipt) => positions.push(receipt.position),
            refused => drop(refusal(refused, Code::Full)),
        }
    }

    assert!((9..200).contains(&positions.len()), "{} were stored", positions.len());
    assert_eq!(work(&mut attach(&broker, jobs(), Consumer::durable("d")).await, positions.len()).await, positions);
}

#[tokio::test]
async fn a_dead_consumer_with_a_max_lag_loses_its_own_backlog_with_notice_and_nobody_else_does() {
    let lag = Duration::from_millis(300);
    let (broker, client) = prepare(small(), DurableOptions::new().max_lag(lag)).await;
    let mut healthy = attach(&broker, jobs(), Consumer::durable("healthy")).await;
    let began = Instant::now();

    for position in 1..=15 {
        eventually("there is room", async || store(&client, bulky("jobs")).await.is_ok()).await;
        assert_eq!(work(&mut healthy, 1).await, [position]);
        assert!(topic(&client).await.first == 1 || began.elapsed() >= lag);
    }

    let mut late = attach(&broker, jobs(), Consumer::durable("d")).await;
    let mut expected = 1;
    while expected <= 15 {
        let (from, to) = match next(&mut late).await {
            Item::Gap(gap) => (gap.from, gap.to),
            Item::Message(message) if expected > 1 => (message.position(), message.position()),
            other => panic!("expected a gap first, but {other}"),
        };
        assert_eq!(from, expected);
        expected = to + 1;
    }
    assert_eq!(describe(&client, "healthy").await.missed, 0);
}

#[tokio::test]
async fn a_max_lag_costs_nothing_while_the_topic_has_room() {
    let (broker, client) = prepare(small(), DurableOptions::new().max_lag(Duration::from_millis(1))).await;
    store_jobs(&client, 3).await;

    client.admin().set_topic("jobs", small()).await.unwrap();
    store_jobs(&client, 1).await;

    assert_eq!(work(&mut attach(&broker, jobs(), Consumer::durable("d")).await, 4).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_topic_that_drops_tells_one_gap_to_each_next_consumer_until_it_is_acknowledged() {
    let (mut broker, client) = prepare(small().when_full(WhenFull::Drop), DurableOptions::new()).await;
    overflow(&client, 30).await;
    // So that the entries of acknowledgements push out nothing more.
    client.admin().set_topic("jobs", TopicOptions::new().max_size(2 * SMALL)).await.unwrap();
    let (first, durable) = (topic(&client).await.first, describe(&client, "d").await);
    assert_eq!((durable.missed, durable.lag), (first - 1, 31 - first));
    let hear_gap = async |broker: &Broker| {
        let mut consumer = BareConsumer::attach(broker, jobs(), Consumer::durable("d")).await;
        let Heard::Notice(Notice::Gap { gap, .. }) = consumer.next().await else { panic!("no gap came first") };
        assert_eq!((gap.from, gap.to), (1, first - 1));
        consumer
    };

    let mut consumer = hear_gap(&broker).await;
    consumer.say(Verdict::Done, first..first + 1).await;
    consumer.sync().await;
    drop(consumer);
    hear_gap(&broker).await;
    Ending::Kill.restart(&mut broker).await;
    let mut consumer = hear_gap(&broker).await;
    consumer.say(Verdict::Done, first - 1..first).await;
    consumer.sync().await;

    Ending::Kill.restart(&mut broker).await;
    let told = story(&mut attach(&broker, jobs(), Consumer::durable("d")).await, 1).await;
    assert_eq!(told, [format!("jobs {}", first + 1)]);
}

#[tokio::test]
async fn one_member_of_a_group_is_told_of_a_gap() {
    let (broker, client) = prepare(small().when_full(WhenFull::Drop), DurableOptions::new().group()).await;
    overflow(&client, 20).await;
    client.admin().set_topic("jobs", TopicOptions::new().max_size(2 * SMALL)).await.unwrap();
    let first = topic(&client).await.first;
    let mut told = BareConsumer::attach(&broker, jobs(), Consumer::group("d").in_flight(1)).await;
    assert!(matches!(told.next().await, Heard::Notice(Notice::Gap { .. })));
    told.expect([first], 0).await;

    let mut other = BareConsumer::attach(&broker, jobs(), Consumer::group("d")).await;
    other.expect(first + 1..=20, 0).await;

    told.say(Verdict::Leave, 0..first).await;
    assert!(matches!(other.next().await, Heard::Notice(Notice::Gap { gap, .. }) if gap.to == first - 1));
}

#[tokio::test]
async fn a_message_that_is_dropped_while_in_hand_and_then_fails_is_told_as_a_gap() {
    let options = DurableOptions::new().backoff(Duration::from_millis(1));
    let (broker, client) = prepare(small().when_full(WhenFull::Drop), options).await;
    let mut consumer = attach(&broker, jobs(), Consumer::durable("d").in_flight(1)).await;
    store_jobs(&client, 1).await;
    let held = take(&mut consumer).await;
    overflow(&client, 20).await;
    client.admin().set_topic("jobs", TopicOptions::new().max_size(2 * SMALL)).await.unwrap();

    held.nack("not now");

    let mut accounted = Vec::new();
    while accounted.len() < 21 {
        match next(&mut consumer).await {
            Item::Gap(gap) => accounted.extend(gap.from..=gap.to),
            Item::Message(message) => {
                message.ack();
                accounted.push(message.position());
            }
            other => panic!("{other}"),
        }
    }
    accounted.sort_unstable();
    assert!(accounted.iter().copied().eq(1..=21), "{accounted:?}");
}

#[tokio::test]
async fn age_spares_a_backlog_and_takes_it_once_it_is_acknowledged() {
    let brief = || TopicOptions::new().keep(Duration::from_millis(100));
    let (mut broker, client) = prepare(brief().when_full(WhenFull::Drop), DurableOptions::new()).await;
    broker.create_topic("unneeded", brief()).await;
    let outlive_a_later_message = async |client: &Client| {
        for _ in 0..2 {
            store(client, Publication::raw("unneeded", "")).await.unwrap();
            eventually("it ages", async || client.admin().topic("unneeded").await.unwrap().messages == 0).await;
        }
    };
    store_jobs(&client, 3).await;

    outlive_a_later_message(&client).await;
    let client = Ending::Kill.restart(&mut broker).await;
    outlive_a_later_message(&client).await;

    let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
    assert_eq!(work(&mut consumer, 3).await, [1, 2, 3]);
    eventually("they go", async || topic(&client).await.messages == 0).await;
}

#[tokio::test]
async fn age_takes_a_backlog_that_has_passed_its_max_lag() {
    let lag = Duration::from_millis(400);
    let (broker, client) =
        prepare(TopicOptions::new().keep(Duration::from_millis(50)), DurableOptions::new().max_lag(lag)).await;
    let began = Instant::now();
    store_jobs(&client, 3).await;

    eventually("they go", async || topic(&client).await.messages == 0).await;

    assert!(began.elapsed() >= lag);
    let told = story(&mut attach(&broker, jobs(), Consumer::durable("d")).await, 1).await;
    assert_eq!(told, ["jobs 1-3 lost to Retention"]);
}

#[tokio::test]
async fn a_durable_that_expires_frees_its_topic() {
    let (broker, client) = prepare(small(), DurableOptions::new()).await;
    fill(&client, "jobs").await;

    let brief = DurableOptions::new().expires(Duration::from_millis(100));
    client.admin().set_durable("d", None, None, brief).await.unwrap();

    eventually("there is room", async || store(&client, bulky("jobs")).await.is_ok()).await;
    assert_eq!(broker.client().await.admin().durables().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_filter_that_seldom_matches_holds_nothing_back_with_a_consumer_or_without() {
    const SIZE: u64 = 256 << 10;
    let mut broker = Broker::start().await;
    broker.create_topic("jobs", TopicOptions::new().max_size(SIZE)).await;
    let (client, rare) = (broker.client().await, || jobs().filtered(Filters::new().xpath("/rare")));
    let pass_many = async || {
        for _ in 0..30 {
            store_jobs(&client, 1000).await;
            let bytes = topic(&client).await.bytes;
            assert!(bytes < 2 * SIZE, "the topic grew to {bytes} bytes");
        }
    };
    let mut consumer = attach(&broker, rare(), Consumer::durable("d")).await;

    pass_many().await;
    store(&client, Publication::xml("jobs", "<rare/>")).await.unwrap();
    assert_eq!(work(&mut consumer, 1).await, [30_001]);
    soon(consumer.close()).await.unwrap();
    pass_many().await;

    eventually("it is within its size", async || topic(&client).await.bytes <= SIZE).await;
    let client = Ending::Kill.restart(&mut broker).await;
    let durable = describe(&client, "d").await;
    assert_eq!((durable.lag, durable.missed, durable.topics[0].through), (0, 0, 60_001));
    assert!(checkpoint_size(&broker).unwrap() <= 16 << 10, "{:?}", checkpoint_size(&broker));
    store(&client, Publication::xml("jobs", "<rare/>")).await.unwrap();
    assert_eq!(work(&mut attach(&broker, rare(), Consumer::durable("d")).await, 1).await, [60_002]);
}

#[tokio::test]
async fn one_unacknowledged_message_among_many_leaves_the_state_small_and_alone_comes_again() {
    const MATCHES: usize = 20_000;
    let mut broker = Broker::start().await;
    let (client, wanted) = (broker.client().await, || jobs().filtered(Filters::new().xpath("/job")));
    let mut consumer = attach(&broker, wanted(), Consumer::durable("d")).await;
    // No two acknowledged positions are neighbours.
    store_all(&client, (0..MATCHES).flat_map(|_| [job(), Publication::xml("jobs", "<other/>")])).await;

    let stuck = take(&mut consumer).await;
    work(&mut consumer, MATCHES - 1).await;
    soon(consumer.close()).await.unwrap();

    let client = Ending::Stop.restart(&mut broker).await;
    let size = checkpoint_size(&broker).unwrap();
    assert!(size < 64 << 10, "the checkpoint has {size} bytes");
    let durable = describe(&client, "d").await;
    assert_eq!((durable.lag, durable.topics[0].through), (1, 0));
    store_jobs(&client, 1).await;
    let again = work(&mut attach(&broker, wanted(), Consumer::durable("d")).await, 2).await;
    assert_eq!(again, [stuck.position(), 2 * MATCHES as u64 + 1]);
}

#[tokio::test]
async fn a_backlog_waits_on_disk_and_not_in_memory() {
    let (broker, client) = prepare(TopicOptions::new(), DurableOptions::new()).await;
    let body = vec![b'x'; 1 << 20];
    store_all(&client, std::iter::repeat_n(Publication::raw("jobs", &body), 200)).await;

    let positions = work(&mut attach(&broker, jobs(), Consumer::durable("d")).await, 200).await;

    assert!(positions.into_iter().eq(1..=200));
    broker.assert_peak_memory_below(150);
}

#[tokio::test]
async fn a_start_spares_the_backlog_of_a_durable_that_opens_after_many_others() {
    let (mut broker, client) = prepare(small(), DurableOptions::new()).await;
    let rare = || jobs().filtered(Filters::new().xpath("/rare"));
    for number in 0..300 {
        create(&client, &format!("a{number}"), rare(), DurableOptions::new()).await;
    }
    let (last, _) = fill(&client, "jobs").await;

    for _ in 0..3 {
        // A consumer that is attached at the crash gives its durable something to report as soon as it opens.
        let client = broker.client().await;
        let _attached = client.subscribe(rare().consumed_by(Consumer::durable("a0"))).await.unwrap();
        soon(client.admin().seek_durable("a0", Start::Now, false)).await.unwrap();
        let client = Ending::Kill.restart(&mut broker).await;

        assert_mentions(&refusal(store(&client, bulky("jobs")).await, Code::Full), "`d`");
        assert_eq!((topic(&client).await.first, describe(&client, "d").await.lag), (1, last));
    }
}

#[tokio::test]
async fn a_durable_that_is_younger_than_its_restored_log_skips_nothing_later() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 5).await;
    broker.stop().await;
    broker.run("store backup older --data data").await.ok();
    broker.start_again().await;
    let client = broker.client().await;
    store_jobs(&client, 5).await;
    create(&client, "d", jobs().starting(Start::Now), DurableOptions::new()).await;
    broker.stop().await;
    std::fs::remove_dir_all(broker.path("data/logs/1-0")).unwrap();
    std::fs::rename(broker.path("older/logs/1-0"), broker.path("data/logs/1-0")).unwrap();
    broker.start_again().await;
    store_jobs(&broker.client().await, 3).await;

    broker.restart().await;

    let mut consumer = attach(&broker, jobs(), Consumer::durable("d")).await;
    assert_eq!(work(&mut consumer, 3).await, [6, 7, 8]);
}

#[tokio::test]
async fn a_durable_that_covers_every_topic_counts_once_for_each() {
    let broker = Broker::with(&["limits.subscriptions=5"]).await;
    let admin = broker.client().await.admin();
    for name in ["a", "b", "c"] {
        admin.create_topic(name, TopicOptions::new()).await.unwrap();
    }
    admin.create_durable("first", "**".into(), DurableOptions::new()).await.unwrap();

    let second = admin.create_durable("second", "**".into(), DurableOptions::new()).await;

    assert_mentions(&refusal(second, Code::Limit), "limits.subscriptions");
    admin.delete_durable("first").await.unwrap();
    admin.create_durable("second", "**".into(), DurableOptions::new()).await.unwrap();
}
