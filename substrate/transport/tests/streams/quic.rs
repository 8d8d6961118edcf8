//! Overtaking, certificates without a key management center, and callers that are not what they say.

use std::io::ErrorKind;
use std::time::Duration;

use tidings_network::{Faults, Wire};
use tidings_transport::connect;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_wire::frame::Channel::{Main, Urgent};
use tokio::net::UdpSocket;

use crate::{End, Listener, fill, frame, soon};

const ANYWHERE: &str = "quic://127.0.0.1:0";

/// The caller is on the first host.
async fn across(wire: &Wire) -> (End, End, Listener) {
    let [caller, called] = wire.hosts();
    let url = format!("quic://{}:7450", called.v4());
    let endpoint = url.parse().unwrap();
    let mut listener = called.run(async move { Listener::at(&url, None) }).await;
    let (near, far) = tokio::join!(caller.run(async move { connect(&endpoint).await }), listener.answer());
    (End::new(near.unwrap()), End::new(far.unwrap()), listener)
}

#[tokio::test]
async fn an_urgent_frame_passes_a_transfer_whose_packets_are_lost_only_if_it_may() {
    if !tidings_network::is_available() {
        return;
    }
    let wire = Wire::new(Faults::default());
    let (mut near, mut far, _listener) = across(&wire).await;
    near.tell(&mut far, 1).await;
    assert!(near.sink.can_overtake());

    // That is the length of a packet with only the main frame, however often it is sent.
    wire.hosts()[1].block("udp length 560-660");
    near.sink.send(&frame(Main, &[1; 550])).await.unwrap();
    while wire.hosts()[1].dropped() == 0 {
        tokio::task::yield_now().await;
    }
    near.sink.allow_overtaking(554);
    near.sink.send(&frame(Urgent, &[2; 300])).await.unwrap();
    near.sink.allow_overtaking(553);
    near.sink.send(&frame(Urgent, b"patient")).await.unwrap();
    assert_eq!(far.input.next().await.unwrap().unwrap(), [2; 300]);

    wire.hosts()[1].mend();
    assert_eq!(far.input.next().await.unwrap().unwrap(), [1; 550]);
    assert_eq!(far.input.next().await.unwrap().unwrap(), b"patient");
}

#[tokio::test]
async fn an_urgent_frame_passes_a_transfer_that_has_filled_every_queue() {
    let mut listener = Listener::at(ANYWHERE, None);
    let (mut near, mut far) = listener.meet(&format!("quic://{}", listener.address)).await;
    near.tell(&mut far, 10).await;
    let queued = fill(&mut near, &frame(Main, &[1; 50_000])).await;

    near.sink.allow_overtaking(u64::MAX);
    soon(near.sink.send(&frame(Urgent, b"urgent"))).await.unwrap();
    // Only a reader can tell that it has arrived, and reading would let the transfer go on.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut before = 0;
    while far.input.next().await.unwrap().unwrap() != b"urgent" {
        before += 1;
    }
    assert!(before < queued / 2, "it came after {before} of {queued} frames");
}

#[tokio::test]
async fn a_caller_that_is_not_read_fills_little_memory() {
    let mut listener = Listener::at(ANYWHERE, None);
    let (mut near, _far) = listener.meet(&format!("quic://{}", listener.address)).await;
    assert!(fill(&mut near, &frame(Main, &[1; 10_000])).await < 60);
}

#[tokio::test]
async fn what_has_arrived_is_read_after_its_sender_has_gone() {
    let mut listener = Listener::at(ANYWHERE, None);
    let (mut near, mut far) = listener.meet(&format!("quic://{}", listener.address)).await;
    far.sink.send(&frame(Main, b"last words")).await.unwrap();
    drop((far, listener.arrivals));
    listener.door.finish().await;
    soon(async {
        while near.sink.send(&frame(Main, b"?")).await.is_ok() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(near.input.next().await.unwrap().unwrap(), b"last words");
    assert_eq!(near.input.next().await.unwrap(), None);
}

#[tokio::test]
async fn an_idle_caller_learns_that_the_listener_has_died_or_restarted() {
    for (is_restarted, cause) in [(false, "nobody listens"), (true, "has restarted")] {
        let mut listener = Listener::at(ANYWHERE, None);
        let url = format!("quic://{}", listener.address);
        let (mut near, _far) = listener.meet(&url).await;
        listener.door.finish().await;
        let _successor = is_restarted.then(|| Listener::at(&url, None));
        let error = near.input.next().await.unwrap_err();
        assert!(error.kind() == ErrorKind::ConnectionReset && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_certificate_is_checked_only_where_the_url_names_an_authority() {
    let folder = tempfile::tempdir().unwrap();
    let [(ours, acceptor), (theirs, _)] = ["ours", "theirs"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (file, key) = (folder.path().join(name), made.signing_key.serialize_pem());
        std::fs::write(&file, made.cert.pem()).unwrap();
        let certificate = Certificate::from_pem(made.cert.pem().as_bytes(), key.as_bytes()).unwrap();
        (file.display().to_string(), Acceptor::anonymous(&certificate).unwrap())
    });
    let (mut certified, mut bare) = (Listener::at(ANYWHERE, Some(acceptor)), Listener::at(ANYWHERE, None));
    for options in [String::new(), format!("?ca={ours}")] {
        let (mut near, mut far) = certified.meet(&format!("quic://{}{options}", certified.address)).await;
        near.tell(&mut far, 1).await;
    }

    let denial = async |listener: &mut Listener, host: &str, authority: &str| {
        let endpoint = format!("quic://{host}:{}?ca={authority}", listener.address.port()).parse().unwrap();
        let (near, far) = tokio::join!(connect(&endpoint), listener.answer());
        let error = near.err().unwrap();
        assert!(far.is_none() && error.kind() == ErrorKind::PermissionDenied, "{error}");
        error.to_string()
    };
    assert!(denial(&mut certified, "127.0.0.1", &theirs).await.contains("?ca=FILE"));
    assert!(denial(&mut certified, "127.0.0.1", "system").await.contains("?ca=FILE"));
    assert!(denial(&mut certified, "localhost", &ours).await.contains("not valid for name"));
    denial(&mut bare, "127.0.0.1", &ours).await;
}

#[tokio::test]
async fn a_first_packet_from_an_address_that_does_not_answer_gets_less_back_and_no_place() {
    let mut listener = Listener::at(ANYWHERE, None);
    let relay = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("quic://{}", relay.local_addr().unwrap()).parse().unwrap();
    let mut first = [0; 2000];
    let length = tokio::select! {
        _ = connect(&endpoint) => panic!("the call has ended"),
        length = async {
            loop {
                if let length @ 1200.. = relay.recv(&mut first).await.unwrap() {
                    return length;
                }
            }
        } => length,
    };

    let (stranger, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 2000]);
    stranger.send_to(&first[..length], listener.address).await.unwrap();
    assert!(soon(stranger.recv(&mut answer)).await.unwrap() < length / 4);
    assert_eq!(answer[0] & 0xb0, 0xb0, "it is no Retry packet");
    assert!(!listener.door.foyer().evict());
    // The first to be admitted is the next real caller.
    let (mut near, mut far) = listener.meet(&format!("quic://{}", listener.address)).await;
    near.tell(&mut far, 1).await;
}
