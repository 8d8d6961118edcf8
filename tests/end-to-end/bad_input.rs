//! Bad input gets an error that names its cause, while another client goes on.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tidings_client::{Client, Code, Filters, Publication, Selection, Subscription};
use tidings_wire::packet::{Hello, Packet};
use tidings_wire::{Draft, Notice};

use crate::harness::{Broker, Socket, assert_mentions, messages, publish, refusal, soon, story};

/// A client that minds its own business, in the topic that the bad input goes to.
struct Bystander(Client, Subscription);

impl Bystander {
    async fn at(broker: &Broker) -> Self {
        let client = broker.client().await;
        let subscription = client.subscribe(Selection::new("alarms").filtered(Filters::new().xpath("/*"))).await;
        Self(client, subscription.unwrap())
    }

    async fn goes_on(&mut self) {
        let position = publish(&self.0, "alarms", "<fine/>").await;
        assert_eq!(messages(&mut self.1, 1).await[0].position(), position);
    }
}

fn entity_bomb() -> String {
    let entity = |level: usize| format!("<!ENTITY e{level} '{}'>", format!("&e{};", level - 1).repeat(10));
    format!("<!DOCTYPE a [<!ENTITY e0 'boom'>{}]><a>&e12;</a>", (1..=12).map(entity).collect::<String>())
}

fn nested(depth: usize) -> String {
    "<a>".repeat(depth) + &"</a>".repeat(depth)
}

#[tokio::test]
async fn bad_xml_is_refused_with_its_cause() {
    let broker = Broker::with(&["limits.message_size=1MiB"]).await;
    let (mut bystander, client) = (Bystander::at(&broker).await, broker.client().await);
    let mut inflates = GzEncoder::new(Vec::new(), Compression::fast());
    inflates.write_all(format!("<a>{}</a>", " ".repeat(8 << 20)).as_bytes()).unwrap();

    let cases: [(Vec<u8>, _, _); 9] = [
        ("<a>\n  <b></c>\n</a>".into(), Code::BadXml, "line 2, column 6"),
        ("<a>cut short".into(), Code::BadXml, "`a`"),
        ("<a/><b/>".into(), Code::BadXml, "line 1, column 5"),
        ("<a>&nbsp;</a>".into(), Code::BadXml, "nbsp"),
        ("".into(), Code::BadXml, "not well-formed"),
        (b"<a>\xff</a>".into(), Code::BadXml, "UTF-8"),
        (entity_bomb().into(), Code::Limit, "limits.entity_expansion"),
        (nested(100_000).into(), Code::Limit, "limits.xml_depth"),
        (inflates.finish().unwrap(), Code::Limit, "limits.message_size"),
    ];
    for (body, code, cause) in &cases {
        let outcome = soon(client.publish(Publication::xml("alarms", body)).await.unwrap()).await;
        assert_mentions(&refusal(outcome, *code), cause);
        bystander.goes_on().await;
    }

    let topic = client.admin().topic("alarms").await.unwrap();
    assert_eq!((topic.refused, topic.last), (9, 9), "only the bystander's messages take positions");
    broker.assert_peak_memory_below(96);
}

#[tokio::test]
async fn an_undeclared_body_that_passes_a_limit_is_unevaluated_and_never_a_silent_no() {
    let broker = Broker::start().await;
    let Bystander(client, mut subscription) = Bystander::at(&broker).await;

    for body in [entity_bomb(), nested(257), nested(256)] {
        publish(&client, "alarms", body).await;
    }

    assert_eq!(story(&mut subscription, 3).await, ["alarms 1 unevaluated", "alarms 2 unevaluated", "alarms 3"]);
}

#[tokio::test]
async fn garbage_in_place_of_a_hello_is_named() {
    let broker = Broker::start().await;
    let mut bystander = Bystander::at(&broker).await;
    let cases: [(&[u8], _); 5] = [
        (b"GET / HTTP/1.1\r\n\r\n", "`GET ` do not begin a frame"),
        (b"\x16\x03\x01\x02\x00\x01", "check the URL's scheme and port"),
        (b"\xff\xff\x00\x00", "longer than 64KiB"),
        (b"\x01\x00\x01\x00\x04", "must be a hello"),
        (b"\x02\x00\x00\x00\x01{", "JSON"),
    ];
    for (garbage, cause) in cases {
        let mut socket = Socket::open(&broker).await;
        socket.write(garbage).await;
        let reason = socket.closing_reason().await;
        assert_eq!(reason.code, Code::Protocol);
        assert_mentions(&reason.message, cause);
        bystander.goes_on().await;
    }
}

#[tokio::test]
async fn garbage_after_the_handshake_is_named() {
    let broker = Broker::start().await;
    let mut bystander = Bystander::at(&broker).await;
    let cases: [(&[u8], _); 5] = [
        (b"\x00\x00\x00\x00", "do not begin a frame"),
        (b"\xfe\xff\x00\x00", "longer than 64KiB"),
        (b"\x01\x00\x00\x00\x63", "kind 99 is unknown"),
        (b"\x05\x00\x00\x00\x05\xff\xff\xff\xff", "runs past the end"),
        (b"\x03\x00\x00\x00\x01{}", "a second hello"),
    ];
    for (garbage, cause) in cases {
        let mut socket = Socket::greet(&broker).await;
        socket.write(garbage).await;
        assert_mentions(&socket.closing_reason().await.message, cause);
        bystander.goes_on().await;
    }
}

#[tokio::test]
async fn an_oversize_record_is_refused_and_an_endless_packet_ends_its_connection() {
    let broker =
        Broker::with(&["limits.message_size=1KiB", "limits.filter_size=1KiB", "limits.schema_size=1KiB"]).await;
    let mut bystander = Bystander::at(&broker).await;
    let mut socket = Socket::greet(&broker).await;

    socket.send(|out| out.publish(Default::default(), &Draft::new("alarms", &[b'x'; 1025]), 2000)).await;
    let rejection = socket.wait_for(|it| if let Packet::Rejection(it) = it { Some(it) } else { None }).await;
    assert_mentions(&rejection.refusal.message, "limits.message_size");

    let unfinished_frame = [&[0x00, 0x80, 0, 1][..], &[5; 0x8000]].concat();
    socket.write(&unfinished_frame.repeat(8)).await;
    let reason = socket.closing_reason().await;
    assert_eq!(reason.code, Code::Limit);
    assert_mentions(&reason.message, "limits.message_size");
    bystander.goes_on().await;
}

#[tokio::test]
async fn a_socket_that_never_finishes_its_hello_is_turned_away() {
    let broker = Broker::with(&["limits.handshake_time=1s"]).await;
    let mut bystander = Bystander::at(&broker).await;
    let (silent, mut halting) = (Socket::open(&broker).await, Socket::open(&broker).await);
    halting.write(b"\x40\x00\x00\x00\x01{").await;
    bystander.goes_on().await;

    for socket in [silent, halting] {
        assert_mentions(&socket.closing_reason().await.message, "limits.handshake_time");
    }
    bystander.goes_on().await;
}

#[tokio::test]
async fn a_client_of_another_version_is_told_which_the_broker_speaks() {
    let broker = Broker::start().await;
    let mut socket = Socket::open(&broker).await;
    socket.send(|out| out.hello(&Hello { versions: vec![7, 8], ..Hello::default() })).await;
    assert_mentions(&socket.closing_reason().await.message, "[7, 8] of the protocol, and this broker [1]");
}

#[tokio::test]
async fn a_filter_from_a_later_version_is_refused_rather_than_ignored() {
    let broker = Broker::start().await;
    let mut socket = Socket::greet(&broker).await;
    let packet = [&[8][..], &[1; 12], br#"{"pattern":"alarms","filters":{"jsonpath":["$.a"]}}"#].concat();
    socket.write(&[&[packet.len() as u8, 0, 0, 0][..], &packet].concat()).await;

    let notice = socket.wait_for(|it| if let Packet::Notice(_, notice) = it { Some(notice) } else { None }).await;
    let Notice::Refused(refusal) = notice else { panic!("{notice:?}") };
    assert_mentions(&refusal.message, "jsonpath");
}

#[tokio::test]
async fn a_faulty_filter_is_refused_when_subscribing() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let cases = [
        (Filters::new().xpath("/alert/cap:info"), ["column 8", "--ns cap="]),
        (Filters::new().xpath("/a[b = ]"), ["column 8", "]"]),
        (Filters::new().xpath("/a[matches(b, 'x')]"), ["column 4", "matches"]),
        (Filters::new().selector("level > > 3"), ["column 9", ">"]),
        (Filters::new().regex("ab(c"), ["column 3", "group"]),
    ];
    for (filters, words) in cases {
        let cause = refusal(soon(client.subscribe(Selection::new("alarms").filtered(filters))).await, Code::BadFilter);
        words.iter().for_each(|word| assert_mentions(&cause, word));
    }
    assert_mentions(&refusal(client.subscribe("alarms/**/x").await, Code::BadRequest), "column 8");
    assert_eq!(client.admin().subscriptions(None).await.unwrap(), []);
}
