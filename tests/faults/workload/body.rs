//! Bodies that say who published them, and in which any changed byte shows.

use tidings_client::Message;

use super::TOPICS;
use crate::history::{Key, Seen};

/// What each body of a producer begins with.
pub(crate) fn marker(producer: u8) -> String {
    format!("<m p='{producer}' ")
}

pub(crate) fn body(key: Key) -> String {
    let mut random = fastrand::Rng::with_seed(key.number << 8 | u64::from(key.producer));
    let filling = format!("{:016x}", random.u64(..)).repeat(random.usize(..100));
    format!("{}n='{}'>{filling}</m>", marker(key.producer), key.number)
}

fn key_of(bytes: &[u8]) -> Option<Key> {
    let mut values = std::str::from_utf8(bytes).ok()?.split('\'').skip(1).step_by(2);
    let key = Key { producer: values.next()?.parse().ok()?, number: values.next()?.parse().ok()? };
    (body(key).as_bytes() == bytes).then_some(key)
}

pub(super) fn seen(message: &Message) -> Seen {
    Seen {
        topic: TOPICS.into_iter().find(|&topic| topic == message.topic()).unwrap_or("an unknown topic"),
        position: message.position(),
        key: key_of(message.body()),
        redelivered: message.is_redelivered(),
    }
}
