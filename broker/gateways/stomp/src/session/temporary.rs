//! Temporary queues. Each is an inbox with a random name, which lasts until UNSUBSCRIBE or the connection's end.

use tidings_gateway::{Inbox, LONGEST_NAME};
use tidings_wire::{Code, Refusal, Selection};

use super::Conversation;
use super::destination::unusable;

#[derive(Debug)]
pub(super) struct Temporary {
    /// Its subscription.
    pub(super) key: u64,
    pub(super) inbox: Inbox,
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
        let inbox = Inbox::new(self.identity())?;
        let temporaries = &mut self.extras.get_or_insert_default().temporaries;
        if temporaries.len() == Inbox::MOST {
            let cause = format!(
                "this connection has {} temporary queues, the limit; unsubscribe from some, or use one for all \
                 replies and tell them apart by correlation-id",
                Inbox::MOST
            );
            return Err(Refusal::new(Code::Limit, cause));
        }
        let key = self.subscriptions.add(id, destination, Some(destination), self.version)?;
        let selection = Box::new(inbox.selection());
        temporaries.insert(destination.into(), Temporary { key, inbox, is_subscribed });
        Ok((key, selection))
    }
}
