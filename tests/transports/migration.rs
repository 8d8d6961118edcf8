//! A client that is connected over QUIC changes its address.

use std::net::{IpAddr, SocketAddr};

use tidings_client::{Client, Subscription};
use tidings_network::{Host, Lan};

use crate::harness::{Process, Shell, messages, publish, soon};

/// A broker, a client on another host that is to move, and one that stays.
struct Scene {
    mover: Client,
    id: u64,
    news: Subscription,
    resident: Client,
    _broker: (Process, Shell),
}

impl Scene {
    async fn new(lan: &Lan, ip: IpAddr) -> Self {
        let (shell, url) = (Shell::new(), format!("quic://{}", SocketAddr::new(ip, 7450)));
        let mut broker = lan.switch().within(|| shell.launch(&format!("serve --data data --insecure --listen {url}")));
        broker.printed("ready").await;
        let connect = async |host: &Host| {
            let url = url.clone();
            host.run(async move { soon(Client::connect(&url)).await.unwrap() }).await
        };
        let (mover, resident) = (connect(lan.host(0)).await, connect(lan.switch()).await);
        let news = soon(mover.subscribe("news")).await.unwrap();
        Self { id: mover.id(), mover, news, resident, _broker: (broker, shell) }
    }

    /// Changes the address amid a stream of messages. The mover only listens at first, so the broker has no message
    /// to learn its new address from.
    async fn survives(&mut self, change: impl FnOnce()) {
        let bodies: Vec<_> = (0..40).map(|number| vec![number; 50_000]).collect();
        let announce = async |bodies: &[Vec<u8>]| {
            for body in bodies {
                publish(&self.resident, "news", body).await;
            }
        };
        announce(&bodies[..20]).await;
        change();
        announce(&bodies[20..]).await;
        let heard = messages(&mut self.news, bodies.len()).await;
        assert!(heard.iter().zip(&bodies).all(|(message, body)| message.body() == &body[..]));

        publish(&self.mover, "news", "moved").await;
        assert_eq!(messages(&mut self.news, 1).await[0].body(), b"moved");
        assert_eq!(self.mover.id(), self.id, "the client has connected again");
    }
}

#[tokio::test]
async fn a_client_keeps_its_connection_when_its_host_takes_another_address() {
    if !tidings_network::is_available() {
        return;
    }
    for is_v6 in [false, true] {
        let lan = Lan::new(1);
        let mut scene = Scene::new(&lan, if is_v6 { lan.switch().v6().into() } else { lan.switch().v4().into() }).await;
        for number in [77, 78] {
            scene.survives(|| lan.host(0).move_to(number)).await;
        }
    }
}

#[tokio::test]
async fn a_client_keeps_its_connection_when_a_nat_gives_it_another_port() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(1);
    let mut scene = Scene::new(&lan, lan.switch().v4().into()).await;
    // A new zone of connection tracking has none of the old bindings. What is sent to an old port is dropped.
    let rebind = |port: u16| {
        lan.host(0).nft(&format!(
            "table ip nat {{}}
             delete table ip nat
             table ip nat {{
                 chain in {{ type filter hook prerouting priority raw; udp dport != {port} drop; ct zone set {port}; }}
                 chain out {{ type filter hook output priority raw; ct zone set {port}; }}
                 chain bind {{ type nat hook postrouting priority srcnat; udp dport 7450 masquerade to :{port}; }}
             }}"
        ));
    };
    for port in [2001, 2002] {
        scene.survives(|| rebind(port)).await;
    }
}
