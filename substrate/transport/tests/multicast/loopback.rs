use std::io::ErrorKind;
use std::net::UdpSocket;

use futures_util::future::join_all;
use tidings_transport::Endpoint;
use tidings_transport::mcast::{Group, MAX_FLUSH, Pass, Station};

use super::*;

/// In a group of its own, as far as a free port makes it one.
fn station() -> Station {
    let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    Station::open(Group::new(([239, 255, 74, 54], port).into(), [127, 0, 0, 1].into()).unwrap()).unwrap()
}

#[tokio::test]
async fn streams_share_a_group_and_its_sockets() {
    let (broker, options) = (station(), [patient(), patient().sealed(true)]);
    let client = Station::open(broker.group()).unwrap();
    join_all(options.map(async |options| {
        let sender = broker.sender(options);
        let mut receivers = [&client, &client, &broker].map(|station| station.receiver(&sender.pass()).unwrap());
        until_receivers(&sender, 3).await;
        tokio::join!(send(&sender, 300), join_all(receivers.iter_mut().map(|receiver| expect(receiver, 1..=300))));
        in_time(sender.settled()).await;
        drop(receivers);
        until_receivers(&sender, 0).await;
    }))
    .await;
}

#[tokio::test]
async fn a_pass_travels_as_text_and_does_not_show_its_secrets() {
    let sender = station().sender(patient().sealed(true));
    send(&sender, 2).await;
    let text = serde_json::to_value(sender.pass()).unwrap();
    let pass: Pass = serde_json::from_value(text.clone()).unwrap();
    for secret in [&text["report_key"], &text["seal"]["secret"]] {
        assert!(!format!("{pass:?}").contains(secret.as_str().unwrap()));
    }
    let mut receiver = Station::open(pass.group().unwrap()).unwrap().receiver(&pass).unwrap();
    assert!(receiver.heard().await);
    send(&sender, 2).await;
    expect(&mut receiver, 3..=4).await;
}

#[tokio::test]
async fn a_pass_of_another_version_or_group_is_refused() {
    let station = station();
    let text = serde_json::to_value(station.sender(patient()).pass()).unwrap();
    for (field, value, cause) in [("version", 9.into(), "version 9"), ("group", "239.1.1.1:1".into(), "239.1.1.1:1")] {
        let mut text = text.clone();
        text[field] = value;
        let error = station.receiver(&serde_json::from_value(text).unwrap()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn the_largest_flush_arrives_and_a_larger_is_refused() {
    let station = station();
    let sender = station.sender(patient().sealed(true));
    let mut receiver = station.receiver(&sender.pass()).unwrap();
    assert_eq!(sender.send(&vec![1; MAX_FLUSH + 1]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    sender.send(&vec![1; MAX_FLUSH]).await.unwrap();
    assert!(next(&mut receiver).await == Event::Flush(1, vec![1; MAX_FLUSH].into()));
}

#[tokio::test]
async fn a_receiver_that_is_not_read_is_left_behind_and_told() {
    let station = station();
    let sender = station.sender(Options::default());
    let mut receiver = station.receiver(&sender.pass()).unwrap();
    until_receivers(&sender, 1).await;
    send(&sender, 600).await;
    assert_eq!(sender.statistics().lagging, 1);

    let (mut number, mut losses) = (1, 0);
    while number <= 600 {
        match next(&mut receiver).await {
            Event::Flush(found, _) if found == number => number += 1,
            Event::Lost(lost) if lost.start == number => (number, losses) = (lost.end, losses + 1),
            other => panic!("{other:?} in place of {number}"),
        }
    }
    assert!(losses > 0);
}

#[tokio::test]
async fn a_sender_that_is_dropped_falls_silent() {
    let station = station();
    let sender = station.sender(patient());
    let mut receiver = station.receiver(&sender.pass()).unwrap();
    assert!(receiver.heard().await);
    drop(sender);
    assert_eq!(in_time(receiver.recv()).await, Event::Silent);
}

#[tokio::test]
async fn a_group_in_place_of_the_host_is_explained() {
    let endpoint: Endpoint = "mcast://239.255.74.54:9000".parse().unwrap();
    let refusals = [tidings_transport::connect(&endpoint).await.err(), endpoint.bind(([127, 0, 0, 1], 0).into()).err()];
    for error in refusals.map(Option::unwrap) {
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("?group=239.255.74.54:9000"));
    }
}
