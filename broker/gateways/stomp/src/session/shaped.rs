//! What comes out of a subscription's services, and messages that are told of instead of being sent.

use tidings_core::{Handle, Shaped, ShapedMessage, Withheld, Yield};
use tidings_gateway::Source;
use tidings_wire::{Record, Refusal};

use super::message::Heading;
use super::subscriptions::Role;
use super::{Conversation, Stamp};

impl Conversation<'_> {
    pub(super) fn announce_shaped(
        &mut self,
        shaped: Shaped,
        out: &mut Vec<u8>,
        handle: &Handle,
    ) -> Result<(), Refusal> {
        let Some(key) = self.key_of(shaped.key) else { return Ok(()) };
        match shaped.content {
            Yield::Message(message) => self.deliver_shaped(key, message, out),
            Yield::Notice(notice) => self.notice(shaped.key, notice, out, handle)?,
            Yield::Withheld(withheld) => self.tell(key, withheld.into(), out),
        }
        Ok(())
    }

    fn deliver_shaped(&mut self, key: u64, message: ShapedMessage, out: &mut Vec<u8>) {
        let ShapedMessage { record, position, notes, is_late, author, members, .. } = message;
        let Ok(record) = Record::read(&record) else { return };
        let (source, mut stamp) = (members.map_or(Source::None, Source::Services), Stamp::new());
        stamp.author = author;
        self.put_message(Heading { key, position, notes, source, is_late: Some(is_late) }, &record, &mut stamp, out);
    }

    /// Tells of a large message, and makes a dead letter of a consumer's, so that it holds up no other.
    #[cold]
    pub(super) fn turn_down(&mut self, key: u64, large: Withheld, is_resent: bool, out: &mut Vec<u8>) {
        if !is_resent
            && self.subscriptions.get_mut(key).is_some_and(|found| found.role == Role::Consumer)
            && let Some(consumers) = &mut self.consumers
        {
            consumers.turn_down(key, &large);
        }
        self.tell(key, large.into(), out);
    }
}
