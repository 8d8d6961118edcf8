//! Every service over every transport: the URL's scheme is all that changes.

mod cloud;
mod served;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tidings_client::services::{Buffering, Bundling, Services};
use tidings_client::{
    Client, Consumer, Filters, Item, Message, Publication, Selection, Start, Timestamp, TopicOptions,
};

use self::served::{Served, Site};
use crate::harness::consuming::{AGES, describe, jobs, store_all, store_jobs, stored, take, work};
use crate::harness::{assert_mentions, eventually, messages, next, publish, soon};

macro_rules! over {
    ($($scheme:ident)*) => {
        const SCHEMES: &[&str] = &[$(stringify!($scheme)),*];
        $(
            #[test]
            fn $scheme() {
                Site::run(async |site| every_service(site, stringify!($scheme)).await);
            }
        )*
    };
}

over!(tcp tls quic udp mcast ptcp ws wss http https);

async fn every_service(site: &Site, scheme: &str) {
    for has_kmc in [false, true] {
        println!("{scheme}://, {} a KMC", if has_kmc { "with" } else { "without" });
        let mut broker = Served::start(site, scheme, has_kmc).await;
        let (one, other) = (broker.client().await, broker.client().await);
        administration(&broker, &one, scheme).await;
        filtering_and_replay(&one, &other, "orders").await;
        if has_kmc {
            broker.run("topic create payments --mode sealed").await.ok();
            filtering_and_replay(&one, &other, "payments").await;
        }
        a_large_message(&one, &other).await;
        fragments_and_services(&one, &other, if has_kmc { "payments/x" } else { "orders/x" }).await;
        request_and_reply(&one, &other).await;
        a_group(&one, &other).await;
        a_durable_and_a_transaction(&broker, &one).await;
        a_restart(&mut broker, &one, &other).await;
    }
}

async fn administration(broker: &Served<'_>, client: &Client, scheme: &str) {
    soon(client.admin().create_topic("orders", TopicOptions::new())).await.unwrap();
    assert!(broker.run("topic list --json").await.ok().json().iter().any(|topic| topic["name"] == "orders"));
    eventually("both clients are listed with their transport", async || {
        let clients = broker.run("client list --json").await.ok().json();
        clients.len() >= 2 && clients.iter().all(|client| client["transport"] == scheme)
    })
    .await;
}

async fn filtering_and_replay(publisher: &Client, subscriber: &Client, topic: &str) {
    let tenths = || Filters::new().xpath("/order[@n mod 10 = 0]");
    let mut live = soon(subscriber.subscribe(Selection::new(topic).filtered(tenths()))).await.unwrap();
    let orders: Vec<_> = (1..=100).map(|number| format!("<order n='{number}'/>")).collect();
    store_all(publisher, orders.iter().map(|order| Publication::xml(topic, order))).await;

    let wanted: Vec<_> = orders.iter().skip(9).step_by(10).cloned().collect();
    assert_eq!(bodies(&messages(&mut live, 10).await), wanted);
    assert_eq!(bodies(&stored(subscriber, topic).await), orders);
}

async fn a_large_message(publisher: &Client, subscriber: &Client) {
    let (mut subscription, mut body) = (soon(subscriber.subscribe("scans")).await.unwrap(), vec![0; 3 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut body);
    publish(publisher, "scans", &body).await;
    assert!(take(&mut subscription).await.body() == body);
}

async fn fragments_and_services(publisher: &Client, subscriber: &Client, path: &str) {
    let (mut subscription, mut body) = (soon(subscriber.subscribe(path)).await.unwrap(), vec![0; (3 << 20) + 1]);
    fastrand::Rng::with_seed(2).fill(&mut body);
    publish(publisher, path, &body).await;
    let Item::Large(large) = next(&mut subscription).await else { panic!("it came whole") };
    let chunks: Vec<_> = soon(large.chunks(0).await.unwrap().try_collect()).await.unwrap();
    assert!(chunks.concat() == body);

    let services = Services::new().select("//n").buffer(Buffering::new().count(2)).bundle(Bundling::new().count(1));
    let mut shaped = soon(subscriber.subscribe_with(path, services)).await.unwrap();
    let event = |micros, body| Publication::xml(path, body).time(Timestamp::from_micros(micros));
    store_all(publisher, [event(2, "<a><n>later</n></a>"), event(1, "<a><n>earlier</n></a>")]).await;
    assert_mentions(&bodies(&messages(&mut shaped, 1).await)[0], "<body><n>earlier</n></body>");
}

async fn request_and_reply(caller: &Client, provider: &Client) {
    let mut provider = soon(provider.serve("quotes")).await.unwrap();
    let answer = soon(caller.request(Publication::raw("quotes", "tea?"), AGES)).await.unwrap();
    let request = soon(provider.next()).await.unwrap().unwrap();
    assert_eq!(request.message().body(), b"tea?");
    soon(request.reply(Publication::raw("", "3 pence"))).await.unwrap();
    assert_eq!(soon(answer).await.unwrap().body(), b"3 pence");
}

async fn a_group(one: &Client, other: &Client) {
    let join = async |client: &Client| soon(client.subscribe(jobs().consumed_by(Consumer::group("crew")))).await;
    let mut members = [join(one).await.unwrap(), join(other).await.unwrap()];
    store_jobs(one, 20).await;
    let mut positions = join_all(members.iter_mut().map(|member| work(member, 10))).await.concat();
    positions.sort_unstable();
    assert!(positions.into_iter().eq(1..=20));
    for member in members {
        soon(member.close()).await.unwrap();
    }
}

/// It takes the group's jobs again.
async fn a_durable_and_a_transaction(broker: &Served<'_>, client: &Client) {
    let (first, selection) = (broker.client().await, || jobs().consumed_by(Consumer::durable("billing")));
    let mut consumer = soon(first.subscribe(selection())).await.unwrap();
    let mut transaction = first.transaction();
    messages(&mut consumer, 5).await.iter().for_each(|job| transaction.consume(job));
    transaction.publish(Publication::raw("invoices", "five jobs")).unwrap();
    transaction.publish(Publication::raw("ledger", "one invoice")).unwrap();
    soon(transaction.commit()).await.unwrap();
    assert_eq!(bodies(&stored(client, "invoices").await), ["five jobs"]);
    assert_eq!(bodies(&stored(client, "ledger").await), ["one invoice"]);
    assert_eq!(describe(client, "billing").await.lag, 15);

    soon(consumer.close()).await.unwrap();
    let mut consumer = soon(client.subscribe(selection())).await.unwrap();
    assert!(work(&mut consumer, 15).await.into_iter().eq(6..=20));
    soon(consumer.close()).await.unwrap();
}

/// The broker is killed with publishes and deliveries on their way, and more are published while it is down.
async fn a_restart(broker: &mut Served<'_>, publisher: &Client, subscriber: &Client) {
    let numbers: Vec<_> = (1..=600).map(|number| format!("{number:500}")).collect();
    let mut subscription = soon(subscriber.subscribe(Selection::new("ticks").starting(Start::Oldest))).await.unwrap();
    let send = async |numbers: &[String]| {
        for number in numbers {
            drop(soon(publisher.publish(Publication::raw("ticks", number))).await.unwrap());
        }
    };
    send(&numbers[..200]).await;
    let mut received = messages(&mut subscription, 50).await;
    send(&numbers[200..400]).await;
    broker.kill().await;
    send(&numbers[400..]).await;
    broker.start_again().await;

    soon(publisher.flush()).await.unwrap();
    received.extend(messages(&mut subscription, 550).await);
    assert!(bodies(&received) == numbers && bodies(&stored(publisher, "ticks").await) == numbers);
}

fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(message.body()).into_owned()).collect()
}
