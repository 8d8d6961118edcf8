//! A byte stream made of ordinary requests, each of which has a finite answer.
//!
//! The caller keeps two going: one takes its bytes to the listener, and one waits there for the listener's. Every byte
//! has a number, and is kept until the other side has named a later one, so any request can be lost, cut or repeated.

mod body;
mod client;
mod ledger;
mod message;
mod sessions;
mod stream;

pub(super) use self::client::connect;
pub(super) use self::sessions::{Sessions, answer};

/// Feeds bytes to the parser and then to a ledger, for the fuzzer.
pub fn fuzz(mut bytes: &[u8]) {
    let mut ledger = ledger::Ledger::default();
    ledger.write(bytes);
    while let Ok(head) = message::Head::decode(bytes) {
        assert!(bytes.starts_with(&head.encode(&[])));
        let Some((body, rest)) = bytes[message::HEAD..].split_at_checked(head.length) else { return };
        let _ = ledger.accept(head.offset, body, head.kind == message::Kind::Last);
        let _ = ledger.confirm(head.offset);
        bytes = rest;
    }
}
