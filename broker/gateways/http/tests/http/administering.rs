use serde_json::{Value as Json, json};
use tidings_core::Caller;
use tidings_http::Mount;
use tidings_wire::build;

use crate::support::{Client, column};

const SCHEMA: &str =
    r#"<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"><xs:element name="n" type="xs:int"/></xs:schema>"#;

#[tokio::test]
async fn a_topic_is_made_changed_searched_and_deleted() {
    let client = Client::start().await;
    assert_eq!(client.ask("PUT /v1/topics/t").await.status, 201);
    client.ask("PUT /v1/topics/t").await.is_refused(409, "exists", "t");
    client.send("PATCH /v1/topics/t", r#"{"keep_ms": "1h"}"#).await.is_refused(400, "bad_request", "keep_ms");
    let files = json!([{"name": "n.xsd", "text": SCHEMA}]);
    let change = format!("\u{FEFF}{}\r\n", json!({"about": "Numbers", "schema": files}));
    assert_eq!(client.send("PATCH /v1/topics/t", change).await.ok()["schema_version"], 1);
    assert_eq!(client.ask("GET /v1/topics/t/schema").await.ok(), files);
    client.send("POST /v1/publish/t", "<n>x</n>").await.is_refused(422, "invalid", "line 1");

    client.send("PUT /v1/topics/secret", r#"{"hidden": true}"#).await.ok();
    for (query, names) in
        [("", json!(["t"])), ("?hidden", json!(["secret", "t"])), ("?hidden&search=numbers", json!(["t"]))]
    {
        assert_eq!(column(client.ask(&format!("GET /v1/topics{query}")).await.ok().as_array().unwrap(), "name"), names);
    }
    assert_eq!(client.ask("DELETE /v1/topics/t").await.status, 204);
    client.ask("GET /v1/topics/t").await.is_refused(404, "not_found", "t");
}

#[tokio::test]
async fn an_array_does_not_stand_for_an_object_at_any_depth() {
    let client = Client::start().await;
    for (line, body) in [
        ("PUT /v1/topics/t", json!(["memory"])),
        ("PUT /v1/topics/t", json!({"schema": [["n.xsd", SCHEMA]]})),
        ("PUT /v1/durables/d", json!({"pattern": "t", "filters": [["/a"]]})),
        ("PUT /v1/webhooks/w", json!({"pattern": "t", "filters": []})),
        ("POST /v1/ack", json!([[]])),
    ] {
        client.send(line, body.to_string()).await.is_refused(400, "bad_request", "expected an object");
    }
}

#[tokio::test]
async fn a_durable_is_made_changed_moved_explained_and_deleted() {
    let client = Client::start().await;
    client.publish("t?lines", "<a/>\n<b/>\n<b/>").await;
    let made =
        client.send("PUT /v1/durables/d", r#"{"pattern": "t", "filters": {"xpath": ["/a"]}, "from": "start"}"#).await;
    assert_eq!((made.status.as_u16(), &made.ok()["lag"]), (201, &json!(1)));
    assert!(
        column(client.ask("GET /v1/why/d").await.ok()["findings"].as_array().unwrap(), "reason")
            .to_string()
            .contains("filter")
    );
    assert_eq!(
        client.send("PATCH /v1/durables/d", r#"{"options": {"max_attempts": 9}}"#).await.ok()["max_attempts"],
        9
    );
    assert_eq!(
        client.ask("POST /v1/durables/d/seek?to=now&dry-run").await.ok(),
        json!([{"topic": "t", "from": 1, "to": 4}])
    );
    client.ask("POST /v1/durables/d/seek").await.is_refused(400, "bad_request", "`to`");
    assert_eq!(client.ask("GET /v1/durables").await.ok()[0]["lag"], 1);
    client.ask("DELETE /v1/durables/d").await.ok();
    client.ask("POST /v1/durables/d/pull").await.is_refused(404, "not_found", "d");
}

#[tokio::test]
async fn a_subscription_is_listed_and_can_be_sent_a_replay() {
    let client = Client::start().await;
    client.publish("t", "old").await;
    let mut events = client.subscribe("t", None).await;
    let id = client.ask("GET /v1/subscriptions").await.ok()[0]["id"].clone();
    assert_eq!(client.ask(&format!("GET /v1/subscriptions/{id}")).await.ok()["pattern"], "t");
    assert_eq!(
        client.ask(&format!("POST /v1/replay/t?deliver-to={id}")).await.ok(),
        json!({"messages": 1, "missed": 0})
    );
    assert_eq!(events.body().await, "old");
}

#[tokio::test]
async fn a_long_list_links_to_its_next_page() {
    let client = Client::start().await;
    let _sessions =
        Vec::from_iter((0..600).map(|_| client.broker.connect(Caller::new("test", String::new(), "")).unwrap()));
    let first = client.ask("GET /v1/clients").await;
    assert_eq!(first.headers["link"], "<?after=500>; rel=\"next\"");
    let second = client.ask("GET /v1/clients?after=500").await;
    assert_eq!((second.ok().as_array().unwrap().len(), second.headers.get("link")), (101, None));
}

#[tokio::test]
async fn counters_outlive_the_clients_that_they_count() {
    let client = Client::start().await;
    let leaving = client.another_connection();
    leaving.publish("t?lines", "<a/>\n<b/>").await;
    leaving.send("POST /v1/publish/t", "<").await;
    leaving.replay("t").await;
    drop(leaving);
    let answer = client.ask("GET /metrics").await;
    for line in [
        r#"tidings_messages_published_total{protocol="http"} 2"#,
        r#"tidings_received_bytes_total{protocol="http"} 120"#,
        r#"tidings_messages_delivered_total{protocol="http"} 2"#,
        r#"tidings_delivered_bytes_total{protocol="http"} 82"#,
        r#"tidings_messages_refused_total{protocol="http",code="bad_xml"} 1"#,
        r#"tidings_connections{protocol="http"} 1"#,
        r#"tidings_topic_last_position{topic="t"} 2"#,
        r#"tidings_scrape_incomplete{list="topics"} 0"#,
    ] {
        assert!(answer.text().lines().any(|it| it == line), "{line} is not in\n{}", answer.text());
    }
}

#[tokio::test]
async fn the_document_refers_only_to_what_it_has() {
    let client = Client::start().await;
    let document = client.ask("GET /openapi.json").await.ok();
    assert_eq!(client.ask("GET /v1/openapi.json").await.ok(), document);
    assert!(document["paths"]["/v1/publish/{path}"]["post"]["responses"]["default"].is_object());
    let mut unvisited = vec![&document];
    while let Some(value) = unvisited.pop() {
        if let Some(Json::String(target)) = value.get("$ref") {
            assert!(document.pointer(&target[1..]).is_some(), "{target} is missing");
        }
        unvisited.extend(
            value.as_object().into_iter().flat_map(|it| it.values()).chain(value.as_array().into_iter().flatten()),
        );
    }
}

#[tokio::test]
async fn a_listener_that_would_expose_tokens_serves_only_what_needs_none() {
    let exposed = Client::start().await.mounted(build!(Mount { is_exposed: true }));
    let answer = exposed.send_with("GET /v1/topics", &[("authorization", "Bearer secret")], ()).await;
    answer.is_refused(403, "denied", "--insecure");
    assert_eq!(exposed.ask("GET /healthz").await.ok(), json!({"status": "ok"}));
}
