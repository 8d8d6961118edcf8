//! A durable's cursor: what it covers, how it survives, and how operators move it.

mod attaching;
mod protocol;
mod why;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_client::admin::DurableOptions;
use tidings_client::{Code, Consumer, Filters, GapCause, Item, Priority, Publication, Selection, Start, Timestamp};

use crate::harness::consuming::{AGES, Ending, attach, attempt, create, describe, job, jobs};
use crate::harness::consuming::{store, store_all, store_jobs, stored, take, work};
use crate::harness::{Broker, assert_mentions, eventually, messages, next, publish, refusal, soon, story};

fn durable() -> Consumer {
    Consumer::durable("d")
}

fn thirds() -> Selection {
    jobs().filtered(Filters::new().xpath("/n mod 3 = 0"))
}

async fn store_numbers(broker: &Broker, numbers: impl Iterator<Item = u64>) {
    let bodies: Vec<_> = numbers.map(|number| format!("<n>{number}</n>")).collect();
    store_all(&broker.client().await, bodies.iter().map(|body| Publication::xml("jobs", body))).await;
}

#[tokio::test]
async fn a_filtered_durable_resumes_after_a_restart_with_every_match_in_order() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        let mut consumer = attach(&broker, thirds(), durable()).await;
        store_numbers(&broker, 1..=600).await;
        let mut seen = work(&mut consumer, 70).await;
        soon(consumer.close()).await.unwrap();
        store_numbers(&broker, 601..=900).await;

        ending.restart(&mut broker).await;

        store_numbers(&broker, 901..=1200).await;
        let mut consumer = attach(&broker, thirds(), durable()).await;
        store_numbers(&broker, 1201..=1500).await;
        seen.extend(work(&mut consumer, 430).await);
        assert!(seen.into_iter().eq((3..=1500).step_by(3)), "{ending:?}");
    }
}

#[tokio::test]
async fn what_was_in_hand_when_the_broker_ended_comes_again_marked_and_what_is_new_is_not() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        let client = broker.client().await;
        store_jobs(&client, 4).await;
        let mut consumer = client.subscribe(jobs().consumed_by(durable())).await.unwrap();
        let taken = messages(&mut consumer, 4).await;
        taken[0].ack();
        taken[2].ack();
        soon(client.flush()).await.unwrap();

        store_jobs(&ending.restart(&mut broker).await, 1).await;

        let again = messages(&mut attach(&broker, jobs(), durable()).await, 3).await;
        assert_eq!(again.iter().map(attempt).collect::<Vec<_>>(), [(2, 2), (4, 2), (5, 1)], "{ending:?}");
    }
}

#[tokio::test]
async fn a_crash_marks_nothing_of_a_durable_that_had_no_consumer() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 1).await;
    let mut consumer = attach(&broker, jobs(), durable()).await;
    work(&mut consumer, 1).await;
    soon(consumer.close()).await.unwrap();
    store_jobs(&broker.client().await, 1).await;

    Ending::Kill.restart(&mut broker).await;

    assert_eq!(attempt(&take(&mut attach(&broker, jobs(), durable()).await).await), (2, 1));
}

#[tokio::test]
async fn each_kind_of_start_holds_across_a_crash_before_the_first_consumer() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for _ in 1..=4 {
        publish(&client, "jobs", "").await;
    }
    let third = stored(&client, "jobs").await[2].stored_time();
    let starts = [(Start::Oldest, 1), (Start::Position(2), 2), (Start::Time(third), 3), (Start::Now, 5)];
    for (start, first) in starts {
        create(&client, &format!("from-{first}"), jobs().starting(start), DurableOptions::new()).await;
    }
    publish(&client, "jobs", "").await;

    Ending::Kill.restart(&mut broker).await;

    for (_, first) in starts {
        let mut consumer = attach(&broker, jobs(), Consumer::durable(format!("from-{first}"))).await;
        assert_eq!(take(&mut consumer).await.position(), first);
    }
}

#[tokio::test]
async fn lag_counts_the_unacknowledged_matches_with_a_consumer_without_one_and_after_a_restart() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    let standing = async |client: &_| {
        let it = describe(client, "d").await;
        (it.lag, it.unscanned, it.in_flight, it.topics[0].through, it.topics[0].last)
    };
    create(&client, "d", thirds(), DurableOptions::new()).await;
    store_numbers(&broker, 1..=31).await;
    assert_eq!(standing(&client).await, (10, 0, 0, 2, 31));

    let mut consumer = client.subscribe(thirds().consumed_by(durable())).await.unwrap();
    let taken = messages(&mut consumer, 10).await;
    [0, 1, 5].into_iter().for_each(|nth| taken[nth].ack());
    soon(client.flush()).await.unwrap();
    assert_eq!(standing(&client).await, (7, 0, 7, 8, 31));

    soon(consumer.close()).await.unwrap();
    store_numbers(&broker, 32..=40).await;
    assert_eq!(standing(&client).await, (10, 0, 0, 8, 40));
    for ending in Ending::BOTH {
        assert_eq!(standing(&ending.restart(&mut broker).await).await, (10, 0, 0, 8, 40), "{ending:?}");
    }
}

#[tokio::test]
async fn a_wildcard_durable_reads_later_topics_from_their_start_whether_or_not_it_is_attached() {
    let mut broker = Broker::start().await;
    let (client, urgent) = (broker.client().await, || Selection::new("*/urgent"));
    publish(&client, "old/urgent", "before the durable").await;
    let mut consumer = attach(&broker, urgent(), durable()).await;
    publish(&client, "live/urgent", "").await;
    assert_eq!(work(&mut consumer, 1).await, [1]);
    soon(consumer.close()).await.unwrap();
    for path in ["offline/urgent", "offline/routine", "offline/urgent", "old/urgent"] {
        publish(&client, path, "").await;
    }

    let client = Ending::Kill.restart(&mut broker).await;

    let mut lags: Vec<_> = describe(&client, "d").await.topics.into_iter().map(|it| (it.topic, it.lag)).collect();
    lags.sort();
    assert_eq!(lags, [("live".into(), 0), ("offline".into(), 2), ("old".into(), 1)]);
    let mut told = story(&mut attach(&broker, urgent(), durable()).await, 3).await;
    told.sort();
    assert_eq!(told, ["offline 1", "offline 3", "old 2"]);
}

#[tokio::test]
async fn a_consumer_is_told_of_a_deleted_topic_and_reads_its_successor_from_the_start() {
    for pattern in ["jobs", "**"] {
        let broker = Broker::start().await;
        let client = broker.client().await;
        let mut consumer = attach(&broker, Selection::new(pattern), durable().in_flight(1)).await;
        store_jobs(&client, 1).await;
        let old = take(&mut consumer).await;

        client.admin().delete_topic("jobs").await.unwrap();

        assert_eq!(story(&mut consumer, 1).await, ["deleted"]);
        store_jobs(&client, 1).await;
        assert_eq!(attempt(&take(&mut consumer).await), (1, 1));
        old.ack();
        soon(consumer.close()).await.unwrap();
        assert_eq!(describe(&client, "d").await.lag, 1, "{pattern}");
    }
}

#[tokio::test]
async fn a_backlog_that_went_with_its_topic_is_told_to_the_next_consumer_and_only_to_that() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new()).await;
    store_jobs(&client, 3).await;
    client.admin().delete_topic("jobs").await.unwrap();

    store_jobs(&Ending::Kill.restart(&mut broker).await, 1).await;

    for expected in [&["deleted", "jobs 1"][..], &["jobs 1"]] {
        let mut consumer = attach(&broker, jobs(), durable()).await;
        assert_eq!(story(&mut consumer, expected.len()).await, expected);
        soon(consumer.close()).await.unwrap();
    }
}

#[tokio::test]
async fn what_a_memory_topic_lost_in_a_restart_is_a_gap() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        broker.create_memory_topic("jobs").await;
        let mut consumer = attach(&broker, jobs(), durable()).await;
        store_jobs(&broker.client().await, 5).await;
        work(&mut consumer, 2).await;
        soon(consumer.close()).await.unwrap();

        let client = ending.restart(&mut broker).await;

        let position = publish(&client, "jobs", "new").await;
        assert_eq!(describe(&client, "d").await.lag, 1);
        let mut consumer = attach(&broker, jobs(), durable()).await;
        let Item::Gap(gap) = next(&mut consumer).await else { panic!("{ending:?}: no gap was told") };
        assert!(gap.from <= 3 && (gap.to, gap.cause) == (position - 1, GapCause::Restart), "{gap:?}");
        assert_eq!(work(&mut consumer, 1).await, [position]);
        soon(consumer.close()).await.unwrap();
        assert_eq!(describe(&client, "d").await.topics[0].through, position);
    }
}

#[tokio::test]
async fn a_damaged_message_is_a_gap_in_its_place() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new()).await;
    for body in ["first", "unlucky", "third"] {
        publish(&client, "jobs", body).await;
    }

    broker.stop().await;
    broker.damage("unlucky");
    broker.start_again().await;

    let told = story(&mut attach(&broker, jobs(), durable()).await, 3).await;
    assert_eq!(told, ["jobs 1", "jobs 2-2 lost to Damage", "jobs 3"]);
}

#[tokio::test]
async fn a_seek_moves_a_connected_consumer_either_way_and_holds_across_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    let seek = async |to, dry_run| {
        let moves = soon(client.admin().seek_durable("d", to, dry_run)).await.unwrap();
        (moves[0].from, moves[0].to)
    };
    store_jobs(&client, 9).await;
    let mut consumer = client.subscribe(jobs().consumed_by(durable().in_flight(1))).await.unwrap();
    work(&mut consumer, 3).await;
    let fourth = take(&mut consumer).await;

    assert_eq!(seek(Start::Oldest, true).await, (4, 1));
    assert_eq!(describe(&client, "d").await.lag, 6);
    assert_eq!(seek(Start::Position(8), false).await, (4, 8));
    assert_eq!(attempt(&take(&mut consumer).await), (8, 1));
    assert_eq!(seek(Start::Position(2), false).await, (8, 2));
    assert_eq!(take(&mut consumer).await.position(), 2);
    fourth.ack();
    soon(client.flush()).await.unwrap();
    let beyond = client.admin().seek_durable("d", Start::Position(11), false).await;
    assert_mentions(&refusal(beyond, Code::BadRequest), "ends at 9");

    Ending::Kill.restart(&mut broker).await;
    assert!(work(&mut attach(&broker, jobs(), durable()).await, 8).await.into_iter().eq(2..=9));
}

#[tokio::test]
async fn a_range_is_resent_to_one_durable_through_its_filter_and_changes_nobodys_lag() {
    let broker = Broker::start().await;
    let (client, admin) = (broker.client().await, broker.client().await.admin());
    store_numbers(&broker, 1..=10).await;
    let mut chosen = attach(&broker, thirds(), durable()).await;
    let mut other = attach(&broker, thirds(), Consumer::durable("other")).await;
    messages(&mut chosen, 3).await;
    work(&mut other, 3).await;

    let resent = soon(admin.resend("d", Selection::replay("jobs").starting(Start::Position(5)))).await.unwrap();

    let again = messages(&mut chosen, 2).await;
    assert_eq!((resent.messages, resent.missed, again[0].position(), again[1].position()), (2, 0, 6, 9));
    assert!(again.iter().all(|message| message.is_redelivered()));
    again.iter().for_each(|message| message.ack());
    store_numbers(&broker, 11..=12).await;
    assert_eq!(work(&mut other, 1).await, [12]);
    soon(chosen.close()).await.unwrap();
    assert_eq!(describe(&client, "d").await.lag, 4);
    assert_mentions(&refusal(admin.resend("d", Selection::replay("jobs")).await, Code::NotFound), "no consumer");
}

#[tokio::test]
async fn a_durable_skips_and_counts_what_has_expired_and_a_replay_does_not() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new()).await;
    let stale = || job().expires(Timestamp::now().before(AGES));
    store(&client, job().ttl(Duration::from_millis(100))).await.unwrap();
    eventually("it expires with no consumer", async || describe(&client, "d").await.lag == 0).await;
    let (mut consumer, mut plain) = (attach(&broker, jobs(), durable()).await, client.subscribe(jobs()).await.unwrap());

    store_all(&client, [job().ttl(AGES), stale(), job(), stale(), stale(), job()]).await;

    assert_eq!(work(&mut consumer, 3).await, [2, 4, 7]);
    assert_eq!(work(&mut plain, 3).await, [2, 4, 7]);
    let durable = describe(&client, "d").await;
    assert_eq!((durable.expired, durable.dead_letters, stored(&client, "jobs").await.len()), (4, 0, 7));
}

#[tokio::test]
async fn a_durable_ignores_priorities_and_deadlines() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, [0, 9, 4].map(|level| job().priority(Priority::new(level).unwrap()))).await;
    let hasty = || DurableOptions::new().ack_deadline(Duration::from_millis(20)).backoff(Duration::from_millis(20));

    let mut consumer = attach(&broker, jobs(), durable().options(hasty())).await;

    assert_eq!(story(&mut consumer, 3).await, ["jobs 1", "jobs 2", "jobs 3"]);
    // A group with the same settings shows that the deadline has passed.
    messages(&mut attach(&broker, jobs(), Consumer::group("g").options(hasty().max_attempts(0))).await, 7).await;
    let durable = describe(&client, "d").await;
    assert_eq!((durable.delivered, durable.in_flight), (3, 3));
}

#[tokio::test]
async fn an_unused_durable_expires_with_a_log_line_and_one_in_use_does_not() {
    let (mut broker, life) = (Broker::with(&["durables.expires=1s"]).await, Duration::from_secs(1));
    let client = broker.client().await;
    let _busy = attach(&broker, jobs(), Consumer::durable("busy")).await;
    create(&client, "immortal", jobs(), DurableOptions::new().expires(Duration::ZERO)).await;
    let began = Instant::now();
    create(&client, "forgotten", jobs(), DurableOptions::new()).await;

    eventually("it expires", async || client.admin().durable("forgotten").await.is_err()).await;

    assert!(began.elapsed() >= life);
    let left = client.admin().durables().await.unwrap();
    assert_eq!(left.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["busy", "immortal"]);
    broker.stop().await.says("a durable has expired").says("forgotten");
}

#[tokio::test]
async fn a_thousand_filtered_durables_catch_up_together_each_with_its_own_share() {
    const DURABLES: u64 = 1000;
    let mut broker = Broker::start().await;
    let share = |number| jobs().filtered(Filters::new().xpath(format!("/n = {number}")));
    let client = broker.client().await;
    for number in 1..=DURABLES {
        create(&client, &format!("d{number}"), share(number), DurableOptions::new()).await;
    }
    store_numbers(&broker, (1..=DURABLES).cycle().take(5000)).await;

    let client = Ending::Kill.restart(&mut broker).await;

    let catch_up = async |number| {
        let selection = share(number).consumed_by(Consumer::durable(format!("d{number}")));
        let mut consumer = soon(client.subscribe(selection)).await.unwrap();
        assert!(work(&mut consumer, 5).await.into_iter().eq((number..=5000).step_by(DURABLES as usize)));
        consumer
    };
    let _consumers = join_all((1..=DURABLES).map(catch_up)).await;
    soon(client.flush()).await.unwrap();
    let durables = client.admin().durables().await.unwrap();
    let finished = durables.iter().filter(|it| (it.lag, it.delivered, it.topics[0].through) == (0, 5, 5000));
    assert_eq!(finished.count() as u64, DURABLES);
    broker.assert_peak_memory_below(200);
}
