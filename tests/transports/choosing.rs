//! Which of several URLs is taken, and how it is left.

use std::time::Duration;

use serde_json::Value as Json;
use tidings_network::Lan;

use crate::harness::{Broker, Process, Shell, eventually};

async fn serve(shell: &Shell, host: &tidings_network::Host, flags: &str) -> Process {
    let listen: String = urls(host).iter().map(|url| format!(" --listen {url}")).collect();
    let mut broker = host.within(|| shell.launch(&format!("serve --insecure{listen} {flags}")));
    broker.printed("ready\n").await;
    broker
}

/// From the worst to the best.
fn urls(host: &tidings_network::Host) -> [String; 4] {
    [("http", 7451), ("ws", 7455), ("quic", 7450), ("tcp", 7450)]
        .map(|(it, port)| format!("{it}://{}:{port}", host.v4()))
}

#[tokio::test]
async fn the_best_url_that_works_is_taken_whatever_their_order() {
    if !tidings_network::is_available() {
        return;
    }
    let (lan, shell) = (Lan::new(2), Shell::new());
    let (server, client) = (lan.host(0), lan.host(1));
    let own = "tcp://127.0.0.1:7460";
    let _broker = serve(&shell, server, &format!("--listen {own}")).await;
    let (all, mut attempt) = (urls(server).join(","), 0);
    for (expected, then_blocked) in
        [("tcp", "tcp dport 7450"), ("quic", "udp dport 7450"), ("ws", "tcp dport 7455"), ("http", "tcp dport 7451")]
    {
        // A busy machine may let a worse one win the race.
        eventually(expected, async || {
            attempt += 1;
            let name = format!("c{attempt}");
            let mut watcher = client.within(|| shell.launch(&format!("sub a/** --client-name {name} --url {all}")));
            watcher.printed("subscribed\n").await;
            let listing = server.within(|| shell.launch(&format!("client list --json --url {own}"))).wait().await.ok();
            listing.json().iter().any(|client| client["name"] == name && client["transport"] == expected)
        })
        .await;
        server.block(then_blocked);
    }
}

#[tokio::test]
async fn brokers_link_by_the_transport_of_join_and_clients_fail_over_by_their_own() {
    if !tidings_network::is_available() {
        return;
    }
    let (lan, shell) = (Lan::new(3), Shell::new());
    let (first, second, client) = (lan.host(0), lan.host(1), lan.host(2));
    let _first = serve(&shell, first, "--name a --data a").await;
    let second_broker = serve(&shell, second, &format!("--name b --data b --join {}", urls(first)[2])).await;
    let ask = async |command: &str| -> Vec<Json> {
        client.within(|| shell.launch(&format!("{command} --json --url {}", urls(first)[3]))).wait().await.ok().json()
    };
    eventually("the link is QUIC", async || ask("cloud status").await[0]["links"][0]["transport"] == "quic").await;

    let mut watcher = client.within(|| shell.launch(&format!("sub a/** --client-name w --url {}", urls(second)[1])));
    watcher.printed("subscribed\n").await;
    drop(second_broker);
    let watching = async || ask("client list").await.into_iter().find(|client| client["name"] == "w");
    eventually("the client has moved", async || watching().await.is_some()).await;
    assert_eq!(watching().await.unwrap()["transport"], "ws");
}

#[tokio::test]
async fn a_command_that_ends_is_seen_to_leave_long_before_its_heartbeats_are_missed() {
    for scheme in ["quic", "udp", "mcast", "ptcp", "ws", "http"] {
        let broker = Broker::serving(&format!("--listen {scheme}://127.0.0.1:0"), &["heartbeat=1h"]).await;
        broker.pipe("<a/>", "pub a/b -").await.ok();
        broker.run(&format!("sub a/** --from start --count 1 --url {}", broker.listening(scheme))).await.ok();
        let gone = eventually(scheme, async || broker.run("client list --json").await.ok().json().is_empty());
        tokio::time::timeout(Duration::from_secs(20), gone).await.expect(scheme);
    }
}

#[tokio::test]
async fn slips_in_a_url_are_named() {
    let broker = Broker::serving("--listen udp://127.0.0.1:0", &[]).await;
    let not_multicast = broker.listening("udp").replace("udp", "mcast");
    broker.run(&format!("sub a/** --idle 1ms --url {not_multicast}")).await.ok().says("unicast, not multicast");
    broker.run("sub a/** --url ptcp://127.0.0.1:1?streams=99").await.exits(2).says("from 1 to 32");
    broker.run("serve --data other --join ptcp://127.0.0.1:1?streams=99").await.exits(2).says("from 1 to 32");
}
