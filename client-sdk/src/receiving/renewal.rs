//! Keeps what a member of a group holds from going to others while it is busy with one large message.

use super::{Subscriptions, enlist};

impl Subscriptions {
    /// Asks for the group's whole deadline again, for every message that the consumer has or that is on its way there.
    /// Those that wait would otherwise use up their attempts unseen.
    pub(crate) fn renew(&mut self, key: u64) {
        let Some(subscribed) = self.all.get(&key).filter(|it| !it.is_parting) else { return };
        let mut inbox = subscribed.inbox.lock();
        let logs: Vec<_> = inbox.holdings().map(|holding| holding.renew()).collect();
        logs.into_iter().for_each(|log| enlist(&mut self.listed, key, &mut inbox, log));
    }
}
