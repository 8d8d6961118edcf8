//! ACK and NACK, and the way of verdicts to the core.

use tidings_core::{Handle, Session};
use tidings_gateway::{Consumers, Mode, Tag};
use tidings_wire::{Limits, Refusal, Verdict};

use super::Conversation;
use super::requests::{Scratch, missing};
use super::subscriptions::Role;
use super::tag::read_tag;
use super::transactions::not_held;
use crate::codec::{Command, Frame, Version};

impl Conversation<'_> {
    /// Takes the forms of all three versions from a client of any, since libraries mix them.
    pub(super) fn acknowledge(
        &mut self,
        frame: &Frame<'_>,
        scratch: &mut Scratch,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        let (mut id, mut message_id, mut subscription, mut transaction, mut receipt) = (None, None, None, None, None);
        let mut requeues = true;
        for (name, value) in frame.headers() {
            match name {
                "id" => id = Some(value),
                "message-id" => message_id = Some(value),
                "subscription" => subscription = Some(value),
                "transaction" => transaction = Some(value),
                "receipt" => receipt = Some(value),
                "requeue" => requeues = !value.eq_ignore_ascii_case("false"),
                _ => {}
            }
        }
        let (command, verdict) = match frame.command() {
            Command::Nack if requeues => ("NACK", Verdict::Retry("a STOMP client sent NACK")),
            Command::Nack => ("NACK", Verdict::Reject("a STOMP client sent NACK with requeue:false")),
            _ => ("ACK", Verdict::Done),
        };
        let (key, tag) = match (id.and_then(read_tag), message_id.or(id)) {
            (Some(tag), _) => (Some(tag.key), Some(tag)),
            (None, Some(message_id)) => self.find_by_message_id(message_id, subscription, scratch),
            (None, None) => {
                return Err(missing(command, if self.version < Version::V1_2 { "message-id" } else { "id" }));
            }
        };

        if let Some(name) = transaction {
            let held = tag.filter(|&tag| self.consumers.as_ref().is_some_and(|consumers| consumers.holds(tag)));
            self.transactions.get_or_insert_default().acknowledge(name, held.map(|tag| (tag, verdict)), limits)?;
            // Elsewhere such a frame is harmless. Here it would let the outputs be published without their input.
            let is_unsubscribed = subscription.is_some() && key.is_none();
            if held.is_none() && (is_unsubscribed || !self.needs_no_verdict(key)) {
                return Err(not_held(name));
            }
            self.owe_receipt(receipt);
        } else {
            if let (Some(tag), Some(consumers)) = (tag, &mut self.consumers) {
                consumers.judge(tag, verdict);
            }
            self.owe_receipt_once_synced(receipt);
        }
        Ok(())
    }

    /// The subscription, if it is named, and the frame, if it is held.
    fn find_by_message_id(
        &mut self,
        message_id: &str,
        subscription: Option<&str>,
        scratch: &mut Scratch,
    ) -> (Option<u64>, Option<Tag>) {
        let key = subscription.and_then(|id| self.subscriptions.find(id, self.version));
        let Some(consumers) = self.consumers.as_mut().filter(|_| key.is_some() == subscription.is_some()) else {
            return (key, None);
        };
        scratch.text.clear();
        self.version.put_text(message_id, &mut scratch.text);
        (key, consumers.find(self.version.as_echoed(&scratch.text), key))
    }

    /// Whether a message of this subscription, or of any if that is not known, is certain to be one that nobody holds.
    fn needs_no_verdict(&mut self, key: Option<u64>) -> bool {
        let needs_none =
            |key| self.consumers.as_ref().and_then(|it| it.mode(key)).is_none_or(|mode| mode == Mode::Auto);
        match key {
            Some(key) => needs_none(key) && self.subscriptions.get_mut(key).is_some(),
            None => self.subscriptions.keys().next().is_some() && self.subscriptions.keys().all(needs_none),
        }
    }

    /// Hands the core the verdicts that are due.
    pub(crate) fn pass_verdicts(&mut self, handle: &Handle) {
        if let Some(consumers) = &mut self.consumers {
            consumers.pass(handle);
        }
    }

    /// All that was encoded has been written to the socket, or cannot be.
    pub(crate) fn note_write(&mut self, has_succeeded: bool, handle: &Handle) {
        if let Some(consumers) = &mut self.consumers {
            consumers.note_write(has_succeeded);
        }
        self.pass_verdicts(handle);
    }

    /// Sends the consumers nothing more, and returns their keys.
    pub(crate) fn stop_consuming(&mut self) -> Vec<u64> {
        let keys: Vec<_> = self.consumers.iter().flat_map(|consumers| consumers.iter()).map(|(key, _)| key).collect();
        for &key in &keys {
            if let Some(subscription) = self.subscriptions.get_mut(key) {
                subscription.role = Role::Leaving;
            }
        }
        keys
    }

    pub(crate) fn has_consumer_among(&self, keys: &[u64]) -> bool {
        self.consumers.as_ref().is_some_and(|consumers| keys.iter().any(|&key| consumers.contains(key)))
    }

    /// Whether a write, a COMMIT or a change of leader that is under way has yet to decide about some messages.
    pub(crate) fn awaits_outcomes(&self) -> bool {
        let is_publishing = !self.receipts.is_all_stored() && !self.receipts.has_rejection();
        is_publishing || self.consumers.as_deref().is_some_and(Consumers::is_unsettled)
    }

    /// Ends subscriptions' accounts and passes their last verdicts. Returns the keys by which the core knows them.
    pub(crate) fn leave(&mut self, keys: Vec<u64>, session: &mut Session, handle: &Handle) -> Vec<u64> {
        // A COMMIT that fails has taken messages out of their accounts, which the client has seen.
        let is_complete = self.receipts.is_all_stored();
        self.follow_commits(session);
        keys.iter().for_each(|&key| self.forget(key));
        match &mut self.consumers {
            Some(consumers) => consumers.close(&keys, is_complete, handle),
            None => keys,
        }
    }
}
