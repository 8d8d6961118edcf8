//! Connecting, heart-beats, and the ways in which a connection ends.

use std::time::{Duration, Instant};

use tidings_wire::admin::Request;
use tokio::io::AsyncReadExt;

use crate::support::{Client, Gateway, options, soon};

async fn connect_beating(gateway: &Gateway, beats: &str) -> (Client, String) {
    let mut client = gateway.dial().await;
    client.write(format!("CONNECT\naccept-version:1.2\nheart-beat:{beats}\n\n\0")).await;
    let agreed = client.expect("CONNECTED").await.get("heart-beat").to_owned();
    (client, agreed)
}

#[tokio::test]
async fn the_highest_common_version_is_agreed() {
    let gateway = Gateway::start().await;
    for (offer, version) in [("", "1.0"), ("accept-version:1.0,1.1,2.0\n", "1.1"), ("accept-version:1.2, 1.0\n", "1.2")]
    {
        let mut client = gateway.dial().await;
        client.write(format!("CONNECT\n{offer}\n\0")).await;
        assert_eq!(client.expect("CONNECTED").await.get("version"), version);
    }
    let mut client = gateway.dial().await;
    client.write("CONNECT\naccept-version:2.0\n\n\0").await;
    assert_eq!(client.error("speaks 1.0, 1.1 and 1.2").await.get("version"), "1.0,1.1,1.2");
}

#[tokio::test]
async fn stomp_for_connect_a_backslash_in_a_passcode_crlf_and_a_raw_colon_are_accepted() {
    let gateway = Gateway::start().await;
    let mut client = gateway.dial().await;
    let frames = "STOMP\r\naccept-version:1.2\r\npasscode:a\\zb\\\r\n\r\n\0\r\n\
                  SUBSCRIBE\r\nid:1\r\ndestination:/topic/t\r\n\r\n\0\
                  SEND\r\ndestination:/topic/t\r\nat:12:30\r\n\r\nhello\0";
    client.write(frames).await;
    client.expect("CONNECTED").await;
    let message = client.message().await;
    assert_eq!((message.get("at"), message.text()), (r"12\c30", "hello"));
}

#[tokio::test]
async fn a_slow_handshake_is_refused_and_one_in_progress_ends_with_the_broker() {
    let gateway = Gateway::with(&[], |settings| settings.limits.handshake_time = Duration::from_millis(50)).await;
    let mut client = gateway.dial().await;
    client.write("CONNECT\n").await;
    client.error("limits.handshake_time").await;

    let gateway = Gateway::with(&[], |settings| settings.limits.handshake_time = Duration::from_secs(600)).await;
    let mut client = gateway.dial().await;
    gateway.stopping.cancel();
    assert!(client.next().await.is_none());
}

#[tokio::test]
async fn heart_beats_are_negotiated_each_way() {
    let gateway = Gateway::start().await;
    for (asked, agreed) in
        [("0,0", "0,0"), ("5000,0", "0,5000"), ("0,1", "100,0"), ("7000,99999999999", "4294967295,7000")]
    {
        assert_eq!(connect_beating(&gateway, asked).await.1, agreed);
    }
}

#[tokio::test]
async fn beats_go_out_early_while_the_broker_is_busy() {
    let gateway = Gateway::start().await;
    gateway.create_memory_topic("busy").await;
    let mut flooder = gateway.connect("1.2").await;
    let flood = format!("SEND\ndestination:/topic/busy\n\n{}\0", "x".repeat(500)).repeat(200);
    let (mut client, _) = connect_beating(&gateway, "0,1000").await;
    let listening = async {
        for _ in 0..3 {
            let since = Instant::now();
            assert_eq!(soon(client.0.read_u8()).await.unwrap(), b'\n');
            assert!(since.elapsed() < Duration::from_secs(1), "a beat took {:?}", since.elapsed());
        }
    };
    tokio::select! {
        () = listening => {}
        () = async { loop { flooder.write(&flood).await } } => {}
    }
}

#[tokio::test]
async fn a_client_stays_while_it_beats_and_is_closed_when_it_stops() {
    let gateway = Gateway::start().await;
    let (mut client, _) = connect_beating(&gateway, "200,100").await;
    // Answering twenty of the broker's beats takes five of the client's intervals.
    for _ in 0..20 {
        assert_eq!(soon(client.0.read_u8()).await.unwrap(), b'\n');
        client.write("\n").await;
    }
    client.error("no heart-beat for 400ms").await;
}

#[tokio::test]
async fn a_kicked_client_and_those_of_a_stopping_broker_are_told() {
    let gateway = Gateway::start().await;
    let (mut kicked, mut other) = (gateway.dial().await, gateway.connect("1.2").await);
    kicked.write("CONNECT\n\n\0").await;
    let id = kicked.expect("CONNECTED").await.get("session").parse().unwrap();
    gateway.administer(Request::KickClient { id }).await;
    kicked.error("an operator").await;
    gateway.broker.stop().await;
    other.error("stopping").await;
}

#[tokio::test]
async fn a_connections_future_is_small() {
    let gateway = Gateway::start().await;
    let (mut stream, options) = (gateway.dial().await.0.into_inner(), options(&[]).unwrap());
    let ticket = Box::new(tidings_transport::Foyer::default().enter(stream.local_addr().unwrap()));
    let (source, sink) = stream.split();
    let size = size_of_val(&tidings_stomp::serve(source, sink, ticket, &gateway.broker, &options, &gateway.stopping));
    assert!(size <= 1344, "the future takes {size} bytes");
}
