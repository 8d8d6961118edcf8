//! Each service, on a subscription to a topic.

use tidings_core::{Caller, Event, Shaping, Yield};
use tidings_services::compression::{Format, inflate};
use tidings_wire::admin::State;
use tidings_wire::{Notice, Selection};

use super::until;
use crate::support::{Gateway, soon};

#[tokio::test]
async fn a_buffer_orders_several_topics_and_marks_a_latecomer() {
    let gateway = Gateway::start().await;
    gateway.fill("/topic/a", &["made"]).await;
    gateway.fill("/topic/b", &["made"]).await;
    let mut client = gateway.consumer("/topic/*", "buffer:count=3,time=1h\n").await;
    for (path, seconds) in [("a", 30), ("b", 10), ("a", 20)] {
        gateway.happened(path, seconds, &seconds.to_string()).await;
    }
    let [first] = client.messages(["10"]).await;
    assert_eq!((first.get("destination"), first.get("position"), first.find("late")), ("/topic/b", "2", None));

    gateway.happened("b", 5, "5").await;
    let mut rest = Vec::new();
    for _ in 0..3 {
        let message = client.message().await;
        assert_eq!(message.find("late"), (message.text() == "5").then_some("true"));
        rest.extend((message.text() != "5").then(|| message.text().to_owned()));
    }
    assert_eq!(rest, ["20", "30"]);
}

#[tokio::test]
async fn a_publishers_late_header_is_hidden_only_where_the_broker_may_give_one() {
    let gateway = Gateway::start().await;
    let (mut plain, mut shaped) =
        (gateway.consumer("/topic/t", "").await, gateway.consumer("/topic/t", "buffer:count=1\n").await);
    plain.send("/topic/t", "late:true\nkind:x\n", "a").await;
    assert_eq!(plain.message().await.get("late"), "true");
    let message = shaped.message().await;
    assert_eq!((message.find("late"), message.get("kind")), (None, "x"));
}

#[tokio::test]
async fn select_takes_namespaces_and_combines_with_json() {
    let gateway = Gateway::start().await;
    let select = "select:declare namespace c='urn\\cc'; /c\\calert/c\\clevel";
    let mut text = gateway.consumer("/topic/t", &format!("{select}/text()\n")).await;
    let mut json = gateway.consumer("/topic/t", &format!("{select}\nas-json:true\n")).await;
    gateway.fill("/topic/t", &["<alert xmlns='urn:c'><level>5</level><rest>long</rest></alert>"]).await;

    text.messages(["5"]).await;
    let message = json.message().await;
    assert_eq!(message.get("content-type"), "application/json");
    assert!(message.text().starts_with('{') && message.text().contains("\"5\"") && !message.text().contains("long"));
}

#[tokio::test]
async fn a_bundle_goes_when_it_is_full_or_its_time_is_up() {
    let gateway = Gateway::start().await;
    let mut full = gateway.consumer("/topic/t", "bundle:count=2,time=1h\n").await;
    let mut timed = gateway.consumer("/topic/t", "bundle:count=9,time=1ms\nselector:XPATH '/a'\n").await;
    gateway.fill("/topic/t", &["<a/>", "<b/>"]).await;
    let bundle = full.bundle(&["<a/>", "<b/>"]).await;
    assert_eq!((bundle.get("position"), bundle.get("content-type")), ("2", "application/xml"));
    timed.bundle(&["<a/>"]).await;
}

#[tokio::test]
async fn content_encoding_says_what_has_been_done_to_a_body() {
    let (gateway, long) = (Gateway::start().await, "<a>tick</a>".repeat(100));
    for (format, name, start) in [("true", "gzip", 0x1F), ("zlib", "deflate", 0x78)] {
        let mut client = gateway.consumer("/topic/plain", &format!("compress:{format}\n")).await;
        gateway.fill("/topic/plain", &[&long, "short"]).await;
        let packed = client.message().await;
        assert_eq!((packed.get("content-encoding"), packed.body[0]), (name, start));
        assert_eq!(inflate(&packed.body, long.len()).unwrap().unwrap(), long.as_bytes());
        assert_eq!(client.messages(["short"]).await[0].find("content-encoding"), None);
    }
    let mut client = gateway.consumer("/topic/packed", "decompress:true\n").await;
    client.send("/topic/packed", "content-encoding:gzip\n", Format::Gzip.deflate(long.as_bytes()).unwrap()).await;
    assert_eq!(client.messages([&long]).await[0].find("content-encoding"), None);
}

#[tokio::test]
async fn subscriptions_with_and_without_services_share_a_connection() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "select:string(/a/@n)\n").await;
    client.ask("SUBSCRIBE\nid:plain\ndestination:/topic/t\nas-json:false").await;
    gateway.fill("/topic/t", &["<a n='7'/>"]).await;
    let mut got = [client.message().await, client.message().await];
    got.sort_by_key(|it| it.get("subscription").to_owned());
    assert_eq!(got.each_ref().map(|it| (it.get("subscription"), it.text())), [("1", "7"), ("plain", "<a n='7'/>")]);
}

#[tokio::test]
async fn a_speed_plays_what_is_stored_and_then_what_is_new() {
    let gateway = Gateway::start().await;
    gateway.happened("t", 0, "first").await;
    gateway.happened("t", 36_000, "ten hours on").await;
    let mut by_storing = gateway.consumer("/topic/t", "from:start\nspeed:1\n").await;
    let mut fast = gateway.consumer("/topic/t", "from:start\nspeed:1000000\nspacing:true\n").await;
    let mut slow = gateway.consumer("/topic/t", "from:start\nspeed:1\nspacing:true\n").await;
    gateway.happened("t", 36_001, "new").await;
    for client in [&mut by_storing, &mut fast] {
        client.messages(["first", "ten hours on", "new"]).await;
    }
    slow.messages(["first"]).await;
    slow.ask("DISCONNECT").await;
    assert!(slow.1.is_empty());
}

#[tokio::test]
async fn latest_by_gives_the_state_and_then_changes_also_in_new_topics() {
    let gateway = Gateway::start().await;
    let mut publisher = gateway.connect("1.2").await;
    for (key, body) in [("a", "a1"), ("b", "b1"), ("a", "a2"), ("c", "c1"), ("b", "b2")] {
        publisher.send("/topic/t", &format!("k:{key}\n"), body).await;
    }
    let mut client = gateway.consumer("/topic/*", "latest-by:k\n").await;
    client.messages(["a2", "c1", "b2"]).await;
    for (destination, body) in [("/topic/t", "a3"), ("/topic/new", "a4")] {
        publisher.send(destination, "k:a\n", body).await;
        client.messages([body]).await;
    }
    gateway.consumer("/topic/t", "latest-by:k\nfrom:5\n").await.messages(["b2", "a3"]).await;
    gateway.consumer("/topic/t", "latest-by:k\nselector:k = 'c'\n").await.messages(["c1"]).await;

    client.ask("UNSUBSCRIBE\nid:1").await;
    until(async || gateway.subscriptions().await.is_empty()).await;
}

#[tokio::test]
async fn nothing_is_lost_or_repeated_between_the_state_and_the_changes() {
    let gateway = Gateway::start().await;
    gateway.create_memory_topic("t").await;
    let (mut publisher, mut client) = (gateway.connect("1.2").await, gateway.connect("1.2").await);
    for n in 0..600 {
        if n == 300 {
            client.write("SUBSCRIBE\nid:1\ndestination:/topic/t\nlatest-by:/m/@n\n\n\0").await;
        }
        publisher.send("/topic/t", "", format!("<m n='{n}'/>")).await;
    }
    for n in 0..600 {
        client.messages([&format!("<m n='{n}'/>")]).await;
    }
}

#[tokio::test]
async fn changes_are_conflated_while_the_socket_is_blocked() {
    // Far more than the sockets' buffers and the outbox hold.
    const SENT: u64 = 200;
    let gateway = Gateway::start().await;
    gateway.create_memory_topic("t").await;
    let (mut client, body) = (gateway.consumer("/topic/t/*", "latest-by:$path\n").await, "x".repeat(200 << 10));
    until(async || gateway.subscriptions().await.iter().any(|it| it.state == State::Live)).await;
    let mut publisher = gateway.connect("1.2").await;
    for n in 0..SENT {
        publisher.send(&format!("/topic/t/{}", n % 2), "", &body).await;
    }
    gateway.has_delivered(SENT).await;

    let (mut latest, mut received) = ([0, 0], 0);
    while latest != [SENT, SENT - 1] {
        let position: u64 = client.message().await.get("position").parse().unwrap();
        assert!(std::mem::replace(&mut latest[position as usize % 2], position) < position);
        received += 1;
    }
    assert!(received < SENT / 2, "{received} came");
}

#[tokio::test]
async fn a_message_that_a_service_fails_on_is_named_on_the_next() {
    let gateway = Gateway::start().await;
    let mut client = gateway.consumer("/topic/t", "select:/a\n").await;
    gateway.fill("/topic/t", &["not XML", "<a/>"]).await;
    let [next] = client.messages(["<a/>"]).await;
    assert_eq!(next.get("tidings-unevaluated"), r"t\c1-1");
    assert_eq!(gateway.subscriptions().await[0].unevaluated, 1);
}

#[tokio::test]
async fn a_bad_value_is_an_error_that_names_its_header() {
    let gateway = Gateway::start().await;
    for (headers, cause) in [
        ("buffer:count=0", "`buffer` cannot be used: `0` is not a count"),
        ("bundle:lots", "`bundle` cannot be used: `lots` does not look like"),
        ("spacing:soon", "`spacing` cannot be used"),
        ("compress:zip", "`compress` cannot be used: `zip` is no format"),
        ("as-json:yes", "`as-json` cannot be used"),
        ("latest-by:", "`latest-by` cannot be used: the key is empty"),
        ("latest-by:/a/@k\nselect:/x\\ca", "`select` cannot be used"),
        ("latest-by:/a[\nselect:/a", "`latest-by` cannot be used"),
        ("from:start\nspeed:0", "`speed` cannot be used: give a number above 0"),
        ("speed:2", "`speed` cannot be used: it is for stored messages"),
    ] {
        let mut client = gateway.connect("1.2").await;
        client.write(format!("SUBSCRIBE\nid:1\ndestination:/topic/t\n{headers}\nreceipt:r\n\n\0")).await;
        assert_eq!(client.error(cause).await.get("receipt-id"), "r");
    }
    for (rest, cause) in
        [("/temp-queue/t\nas-json:true", "takes no services"), ("/topic/*\nfrom:start\nspeed:1", "`tidings replay`")]
    {
        let mut client = gateway.connect("1.2").await;
        client.write(format!("SUBSCRIBE\nid:1\ndestination:{rest}\n\n\0")).await;
        client.error(cause).await;
    }
}

/// STOMP has no replay that ends, but other gateways will.
#[tokio::test]
async fn what_has_expired_is_part_of_a_replays_state_and_not_of_the_present_one() {
    let gateway = Gateway::start().await;
    let mut publisher = gateway.connect("1.2").await;
    publisher.send("/topic/t/old", "expires:1\n", "expired").await;
    publisher.send("/topic/t/new", "", "valid").await;
    gateway.consumer("/topic/t/*", "latest-by:$path\n").await.messages(["valid"]).await;

    let (mut session, mut events) = gateway.broker.connect(Caller::new("test", String::new(), "")).unwrap();
    let shaping = Shaping::read(|name| (name == "latest-by").then_some("$path")).unwrap().unwrap();
    session.subscribe_with(1, Selection::replay("t/*"), shaping).await.unwrap();
    let mut positions = Vec::new();
    while let Event::Shaped(shaped) = soon(events.next()).await.unwrap() {
        match shaped.content {
            Yield::Message(message) => positions.push(message.position),
            Yield::Notice(Notice::Ended) => break,
            _ => {}
        }
    }
    assert_eq!(positions, [1, 2]);
}
