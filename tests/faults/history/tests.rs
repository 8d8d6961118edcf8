//! The checker passes a sound history, and catches each thing that can be wrong with it.

use super::*;

fn key(producer: u8, number: u64) -> Key {
    Key { producer, number }
}

fn seen(topic: Topic, position: u64, key: Key) -> Seen {
    Seen { topic, position, key: Some(key), redelivered: false }
}

fn order(position: u64) -> Seen {
    seen("orders", position, key(0, position))
}

/// Three orders, each transformed; a fourth refused and a fifth in doubt; a transfer; a durable with two consumers.
fn sound() -> History {
    let outcomes = [1, 2, 3].map(|position| Outcome::Stored(Some(position)));
    let outcomes = outcomes.into_iter().chain([Outcome::Refused, Outcome::Unknown]);
    let mut publishes: Vec<_> = outcomes
        .zip(1..)
        .map(|(outcome, number)| Publish { key: key(0, number), topics: &["orders"], outcome })
        .collect();
    publishes.push(Publish { key: key(1, 1), topics: &["debits", "credits"], outcome: Outcome::Stored(None) });
    let orders = ["orders", "invoices", "parcels"].map(|it| (it, (1..=3).map(|n| seen(it, n, key(0, n))).collect()));
    let transfers = ["debits", "credits"].map(|topic| (topic, vec![seen(topic, 1, key(1, 1))]));
    let events = vec![
        Event::Arrived(1),
        Event::Delivered(1, order(1)),
        Event::Delivered(1, order(2)),
        Event::Confirmed(order(1)),
        Event::Arrived(2),
        Event::Delivered(2, Seen { redelivered: true, ..order(2) }),
        Event::Delivered(2, order(3)),
    ];
    History {
        publishes,
        logs: orders.into_iter().chain(transfers).collect(),
        readers: [("billing", Reader { wants: |topic, _| topic == "orders", is_ordered: true, events })].into(),
        transforms: vec![("orders", &["invoices", "parcels"])],
        surprises: Vec::new(),
    }
}

impl History {
    fn log(&mut self, topic: Topic) -> &mut Vec<Seen> {
        self.logs.get_mut(topic).unwrap()
    }

    fn billing(&mut self) -> &mut Reader {
        self.readers.get_mut("billing").unwrap()
    }
}

#[track_caller]
fn assert_finds<T>(expected: &[Kind], spoil: impl FnOnce(&mut History) -> T) {
    let mut history = sound();
    spoil(&mut history);
    let mut found: Vec<_> = history.check().iter().map(|violation| violation.kind).collect();
    found.sort();
    found.dedup();
    assert_eq!(found, expected);
}

#[test]
fn what_is_allowed_passes() {
    assert_finds(&[], |_| {});
    assert_finds(&[], |history| history.publishes[2].outcome = Outcome::Unknown);
    assert_finds(&[], |history| history.publishes.push(history.publishes[0].clone()));
    assert_finds(&[], |history| {
        history.billing().is_ordered = false;
        history.billing().events.swap(1, 2);
    });
}

#[test]
fn a_loss_is_caught() {
    assert_finds(&[Kind::Lost], |history| history.publishes[4].outcome = Outcome::Stored(Some(4)));
    assert_finds(&[Kind::Lost], |history| history.publishes[0].outcome = Outcome::Stored(Some(2)));
    assert_finds(&[Kind::Lost], |history| ["debits", "credits"].map(|topic| history.log(topic).clear()));
    assert_finds(&[Kind::Hole], |history| history.log("parcels")[2].position = 4);
}

#[test]
fn a_second_copy_is_caught() {
    assert_finds(&[Kind::StoredTwice], |history| history.log("debits").push(seen("debits", 2, key(1, 1))));
    assert_finds(&[Kind::StoredTwice], |history| history.log("parcels").push(seen("parcels", 4, key(0, 2))));
}

#[test]
fn disorder_is_caught() {
    assert_finds(&[Kind::OutOfOrder], |history| {
        (history.log("parcels")[0].key, history.log("parcels")[1].key) = (Some(key(0, 2)), Some(key(0, 1)));
    });
    assert_finds(&[Kind::OutOfOrder], |history| history.billing().events.swap(1, 2));
}

#[test]
fn invention_and_damage_are_caught() {
    assert_finds(&[Kind::Invented], |history| history.publishes[2].outcome = Outcome::Refused);
    assert_finds(&[Kind::Invented], |history| history.log("debits").push(seen("debits", 2, key(9, 1))));
    assert_finds(&[Kind::Invented], |history| history.billing().events.push(Event::Delivered(2, order(4))));
    assert_finds(&[Kind::Invented], |history| {
        history.billing().wants = |topic, key| topic == "orders" && key.number < 3
    });
    let garbled = Seen { key: None, ..seen("debits", 2, key(1, 2)) };
    assert_finds(&[Kind::Damaged], |history| history.log("debits").push(garbled));
    assert_finds(&[Kind::Damaged], |history| {
        history.billing().events[6] = Event::Delivered(2, Seen { key: None, ..order(3) })
    });
}

#[test]
fn wrong_deliveries_are_caught() {
    let again = |position| Event::Delivered(2, Seen { redelivered: true, ..order(position) });
    assert_finds(&[Kind::Missed], |history| history.billing().events.pop());
    assert_finds(&[Kind::DeliveredTwice], |history| history.billing().events.push(again(3)));
    assert_finds(&[Kind::CameBack], |history| history.billing().events.insert(5, again(1)));
    assert_finds(&[Kind::Unmarked], |history| history.billing().events[5] = Event::Delivered(2, order(2)));
    assert_finds(&[Kind::Surprise], |history| history.surprises.push("a gap".to_owned()));
}

#[test]
fn half_a_transaction_is_caught() {
    assert_finds(&[Kind::Torn], |history| history.log("credits").clear());
    assert_finds(&[Kind::Torn], |history| history.log("parcels").pop());
    assert_finds(&[Kind::Missed], |history| ["invoices", "parcels"].map(|topic| history.log(topic).pop()));
}
