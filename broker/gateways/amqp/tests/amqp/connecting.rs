use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::performatives::{Detach, Open, Performative};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslInit, SaslOutcome, SaslResponse};
use serde_amqp::{from_slice, to_vec};

use crate::support::*;

const SASL: &[u8] = b"AMQP\x03\x01\x00\x00";

async fn in_sasl(gateway: &Gateway, first: &[u8]) -> Client {
    let mut client = gateway.dial();
    client.write(SASL).await;
    assert_eq!(client.read(8).await, SASL);
    client.read_frame().await;
    client.write_frame(1, 0, first).await;
    client
}

fn init(mechanism: &str) -> Vec<u8> {
    to_vec(&SaslInit { mechanism: mechanism.into(), initial_response: None, hostname: None }).unwrap()
}

/// A described list with 20,000 levels of descriptions in its first field.
fn nested(descriptor: u8) -> Vec<u8> {
    let field = [[0, 0x44].repeat(20_000), vec![0x40]].concat();
    [&[0, 0x53, descriptor, 0xd0][..], &(field.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &field].concat()
}

#[tokio::test]
async fn another_protocol_is_told_which_is_spoken() {
    let gateway = Gateway::start().await;
    for header in [b"AMQP\x00\x00\x09\x01", b"GET / HT"] {
        let mut client = gateway.dial();
        client.write(header).await;
        assert_eq!(client.rest().await, AMQP);
    }
}

#[tokio::test]
async fn plain_without_an_initial_response_is_challenged() {
    let gateway = Gateway::start().await;
    let mut client = in_sasl(&gateway, &init("PLAIN")).await;
    from_slice::<SaslChallenge>(&client.read_frame().await).unwrap();
    client.write_frame(1, 0, &to_vec(&SaslResponse { response: b"\0me\0secret".to_vec().into() }).unwrap()).await;
    assert_eq!(from_slice::<SaslOutcome>(&client.read_frame().await).unwrap().code, SaslCode::Ok);
}

#[tokio::test]
async fn an_unknown_mechanism_and_deep_nesting_fail_the_login() {
    let gateway = Gateway::start().await;
    for first in [init("GSSAPI"), nested(0x41)] {
        let mut client = in_sasl(&gateway, &first).await;
        assert_eq!(from_slice::<SaslOutcome>(&client.read_frame().await).unwrap().code, SaslCode::Auth);
        assert_eq!(client.rest().await, b"");
    }
}

#[tokio::test]
async fn a_broken_rule_closes_the_connection_with_its_condition() {
    let gateway = Gateway::start().await;
    let cases = [
        (0, nested(0x12), "amqp:decode-error"),
        (0, to_vec(&begin(1)).unwrap(), "amqp:illegal-state"),
        (0, to_vec(&open()).unwrap(), "amqp:illegal-state"),
        (1, to_vec(&window(0, 1)).unwrap(), "amqp:illegal-state"),
        (9000, to_vec(&begin(1)).unwrap(), "amqp:resource-limit-exceeded"),
        (0, to_vec(&attach(1, Role::Sender, "b")).unwrap(), "amqp:session:handle-in-use"),
        (0, to_vec(&Detach { handle: 2.into(), closed: true, error: None }).unwrap(), "amqp:session:unattached-handle"),
        (0, vec![0; 256 << 10], "amqp:connection:framing-error"),
    ];
    for (channel, body, expected) in cases {
        let mut client = gateway.connect(open(), 1).await;
        client.link(attach(1, Role::Sender, "a")).await;
        client.write_frame(0, channel, &body).await;
        assert_eq!(client.closed().await, expected);
    }
}

#[tokio::test]
async fn a_client_with_an_idle_time_out_gets_heart_beats() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect(Open { idle_time_out: Some(100), ..open() }, 1).await;
    assert_eq!([client.read_frame().await, client.read_frame().await], [b""; 2]);
}

#[tokio::test]
async fn a_stopping_broker_forces_the_connection_closed() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect(open(), 1).await;
    assert_eq!(tokio::join!(client.closed(), gateway.broker.stop()).0, "amqp:connection:forced");
}

#[tokio::test]
async fn a_refused_links_handle_is_free_once_the_client_has_answered() {
    let gateway = Gateway::start().await;
    let mut client = gateway.connect(open(), 1).await;
    client.say(&attach(1, Role::Sender, "$system")).await;
    let early = client.delivery(1);
    client.transfer(&early, &data(b"passed over")).await;
    assert!(matches!(client.hear().await, Performative::Attach(answer) if answer.target.is_none()));
    let Performative::Detach(detach) = client.hear().await else { panic!("it is not detached") };
    assert_eq!(condition(detach.error), "amqp:invalid-field");
    client.say(&Detach { handle: 1.into(), closed: true, error: None }).await;
    client.link(attach(1, Role::Sender, "fine")).await;
}
