//! Five brokers have ten links, which is one for each scheme.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tidings_client::{Client, Identity, Publication, Selection, Start, TopicOptions};
use tidings_network::Lan;

use super::{SCHEMES, bodies};
use crate::harness::consuming::{store_all, stored};
use crate::harness::{Process, Shell, eventually, messages, soon};

const BROKERS: usize = 5;
const CLIENTS_PORT: usize = 7450;
const FIRST_LINK_PORT: usize = 7500;

/// A port of the broker `called`, which its firewall opens to the broker `caller` alone.
struct Way {
    scheme: &'static str,
    port: usize,
    caller: usize,
    called: usize,
}

struct Cloud<'a> {
    lan: &'a Lan,
    ways: Vec<Way>,
    brokers: Vec<Process>,
    shell: Shell,
}

#[test]
fn a_cloud_replicates_and_delivers_with_another_transport_on_each_link() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(BROKERS);
    lan.switch().block_on(async {
        let cloud = Cloud::start(&lan).await;
        let wanted = cloud.ways.iter().map(|way| ((name(way.caller), name(way.called)), way.scheme.to_owned()));
        let wanted: BTreeMap<_, _> = wanted.collect();
        eventually("each link has its transport", async || cloud.transports().await == wanted).await;

        let mut clients = Vec::new();
        for broker in 0..BROKERS {
            clients.push(cloud.client(broker).await);
        }
        each_hears_each(&clients).await;
        all_keep_a_replica(&cloud, &clients).await;
        assert_eq!(cloud.transports().await, wanted);
    });
}

/// A topic with one replica is on the broker through which it was made.
async fn each_hears_each(clients: &[Client]) {
    for (broker, publisher) in clients.iter().enumerate() {
        let topic = format!("news-{broker}");
        soon(publisher.admin().create_topic(&topic, TopicOptions::new())).await.unwrap();
        let mut subscriptions = Vec::new();
        for client in clients {
            subscriptions.push(soon(client.subscribe(Selection::new(&topic).starting(Start::Oldest))).await.unwrap());
        }
        let news: Vec<_> = (0..50).map(|number| format!("{broker} {number:2000}")).collect();
        store_all(publisher, news.iter().map(|body| Publication::raw(&topic, body))).await;
        for subscription in &mut subscriptions {
            assert!(bodies(&messages(subscription, news.len()).await) == news);
        }
    }
}

/// A receipt waits for all five.
async fn all_keep_a_replica(cloud: &Cloud<'_>, clients: &[Client]) {
    cloud.shell.run(&format!("topic create orders --replicas {BROKERS} --acks all --url {}", cloud.url(0))).await.ok();
    let orders: Vec<_> = (0..20 * BROKERS).map(|number| format!("{number:2000}")).collect();
    for (client, share) in clients.iter().zip(orders.chunks(20)) {
        store_all(client, share.iter().map(|body| Publication::raw("orders", body))).await;
    }
    for client in clients {
        assert!(bodies(&stored(client, "orders").await) == orders);
    }
    assert_eq!(soon(clients[0].admin().topic("orders")).await.unwrap().copies.len(), BROKERS);
}

impl<'a> Cloud<'a> {
    /// With a KMC, by which brokers trust each other's certificates. Each enrols and joins through the first.
    async fn start(lan: &'a Lan) -> Self {
        let pairs = (0..BROKERS).flat_map(|caller| (0..caller).map(move |called| (caller, called)));
        let ways = pairs.zip(SCHEMES).zip(FIRST_LINK_PORT..);
        let ways = ways.map(|(((caller, called), &scheme), port)| Way { scheme, port, caller, called }).collect();
        let mut cloud = Self { lan, ways, brokers: Vec::new(), shell: Shell::new() };
        assert_eq!(cloud.ways.len(), SCHEMES.len());
        cloud.shell.export("TIDINGS_IDENTITY", "b0/admin.identity");
        for broker in 0..BROKERS {
            cloud.raise_firewall(broker);
            cloud.add(broker).await;
        }
        cloud
    }

    fn raise_firewall(&self, broker: usize) {
        let clients = (CLIENTS_PORT, self.lan.switch());
        let ports = self.ways_to(broker).map(|way| (way.port, self.lan.host(way.caller))).chain([clients]);
        let rule = |(port, welcome): (usize, &tidings_network::Host)| {
            let strangers = format!("ip saddr != {{ {}, {} }}", welcome.v4(), self.lan.host(broker).v4());
            format!("{strangers} tcp dport {port} reject with tcp reset\n{strangers} udp dport {port} reject\n")
        };
        let rules: String = ports.map(rule).collect();
        let chain = format!("chain input {{\ntype filter hook input priority 0\n{rules}}}");
        self.lan.host(broker).nft(&format!("table ip firewall {{\n{chain}\n}}"));
    }

    async fn add(&mut self, broker: usize) {
        let name = name(broker);
        let listeners: String = self.ways_to(broker).map(|way| format!(" --listen {}", self.url_of(way))).collect();
        let admission = match self.ways_to(0).find(|way| way.caller == broker) {
            None => "--kmc embedded".to_owned(),
            Some(way) => {
                let invite = format!("identity invite {name} --broker --out {name}.invite --url {}", self.url(0));
                self.shell.run(&invite).await.ok();
                format!("--invite {name}.invite --join {}", self.url_of(way))
            }
        };
        let line = format!("serve --name {name} --data {name} --listen {}{listeners} {admission}", self.url(broker));
        self.brokers.push(self.lan.host(broker).within(|| self.shell.launch(&line)));
        self.brokers[broker].printed("ready\n").await;
    }

    fn ways_to(&self, broker: usize) -> impl Iterator<Item = &Way> {
        self.ways.iter().filter(move |way| way.called == broker)
    }

    fn url_of(&self, way: &Way) -> String {
        format!("{}://{}:{}", way.scheme, self.lan.host(way.called).v4(), way.port)
    }

    fn url(&self, broker: usize) -> String {
        format!("tcp://{}:{CLIENTS_PORT}", self.lan.host(broker).v4())
    }

    async fn client(&self, broker: usize) -> Client {
        let admin = Identity::load(self.shell.path("b0/admin.identity")).unwrap();
        soon(Client::builder().identity(admin).connect(&self.url(broker))).await.unwrap()
    }

    /// What `cloud status` says of each link, at the broker that called.
    async fn transports(&self) -> BTreeMap<(String, String), String> {
        let (mut transports, text) = (BTreeMap::new(), |value: &Json| value.as_str().unwrap_or_default().to_owned());
        for broker in 1..BROKERS {
            let status = self.shell.run(&format!("cloud status --json --url {}", self.url(broker))).await.ok().json();
            let own = status.iter().find(|line| line["name"] == name(broker)).unwrap();
            let links = own["links"].as_array().unwrap().iter().filter(|link| text(&link["to"]) < name(broker));
            transports.extend(links.map(|link| ((name(broker), text(&link["to"])), text(&link["transport"]))));
        }
        transports
    }
}

fn name(broker: usize) -> String {
    format!("b{broker}")
}
