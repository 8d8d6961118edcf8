//! Queues and virtual topics.

use std::collections::BTreeSet;

use tidings_wire::admin::Request;
use tidings_wire::{Draft, Timestamp};

use crate::support::Gateway;

#[tokio::test]
async fn a_queue_keeps_its_messages_until_a_consumer_comes() {
    let gateway = Gateway::start().await;
    gateway.fill("/topic/jobs/print", &["before the queue"]).await;
    gateway.fill("/queue/jobs/print", &["a", "b"]).await;
    let queue = gateway.durable("queue:jobs/print").await;
    let settings = (queue.settings.group, queue.settings.ack_deadline_ms, queue.settings.expires_ms);
    assert_eq!((queue.pattern.as_str(), settings), ("jobs/print", (true, 0, 0)));

    let mut first = gateway.consumer("/queue/jobs/print", "").await;
    let [a, _] = first.messages(["a", "b"]).await;
    let shown = (a.get("destination"), a.get("delivery-count"), a.find("redelivered"), a.find("ack"));
    assert_eq!(shown, ("/queue/jobs/print", "1", None, None));
    first.ask("DISCONNECT").await;

    gateway.publish(Draft::new("jobs/print", b"native")).await;
    gateway.consumer("/queue/jobs/print", "").await.messages(["native"]).await;
}

#[tokio::test]
async fn one_write_can_make_many_queues_and_keeps_its_order() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.2").await;
    let frames =
        (0..30).map(|number| format!("SEND\ndestination:/queue/q/{}\nreceipt:{number}\n\n{number}\0\n", number % 10));
    client.write(frames.collect::<String>()).await;
    for number in 0..30 {
        client.receipt(&number.to_string()).await;
    }
    gateway.consumer("/queue/q/7", "").await.messages(["7", "17", "27"]).await;
}

#[tokio::test]
async fn the_next_send_makes_a_deleted_queue_again() {
    let gateway = Gateway::start().await;
    let mut consumer = gateway.consumer("/queue/q", "selector:FALSE\n").await;
    let mut producer = gateway.connect("1.2").await;
    producer.send("/queue/q", "", "purged").await;
    gateway.administer(Request::DeleteDurable { name: "queue:q".into() }).await;
    consumer.error("queue:q").await;
    producer.send("/queue/q", "", "kept").await;
    gateway.consumer("/queue/q", "").await.messages(["kept"]).await;
}

#[tokio::test]
async fn consumers_share_a_queue_and_a_selector_leaves_the_rest_for_others() {
    let gateway = Gateway::start().await;
    let mut red = gateway.consumer("/queue/q", "selector:colour = 'red'\n").await;
    let mut producer = gateway.connect("1.2").await;
    for (colour, body) in [("blue", "1"), ("red", "2"), ("blue", "3")] {
        producer.send("/queue/q", &format!("colour:{colour}\n"), body).await;
    }
    red.messages(["2"]).await;
    let headers = "ack:client\nprefetch-count:1\n";
    let (mut one, mut other) =
        (gateway.consumer("/queue/q", headers).await, gateway.consumer("/queue/q", headers).await);
    let shared = BTreeSet::from([one.message().await.body, other.message().await.body]);
    assert_eq!(shared, BTreeSet::from([b"1".to_vec(), b"3".to_vec()]));
}

#[tokio::test]
async fn topic_and_wildcard_subscribers_get_copies_and_take_nothing_from_the_queue() {
    let gateway = Gateway::start().await;
    let mut watcher = gateway.consumer("/topic/jobs/print", "").await;
    let mut wildcard = gateway.consumer("/queue/jobs/*", "").await;
    gateway.fill("/queue/jobs/print", &["a"]).await;
    assert_eq!(watcher.message().await.get("destination"), "/topic/jobs/print");
    assert_eq!(wildcard.message().await.get("destination"), "/queue/jobs/print");
    gateway.consumer("/queue/jobs/print", "").await.messages(["a"]).await;
}

#[tokio::test]
async fn a_wildcard_queue_has_dead_letters_too() {
    let gateway = Gateway::start().await;
    let mut dead = gateway.consumer("/topic/dead-letters/**", "").await;
    let mut client = gateway.consumer("/queue/jobs/*", "ack:client\n").await;
    gateway.fill("/topic/jobs/print", &["a"]).await;
    let [message] = client.messages(["a"]).await;
    client.ask(format!("NACK\nrequeue:false\n{}", message.naming("1.2"))).await;
    dead.messages(["a"]).await;
}

#[tokio::test]
async fn higher_priorities_go_first_and_the_expired_to_dead_letters() {
    let gateway = Gateway::start().await;
    let mut dead = gateway.consumer("/topic/dead-letters/**", "").await;
    let mut producer = gateway.connect("1.2").await;
    let past = format!("expires:{}\n", Timestamp::now().as_micros() / 1000 - 1);
    for (headers, body) in
        [("priority:0\n", "low"), (&past, "stale"), ("expires:0\n", "normal"), ("priority:9\n", "high")]
    {
        producer.send("/queue/q", headers, body).await;
    }
    gateway.consumer("/queue/q", "").await.messages(["high", "normal", "low"]).await;
    let [letter] = dead.messages(["stale"]).await;
    assert_eq!(letter.get("dead-reason"), "expired");
}

#[tokio::test]
async fn each_name_on_a_virtual_topic_is_a_group() {
    let listeners: [(&[(&str, &str)], &str); 4] = [
        (&[], "VirtualTopic.Orders"),
        (&[("separator", ".")], "VirtualTopic/Orders"),
        (&[("mount", "shop")], "shop/VirtualTopic.Orders"),
        (&[("mount", "shop"), ("separator", ".")], "shop/VirtualTopic/Orders"),
    ];
    for (options, path) in listeners {
        let gateway = Gateway::with(options, |_| {}).await;
        let [a, b, other] = ["A.VirtualTopic.Orders", "B.VirtualTopic.Orders", "A.VirtualTopic.Other"]
            .map(|name| format!("/queue/Consumer.{name}"));
        for queue in [&a, &b, &other] {
            gateway.consumer(queue, "").await.ask("DISCONNECT").await;
        }
        gateway.fill("/topic/VirtualTopic.Orders", &["1", "2"]).await;
        assert_eq!(gateway.durable(&format!("consumer:A:{path}")).await.pattern, path);

        let mut first = gateway.consumer(&a, "ack:client\nprefetch-count:1\n").await;
        let [one] = first.messages(["1"]).await;
        assert_eq!(one.get("destination"), a);
        gateway.consumer(&a, "").await.messages(["2"]).await;
        gateway.consumer(&b, "").await.messages(["1", "2"]).await;
    }
}

#[tokio::test]
async fn auto_consumers_that_come_and_go_politely_get_each_message_once() {
    const COUNT: usize = 5000;
    let gateway = Gateway::start().await;
    let mut producer = gateway.connect("1.2").await;
    producer
        .write((0..COUNT).map(|number| format!("SEND\ndestination:/queue/q\n\n{number:02000}\0")).collect::<String>())
        .await;
    producer.ask("DISCONNECT").await;

    let mut received = Vec::new();
    for farewell in ["UNSUBSCRIBE\nid:1", "DISCONNECT"].iter().cycle() {
        let mut consumer = gateway.consumer("/queue/q", "").await;
        received.push(consumer.message().await);
        consumer.ask(farewell).await;
        received.extend(consumer.1);
        if received.len() >= COUNT {
            break;
        }
    }
    assert!(received.iter().all(|message| message.find("redelivered").is_none()));
    let mut numbers: Vec<usize> = received.iter().map(|message| message.text().parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..COUNT));
    assert_eq!(gateway.durable("queue:q").await.lag, 0);
}
