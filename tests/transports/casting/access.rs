//! Who may hear the group in a cloud with a key management center.

use tidings_client::{Client, Filters, Identity, Selection};
use tidings_network::{Faults, Lan, Wire, is_available};
use tidings_transport::Connector;
use tidings_transport::mcast::{Event, Pass, Receiver, Station};
use tidings_transport::stream::ReadBuffer;
use tidings_trust::SubscribeSigner;
use tidings_wire::Notice;
use tidings_wire::cast::{Tune, Wish};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, VERSION};

use super::site::{Site, falls_back, joins};
use crate::harness::{assert_mentions, messages, publish, soon, story};

fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Gets a pass as the SDK does, but hangs up and goes on listening.
async fn keep_pass(url: String, identity: Identity, pattern: &str) -> Receiver {
    let link = Connector::new(&identity).unwrap().connect(&url.parse().unwrap()).await.unwrap();
    let ((mut source, mut sink), mut out) = (link.split(), FrameBuffer::default());
    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(usize::MAX));
    out.hello(&Hello { versions: vec![VERSION], ..Hello::default() });
    loop {
        sink.send(&out.take()).await.unwrap();
        assert!(source.receive(&mut input).await.unwrap());
        let mut unread = input.unread();
        while let Some(packet) = assembler.next(&mut unread).unwrap() {
            match Packet::decode(packet).unwrap() {
                Packet::Welcome(welcome) => {
                    let mut signer = SubscribeSigner::new(welcome.challenge.unwrap());
                    out.signed_subscribe(1, 0, &Selection::new(pattern), |json| signer.sign(&identity, 1, json));
                }
                Packet::Notice(key, Notice::Covered { log, through, .. }) => {
                    out.tune(&Tune { key, log, wish: Wish::Ask, through });
                }
                Packet::Notice(_, Notice::Invited(invitation)) => {
                    let pass: Pass = invitation.pass.read().unwrap();
                    return Station::open(pass.group().unwrap()).unwrap().receiver(&pass).unwrap();
                }
                _ => {}
            }
        }
        input.keep_last(unread.len());
    }
}

#[tokio::test]
async fn only_a_grant_of_the_whole_topic_admits_to_the_group() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(2);
    let site = Site::secure(lan.host(0)).await;
    site.run("topic create pay").await;
    site.run("topic create news").await;
    let identity = site.enrol("acme", &["pay/acme/** --subscribe", "news/** --subscribe"]).await;
    let mut subscription =
        site.client(lan.host(1), Client::builder().identity(identity)).await.subscribe("**").await.unwrap();
    joins(&subscription, "news").await;
    assert_mentions(&falls_back(&subscription, "pay").await, "`acme` is granted only a part");
    site.sub(lan.host(1), "pay/** --identity acme.identity").await.printed("a grant of pay/** would admit it").await;

    let admin = site.local().await;
    for path in ["pay/zenith/1", "pay/acme/1"] {
        publish(&admin, path, "").await;
    }
    assert_eq!(story(&mut subscription, 1).await, ["pay 2"]);
    site.run("grant acme pay/** --subscribe").await;
    joins(&subscription, "pay").await;
    publish(&admin, "pay/zenith/2", "").await;
    assert_eq!(story(&mut subscription, 1).await, ["pay 3"]);
}

#[tokio::test]
async fn a_pass_opens_nothing_that_is_published_after_its_holders_revocation() {
    if !is_available() {
        return;
    }
    let lan = Lan::new(3);
    let site = Site::secure(lan.host(0)).await;
    site.run("topic create pay").await;
    let (ada, eve) =
        (site.enrol("ada", &["pay/** --subscribe"]).await, site.enrol("eve", &["pay/** --subscribe"]).await);
    let mut staying =
        site.client(lan.host(1), Client::builder().identity(ada)).await.subscribe("pay/**").await.unwrap();
    joins(&staying, "pay").await;
    let mut kept = soon(lan.host(2).run(keep_pass(site.url.clone(), eve, "pay/**"))).await;

    let admin = site.local().await;
    publish(&admin, "pay/1", "before").await;
    while !matches!(soon(kept.recv()).await, Event::Flush(_, flush) if holds(&flush, "before")) {}

    site.run("revoke eve pay/**").await;
    publish(&admin, "pay/1", "after").await;
    assert_eq!(story(&mut staying, 2).await, ["pay 1", "pay 2"]);
    joins(&staying, "pay").await;
    publish(&admin, "pay/1", "after").await;
    assert_eq!(story(&mut staying, 1).await, ["pay 3"]);
    while let Event::Flush(_, flush) = soon(kept.recv()).await {
        assert!(!holds(&flush, "after"));
    }
}

#[tokio::test]
async fn nothing_on_the_wire_is_readable_and_signed_and_sealed_messages_verify_and_open() {
    if !is_available() {
        return;
    }
    let wire = Wire::new(Faults::default());
    let site = Site::secure(wire.hosts()[0]).await;
    let modes = ["open", "signed", "sealed"];
    for mode in modes {
        let routing = if mode == "sealed" { "--route-on /order/customer" } else { "" };
        site.run(&format!("topic create {mode} --mode {mode} {routing}")).await;
    }
    let (identity, admin) = (site.enrol("ada", &["** --subscribe"]).await, site.local().await);
    wire.record();
    let client = site.client(wire.hosts()[1], Client::builder().identity(identity)).await;

    for mode in modes {
        let wanted = Filters::new().xpath("/order[customer = 'Quentin']");
        let mut subscription = client.subscribe(Selection::new(format!("{mode}/**")).filtered(wanted)).await.unwrap();
        site.has_on_group(1).await;
        let order = |customer| format!("<order><customer>{customer}</customer>{}</order>", " ".repeat(1000));
        for customer in ["Zenith", "Quentin"].repeat(20) {
            publish(&admin, &format!("{mode}/confidential"), order(customer)).await;
        }
        for (message, position) in messages(&mut subscription, 20).await.iter().zip((2..).step_by(2)) {
            assert_eq!((message.position(), message.body()), (position, order("Quentin").as_bytes()));
            assert_eq!(message.publisher().is_some(), mode != "open");
        }
        joins(&subscription, mode).await;
        drop(subscription);
        site.has_on_group(0).await;
    }
    let packets = wire.recorded();
    let to_group = packets.iter().filter(|packet| packet[0] >> 4 == 4 && packet[16] == 239);
    assert!(to_group.map(Vec::len).sum::<usize>() > 100_000);
    assert!(!packets.iter().any(|packet| holds(packet, "Quentin") || holds(packet, "confidential")));
}
