use std::convert::Infallible;

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream;
use serde_json::json;
use tidings_core::{Caller, Event};
use tidings_wire::{AttachmentBlock, Draft};

use crate::support::{Client, column, soon};

#[tokio::test]
async fn a_message_comes_back_with_all_that_was_said_of_it() {
    let client = Client::start().await;
    let target = "POST /v1/publish/alarms/london?H=s=5&H=n:=5&header=ok:=true&priority=7&parent=p&ttl=1h&time=2026-03-01T09:30:00Z";
    let headers = [
        ("tidings-header-orderid", "caf%C3%A9"),
        ("tidings-names", r#"["orderId"]"#),
        ("tidings-header-x", "2.5"),
        ("tidings-types", r#"{"x":"float"}"#),
        ("correlation-id", "c"),
    ];
    let receipt = client.send_with(target, &headers, "<alarm/>").await.ok();
    let id = receipt["id"].as_str().unwrap();
    assert_eq!(receipt, json!({"path": "alarms/london", "position": 1, "id": id, "duplicate": false}));

    let message = client.ask(&format!("GET /v1/messages/{id}")).await.ok();
    let headers = json!({"orderId": "café", "x": 2.5, "correlation-id": "c", "s": "5", "n": 5, "ok": true});
    let wanted = json!({
        "path": "alarms/london", "position": 1, "id": id, "time": "2026-03-01T09:30:00Z", "headers": headers,
        "redelivered": false, "publisher": null, "priority": 7, "expiry": message["expiry"].as_str().unwrap(),
        "parent": "p", "body": "<alarm/>",
    });
    assert_eq!(message, wanted);
    assert_eq!(client.replay("alarms/**?where=n > 4 AND x < 3").await, [wanted]);
}

#[tokio::test]
async fn an_id_is_stored_once_whichever_way_it_is_given() {
    let client = Client::start().await;
    client.publish("t?id=a/1", "first").await;
    let again = client.send_with("POST /v1/publish/t", &[("idempotency-key", "\"a/1\"")], "second").await.ok();
    assert_eq!(again, json!({"path": "t", "position": 1, "id": "a/1", "duplicate": true}));
    assert_eq!(client.ask("GET /v1/messages/a%2F1").await.ok()["body"], "first");
    client.send_with("POST /v1/publish/t?id=b", &[("idempotency-key", "c")], "").await.is_refused(
        400,
        "bad_request",
        "`id`",
    );
    client.ask("GET /v1/messages/b").await.is_refused(404, "not_found", "\"b\"");
}

#[tokio::test]
async fn what_is_declared_xml_or_looks_so_must_be_well_formed() {
    let client = Client::start().await;
    let form = [("content-type", "application/x-www-form-urlencoded")];
    client.send_with("POST /v1/publish/t", &form, "<a><b></a>").await.is_refused(400, "bad_xml", "line 1");
    client
        .send_with("POST /v1/publish/t", &[("content-type", "text/xml")], "words")
        .await
        .is_refused(400, "bad_xml", "");
    client.send_with("POST /v1/publish/t", &form, "words").await.ok();
    client.send_with("POST /v1/publish/t?raw", &form, "<a>").await.ok();
    client.send_with("POST /v1/publish/t", &[("content-type", "text/html")], "<br>").await.ok();
    assert_eq!(column(&client.replay("t").await, "body"), json!(["words", "<a>", "<br>"]));
}

#[tokio::test]
async fn wrong_calls_say_what_is_wrong_and_store_nothing() {
    let client = Client::start().await;
    for (target, words) in [
        ("t?prio=1", "prio"),
        ("t?priority=10", "`priority`"),
        ("t?H=n:=x", "`H`"),
        ("t?H=tidings-missed=1", "the broker's"),
        ("t?ttl=soon", "`ttl`"),
        ("t/*", "is a pattern"),
        ("$transaction", "reserved"),
        ("%FF", "UTF-8"),
    ] {
        client.ask(&format!("POST /v1/publish/{target}")).await.is_refused(400, "bad_request", words);
    }
    let wrong_method = client.ask("GET /v1/publish/t").await;
    wrong_method.is_refused(405, "bad_request", "GET");
    assert_eq!(wrong_method.headers["allow"], "POST");
    client.ask("GET /v2").await.is_refused(404, "not_found", "/openapi.json");
    assert_eq!(client.ask("GET /v1/topics").await.ok(), json!([]));
}

#[tokio::test]
async fn a_body_is_refused_once_it_passes_the_limit() {
    let client = Client::with(|settings| settings.limits.message_size = 100_000).await;
    client.send("POST /v1/publish/t", vec![b'x'; 100_001]).await.is_refused(413, "limit", "limits.message_size");
    let endless = stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[b'x'; 999])));
    let endless = futures_util::StreamExt::then(endless, async |piece| (tokio::task::yield_now().await, piece).1);
    client.send("POST /v1/publish/t", Body::from_stream(endless)).await.is_refused(413, "limit", "limits.message_size");
    assert_eq!(client.send("POST /v1/publish/t", vec![b'x'; 100_000]).await.ok()["position"], 1);
}

#[tokio::test]
async fn a_bare_body_is_as_it_was_sent_and_cannot_run_as_a_page() {
    let client = Client::start().await;
    let packed = tidings_services::compression::Format::default()
        .deflate("<a>alarm</a>".replace("alarm", &"x".repeat(999)).as_bytes())
        .unwrap();
    let headers = [("content-type", "image/svg+xml"), ("content-encoding", "gzip")];
    client.send_with("POST /v1/publish/t?id=1&H=n:=5", &headers, packed.clone()).await.ok();

    let answer = client.ask("GET /v1/messages/1/body").await;
    assert_eq!(answer.body, packed);
    let defences = [("content-disposition", "attachment"), ("content-security-policy", "sandbox; default-src 'none'")];
    for (name, value) in
        headers.into_iter().chain(defences).chain([("tidings-header-n", "5"), ("tidings-position", "1")])
    {
        assert_eq!(answer.headers[name], value);
    }
    assert_eq!(client.replay("t?xpath=/a").await[0]["body_base64"], BASE64_STANDARD.encode(packed));
}

#[tokio::test]
async fn a_long_message_is_the_same_json_although_it_is_written_in_pieces() {
    let client = Client::start().await;
    let (text, binary, mut files) = ("é\"\n\u{1F514}".repeat(30_000), vec![0xFF; 100_001], AttachmentBlock::default());
    files.push("a\".bin", "", &binary);
    files.push("b.txt", "text/plain", b"b");
    let (mut session, mut events) = client.broker.connect(Caller::new("test", String::new(), "")).unwrap();
    let mut draft = Draft::new("t", text.as_bytes());
    draft.attachments = files.attachments();
    session.publish(draft);
    session.flush().await;
    assert!(matches!(soon(events.next()).await, Ok(Event::Stored(_))));

    let [message] = &client.replay("t").await[..] else { panic!("not one message") };
    assert!(message["body"] == text);
    let files = json!([
        {"name": "a\".bin", "content_type": "", "body_base64": BASE64_STANDARD.encode(binary)},
        {"name": "b.txt", "content_type": "text/plain", "body": "b"},
    ]);
    assert!(message["attachments"] == files);
}

#[tokio::test]
async fn each_line_has_its_own_outcome_and_its_own_id() {
    let client = Client::start().await;
    let answer = client.send("POST /v1/publish/t?lines&id=f", "\u{FEFF}<a/>\r\n\r\n<b>\r\n<c/>").await;
    answer.is_refused(400, "bad_xml", "line 3: ");
    assert_eq!((&answer.json()["positions"], &answer.json()["refused"][0]["line"]), (&json!([1, null, 2]), &json!(3)));

    let mended = client.publish("t?lines&id=f", "<a/>\n\n<b/>\n<c/>\n").await;
    assert_eq!(mended, json!({"path": "t", "positions": [1, 3, 2]}));
    assert_eq!(column(&client.replay("t").await, "id"), json!(["f:1", "f:4", "f:3"]));
    let many = client.publish("many?lines", &"<a/>\n".repeat(20_000)).await;
    assert!(many["positions"] == json!(Vec::from_iter(1..=20_000)));
}

#[tokio::test]
async fn a_connection_keeps_its_session_until_that_is_kicked() {
    let client = Client::start().await;
    for _ in 0..3 {
        client.publish("t?client-name=pump", "x").await;
    }
    let operator = client.another_connection();
    let clients = operator.ask("GET /v1/clients").await.ok();
    assert_eq!(
        [&clients[0]["name"], &clients[0]["protocol"], &clients[0]["published"]],
        [&json!("pump"), &json!("http"), &json!(3)]
    );
    operator.ask(&format!("DELETE /v1/clients/{}", clients[0]["id"])).await.ok();
    assert_eq!(client.publish("t?client-name=pump", "x").await["position"], 4);
}

#[tokio::test]
async fn a_request_gets_the_reply_that_is_published_to_its_inbox() {
    let client = Client::start().await;
    client.send("POST /v1/request/prices", "<ask/>").await.is_refused(424, "no_responder", "prices");
    let mut requests = client.subscribe("prices", None).await;
    let (asker, responder) = (client.another_connection(), async {
        let (_, request) = requests.next().await.unwrap();
        client.publish(request["reply_to"].as_str().unwrap(), "<price>5</price>").await;
    });
    let (reply, ()) = tokio::join!(asker.send("POST /v1/request/prices", "<ask/>"), responder);
    assert_eq!(
        (reply.text(), &reply.headers["content-type"]),
        ("<price>5</price>", &"application/xml".parse().unwrap())
    );
    client.send("POST /v1/request/prices?deadline=50ms", "<ask/>").await.is_refused(424, "unavailable", "50ms");
}
