//! Past each limit comes a refusal that names its setting, and up to it all is well.

use tidings_client::{Client, Code, Filters, Publication, Selection, TopicOptions};

use crate::harness::{Broker, assert_mentions, eventually, publish, refusal, soon};

async fn try_publish(client: &Client, message: Publication<'_>) -> Result<u64, tidings_client::Error> {
    Ok(soon(client.publish(message).await?).await?.position)
}

#[tokio::test]
async fn the_parts_of_a_message() {
    let sizes = ["limits.message_size=100", "limits.large_size=100", "limits.headers_size=50", "limits.path_size=10"];
    let broker = Broker::with(&[&sizes[..], &["limits.xml_depth=2"]].concat()).await;
    let (client, long) = (broker.client().await, "x".repeat(101));

    for (message, setting) in [
        (Publication::raw("a", &long), "limits.large_size"),
        (Publication::raw("a", &long[..90]).attach("file", "", &long[..20]), "limits.message_size"),
        (Publication::raw("a", "").header("h", &long), "limits.headers_size"),
        (Publication::raw(&long[..11], ""), "limits.path_size"),
        (Publication::xml("a", "<a><b><c/></b></a>"), "limits.xml_depth"),
    ] {
        assert_mentions(&refusal(try_publish(&client, message).await, Code::Limit), setting);
    }

    assert_eq!(publish(&client, &long[..10], &long[..100]).await, 1);
    assert_mentions(&refusal(client.subscribe(&long[..11]).await, Code::Limit), "limits.path_size");
    broker.pipe(&long, "pub a --raw").await.exits(1).says("limits.large_size");
    broker.pipe(&long, "pub a --raw --lines").await.exits(1).says("limits.message_size");
}

#[tokio::test]
async fn filters_and_subscriptions() {
    let broker = Broker::with(&["limits.filter_size=40", "limits.filter_nesting=4", "limits.subscriptions=2"]).await;
    let client = broker.client().await;
    for (xpath, setting) in [("/a".repeat(21), "limits.filter_size"), ("((((((1))))))".into(), "limits.filter_nesting")]
    {
        let outcome = client.subscribe(Selection::new("a").filtered(Filters::new().xpath(xpath))).await;
        assert_mentions(&outcome.unwrap_err().to_string(), setting);
    }

    let (first, _second) = (client.subscribe("a").await.unwrap(), client.subscribe("a").await.unwrap());
    assert_mentions(&refusal(client.subscribe("a").await, Code::Limit), "limits.subscriptions");
    drop(first);
    client.subscribe("a").await.unwrap();
}

#[tokio::test]
async fn topics() {
    let broker = Broker::with(&["limits.topics=2", "limits.auto_topics=1"]).await;
    let client = broker.client().await;
    publish(&client, "first", "").await;

    assert_mentions(
        &refusal(try_publish(&client, Publication::raw("second", "")).await, Code::Limit),
        "limits.auto_topics",
    );
    client.admin().create_topic("second", TopicOptions::new()).await.unwrap();
    broker.run("topic create third").await.exits(1).says("limits.topics");
}

#[tokio::test]
async fn connections() {
    let broker = Broker::with(&["limits.connections=1"]).await;
    let first = broker.client().await;

    broker.run("topic list").await.exits(1).says("limits.connections");

    first.close().await.unwrap();
    eventually("there is room again", async || Client::connect(&broker.url).await.is_ok()).await;
}

#[tokio::test]
async fn the_budgets_for_all_topics() {
    let broker = Broker::with(&["storage.disk_budget=100KiB", "storage.memory_budget=100KiB"]).await;
    broker.create_memory_topic("memory").await;
    let (client, body) = (broker.client().await, vec![0; 60 << 10]);

    for topic in ["disk", "memory"] {
        publish(&client, topic, &body).await;
        let cause = refusal(try_publish(&client, Publication::raw(topic, &body)).await, Code::Full);
        assert_mentions(&cause, &format!("storage.{topic}_budget"));
    }

    client.admin().delete_topic("disk").await.unwrap();
    assert_eq!(publish(&client, "disk", &body).await, 1);
}
