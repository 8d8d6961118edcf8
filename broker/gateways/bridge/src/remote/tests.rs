use proptest::prelude::*;
use serde_json::json;
use tidings_wire::{Priority, Timestamp, Value};

use super::*;
use crate::trail::Mark;

const CONNECTED: &[u8] = b"CONNECTED\nversion:1.2\nserver:ActiveMQ/5.17.2\nheart-beat:20000,0\n\n\0\n";
const CONNACK_3: &[u8] = &[0x20, 2, 1, 0];
const CONNACK_3_AFRESH: &[u8] = &[0x20, 2, 0, 0];
const CONNACK_5: &[u8] = &[0x20, 3, 1, 0, 0];

struct Rig {
    conversation: Box<dyn Conversation>,
    out: Vec<u8>,
}

impl Rig {
    fn source(url: &str) -> Self {
        Self::new(json!({"source": url, "to": "in", "client_id": "me"}))
    }

    fn target(url: &str) -> Self {
        Self::new(json!({"from": "out/**", "target": url}))
    }

    fn new(bridge: serde_json::Value) -> Self {
        let plan = Plan::new(None, &serde_json::from_value(bridge).unwrap()).unwrap();
        Self { conversation: conversation(&plan, "cloud"), out: Vec::new() }
    }

    fn connect(&mut self, answer: &[u8]) -> Result<Vec<Heard>, Break> {
        self.out.clear();
        self.conversation.begin(Some(r"pa:ss\"), &mut self.out);
        self.hear(answer)
    }

    fn hear(&mut self, mut bytes: &[u8]) -> Result<Vec<Heard>, Break> {
        std::iter::from_fn(|| self.conversation.hear(&mut bytes, &mut self.out).transpose()).collect()
    }

    fn message(&mut self, bytes: &[u8]) -> Parcel {
        match self.hear(bytes).unwrap().pop() {
            Some(Heard::Message(parcel)) => *parcel,
            other => panic!("heard {other:?}"),
        }
    }

    fn send(&mut self, parcel: &Parcel) -> Vec<u8> {
        self.out.clear();
        self.conversation.send(7, parcel, &trail(), &mut self.out).unwrap();
        std::mem::take(&mut self.out)
    }

    fn said(&mut self) -> String {
        String::from_utf8(std::mem::take(&mut self.out)).unwrap()
    }
}

fn trail() -> Trail {
    Trail::default().crossing(Mark::of(["a"]), Mark::of(["b"]), Mark::of(["c"])).unwrap()
}

fn parcel(name: &str, body: &'static [u8]) -> Parcel {
    Parcel { name: name.to_owned(), id: Some("first".to_owned()), body: body.into(), ..Parcel::default() }
}

/// A PUBLISH of 3.1.1 to the topic `t`.
fn publish(is_repeat: bool, packet_id: u8, payload: u8) -> [u8; 8] {
    [if is_repeat { 0x3a } else { 0x32 }, 6, 0, 1, b't', 0, packet_id, payload]
}

#[test]
fn a_stomp_topic_is_read_durably_and_acknowledged_when_told() {
    let mut rig = Rig::source("stomp://me@amq/topic/feed");
    let [Heard::Connected(terms)] = &rig.connect(CONNECTED).unwrap()[..] else { panic!() };
    assert_eq!((terms.beat, terms.patience), (None, Some(Duration::from_secs(40))));
    let said = rig.said();
    for line in ["client-id:me", r"passcode:pa:ss\", "ack:client-individual", "activemq.subscriptionName:me"] {
        assert!(said.lines().any(|it| it == line), "{line} is not in {said}");
    }

    let parcel =
        rig.message(b"MESSAGE\nack:a\\c1\nmessage-id:m\npriority:7\nexpires:5\nn:1\ncontent-length:2\n\n\0\n\0");
    assert_eq!((&parcel.body[..], parcel.id.as_deref()), (&b"\0\n"[..], Some("m")));
    assert_eq!((parcel.priority.level(), parcel.expiry), (7, Some(Timestamp::from_micros(5000))));
    assert_eq!(parcel.headers.headers().collect::<Vec<_>>(), [("n", Value::Untyped("1"))]);
    assert_eq!(rig.said(), "");
    rig.conversation.acknowledge(&mut rig.out);
    assert_eq!(rig.said(), "ACK\nid:a\\c1\n\n\0");
}

#[test]
fn text_stays_text_and_bytes_stay_bytes() {
    let (mut source, mut target) = (Rig::source("stomp://a/queue/x"), Rig::target("stomp://b/queue/x"));
    source.connect(CONNECTED).unwrap();
    target.connect(CONNECTED).unwrap();
    let mut has_length = |frame: &str| {
        let sent = target.send(&source.message(frame.as_bytes()));
        String::from_utf8(sent).unwrap().contains("\ncontent-length:")
    };
    assert!(!has_length("MESSAGE\nack:1\n\né\0"));
    assert!(has_length("MESSAGE\nack:1\ncontent-length:2\n\né\0"));
    assert!(has_length("MESSAGE\nack:1\n\n🚆\0"));
}

#[test]
fn a_header_cannot_pass_for_one_of_the_protocols_own() {
    let (mut rig, mut parcel) = (Rig::target("stomp://b/queue/x"), parcel("/queue/x", b"body"));
    ["transaction", "content-length", "destination"].iter().for_each(|name| parcel.headers.push(name, "stray"));
    parcel.priority = Priority::HIGHEST;
    rig.connect(CONNECTED).unwrap();
    let sent = String::from_utf8(rig.send(&parcel)).unwrap();
    assert!(
        !sent.contains("stray") && sent.contains("\npriority:9\n") && sent.contains("\npersistent:true\n"),
        "{sent}"
    );
}

#[test]
fn only_an_error_about_the_message_counts_against_it() {
    let verdict = |headers: &str| {
        let mut rig = Rig::target("stomp://b/queue/x");
        rig.connect(CONNECTED).unwrap();
        rig.hear(format!("ERROR\nreceipt-id:7\n{headers}\n\n\0").as_bytes()).map_err(|broken| broken.suspect)
    };
    assert!(matches!(verdict("tidings-code:invalid").unwrap()[..], [Heard::Refused(7, _)]));
    assert_eq!(verdict("tidings-code:no_majority").unwrap_err(), Suspect::None);
    assert_eq!(verdict("message:User me is not authorized to write to x").unwrap_err(), Suspect::None);
    assert_eq!(verdict("message:For input string").unwrap_err(), Suspect::This(7));
}

#[test]
fn a_broker_without_mqtt_5_is_spoken_to_in_3_1_1() {
    let mut rig = Rig::source("mqtt://hub/t");
    assert!(rig.connect(&[0x20, 2, 0, 1]).is_err());
    let [Heard::Connected(terms)] = &rig.connect(CONNACK_3).unwrap()[..] else { panic!() };
    assert_eq!(terms.protocol, "MQTT 3.1.1");
    assert_eq!(rig.out[2..10], *b"\0\x04MQTT\x04\xc0", "with a name, a password and no clean session");
}

#[test]
fn a_message_keeps_its_trail_through_either_version() {
    for (version, connack) in [("5", CONNACK_5), ("3.1.1", CONNACK_3)] {
        let url = format!("mqtt://hub/t?version={version}");
        let (mut target, mut source, mut sent) = (Rig::target(&url), Rig::source(&url), parcel("t", b"same"));
        sent.headers.push("n", 5);
        target.connect(connack).unwrap();
        source.connect(connack).unwrap();

        let echo = source.message(&target.send(&sent));

        assert_eq!((echo.trail, echo.id, echo.body), (trail(), sent.id, sent.body));
        assert_eq!(echo.headers.headers().get("n"), (version == "5").then_some(Value::Integer(5)));
    }
}

#[test]
fn a_label_is_used_once() {
    let url = "mqtt://hub/t?version=3.1.1";
    let (mut target, mut source) = (Rig::target(url), Rig::source(url));
    target.connect(CONNACK_3).unwrap();
    source.connect(CONNACK_3).unwrap();
    source.message(&target.send(&parcel("t", b"x")));
    assert_eq!(source.message(&publish(false, 9, b'x')).trail, Trail::default());
}

#[test]
fn a_repeat_has_its_first_id_unless_it_could_be_another_message() {
    let mut rig = Rig::source("mqtt://hub/t?version=3.1.1");
    rig.connect(CONNACK_3).unwrap();
    let ids = [1, 2].map(|packet_id| rig.message(&publish(false, packet_id, b'x')).id);
    assert_ne!(ids[0], ids[1]);
    rig.connect(CONNACK_3).unwrap();
    assert_eq!(rig.message(&publish(true, 2, b'x')).id, ids[1]);

    let reused = rig.message(&publish(false, 1, b'x')).id;
    assert_ne!(reused, ids[0]);
    assert_ne!(rig.message(&publish(true, 1, b'x')).id, reused);
}

/// Which of the messages of a second connection get the id of one of the first. A later run must agree.
fn taken_for_repeats(option: &str, first: &[[u8; 8]], connack: &[u8], second: &[[u8; 8]]) -> Vec<bool> {
    let [mut rig, mut later] = [(); 2].map(|()| Rig::source(&format!("mqtt://hub/t?version=3.1.1&{option}")));
    rig.connect(CONNACK_3).unwrap();
    let ids: Vec<_> = first.iter().map(|it| rig.message(it).id.unwrap()).collect();
    ids.iter().for_each(|id| later.conversation.recall(id));
    let [answer, later_answer] = [rig, later].map(|mut rig| {
        rig.connect(connack).unwrap();
        second.iter().map(|it| ids.contains(&rig.message(it).id.unwrap())).collect::<Vec<_>>()
    });
    assert_eq!(answer, later_answer);
    answer
}

#[test]
fn in_any_doubt_a_message_is_no_repeat() {
    let (new, again) = (|id| publish(false, id, b'x'), |id| publish(true, id, b'x'));
    let after_two = |second: &[[u8; 8]]| taken_for_repeats("", &[new(1), new(2)], CONNACK_3, second);

    assert_eq!(after_two(&[again(1), again(2), again(3)]), [true, true, false]);
    assert_eq!(after_two(&[new(2)]), [false]);
    assert_eq!(after_two(&[again(2), again(2)]), [true, false], "it is repeated once");
    assert_eq!(after_two(&[new(3), again(2)]), [false, false], "repeats come first");
    assert_eq!(after_two(&[publish(true, 1, b'y'), again(2)]), [false, false], "packet ids are used again");
    assert_eq!(taken_for_repeats("", &[new(1)], CONNACK_3, &[again(1)]), [false], "it may always use that one");
    assert_eq!(taken_for_repeats("", &[new(9), new(4), new(5)], CONNACK_3, &[again(5)]), [false], "it does not count");
    assert_eq!(taken_for_repeats("", &[new(1), new(2)], CONNACK_3_AFRESH, &[again(2)]), [false]);
    assert_eq!(taken_for_repeats("repeats=keep", &[new(1), new(2)], CONNACK_3, &[again(2)]), [false]);
}

#[test]
fn a_retained_message_is_a_repeat_only_within_its_session() {
    let retained = [[0x33, 6, 0, 1, b't', 0, 1, b'x']];
    assert_eq!(taken_for_repeats("", &retained, CONNACK_3, &retained), [true]);
    assert_eq!(taken_for_repeats("", &retained, CONNACK_3_AFRESH, &retained), [false]);
}

#[test]
fn what_is_larger_than_the_target_takes_is_not_sent() {
    let mut rig = Rig::target("mqtt://hub/t");
    rig.connect(&[0x20, 8, 0, 0, 5, 0x27, 0, 0, 0, 200]).unwrap();
    rig.out.clear();
    assert!(rig.conversation.send(1, &parcel("t", &[0; 200]), &trail(), &mut rig.out).is_err());
    assert_eq!(rig.out, b"");
}

proptest! {
    #[test]
    fn damaged_input_is_read_alike_however_it_is_split(
        which in 0..3_usize,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        piece in 1..9_usize,
    ) {
        let stomp: &[u8] = b"MESSAGE\nack:1\nn:\\c\ncontent-length:1\n\n\0\0\nRECEIPT\nreceipt-id:subscribed\n\n\0";
        let (url, parts) = [
            ("stomp://h/topic/t", [CONNECTED, stomp]),
            ("mqtt://h/t?version=3", [CONNACK_3, b"\x90\x03\0\x01\x01\x32\x06\0\x01t\0\x01x\xd0\0"]),
            ("mqtt://h/t", [CONNACK_5, b"\x90\x04\0\x01\0\x01\x32\x0e\0\x01t\0\x01\x07\x26\0\x01n\0\x011x"]),
        ][which];
        let mut bytes = parts.concat();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);

        let whole = overhear(url, &bytes, usize::MAX);

        prop_assert!(!damage.is_empty() || whole.len() == 3, "{whole:?}");
        prop_assert_eq!(whole, overhear(url, &bytes, piece));
    }
}
