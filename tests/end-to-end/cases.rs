//! Answers on which other implementations agree, through `tidings match`, live and in replay.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use serde_json::{Value as Json, json};
use tidings_client::{Client, Code, Filters, Message, Publication, Selection, Subscription, Value};

use crate::harness::{Broker, Shell, eventually, messages, refusal, replay, soon};

pub(crate) fn folder() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases");
    let found = folder.canonicalize().ok();
    if found.is_none() {
        crate::skip::say(format_args!("there is no {}", folder.display()));
    }
    found
}

pub(crate) fn read(file: PathBuf) -> Vec<Json> {
    let cases: Vec<_> = fs::read_to_string(file).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

pub(crate) fn text(value: &Json) -> &str {
    value.as_str().unwrap()
}

fn positions(messages: &[Message]) -> Vec<u64> {
    messages.iter().map(Message::position).collect()
}

pub(crate) struct XpathCase {
    pub(crate) id: Json,
    pub(crate) filters: Filters,
    /// The documents that match, numbered from 1.
    pub(crate) share: Vec<u64>,
}

/// The documents, and the filters with their answers.
pub(crate) fn xpath_cases(cases: &Path) -> (Vec<Vec<u8>>, Vec<XpathCase>) {
    let (written, expected) = (read(cases.join("filters.jsonl")), read(cases.join("expected.jsonl")));
    let xpaths = written.iter().map(|case| {
        let (prefixes, bare) =
            (case["ns"].as_object().into_iter().flatten(), Filters::new().xpath(text(&case["xpath"])));
        let matching = (1..).zip(&expected).filter(|(_, it)| it["matches"].as_array().unwrap().contains(&case["id"]));
        XpathCase {
            id: case["id"].clone(),
            filters: prefixes.fold(bare, |all, (prefix, uri)| all.namespace(prefix, text(uri))),
            share: matching.map(|(position, _)| position).collect(),
        }
    });
    (expected.iter().map(|case| fs::read(cases.join(text(&case["file"]))).unwrap()).collect(), xpaths.collect())
}

/// A live stream has no end, so the broker's count shows that nothing follows its share.
async fn assert_live_share(client: &Client, subscription: &mut Subscription, share: &[u64], id: &Json) {
    assert_eq!(positions(&messages(subscription, share.len()).await), share, "{id}, live");
    let counts = async || client.admin().subscription(subscription.id()).await.unwrap();
    eventually("all is scanned", async || counts().await.lag == 0).await;
    let counts = counts().await;
    assert_eq!((counts.delivered, counts.unevaluated), (share.len() as u64, 0), "{id}, live");
}

#[tokio::test]
async fn match_gives_every_xpath_answer() {
    let Some(cases) = folder() else { return };
    let (shell, expected) = (Shell::new(), read(cases.join("expected.jsonl")));
    for name in ["documents", "filters.jsonl"] {
        std::os::unix::fs::symlink(cases.join(name), shell.path(name)).unwrap();
    }
    let files: Vec<_> = expected.iter().map(|case| text(&case["file"])).collect();

    let answers = shell.run(&format!("match --filters filters.jsonl {}", files.join(" "))).await.ok().json();

    assert_eq!(answers.len(), expected.len());
    answers.iter().zip(&expected).for_each(|(answer, expected)| assert_eq!(answer, expected));
}

#[tokio::test]
async fn a_broker_gives_every_xpath_answer_live_and_in_replay() {
    let Some(cases) = folder() else { return };
    let (documents, xpaths) = xpath_cases(&cases);

    let mut broker = Broker::start().await;
    let client = broker.client().await;
    let subscribing = xpaths.iter().map(|it| client.subscribe(Selection::new("cases").filtered(it.filters.clone())));
    let live = soon(join_all(subscribing)).await;
    for document in &documents {
        client.publish(Publication::xml("cases", document)).await.unwrap();
    }
    soon(client.flush()).await.unwrap();
    for (subscription, XpathCase { id, share, .. }) in live.into_iter().zip(&xpaths) {
        assert_live_share(&client, &mut subscription.unwrap(), share, id).await;
    }

    broker.restart().await;
    let client = broker.client().await;
    let replays = xpaths.iter().map(|it| replay(&client, Selection::replay("cases").filtered(it.filters.clone())));
    for (replayed, XpathCase { id, share, .. }) in join_all(replays).await.iter().zip(&xpaths) {
        assert_eq!(&positions(replayed), share, "{id}, in replay");
        assert!(replayed.iter().all(|it| it.body() == documents[it.position() as usize - 1]), "{id}: a body changed");
    }
}

#[tokio::test]
async fn match_gives_every_selector_answer() {
    let Some(cases) = folder() else { return };
    let shell = Shell::new();
    shell.write("a.xml", "<a/>");
    for case in read(cases.join("selectors.jsonl")) {
        let headers = case["headers"].as_object().unwrap().iter().map(|(name, value)| format!("-H{name}:={value}"));
        let flags: Vec<_> = headers.chain([format!("--where={}", text(&case["where"]))]).collect();
        let status = case["match"].as_bool().map_or(2, |matches| i32::from(!matches));
        let flags = shlex::try_join(flags.iter().map(String::as_str)).unwrap();
        shell.run(&format!("match a.xml {flags}")).await.exits(status);
    }
}

#[tokio::test]
async fn a_broker_gives_every_selector_answer_live_and_in_replay() {
    let Some(cases) = folder() else { return };
    let broker = Broker::start().await;
    assert_selector_answers(&broker.client().await, &cases).await;
}

/// In the topic `cases`.
pub(crate) async fn assert_selector_answers(client: &Client, cases: &Path) {
    let mut accepted = Vec::new();
    for case in read(cases.join("selectors.jsonl")) {
        let (path, filters) = (format!("cases/{}", text(&case["id"])), Filters::new().selector(text(&case["where"])));
        match soon(client.subscribe(Selection::new(&path).filtered(filters.clone()))).await {
            outcome if case["match"] == json!("error") => drop(refusal(outcome, Code::BadFilter)),
            outcome => accepted.push((case, path, filters, outcome.unwrap())),
        }
    }

    for (case, path, filters, mut live) in accepted {
        let headers = case["headers"].as_object().unwrap().iter();
        let message = headers.fold(Publication::xml(&path, "<a/>"), |it, (name, value)| it.header(name, typed(value)));
        let position = soon(client.publish(message).await.unwrap()).await.unwrap().position;
        let share = if case["match"] == json!(true) { vec![position] } else { vec![] };

        let replayed = replay(client, Selection::replay(path).filtered(filters)).await;
        assert_eq!(positions(&replayed), share, "{case}, in replay");
        assert_live_share(client, &mut live, &share, &case).await;
    }
}

fn typed(value: &Json) -> Value<'_> {
    match value {
        Json::Bool(truth) => Value::Boolean(*truth),
        Json::Number(number) => number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap()), Value::Integer),
        other => Value::String(text(other)),
    }
}
