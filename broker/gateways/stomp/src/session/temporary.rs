//! Temporary queues. Each is an inbox with a random name, which lasts until UNSUBSCRIBE or the connection's end.

use tidings_wire::{Code, INBOX, Refusal, Selection};

use super::Conversation;
use super::destination::{LONGEST_NAME, unusable};

/// How many a connection may have.
const MOST_TEMPORARY: usize = 1024;

#[derive(Debug)]
pub(super) struct Temporary {
    /// Its subscription.
    pub(super) key: u64,
    /// Where its messages are sent.
    pub(super) path: String,
    /// False while only SENDs have named it.
    pub(super) is_subscribed: bool,
}

impl Conversation<'_> {
    /// Makes one, and returns its subscription's key and what to subscribe to.
    pub(super) fn open_temporary(
        &mut self,
        destination: &str,
        id: Option<&str>,
        is_subscribed: bool,
    ) -> Result<(u64, Box<Selection>), Refusal> {
        if destination.len() > LONGEST_NAME {
            return Err(unusable(destination, &format!("it passes {LONGEST_NAME} bytes; use a shorter name")));
        }
        let owner = self.identity().map(|name| format!("{name}:")).unwrap_or_default();
        let temporaries = &mut self.extras.get_or_insert_default().temporaries;
        if temporaries.len() == MOST_TEMPORARY {
            let cause = format!(
                "this connection has {MOST_TEMPORARY} temporary queues, the limit; unsubscribe from some, or use one \
                 for all replies and tell them apart by correlation-id"
            );
            return Err(Refusal::new(Code::Limit, cause));
        }
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        let inbox = format!("{INBOX}/{owner}{:032x}", u128::from_le_bytes(random));
        let key = self.subscriptions.add(id, destination, Some(destination), self.version)?;
        temporaries.insert(destination.into(), Temporary { key, path: format!("{inbox}/reply"), is_subscribed });
        Ok((key, Box::new(Selection::new(inbox + "/**"))))
    }
}
