use serde_json::{Value as Json, json};

use crate::support::{Answer, Client, column};

async fn pull(client: &Client, target: &str) -> Vec<Json> {
    // On a connection that is gone by the time of the verdict.
    let wait = if target.contains("wait=") {
        ""
    } else if target.contains('?') {
        "&wait=30s"
    } else {
        "?wait=30s"
    };
    let pulled = client.another_connection().ask(&format!("POST /v1/{target}{wait}")).await.ok();
    pulled["messages"].as_array().unwrap().clone()
}

async fn judge(client: &Client, verdict: &str, messages: &[Json]) -> Answer {
    client.send(&format!("POST /v1/{verdict}"), json!({"acks": column(messages, "ack")}).to_string()).await
}

async fn group(options: Json, lines: &str) -> Client {
    let client = Client::start().await;
    client.send("PUT /v1/durables/g", json!({"pattern": "jobs", "options": options}).to_string()).await.ok();
    client.publish("jobs?lines", lines).await;
    client
}

async fn lag(client: &Client, name: &str) -> Json {
    client.ask(&format!("GET /v1/durables/{name}")).await.ok()["lag"].clone()
}

#[tokio::test]
async fn pulls_share_a_group_and_hold_nothing_that_they_were_not_given() {
    let client = group(json!({"group": true}), "1\n2\n3\n4\n5").await;
    let first = pull(&client, "pull/jobs?group=g&count=2").await;
    judge(&client, "ack", &first[..1]).await.ok();
    let rest = pull(&client, "durables/g/pull?count=10").await;
    assert_eq!((column(&first, "body"), column(&rest, "body")), (json!(["1", "2"]), json!(["3", "4", "5"])));
    assert_eq!(column(&rest, "redelivered"), json!([false, false, false]));
    assert!(pull(&client, "pull/jobs?group=g&wait=0s").await.is_empty());

    judge(&client, "ack", &[first, rest].concat()).await.ok();
    let durable = client.ask("GET /v1/durables/g").await.ok();
    assert_eq!((&durable["lag"], &durable["consumers"]), (&json!(0), &json!([])));
}

#[tokio::test]
async fn a_pull_waits_for_a_message_even_of_a_topic_that_is_yet_to_be_made() {
    let client = Client::start().await;
    client.send("PUT /v1/durables/g", r#"{"pattern": "jobs", "options": {"group": true}}"#).await.ok();
    let publishing = async {
        while client.ask("GET /v1/durables/g").await.ok()["consumers"] == json!([]) {}
        client.publish("jobs", "late").await;
    };
    let (pulled, ()) = tokio::join!(pull(&client, "durables/g/pull?wait=1m"), publishing);
    assert_eq!(column(&pulled, "body"), json!(["late"]));
}

#[tokio::test]
async fn a_lease_ends_by_the_groups_deadline_unless_it_is_extended() {
    let client = group(json!({"group": true, "ack_deadline_ms": 700, "backoff_ms": 1}), "kept\nlate").await;
    let kept = pull(&client, "durables/g/pull?lease=1m").await;
    let extension = json!({"acks": column(&kept, "ack"), "lease": "1h"});
    client.send("POST /v1/extend", extension.to_string()).await.ok();
    assert_eq!(column(&pull(&client, "durables/g/pull").await, "body"), json!(["late"]));

    let again = pull(&client, "durables/g/pull?count=2&lease=1m").await;
    assert_eq!((column(&again, "body"), column(&again, "deliveries")), (json!(["late"]), json!([2])));
    judge(&client, "ack", &[kept, again].concat()).await.ok();
    assert_eq!(lag(&client, "g").await, 0);
}

#[tokio::test]
async fn extending_one_message_does_not_keep_the_rest_of_its_batch() {
    let client = group(json!({"group": true, "ack_deadline_ms": 0, "backoff_ms": 1}), "late\nkept").await;
    let batch = pull(&client, "durables/g/pull?count=2&lease=1m").await;
    let shortening = json!({"acks": column(&batch[..1], "ack"), "lease": "1ms"});
    client.send("POST /v1/extend", shortening.to_string()).await.ok();
    assert_eq!(column(&pull(&client, "durables/g/pull?count=2").await, "body"), json!(["late"]));
    judge(&client, "extend", &batch[..1]).await.is_refused(409, "conflict", "lease has ended");
    judge(&client, "extend", &batch[1..]).await.ok();
}

#[tokio::test]
async fn a_retry_comes_again_and_a_rejection_is_a_dead_letter() {
    let client = group(json!({"group": true, "backoff_ms": 1}), "job").await;
    let mut letters = client.subscribe("dead-letters/**", None).await;
    let first = pull(&client, "durables/g/pull").await;
    judge(&client, "retry", &first).await.ok();
    judge(&client, "retry", &first).await.is_refused(409, "conflict", "already has a verdict");

    let second = pull(&client, "durables/g/pull").await;
    client
        .send("POST /v1/reject", json!({"acks": column(&second, "ack"), "reason": "no paper"}).to_string())
        .await
        .ok();
    let (_, letter) = letters.next().await.unwrap();
    assert!(letter["body"] == "job" && letter["headers"].to_string().contains("no paper"), "{letter}");
}

#[tokio::test]
async fn an_acknowledgement_needs_no_lease_and_disturbs_no_other_message() {
    let client = group(json!({"group": true}), "1\n2").await;
    let (pulled, elsewhere) = (pull(&client, "durables/g/pull").await, client.another_gateway());
    judge(&elsewhere, "extend", &pulled).await.is_refused(409, "conflict", "another broker");
    judge(&elsewhere, "ack", &pulled).await.ok();
    let rest = pull(&client, "durables/g/pull?count=2").await;
    assert_eq!((column(&rest, "body"), column(&rest, "redelivered")), (json!(["2"]), json!([false])));

    client.ask("POST /v1/durables/g/seek?to=start").await.ok();
    judge(&elsewhere, "ack", &rest).await.is_refused(409, "conflict", "moved");
    assert_eq!(lag(&client, "g").await, 2);
    client.send("POST /v1/ack", r#"{"acks": ["7"]}"#).await.is_refused(400, "bad_request", "not the `ack`");
}

#[tokio::test]
async fn each_pull_from_a_durable_begins_with_the_first_that_is_not_acknowledged() {
    let client = group(json!({}), "1\n2\n3").await;
    let first = pull(&client, "pull/jobs?durable=g&count=2").await;
    judge(&client, "ack", &first[..1]).await.ok();
    let second = pull(&client, "pull/jobs?durable=g&count=2").await;
    assert_eq!((column(&second, "body"), column(&second, "redelivered")), (json!(["2", "3"]), json!([true, false])));
}

#[tokio::test]
async fn a_queue_keeps_what_is_sent_and_its_consumers_may_choose() {
    let client = Client::start().await;
    client.publish("jobs/print?queue&lines", "<plain/>\n<colour/>").await;
    let chosen = pull(&client, "pull/jobs/print?queue&xpath=/colour&count=2&lease=50ms").await;
    assert_eq!(column(&chosen, "body"), json!(["<colour/>"]));
    assert_eq!(column(&pull(&client, "pull/jobs/print?queue&xpath=/colour").await, "redelivered"), json!([true]));
    assert_eq!(lag(&client, "queue:jobs%2Fprint").await, 2);
}

#[tokio::test]
async fn one_ack_covers_a_whole_bundle() {
    let client = group(json!({"group": true}), "<a/>\n<b/>\n<c/>").await;
    let bundles = pull(&client, "durables/g/pull?bundle=count=2").await;
    assert_eq!(bundles[0]["headers"]["bundle-count"], 2);
    judge(&client, "ack", &bundles).await.ok();
    assert_eq!(lag(&client, "g").await, 1);
}

#[tokio::test]
async fn leases_are_bounded_and_leave_room_for_connections() {
    let client = Client::with(|settings| settings.limits.connections = 8).await;
    client.publish("jobs?queue&lines", "1\n2\n3").await;
    let (first, _second) = (pull(&client, "pull/jobs?queue").await, pull(&client, "pull/jobs?queue").await);
    client.ask("POST /v1/pull/jobs?queue").await.is_refused(429, "limit", "limits.connections");
    judge(&client, "ack", &first).await.ok();
    assert_eq!(column(&pull(&client, "pull/jobs?queue").await, "body"), json!(["3"]));
    client.ask("POST /v1/pull/jobs").await.is_refused(400, "bad_request", "`group=NAME`");
}
