use std::time::Duration;

use tidings_core::{Event, Settings};
use tidings_wire::admin::{DurableOptions, SchemaFile, TopicOptions};
use tidings_wire::{Code, Consumer, Draft, Filters, Notice, Selection, Timestamp, Transaction};

use crate::rig::{Site, eventually, marked, soon};

async fn retained(site: &Site, pattern: &str) -> Vec<String> {
    site.client().retained(Selection::new(pattern)).await
}

#[tokio::test]
async fn the_latest_marked_message_of_each_path_comes_before_live_ones() {
    let site = Site::alone().await;
    let (mut device, mut screen) = (site.client(), site.client());
    let unmarked = Draft::new("home/hall", b"passing");
    device.publish(&[marked("home/hall", "old"), marked("home/attic", "5"), marked("home/hall", "19"), unmarked]).await;

    assert_eq!(screen.retained(Selection::new("home/*")).await, ["home/attic=5", "home/hall=19"]);
    device.publish(&[marked("home/attic", "")]).await;
    assert_eq!(screen.next_delivery().await, ["home/attic= live"]);
    screen.session.resend_retained(1);
    assert_eq!(screen.until(Notice::Retained).await, ["home/hall=19"]);
    assert_eq!(device.show("home").await.retained, 1);
}

#[tokio::test]
async fn filters_and_expiry_hold_for_them() {
    let site = Site::alone().await;
    let mut stale = marked("t/stale", "<v>9</v>");
    stale.expiry = Some(Timestamp::now());
    site.client().publish(&[marked("t/low", "<v>1</v>"), marked("t/high", "<v>7</v>"), stale]).await;

    let selection = Selection::new("**").filtered(Filters::new().xpath("/v[. > 5]"));
    assert_eq!(site.client().retained(selection).await, ["t/high=<v>7</v>"]);
}

#[tokio::test]
async fn a_removal_passes_a_schema() {
    let site = Site::alone().await;
    let (mut client, xsd) =
        (site.client(), r#"<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="v"/></schema>"#);
    client.create("t", TopicOptions::new().schema(vec![SchemaFile::new("v.xsd", xsd)])).await;
    client.publish(&[marked("t/a", "<v/>"), marked("t/b", "<v/>"), marked("t/a", "")]).await;

    assert_eq!(client.offer(&[Draft::new("t/a", b"")]).await[0].1.code, Code::BadXml);
    assert_eq!(retained(&site, "t/**").await, ["t/b=<v/>"]);
}

#[tokio::test]
async fn they_outlive_trims_and_a_restart() {
    let site = Site::alone().await;
    let (mut client, filler) = (site.client(), [0; 32 << 10]);
    client.create("t", TopicOptions::new().max_size(64 << 10)).await;
    client.publish(&[marked("t/trimmed", "1"), marked("t/removed", "2")]).await;
    eventually(async || {
        client.publish(&[Draft::new("t/filler", &filler)]).await;
        (client.show("t").await.first > 2).then_some(())
    })
    .await;
    client.publish(&[marked("t/removed", ""), marked("t/recent", "3")]).await;

    assert_eq!(retained(&site.restart().await, "t/**").await, ["t/recent=3", "t/trimmed=1"]);
}

fn room_for_two(settings: &mut Settings) {
    settings.storage.retained_size = 400;
}

#[tokio::test]
async fn past_the_limit_only_what_needs_more_room_is_refused() {
    let site = Site::with(room_for_two).await;
    let mut client = site.client();
    let refused =
        client.offer(&[marked("t/a", "1"), marked("t/b", "1"), marked("t/c", "1"), Draft::new("t/d", b"1")]).await;
    assert!(
        matches!(&refused[..], [(2, cause)] if cause.code == Code::Limit && cause.message.contains("retained_size"))
    );

    let mut transaction = Transaction::default();
    transaction.publish(&marked("t/c", "2"));
    assert_eq!(client.session.commit(&transaction, &[]).await.unwrap_err().code, Code::Limit);
    client.publish(&[marked("t/a", "2"), marked("t/b", "")]).await;
    client.session.commit(&transaction, &[]).await.unwrap();
    assert_eq!(retained(&site, "t/**").await, ["t/a=2", "t/c=2"]);
}

#[tokio::test]
async fn topics_share_the_brokers_budget() {
    let site = Site::with(|settings| settings.storage.retained_budget = 400).await;
    let mut client = site.client();
    client.publish(&[marked("one", "1"), marked("two", "1")]).await;

    assert_eq!(client.offer(&[marked("three", "1")]).await[0].1.code, Code::Limit);
    client.publish(&[marked("one", "")]).await;
    client.publish(&[marked("three", "1")]).await;
}

#[tokio::test]
async fn a_topic_at_rest_gives_the_room_of_expired_ones_to_others() {
    let site = Site::with(|settings| settings.storage.retained_budget = 200).await;
    let (mut client, mut brief) = (site.client(), marked("idle", "1"));
    client.create("idle", TopicOptions::new().keep(Duration::from_secs(1))).await;
    brief.expiry = Some(Timestamp::now().after(Duration::from_millis(300)));
    client.publish(&[brief]).await;

    eventually(async || client.offer(&[marked("busy", "1")]).await.is_empty().then_some(())).await;
    assert_eq!(client.show("idle").await.retained, 0);
}

#[tokio::test]
async fn more_than_an_outbox_of_them_waits_for_room_and_is_not_overtaken() {
    let site = Site::alone().await;
    let (mut device, mut screen, body) = (site.client(), site.client(), "x".repeat(64 << 10));
    let paths: Vec<_> = (100..300).map(|nth| format!("t/{nth}")).collect();
    device.publish(&paths.iter().map(|path| marked(path, &body)).collect::<Vec<_>>()).await;

    screen.session.handle().holding(8 << 20);
    screen.session.subscribe_retained(1, Selection::new("t/*"), None).await.unwrap();
    while !matches!(soon(screen.events.next()).await, Ok(Event::Notice(_, Notice::Subscribed { .. }))) {}
    device.publish(&[marked("t/299", "newer")]).await;
    assert!(screen.events.try_next().is_none());
    screen.session.handle().holding(0);

    let first = screen.until(Notice::Retained).await;
    assert_eq!(first.iter().map(|message| &message[..5]).collect::<Vec<_>>(), paths[..199]);
    assert_eq!(screen.next_delivery().await, ["t/299=newer live"]);
}

#[tokio::test]
async fn a_dead_letter_is_not_retained() {
    let site = Site::alone().await;
    let (mut client, mut worker, mut mourner) = (site.client(), site.client(), site.client());
    client.session.ensure_durable("jobs", "t/**", &DurableOptions::new().group()).await.unwrap();
    mourner.retained(Selection::new("dead-letters/**")).await;
    let mut job = marked("t/job", "1");
    job.expiry = Some(Timestamp::now().before(Duration::from_secs(1)));
    client.publish(&[job]).await;
    worker.session.subscribe(1, Selection::new("t/**").consumed_by(Consumer::group("jobs")), None).await.unwrap();

    assert_eq!(mourner.next_delivery().await, ["dead-letters/jobs=1 live"]);
    assert_eq!(client.show("dead-letters").await.retained, 0);
}

#[tokio::test]
async fn any_broker_serves_them_and_they_outlive_the_leader() {
    let sites = Site::cloud(room_for_two).await;
    sites[0].client().create("far", TopicOptions::new()).await;
    let mut client = sites[1].client();
    client.create("t", TopicOptions::new().replicas(3)).await;
    client.publish(&[marked("far/a", "1"), marked("t/a", "1"), marked("t/a/b", "2")]).await;
    let refused = client.offer(&[marked("far/b", "1"), marked("far/c", "1")]).await;
    assert!(matches!(&refused[..], [(1, cause)] if cause.code == Code::Limit));

    let mut consumer = sites[2].client();
    let durable = Selection::new("far/*").consumed_by(Consumer::durable("screen"));
    assert_eq!(consumer.retained(durable).await, ["far/a=1", "far/b=1"]);
    let mut reader = sites[2].client();
    assert_eq!(reader.retained(Selection::new("far/a")).await, ["far/a=1"]);
    client.publish(&[marked("far/a", "2")]).await;
    assert_eq!(consumer.next_delivery().await, ["far/a=2 live"]);
    assert_eq!(reader.next_delivery().await, ["far/a=2 live"]);

    let leader = client.show("t").await.leader.unwrap();
    let (lost, others): (Vec<_>, Vec<_>) = sites.iter().partition(|site| site.name() == leader);
    lost[0].stop().await;
    for site in others {
        assert_eq!(retained(site, "t/a/**").await, ["t/a=1", "t/a/b=2"]);
    }
}

#[tokio::test]
async fn those_of_a_topic_without_a_leader_follow_once_it_is_back() {
    let [first, _second, third] = Site::cloud(|_| {}).await;
    let (mut device, mut earlier, mut later) = (first.client(), first.client(), first.client());
    device.create("near", TopicOptions::new()).await;
    third.client().create("far", TopicOptions::new()).await;
    device.publish(&[marked("near/a", "1"), marked("far/a", "1")]).await;
    assert_eq!(earlier.retained(Selection::new("*/a")).await.len(), 2);

    third.stop().await;
    earlier.session.resend_retained(1);
    assert_eq!(later.retained(Selection::new("*/a")).await, ["near/a=1"]);
    assert_eq!(earlier.until(Notice::Retained).await, ["near/a=1"]);
    device.publish(&[marked("near/a", "2")]).await;
    let mut screens = [earlier, later];
    for screen in &mut screens {
        assert_eq!(screen.next_delivery().await, ["near/a=2 live"]);
    }

    let third = third.restart().await;
    for screen in &mut screens {
        assert_eq!(screen.next_delivery().await, ["far/a=1"]);
    }
    third.client().publish(&[marked("far/a", "2")]).await;
    for screen in &mut screens {
        assert_eq!(screen.next_delivery().await, ["far/a=2 live"]);
    }
}

/// More than a line between brokers would carry at once for any other purpose.
#[tokio::test]
async fn a_new_replica_is_given_those_that_the_log_no_longer_has() {
    let [first, second, _third] = Site::cloud(|_| {}).await;
    let (mut client, body) = (first.client(), "x".repeat(1 << 20));
    let paths: Vec<_> = (0..66).map(|nth| format!("t/{nth}")).collect();
    client.create("t", TopicOptions::new()).await;
    client.publish(&[marked("t/small", "1")]).await;
    client.publish(&paths.iter().map(|path| marked(path, &body)).collect::<Vec<_>>()).await;
    client.set("t", TopicOptions::new().max_size(1 << 20)).await;
    eventually(async || (client.show("t").await.first > 60).then_some(())).await;

    client.set("t", TopicOptions::new().replicas(3)).await;
    eventually(async || {
        let copies = client.show("t").await.copies;
        (copies.iter().filter(|copy| copy.state == "follower" && copy.lag == 0).count() == 2).then_some(())
    })
    .await;
    first.stop().await;
    assert_eq!(retained(&second, "t/small").await, ["t/small=1"]);
    assert_eq!(second.client().show("t").await.retained, 67);
}
