//! The wall clock of the real binary jumps, through libfaketime.

use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::Signal;
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Consumer, Selection, Timestamp, TopicOptions};

use crate::faketime::{fake_clock, libfaketime, set_clock};
use crate::harness::{Shell, eventually, messages, next, publish, replay, soon};
use crate::stage::Address;

const DAY_MICROS: i64 = 86_400_000_000;

/// How many days from the true time the broker's clock is, by the time at which it stores a topic's first message.
async fn clock_of(client: &Client, new_topic: &str) -> i64 {
    publish(client, new_topic, "now").await;
    let stored = replay(client, Selection::replay(new_topic)).await[0].stored_time();
    (stored.as_micros() - Timestamp::now().as_micros() + DAY_MICROS / 2).div_euclid(DAY_MICROS)
}

#[tokio::test]
async fn jumps_drop_no_client_lose_no_backlog_and_never_make_stored_times_fall() {
    let Some(library) = libfaketime() else { return };
    let (mut shell, address) = (Shell::new(), Address::reserve());
    fake_clock(&mut shell, &library);
    let mut broker = address.serve(&shell).await;
    // It would fail rather than reconnect.
    let options = Client::builder().give_up_after(Duration::ZERO).heartbeat(Duration::from_secs(2));
    let client = options.connect(&address.url).await.unwrap();
    publish(&client, "orders", "needed by nobody").await;
    client.admin().create_durable("away", Selection::new("orders"), DurableOptions::new()).await.unwrap();
    let mut live = client.subscribe("orders").await.unwrap();
    let mut worker = client.subscribe(Selection::new("orders").consumed_by(Consumer::group("workers"))).await.unwrap();
    publish(&client, "orders", "1").await;
    let in_hand = messages(&mut worker, 1).await;

    // Past the topics' retention, the durables' expiry and the group's deadline.
    set_clock(&shell, "+30d");
    assert_eq!(clock_of(&client, "ahead").await, 30);
    // A new setting is applied at once, and not at the topic's next look at the clock.
    client.admin().set_topic("orders", TopicOptions::new().keep(Duration::from_secs(86_400))).await.unwrap();
    eventually("retention has run", async || client.admin().topic("orders").await.unwrap().first > 1).await;
    publish(&client, "orders", "2").await;
    set_clock(&shell, "-30d");
    assert_eq!(clock_of(&client, "behind").await, -30);
    publish(&client, "orders", "3").await;

    assert_eq!(messages(&mut live, 3).await[2].body(), b"3");
    for message in in_hand.into_iter().chain(messages(&mut worker, 2).await) {
        assert!(!message.is_redelivered());
        message.ack();
    }
    soon(client.flush()).await.unwrap();
    assert!(next(&mut worker).now_or_never().is_none());
    assert_eq!(client.admin().durable("workers").await.unwrap().redelivered, 0);

    // It starts once long before what it has stored, and once long after.
    for (offset, body) in [("-30d", "4"), ("+60d", "5")] {
        broker.signal(Signal::KILL);
        broker.wait().await;
        set_clock(&shell, offset);
        broker = address.serve(&shell).await;
        publish(&Client::connect(&address.url).await.unwrap(), "orders", body).await;
    }
    let client = Client::connect(&address.url).await.unwrap();
    let mut away = client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("away"))).await.unwrap();
    let backlog = messages(&mut away, 5).await;
    assert!(backlog.iter().map(|message| message.body()).eq([b"1", b"2", b"3", b"4", b"5"]));
    assert!(backlog.is_sorted_by_key(|message| message.stored_time()));
}
