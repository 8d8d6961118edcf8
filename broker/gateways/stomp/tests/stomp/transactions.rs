//! BEGIN, COMMIT and ABORT.

use tidings_wire::Start;
use tidings_wire::admin::Request;

use crate::support::{Client, Gateway, Reply};

const IN_T: &str = "transaction:t\n";

/// Takes `message` and sends its body on to two queues, short of committing.
async fn transform(client: &mut Client, message: &Reply, version: &str) {
    client.ask("BEGIN\ntransaction:t").await;
    client.send("/queue/left", IN_T, &message.body).await;
    client.send("/queue/right", IN_T, &message.body).await;
    client.ask(format!("ACK\n{IN_T}{}", message.naming(version))).await;
}

/// Shows that nothing is waiting in the queue, by sending a message through it.
async fn assert_empty(gateway: &Gateway, queue: &str) {
    gateway.fill(queue, &["marker"]).await;
    let mut client = gateway.consumer(queue, "").await;
    client.messages(["marker"]).await;
    client.ask("DISCONNECT").await;
}

#[tokio::test]
async fn commit_publishes_and_acknowledges_together() {
    let gateway = Gateway::start().await;
    for version in ["1.0", "1.1", "1.2"] {
        gateway.fill("/queue/in", &["a", "b"]).await;
        let mut client = gateway.connect(version).await;
        client.subscribe("/queue/in", "ack:client\n").await;
        let [a, b] = client.messages(["a", "b"]).await;
        transform(&mut client, &b, version).await;
        client.ask(format!("ACK\n{IN_T}{}", a.naming(version))).await;
        assert_empty(&gateway, "/queue/left").await;

        client.write("COMMIT\ntransaction:t\n\n\0").await;
        client.ask("DISCONNECT").await;
        for queue in ["/queue/left", "/queue/right"] {
            let mut reader = gateway.consumer(queue, "").await;
            let [output] = reader.messages(["b"]).await;
            assert_eq!(output.find("transaction"), None);
            reader.ask("DISCONNECT").await;
        }
        assert_eq!(gateway.durable("queue:in").await.lag, 0);
    }
}

#[tokio::test]
async fn abort_and_disconnect_publish_nothing_and_acknowledge_nothing() {
    let gateway = Gateway::start().await;
    gateway.fill("/queue/in", &["a"]).await;
    let mut client = gateway.consumer("/queue/in", "ack:client-individual\n").await;
    let [a] = client.messages(["a"]).await;
    transform(&mut client, &a, "1.2").await;
    client.ask("ABORT\ntransaction:t").await;
    assert_eq!(gateway.durable("queue:in").await.in_flight, 1);
    transform(&mut client, &a, "1.2").await;
    client.ask("DISCONNECT").await;

    assert_empty(&gateway, "/queue/left").await;
    let [again] = gateway.consumer("/queue/in", "").await.messages(["a"]).await;
    assert_eq!(again.get("redelivered"), "true");
}

#[tokio::test]
async fn sends_and_commits_that_do_not_wait_keep_their_order() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "").await;
    let send =
        |headers: &str, topic: &str, body: usize| format!("SEND\ndestination:/topic/{topic}\n{headers}\n{body}\0");
    for round in 0..10 {
        let inner = send(IN_T, "t", 2 * round + 1) + &send(IN_T, "other", 0);
        client.write(format!("{}BEGIN\n{IN_T}\n\0{inner}COMMIT\n{IN_T}\n\0", send("", "t", 2 * round))).await;
    }
    for number in 0..20 {
        client.messages([&number.to_string()]).await;
    }
}

#[tokio::test]
async fn a_refused_message_fails_the_whole_commit() {
    let gateway = Gateway::start().await;
    let mut dead = gateway.consumer("/topic/dead-letters/**", "").await;
    gateway.fill("/queue/in", &["a", "b"]).await;
    let mut client = gateway.consumer("/queue/in", "ack:client-individual\n").await;
    let [a, b] = client.messages(["a", "b"]).await;
    transform(&mut client, &a, "1.2").await;
    client.ask(format!("NACK\n{IN_T}requeue:false\n{}", b.naming("1.2"))).await;
    client.send("/queue/right", "transaction:t\ncontent-type:text/xml\n", "<a>").await;
    client.write("COMMIT\ntransaction:t\nreceipt:r\n\n\0DISCONNECT\n\n\0").await;
    assert_eq!(client.error("not well-formed").await.get("receipt-id"), "r");

    assert_empty(&gateway, "/queue/left").await;
    let mut next = gateway.consumer("/queue/in", "").await;
    for _ in 0..2 {
        assert_eq!(next.message().await.get("redelivered"), "true");
    }
    gateway.fill("/topic/dead-letters/x", &["marker"]).await;
    dead.messages(["marker"]).await;
}

#[tokio::test]
async fn nacks_and_replies_wait_for_the_commit() {
    let gateway = Gateway::start().await;
    let mut dead = gateway.consumer("/topic/dead-letters/**", "").await;
    let mut server = gateway.consumer("/queue/in", "ack:client-individual\n").await;
    let mut requester = gateway.connect("1.2").await;
    // With an ACK there is a transaction for the core, and without one there is none.
    for has_ack in [true, false] {
        requester.send("/queue/in", "reply-to:/temp-queue/r\n", "good").await;
        requester.send("/queue/in", "", "bad").await;
        let [good, bad] = server.messages(["good", "bad"]).await;
        for (end, reply) in [("ABORT", "withdrawn"), ("COMMIT", "answer")] {
            server.ask("BEGIN\ntransaction:t").await;
            server.send(good.get("reply-to"), IN_T, reply).await;
            server.ask(format!("NACK\n{IN_T}requeue:false\n{}", bad.naming("1.2"))).await;
            if has_ack {
                server.ask(format!("ACK\n{IN_T}{}", good.naming("1.2"))).await;
            }
            server.ask(format!("{end}\ntransaction:t")).await;
        }
        requester.messages(["answer"]).await;
        dead.messages(["bad"]).await;
    }
}

#[tokio::test]
async fn outputs_are_never_published_without_their_input() {
    let gateway = Gateway::start().await;
    gateway.fill("/queue/in", &["a"]).await;
    for is_acknowledged_first in [true, false] {
        let mut client = gateway.consumer("/queue/in", "ack:client\n").await;
        let [a] = client.messages(["a"]).await;
        let ack = format!("ACK\n{IN_T}{}", a.naming("1.2"));
        client.ask("BEGIN\ntransaction:t").await;
        client.send("/queue/left", IN_T, "output").await;
        if is_acknowledged_first {
            client.ask(&ack).await;
        }
        gateway.administer(Request::SeekDurable { name: "queue:in".into(), to: Start::Oldest, dry_run: false }).await;
        client.messages(["a"]).await;
        let first = if is_acknowledged_first { String::new() } else { ack + "\n\n\0" };
        client.write(first + "COMMIT\ntransaction:t\n\n\0").await;
        client.error("does not hold").await;
        assert_empty(&gateway, "/queue/left").await;
    }
}

#[tokio::test]
async fn a_plain_subscription_beside_a_queue_does_not_excuse_an_input_that_is_not_held() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.0").await;
    client.ask("SUBSCRIBE\ndestination:/topic/news").await;
    client.ask("SUBSCRIBE\ndestination:/queue/in\nack:client").await;
    gateway.fill("/queue/in", &["a"]).await;
    let [a] = client.messages(["a"]).await;
    client.ask(format!("ACK\n{}", a.naming("1.0"))).await;

    client.ask("BEGIN\ntransaction:t").await;
    client.write(format!("ACK\n{IN_T}{}\n\n\0", a.naming("1.0"))).await;

    client.error("does not hold").await;
}

#[tokio::test]
async fn a_plain_topics_message_may_be_acknowledged_in_a_transaction() {
    let gateway = Gateway::start().await;
    for version in ["1.0", "1.1", "1.2"] {
        let mut client = gateway.connect(version).await;
        client.subscribe("/topic/in", "ack:client\n").await;
        gateway.fill("/topic/in", &[version]).await;
        let [message] = client.messages([version]).await;
        transform(&mut client, &message, version).await;
        client.ask("COMMIT\ntransaction:t").await;
    }
    gateway.consumer("/queue/left", "").await.messages(["1.0", "1.1", "1.2"]).await;
}

#[tokio::test]
async fn transactions_are_bounded_in_number_and_size() {
    let gateway = Gateway::with(&[], |settings| settings.limits.message_size = 1000).await;
    let begin = |name: usize| format!("BEGIN\ntransaction:{name}\n\n\0");
    let send = |name: usize| format!("SEND\ndestination:/topic/t\ntransaction:{name}\n\n{:600}\0", "");
    for (frames, cause) in [
        (begin(1) + &begin(1), "already open"),
        ((0..65).map(begin).collect(), "64 transactions open"),
        (begin(1) + &send(1) + &begin(2) + &send(2), "limits.message_size"),
    ] {
        let mut client = gateway.connect("1.2").await;
        client.write(frames).await;
        client.error(cause).await;
    }
    let mut client = gateway.connect("1.2").await;
    for end in ["ABORT", "COMMIT"].repeat(3) {
        client.write(begin(1) + &send(1)).await;
        client.ask(format!("{end}\ntransaction:1")).await;
    }
}
