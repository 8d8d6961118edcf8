use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, Released};
use fe2o3_amqp_types::performatives::{Disposition, Flow, Open, Performative, Transfer};

use crate::support::*;

/// It sends to the address with handle 0, and receives from it with handle 1.
async fn looped(gateway: &Gateway, open: Open, window: u32, address: &str) -> Client {
    let mut client = gateway.connect(open, window).await;
    client.link(attach(0, Role::Sender, address)).await;
    client.link(attach(1, Role::Receiver, address)).await;
    client
}

/// The messages that a link which has had `count` gets until the broker says that there are no more.
async fn drain(client: &mut Client, count: u32, expected: &[&[u8]]) {
    client.say(&Flow { drain: true, ..credit(1, count, 100) }).await;
    for body in expected {
        assert_eq!(client.hear_transfer().await.1, data(body));
    }
    let Performative::Flow(flow) = client.hear().await else { panic!("it is not drained") };
    assert_eq!((flow.delivery_count, flow.link_credit, flow.drain), (Some(count + 100), Some(0), true));
}

#[tokio::test]
async fn a_burst_is_settled_in_few_dispositions() {
    let gateway = Gateway::start().await;
    let mut client = looped(&gateway, open(), 1, "a").await;
    for _ in 0..100 {
        let transfer = client.delivery(0);
        client.transfer(&transfer, &data(b"x")).await;
    }
    let (mut next, mut frames) = (0, 0);
    while next < 100 {
        let Performative::Disposition(disposition) = client.hear().await else { panic!("it is not settled") };
        assert_eq!(disposition.first, next);
        (next, frames) = (disposition.last.unwrap() + 1, frames + 1);
    }
    assert!(frames <= 10, "{frames}");
}

#[tokio::test]
async fn a_message_is_cut_to_the_clients_frames_and_waits_for_its_window() {
    let gateway = Gateway::start().await;
    let mut client = looped(&gateway, Open { max_frame_size: 512.into(), ..open() }, 0, "a").await;
    let message = data(&[7; 2000]);
    assert_eq!(client.send(0, &message).await, None);
    client.say(&Flow { incoming_window: 0, ..credit(1, 0, 1) }).await;
    let mut received = Vec::new();
    for frames in 0.. {
        // An echo that comes next shows that no transfer has.
        client.say(&Flow { echo: true, ..window(frames, 0) }).await;
        assert!(matches!(client.hear().await, Performative::Flow(flow) if flow.next_outgoing_id == frames));
        client.say(&window(frames, 1)).await;
        let (transfer, payload) = client.hear_transfer().await;
        assert!(payload.len() < 512 - 8);
        received.extend(payload);
        if !transfer.more {
            break;
        }
    }
    assert_eq!(received, message);
}

#[tokio::test]
async fn an_aborted_a_malformed_and_an_unknown_message_leave_the_link_usable() {
    let gateway = Gateway::start().await;
    let mut client = looped(&gateway, open(), 0, "a").await;
    let first = Transfer { more: true, ..client.delivery(0) };
    client.transfer(&first, &data(b"aborted")).await;
    client.transfer(&Transfer { delivery_id: None, aborted: true, ..first }, &[]).await;
    assert_eq!(client.send(0, b"no sections").await.unwrap(), "amqp:decode-error");
    let batch = Transfer { message_format: Some(0x8001_3700), ..client.delivery(0) };
    client.transfer(&batch, &data(b"batch")).await;
    assert_eq!(client.outcome().await.unwrap(), "amqp:not-implemented");

    let (first, message) = (Transfer { more: true, ..client.delivery(0) }, data(b"whole"));
    client.transfer(&first, &message[..3]).await;
    client.transfer(&Transfer { delivery_id: None, more: false, ..first }, &message[3..]).await;
    assert_eq!(client.outcome().await, None);
    drain(&mut client, 0, &[b"whole"]).await;
}

#[tokio::test]
async fn unfinished_messages_are_bounded_each_and_together() {
    let gateway = Gateway::with(|it| (it.limits.message_size, it.limits.headers_size) = (1024, 1024)).await;
    let (mut client, mut begun) = (gateway.connect(open(), 1).await, Vec::new());
    for handle in 0..6 {
        client.link(attach(handle, Role::Sender, "a")).await;
        begun.push(Transfer { more: true, ..client.delivery(handle) });
        client.transfer(&begun[handle as usize], &vec![0; if handle == 0 { 3000 } else { 2000 }]).await;
    }
    for (handle, expected) in [(0, "amqp:link:message-size-exceeded"), (5, "amqp:resource-limit-exceeded")] {
        client.transfer(&Transfer { more: false, ..begun[handle].clone() }, &[]).await;
        assert_eq!(client.outcome().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_settled_message_that_is_refused_costs_its_link() {
    let gateway = Gateway::start().await;
    let mut client = looped(&gateway, open(), 1, "a").await;
    let transfer = Transfer { settled: Some(true), ..client.delivery(0) };
    client.transfer(&transfer, b"no sections").await;
    let Performative::Detach(detach) = client.hear().await else { panic!("it is not detached") };
    assert_eq!((detach.handle.0, condition(detach.error).as_str()), (0, "amqp:decode-error"));
}

#[tokio::test]
async fn what_is_released_comes_again_and_an_unsettled_outcome_is_settled() {
    let gateway = Gateway::start().await;
    for address in ["topic://t", "queue://q"] {
        let mut client = gateway.connect(open(), 0).await;
        client.link(attach(0, Role::Sender, address)).await;
        client.link(attach(1, Role::Receiver, address)).await;
        drain(&mut client, 0, &[]).await;
        for body in [b"a", b"b"] {
            assert_eq!(client.send(0, &data(body)).await, None);
        }
        drain(&mut client, 100, &[b"a", b"b"]).await;

        let state = Some(Accepted {}.into());
        let accept =
            Disposition { role: Role::Receiver, first: 1, last: None, settled: false, state, batchable: false };
        client.say(&accept).await;
        assert!(matches!(client.hear().await, Performative::Disposition(it) if it.settled && it.role == Role::Sender));
        let state = Some(Released {}.into());
        client.say(&Disposition { first: 0, last: Some(u32::MAX), settled: true, state, ..accept }).await;
        drain(&mut client, 200, &[b"a"]).await;
    }
}
