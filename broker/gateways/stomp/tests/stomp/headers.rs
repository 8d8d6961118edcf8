//! The headers that stand for a message's own fields.

use tidings_core::{Caller, Event};
use tidings_wire::{AttachmentBlock, Draft, HeaderBlock, MessageId, Priority, Selection, Timestamp};

use crate::support::{Gateway, soon};

/// In the year 2100.
const LATER_MS: i64 = 4_102_444_800_000;

#[tokio::test]
async fn a_sends_headers_become_fields() {
    let gateway = Gateway::start().await;
    let headers = format!("priority:200\nexpires:{LATER_MS}\n_AMQ_DUPL_ID:order-7\nparent-id:order-6\n");
    gateway.connect("1.2").await.send("/topic/t", &headers, "").await;
    let (mut session, mut events) = gateway.broker.connect(Caller::new("test", String::new(), "")).unwrap();
    session.subscribe(1, Selection::replay("t"), None).await.unwrap();
    let delivery = loop {
        if let Event::Delivery(delivery) = soon(events.next()).await.unwrap() {
            break delivery;
        }
    };
    let record = delivery.iter().next().unwrap().record().unwrap();
    assert_eq!((record.id(), record.parent()), (MessageId::Given("order-7"), Some("order-6")));
    assert_eq!(
        (record.priority(), record.expiry()),
        (Priority::HIGHEST, Some(Timestamp::from_micros(LATER_MS * 1000)))
    );
    assert_eq!(record.headers().map(|(name, _)| name).collect::<Vec<_>>(), ["priority"]);
}

#[tokio::test]
async fn fields_become_headers_and_hide_those_of_their_names() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "").await;
    let (mut headers, mut files, mut draft) =
        (HeaderBlock::default(), AttachmentBlock::default(), Draft::new("t", b"body"));
    for name in ["priority", "expires", "parent-id", "redelivered", "delivery-count"] {
        headers.push(name, "forged");
    }
    files.push("a.png", "image/png", b"picture");
    (draft.headers, draft.attachments, draft.parent) = (headers.headers(), files.attachments(), Some("p"));
    (draft.priority, draft.expiry) = (Priority::HIGHEST, Some(Timestamp::from_micros(LATER_MS * 1000)));
    gateway.publish(draft).await;
    let [message] = client.messages(["body"]).await;
    let shown: Vec<_> = message.headers[6..].iter().map(|(name, value)| format!("{name}:{value}")).collect();
    assert_eq!(shown, ["priority:9", &format!("expires:{LATER_MS}"), "parent-id:p", "tidings-attachments:1"]);

    for priority in ["4", "high"] {
        client.send("/topic/t", &format!("priority:{priority}\nexpires:0\n"), "").await;
        let message = client.message().await;
        assert_eq!((message.get("priority"), message.find("expires")), (priority, None));
    }
}

#[tokio::test]
async fn a_repeated_id_is_stored_once_but_a_forwarded_message_is_new() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "").await;
    for body in ["first", "repeat"] {
        client.send("/topic/t", "_AMQ_DUPL_ID:order-7\n", body).await;
    }
    let [first] = client.messages(["first"]).await;
    assert_eq!(first.get("message-id"), "order-7");
    let copied = first.headers.iter().filter(|(name, _)| name != "content-length");
    client.send("/topic/t", &copied.map(|(name, value)| format!("{name}:{value}\n")).collect::<String>(), "copy").await;
    let [copy] = client.messages(["copy"]).await;
    assert_ne!(copy.get("message-id"), "order-7");
}

#[tokio::test]
async fn types_travel_in_a_header_of_their_own() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.0").await;
    client.subscribe("/topic/t", "selector:NOT n = '7'\n").await;
    client.send("/topic/t", "n:7\n", "untyped, so it equals the string").await;
    let types = r#"{"n":"integer","ok":"boolean"}"#;
    client.send("/topic/t", &format!("tidings-types:{types}\nn:+7\nok:TRUE\nplain:1\n"), "typed").await;
    let [message] = client.messages(["typed"]).await;
    assert_eq!(["n", "ok", "plain", "tidings-types"].map(|name| message.get(name)), ["7", "true", "1", types]);

    client.send("/topic/t", "n:8\n", "untyped").await;
    assert_eq!(client.message().await.find("tidings-types"), None);

    client.write(format!("SEND\ndestination:/topic/t\ntidings-types:{types}\nn:seven\n\n\0")).await;
    assert!(client.expect("ERROR").await.get("message").contains("its value is `seven`"));
}

#[tokio::test]
async fn a_selector_sees_the_fields_by_their_jms_names() {
    let gateway = Gateway::start().await;
    let selector =
        "JMSMessageID LIKE 'order-%' AND JMSPriority = 4 AND JMSTimestamp > 0 AND JMSDeliveryMode = 'PERSISTENT'";
    for destination in ["/topic/t", "/queue/q"] {
        let mut client = gateway.consumer(destination, &format!("selector:{selector}\n")).await;
        client.send(destination, "", "no id").await;
        client.send(destination, "_AMQ_DUPL_ID:order-1\npriority:5\n", "urgent").await;
        client.send(destination, "_AMQ_DUPL_ID:order-2\npersistent:false\n", "fleeting").await;
        client.send(destination, "_AMQ_DUPL_ID:order-3\n", "wanted").await;
        client.messages(["wanted"]).await;
    }
}
