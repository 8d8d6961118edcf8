//! Who is at the other end, and who else can read along.

use std::future::poll_fn;
use std::io::ErrorKind;

use tidings_network::{Faults, Wire};
use tidings_transport::{Connector, Standing};
use tidings_wire::Code;
use tidings_wire::frame::Frame;
use tidings_wire::packet::Packet;

use crate::rig::{Cloud, End, Stage, Suite, everywhere, frame, promptly};

#[test]
fn each_end_learns_the_key_that_the_other_has_proven() {
    everywhere(async |stage| {
        let (near, far, listener) = stage.pair().await;
        let (broker, client) = match stage.setting.has_identity {
            true => ((Some(stage.cloud.broker.key()), Standing::Certified), Some(stage.cloud.client.key())),
            false => ((None, Standing::None), None),
        };
        assert_eq!((near.peer.key, near.peer.standing), broker);
        assert_eq!((far.peer.key, far.peer.standing), (client, Standing::None));
        assert!(near.peer.address.contains(&listener.address.to_string()), "{}", near.peer.address);
        assert!(!far.peer.address.is_empty());
    });
}

#[test]
fn a_broker_that_calls_is_known_as_one() {
    Suite::new().only(|it| it.has_identity).clean(async |stage| {
        let (mut listener, Cloud { broker, certificate, .. }) = (stage.listen().await, stage.cloud);
        let connector = Connector::certified(broker.anchor(), certificate).unwrap();
        let _near = stage.call_with(&connector, listener.address).await.unwrap();
        let caller = listener.next().await.peer();
        assert_eq!((caller.key, caller.standing), (Some(broker.key()), Standing::Certified));
    });
}

#[test]
fn a_caller_without_an_identity_is_told_that_it_needs_one() {
    Suite::new().only(|it| it.has_identity).clean(async |stage| {
        let listener = stage.listen().await;
        let refusal = async {
            let mut near = match stage.call_with(&Connector::default(), listener.address).await {
                Ok(link) => End::new(link, false),
                Err(error) => return (error.kind() == ErrorKind::PermissionDenied, error.to_string()),
            };
            // The refusal may have come first.
            let _ = near.output.0.send(&frame(b"hello")).await;
            match near.input.rest().await {
                (said, Err(error)) if said.is_empty() => {
                    (error.kind() == ErrorKind::PermissionDenied, error.to_string())
                }
                (said, _) => match Packet::decode(Frame::take(&mut &said[..]).unwrap().expect("a reason").payload) {
                    Ok(Packet::Close(refusal)) => (refusal.code == Code::Denied, refusal.to_string()),
                    other => panic!("{other:?}"),
                },
            }
        };
        let (is_denial, reason) = promptly("the refusal", refusal).await;
        assert!(is_denial && reason.contains("identity"), "denial: {is_denial}, reason: {reason}");
        assert!(!listener.has_caller());
    });
}

#[test]
fn a_caller_does_not_trust_another_cloud() {
    Suite::new().only(|it| it.has_identity).clean(async |stage| {
        let listener = stage.listen().await;
        expect_denial(stage, &Cloud::new(&[]), listener.address).await;
        assert!(!listener.has_caller());
    });
}

#[test]
fn a_caller_with_an_identity_does_not_trust_a_listener_without() {
    Suite::new().only(|it| !it.has_identity).clean(async |stage| {
        let mut listener = stage.listen().await;
        let address = listener.address;
        // A plain byte stream admits the caller, and it is the broker that finds TLS in place of frames and hangs up.
        let hang_up = async {
            loop {
                let mut far = End::new(listener.next().await, false);
                far.output.send(&frame(b"what?")).await;
                far.input.rest().await.1.ok();
            }
        };
        tokio::select! {
            () = expect_denial(stage, stage.cloud, address) => {}
            () = hang_up => {}
        }
    });
}

async fn expect_denial(stage: &Stage<'_>, of: &Cloud, address: std::net::SocketAddr) {
    let connector = Connector::new(&of.client).unwrap();
    let error = promptly("the denial", stage.call_with(&connector, address)).await.err().expect("a denial");
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
}

#[test]
fn with_identities_or_tls_nothing_can_be_read_on_the_wire() {
    if !tidings_network::is_available() {
        return;
    }
    let wire = Wire::new(Faults::default());
    wire.record();
    Suite::new().between(wire.hosts(), async |stage| {
        let mut listener = stage.listen().await;
        let mut near = End::new(stage.call(listener.address).await.unwrap(), true);
        let mut far = End::new(listener.next().await, true);
        let secret = format!("<secret of {}>", stage.setting).into_bytes();
        if let (Some(sender), Some(receiver)) = (&mut near.datagrams, &mut far.datagrams) {
            poll_fn(|cx| sender.poll_send(cx, &secret)).await.unwrap();
            assert_eq!(poll_fn(|cx| receiver.poll_receive(cx)).await.unwrap(), secret);
        }
        near.tell(&mut far, &frame(&secret)).await;
        far.tell(&mut near, &frame(&secret)).await;

        let is_seen = wire.recorded().iter().any(|packet| packet.windows(secret.len()).any(|it| it == secret));
        let is_private = stage.setting.has_identity || stage.endpoint(listener.address).is_tls();
        // That plain TCP shows it proves the search.
        assert!(if is_private { !is_seen } else { is_seen || stage.setting.scheme != "tcp" }, "seen: {is_seen}");
    });
}
