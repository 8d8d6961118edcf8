//! The answers of [`cases`](crate::cases) on sealed topics, where the SDK does what a broker cannot.
//!
//! Each subscriber decrypts and parses for itself, so all filters on all documents are 750 MB of XML a pass. A filter is
//! therefore given every document that it matches and `2 * TIDINGS_TEST_SCALE` that it does not: with 31, all of them.

use std::collections::HashMap;
use std::fs;

use futures_util::StreamExt;
use futures_util::future::{join_all, join3};
use tidings_client::{Client, Code, Error, Filters, Item, Publication, Refusal, Selection, Subscription};
use tidings_filter::{Filter, Routing};
use tidings_wire::Limits;

use crate::cases::{XpathCase, assert_selector_answers, folder, read, text, xpath_cases};
use crate::harness::consuming::store;
use crate::harness::{eventually, replay, soon};
use crate::secure::Secure;

/// Every element and attribute. A document with too many of them goes to every subscriber.
const FIELDS: [&str; 2] = ["//*", "//@*"];

/// Of the documents that it does not match, those next to a match come first, since their kind is the same.
fn offered(case: &XpathCase, number: usize, documents: usize) -> Vec<u64> {
    let scale = std::env::var("TIDINGS_TEST_SCALE").map_or(1, |scale| scale.parse::<usize>().unwrap());
    let near = case.share.first().copied().unwrap_or((number % documents) as u64);
    let mut others: Vec<_> = (1..=documents as u64).filter(|it| !case.share.contains(it)).collect();
    others.sort_by_key(|it| it.abs_diff(near));
    others.into_iter().take(2 * scale).chain(case.share.iter().copied()).collect()
}

/// Reads to the end of a replay or of the topic. Returns how many messages the SDK, and not the broker, has left out.
async fn assert_share(mut subscription: Subscription, case: &XpathCase, documents: &[Vec<u8>], how: &str) -> u64 {
    let mut positions = Vec::new();
    while let Some(item) = subscription.next().await {
        match item.unwrap() {
            Item::Message(message) => {
                assert!(message.body() == documents[message.position() as usize - 1], "{}: a body changed", case.id);
                positions.push(message.position());
            }
            Item::TopicDeleted { .. } => break,
            other => panic!("{}, {how}: {other}", case.id),
        }
    }
    assert_eq!(positions, case.share, "{}, {how}", case.id);
    subscription.filtered_out()
}

async fn all_is_delivered(client: &Client) -> bool {
    let mut after = None;
    loop {
        match &soon(client.admin().subscriptions(after)).await.unwrap()[..] {
            [] => return true,
            page if page.iter().any(|it| it.lag > 0) => return false,
            [.., last] => after = Some(last.id),
        }
    }
}

/// Returns how many of the documents offered in vain were not even delivered, live and in replay.
async fn assert_xpath_answers(flags: &str, documents: &[Vec<u8>], cases: &[XpathCase]) -> [u64; 2] {
    let broker = Secure::start().await;
    broker.topic("cases", &format!("--mode sealed {flags}")).await;
    let client = broker.user("reader", &["cases/** --subscribe"]).await;
    let admin = broker.client_as("admin").await;
    let mut in_vain = 0;
    let narrowed = |(number, case): (usize, &XpathCase)| {
        let offered: Vec<_> = offered(case, number, documents.len()).iter().map(|it| format!("'{it}'")).collect();
        in_vain += (offered.len() - case.share.len()) as u64;
        case.filters.clone().selector(format!("document IN ({})", offered.join(", ")))
    };
    let filters: Vec<Filters> = cases.iter().enumerate().map(narrowed).collect();
    let subscribing = filters.iter().map(|it| client.subscribe(Selection::new("cases").filtered(it.clone())));
    let live = soon(join_all(subscribing)).await;

    let reading_live = live.into_iter().zip(cases).map(|(it, case)| assert_share(it.unwrap(), case, documents, "live"));
    let publishing_and_replaying = async {
        for (number, document) in (1..).zip(documents) {
            admin.publish(Publication::xml("cases", document).header("document", &format!("{number}"))).await.unwrap();
        }
        soon(admin.flush()).await.unwrap();
        let mut left_out = 0;
        for (filters, case) in filters.iter().zip(cases) {
            let replay = soon(client.subscribe(Selection::replay("cases").filtered(filters.clone()))).await.unwrap();
            left_out += soon(assert_share(replay, case, documents, "in replay")).await;
        }
        // A live stream has no other end.
        eventually("all is delivered", async || all_is_delivered(&admin).await).await;
        soon(admin.admin().delete_topic("cases")).await.unwrap();
        left_out
    };
    let (live, replayed) = tokio::join!(join_all(reading_live), publishing_and_replaying);
    [in_vain - live.iter().sum::<u64>(), in_vain - replayed]
}

#[tokio::test]
async fn a_sealed_topic_gives_every_xpath_answer_live_and_in_replay() {
    let Some(cases) = folder() else { return };
    let (documents, xpaths) = xpath_cases(&cases);

    let held_back = assert_xpath_answers("", &documents, &xpaths).await;

    assert_eq!(held_back, [0, 0], "the broker has filtered what it cannot read");
}

#[tokio::test]
async fn routing_fields_change_no_xpath_answer() {
    let Some(cases) = folder() else { return };
    let ((documents, xpaths), limits) = (xpath_cases(&cases), Limits::default());
    let routing = Routing::compile(&FIELDS.map(str::to_owned), &Default::default(), &limits).unwrap();
    let compile = |case: &XpathCase| Filter::compile("cases".parse().unwrap(), &case.filters, &limits).unwrap();
    let routed = xpaths.iter().filter(|case| routing.needs(&compile(case)).is_some()).count() as u64;
    assert!(routed >= 300, "only {routed} filters can use the fields");

    let held_back =
        assert_xpath_answers(&FIELDS.map(|it| format!("--route-on {it} ")).concat(), &documents, &xpaths).await;

    println!("{routed} filters use the fields, and the broker held back {held_back:?} documents");
    assert!(held_back.iter().all(|&count| count >= routed), "of {routed} filters, only {held_back:?} were spared one");
}

#[tokio::test]
async fn a_sealed_topic_gives_every_selector_answer_live_and_in_replay() {
    let Some(cases) = folder() else { return };
    let broker = Secure::start().await;
    broker.topic("cases", "--mode sealed --key-depth 2 --route-on /a").await;
    assert_selector_answers(&broker.client_as("admin").await, &cases).await;
}

async fn verdict(client: &Client, topic: &str, body: &[u8]) -> Result<u64, Refusal> {
    match store(client, Publication::xml(topic, body)).await {
        Ok(receipt) => Ok(receipt.position),
        Err(Error::Refused(refusal)) => Err(refusal),
        Err(other) => panic!("{other}"),
    }
}

/// Requires the same receipt or the same words of refusal from `open-NAME`, `sealed-NAME` and `routed-NAME`.
async fn common_verdict(client: &Client, name: &str, body: &[u8], file: &str) -> Result<(), Code> {
    let [open, sealed, routed] = ["open", "sealed", "routed"].map(|kind| format!("{kind}-{name}"));
    let (open, sealed, routed) =
        join3(verdict(client, &open, body), verdict(client, &sealed, body), verdict(client, &routed, body)).await;
    assert_eq!((&sealed, &routed), (&open, &open), "{file}");
    open.map(drop).map_err(|refusal| refusal.code)
}

async fn create_alike(broker: &Secure, name: &str, flags: &str) {
    for (kind, protection) in [("open", ""), ("sealed", "--mode sealed"), ("routed", "--mode sealed --route-on //@*")] {
        broker.topic(&format!("{kind}-{name}"), &format!("{protection} {flags}")).await;
    }
}

#[tokio::test]
async fn a_sealed_topic_gives_every_verdict_of_validation() {
    let Some(cases) = folder() else { return };
    let (broker, mut accepted) = (Secure::start().await, HashMap::<String, (usize, Vec<Vec<u8>>)>::new());
    std::os::unix::fs::symlink(&cases, broker.path("cases")).unwrap();
    let client = broker.client_as("admin").await;

    for case in read(cases.join("validation.jsonl")) {
        let (schema, file, next) = (text(&case["schema"]), text(&case["file"]), accepted.len());
        let (number, bodies) = accepted.entry(schema.to_owned()).or_insert((next, Vec::new()));
        if *number == next {
            create_alike(&broker, &number.to_string(), &format!("--schema cases/{schema}")).await;
        }
        let (body, is_valid) = (fs::read(cases.join(file)).unwrap(), case["valid"] == true);
        let expected = if is_valid { Ok(()) } else { Err(Code::Invalid) };
        assert_eq!(common_verdict(&client, &number.to_string(), &body, file).await, expected, "{file}");
        bodies.extend(is_valid.then_some(body));
    }

    for (number, bodies) in accepted.values() {
        let stored = replay(&client, Selection::replay(format!("sealed-{number}"))).await;
        assert!(stored.iter().map(|it| it.body()).eq(bodies), "sealed-{number} does not hold just the valid documents");
    }
}

#[tokio::test]
async fn a_sealed_topic_refuses_broken_documents_in_the_same_words() {
    let Some(cases) = folder() else { return };
    let broker = Secure::start().await;
    create_alike(&broker, "any", "").await;
    let client = broker.client_as("admin").await;
    let invalid = fs::read_dir(cases.join("invalid")).unwrap().map(|entry| entry.unwrap().path());
    let documents = read(cases.join("expected.jsonl")).into_iter().map(|case| cases.join(text(&case["file"])));

    for file in invalid.chain(documents) {
        let (body, file) = (fs::read(&file).unwrap(), file.display().to_string());
        assert_eq!(common_verdict(&client, "any", &body, &file).await, Ok(()), "{file}");
        let unclosed = &body[..memchr::memmem::rfind(&body, b"</").unwrap_or(body.len() / 2)];
        assert_eq!(common_verdict(&client, "any", unclosed, &file).await, Err(Code::BadXml), "{file}, cut short");
    }
}
