//! Lossy delivery.

use tidings_client::{Client, Code, Consumer, Filters, GapCause, Item, Publication, Selection, Start, Subscription};
use tidings_network::{Faults, Wire};

use crate::harness::{Broker, Shell, messages, next, publish, refusal, story};

const WITH_DATAGRAMS: [&str; 2] = ["udp", "quic"];

/// Every tenth takes several datagrams.
fn frame(position: u64) -> String {
    format!("<frame n='{position}'>{}</frame>", "x".repeat(if position.is_multiple_of(10) { 5000 } else { 700 }))
}

/// Reads up to `last`, requiring that each position is either delivered intact or in a gap, once and in order.
async fn account(subscription: &mut Subscription, last: u64) -> (u64, Vec<GapCause>) {
    let (mut through, mut delivered, mut causes) = (0, 0, Vec::new());
    while through < last {
        match next(subscription).await {
            Item::Message(message) => {
                (through, delivered) = (through + 1, delivered + 1);
                assert_eq!(message.position(), through);
                assert!(message.body() == frame(through).as_bytes());
            }
            Item::Gap(gap) => {
                assert_eq!((gap.topic.as_str(), gap.from), ("video", through + 1));
                through = gap.to;
                causes.push(gap.cause);
            }
            other => panic!("{other}"),
        }
    }
    assert_eq!(through, last);
    (delivered, causes)
}

#[tokio::test]
async fn on_a_clean_link_nothing_is_lost_and_filters_make_no_gaps() {
    for scheme in ["udp", "quic", "ws"] {
        let broker = Broker::serving(&format!("--listen {scheme}://127.0.0.1:0"), &[]).await;
        let (publisher, viewer) = (broker.client().await, Client::connect(broker.listening(scheme)).await.unwrap());
        let even = Filters::new().xpath("/frame/@n mod 2 = 0");
        let mut video = viewer.subscribe(Selection::new("video/**").filtered(even).lossy()).await.unwrap();
        for position in (2..=20).step_by(2) {
            publish(&publisher, "video/a", frame(position - 1)).await;
            publish(&publisher, "video/a", frame(position)).await;
            assert_eq!(story(&mut video, 1).await, [format!("video {position}")], "{scheme}");
        }
        publisher.admin().delete_topic("video").await.unwrap();
        assert_eq!(story(&mut video, 1).await, ["deleted"], "{scheme}");
    }
}

#[tokio::test]
async fn on_a_rough_path_each_message_is_delivered_once_or_reported_and_so_is_a_lost_tail() {
    if !tidings_network::is_available() {
        return;
    }
    for scheme in WITH_DATAGRAMS {
        let (wire, shell) = (Wire::new(Faults::default()), Shell::new());
        let [near, far] = wire.hosts();
        let (tcp, url) = (format!("tcp://{}:7450", far.v4()), format!("{scheme}://{}:7452", far.v4()));
        let mut broker = far.within(|| shell.launch(&format!("serve --insecure --listen {tcp} --listen {url}")));
        broker.printed("ready\n").await;
        let publisher = far.run(async move { Client::connect(&tcp).await.unwrap() }).await;
        let viewer = near.run(async move { Client::connect(&url).await.unwrap() }).await;
        let mut video = viewer.subscribe(Selection::new("video/**").lossy()).await.unwrap();
        let mut whole = viewer.subscribe("video/**").await.unwrap();

        wire.set_faults(Faults::rough(0.1));
        for position in 1..=200 {
            publish(&publisher, "video/a", frame(position)).await;
        }
        let (delivered, causes) = account(&mut video, 200).await;
        assert!((50..200).contains(&delivered), "{scheme} delivered {delivered}");
        assert!(causes.iter().all(|cause| *cause == GapCause::Lost));
        assert_eq!(account(&mut whole, 200).await.0, 200);

        drop(whole);
        wire.set_faults(Faults::default());
        // Only full datagrams are dropped, so that notices pass.
        near.block("udp length > 600");
        publish(&publisher, "video/a", frame(201)).await;
        assert_eq!(story(&mut video, 1).await, ["video 201-201 lost to Lost"], "{scheme}");
    }
}

#[tokio::test]
async fn datagrams_that_overtake_the_news_of_their_topics_are_not_lost() {
    let broker = Broker::serving("--listen udp://127.0.0.1:0", &[]).await;
    let (publisher, viewer) = (broker.client().await, Client::connect(broker.listening("udp")).await.unwrap());
    for topic in 0..20 {
        publish(&publisher, &format!("t{topic}/a"), "<a/>").await;
    }
    for _ in 0..10 {
        let mut all = viewer.subscribe(Selection::new("*/a").starting(Start::Oldest).lossy()).await.unwrap();
        messages(&mut all, 20).await;
    }
}

#[tokio::test]
async fn a_reader_that_falls_behind_skips_to_what_is_new() {
    for scheme in ["udp", "tcp"] {
        let broker = Broker::serving("--listen udp://127.0.0.1:0", &[]).await;
        let viewer = Client::builder().window(16 << 10).connect(broker.listening(scheme)).await.unwrap();
        let mut video = viewer.subscribe(Selection::new("video/**").lossy()).await.unwrap();
        let mut witness = viewer.subscribe(Selection::new("video/last").lossy()).await.unwrap();
        let publisher = broker.client().await;
        for position in 1..=300 {
            publish(&publisher, "video/a", frame(position)).await;
        }
        publisher.publish(Publication::xml("video/last", &frame(301))).await.unwrap();
        next(&mut witness).await;

        let (delivered, causes) = account(&mut video, 301).await;
        assert!((1..30).contains(&delivered), "{scheme} delivered {delivered}");
        assert_eq!(causes[0], GapCause::Unread);
    }
}

#[tokio::test]
async fn only_a_live_subscription_can_be_lossy() {
    let broker = Broker::serving("--listen udp://127.0.0.1:0", &[]).await;
    let client = Client::connect(broker.listening("udp")).await.unwrap();
    for selection in [Selection::replay("video/**"), Selection::new("video/**").consumed_by(Consumer::durable("d"))] {
        assert!(refusal(client.subscribe(selection.lossy()).await, Code::BadRequest).contains("lossy"));
    }
    broker.run("sub video/** --lossy --durable d").await.exits(2).says("--lossy");

    publish(&client, "video/a", "<one/>").await;
    let line = format!("sub video/** --lossy --from start --count 1 --url {}", broker.listening("udp"));
    assert_eq!(broker.run(&line).await.ok().text(), "<one/>\n");
}
