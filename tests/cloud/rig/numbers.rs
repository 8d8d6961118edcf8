//! Messages that are numbered by the position that they should get.

use std::ops::RangeInclusive;

use tidings_client::{Client, Message, Publication, Subscription};

use crate::harness::{messages, soon};

pub(crate) fn numbered(number: u64) -> String {
    format!("<m n='{number}'>{}</m>", "x".repeat(480))
}

/// Publishes them all at once, each with its number as its id, and requires those positions in the receipts.
pub(crate) async fn store_numbers(client: &Client, path: &str, numbers: RangeInclusive<u64>) {
    let mut receipts = Vec::new();
    for number in numbers.clone() {
        let (body, id) = (numbered(number), number.to_string());
        receipts.push(soon(client.publish(Publication::xml(path, &body).id(&id))).await.unwrap());
    }
    for (receipt, number) in receipts.into_iter().zip(numbers) {
        assert_eq!(soon(receipt).await.unwrap().position, number);
    }
}

/// Requires that these come next, and returns them.
pub(crate) async fn expect(subscription: &mut Subscription, numbers: RangeInclusive<u64>) -> Vec<Message> {
    let received = messages(subscription, numbers.clone().count()).await;
    assert_holds(&received, numbers);
    received
}

#[track_caller]
pub(crate) fn assert_holds(log: &[Message], numbers: RangeInclusive<u64>) {
    assert_eq!(log.iter().map(Message::position).collect::<Vec<_>>(), numbers.collect::<Vec<_>>());
    for message in log {
        assert_eq!(String::from_utf8_lossy(message.body()), numbered(message.position()));
    }
}
