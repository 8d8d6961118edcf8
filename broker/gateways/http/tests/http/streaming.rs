use serde_json::json;

use crate::support::{Client, column};

#[tokio::test]
async fn a_stream_resumes_exactly_after_any_event_over_several_topics() {
    let client = Client::start().await;
    client.publish("a", "<m n='0'/>").await;
    for target in ["**?xpath=/m[@n > 0]", "**?xpath=/m[@n > 0]&select=/m"] {
        let topic = format!("new{}", target.len());
        let mut id = client.subscribe(target, None).await.id;
        for n in 1..=6 {
            client.publish(if n % 2 == 0 { "a" } else { &topic }, &format!("<m n=\"{n}\"/>")).await;
            client.publish("a", "<other/>").await;
        }
        let mut bodies = Vec::new();
        for _ in 1..=6 {
            let mut events = client.subscribe(target, Some(&id)).await;
            bodies.push(events.body().await);
            id = events.id;
        }
        bodies.sort();
        assert_eq!(bodies, Vec::from_iter((1..=6).map(|n| format!("<m n=\"{n}\"/>"))), "{target}");

        let mut events = client.subscribe(&format!("{target}&last-event-id={id}"), None).await;
        client.publish("a", "<m n=\"7\"/>").await;
        assert_eq!(events.body().await, "<m n=\"7\"/>");
    }
}

#[tokio::test]
async fn an_id_never_passes_a_message_that_a_service_still_holds() {
    let client = Client::start().await;
    let mut events = client.subscribe("t?buffer=count=2,time=1h", None).await;
    for second in [9, 1, 2] {
        client.publish(&format!("t?time=2026-03-01T09:30:0{second}Z"), &second.to_string()).await;
    }
    assert_eq!(events.body().await, "1");
    assert_eq!(client.subscribe("t", Some(&events.id)).await.body().await, "9");
}

#[tokio::test]
async fn an_age_is_not_counted_back_again_on_resuming() {
    let client = Client::start().await;
    client.publish("t", "before").await;
    let id = client.subscribe("t?from=-0s", None).await.id;
    client.publish("t", "meanwhile").await;
    assert_eq!(client.subscribe("t?from=-0s", Some(&id)).await.body().await, "meanwhile");
}

#[tokio::test]
async fn losses_are_events() {
    let client = Client::start().await;
    client.send("PUT /v1/topics/t", r#"{"storage": "memory", "max_size": 1048576}"#).await.ok();
    let id = client.subscribe("t", None).await.id;
    for _ in 0..30 {
        client.publish("t", &"x".repeat(100_000)).await;
    }
    let mut events = client.subscribe("t", Some(&id)).await;
    let (name, data) = events.next().await.unwrap();
    assert_eq!((name.as_str(), &data["gap"]["topic"], &data["gap"]["from"]), ("gap", &json!("t"), &json!(1)));
    assert_eq!(client.replay("t?from=1&count=1").await[0]["gap"]["from"], 1);

    let mut live = client.subscribe("t?select=/a", None).await;
    client.publish("t", "no XML").await;
    assert_eq!(live.next().await.unwrap().1["unevaluated"]["position"], 31);
    client.ask("DELETE /v1/topics/t").await.ok();
    assert_eq!(live.next().await.unwrap().0, "deleted");
}

#[tokio::test]
async fn a_stream_ends_by_its_count_its_idle_time_a_kick_or_the_brokers_stop() {
    let client = Client::start().await;
    client.publish("t?lines", "1\n2\n3").await;
    let mut counted = client.subscribe("t?from=2&count=1", None).await;
    assert_eq!((counted.body().await, counted.next().await), ("2".into(), None));
    assert_eq!(client.subscribe("t?idle=20ms", None).await.next().await, None);

    let mut kicked = client.subscribe("t?client-name=page", None).await;
    let clients = client.ask("GET /v1/clients").await.ok();
    let page = clients.as_array().unwrap().iter().find(|it| it["name"] == "page").unwrap();
    client.ask(&format!("DELETE /v1/clients/{}", page["id"])).await.ok();
    let (name, data) = kicked.next().await.unwrap();
    assert_eq!((name.as_str(), &data["error"]["code"], kicked.next().await), ("refused", &json!("kicked"), None));

    let mut last = client.subscribe("t", None).await;
    client.broker.stop().await;
    assert_eq!(last.next().await, None);
    client.ask("GET /v1/subscribe/t").await.is_refused(503, "unavailable", "stopping");
    // A browser that is told of an error never comes back.
    assert_eq!(client.subscribe("t", Some(&last.id)).await.next().await, None);
}

#[tokio::test]
async fn a_subscription_that_cannot_be_made_is_refused_before_any_event() {
    let client = Client::start().await;
    client.ask("GET /v1/subscribe/t?xpath=/p:a").await.is_refused(400, "bad_filter", "p");
    client.ask("GET /v1/subscribe/**?from=3").await.is_refused(400, "bad_request", "one topic");
    client.ask("GET /v1/subscribe/t?select=(").await.is_refused(400, "bad_filter", "`select`");
    client.ask("GET /v1/subscribe/t?last-event-id=7").await.is_refused(400, "bad_request", "send it unchanged");
    let foreign = Client::start().await.subscribe("t", None).await.id;
    client.ask(&format!("GET /v1/subscribe/t?last-event-id={foreign}")).await.is_refused(
        400,
        "bad_request",
        "another cloud",
    );
}

#[tokio::test]
async fn a_durables_stream_acknowledges_exactly_what_it_has_sent() {
    let client = Client::start().await;
    client.publish("t?lines", "1\n2\n3").await;
    let mut first = client.subscribe("t?durable=d&from=start&count=2", None).await;
    assert_eq!((first.body().await, first.body().await, first.next().await), ("1".into(), "2".into(), None));
    let (_, third) = client.subscribe("t?durable=d", None).await.next().await.unwrap();
    assert_eq!((&third["body"], &third["redelivered"]), (&json!("3"), &json!(false)));
}

#[tokio::test]
async fn neither_a_head_nor_an_unknown_page_takes_messages() {
    let client = Client::start().await;
    client.publish("t?queue", "job").await;
    assert_eq!(client.ask("HEAD /v1/subscribe/t?queue").await.status, 400);
    let (take, browser) = ("GET /v1/subscribe/t?queue&count=1", ("user-agent", "Mozilla/5.0 Gecko/20100101"));
    client.send_with(take, &[browser], ()).await.is_refused(403, "denied", "which page");
    assert_eq!(client.ask("GET /v1/durables/queue:t").await.ok()["delivered"], 0);

    let taken = client.send_with(take, &[browser, ("sec-fetch-site", "same-origin")], ()).await;
    assert!(taken.text().contains(r#""body":"job""#), "{}", taken.text());
}

#[tokio::test]
async fn a_replay_has_its_range_and_ends() {
    let client = Client::start().await;
    for (n, hour) in [(1, 12), (2, 10), (3, 11)] {
        client
            .publish(&format!("t/{n}?time=2026-03-01T{hour}:00:00Z&ttl=1ms"), &format!("<m xmlns='urn:m'>{n}</m>"))
            .await;
    }
    for (target, wanted) in [
        ("t/**", json!([1, 2, 3])),
        ("t/*?from=2&to=2", json!([2])),
        ("t/*?by=event&to=2026-03-01T11:00:00Z", json!([2, 3])),
        ("**?ns=p=urn:m&xpath=/p:m > 1&xpath=/p:m < 3", json!([2])),
        ("t/*?any-ns&xpath=/m&path-regex=3$", json!([3])),
        ("t/*?count=1", json!([1])),
        ("none/**", json!([])),
    ] {
        assert_eq!(column(&client.replay(target).await, "position"), wanted, "{target}");
    }
}
