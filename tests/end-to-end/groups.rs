//! Consumers that share a durable: who gets what, in which order, and what comes again.

mod dead_letters;
mod model;
mod order;
mod requests;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::{StreamExt, select_all};
use tidings_client::admin::DurableOptions;
use tidings_client::{Consumer, Filters, Item, Subscription};
use tidings_wire::Verdict;

use crate::harness::consuming::{AGES, BareConsumer, Ending, Heard, MOMENT, attach, attempt, describe, header};
use crate::harness::consuming::{job, jobs, store_all, store_jobs, take, work};
use crate::harness::{Broker, eventually, messages, soon};

fn member(options: DurableOptions) -> Consumer {
    Consumer::group("d").options(options)
}

fn plain_member() -> Consumer {
    Consumer::group("d")
}

/// The dead letters of `d`, from the first.
async fn watch_dead_letters(broker: &Broker) -> Subscription {
    let mut selection = jobs();
    selection.pattern = "dead-letters/d".to_owned();
    broker.client().await.subscribe(selection).await.unwrap()
}

#[tokio::test]
async fn members_take_turns_and_each_message_goes_to_one() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut members = join_all([(); 3].map(|()| attach(&broker, jobs(), plain_member()))).await;
    let mut other_group = attach(&broker, jobs(), Consumer::group("other")).await;

    store_jobs(&client, 60).await;

    let mut positions = join_all(members.iter_mut().map(|member| work(member, 20))).await.concat();
    positions.sort_unstable();
    assert!(positions.into_iter().eq(1..=60));
    assert!(work(&mut other_group, 60).await.into_iter().eq(1..=60));
    assert_eq!(describe(&client, "d").await.delivered, 60);
}

#[tokio::test]
async fn a_member_that_is_stuck_holds_only_its_share_and_the_others_do_the_rest() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 2000).await;
    let mut stuck = attach(&broker, jobs(), plain_member()).await;
    messages(&mut stuck, Consumer::GROUP_IN_FLIGHT as usize).await;
    let mut others = select_all(join_all([(); 3].map(|()| attach(&broker, jobs(), plain_member()))).await);

    let mut positions = Vec::new();
    while positions.len() < 1968 {
        let Some(Ok(Item::Message(message))) = soon(others.next()).await else { panic!("a member failed") };
        message.ack();
        positions.push(message.position());
    }

    positions.sort_unstable();
    assert!(positions.into_iter().eq(33..=2000));
}

#[tokio::test]
async fn what_a_member_held_goes_to_another_and_only_the_oldest_of_it_has_failed() {
    let broker = Broker::start().await;
    store_jobs(&broker.client().await, 3).await;
    let mut doomed = BareConsumer::attach(&broker, jobs(), member(DurableOptions::new().max_attempts(1))).await;
    doomed.expect(1..=3, 0).await;
    let mut survivor = BareConsumer::attach(&broker, jobs(), plain_member()).await;

    drop(doomed);

    survivor.expect(2..=3, 1).await;
    let letter = take(&mut watch_dead_letters(&broker).await).await;
    assert_eq!(["dead-position", "dead-reason"].map(|name| header(&letter, name)), ["1", "disconnect"]);
}

#[tokio::test]
async fn the_end_of_the_broker_is_no_failure_of_a_message() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        store_jobs(&broker.client().await, 2).await;
        let mut holder = BareConsumer::attach(&broker, jobs(), member(DurableOptions::new().max_attempts(1))).await;
        holder.expect(1..=2, 0).await;

        ending.restart(&mut broker).await;

        BareConsumer::attach(&broker, jobs(), plain_member()).await.expect(1..=2, 1).await;
    }
}

#[tokio::test]
async fn at_its_deadline_a_message_goes_to_another_member_and_a_late_acknowledgement_still_counts() {
    let (broker, deadline) = (Broker::start().await, Duration::from_millis(300));
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let options = DurableOptions::new().ack_deadline(deadline).backoff(MOMENT).max_attempts(0);
    let began = Instant::now();
    let mut slow = BareConsumer::attach(&broker, jobs(), member(options)).await;
    slow.expect([1], 0).await;
    slow.say(Verdict::Leave, 2..u64::MAX).await;

    let mut other = BareConsumer::attach(&broker, jobs(), plain_member()).await;

    assert!(matches!(other.next().await, Heard::Message(1, 1..)));
    assert!(began.elapsed() >= deadline);
    slow.say(Verdict::Done, 1..2).await;
    slow.sync().await;
    let group = describe(&client, "d").await;
    assert_eq!((group.lag, group.in_flight), (0, 0));
}

#[tokio::test]
async fn an_extension_moves_the_deadline_of_one_message_either_way() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 2).await;
    let options = DurableOptions::new().ack_deadline(Duration::from_secs(1)).backoff(MOMENT);
    let mut worker = attach(&broker, jobs(), member(options)).await;
    let taken = messages(&mut worker, 2).await;

    taken[0].extend(AGES);

    let second = take(&mut worker).await;
    assert_eq!(attempt(&second), (2, 2));
    second.extend(AGES);
    taken[0].extend(MOMENT);
    assert_eq!(attempt(&take(&mut worker).await), (1, 2));
}

#[tokio::test]
async fn no_deadline_runs_out_behind_a_member_that_keeps_working() {
    let (broker, deadline) = (Broker::start().await, Duration::from_secs(1));
    let client = broker.client().await;
    store_jobs(&client, 30).await;
    let mut worker = attach(&broker, jobs(), member(DurableOptions::new().ack_deadline(deadline))).await;

    for message in messages(&mut worker, 30).await {
        // The work, which takes longer in all than the deadline.
        tokio::time::sleep(deadline / 20).await;
        message.ack();
    }

    soon(worker.close()).await.unwrap();
    let group = describe(&client, "d").await;
    assert_eq!((group.lag, group.delivered), (0, 30));
}

#[tokio::test]
async fn the_back_off_doubles_and_holds_up_no_other_message() {
    let (broker, first_wait) = (Broker::start().await, Duration::from_millis(50));
    let client = broker.client().await;
    store_jobs(&client, 1).await;
    let mut worker = attach(&broker, jobs(), member(DurableOptions::new().backoff(first_wait))).await;
    let mut failing = take(&mut worker).await;

    for failures in 1..=3 {
        let failed = Instant::now();
        failing.nack("again");
        failing = take(&mut worker).await;
        assert_eq!(attempt(&failing), (1, failures + 1));
        assert!(failed.elapsed() >= first_wait * (1 << (failures - 1)), "wait {failures} was too short");
    }

    client.admin().set_durable("d", None, None, DurableOptions::new().backoff(AGES)).await.unwrap();
    failing.nack("again");
    eventually("it waits", async || describe(&client, "d").await.retrying == 1).await;
    store_jobs(&client, 1).await;
    assert_eq!(work(&mut worker, 1).await, [2]);
}

#[tokio::test]
async fn the_back_off_stops_growing_at_its_limit_and_attempts_may_be_unlimited() {
    let broker = Broker::start().await;
    store_jobs(&broker.client().await, 1).await;
    let options = DurableOptions::new().backoff(MOMENT).max_backoff(2 * MOMENT).max_attempts(0);
    let mut worker = attach(&broker, jobs(), member(options)).await;

    for deliveries in 1..=80 {
        let message = take(&mut worker).await;
        assert_eq!(attempt(&message), (1, deliveries));
        message.nack("never");
    }
}

#[tokio::test]
async fn failures_are_counted_across_restarts_and_end_in_a_dead_letter() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 1).await;
    let options = || DurableOptions::new().backoff(AGES).max_attempts(3);

    for (earlier, ending) in (0..).zip([Ending::Stop, Ending::Kill, Ending::Stop]) {
        let mut worker = BareConsumer::attach(&broker, jobs(), member(options())).await;
        worker.expect([1], earlier).await;
        worker.say(Verdict::Retry("no database"), 1..2).await;
        worker.sync().await;
        if earlier < 2 {
            ending.restart(&mut broker).await;
        }
    }

    let letter = take(&mut watch_dead_letters(&broker).await).await;
    let told = ["dead-reason", "dead-detail", "dead-deliveries"].map(|name| header(&letter, name));
    assert_eq!(told, ["attempts", "no database", "3"]);
}

#[tokio::test]
async fn a_member_with_a_selector_takes_only_its_own_and_the_rest_wait_for_another() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let only = |colour| plain_member().only(Filters::new().selector(format!("colour = '{colour}'")));
    let paint = async || store_all(&client, ["red", "blue", "green"].map(|it| job().header("colour", it))).await;
    paint().await;
    let (mut red, mut blue) = (attach(&broker, jobs(), only("red")).await, attach(&broker, jobs(), only("blue")).await);

    paint().await;

    assert_eq!((work(&mut red, 2).await, work(&mut blue, 2).await), (vec![1, 4], vec![2, 5]));
    eventually("the green are left", async || describe(&client, "d").await.lag == 2).await;
    assert_eq!(work(&mut attach(&broker, jobs(), plain_member()).await, 2).await, [3, 6]);
}

#[tokio::test]
async fn what_one_member_gives_back_reaches_a_later_one_whose_selector_takes_it() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, ["red", "blue"].map(|it| job().header("colour", it))).await;
    let mut first = BareConsumer::attach(&broker, jobs(), plain_member().in_flight(2)).await;
    first.expect(1..=2, 0).await;
    let mut blue = attach(&broker, jobs(), plain_member().only(Filters::new().selector("colour = 'blue'"))).await;
    store_all(&client, [job().header("colour", "blue")]).await;
    assert_eq!(work(&mut blue, 1).await, [3]);

    drop(first);

    assert_eq!(attempt(&take(&mut blue).await), (2, 2));
}
