//! WebSocket and HTTP, through real proxies.

mod middlebox;
mod pages;
mod programs;
mod sessions;

use std::sync::atomic::{AtomicU64, Ordering};

use self::programs::{PASSWORD, RealProxy};
use crate::harness::{Broker, Outcome, Shell};
use crate::secure::Secure;

/// `HOST:PORT`.
fn authority(url: &str) -> &str {
    url.split(['/', '?']).nth(2).unwrap()
}

fn listeners(schemes: &[&str]) -> String {
    schemes.iter().map(|scheme| format!("--listen {scheme}://127.0.0.1:0 ")).collect()
}

/// Requires that a megabyte, published at `url`, reaches a subscriber there.
async fn carries(shell: &Shell, url: &str) {
    static TOPICS: AtomicU64 = AtomicU64::new(0);
    let topic = format!("t{}", TOPICS.fetch_add(1, Ordering::Relaxed));
    let lines: String = (0..100).map(|number| format!("<n>{}</n>\n", format!("{number:05}").repeat(2000))).collect();
    let mut subscriber = shell.launch(&format!("sub {topic} --count 100 --url {url}"));
    subscriber.printed("subscribed\n").await;
    shell.pipe(&lines, &format!("pub {topic} --lines --url {url}")).await.ok();
    let received = subscriber.wait().await.ok();
    assert!(received.text() == lines, "other messages arrived over {url}");
    assert_eq!(received.stderr, "subscribed\n", "the link over {url} did not last");
}

/// Calls `url` with nothing in the environment but `variables`.
async fn call(url: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut shell = Shell::new();
    variables.iter().for_each(|(name, value)| shell.export(name, value));
    let outcome = shell.run(&format!("topic list --url {url}")).await;
    assert!(!outcome.stderr.contains(PASSWORD), "{}", outcome.stderr);
    outcome
}

#[tokio::test]
async fn every_scheme_goes_through_tinyproxy_with_its_password_and_an_identity() {
    let Some(mut proxy) = RealProxy::tinyproxy("").await else { return };
    let mut broker = Secure::serving(&listeners(&["ws", "wss", "http", "https", "tls", "ptcp"])).await;

    broker.export("HTTPS_PROXY", &proxy.url());
    for (scheme, request) in [("ws", "CONNECT "), ("wss", "CONNECT "), ("http", "POST http://"), ("https", "CONNECT ")]
    {
        carries(&broker, broker.listening(scheme)).await;
        proxy.process.printed(&format!("{request}{}", authority(broker.listening(scheme)))).await;
    }
    for scheme in ["tcp", "tls", "ptcp"] {
        carries(&broker, &format!("{}?proxy={}", broker.listening(scheme), proxy.url_with(""))).await;
        proxy.process.printed(&format!("CONNECT {}", authority(broker.listening(scheme)))).await;
    }
}

#[tokio::test]
async fn microsocks_carries_tcp_and_the_web_and_resolves_the_name() {
    let Some(mut proxy) = RealProxy::microsocks().await else { return };
    let mut broker = Broker::serving(&listeners(&["ptcp", "ws", "http"]), &[]).await;

    broker.export("all_proxy", &proxy.url());
    for scheme in ["tcp", "ptcp", "ws", "http"] {
        let url = broker.listening(scheme).replace("127.0.0.1", "localhost");
        carries(&broker, &url).await;
        proxy.process.printed(&format!("connected to {}", authority(&url))).await;
    }
}

#[tokio::test]
async fn where_tunnels_are_forbidden_websocket_says_so_and_http_works() {
    let Some(proxy) = RealProxy::tinyproxy("ConnectPort 443").await else { return };
    let mut broker = Broker::serving(&listeners(&["ws", "http"]), &[]).await;

    let refused = call(broker.listening("ws"), &[("HTTP_PROXY", &proxy.url())]).await;
    refused.exits(1).says("refuses a tunnel").says("403").says("http:// URL");

    broker.export("HTTP_PROXY", &proxy.url());
    carries(&broker, broker.listening("http")).await;
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_named_and_never_shown() {
    let (Some(web), Some(socks)) = (RealProxy::tinyproxy("").await, RealProxy::microsocks().await) else { return };
    let broker = Broker::serving(&listeners(&["ws", "http"]), &[]).await;

    for (proxy, url) in [&web, &socks].into_iter().flat_map(|it| ["ws", "http"].map(|to| (it, broker.listening(to)))) {
        let wrong = call(url, &[("HTTPS_PROXY", &proxy.url_with(&format!("ann:{PASSWORD}x@")))]).await;
        wrong.exits(1).says("(from HTTPS_PROXY) refused the user name or password");
        call(url, &[("HTTPS_PROXY", &proxy.url_with(""))]).await.exits(1).says("demands a user name and password");
    }
}

#[tokio::test]
async fn a_proxy_is_passed_by_when_the_user_says_so_and_by_plain_tcp() {
    let broker = Broker::serving(&listeners(&["ws"]), &[]).await;
    let refusing = middlebox::serve(async |_, _, _| b"HTTP/1.1 503 Closed\r\n\r\n".to_vec()).await;
    let (url, proxy) = (broker.listening("ws"), ("HTTPS_PROXY", refusing.as_str()));

    call(url, &[proxy, ("NO_PROXY", "example.com")]).await.exits(1).says("cannot reach").says("503");
    call(url, &[proxy, ("no_proxy", "example.com, 127.0.0.0/8")]).await.ok();
    call(&format!("{url}?proxy=none"), &[proxy]).await.ok();
    call(&broker.url, &[proxy]).await.ok();
    call(&broker.url, &[("ALL_PROXY", &refusing)]).await.exits(1).says("(from ALL_PROXY) cannot reach");
}

#[tokio::test]
async fn a_proxy_that_says_nothing_is_named() {
    let (broker, mute) = (Broker::start().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let through = async |scheme| {
        let proxy = format!("{scheme}://{}", mute.local_addr().unwrap());
        call(&broker.url, &[("ALL_PROXY", &proxy)]).await.exits(1).says("(from ALL_PROXY) has opened no tunnel");
    };
    tokio::join!(through("http"), through("socks5"));
}

#[tokio::test]
async fn http_loses_and_repeats_nothing_behind_a_reverse_proxy_that_does() {
    let broker = Broker::serving(&listeners(&["http"]), &[]).await;
    let (front, harmed) = middlebox::unreliable(authority(broker.listening("http"))).await;

    while harmed.load(Ordering::Relaxed) < 30 {
        carries(&broker, &format!("http://{front}/bus")).await;
    }
}

#[tokio::test]
async fn what_is_no_broker_is_called_so() {
    let broker = Broker::serving(&listeners(&["http"]), &[]).await;
    let missing = middlebox::serve(async |_, _, _| b"HTTP/1.1 404 Not Found\r\n\r\n".to_vec()).await;
    let portal = middlebox::serve(async |_, _, _| b"HTTP/1.1 200 OK\r\n\r\n<p>Please log in".to_vec()).await;

    for scheme in ["ws", "http"] {
        call(&format!("{scheme}://{missing}"), &[]).await.exits(1).says("no Tidings broker").says("404");
        call(&format!("{scheme}://{portal}"), &[]).await.exits(1).says("no Tidings broker").says("200");
        call(&format!("{scheme}://{}", authority(&broker.url)), &[]).await.exits(1).says("check the scheme and port");
        let secure = format!("{scheme}s://{}", authority(broker.listening("http")));
        call(&secure, &[]).await.exits(1).says("does not speak TLS");
    }
}

#[tokio::test]
async fn the_outer_tls_is_checked_by_name_or_by_the_cloud() {
    let (files, own) = (Shell::new(), rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    files.write("own.pem", own.cert.pem());
    files.write("own.key", own.signing_key.serialize_pem());
    let [pem, key] = ["own.pem", "own.key"].map(|name| files.path(name).display().to_string());
    let flags = format!("{} --set tls.certificate={pem} --set tls.key={key}", listeners(&["wss", "https"]));
    let (open, certified) = (Broker::serving(&flags, &[]).await, Secure::serving(&flags).await);
    let other = Secure::serving(&listeners(&["wss", "https"])).await;

    for scheme in ["wss", "https"] {
        let named = |broker: &Broker| broker.listening(scheme).replace("127.0.0.1", "localhost");
        for broker in [&open, &*certified] {
            broker.run(&format!("topic list --url {}?ca={pem}", named(broker))).await.ok();
            broker.run(&format!("topic list --url {}", named(broker))).await.exits(1).says("?ca=FILE");
            let by_address = broker.run(&format!("topic list --url {}?ca={pem}", broker.listening(scheme))).await;
            by_address.exits(1).says("not valid for name");
        }
        call(&format!("{}?ca={pem}", named(&certified)), &[]).await.exits(1).says("--identity");
        certified.run(&format!("topic list --url {}", named(&other))).await.exits(1).says("another cloud");
    }
}
