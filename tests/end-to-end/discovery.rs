//! Finding brokers: by asking one, or by multicast, which here never leaves the loopback interface.

use std::net::UdpSocket;

use serde_json::json;
use tidings_client::Client;
use tidings_wire::admin::{Beacon, Offer};
use tidings_wire::build;

use crate::harness::{Broker, Shell, assert_mentions, eventually, publish, soon};
use crate::moves::join;
use crate::secure::Secure;

const DECLINES: &str = "discovery.max_load=0";

fn ask(broker: &Broker) -> String {
    broker.url.replace("tcp://", "discover://")
}

/// A group of one test's own, whose port is kept from others by a socket.
struct Group {
    url: String,
    setting: String,
    _port: UdpSocket,
}

impl Group {
    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let group = format!("239.255.74.51:{}", socket.local_addr().unwrap().port());
        let url = format!("discover://{group}?interface=127.0.0.1");
        Self { url, setting: format!("discovery.group={group}"), _port: socket }
    }

    fn settings(&self) -> [&str; 3] {
        [&self.setting, "discovery.interface=127.0.0.1", "discovery.multicast=true"]
    }
}

#[tokio::test]
async fn a_lone_broker_offers_itself_and_is_measured() {
    let broker = Broker::with(&["name=only"]).await;

    let found = broker.run("discover --json").await.ok().json().remove(0);

    assert_eq!([&found["name"], &found["url"], &found["state"]], [&json!("only"), &json!(broker.url), &json!("open")]);
    assert!(found["ping_us"].as_u64() > Some(0) && found["bandwidth"].as_u64() > Some(0), "{found}");
    assert_mentions(&broker.run("discover").await.ok().text(), "BANDWIDTH");
    assert_eq!(broker.pipe("<a/>", &format!("pub t --url {}", ask(&broker))).await.ok().text(), "t 1\n");
}

#[tokio::test]
async fn a_loaded_broker_declines_only_those_who_have_not_named_it() {
    let broker = Broker::with(&[DECLINES]).await;

    assert_eq!(broker.run("discover --json").await.exits(1).column("state"), json!(["busy"]));
    broker.pipe("<a/>", &format!("pub t --url {}", ask(&broker))).await.exits(1).says("every broker declines");
    broker.pipe("<a/>", "pub t").await.ok();
}

#[tokio::test]
async fn a_discovery_node_leads_to_the_one_broker_that_is_open() {
    let loaded = Broker::with(&["name=loaded", DECLINES]).await;
    let (_open, mut dead) = (join(&loaded, "open", &[]).await, join(&loaded, "dead", &[]).await);
    let node = join(&loaded, "node", &["cloud.discovery_only=true"]).await;
    eventually("the node reaches all", async || {
        node.client().await.admin().offers().await.unwrap().iter().filter(|offer| offer.is_open).count() == 3
    })
    .await;
    publish(&loaded.client().await, "t", "").await;
    dead.kill().await;

    let found = node.run("discover --json").await.ok();

    assert_eq!(found.column("name"), json!(["open", "loaded", "node", "dead"]));
    assert_eq!(found.column("state"), json!(["open", "busy", "closed", "unreachable"]));
    let client = Client::connect(&ask(&node)).await.unwrap();
    assert_eq!((client.broker(), publish(&client, "t", "").await), ("open".to_owned(), 2));
    let mistaken = Client::connect(&node.url).await.unwrap();
    assert_eq!(publish(&mistaken, "t", "").await, 3);
}

#[tokio::test]
async fn one_broker_that_answers_by_multicast_leads_to_its_whole_cloud() {
    let group = Group::new();
    let answering = Broker::with(&[&group.settings()[..], &["name=answering", DECLINES]].concat()).await;
    let _quiet = join(&answering, "quiet", &[]).await;

    let found = answering.run(&format!("discover --json --url {}", group.url)).await.ok();

    assert_eq!(found.column("name"), json!(["quiet", "answering"]));
    assert_eq!(Client::connect(&group.url).await.unwrap().broker(), "quiet");
}

#[tokio::test]
async fn of_several_clouds_on_one_network_the_url_must_choose() {
    let group = Group::new();
    let (one, _other) = (Broker::with(&group.settings()).await, Broker::with(&group.settings()).await);
    let cloud = one.run("discover --json").await.ok().column("cloud")[0].as_str().unwrap().to_owned();

    assert_eq!(one.run(&format!("discover --json --url {}", group.url)).await.ok().json().len(), 2);
    one.pipe("<a/>", &format!("pub t --url {}", group.url)).await.exits(1).says("?cloud=ID").says(&cloud);
    one.pipe("<a/>", &format!("pub t --url {}&cloud={cloud}", group.url)).await.ok();
    assert_eq!(one.run("replay t").await.ok().text(), "<a/>\n");
}

#[tokio::test]
async fn a_stranger_who_calls_learns_only_addresses_and_an_identity_passes_over_other_clouds() {
    let group = Group::new();
    let ours = Secure::with(&[&group.settings()[..], &["name=ours"]].concat()).await;
    let caller = tidings_transport::multicast::caller([127, 0, 0, 1].into()).unwrap();
    let address = group.setting.split_once('=').unwrap().1;
    caller.send_to(&Beacon::Call.encode().unwrap(), address).await.unwrap();
    let mut answer = [0; Beacon::LENGTH];
    let length = soon(caller.recv(&mut answer)).await.unwrap();
    assert_eq!(Beacon::decode(&answer[..length]), Some(Beacon::Answer(build!(Offer { urls: vec![ours.url.clone()] }))));

    let _others = (Broker::with(&group.settings()).await, Secure::with(&group.settings()).await);
    assert_eq!(ours.run(&format!("discover --json --url {}", group.url)).await.ok().column("name"), json!(["ours"]));
}

#[tokio::test]
async fn a_broker_answers_by_multicast_only_if_told_to() {
    let group = Group::new();
    let broker = Broker::with(&group.settings()[..2]).await;

    broker.run(&format!("discover --url {}", group.url)).await.exits(1).says("discovery.multicast");
}

#[tokio::test]
async fn wrong_urls_and_settings_are_named() {
    let shell = Shell::new();

    shell.run("discover --url discover://127.0.0.1:1?ttl=2").await.exits(2).says("not `ttl`");
    let serve = "serve --listen tcp://127.0.0.1:0 --set discovery.multicast=true --set discovery.interface=127.0.0.1";
    shell.run(&format!("{serve} --set discovery.group=127.0.0.1:1")).await.exits(2).says("discovery.group");
}
