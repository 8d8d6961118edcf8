//! SUBSCRIBE, selectors, and what a MESSAGE holds.

use std::io::Write;

use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Draft, HeaderBlock, Timestamp};

use crate::support::Gateway;

/// Sends each of `messages`, of which the selector must pass the last. Returns the positions that it passed.
async fn selected(gateway: &Gateway, selector: &str, messages: &[(&str, &[u8])]) -> Vec<usize> {
    let mut client = gateway.consumer("/topic/t", &format!("selector:{selector}\n")).await;
    let mut publisher = gateway.connect("1.2").await;
    for (number, (headers, body)) in messages.iter().enumerate() {
        publisher.send("/topic/t", &format!("number:{number}\n{headers}"), body).await;
    }
    let mut numbers = Vec::new();
    while numbers.last() != Some(&(messages.len() - 1)) {
        numbers.push(client.message().await.get("number").parse().unwrap());
    }
    numbers
}

#[tokio::test]
async fn a_message_has_the_brokers_headers_and_then_the_users() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/darwin.pushport-v16/**", "").await;
    let (mut publisher, before) = (gateway.connect("1.1").await, Timestamp::now().as_micros() / 1000);
    publisher.send("/topic/darwin.pushport-v16/a", "k:1\nk:2\ncontent-type:text/plain\nposition:9\n", "hi").await;
    let message = client.message().await;
    let shown: Vec<_> = message.headers.iter().map(|(name, value)| format!("{name}:{value}")).collect();
    assert_eq!(shown[..3], ["destination:/topic/darwin.pushport-v16/a", "subscription:1", "content-length:2"]);
    assert_eq!(shown[5..], ["position:1", "content-type:text/plain", "k:1"]);
    assert!((before..=Timestamp::now().as_micros() / 1000).contains(&message.get("timestamp").parse().unwrap()));
    assert!(matches!(message.get("message-id").split_once('-'), Some((producer, "1")) if producer.len() == 16));
}

#[tokio::test]
async fn other_protocols_headers_can_neither_inject_nor_override() {
    let gateway = Gateway::start().await;
    let mut headers = HeaderBlock::default();
    headers.push("text", "a\r\nevil:1\n\n\0MESSAGE\\");
    for name in ["destination", " content-length", "tidings-missed", "ack", "", "x\nevil", "subscription:2"] {
        headers.push(name, 7);
    }
    headers.push("float", 5.0);
    headers.push("flag", true);
    let mut draft = Draft::new(r"t/a:\*", b"body");
    (draft.headers, draft.id, draft.content_type) = (headers.headers(), Some("id\nevil:1"), Some("a/b\nevil:1"));
    draft.time = Timestamp::from_micros(1_234_567);
    gateway.publish(draft).await;

    for (version, text, destination, count) in [
        ("1.0", "a  evil:1  \u{fffd}MESSAGE\\", r"/topic/t/a:\*", 11),
        ("1.1", "a\r\\nevil\\c1\\n\\n\u{fffd}MESSAGE\\\\", r"/topic/t/a\c\\*", 13),
        ("1.2", "a\\r\\nevil\\c1\\n\\n\u{fffd}MESSAGE\\\\", r"/topic/t/a\c\\*", 13),
    ] {
        let mut client = gateway.connect(version).await;
        client.write("SUBSCRIBE\nid:1\ndestination:/topic/t/*\nfrom:1\n\n\0").await;
        let message = client.message().await;
        assert_eq!((message.get("text"), message.get("destination"), message.text()), (text, destination, "body"));
        assert_eq!((message.get("float"), message.get("flag"), message.get("timestamp")), ("5.0", "true", "1234"));
        assert_eq!((message.headers.len(), message.find("evil"), message.get("subscription")), (count, None, "1"));
        let types = r#"{"text":"string","":"integer","x\nevil":"integer","subscription:2":"integer","float":"float","flag":"boolean"}"#;
        let escaped = types.replace('\\', r"\\").replace(':', r"\c");
        assert_eq!(message.get("tidings-types"), if version == "1.0" { types } else { &escaped });
    }
}

#[tokio::test]
async fn untyped_headers_convert_and_typed_ones_do_not() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "selector:age > 18 AND properties.icao = 'EGLL'\n").await;
    let (mut headers, mut draft) = (HeaderBlock::default(), Draft::new("t", b"typed"));
    headers.push("age", "21");
    headers.push("properties.icao", "EGLL");
    draft.headers = headers.headers();
    gateway.publish(draft).await;
    let mut publisher = gateway.connect("1.2").await;
    publisher.send("/topic/t", "age:9\nproperties.icao:EGLL\n", "young").await;
    publisher.send("/topic/t", "age:21\nproperties.icao:EGLL\n", "untyped").await;
    let message = client.message().await;
    assert_eq!((message.text(), message.get("position"), message.find("tidings-missed")), ("untyped", "3", None));
}

#[tokio::test]
async fn xpath_goes_by_namespace_and_content_whatever_the_prefix_or_compression() {
    let gateway = Gateway::start().await;
    let generated = br#"<ns7:a xmlns:ns7="urn:x"><ns7:b>it's</ns7:b></ns7:a>"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(generated).unwrap();
    let gzipped = gzip.finish().unwrap();
    let messages: [(&str, &[u8]); 5] =
        [("", b"<a><b>it's</b></a>"), ("", b"not XML"), ("", &gzipped), ("k:2\n", generated), ("k:1\n", generated)];
    for (selector, expected) in [
        (r#"XPATH 'declare namespace p="urn:x"; /p:a[p:b="it''s"]'"#, &[2, 3, 4][..]),
        ("xpath '/*:a/*:b'", &[0, 2, 3, 4]),
        ("k = 1 AND XPATH '/*:a'", &[4]),
        (" ", &[0, 1, 2, 3, 4]),
    ] {
        assert_eq!(selected(&gateway, selector, &messages).await, expected, "{selector}");
    }
}

#[tokio::test]
async fn jms_names_select_on_the_headers_of_a_send() {
    let gateway = Gateway::start().await;
    let messages: [(&str, &[u8]); 2] = [
        ("correlation-id:x\ntype:x\npriority:1\nreply-to:x\n", b""),
        ("correlation-id:c\ntype:t\npriority:7\nreply-to:/topic/r\nwanted:c\n", b""),
    ];
    for selector in [
        "JMSCorrelationID = 'c'",
        "wanted = JMSCorrelationID",
        "JMSType = 't'",
        "JMSPriority > 4",
        "JMSReplyTo LIKE '%/r'",
    ] {
        assert_eq!(selected(&gateway, selector, &messages).await, [1], "{selector}");
    }
}

#[tokio::test]
async fn bodies_that_are_not_xml_are_counted() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "selector:XPATH 'true()'\n").await;
    gateway.publish(Draft::new("t", b"not XML")).await;
    gateway.publish(Draft::new("t", b"<a/>")).await;
    assert_eq!(client.message().await.text(), "<a/>");
    let answer = gateway.administer(Request::ListSubscriptions { after: None }).await;
    assert!(matches!(&answer, Answer::Subscriptions(list) if list[0].not_xml == 1), "{answer:?}");
}

#[tokio::test]
async fn a_mount_and_a_separator_map_both_ways() {
    let gateway = Gateway::with(&[("mount", "fleet"), ("separator", ".")], |_| {}).await;
    let mut client = gateway.consumer("/topic/uk.*.>", "").await;
    let mut publisher = gateway.connect("1.2").await;
    publisher.send("/topic/fr.paris.1", "", "").await;
    publisher.send("/topic/uk.london.7", "", "").await;
    gateway.publish(Draft::new("uk/hull/8", b"")).await;
    gateway.publish(Draft::new("fleet/uk/york", b"")).await;
    assert_eq!(client.message().await.get("destination"), "/topic/uk.london.7");
    assert_eq!(client.message().await.get("destination"), "/topic/uk.york");
}

#[tokio::test]
async fn a_1_0_subscription_needs_no_id_and_ends_by_destination() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect("1.0").await;
    client.write("SUBSCRIBE\ndestination: /topic/t/b\n\n\0").await;
    client.subscribe("/topic/t/a", "").await;
    gateway.publish(Draft::new("t/b", b"")).await;
    assert_eq!(client.message().await.find("subscription"), None);
    client.write("UNSUBSCRIBE\ndestination:/topic/t/b\nreceipt:gone\n\n\0").await;
    client.receipt("gone").await;
    gateway.publish(Draft::new("t/b", b"unwanted")).await;
    gateway.publish(Draft::new("t/a", b"wanted")).await;
    assert_eq!(client.message().await.text(), "wanted");
}

#[tokio::test]
async fn ack_and_nack_change_nothing_on_a_plain_topic() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "ack:client-individual\n").await;
    for command in ["NACK", "ACK"] {
        gateway.publish(Draft::new("t", command.as_bytes())).await;
        let message = client.message().await;
        assert_eq!(message.text(), command);
        client.write(format!("{command}\nid:{}\nreceipt:r\n\n\0", message.get("ack"))).await;
        client.receipt("r").await;
    }
}

#[tokio::test]
async fn from_chooses_where_to_begin() {
    let gateway = Gateway::start().await;
    gateway.publish(Draft::new("t", b"")).await;
    gateway.publish(Draft::new("t", b"")).await;
    let mut live = gateway.consumer("/topic/t", "from:now\n").await;
    gateway.publish(Draft::new("t", b"")).await;
    assert_eq!(live.message().await.get("position"), "3");
    for (from, first) in [("start", "1"), ("2", "2"), ("2001-01-01T00:00:00Z", "1")] {
        let mut client = gateway.connect("1.2").await;
        client.write(format!("SUBSCRIBE\nid:1\ndestination:/topic/t\nfrom:{from}\n\n\0")).await;
        assert_eq!(client.message().await.get("position"), first, "{from}");
    }
}

#[tokio::test]
async fn a_stalled_subscriber_slows_nobody_and_is_told_exactly_what_it_lost() {
    const COUNT: u64 = 600;
    let gateway = Gateway::with(&[], |settings| settings.storage.memory_topic_size = 1 << 20).await;
    gateway.create_memory_topic("t").await;
    let stalled =
        [gateway.consumer("/topic/t", "").await, gateway.consumer("/topic/t", "tidings-notices:true\n").await];
    let (mut quick, mut publisher) = (gateway.consumer("/topic/t", "").await, gateway.connect("1.2").await);
    for position in 1..=COUNT {
        publisher.send("/topic/t", "", [b'x'; 64 << 10]).await;
        assert_eq!(quick.message().await.get("position"), position.to_string());
    }

    for (mut client, wants_notices) in stalled.into_iter().zip([false, true]) {
        let (mut next, mut gaps) = (1, 0);
        while next <= COUNT {
            let message = client.message().await;
            if let Some(range) = message.find("tidings-missed") {
                let (from, to) = range.strip_prefix(r"t\c").unwrap().split_once('-').unwrap();
                assert_eq!((from.parse(), message.body.is_empty()), (Ok(next), wants_notices));
                (next, gaps) = (to.parse::<u64>().unwrap() + 1, gaps + 1);
            }
            if message.find("tidings-notice").is_none() {
                assert_eq!(message.get("position"), next.to_string());
                next += 1;
            }
        }
        assert!(gaps > 0);
    }
}

#[tokio::test]
async fn a_message_that_a_filter_could_not_decide_is_named_on_the_next() {
    let gateway = Gateway::with(&[], |settings| settings.limits.filter_fuel = 20_000).await;
    let mut client = gateway
        .consumer("/topic/t", "selector:XPATH 'count(//*[count(following::*) < count(preceding::*)]) < 9'\n")
        .await;
    gateway.publish(Draft::new("t", format!("<a>{}</a>", "<b/>".repeat(2000)).as_bytes())).await;
    gateway.publish(Draft::new("t", b"<a/>")).await;
    gateway.publish(Draft::new("t", b"<a/>")).await;
    assert_eq!(client.message().await.get("tidings-unevaluated"), r"t\c1-1");
    assert_eq!(client.message().await.find("tidings-unevaluated"), None);
}
