//! Request and reply through the SDK.

use std::time::Duration;

use tidings_client::Timestamp;
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Code, Consumer, Deadline, Error, Priority, Provider, Publication, Request, Selection};

use crate::harness::{Broker, Proxy, eventually, messages, publish, refusal, soon};

const LONG: Duration = Duration::from_secs(600);

async fn next(provider: &mut Provider) -> Request {
    soon(provider.next()).await.unwrap().unwrap()
}

fn ask(body: &str) -> Publication<'_> {
    Publication::raw("quotes", body)
}

async fn echo(request: &Request) {
    soon(request.reply(Publication::raw("", request.message().body()))).await.unwrap();
}

/// Returns once the client has received all that was published before.
async fn catch_up(client: &Client) {
    let mut marks = client.subscribe("quotes/mark").await.unwrap();
    publish(client, "quotes/mark", "").await;
    messages(&mut marks, 1).await;
}

#[tokio::test]
async fn answers_find_their_requests_in_any_order_through_one_inbox() {
    let broker = Broker::start().await;
    let (caller, mut provider) = (broker.client().await, broker.client().await.serve("quotes").await.unwrap());
    let tea = caller.request(ask("tea"), LONG).await.unwrap();
    let coffee = caller.request(ask("coffee"), LONG).await.unwrap();
    let (first, second) = (next(&mut provider).await, next(&mut provider).await);

    soon(second.fail("sold out")).await.unwrap();
    echo(&first).await;

    let tea = soon(tea).await.unwrap();
    assert_eq!((tea.body(), tea.parent()), (&b"tea"[..], Some(first.message().id().as_str())));
    assert_eq!(soon(coffee).await.unwrap_err(), Error::Failed("sold out".to_owned()));
    let inbox = |request: &Request| request.message().reply_to().unwrap().rsplit_once('/').unwrap().0.to_owned();
    assert_eq!(inbox(&first), inbox(&second));
}

#[tokio::test]
async fn no_responder_comes_at_once_no_answer_at_the_deadline_and_neither_fails_a_flush() {
    let broker = Broker::start().await;
    let caller = broker.client().await;
    refusal(soon(caller.call(ask(""), LONG)).await, Code::NoResponder);

    let _silent = caller.subscribe("quotes").await.unwrap();

    assert_eq!(soon(caller.call(ask(""), Duration::from_millis(50))).await.unwrap_err(), Error::NoAnswer);
    assert_eq!(soon(caller.flush()).await, Ok(()));
}

#[tokio::test]
async fn a_provider_takes_the_highest_priority_then_the_nearest_deadline_and_skips_the_expired() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut provider = client.serve("quotes").await.unwrap();
    let mut pending = Vec::new();
    for (body, level, seconds) in [("low", 1, 100), ("far", 4, 900), ("near", 4, 300), ("high", 7, 999)] {
        let request = ask(body).priority(Priority::new(level).unwrap());
        pending.push(client.request(request, Duration::from_secs(seconds)).await.unwrap());
    }
    let late = client.call(ask("late").priority(Priority::HIGHEST), Duration::from_millis(200));
    assert_eq!(soon(late).await.unwrap_err(), Error::NoAnswer);
    catch_up(&client).await;

    for expected in ["high", "near", "far", "low"] {
        assert_eq!(next(&mut provider).await.message().body(), expected.as_bytes());
    }
}

#[tokio::test]
async fn a_request_waits_in_a_group_for_a_provider_and_a_reply_acknowledges_it() {
    let broker = Broker::start().await;
    let (caller, server) = (broker.client().await, broker.client().await);
    caller.admin().create_durable("desk", Selection::new("quotes"), DurableOptions::new().group()).await.unwrap();
    let pending = caller.request(ask("tea"), LONG).await.unwrap();
    soon(caller.flush()).await.unwrap();

    let mut provider = server.serve(Selection::new("quotes").consumed_by(Consumer::group("desk"))).await.unwrap();
    echo(&next(&mut provider).await).await;

    assert_eq!(soon(pending).await.unwrap().body(), b"tea");
    soon(provider.close()).await.unwrap();
    assert_eq!(caller.admin().durable("desk").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_reply_reaches_a_caller_that_was_reconnecting_when_it_was_given() {
    let broker = Broker::start().await;
    let (proxy, server) = (Proxy::to(&broker).await, broker.client().await);
    let (caller, mut provider) = (proxy.client(Client::builder()).await, server.serve("quotes").await.unwrap());
    let (pending, link) = (caller.request(ask("tea"), LONG).await.unwrap(), caller.id());
    let request = next(&mut provider).await;

    proxy.shut();
    proxy.cut();
    eventually("the broker lets go", async || server.admin().client(link).await.is_err()).await;
    echo(&request).await;
    proxy.open(&broker);

    assert_eq!(soon(pending).await.unwrap().body(), b"tea");
}

#[tokio::test]
async fn an_estimate_puts_a_caller_that_waits_before_one_that_works_and_fails_neither() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let (mut provider, work) = (client.serve("quotes/*").await.unwrap(), Duration::from_millis(300));
    let pending = client.request(Publication::raw("quotes/busy", ""), Deadline::Estimated).await.unwrap();
    echo(&next(&mut provider).await).await;
    // The time that passes is what is measured.
    tokio::time::sleep(work).await;
    soon(pending).await.unwrap();

    let mut allowed = Vec::new();
    for path in ["quotes/busy", "quotes/waiting"] {
        let before = Timestamp::now();
        let _pending = client.request(Publication::raw(path, ""), Deadline::Estimated).await.unwrap();
        let (after, expiry) = (Timestamp::now(), next(&mut provider).await.message().expiry().unwrap());
        allowed.push(expiry.since(after)..=expiry.since(before));
    }

    let grace = Duration::from_secs(60);
    assert!(*allowed[0].end() >= grace + work && allowed[1].contains(&grace), "{allowed:?}");
}
