//! Which of a group's messages is served next: by key, or by priority, age and deadline.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{StreamExt, select_all};
use tidings_client::admin::{DurableOptions, Key};
use tidings_client::{Code, Item, Message, Priority, Publication, Timestamp};
use tidings_wire::Verdict;

use super::{member, plain_member, watch_dead_letters};
use crate::harness::consuming::{AGES, BareConsumer, Ending, MOMENT, attach, attempt, create, describe, header};
use crate::harness::consuming::{job, jobs, store, store_all, store_jobs, stored, take, work};
use crate::harness::{Broker, eventually, messages, refusal, soon};

fn by_header() -> DurableOptions {
    DurableOptions::new().key(Key::Header("account".to_owned())).backoff(MOMENT)
}

fn of(account: &str) -> Publication<'static> {
    job().header("account", account)
}

fn at(level: u8) -> Publication<'static> {
    job().priority(Priority::new(level).unwrap())
}

#[tokio::test]
async fn each_key_is_done_in_order_and_one_at_a_time_through_failures_and_departures() {
    let ns = [("p".to_owned(), "urn:pay".to_owned())].into();
    let by_xpath = by_header().key(Key::Xpath { expression: "/p:payment/@account".to_owned(), ns });
    for options in [by_header(), by_xpath] {
        let (broker, mut random) = (Broker::start().await, fastrand::Rng::with_seed(1));
        let accounts: Vec<_> = (0..400).map(|_| random.u8(..7).to_string()).collect();
        let bodies: Vec<_> = accounts.iter().map(|it| format!("<payment xmlns='urn:pay' account='{it}'/>")).collect();
        let has_header = matches!(options.key, Some(Key::Header(_)));
        let payments = accounts.iter().zip(&bodies).map(|(account, body)| match has_header {
            true => of(account),
            false => Publication::xml("jobs", body),
        });
        store_all(&broker.client().await, payments).await;
        let join = || attach(&broker, jobs(), member(options.clone().max_attempts(0)));
        let mut members = select_all(join_all([join(), join(), join()]).await);
        let mut owed = BTreeMap::<_, Vec<u64>>::new();
        (1..=400).rev().for_each(|position| owed.entry(&accounts[position as usize - 1]).or_default().push(position));

        while !owed.is_empty() {
            // The front of every line is out, and nothing else may be.
            let mut held = Vec::<Message>::new();
            while held.len() < owed.len() {
                let Some(Ok(Item::Message(message))) = soon(members.next()).await else { panic!("a member failed") };
                held.push(message);
            }
            held.sort_by_key(|message| &accounts[message.position() as usize - 1]);
            let fronts: Vec<_> = owed.values().map(|line| line[line.len() - 1]).collect();
            assert_eq!(held.iter().map(Message::position).collect::<Vec<_>>(), fronts);
            if random.u8(..20) == 0 {
                join_all(members.into_iter().map(|member| member.close())).await;
                members = select_all(join_all([join(), join()]).await);
                continue;
            }
            for (message, line) in held.iter().zip(owed.values_mut()) {
                if random.u8(..4) == 0 {
                    message.nack("try again");
                } else {
                    message.ack();
                    line.pop();
                }
            }
            owed.retain(|_, line| !line.is_empty());
        }
    }
}

#[tokio::test]
async fn a_key_in_back_off_holds_up_only_its_own_and_keeps_its_order_across_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, [of("a"), of("a").priority(Priority::HIGHEST), of("b"), of("b")]).await;
    let mut worker = attach(&broker, jobs(), member(by_header().backoff(AGES)).in_flight(1)).await;

    take(&mut worker).await.nack("later");

    assert_eq!(work(&mut worker, 2).await, [3, 4]);
    soon(worker.close()).await.unwrap();
    let client = Ending::Kill.restart(&mut broker).await;
    let mut worker = attach(&broker, jobs(), plain_member()).await;
    let first = take(&mut worker).await;
    assert_eq!((attempt(&first), describe(&client, "d").await.in_flight), ((1, 2), 1));
    first.ack();
    assert_eq!(work(&mut worker, 1).await, [2]);
}

#[tokio::test]
async fn a_dead_letter_lets_its_key_go_on_and_messages_without_a_key_wait_for_none() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let expired = of("a").expires(Timestamp::now());
    store_all(&client, [of("a"), expired, of("a"), job(), job()]).await;
    let mut worker = attach(&broker, jobs(), member(by_header())).await;
    let held = messages(&mut worker, 3).await;
    assert_eq!(held.iter().map(Message::position).collect::<Vec<_>>(), [1, 4, 5]);

    held[0].reject("hopeless");

    assert_eq!(work(&mut worker, 1).await, [3]);
    let letters = messages(&mut watch_dead_letters(&broker).await, 2).await;
    assert_eq!(letters.iter().map(|it| header(it, "dead-position")).collect::<Vec<_>>(), ["1", "2"]);
}

#[tokio::test]
async fn a_new_key_sends_the_members_away_and_orders_what_they_held() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, [of("a"), of("a"), of("b")]).await;
    let mut worker = attach(&broker, jobs(), plain_member()).await;
    messages(&mut worker, 3).await;

    client.admin().set_durable("d", None, None, by_header()).await.unwrap();

    refusal(soon(worker.next()).await.unwrap(), Code::Conflict);
    let held = messages(&mut attach(&broker, jobs(), plain_member()).await, 2).await;
    assert_eq!(held.iter().map(attempt).collect::<Vec<_>>(), [(1, 2), (3, 2)]);
}

#[tokio::test]
async fn a_long_line_of_one_key_is_served_whole_and_those_behind_it_too() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_all(&client, std::iter::repeat_n(of("busy"), 1500).chain([of("quiet")])).await;

    let mut worker = attach(&broker, jobs(), member(by_header())).await;

    let held = messages(&mut worker, 2).await;
    assert_eq!((held[0].position(), held[1].position()), (1, 1501));
    held[0].ack();
    assert!(work(&mut worker, 1499).await.into_iter().eq(2..=1500));
}

#[tokio::test]
async fn higher_priorities_go_first_from_the_far_end_of_a_backlog_and_after_a_restart() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new().group().aging(Duration::ZERO)).await;
    store_all(&client, [at(0), at(7)]).await;
    store_jobs(&client, 3000).await;
    store_all(&client, [at(9), at(7), at(9)]).await;

    let client = Ending::Kill.restart(&mut broker).await;

    assert_eq!(describe(&client, "d").await.lag, 3005);
    let served = work(&mut attach(&broker, jobs(), plain_member()).await, 3005).await;
    assert!(served.into_iter().eq([3003, 3005, 2, 3004].into_iter().chain(3..=3002).chain([1])));
}

#[tokio::test]
async fn an_urgent_message_that_arrives_is_the_next_for_a_busy_member() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 10).await;
    let mut worker = attach(&broker, jobs(), member(DurableOptions::new().aging(AGES)).in_flight(1)).await;
    let in_hand = take(&mut worker).await;

    store(&client, at(5)).await.unwrap();

    assert_eq!(describe(&client, "d").await.lag, 11);
    in_hand.ack();
    assert_eq!(work(&mut worker, 2).await, [11, 2]);
}

#[tokio::test]
async fn aging_lets_a_low_priority_through_an_endless_stream_of_high_ones() {
    let (broker, aging) = (Broker::start().await, Duration::from_millis(100));
    let client = broker.client().await;
    store_all(&client, [at(1), at(6)]).await;
    let began = stored(&client, "jobs").await[0].stored_time();
    let mut worker = attach(&broker, jobs(), member(DurableOptions::new().aging(aging)).in_flight(1)).await;

    let is_served = async || {
        let message = take(&mut worker).await;
        store(&client, at(6)).await.unwrap();
        // Returns once the group has seen the new one.
        describe(&client, "d").await;
        message.ack();
        message.position() == 1
    };
    eventually("the low priority is served", is_served).await;

    assert!(Timestamp::now().since(began) >= 5 * aging);
}

#[tokio::test]
async fn within_a_priority_requests_go_first_by_nearest_deadline() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), DurableOptions::new().group().aging(AGES)).await;
    store_all(&client, [job(), job().ttl(AGES / 10)]).await;
    let mut pending = Vec::new();
    for (level, hours) in [(4, 3), (4, 1), (3, 1), (4, 2), (5, 9)] {
        pending.push(client.request(at(level), hours * AGES).await.unwrap());
    }
    eventually("all wait", async || describe(&client, "d").await.lag == 7).await;

    let mut provider = BareConsumer::attach(&broker, jobs(), plain_member().in_flight(1)).await;

    for position in [7, 4, 6, 3, 1, 2, 5] {
        provider.expect([position], 0).await;
        provider.say(Verdict::Done, position..position + 1).await;
    }
}
