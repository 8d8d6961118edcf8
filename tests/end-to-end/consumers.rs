//! A consumer's side of a durable: each message is handed over once, whatever happens to the link.

use std::time::Duration;

use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Code, Consumer, Message, Publication, Selection, Start, Subscription};

use crate::harness::{Broker, Proxy, eventually, messages, publish, refusal, soon};

async fn attach(client: &Client, consumer: Consumer) -> Subscription {
    soon(client.subscribe(Selection::new("jobs").starting(Start::Oldest).consumed_by(consumer))).await.unwrap()
}

async fn publish_jobs(broker: &Broker, count: u64) {
    let client = broker.client().await;
    for _ in 0..count {
        client.publish(Publication::xml("jobs", "<job/>")).await.unwrap();
    }
    soon(client.flush()).await.unwrap();
}

/// The position of each, and how often it has been delivered.
fn tally(messages: &[Message]) -> Vec<(u64, u32)> {
    messages.iter().map(|it| (it.position(), it.deliveries())).collect()
}

async fn lag(broker: &Broker) -> u64 {
    broker.client().await.admin().durable("d").await.unwrap().lag
}

#[tokio::test]
async fn cuts_stops_and_kills_repeat_nothing_that_is_in_hand_or_acknowledged() {
    const COUNT: u64 = 3000;
    for consumer in [Consumer::durable("d"), Consumer::group("d").in_flight(200)] {
        let mut broker = Broker::start().await;
        let proxy = Proxy::to(&broker).await;
        publish_jobs(&broker, COUNT).await;
        let client = proxy.client(Client::builder().window(8192)).await;
        let mut jobs = attach(&client, consumer.clone().options(DurableOptions::new().max_attempts(0))).await;
        let (mut seen, mut in_hand, mut random) = (Vec::new(), Vec::new(), fastrand::Rng::with_seed(1));

        for count in 1..=COUNT {
            in_hand.extend(messages(&mut jobs, 1).await);
            seen.push(in_hand.last().unwrap().position());
            if in_hand.len() > 20 {
                in_hand.swap_remove(random.usize(..20)).ack();
            }
            if count % 450 == 0 {
                proxy.shut();
                match count / 450 % 3 {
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
        in_hand.iter().for_each(Message::ack);
        soon(client.flush()).await.unwrap();

        if consumer.group {
            seen.sort_unstable();
        }
        assert!(seen.into_iter().eq(1..=COUNT), "{consumer:?}");
        assert_eq!(lag(&broker).await, 0);
    }
}

#[tokio::test]
async fn flush_and_close_see_acknowledgements_onto_the_disk_across_a_break() {
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    publish_jobs(&broker, 3).await;
    let client = proxy.client(Client::builder()).await;
    let mut jobs = attach(&client, Consumer::durable("d")).await;
    let taken = messages(&mut jobs, 2).await;

    proxy.ration(0);
    taken[0].ack();
    assert_eq!(tokio::join!(soon(client.flush()), async { proxy.cut() }).0, Ok(()));
    assert_eq!(lag(&broker).await, 2);

    proxy.ration(0);
    taken[1].ack();
    assert_eq!(tokio::join!(soon(jobs.close()), async { proxy.cut() }).0, Ok(()));
    proxy.shut();
    broker.kill().await;
    broker.start_again().await;
    assert_eq!(messages(&mut attach(&broker.client().await, Consumer::durable("d")).await, 1).await[0].position(), 3);
}

#[tokio::test]
async fn closing_or_dropping_marks_only_what_was_handed_over_as_redelivered() {
    for is_closed in [true, false] {
        let broker = Broker::start().await;
        publish_jobs(&broker, 4).await;
        let client = broker.client().await;
        let mut jobs = attach(&client, Consumer::durable("d")).await;
        messages(&mut jobs, 2).await[0].ack();
        eventually("all are sent", async || client.admin().durable("d").await.unwrap().delivered == 4).await;

        if is_closed {
            soon(jobs.close()).await.unwrap();
        } else {
            drop((jobs, client));
        }

        let mut jobs = attach(&broker.client().await, Consumer::durable("d")).await;
        assert_eq!(tally(&messages(&mut jobs, 3).await), [(2, 2), (3, 1), (4, 1)]);
    }
}

#[tokio::test]
async fn a_failed_message_comes_again_before_those_that_followed_it() {
    let broker = Broker::start().await;
    publish_jobs(&broker, 500).await;
    let options = DurableOptions::new().backoff(Duration::from_millis(20));
    let mut jobs = attach(&broker.client().await, Consumer::durable("d").options(options)).await;

    let taken = messages(&mut jobs, 2).await;
    taken[1].nack("not yet");

    let expected = [(2, 2)].into_iter().chain((3..=500).map(|position| (position, 1)));
    assert_eq!(tally(&messages(&mut jobs, 499).await), expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_rejection_that_a_break_swallows_is_said_again() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    publish_jobs(&broker, 1).await;
    let mut dead = broker.client().await.subscribe("dead-letters/d").await.unwrap();
    let mut jobs = attach(&proxy.client(Client::builder()).await, Consumer::durable("d")).await;
    let job = messages(&mut jobs, 1).await.remove(0);

    proxy.ration(0);
    job.reject("hopeless");
    proxy.cut();

    assert_eq!(messages(&mut dead, 1).await[0].headers().get("dead-detail").unwrap().to_string(), "hopeless");
    publish_jobs(&broker, 1).await;
    assert_eq!(messages(&mut jobs, 1).await[0].position(), 2);
}

#[tokio::test]
async fn a_message_in_hand_comes_again_when_its_deadline_passes() {
    let broker = Broker::start().await;
    publish_jobs(&broker, 1).await;
    let options = DurableOptions::new().ack_deadline(Duration::from_millis(200)).backoff(Duration::from_millis(1));
    let mut jobs = attach(&broker.client().await, Consumer::group("d").options(options.max_attempts(0))).await;

    let taken = messages(&mut jobs, 2).await;

    assert_eq!((taken[0].position(), taken[1].position(), taken[1].is_redelivered()), (1, 1, true));
}

#[tokio::test]
async fn a_seek_voids_what_was_buffered() {
    let broker = Broker::start().await;
    publish_jobs(&broker, 9).await;
    let client = broker.client().await;
    let mut jobs = attach(&client, Consumer::durable("d")).await;
    messages(&mut jobs, 3).await.iter().for_each(Message::ack);

    client.admin().seek_durable("d", Start::Position(2), false).await.unwrap();
    eventually("it is served anew", async || client.admin().durable("d").await.unwrap().in_flight == 8).await;
    soon(client.flush()).await.unwrap();

    assert!(messages(&mut jobs, 8).await.iter().map(Message::position).eq(2..=9));
}

#[tokio::test]
async fn resent_messages_are_handed_over_and_move_no_cursor() {
    let broker = Broker::start().await;
    let (proxy, admin) = (Proxy::to(&broker).await, broker.client().await.admin());
    publish_jobs(&broker, 3).await;
    let client = proxy.client(Client::builder()).await;
    let (mut plain, mut consumer) =
        (client.subscribe("jobs").await.unwrap(), attach(&client, Consumer::durable("d")).await);
    messages(&mut consumer, 3).await[0].ack();
    let cursor = plain.cursor();

    assert_eq!(admin.resend(plain.id(), Selection::replay("jobs")).await.unwrap().messages, 3);
    assert_eq!(admin.resend("d", Selection::replay("jobs")).await.unwrap().messages, 3);

    assert!(messages(&mut consumer, 3).await.iter().all(Message::is_redelivered));
    assert_eq!((messages(&mut plain, 1).await[0].position(), plain.cursor()), (1, cursor));
}

#[tokio::test]
async fn a_message_is_fetched_by_its_id_with_all_its_parts() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish(&client, "posts/a", "before").await;
    let post = Publication::xml("posts/b", "<post/>").id("p-2").parent("p-1").attach("map.png", "image/png", [1, 2]);
    client.publish(post.ttl(Duration::from_secs(600))).await.unwrap().await.unwrap();

    let post = soon(client.get("p-2")).await.unwrap();

    assert_eq!((post.position(), post.parent()), (2, Some("p-1")));
    assert!(post.attachments().map(|it| (it.name, it.bytes)).eq([("map.png", &[1, 2][..])]));
    assert_eq!(post.expiry().unwrap().since(post.time()).as_secs_f64().round(), 600.0);
    refusal(soon(client.get("p-3")).await, Code::NotFound);
}

#[tokio::test]
async fn a_thousand_consumers_share_a_connection_and_a_reconnect() {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    publish_jobs(&broker, 2).await;
    let client = proxy.client(Client::builder()).await;
    let attaching = (0..1000).map(|number| attach(&client, Consumer::durable(format!("d{number}"))));
    let mut consumers = futures_util::future::join_all(attaching).await;

    for position in 1..=2 {
        for jobs in &mut consumers {
            let job = messages(jobs, 1).await.remove(0);
            assert_eq!(job.position(), position);
            job.ack();
        }
        proxy.cut();
    }

    soon(client.flush()).await.unwrap();
    let durables = client.admin().durables().await.unwrap();
    assert_eq!((durables.len(), durables.iter().map(|it| it.lag).sum::<u64>()), (1000, 0));
}
