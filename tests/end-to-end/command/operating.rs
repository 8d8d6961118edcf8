//! `tidings topic`, `tidings client` and `tidings subscription`

use serde_json::json;

use super::{assert_fields, subscribe};
use crate::harness::{Broker, assert_mentions};

#[tokio::test]
async fn a_topic_is_created_listed_changed_and_deleted() {
    let broker = Broker::start().await;
    broker.run("topic create ticks --storage memory --keep 1h --max-size 1MiB --about 'price feed'").await.ok();
    broker.pipe("<a/>\n<b/>\n<broken>", "pub alarms/x --lines").await.exits(1);

    let made_by_use = broker.run("topic show alarms --json").await.ok().json();
    assert_fields(&made_by_use, json!({ "storage": "disk", "keep_ms": 7 * 86_400_000, "max_size": 10u64 << 30 }));
    assert_fields(&made_by_use, json!({ "messages": 2, "first": 1, "last": 2, "refused": 1 }));
    assert_eq!(broker.run("topic list --json").await.ok().column("name"), json!(["alarms", "ticks"]));
    assert_eq!(broker.run("topic list --regex ^tick --json").await.ok().column("name"), json!(["ticks"]));
    let table = broker.run("topic list").await.ok().lines();
    assert!(table[0].starts_with("NAME") && table[2].starts_with("ticks") && table[2].ends_with("price feed"));

    broker.run("topic set ticks --keep 250ms").await.ok();
    let changed = broker.run("topic show ticks --json").await.ok().json();
    assert_fields(&changed, json!({ "storage": "memory", "keep_ms": 250, "max_size": 1 << 20, "about": "price feed" }));
    assert_mentions(&broker.run("topic show ticks").await.ok().text(), "250ms");

    broker.run("topic create ticks").await.exits(1).says("exists");
    broker.run("topic delete ticks").await.ok();
    for line in ["topic show ticks", "topic set ticks --keep 1d", "topic delete ticks"] {
        broker.run(line).await.exits(1).says("there is no topic `ticks`");
    }
}

#[tokio::test]
async fn an_operator_sees_each_subscriptions_filter_and_counts() {
    let broker = Broker::start().await;
    let mut billing = subscribe(&broker, "'orders/**' --xpath '/order[total > 100]' --client-name billing").await;
    let _other = subscribe(&broker, "absent").await;
    broker.pipe("<order/>\nnot XML\n<order><total>250</total></order>", "pub orders/x --lines --raw").await.ok();
    billing.printed("250").await;

    let shown = broker.run("subscription show billing --json").await.ok().json();

    assert_fields(&shown, json!({ "pattern": "orders/**", "filters": { "xpath": ["/order[total > 100]"] } }));
    assert_fields(&shown, json!({ "state": "live", "indexed": true, "scanned": 3, "delivered": 1, "lag": 0 }));
    assert_eq!(broker.run("subscription list --json").await.ok().column("state"), json!(["live", "waiting"]));
    assert_mentions(&broker.run("subscription list").await.ok().lines()[1], "xpath /order[total > 100]");
    assert_mentions(&broker.run(&format!("subscription show {}", shown[0]["id"])).await.ok().text(), "billing");
    broker.run("subscription show 99").await.exits(1).says("tidings subscription list");
}

#[tokio::test]
async fn a_client_is_listed_shown_and_kicked() {
    let broker = Broker::start().await;
    let mut billing = subscribe(&broker, "orders --client-name billing").await;

    let listed = broker.run("client list --json").await.ok().json();
    assert_fields(&listed, json!({ "name": "billing", "protocol": "native", "subscriptions": 1 }));
    assert_fields(&broker.run("client show billing --json").await.ok().json(), json!({ "id": listed[0]["id"] }));

    broker.run(&format!("client kick {}", listed[0]["id"])).await.ok();

    billing.wait().await.exits(1).says("an operator closed this connection");
    broker.run("client kick nobody").await.exits(1).says("no client is named `nobody`");
}

#[tokio::test]
async fn names_that_others_chose_cannot_command_the_operators_terminal() {
    let broker = Broker::start().await;
    let _subscriber = subscribe(&broker, "orders --client-name 'a\x1b[2Jb' --regex 'c\x1b\nd'").await;
    for line in ["client list", "subscription list"] {
        let table = broker.run(line).await.ok();
        assert!(table.lines().len() == 2 && !table.text().contains('\x1b'), "{:?}", table.text());
    }
}
