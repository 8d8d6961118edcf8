//! Requests, replies and temporary queues.

use tidings_core::{Caller, Event};
use tidings_wire::{Draft, Selection};

use crate::support::{Gateway, soon};

#[tokio::test]
async fn a_reply_reaches_a_temporary_queue_whenever_it_is_subscribed_to() {
    let gateway = Gateway::with(&[("mount", "m"), ("separator", ".")], |_| {}).await;
    let mut server = gateway.consumer("/queue/ask", "").await;
    for (before, after, subscription) in [(true, false, "1"), (false, true, "1"), (false, false, "/temp-queue/r.1")] {
        let mut client = gateway.connect("1.2").await;
        if before {
            client.subscribe("/temp-queue/r.1", "").await;
        }
        client.send("/queue/ask", "reply-to:/temp-queue/r.1\n", "question").await;
        if after {
            client.subscribe("/temp-queue/r.1", "").await;
        }
        let [request] = server.messages(["question"]).await;
        assert!(request.get("reply-to").starts_with("/remote-temp-queue/"));
        server.send(request.get("reply-to"), "correlation-id:7\n", "answer").await;
        let [reply] = client.messages(["answer"]).await;
        let shown = (reply.get("destination"), reply.get("subscription"), reply.get("correlation-id"));
        assert_eq!(shown, ("/temp-queue/r.1", subscription, "7"));
    }
}

#[tokio::test]
async fn a_temporary_queue_is_its_connections_own() {
    let gateway = Gateway::start().await;
    let (mut one, mut other) =
        (gateway.consumer("/temp-queue/r", "").await, gateway.consumer("/temp-queue/r", "").await);
    one.send("/temp-queue/r", "", "one").await;
    other.send("/temp-queue/r", "", "other").await;
    one.messages(["one"]).await;
    other.messages(["other"]).await;

    one.write(
        (0..1024)
            .map(|name| format!("SUBSCRIBE\nid:t{name}\ndestination:/temp-topic/{name}\n\n\0"))
            .collect::<String>(),
    )
    .await;
    one.error("1024 temporary queues").await;
}

#[tokio::test]
async fn a_reply_to_a_requester_that_has_gone_is_dropped() {
    let gateway = Gateway::start().await;
    let mut server = gateway.consumer("/topic/ask", "").await;
    let mut client = gateway.consumer("/temp-queue/r", "").await;
    client.send("/topic/ask", "reply-to:/temp-queue/r\n", "question").await;
    client.ask("UNSUBSCRIBE\nid:1").await;
    let [request] = server.messages(["question"]).await;
    server.write(format!("SEND\ndestination:{}\n\nlate\0", request.get("reply-to")).repeat(3)).await;
    server.send(request.get("reply-to"), "", "late").await;
    server.ask("DISCONNECT").await;
}

#[tokio::test]
async fn a_request_that_nobody_would_get_is_refused_but_another_reply_to_is_only_a_header() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.2").await;
    client.send("/topic/ask", "reply-to:/queue/answers\n", "stored").await;
    client.write("SEND\ndestination:/topic/ask\nreply-to:/temp-queue/r\nreceipt:r\n\n\0").await;
    assert_eq!(client.error("ask").await.get("receipt-id"), "r");
    let [stored] = gateway.consumer("/topic/ask", "from:start\n").await.messages(["stored"]).await;
    assert_eq!(stored.get("reply-to"), "/queue/answers");
}

#[tokio::test]
async fn a_native_request_can_be_answered() {
    let gateway = Gateway::with(&[("mount", "m")], |_| {}).await;
    let mut server = gateway.consumer("/topic/ask", "").await;
    let (mut session, mut events) = gateway.broker.connect(Caller::new("test", String::new(), "")).unwrap();
    session.subscribe(1, Selection::new("$inbox/0123456789abcdef0123456789abcdef/**"), None).await.unwrap();
    session.subscribe(2, Selection::new("m/answers"), None).await.unwrap();
    for path in ["$inbox/0123456789abcdef0123456789abcdef/7", "m/answers", "outside/the/mount"] {
        let mut request = Draft::new("m/ask", b"");
        request.reply_to = Some(path);
        gateway.publish(request).await;
        let request = server.message().await;
        assert_eq!(request.find("reply-to").is_none(), path.starts_with("outside"));
        let Some(reply_to) = request.find("reply-to") else { continue };
        server.send(reply_to, "", "answer").await;
        let delivery = loop {
            if let Event::Delivery(delivery) = soon(events.next()).await.unwrap() {
                break delivery;
            }
        };
        let reply = delivery.iter().next().unwrap().record().unwrap();
        assert_eq!((reply.path(), reply.body()), (path, &b"answer"[..]));
    }
}
