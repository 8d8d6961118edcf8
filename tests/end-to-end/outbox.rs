//! Publishes wait on the publisher's disk for as long as it takes.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use tidings_client::admin::{DurableOptions, TopicOptions};
use tidings_client::{Builder, Client, Code, Error, Publication, Selection, outbox};

use crate::harness::{Broker, Proxy, assert_mentions, messages, refusal, replay, soon};

/// A broker behind a proxy that is shut.
async fn out_of_reach() -> (Broker, Proxy) {
    let broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    proxy.shut();
    (broker, proxy)
}

fn with_outbox(folder: &Path) -> Builder {
    Client::builder().outbox(folder)
}

fn body(number: u32) -> String {
    format!("<reading n='{number}'>{:200}</reading>", "")
}

async fn publish_all(client: &Client, numbers: Range<u32>) {
    for number in numbers {
        soon(client.publish(Publication::xml("readings", &body(number)))).await.unwrap();
    }
}

async fn assert_stored(broker: &Broker, numbers: impl IntoIterator<Item = u32>) {
    let stored = replay(&broker.client().await, Selection::replay("readings")).await;
    let stored: Vec<_> = stored.iter().map(|it| str::from_utf8(it.body()).unwrap().to_owned()).collect();
    assert_eq!(stored, numbers.into_iter().map(body).collect::<Vec<_>>());
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files.filter(|file| file.extension().is_some_and(|it| it == "outbox")).collect();
    files.sort();
    files
}

/// What the folder would hold if its process were killed now.
fn crash_image(folder: &Path) -> tempfile::TempDir {
    let image = tempfile::tempdir().unwrap();
    for file in segments(folder).into_iter().chain([folder.join("marks")]) {
        fs::copy(&file, image.path().join(file.file_name().unwrap())).unwrap();
    }
    image
}

fn spoil(file: &Path, marker: &str) {
    let mut bytes = fs::read(file).unwrap();
    let at = bytes.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[track_caller]
fn complaint<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let Err(Error::Outbox(complaint)) = outcome else { panic!("{outcome:?} is not about the outbox") };
    complaint
}

#[tokio::test]
async fn publishers_that_start_offline_leave_their_messages_to_the_one_that_gets_through() {
    let (broker, proxy) = out_of_reach().await;
    let folder = broker.path("new/outbox");
    for run in 0..2 {
        publish_all(&proxy.client(with_outbox(&folder)).await, run * 10..run * 10 + 10).await;
    }
    let client = proxy.client(with_outbox(&folder)).await;
    let mut subscription =
        Box::pin(client.subscribe(Selection::new("readings").starting(tidings_client::Start::Oldest)));
    assert!(futures_util::FutureExt::now_or_never(&mut subscription).is_none());
    let receipt = client.publish(Publication::xml("readings", &body(20))).await.unwrap();

    proxy.open(&broker);

    assert_eq!(soon(receipt).await.map(|it| it.position), Ok(21));
    assert_eq!(messages(&mut soon(subscription).await.unwrap(), 1).await[0].position(), 1);
    assert_eq!(soon(client.close()).await, Ok(()));
    assert_eq!(segments(&folder), [""; 0].map(PathBuf::from));
    assert_stored(&broker, 0..21).await;
}

#[tokio::test]
async fn what_a_dead_publisher_had_sent_is_stored_once() {
    let broker = Broker::start().await;
    let (proxy, folder) = (Proxy::to(&broker).await, broker.path("outbox"));
    let doomed = proxy.client(with_outbox(&folder)).await;
    let mut watcher = broker.client().await.subscribe("readings").await.unwrap();
    publish_all(&doomed, 0..5).await;
    soon(doomed.flush()).await.unwrap();
    proxy.hold_answers();
    publish_all(&doomed, 5..10).await;
    messages(&mut watcher, 10).await;
    proxy.ration(0);
    publish_all(&doomed, 10..15).await;

    let image = crash_image(&folder);
    let heir = broker.client_with(with_outbox(image.path())).await;
    publish_all(&heir, 15..20).await;

    assert_eq!(soon(heir.flush()).await, Ok(()));
    assert_stored(&broker, 0..20).await;
    assert_eq!(heir.admin().topic("readings").await.unwrap().duplicates, 5);
}

#[tokio::test]
async fn a_backlog_far_beyond_the_credit_drains_in_order_across_cuts_and_frees_its_space() {
    let (broker, proxy) = out_of_reach().await;
    let folder = broker.path("outbox");
    let client = proxy.client(with_outbox(&folder)).await;
    let (mut receipts, bodies) = (Vec::new(), Vec::from_iter((0..3000).map(|number| format!("{number:4000}"))));
    // Fewer at a time than fill one sync, or those that have to wait could be queued in any order.
    for bodies in bodies.chunks(25) {
        let publishes =
            bodies.iter().map(|body| tokio::task::unconstrained(client.publish(Publication::raw("bulk", body))));
        receipts.extend(soon(try_join_all(publishes)).await.unwrap());
    }
    assert!(segments(&folder).len() > 8);

    proxy.open(&broker);
    for (position, receipt) in (1..).zip(receipts) {
        assert_eq!(soon(receipt).await.map(|it| it.position), Ok(position));
        if position % 1000 == 500 {
            proxy.cut();
        }
    }

    soon(client.flush()).await.unwrap();
    assert_eq!(segments(&folder).len(), 0);
    assert_eq!(client.admin().topic("bulk").await.unwrap().last, 3000);
}

#[tokio::test]
async fn a_full_outbox_says_so_and_takes_more_once_it_has_drained() {
    let (broker, proxy) = out_of_reach().await;
    let folder = broker.path("outbox");
    let client = proxy.client(with_outbox(&folder).outbox_size(8 << 10)).await;
    let mut count = 0;
    let full = loop {
        match soon(client.publish(Publication::xml("readings", &body(count)))).await {
            Ok(_) => count += 1,
            refused => break complaint(refused),
        }
    };
    assert_mentions(&full, "full at 8KiB");
    let used: u64 = segments(&folder).iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    assert!((7 << 10..=8 << 10).contains(&used), "{used}");

    proxy.open(&broker);
    soon(client.flush()).await.unwrap();
    publish_all(&client, count..count + 10).await;

    soon(client.flush()).await.unwrap();
    assert_stored(&broker, 0..count + 10).await;
}

#[tokio::test]
async fn a_torn_tail_is_trimmed_in_silence() {
    let (broker, proxy) = out_of_reach().await;
    let folder = broker.path("outbox");
    let doomed = proxy.client(with_outbox(&folder)).await;
    publish_all(&doomed, 0..3).await;
    let image = crash_image(&folder);
    publish_all(&doomed, 99..100).await;
    let whole = fs::read(&segments(&folder)[0]).unwrap();
    fs::write(&segments(image.path())[0], [&whole[..whole.len() - 100], &[0; 4096]].concat()).unwrap();

    let heir = broker.client_with(with_outbox(image.path())).await;
    publish_all(&heir, 3..5).await;

    assert_eq!(soon(heir.flush()).await, Ok(()));
    assert_stored(&broker, 0..5).await;
}

#[tokio::test]
async fn damage_is_reported_and_never_sent_even_in_the_last_message() {
    for (spoilt, lost) in [(1, "2 to 2"), (3, "4 to 4")] {
        let (broker, proxy) = out_of_reach().await;
        let doomed = proxy.client(with_outbox(&broker.path("outbox"))).await;
        publish_all(&doomed, 0..4).await;
        let image = crash_image(&broker.path("outbox"));
        spoil(&segments(image.path())[0], &format!("n='{spoilt}'"));

        let heir = broker.client_with(with_outbox(image.path())).await;
        publish_all(&heir, 4..5).await;

        assert_mentions(&complaint(soon(heir.flush()).await), &format!("messages {lost} are damaged"));
        assert_eq!(soon(heir.flush()).await, Ok(()));
        assert_stored(&broker, (0..5).filter(|&number| number != spoilt)).await;
    }
}

#[tokio::test]
async fn without_its_marks_an_outbox_sends_all_that_it_holds() {
    let (broker, proxy) = out_of_reach().await;
    let doomed = proxy.client(with_outbox(&broker.path("outbox"))).await;
    publish_all(&doomed, 0..3).await;
    let image = crash_image(&broker.path("outbox"));
    fs::write(image.path().join("marks"), [0; 5000]).unwrap();

    assert_eq!(soon(broker.client_with(with_outbox(image.path())).await.close()).await, Ok(()));
    assert_stored(&broker, 0..3).await;
}

#[tokio::test]
async fn a_message_that_is_refused_after_its_publisher_has_gone_is_reported_and_kept() {
    let broker = Broker::with(&["limits.message_size=1KiB"]).await;
    let (proxy, folder) = (Proxy::to(&broker).await, broker.path("outbox"));
    proxy.shut();
    let gone = proxy.client(with_outbox(&folder)).await;
    gone.publish(Publication::raw("readings", &vec![0; 1 << 20])).await.unwrap();
    gone.publish(Publication::xml("readings", "<broken>").header("site", "leeds").attach("a", "", "b")).await.unwrap();
    publish_all(&gone, 0..1).await;
    drop(gone);

    let heir = broker.client_with(with_outbox(&folder)).await;

    assert_mentions(&refusal(soon(heir.flush()).await, Code::Limit), "kept in");
    assert_stored(&broker, 0..1).await;
    let [large, broken] = &outbox::refused(&folder).map(Result::unwrap).collect::<Vec<_>>()[..] else {
        panic!("not two")
    };
    assert_mentions(&large.reason, "limits.message_size");
    assert_mentions(&broken.reason, "not well-formed");
    heir.publish(Publication::from(&broken.message).content_type("text/plain")).await.unwrap().await.unwrap();
    let again = replay(&heir, Selection::replay("readings")).await.remove(1);
    assert_eq!((again.body(), again.headers().count(), again.attachments().count()), (&b"<broken>"[..], 1, 1));

    spoil(&segments(&folder.join("refused"))[0], "limits");
    assert_eq!(outbox::refused(&folder).filter(Result::is_err).count(), 1);
}

#[tokio::test]
async fn a_folder_has_one_client_at_a_time() {
    let broker = Broker::start().await;
    let first = broker.client_with(with_outbox(&broker.path("outbox"))).await;

    assert_mentions(&complaint(with_outbox(&broker.path("outbox")).connect(&broker.url).await), "another client");

    first.close().await.unwrap();
    assert!(with_outbox(&broker.path("outbox")).connect(&broker.url).await.is_ok());
}

#[tokio::test]
async fn what_a_full_topic_refuses_stays_in_the_outbox_and_goes_when_there_is_room() {
    let broker = Broker::start().await;
    let (admin, folder) = (broker.client().await.admin(), broker.path("outbox"));
    admin.create_topic("readings", TopicOptions::new().max_size(1)).await.unwrap();
    admin.create_durable("absent", Selection::new("readings"), DurableOptions::new()).await.unwrap();
    let client = broker.client_with(with_outbox(&folder)).await;
    publish_all(&client, 0..1).await;
    soon(client.flush()).await.unwrap();
    publish_all(&client, 1..20).await;
    let last = client.publish(Publication::xml("readings", &body(20))).await.unwrap();

    assert_mentions(&refusal(soon(client.flush()).await, Code::Full), "stay in");
    admin.set_topic("readings", TopicOptions::new().max_size(1 << 20)).await.unwrap();

    assert_eq!(soon(last).await.unwrap().position, 21);
    assert_stored(&broker, 0..21).await;
    assert_eq!(outbox::refused(&folder).count(), 0);
}
