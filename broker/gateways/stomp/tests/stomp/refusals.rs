//! What the gateway will not take, and how it says so.

use crate::support::{Gateway, options};

#[tokio::test]
async fn a_refused_frame_gets_an_error_with_its_cause_and_receipt_id() {
    let gateway = Gateway::start().await;
    let subscribe = |headers: &str| format!("SUBSCRIBE\n{headers}\nid:2\ndestination:/topic/t");
    let cases = [
        ("SEND\ndestination:/queue/".to_owned(), "a name must follow"),
        ("SEND\ndestination:/queue/q/*".to_owned(), "is a pattern"),
        (format!("SEND\ndestination:/queue/{}", "q".repeat(250)), "passes 255 bytes"),
        (format!("SEND\ndestination:/temp-queue/{}", "q".repeat(250)), "passes 255 bytes"),
        ("SEND\ndestination:/queue/Consumer.A.VirtualTopic.x".to_owned(), "it only receives"),
        ("SEND\ndestination:/topic/$transaction".to_owned(), "reserved"),
        ("SEND\ndestination:/remote-temp-queue/a/*".to_owned(), "is a pattern"),
        ("SEND\ndestination:/topic/t\nexpires:tomorrow".to_owned(), "milliseconds since 1970"),
        ("SEND\ndestination:t".to_owned(), "write /topic/"),
        ("SEND\ndestination:/topic/a,/topic/b".to_owned(), "lists of destinations"),
        ("SEND\ndestination:/topic/$sys".to_owned(), "reserved"),
        ("SEND".to_owned(), "needs the header `destination`"),
        ("SEND\ndestination:/topic/t\ntransaction:1".to_owned(), "no transaction `1` is open"),
        ("SEND\ncontent-length:99999999999999999999999".to_owned(), "limits.message_size"),
        ("SEND\ncontent-length:-1".to_owned(), "decimal number"),
        (format!("SEND\ndestination:/topic/t\nbig:{}", "x".repeat(70_000)), "limits.headers_size"),
        ("BEGIN".to_owned(), "needs the header `transaction`"),
        ("COMMIT\ntransaction:1".to_owned(), "send BEGIN first"),
        ("ABORT\ntransaction:1".to_owned(), "send BEGIN first"),
        ("ACK\nid:1\ntransaction:1".to_owned(), "send BEGIN first"),
        ("NACK".to_owned(), "needs the header `id`"),
        ("UNSUBSCRIBE\nid:9".to_owned(), "no subscription `9`"),
        ("SUBSCRIBE\ndestination:/topic/t".to_owned(), "needs the header `id`"),
        ("CONNECT".to_owned(), "already connected"),
        (subscribe("id:1"), "is in use"),
        (subscribe("destination:/queue/q\nbrowser:true"), "browsing is not supported"),
        (subscribe("destination:/queue/q\nprefetch-count:many"), "a number of messages"),
        (subscribe("destination:/queue/q\nselector:age >"), "column"),
        (subscribe("destination:/temp-queue/r\nselector:a = 1"), "takes no selector"),
        (subscribe("destination:/remote-temp-queue/a/**"), "only its owner"),
        (subscribe("durable:true"), "needs a name"),
        (subscribe("destination:/topic/a*"), "misplaced"),
        (subscribe("activemq.subscriptionName:d"), "client-id on CONNECT"),
        (subscribe("activemq.noLocal:true"), "no-local is not supported"),
        (subscribe("ack:later"), "auto, client or client-individual"),
        (subscribe("from:yesterday"), "RFC 3339"),
        (subscribe("selector:a AND JMSDeliveryTime > 0"), "JMSDeliveryTime at column 7 is not supported"),
        (subscribe("selector:age >"), "column"),
        (subscribe("selector:XPATH '/a['"), "column"),
        (subscribe("selector:XPATH '/p:a'"), "prefix"),
        (subscribe("selector:XPATH '/a"), "single quotes"),
    ];
    for (head, cause) in cases {
        let mut client = gateway.connect("1.2").await;
        client
            .write(format!("SUBSCRIBE\nid:1\ndestination:/topic/t\nreceipt:first\n\n\0{head}\nreceipt:r\n\n\0"))
            .await;
        client.receipt("first").await;
        assert_eq!(client.error(cause).await.get("receipt-id"), "r");
    }
}

#[tokio::test]
async fn garbage_is_refused_without_waiting_for_its_end_while_others_go_on() {
    let gateway = Gateway::with(&[], |settings| settings.limits.message_size = 1000).await;
    let mut bystander = gateway.connect("1.2").await;
    for (bytes, cause) in
        [(&b"G"[..], "no STOMP command"), (b"\x16\x03", "no STOMP command"), (b"SEND\n", "first frame")]
    {
        let mut client = gateway.dial().await;
        client.write(bytes).await;
        client.error(cause).await;
    }
    let endless = |start: &str| format!("{start}{}", "x".repeat(300_000)).into_bytes();
    let cases = [
        (endless("SEND\na:"), "limits.headers_size"),
        (endless("SUBSCRIBE\nselector:"), "limits.filter_size"),
        (endless("SEND\n\n"), "limits.message_size"),
        (endless("ACK\n\n"), "only a SEND"),
        (b"SEND\ncontent-length:1001\n\n".to_vec(), "limits.message_size"),
        (b"SEND\ncontent-length:1\n\nxy".to_vec(), "content-length"),
        (b"SEND\nno colon\n".to_vec(), "not a header"),
        (b"SEND\na:\xff\n\n\0".to_vec(), "not UTF-8"),
        (b"SENDS".to_vec(), "no STOMP command"),
    ];
    for (bytes, cause) in cases {
        let mut client = gateway.connect("1.2").await;
        client.write(bytes).await;
        client.error(cause).await;
    }
    bystander.send("/topic/t", "", "still here").await;
}

#[test]
fn wrong_options_are_refused() {
    let cases: [(&[(&str, &str)], &str); 6] = [
        (&[("colour", "red")], "no option `colour`"),
        (&[("mount", "a/b")], "name one topic"),
        (&[("mount", "")], "name one topic"),
        (&[("mount", "a"), ("mount", "b")], "twice"),
        (&[("separator", "..")], "one punctuation mark"),
        (&[("separator", "*")], "one punctuation mark"),
    ];
    for (pairs, cause) in cases {
        assert!(options(pairs).unwrap_err().to_string().contains(cause), "{pairs:?}");
    }
}
