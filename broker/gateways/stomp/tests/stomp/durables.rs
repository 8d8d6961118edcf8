//! Durable subscriptions, as ActiveMQ's clients ask for them.

use tidings_wire::admin::{Answer, Request};

use crate::support::{Client, Gateway};

async fn attach(gateway: &Gateway, client_id: &str, destination: &str, headers: &str) -> Client {
    let mut client = gateway.connect_with("1.2", &format!("client-id:{client_id}\n")).await;
    client.subscribe(destination, &format!("activemq.subscriptionName:audit\n{headers}")).await;
    client
}

#[tokio::test]
async fn a_durable_keeps_its_place_for_its_own_client() {
    let gateway = Gateway::start().await;
    attach(&gateway, "one", "/topic/t/*", "").await.ask("UNSUBSCRIBE\nid:1").await;
    gateway.fill("/topic/t/x", &["a", "b"]).await;

    let mut client = attach(&gateway, "one", "/topic/t/*", "ack:client\n").await;
    let [a, _] = client.messages(["a", "b"]).await;
    assert_eq!(a.get("destination"), "/topic/t/x");
    client.write(format!("ACK\n{}\n\n\0", a.naming("1.2"))).await;
    client.ask("DISCONNECT").await;
    assert_eq!(gateway.durable("client:one:audit").await.lag, 1);

    let mut stranger = attach(&gateway, "other", "/topic/t/*", "").await;
    gateway.fill("/topic/t/x", &["c"]).await;
    stranger.messages(["c"]).await;
    let [b, c] = attach(&gateway, "one", "/topic/t/*", "").await.messages(["b", "c"]).await;
    assert_eq!((b.find("redelivered"), c.find("redelivered")), (Some("true"), None));
}

#[tokio::test]
async fn another_selector_or_destination_replaces_the_filter() {
    let gateway = Gateway::start().await;
    attach(&gateway, "one", "/topic/t/old", "selector:k = 1\n").await.ask("DISCONNECT").await;
    let mut client = attach(&gateway, "one", "/topic/t/new", "selector:k = 2\n").await;
    for (destination, k, body) in [("/topic/t/old", 2, "no"), ("/topic/t/new", 1, "no"), ("/topic/t/new", 2, "yes")] {
        client.send(destination, &format!("k:{k}\n"), body).await;
    }
    client.messages(["yes"]).await;
}

#[tokio::test]
async fn unsubscribing_by_name_deletes_it_whether_attached_or_not() {
    let gateway = Gateway::start().await;
    for is_attached in [true, false] {
        let mut client = attach(&gateway, "one", "/topic/t", "").await;
        if !is_attached {
            client.ask("UNSUBSCRIBE\nid:1").await;
        }
        client.ask("UNSUBSCRIBE\nid:1\nactivemq.subscriptionName:audit").await;
        assert_eq!(gateway.administer(Request::ListDurables { after: None }).await, Answer::Durables(Vec::new()));
        client.send("/topic/t", "", "still connected").await;
        client.write("UNSUBSCRIBE\nid:1\nactivemq.subscriptionName:audit\n\n\0").await;
        client.error("client:one:audit").await;
    }
}

#[tokio::test]
async fn a_second_consumer_is_refused() {
    let gateway = Gateway::start().await;
    let mut first = attach(&gateway, "one", "/topic/t", "").await;
    let mut second = gateway.connect_with("1.2", "client-id:one\n").await;
    second.write("SUBSCRIBE\nid:1\ndestination:/topic/t\ndurable-subscription-name:audit\nreceipt:r\n\n\0").await;
    assert_eq!(second.error("client:one:audit").await.get("receipt-id"), "r");
    gateway.fill("/topic/t", &["a"]).await;
    first.messages(["a"]).await;
}

#[tokio::test]
async fn a_loss_is_told_until_it_has_been_written_and_then_no_more() {
    let gateway = Gateway::with(&[], |settings| settings.limits.filter_fuel = 20_000).await;
    let selector = "selector:XPATH 'count(//*[count(following::*) < count(preceding::*)]) < 9'\n";
    let costly = format!("<a>{}</a>", "<b/>".repeat(2000));
    for (name, headers) in [("later", ""), ("now", "tidings-notices:true\n"), ("narrow", "prefetch-count:1\n")] {
        let (topic, headers) = (format!("/topic/{name}"), format!("{selector}{headers}"));
        let mut client = attach(&gateway, name, &topic, &headers).await;
        gateway.fill(&topic, &[&costly, "<a/>"]).await;
        let told = client.message().await;
        assert_eq!(told.get("tidings-unevaluated"), format!(r"{name}\c1-1"));
        assert_eq!(told.body.is_empty(), name == "now");
        if name == "now" {
            client.messages(["<a/>"]).await;
        }
        client.ask("DISCONNECT").await;

        gateway.fill(&topic, &["<next/>"]).await;
        let [next] = attach(&gateway, name, &topic, &headers).await.messages(["<next/>"]).await;
        assert_eq!(next.find("tidings-unevaluated"), None);
    }
}

#[tokio::test]
async fn a_topic_that_was_deleted_with_a_backlog_is_told_at_the_next_attach() {
    let gateway = Gateway::start().await;
    for (name, headers) in [("later", ""), ("now", "tidings-notices:true\n")] {
        let topic = format!("/topic/{name}");
        attach(&gateway, name, &topic, headers).await.ask("UNSUBSCRIBE\nid:1").await;
        gateway.fill(&topic, &["lost"]).await;
        gateway.administer(Request::DeleteTopic { name: name.to_owned() }).await;

        let mut client = attach(&gateway, name, &topic, headers).await;
        gateway.fill(&topic, &["next"]).await;

        let told = client.message().await;
        assert_eq!((told.get("tidings-deleted"), told.body.is_empty()), (name, name == "now"));
    }
}
